//! `wavestub run`: runs a program with no client, and reports its first fault.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;

use super::{Outcome, Precision, serve};
use crate::debuggee::{Autostep, Debuggee, Error, Plan, Process, Reason, Settings, Stop};
use crate::host::{Launch, Pid, Signal, procfs};
use crate::link::Comm;
use crate::report::Report;
use crate::symbols::SourcePlace;

/// The signals that a program's own mistakes raise.
const FAULTS: [i32; 7] = [
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
];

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
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// On a fault, save a core file
    #[arg(long, value_name = "FILE")]
    core: Option<PathBuf>,
    /// On a fault, hold the job and wait for a debugger here
    #[arg(long, value_name = "COMM")]
    wait: Option<Comm>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    /// Runs the program to its end, and ends as it did.
    pub fn execute(self) -> Outcome {
        let signals = (1..=Signal::LAST.0).filter(|signal| !FAULTS.contains(signal));
        let passed_signals = signals.map(Signal).collect();
        let settings = Settings {
            passed_signals,
            ..self.precision.settings()
        };
        let mut debuggee = Debuggee::new()?;
        let launch = Launch {
            command: self.command.clone(),
            randomise: true,
        };
        let pid = debuggee.launch(&launch, settings)?;
        self.prepare(debuggee.process_mut(pid)?)?;
        // The runtime answers a GPU fault with an abort, which is no news.
        let mut reported = false;
        loop {
            debuggee.resume(&Plan::continue_all())?;
            let stop = next_stop(&mut debuggee, pid)?;
            let (signal, is_fatal) = match stop.reason {
                Reason::Exited(exit) => return Ok(exit.imitate()),
                // With no debugger, the trap handler ignores a debug trap.
                Reason::GpuException(Signal::TRAP, _) => (None, false),
                Reason::GpuException(signal, _) => (Some(signal), true),
                Reason::Signal(signal) => (Some(signal), !procfs::handles(pid, signal)),
                Reason::Exec => {
                    self.prepare(debuggee.process_mut(pid)?)?;
                    (None, false)
                }
                _ => (None, false),
            };
            if is_fatal && !std::mem::replace(&mut reported, true) {
                self.record(&mut debuggee, &stop)?;
                match self.wait.as_ref().map(Comm::listen) {
                    Some(Ok(listener)) => return serve(&listener, &mut debuggee),
                    Some(Err(error)) => eprintln!("wavestub: {error}"),
                    None => {}
                }
            }
            if let Some(signal) = signal {
                debuggee.process_mut(pid)?.deliver(stop.id.thread, signal);
            }
        }
    }

    /// Sets up a process for a new program.
    fn prepare(&self, process: &mut Process) -> Result<(), Error> {
        process.tracee()?.job_control = true;
        // A node whose GPU cannot be debugged has said so, and still runs the job.
        if process.gpu().is_ok() {
            for place in &self.autostep {
                process.add_autostep(Autostep::From(place.clone()))?;
            }
        }
        Ok(())
    }

    /// Writes the report and the core. A failure of either costs nothing else.
    fn record(&self, debuggee: &mut Debuggee, stop: &Stop) -> Result<(), Error> {
        let process = debuggee.process_mut(stop.id.pid)?;
        let report = Report::of(process, Some(stop)).render(self.json);
        let saved = self.output.as_ref().is_some_and(|path| {
            let complain =
                |error: &_| eprintln!("wavestub: cannot write {}: {error}", path.display());
            std::fs::write(path, &report).inspect_err(complain).is_ok()
        });
        if !saved {
            // One write keeps the reports of several ranks apart.
            let _ = io::stderr().write_all(report.as_bytes());
        }
        if let Some(path) = &self.core {
            match process.write_core(path) {
                Ok(()) => eprintln!("wavestub: saved a core file as {}", path.display()),
                Err(error) => eprintln!("wavestub: {error}"),
            }
        }
        Ok(())
    }
}

/// Waits for a stop, and meanwhile hands the daemon's own signals to the program.
fn next_stop(debuggee: &mut Debuggee, pid: Pid) -> Result<Stop, Error> {
    loop {
        if let Some(stop) = debuggee.poll() {
            return Ok(stop);
        }
        let wakeup = debuggee.sleep(None);
        // A terminal signals the whole process group, so the program has its own copy.
        if let Some(signal) = wakeup.signal.filter(|_| !wakeup.from_terminal) {
            debuggee.process_mut(pid)?.tracee()?.send(signal);
        }
    }
}
