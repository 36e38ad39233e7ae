//! A traced process: what each thread is meant to be doing, and making it so.
//!
//! Callers state intents with [`Tracee::resume`] and read [`HostEvent`]s. Stops that only serve
//! ptrace's own bookkeeping never reach them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::breakpoints::Breakpoints;
use super::debug_registers::DebugRegisters;
use super::ptrace::{self, Restart};
use super::registers::{self, slot};
use super::{
    Avx512Register, Exit, Fork, HostError, HostRegisters, Launch, Pid, SavedRegisters, Signal, Tid,
    Watch, failed_to, hardware_breakpoints, inject, procfs,
};
use crate::linux::ProcessMemory;
use crate::linux::undo::{self, Change, Key};

/// How long a thread may take to stop.
pub(super) const STOP_LIMIT: Duration = Duration::from_secs(10);
/// The same for one in an uninterruptible sleep, which may never end. It can be left there: it will
/// stop before it runs any more of the program.
const SLEEP_LIMIT: Duration = Duration::from_millis(250);
/// How long nothing else is done while a thread runs one instruction.
const STEP_LIMIT: Duration = Duration::from_millis(2);

/// How a thread is to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motion {
    Continue,
    Step,
}

/// Something that happened in the process. The thread named stays stopped until it is resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostEvent {
    /// The thread's pc is back on the breakpoint.
    Breakpoint(Tid, u64),
    Watch(Tid, Watch),
    Stepped(Tid),
    Signal(Tid, Signal),
    ThreadCreated(Tid),
    ThreadExited(Tid, Exit),
    /// The child stays stopped until it is adopted or disowned.
    Forked(Tid, Fork),
    /// The thread's vfork child has left its memory.
    VforkDone(Tid),
    SystemCall(Tid, SystemCall),
    /// The process runs a new program, in its leader alone, with no breakpoints or watchpoints.
    Exec,
    Exited(Exit),
}

/// The entry to a system call, or the return from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: u64,
    pub is_entry: bool,
}

/// The things that are events only on request.
#[derive(Clone, Debug, Default)]
pub struct Catches {
    pub forks: bool,
    pub vforks: bool,
    /// Whether the children that are not caught stay traced: see [`Tracee::take_descendants`].
    pub descendants: bool,
    /// The numbers of system calls; an empty set stands for all.
    pub system_calls: Option<BTreeSet<u64>>,
}

impl Catches {
    pub(super) fn has_system_call(&self, number: u64) -> bool {
        (self.system_calls.as_ref()).is_some_and(|all| all.is_empty() || all.contains(&number))
    }
}

#[derive(Default)]
pub(super) struct Thread {
    /// Whether the kernel has it, as opposed to its being in a ptrace stop.
    pub running: bool,
    /// Past its last stop: it can only be reaped.
    pub exiting: bool,
    pub intent: Option<Motion>,
    /// To deliver when it next runs.
    pub signal: Option<Signal>,
    /// Whether its stop is that of a signal.
    pub at_signal: bool,
    /// The signals that we have sent it, and that are no news.
    pub sent: BTreeSet<Signal>,
    /// A breakpoint that it has hit and is to run past.
    pub passing: Option<u64>,
    pub watches: DebugRegisters,
    /// Between the stop at a system call's entry and the one at its return.
    pub in_call: bool,
    /// Its step goes through a system call, and ends at that call's return.
    pub steps_call: bool,
    /// The exec call at whose return it stands. A client that catches it hears of the exec first.
    pub unreported_return: Option<u64>,
    /// It cannot be stopped before its adopted vfork child has execed or ended.
    pub awaits_child: bool,
    /// It has been asked to stop, and is no longer waited for.
    pub is_stuck: bool,
    /// Whether the undo log says that it may trap with no breakpoint.
    pub has_traps: bool,
}

/// A thread that must run alone, because breakpoints are out of memory for its sake.
#[derive(Clone, Copy)]
pub(super) enum Exclusive {
    StepOver(Tid, u64),
    /// Its vfork child runs untraced in the same memory.
    Vfork(Tid),
}

