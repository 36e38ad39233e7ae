//! Run control for one process: starting a plan, moving it along, halting, and choosing a stop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::lead::Lead;
use super::{Action, Error, Plan, Process, Reason, Stop, Thread};
use crate::gpu::{self, Others, WaveId};
use crate::host::{Motion, Signal, Tid, Tracee};

/// The plan being carried out, or the last one.
#[derive(Default)]
pub(super) struct Run {
    pub plan: Plan,
    /// False once everything has been stopped.
    pub active: bool,
    /// The wave that moves alone for now.
    pub lead: Option<Lead>,
    /// What to tell the GPU at the end of this round.
    pub wave_actions: BTreeMap<WaveId, gpu::Action>,
    /// Set when the GPU waits for a resume: what that is to say of all the other waves.
    other_waves: Option<Others>,
    /// Waves whose exception goes to the runtime when they next run.
    pub forwarded: BTreeSet<WaveId>,
    /// Stepped waves in a stretch of code where `exec` does not say which lanes are on.
    pub in_whole_wave_mode: BTreeSet<WaveId>,
    /// The host thread on which a fault of a queue or device was reported.
    pub fault_bearer: Option<Tid>,
    /// Whether the last round did anything, so that another is due at once.
    busy: bool,
}

impl Run {
    /// The GPU has suspended a queue, and keeps it so until the next resume.
    pub fn owe_resume(&mut self) {
        self.other_waves.get_or_insert(Others::Unchanged);
    }
}

impl Process {
    /// Delivers a signal when the thread next runs. After a GPU exception any signal stands for
    /// that exception, which goes to the runtime as if no debugger were there.
    pub fn deliver(&mut self, thread: Thread, signal: Signal) {
        match thread {
            Thread::Host(tid) if self.run.fault_bearer == Some(tid) => {
                self.with_gpu(gpu::Gpu::forward_faults);
            }
            Thread::Host(tid) => self.host.control(|tracee| tracee.deliver(tid, signal)),
            Thread::Wave(id) => {
                // The job ends with this fault, so the other waves' go with it.
                let is_fatal = |_: &Thread, reason: &mut Reason| matches!(reason, Reason::GpuException(other, _) if *other != Signal::TRAP);
                let others = self.pending.extract_if(Thread::Wave(WaveId(0)).., is_fatal);
                let others = others.filter_map(|(thread, _)| thread.wave());
                self.run.forwarded.extend(others.chain([id]));
            }
        }
    }

    pub(super) fn start(&mut self, plan: &Plan) -> Result<(), Error> {
        self.tracee()?.catches = self.settings.catches.clone();
        let stays =
            |stop: &Stop| plan.order(stop.id).is_none() || self.parked.contains(&stop.id.thread);
        self.exception = self.exception.take().filter(stays);
        let forwarded = std::mem::take(&mut self.run.forwarded);
        self.run = Run {
            plan: plan.clone(),
            active: true,
            busy: true,
            forwarded,
            ..Run::default()
        };
        // That nothing runs any more is news of the last plan only.
        let of_hosts = ..Thread::Wave(WaveId(0));
        (self
            .pending
            .extract_if(of_hosts, |_, it| *it == Reason::NoneResumed))
        .for_each(drop);
        let is_void = |it: &Reason| matches!(it, Reason::Breakpoint(at) if !self.points.client.contains_key(at));
        // A client that resumes everything has all its breakpoints in, so others' hits are void.
        if plan.runs_all_of(self.pid()) && self.pending.values().next_back().is_some_and(is_void) {
            self.pending.retain(|_, reason| !is_void(reason));
        }
        self.recognise_calls();
        self.judge_waiting_waves();
        self.run.lead = self.choose_lead();
        self.release();
        Ok(())
    }

    /// Sets going every thread that the plan, and the lead, let run.
    pub(super) fn release(&mut self) {
        if self.next_stop().is_some() {
            return;
        }
        for tid in self.host().threads() {
            self.keep_going(Thread::Host(tid));
        }
        let named: Vec<_> = self
            .run
            .plan
            .named(self.pid())
            .map(|(thread, _)| thread)
            .collect();
        let forwarded: Vec<_> = self
            .run
            .forwarded
            .iter()
            .copied()
            .map(Thread::Wave)
            .collect();
        let lead = self.run.lead.as_ref().map(|lead| Thread::Wave(lead.wave));
        for thread in BTreeSet::from_iter(named.into_iter().chain(forwarded).chain(lead)) {
            self.keep_going(thread);
        }
        let all_run = self.run.lead.is_none() && self.run.plan.runs_all_of(self.pid());
        if all_run {
            // Whatever is still pending is stale, or it would have been reported.
            self.pending
                .retain(|thread, _| self.parked.contains(thread));
            let parked = self.parked.iter().filter_map(|thread| thread.wave());
            self.run
                .wave_actions
                .extend(parked.map(|wave| (wave, gpu::Action::Stay)));
        }
        self.run.other_waves = Some(if all_run {
            Others::Continue
        } else {
            Others::Hold
        });
    }

