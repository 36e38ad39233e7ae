//! The runtime's requests that share an allocation: as a dma-buf, or by a name for IPC.

use bytemuck::{Pod, Zeroable};

use crate::{AllocFlags, GpuId, Ioctl, read_write};

requests! {
    GetDmaBufInfo = read_write(0x1c),
    ImportDmaBuf = read_write(0x1d),
    ExportDmaBuf = read_write(0x24),
    ImportIpcHandle = read_write(0x80),
    ExportIpcHandle = read_write(0x81),
}

/// Asks what a dma-buf holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct GetDmaBufInfo {
    /// Out: its size.
    pub size: u64,
    /// Where its metadata goes.
    pub metadata_ptr: u64,
    /// In: the room there. Out: the metadata's size.
    pub metadata_size: u32,
    /// Out: the device that it was made on.
    pub gpu_id: GpuId,
    /// Out: its kind.
    pub flags: AllocFlags,
    /// The dma-buf.
    pub dmabuf_fd: u32,
}

/// Makes an allocation of a dma-buf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ImportDmaBuf {
    /// Its address on the device, or 0 for none.
    pub va_addr: u64,
    /// Out: the allocation.
    pub handle: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// The dma-buf.
    pub dmabuf_fd: u32,
}

/// Makes a dma-buf of an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ExportDmaBuf {
    /// The allocation.
    pub handle: u64,
    /// The descriptor's `O_` flags.
    pub flags: u32,
    /// Out: the dma-buf.
    pub dmabuf_fd: u32,
}

/// Gives an allocation a name that other processes can use. Only AMD's own driver has this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ExportIpcHandle {
    /// The allocation.
    pub handle: u64,
    /// Out: its name.
    pub share_handle: [u32; 4],
    /// The device.
    pub gpu_id: GpuId,
    /// The runtime's own flags, which an import gives back.
    pub flags: u32,
}

/// Makes an allocation of a name from [`ExportIpcHandle`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ImportIpcHandle {
    /// Out: the allocation.
    pub handle: u64,
    /// Its address on the device.
    pub va_addr: u64,
    /// Out: the `mmap` offset.
    pub mmap_offset: u64,
    /// The name.
    pub share_handle: [u32; 4],
    /// The device.
    pub gpu_id: GpuId,
    /// Out: the exporter's flags.
    pub flags: u32,
}
