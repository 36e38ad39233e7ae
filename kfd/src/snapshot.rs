//! The records that the driver fills for a debugger, and that core files keep.

use bytemuck::{Pod, Zeroable};

use crate::{Capability, Capability2, DebugProperties, Exceptions, GpuId, QueueId};

/// What the runtime told the driver about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RuntimeInfo {
    /// The address of the loader's `_amdgpu_r_debug`.
    pub r_debug: u64,
    /// A [`RuntimeState`].
    pub runtime_state: u32,
    /// Not zero if the runtime asked for dispatch information in every wave.
    pub ttmp_setup: u32,
}

/// One queue of a queue snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct QueueEntry {
    /// The raised exceptions.
    pub exception_status: Exceptions,
    /// The packet ring.
    pub ring_base_address: u64,
    /// The address of the write index.
    pub write_pointer_address: u64,
    /// The address of the read index.
    pub read_pointer_address: u64,
    /// The first XCC's save area.
    pub ctx_save_restore_address: u64,
    /// The queue.
    pub queue_id: QueueId,
    /// Its device.
    pub gpu_id: GpuId,
    /// The ring's size in bytes.
    pub ring_size: u32,
    /// A [`QueueType`].
    pub queue_type: u32,
    /// The size of one XCC's save area.
    pub ctx_save_restore_area_size: u32,
    /// Unused.
    pub reserved: u32,
}

/// One device of a device snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceEntry {
    /// The raised exceptions.
    pub exception_status: Exceptions,
    /// The first generic address of LDS.
    pub lds_base: u64,
    /// The last generic address of LDS.
    pub lds_limit: u64,
    /// The first generic address of private memory.
    pub scratch_base: u64,
    /// The last generic address of private memory.
    pub scratch_limit: u64,
    /// The first global address.
    pub gpuvm_base: u64,
    /// The last global address.
    pub gpuvm_limit: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// Its PCI bus, device and function.
    pub location_id: u32,
    /// Its PCI vendor.
    pub vendor_id: u32,
    /// Its PCI device.
    pub device_id: u32,
    /// Its PCI revision.
    pub revision_id: u32,
    /// Its PCI subsystem vendor.
    pub subsystem_vendor_id: u32,
    /// Its PCI subsystem device.
    pub subsystem_device_id: u32,
    /// The version of the compute firmware.
    pub fw_version: u32,
    /// major × 10000 + minor × 100 + stepping.
    pub gfx_target_version: u32,
    /// SIMDs on the whole device.
    pub simd_count: u32,
    /// Wave slots of one SIMD.
    pub max_waves_per_simd: u32,
    /// Shader arrays of one XCC.
    pub array_count: u32,
    /// Shader arrays of one engine.
    pub simd_arrays_per_engine: u32,
    /// The number of XCCs.
    pub num_xcc: u32,
    /// What the device and its firmware can do.
    pub capability: Capability,
    /// The details of its debug support.
    pub debug_prop: DebugProperties,
    /// What else it can do.
    pub capability2: Capability2,
    /// Padding.
    pub pad: u32,
}

/// The data of [`Exceptions::DEVICE_MEMORY_VIOLATION`] and of a memory event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct MemoryException {
    /// Not zero if the page is not mapped.
    pub not_present: u32,
    /// Not zero if a store hit a read-only page.
    pub read_only: u32,
    /// Not zero if a fetch hit a page that is not executable.
    pub no_execute: u32,
    /// Not zero if the address is unknown.
    pub imprecise: u32,
    /// The faulting page.
    pub va: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// Not zero for a hardware (RAS) error.
    pub error_type: u32,
}

/// The start of each XCC's save area. Offsets count from this header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SaveAreaHeader {
    /// The control stack's lower end.
    pub control_stack_offset: u32,
    /// The control stack's size.
    pub control_stack_size: u32,
    /// The upper end of the wave records.
    pub wave_state_offset: u32,
    /// The size of the wave records.
    pub wave_state_size: u32,
    /// The debugger's executable memory.
    pub debug_offset: u32,
    /// The size of the debugger's memory.
    pub debug_size: u32,
    /// Where the driver stores exceptions for the runtime.
    pub err_payload_addr: u64,
    /// The event that the driver then sets.
    pub err_event_id: u32,
    /// Unused.
    pub reserved: u32,
}

numbered! {
    /// Whether the runtime is up, and whether debugging could be activated.
    RuntimeState {
        /// Not started, or shut down.
        Disabled = 0,
        /// Running.
        Enabled = 1,
        /// Running, but another process is being debugged on a device that allows only one.
        Busy = 2,
        /// Running, but activation failed.
        Error = 3,
    }

    /// The packets that a queue takes.
    QueueType {
        /// PM4 compute packets.
        Pm4 = 0,
        /// Copy-engine packets.
        Sdma = 1,
        /// AQL packets: the only kind whose waves can be debugged.
        Aql = 2,
        /// Copy-engine packets between devices.
        SdmaXgmi = 3,
    }
}
