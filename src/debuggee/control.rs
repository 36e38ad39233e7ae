//! Carries out a plan in one process: sets threads going, takes in their events, and halts them.

use std::collections::BTreeSet;
use std::time::Instant;

use super::scheduler::{Check, Scene};
use super::sites::Owner;
use super::stops::Reported;
use super::{Action, Error, Plan, Process, Reason, Thread};
use crate::gpu::{self, Gpu, Wave};
use crate::host::{Motion, Signal, Tracee};

impl Process {
    /// Delivers a signal when the thread next runs. After a GPU exception any signal stands for
    /// that exception, which goes to the runtime as if no debugger were there.
    pub fn deliver(&mut self, thread: Thread, signal: Signal) -> Result<(), Error> {
        let is_at_exception = self.stops.reported(thread) == Some(Reported::GpuException);
        match (thread, is_at_exception) {
            (Thread::Host(_), true) => drop(self.with_gpu(Gpu::forward_faults)),
            (Thread::Host(tid), false) => self.host.control(|tracee| tracee.deliver(tid, signal)),
            // A client hands a fault's signal back, but in the past that has yet to come.
            (Thread::Wave(_), _) if self.is_in_past() => {}
            (Thread::Wave(wave), true) => self.stops.forward(wave),
            (Thread::Wave(_), false) if self.is_dumped() => return Err(Error::Dumped),
            (Thread::Wave(_), false) => return Err(Error::SignalForWave(signal)),
        }
        Ok(())
    }

    pub(super) fn start(&mut self, plan: &Plan) -> Result<(), Error> {
        self.leave_past();
        self.tracee()?.catches = self.settings.catches.clone();
        let now = Instant::now();
        self.scheduler.start(plan, now);
        self.stops
            .resume(|thread| self.scheduler.action(thread).is_ok());
        (self.is_busy, self.in_whole_wave_mode) = (true, BTreeSet::new());
        // A client that resumes everything has all its breakpoints in, so other hits are void.
        if self.scheduler.resumes_all() {
            self.drop_void_hits();
        }
        let is_resumed = |tid| self.scheduler.action(Thread::Host(tid)).is_ok();
        self.calls
            .recognise(self.host.state(), &self.image.sites, is_resumed);
        self.judge_announced_waves();
        let image = &self.image;
        self.scheduler.choose_lead(Scene {
            now,
            // Where threads are stopped one by one, the others are not to wait for any.
            allows_lead: self.options.step_alone && !self.settings.non_stop,
            breakpoints: &mut image
                .sites
                .of(Owner::Client)
                .filter(|at| image.is_gpu_code(*at)),
            is_alive: &|wave| image.wave(wave).is_some(),
        });
        self.release();
        Ok(())
    }

    /// Sets going every thread that the plan, and the lead, let run.
    pub(super) fn release(&mut self) {
        if self.next_stop().is_some() {
            return;
        }
        let hosts = self.host().threads().into_iter().map(Thread::Host);
        let named = self.scheduler.named().map(|(thread, _)| thread);
        let lead = self.scheduler.leads.current().map(|lead| lead.wave);
        let waves = self.stops.forwarded().chain(lead).map(Thread::Wave);
        for thread in BTreeSet::from_iter(hosts.chain(named).chain(waves)) {
            self.keep_going(thread);
        }
        if self.scheduler.order_other_waves() {
            // Whatever is still pending is stale, or it would have been reported.
            self.stops
                .retain(|thread, _| self.scheduler.is_parked(thread));
        }
    }

    /// What the thread may do under the current plan.
    pub(super) fn action(&self, thread: Thread) -> Option<&Action> {
        self.scheduler.action(thread).ok()
    }

    /// Lets a stopped thread go on with its order, if it has one and nothing to report.
    pub(super) fn keep_going(&mut self, thread: Thread) {
        if !self.is_alive(thread) || self.is_pending(thread) {
            return;
        }
        let steps = match self.scheduler.next_action(thread) {
            Ok(action) => *action != Action::Continue,
            Err(hold) => return log::trace!("{thread:?} is held: {hold:?}"),
        };
        self.stops.remove(thread);
        match thread {
            Thread::Host(tid) => {
                if self.stops.settle(thread) == Some(Reported::GpuException) {
                    self.image.gpu.iter_mut().for_each(Gpu::dismiss_faults);
                }
                let motion = if steps {
                    Motion::Step
                } else {
                    Motion::Continue
                };
                self.host.control(|tracee| tracee.resume(tid, motion));
            }
            Thread::Wave(id) if self.stops.take_forwarded(id) => {
                self.scheduler.order_wave(id, gpu::Action::Forward);
            }
            Thread::Wave(id) if steps => self.step_wave(id),
            Thread::Wave(id) => self.scheduler.order_wave(id, gpu::Action::Continue),
        }
    }

