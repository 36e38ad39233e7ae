//! `wavestub snapshot`: shows where a running job is, and leaves it running.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::Outcome;
use crate::debuggee::{Debuggee, Settings};
use crate::host::Pid;
use crate::report::Report;

/// Show where every host thread and wave of a running process is, and let it run on
#[derive(Args)]
pub struct Snapshot {
    /// Write the report as one line of JSON
    #[arg(long)]
    json: bool,
    /// The process
    #[arg(value_parser = clap::value_parser!(i32).range(1..), required_unless_present = "core")]
    pid: Option<i32>,
    /// Report on a core file; give it twice for the runtime's gpucore and the host's core
    #[arg(long, value_name = "FILE", conflicts_with = "pid")]
    core: Vec<PathBuf>,
}

impl Snapshot {
    /// Attaches, looks, detaches, and only then prints: a slow reader must not hold up the job.
    pub fn execute(self) -> Outcome {
        let mut debuggee = Debuggee::new()?;
        let pid = match self.pid {
            Some(pid) => debuggee.attach(Pid(pid), Settings::default())?,
            None => debuggee.open_cores(&self.core, None)?,
        };
        let process = debuggee.process_mut(pid)?;
        let stop = process.current_stop();
        let report = Report::of(process, Some(&stop));
        debuggee.detach(pid);
        match io::stdout().write_all(report.render(self.json).as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}
