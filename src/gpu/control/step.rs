//! Running one instruction: simulated, from a copy, or in place.
//!
//! An instruction that reads or moves the pc is simulated. Any other that lies beneath a breakpoint
//! runs from a copy in the queue's debugger memory, so the trap stays for the other waves. Where
//! neither can be done, the trap is lifted while no other wave runs. A wave that only has to get
//! past the trap takes its bypass, if it has one.

use std::collections::BTreeSet;

use foldhash::HashMap;
use wavestub_arch::hw::status;
use wavestub_arch::instruction::{Barrier, Condition, Flow, ScalarOperand};

use super::Gpu;
use crate::gpu::fault::touches_if_lost;
use crate::gpu::state::{Fetched, Intent, PendingStep};
use crate::gpu::{Event, Result, Stop, StopReason, Wave, WaveId};

/// How many instructions of one wave are simulated in a row, so that a loop of branches ends.
const MAX_SIMULATED: usize = 64;
/// The length of `s_barrier` and of `s_barrier_wait`.
const BARRIER_BYTES: u64 = 4;

/// The waves that must run the instruction beneath a breakpoint in its own place.
#[derive(Default)]
pub struct InPlace {
    pub ready: BTreeSet<WaveId>,
    /// Those at a barrier that the rest of their workgroup has yet to reach.
    pub waiting: BTreeSet<WaveId>,
}

type Cache = HashMap<u64, Fetched>;

impl Gpu {
    /// Whether a wave must run its next instruction alone.
    fn goes_by_steps(&self, wave: &Wave) -> bool {
        wave.past_breakpoint || self.is_observed(wave)
    }

    /// Whether a wave is to be looked at after its next instruction.
    fn is_observed(&self, wave: &Wave) -> bool {
        wave.intent == Intent::Step || wave.autostep.is_some() || self.watches.steps(wave)
    }

    fn planned(&self) -> Vec<WaveId> {
        let due = |wave: &&Wave| {
            wave.intent.moves() && self.goes_by_steps(wave) && self.is_open(wave.queue())
        };
        self.table()
            .marked()
            .filter(due)
            .map(|wave| wave.id())
            .collect()
    }

    /// The instruction that a wave is to run alone, and whether it lies beneath a trap.
    fn next_step(&mut self, id: WaveId, cache: &mut Cache) -> Result<Option<(Fetched, bool)>> {
        let pc = self.state.wave_mut(id)?.state().pc();
        let trapped = self.traps().site(pc).is_some();
        let wave = self.state.wave_mut(id)?;
        wave.pending_step = None;
        wave.past_breakpoint &= trapped;
        wave.autostep.take_if(|range| !range.contains(&pc));
        let wave = &self.table()[&id];
        // A trap that has not had its hit stops the wave by itself.
        if !self.goes_by_steps(wave) || (trapped && !wave.past_breakpoint) {
            return Ok(None);
        }
        Ok(Some((
            *cache.entry(pc).or_insert_with(|| self.fetch(wave, pc)),
            trapped,
        )))
    }

    /// Does for the waves of open queues what can be done without the hardware, then chooses
    /// where each that must step runs its instruction.
    pub(super) fn plan_steps(&mut self) -> Result<InPlace> {
        let mut cache = Cache::default();
        for id in self.planned() {
            self.simulate_ahead(id, &mut cache)?;
        }
        let mut in_place = InPlace::default();
        for id in self.planned() {
            let Some((next, beneath)) = self.next_step(id, &mut cache)? else {
                continue;
            };
            let wave = &self.table()[&id];
            let (origin, queue, ends) = (wave.state().pc(), wave.queue(), next.flow() == Flow::End);
            if let Some(site) = self
                .bypasses()
                .of(origin)
                .filter(|_| !self.is_observed(wave))
            {
                let wave = self.state.wave_mut(id)?;
                wave.pending_step = Some(PendingStep {
                    origin,
                    site,
                    sequential: true,
                    bypass_end: Some(site + next.bytes().len() as u64),
                });
                wave.touches_before_step = None;
                continue;
            }
            let touches_before_step = touches_if_lost(self, wave, next.bytes());
            let can_move = beneath && (next.is_sequential() || ends);
            let copy = can_move
                .then(|| self.state.copy_of(queue, Some(origin), next.bytes()))
                .flatten();
            if beneath && copy.is_none() {
                let wave = &self.table()[&id];
                let waits = next.holds(wave) && !self.group_has_gathered(wave);
                if waits {
                    &mut in_place.waiting
                } else {
                    &mut in_place.ready
                }
                .insert(id);
            }
            let wave = self.state.wave_mut(id)?;
            match (ends, copy) {
                (true, Some(copy)) => wave.advance_to(copy),
                // The end of a wave raises no trap, so it is not stepped.
                (true, None) => {}
                (false, _) => {
                    wave.pending_step = Some(PendingStep {
                        origin,
                        site: copy.unwrap_or(origin),
                        sequential: next.is_sequential(),
                        bypass_end: None,
                    });
                    wave.touches_before_step = touches_before_step;
                }
            }
        }
        Ok(in_place)
    }

    /// The waves that meet `wave` at the barrier that ends at `exit`.
    fn siblings<'a>(&'a self, wave: &'a Wave, exit: u64) -> impl Iterator<Item = &'a Wave> {
        let cluster = wave.cluster().filter(|_| {
            let wait = self.fetch(wave, exit.wrapping_sub(BARRIER_BYTES));
            wait.flow() == Flow::Barrier && wait.barrier(wave) == Barrier::Cluster
        });
        let is_in_cluster = move |other: &Wave| {
            cluster.is_some()
                && (other.queue(), other.cluster(), other.dispatch())
                    == (wave.queue(), cluster, wave.dispatch())
        };
        self.waves().filter(move |other| {
            other.id() != wave.id() && (other.group() == wave.group() || is_in_cluster(other))
        })
    }

