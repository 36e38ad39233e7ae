//! Which pending stop is reported next, and whether it still holds by then.
//!
//! Thousands of waves can wait at a breakpoint while the user changes it. So a hit is judged again
//! just before it is reported, if any breakpoint has been set since.

use super::stops::Pending;
use super::{Action, Process, Reason, Stop, Thread};
use crate::gpu::Wave;

impl Process {
    /// Whether the thread has a stop that may still be worth reporting.
    pub(super) fn is_pending(&self, thread: Thread) -> bool {
        (self.stops.get(thread)).is_some_and(|pending| self.still_holds(thread, pending))
    }

    fn still_holds(&self, thread: Thread, pending: &Pending) -> bool {
        let sites = &self.image.sites;
        if let Some(hit) = pending.hit.filter(|hit| hit.revision != sites.revision()) {
            return sites.has_breakpoint(hit.address) && self.pc(thread) == Some(hit.address);
        }
        match &pending.reason {
            Reason::Breakpoint(address) => {
                self.has_breakpoint(*address) && self.pc(thread) == Some(*address)
            }
            Reason::SourceBreakpoint(number) => self.places.has_breakpoint(*number),
            Reason::Watch(watch) => self.image.watches.contains_key(watch),
            Reason::Stepped | Reason::WaveEnded => {
                self.scheduler.named().any(|(it, _)| it == thread)
            }
            Reason::ThreadCreated | Reason::ThreadExited(_) => self.settings.stop_at_thread_events,
            Reason::SystemCall(_) => self.settings.catches.system_calls.is_some(),
            Reason::Signal(_) | Reason::Caught(_) | Reason::Forked(_) | Reason::VforkDone => {
                self.is_alive(thread)
            }
            Reason::GpuException(..) => self.has_exception(thread),
            Reason::Started
            | Reason::Interrupted
            | Reason::CodeChanged
            | Reason::NoneResumed
            | Reason::Exec
            | Reason::EdgeOfHistory(_)
            | Reason::Finding(_)
            | Reason::Exited(_) => true,
        }
    }

    /// A wave's arithmetic exception is void once the trap that the user asked for is off.
    fn has_exception(&self, thread: Thread) -> bool {
        (thread.wave()).is_none_or(|wave| self.image.wave(wave).and_then(Wave::stop).is_some())
    }

    /// Drops the hits at addresses that no longer have a breakpoint.
    pub(super) fn drop_void_hits(&mut self) {
        let is_void = |it: &Pending| {
            it.hit
                .is_some_and(|hit| !self.image.sites.has_breakpoint(hit.address))
        };
        // A pass over all of them at each stop would take time in the square of their number.
        if self
            .stops
            .pending()
            .next_back()
            .is_some_and(|(_, last)| is_void(last))
        {
            self.stops.retain(|_, pending| !is_void(pending));
        }
    }

    /// Judges a wave's hit by the breakpoints as they are now. Returns whether it had to.
    fn judge_again(&mut self, thread: Thread) -> bool {
        let revision = self.image.sites.revision();
        let (Thread::Wave(wave), Some(pending)) = (thread, self.stops.get(thread)) else {
            return false;
        };
        let Some(hit) = pending.hit.filter(|hit| hit.revision != revision) else {
            return false;
        };
        let verdict = match pending.reason {
            // Its condition never changes, and may hold only once.
            Reason::SourceBreakpoint(number) if self.places.has_breakpoint(number) => {
                Some(self.hit_at(hit.address, pending.reason.clone()))
            }
            _ if self.pc(thread) == Some(hit.address) => self.judge_hit(wave, hit.address),
            _ => None,
        };
        match verdict {
            Some(pending) => self.stops.add_pending(thread, pending),
            None => drop(self.stops.remove(thread)),
        }
        true
    }

    pub fn pc(&self, thread: Thread) -> Option<u64> {
        match thread {
            Thread::Host(tid) => self.host().integer_registers(tid).ok().map(|r| r.core.rip),
            Thread::Wave(id) => self.image.wave(id).map(Wave::pc),
        }
    }

    /// The thread whose stop is next to report.
    pub(super) fn next_stop(&mut self) -> Option<Thread> {
        loop {
            let thread = self.first_pending()?;
            if !self.judge_again(thread) {
                return Some(thread);
            }
        }
    }

