//! The runtime's requests about memory.

use bytemuck::{Pod, Zeroable};

use crate::{AllocFlags, GpuId, Ioctl, read_write, write_only};

requests! {
    AllocMemory = read_write(0x16),
    FreeMemory = write_only(0x17),
    MapMemory = read_write(0x18),
    UnmapMemory = read_write(0x19),
    AvailableMemory = read_write(0x23),
}

/// Allocates memory, or pins the caller's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AllocMemory {
    /// Its address on the device.
    pub va_addr: u64,
    /// Its size.
    pub size: u64,
    /// Out: the allocation.
    pub handle: u64,
    /// In: the host address of a user pointer. Out: the `mmap` offset.
    pub mmap_offset: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// Its kind and permissions.
    pub flags: AllocFlags,
}

/// Frees an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct FreeMemory {
    /// The allocation.
    pub handle: u64,
}

/// Makes an allocation visible to devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MapMemory {
    /// The allocation.
    pub handle: u64,
    /// An array of [`GpuId`].
    pub device_ids_array_ptr: u64,
    /// The array's length.
    pub n_devices: u32,
    /// In and out: how many devices are done.
    pub n_success: u32,
}

/// Hides an allocation from devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct UnmapMemory {
    /// The allocation.
    pub handle: u64,
    /// An array of [`GpuId`].
    pub device_ids_array_ptr: u64,
    /// The array's length.
    pub n_devices: u32,
    /// In and out: how many devices are done.
    pub n_success: u32,
}

/// Asks how much VRAM is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AvailableMemory {
    /// Out: the free bytes.
    pub available: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// Unused.
    pub pad: u32,
}
