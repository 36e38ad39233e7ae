//! The packets that start, attach to, detach from and kill processes.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::request::Setup;
use super::{Answer, Refusal, Session, reply};
use crate::debuggee::{Error, Settings};
use crate::host::{Exit, Launch, Pid, Signal};
use crate::view::Client;

/// A packet, or a part of one, that the daemon pretends not to have.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Disabled {
    #[value(name = "vCont")]
    Resume,
    #[value(name = "Tthread")]
    StoppedThread,
    #[value(name = "T")]
    StopFields,
    #[value(name = "qC")]
    CurrentThread,
    #[value(name = "qfThreadInfo")]
    ThreadList,
    /// All of those but T
    Threads,
}

/// How processes begin. It outlives a client, so that the next can run the same program.
#[derive(Clone, Default)]
pub struct Defaults {
    pub launch: Launch,
    pub settings: Settings,
    pub disabled: Vec<Disabled>,
}

impl Session<'_> {
    pub(super) fn lacks(&self, part: Disabled) -> bool {
        let covers = |it: &Disabled| {
            *it == part || (*it == Disabled::Threads && part != Disabled::StopFields)
        };
        self.defaults.disabled.iter().any(covers)
    }

    pub(super) fn set_up(&mut self, setup: Setup) -> Answer {
        let launch = &mut self.defaults.launch;
        match setup {
            Setup::Randomise(on) => launch.randomise = on,
            Setup::Shell(on) => launch.through_shell = on,
            Setup::Directory(path) => {
                launch.directory = (!path.is_empty()).then(|| OsString::from_vec(path).into());
            }
            Setup::ResetEnvironment => launch.environment.clear(),
            Setup::Variable(entry) => {
                let mut parts = entry.splitn(2, |byte| *byte == b'=');
                let mut next = || Some(OsString::from_vec(parts.next()?.to_vec()));
                launch
                    .environment
                    .insert(next().unwrap_or_default(), next());
            }
        }
        reply("OK")
    }

    /// An empty first word stands for the last program.
    pub(super) fn run(&mut self, words: Vec<Vec<u8>>) -> Answer {
        let mut command: Vec<_> = words.into_iter().map(OsString::from_vec).collect();
        match (command.first_mut(), self.defaults.launch.command.first()) {
            (Some(first), Some(last)) if first.is_empty() => first.clone_from(last),
            (Some(first), None) if first.is_empty() => command.clear(),
            _ => {}
        }
        self.defaults.launch.command = command;
        let Defaults {
            launch, settings, ..
        } = self.defaults.clone();
        let launched = self.debuggee().launch(&launch, settings);
        let pid = self.begin(launched)?;
        self.view.show_new_run(pid)?;
        let program = launch.command[0].as_bytes().escape_ascii();
        log::warn!(target: crate::PLAIN, "Process {program} created; pid = {pid}");
        let report = self.view.first_stop(pid)?;
        if self.non_stop.is_some() {
            self.view.park(report.id);
        }
        reply(self.stop_reply(&report))
    }

    pub(super) fn restart(&mut self) -> Answer {
        if self.features.extended {
            for pid in self.debuggee().pids() {
                self.kill(Some(pid.0 as u64))?;
            }
            let words = self.defaults.launch.command.iter();
            // The packet has no reply. A failure is in the log, and the client finds out with `?`.
            let _ = self.run(words.map(|word| word.as_bytes().to_vec()).collect());
        }
        Ok((!self.features.extended).then(Vec::new))
    }

    pub(super) fn attach(&mut self, pid: u64) -> Answer {
        let (pid, settings) = (wire_pid(pid)?, self.defaults.settings.clone());
        let attached = self.debuggee().attach(pid, settings);
        self.begin(attached)?;
        log::warn!(target: crate::PLAIN, "Attached; pid = {pid}");
        let report = self.view.first_stop(pid)?;
        if self.non_stop.is_none() {
            return reply(self.stop_reply(&report));
        }
        for id in self.view.threads().into_iter().filter(|id| id.pid == pid) {
            let report = self.view.stop_thread(id);
            self.queue_stop(&report);
        }
        reply("OK")
    }

    /// gdb shows no reason for these failures, so the node's terminal does.
    fn begin(&mut self, outcome: Result<Pid, Error>) -> Result<Pid, Refusal> {
        self.selected = None;
        Ok(outcome.inspect_err(|error| log::warn!("{error}"))?)
    }

    /// The process with this number on the wire, or else the selected one.
    pub(super) fn process_named(&mut self, pid: Option<u64>) -> Result<Pid, Refusal> {
        match pid {
            Some(pid) => Ok(self.debuggee().process(wire_pid(pid)?)?.pid()),
            None => self.pid(),
        }
    }

    pub(super) fn detach(&mut self, pid: Option<u64>) -> Answer {
        let pid = self.process_named(pid)?;
        log::warn!(target: crate::PLAIN, "Detaching from process {pid}");
        self.debuggee().detach(pid);
        self.forget(pid);
        reply("OK")
    }

    /// lldb waits to hear of the end, and gdb takes any reply to `k` for noise.
    pub(super) fn kill(&mut self, pid: Option<u64>) -> Answer {
        let (is_named, pid) = (pid.is_some(), self.process_named(pid)?);
        self.debuggee().kill(pid);
        self.forget(pid);
        Ok(match self.client() {
            _ if is_named => Some("OK".into()),
            Client::Lldb => Some(self.exit_reply(pid, Exit::Killed(Signal::KILL)).into()),
            Client::Gdb => None,
        })
    }

    fn forget(&mut self, pid: Pid) {
        self.selected.take_if(|id| id.pid == pid);
        self.view.forget(pid);
        self.drop_queued_stops(pid);
    }
}

fn wire_pid(pid: u64) -> Result<Pid, Refusal> {
    let pid = pid.try_into().ok().filter(|pid| *pid > 0);
    pid.map(Pid).ok_or(Refusal::NoThread)
}
