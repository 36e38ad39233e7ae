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

use nix::errno::Errno;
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
        let forked = unsafe { unistd::fork() }.map_err(failed_to("fork"))?;
        if let Err(error) = wake_promptly() {
            log::debug!("cannot shorten the time slice: {error}");
        }
        match forked {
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

/// Asks for the shortest time slice, with which Linux 6.12 and later run a process as soon as it
/// wakes. A job that spins on every core would otherwise widen the window in which it meets a trap
/// with no tracer. The share of the processor stays the same, and children do not inherit this.
fn wake_promptly() -> nix::Result<()> {
    const SLICE_NANOSECONDS: u64 = 100_000;
    // SAFETY: zeros are a valid `sched_attr`, and both calls get a whole one with its size.
    unsafe {
        let mut wanted: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&wanted);
        Errno::result(libc::syscall(
            libc::SYS_sched_getattr,
            0,
            &raw mut wanted,
            size,
            0,
        ))?;
        // The reset would take a higher priority from the job as well.
        if wanted.sched_policy != libc::SCHED_OTHER as u32 || wanted.sched_nice < 0 {
            return Ok(());
        }
        wanted.sched_runtime = SLICE_NANOSECONDS;
        wanted.sched_flags |= libc::SCHED_FLAG_RESET_ON_FORK as u64;
        Errno::result(libc::syscall(
            libc::SYS_sched_setattr,
            0,
            &raw const wanted,
            0,
        ))
        .map(drop)
    }
}
