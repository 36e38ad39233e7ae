//! A checked dispatch packet with its kernel, and what the driver's settings add to its waves.

use std::sync::Arc;

use wavestub_arch::save_area::{Allocation, Placement};
use wavestub_arch::{Generation, ScratchRing};
use wavestub_isa::hwreg::{mode, status, trap_ctrl};
use wavestub_isa::{Launch, LaunchInputs, Seat, Trap, Wave};
use wavestub_kfd::{DebugProperties, Exceptions, LaunchMode, OverrideMode, TrapMask};

use super::packet::{DispatchPacket, QueueTail};
use super::{Failure, Vm};
use crate::hazards::Hazards;
use crate::node::Gpu;

const SETUP_DIMENSIONS: u16 = 0b11;
const MAX_WORKGROUP_ITEMS: u64 = 1024;
const MAX_CLUSTER_MEMBERS: u32 = 16;

/// Where a dispatch packet came from.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The address of the runtime's queue structure.
    pub queue: u64,
    /// What that structure held when the packet was fetched.
    pub tail: QueueTail,
    /// The queue's doorbell.
    pub doorbell: u32,
    /// The packet's index in the queue.
    pub index: u64,
    /// Its position in the ring.
    pub position: u64,
    /// Its address.
    pub address: u64,
}

/// A wave's place in its dispatch and on the chip.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// Its workgroup's coordinates.
    pub group: [u32; 3],
    /// Its workgroup's size, which is smaller at the grid's edge.
    pub group_size: [u32; 3],
    /// Its position in the workgroup.
    pub wave: u32,
    /// Its XCC.
    pub xcc: u32,
    /// Its engine and scratch slot.
    pub placement: Placement,
}

/// A checked dispatch packet with its kernel.
#[derive(Debug)]
pub struct Kernel {
    /// The GPU that runs it.
    pub gpu: Arc<Gpu>,
    /// The packet.
    pub packet: DispatchPacket,
    /// Where the packet came from.
    pub origin: Origin,
    /// The registers of each wave, and the LDS of each workgroup.
    pub allocation: Allocation,
    /// The workgroups on each side of a cluster.
    pub cluster: [u32; 3],
    /// What makes its waves.
    pub waves: Launch,
}

fn check(packet: &DispatchPacket, gpu: &Gpu) -> Result<(), Exceptions> {
    let items: u64 = packet.workgroup_size.into_iter().map(u64::from).product();
    if packet.setup & SETUP_DIMENSIONS == 0 {
        Err(Exceptions::PACKET_DIM_INVALID)
    } else if !(1..=MAX_WORKGROUP_ITEMS).contains(&items) {
        Err(Exceptions::PACKET_WORKGROUP_SIZE_INVALID)
    } else if packet.group_segment_size > gpu.lds_bytes() {
        Err(Exceptions::PACKET_GROUP_SEGMENT_SIZE_INVALID)
    } else if packet.kernel_object == 0 {
        Err(Exceptions::PACKET_CODE_INVALID)
    } else {
        Ok(())
    }
}

impl Kernel {
    /// Checks `packet` and reads its kernel's descriptor.
    pub(super) fn load(vm: &Vm, packet: DispatchPacket, origin: Origin) -> Result<Self, Failure> {
        let (gpu, port) = (&vm.gpu, &mut vm.space.port());
        let (packet, cluster) = packet.without_clusters();
        if !(1..=MAX_CLUSTER_MEMBERS).contains(&cluster.iter().product()) {
            return Err(Failure::Packet(Exceptions::PACKET_DIM_INVALID));
        }
        check(&packet, gpu).map_err(Failure::Packet)?;
        let inputs = LaunchInputs {
            queue: origin.queue,
            scratch_resource: origin.tail.scratch_resource,
            scratch_backing: origin.tail.scratch_backing,
            packet: origin.address,
            index: origin.index,
            position: origin.position as u32,
            kernel_object: packet.kernel_object,
            kernarg: packet.kernarg_address,
            private_bytes: packet.private_segment_size,
            lds_bytes: packet.group_segment_size,
            cluster,
        };
        let descriptor = port.get(packet.kernel_object)?;
        let waves = Launch::new((gpu.isa, gpu.family), descriptor, inputs, |at| port.get(at))?
            .ok_or(Failure::Packet(Exceptions::PACKET_REGISTER_INVALID))?;
        Ok(Self {
            gpu: gpu.clone(),
            packet,
            origin,
            allocation: waves.allocation,
            cluster,
            waves,
        })
    }

    /// The queue's scratch memory, if the kernel uses any.
    pub fn scratch(&self) -> Option<ScratchRing> {
        self.waves.uses_scratch().then_some(ScratchRing {
            backing: self.origin.tail.scratch_backing,
            size_word: self.origin.tail.scratch_size_word,
            engines: self.gpu.chip.engines,
        })
    }

    /// What to ask of the runtime, if the queue's scratch memory is too small or `withdrawn`.
    pub fn scratch_request(&self, withdrawn: bool) -> Option<u64> {
        let needed = u64::from(self.packet.private_segment_size) * u64::from(self.allocation.lanes);
        (self.scratch()?.wave_bytes(self.gpu.family) < needed || withdrawn).then_some(
            match self.allocation.lanes {
                32 => QueueTail::NEED_SCRATCH_WAVE32,
                _ => QueueTail::NEED_SCRATCH,
            },
        )
    }

    /// Makes the wave at `place`.
    pub fn launch(&self, place: &Place, vm: &Vm, hazards: &mut Hazards) -> Wave {
        let scratch = (self.scratch())
            .and_then(|ring| ring.wave_base(self.gpu.family, place.xcc, &place.placement));
        let seat = Seat {
            group: place.group,
            group_size: place.group_size,
            wave: place.wave,
            scratch,
        };
        let always =
            (self.gpu.debug_properties()).contains(DebugProperties::DISPATCH_INFO_ALWAYS_VALID);
        let soil = |words: &mut [u32]| hazards.soil(bytemuck::cast_slice_mut(words));
        let mut wave = self.waves.start(&seat, always || vm.dispatch_info, soil);
        (wave.xcc_id, wave.last_bits) = (place.xcc, hazards.last_bits());
        self.set_modes(&mut wave, vm);
        wave
    }

    fn set_modes(&self, wave: &mut Wave, vm: &Vm) {
        let gfx12 = self.gpu.family.generation >= Generation::Gfx12;
        if vm.space.xnack && self.gpu.family.generation == Generation::Gfx9 {
            wave.set_status(wave.status() | status::ALLOW_REPLAY);
        }
        let controls = &vm.controls;
        if controls.override_mode == OverrideMode::Or {
            wave.enable_traps(self.waves.traps());
        }
        wave.enable_traps(controls.traps.bits());
        match controls.launch_mode {
            LaunchMode::Normal => {}
            LaunchMode::Halt => wave.set_halt(true),
            LaunchMode::Debug if gfx12 => wave.trap_ctrl |= trap_ctrl::TRAP_AFTER_INST,
            LaunchMode::Debug => wave.mode |= mode::DEBUG_EN,
        }
        if controls.traps.contains(TrapMask::WAVE_START) {
            wave.raise(Trap::WaveStart, &vm.handler);
        }
    }
}
