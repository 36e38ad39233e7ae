//! The processes being debugged: their threads and waves, breakpoints, stepping and events.
//!
//! Run control is all-stop. [`Debuggee::resume`] starts a plan; [`Debuggee::poll`] moves it along
//! and, at an event, stops everything. Events that come together stay pending, and later resumes
//! report them before anything runs, so none is lost.

mod breakpoints;
mod calls;
mod causes;
mod checks;
mod children;
mod code;
mod code_targets;
mod condition;
mod control;
mod cores;
mod describe;
mod dormant;
mod findings;
mod hip_errors;
mod host_events;
mod image;
mod kernel_events;
mod notices;
mod options;
mod places;
mod planter;
mod process;
mod recordings;
mod reporting;
mod scheduler;
mod settings;
mod sites;
mod stops;
#[cfg(test)]
mod tests;
mod thread;
mod travel;
mod tree;
mod unattended;
mod variable_watches;
mod watches;
mod wave_events;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use wavestub_arch::Target;

pub use condition::{Condition, Verdict};
pub use hip_errors::OnHipError;
pub use kernel_events::FirstOfDispatch;
pub use options::Options;
pub use places::{Autostep, SourceBreakpoint};
use process::Origin;
pub use process::Process;
pub use settings::Settings;
pub use thread::{Action, Order, Plan, Reason, Stop, Thread, ThreadId, Threads};
pub use tree::Tree;
pub use variable_watches::WatchedVariable;
pub use watches::WatchTarget;

use crate::gpu;
use crate::host::{Avx512Register, Exit, HostError, Launch, Pid, Signal, Signals, Tracee};
use crate::linux::undo::{self, Key};
use crate::replay;
use travel::Progress;

/// Why a request could not be carried out. The debuggee is unharmed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Gpu(#[from] gpu::Error),
    #[error("this process has no GPU that can be debugged")]
    NoGpu,
    #[error("a core file cannot be run or changed")]
    Dumped,
    #[error("a wave has no signal handlers, so it cannot be given {0}: nothing was resumed")]
    SignalForWave(Signal),
    #[error(transparent)]
    Replay(#[from] replay::Error),
    #[error("the past cannot be changed: go forward to the present first")]
    InThePast,
    #[error(
        "a variable that is in no memory can be watched only in a wave's past: to run on, delete the watchpoint, or in gdb `set can-use-hw-watchpoints 0` and watch it again"
    )]
    VariableWatch,
    #[error("only waves can go backward, and this is a host thread")]
    HostHistory,
    #[error("waves can go backward only in all-stop mode")]
    NonStopHistory,
}

/// What ended a [`Debuggee::sleep`].
#[derive(Default)]
pub struct Wakeup {
    /// Which of the caller's descriptors are ready.
    pub ready: Vec<bool>,
    /// A signal that is to end the daemon. SIGKILL stands for the death of its guardian.
    pub signal: Option<Signal>,
}

/// Every process that the daemon debugs.
pub struct Debuggee {
    signals: Signals,
    longest_sleep: Option<Duration>,
    processes: BTreeMap<Pid, Process>,
    /// Processes that stay stopped, unseen, while a client debugs another of their job.
    held: Vec<Process>,
    /// What the command line chose.
    flags: Options,
    /// What each process starts with.
    options: Options,
    children: children::Children,
    running: bool,
    /// The process that moves in its history, and the plan for when it reaches the present.
    travelling: Option<(Pid, Plan)>,
    interrupted: bool,
}

impl Debuggee {
    pub fn new(flags: Options) -> Result<Self, Error> {
        Ok(Self::with(Signals::open()?, None, flags))
    }

    /// For use inside another program, whose other threads may take a child's signal.
    pub fn embedded() -> Result<Self, Error> {
        Ok(Self::with(
            Signals::of_children()?,
            Some(Duration::from_millis(10)),
            Options::default(),
        ))
    }

    fn with(signals: Signals, longest_sleep: Option<Duration>, flags: Options) -> Self {
        Self {
            signals,
            longest_sleep,
            processes: BTreeMap::new(),
            held: Vec::new(),
            flags,
            options: flags,
            children: Default::default(),
            running: false,
            travelling: None,
            interrupted: false,
        }
    }

