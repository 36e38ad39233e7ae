//! `wavestub connect`.

use clap::Args;

use super::job::Reach;
use super::{Outcome, ranks};
use crate::cluster::allocation::JobName;
use crate::cluster::connect;
use crate::link::Comm;

/// Reach one rank of a running Slurm job: in gdb, `target remote | wavestub connect …`
#[derive(Args)]
pub struct Connect {
    /// The job, or one of its steps as JOB.STEP
    #[arg(long)]
    job: JobName,
    /// The rank
    #[arg(long)]
    rank: u32,
    /// Which of its processes, if several use GPUs [default: the oldest]
    #[arg(long)]
    pid: Option<i32>,
    #[command(flatten)]
    reach: Reach,
    /// Wait for the client here, for lldb, which has no pipes [default: standard streams]
    #[arg(value_parser = ranks::comm)]
    comm: Option<Comm>,
}

impl Connect {
    pub fn execute(self) -> Outcome {
        let listener = match &self.comm {
            Some(Comm::Stdio) | None => None,
            Some(comm) => Some(comm.listen(&[])?),
        };
        connect::serve(listener, || self.reach.find(&self.job), self.rank, self.pid)
    }
}
