//! Kernel launches, read from their AQL packets.

use bytemuck::{Pod, Zeroable};
use wavestub_arch::hw::descriptor;

use super::memory::Memory;

/// The size of an AQL packet.
pub const PACKET_BYTES: u64 = size_of::<Packet>() as u64;
/// Where it has the address of its kernel's descriptor.
pub const KERNEL_OBJECT_OFFSET: u64 = std::mem::offset_of!(Packet, kernel_object) as u64;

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

impl Packet {
    /// The grid in work-items, and a cluster in workgroups.
    fn shape(&self) -> ([u32; 3], [u32; 3]) {
        // The header cannot tell, since it is made invalid once the packet has been taken. But
        // `hsa_amd_ext_kernel_dispatch_packet_t` has its dimensions where a plain one has zeros.
        let [format, setup] = self.setup.to_le_bytes();
        if !matches!(format, 3 | 4) || setup == 0 {
            return (self.grid_size, [1; 3]);
        }
        let [x, y_and_z, sizes] = self.grid_size;
        let clusters = [x, y_and_z & 0xffff, y_and_z >> 16];
        let size: [u32; 3] = std::array::from_fn(|axis| sizes.to_le_bytes()[axis].max(1).into());
        let items = |axis: usize| size[axis] * u32::from(self.workgroup_size[axis]);
        (
            std::array::from_fn(|axis| clusters[axis].saturating_mul(items(axis))),
            size,
        )
    }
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
    /// A cluster, in workgroups. No side is zero, and without clusters each is 1.
    pub cluster_size: [u32; 3],
    /// The bytes of LDS for each workgroup.
    pub lds_size: u32,
    /// The bytes of private memory for each work-item.
    pub private_size: u32,
}

impl Dispatch {
    /// Reads the packet at `address`, unless it is unreadable or launches nothing.
    pub(in crate::gpu) fn read(memory: &Memory, id: u64, address: u64) -> Option<Self> {
        let packet: Packet = memory.read_pod(address).ok()?;
        let entry_offset = memory
            .read_pod(packet.kernel_object.checked_add(descriptor::ENTRY_OFFSET)?)
            .ok()?;
        let (grid, cluster_size) = packet.shape();
        Some(Self {
            id,
            cluster_size,
            entry: packet.kernel_object.checked_add_signed(entry_offset)?,
            descriptor: packet.kernel_object,
            kernarg: packet.kernarg_address,
            grid: grid.map(|side| side.max(1)),
            workgroup_size: packet.workgroup_size.map(|side| side.max(1).into()),
            lds_size: packet.group_segment_size,
            private_size: packet.private_segment_size,
        })
    }

    /// The grid, in workgroups.
    pub fn workgroups(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.grid[axis].div_ceil(self.workgroup_size[axis]))
    }

    /// The place in a workgroup of the work-item with this number there.
    pub fn work_item(&self, workgroup: [u32; 3], number: u32) -> [u32; 3] {
        let [x, y, _] = self.sides_of(workgroup).map(|side| side.max(1));
        [number % x, number / x % y, number / x / y]
    }

    /// The sides of one workgroup, which are shorter at the grid's edge.
    pub fn sides_of(&self, workgroup: [u32; 3]) -> [u32; 3] {
        std::array::from_fn(|axis| {
            let before = workgroup[axis].saturating_mul(self.workgroup_size[axis]);
            self.workgroup_size[axis].min(self.grid[axis].saturating_sub(before))
        })
    }
}
