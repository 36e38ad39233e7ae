//! `wavestub snapshot`: shows where a running job is, and leaves it running.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};

use super::job::Reach;
use super::{Form, Outcome, print};
use crate::cluster::allocation::JobName;
use crate::cluster::gather;
use crate::host::{Pid, procfs};
use crate::job;

/// Show where every host thread and wave of a running process or job is, and let it run on
#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub struct Snapshot {
    #[command(flatten)]
    form: Form,
    /// Leave out the processes below it
    #[arg(long, requires = "pid")]
    no_children: bool,
    /// The process
    #[arg(value_parser = clap::value_parser!(i32).range(1..), group = "subject")]
    pid: Option<i32>,
    /// Report on a core file; give it twice for the runtime's gpucore and the host's core
    #[arg(long, value_name = "FILE", group = "subject")]
    core: Vec<PathBuf>,
    /// Merge every rank of a Slurm job, or of its step JOB.STEP, into one tree
    #[arg(long, group = "subject")]
    job: Option<JobName>,
    #[command(flatten)]
    reach: Reach,
    /// Merge the ranks' reports in JSON from these files; - is standard input
    #[arg(long, value_name = "FILE", num_args = 1.., group = "subject")]
    merge: Vec<PathBuf>,
}

impl Snapshot {
    pub fn execute(self) -> Outcome {
        let merger = match &self.job {
            Some(name) => gather::from_job(&self.reach.find(name)?),
            None if !self.merge.is_empty() => gather::from_files(&self.merge)?,
            None => {
                let look = || {
                    print(&match self.pid {
                        Some(pid) => job::snapshot_of_process(
                            Pid(pid),
                            !self.no_children,
                            self.form.style(),
                        )?,
                        None => job::snapshot_of_cores(&self.core, self.form.style())?,
                    })?;
                    Ok(ExitCode::SUCCESS)
                };
                return match self.pid {
                    // Only a process that nobody traces will be attached to.
                    Some(pid) if !self.no_children || procfs::tracer(Pid(pid)).is_none() => {
                        job::guarded(false, look)
                    }
                    _ => look(),
                };
            }
        };
        let merged = merger.finish().ok_or("no rank was found")?;
        print(&merged.render(self.form.json))?;
        Ok(ExitCode::from(u8::from(!merged.is_whole())))
    }
}
