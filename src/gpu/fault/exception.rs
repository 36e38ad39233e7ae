//! Why a wave has stopped by itself, as exactly as its state allows.

use wavestub_arch::Register;
use wavestub_arch::effect::Effect;
use wavestub_arch::instruction::{ASSERT_TRAP, BREAKPOINT_TRAP, DEBUG_TRAP, TRAP_BYTES};
use wavestub_arch::state::Role;
use wavestub_kfd::{DebugFlags, TrapMask};

use super::bad_access::only;
use super::{Diagnosis, LookBack, Mappings};
use crate::gpu::device::limits;
use crate::gpu::state::{Outcome, WaveOperands};
use crate::gpu::{Lane, Stop, StopReason, Wave, WaveId};

impl Diagnosis<'_> {
    /// If a wave's stop leaves something unknown, a sentence that says so and how to learn it.
    pub fn precision_advice(&self, wave: WaveId) -> Option<String> {
        const AUTOSTEP: &str = "`monitor autostep KERNEL` or --autostep KERNEL";
        let stop = self.gpu.wave(wave).ok()?.stop()?;
        let (setting, mode) = match stop.reason {
            StopReason::Arithmetic(_) => ("precise-alu", DebugFlags::PRECISE_ALU),
            _ => ("precise-memory", DebugFlags::PRECISE_MEMORY),
        };
        let mode = match limits::lack_of(self.gpu.agents(), mode) {
            None => format!("`monitor set {setting} on` or --{setting}"),
            Some(_) => AUTOSTEP.into(),
        };
        match stop.reason {
            StopReason::MemoryViolation(access) | StopReason::AddressError(access)
                if stop.exact =>
            {
                (access.operands.is_none() && access.overwritten).then(|| {
                    format!(
                        "the load has overwritten its own address: to learn that and its lane, \
                         run again with {AUTOSTEP}"
                    )
                })
            }
            _ if stop.exact => None,
            StopReason::Watchpoint(_) if self.modes.contains(DebugFlags::PRECISE_MEMORY) => {
                Some(format!(
                    "the hit and its lane are approximate, because the instruction does not show its \
                 address: for exact ones, use {AUTOSTEP}"
                ))
            }
            StopReason::Watchpoint(_) => Some(format!(
                "the hit, its lane and its location are approximate, because the wave ran on past \
                 the access: for exact ones, use {mode}"
            )),
            _ => Some(format!(
                "the location is approximate, because the wave ran on past the cause: for an \
                 exact one, run again with {mode}"
            )),
        }
    }

    /// The stop of a wave that raised an exception or ran a trap of the program's own.
    pub fn exception(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        look_back: &mut LookBack,
        mappings: &Mappings,
    ) -> Option<Stop> {
        let causes = outcome.causes;
        // Every active lane has run a trap or an illegal instruction.
        let lane = Lane::each_of(wave.exec() & wave.lane_mask()).next();
        let reason = match outcome.trap {
            _ if causes.memory_violation || causes.address_error => {
                return Some(self.bad_access(wave, outcome, look_back, mappings));
            }
            _ if causes.illegal_instruction => StopReason::IllegalInstruction,
            _ if causes.arithmetic != 0 => {
                return Some(self.bad_arithmetic(wave, outcome, look_back));
            }
            0 if !causes.wave_edge => return None,
            // A debugger that writes a core has already moved the pc back.
            BREAKPOINT_TRAP if self.gpu.memory().live().is_err() => {
                return Some(Stop::plain(StopReason::Breakpoint));
            }
            ASSERT_TRAP => {
                let instruction = Some(self.assert_trap(wave));
                return Some(Stop {
                    instruction,
                    lane,
                    ..Stop::plain(StopReason::Assert)
                });
            }
            DEBUG_TRAP => StopReason::DebugTrap,
            id => StopReason::Trap(id),
        };
        Some(Stop {
            lane,
            ..Stop::plain(reason)
        })
    }

    /// The address of the `s_trap` of a failed assertion. Older trap handlers move the pc past it,
    /// and newer ones, with the same version of the debug ABI, leave the pc on it.
    fn assert_trap(&self, wave: &Wave) -> u64 {
        let pc = wave.state().pc();
        let before = pc.saturating_sub(TRAP_BYTES as u64);
        let is_trap = |at| self.gpu.fetch(wave, at).bytes() == wave.family().trap(ASSERT_TRAP);
        if is_trap(pc) && !is_trap(before) {
            pc
        } else {
            before
        }
    }

    fn bad_arithmetic(&self, wave: &Wave, outcome: &Outcome, look_back: &mut LookBack) -> Stop {
        let traps = TrapMask::from_bits_retain(outcome.causes.arithmetic);
        let precise = self.modes.contains(DebugFlags::PRECISE_ALU) || outcome.stepped.is_some();
        let culprit = precise
            .then(|| self.last_instruction(wave, outcome, look_back))
            .flatten();
        let lane = culprit.as_ref().and_then(|(_, bytes)| {
            let effect = Effect::of(wave.family(), wave.lanes(), bytes)?;
            let operands = WaveOperands::new(self.gpu, wave);
            let has = |lane: &Lane, test: &dyn Fn(u32) -> bool| {
                effect.vectors().any(|result| match result.register() {
                    Register::Vector(index) => operands
                        .vector_as(Role::Result, index, lane.0.into())
                        .is_some_and(test),
                    _ => false,
                })
            };
            let lanes = || Lane::each_of(wave.exec());
            let wide = lanes().find(|lane| has(lane, &|word| is_wide_result(traps, word)));
            wide.or_else(|| lanes().find(|lane| has(lane, &|word| is_half_result(traps, word))))
                .or_else(|| only(lanes()))
        });
        Stop {
            reason: StopReason::Arithmetic(traps),
            lane,
            exact: culprit.is_some(),
            instruction: culprit.map(|(address, _)| address),
        }
    }
}

/// Whether a word is the float, or the upper half of the double, that these exceptions give.
fn is_wide_result(traps: TrapMask, word: u32) -> bool {
    const NANS: [u32; 2] = [0x7fc0_0000, 0x7ff8_0000];
    const INFINITIES: [u32; 2] = [0x7f80_0000, 0x7ff0_0000];
    let magnitude = word & i32::MAX as u32;
    gives(
        traps,
        NANS.contains(&magnitude),
        INFINITIES.contains(&magnitude),
    )
}

/// Whether either half of a word is the 16-bit float that these exceptions give.
fn is_half_result(traps: TrapMask, word: u32) -> bool {
    const NAN: u16 = 0x7e00;
    const INFINITY: u16 = 0x7c00;
    let magnitudes = [word as u16, (word >> 16) as u16].map(|half| half & i16::MAX as u16);
    gives(
        traps,
        magnitudes.contains(&NAN),
        magnitudes.contains(&INFINITY),
    )
}

fn gives(traps: TrapMask, nan: bool, infinity: bool) -> bool {
    let to_infinity =
        TrapMask::FP_DIVIDE_BY_ZERO | TrapMask::FP_OVERFLOW | TrapMask::INT_DIVIDE_BY_ZERO;
    (nan && traps.contains(TrapMask::FP_INVALID)) || (infinity && traps.intersects(to_infinity))
}
