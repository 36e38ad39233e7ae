//! Kernel launches, read from their AQL packets.

use bytemuck::{Pod, Zeroable};
use wavestub_arch::hw::descriptor;

use super::memory::Memory;

/// The size of an AQL packet.
pub const PACKET_BYTES: u64 = size_of::<Packet>() as u64;

/// HSA's `hsa_kernel_dispatch_packet_t`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Packet {
    header: u16,
    setup: u16,
    workgroup_size: [u16; 3],
    reserved0: u16,
    grid_size: [u32; 3],
    private_segment_size: u32,
    group_segment_size: u32,
    kernel_object: u64,
    kernarg_address: u64,
    reserved2: u64,
    completion_signal: u64,
}

/// One launch of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// The packet's number in its queue, counted from the queue's creation.
    pub id: u64,
    /// The kernel's first instruction.
    pub entry: u64,
    /// The kernel's descriptor.
    pub descriptor: u64,
    /// The kernel's arguments.
    pub kernarg: u64,
    /// The grid, in work-items.
    pub grid: [u32; 3],
    /// A whole workgroup, in work-items. No side is zero.
    pub workgroup_size: [u32; 3],
    /// The bytes of LDS for each workgroup.
    pub lds_size: u32,
    /// The bytes of private memory for each work-item.
    pub private_size: u32,
}

impl Dispatch {
    /// Reads the packet at `address`, unless it is unreadable or launches nothing.
    pub(super) fn read(memory: &Memory, id: u64, address: u64) -> Option<Self> {
        let packet: Packet = memory.read_pod(address).ok()?;
        let entry_offset = memory
            .read_pod(packet.kernel_object.checked_add(descriptor::ENTRY_OFFSET)?)
            .ok()?;
        Some(Self {
            id,
            entry: packet.kernel_object.checked_add_signed(entry_offset)?,
            descriptor: packet.kernel_object,
            kernarg: packet.kernarg_address,
            grid: packet.grid_size.map(|side| side.max(1)),
            workgroup_size: packet.workgroup_size.map(|side| side.max(1).into()),
            lds_size: packet.group_segment_size,
            private_size: packet.private_segment_size,
        })
    }

    /// The grid, in workgroups.
    pub fn workgroups(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.grid[axis].div_ceil(self.workgroup_size[axis]))
    }

    /// The sides of one workgroup, which are shorter at the grid's edge.
    pub fn sides_of(&self, workgroup: [u32; 3]) -> [u32; 3] {
        std::array::from_fn(|axis| {
            let before = workgroup[axis].saturating_mul(self.workgroup_size[axis]);
            self.workgroup_size[axis].min(self.grid[axis].saturating_sub(before))
        })
    }
}
