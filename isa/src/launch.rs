//! A kernel descriptor, and the state in which its waves start (LLVM's `AMDGPUUsage.rst`).

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use wavestub_arch::hw::ttmp;
use wavestub_arch::save_area::Allocation;
use wavestub_arch::{Family, Field, Generation, TtmpLayout};

use crate::hwreg::{exception, mode, state_priv};
use crate::{Target, Wave, WaveSize};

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
/// In IB_STS2: not zero in a cluster.
const CLUSTER_ID: Field = Field::bits(9, 6);
const CLUSTER_FLAT_ID: Field = Field::bits(24, 21);

/// What the compiler says of a kernel.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Descriptor {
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

/// What a dispatch packet and its queue give to every wave.
#[derive(Clone, Copy, Debug)]
pub struct LaunchInputs {
    /// The address of the runtime's queue structure.
    pub queue: u64,
    /// The buffer resource of the queue's scratch memory.
    pub scratch_resource: [u32; 4],
    /// The address of that memory.
    pub scratch_backing: u64,
    /// The packet's address.
    pub packet: u64,
    /// Its index in the queue.
    pub index: u64,
    /// Its position in the ring.
    pub position: u32,
    /// The address of the descriptor.
    pub kernel_object: u64,
    /// The address of the arguments.
    pub kernarg: u64,
    /// The bytes of private memory for each work-item.
    pub private_bytes: u32,
    /// The bytes of LDS for each workgroup.
    pub lds_bytes: u32,
    /// The workgroups on each side of a cluster.
    pub cluster: [u32; 3],
}

/// A wave's place in its dispatch.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    /// Its workgroup's coordinates.
    pub group: [u32; 3],
    /// Its workgroup's size, which is smaller at the grid's edge.
    pub group_size: [u32; 3],
    /// Its position in the workgroup.
    pub wave: u32,
    /// The address of its scratch memory, if it has any.
    pub scratch: Option<u64>,
}

/// Makes the waves of one dispatch.
#[derive(Debug)]
pub struct Launch {
    /// The registers of each wave, and the LDS of each workgroup.
    pub allocation: Allocation,
    target: Target,
    family: &'static Family,
    descriptor: Descriptor,
    inputs: LaunchInputs,
    entry: u64,
    user_sgprs: Vec<u32>,
}

fn halves(value: u64) -> [u32; 2] {
    bytemuck::cast(value)
}

fn is_cdna2_or_later(target: Target) -> bool {
    use crate::Family::{Gfx90a, Gfx942, Gfx950};
    matches!(target.family, Gfx90a | Gfx942 | Gfx950)
}

