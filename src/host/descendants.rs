//! The processes below a job that are only followed: nothing in them is read or changed.
//!
//! One becomes a [`Tracee`] when it turns to a GPU, or when it is about to die of a fault. ROCr
//! starts a thread after it has opened the driver and before any kernel runs, so a new thread is
//! the time to look.

use std::collections::{BTreeSet, HashMap};

use super::ptrace::{self, Restart, Status};
use super::tracee::Thread;
use super::{HostError, Pid, Signal, Tid, Tracee, procfs, untraceable};

#[derive(Default)]
pub struct Descendants {
    threads: HashMap<Tid, Pid>,
}

impl Descendants {
    pub fn add(&mut self, tid: Tid, pid: Pid) {
        self.threads.insert(tid, pid);
    }

    pub fn has(&self, tid: Tid) -> bool {
        self.threads.contains_key(&tid)
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    pub fn pids(&self) -> BTreeSet<Pid> {
        self.threads.values().copied().collect()
    }

    /// Takes in a thread's change of state, and lets it go on. Returns its process, stopped, if
    /// that is now to be debugged.
    pub fn tend(&mut self, tid: Tid) -> Option<Tracee> {
        let pid = *self.threads.get(&tid)?;
        let (how, signal) = match ptrace::wait(tid, false) {
            Ok(None) => return None,
            Ok(Some(Status::Ended(_))) | Err(_) => {
                self.threads.remove(&tid);
                return None;
            }
            Ok(Some(status)) if deserves_debugging(pid, status) => {
                match self.take_over(pid, Some((tid, status))) {
                    Ok(tracee) => return Some(tracee),
                    Err(error) => log::warn!("process {pid} cannot be looked at: {error}"),
                }
                self.threads.remove(&tid);
                (Restart::Detach, signal_of(status))
            }
            Ok(Some(Status::Event(libc::PTRACE_EVENT_EXEC, _))) => {
                self.threads
                    .retain(|other, owner| *owner != pid || *other == tid);
                if untraceable::lets_go(pid) {
                    self.threads.remove(&tid);
                    return None;
                }
                (Restart::Continue, None)
            }
            Ok(Some(Status::Event(libc::PTRACE_EVENT_STOP, signal))) if signal != Signal::TRAP => {
                (Restart::Listen, None)
            }
            Ok(Some(status)) => (Restart::Continue, signal_of(status)),
        };
        ptrace::unless_killed(ptrace::restart(tid, how, signal));
        None
    }

    /// Stops one of the processes, to debug it from now on.
    pub fn take(&mut self, pid: Pid) -> Result<Tracee, HostError> {
        match self.threads.values().any(|owner| *owner == pid) {
            true => self.take_over(pid, None),
            false => Err(HostError::NoProcess(pid)),
        }
    }

    fn take_over(&mut self, pid: Pid, stopped: Option<(Tid, Status)>) -> Result<Tracee, HostError> {
        let mut tracee = Tracee::new(pid)?;
        self.threads.retain(|_, owner| *owner != pid);
        for tid in procfs::threads(pid) {
            let exiting = procfs::state(tid) == Some('Z');
            tracee.threads.insert(
                tid,
                Thread {
                    exiting,
                    ..Thread::running()
                },
            );
        }
        tracee.is_joining = true;
        stopped
            .into_iter()
            .for_each(|(tid, status)| tracee.absorb(tid, status));
        tracee.pause();
        tracee.is_joining = false;
        for tid in tracee.threads.keys() {
            ptrace::unless_killed(ptrace::report_all_events(*tid, true));
        }
        Ok(tracee)
    }

    /// Asks every thread to stop, and returns them for [`super::tend_released`].
    pub fn release(self) -> impl Iterator<Item = Tid> {
        (self.threads.into_keys()).inspect(|tid| ptrace::unless_killed(ptrace::interrupt(*tid)))
    }
}

fn signal_of(status: Status) -> Option<Signal> {
    match status {
        Status::Signalled(signal) => Some(signal),
        _ => None,
    }
}

fn deserves_debugging(pid: Pid, status: Status) -> bool {
    match status {
        Status::Signalled(signal) => signal.is_fault() && !procfs::handles(pid, signal),
        Status::Event(libc::PTRACE_EVENT_CLONE, _) => procfs::uses_gpu(pid),
        _ => false,
    }
}
