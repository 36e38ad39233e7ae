//! Which of a process's threads may run, and why each other one is held. It does no I/O.

mod lead;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

pub use lead::{Check, Leads, Scene};

use super::{Action, Order, Plan, Thread, ThreadId};
use crate::gpu::{self, Others, WaveId};
use crate::host::Pid;

/// Why a thread does not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Everything has been stopped since the plan began.
    Halted,
    /// The plan has no order for it.
    NotResumed,
    /// In non-stop mode, the client knows it to be stopped.
    Parked,
    /// Another wave moves alone for now.
    BehindLead,
    /// The client has yet to hear of the code that it is in.
    Unannounced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    Halted,
}

pub struct Scheduler {
    pid: Pid,
    /// The plan being carried out, or the last one.
    plan: Plan,
    phase: Phase,
    pub leads: Leads,
    parked: BTreeSet<Thread>,
    unannounced: BTreeSet<WaveId>,
    /// While new waves are held: the last wave that is not.
    newest_free_wave: Option<WaveId>,
    /// What to tell the GPU of single waves at the end of this round.
    wave_actions: BTreeMap<WaveId, gpu::Action>,
    /// Set when the GPU waits for a resume: what that is to say of all the other waves.
    other_waves: Option<Others>,
}

impl Scheduler {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            plan: Plan::default(),
            phase: Phase::Halted,
            leads: Leads::default(),
            parked: BTreeSet::new(),
            unannounced: BTreeSet::new(),
            newest_free_wave: None,
            wave_actions: BTreeMap::new(),
            other_waves: None,
        }
    }

    /// Begins a plan. No wave leads until [`Self::choose_lead`].
    pub fn start(&mut self, plan: &Plan, now: Instant) {
        self.leads.end(now);
        (self.plan, self.phase) = (plan.clone(), Phase::Running);
        (self.wave_actions, self.other_waves) = (BTreeMap::new(), None);
    }

    pub fn choose_lead(&mut self, scene: Scene) {
        self.leads.choose(&self.plan, self.pid, scene);
    }

    pub fn halt(&mut self, now: Instant) {
        self.phase = Phase::Halted;
        self.leads.end(now);
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// The threads that the plan names one by one.
    pub fn named(&self) -> impl Iterator<Item = (Thread, &Order)> {
        self.plan.named(self.pid)
    }

    /// Whether the plan also resumes the threads that it does not name.
    pub fn resumes_all(&self) -> bool {
        self.plan.runs_all_of(self.pid)
    }

    /// A thread's order in the plan, whatever holds it back.
    pub fn planned(&self, thread: Thread) -> Option<&Action> {
        self.plan.action(ThreadId {
            pid: self.pid,
            thread,
        })
    }

    /// What a thread has been let do under this plan, which may since have been halted.
    pub fn action(&self, thread: Thread) -> Result<&Action, Hold> {
        match self.leads.current() {
            Some(lead) if Thread::Wave(lead.wave) != thread => Err(Hold::BehindLead),
            _ if self.is_parked(thread) => Err(Hold::Parked),
            _ => self.planned(thread).ok_or(Hold::NotResumed),
        }
    }

    /// What a thread that stands still is to begin now.
    pub fn next_action(&self, thread: Thread) -> Result<&Action, Hold> {
        match (self.phase, thread) {
            (Phase::Halted, _) => Err(Hold::Halted),
            (_, Thread::Wave(wave)) if self.is_unannounced(wave) => Err(Hold::Unannounced),
            _ => self.action(thread),
        }
    }

    pub fn is_parked(&self, thread: Thread) -> bool {
        self.parked.contains(&thread)
    }

    /// A parked thread stays stopped whatever a plan says, and keeps its pending stop.
    pub fn set_parked(&mut self, thread: Thread, is_parked: bool) {
        if is_parked {
            self.parked.insert(thread);
        } else {
            self.parked.remove(&thread);
        }
    }

    pub fn unpark_all(&mut self) {
        self.parked.clear();
    }

    pub fn is_unannounced(&self, wave: WaveId) -> bool {
        self.unannounced.contains(&wave)
    }

    pub fn has_unannounced(&self) -> bool {
        !self.unannounced.is_empty()
    }

    /// Holds a wave until the client has heard of its code.
    pub fn await_announcement(&mut self, wave: WaveId) {
        self.unannounced.insert(wave);
    }

    pub fn take_unannounced(&mut self) -> BTreeSet<WaveId> {
        std::mem::take(&mut self.unannounced)
    }

    /// Keeps the waves that are newer than this one at their first instruction, or with `None` lets
    /// them go.
    pub fn hold_waves_after(&mut self, newest: Option<WaveId>) {
        self.newest_free_wave = newest;
    }

    pub fn is_held_as_new(&self, wave: WaveId) -> bool {
        self.newest_free_wave.is_some_and(|newest| wave > newest)
    }

    /// Has the next resume of the GPU tell one wave what to do.
    pub fn order_wave(&mut self, wave: WaveId, action: gpu::Action) {
        self.wave_actions.insert(wave, action);
    }

    /// Has it tell the waves with no order of their own. Returns whether those run.
    pub fn order_other_waves(&mut self) -> bool {
        let all_run = self.leads.current().is_none() && self.resumes_all();
        if all_run {
            let parked = self.parked.iter().filter_map(|thread| thread.wave());
            self.wave_actions
                .extend(parked.map(|wave| (wave, gpu::Action::Stay)));
        }
        self.other_waves = Some(if all_run {
            Others::Continue
        } else {
            Others::Hold
        });
        all_run
    }

    /// The GPU has suspended a queue, and keeps it so until the next resume.
    pub fn owe_resume(&mut self) {
        self.other_waves.get_or_insert(Others::Unchanged);
    }

    pub fn owes_resume(&self) -> bool {
        self.other_waves.is_some()
    }

    /// The resume that the GPU is owed, if any. `waves` are all that it has.
    pub fn take_resume(
        &mut self,
        waves: impl Iterator<Item = WaveId>,
    ) -> Option<(Vec<(WaveId, gpu::Action)>, Others)> {
        let mut others = self.other_waves.take()?;
        let mut actions = std::mem::take(&mut self.wave_actions);
        if others == Others::Continue && self.newest_free_wave.is_some() {
            others = Others::Hold;
            actions.retain(|wave, it| *it != gpu::Action::Continue || !self.is_held_as_new(*wave));
            for wave in waves.filter(|wave| !self.is_held_as_new(*wave)) {
                actions.entry(wave).or_insert(gpu::Action::Continue);
            }
        }
        Some((Vec::from_iter(actions), others))
    }

    /// The threads and waves of the old program are gone.
    pub fn on_exec(&mut self) {
        self.parked.clear();
        self.unannounced.clear();
        self.newest_free_wave = None;
    }
}
