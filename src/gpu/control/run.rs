//! Run control: which waves are to move, and which queues must run for that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use wavestub_kfd::{Exceptions, GpuId, LaunchMode, QueueId};

use super::{Gpu, live};
use crate::gpu::state::{Intent, Phase, Queue};
use crate::gpu::{Event, Result, Wave, WaveId};

/// The time that a wave gets to end in place, which raises no event, before we look again.
const END_IN_PLACE: Duration = Duration::from_millis(1);

/// What one wave is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Run one instruction.
    Step,
    /// Run on.
    Continue,
    /// Hand its exception to the runtime, as if no debugger were there.
    Forward,
    /// Stay where it is, and keep its stop.
    Stay,
}

/// What the waves that have no action are to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Others {
    /// Run on, even from a stop that a poll has returned.
    Continue,
    /// Stay where they are. No new wave runs either.
    Hold,
    /// What they were last told.
    Unchanged,
}

impl Gpu {
    /// Suspends every queue until the next resume. The next poll gives the stops that this finds.
    pub fn freeze(&mut self) -> Result<()> {
        let was_frozen = std::mem::replace(&mut self.is_frozen, true);
        if self.driver.is_none() || (was_frozen && !self.has_running_queue()) {
            return Ok(());
        }
        self.suspend_all()
    }

    /// Sets waves going. A wave whose stop no poll has returned yet stays, and so does its queue.
    ///
    /// A wave that has had its hit at a breakpoint runs the instruction beneath it.
    pub fn resume(&mut self, actions: &[(WaveId, Action)], others: Others) -> Result<()> {
        self.driver()?;
        if std::mem::take(&mut self.is_frozen) {
            self.watches.note_values(&self.state);
        }
        self.new_waves = match others {
            Others::Continue => Intent::Run,
            Others::Hold => Intent::Hold,
            Others::Unchanged => self.new_waves,
        };
        self.start_keeping_vgprs()?;
        if self.runtime().is_none() {
            return Ok(());
        }
        let chosen: HashMap<WaveId, Action> = actions.iter().copied().collect();
        let intent_for = |wave: &Wave| match (chosen.get(&wave.id()), others) {
            _ if !wave.is_visible() || wave.intent == Intent::Forwarded => wave.intent,
            (Some(Action::Step), _) => Intent::Step,
            (Some(Action::Forward), _) if wave.stop.is_some() => Intent::Hold,
            (Some(Action::Continue | Action::Forward), _) | (None, Others::Continue) => Intent::Run,
            (Some(Action::Stay), _) | (None, Others::Hold) => Intent::Hold,
            (None, Others::Unchanged) => wave.intent,
        };
        self.halt_launches(self.is_holding())?;
        match others {
            Others::Continue => self.state.table_mut().mark_all(),
            Others::Hold | Others::Unchanged => chosen
                .keys()
                .for_each(|id| self.state.table_mut().mark(*id)),
        }
        if self.has_running_queue() {
            let queues = if others == Others::Hold {
                self.queue_ids()
            } else {
                let changing = self
                    .table()
                    .marked()
                    .filter(|wave| intent_for(wave) != wave.intent);
                changing.map(|wave| wave.queue()).collect()
            };
            self.suspend(queues)?;
        }
        self.state
            .queues_mut()
            .for_each(|queue| queue.set_inspected(false));
        let stranded = self.strand_waves(&chosen, others)?;
        let unheard: HashSet<WaveId> = self.events.stopped_waves().chain(stranded).collect();
        for &id in &unheard {
            if let Some(queue) = self.table().get(&id).map(Wave::queue) {
                self.state.queue_mut(queue)?.set_inspected(true);
            }
        }
        self.state.table_mut().edit_marked(|wave| {
            if !unheard.contains(&wave.id()) {
                wave.direct(intent_for(wave));
            }
        });
        let mut forwarded = Vec::new();
        for &(wave, action) in actions.iter().filter(|(wave, _)| !unheard.contains(wave)) {
            match action {
                Action::Step
                    if self.wave(wave).is_err()
                        && !self.events.contains(&Event::WaveEnded(wave)) =>
                {
                    self.events.emit(Event::WaveEnded(wave));
                }
                Action::Forward => forwarded.push(wave),
                _ => {}
            }
        }
        self.release()?;
        // The runtime aborts as soon as it has a fault.
        match (self.forward_waves(&forwarded))
            .and_then(|()| self.faults.retire(live(&self.driver)?, &self.state))
        {
            Err(error) if error.is_process_gone() => Ok(()),
            result => result,
        }
    }

    /// If a wave waits at a barrier for held waves of its workgroup, runs those through the barrier
    /// and holds them after it. Says whether it did; [`Event::BarrierCrossed`] says which.
    pub fn help_across_barrier(&mut self, id: WaveId) -> Result<bool> {
        self.suspend(vec![self.wave(id)?.queue()])?;
        let helped = match self
            .wave(id)
            .ok()
            .filter(|wave| wave.intent.moves())
            .and_then(|wave| self.barrier_exit(wave))
        {
            Some(exit) => self.escort_siblings(id, exit)?,
            None => false,
        };
        self.release()?;
        Ok(helped)
    }