    /// Starts a program, stopped before its first instruction.
    pub fn launch(&mut self, launch: &Launch, settings: Settings) -> Result<Pid, Error> {
        let origin = if launch.outlives_daemon {
            Origin::Supervised
        } else {
            Origin::Launched
        };
        let pid = self.add(Process::live(
            Tracee::launch(launch)?,
            origin,
            settings,
            self.options,
        ));
        self.children.add(pid);
        if launch.outlives_daemon {
            self.children.supervise(pid);
        }
        Ok(pid)
    }

    /// How the program has ended that was launched to outlive the daemon, which stands in for it.
    pub fn supervised_exit(&self) -> Option<Exit> {
        self.children.supervised_exit()
    }

    /// From now on, a signal that asks for an end is for the daemon and not for that program.
    pub fn keep_signals(&mut self) {
        self.children.passes_all = false;
    }

    /// Stops a running process and its waves.
    pub fn attach(&mut self, pid: Pid, settings: Settings) -> Result<Pid, Error> {
        let process = Process::live(
            Tracee::attach(pid)?,
            Origin::Attached,
            settings,
            self.options,
        );
        self.children.reclaim(process.host().threads());
        Ok(self.add(process))
    }

    /// Opens the core files of one process. `program` helps where they do not name it.
    pub fn open_cores(&mut self, paths: &[PathBuf], program: Option<&Path>) -> Result<Pid, Error> {
        Ok(self.add(Process::dumped(paths, program, self.options.replay)?))
    }

    /// Makes these the options of the processes that come later.
    pub fn keep_options(&mut self, options: Options) {
        self.options = options;
    }

    fn add(&mut self, process: Process) -> Pid {
        let pid = process.pid();
        self.processes.insert(pid, process);
        pid
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    pub fn processes_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        self.processes.values_mut()
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.processes.keys().copied().collect()
    }