    /// Does one round of work. Returns whether there is a stop to report.
    pub(super) fn advance(&mut self) -> bool {
        if self.next_stop().is_some() {
            return true;
        }
        self.tend_checks();
        let waves = || self.image.waves().map(|wave| wave.id());
        if !self.image.checks.holds_gpus()
            && let Some((actions, others)) = self.scheduler.take_resume(waves())
        {
            self.with_gpu(|gpu| gpu.resume(&actions, others));
        }
        self.is_busy = self.take_events();
        if self.next_stop().is_none() {
            self.check_lead();
            self.notice_if_none_resumed();
        }
        self.is_busy |= self.scheduler.owes_resume();
        self.next_stop().is_some()
    }

    /// When [`Self::advance`] is next due, if no descriptor wakes us first.
    pub(super) fn next_work(&self) -> Option<Instant> {
        let lead = self.scheduler.leads.current().map(|lead| lead.next_check);
        let planned = lead.into_iter().chain(self.image.checks.next_work()).min();
        self.is_busy.then(Instant::now).or(planned)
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
        let events = self.image.gpu.as_mut().map(Gpu::poll).unwrap_or_default();
        let any = !events.is_empty();
        for event in events {
            self.on_gpu_event(event);
        }
        any
    }

    fn freeze_gpu(&mut self) {
        self.with_gpu(Gpu::freeze);
        self.take_gpu_events();
    }

    /// Looks whether the lead has ended, is held up, or has had its time.
    fn check_lead(&mut self) {
        let lead = match self.scheduler.leads.check(Instant::now()) {
            None => return,
            Some(Check::TimeIsUp) => return self.let_others_join(),
            Some(Check::Look(lead)) => lead,
        };
        let thread = Thread::Wave(lead.wave);
        // A step reports its own end, and crosses barriers by itself.
        if self.action(thread) != Some(&Action::Continue) {
            return;
        }
        self.freeze_gpu();
        let (ended, waiting) = (!self.is_alive(thread), self.is_at_barrier(lead.wave));
        if self.is_pending(thread) {
            return;
        }
        if (ended || waiting) && !lead.is_locked {
            self.let_others_join();
        } else if ended {
            self.stops.add(thread, Reason::WaveEnded);
        } else if waiting {
            self.with_gpu(|gpu| gpu.help_across_barrier(lead.wave));
        }
        self.scheduler.owe_resume();
    }

    fn let_others_join(&mut self) {
        self.scheduler.leads.end(Instant::now());
        self.freeze_gpu();
        self.release();
    }

    fn notice_if_none_resumed(&mut self) {
        let named = || self.scheduler.named().map(|(thread, _)| thread);
        // gdb steps a wave alone, with its fault's signal, to get it past a breakpoint.
        let is_given_up = |thread: Thread| {
            let wave = thread.wave().and_then(|id| self.wave(id).ok());
            !self.settings.non_stop && wave.is_some_and(Wave::is_forwarded)
        };
        let can_move = |thread| self.is_alive(thread) && !is_given_up(thread);
        let all_ended = named().next().is_some() && !named().any(can_move);
        if all_ended && !self.scheduler.resumes_all() && !self.host().threads().is_empty() {
            let (thread, reason) = match self.scheduler.leads.current() {
                Some(lead) => (Thread::Wave(lead.wave), Reason::WaveEnded),
                None => (self.main_thread(), Reason::NoneResumed),
            };
            if self.stops.get(thread).is_none() {
                self.stops.add(thread, reason);
            }
        }
    }

    /// Stops every thread and wave, and takes in what they did on the way.
    pub(super) fn halt(&mut self) {
        self.scheduler.halt(Instant::now());
        self.host.control(Tracee::halt);
        self.take_events();
        if self.stops.exit().is_none() {
            self.freeze_gpu();
            self.dispatches().count_out_ended_waves();
        }
    }

    /// Notes the thread that the user is looking at.
    pub fn attend(&mut self, thread: Thread) {
        self.scheduler.leads.attend(thread);
    }

    pub fn is_parked(&self, thread: Thread) -> bool {
        self.scheduler.is_parked(thread)
    }

    /// A parked thread stays stopped whatever a plan says, and keeps its pending stop.
    pub fn set_parked(&mut self, thread: Thread, is_parked: bool) {
        self.scheduler.set_parked(thread, is_parked);
    }

    pub fn unpark_all(&mut self) {
        self.scheduler.unpark_all();
    }
}
