//! AQL packets and the runtime's queue structure (`hsa.h`, `hsa_ext_amd.h`, `amd_hsa_queue.h`).

use bytemuck::{Pod, Zeroable};

use super::signal::Signal;

/// The size of every packet.
pub const BYTES: u64 = 64;

/// The values of a header's low byte.
pub mod kind {
    pub const VENDOR: u8 = 0;
    pub const INVALID: u8 = 1;
    pub const DISPATCH: u8 = 2;
    pub const BARRIER_AND: u8 = 3;
    pub const BARRIER_OR: u8 = 5;
}

/// The formats of AMD's vendor packets.
pub mod format {
    /// PM4 commands. The runtime sends them to flush the instruction caches.
    pub const PM4: u8 = 1;
    pub const BARRIER_VALUE: u8 = 2;
    /// A dispatch whose grid is given in clusters.
    pub const EXTENDED_DISPATCH: u8 = 3;
}

/// Any packet, seen as a barrier.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    pub kind: u8,
    fences: u8,
    /// The format of a vendor packet.
    pub format: u8,
    reserved: [u8; 5],
    /// The signals that a barrier waits for.
    pub dependencies: [Signal; 5],
    /// The signal that an extended dispatch waits for.
    pub dependency: Signal,
    pub completion: Signal,
}

impl Packet {
    /// Whether it launches a kernel, and need not wait for the packets before it to complete.
    pub fn may_overlap(&self) -> bool {
        const BARRIER: u8 = 1;
        self.kind == kind::DISPATCH && self.fences & BARRIER == 0
    }
}

/// A kernel dispatch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct DispatchPacket {
    header: u16,
    /// The number of dimensions, in the low two bits.
    pub setup: u16,
    pub workgroup_size: [u16; 3],
    reserved: u16,
    /// In work-items.
    pub grid_size: [u32; 3],
    pub private_segment_size: u32,
    pub group_segment_size: u32,
    pub kernel_object: u64,
    pub kernarg_address: u64,
    tail: [u64; 2],
}

impl DispatchPacket {
    /// The same launch as a plain dispatch, and the workgroups on each side of a cluster.
    pub fn without_clusters(mut self) -> (Self, [u32; 3]) {
        if self.header as u8 != kind::VENDOR {
            return (self, [1; 3]);
        }
        let [x, y_and_z, sizes] = self.grid_size;
        let (counts, sizes) = ([x, y_and_z & 0xffff, y_and_z >> 16], sizes.to_le_bytes());
        let size = std::array::from_fn(|axis| u32::from(sizes[axis]));
        self.grid_size = std::array::from_fn(|axis| {
            counts[axis].saturating_mul(size[axis] * u32::from(self.workgroup_size[axis]))
        });
        self.setup >>= 8;
        (self, size)
    }
}

/// A barrier that waits for one signal to meet a condition.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BarrierValuePacket {
    header: u64,
    pub signal: Signal,
    value: i64,
    mask: i64,
    condition: u32,
    tail: [u32; 7],
}

impl BarrierValuePacket {
    /// Whether the barrier opens when the signal holds `value`.
    pub fn is_met_by(&self, value: i64) -> bool {
        let value = value & self.mask;
        match self.condition {
            0 => value == self.value,
            1 => value != self.value,
            2 => value < self.value,
            _ => value >= self.value,
        }
    }
}

/// `amd_queue_t`, from its read index on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct QueueTail {
    read_index: u64,
    /// How far into `amd_queue_t` the read index lies.
    pub read_index_offset: u32,
    /// `COMPUTE_TMPRING_SIZE`.
    pub scratch_size_word: u32,
    /// The buffer resource of the scratch memory.
    pub scratch_resource: [u32; 4],
    pub scratch_backing: u64,
    unused: [u32; 3],
    pub properties: u32,
    /// With asynchronous reclaim, the last packet that may use the present scratch memory.
    pub scratch_max_use_index: u64,
    /// How the packet processor asks the runtime for scratch memory.
    pub inactive_signal: Signal,
}

impl QueueTail {
    /// A property: completion signals get time stamps.
    pub const PROFILING: u32 = 1 << 3;
    /// A property: the scratch memory must be given back after one dispatch.
    pub const USE_SCRATCH_ONCE: u32 = 1 << 4;
    /// A request: scratch memory for waves of 64 lanes.
    pub const NEED_SCRATCH: u64 = 0x1;
    /// A request: scratch memory for waves of 32 lanes.
    pub const NEED_SCRATCH_WAVE32: u64 = 0x401;
    /// A request: take the scratch memory back.
    pub const RECLAIM_SCRATCH: u64 = 0x200;
}

/// The parts of `amd_queue_v2_t` by which the runtime takes scratch memory back from a live queue.
pub mod reclaim {
    /// The offset of `caps`.
    pub const CAPS: u64 = 40;
    /// In `caps`: the firmware takes part.
    pub const BY_FIRMWARE: u64 = 1 << 0;
    /// In `caps`: the runtime takes part, so the structure has the fields of version 2.
    pub const BY_RUNTIME: u64 = 1 << 1;

    /// The offset of `scratch_last_used_index[xcc].main`.
    pub fn last_used(xcc: u32) -> u64 {
        256 + 16 * u64::from(xcc)
    }
}
