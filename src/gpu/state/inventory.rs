//! The queues of a process, as a user sees them.

use wavestub_kfd::{QueueEntry, QueueId};

use super::dispatch::PACKET_BYTES;
use super::{Dispatch, GpuState};

/// One AQL queue.
pub struct QueueSummary {
    /// All that the driver says of it.
    pub entry: QueueEntry,
    /// How many packets its ring holds.
    pub packets: u64,
    /// How many packets the GPU has taken, if that can be read.
    pub read: Option<u64>,
    /// How many the program has written, if that can be read.
    pub written: Option<u64>,
}

impl GpuState {
    /// The address of a queue's ring.
    pub fn ring_of(&self, queue: QueueId) -> Option<u64> {
        Some(self.queues.get(&queue)?.entry().ring_base_address)
    }

    /// The launch that a packet was, if it was one and the ring at this address still holds it.
    pub fn packet(&self, ring: u64, number: u64) -> Option<Dispatch> {
        let queue = self
            .queue_summaries()
            .find(|it| it.entry.ring_base_address == ring)?;
        // The places that threads have taken may be written as soon as the GPU has left them.
        let written = queue
            .written?
            .min(queue.read?.saturating_add(queue.packets));
        (number < written && written - number <= queue.packets).then_some(())?;
        let address = ring.checked_add(number % queue.packets * PACKET_BYTES)?;
        Dispatch::read(&self.memory, number, address)
    }

    /// The queues that can run kernels, by id.
    pub fn queue_summaries(&self) -> impl Iterator<Item = QueueSummary> {
        self.queues.values().map(|queue| QueueSummary {
            entry: queue.entry(),
            packets: u64::from(queue.entry().ring_size) / PACKET_BYTES,
            read: self
                .memory
                .read_pod(queue.entry().read_pointer_address)
                .ok(),
            written: self
                .memory
                .read_pod(queue.entry().write_pointer_address)
                .ok(),
        })
    }
}
