//! The queues of a process, as a user sees them.

use std::collections::HashMap;
use std::ops::Range;

use wavestub_kfd::{QueueEntry, QueueId};

use super::dispatch::{KERNEL_OBJECT_OFFSET, PACKET_BYTES};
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

    /// The entries of the kernels that some packets of a queue launch, each with its packet's
    /// number. A packet that is no launch may give an address that is no kernel's.
    pub fn entries_of(&self, queue: &QueueSummary, numbers: Range<u64>) -> Vec<(u64, u64)> {
        let numbers = numbers.start.max(numbers.end.saturating_sub(queue.packets))..numbers.end;
        let packet = |number| {
            (queue.entry.ring_base_address).wrapping_add(number % queue.packets * PACKET_BYTES)
        };
        const AT_ONCE: u64 = 1024;
        let (mut entries, mut all, mut first) = (HashMap::new(), Vec::new(), numbers.start);
        while first < numbers.end {
            let to_wrap = queue.packets - first % queue.packets;
            let count = (numbers.end - first).min(to_wrap).min(AT_ONCE);
            let mut packets = vec![[0; PACKET_BYTES as usize]; count as usize];
            if self
                .memory
                .read(packet(first), packets.as_flattened_mut())
                .is_err()
            {
                break;
            }
            for (bytes, number) in packets.iter().zip(first..numbers.end) {
                let descriptor = bytes[KERNEL_OBJECT_OFFSET as usize..]
                    .first_chunk::<8>()
                    .copied();
                let read = || Some(Dispatch::read(&self.memory, number, packet(number))?.entry);
                all.extend(
                    entries
                        .entry(descriptor)
                        .or_insert_with(read)
                        .map(|it| (number, it)),
                );
            }
            first += count;
        }
        all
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