    /// The targets of the node's GPUs, which are known before any program starts, or a core's.
    pub fn targets(&self) -> Vec<&'static Target> {
        self.processes()
            .find(|process| process.is_dumped())
            .map_or_else(gpu::node_targets, Process::targets)
    }

    /// Whether this processor has AVX-512, or that of a core had.
    pub fn has_avx512(&self) -> bool {
        let Some(host) = self
            .processes()
            .find(|it| it.is_dumped())
            .map(Process::host)
        else {
            return is_x86_feature_detected!("avx512f");
        };
        let area = host.threads().first().and_then(|tid| host.xsave(*tid).ok());
        area.is_some_and(|area| {
            Avx512Register::nth(0)
                .and_then(|it| it.read(&area))
                .is_some()
        })
    }

    pub fn process(&self, pid: Pid) -> Result<&Process, Error> {
        Ok(self.processes.get(&pid).ok_or(HostError::NoProcess(pid))?)
    }

    pub fn process_mut(&mut self, pid: Pid) -> Result<&mut Process, Error> {
        Ok(self
            .processes
            .get_mut(&pid)
            .ok_or(HostError::NoProcess(pid))?)
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    /// Starts a plan. Call [`Self::poll`] before sleeping: an event may be pending already.
    pub fn resume(&mut self, plan: &Plan) -> Result<(), Error> {
        let mut in_past = self
            .processes
            .values_mut()
            .filter_map(|it| it.set_out_forward(plan).then(|| it.pid()));
        self.travelling = in_past.next().map(|pid| (pid, plan.clone()));
        if self.travelling.is_none() && self.processes().any(Process::watches_variables) {
            return Err(Error::VariableWatch);
        }
        for process in self
            .processes
            .values_mut()
            .filter(|_| self.travelling.is_none())
        {
            process.start(plan)?;
        }
        self.running = true;
        Ok(())
    }

    /// Like [`Self::resume`], but takes a wave back in its history.
    pub fn reverse(&mut self, id: ThreadId, steps: bool) -> Result<(), Error> {
        self.process_mut(id.pid)?
            .set_out_backward(id.thread, steps)?;
        (self.travelling, self.running) = (Some((id.pid, Plan::default())), true);
        Ok(())
    }

    /// Does a slice of a journey through a history, and lets the plan take over at its end.
    fn travel(&mut self, pid: Pid, plan: Plan) -> Option<Stop> {
        let process = self.processes.get_mut(&pid)?;
        let interruption = std::mem::take(&mut self.interrupted)
            .then(|| process.end_journey())
            .flatten();
        let stop = match interruption.map_or_else(|| process.travel_on(), Progress::Stopped) {
            Progress::Working => {
                self.travelling = Some((pid, plan));
                return None;
            }
            Progress::Stopped(stop) => stop,
            Progress::Present => {
                let id = process.id(process.traveller());
                let reason = match process.is_dumped() {
                    true => Reason::EdgeOfHistory(replay::Direction::Forward),
                    false => Reason::Caught(self.resume(&plan).err()?.to_string()),
                };
                Stop { id, reason }
            }
        };
        self.running = false;
        Some(stop)
    }

    /// Makes the next [`Self::poll`] of a running plan stop everything. If every thread that ran
    /// has a stop of its own, the interrupt is kept for the next plan.
    pub fn interrupt(&mut self) {
        self.interrupted = true;
    }

    /// Does one round of waiting work. When it gives a stop, nothing is running.
    pub fn poll(&mut self) -> Option<Stop> {
        if !self.running {
            return None;
        }
        if let Some((pid, plan)) = self.travelling.take() {
            return self
                .travel(pid, plan)
                .or_else(|| self.travelling.is_none().then(|| self.poll())?);
        }
        let is_asked = self.interrupted;
        let mut stopping = is_asked;
        for process in self.processes.values_mut() {
            stopping |= process.advance();
        }
        if !stopping {
            return None;
        }
        self.halt();
        // An interrupt goes first, or a client that passes over events would never see it.
        let stop = self
            .processes()
            .filter(|_| is_asked)
            .find_map(Process::interruption);
        let stop = stop.or_else(|| self.processes.values_mut().find_map(Process::take_stop));
        let stop = stop.or_else(|| {
            let first = self.processes().next()?;
            let (id, reason) = (first.id(first.main_thread()), Reason::Interrupted);
            Some(Stop { id, reason })
        })?;
        self.interrupted = is_asked && stop.reason != Reason::Interrupted;
        Some(self.settle(stop))
    }

    /// For a caller that takes any stop as the answer to its interrupt.
    pub fn withdraw_interrupt(&mut self) {
        self.interrupted = false;
    }

    /// Takes the pending stop of one thread, while nothing is running.
    pub fn take_stop_of(&mut self, id: ThreadId) -> Option<Stop> {
        let stop = self.processes.get_mut(&id.pid)?.take_stop_of(id.thread)?;
        Some(self.settle(stop))
    }

    /// Adds or drops the process that a stop tells of.
    fn settle(&mut self, stop: Stop) -> Stop {
        match stop.reason {
            Reason::Exited(exit) => {
                self.processes.remove(&stop.id.pid);
                self.children.note_end(stop.id.pid, exit);
            }
            Reason::Forked(fork) => {
                let parent = self.processes.get_mut(&stop.id.pid);
                if let Some(child) = parent.and_then(|parent| parent.adopt(fork)) {
                    self.add(child);
                }
            }
            _ => {}
        }
        stop
    }

    /// Stops everything. Events stay pending.
    pub fn halt(&mut self) {
        match self.travelling.take() {
            Some((pid, _)) => drop(self.processes.get_mut(&pid).and_then(Process::end_journey)),
            None => self.processes.values_mut().for_each(Process::halt),
        }
        (self.running, self.interrupted) = (false, false);
    }

    /// Sleeps until there may be work for [`Self::poll`], or one of `also` is ready.
    pub fn sleep(&mut self, also: &[PollFd]) -> Wakeup {
        self.sleep_until(
            also,
            self.longest_sleep.map(|longest| Instant::now() + longest),
        )
    }

    fn sleep_until(&mut self, also: &[PollFd], latest: Option<Instant>) -> Wakeup {
        let running = || self.processes().filter(|_| self.running);
        let timeout = running()
            .filter_map(Process::next_work)
            .chain(latest)
            .chain(self.travelling.as_ref().map(|_| Instant::now()))
            .chain(self.children.next_due())
            .min()
            .map(|at| {
                let left = at.saturating_duration_since(Instant::now());
                left.as_micros()
                    .div_ceil(1000)
                    .try_into()
                    .unwrap_or(u16::MAX)
            });
        let notifiers = running().filter_map(|process| process.gpu().ok()?.notifier());
        let ours = [self.signals.as_fd()].into_iter().chain(notifiers);
        let ours = ours.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let mut descriptors: Vec<_> = also.iter().cloned().chain(ours).collect();
        // An interrupted wait is only an early wake-up.
        let _ = poll(&mut descriptors, PollTimeout::from(timeout));
        let ready = |index: usize| descriptors[index].any() == Some(true);
        let has_signals = ready(also.len());
        let ready = (0..also.len()).map(ready).collect();
        let mut sent = std::iter::from_fn(|| has_signals.then(|| self.signals.next())?);
        let signal = sent.find_map(|sent| self.children.on_signal(sent));
        if signal.is_some() {
            self.halt();
            for Process { host, calls, .. } in self.processes.values_mut() {
                host.control(|tracee| calls.take_back_writes(tracee));
            }
        }
        self.children.tend_released();
        self.children.pass_signals(|pid, sent| {
            self.processes
                .get(&pid)
                .is_some_and(|it| it.received.has(sent))
        });
        Wakeup { ready, signal }
    }

    /// Text for the user that has come up since the last call.
    pub fn take_notices(&mut self) -> Vec<String> {
        self.processes
            .values_mut()
            .flat_map(|process| process.notices.take())
            .collect()
    }

    /// Writes that text to the daemon's log instead, for when no packet can carry it.
    pub fn log_notices(&mut self) {
        self.processes
            .values_mut()
            .for_each(|process| process.notices.log());
    }

    /// The client has gone: nothing that it asked for may trouble a program or the next client.
    pub fn forget_client(&mut self) {
        self.halt();
        self.options = self.options.without_client(self.flags);
        for process in self.processes.values_mut() {
            process.forget_client(self.flags);
        }
    }

    /// Lets a process run on by itself, with nothing of ours left in it.
    pub fn detach(&mut self, pid: Pid) {
        self.halt();
        if let Some(mut process) = self.processes.remove(&pid) {
            self.children.release(process.detach());
            // One whose first thread had ended stays ours to collect, even if it is no child.
            self.children.release([pid.leader()]);
            self.children.tend_released();
            undo::erase(pid.0, Key::Traced);
        }
        let mut left = undo::keys(pid.0);
        // A vfork's two sides have their breakpoints in common.
        left.retain(|key| *key != Key::Child && self.processes.is_empty());
        debug_assert_eq!(left, [], "the detach has not undone these");
    }

    /// Lets the processes run on that [`Tree::single_out`] has held.
    pub fn release_held(&mut self) {
        for process in std::mem::take(&mut self.held) {
            let pid = self.add(process);
            self.detach(pid);
        }
    }

    /// Whether a program that we started runs on by itself. A launcher that saw the daemon end
    /// would take the job for finished, and kill it.
    pub fn has_released_child(&mut self) -> bool {
        self.children.tend_released()
    }

    /// Kills a process and waits for its end.
    pub fn kill(&mut self, pid: Pid) {
        if let Some(mut process) = self.processes.remove(&pid) {
            process.kill();
            self.children.note_end(pid, Exit::Killed(Signal::KILL));
        }
        self.halt();
    }
}

/// Whatever ends the daemon, a panic included, a job runs on, unless it was launched for a client.
impl Drop for Debuggee {
    fn drop(&mut self) {
        self.release_held();
        while let Some((&pid, process)) = self.processes.first_key_value() {
            if process.outlives_daemon() {
                self.detach(pid);
            } else {
                self.kill(pid);
            }
        }
    }
}
