//! Run control: which waves are to move, and which queues must run for that.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use wavestub_kfd::{LaunchMode, QueueId};

use super::wave::Intent;
use super::{Event, Gpu, Result, Wave, WaveId};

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

#[derive(Default)]
pub struct Control {
    /// No queue may run.
    pub frozen: bool,
    /// Only chosen waves may run.
    pub holding: bool,
    /// The driver halts new waves.
    pub launch_halted: bool,
    /// A wave is running its `s_endpgm` in place of a lifted breakpoint.
    pub awaits_end: bool,
}

impl Gpu {
    /// Suspends every queue until the next resume. The next poll gives the stops that this finds.
    pub fn freeze(&mut self) -> Result<()> {
        let was_frozen = std::mem::replace(&mut self.control.frozen, true);
        if self.driver.is_none()
            || (was_frozen && self.queues.values().all(|queue| queue.suspended))
        {
            return Ok(());
        }
        self.suspend_all()
    }

    /// Sets waves going. A wave whose stop no poll has returned yet stays, and so does its queue.
    ///
    /// A wave that has had its hit at a breakpoint runs the instruction beneath it.
    pub fn resume(&mut self, actions: &[(WaveId, Action)], others: Others) -> Result<()> {
        self.driver()?;
        if std::mem::take(&mut self.control.frozen) {
            self.note_watched_values();
        }
        if others != Others::Unchanged {
            self.control.holding = others == Others::Hold;
        }
        self.start_keeping_vgprs()?;
        if self.runtime.is_none() {
            return Ok(());
        }
        let chosen: HashMap<WaveId, Action> = actions.iter().copied().collect();
        let intent_for = |wave: &Wave| match (chosen.get(&wave.id), others) {
            _ if !wave.is_visible() || wave.intent == Intent::Forwarded => wave.intent,
            (Some(Action::Step), _) => Intent::Step,
            (Some(Action::Forward), _) if wave.stop.is_some() => Intent::Hold,
            (Some(Action::Continue | Action::Forward), _) | (None, Others::Continue) => Intent::Run,
            (Some(Action::Stay), _) | (None, Others::Hold) => Intent::Hold,
            (None, Others::Unchanged) => wave.intent,
        };
        self.halt_launches(self.control.holding)?;
        match others {
            Others::Continue => self.waves.stir_all(),
            Others::Hold | Others::Unchanged => chosen.keys().for_each(|id| self.waves.stir(*id)),
        }
        if self.queues.values().any(|queue| !queue.suspended) {
            let queues = if others == Others::Hold {
                self.queues.keys().copied().collect()
            } else {
                let changing = self
                    .waves
                    .stirred()
                    .filter(|wave| intent_for(wave) != wave.intent);
                changing.map(|wave| wave.queue).collect()
            };
            self.suspend(queues)?;
        }
        self.queues
            .values_mut()
            .for_each(|queue| queue.inspected = false);
        let stranded = self.strand_waves(&chosen, others)?;
        let unheard: HashSet<WaveId> = (self.events.iter())
            .filter_map(|event| {
                if let Event::WaveStopped(wave) = event {
                    Some(*wave)
                } else {
                    None
                }
            })
            .chain(stranded)
            .collect();
        unheard.iter().for_each(|id| self.waves.stir(*id));
        self.waves.change_stirred(|wave| {
            if !unheard.contains(&wave.id) {
                wave.direct(intent_for(wave));
            } else if let Some(queue) = self.queues.get_mut(&wave.queue) {
                queue.inspected = true;
            }
        });
        let mut forwarded = Vec::new();
        for &(wave, action) in actions.iter().filter(|(wave, _)| !unheard.contains(wave)) {
            match action {
                Action::Step
                    if self.wave(wave).is_err()
                        && !self.events.contains(&Event::WaveEnded(wave)) =>
                {
                    self.emit(Event::WaveEnded(wave));
                }
                Action::Forward => forwarded.push(wave),
                _ => {}
            }
        }
        self.release()?;
        // The runtime aborts as soon as it has a fault.
        match (self.forward_waves(&forwarded)).and_then(|()| self.retire_faults()) {
            Err(error) if error.is_process_gone() => Ok(()),
            result => result,
        }
    }

    /// If a wave waits at a barrier for held waves of its workgroup, runs those through the barrier
    /// and holds them after it. Says whether it did; [`Event::BarrierCrossed`] says which.
    pub fn help_across_barrier(&mut self, id: WaveId) -> Result<bool> {
        self.suspend(vec![self.wave(id)?.queue])?;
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
        if self.control.frozen {
            self.freeze()?
        } else {
            self.suspend_all()?
        }
        let result = work(self);
        self.release().and(result)
    }

    /// Chooses whether new waves start halted. When that ends, those that did are set free.
    pub(super) fn halt_launches(&mut self, halt: bool) -> Result<()> {
        if halt == self.control.launch_halted {
            return Ok(());
        }
        self.driver()?.set_launch_mode(if halt {
            LaunchMode::Halt
        } else {
            LaunchMode::Normal
        })?;
        self.control.launch_halted = true;
        let suspended = self.suspend_all();
        self.control.launch_halted = halt;
        suspended
    }

    /// Whether a queue is suspended and free to be resumed.
    pub(super) fn is_open(&self, id: QueueId) -> bool {
        self.queues
            .get(&id)
            .is_some_and(|queue| queue.suspended && !queue.inspected)
    }

    /// Resumes the suspended queues that have reason to run.
    pub(super) fn release(&mut self) -> Result<()> {
        if self.control.frozen || self.runtime.is_none() || !self.breakpoints.lifted.is_empty() {
            return Ok(());
        }
        if !self.queues.keys().any(|&id| self.is_open(id)) {
            return Ok(());
        }
        self.halt_launches(self.control.holding)?;
        self.retire_escort_traps()?;
        let in_place = self.plan_steps()?;
        if !in_place.ready.is_empty() {
            return self.step_in_place(&in_place.ready);
        }
        let moves = |wave: &Wave| wave.intent.moves() && !in_place.waiting.contains(&wave.id);
        let mut queues: BTreeSet<QueueId> = self.queues.keys().copied().collect();
        if self.control.holding {
            queues = self
                .waves
                .stirred()
                .filter(|wave| moves(wave))
                .map(|wave| wave.queue)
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
            let wave = self.wave_mut(id)?;
            let (pc, queue, ends) = (wave.state.pc(), wave.queue, wave.intent == Intent::End);
            if self.is_open(queue) {
                self.lift(pc)?;
                self.control.awaits_end |= ends;
                queues.insert(queue);
            }
        }
        self.run_queues(queues, |wave| waves.contains(&wave.id))?;
        if self.control.awaits_end {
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
        let launch_halted = self.control.launch_halted;
        for id in queues {
            let queue = self.queue_mut(id)?;
            (queue.suspended, queue.ran_with_launch_halt) = (false, launch_halted);
        }
        for id in failed {
            self.notice(format_args!("the GPU could not resume queue {id}"));
        }
        Ok(())
    }
}
