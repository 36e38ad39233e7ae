//! What is kept of one rank's report for merging. It is read from a report's JSON or from its own.

use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::State;

/// A report with counts for its waves and threads, and no addresses or variables.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outline {
    pub(super) version: u32,
    pub(super) rank: Option<u32>,
    pub(super) step: Option<u32>,
    pub(super) host: Option<String>,
    pub(super) groups: Vec<Group>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Group {
    pub state: State,
    pub fault: Option<Fault>,
    pub waves: Option<Count>,
    pub threads: Option<Count>,
    /// Innermost first.
    pub frames: Vec<Spot>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Fault {
    pub signal: String,
}

/// A frame, as far as it is the same in every rank.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Spot {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub object: Option<String>,
}

/// A number, or the length of a list.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Count(pub u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

impl<'de> Visitor<'de> for Count {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a count")
    }

    fn visit_u64<E>(self, count: u64) -> Result<Self, E> {
        Ok(Self(count))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element::<IgnoredAny>()?.is_some() {
            self.0 += 1;
        }
        Ok(self)
    }
}
