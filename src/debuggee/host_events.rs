//! Decides, for each thing that a host thread does, whether it is a stop or the thread goes on.

use super::sites::Owner;
use super::{Action, OnHipError, Process, Reason, Thread};
use crate::host::{HostEvent, Motion, Tid};

impl Process {
    pub(super) fn on_host_event(&mut self, event: HostEvent) {
        let thread_events = self.settings.stop_at_thread_events;
        let (tid, reason) = match event {
            HostEvent::Breakpoint(tid, address) => (tid, self.on_host_breakpoint(tid, address)),
            HostEvent::Watch(tid, watch) => (tid, Some(Reason::Watch(watch))),
            HostEvent::Stepped(tid) => (
                tid,
                (!self.is_in_step_range(Thread::Host(tid))).then_some(Reason::Stepped),
            ),
            HostEvent::Signal(tid, signal) => {
                if let Some(sender) = self.host.control(|tracee| tracee.sender(tid)) {
                    self.received.note(signal, sender);
                }
                // A step would land in the handler, which the client has to know of.
                let stepping = self
                    .action(Thread::Host(tid))
                    .is_some_and(|action| *action != Action::Continue);
                let passes = self.settings.passed_signals.contains(&signal) && !stepping;
                if passes {
                    self.host.control(|tracee| tracee.deliver(tid, signal));
                }
                (tid, (!passes).then_some(Reason::Signal(signal)))
            }
            HostEvent::ThreadCreated(tid) => {
                if !self.settings.expects_gpu {
                    self.look_for_gpu();
                    self.scheduler.owe_resume();
                }
                // As under gdbserver, a new thread runs even if only its parent was resumed.
                if self.scheduler.is_running() && !thread_events {
                    self.host
                        .control(|tracee| tracee.resume(tid, Motion::Continue));
                }
                (tid, thread_events.then_some(Reason::ThreadCreated))
            }
            HostEvent::ThreadExited(tid, exit) => {
                self.stops.remove(Thread::Host(tid));
                self.set_parked(Thread::Host(tid), false);
                // gdb 18 aborts if it hears of a thread that it has not resumed during a step.
                let is_news = thread_events && self.action(Thread::Host(tid)).is_some();
                (tid, is_news.then_some(Reason::ThreadExited(exit)))
            }
            HostEvent::Forked(tid, fork) => (tid, Some(Reason::Forked(fork))),
            HostEvent::VforkDone(tid) => (tid, Some(Reason::VforkDone)),
            HostEvent::SystemCall(tid, call) => (tid, Some(Reason::SystemCall(call))),
            HostEvent::Exec => {
                self.on_exec();
                (self.pid().leader(), Some(Reason::Exec))
            }
            HostEvent::Exited(exit) => {
                self.stops.end_with(exit);
                self.image.gpu = None;
                return;
            }
        };
        match reason {
            Some(reason) => self.stops.add(Thread::Host(tid), reason),
            None => self.keep_going(Thread::Host(tid)),
        }
    }

    fn check_hip_call(&mut self, tid: Tid, address: u64) -> Option<Reason> {
        let failure = self.hip_calls().check(tid, address)?;
        if self.options.hip_errors == OnHipError::Stop {
            return Some(Reason::Caught(failure));
        }
        self.notices.add(failure);
        None
    }

    fn on_host_breakpoint(&mut self, tid: Tid, address: u64) -> Option<Reason> {
        let changed = self.image.sites.has(address, Owner::CodeLoader) && self.refresh_code();
        let reason = if changed && self.settings.stop_at_code_changes {
            Some(Reason::CodeChanged)
        } else if let Some(failure) = self.check_hip_call(tid, address) {
            Some(failure)
        } else if self.image.sites.has(address, Owner::Exit) {
            self.on_exit_trap(address)
        } else {
            self.hits_client_breakpoint(Thread::Host(tid), address)
                .then_some(Reason::Breakpoint(address))
        };
        // A client steps past its own breakpoints itself, unless ours is there too.
        let is_ours = self
            .image
            .sites
            .owners(address)
            .any(|it| it != Owner::Client);
        if reason != Some(Reason::Breakpoint(address)) || is_ours {
            self.host
                .control(|tracee| tracee.pass_breakpoint(tid, address));
        }
        reason
    }

    pub(super) fn is_in_step_range(&self, thread: Thread) -> bool {
        match self.scheduler.planned(thread) {
            Some(Action::StepOutOf(range)) => self.pc(thread).is_some_and(|pc| range.contains(&pc)),
            Some(Action::Continue | Action::Step) | None => false,
        }
    }
}
