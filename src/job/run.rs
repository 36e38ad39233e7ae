//! Runs a program with no client, and reports the first fault of each of its processes.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags};

use super::control_socket::ControlSocket;
use super::hangs::Watchdog;
use super::{Checking, Outcome, Reporter};
use crate::debuggee::{Autostep, Debuggee, Error, Options, Process, Reason, Settings, Stop, Tree};
use crate::host::{Exit, Launch, Pid, Placement, Signal, procfs, tracking};
use crate::link::{self, Allowed, Comm, Listener, Policy};
use crate::protocol::Defaults;
use crate::report::Report;
use crate::symbols::SourcePlace;

/// How long descendants get to end after the program, as the helpers of a launcher do.
const GRACE: Duration = Duration::from_millis(100);

/// What becomes of the processes below the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Children {
    Ignored,
    /// They are followed until the program ends.
    Followed,
    /// They are followed until the last has ended.
    Awaited,
}

/// A program, and what to do at its faults. The flags of `wavestub run` describe each field.
pub struct Run {
    pub command: Vec<OsString>,
    pub options: Options,
    pub autostep: Vec<SourcePlace>,
    pub children: Children,
    pub tracking: Option<tracking::Mode>,
    pub checking: Option<Checking>,
    pub hang_after: Option<Duration>,
    pub reporter: Reporter,
    /// A COMM that may take the rank.
    pub wait: Option<String>,
    pub allow: Vec<Allowed>,
}

/// Why the job is no longer just watched.
enum End {
    Exited(Exit),
    Held(Pid, Listener),
    /// The guardian has died, so nobody sees our status.
    Orphaned,
}

impl Run {
    /// Runs the program to its end, and ends as it did.
    pub fn execute(mut self) -> Outcome<ExitCode> {
        let mut debuggee = Debuggee::new(self.options)?;
        let mut launch = Launch {
            command: self.command.clone(),
            randomise: true,
            outlives_daemon: true,
            ..Launch::default()
        };
        if let Some(mode) = self.tracking {
            match tracking::environment(mode) {
                Ok(variables) => launch.tracking = variables,
                Err(error) => log::warn!("cannot load the recorder: {error}"),
            }
        }
        let root = debuggee.launch(&launch, Settings::default())?;
        self.prepare(debuggee.process_mut(root)?)?;
        let mut tree = Tree::new(debuggee, self.children != Children::Ignored);
        launch.outlives_daemon = false;
        let end = self.watch(&mut tree, root)?;
        let checking = self
            .checking
            .as_mut()
            .filter(|_| !matches!(end, End::Orphaned));
        let code = checking
            .and_then(|it| it.finish(&mut self.reporter, root))
            .map(ExitCode::from);
        Ok(match end {
            End::Exited(exit) => {
                drop(tree);
                code.unwrap_or_else(|| exit.imitate())
            }
            End::Held(pid, listener) => {
                serve(listener, &mut tree.single_out(pid), launch, pid, code)
            }
            End::Orphaned => ExitCode::FAILURE,
        })
    }

