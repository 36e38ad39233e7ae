//! `DBG_TRAP`: who may debug, a session's start and end, and the runtime's handshake.

use std::fs::{self, File};

use nix::errno::Errno;
use nix::unistd::Pid;
use wavestub_isa::Watch;
use wavestub_kfd::debug::*;
use wavestub_kfd::{DbgTrap, Exceptions, QueueId, RuntimeEnable, RuntimeState};

use super::exceptions::{Session, Source};
use super::inspect::copy_out;
use super::ioctl::Pending;
use super::process::Process;
use super::{Driver, Shared};
use crate::gpu::{DebugControls, UserMemory};
use crate::node::{Feature, Gpu};
use crate::sys;

/// A field of a thread's status in `/proc`.
fn status(thread: Pid, name: &str) -> nix::Result<String> {
    let status = fs::read(format!("/proc/{thread}/status")).map_err(|_| Errno::ESRCH)?;
    let status = String::from_utf8_lossy(&status);
    let field = status.lines().find_map(|line| line.strip_prefix(name));
    field.map(|text| text.trim().into()).ok_or(Errno::ESRCH)
}

/// The process of a thread, which must still have its memory.
fn process_of(thread: Pid) -> nix::Result<Pid> {
    status(thread, "VmSize:")?;
    let pid = status(thread, "Tgid:")?.parse();
    pid.map(Pid::from_raw).map_err(|_| Errno::ESRCH)
}

/// The thread that traces the first thread of the process `pid`, or 0.
fn tracer(pid: Pid) -> nix::Result<u64> {
    status(pid, "TracerPid:")?.parse().map_err(|_| Errno::ESRCH)
}

/// The caller's descriptor `fd`. Where a sandbox forbids copying it, a pipe can be reopened.
fn notifier(caller: Pid, fd: u32) -> nix::Result<File> {
    let reopen = |_| {
        File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{caller}/fd/{fd}"))
    };
    sys::borrow_descriptor(caller, fd)
        .or_else(reopen)
        .map_err(|_| Errno::EBADF)
}

/// Runs an operation on the arguments of `request`.
fn with<T: Operation>(
    request: &mut DbgTrap,
    work: impl FnOnce(&mut T) -> nix::Result<u32>,
) -> nix::Result<u32> {
    let mut operation: T = request.get();
    let result = work(&mut operation);
    log::debug!("{operation:x?}");
    request.set(operation);
    result
}

/// [`with`], for an operation that returns no count.
fn plain<T: Operation>(
    request: &mut DbgTrap,
    work: impl FnOnce(&mut T) -> nix::Result<()>,
) -> nix::Result<u32> {
    with(request, |operation| work(operation).map(|()| 0))
}

impl Driver {
    /// Answers `DBG_TRAP`.
    pub(super) fn debug(&mut self, mut pending: Pending<DbgTrap>) {
        self.shared.statistics.debug_calls += 1;
        let (caller, thread) = (pending.call.pid, pending.call.request.thread);
        let result = self.operate(caller, thread, &pending.user, &mut pending.argument);
        pending.finish_with(result);
    }

    fn operate(
        &mut self,
        caller: Pid,
        thread: u64,
        user: &UserMemory,
        request: &mut DbgTrap,
    ) -> nix::Result<u32> {
        let (pid, op) = (process_of(Pid::from_raw(request.pid as i32))?, request.op);
        if self.shared.hazards.interrupts_call() {
            return Err(Errno::EINTR);
        }
        let is_alive = self
            .processes
            .get(&pid)
            .is_some_and(|process| process.user.is_alive());
        if op != Enable::OP && !is_alive {
            return Err(Errno::ESRCH);
        }
        if pid != caller && op != Disable::OP && tracer(pid)? != thread {
            return Err(Errno::EPERM);
        }
        if op == Enable::OP {
            self.census();
            self.admit(pid)?;
        }
        // The target stands apart meanwhile, so that the others can be looked at.
        let mut target = self.processes.remove(&pid).ok_or(Errno::ESRCH)?;
        let result = match op {
            Enable::OP => plain(request, |enable| {
                self.enable(&mut target, caller, user, enable)
            }),
            _ => self.control(&mut target, user, request),
        };
        self.processes.insert(pid, target);
        result
    }

    fn enable(
        &mut self,
        target: &mut Process,
        caller: Pid,
        user: &UserMemory,
        request: &mut Enable,
    ) -> nix::Result<()> {
        if target.session.is_some() {
            return Err(Errno::EALREADY);
        }
        if !self
            .shared
            .node
            .gpus
            .iter()
            .all(|gpu| gpu.is_gfx9_or_later())
        {
            return Err(Errno::ENODEV);
        }
        if target.has_undebuggable_queue(|queue| queue.cooperative) {
            return Err(Errno::EBUSY);
        }
        target.session = Some(Session::new(
            caller,
            request.exception_mask,
            notifier(caller, request.dbg_fd)?,
        ));
        if target.runtime_is(RuntimeState::Enabled) {
            self.activate(target);
        }
        copy_out(
            user,
            request.rinfo_ptr,
            &mut request.rinfo_size,
            bytemuck::bytes_of(&target.runtime),
        )
    }

