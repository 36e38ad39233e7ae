//! Threads, what a caller asks them to do, and why they stop.

use std::ops::Range;

use crate::gpu::WaveId;
use crate::host::{Exit, Fork, Pid, Signal, SystemCall, Tid, Watch};
use crate::replay::Direction;

/// A thread of execution within one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Thread {
    Host(Tid),
    Wave(WaveId),
}

impl Thread {
    pub fn host(self) -> Option<Tid> {
        match self {
            Self::Host(tid) => Some(tid),
            Self::Wave(_) => None,
        }
    }

    pub fn wave(self) -> Option<WaveId> {
        match self {
            Self::Wave(id) => Some(id),
            Self::Host(_) => None,
        }
    }
}

/// A thread and its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId {
    pub pid: Pid,
    pub thread: Thread,
}

/// The threads that an order is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    All,
    Process(Pid),
    One(ThreadId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Continue,
    /// Exactly one instruction.
    Step,
    /// Steps until the pc is outside the range. A wave also steps on while its focus lane is off.
    StepOutOf(Range<u64>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub threads: Threads,
    pub action: Action,
}

/// Orders, of which a thread follows the first that names it. With none, it stays stopped.
#[derive(Clone, Debug, Default)]
pub struct Plan(pub Vec<Order>);

impl Plan {
    /// Everything continues.
    pub fn continue_all() -> Self {
        Self(vec![Order {
            threads: Threads::All,
            action: Action::Continue,
        }])
    }

    pub fn order(&self, id: ThreadId) -> Option<&Order> {
        self.0.iter().find(|order| match order.threads {
            Threads::All => true,
            Threads::Process(pid) => pid == id.pid,
            Threads::One(one) => one == id,
        })
    }

    pub fn action(&self, id: ThreadId) -> Option<&Action> {
        self.order(id).map(|order| &order.action)
    }

    /// Whether threads of the process that are not named one by one run too.
    pub fn runs_all_of(&self, pid: Pid) -> bool {
        let covers = |order: &Order| [Threads::All, Threads::Process(pid)].contains(&order.threads);
        self.0.iter().any(covers)
    }

    /// The threads of the process that are named one by one.
    pub fn named(&self, pid: Pid) -> impl Iterator<Item = (Thread, &Order)> {
        self.0.iter().filter_map(move |order| match order.threads {
            Threads::One(id) if id.pid == pid => Some((id.thread, order)),
            Threads::One(_) | Threads::Process(_) | Threads::All => None,
        })
    }
}

/// Why everything has stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    pub id: ThreadId,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Launched or attached to, and not yet resumed.
    Started,
    /// The caller's breakpoint at this address.
    Breakpoint(u64),
    /// The source breakpoint with this number.
    SourceBreakpoint(usize),
    /// Something that the user asked to stop at, in words.
    Caught(String),
    /// What a check has found, in words. The wave is shown there, though it has yet to start.
    Finding(String),
    Watch(Watch),
    Stepped,
    /// A host thread is about to receive this signal.
    Signal(Signal),
    /// An exception on a GPU, and the text that explains it. One that no wave shows, such as a
    /// queue's error, is reported on a host thread.
    GpuException(Signal, String),
    Interrupted,
    /// A wave has no more history in this direction.
    EdgeOfHistory(Direction),
    /// Code objects were loaded or unloaded. The thread is in the runtime's loader.
    CodeChanged,
    /// A wave that was stepped, or that ran alone, has ended.
    WaveEnded,
    ThreadCreated,
    ThreadExited(Exit),
    /// By the time of this stop, the child is a process of the debuggee.
    Forked(Fork),
    VforkDone,
    SystemCall(SystemCall),
    /// Every thread that was resumed has ended, and others remain.
    NoneResumed,
    Exec,
    Exited(Exit),
}
