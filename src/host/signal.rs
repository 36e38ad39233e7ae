//! Linux signals by number, real-time ones included, and the daemon's own signal descriptor.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal as Named};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::{HostError, Pid, failed_to, inherited, ptrace};

/// A Linux signal number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Signal(pub i32);

impl Signal {
    pub const INT: Self = Self(libc::SIGINT);
    pub const TRAP: Self = Self(libc::SIGTRAP);
    pub const ILL: Self = Self(libc::SIGILL);
    pub const BUS: Self = Self(libc::SIGBUS);
    pub const SEGV: Self = Self(libc::SIGSEGV);
    pub const KILL: Self = Self(libc::SIGKILL);
    /// The highest real-time signal.
    pub const LAST: Self = Self(64);

    pub fn send_to(self, pid: Pid) {
        ptrace::kill(pid, self);
    }

    /// Whether it means only what the program makes of it, as when Slurm asks for a checkpoint.
    pub fn is_user_defined(self) -> bool {
        [libc::SIGUSR1, libc::SIGUSR2].contains(&self.0) || self.0 >= libc::SIGRTMIN()
    }

    /// Whether it is one that a program's own mistakes raise.
    pub fn is_fault(self) -> bool {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP].contains(&self.0)
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Named::try_from(self.0) {
            Ok(named) => f.write_str(named.as_str()),
            Err(_) => write!(f, "SIG{}", self.0),
        }
    }
}

/// How a process or thread ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Killed(Signal),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Killed(signal) => write!(f, "was killed by {signal}"),
        }
    }
}

/// Tells the tracer that its guardian has died. It has no other use, and no effect by default.
pub(super) const ORPHANED: Named = Named::SIGURG;

/// A signal that has come to the daemon.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub signal: Signal,
    /// The process that sent it, or 0 for the kernel.
    pub sender: i32,
    /// Whether it was sent to the guardian, which passed it on.
    pub through_guardian: bool,
}

impl Sent {
    /// Whether a key was typed at a terminal, which signals the whole process group.
    pub fn is_typed(self) -> bool {
        self.sender == 0 && [libc::SIGINT, libc::SIGQUIT].contains(&self.signal.0)
    }
}

/// The daemon's signals as a descriptor: a child's change of state, and all that would end it.
pub struct Signals(SignalFd);

impl Signals {
    /// Blocks the signals and opens the descriptor. Call it before any other thread starts.
    pub fn open() -> Result<Self, HostError> {
        use libc::*;
        // These keep their usual effects: job control, and a crash.
        const LEFT: [i32; 12] = [
            SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, SIGPIPE, SIGBUS, SIGFPE, SIGILL, SIGSEGV,
            SIGSYS, SIGTRAP,
        ];
        // While it is ignored, children's ends are not kept for us.
        inherited::set_ignored(Signal(SIGCHLD), false);
        let all = (1..=Signal::LAST.0).map(Signal);
        let taken = all.filter(|it| !LEFT.contains(&it.0) && !inherited::was_ignored(*it));
        Self::of(inherited::signal_set(
            taken.chain([SIGCHLD, ORPHANED as i32].map(Signal)),
        ))
    }

    /// Like [`Self::open`], but leaves requests to end to the program that we are a part of.
    pub fn of_children() -> Result<Self, HostError> {
        Self::of(Named::SIGCHLD.into())
    }

    fn of(set: SigSet) -> Result<Self, HostError> {
        set.thread_block().map_err(failed_to("block signals"))?;
        SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
            .map(Self)
            .map_err(failed_to("open a signal descriptor"))
    }

    /// The next signal that the daemon is to act on. The death of its guardian counts as SIGKILL.
    pub fn next(&self) -> Option<Sent> {
        while let Ok(Some(info)) = self.0.read_signal() {
            let (signal, guardian) = (Signal(info.ssi_signo as i32), super::guardian::pid());
            let sender = if info.ssi_code > 0 {
                0
            } else {
                info.ssi_pid as i32
            };
            let through_guardian = info.ssi_code == libc::SI_QUEUE && Some(Pid(sender)) == guardian;
            let sender = if through_guardian {
                info.ssi_int
            } else {
                sender
            };
            let signal = match signal.0 {
                // A write of ours that is too large fails by itself.
                libc::SIGCHLD | libc::SIGXFSZ => continue,
                _ if signal.0 != ORPHANED as i32 => signal,
                _ if super::guardian::has_died() => Signal::KILL,
                _ => continue,
            };
            return Some(Sent {
                signal,
                sender,
                through_guardian,
            });
        }
        None
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
