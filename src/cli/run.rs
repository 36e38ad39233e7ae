//! `wavestub run`: runs a program with no client, and reports its first fault.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;

use clap::Args;
use nix::poll::{PollFd, PollFlags};

use super::debug::exit_code;
use super::hatch::Hatch;
use super::{Outcome, Precision, ranks};
use crate::debuggee::{Autostep, Debuggee, Error, Plan, Process, Reason, Settings, Stop};
use crate::host::{Launch, Pid, Placement};
use crate::link::{self, Allowed, Comm, Policy};
use crate::protocol::Defaults;
use crate::report::Report;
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
    #[arg(long, value_name = "FILE", value_parser = ranks::file_name)]
    output: Option<String>,
    /// On a fault, save a core file. %r is the rank, %h the host, %j the job and %p the process
    #[arg(long, value_name = "FILE", value_parser = ranks::file_name)]
    core: Option<String>,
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
    /// Runs the program to its end, and ends as it did.
    pub fn execute(self) -> Outcome {
        if let Some(comm) = &self.wait {
            comm.check(&self.allow)?;
        }
        let mut debuggee = Debuggee::new()?;
        let launch = Launch {
            command: self.command.clone(),
            randomise: true,
            ..Launch::default()
        };
        debuggee.options = self.precision.options();
        let pid = debuggee.launch(&launch, Settings::default())?;
        let hatch = Hatch::open().ok();
        self.prepare(debuggee.process_mut(pid)?)?;
        // The runtime answers a GPU fault with an abort, which is no news.
        let mut reported = false;
        loop {
            let stop = next_stop(&mut debuggee, pid, hatch.as_ref())?;
            if let Reason::Exited(exit) = stop.reason {
                return Ok(exit.imitate());
            }
            if stop.is_fatal() && !std::mem::replace(&mut reported, true) {
                self.record(&mut debuggee, &stop)?;
                match self.wait.as_ref().map(|comm| comm.listen(&self.allow)) {
                    Some(Ok(listener)) => {
                        drop(hatch);
                        let (defaults, policy) = (
                            Defaults {
                                launch,
                                ..Defaults::default()
                            },
                            Policy::default(),
                        );
                        return Ok(exit_code(link::serve(
                            listener,
                            &mut debuggee,
                            defaults,
                            policy,
                        )));
                    }
                    Some(Err(error)) => log::warn!("{error}"),
                    None => {}
                }
            }
            if let Some(signal) = stop.signal() {
                debuggee.process_mut(pid)?.deliver(stop.id.thread, signal)?;
            }
        }
    }

    /// Sets up the process, for this program and any that it execs.
    fn prepare(&self, process: &mut Process) -> Result<(), Error> {
        process.leave_unattended();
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
        let placement = Placement::of(stop.id.pid);
        let name = |pattern: &String| placement.expand(pattern).unwrap_or(pattern.clone());
        let saved = self.output.as_ref().map(name).is_some_and(|path| {
            let complain = |error: &_| log::warn!("cannot write {path}: {error}");
            std::fs::write(&path, &report).inspect_err(complain).is_ok()
        });
        if !saved {
            // One write keeps the reports of several ranks apart.
            let _ = io::stderr().write_all(report.as_bytes());
        }
        if let Some(path) = self.core.as_ref().map(name) {
            match process.write_core(path.as_ref()) {
                Ok(()) => log::warn!("saved a core file as {path}"),
                Err(error) => log::warn!("{error}"),
            }
        }
        Ok(())
    }
}

/// Runs to a stop. Meanwhile hands the daemon's own signals to the program, and gives snapshots.
fn next_stop(debuggee: &mut Debuggee, pid: Pid, hatch: Option<&Hatch>) -> Result<Stop, Error> {
    let door = hatch.map(|hatch| PollFd::new(hatch.as_fd(), PollFlags::POLLIN));
    loop {
        if !debuggee.is_running() {
            debuggee.resume(&Plan::continue_all())?;
        }
        if let Some(stop) = debuggee.poll() {
            return Ok(stop);
        }
        let wakeup = debuggee.sleep(door.as_slice());
        // A terminal signals the whole process group, so the program has its own copy.
        if let Some(signal) = wakeup.signal.filter(|_| !wakeup.from_terminal) {
            debuggee.process_mut(pid)?.tracee()?.send(signal);
        }
        if let Some(reader) = hatch.filter(|_| wakeup.ready[0]).and_then(Hatch::accept) {
            debuggee.halt();
            reader.send(&Report::of(debuggee.process_mut(pid)?, None));
        }
    }
}