    /// Sets up a process, for its program and any that it execs.
    fn prepare(&self, process: &mut Process) -> Result<(), Error> {
        if let Some(checking) = &self.checking {
            process.check_with(checking.checker.clone());
        }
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

    fn watch(&mut self, tree: &mut Tree, root: Pid) -> Outcome<End> {
        let socket = ControlSocket::open();
        let socket = socket
            .inspect_err(|error| log::warn!("no snapshot can be taken: {error}"))
            .ok();
        let asker = (socket.as_ref()).map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN));
        let mut watchdog = self.hang_after.map(Watchdog::new);
        let (mut faulted, mut ended) = (Faulted::default(), None);
        loop {
            if let Some(stop) = tree.poll()? {
                let pid = stop.id.pid;
                match stop.reason {
                    Reason::Exited(exit) if pid == root => {
                        ended = Some((exit, Instant::now() + GRACE))
                    }
                    Reason::Exited(_) => faulted.forget(pid),
                    Reason::Started => self.prepare(tree.stop(pid)?)?,
                    Reason::Finding(_) if let Some(checking) = &mut self.checking => {
                        let counts = checking.on_finding(&mut self.reporter, tree.stop(pid)?);
                        if let Some(listener) = counts.then(|| self.listen(pid)).flatten() {
                            return Ok(End::Held(pid, listener));
                        }
                    }
                    Reason::Caught(_) if let Some(checking) = &mut self.checking => {
                        checking.find_leaks(&mut self.reporter, tree.stop(pid)?)
                    }
                    _ if stop.is_fatal() && faulted.is_news(&stop) => {
                        self.checking.iter_mut().for_each(Checking::on_fault);
                        self.reporter.record_fault(tree.stop(pid)?, &stop);
                        if let Some(listener) = self.listen(pid) {
                            return Ok(End::Held(pid, listener));
                        }
                    }
                    _ => {}
                }
                if let Some(signal) = stop.signal() {
                    tree.stop(pid)?.deliver(stop.id.thread, signal)?;
                }
                continue;
            }
            let deadline = ended
                .filter(|_| self.children != Children::Awaited)
                .map(|(_, at)| at);
            if let Some((exit, _)) = ended {
                if self.children == Children::Ignored || !tree.is_alive() {
                    return Ok(End::Exited(exit));
                } else if deadline.is_some_and(|at| at <= Instant::now()) {
                    if tree.pids().into_iter().any(procfs::uses_gpu) {
                        log::warn!(
                            "the program has ended, so its other processes go on unwatched: see --await-children"
                        );
                    }
                    return Ok(End::Exited(exit));
                }
            }
            self.checking
                .iter_mut()
                .for_each(|it| it.show_progress(tree));
            let style = self.reporter.style;
            if let Some((pid, family)) = watchdog
                .as_mut()
                .and_then(|it| it.look(tree, style.verbose))
            {
                self.reporter.write(pid, &family.render(style)?);
            }
            let latest = deadline
                .into_iter()
                .chain(watchdog.as_ref().map(|it| it.next_look))
                .min();
            let wakeup = tree.sleep(asker.as_slice(), latest);
            if wakeup.signal.is_some() {
                return Ok(ended.map_or(End::Orphaned, |(exit, _)| End::Exited(exit)));
            }
            if let Some(reader) = (socket.as_ref())
                .filter(|_| wakeup.ready[0])
                .and_then(ControlSocket::accept)
            {
                let pid = reader.pid.unwrap_or(root);
                let is_new = tree.debugged().all(|it| it.pid() != pid);
                // It may have ended since it was asked about.
                if let Ok(process) = tree.stop(pid) {
                    reader.send(&Report::of(process, None));
                    is_new.then(|| self.prepare(process)).transpose()?;
                }
            }
        }
    }

    /// Opens the socket of `--wait` for a process that has faulted.
    fn listen(&self, pid: Pid) -> Option<Listener> {
        let listen = |text| -> Outcome<Listener> {
            let comm =
                Comm::placed(text, &Placement::of(pid).or_own()).map_err(|it| it.to_string())?;
            Ok(comm.listen(&self.allow)?)
        };
        listen(self.wait.as_deref()?)
            .inspect_err(|error| log::warn!("{error}"))
            .ok()
    }
}

/// The faults that have been reported, whose echoes are no news.
#[derive(Default)]
struct Faulted {
    /// The runtime answers a GPU's fault with an abort.
    processes: HashSet<Pid>,
    /// A wrapper such as `timeout` ends by its child's signal.
    ancestors: HashSet<Pid>,
}

impl Faulted {
    fn is_news(&mut self, stop: &Stop) -> bool {
        let pid = stop.id.pid;
        let is_echo = self.ancestors.contains(&pid) && !procfs::uses_gpu(pid);
        self.ancestors
            .extend(std::iter::successors(procfs::parent(pid), |it| {
                procfs::parent(*it)
            }));
        self.processes.insert(pid) && !is_echo
    }

    fn forget(&mut self, pid: Pid) {
        self.processes.remove(&pid);
        self.ancestors.remove(&pid);
    }
}

/// Holds the job for a debugger, and ends as the job does, unless there is a `code` to end with.
fn serve(
    listener: Listener,
    debuggee: &mut Debuggee,
    launch: Launch,
    pid: Pid,
    code: Option<ExitCode>,
) -> ExitCode {
    debuggee.keep_signals();
    let defaults = Defaults {
        launch,
        ..Defaults::default()
    };
    let signal = link::serve(listener, debuggee, defaults, Policy::default());
    if let (None, Some(exit)) = (signal, debuggee.supervised_exit()) {
        return code.unwrap_or_else(|| exit.imitate());
    }
    if signal != Some(Signal::KILL) {
        debuggee.kill(pid);
    }
    code.unwrap_or_else(|| link::exit_code(signal))
}
