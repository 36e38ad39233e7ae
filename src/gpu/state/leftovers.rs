//! Waves that a debugger has left behind by its death, at its traps or in the middle of a step.

use wavestub_arch::instruction::{BREAKPOINT_TRAP, TRAP_BYTES};

use super::{GpuState, Outcome};
use crate::linux::undo::Change;

impl GpuState {
    /// Takes each wave back to where the program has it, and clears from the outcomes the traps
    /// that were the debugger's. Its traps must be out of the code.
    pub(in crate::gpu) fn reclaim_waves(&mut self, changes: &[Change], outcomes: &mut [Outcome]) {
        const TRAP: u64 = TRAP_BYTES as u64;
        let in_program = |pc: u64| {
            changes.iter().find_map(|change| match *change {
                // A trap guards the end of each copy.
                Change::Copy { at, origin, size } if (at..=at + size + TRAP).contains(&pc) => {
                    Some(origin + (pc - at).min(size))
                }
                _ => None,
            })
        };
        for outcome in outcomes {
            let Some(wave) = self.waves.get(&outcome.wave) else {
                continue;
            };
            let (pc, trap) = (wave.state.pc(), wave.family().trap(BREAKPOINT_TRAP));
            let site = pc.wrapping_sub(TRAP);
            let was_ours =
                outcome.trap == BREAKPOINT_TRAP && self.memory.read_pod(site).ok() != Some(trap);
            if in_program(pc).is_some() {
                outcome.trap = 0;
            } else if let Some(wave) = self.waves.get_mut(&outcome.wave).filter(|_| was_ours) {
                wave.advance_to(site);
                outcome.trap = 0;
            }
        }
        for wave in self.waves.all_mut() {
            wave.edit().set_stepping(false);
            if let Some(pc) = in_program(wave.state.pc()) {
                wave.advance_to(pc);
            }
        }
    }
}
