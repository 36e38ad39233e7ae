//! Attaching, the runtime's handshake, the driver's events, and detaching.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::unistd::Pid;
use wavestub_kfd::{
    DebugFlags, Exceptions, GpuId, LaunchMode, QueueId, RuntimeInfo, RuntimeState, TrapMask,
};

use super::{Gpu, live};
use crate::gpu::device::driver::Driver;
use crate::gpu::device::{KNOWN_ABIS, limits};
use crate::gpu::events::Events;
use crate::gpu::state::{Intent, Memory, NewWaves, Phase, Queue, RDebug, Runtime};
use crate::gpu::{Error, Event, Fault, GpuState, Result};
use crate::linux::ProcessMemory;
use crate::linux::undo::{Change, Key};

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

impl Gpu {
    /// Starts debugging the GPU side of a process that this thread traces.
    pub fn attach(pid: Pid) -> Result<Self> {
        Self::attach_after(pid, None)
    }

    /// Frees the waves of a process that this thread traces, and whose last debugger has died with
    /// these changes in its undo log. The bytes that it changed must have been put back.
    pub fn undo(pid: Pid, changes: &[Change]) -> Result<()> {
        let mut gpu = Self::attach_after(pid, Some(changes))?;
        for change in changes {
            // Turning them on and off again leaves each wave with its kernel's own traps.
            if let Change::ArithmeticTraps(traps) = *change {
                gpu.refresh_code_objects()?;
                gpu.set_arithmetic_traps(TrapMask::from_bits_retain(traps))?;
            }
        }
        // A runtime with no queue may be waiting for an answer to its start or its end. A spare
        // answer only lets it past the next such wait.
        let may_wait = gpu.queues().next().is_none();
        gpu.handshake_owed |= may_wait;
        gpu.detach();
        Ok(())
    }

    fn attach_after(pid: Pid, left_over: Option<&[Change]>) -> Result<Self> {
        let memory = ProcessMemory::open(pid).map_err(Error::ProcessMemory)?;
        let (driver, info) = Driver::enable(pid)?;
        let (state, events) = (
            GpuState::new(Memory::Live(memory, Default::default())),
            Events::waking(driver.waker()),
        );
        let mut gpu = Self::new(state, Some(driver), events);
        gpu.memory().record(Change::Gpus);
        gpu.list_agents()?;
        gpu.is_frozen = left_over.is_some();
        gpu.follow_runtime(info, |gpu| gpu.take_over_queues(left_over));
        Ok(gpu)
    }

    /// Reads the queues of a runtime that was running before we attached.
    fn take_over_queues(&mut self, left_over: Option<&[Change]>) -> Result<()> {
        self.list_queues()?;
        self.state.queues_mut().for_each(Queue::distrust_waves);
        if let Some(changes) = left_over {
            let suspended = self.driver()?.suspend(self.queue_ids())?.done;
            let new = NewWaves {
                intent: Intent::Run,
                are_left_over: true,
                recorded: None,
            };
            let mut outcomes = self.state.scan(&suspended, new, &mut self.events);
            self.state.reclaim_waves(changes, &mut outcomes);
            self.judge_all(outcomes)?;
        }
        self.suspend_all()?;
        self.release()
    }

