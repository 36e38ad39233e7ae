//! The plain data that the library hands out.

use crate::{debuggee, gpu};

/// Why something could not be done, as one sentence. The process is unharmed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub(super) fn error(cause: impl ToString) -> Error {
    Error(cause.to_string())
}

/// A GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agent {
    /// Its place among the node's GPUs.
    pub index: usize,
    /// The marketing name, or else the PCI ids.
    pub name: String,
    /// Such as `gfx90a`.
    pub target: String,
    /// Why it cannot be debugged, if so.
    pub obstacle: Option<String>,
}

impl Agent {
    pub(super) fn of(agent: &gpu::Agent) -> Self {
        Self {
            index: agent.index,
            name: agent.name.clone(),
            target: agent.version().to_string(),
            obstacle: agent.support().err().map(Into::into),
        }
    }
}

/// A wave, as it was at a stop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wave {
    /// It lasts as long as the wave, and is not used again.
    pub id: u64,
    /// The [`Agent::index`] of its GPU.
    pub agent: usize,
    /// The address of its next instruction.
    pub pc: u64,
    /// 32 or 64.
    pub lanes: u32,
    /// A bit for each active lane.
    pub exec: u64,
    /// Unknown on some GPUs for a wave that started before the attach.
    pub workgroup: Option<[u32; 3]>,
    /// The innermost function at the pc.
    pub function: Option<String>,
    /// The source file and line at the pc.
    pub line: Option<(String, u32)>,
}

impl Wave {
    pub(super) fn of(process: &debuggee::Process, wave: &gpu::Wave) -> Self {
        let mut agents = process.gpu().into_iter().flat_map(|gpu| gpu.agents());
        let place = process.catalog().places(wave.pc()).into_iter().next();
        Self {
            id: wave.id().0,
            agent: agents
                .find(|it| it.id == wave.agent())
                .map_or(0, |it| it.index),
            pc: wave.pc(),
            lanes: wave.lanes(),
            exec: wave.exec(),
            workgroup: wave.workgroup(),
            line: (place.as_ref().and_then(|it| it.line)).map(|it| (it.file.into(), it.line)),
            function: place.map(|it| it.function),
        }
    }
}

/// An address space, with what its addresses depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is a wave's id or a lane")]
pub enum Space {
    /// The process's memory, on the host and on its GPUs.
    Global,
    /// Global memory, with apertures onto the next two.
    Generic { wave: u64, lane: u8 },
    /// The LDS of a wave's workgroup.
    Local { wave: u64 },
    /// One lane's scratch memory.
    Private { wave: u64, lane: u8 },
}

/// Why the process has stopped. Each `wave` is a [`Wave::id`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Event {
    /// A wave is at the breakpoint with this number.
    Breakpoint { wave: u64, number: usize },
    /// A wave, or else a host thread, has written to the watched range that starts here.
    Watchpoint { wave: Option<u64>, address: u64 },
    /// The wave has run one instruction.
    Stepped { wave: u64 },
    /// The stepped wave has run its last.
    WaveEnded { wave: u64 },
    /// A GPU exception or a host fault, with its Linux signal. The next resume hands it over.
    Fault {
        wave: Option<u64>,
        signal: i32,
        cause: String,
    },
    /// The time was up.
    TimedOut,
    /// The process has ended with this status, which as in a shell is 128 plus a fatal signal.
    Exited { status: i32 },
}
