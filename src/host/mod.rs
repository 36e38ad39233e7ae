//! The host side of a process, through ptrace and `/proc`. It knows nothing of GPUs or clients.

mod attachment;
mod avx512;
mod breakpoints;
mod debug_registers;
mod descendants;
mod dump;
mod exports;
mod forks;
mod guardian;
mod hardware_breakpoints;
mod imitate;
mod inherited;
mod inject;
mod launch;
mod leftovers;
pub mod libraries;
mod map_file;
mod placement;
pub mod procfs;
mod ptrace;
pub mod python;
mod registers;
mod scratch;
mod signal;
mod state;
pub mod thread_local;
mod tracee;
pub mod tracking;
mod untraceable;
mod wait;

use std::{fmt, io};

pub use attachment::{Released, tend_released};
pub use avx512::Avx512Register;
pub use debug_registers::{Access, Watch};
pub use descendants::Descendants;
pub use dump::Dump;
pub use exports::{environment_of, libc_function};
pub use forks::Fork;
pub use guardian::{Guardian, TRACER_NAME};
pub use launch::Launch;
pub use leftovers::hold_changed_threads;
pub use map_file::map_file;
pub use placement::{Placement, PlacementError};
pub use ptrace::{has_children, next_changed};
pub use registers::{HostRegisters, SavedRegisters};
pub use signal::{Exit, Sent, Signal, Signals};
pub use state::HostState;
pub use tracee::{Catches, HostEvent, Motion, SystemCall, Tracee};
pub use untraceable::is_debugger;

/// A Linux process id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub i32);

/// A Linux thread id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub i32);

impl Pid {
    /// The thread that the process began with.
    pub fn leader(self) -> Tid {
        Tid(self.0)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why something could not be done to a host process.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("cannot run {program}: {source}")]
    Launch { program: String, source: io::Error },
    #[error(
        "ptrace of process {0} is not permitted: it must be your own and have no other debugger; \
         check kernel.yama.ptrace_scope, and give a container CAP_SYS_PTRACE"
    )]
    PtraceRefused(Pid),
    #[error("no program is named; in gdb, use `set remote exec-file`")]
    NoProgram,
    #[error("no thread-local storage is there: {0}")]
    NoStorage(&'static str),
    #[error("there is no process {0}")]
    NoProcess(Pid),
    #[error("thread {0} is not stopped")]
    NotStopped(Tid),
    #[error("cannot access memory at {0:#x}")]
    Memory(u64),
    #[error("all {0} of the host's debug registers are in use")]
    NoDebugRegister(usize),
    #[error("the core does not say which program it is of")]
    UnknownProgram,
    #[error("cannot {action}: {source}")]
    System {
        action: &'static str,
        source: io::Error,
    },
}

/// Names the action that a failed system call was for.
fn failed_to<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> HostError {
    move |source| HostError::System {
        action,
        source: source.into(),
    }
}
