//! The public interface, for tools.

mod error;
mod questions;
mod types;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use wavestub_arch::{AddressSpace, Register};

pub use error::{Error, ErrorKind};
use error::{error, gpu_error};
pub use types::{Agent, Dispatch, Event, Frame, Space, Variable, Wave};

use crate::debuggee::{
    self, Action, Debuggee, Order, Plan, Process, Reason, Settings, SourceBreakpoint, Stop, Thread,
    Threads, WatchTarget,
};
use crate::gpu::{Lane, WatchScope, WaveId};
use crate::host::{Access, Exit, Launch, Pid, Watch};

type Result<T> = std::result::Result<T, Error>;

/// One process, or a core file of one. Everything in it is stopped, except during
/// [`resume`](Self::resume) and [`step`](Self::step).
///
/// The driver takes requests only from the thread that attached, so this is not `Send`. That thread
/// keeps SIGCHLD blocked. On drop, an attached process runs on and a launched one is killed.
/// Warnings go to the [`log`] crate.
///
/// ```no_run
/// # fn main() -> Result<(), wavestub::Error> {
/// let debugger = wavestub::Debugger::attach(4321)?;
/// for wave in debugger.waves() {
///     println!("wave {} is in {:?} at {:?}", wave.id, wave.function, wave.line);
/// }
/// # Ok(()) }
/// ```
pub struct Debugger {
    debuggee: Debuggee,
    pid: Pid,
    /// The fault that the next resume hands to the program.
    fault: Option<Stop>,
}

impl Debugger {
    /// Starts a program with its arguments, stopped before its first instruction.
    pub fn launch(command: impl IntoIterator<Item: Into<OsString>>) -> Result<Self> {
        let launch = Launch {
            command: command.into_iter().map(Into::into).collect(),
            ..Launch::default()
        };
        Self::new(|debuggee| debuggee.launch(&launch, Settings::default()))
    }

    /// Stops a running process and its waves.
    pub fn attach(pid: u32) -> Result<Self> {
        let pid = Pid(pid
            .try_into()
            .map_err(|_| ErrorKind::NotFound.with("there is no such process"))?);
        Self::new(|debuggee| debuggee.attach(pid, Settings::default()))
    }

    /// Opens a core of wavestub's, or the runtime's `gpucore` with the host's core.
    pub fn open_core(paths: impl IntoIterator<Item: Into<PathBuf>>) -> Result<Self> {
        let paths: Vec<_> = paths.into_iter().map(Into::into).collect();
        Self::new(|debuggee| debuggee.open_cores(&paths, None))
    }

    fn new(
        begin: impl FnOnce(&mut Debuggee) -> std::result::Result<Pid, debuggee::Error>,
    ) -> Result<Self> {
        let mut debuggee = Debuggee::embedded().map_err(error)?;
        let pid = begin(&mut debuggee).map_err(error)?;
        let mut debugger = Self {
            debuggee,
            pid,
            fault: None,
        };
        debugger.process_mut()?.leave_unattended();
        Ok(debugger)
    }

    fn process(&self) -> Result<&Process> {
        self.debuggee.process(self.pid).map_err(error)
    }

    pub(crate) fn process_mut(&mut self) -> Result<&mut Process> {
        self.debuggee.process_mut(self.pid).map_err(error)
    }

    /// A register by its name, such as `s0`, `v0` or `exec`, in little-endian order. A vector
    /// register has four bytes for each lane.
    pub fn read_register(&self, wave: u64, name: &str) -> Result<Vec<u8>> {
        let gpu = self.process()?.gpu().map_err(error)?;
        gpu.read_register(WaveId(wave), register(name)?)
            .map_err(gpu_error)
    }

    /// Writes a whole register.
    pub fn write_register(&mut self, wave: u64, name: &str, bytes: &[u8]) -> Result<()> {
        let (gpu, _) = self.process_mut()?.gpu_mut().map_err(error)?;
        gpu.write_register(WaveId(wave), register(name)?, bytes)
            .map_err(gpu_error)
    }

    /// Fills `bytes` from memory, as the program sees it: with no breakpoints.
    pub fn read_memory(&self, space: Space, address: u64, bytes: &mut [u8]) -> Result<()> {
        let process = self.process()?;
        let Some((wave, lane, space)) = of_wave(space) else {
            let length = process.read(address, bytes).map_err(error)?;
            let short = || {
                ErrorKind::Inaccessible.with(format!(
                    "cannot access memory at {:#x}",
                    address + length as u64
                ))
            };
            return (length == bytes.len()).then_some(()).ok_or_else(short);
        };
        let gpu = process.gpu().map_err(error)?;
        gpu.read(wave, lane, space, address, bytes)
            .map_err(gpu_error)
    }

    /// Writes memory.
    pub fn write_memory(&mut self, space: Space, address: u64, bytes: &[u8]) -> Result<()> {
        let process = self.process_mut()?;
        let Some((wave, lane, space)) = of_wave(space) else {
            return process.write(address, bytes).map_err(error);
        };
        let (gpu, _) = process.gpu_mut().map_err(error)?;
        gpu.write(wave, lane, space, address, bytes)
            .map_err(gpu_error)
    }

