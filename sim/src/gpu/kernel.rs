//! A kernel descriptor, and the state in which its waves start (LLVM's `AMDGPUUsage.rst`).

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use wavesim_isa::hwreg::{exception, mode, state_priv, status, trap_ctrl};
use wavesim_isa::{Trap, Wave, WaveSize};
use wavestub_arch::hw::ttmp;
use wavestub_arch::save_area::{Allocation, Placement};
use wavestub_arch::{Field, Generation, ScratchRing, TtmpLayout};
use wavestub_kfd::{DebugProperties, Exceptions, LaunchMode, OverrideMode, TrapMask};

use super::packet::{DispatchPacket, QueueTail};
use super::{Failure, Vm};
use crate::hazards::Hazards;
use crate::node::Gpu;

const RSRC1_VGPR_BLOCKS: Field = Field::bits(5, 0);
const RSRC1_SGPR_BLOCKS: Field = Field::bits(9, 6);
const RSRC1_FLOAT_MODE: Field = Field::bits(19, 12);
const RSRC1_DX10_CLAMP: Field = Field::bit(21);
const RSRC1_IEEE: Field = Field::bit(23);
const RSRC2_SCRATCH: Field = Field::bit(0);
const RSRC2_USER_SGPRS: Field = Field::bits(5, 1);
const RSRC2_GROUP_ID: [Field; 3] = [Field::bit(7), Field::bit(8), Field::bit(9)];
const RSRC2_GROUP_INFO: Field = Field::bit(10);
const RSRC2_LAST_ITEM_ID: Field = Field::bits(12, 11);
const RSRC2_EXCEPTIONS: Field = Field::bits(30, 24);
const RSRC3_ACC_OFFSET: Field = Field::bits(5, 0);
const PROPERTY_WAVE32: Field = Field::bit(10);
const PRELOAD_WORDS: Field = Field::bits(6, 0);
const PRELOAD_OFFSET: Field = Field::bits(15, 7);
/// Firmware that preloads arguments skips the code that would load them.
const PRELOAD_SKIP: u64 = 256;
/// In a buffer resource's last word: log2 of the lanes, less 3.
const RESOURCE_INDEX_STRIDE: Field = Field::bits(22, 21);
const GROUP_INFO_WAVES: Field = Field::bits(5, 0);
const GROUP_INFO_WAVE: Field = Field::bits(24, 20);
const GROUP_INFO_FIRST: Field = Field::bit(31);
const SETUP_DIMENSIONS: u16 = 0b11;
const MAX_WORKGROUP_ITEMS: u64 = 1024;
const MAX_CLUSTER_MEMBERS: u32 = 16;
/// In IB_STS2: not zero in a cluster.
const CLUSTER_ID: Field = Field::bits(9, 6);
const CLUSTER_FLAT_ID: Field = Field::bits(24, 21);

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Descriptor {
    sizes: [u32; 4],
    entry_offset: i64,
    reserved: [u32; 5],
    rsrc3: u32,
    rsrc1: u32,
    rsrc2: u32,
    properties: u16,
    preload: u16,
    reserved_too: u32,
}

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
    descriptor: Descriptor,
    entry: u64,
    user_sgprs: Vec<u32>,
}

