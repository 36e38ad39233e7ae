//! A process's queues: their lives, their turns, and their suspension.

use std::sync::Arc;
use std::time::Instant;

use nix::errno::Errno;
use wavestub_kfd::{
    AllocFlags, AllocQueueGws, CreateQueue, DestroyQueue, Exceptions, QueueEntry, QueueId,
    QueueType, SaveAreaHeader, SetCuMask, UpdateQueue,
};

use super::Shared;
use super::buffer::Buffer;
use super::exceptions::Source;
use super::ioctl::Pending;
use super::memory::{PAGE, replacement};
use super::process::{Device, Process};
use crate::gpu::{Activity, AqlQueue, Interrupt, Region, SdmaQueue, Turn};
use crate::node::Node;

const MAX_QUEUES: u32 = 1000;
/// The doorbells below this belong to the kernel, so no queue's doorbell is its id.
const FIRST_DOORBELL: u32 = 16;
const MIN_RING_BYTES: u32 = 64;

enum Engine {
    Aql(AqlQueue),
    Sdma(SdmaQueue),
}

/// A queue.
pub struct Queue {
    /// What it was created with.
    pub setup: CreateQueue,
    /// The position of its GPU.
    pub position: usize,
    /// The exceptions that a debugger has not cleared.
    pub raised: Exceptions,
    /// Whether it has a CU mask.
    pub masked: bool,
    /// Whether it can synchronise a whole grid.
    pub cooperative: bool,
    engine: Engine,
    /// The buffer that has replaced its save area's pages.
    save_area: Option<Arc<Buffer>>,
    suspended: bool,
    /// Whether a suspension failed. The driver then takes it for suspended, though it runs on.
    runs_on: bool,
    /// The request to destroy it, which waits while it is suspended.
    destruction: Option<Pending<DestroyQueue>>,
}

impl Queue {
    /// The id by which its waves name it.
    pub fn doorbell(&self) -> u32 {
        FIRST_DOORBELL + self.setup.queue_id.0
    }

    /// Its entry in a snapshot.
    pub fn entry(&self) -> QueueEntry {
        let setup = &self.setup;
        QueueEntry {
            exception_status: self.raised,
            ring_base_address: setup.ring_base_address,
            write_pointer_address: setup.write_pointer_address,
            read_pointer_address: setup.read_pointer_address,
            ctx_save_restore_address: setup.ctx_save_restore_address,
            queue_id: setup.queue_id,
            gpu_id: setup.gpu_id,
            ring_size: setup.ring_size,
            queue_type: setup.queue_type,
            ctx_save_restore_area_size: setup.ctx_save_restore_size,
            reserved: 0,
        }
    }

    /// Lets the hardware work on the queue, and notes the interrupts that it raises.
    fn drive<T>(
        &mut self,
        (devices, noted): (&mut [Device], &mut Vec<(usize, Interrupt)>),
        shared: &mut Shared,
        work: impl FnOnce(&mut Engine, &CreateQueue, u32, &mut Turn) -> T,
    ) -> T {
        let mut interrupts = Vec::new();
        let mut turn = Turn {
            vm: &mut devices[self.position].vm,
            hazards: &mut shared.hazards,
            interrupts: &mut interrupts,
            executed: &mut shared.statistics.instructions,
        };
        let doorbell = self.doorbell();
        let result = work(&mut self.engine, &self.setup, doorbell, &mut turn);
        noted.extend(
            interrupts
                .into_iter()
                .map(|interrupt| (self.position, interrupt)),
        );
        result
    }
}

fn check_ring(bytes: u32) -> nix::Result<()> {
    (bytes.is_power_of_two() && bytes >= MIN_RING_BYTES)
        .then_some(())
        .ok_or(Errno::EINVAL)
}

impl Process {
    fn queue(&mut self, id: QueueId) -> nix::Result<&mut Queue> {
        self.queues.get_mut(&id).ok_or(Errno::EINVAL)
    }

    /// Answers `CREATE_QUEUE`.
    pub(super) fn create_queue(&mut self, node: &Node, mut pending: Pending<CreateQueue>) {
        match self.add_queue(node, &mut pending.argument) {
            Ok(Some(area)) => {
                let reply = replacement(&area, pending.argument.ctx_save_restore_address);
                pending.finish_with_file(reply, &area.file);
            }
            result => pending.finish(result.map(drop)),
        }
    }