    /// A thread with a pending stop: one that was stepped or led, or else any that may run.
    fn first_pending(&self) -> Option<Thread> {
        if self.stops.exit().is_some() {
            let first = self.stops.pending().next().map(|(thread, _)| thread);
            return first.or(Some(Thread::Host(self.pid().leader())));
        }
        let stepped =
            (self.scheduler.named()).filter(|(_, order)| order.action != Action::Continue);
        let leads = &self.scheduler.leads;
        let followed = (stepped
            .map(|(thread, _)| thread)
            .chain(leads.last().map(Thread::Wave)))
        .find(|thread| self.action(*thread).is_some() && self.is_pending(*thread));
        let is_due = |&(thread, pending): &(Thread, &Pending)| {
            let needs_no_order = match pending.reason {
                Reason::NoneResumed
                | Reason::Exec
                | Reason::ThreadCreated
                | Reason::ThreadExited(_) => true,
                Reason::GpuException(..) => thread.host().is_some(),
                _ => false,
            };
            (needs_no_order || self.action(thread).is_some()) && self.still_holds(thread, pending)
        };
        // Waves sort after host threads, and thousands of them may be waiting behind a lead.
        let mut candidates = (self.stops.pending())
            .take_while(|(thread, _)| leads.current().is_none() || thread.host().is_some());
        let found = || Some(Thread::Wave(self.image.checks.news.front()?.wave));
        (followed.or_else(|| candidates.find(is_due).map(|(thread, _)| thread))).or_else(found)
    }

    pub(super) fn take_stop(&mut self) -> Option<Stop> {
        let thread = self.next_stop()?;
        self.take_stop_of(thread)
    }

    /// Takes the stop that one thread has, if it is still worth reporting.
    pub(super) fn take_stop_of(&mut self, thread: Thread) -> Option<Stop> {
        self.judge_again(thread);
        let exit = self.stops.exit();
        let holds = self.is_pending(thread) || exit.is_some();
        let reason = self.stops.remove(thread).filter(|_| holds);
        let Some(reason) = reason.or(exit.map(Reason::Exited)) else {
            return self.take_finding(thread);
        };
        let reason = self.sharpen(thread, reason);
        if reason != Reason::CodeChanged {
            self.attend(thread);
        }
        let stop = Stop {
            id: self.id(thread),
            reason,
        };
        self.stops.report(&stop);
        Some(stop)
    }

    /// Takes a thread's pending breakpoint hit, for a client that hears of many in one stop.
    pub fn take_hit(&mut self, thread: Thread) -> Option<Stop> {
        // A hit at a breakpoint that is out for a step has to wait for its return.
        if !self.is_pending(thread) || self.is_in_past() {
            return None;
        }
        self.judge_again(thread);
        let is_hit = matches!(self.stops.get(thread)?.reason, Reason::Breakpoint(_));
        let reason = is_hit.then(|| self.stops.remove(thread))??;
        Some(Stop {
            id: self.id(thread),
            reason,
        })
    }

    /// The stop that a client finds on connecting: the exception that it is stopped at, if any.
    pub fn current_stop(&self) -> Stop {
        let holds = |stop: &&Stop| match stop.reason {
            Reason::GpuException(..) if !self.has_exception(stop.id.thread) => false,
            _ => self.is_alive(stop.id.thread),
        };
        self.stops
            .exception()
            .filter(holds)
            .cloned()
            .unwrap_or_else(|| Stop {
                id: self.id(self.main_thread()),
                reason: Reason::Started,
            })
    }

    /// Writes the GPU exception that the process is stopped at, if any, to the daemon's log, since
    /// gdb shows no text with the stop that it finds on connecting.
    pub fn log_exception(&self) {
        let Stop { id, reason } = self.current_stop();
        match reason {
            Reason::GpuException(signal, cause) => log::warn!(
                "stopped by {signal}: {}",
                self.describe().explain(id.thread, &cause)
            ),
            Reason::Finding(text) => log::warn!(
                "stopped at a finding{}: {text}",
                self.describe().whereabouts(id.thread)
            ),
            _ => {}
        }
    }

    /// The stop for an interrupt: on the thread that the user last looked at, if that was running.
    pub(super) fn interruption(&self) -> Option<Stop> {
        let named = self.scheduler.named().map(|(thread, _)| thread);
        let hosts = self.host().threads().into_iter().map(Thread::Host);
        let mut candidates = self
            .scheduler
            .leads
            .attended()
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
