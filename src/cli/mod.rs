//! The command line.

mod check;
mod connect;
mod debug;
mod job;
mod ranks;
mod run;
mod script;
mod selftest;
mod snapshot;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use log::LevelFilter;

use crate::PLAIN;
use crate::debuggee::Options;
use crate::report::Style;

type Outcome = Result<ExitCode, Box<dyn Error>>;

const USAGE: &str = "\
wavestub [OPTIONS] COMM PROGRAM [ARGS]...
       wavestub [OPTIONS] --attach COMM PID
       wavestub [OPTIONS] --multi COMM
       wavestub --core FILE [--core FILE] COMM [PROGRAM]
       wavestub COMMAND ...";

/// A gdbserver for AMD GPUs: debug host threads and GPU waves with stock gdb or lldb.
#[derive(Parser)]
#[command(name = "wavestub", version, override_usage = USAGE)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Cli {
    #[command(subcommand)]
    task: Option<Task>,
    /// Trace packets and driver calls on standard error (RUST_LOG gives finer control)
    #[arg(long, global = true, alias = "remote-debug")]
    debug: bool,
    #[command(flatten)]
    server: debug::Server,
}

/// What wavestub does besides serving a debugger.
#[derive(Subcommand)]
enum Task {
    Run(run::Run),
    Check(check::Check),
    Snapshot(snapshot::Snapshot),
    Connect(connect::Connect),
    /// Check that this node is fit for debugging, and give the cure for what is not
    Doctor,
    Selftest(selftest::Selftest),
    Script(script::Script),
    #[command(hide = true)]
    SelftestKernel(crate::selftest::subject::Subject),
    #[command(hide = true)]
    Decode(crate::symbols::disassembly::Decode),
    #[command(hide = true, subcommand)]
    Node(job::Node),
}

/// The modes in which the GPU gives up speed to report exact places.
#[derive(Args)]
struct Precision {
    /// Stop waves right after a faulting or watched memory access
    #[arg(long)]
    precise_memory: bool,
    /// Stop waves right after an arithmetic exception
    #[arg(long)]
    precise_alu: bool,
    /// Stop waves that access LDS beyond their workgroup's, on gfx1250
    #[arg(long)]
    lds_range: bool,
    /// Do not replay a wave to make its late fault or watch hit exact
    #[arg(long)]
    no_replay: bool,
    /// Keep the memory that each dispatch starts with, to replay kernels that overwrite their input
    #[arg(long)]
    record: bool,
}

impl Precision {
    fn options(&self) -> Options {
        Options {
            precise_memory: self.precise_memory,
            precise_alu: self.precise_alu,
            lds_range: self.lds_range,
            replay: !self.no_replay,
            record: self.record,
            ..Options::default()
        }
    }
}

/// The form of a report.
#[derive(Args)]
struct Form {
    /// Write each report as one line of JSON
    #[arg(long)]
    json: bool,
    /// Show every process, thread and frame, the runtime's own too
    #[arg(long)]
    verbose: bool,
}

impl Form {
    fn style(&self) -> Style {
        Style {
            json: self.json,
            verbose: self.verbose,
        }
    }
}

/// Runs the `wavestub` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(cli.debug);
    let outcome = match cli.task {
        Some(Task::Run(run)) => run.execute(),
        Some(Task::Check(check)) => check.execute(),
        Some(Task::Snapshot(snapshot)) => snapshot.execute(),
        Some(Task::Script(script)) => script.execute(),
        Some(Task::Decode(decode)) => decode.execute().map(|()| ExitCode::SUCCESS),
        Some(Task::Connect(connect)) => connect.execute(),
        Some(Task::Doctor) => crate::selftest::doctor::run(),
        Some(Task::Selftest(selftest)) => selftest.execute(),
        Some(Task::SelftestKernel(subject)) => subject.run().map(|()| ExitCode::SUCCESS),
        Some(Task::Node(node)) => node.execute(),
        None => cli.server.execute(),
    };
    outcome.unwrap_or_else(|error| {
        log::error!(target: PLAIN, "wavestub: {error}");
        ExitCode::FAILURE
    })
}

fn start_logging(debug: bool) {
    let mut builder = env_logger::Builder::new();
    builder.filter_module("wavestub", LevelFilter::Debug);
    builder.filter_module(PLAIN, LevelFilter::Warn);
    let chosen = std::env::var("RUST_LOG").ok().filter(|_| !debug);
    if let Some(filters) = &chosen {
        // It adds to the messages that every user gets, unless it sets a level for everything.
        let level = filters.split(',').find_map(|part| part.parse().ok());
        builder.filter_module("wavestub", level.unwrap_or(LevelFilter::Warn));
        builder.parse_filters(filters);
    }
    builder
        .format(|out, record| match record.level() {
            _ if record.target() == PLAIN => writeln!(out, "{}", record.args()),
            log::Level::Error | log::Level::Warn => writeln!(out, "wavestub: {}", record.args()),
            _ => writeln!(
                out,
                "[{} {}] {}",
                out.timestamp_micros(),
                record.target(),
                record.args()
            ),
        })
        .init();
    // `monitor set debug` raises this.
    if !debug && chosen.is_none() {
        log::set_max_level(LevelFilter::Warn);
    }
}

/// Writes a result. A reader that has had enough is no failure.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