    /// If the save area is shared virtual memory, makes a buffer to replace its pages, so that
    /// saving a wave takes no system call. The runtime has written only its headers so far.
    fn adopt_save_area(
        &mut self,
        position: usize,
        setup: &CreateQueue,
    ) -> nix::Result<Option<Arc<Buffer>>> {
        let (start, gpu) = (
            setup.ctx_save_restore_address,
            self.devices[position].vm.gpu.clone(),
        );
        let mut header = SaveAreaHeader::default();
        if self
            .user
            .read(start, bytemuck::bytes_of_mut(&mut header))
            .is_err()
        {
            return Ok(None);
        }
        let part = u64::from(setup.ctx_save_restore_size);
        let size =
            (part * u64::from(gpu.chip.xccs) + u64::from(header.debug_size)).next_multiple_of(PAGE);
        if part < PAGE
            || !start.is_multiple_of(PAGE)
            || !self.is_always_mapped(&(start..start + size))
        {
            return Ok(None);
        }
        let area = self.memory.new_buffer(size, AllocFlags::USERPTR, &gpu)?;
        for offset in (0..u64::from(gpu.chip.xccs)).map(|xcc| xcc * part) {
            let header: Vec<SaveAreaHeader> = self.user.array(start + offset, 1)?;
            area.memory()
                .write(offset as usize, bytemuck::cast_slice(&header));
        }
        self.devices[position].vm.space.map(Region {
            start,
            end: start + size,
            backing: area.backing(0),
            writable: true,
            executable: true,
            vram: false,
        })?;
        Ok(Some(area))
    }

    /// Adds a queue, and gives the buffer that must replace the pages of its save area.
    fn add_queue(
        &mut self,
        node: &Node,
        setup: &mut CreateQueue,
    ) -> nix::Result<Option<Arc<Buffer>>> {
        let position = node.position(setup.gpu_id).ok_or(Errno::EINVAL)?;
        check_ring(setup.ring_size)?;
        let engine = match QueueType::from_raw(setup.queue_type) {
            Some(QueueType::Aql) => Engine::Aql(AqlQueue::new()),
            Some(QueueType::Sdma) => Engine::Sdma(SdmaQueue::default()),
            _ => return Err(Errno::ENOTSUP),
        };
        let id = (0..MAX_QUEUES)
            .map(QueueId)
            .find(|id| !self.queues.contains_key(id))
            .ok_or(Errno::ENOMEM)?;
        setup.queue_id = id;
        let save_area = self.adopt_save_area(position, setup)?;
        let queue = Queue {
            setup: *setup,
            position,
            raised: Exceptions::empty(),
            masked: false,
            cooperative: false,
            engine,
            save_area: save_area.clone(),
            suspended: false,
            runs_on: false,
            destruction: None,
        };
        setup.doorbell_offset = self.devices[position].doorbells + 8 * u64::from(queue.doorbell());
        self.queues.insert(id, queue);
        self.raise(Source::Queue(id), Exceptions::QUEUE_NEW);
        Ok(save_area)
    }

    /// Answers `DESTROY_QUEUE`, once the queue is not suspended.
    pub(super) fn destroy_queue(&mut self, pending: Pending<DestroyQueue>) {
        let id = pending.argument.queue_id;
        match self.queue(id) {
            Err(error) => pending.finish(Err(error)),
            Ok(queue) if queue.destruction.is_some() => pending.finish(Err(Errno::EBUSY)),
            Ok(queue) if queue.suspended => queue.destruction = Some(pending),
            Ok(queue) => {
                let (position, start) = (queue.position, queue.setup.ctx_save_restore_address);
                if let Some(area) = self.queues.remove(&id).and_then(|queue| queue.save_area) {
                    self.devices[position].vm.unmap(start);
                    self.forget_svm(start..start + area.size);
                }
                self.raise(Source::Device(position), Exceptions::DEVICE_QUEUE_DELETE);
                pending.finish(Ok(()));
            }
        }
    }

    /// Answers `UPDATE_QUEUE`. The runtime stops a failed queue so, with no ring.
    pub(super) fn update_queue(&mut self, update: &UpdateQueue) -> nix::Result<()> {
        let setup = &mut self.queue(update.queue_id)?.setup;
        if update.ring_base_address != 0 {
            check_ring(update.ring_size)?;
            (setup.ring_base_address, setup.ring_size) =
                (update.ring_base_address, update.ring_size);
        }
        setup.queue_percentage = if update.ring_base_address == 0 {
            0
        } else {
            update.queue_percentage
        };
        Ok(())
    }

