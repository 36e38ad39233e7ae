//! How tracing begins and ends for a process that is running.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::breakpoints::Breakpoints;
use super::debug_registers::DebugRegisters;
use super::ptrace::{self, Restart, Status};
use super::tracee::{STOP_LIMIT, Thread};
use super::{Exit, HostError, HostEvent, Pid, Signal, Tid, Tracee, launch, procfs};
use crate::linux::threads;

impl Tracee {
    /// Stops every thread of a running process.
    pub fn attach(pid: Pid) -> Result<Self, HostError> {
        // A first thread that has ended cannot be traced, and the process can live on without it.
        let first = threads::live(nix::unistd::Pid::from_raw(pid.0));
        let first = Tid(first.ok_or(HostError::NoProcess(pid))?.as_raw());
        ptrace::seize(first, false).map_err(|error| launch::refusal(pid, error))?;
        let mut tracee = Self::new(pid)?;
        let (mut seized, mut seen) = (vec![first], BTreeSet::from([first]));
        // A thread that we do not trace yet can start another and end, and a listing can miss a
        // thread when another ends. So look until nothing is new, twice over.
        let (mut quiet_looks, deadline) = (0, Instant::now() + STOP_LIMIT);
        while !seized.is_empty() || (quiet_looks < 2 && Instant::now() < deadline) {
            tracee
                .threads
                .extend(seized.drain(..).map(|tid| (tid, Thread::running())));
            tracee.pause();
            seized = procfs::threads(pid);
            seized.retain(|tid| seen.insert(*tid) && !tracee.threads.contains_key(tid));
            quiet_looks = if seized.is_empty() {
                quiet_looks + 1
            } else {
                0
            };
            seized.retain(|tid| ptrace::seize(*tid, false).is_ok());
        }
        Ok(tracee)
    }

    /// Kills the process and waits for its end.
    pub fn kill(&mut self) {
        if !self.threads.is_empty() {
            ptrace::kill(self.pid, Signal::KILL);
        }
        self.disown_children();
        for (_, child) in std::mem::take(&mut self.vforks) {
            self.release_child(child);
        }
        let deadline = Instant::now() + STOP_LIMIT;
        while !self.threads.is_empty() && Instant::now() < deadline {
            if !self.reap() {
                ptrace::await_child(Duration::from_millis(100));
            }
        }
    }

    /// Lets the process run on as if it had never been traced. Returns the threads that could not
    /// be stopped for that, which [`tend_released`] lets go later.
    pub fn detach(&mut self) -> Vec<Tid> {
        self.catches.descendants = false;
        self.halt();
        for event in std::mem::take(&mut self.events) {
            if let HostEvent::Signal(tid, signal) = event {
                self.deliver(tid, signal);
            }
        }
        self.disown_children();
        for (_, child) in std::mem::take(&mut self.vforks) {
            self.release_child(child);
        }
        let mut breakpoints = std::mem::replace(&mut self.breakpoints, Breakpoints::new(self.pid));
        if !breakpoints.is_shared() {
            for address in breakpoints.addresses() {
                breakpoints.remove(&self.memory, address);
            }
        }
        let mut stuck = Vec::new();
        let mut threads = Vec::from_iter(std::mem::take(&mut self.threads));
        let leader = self.pid.leader();
        threads.sort_by_key(|(tid, _)| *tid == leader);
        for (tid, mut thread) in threads {
            if thread.watches != DebugRegisters::default() {
                ptrace::unless_killed(DebugRegisters::default().apply(tid));
            }
            // A dying thread cannot be detached. Left uncollected, it would hide the process's end
            // from its parent. A leader that has ended by itself is collected after the others.
            let was_killed = !thread.running;
            let is_held = ptrace::restart(tid, Restart::Detach, thread.take_signal(tid)).is_err();
            thread.record_traps(self.pid, tid, false);
            if is_held && thread.is_stuck {
                stuck.push(tid);
            } else if is_held
                && (was_killed || (thread.exiting && tid != leader))
                && let Ok(Some(Status::Event(..))) = ptrace::wait(tid, true)
            {
                ptrace::unless_killed(ptrace::restart(tid, Restart::Detach, None));
            }
        }
        stuck
    }
}

/// What has become of a thread that we have detached from.
pub enum Released {
    /// It is our child, or is yet to stop so that it can be let go.
    Ours,
    Ended(Exit),
    Gone,
}

/// Collects such a thread if it has ended, and lets it go if it has stopped at last.
pub fn tend_released(tid: Tid) -> Released {
    let signal = match ptrace::wait(tid, false) {
        Ok(None) => return Released::Ours,
        Ok(Some(Status::Ended(exit))) => return Released::Ended(exit),
        Err(_) => return Released::Gone,
        Ok(Some(Status::Signalled(signal))) => Some(signal),
        Ok(Some(status)) => {
            if status.is_birth() {
                ptrace::unless_killed(ptrace::release_newborn(tid));
            }
            None
        }
    };
    ptrace::unless_killed(DebugRegisters::default().apply(tid));
    ptrace::unless_killed(ptrace::restart(tid, Restart::Detach, signal));
    tend_released(tid)
}