/// A process under ptrace.
pub struct Tracee {
    pub(super) pid: Pid,
    pub(super) memory: ProcessMemory,
    pub(super) threads: BTreeMap<Tid, Thread>,
    /// The thread whose state changed last.
    pub(super) last_changed: Tid,
    pub(super) breakpoints: Breakpoints,
    pub(super) watches: DebugRegisters,
    pub(super) exclusive: Option<Exclusive>,
    /// Steps over breakpoints, counted for [`Self::move_to_debug_register`].
    pub(super) steps_over: u32,
    /// Parents and children of vforks that wait for their turn to run alone.
    pub(super) vforks: Vec<(Tid, Tid)>,
    /// Caught children that nobody has adopted yet, with their parents.
    pub(super) children: Vec<(Tid, Fork)>,
    /// Children that run on, still traced, and that nobody has taken yet.
    pub(super) descendants: Vec<Pid>,
    /// Whether it is being taken over from [`super::Descendants`], which may have met its new
    /// threads and children already.
    pub(super) is_joining: bool,
    pub catches: Catches,
    pub(super) events: Vec<HostEvent>,
    /// Whether we are waiting for every thread to stop.
    pub(super) pausing: bool,
    /// Whether a stop signal holds the process until SIGCONT, as it would with no debugger.
    pub job_control: bool,
}

impl Tracee {
    /// Starts a program, stopped before its first instruction.
    pub fn launch(launch: &Launch) -> Result<Self, HostError> {
        let mut tracee = Self::new(launch.start()?)?;
        tracee
            .threads
            .insert(tracee.pid.leader(), Thread::default());
        Ok(tracee)
    }

    pub(super) fn new(pid: Pid) -> Result<Self, HostError> {
        Ok(Self {
            pid,
            memory: open_memory(pid.leader())?,
            threads: BTreeMap::new(),
            last_changed: pid.leader(),
            breakpoints: Breakpoints::new(pid),
            watches: DebugRegisters::default(),
            exclusive: None,
            steps_over: 0,
            vforks: Vec::new(),
            children: Vec::new(),
            descendants: Vec::new(),
            is_joining: false,
            catches: Catches::default(),
            events: Vec::new(),
            pausing: false,
            job_control: false,
        })
    }

