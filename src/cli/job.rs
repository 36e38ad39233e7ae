//! What the commands on Slurm jobs share, and `wavestub node`, their part on a job's node.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::Outcome;
use crate::cluster::allocation::JobName;
use crate::cluster::node;
use crate::cluster::slurm::Job;
use crate::host::Pid;

/// How to reach a job's nodes.
#[derive(Args)]
pub struct Reach {
    /// Give up on a node that is silent for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, requires = "job")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Where the nodes have wavestub [default: where it is here]
    #[arg(long, value_name = "PATH", requires = "job")]
    node_path: Option<PathBuf>,
}

impl Reach {
    pub fn find(self, name: &JobName) -> Result<Job, Box<dyn Error>> {
        let program = self.node_path.map_or_else(std::env::current_exe, Ok)?;
        Ok(Job::find(
            name,
            program,
            Duration::from_secs(self.timeout.into()),
        )?)
    }
}

/// A node's part in `connect` and `snapshot --job`
#[derive(Subcommand)]
pub enum Node {
    List(Steps),
    Snapshot(Steps),
    Link { pid: i32 },
}

#[derive(Args)]
pub struct Steps {
    /// The numbers of the job's parts
    #[arg(required = true, num_args = 1, value_delimiter = ',', action = clap::ArgAction::Set)]
    job: Vec<u32>,
    step: Option<u32>,
}

impl Node {
    pub fn execute(self) -> Outcome {
        match &self {
            Self::Link { pid } => node::link(Pid(*pid))?,
            Self::List(Steps { job, step }) => drop(node::list(job, *step)?),
            Self::Snapshot(Steps { job, step }) => node::snapshot(node::list(job, *step)?),
        }
        Ok(ExitCode::SUCCESS)
    }
}
