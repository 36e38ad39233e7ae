//! The process that a check debugs, with its debugger.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, thread};

use clap::ValueEnum;
use wavestub_kfd::GpuId;

use super::Outcome;
use super::trials::Trial;
use crate::api::{Debugger, Event};

/// The version of the installed runtime's debug ABI. The runtime sets it as it starts, which on an
/// unfit node can crash or hang, so another process does that.
pub fn runtime_abi(limit: Duration) -> Outcome<u32> {
    let line = Session::spawn(limit, &["--abi".into()])?.line();
    let line = line.map_err(|_| "it crashed or hung as it started")?;
    Ok(line.parse().map_err(|_| line)?)
}

/// Dropped, it kills the process.
pub struct Session {
    subject: Child,
    /// Absent after a detach.
    debugger: Option<Debugger>,
    lines: Receiver<String>,
    /// The limit of each wait.
    pub limit: Duration,
}

impl Session {
    /// Attaches to a new subject, which waits for [`Self::begin`]. With no trial and GPU, it will
    /// launch the first checks' kernel on every GPU.
    pub fn start(limit: Duration, trial: Option<(Trial, GpuId)>) -> Outcome<Self> {
        let mut arguments = Vec::new();
        if let Some((trial, gpu)) = trial {
            let name = trial.to_possible_value().ok_or("the trial has no name")?;
            arguments.extend([name.get_name().to_owned(), gpu.to_string()]);
        }
        let mut session = Self::spawn(limit, &arguments)?;
        session.debugger = Some(Debugger::attach(session.subject.id())?);
        Ok(session)
    }

    fn spawn(limit: Duration, arguments: &[String]) -> Outcome<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("selftest-kernel").args(arguments);
        let mut subject = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(subject.stdout.take().ok_or("no pipe")?);
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|it| sender.send(it))
        });
        Ok(Self {
            subject,
            debugger: None,
            lines,
            limit,
        })
    }

    pub fn debugger(&mut self) -> Outcome<&mut Debugger> {
        Ok(self.debugger.as_mut().ok_or("the debugger has detached")?)
    }

    /// Lets the subject start, and waits for the first event.
    pub fn begin(&mut self) -> Outcome<Event> {
        self.subject
            .stdin
            .take()
            .ok_or("no pipe")?
            .write_all(b"\n")?;
        let limit = self.limit;
        Ok(self.debugger()?.resume(limit)?)
    }

    /// The subject's next line of output.
    pub fn line(&self) -> Outcome {
        Ok((self.lines.recv_timeout(self.limit)).map_err(|_| "the kernels did not finish")?)
    }

    pub fn detach(&mut self) {
        self.debugger.take().into_iter().for_each(Debugger::detach);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A detach would hand a fault to the runtime, which would report it and dump core.
        match &mut self.debugger {
            Some(debugger) => debugger.kill(),
            // It may have ended already.
            None => drop(self.subject.kill().and_then(|()| self.subject.wait())),
        }
    }
}
