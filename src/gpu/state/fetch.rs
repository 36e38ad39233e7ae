//! The instruction that a wave is at, and whether that is a barrier.

use wavestub_arch::instruction::{self, Barrier, Flow, Instruction};

use super::{GpuState, Wave, WaveId};

/// An instruction, as the program has it.
#[derive(Clone, Copy)]
pub struct Fetched {
    buffer: [u8; instruction::MAX_BYTES],
    decoded: Option<Instruction>,
}

impl Fetched {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.decoded.map_or(0, |decoded| decoded.length)]
    }

    pub fn flow(&self) -> Flow {
        self.decoded.map_or(Flow::Irregular, |decoded| decoded.flow)
    }

    /// The barrier that it waits at.
    pub fn barrier(&self, wave: &Wave) -> Barrier {
        Barrier::of(wave.family(), self.bytes())
    }

    /// Whether it is a barrier that would hold `wave` now.
    pub fn holds(&self, wave: &Wave) -> bool {
        self.flow() == Flow::Barrier && !wave.state.has_completed(self.barrier(wave))
    }

    pub fn is_sequential(&self) -> bool {
        matches!(self.flow(), Flow::Next | Flow::Trap(_) | Flow::Barrier)
    }
}

impl GpuState {
    pub(in crate::gpu) fn fetch(&self, wave: &Wave, address: u64) -> Fetched {
        let mut buffer = [0; instruction::MAX_BYTES];
        let length = self.memory.read_some(address, &mut buffer);
        self.mask_breakpoints(address, &mut buffer[..length]);
        Fetched {
            buffer,
            decoded: Instruction::decode(wave.family(), &buffer[..length]),
        }
    }

    /// Whether the instruction at an address ends a wave.
    pub fn is_end_at(&self, family: &wavestub_arch::Family, address: u64) -> bool {
        let mut code = [0; 4];
        self.read_global(address, &mut code).is_ok() && code == family.endpgm()
    }

    /// Whether a wave is at a barrier.
    pub fn at_barrier(&self, wave: WaveId) -> bool {
        self.wave(wave)
            .is_ok_and(|wave| self.barrier_exit(wave).is_some())
    }

    /// The address after the barrier that a wave is at.
    pub(in crate::gpu) fn barrier_exit(&self, wave: &Wave) -> Option<u64> {
        let pc = wave.state.pc();
        let next = self.fetch(wave, pc);
        match next.flow() {
            Flow::Barrier if !next.holds(wave) => None,
            Flow::Barrier => Some(pc + next.bytes().len() as u64),
            _ => wave.state.in_barrier().then_some(pc),
        }
    }
}