    /// Readable whenever [`Gpu::poll`] has work to do.
    pub fn notifier(&self) -> Option<BorrowedFd<'_>> {
        self.driver.as_ref().map(Driver::notifier)
    }

    /// Does what the driver asks for, and returns what has happened since the last poll.
    pub fn poll(&mut self) -> Vec<Event> {
        self.state.forget_survey();
        if let Some(driver) = &self.driver
            && (driver.drain() || !self.runs_freely())
        {
            match self.serve_driver() {
                Err(error) if error.is_process_gone() => self.forget_runtime(),
                Err(error) => self.events.notice(error),
                Ok(()) => {}
            }
        }
        let mut events = self.events.take();
        events.retain(
            |event| !matches!(event, Event::WaveStopped(wave) if self.wave(*wave).is_err()),
        );
        events
    }

    fn runs_freely(&self) -> bool {
        let is_held = self.is_frozen || self.awaits_end;
        !is_held && self.queues().all(|queue| queue.phase() == Phase::Running)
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
                    gpu.state.edit_sites(|_, site| {
                        (site.client, site.escort) = (false, false);
                        site.autostep = None;
                    })
                },
                |gpu| gpu.state.restore_replaced(),
                |gpu| gpu.watches.remove_all(live(&gpu.driver)?),
                Self::reset_modes,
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
        self.memory().erase(Key::ArithmeticTraps);
        self.memory().erase(Key::Gpus);
        (self.events, self.driver) = (Events::default(), None);
    }

    fn reset_modes(&mut self) -> Result<()> {
        self.modes
            .set_arithmetic(TrapMask::empty(), &mut self.state, &mut self.events)?;
        self.modes
            .set(DebugFlags::all(), false, live(&self.driver)?, &self.state)
    }

    fn stop_for_detach(&mut self) -> Result<()> {
        if self.runtime().is_some() {
            self.driver()?.set_launch_mode(LaunchMode::Normal)?;
        }
        self.is_frozen = false;
        self.freeze()
    }

    fn free_waves(&mut self) -> Result<()> {
        let fatal: Vec<_> = self
            .waves()
            .filter(|wave| wave.has_fatal_stop())
            .map(|wave| wave.id())
            .collect();
        for wave in self.state.table_mut().all_mut() {
            if !wave.has_fatal_stop() {
                wave.direct(Intent::Run);
                wave.edit().set_wave_id(0);
            }
        }
        self.store_waves(&self.suspended_queues(), |wave| {
            !wave.has_fatal_stop() && wave.intent.moves()
        })?;
        self.forward_waves(&fatal)?;
        match self.has_running_queue() {
            true => Ok(()),
            false => self.state.remove_bypasses(),
        }
    }

    fn answer_last_handshake(&mut self) -> Result<()> {
        let unseen = self.driver()?.take_runtime_change();
        self.handshake_owed |= matches!(unseen, Ok(Some(_)));
        self.release_runtime()
    }

    fn subscription(&self) -> Exceptions {
        match self.runtime() {
            Some(_) => Exceptions::WAVE | ERRORS | WITH_DATA,
            None => Exceptions::PROCESS_RUNTIME,
        }
    }

    fn list_agents(&mut self) -> Result<()> {
        for device in self.driver()?.devices()? {
            self.state.note_device(device, &mut self.events);
        }
        Ok(())
    }

    /// Acts on the runtime's state. If it is up, `then` is done once its exceptions are ours.
    fn follow_runtime(&mut self, info: RuntimeInfo, then: impl FnOnce(&mut Self) -> Result<()>) {
        let was_running = self.runtime().is_some();
        self.forget_runtime();
        let outcome = match RuntimeState::from_raw(info.runtime_state) {
            Some(RuntimeState::Disabled) if was_running => {
                return self.events.emit(Event::RuntimeUnloaded);
            }
            Some(RuntimeState::Disabled) => Ok(()),
            Some(RuntimeState::Enabled) => match self
                .activate(info)
                .and_then(|r_brk| then(self).map(|()| r_brk))
            {
                Ok(r_brk) => return self.events.emit_first(Event::RuntimeLoaded { r_brk }),
                Err(error) => Err(error),
            },
            Some(RuntimeState::Busy) => Err(limits::why_busy(self.agents())),
            Some(RuntimeState::Error) | None => Err(Error::Activation),
        };
        if let Err(error) = outcome {
            self.forget_runtime();
            self.events.notice(error);
        }
        let subscribed = self
            .driver()
            .and_then(|driver| driver.subscribe(self.subscription()));
        if let Err(error) = subscribed.and(self.release_runtime()) {
            self.events.notice(error);
        }
    }

    /// Takes over the runtime's exceptions, and returns its `r_brk`.
    fn activate(&mut self, info: RuntimeInfo) -> Result<u64> {
        let list: RDebug = self.memory().read_pod(info.r_debug)?;
        if !KNOWN_ABIS.contains(&list.version) {
            return Err(Error::RuntimeVersion(list.version));
        }
        self.state.set_runtime(Some(Runtime {
            info,
            abi: list.version,
        }));
        self.list_agents()?;
        self.driver()?.subscribe(self.subscription())?;
        self.driver()?.wake();
        let driver = live(&self.driver)?;
        let errors = [
            self.modes.apply(driver),
            self.watches
                .arm(false, driver, &self.state, &mut self.events),
        ];
        let warnings = [
            limits::warning_of_old_abi(self.agents(), list.version),
            limits::warning_of_special_queues(self.agents(), self.memory().live()?.pid()),
        ];
        let errors = errors
            .into_iter()
            .filter_map(|it| Some(it.err()?.to_string()));
        for text in errors.chain(warnings.into_iter().flatten()) {
            self.events.notice(text);
        }
        Ok(list.r_brk)
    }

    fn forget_runtime(&mut self) {
        self.state.set_runtime(None);
        self.faults = Default::default();
        self.launch_mode = LaunchMode::Normal;
        self.watches.forget_slots();
        self.modes.forget_kernels(0..u64::MAX, &self.state);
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
                self.faults.report(
                    Fault::Queue {
                        agent,
                        queue,
                        exceptions,
                    },
                    &mut self.events,
                );
            }
            if !waves.is_empty() && self.phase(queue).is_some() {
                stopped.push(queue);
            } else if !waves.is_empty() {
                self.driver()?.forward(waves, agent, queue)?;
            }
        }
        if self.is_frozen || self.awaits_end {
            stopped.extend(self.queue_ids());
        }
        self.suspend(stopped)?;
        if raised.contains(Exceptions::DEVICE_MEMORY_VIOLATION) {
            self.faults.fetch(live(&self.driver)?, &self.state)?;
            if self.faults.has_unheard() {
                self.suspend_all()?;
                self.faults.report_unheard(&self.state, &mut self.events);
            }
        }
        self.release()?;
        if raised.intersects(Exceptions::PROCESS_RUNTIME | Exceptions::DEVICE_MEMORY_VIOLATION)
            && let Some(info) = self.driver()?.take_runtime_change()?
        {
            self.handshake_owed = true;
            self.follow_runtime(info, |_| Ok(()));
        }
        Ok(())
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.detach();
    }
}
