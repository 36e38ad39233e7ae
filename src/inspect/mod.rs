//! Typed questions about a stopped process, whether it is live or a core. It changes nothing.
//!
//! Monitor commands, reports and the public interface all ask here. An answer's fields are its JSON.

mod cores;
mod fault;
mod filter;
mod history;
mod host_stack;
mod instructions;
mod lanes;
mod launch;
mod machine;
mod owner;
mod stack;
mod tracking;
mod values;
mod waits;
mod work;

use std::fmt;

use serde::{Deserialize, Serialize, de};

pub use cores::{Extent, write_core};
pub use fault::Fault;
pub use filter::{Filter, Numbers, State, WorkItem, allows};
pub use history::{PastValue, history_of, last_values};
pub use host_stack::HostStacks;
pub use instructions::{Disassembler, Instruction};
pub use lanes::{LaneInfo, LaneState, global_index};
pub use launch::LaunchInfo;
pub use machine::{AgentInfo, CodeObjectInfo, QueueInfo};
pub use owner::{AllocationInfo, DeedInfo, Owner};
pub use stack::{Call, Frame, Origin, Place};
pub use tracking::{Standing, Tracking};
pub use waits::Wait;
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

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let number = u64::from_str_radix(text.trim_start_matches("0x"), 16);
        number.map(Self).map_err(de::Error::custom)
    }
}

/// A count of bytes in words, as in `4,096 bytes`.
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.0.to_string();
        let groups = digits
            .as_bytes()
            .rchunks(3)
            .rev()
            .map(String::from_utf8_lossy);
        let noun = if self.0 == 1 { "byte" } else { "bytes" };
        write!(f, "{} {noun}", Vec::from_iter(groups).join(","))
    }
}
