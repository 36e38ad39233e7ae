//! The daemon's one event loop, and what becomes of a job between its clients.

use std::process::ExitCode;

use super::lobby::{self, Lobby};
use super::{Listener, Stream};
use crate::debuggee::{Action, Debuggee, Order, Plan, Process, Reason, Threads};
use crate::host::{Pid, Signal};
use crate::protocol::{Channel, Defaults, Session};

/// What a job does when its client goes without a detach or a kill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OnLostClient {
    /// Run on, unless it is at a fatal fault
    Run,
    /// Stop, and wait for the next client
    Stop,
}

/// When the daemon ends, and what it does till then.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    /// To serve one client only.
    pub once: bool,
    /// To stay when no process is left.
    pub multi: bool,
    /// By default an attached job runs on, and a launched one stays as it is.
    pub on_lost_client: Option<OnLostClient>,
}

/// Why the daemon ends at once.
enum End {
    Signal(Signal),
    Asked,
}

/// Serves debuggers, one at a time, until there is nothing left to serve. Returns the signal that
/// cut it short.
pub fn serve(
    listener: Listener,
    debuggee: &mut Debuggee,
    mut defaults: Defaults,
    policy: Policy,
) -> Option<Signal> {
    let mut server = Server {
        policy: Policy {
            once: policy.once || matches!(listener, Listener::Stdio(_)),
            ..policy
        },
        lobby: Lobby::new(listener),
        running: Vec::new(),
    };
    let outcome = server.serve_all(debuggee, &mut defaults);
    drop(server);
    match outcome.and_then(|()| wind_up(debuggee)) {
        Err(End::Signal(signal)) => Some(signal),
        Err(End::Asked) | Ok(()) => None,
    }
}

/// Detaches from what is left, and waits for the programs that the daemon started.
fn wind_up(debuggee: &mut Debuggee) -> Result<(), End> {
    for pid in debuggee.pids() {
        debuggee.detach(pid);
    }
    debuggee.release_held();
    while debuggee.has_released_child() {
        debuggee
            .sleep(&[])
            .signal
            .map(End::Signal)
            .map_or(Ok(()), Err)?;
    }
    Ok(())
}

struct Server {
    lobby: Lobby,
    policy: Policy,
    /// The processes that run while there is no client.
    running: Vec<Pid>,
}

impl Server {
    fn serve_all(&mut self, debuggee: &mut Debuggee, defaults: &mut Defaults) -> Result<(), End> {
        self.lobby.listener.announce(true);
        while let Some((stream, channel)) = self.await_debugger(debuggee)? {
            let mut session = Session::new(channel, debuggee, defaults);
            self.converse(stream, &mut session)?;
            self.policy.multi |= session.is_extended();
            let was_running = session.is_running();
            drop(session);
            if self.policy.once || !self.has_work(debuggee) {
                break;
            }
            let runs = |process: &&Process| {
                let wanted = self.policy.on_lost_client.map(|it| it == OnLostClient::Run);
                let is_held = process.is_dumped() || process.current_stop().is_fatal();
                wanted.unwrap_or(process.was_attached() || was_running) && !is_held
            };
            self.running = debuggee
                .processes()
                .filter(runs)
                .map(Process::pid)
                .collect();
            self.lobby.listener.announce(false);
        }
        Ok(())
    }

    fn has_work(&self, debuggee: &Debuggee) -> bool {
        let can_come = !self.lobby.interests().is_empty();
        can_come && (self.policy.multi || debuggee.processes().next().is_some())
    }

    fn await_debugger(
        &mut self,
        debuggee: &mut Debuggee,
    ) -> Result<Option<(Stream, Channel)>, End> {
        loop {
            self.tend(debuggee);
            if !self.has_work(debuggee) {
                return Ok(None);
            }
            let wakeup = debuggee.sleep(&self.lobby.interests());
            wakeup.signal.map(End::Signal).map_or(Ok(()), Err)?;
            let mut debuggers = self.lobby.serve(&wakeup.ready, debuggee).into_iter();
            if let Some(first) = debuggers.next() {
                debuggers.for_each(lobby::turn_away);
                debuggee.halt();
                debuggee.processes_mut().for_each(Process::await_client);
                self.running.clear();
                return Ok(Some(first));
            }
        }
    }

    /// Keeps the unattended processes running, each until a fault that it would not survive. The
    /// others are watched too, since something may kill them.
    fn tend(&mut self, debuggee: &mut Debuggee) {
        while debuggee.processes().any(|process| !process.is_dumped()) {
            if !debuggee.is_running() {
                let running = debuggee
                    .processes_mut()
                    .filter(|it| self.running.contains(&it.pid()));
                running.for_each(Process::leave_unattended);
                let order = |pid: &Pid| Order {
                    threads: Threads::Process(*pid),
                    action: Action::Continue,
                };
                if let Err(error) = debuggee.resume(&Plan(self.running.iter().map(order).collect()))
                {
                    return log::warn!("{error}");
                }
            }
            let Some(stop) = debuggee.poll() else { return };
            let pid = stop.id.pid;
            if let Reason::Exited(exit) = stop.reason {
                log::warn!("process {pid} {exit}");
            } else if let Some(signal) = stop.signal().filter(|_| stop.is_fatal()) {
                log::warn!("process {pid} got {signal}, and waits for a debugger");
                debuggee
                    .process(pid)
                    .into_iter()
                    .for_each(Process::log_exception);
                self.running.retain(|other| *other != pid);
            } else if let (Some(signal), Ok(process)) = (stop.signal(), debuggee.process_mut(pid)) {
                process
                    .deliver(stop.id.thread, signal)
                    .unwrap_or_else(|error| log::warn!("{error}"));
            }
        }
    }

    /// Serves one debugger until it goes.
    fn converse(&mut self, mut stream: Stream, session: &mut Session) -> Result<(), End> {
        let lost = |error| {
            log::info!("lost the client: {error}");
            Ok(())
        };
        loop {
            session.advance();
            let had_output = !session.channel.output.is_empty();
            if let Err(error) = stream.flush(&mut session.channel) {
                return lost(error);
            }
            if session.wants_exit() {
                return Err(End::Asked);
            }
            if had_output && session.channel.output.is_empty() {
                continue;
            }
            let mut interests = vec![stream.interest(&session.channel)];
            interests.extend(self.lobby.interests());
            let wakeup = session.debuggee().sleep(&interests);
            wakeup.signal.map(End::Signal).map_or(Ok(()), Err)?;
            if wakeup.ready[0]
                && let Err(error) = stream.serve(&mut session.channel)
            {
                return lost(error);
            }
            let others = self.lobby.serve(&wakeup.ready[1..], session.debuggee());
            others.into_iter().for_each(lobby::turn_away);
        }
    }
}

/// The daemon's status, after the signal that ended it, if any.
pub fn exit_code(signal: Option<Signal>) -> ExitCode {
    signal.map_or(ExitCode::SUCCESS, |signal| {
        ExitCode::from(128 + signal.0 as u8)
    })
}