    /// What the thread may do now.
    pub(super) fn action(&self, thread: Thread) -> Option<&Action> {
        match &self.run.lead {
            Some(lead) if Thread::Wave(lead.wave) != thread => None,
            _ if self.parked.contains(&thread) => None,
            _ => self.run.plan.action(self.id(thread)),
        }
    }

    /// Lets a stopped thread go on with its order, if it has one and nothing to report.
    pub(super) fn keep_going(&mut self, thread: Thread) {
        let waits = self.is_pending(thread) || self.points.dormant.holds(thread);
        if !self.run.active || !self.is_alive(thread) || waits {
            return;
        }
        let Some(action) = self.action(thread) else {
            return;
        };
        let steps = *action != Action::Continue;
        self.pending.remove(&thread);
        if let Thread::Host(tid) = thread {
            self.reported_signals.remove(&tid);
        }
        match thread {
            Thread::Host(tid) => self.host.control(|tracee| {
                tracee.resume(
                    tid,
                    if steps {
                        Motion::Step
                    } else {
                        Motion::Continue
                    },
                )
            }),
            Thread::Wave(id) if self.run.forwarded.remove(&id) => {
                self.run.wave_actions.insert(id, gpu::Action::Forward);
            }
            Thread::Wave(id) if steps => self.step_wave(id),
            Thread::Wave(id) => drop(self.run.wave_actions.insert(id, gpu::Action::Continue)),
        }
    }

    /// Does one round of work. Returns whether there is a stop to report.
    pub(super) fn advance(&mut self) -> bool {
        if self.next_stop().is_some() {
            return true;
        }
        self.resume_gpu();
        self.run.busy = self.take_events();
        if self.next_stop().is_none() {
            self.tend_lead();
            self.notice_if_none_resumed();
        }
        self.run.busy |= self.run.other_waves.is_some();
        self.next_stop().is_some()
    }

    /// When [`Self::advance`] is next due, if no descriptor wakes us first.
    pub(super) fn next_work(&self) -> Option<Instant> {
        let lead = self.run.lead.as_ref().map(|lead| lead.next_check);
        self.run.busy.then(Instant::now).or(lead)
    }

    fn take_events(&mut self) -> bool {
        let host_events = self.host.control(Tracee::poll);
        let any = !host_events.is_empty();
        for event in host_events {
            self.on_host_event(event);
        }
        self.take_gpu_events() || any
    }

    pub(super) fn take_gpu_events(&mut self) -> bool {
        self.epoch += 1;
        let events = self.gpu.as_mut().map(gpu::Gpu::poll).unwrap_or_default();
        let any = !events.is_empty();
        for event in events {
            self.on_gpu_event(event);
        }
        any
    }

    fn resume_gpu(&mut self) {
        let Some(others) = self.run.other_waves.take() else {
            return;
        };
        let mut actions = std::mem::take(&mut self.run.wave_actions);
        let others = self.spare_held_waves(&mut actions, others);
        let actions = Vec::from_iter(actions);
        self.with_gpu(|gpu| gpu.resume(&actions, others));
    }

    fn notice_if_none_resumed(&mut self) {
        let mut named = self.run.plan.named(self.pid()).peekable();
        let all_ended = named.peek().is_some() && named.all(|(thread, _)| !self.is_alive(thread));
        drop(named);
        if all_ended && !self.run.plan.runs_all_of(self.pid()) && !self.host().threads().is_empty()
        {
            let (thread, reason) = match &self.run.lead {
                Some(lead) => (Thread::Wave(lead.wave), Reason::WaveEnded),
                None => (self.main_thread(), Reason::NoneResumed),
            };
            self.pending.entry(thread).or_insert(reason);
        }
    }

    /// Stops every thread and wave, and takes in what they did on the way.
    pub(super) fn halt(&mut self) {
        self.run.active = false;
        self.end_lead();
        self.host.control(Tracee::halt);
        self.take_events();
        if self.exit.is_none() {
            self.with_gpu(gpu::Gpu::freeze);
            self.take_gpu_events();
            self.settle_kernel_events();
        }
    }

    /// Whether the thread has a stop that is still worth reporting.
    pub(super) fn is_pending(&self, thread: Thread) -> bool {
        self.pending
            .get(&thread)
            .is_some_and(|reason| self.still_holds(thread, reason))
    }

    fn still_holds(&self, thread: Thread, reason: &Reason) -> bool {
        match reason {
            Reason::Breakpoint(address) => {
                self.has_breakpoint(*address) && self.pc(thread) == Some(*address)
            }
            Reason::SourceBreakpoint(number) => self.points.source.contains_key(number),
            Reason::Watch(watch) => self.points.watches.contains_key(watch),
            Reason::Stepped | Reason::WaveEnded => {
                self.run.plan.named(self.pid()).any(|(t, _)| t == thread)
            }
            Reason::ThreadCreated | Reason::ThreadExited(_) => self.settings.stop_at_thread_events,
            Reason::SystemCall(_) => self.settings.catches.system_calls.is_some(),
            Reason::Signal(_) | Reason::Caught(_) | Reason::Forked(_) | Reason::VforkDone => {
                self.is_alive(thread)
            }
            Reason::Started
            | Reason::GpuException(..)
            | Reason::Interrupted
            | Reason::CodeChanged
            | Reason::NoneResumed
            | Reason::Exec
            | Reason::Exited(_) => true,
        }
    }

