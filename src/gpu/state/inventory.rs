//! The queues of a process, as a user sees them.

use wavestub_kfd::QueueEntry;

use super::GpuState;
use super::dispatch::PACKET_BYTES;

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
