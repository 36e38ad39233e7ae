//! Runs a program with no client, and reports its first fault.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags};

use super::Outcome;
use super::control_socket::ControlSocket;
use crate::debuggee::{Autostep, Debuggee, Error, Options, Plan, Process, Reason, Settings, Stop};
use crate::host::{Launch, Pid, Placement, Signal};
use crate::link::{self, Allowed, Comm, Listener, Policy};
use crate::protocol::Defaults;
use crate::report::Report;
use crate::symbols::SourcePlace;

/// A program, and what to do at its first fault. The flags of `wavestub run` describe each field.
pub struct Run {
    pub command: Vec<OsString>,
    pub options: Options,
    pub autostep: Vec<SourcePlace>,
    pub json: bool,
    pub output: Option<PathBuf>,
    pub core: Option<PathBuf>,
    pub wait: Option<Comm>,
    pub allow: Vec<Allowed>,
}

impl Run {
    /// Runs the program to its end, and ends as it did.
    pub fn execute(self) -> Outcome<ExitCode> {
        let mut debuggee = Debuggee::new(self.options)?;
        let launch = Launch {
            command: self.command.clone(),
            randomise: true,
            ..Launch::default()
        };
        let pid = debuggee.launch(
            &Launch {
                outlives_daemon: true,
                ..launch.clone()
            },
            Settings::default(),
        )?;
        let socket = ControlSocket::open();
        let socket = socket
            .inspect_err(|error| log::warn!("no snapshot can be taken: {error}"))
            .ok();
        self.prepare(debuggee.process_mut(pid)?)?;
        // The runtime answers a GPU fault with an abort, which is no news.
        let mut reported = false;
        while let Some(stop) = next_stop(&mut debuggee, pid, socket.as_ref())? {
            if let Reason::Exited(exit) = stop.reason {
                return Ok(exit.imitate());
            }
            if stop.is_fatal() && !std::mem::replace(&mut reported, true) {
                self.record(&mut debuggee, &stop)?;
                match self.wait.as_ref().map(|comm| comm.listen(&self.allow)) {
                    Some(Ok(listener)) => {
                        drop(socket);
                        return Ok(serve(listener, &mut debuggee, launch, pid));
                    }
                    Some(Err(error)) => log::warn!("{error}"),
                    None => {}
                }
            }
            if let Some(signal) = stop.signal() {
                debuggee.process_mut(pid)?.deliver(stop.id.thread, signal)?;
            }
        }
        // The guardian has died, so nobody sees this.
        Ok(ExitCode::FAILURE)
    }

    /// Sets up the process, for this program and any that it execs.
    fn prepare(&self, process: &mut Process) -> Result<(), Error> {
        process.leave_unattended();
        // A node whose GPU cannot be debugged has said so, and still runs the job.
        if process.gpu().is_ok() {
            for place in &self.autostep {
                process
                    .places()
                    .add_autostep(Autostep::From(place.clone()))?;
            }
        }
        Ok(())
    }

    /// Writes the report and the core. A failure of either costs nothing else.
    fn record(&self, debuggee: &mut Debuggee, stop: &Stop) -> Result<(), Error> {
        let process = debuggee.process_mut(stop.id.pid)?;
        let report = Report::of(process, Some(stop)).render(self.json);
        let placement = Placement::of(stop.id.pid);
        let name = |pattern: &PathBuf| placement.expand_path(pattern).unwrap_or(pattern.clone());
        let saved = self.output.as_ref().map(name).is_some_and(|path| {
            let complain = |error: &_| log::warn!("cannot write {}: {error}", path.display());
            std::fs::write(&path, &report).inspect_err(complain).is_ok()
        });
        if !saved {
            // One write keeps the reports of several ranks apart. A failure has nowhere to be told.
            let _ = io::stderr().write_all(report.as_bytes());
        }
        if let Some(path) = self.core.as_ref().map(name) {
            match process.write_core(path.as_ref()) {
                Ok(()) => log::warn!("saved a core file as {}", path.display()),
                Err(error) => log::warn!("{error}"),
            }
        }
        Ok(())
    }
}

/// Holds the job for a debugger, and ends as the job does.
fn serve(listener: Listener, debuggee: &mut Debuggee, launch: Launch, pid: Pid) -> ExitCode {
    debuggee.keep_signals();
    let defaults = Defaults {
        launch,
        ..Defaults::default()
    };
    let signal = link::serve(listener, debuggee, defaults, Policy::default());
    if let (None, Some(exit)) = (signal, debuggee.supervised_exit()) {
        return exit.imitate();
    }
    if signal != Some(Signal::KILL) {
        debuggee.kill(pid);
    }
    link::exit_code(signal)
}

/// Runs to a stop, unless the guardian dies. Meanwhile gives snapshots.
fn next_stop(
    debuggee: &mut Debuggee,
    pid: Pid,
    socket: Option<&ControlSocket>,
) -> Result<Option<Stop>, Error> {
    let asker = socket.map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN));
    loop {
        if !debuggee.is_running() {
            debuggee.resume(&Plan::continue_all())?;
        }
        if let Some(stop) = debuggee.poll() {
            return Ok(Some(stop));
        }
        let wakeup = debuggee.sleep(asker.as_slice());
        if wakeup.signal.is_some() {
            return Ok(None);
        }
        if let Some(reader) = socket
            .filter(|_| wakeup.ready[0])
            .and_then(ControlSocket::accept)
        {
            debuggee.halt();
            reader.send(&Report::of(debuggee.process(pid)?, None));
        }
    }
}
