//! The runtime's requests about its process and devices.

use bytemuck::{Pod, Zeroable};

use crate::{GpuId, Ioctl, read_only, read_write, write_only};

requests! {
    GetVersion = read_only(0x01),
    SetMemoryPolicy = write_only(0x04),
    GetClockCounters = read_write(0x05),
    SetScratchBackingVa = read_write(0x11),
    GetTileConfig = read_write(0x12),
    SetTrapHandler = write_only(0x13),
    GetProcessApertures = read_write(0x14),
    AcquireVm = write_only(0x15),
    SetXnackMode = read_write(0x21),
    RuntimeEnable = read_write(0x25),
}

/// Asks for the interface's version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct GetVersion {
    /// Out: changes when compatibility breaks.
    pub major_version: u32,
    /// Out: grows with each addition.
    pub minor_version: u32,
}

/// Chooses the default cache policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetMemoryPolicy {
    /// The start of the range with the other policy.
    pub alternate_aperture_base: u64,
    /// Its size.
    pub alternate_aperture_size: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// 0 for coherent, 1 for not.
    pub default_policy: u32,
    /// The policy of the range.
    pub alternate_policy: u32,
    /// Unused.
    pub pad: u32,
}

/// Reads the device's and the host's clocks together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct GetClockCounters {
    /// Out: the device's clock.
    pub gpu_clock_counter: u64,
    /// Out: the host's raw monotonic clock.
    pub cpu_clock_counter: u64,
    /// Out: the host's boot clock.
    pub system_clock_counter: u64,
    /// Out: the boot clock's ticks in a second.
    pub system_clock_freq: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// Unused.
    pub pad: u32,
}

/// Tells the device where scratch memory starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetScratchBackingVa {
    /// The address, shifted right by 16.
    pub va_addr: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// Unused.
    pub pad: u32,
}

/// Asks for the tiling modes of images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct GetTileConfig {
    /// Where to store the modes.
    pub tile_config_ptr: u64,
    /// Where to store the macro modes.
    pub macro_tile_config_ptr: u64,
    /// In and out: the number of modes.
    pub num_tile_configs: u32,
    /// In and out: the number of macro modes.
    pub num_macro_tile_configs: u32,
    /// The device.
    pub gpu_id: GpuId,
    /// Out: the address configuration register.
    pub gb_addr_config: u32,
    /// Out: memory banks.
    pub num_banks: u32,
    /// Out: memory ranks.
    pub num_ranks: u32,
}

/// Installs the runtime's trap handler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetTrapHandler {
    /// The handler's code.
    pub tba_addr: u64,
    /// The handler's data.
    pub tma_addr: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// Unused.
    pub pad: u32,
}

/// Lists each device's address ranges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct GetProcessApertures {
    /// Where to store the [`Apertures`] array.
    pub apertures_ptr: u64,
    /// In: the array's length, or 0 to count. Out: the number of devices.
    pub num_of_nodes: u32,
    /// Unused.
    pub pad: u32,
}

/// The address ranges of one device. Limits are inclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Apertures {
    /// The start of LDS.
    pub lds_base: u64,
    /// The end of LDS.
    pub lds_limit: u64,
    /// The start of private memory.
    pub scratch_base: u64,
    /// The end of private memory.
    pub scratch_limit: u64,
    /// The start of global memory.
    pub gpuvm_base: u64,
    /// The end of global memory.
    pub gpuvm_limit: u64,
    /// The device.
    pub gpu_id: GpuId,
    /// Unused.
    pub pad: u32,
}

/// Binds a render node's address space to the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AcquireVm {
    /// The open render node.
    pub drm_fd: u32,
    /// The device.
    pub gpu_id: GpuId,
}

/// Chooses whether page faults are retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetXnackMode {
    /// In: 1, 0, or negative to ask. Out: the mode.
    pub xnack_enabled: i32,
}

/// Announces the runtime's start or end, and waits for a debugger's answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RuntimeEnable {
    /// The address of the loader's `_amdgpu_r_debug`.
    pub r_debug: u64,
    /// [`Self::ENABLE`] and [`Self::TTMP_SAVE`].
    pub mode_mask: u32,
    /// What the runtime can do.
    pub capabilities_mask: u32,
}

impl RuntimeEnable {
    /// The runtime starts; without this bit it ends.
    pub const ENABLE: u32 = 1;
    /// Every wave gets its dispatch information, even with no debugger.
    pub const TTMP_SAVE: u32 = 2;
}
