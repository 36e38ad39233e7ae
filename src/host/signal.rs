//! Linux signals by number, real-time ones included, and the daemon's own signal descriptor.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal as Named};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::{HostError, failed_to};

/// A Linux signal number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Signal(pub i32);

impl Signal {
    pub const INT: Self = Self(libc::SIGINT);
    pub const TRAP: Self = Self(libc::SIGTRAP);
    pub const KILL: Self = Self(libc::SIGKILL);
    /// The highest real-time signal.
    pub const LAST: Self = Self(64);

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

/// The daemon's signals as a descriptor: a child's change of state, and requests to end.
pub struct Signals(SignalFd);

impl Signals {
    /// Blocks the signals and opens the descriptor. Call it before any other thread starts.
    pub fn open() -> Result<Self, HostError> {
        use Named::*;
        Self::of(SigSet::from_iter([
            SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
        ]))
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

    /// The next signal sent to the daemon itself. Children's changes are passed over.
    /// With it comes whether a terminal sent it, and so to the whole process group.
    pub fn next(&self) -> Option<(Signal, bool)> {
        while let Ok(Some(info)) = self.0.read_signal() {
            if info.ssi_signo as i32 != libc::SIGCHLD {
                let from_terminal = info.ssi_code == libc::SI_KERNEL;
                return Some((Signal(info.ssi_signo as i32), from_terminal));
            }
        }
        None
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