    /// Does `work` with every queue suspended, then lets run again what was running.
    pub(super) fn while_suspended<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.driver()?;
        if self.is_frozen {
            self.freeze()?
        } else {
            self.suspend_all()?
        }
        let result = work(self);
        self.release().and(result)
    }

    /// Chooses whether new waves start halted. When that ends, those that did are set free.
    pub(super) fn halt_launches(&mut self, halt: bool) -> Result<()> {
        let mode = if halt {
            LaunchMode::Halt
        } else {
            LaunchMode::Normal
        };
        if mode == self.launch_mode {
            return Ok(());
        }
        self.driver()?.set_launch_mode(mode)?;
        // Either way, the queues have run under the halt, and this scan is to know it.
        self.launch_mode = LaunchMode::Halt;
        let suspended = self.suspend_all();
        self.launch_mode = mode;
        suspended
    }

    /// Whether a queue is suspended and free to be resumed.
    pub(super) fn is_open(&self, id: QueueId) -> bool {
        self.phase(id) == Some(Phase::Suspended)
    }

    pub(super) fn suspended_queues(&self) -> Vec<QueueId> {
        let suspended = self
            .queues()
            .filter(|queue| queue.phase() != Phase::Running);
        suspended.map(Queue::id).collect()
    }

    /// Writes the changed waves of suspended queues, halting all that are not to move.
    pub(super) fn store_waves(
        &mut self,
        queues: &[QueueId],
        moves: impl Fn(&Wave) -> bool,
    ) -> Result<()> {
        self.state
            .store_waves(queues, self.watches.uses_hardware(), moves)?;
        if self.is_holding() {
            self.state.unmark_held_waves();
        }
        Ok(())
    }

    /// Tells the runtime of these waves' stops. They stay halted, as the trap handler left them.
    pub(super) fn forward_waves(&mut self, waves: &[WaveId]) -> Result<()> {
        let mut by_queue: BTreeMap<(GpuId, QueueId), Exceptions> = BTreeMap::new();
        for id in waves {
            if let Ok(wave) = self.state.wave_mut(*id)
                && wave.intent != Intent::Forwarded
                && let Some(stop) = &wave.stop
            {
                *by_queue.entry((wave.agent(), wave.queue())).or_default() |= stop.exception();
                wave.intent = Intent::Forwarded;
            }
        }
        let driver = live(&self.driver)?;
        (by_queue.into_iter())
            .try_for_each(|((agent, queue), all)| self.faults.forward(driver, all, agent, queue))
    }

    /// Resumes the suspended queues that have reason to run.
    pub(super) fn release(&mut self) -> Result<()> {
        if self.is_frozen || self.runtime().is_none() || self.traps().has_lifted() {
            return Ok(());
        }
        if !self.queues().any(|queue| queue.phase() == Phase::Suspended) {
            return Ok(());
        }
        self.halt_launches(self.is_holding())?;
        self.retire_escort_traps()?;
        let in_place = self.plan_steps()?;
        if !in_place.ready.is_empty() {
            return self.step_in_place(&in_place.ready);
        }
        let moves = |wave: &Wave| wave.intent.moves() && !in_place.waiting.contains(&wave.id());
        let mut queues: BTreeSet<QueueId> = self.queues().map(Queue::id).collect();
        if self.is_holding() {
            queues = self
                .table()
                .marked()
                .filter(|wave| moves(wave))
                .map(|wave| wave.queue())
                .collect();
        }
        self.run_queues(queues, moves)
    }

    /// Lets waves run the instruction beneath a breakpoint in its own place, while no other wave runs.
    fn step_in_place(&mut self, waves: &BTreeSet<WaveId>) -> Result<()> {
        self.halt_launches(true)?;
        self.suspend_all()?;
        let mut queues = BTreeSet::new();
        for &id in waves {
            let wave = self.state.wave_mut(id)?;
            let (pc, queue, ends) = (wave.state().pc(), wave.queue(), wave.intent == Intent::End);
            if self.is_open(queue) {
                self.state.lift(pc)?;
                self.awaits_end |= ends;
                queues.insert(queue);
            }
        }
        self.run_queues(queues, |wave| waves.contains(&wave.id()))?;
        if self.awaits_end {
            std::thread::sleep(END_IN_PLACE);
            self.driver()?.wake();
        }
        Ok(())
    }

    pub(super) fn run_queues(
        &mut self,
        queues: BTreeSet<QueueId>,
        moves: impl Fn(&Wave) -> bool,
    ) -> Result<()> {
        let queues: Vec<QueueId> = queues.into_iter().filter(|&id| self.is_open(id)).collect();
        if queues.is_empty() {
            return Ok(());
        }
        self.store_waves(&queues, moves)?;
        let failed = self.driver()?.resume(queues.clone())?.failed;
        let halts_new_waves = self.halts_new_waves();
        for id in queues {
            self.state.queue_mut(id)?.note_resumption(halts_new_waves);
        }
        for id in failed {
            self.events
                .notice(format_args!("the GPU could not resume queue {id}"));
        }
        Ok(())
    }
}
