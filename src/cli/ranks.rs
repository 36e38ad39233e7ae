//! The command line under `srun` and `mpirun`, where every rank gets the same words.

use std::error::Error;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::host::{Placement, PlacementError};
use crate::job;
use crate::link::Comm;

/// Reads a COMM that takes this process's rank or host.
pub fn comm(text: &str) -> Result<Comm, Box<dyn Error + Send + Sync>> {
    Comm::placed(text, &Placement::own())
}

/// Checks a COMM now, though it takes the rank of the process that faults.
pub fn later_comm(text: &str) -> Result<String, Box<dyn Error + Send + Sync>> {
    Comm::placed(text, &Placement::own().or_own()).map(|_| text.into())
}

/// Checks a file's name now, though it is expanded only at a fault.
pub fn file_name() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new()
        .try_map(|path| Placement::own().or_own().expand_path(&path).map(|_| path))
}

/// A list such as `0,4-7`.
#[derive(Clone, Debug)]
pub struct Ranks(Vec<RangeInclusive<u32>>);

impl FromStr for Ranks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
        };
        let ranges = text.split(',').map(|part| {
            range(part).ok_or(format!("{part:?} is not a rank, or a range such as 4-7"))
        });
        ranges.collect::<Result<_, _>>().map(Self)
    }
}

impl Ranks {
    /// In a rank that is not listed, becomes the program, so that nothing of the daemon is left.
    pub fn step_aside(&self, command: &[OsString]) -> Result<(), Box<dyn Error>> {
        let rank = Placement::own().rank.ok_or(PlacementError::NoRank)?;
        if self.0.iter().any(|range| range.contains(&rank)) {
            return Ok(());
        }
        job::become_program(command)
    }
}
