//! Where exceptions go: to a debugger that has subscribed to them, or else to the runtime.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use wavestub_isa::{Access, Fault, FaultCause};
use wavestub_kfd::{Exceptions, MemoryException, QueueId, SaveAreaHeader};

use super::memory::PAGE;
use super::process::Process;
use crate::hazards::Hazards;
use crate::node::{Feature, Node};

/// What an exception is raised on.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// A queue.
    Queue(QueueId),
    /// The GPU at this position.
    Device(usize),
    /// The process.
    Process,
}

/// The state of a debugged process's debugger.
pub struct Session {
    /// The debugger's process.
    pub debugger: Pid,
    /// What it wants to hear of.
    pub subscribed: Exceptions,
    /// The exceptions of the process itself that it has not cleared.
    pub raised: Exceptions,
    /// Whether the GPUs are set up for debugging. That needs a running runtime.
    pub active: bool,
    notifier: File,
    /// The wake-ups not yet written.
    owed: usize,
    held_until: Option<Instant>,
}

impl Session {
    /// A session that writes a byte to `notifier` for each wake-up.
    pub fn new(debugger: Pid, subscribed: Exceptions, notifier: File) -> Self {
        Self {
            debugger,
            subscribed,
            raised: Exceptions::empty(),
            active: false,
            notifier,
            owed: 0,
            held_until: None,
        }
    }

    /// Owes the debugger a wake-up if it has subscribed to any of `exceptions`, and says so.
    pub fn notify(&mut self, exceptions: Exceptions) -> bool {
        let wanted = self.subscribed.intersects(exceptions);
        self.owed += usize::from(wanted);
        wanted
    }

    /// When a held-back wake-up is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.held_until
    }

    /// Writes the wake-ups that are due.
    pub fn wake_debugger(&mut self, hazards: &mut Hazards, now: Instant) {
        if self.owed == 0 {
            return;
        }
        self.held_until = self
            .held_until
            .or_else(|| Some(now + hazards.wake_up_delay()?));
        let bytes = match self.held_until {
            Some(due) if due > now => return,
            Some(_) => 1,
            None => self.owed.min(libc::PIPE_BUF),
        };
        (self.owed, self.held_until) = (0, None);
        // A full pipe will wake its reader anyway, and must not block the GPU.
        let mut room = [PollFd::new(self.notifier.as_fd(), PollFlags::POLLOUT)];
        if poll(&mut room, PollTimeout::ZERO) == Ok(1) {
            let _ = self.notifier.write(&vec![b'.'; bytes]);
        }
    }
}

impl Process {
    /// The uncleared exceptions of a source.
    pub(super) fn raised(&mut self, source: Source) -> Option<&mut Exceptions> {
        Some(match source {
            Source::Queue(id) => &mut self.queues.get_mut(&id)?.raised,
            Source::Device(position) => &mut self.devices.get_mut(position)?.raised,
            Source::Process => &mut self.session.as_mut()?.raised,
        })
    }

    /// Every source, in the order in which a debugger hears of them.
    pub(super) fn sources(&self) -> Vec<Source> {
        let queues = self.queues.keys().copied().map(Source::Queue);
        queues
            .chain((0..self.devices.len()).map(Source::Device))
            .chain([Source::Process])
            .collect()
    }

    /// Records exceptions for the debugger, if there is one, and says whether it takes them.
    pub(super) fn raise(&mut self, source: Source, exceptions: Exceptions) -> bool {
        if self.session.is_some()
            && let Some(raised) = self.raised(source)
        {
            *raised |= exceptions;
        }
        self.session
            .as_mut()
            .is_some_and(|session| session.notify(exceptions))
    }

    /// Handles the interrupt of a trap handler or a packet processor.
    pub(super) fn queue_exception(
        &mut self,
        position: usize,
        doorbell: u32,
        exceptions: Exceptions,
    ) {
        let found = self
            .queues
            .iter()
            .find(|(_, queue)| queue.position == position && queue.doorbell() == doorbell);
        if let Some((&id, _)) = found
            && !exceptions.is_empty()
            && !self.raise(Source::Queue(id), exceptions)
        {
            let _ = self.tell_runtime(id, exceptions);
        }
    }

    /// Handles a page fault. Only its page is known, and only a device's first is kept.
    pub(super) fn page_fault(&mut self, node: &Node, position: usize, fault: Fault) {
        let device = &mut self.devices[position];
        let page = fault.address & !(PAGE - 1);
        device.last_fault = Some(page);
        // The newest drivers wipe these GPUs' registers after a fault, and first evict for good.
        device.evicted |= device.vm.gpu.is_cdna2_or_later() && !node.has(Feature::NoEviction);
        device.fault.get_or_insert(MemoryException {
            not_present: (fault.cause == FaultCause::NotPresent).into(),
            // These two say what was tried, whatever was wrong with the page.
            read_only: matches!(fault.access, Access::Write | Access::Atomic).into(),
            no_execute: (fault.access == Access::Execute).into(),
            va: page,
            gpu_id: device.vm.gpu.id(),
            ..MemoryException::default()
        });
        if !self.raise(
            Source::Device(position),
            Exceptions::DEVICE_MEMORY_VIOLATION,
        ) {
            self.fail_device(position);
        }
    }

    /// Evicts the queues of a device that took a page fault, and tells the runtime.
    pub(super) fn fail_device(&mut self, position: usize) {
        let device = &mut self.devices[position];
        device.evicted = true;
        let unknown = MemoryException {
            imprecise: 1,
            gpu_id: device.vm.gpu.id(),
            ..MemoryException::default()
        };
        self.events.report_fault(device.fault.unwrap_or(unknown));
    }

    /// Reports a queue's exceptions through the error word and event that its save area names.
    pub(super) fn tell_runtime(&mut self, id: QueueId, exceptions: Exceptions) -> nix::Result<()> {
        let queue = self.queues.get(&id).ok_or(Errno::ENODEV)?;
        let header: SaveAreaHeader = self.user.array(queue.setup.ctx_save_restore_address, 1)?[0];
        self.user
            .write(header.err_payload_addr, &exceptions.bits().to_le_bytes())?;
        let _ = self.events.set(header.err_event_id);
        Ok(())
    }
}