    /// Whether a wave's whole workgroup is ready to run the barrier beneath its breakpoint.
    fn group_has_gathered(&self, wave: &Wave) -> bool {
        self.siblings(wave, wave.state().pc() + BARRIER_BYTES)
            .all(|other| {
                other.intent.moves()
                    && other.past_breakpoint
                    && other.state().pc() == wave.state().pc()
            })
    }

    fn simulate_ahead(&mut self, id: WaveId, cache: &mut Cache) -> Result<()> {
        for _ in 0..MAX_SIMULATED {
            let Some((next, _)) = self.next_step(id, cache)? else {
                break;
            };
            let wave = &self.table()[&id];
            let (stepping, after) = (
                wave.intent == Intent::Step,
                wave.state().pc() + next.bytes().len() as u64,
            );
            if next.flow() == Flow::End {
                self.state.wave_mut(id)?.intent = Intent::End;
                if stepping {
                    self.events.emit(Event::WaveEnded(id));
                }
                break;
            }
            if stepping && next.holds(wave) {
                return self.escort_siblings(id, after).map(drop);
            }
            let Some(pc) = self.simulate(wave, next.flow(), after) else {
                break;
            };
            self.state.wave_mut(id)?.advance_to(pc);
            if stepping {
                return self.stop_wave(id, Stop::plain(StopReason::Step));
            }
        }
        Ok(())
    }

    /// Does an instruction's work, and returns the next pc. Does nothing if it needs the hardware.
    fn simulate(&self, wave: &Wave, flow: Flow, after: u64) -> Option<u64> {
        let relative = |offset: i32| wave.state().pc().wrapping_add_signed(offset.into());
        let pair = |first: ScalarOperand| {
            self.memory()
                .read_pod::<u64>(self.operand_pair(wave, first)?)
                .ok()
        };
        let link = |first: ScalarOperand| {
            self.memory()
                .write(self.operand_pair(wave, first)?, &after.to_le_bytes())
                .ok()
        };
        match flow {
            Flow::Branch(offset) => Some(relative(offset)),
            Flow::BranchIf(condition, offset) => {
                let taken = match condition {
                    Condition::Scc(value) => wave.state().scc() == value,
                    Condition::VccZero(value) => wave.state().status(status::VCCZ) == value,
                    Condition::ExecZero(value) => (wave.exec() == 0) == value,
                    Condition::Other => return None,
                };
                Some(if taken { relative(offset) } else { after })
            }
            Flow::Call(first, offset) => link(first).map(|()| relative(offset)),
            Flow::SwapPc {
                link: first,
                target,
            } => pair(target).filter(|_| link(first).is_some()),
            Flow::SetPc(target) => pair(target),
            Flow::GetPc(first) => link(first).map(|()| after),
            // Both only hint. A wave that had released its registers could not trap again.
            Flow::Clause | Flow::ReleaseVgprs => Some(after),
            Flow::Next | Flow::End | Flow::Trap(_) | Flow::Barrier | Flow::Irregular => None,
        }
    }

    /// Sets the held waves of a wave's workgroup going, to be held again at `exit`.
    pub(super) fn escort_siblings(&mut self, id: WaveId, exit: u64) -> Result<bool> {
        let held = |gpu: &Self| -> Result<Vec<WaveId>> {
            let unheard = |wave: &Wave| gpu.events.contains(&Event::WaveStopped(wave.id()));
            let free = |wave: &&Wave| {
                wave.intent == Intent::Hold && !wave.has_fatal_stop() && !unheard(wave)
            };
            Ok(gpu
                .siblings(gpu.wave(id)?, exit)
                .filter(free)
                .map(|wave| wave.id())
                .collect())
        };
        let moved = held(self)?;
        if moved.is_empty() {
            return Ok(false);
        }
        self.suspend_all()?;
        self.state.edit_site(exit, |site| site.escort = true)?;
        for &sibling in &moved {
            let wave = self.state.wave_mut(sibling)?;
            wave.direct(Intent::Escort(exit));
            // One that stands at the exit is there from the previous round of a loop.
            wave.past_breakpoint = !wave.state().in_barrier();
        }
        self.events.emit(Event::BarrierCrossed { wave: id, moved });
        Ok(true)
    }

    /// A held wave can still have last round's wait of a split barrier before it. Escorted, it then
    /// comes to the exit while the wave that it is to help still waits for its signal.
    pub(super) fn is_escorted_a_round_early(&self, wave: &Wave) -> bool {
        let exit = wave.state().pc();
        let still_waits = |other: &Wave| {
            matches!(other.intent, Intent::Step | Intent::Run)
                && self.barrier_exit(other) == Some(exit)
        };
        wave.intent == Intent::Escort(exit)
            && wave.family().has_split_barriers()
            && self.siblings(wave, exit).any(still_waits)
    }

    /// Removes the traps that no escorted wave is heading for any more.
    pub(super) fn retire_escort_traps(&mut self) -> Result<()> {
        let unused: Vec<u64> = (self.traps().escorts())
            .filter(|&exit| {
                self.table()
                    .all()
                    .all(|wave| wave.intent != Intent::Escort(exit))
            })
            .collect();
        if !unused.is_empty() {
            self.suspend_all()?;
        }
        unused
            .into_iter()
            .try_for_each(|exit| self.state.edit_site(exit, |site| site.escort = false))
    }
}
