//! Typed questions about a stopped process, whether it is live or a core. It changes nothing.
//!
//! Monitor commands, reports and the public interface all ask here. An answer's fields are its JSON.

mod fault;
mod filter;
mod instructions;
mod lanes;
mod machine;
mod stack;
mod work;

use std::fmt;

use serde::Serialize;

pub use fault::Fault;
pub use filter::{Filter, Numbers, State, WorkItem, allows};
pub use instructions::{Disassembler, Instruction};
pub use lanes::{LaneInfo, LaneState, global_index};
pub use machine::{AgentInfo, CodeObjectInfo, QueueInfo};
pub use stack::{Call, Frame, Place};
pub use work::{DispatchInfo, WaveInfo, WorkgroupInfo, group_by};

use crate::debuggee::Process;
use crate::gpu::{Wave, WaveId};

/// Why a question has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Debuggee(#[from] crate::debuggee::Error),
    #[error(transparent)]
    Access(#[from] crate::symbols::AccessError),
    #[error(transparent)]
    Value(#[from] crate::symbols::value::ValueError),
}

/// A stopped process, and the wave that the user is in.
#[derive(Clone, Copy)]
pub struct Inspector<'a> {
    process: &'a Process,
    focus: Option<&'a Wave>,
}

impl<'a> Inspector<'a> {
    pub fn new(process: &'a Process) -> Self {
        Self {
            process,
            focus: None,
        }
    }

    /// Answers then mark what holds this wave.
    pub fn focused_on(self, wave: Option<WaveId>) -> Self {
        let focus = wave.and_then(|wave| self.process.wave(wave).ok());
        Self { focus, ..self }
    }
}

/// An address or a mask, which JSON gets as text because its readers round large numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address(pub u64);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
