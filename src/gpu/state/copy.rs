//! Copies of waves and of what surrounds them, for the interpreter.

use std::ops::Range;

use wavestub_arch::instruction::ScalarOperand;
use wavestub_arch::{AddressSpace, Register};
use wavestub_isa::hwreg::{mode, state_priv, status};
use wavestub_isa::{self as isa, Apertures, Launch, LaunchInputs, Seat, WaveSize};

use super::dispatch::PACKET_BYTES;
use super::{GpuState, Lane, POISON, Wave, WaveId};
use crate::gpu::{Error, Result};

/// In `amd_queue_t`, counted from the read index: how far in that is, and the scratch resource.
const READ_INDEX_OFFSET: u64 = 8;
const SCRATCH_RESOURCE_OFFSET: u64 = 16;

/// What the interpreter needs of a wave's GPU and queue.
pub struct Setting {
    pub target: isa::Target,
    pub apertures: Apertures,
    /// The wave's scratch memory.
    pub scratch: Range<u64>,
}

impl GpuState {
    pub fn setting_of(&self, wave: &Wave) -> Result<Setting> {
        let target =
            isa::Target::named(wave.target.name).ok_or(Error::NoInterpreter(wave.target.name))?;
        let device = self
            .agents
            .iter()
            .find(|it| it.id == wave.agent)
            .map(|it| it.device);
        let apertures = device.filter(|it| it.lds_base != 0).map(|it| Apertures {
            shared_base: it.lds_base,
            private_base: it.scratch_base,
            private_limit: it.scratch_limit,
        });
        let (base, size) = self.scratch(wave)?;
        Ok(Setting {
            target,
            apertures: apertures.unwrap_or(Apertures::of(target.family)),
            scratch: base..base.saturating_add(size),
        })
    }

    /// A wave's registers, set to run on with no traps. One that waits in a barrier is before it.
    pub fn copy_wave(&self, wave: &Wave) -> Result<isa::Wave> {
        let (allocation, target) = (
            self.slot(wave)?.1.record.allocation,
            self.setting_of(wave)?.target,
        );
        let size = if wave.lanes == 32 {
            WaveSize::Wave32
        } else {
            WaveSize::Wave64
        };
        let mut copy = isa::Wave::new(
            target,
            size,
            allocation.vgprs as usize,
            allocation.acc_vgprs as usize,
        );
        let vgprs = (0..).map_while(Register::vgpr).zip(&mut copy.vgprs);
        for (register, lanes) in vgprs.chain((0..=u8::MAX).map(Register::Acc).zip(&mut copy.accs)) {
            bytemuck::cast_slice_mut(lanes)
                .copy_from_slice(&self.read_register(wave.id, register)?);
        }
        let operand = |index| {
            self.read_operand(wave, ScalarOperand(index))
                .unwrap_or(POISON)
        };
        (0..)
            .zip(copy.sgprs_mut())
            .for_each(|(index, value)| *value = operand(index));
        copy.set_vcc(bytemuck::cast([106, 107].map(operand)));
        let word = |register| wave.state.get(register).unwrap_or(0);
        (0..)
            .zip(copy.ttmps_mut())
            .for_each(|(index, value)| *value = word(Register::Ttmp(index)) as u32);
        let is_past_barrier = self.barrier_exit(wave) == Some(wave.state.pc());
        copy.pc = wave
            .state
            .pc()
            .wrapping_sub(if is_past_barrier { 4 } else { 0 });
        copy.set_exec(word(Register::Exec));
        copy.set_m0(word(Register::M0) as u32);
        copy.set_status(copy.status() | word(Register::Status) as u32 & status::SCC);
        copy.mode = word(Register::Mode) as u32;
        match wave.state.get(Register::StatePriv) {
            Some(value) => {
                copy.set_state_priv(value as u32 & (state_priv::SCC | state_priv::SCRATCH_EN))
            }
            None => {
                copy.mode &= !(mode::DEBUG_EN | mode::TRAP_ON_END | 0x1ff << mode::EXCP_EN_SHIFT)
            }
        }
        if let Ok(base) = self.read_u64(wave.id, Register::FlatScratch) {
            copy.set_flat_scratch(base);
        }
        Ok(copy)
    }

