//! `wavestub run`.

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::{Form, Outcome, Precision, ranks};
use crate::command::Trap;
use crate::debuggee::Options;
use crate::host::Placement;
use crate::host::tracking::Mode;
use crate::inspect::Extent;
use crate::job::{self, Children, Reporter};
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
    /// Treat these arithmetic exceptions of waves as faults
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    arithmetic_traps: Vec<Trap>,
    /// Lay allocations out so that small overruns and uses after free fault
    #[arg(long, conflicts_with = "no_tracking")]
    guard: bool,
    /// Do not record allocations and launches
    #[arg(long)]
    no_tracking: bool,
    #[command(flatten)]
    supervision: Supervision,
}

/// What `run` and `check` have in common.
#[derive(Args)]
pub struct Supervision {
    /// Report when a GPU has work and completes none for so long; the job goes on
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    hang_after: Option<Duration>,
    /// Watch only the program itself, and not the processes that it starts
    #[arg(long)]
    no_children: bool,
    /// Stay until the last of the program's processes has ended
    #[arg(long, conflicts_with = "no_children")]
    await_children: bool,
    #[command(flatten)]
    form: Form,
    /// Write the report to this file, and not to standard error
    #[arg(long, value_name = "FILE", value_parser = ranks::file_name())]
    output: Option<PathBuf>,
    /// At a fault or the first finding, save a core file. %r is the rank, %h the host, %j the job and %p the process
    #[arg(long, value_name = "FILE", value_parser = ranks::file_name())]
    core: Option<PathBuf>,
    /// How much the core file keeps
    #[arg(long, value_name = "SCOPE", default_value = "all", requires = "core")]
    core_scope: Extent,
    /// At a fault or the first finding, hold the job and wait for a debugger here
    #[arg(long, value_name = "COMM", value_parser = ranks::later_comm)]
    wait: Option<String>,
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

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.1..=1e9).contains(it));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number from 0.1 to 1e9")
}

impl Supervision {
    pub fn job(self) -> Result<job::Run, Box<dyn Error>> {
        if let Some(text) = &self.wait {
            let comm = Comm::placed(text, &Placement::own().or_own());
            comm.map_err(|error| error.to_string())?
                .check(&self.allow)?;
        }
        Ok(job::Run {
            command: self.command,
            options: Options::default(),
            autostep: Vec::new(),
            children: match (self.no_children, self.await_children) {
                (true, _) => Children::Ignored,
                (_, true) => Children::Awaited,
                _ => Children::Followed,
            },
            tracking: None,
            checking: None,
            hang_after: self.hang_after,
            reporter: Reporter::new(self.form.style(), self.output, self.core, self.core_scope),
            wait: self.wait,
            allow: self.allow,
        })
    }
}

impl Run {
    pub fn execute(self) -> Outcome {
        let run = job::Run {
            options: Options {
                arithmetic_traps: self.arithmetic_traps.iter().map(Trap::mask).collect(),
                ..self.precision.options()
            },
            autostep: self.autostep,
            tracking: (!self.no_tracking).then_some(if self.guard {
                Mode::Guard
            } else {
                Mode::Plain
            }),
            ..self.supervision.job()?
        };
        job::guarded(false, || run.execute())
    }
}