    /// Sets the GPUs up for debugging, unless one of them takes a single process and has it, or
    /// cannot debug a queue with a CU mask.
    fn activate(&self, target: &mut Process) {
        let exclusive = !self
            .shared
            .node
            .gpus
            .iter()
            .all(|gpu| gpu.debugs_many_processes());
        let is_active = |other: &Process| {
            other.session.as_ref().is_some_and(|session| session.active) && other.user.is_alive()
        };
        if exclusive && self.processes.values().any(is_active)
            || target.has_undebuggable_queue(|queue| queue.masked)
        {
            target.runtime.runtime_state = RuntimeState::Busy as u32;
        } else {
            target.set_active(true);
        }
    }

    fn control(
        &mut self,
        target: &mut Process,
        user: &UserMemory,
        request: &mut DbgTrap,
    ) -> nix::Result<u32> {
        if target.session.is_none() {
            return Err(Errno::EINVAL);
        }
        if (SetWaveLaunchOverride::OP..=SetFlags::OP).contains(&request.op)
            && !target.runtime_is(RuntimeState::Enabled)
        {
            return Err(Errno::EPERM);
        }
        let shared = &mut self.shared;
        match request.op {
            Disable::OP => {
                target.end_session(shared);
                Ok(0)
            }
            SendRuntimeEvent::OP => {
                plain(request, |event| target.send_runtime_event(shared, event))
            }
            SetExceptionsEnabled::OP => plain(request, |set: &mut SetExceptionsEnabled| {
                target.subscribe(set.exception_mask)
            }),
            SetWaveLaunchOverride::OP => plain(request, |set| target.set_override(set)),
            SetWaveLaunchMode::OP => plain(request, |set: &mut SetWaveLaunchMode| {
                target.set_launch_mode(set.launch_mode)
            }),
            SuspendQueues::OP => with(request, |list: &mut SuspendQueues| {
                let clear = list.exception_mask;
                each_queue(user, list.queue_array_ptr, list.num_queues, |id| {
                    target.suspend(id, clear, shared)
                })
            }),
            ResumeQueues::OP => with(request, |list: &mut ResumeQueues| {
                each_queue(user, list.queue_array_ptr, list.num_queues, |id| {
                    target.resume(id, shared)
                })
            }),
            SetNodeAddressWatch::OP => plain(request, |watch| self.set_watch(target, watch)),
            ClearNodeAddressWatch::OP => plain(request, |clear: &mut ClearNodeAddressWatch| {
                let position = shared.node.position(clear.gpu_id).ok_or(Errno::ENODEV)?;
                let slot = target.devices[position]
                    .vm
                    .controls
                    .watches
                    .get_mut(clear.id as usize);
                slot.and_then(Option::take).map(drop).ok_or(Errno::EINVAL)
            }),
            SetFlags::OP => plain(request, |set| target.set_flags(set)),
            QueryDebugEvent::OP => plain(request, |query| target.query_event(query)),
            QueryExceptionInfo::OP => plain(request, |query| {
                target.query_info(&shared.node, user, query)
            }),
            GetQueueSnapshot::OP => {
                plain(request, |snapshot| target.snapshot_queues(user, snapshot))
            }
            GetDeviceSnapshot::OP => {
                plain(request, |snapshot| target.snapshot_devices(user, snapshot))
            }
            _ => Err(Errno::EINVAL),
        }
    }

    /// Takes one of the watch slots, which all the processes on a device share.
    fn set_watch(
        &self,
        target: &mut Process,
        request: &mut SetNodeAddressWatch,
    ) -> nix::Result<()> {
        let position = self
            .shared
            .node
            .position(request.gpu_id)
            .ok_or(Errno::ENODEV)?;
        let mode = match WatchMode::from_raw(request.mode).ok_or(Errno::EINVAL)? {
            WatchMode::Read => wavestub_isa::WatchMode::Read,
            WatchMode::NonRead => wavestub_isa::WatchMode::NonRead,
            WatchMode::Atomic => wavestub_isa::WatchMode::Atomic,
            WatchMode::All => wavestub_isa::WatchMode::All,
        };
        let node = &self.shared.node;
        let shares_slots = |gpu: &Gpu| match node.has(Feature::PartitionWatches) {
            true => gpu.id() == request.gpu_id,
            false => gpu.package.index == node.gpus[position].package.index,
        };
        let is_free = |slot: &usize| {
            let all = self.processes.values().chain([&*target]);
            (all.flat_map(|process| &process.devices))
                .all(|it| !shares_slots(&it.vm.gpu) || it.vm.controls.watches[*slot].is_none())
        };
        let slot = (0..Gpu::WATCH_SLOTS).find(is_free).ok_or(Errno::ENOMEM)?;
        let vm = &mut target.devices[position].vm;
        let (low, high) = vm.gpu.debug_properties().watch_mask_bits();
        let mask = (u64::from(request.mask) | u64::MAX << (high + 1)) & u64::MAX << low;
        vm.controls.watches[slot] = Some(Watch {
            address: request.address,
            mask,
            mode,
        });
        request.id = slot as u32;
        Ok(())
    }