    pub fn pc(&self, thread: Thread) -> Option<u64> {
        match thread {
            Thread::Host(tid) => self.host().integer_registers(tid).ok().map(|r| r.core.rip),
            Thread::Wave(id) => self.wave(id).ok().map(gpu::Wave::pc),
        }
    }

    /// The thread whose stop is next to report: one that was stepped or led, else any that may run.
    fn next_stop(&self) -> Option<Thread> {
        if self.exit.is_some() {
            // Only the ends of threads are left to report before the process's own.
            return Some(
                self.pending
                    .keys()
                    .next()
                    .copied()
                    .unwrap_or(Thread::Host(self.pid().leader())),
            );
        }
        let named = self
            .run
            .plan
            .named(self.pid())
            .filter(|(_, order)| order.action != Action::Continue);
        let led = self
            .run
            .lead
            .as_ref()
            .map(|lead| lead.wave)
            .or(self.lead_history.last);
        let mut first = named.map(|(thread, _)| thread).chain(led.map(Thread::Wave));
        if let Some(thread) =
            first.find(|thread| self.action(*thread).is_some() && self.is_pending(*thread))
        {
            return Some(thread);
        }
        // Waves sort after host threads, and thousands of them may be waiting behind a lead.
        let waves_run = self.run.lead.is_none();
        let candidates = self
            .pending
            .iter()
            .take_while(|(thread, _)| waves_run || matches!(thread, Thread::Host(_)));
        let mut due = candidates.filter(|(thread, reason)| match reason {
            Reason::NoneResumed
            | Reason::Exec
            | Reason::ThreadCreated
            | Reason::ThreadExited(_) => true,
            Reason::GpuException(..) if matches!(thread, Thread::Host(_)) => true,
            _ => self.action(**thread).is_some(),
        });
        due.find(|(thread, reason)| self.still_holds(**thread, reason))
            .map(|(thread, _)| *thread)
    }

    pub(super) fn take_stop(&mut self) -> Option<Stop> {
        self.take_stop_of(self.next_stop()?)
    }

    /// Takes the stop that one thread has, if it is still worth reporting.
    pub(super) fn take_stop_of(&mut self, thread: Thread) -> Option<Stop> {
        let holds = self.is_pending(thread) || self.exit.is_some();
        let reason = self.pending.remove(&thread).filter(|_| holds);
        let reason = reason.or(self.exit.map(Reason::Exited))?;
        if let (Thread::Host(tid), Reason::Signal(signal)) = (thread, &reason) {
            self.reported_signals.insert(tid, *signal);
        }
        if let (Thread::Host(tid), Reason::GpuException(..)) = (thread, &reason) {
            self.run.fault_bearer = Some(tid);
        }
        if reason != Reason::CodeChanged {
            self.attend(thread);
        }
        let stop = Stop {
            id: self.id(thread),
            reason,
        };
        self.exception = matches!(stop.reason, Reason::Signal(_) | Reason::GpuException(..))
            .then(|| stop.clone());
        Some(stop)
    }

    /// Takes a thread's pending breakpoint hit, for a client that hears of many in one stop.
    pub fn take_hit(&mut self, thread: Thread) -> Option<Stop> {
        let is_hit = matches!(self.pending.get(&thread), Some(Reason::Breakpoint(_)));
        let reason =
            (is_hit && self.is_pending(thread)).then(|| self.pending.remove(&thread))??;
        Some(Stop {
            id: self.id(thread),
            reason,
        })
    }

    /// The stop that a client finds on connecting: the exception that it is stopped at, if any.
    pub fn current_stop(&self) -> Stop {
        let started = || Stop {
            id: self.id(self.main_thread()),
            reason: Reason::Started,
        };
        self.exception
            .clone()
            .filter(|stop| self.is_alive(stop.id.thread))
            .unwrap_or_else(started)
    }

    /// The stop for an interrupt: on the thread that the user last looked at, if that was running.
    pub(super) fn interruption(&self) -> Option<Stop> {
        let named = self.run.plan.named(self.pid()).map(|(thread, _)| thread);
        let hosts = self.host().threads().into_iter().map(Thread::Host);
        let mut candidates = self
            .lead_history
            .attended
            .into_iter()
            .chain(named)
            .chain(hosts);
        let ran = |thread: &Thread| {
            self.is_alive(*thread) && !self.is_pending(*thread) && self.action(*thread).is_some()
        };
        Some(Stop {
            id: self.id(candidates.find(ran)?),
            reason: Reason::Interrupted,
        })
    }
}
