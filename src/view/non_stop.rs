//! Non-stop mode, on top of all-stop run control.
//!
//! A thread that the client knows to be stopped is *parked*. Everything stops for a moment at each
//! event, and for each request that needs it; then all but the parked threads go on. Waves that the
//! client is not shown run while any thread that it is shown continues.

use super::{Cause, Report, Result, View};
use crate::debuggee::{Action, Order, Plan, Thread, ThreadId, Threads};
use crate::host::Exit;

/// gdb copies an x86 instruction this far past the entry point, to step it out of line.
const SCRATCH_OFFSET: u64 = 2;

impl View<'_> {
    pub fn is_parked(&self, id: ThreadId) -> bool {
        let process = self.debuggee.process(id.pid);
        process.is_ok_and(|process| process.is_parked(id.thread))
    }

    /// Keeps a thread stopped, and forgets its order.
    pub fn park(&mut self, id: ThreadId) {
        if let Ok(process) = self.debuggee.process_mut(id.pid) {
            process.set_parked(id.thread, true);
        }
        self.stops
            .plan
            .0
            .retain(|order| order.threads != Threads::One(id));
    }

    /// Parks a thread that was running, and gives the stop that it had, or a plain one.
    pub fn stop_thread(&mut self, id: ThreadId) -> Report {
        let pending = self
            .debuggee
            .take_stop_of(id)
            .and_then(|stop| self.translate(stop));
        let cause = match self.is_alive(id) {
            true => Cause::Pause,
            false => Cause::ThreadExited(Exit::Code(0)),
        };
        self.park(id);
        self.note_stop(pending.unwrap_or(Report::new(id, cause)))
    }

    /// Gives a parked thread an order. Returns its next stop, if that needs nothing to run.
    pub fn unpark(&mut self, id: ThreadId, action: Action) -> Option<Report> {
        let (threads, is_step) = (Threads::One(id), action != Action::Continue);
        self.stops.plan.0.insert(0, Order { threads, action });
        if let Some(report) = self.stop_without_running(id) {
            self.park(id);
            return Some(self.note_stop(report));
        }
        if !is_step {
            self.stops.plan.0.remove(0);
        }
        self.debuggee
            .process_mut(id.pid)
            .ok()?
            .set_parked(id.thread, false);
        None
    }

    /// Sets going every thread that is not parked.
    pub fn run_unparked(&mut self) -> Result<()> {
        let mut plan = Plan(std::mem::take(&mut self.stops.plan.0));
        // A wave's end is reported as the end of its step; a host thread's is not.
        plan.0.retain(|order| match order.threads {
            Threads::One(id) if order.action != Action::Continue => {
                id.thread.wave().is_some() || self.is_alive(id)
            }
            _ => false,
        });
        for id in self.threads() {
            if !self.is_parked(id) && plan.order(id).is_none() {
                let (threads, action) = (Threads::Process(id.pid), Action::Continue);
                plan.0.push(Order { threads, action });
            }
        }
        // A process whose threads have all gone has yet to report its end.
        for process in self
            .debuggee
            .processes()
            .filter(|it| it.host().threads().is_empty())
        {
            let (threads, action) = (Threads::Process(process.pid()), Action::Continue);
            plan.0.push(Order { threads, action });
        }
        self.stops.plan = plan;
        self.run_plan()
    }

    /// Whether this read is gdb's start on a displaced step of a thread that runs no x86 code. An
    /// error for it makes gdb step in place.
    pub(super) fn is_for_displaced_step(&self, id: ThreadId, address: u64) -> bool {
        let is_imaginary = matches!(id.thread, Thread::Wave(_)) || self.stops.is_at_hook(id);
        let process = self.debuggee.process(id.pid).ok();
        let process = process.filter(|process| is_imaginary && process.settings.non_stop);
        let entry = process.and_then(|it| it.host().auxv().ok()?.get(libc::AT_ENTRY));
        entry.is_some_and(|entry| address == entry + SCRATCH_OFFSET)
    }
}
