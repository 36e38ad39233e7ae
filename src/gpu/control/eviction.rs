//! Waves that can never run again, because a page fault has cost the process its queues.
//!
//! Every driver evicts a GPU's queues when it hands a page fault to the runtime, and the newest do
//! so at the fault itself, on gfx90a, gfx942 and gfx950. They go on suspending and resuming those
//! queues without complaint, and no version tells them apart. So a wave is tried.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use wavestub_arch::instruction::BREAKPOINT_TRAP;
use wavestub_kfd::GpuId;

use super::{Action, Gpu, Others};
use crate::gpu::state::Intent;
use crate::gpu::{Event, Result, Stop, StopReason, Wave, WaveId};

/// How long the wave that is tried gets to run one instruction, in each attempt.
const TRIALS: [Duration; 4] = [
    Duration::from_millis(1),
    Duration::from_millis(20),
    Duration::from_millis(200),
    Duration::from_millis(800),
];

impl Gpu {
    /// Finds the waves that the client is about to wait for in vain, and reports one of each GPU
    /// as stopped where it is. All of them are to stay.
    pub(super) fn strand_waves(
        &mut self,
        actions: &HashMap<WaveId, Action>,
        others: Others,
    ) -> Result<Vec<WaveId>> {
        let mut stranded = Vec::new();
        for agent in self.faults.faulted_agents() {
            let its_waves = || self.waves().filter(|wave| wave.agent() == agent);
            let forwards = its_waves().any(|wave| {
                wave.has_memory_violation() && actions.get(&wave.id()) == Some(&Action::Forward)
            });
            let is_awaited = |wave: &&Wave| {
                let ignores_fault =
                    wave.has_memory_violation() && wave.intent != Intent::Forwarded && !forwards;
                match (actions.get(&wave.id()), others) {
                    _ if self.events.contains(&Event::WaveStopped(wave.id())) => false,
                    (Some(Action::Step), _) | (Some(Action::Continue), Others::Hold) => true,
                    (Some(Action::Continue), _) | (None, Others::Continue) => ignores_fault,
                    _ => false,
                }
            };
            let mut awaited: Vec<WaveId> = its_waves().filter(is_awaited).map(Wave::id).collect();
            awaited.sort_by_key(|id| !actions.contains_key(id));
            if let Some(&first) = awaited.first()
                && (forwards || self.is_evicted(agent)?)
            {
                self.report_stranded(first)?;
                stranded.append(&mut awaited);
            }
        }
        Ok(stranded)
    }

    fn report_stranded(&mut self, id: WaveId) -> Result<()> {
        self.events.notice(
            "the driver took the process's queues off this GPU after the memory violation, so no \
             wave can run there again: continue with the signal to hand it to the runtime",
        );
        self.suspend(vec![self.wave(id)?.queue()])?;
        let wave = self.state.wave_mut(id)?;
        if !wave.has_fatal_stop() {
            (wave.intent, wave.stop) = (Intent::Hold, Some(Stop::plain(StopReason::Evicted)));
        }
        self.events.emit(Event::WaveStopped(id));
        Ok(())
    }

    fn is_evicted(&mut self, agent: GpuId) -> Result<bool> {
        if let Some(known) = self.faults.is_evicted(agent) {
            return Ok(known);
        }
        let faulted = self
            .waves()
            .find(|wave| wave.agent() == agent && wave.has_memory_violation());
        let Some(id) = faulted.map(Wave::id) else {
            return Ok(false);
        };
        let Some(runs) = self.can_run(id)? else {
            return Ok(false);
        };
        self.faults.set_evicted(agent, !runs);
        Ok(!runs)
    }

    /// Whether a wave runs a trap in the debugger's memory, if it can be made to try. It is left as
    /// it was, and no other wave of its queue moves.
    fn can_run(&mut self, id: WaveId) -> Result<Option<bool>> {
        self.halt_launches(true)?;
        self.suspend_all()?;
        let wave = self.wave(id)?;
        let (queue, state, trap) = (
            wave.queue(),
            *wave.state(),
            wave.family().trap(BREAKPOINT_TRAP),
        );
        let site = self.state.copy_of(queue, None, &trap);
        let Some(site) = site.filter(|_| self.is_open(queue)) else {
            return Ok(None);
        };
        let probe = self.state.wave_mut(id)?.edit();
        probe.clear_causes();
        probe.set_pc(site);
        let mut attempt = |time| {
            self.run_queues(BTreeSet::from([queue]), |wave| wave.id() == id)?;
            std::thread::sleep(time);
            let outcomes = self.suspend_and_scan(vec![queue])?;
            Ok(outcomes.iter().any(|outcome| outcome.wave == id))
        };
        let ran = TRIALS
            .into_iter()
            .map(&mut attempt)
            .find(|ran| !matches!(ran, Ok(false)));
        *self.state.wave_mut(id)?.edit() = state;
        ran.unwrap_or(Ok(false)).map(Some)
    }
}
