//! What is kept of one rank's report for merging. It is read from a report's JSON or from its own.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::State;
use crate::inspect::Origin;

/// A report with counts for its waves and threads, and no addresses or variables.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outline {
    pub(super) version: u32,
    pub(super) pid: Option<i32>,
    pub(super) rank: Option<u32>,
    pub(super) local_rank: Option<u32>,
    pub(super) step: Option<u32>,
    pub(super) host: Option<String>,
    pub(super) fault: Option<Fault>,
    pub(super) groups: Vec<Group>,
    /// The processes below it.
    #[serde(default)]
    pub(super) others: Vec<Outline>,
}

/// Where a process's waves and threads are, as far as that stays the same while they wait.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Likeness(BTreeSet<(State, Option<String>, Vec<Spot>)>);

impl Outline {
    pub(super) fn likeness(&self) -> Likeness {
        let all = self.groups.iter().map(Group::likeness);
        Likeness(
            all.filter(|(state, _, path)| *state != State::Running || !path.is_empty())
                .collect(),
        )
    }

    pub(super) fn likeness_of_fault(&self, memory: Option<String>) -> Likeness {
        let signal = self
            .fault
            .as_ref()
            .map(|fault| fault.signal.clone() + &memory.unwrap_or_default());
        let first = self
            .groups
            .first()
            .filter(|group| group.state == State::Faulted);
        // Nothing moves after a fault, so every frame counts.
        let path = first
            .into_iter()
            .flat_map(|group| &group.frames)
            .cloned()
            .map(Spot::portable);
        Likeness([(State::Faulted, signal, path.collect())].into())
    }

    pub(super) fn has_waves(&self) -> bool {
        self.groups.iter().any(|group| group.waves.is_some())
    }

    /// The processes that are ranks. A launcher may have a rank from Slurm, which is none of theirs.
    pub(super) fn into_ranks(mut self) -> Vec<Self> {
        let mut all = std::mem::take(&mut self.others);
        let has_workers = all.iter().any(|it| it.local_rank.is_some());
        let is_rank = |it: &Self| it.rank.is_some() && (it.local_rank.is_some() || !has_workers);
        all.retain(is_rank);
        if is_rank(&self) || all.is_empty() {
            all.insert(0, self);
        }
        all
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Group {
    pub state: State,
    pub fault: Option<Fault>,
    pub waits_for: Option<Wait>,
    pub waves: Option<Count>,
    pub threads: Option<Count>,
    /// Innermost first.
    pub frames: Vec<Spot>,
}

impl Group {
    pub fn polls(&self) -> bool {
        self.waits_for
            .as_ref()
            .is_some_and(|wait| wait.polls.is_some())
    }

    /// The inner frames of a library that polls are different at every look, and so are the lines
    /// of a kernel's loop.
    fn likeness(&self) -> (State, Option<String>, Vec<Spot>) {
        let counts = |it: &&Spot| match it.origin {
            Some(Origin::Gpu | Origin::Program | Origin::Python) => true,
            Some(Origin::Runtime | Origin::System) => false,
            Some(Origin::Library) | None => it.line.is_some(),
        };
        let mut path = Vec::from_iter(
            self.frames
                .iter()
                .filter(counts)
                .cloned()
                .map(Spot::portable),
        );
        if self.polls() {
            path = Vec::from_iter(path.pop().map(|kernel| Spot {
                line: None,
                ..kernel
            }));
        }
        (
            self.state,
            self.fault.as_ref().map(|fault| fault.signal.clone()),
            path,
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Wait {
    pub polls: Option<Count>,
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
    pub origin: Option<Origin>,
}

impl Spot {
    /// Leaves out what differs between ranks that run the same code: a code object's name can hold
    /// a process id and an address.
    pub fn portable(self) -> Self {
        let short = |name: &str| match name.starts_with("memory://") {
            true => Some("memory".to_owned()),
            false => Some(name.split('#').next()?.rsplit('/').next()?.to_owned()),
        };
        let object = self.object.as_deref().filter(|_| self.line.is_none());
        Self {
            object: object.and_then(short),
            ..self
        }
    }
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
