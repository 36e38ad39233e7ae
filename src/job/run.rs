//! Runs a program with no client, and reports its first fault.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags};

use super::Outcome;
use super::control_socket::ControlSocket;
use crate::debuggee::{Autostep, Debuggee, Error, Options, Plan, Process, Reason, Settings, Stop};
use crate::host::{Launch, Pid, Placement};
use crate::link::{self, Allowed, Comm, Policy};
use crate::protocol::Defaults;
use crate::report::Report;
use crate::symbols::SourcePlace;

/// A program, and what to do at its first fault. The flags of `wavestub run` describe each field.
pub struct Run {
    pub command: Vec<OsString>,
    pub options: Options,
    pub autostep: Vec<SourcePlace>,
    pub json: bool,
    pub output: Option<String>,
    pub core: Option<String>,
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
        let pid = debuggee.launch(&launch, Settings::default())?;
        let socket = ControlSocket::open()
            .inspect_err(|error| log::warn!("no snapshot can be taken: {error}"))
            .ok();
        self.prepare(debuggee.process_mut(pid)?)?;
        // The runtime answers a GPU fault with an abort, which is no news.
        let mut reported = false;
        loop {
            let stop = next_stop(&mut debuggee, pid, socket.as_ref())?;
            if let Reason::Exited(exit) = stop.reason {
                return Ok(exit.imitate());
            }
            if stop.is_fatal() && !std::mem::replace(&mut reported, true) {
                self.record(&mut debuggee, &stop)?;
                match self.wait.as_ref().map(|comm| comm.listen(&self.allow)) {
                    Some(Ok(listener)) => {
                        drop(socket);
                        let (defaults, policy) = (
                            Defaults {
                                launch,
                                ..Defaults::default()
                            },
                            Policy::default(),
                        );
                        return Ok(link::exit_code(link::serve(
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
            // One write keeps the reports of several ranks apart. A failure has nowhere to be told.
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
fn next_stop(
    debuggee: &mut Debuggee,
    pid: Pid,
    socket: Option<&ControlSocket>,
) -> Result<Stop, Error> {
    let asker = socket.map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN));
    loop {
        if !debuggee.is_running() {
            debuggee.resume(&Plan::continue_all())?;
        }
        if let Some(stop) = debuggee.poll() {
            return Ok(stop);
        }
        let wakeup = debuggee.sleep(asker.as_slice());
        // A terminal signals the whole process group, so the program has its own copy.
        if let Some(signal) = wakeup.signal.filter(|_| !wakeup.from_terminal) {
            debuggee.process_mut(pid)?.tracee()?.send(signal);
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