impl Descriptor {
    /// The registers of each wave, as the hardware rounds them.
    fn allocation(&self, target: Target, family: &Family, lds_bytes: u32) -> Option<Allocation> {
        let wave32 = family.has_wave32() && PROPERTY_WAVE32.is_set(self.properties.into());
        let block = if family.has_vgpr_banks() {
            16
        } else if wave32 || is_cdna2_or_later(target) {
            8
        } else {
            4
        };
        let total = block * (RSRC1_VGPR_BLOCKS.get(self.rsrc1) + 1);
        let vgprs = if is_cdna2_or_later(target) {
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
        Some(asked.rounded(family))
    }
}

impl Launch {
    /// `read` gives a word of the arguments, to preload it. Gives nothing if the descriptor asks
    /// for impossible registers.
    pub fn new<E>(
        (target, family): (Target, &'static Family),
        descriptor: Descriptor,
        inputs: LaunchInputs,
        mut read: impl FnMut(u64) -> Result<u32, E>,
    ) -> Result<Option<Self>, E> {
        let Some(allocation) = descriptor.allocation(target, family, inputs.lds_bytes) else {
            return Ok(None);
        };
        let mut resource = inputs.scratch_resource;
        RESOURCE_INDEX_STRIDE.set(&mut resource[3], allocation.lanes.ilog2() - 3);
        // In the order of the descriptor's property bits.
        let offered: [&[u32]; 7] = [
            &resource,
            &halves(inputs.packet),
            &halves(inputs.queue),
            &halves(inputs.kernarg),
            &halves(inputs.index),
            &halves(inputs.scratch_backing),
            &[inputs.private_bytes.wrapping_add(3) & !3],
        ];
        let mut user_sgprs: Vec<u32> = (offered.into_iter().enumerate())
            .filter(|(bit, _)| descriptor.properties >> bit & 1 != 0)
            .flat_map(|(_, words)| words.iter().copied())
            .collect();
        let count = RSRC2_USER_SGPRS.get(descriptor.rsrc2) as usize;
        let mut entry = inputs
            .kernel_object
            .wrapping_add_signed(descriptor.entry_offset);
        let preloaded = PRELOAD_WORDS.get(descriptor.preload.into());
        if is_cdna2_or_later(target) && preloaded > 0 && user_sgprs.len() < count {
            let first = PRELOAD_OFFSET.get(descriptor.preload.into());
            for word in first..first + preloaded {
                user_sgprs.push(read(inputs.kernarg.wrapping_add(4 * u64::from(word)))?);
            }
            entry = entry.wrapping_add(PRELOAD_SKIP);
        }
        user_sgprs.resize(count, 0);
        Ok(Some(Self {
            allocation,
            target,
            family,
            descriptor,
            inputs,
            entry,
            user_sgprs,
        }))
    }

    /// The runtime's memory that the waves are told of: the packet, the queue and the arguments.
    pub fn structures(&self) -> [Range<u64>; 3] {
        const PACKET_BYTES: u64 = 64;
        const QUEUE_BYTES: u64 = 256;
        let (inputs, [_, _, kernarg_bytes, _]) = (&self.inputs, self.descriptor.sizes);
        [
            (inputs.packet, PACKET_BYTES),
            (inputs.queue, QUEUE_BYTES),
            (inputs.kernarg, kernarg_bytes.into()),
        ]
        .map(|(start, bytes)| start..start.saturating_add(bytes))
    }

    /// Whether the waves need scratch memory.
    pub fn uses_scratch(&self) -> bool {
        RSRC2_SCRATCH.is_set(self.descriptor.rsrc2) && self.inputs.private_bytes > 0
    }

    /// The arithmetic exceptions that the kernel itself asks to trap.
    pub fn traps(&self) -> u32 {
        RSRC2_EXCEPTIONS.get(self.descriptor.rsrc2) & exception::ALL
    }

    /// The waves of a workgroup of this size.
    pub fn waves_in(&self, size: [u32; 3]) -> u32 {
        size.iter().product::<u32>().div_ceil(self.allocation.lanes)
    }

    /// Makes the wave at `place`. `soil` fills the registers that a launch leaves as they were.
    /// Without `dispatch_info`, those are also the ttmps.
    pub fn start(
        &self,
        place: &Seat,
        dispatch_info: bool,
        mut soil: impl FnMut(&mut [u32]),
    ) -> Wave {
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
        let mut wave = Wave::new(self.target, size, vgprs as usize, acc_vgprs as usize);
        wave.pc = self.entry;
        soil(wave.vgprs.as_flattened_mut());
        soil(wave.accs.as_flattened_mut());
        soil(&mut wave.sgprs_mut()[..self.family.sgprs.into()]);
        soil(wave.ttmps_mut());
        self.set_item_ids(&mut wave, place);
        self.set_scalars(&mut wave, place);
        if dispatch_info {
            self.set_ttmps(wave.ttmps_mut(), place);
        }
        self.set_place_in_cluster(&mut wave, place);
        let rsrc1 = self.descriptor.rsrc1;
        wave.mode = RSRC1_FLOAT_MODE.get(rsrc1);
        for (field, bit) in [
            (RSRC1_DX10_CLAMP, mode::DX10_CLAMP),
            (RSRC1_IEEE, mode::IEEE),
        ] {
            if field.is_set(rsrc1) && self.family.has_clamp_mode() {
                wave.mode |= bit;
            }
        }
        wave
    }

    /// Makes a wave like `caller` that is at the start of a function, as LLVM's calling convention
    /// has it. `stack` is the private address of its free stack; `hidden` is where the kernel's
    /// hidden arguments start. The function's own arguments are left to set.
    pub fn enter_function(
        &self,
        place: &Seat,
        caller: &Wave,
        stack: u32,
        hidden: u64,
        link: u64,
    ) -> Wave {
        /// In a buffer resource: swizzling on; and the lane added to the index, in words.
        const SWIZZLE: u64 = 1 << 63;
        const BY_LANE: u32 = 1 << 23 | 1 << 19;
        let (lanes, base) = (self.allocation.lanes, place.scratch.unwrap_or(0));
        let mut wave = Wave::new(self.target, caller.size(), caller.vgprs.len().max(256), 256);
        wave.mode = caller.mode;
        self.set_ttmps(wave.ttmps_mut(), place);
        self.set_place_in_cluster(&mut wave, place);
        let [width, height, _] = place.group_size;
        for (ids, item) in wave.vgprs[31].iter_mut().zip(place.wave * lanes..) {
            *ids = (item % width) | (item / width % height) << 10 | (item / width / height) << 20;
        }
        let inputs = &self.inputs;
        let pairs = [
            inputs.packet,
            inputs.queue,
            inputs.kernarg.wrapping_add(hidden),
            inputs.index,
        ]
        .map(halves);
        let resource = [
            halves(base | SWIZZLE),
            [
                u32::MAX,
                BY_LANE | RESOURCE_INDEX_STRIDE.place(lanes.ilog2() - 3),
            ],
        ];
        let words = [resource.as_flattened(), pairs.as_flattened(), &place.group].concat();
        let sgprs = wave.sgprs_mut();
        sgprs[..words.len()].copy_from_slice(&words);
        sgprs[30..32].copy_from_slice(&halves(link));
        // With buffer instructions, the stack pointer counts the bytes of all lanes.
        sgprs[32] = if self.target.family.has_architected_scratch() {
            stack
        } else {
            stack.wrapping_mul(lanes)
        };
        wave.set_flat_scratch(base);
        if self.family.generation >= Generation::Gfx12 {
            wave.set_state_priv(state_priv::SCRATCH_EN);
        }
        wave
    }

    fn set_item_ids(&self, wave: &mut Wave, place: &Seat) {
        let [width, height, depth] = place.group_size;
        let first = place.wave * self.allocation.lanes;
        let active = (width * height * depth - first).min(self.allocation.lanes);
        wave.set_exec(u64::MAX >> (64 - active));
        let dimensions = RSRC2_LAST_ITEM_ID.get(self.descriptor.rsrc2) as usize + 1;
        let packed = self.target.family.packs_workitem_ids();
        wave.vgprs[..if packed { 1 } else { dimensions.min(3) }].fill([0; 64]);
        // One row of the workgroup at a time, to spare each lane its divisions.
        let mut item = first;
        while item < first + active {
            let ids = [item % width, item / width % height, item / width / height];
            let count = (width - ids[0]).min(first + active - item);
            for (axis, id) in ids.into_iter().enumerate().take(dimensions) {
                let (register, shift) = if packed { (0, 10 * axis) } else { (axis, 0) };
                let row = &mut wave.vgprs[register][(item - first) as usize..][..count as usize];
                for (word, along) in row.iter_mut().zip(0..) {
                    *word |= (id + if axis == 0 { along } else { 0 }) << shift;
                }
            }
            item += count;
        }
    }

    fn set_scalars(&self, wave: &mut Wave, place: &Seat) {
        let rsrc2 = self.descriptor.rsrc2;
        let offset =
            (place.scratch).map_or(0, |base| base.wrapping_sub(self.inputs.scratch_backing));
        let architected = self.target.family.has_architected_scratch();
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
        if let Some(base) = place.scratch.filter(|_| architected) {
            wave.set_flat_scratch(base);
            if self.family.generation >= Generation::Gfx12 {
                wave.set_state_priv(state_priv::SCRATCH_EN);
            }
        }
    }

    fn set_ttmps(&self, ttmps: &mut [u32], place: &Seat) {
        let ([x, y, z], packet) = (place.group, self.inputs.position);
        let position = ttmp::TTMP11_WAVE_IN_GROUP.place(place.wave);
        match self.family.ttmps {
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
        std::array::from_fn(|axis| group[axis] / self.inputs.cluster[axis])
    }

    /// The workgroups of a cluster.
    pub fn cluster_members(&self) -> u32 {
        self.inputs.cluster.iter().product()
    }

    fn set_place_in_cluster(&self, wave: &mut Wave, place: &Seat) {
        if self.cluster_members() == 1 {
            return;
        }
        let within: [u32; 3] =
            std::array::from_fn(|axis| place.group[axis] % self.inputs.cluster[axis]);
        let [width, height, depth] = self.inputs.cluster;
        let last = [width, height, depth, self.cluster_members()].map(|count| count - 1);
        let fields = (ttmp::TTMP6_IN_CLUSTER.into_iter().zip(within))
            .chain(ttmp::TTMP6_CLUSTER_LAST.into_iter().zip(last));
        wave.ttmps_mut()[6] = fields.map(|(field, value)| field.place(value)).sum();
        let flat = within[0] + width * (within[1] + height * within[2]);
        wave.ib_sts2 = CLUSTER_ID.place(1) | CLUSTER_FLAT_ID.place(flat);
    }
}