    /// Stops waves at `FILE:LINE` or at a function, in GPU code that is loaded now or later.
    /// Returns the breakpoint's number.
    pub fn break_at(&mut self, place: &str) -> Result<usize> {
        let breakpoint = SourceBreakpoint {
            place: place
                .parse()
                .map_err(|why| ErrorKind::InvalidInput.with(why))?,
            condition: None,
            text: place.into(),
        };
        Ok(self.process_mut()?.places().add_breakpoint(breakpoint))
    }

    /// Deletes a breakpoint, and any hits of it that were yet to be reported.
    pub fn delete_breakpoint(&mut self, number: usize) -> Result<()> {
        let existed = self.process_mut()?.places().delete_breakpoint(number);
        existed
            .then_some(())
            .ok_or_else(|| ErrorKind::NotFound.with(format!("there is no breakpoint {number}")))
    }

    /// Stops at writes to a range of global memory.
    pub fn watch(&mut self, address: u64, length: u64) -> Result<()> {
        let target = WatchTarget {
            scope: WatchScope::Global,
            address,
        };
        self.process_mut()?
            .insert_watch(writes(address, length), target)
            .map_err(error)
    }

    /// Undoes [`Self::watch`].
    pub fn unwatch(&mut self, address: u64, length: u64) -> Result<()> {
        self.process_mut()?.remove_watch(writes(address, length));
        Ok(())
    }

    /// Runs everything until the next event, or for `limit`. Signals that are no fault pass.
    pub fn resume(&mut self, limit: Duration) -> Result<Event> {
        if let Some(stop) = self.fault.take()
            && let Some(signal) = stop.signal()
        {
            self.process_mut()?
                .deliver(stop.id.thread, signal)
                .map_err(error)?;
        }
        self.run(&Plan::continue_all(), limit)
    }

    /// Runs one instruction of one wave, and nothing else.
    pub fn step(&mut self, wave: u64, limit: Duration) -> Result<Event> {
        let id = self
            .process()?
            .id(Thread::Wave(WaveId(self.wave(wave)?.id)));
        let (threads, action) = (Threads::One(id), Action::Step);
        self.run(&Plan(vec![Order { threads, action }]), limit)
    }

    fn run(&mut self, plan: &Plan, limit: Duration) -> Result<Event> {
        self.process()?;
        self.debuggee.withdraw_interrupt();
        let start = Instant::now();
        loop {
            if !self.debuggee.is_running() {
                self.debuggee.resume(plan).map_err(error)?;
            }
            if start.elapsed() > limit {
                self.debuggee.interrupt();
            }
            match self.debuggee.poll().map(|stop| self.event(stop)) {
                Some(Some(event)) => return Ok(event),
                Some(None) => {}
                None => drop(self.debuggee.sleep(&[])),
            }
        }
    }

    fn event(&mut self, stop: Stop) -> Option<Event> {
        let wave = stop.id.thread.wave().map(|id| id.0);
        let (signal, cause) = match &stop.reason {
            &Reason::SourceBreakpoint(number) => {
                return Some(Event::Breakpoint {
                    wave: wave?,
                    number,
                });
            }
            Reason::Watch(watch) => {
                return Some(Event::Watchpoint {
                    wave,
                    address: watch.address,
                });
            }
            Reason::Stepped => return Some(Event::Stepped { wave: wave? }),
            Reason::WaveEnded => return Some(Event::WaveEnded { wave: wave? }),
            Reason::Interrupted => return Some(Event::TimedOut),
            &Reason::Exited(Exit::Code(code)) => {
                return Some(Event::Exited {
                    status: code.into(),
                });
            }
            Reason::Exited(Exit::Killed(signal)) => {
                return Some(Event::Exited {
                    status: 128 + signal.0,
                });
            }
            Reason::Signal(signal) => (signal.0, signal.to_string()),
            Reason::GpuException(signal, cause) => (
                signal.0,
                self.process()
                    .ok()?
                    .describe()
                    .explain(stop.id.thread, cause),
            ),
            _ => return None,
        };
        self.fault = Some(stop);
        Some(Event::Fault {
            wave,
            signal,
            cause,
        })
    }

    /// Writes a core file with the host threads, the waves and their code.
    pub fn write_core(&mut self, path: &Path) -> Result<()> {
        crate::inspect::write_core(self.process_mut()?, path, Default::default(), None)
            .map_err(error)
    }

    /// Ends the process, and waits for that.
    pub(crate) fn kill(&mut self) {
        self.debuggee.kill(self.pid);
    }

    /// Lets the process run on, with no breakpoint or watchpoint left in it.
    pub fn detach(mut self) {
        self.debuggee.detach(self.pid);
    }
}

fn register(name: &str) -> Result<Register> {
    Register::from_name(name)
        .ok_or_else(|| ErrorKind::InvalidInput.with(format!("there is no register {name:?}")))
}

fn writes(address: u64, length: u64) -> Watch {
    let access = Access::Write;
    Watch {
        address,
        length,
        access,
    }
}

fn of_wave(space: Space) -> Option<(WaveId, Lane, AddressSpace)> {
    let (wave, lane, space) = match space {
        Space::Global => return None,
        Space::Generic { wave, lane } => (wave, lane, AddressSpace::Generic),
        Space::Local { wave } => (wave, 0, AddressSpace::Local),
        Space::Private { wave, lane } => (wave, lane, AddressSpace::PrivateLane),
    };
    Some((WaveId(wave), Lane(lane), space))
}