    pub fn copy_lds(&self, wave: &Wave) -> Result<Vec<u8>> {
        let mut lds = vec![0; wave.lds_size as usize];
        if !lds.is_empty() {
            self.copy_own(wave.id, AddressSpace::Local, 0, &mut lds)?;
        }
        Ok(lds)
    }

    /// Reads LDS or a wave's scratch memory, whether it has been written or not.
    pub fn copy_own(
        &self,
        wave: WaveId,
        space: AddressSpace,
        address: u64,
        bytes: &mut [u8],
    ) -> Result<()> {
        match self.read(wave, Lane(0), space, address, bytes) {
            Err(Error::NotWritten) => Ok(()),
            outcome => outcome,
        }
    }

    /// What makes a wave and its siblings anew, and its own seat.
    pub fn launch_of(&self, wave: &Wave) -> Result<(Launch, Seat)> {
        let (dispatch, place) = wave.origin.as_ref().ok_or(Error::NoDispatch(wave.id))?;
        let (queue, setting) = (self.slot(wave)?.0, self.setting_of(wave)?);
        let (ring, read_index) = (
            queue.entry().ring_base_address,
            queue.entry().read_pointer_address,
        );
        let offset: u32 = self
            .memory
            .read_pod(read_index.wrapping_add(READ_INDEX_OFFSET))?;
        let inputs = LaunchInputs {
            queue: read_index.wrapping_sub(offset.into()),
            scratch_resource: self
                .memory
                .read_pod(read_index.wrapping_add(SCRATCH_RESOURCE_OFFSET))?,
            scratch_backing: queue.scratch(&self.memory)?.backing,
            packet: ring.wrapping_add(u64::from(place.packet) * PACKET_BYTES),
            index: dispatch.id,
            position: place.packet,
            kernel_object: dispatch.descriptor,
            kernarg: dispatch.kernarg,
            private_bytes: dispatch.private_size,
            lds_bytes: dispatch.lds_size,
            cluster: dispatch.cluster_size,
        };
        let read = |address| {
            let mut word = [0; 4];
            self.read_global(address, &mut word)
                .map(|()| u32::from_le_bytes(word))
        };
        let descriptor = self.memory.read_pod(dispatch.descriptor)?;
        let launch = Launch::new((setting.target, wave.family()), descriptor, inputs, read)?;
        let seat = Seat {
            group: place.workgroup,
            group_size: dispatch.sides_of(place.workgroup),
            wave: place.position,
            scratch: (!setting.scratch.is_empty()).then_some(setting.scratch.start),
        };
        let items: u64 = seat.group_size.map(u64::from).iter().product();
        let fits = |it: &Launch| {
            it.allocation.lanes == wave.lanes
                && (1..=1024).contains(&items)
                && seat.wave < it.waves_in(seat.group_size)
        };
        Ok((launch.filter(fits).ok_or(Error::NoDispatch(wave.id))?, seat))
    }

    /// The memory that a core needs to show these waves and no others.
    pub(in crate::gpu) fn memory_of_waves(&self, waves: &[WaveId]) -> Vec<Range<u64>> {
        let mut ranges =
            Vec::from_iter(self.queues().flat_map(|queue| queue.outline(&self.memory)));
        for wave in waves.iter().filter_map(|id| self.wave(*id).ok()) {
            ranges.extend(
                self.slot(wave)
                    .map(|(_, slot)| slot.record.start..slot.record.end()),
            );
            ranges.extend(
                self.scratch(wave)
                    .map(|(base, size)| base..base.saturating_add(size)),
            );
            let code = self
                .code_object_at(wave.pc())
                .and_then(|object| self.function_around(object, wave.pc()));
            ranges.extend(code);
        }
        ranges
    }

    /// Whether it comes from a core which says nothing of a page, not even if it was mapped.
    pub fn leaves_out(&self, page: u64) -> bool {
        self.memory().leaves_out(page)
    }

    /// Whether an error of [`Self::read_global`] means that nothing is mapped there.
    pub fn means_unmapped(&self, error: &Error) -> bool {
        // A core from the runtime leaves out only what was not mapped.
        !error.is_unavailable() || (matches!(error, Error::NotDumped(_)) && self.has_whole_memory())
    }
}
