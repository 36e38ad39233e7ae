//! The library's errors.

use crate::host::HostError;
use crate::{debuggee, gpu, inspect};

/// Why something could not be done, as one sentence. The process is unharmed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The sort of an [`Error`], for a program to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such process, thread, wave or breakpoint, or it has ended.
    NotFound,
    /// The process may not be traced, or its GPUs may not be opened.
    PermissionDenied,
    /// The process has no GPU that can be debugged.
    NoGpu,
    /// An argument makes no sense: a place, an expression, a register, a lane or a size.
    InvalidInput,
    /// The memory or the value cannot be read or written.
    Inaccessible,
    /// A core cannot do that, or this GPU cannot.
    Unsupported,
    /// Any other. A later release may give such an error a kind of its own.
    Other,
}

impl Error {
    /// Its sort.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    pub(super) fn with(self, message: impl ToString) -> Error {
        Error {
            kind: self,
            message: message.to_string(),
        }
    }
}

/// A function and not `From`, so that our own error types stay out of the public interface.
pub(super) fn error(cause: impl Into<inspect::Error>) -> Error {
    let cause = cause.into();
    let kind = match &cause {
        inspect::Error::Debuggee(debuggee::Error::Host(error)) => of_host(error),
        inspect::Error::Debuggee(debuggee::Error::Gpu(error)) => of_gpu(error),
        inspect::Error::Debuggee(debuggee::Error::NoGpu) => ErrorKind::NoGpu,
        inspect::Error::Debuggee(
            debuggee::Error::Dumped
            | debuggee::Error::SignalForWave(_)
            | debuggee::Error::Replay(_)
            | debuggee::Error::InThePast
            | debuggee::Error::VariableWatch
            | debuggee::Error::HostHistory
            | debuggee::Error::NonStopHistory,
        ) => ErrorKind::Unsupported,
        inspect::Error::Access(_) => ErrorKind::Inaccessible,
        inspect::Error::Value(_) => ErrorKind::InvalidInput,
    };
    kind.with(cause)
}

pub(super) fn gpu_error(cause: gpu::Error) -> Error {
    of_gpu(&cause).with(cause)
}

fn of_host(error: &HostError) -> ErrorKind {
    match error {
        HostError::NoProcess(_) | HostError::NotStopped(_) => ErrorKind::NotFound,
        HostError::PtraceRefused(_) => ErrorKind::PermissionDenied,
        HostError::Memory(_) => ErrorKind::Inaccessible,
        HostError::NoProgram => ErrorKind::InvalidInput,
        _ => ErrorKind::Other,
    }
}

fn of_gpu(error: &gpu::Error) -> ErrorKind {
    use gpu::Error::*;
    match error {
        NoWave(_) | NoQueue(_) => ErrorKind::NotFound,
        NoPermission => ErrorKind::PermissionDenied,
        NoDevice => ErrorKind::NoGpu,
        NoLane { .. }
        | NoRegister { .. }
        | RegisterSize { .. }
        | ReadOnlyRegister(_)
        | NotCode(_)
        | WatchLength { .. } => ErrorKind::InvalidInput,
        Unreadable { .. } | Hidden { .. } | NotDumped(_) | NoScratch(_) | VgprsReleased(_) => {
            ErrorKind::Inaccessible
        }
        NotLive | Unsupported { .. } => ErrorKind::Unsupported,
        _ => ErrorKind::Other,
    }
}
