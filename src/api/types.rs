//! The plain data that the library hands out.

use crate::symbols::value::Value;
use crate::{gpu, inspect};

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
    pub(super) fn of(wave: inspect::WaveInfo, agents: &[gpu::Agent]) -> Self {
        Self {
            id: wave.id,
            agent: agent_index(agents, wave.launch.agent),
            pc: wave.pc.0,
            lanes: wave.lanes,
            exec: wave.exec.0,
            workgroup: wave.block,
            line: wave.source.file.clone().zip(wave.source.line),
            function: wave.source.function.clone(),
        }
    }
}

fn agent_index(agents: &[gpu::Agent], id: u32) -> usize {
    agents
        .iter()
        .position(|agent| agent.id.0 == id)
        .unwrap_or(0)
}

/// A launch of a kernel that has waves on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dispatch {
    /// The [`Agent::index`] of its GPU.
    pub agent: usize,
    /// The kernel's name, unless its code has no symbols.
    pub kernel: Option<String>,
    /// The grid, in workgroups.
    pub grid: [u32; 3],
    /// A workgroup, in work-items.
    pub workgroup_size: [u32; 3],
    /// As they were at the launch. It is empty if the code does not describe them.
    pub arguments: Vec<Variable>,
    /// How many of its waves are on the GPU.
    pub waves: usize,
}

impl Dispatch {
    pub(super) fn of(dispatch: inspect::DispatchInfo, agents: &[gpu::Agent]) -> Self {
        let arguments = dispatch.arguments.into_iter().flatten();
        Self {
            agent: agent_index(agents, dispatch.launch.agent),
            kernel: dispatch.launch.kernel.as_deref().map(Into::into),
            grid: dispatch.grid_workgroups,
            workgroup_size: dispatch.workgroup_size,
            arguments: arguments
                .map(|(name, value)| Variable::of(name, value))
                .collect(),
            waves: dispatch.waves,
        }
    }
}

/// One function of a backtrace. An inlined function has a frame of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The next instruction, which in a caller is the return address.
    pub pc: u64,
    /// Its name, unless the code has no symbols.
    pub function: Option<String>,
    /// The source file and line.
    pub line: Option<(String, u32)>,
    /// Its arguments and local variables.
    pub variables: Vec<Variable>,
}

impl Frame {
    pub(super) fn all_of(calls: &[inspect::Call]) -> Vec<Self> {
        let frames = calls.iter().flat_map(|call| call.frames(true));
        let frames = frames.map(|frame| Self {
            pc: frame.pc.0,
            function: frame.place.function,
            line: frame.place.file.zip(frame.place.line),
            variables: (frame.locals.into_iter())
                .map(|it| Variable::of(it.name, it.value))
                .collect(),
        });
        frames.collect()
    }
}

/// A variable or an argument.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// As in the source.
    pub name: String,
    /// As `monitor print` shows it, or else why it cannot be known.
    pub value: Result<String, String>,
}

impl Variable {
    fn of(name: String, value: Value) -> Self {
        let value = match value {
            Value::Unavailable(why) => Err(why.to_string()),
            value => Ok(value.to_string()),
        };
        Self { name, value }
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
