//! Reaching the ranks of a Slurm job. `srun` starts `wavestub node` inside the job, and the two
//! sides speak in lines over its standard streams, so no port is opened.

pub mod allocation;
pub mod census;
pub mod connect;
pub mod gather;
pub mod node;
pub mod relay;
pub mod slurm;

use serde::{Deserialize, Serialize};

use crate::report::Outline;

/// A process that is one rank of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub step: Option<u32>,
    pub pid: i32,
}

/// What a node says. Other lines, such as a site's prolog prints, are passed over.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// The job's ranks on the node. It comes first.
    Ranks(Vec<Rank>),
    Snapshot(Rank, Outline),
    /// Why a rank could not be looked at.
    Failure(Rank, String),
    /// All that follows is the debugger's link.
    Linked,
}

impl Message {
    /// It holds the version of these messages.
    const PREFIX: &str = "wavestub/1 ";

    fn line(&self) -> String {
        let json = serde_json::to_string(self).expect("every key is a string");
        format!("{}{json}\n", Self::PREFIX)
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line.strip_prefix(Self::PREFIX.as_bytes())?).ok()
    }
}
