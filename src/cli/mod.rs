//! The command line.

mod run;
mod script;
mod snapshot;

use std::error::Error;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use env_logger::Env;
use log::LevelFilter;

use crate::debuggee::{Debuggee, Settings};
use crate::host::{Launch, Pid};
use crate::link::{self, Comm, Listener};

type Outcome = Result<ExitCode, Box<dyn Error>>;

/// A gdbserver for AMD GPUs: debug host threads and GPU waves with stock gdb or lldb.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    override_usage = "wavestub [OPTIONS] COMM PROGRAM [ARGS]...\n       wavestub [OPTIONS] --attach COMM PID\n       wavestub --core FILE [--core FILE] COMM [PROGRAM]\n       wavestub run [OPTIONS] -- PROGRAM [ARGS]...\n       wavestub snapshot [--json] PID\n       wavestub script gdb|lldb"
)]
struct Cli {
    #[command(subcommand)]
    task: Option<Task>,
    /// Trace packets and driver calls on standard error (RUST_LOG gives finer control)
    #[arg(long, global = true)]
    debug: bool,
    #[command(flatten)]
    precision: Precision,
    /// Debug a running process, named by its PID
    #[arg(long)]
    attach: bool,
    /// Serve a core file; give it twice for the runtime's gpucore and the host's core
    #[arg(long, value_name = "FILE", conflicts_with = "attach")]
    core: Vec<PathBuf>,
    /// Leave address randomisation on in the program
    #[arg(long)]
    no_disable_randomization: bool,
    /// Where to wait for the client: localhost:PORT, or port 0 for any free one
    #[arg(required = true)]
    comm: Option<Comm>,
    /// The program and its arguments
    #[arg(
        required_unless_present = "core",
        trailing_var_arg = true,
        value_name = "PROGRAM"
    )]
    command: Vec<OsString>,
}

/// What the daemon does with no client.
#[derive(Subcommand)]
enum Task {
    Run(run::Run),
    Snapshot(snapshot::Snapshot),
    Script(script::Script),
    #[command(hide = true)]
    Decode(crate::symbols::disassembly::Decode),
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
}

impl Precision {
    fn settings(&self) -> Settings {
        Settings {
            precise_memory: self.precise_memory,
            precise_alu: self.precise_alu,
            ..Settings::default()
        }
    }
}

/// Runs the `wavestub` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    start_logging(cli.debug);
    let outcome = match cli.task {
        Some(Task::Run(run)) => run.execute(),
        Some(Task::Snapshot(snapshot)) => snapshot.execute(),
        Some(Task::Script(script)) => script.execute(),
        Some(Task::Decode(decode)) => decode.execute().map(|()| ExitCode::SUCCESS),
        None => debug(cli),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("wavestub: {error}");
        ExitCode::FAILURE
    })
}

fn start_logging(debug: bool) {
    let mut builder = env_logger::Builder::from_env(Env::new().default_filter_or("wavestub=warn"));
    if debug {
        builder.filter_module("wavestub", LevelFilter::Debug);
    }
    builder
        .format(|out, record| match record.level() {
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
}

fn debug(cli: Cli) -> Outcome {
    let listener = cli.comm.ok_or("COMM is missing")?.listen()?;
    let mut debuggee = Debuggee::new()?;
    let settings = cli.precision.settings();
    if !cli.core.is_empty() {
        debuggee.open_cores(&cli.core, cli.command.first().map(Path::new))?;
    } else if cli.attach {
        let pid = debuggee.attach(parse_pid(&cli.command)?, settings)?;
        eprintln!("Attached; pid = {pid}");
    } else {
        let launch = Launch {
            command: cli.command,
            randomise: cli.no_disable_randomization,
        };
        let pid = debuggee.launch(&launch, settings)?;
        eprintln!(
            "Process {} created; pid = {pid}",
            launch.command[0].display()
        );
    }
    serve(&listener, &mut debuggee)
}

fn parse_pid(words: &[OsString]) -> Result<Pid, String> {
    let text = words.join(" ".as_ref()).to_string_lossy().into_owned();
    text.parse()
        .ok()
        .filter(|pid| *pid > 0)
        .map(Pid)
        .ok_or(format!("{text:?} is not a process id"))
}

/// Serves clients until no process is left, or a signal ends the daemon.
fn serve(listener: &Listener, debuggee: &mut Debuggee) -> Outcome {
    Ok(match link::serve(listener, debuggee)? {
        Some(signal) => ExitCode::from(128 + signal.0 as u8),
        None => ExitCode::SUCCESS,
    })
}
