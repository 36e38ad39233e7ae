//! Attaching, the runtime's handshake, the driver's events, and detaching.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::unistd::Pid;
use wavestub_kfd::{Exceptions, GpuId, LaunchMode, QueueId, RuntimeInfo, RuntimeState};

use super::code_object::RDebug;
use super::driver::Driver;
use super::memory::Memory;
use super::wave::Intent;
use super::{Agent, Error, Event, Fault, Gpu, ProcessMemory, Result};

/// The versions of the runtime's debug ABI that we know.
pub const KNOWN_ABIS: std::ops::RangeInclusive<u32> = 8..=11;
/// Failures of a queue or a device that no wave causes.
const ERRORS: Exceptions = Exceptions::PACKET
    .union(Exceptions::QUEUE_PREEMPTION_ERROR)
    .union(Exceptions::DEVICE_RAS_ERROR)
    .union(Exceptions::DEVICE_FATAL_HALT);
/// Exceptions that a query must leave raised, because clearing them loses their data.
const WITH_DATA: Exceptions = Exceptions::QUEUE_NEW
    .union(Exceptions::DEVICE_MEMORY_VIOLATION)
    .union(Exceptions::PROCESS_RUNTIME);
/// How many sources one poll takes, so that a busy GPU cannot starve the link.
const MAX_SOURCES: usize = 4096;
/// The wait between two looks at a queue whose waves keep trapping, and the most such waits.
const PAUSE: Duration = Duration::from_millis(2);
const MOST_PAUSES: u32 = 25;

/// The running ROCr runtime.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    pub info: RuntimeInfo,
    /// The version of its debug ABI.
    pub abi: u32,
}

impl Gpu {
    /// Starts debugging the GPU side of a process that this thread traces.
    pub fn attach(pid: Pid) -> Result<Self> {
        let memory = ProcessMemory::open(pid).map_err(Error::ProcessMemory)?;
        let (driver, info) = Driver::enable(pid)?;
        let mut gpu = Self::new(Memory::Live(memory, Default::default()), Some(driver));
        gpu.list_agents()?;
        gpu.follow_runtime(info, true);
        Ok(gpu)
    }