    /// Answers `RUNTIME_ENABLE`: at once, or when the debugger has had its say.
    pub(super) fn runtime_enable(&mut self, mut pending: Pending<RuntimeEnable>) {
        let Some(mut process) = self.processes.remove(&pending.call.pid) else {
            return pending.finish(Err(Errno::EBADF));
        };
        pending.argument.capabilities_mask = 0;
        let RuntimeEnable {
            r_debug, mode_mask, ..
        } = pending.argument;
        let result = if mode_mask & RuntimeEnable::ENABLE == 0 {
            process.deactivate(&mut self.shared);
            process.runtime = Default::default();
            Ok(())
        } else if !process.runtime_is(RuntimeState::Disabled) {
            Err(Errno::EBUSY)
        } else if !process.queues.is_empty() {
            Err(Errno::EEXIST)
        } else {
            process.runtime.r_debug = r_debug;
            process.runtime.runtime_state = RuntimeState::Enabled as u32;
            process.runtime.ttmp_setup = (mode_mask & RuntimeEnable::TTMP_SAVE != 0).into();
            process.set_active(false);
            if process.session.is_some() {
                self.activate(&mut process);
            }
            Ok(())
        };
        if result.is_err() || process.session.is_none() {
            pending.finish(result);
        } else {
            process.raise(Source::Process, Exceptions::PROCESS_RUNTIME);
            process.handshake = Some(pending);
            process.match_answer();
        }
        self.processes.insert(process.pid, process);
    }
}

/// Applies `work` to each queue of the caller's array, flags failures in place, and counts the rest.
/// As in the kernel, an error ends the work, which leaves the later queues flagged as invalid.
fn each_queue(
    user: &UserMemory,
    address: u64,
    count: u32,
    mut work: impl FnMut(QueueId) -> Result<(), u32>,
) -> nix::Result<u32> {
    let mut ids: Vec<QueueId> = user.array(address, count)?;
    let (mut done, mut has_failed) = (0, false);
    for id in &mut ids {
        *id = id.unflagged();
        match if has_failed {
            Err(QueueId::INVALID)
        } else {
            work(*id)
        } {
            Ok(()) => done += 1,
            Err(flags) => id.0 |= flags,
        }
        has_failed |= id.0 & QueueId::ERROR != 0;
    }
    user.write(address, bytemuck::cast_slice(&ids))?;
    Ok(done)
}

impl Process {
    fn runtime_is(&self, state: RuntimeState) -> bool {
        self.runtime.runtime_state == state as u32
    }

    fn set_active(&mut self, active: bool) {
        if let Some(session) = &mut self.session {
            session.active = active;
        }
        for device in &mut self.devices {
            device.vm.handler.debugger_present = active;
            device.vm.dispatch_info = active || self.runtime.ttmp_setup != 0;
            device.vm.controls = DebugControls::default();
        }
    }

    fn deactivate(&mut self, shared: &mut Shared) {
        self.set_active(false);
        for id in self.queues.keys().copied().collect::<Vec<_>>() {
            let _ = self.resume(id, shared);
        }
    }

    /// Ends debugging. As in the kernel, a runtime that waits for an answer goes on waiting.
    pub(super) fn end_session(&mut self, shared: &mut Shared) {
        self.deactivate(shared);
        if !self.runtime_is(RuntimeState::Disabled) {
            self.runtime.runtime_state = RuntimeState::Enabled as u32;
        }
        for source in self.sources() {
            self.raised(source).map(std::mem::take);
        }
        self.devices
            .iter_mut()
            .for_each(|device| device.fault = None);
        self.session = None;
    }

    /// Releases the waiting runtime, if there is an answer for it.
    fn match_answer(&mut self) {
        if let Some(pending) = self.handshake.take_if(|_| self.spare_answers > 0) {
            self.spare_answers -= 1;
            pending.finish(Ok(()));
        }
    }

    fn send_runtime_event(&mut self, shared: &Shared, event: &SendRuntimeEvent) -> nix::Result<()> {
        let (device, runtime) = (
            Exceptions::DEVICE_MEMORY_VIOLATION,
            Exceptions::PROCESS_RUNTIME,
        );
        if event.exception_mask.contains(device) {
            self.fail_device(shared.node.position(event.gpu_id).ok_or(Errno::ENODEV)?);
        }
        if event.exception_mask.contains(runtime) {
            self.spare_answers += 1;
            self.match_answer();
        }
        let rest = event.exception_mask - device - runtime;
        if rest.is_empty() {
            Ok(())
        } else {
            self.tell_runtime(event.queue_id, rest)
        }
    }
}
