//! Suspending queues, and turning what their waves have done into stops.

use wavestub_kfd::{Exceptions, QueueEntry, QueueId};

use super::{Gpu, live};
use crate::gpu::device::driver::Batch;
use crate::gpu::fault::{Diagnosis, LookBack, Mappings};
use crate::gpu::state::{Intent, NewWaves, Outcome, Phase};
use crate::gpu::{Event, Result, Stop, StopReason, WaveId};

impl Gpu {
    /// Brings the list of queues up to date.
    pub(super) fn list_queues(&mut self) -> Result<()> {
        let entries = self.driver()?.queues()?;
        let is_old = |entry: &&QueueEntry| !entry.exception_status.contains(Exceptions::QUEUE_NEW);
        let mut gone = self.queue_ids();
        gone.retain(|id| {
            entries
                .iter()
                .filter(is_old)
                .all(|entry| entry.queue_id != *id)
        });
        self.state.drop_queues(&gone, &mut self.events);
        for entry in entries {
            if self.state.note_queue(entry, self.halts_new_waves()) {
                self.watches
                    .watch_new_agent(live(&self.driver)?, &self.state, &mut self.events);
            }
        }
        Ok(())
    }

    /// Suspends every queue.
    pub(super) fn suspend_all(&mut self) -> Result<()> {
        if self.runtime().is_none() {
            return Ok(());
        }
        self.list_queues()?;
        self.suspend(self.queue_ids())
    }

    /// Suspends those of `ids` that run, reads their waves, and stops those that have cause to.
    pub(super) fn suspend(&mut self, ids: Vec<QueueId>) -> Result<()> {
        let outcomes = self.suspend_and_scan(ids)?;
        self.judge_all(outcomes)
    }

    /// Suspends those of `ids` that run, and says what has become of their waves.
    pub(super) fn suspend_and_scan(&mut self, mut ids: Vec<QueueId>) -> Result<Vec<Outcome>> {
        if !ids.is_empty() && self.traps().has_lifted() {
            ids = self.queue_ids();
        }
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|id| self.phase(*id) == Some(Phase::Running));
        let mut outcomes = Vec::new();
        if !ids.is_empty() {
            let Batch { done, gone, failed } = self.driver()?.suspend(ids)?;
            for id in failed {
                self.events.notice(format_args!(
                    "the GPU could not suspend queue {id}, so its waves run on"
                ));
            }
            let new = NewWaves {
                intent: self.new_waves,
                are_left_over: false,
                recorded: None,
            };
            outcomes = self.state.scan(&done, new, &mut self.events);
            self.state.drop_queues(&gone, &mut self.events);
        }
        if !self.has_running_queue() {
            self.awaits_end = false;
            self.state.replant_lifted()?;
        }
        Ok(outcomes)
    }

    /// Turns outcomes into stops. Those that the client need not hear of leave their waves' intents alone.
    pub(super) fn judge_all(&mut self, mut outcomes: Vec<Outcome>) -> Result<()> {
        if let Some(driver) = &self.driver
            && outcomes.iter().any(|it| it.causes.memory_violation)
        {
            self.faults.fetch(driver, &self.state)?;
        }
        let (mut look_back, mappings) = (LookBack::default(), Mappings::default());
        // A changed value is credited to one wave, so those that can be seen to have written it go first.
        if outcomes
            .iter()
            .filter(|it| it.causes.watch_slots != 0)
            .count()
            > 1
        {
            outcomes.sort_by_cached_key(|it| {
                !self
                    .watches
                    .has_evidence(self.diagnosis(), it, &mut look_back)
            });
        }
        for outcome in outcomes {
            let diagnosis = Diagnosis {
                gpu: &self.state,
                faults: &self.faults,
                modes: self.modes.flags(),
            };
            let wave = self.state.wave(outcome.wave)?;
            let stop = match diagnosis.exception(wave, &outcome, &mut look_back, &mappings) {
                Some(stop) => Some(stop),
                None => self.watches.hit(diagnosis, &outcome, &mut look_back)?,
            };
            match stop.map_or_else(|| self.arrival(&outcome), |stop| Ok(Some(stop)))? {
                Some(stop) => self.stop_wave(outcome.wave, stop)?,
                None => self.state.wave_mut(outcome.wave)?.edit().clear_causes(),
            }
        }
        Ok(())
    }

    /// The stop of a wave that only ran one of our traps or finished a step.
    fn arrival(&mut self, outcome: &Outcome) -> Result<Option<Stop>> {
        let wave = self.wave(outcome.wave)?;
        let (pc, is_early) = (wave.state().pc(), self.is_escorted_a_round_early(wave));
        let site = self.traps().site(pc).filter(|_| outcome.hit).cloned();
        let wave = self.state.wave_mut(outcome.wave)?;
        let Some(site) = site else {
            return Ok((outcome.stepped.is_some() && wave.intent == Intent::Step)
                .then(|| Stop::plain(StopReason::Step)));
        };
        if wave.intent == Intent::Escort(pc) && !is_early {
            wave.intent = Intent::Hold;
            return Ok(None);
        }
        wave.past_breakpoint = true;
        if site.autostep.is_some() {
            wave.autostep.clone_from(&site.autostep);
        }
        let reported = site.client && !matches!(wave.intent, Intent::Escort(_));
        Ok(reported.then(|| Stop::plain(StopReason::Breakpoint)))
    }

    /// Holds a wave for the client.
    pub(super) fn stop_wave(&mut self, id: WaveId, stop: Stop) -> Result<()> {
        let wave = self.state.wave_mut(id)?;
        (wave.intent, wave.stop) = (Intent::Hold, Some(stop));
        let queue = wave.queue();
        self.state.queue_mut(queue)?.set_inspected(true);
        self.events.emit(Event::WaveStopped(id));
        Ok(())
    }
}