    /// Sets a thread moving at the next [`Self::poll`].
    pub fn resume(&mut self, tid: Tid, motion: Motion) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.intent = Some(motion);
        }
    }

    /// Delivers `signal` when the thread next runs.
    pub fn deliver(&mut self, tid: Tid, signal: Signal) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.signal = Some(signal);
        }
    }

    /// Makes the thread run the instruction under the breakpoint that it has just hit.
    pub fn pass_breakpoint(&mut self, tid: Tid, address: u64) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.passing = Some(address);
        }
    }

    /// Carries out the intents and returns what has happened, without waiting.
    pub fn poll(&mut self) -> Vec<HostEvent> {
        self.reap();
        // The caller sees events before anything more is set running.
        if self.events.is_empty() {
            let stepped = self.drive();
            self.await_steps(&stepped);
        }
        std::mem::take(&mut self.events)
    }

    /// Collects steps' traps before any other work. One that we leave uncollected by our death
    /// kills the job.
    fn await_steps(&mut self, stepped: &[Tid]) {
        let (deadline, mut has_waited) = (Instant::now() + STEP_LIMIT, false);
        while (stepped.iter()).any(|tid| self.threads.get(tid).is_some_and(|it| it.running))
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            ptrace::await_child(left);
            self.reap();
            has_waited = true;
        }
        // The wait has taken the signal that was to wake our caller for its next poll.
        if has_waited && self.events.is_empty() {
            ptrace::signal_thread(Tid(nix::unistd::gettid().as_raw()), Signal(libc::SIGCHLD));
        }
    }

    /// Stops every thread and forgets the intents. The next [`Self::poll`] gives what happened.
    pub fn halt(&mut self) {
        self.pause();
        self.move_back_to_memory();
        for thread in self.threads.values_mut() {
            thread.intent = None;
        }
    }

    /// Stops every thread, and keeps the intents.
    pub(super) fn pause(&mut self) {
        let start = Instant::now();
        self.pausing = true;
        loop {
            let (waited, child_is_held) = (start.elapsed(), self.breakpoints.is_shared());
            let mut is_done = true;
            for (&tid, thread) in &mut self.threads {
                if !thread.running
                    || thread.exiting
                    || thread.is_stuck
                    || (thread.awaits_child && child_is_held)
                {
                    continue;
                }
                ptrace::unless_killed(ptrace::interrupt(tid));
                thread.is_stuck = waited > STOP_LIMIT
                    || (waited > SLEEP_LIMIT && procfs::state(tid) == Some('D'));
                is_done &= thread.is_stuck;
            }
            if is_done {
                break;
            }
            if !self.reap() {
                ptrace::await_child(Duration::from_millis(100));
                self.reap();
            }
        }
        self.pausing = false;
        if let Some(Exclusive::StepOver(..)) = self.exclusive {
            self.end_exclusive();
        }
    }

    /// Restarts the threads that are to move. Returns those that run a single instruction.
    fn drive(&mut self) -> Vec<Tid> {
        let mut stepped = Vec::new();
        if self.exclusive.is_none() {
            self.begin_exclusive();
        }
        for (&tid, thread) in &mut self.threads {
            let how = match (thread.intent, self.exclusive) {
                _ if thread.running => continue,
                (None, _) => continue,
                (_, Some(Exclusive::StepOver(alone, _) | Exclusive::Vfork(alone)))
                    if alone != tid =>
                {
                    continue;
                }
                (Some(Motion::Step), _) | (_, Some(Exclusive::StepOver(..))) => Restart::Step,
                _ if self.catches.system_calls.is_some() => Restart::ToSystemCall,
                (Some(Motion::Continue), _) => Restart::Continue,
            };
            if let Some(number) = thread.unreported_return.take()
                && matches!(how, Restart::ToSystemCall)
                && self.catches.has_system_call(number)
            {
                let call = SystemCall {
                    number,
                    is_entry: false,
                };
                thread.intent = None;
                self.events.push(HostEvent::SystemCall(tid, call));
                continue;
            }
            // A step's SIGTRAP would kill the job if we died during the call, which can be long.
            thread.steps_call = thread.intent == Some(Motion::Step)
                && thread.signal.is_none()
                && !thread.in_call
                && inject::is_before_system_call(tid, &self.memory);
            let how = match thread.steps_call {
                true => Restart::ToSystemCall,
                false => how,
            };
            thread.in_call &= matches!(how, Restart::ToSystemCall);
            let may_trap =
                matches!(how, Restart::Step) || self.watches != DebugRegisters::default();
            if may_trap {
                thread.record_traps(self.pid, tid, true);
            }
            if thread.watches != self.watches {
                if let Err(error) = self.watches.apply(tid) {
                    log::warn!("cannot set the watchpoints of thread {tid}: {error}");
                }
                thread.watches = self.watches.clone();
            }
            ptrace::unless_killed(ptrace::restart(tid, how, thread.take_signal(tid)));
            thread.running = true;
            thread.record_traps(self.pid, tid, may_trap);
            stepped.extend(matches!(how, Restart::Step).then_some(tid));
        }
        stepped
    }

    fn begin_exclusive(&mut self) {
        let resumed = |tid: &Tid| self.threads.get(tid).is_some_and(|t| t.intent.is_some());
        if let Some(index) = self.vforks.iter().position(|(parent, _)| resumed(parent)) {
            let (parent, child) = self.vforks.remove(index);
            if !self.breakpoints.addresses().is_empty() {
                self.pause();
                self.move_back_to_memory();
                self.exclusive = Some(Exclusive::Vfork(parent));
            }
            return self.release_child(child);
        }
        if let Some((tid, address)) = self.next_step_over() {
            self.pause();
            if self.move_to_debug_register(address) {
                return self.begin_exclusive();
            }
            if self.threads.get(&tid).is_some_and(|thread| !thread.exiting) {
                self.breakpoints.lift(&self.memory, address);
                self.exclusive = Some(Exclusive::StepOver(tid, address));
            }
        }
    }

    /// The first thread that has to be stepped past a breakpoint.
    fn next_step_over(&mut self) -> Option<(Tid, u64)> {
        self.threads.iter_mut().find_map(|(tid, thread)| {
            let address = thread.passing.filter(|_| thread.intent.is_some())?;
            let general = registers::read_general(*tid).ok()?;
            if general[slot::RIP] != address || !self.breakpoints.contains(address) {
                thread.passing = None;
            } else if self.watches.has_breakpoint(address) {
                hardware_breakpoints::let_through(*tid, general);
                thread.passing = None;
            }
            Some((*tid, thread.passing?))
        })
    }

    pub(super) fn end_exclusive(&mut self) {
        let lifted = match self.exclusive.take() {
            Some(Exclusive::StepOver(_, address)) => vec![address],
            Some(Exclusive::Vfork(_)) => self.breakpoints.addresses(),
            None => Vec::new(),
        };
        for address in lifted {
            self.breakpoints.replant(&self.memory, address);
        }
    }

    /// The registers that [`HostRegisters`] lacks come from `others`, or else stay as they are.
    pub fn set_registers(
        &mut self,
        tid: Tid,
        registers: &HostRegisters,
        others: Option<&SavedRegisters>,
    ) -> Result<(), HostError> {
        registers
            .write(tid, others)
            .map_err(failed_to("write registers"))
    }

    pub fn set_avx512(
        &mut self,
        tid: Tid,
        register: Avx512Register,
        value: &[u8],
    ) -> Result<(), HostError> {
        let written = registers::read_float(tid).and_then(|mut area| {
            register
                .write(&mut area, value)
                .ok_or(std::io::ErrorKind::Unsupported)?;
            registers::write_float(tid, area)
        });
        written.map_err(failed_to("write registers"))
    }

    pub fn save_registers(&self, tid: Tid) -> Result<SavedRegisters, HostError> {
        SavedRegisters::read(tid).map_err(|_| HostError::NotStopped(tid))
    }

    pub fn restore_registers(&mut self, tid: Tid, saved: &SavedRegisters) -> Result<(), HostError> {
        saved.write(tid).map_err(failed_to("write registers"))
    }

    /// The process that sent the signal that the thread is stopped at, or 0 for the kernel.
    pub fn sender(&self, tid: Tid) -> Option<i32> {
        Some(ptrace::signal_origin(tid)?.sender)
    }

    /// Writes a part of the `siginfo_t` of the signal that the thread is stopped at.
    pub fn set_siginfo(&mut self, tid: Tid, offset: u64, bytes: &[u8]) -> Result<(), HostError> {
        let mut info = ptrace::siginfo(tid).map_err(|_| HostError::NotStopped(tid))?;
        let part = info
            .get_mut(offset as usize..)
            .and_then(|it| it.get_mut(..bytes.len()));
        part.ok_or(HostError::Memory(offset))?
            .copy_from_slice(bytes);
        ptrace::set_siginfo(tid, info).map_err(failed_to("write the signal's information"))
    }

    /// Writes memory. Breakpoints in it stay, over the new bytes.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), HostError> {
        let mut bytes = bytes.to_vec();
        self.breakpoints.preserve(address, &mut bytes);
        self.memory
            .write(address, &bytes)
            .map_err(|_| HostError::Memory(address))
    }

    pub fn insert_breakpoint(&mut self, address: u64) -> Result<(), HostError> {
        if self.watches.has_breakpoint(address) {
            return Ok(());
        }
        self.breakpoints.insert(&self.memory, address)
    }

    pub fn remove_breakpoint(&mut self, address: u64) {
        // A running thread might have hit it unseen, and its trap would then look like its own.
        self.pause();
        self.move_back_to_memory();
        self.breakpoints.remove(&self.memory, address);
    }

    /// Watches memory in every thread, from its next resume.
    pub fn insert_watch(&mut self, watch: Watch) -> Result<(), HostError> {
        self.watches.insert(watch)
    }

    pub fn remove_watch(&mut self, watch: Watch) {
        self.watches.remove(watch);
    }
}

impl Thread {
    pub fn running() -> Self {
        Self {
            running: true,
            ..Self::default()
        }
    }

    /// Has the undo log say whether it may trap with no breakpoint: by a step or a debug register.
    pub fn record_traps(&mut self, pid: Pid, tid: Tid, has_traps: bool) {
        match (std::mem::replace(&mut self.has_traps, has_traps), has_traps) {
            (false, true) => undo::record(pid.0, Change::Traps(tid.0)),
            (true, false) => undo::erase(pid.0, Key::Traps(tid.0)),
            _ => {}
        }
    }

    /// The signal to restart with. ptrace ignores one at any stop but a signal's, so there it is
    /// sent, and passed on when it comes.
    pub fn take_signal(&mut self, tid: Tid) -> Option<Signal> {
        let signal = self.signal.take()?;
        if !self.at_signal {
            ptrace::signal_thread(tid, signal);
            self.sent.insert(signal);
        }
        self.at_signal.then_some(signal)
    }
}

pub(super) fn open_memory(tid: Tid) -> Result<ProcessMemory, HostError> {
    ProcessMemory::open(nix::unistd::Pid::from_raw(tid.0))
        .map_err(failed_to("open the process's memory"))
}