    /// Answers `SET_CU_MASK`. The mask does not change where waves run.
    pub(super) fn set_cu_mask(&mut self, mask: &SetCuMask) -> nix::Result<()> {
        self.make_special(mask.queue_id)?.masked = true;
        Ok(())
    }

    /// Answers `ALLOC_QUEUE_GWS`.
    pub(super) fn allocate_gws(&mut self, request: &mut AllocQueueGws) -> nix::Result<()> {
        request.first_gws = 0;
        match request.num_gws {
            0 => self.queue(request.queue_id)?.cooperative = false,
            _ => self.make_special(request.queue_id)?.cooperative = true,
        }
        Ok(())
    }

    /// A queue that is to become masked or cooperative, unless a debugger rules that out.
    fn make_special(&mut self, id: QueueId) -> nix::Result<&mut Queue> {
        let position = self.queue(id)?.position;
        if self.session.is_some() && self.devices[position].vm.gpu.has_save_workaround() {
            return Err(Errno::EBUSY);
        }
        self.queue(id)
    }

    /// Whether a GPU that debugs only plain queues has one of this kind.
    pub(super) fn has_undebuggable_queue(&self, is_of_kind: fn(&Queue) -> bool) -> bool {
        let gpu = |queue: &Queue| &self.devices[queue.position].vm.gpu;
        (self.queues.values()).any(|queue| is_of_kind(queue) && gpu(queue).has_save_workaround())
    }

    /// Gives each queue that is on its GPU a turn.
    pub(super) fn run_queues(&mut self, shared: &mut Shared) -> Activity {
        let mut activity = Activity::Stopped;
        for queue in self.queues.values_mut() {
            if (queue.suspended && !queue.runs_on)
                || queue.setup.queue_percentage == 0
                || self.devices[queue.position].evicted
            {
                continue;
            }
            let own = queue.drive(
                (&mut self.devices, &mut self.interrupts),
                shared,
                |engine, setup, doorbell, turn| match engine {
                    Engine::Aql(queue) => queue.advance(setup, doorbell, turn),
                    Engine::Sdma(queue) => queue.advance(setup, doorbell, turn),
                },
            );
            activity = activity.max(own);
        }
        activity
    }

    /// Suspends a queue for a debugger, or gives the flags that its id gets in the array.
    pub(super) fn suspend(
        &mut self,
        id: QueueId,
        clear: Exceptions,
        shared: &mut Shared,
    ) -> Result<(), u32> {
        let queue = self.queues.get_mut(&id).ok_or(QueueId::INVALID)?;
        if !queue.suspended {
            if queue.raised.contains(Exceptions::QUEUE_NEW) {
                return Err(QueueId::INVALID);
            }
            if shared.preemption_fails() {
                (queue.suspended, queue.runs_on) = (true, true);
                return Err(QueueId::ERROR | QueueId::INVALID);
            }
            let start = Instant::now();
            let saved = queue.drive(
                (&mut self.devices, &mut self.interrupts),
                shared,
                |engine, setup, _, turn| match engine {
                    Engine::Aql(queue) => queue.save(setup, turn),
                    Engine::Sdma(_) => true,
                },
            );
            shared.statistics.suspensions += 1;
            shared.statistics.saving += start.elapsed();
            if !saved {
                return Err(QueueId::ERROR | QueueId::INVALID);
            }
            queue.suspended = true;
        }
        queue.raised -= clear;
        Ok(())
    }

    /// Resumes a queue, or gives the flags that its id gets in the array.
    pub(super) fn resume(&mut self, id: QueueId, shared: &mut Shared) -> Result<(), u32> {
        let queue = self.queues.get_mut(&id).ok_or(QueueId::INVALID)?;
        let is_saved = queue.suspended && !queue.runs_on;
        if is_saved
            && self.session.as_ref().is_some_and(|it| it.active)
            && shared.preemption_fails()
        {
            return Err(QueueId::ERROR | QueueId::INVALID);
        }
        (queue.suspended, queue.runs_on) = (false, false);
        if is_saved && !self.devices[queue.position].evicted {
            let start = Instant::now();
            queue.drive(
                (&mut self.devices, &mut self.interrupts),
                shared,
                |engine, _, doorbell, turn| {
                    if let Engine::Aql(queue) = engine {
                        queue.restore(doorbell, turn);
                    }
                },
            );
            shared.statistics.saving += start.elapsed();
        }
        if let Some(pending) = queue.destruction.take() {
            self.destroy_queue(pending);
        }
        Ok(())
    }
}
