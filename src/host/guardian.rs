//! The daemon's two processes, so that one can clean up after the other's death.
//!
//! The *guardian* is the one that the user started. It only waits, and passes signals on. The
//! *tracer* does all the work, and hears of the guardian's death by a signal.
//!
//! The guardian traces the tracer, only so that the tracer stops once more as it dies. At that stop
//! it still holds the job's threads and its GPUs, so the job meets no trap while those are removed.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::OnceLock;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SIGTTOU, SigSet};
use nix::unistd::{self, ForkResult};

use super::ptrace::{self, Restart, Status};
use super::signal::ORPHANED;
use super::{Exit, HostError, Pid, Sent, Signal, Signals, Tid, failed_to, inherited};

/// The tracer's name, which `pkill wavestub` does not match.
pub const TRACER_NAME: &str = "wave-tracer";

/// Set in the tracer.
static GUARDIAN: OnceLock<Pid> = OnceLock::new();

pub(super) fn pid() -> Option<Pid> {
    GUARDIAN.get().copied()
}

pub(super) fn has_died() -> bool {
    pid().is_some_and(|guardian| guardian.0 != unistd::getppid().as_raw())
}

pub struct Guardian {
    tracer: Pid,
    signals: Signals,
}

impl Guardian {
    /// Returns twice: with `None` in the tracer. Call it before any other thread starts.
    ///
    /// The tracer leaves the process group, so that SIGKILL of the group spares it, unless it
    /// `reads_terminal`.
    pub fn fork(reads_terminal: bool) -> Result<Option<Self>, HostError> {
        let (signals, guardian) = (Signals::open()?, Pid(unistd::getpid().as_raw()));
        // If the tracer dies, its children become ours.
        prctl::set_child_subreaper(true).map_err(failed_to("adopt orphans"))?;
        // SAFETY: there is no other thread, so the child may do anything.
        match unsafe { unistd::fork() }.map_err(failed_to("fork"))? {
            ForkResult::Parent { child } => {
                let tracer = Pid(child.as_raw());
                if let Err(error) = ptrace::seize_until_exit(tracer.leader()) {
                    log::info!("if the tracer dies, the job will run before it is mended: {error}");
                }
                // Whoever is at the other end of these is to see the tracer close them.
                let closed = File::options().read(true).write(true).open("/dev/null");
                let closed = closed.and_then(|null| {
                    Ok(unistd::dup2_stdin(&null).and(unistd::dup2_stdout(&null))?)
                });
                closed.unwrap_or_else(|error| {
                    log::debug!("cannot close the standard streams: {error}")
                });
                Ok(Some(Self { tracer, signals }))
            }
            ForkResult::Child => {
                GUARDIAN.get_or_init(|| guardian);
                become_tracer(reads_terminal).map_err(failed_to("set up the tracer"))?;
                match has_died() {
                    true => Err(HostError::NoProcess(guardian)),
                    false => Ok(None),
                }
            }
        }
    }

    /// Waits for the tracer's end. `at_exit` is called while it is held at its last stop.
    pub fn await_tracer(&self, mut at_exit: impl FnMut()) -> Exit {
        let tracer = self.tracer.leader();
        let on_stop = |status| {
            let (how, signal) = match status {
                Status::Event(libc::PTRACE_EVENT_EXIT, _) => {
                    at_exit();
                    (Restart::Continue, None)
                }
                Status::Event(libc::PTRACE_EVENT_STOP, signal) if signal != Signal::TRAP => {
                    (Restart::Listen, None)
                }
                Status::Signalled(signal) => (Restart::Continue, Some(signal)),
                _ => (Restart::Continue, None),
            };
            ptrace::unless_killed(ptrace::restart(tracer, how, signal));
        };
        let pass = |sent: Sent| ptrace::queue_signal(self.tracer, sent.signal, sent.sender);
        self.await_end(tracer, on_stop, pass)
            .unwrap_or(Exit::Killed(Signal::KILL))
    }

    /// Waits for a program that the tracer has left to us, if it has.
    pub fn await_program(&self, program: Pid) -> Option<Exit> {
        let pass = |sent: Sent| {
            if !sent.is_typed() {
                sent.signal.send_to(program);
            }
        };
        self.await_end(program.leader(), |_| {}, pass)
    }

    fn await_end(
        &self,
        child: Tid,
        mut on_stop: impl FnMut(Status),
        pass: impl Fn(Sent),
    ) -> Option<Exit> {
        loop {
            while let Some(sent) = self.signals.next() {
                pass(sent);
            }
            match (ptrace::wait(child, false).ok()?, ptrace::next_changed()) {
                (Some(Status::Ended(exit)), _) => return Some(exit),
                (Some(status), _) => on_stop(status),
                (None, Some(changed)) if changed == child => {}
                (None, Some(orphan)) => ptrace::unless_killed(ptrace::wait(orphan, false)),
                (None, None) => {
                    let mut signals = [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)];
                    // An interrupted wait is only an early wake-up.
                    let _ = poll(&mut signals, PollTimeout::NONE);
                }
            }
        }
    }
}

fn become_tracer(reads_terminal: bool) -> nix::Result<()> {
    prctl::set_pdeathsig(ORPHANED)?;
    prctl::set_name(&CString::new(TRACER_NAME).expect("it has no NUL"))?;
    if !reads_terminal {
        // From another group, a write to the terminal could otherwise stop us.
        SigSet::from(SIGTTOU).thread_block()?;
        inherited::leave_group()?;
    }
    Ok(())
}