    /// Readable whenever [`Gpu::poll`] has work to do.
    pub fn notifier(&self) -> Option<BorrowedFd<'_>> {
        self.driver.as_ref().map(Driver::notifier)
    }

    /// Does what the driver asks for, and returns what has happened since the last poll.
    pub fn poll(&mut self) -> Vec<Event> {
        self.survey = Default::default();
        if let Some(driver) = &self.driver
            && (driver.drain() || !self.runs_freely())
        {
            match self.serve_driver() {
                Err(error) if error.is_process_gone() => self.forget_runtime(),
                Err(error) => self.notice(error),
                Ok(()) => {}
            }
        }
        let mut events = std::mem::take(&mut self.events);
        events.retain(
            |event| !matches!(event, Event::WaveStopped(wave) if self.wave(*wave).is_err()),
        );
        events
    }

    fn runs_freely(&self) -> bool {
        let is_held = self.control.frozen || self.control.awaits_end;
        !is_held && self.queues.values().all(|queue| !queue.suspended)
    }

    /// Lets the runtime go on after it has started or ended.
    pub fn release_runtime(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.handshake_owed) {
            return Ok(());
        }
        self.driver()?.forward(
            Exceptions::PROCESS_RUNTIME,
            GpuId::default(),
            QueueId::default(),
        )
    }

    /// Leaves the job as it would be had no debugger come. A fatal exception that the runtime has
    /// not yet heard of is handed to it.
    pub fn detach(&mut self) {
        let Some(driver) = &self.driver else { return };
        // After an exit or an exec, what we know of the process's memory is void.
        let gone = driver
            .subscribe(self.subscription())
            .is_err_and(|error| error.is_process_gone());
        if !gone {
            let steps: [fn(&mut Self) -> Result<()>; 9] = [
                Self::stop_for_detach,
                |gpu| {
                    gpu.edit_sites(|_, site| {
                        (site.client, site.escort) = (false, false);
                        site.autostep = None;
                    })
                },
                Self::restore_releases,
                Self::remove_all_watches,
                Self::reset_settings,
                Self::free_waves,
                Self::forward_faults,
                Self::answer_last_handshake,
                |gpu| gpu.driver()?.disable(),
            ];
            for step in steps {
                if let Err(error) = step(self) {
                    log::warn!("while detaching from the GPU: {error}");
                }
            }
        }
        self.forget_runtime();
        self.events.clear();
        self.driver = None;
    }

    fn stop_for_detach(&mut self) -> Result<()> {
        if self.runtime.is_some() {
            self.driver()?.set_launch_mode(LaunchMode::Normal)?;
        }
        self.control.frozen = false;
        self.freeze()
    }

    fn free_waves(&mut self) -> Result<()> {
        let fatal: Vec<_> = self
            .waves()
            .filter(|wave| wave.has_fatal_stop())
            .map(|wave| wave.id)
            .collect();
        for wave in self.waves.values_mut() {
            if !wave.has_fatal_stop() {
                wave.direct(Intent::Run);
                wave.edit().set_wave_id(0);
            }
        }
        let queues: Vec<_> = self
            .queues
            .values()
            .filter(|queue| queue.suspended)
            .map(|queue| queue.id())
            .collect();
        self.store_waves(&queues, |wave| {
            !wave.has_fatal_stop() && wave.intent.moves()
        })?;
        self.forward_waves(&fatal)
    }

    fn answer_last_handshake(&mut self) -> Result<()> {
        let unseen = self.driver()?.take_runtime_change();
        self.handshake_owed |= matches!(unseen, Ok(Some(_)));
        self.release_runtime()
    }

    fn subscription(&self) -> Exceptions {
        match self.runtime {
            Some(_) => Exceptions::WAVE | ERRORS | WITH_DATA,
            None => Exceptions::PROCESS_RUNTIME,
        }
    }

    fn list_agents(&mut self) -> Result<()> {
        for device in self.driver()?.devices()? {
            match self
                .agents
                .iter_mut()
                .find(|agent| agent.id == device.gpu_id)
            {
                Some(agent) => agent.device = device,
                None => self.add_agent(Agent::new(device)),
            }
        }
        Ok(())
    }

    pub(super) fn add_agent(&mut self, mut agent: Agent) {
        agent.index = self.agents.len();
        if let Err(cause) = agent.support() {
            self.notice(format_args!("{agent} cannot be debugged: {cause}"));
        }
        self.agents.push(agent);
    }

    /// Acts on the runtime's state. `late` says that it was running before we attached.
    fn follow_runtime(&mut self, info: RuntimeInfo, late: bool) {
        let was_running = self.runtime.is_some();
        self.forget_runtime();
        let outcome = match RuntimeState::from_raw(info.runtime_state) {
            Some(RuntimeState::Disabled) if was_running => {
                return self.emit(Event::RuntimeUnloaded);
            }
            Some(RuntimeState::Disabled) => Ok(()),
            Some(RuntimeState::Enabled) => match self.activate(info, late) {
                Ok(r_brk) => return self.events.insert(0, Event::RuntimeLoaded { r_brk }),
                Err(error) => Err(error),
            },
            Some(RuntimeState::Busy) => Err(self.why_busy()),
            Some(RuntimeState::Error) | None => Err(Error::Activation),
        };
        if let Err(error) = outcome {
            self.forget_runtime();
            self.notice(error);
        }
        let subscribed = self
            .driver()
            .and_then(|driver| driver.subscribe(self.subscription()));
        if let Err(error) = subscribed.and(self.release_runtime()) {
            self.notice(error);
        }
    }

    /// Takes over the runtime's exceptions, and returns its `r_brk`.
    fn activate(&mut self, info: RuntimeInfo, late: bool) -> Result<u64> {
        let list: RDebug = self.memory.read_pod(info.r_debug)?;
        if !KNOWN_ABIS.contains(&list.version) {
            return Err(Error::RuntimeVersion(list.version));
        }
        self.runtime = Some(Runtime {
            info,
            abi: list.version,
        });
        self.list_agents()?;
        self.driver()?.subscribe(self.subscription())?;
        self.driver()?.wake();
        for applied in [self.apply_precision(), self.arm_watches(false)] {
            if let Err(error) = applied {
                self.notice(error);
            }
        }
        self.warn_of_old_abi();
        self.warn_of_special_queues();
        if late {
            self.list_queues()?;
            self.queues
                .values_mut()
                .for_each(|queue| queue.predates_us = true);
            self.suspend_all()?;
            self.release()?;
        }
        Ok(list.r_brk)
    }

    pub(super) fn abi(&self) -> u32 {
        self.runtime.map_or(0, |runtime| runtime.abi)
    }

    fn forget_runtime(&mut self) {
        self.runtime = None;
        self.queues.clear();
        self.waves = Default::default();
        self.code = Default::default();
        self.breakpoints = Default::default();
        self.releases.forget(0..u64::MAX);
        self.faults = Default::default();
        self.control.launch_halted = false;
        self.watches.forget_slots();
        self.settings.forget_kernels();
    }

    fn serve_driver(&mut self) -> Result<()> {
        let mut raised = Exceptions::empty();
        let (mut sources, mut pauses) = (Vec::new(), 0);
        while let Some(source) = self.driver()?.next_event(!WITH_DATA)? {
            raised |= source.exception_mask;
            if source.exception_mask == Exceptions::WAVE_TRAP && sources.contains(&source) {
                // More waves of the queue are trapping. One suspension is to find them all.
                if pauses == MOST_PAUSES {
                    self.driver()?.wake();
                    break;
                }
                pauses += 1;
                std::thread::sleep(PAUSE);
                continue;
            }
            sources.push(source);
            if source.exception_mask.contains(Exceptions::QUEUE_NEW) {
                self.list_queues()?;
            } else if source.exception_mask.intersects(WITH_DATA) {
                // This source stays raised, and hides those after it. They are asked for below.
                break;
            }
            if sources.len() == MAX_SOURCES {
                self.driver()?.wake();
                break;
            }
        }
        let mut stopped = Vec::new();
        for source in sources {
            let (agent, queue) = (source.gpu_id, source.queue_id);
            let (waves, exceptions) = (
                source.exception_mask & Exceptions::WAVE,
                source.exception_mask & ERRORS,
            );
            if !exceptions.is_empty() {
                self.report_fault(Fault::Queue {
                    agent,
                    queue,
                    exceptions,
                });
            }
            if !waves.is_empty() && self.queues.contains_key(&queue) {
                stopped.push(queue);
            } else if !waves.is_empty() {
                self.driver()?.forward(waves, agent, queue)?;
            }
        }
        if self.control.frozen || self.control.awaits_end {
            stopped.extend(self.queues.keys());
        }
        self.suspend(stopped)?;
        if raised.contains(Exceptions::DEVICE_MEMORY_VIOLATION) {
            self.examine_page_faults()?;
        }
        self.release()?;
        if raised.intersects(Exceptions::PROCESS_RUNTIME | Exceptions::DEVICE_MEMORY_VIOLATION)
            && let Some(info) = self.driver()?.take_runtime_change()?
        {
            self.handshake_owed = true;
            self.follow_runtime(info, false);
        }
        Ok(())
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.detach();
    }
}
