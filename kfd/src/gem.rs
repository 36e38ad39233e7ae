//! The render node's requests about buffer objects (`drm.h`, `amdgpu_drm.h`).
//!
//! The runtime maps virtual-memory allocations through these, past KFD.

use bytemuck::{Pod, Zeroable};

use crate::{Ioctl, read_write, write_only};

/// The type byte of every request on a render node.
pub const IOCTL_TYPE: u8 = b'd';

const fn on_render_node(request: u32) -> u32 {
    request & !0xff00 | (IOCTL_TYPE as u32) << 8
}

const fn drm_write_only<T>(number: u32) -> u32 {
    on_render_node(write_only::<T>(number))
}

const fn drm_read_write<T>(number: u32) -> u32 {
    on_render_node(read_write::<T>(number))
}

requests! {
    Close = drm_write_only(0x09),
    FdToHandle = drm_read_write(0x2e),
    Mmap = drm_read_write(0x41),
    Metadata = drm_read_write(0x46),
    MapOnGpu = drm_write_only(0x48),
    Query = drm_read_write(0x50),
    ListHandles = drm_read_write(0x59),
}

/// Gives up a handle, and its mappings on the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Close {
    /// The handle.
    pub handle: u32,
    /// Unused.
    pub pad: u32,
}

/// Asks for the handle of a dma-buf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct FdToHandle {
    /// Out: the handle.
    pub handle: u32,
    /// Unused.
    pub flags: u32,
    /// The dma-buf.
    pub fd: u32,
}

/// Asks at which `mmap` offset of the render node a buffer lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Mmap {
    /// In: the handle. Out: the offset.
    pub handle_or_offset: u64,
}

/// Sets or gets the bytes that travel with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Metadata {
    /// The handle.
    pub handle: u32,
    /// [`Self::SET`] or [`Self::GET`].
    pub op: u32,
    /// The exporter's flags.
    pub flags: u64,
    /// The buffer's tiling.
    pub tiling_info: u64,
    /// How much of `data` counts.
    pub data_size_bytes: u32,
    /// The bytes.
    pub data: [u8; 256],
    /// Unused.
    pub pad: u32,
}

impl Metadata {
    /// Sets it.
    pub const SET: u32 = 1;
    /// Gets it.
    pub const GET: u32 = 2;
}

/// Changes the GPU's page tables: the start of `drm_amdgpu_gem_va`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MapOnGpu {
    /// The handle.
    pub handle: u32,
    /// Unused.
    pub pad: u32,
    /// [`Self::MAP`] or [`Self::UNMAP`].
    pub operation: u32,
    /// The pages' permissions.
    pub flags: u32,
    /// The first GPU address.
    pub va_address: u64,
    /// Where in the buffer the mapping starts.
    pub offset_in_bo: u64,
    /// The mapping's size.
    pub map_size: u64,
}

impl MapOnGpu {
    /// Adds a mapping.
    pub const MAP: u32 = 1;
    /// Removes the mapping at an address.
    pub const UNMAP: u32 = 2;
    /// A flag: waves can store to it.
    pub const WRITABLE: u32 = 1 << 2;
    /// A flag: waves can fetch code from it.
    pub const EXECUTABLE: u32 = 1 << 3;
}

/// Asks about a buffer: `drm_amdgpu_gem_op`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    /// The handle.
    pub handle: u32,
    /// [`Self::CREATION`] or [`Self::MAPPINGS`].
    pub op: u32,
    /// Where the answer goes.
    pub value: u64,
    /// In: the room for [`Mapping`]s. Out: how many there are. If too many, none is written.
    pub num_entries: u32,
    /// Must be 0.
    pub padding: u32,
}

impl Query {
    /// Its size, alignment, domains and flags, as four 64-bit words.
    pub const CREATION: u32 = 0;
    /// Its [`Mapping`]s in this render node's address space. From Linux 6.18.
    pub const MAPPINGS: u32 = 2;
}

/// Where the GPU sees part of a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Mapping {
    /// The first GPU address.
    pub addr: u64,
    /// The mapping's size.
    pub size: u64,
    /// Where in the buffer it starts.
    pub offset: u64,
    /// Its flags.
    pub flags: u64,
}

/// Lists the handles of an open render node. From Linux 6.18.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ListHandles {
    /// An array of [`HandleEntry`].
    pub entries: u64,
    /// In: the array's length. Out: how many there are. If too many, none is written.
    pub num_entries: u32,
    /// Unused.
    pub padding: u32,
}

/// One handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct HandleEntry {
    /// The handle.
    pub gem_handle: u32,
    /// [`Self::IMPORTED`], or 0.
    pub flags: u32,
    /// The buffer's size.
    pub size: u64,
    /// Where it may lie.
    pub preferred_domains: u64,
    /// The flags that it was made with.
    pub alloc_flags: u64,
    /// Its alignment.
    pub alignment: u64,
}

impl HandleEntry {
    /// The buffer is another device's, so this render node cannot map it for the host.
    pub const IMPORTED: u32 = 1;
    /// A domain: host memory.
    pub const GTT: u64 = 2;
    /// A domain: the device's own memory.
    pub const VRAM: u64 = 4;
}
