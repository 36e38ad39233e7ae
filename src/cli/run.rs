//! `wavestub run`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use super::{Outcome, Precision, ranks};
use crate::job;
use crate::link::{Allowed, Comm};
use crate::symbols::SourcePlace;

/// Run a program with no client; on a GPU or host fault, say where and why
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    precision: Precision,
    /// Step waves from a kernel's entry or from FILE:LINE: slow, but exact on any GPU
    #[arg(long, value_name = "PLACE")]
    autostep: Vec<SourcePlace>,
    /// Write the report as one line of JSON
    #[arg(long)]
    json: bool,
    /// Write the report to this file, and not to standard error
    #[arg(long, value_name = "FILE", value_parser = ranks::file_name())]
    output: Option<PathBuf>,
    /// On a fault, save a core file. %r is the rank, %h the host, %j the job and %p the process
    #[arg(long, value_name = "FILE", value_parser = ranks::file_name())]
    core: Option<PathBuf>,
    /// On a fault, hold the job and wait for a debugger here
    #[arg(long, value_name = "COMM", value_parser = ranks::comm)]
    wait: Option<Comm>,
    /// Let these machines connect; an address other than loopback needs it
    #[arg(
        long,
        value_name = "HOST-OR-CIDR",
        value_delimiter = ',',
        requires = "wait"
    )]
    allow: Vec<Allowed>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn execute(self) -> Outcome {
        if let Some(comm) = &self.wait {
            comm.check(&self.allow)?;
        }
        let run = job::Run {
            command: self.command,
            options: self.precision.options(),
            autostep: self.autostep,
            json: self.json,
            output: self.output,
            core: self.core,
            wait: self.wait,
            allow: self.allow,
        };
        job::guarded(false, || run.execute())
    }
}
