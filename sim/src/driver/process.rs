//! What the driver keeps for one process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::bail;
use nix::errno::Errno;
use nix::unistd::Pid;
use wavestub_kfd::{Exceptions, MemoryException, QueueId, RuntimeEnable, RuntimeInfo};

use super::events::Events;
use super::exceptions::Session;
use super::ioctl::Pending;
use super::memory::{DOORBELL_BYTES, Memory};
use super::queues::Queue;
use super::{Shared, buffer, gem, svm};
use crate::gpu::{Activity, AddressSpace, Interrupt, UserMemory, Vm};
use crate::node::Node;

/// A process's state on one GPU.
pub struct Device {
    /// The hardware's part.
    pub vm: Vm,
    /// The `mmap` offset of its doorbells.
    pub doorbells: u64,
    /// The buffers that it holds through the render node.
    pub handles: gem::Handles,
    /// The exceptions that a debugger has not cleared.
    pub raised: Exceptions,
    /// The first page fault since then.
    pub fault: Option<MemoryException>,
    /// The page of the latest page fault, which the render node keeps.
    pub last_fault: Option<u64>,
    /// Whether its queues were taken off the GPU for good, after a page fault.
    pub evicted: bool,
}

/// A process that has opened the driver, or that a debugger has named.
pub struct Process {
    /// Its id.
    pub pid: Pid,
    /// Its memory.
    pub user: Arc<UserMemory>,
    /// Its allocations.
    pub memory: Memory,
    /// Its shared virtual memory.
    pub svm: svm::Ranges,
    /// Its events.
    pub events: Events,
    /// Its state on each of the node's GPUs.
    pub devices: Vec<Device>,
    /// Its queues.
    pub queues: BTreeMap<QueueId, Queue>,
    /// What its runtime has announced.
    pub runtime: RuntimeInfo,
    /// The announcement that waits for a debugger's answer.
    pub handshake: Option<Pending<RuntimeEnable>>,
    /// Answers that came with nothing waiting. The kernel's wait is a counting semaphore.
    pub spare_answers: u32,
    /// Its debugger's state.
    pub session: Option<Session>,
    /// What the hardware has raised and the driver has not yet handled, by GPU position.
    pub interrupts: Vec<(usize, Interrupt)>,
}

impl Process {
    /// State for the present image of the process `pid`.
    pub fn new(pid: Pid, node: &Node, threads: usize) -> nix::Result<Self> {
        let user = Arc::new(
            UserMemory::open(pid).map_err(|error| match error.raw_os_error() {
                Some(libc::ENOENT) | None => Errno::ESRCH,
                Some(number) => Errno::from_raw(number),
            })?,
        );
        let xnack = node.gpus.iter().all(|gpu| gpu.xnack);
        let devices = node.gpus.iter().map(|gpu| Device {
            vm: Vm::new(gpu.clone(), AddressSpace::new(user.clone(), xnack), threads),
            doorbells: buffer::reserve(DOORBELL_BYTES),
            handles: gem::Handles::new(),
            raised: Exceptions::empty(),
            fault: None,
            last_fault: None,
            evicted: false,
        });
        Ok(Self {
            pid,
            devices: devices.collect(),
            user,
            memory: Memory::new()?,
            svm: svm::Ranges::new(),
            events: Events::default(),
            queues: BTreeMap::new(),
            runtime: RuntimeInfo::default(),
            handshake: None,
            spare_answers: 0,
            session: None,
            interrupts: Vec::new(),
        })
    }

    /// When a wait times out or a held-back wake-up is due.
    pub fn deadline(&self) -> Option<Instant> {
        self.events
            .deadline()
            .into_iter()
            .chain(self.session.as_ref().and_then(Session::deadline))
            .min()
    }

    /// Gives every queue a turn, and handles what comes of it.
    pub(super) fn advance(
        &mut self,
        shared: &mut Shared,
        now: Instant,
    ) -> anyhow::Result<Activity> {
        let activity = self.run_queues(shared);
        for (position, interrupt) in std::mem::take(&mut self.interrupts) {
            log::trace!("{}: {interrupt:x?}", self.pid);
            match interrupt {
                Interrupt::Event(id) => self.events.interrupt(id),
                Interrupt::Queue {
                    doorbell,
                    exceptions,
                } => self.queue_exception(position, doorbell, exceptions),
                Interrupt::PageFault(fault) => self.page_fault(&shared.node, position, fault),
                Interrupt::Unmodelled(what) => bail!("process {}: {what}", self.pid),
            }
        }
        self.events.expire(now);
        if let Some(session) = &mut self.session {
            session.wake_debugger(&mut shared.hazards, now);
        }
        Ok(activity)
    }
}