fn halves(value: u64) -> [u32; 2] {
    bytemuck::cast(value)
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

impl Descriptor {
    fn allocation(&self, gpu: &Gpu, lds_bytes: u32) -> Option<Allocation> {
        let wave32 = gpu.family.has_wave32() && PROPERTY_WAVE32.is_set(self.properties.into());
        let block = if gpu.family.has_vgpr_banks() {
            16
        } else if wave32 || gpu.is_cdna2_or_later() {
            8
        } else {
            4
        };
        let total = block * (RSRC1_VGPR_BLOCKS.get(self.rsrc1) + 1);
        let vgprs = if gpu.is_cdna2_or_later() {
            4 * (RSRC3_ACC_OFFSET.get(self.rsrc3) + 1)
        } else {
            total
        };
        let asked = Allocation {
            lanes: if wave32 { 32 } else { 64 },
            vgprs,
            acc_vgprs: total.checked_sub(vgprs)?,
            shared_vgprs: 0,
            sgpr_slots: 8 * (RSRC1_SGPR_BLOCKS.get(self.rsrc1) + 1),
            lds_bytes,
        };
        Some(asked.rounded(gpu.family))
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
        let descriptor: Descriptor = port.get(packet.kernel_object)?;
        let allocation = (descriptor.allocation(gpu, packet.group_segment_size))
            .ok_or(Failure::Packet(Exceptions::PACKET_REGISTER_INVALID))?;

        let mut resource = origin.tail.scratch_resource;
        RESOURCE_INDEX_STRIDE.set(&mut resource[3], allocation.lanes.ilog2() - 3);
        // In the order of the descriptor's property bits.
        let offered: [&[u32]; 7] = [
            &resource,
            &halves(origin.address),
            &halves(origin.queue),
            &halves(packet.kernarg_address),
            &halves(origin.index),
            &halves(origin.tail.scratch_backing),
            &[packet.private_segment_size.wrapping_add(3) & !3],
        ];
        let mut user_sgprs: Vec<u32> = (offered.into_iter().enumerate())
            .filter(|(bit, _)| descriptor.properties >> bit & 1 != 0)
            .flat_map(|(_, words)| words.iter().copied())
            .collect();
        let count = RSRC2_USER_SGPRS.get(descriptor.rsrc2) as usize;
        let mut entry = packet
            .kernel_object
            .wrapping_add_signed(descriptor.entry_offset);
        let preloaded = PRELOAD_WORDS.get(descriptor.preload.into());
        if gpu.is_cdna2_or_later() && preloaded > 0 && user_sgprs.len() < count {
            let first = PRELOAD_OFFSET.get(descriptor.preload.into());
            for word in first..first + preloaded {
                user_sgprs
                    .push(port.get(packet.kernarg_address.wrapping_add(4 * u64::from(word)))?);
            }
            entry = entry.wrapping_add(PRELOAD_SKIP);
        }
        user_sgprs.resize(count, 0);
        Ok(Self {
            gpu: gpu.clone(),
            packet,
            origin,
            allocation,
            cluster,
            descriptor,
            entry,
            user_sgprs,
        })
    }

    /// The queue's scratch memory, if the kernel uses any.
    pub fn scratch(&self) -> Option<ScratchRing> {
        let used =
            RSRC2_SCRATCH.is_set(self.descriptor.rsrc2) && self.packet.private_segment_size > 0;
        used.then_some(ScratchRing {
            backing: self.origin.tail.scratch_backing,
            size_word: self.origin.tail.scratch_size_word,
            engines: self.gpu.chip.engines,
        })
    }

    /// The waves of a workgroup of this size.
    pub fn waves_in(&self, size: [u32; 3]) -> u32 {
        size.iter().product::<u32>().div_ceil(self.allocation.lanes)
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
        let Allocation {
            lanes,
            vgprs,
            acc_vgprs,
            ..
        } = self.allocation;
        let size = if lanes == 32 {
            WaveSize::Wave32
        } else {
            WaveSize::Wave64
        };
        let mut wave = Wave::new(self.gpu.isa, size, vgprs as usize, acc_vgprs as usize);
        wave.pc = self.entry;
        wave.xcc_id = place.xcc;
        hazards.soil(bytemuck::cast_slice_mut(&mut wave.vgprs));
        hazards.soil(bytemuck::cast_slice_mut(&mut wave.accs));
        let sgprs = &mut wave.sgprs_mut()[..self.gpu.family.sgprs.into()];
        hazards.soil(bytemuck::cast_slice_mut(sgprs));
        self.set_item_ids(&mut wave, place);
        self.set_scalars(&mut wave, place);
        self.set_ttmps(wave.ttmps_mut(), place, vm, hazards);
        self.set_place_in_cluster(&mut wave, place);
        self.set_modes(&mut wave, vm);
        wave
    }

    fn set_item_ids(&self, wave: &mut Wave, place: &Place) {
        let [width, height, depth] = place.group_size;
        let first = place.wave * self.allocation.lanes;
        let active = (width * height * depth - first).min(self.allocation.lanes);
        wave.set_exec(u64::MAX >> (64 - active));
        let dimensions = RSRC2_LAST_ITEM_ID.get(self.descriptor.rsrc2) as usize + 1;
        let packed = self.gpu.isa.family.packs_workitem_ids();
        wave.vgprs[..if packed { 1 } else { dimensions.min(3) }].fill([0; 64]);
        for (lane, item) in (first..first + active).enumerate() {
            let ids = [item % width, item / width % height, item / width / height];
            for (axis, id) in ids.into_iter().enumerate().take(dimensions) {
                let (register, shift) = if packed { (0, 10 * axis) } else { (axis, 0) };
                wave.vgprs[register][lane] |= id << shift;
            }
        }
    }

    fn set_scalars(&self, wave: &mut Wave, place: &Place) {
        let rsrc2 = self.descriptor.rsrc2;
        let base = (self.scratch())
            .and_then(|ring| ring.wave_base(self.gpu.family, place.xcc, &place.placement));
        let offset = base.map_or(0, |base| base - self.origin.tail.scratch_backing);
        let architected = self.gpu.isa.family.has_architected_scratch();
        let ids = (RSRC2_GROUP_ID.iter().zip(place.group))
            .filter_map(|(enable, id)| enable.is_set(rsrc2).then_some(id));
        let info = GROUP_INFO_WAVES.place(self.waves_in(place.group_size))
            | GROUP_INFO_WAVE.place(place.wave)
            | GROUP_INFO_FIRST.place((place.wave == 0).into());
        let values = (self.user_sgprs.iter().copied().chain(ids))
            .chain(RSRC2_GROUP_INFO.is_set(rsrc2).then_some(info))
            .chain((RSRC2_SCRATCH.is_set(rsrc2) && !architected).then_some(offset as u32));
        for (sgpr, value) in wave.sgprs_mut().iter_mut().zip(values) {
            *sgpr = value;
        }
        if let Some(base) = base.filter(|_| architected) {
            wave.set_flat_scratch(base);
            if self.gpu.family.generation >= Generation::Gfx12 {
                wave.set_state_priv(state_priv::SCRATCH_EN);
            }
        }
    }

    fn set_ttmps(&self, ttmps: &mut [u32], place: &Place, vm: &Vm, hazards: &mut Hazards) {
        ttmps.fill_with(|| hazards.dirt());
        let always = self
            .gpu
            .debug_properties()
            .contains(DebugProperties::DISPATCH_INFO_ALWAYS_VALID);
        if !always && !vm.dispatch_info {
            return;
        }
        let ([x, y, z], packet) = (place.group, self.origin.position as u32);
        let position = ttmp::TTMP11_WAVE_IN_GROUP.place(place.wave);
        match self.gpu.family.ttmps {
            TtmpLayout::Classic => {
                ttmps[4..12].copy_from_slice(&[
                    0,
                    0,
                    ttmp::TTMP6_PACKET.place(packet),
                    0,
                    x,
                    y,
                    z,
                    position,
                ]);
            }
            TtmpLayout::Cdna3 => {
                ttmps[8..12].copy_from_slice(&[
                    x,
                    y,
                    z,
                    ttmp::TTMP11_PACKET.place(packet) | position,
                ]);
            }
            TtmpLayout::Rdna4 | TtmpLayout::Clustered => {
                let [x, y, z] = self.cluster_of(place.group);
                let has_yz = RSRC2_GROUP_ID[1..]
                    .iter()
                    .any(|id| id.is_set(self.descriptor.rsrc2));
                if has_yz {
                    ttmps[7] = ttmp::TTMP7_GROUP_Y.place(y) | ttmp::TTMP7_GROUP_Z.place(z);
                }
                ttmps[8] = ttmp::TTMP8_PACKET.place(packet)
                    | ttmp::TTMP8_WAVE_IN_GROUP.place(place.wave)
                    | ttmp::TTMP8_GROUP_YZ_VALID.place(has_yz.into());
                ttmps[9] = x;
            }
        }
    }

    /// The cluster that holds a workgroup.
    pub fn cluster_of(&self, group: [u32; 3]) -> [u32; 3] {
        std::array::from_fn(|axis| group[axis] / self.cluster[axis])
    }

    /// The workgroups of a cluster.
    pub fn cluster_members(&self) -> u32 {
        self.cluster.iter().product()
    }

    fn set_place_in_cluster(&self, wave: &mut Wave, place: &Place) {
        if self.cluster_members() == 1 {
            return;
        }
        let within: [u32; 3] = std::array::from_fn(|axis| place.group[axis] % self.cluster[axis]);
        let [width, height, depth] = self.cluster;
        let last = [width, height, depth, self.cluster_members()].map(|count| count - 1);
        let fields = (ttmp::TTMP6_IN_CLUSTER.into_iter().zip(within))
            .chain(ttmp::TTMP6_CLUSTER_LAST.into_iter().zip(last));
        wave.ttmps_mut()[6] = fields.map(|(field, value)| field.place(value)).sum();
        let flat = within[0] + width * (within[1] + height * within[2]);
        wave.ib_sts2 = CLUSTER_ID.place(1) | CLUSTER_FLAT_ID.place(flat);
    }

    fn set_modes(&self, wave: &mut Wave, vm: &Vm) {
        let Descriptor { rsrc1, rsrc2, .. } = self.descriptor;
        let gfx12 = self.gpu.family.generation >= Generation::Gfx12;
        wave.mode = RSRC1_FLOAT_MODE.get(rsrc1);
        for (field, bit) in [
            (RSRC1_DX10_CLAMP, mode::DX10_CLAMP),
            (RSRC1_IEEE, mode::IEEE),
        ] {
            if field.is_set(rsrc1) && self.gpu.family.has_clamp_mode() {
                wave.mode |= bit;
            }
        }
        if vm.space.xnack && self.gpu.family.generation == Generation::Gfx9 {
            wave.set_status(wave.status() | status::ALLOW_REPLAY);
        }
        let controls = &vm.controls;
        if controls.override_mode == OverrideMode::Or {
            wave.enable_traps(RSRC2_EXCEPTIONS.get(rsrc2) & exception::ALL);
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
