//! Notes who takes each place in a queue's ring.
//!
//! A thread takes its place before it writes its packet, so the note is there before the GPU can
//! run the kernel, and it names the right thread where several share a queue.

use core::cell::Cell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use wavestub_log::{Launch, Queue, pair};

use crate::sys::{self, ThreadWord};
use crate::{Functions, Recorder, hip, recorder};

/// The most launches that are kept of one queue.
const MOST_LAUNCHES: u64 = 1 << 17;
/// A queue's `handle` while its place is being filled or cleared.
const BUSY: u64 = 1;

/// Slots of ROCr's `CoreApiTable`. The functions of a range differ only in their memory order.
mod slot {
    pub const DESTROY: usize = 9;
    pub const STORE_WRITE_INDEX: core::ops::Range<usize> = 15..17;
    pub const CAS_WRITE_INDEX: core::ops::Range<usize> = 17..21;
    pub const END: usize = 25;
}

/// The start of `hsa_queue_t`.
#[repr(C)]
struct HsaQueue {
    kind_and_features: u64,
    ring: u64,
    doorbell: u64,
    packets: u32,
}

type Function = unsafe extern "C" fn(*const HsaQueue, u64, u64) -> u64;

static ORIGINALS: [AtomicUsize; slot::END] = [const { AtomicUsize::new(0) }; slot::END];

pub fn wrap(core: Functions) {
    macro_rules! wrap {
        ($($slot:literal)*) => {$(core.wrap($slot, wrapper::<$slot> as Function as usize, &ORIGINALS[$slot]);)*};
    }
    wrap!(9 15 16 17 18 19 20 21 22 23 24);
}

unsafe extern "C" fn wrapper<const SLOT: usize>(
    queue: *const HsaQueue,
    first: u64,
    second: u64,
) -> u64 {
    let recorder = recorder();
    if let (Some(recorder), slot::DESTROY) = (recorder, SLOT) {
        recorder.forget_queues(|handle| handle == queue as u64);
    }
    // SAFETY: the arguments are the caller's own, and one that the function lacks is ignored.
    let old = unsafe {
        core::mem::transmute::<usize, Function>(ORIGINALS[SLOT].load(Acquire))(queue, first, second)
    };
    let taken = match SLOT {
        slot::DESTROY => 0..0,
        _ if slot::STORE_WRITE_INDEX.contains(&SLOT) => first.saturating_sub(1)..first,
        _ if slot::CAS_WRITE_INDEX.contains(&SLOT) => old..if old == first { second } else { old },
        _ => old..old.saturating_add(first),
    };
    if let Some(recorder) = recorder.filter(|_| !taken.is_empty()) {
        // SAFETY: the runtime has just used this queue.
        recorder.note_packets(unsafe { &*queue }, taken);
    }
    old
}

/// A call of `hipGraphLaunch`.
struct GraphLaunch {
    graph: u64,
    number: u32,
    packets: Cell<u32>,
    /// Its first packet's, which serves for the rest.
    stack: Cell<u64>,
}

/// Marks the packets that `launch` submits as those of a graph.
pub fn in_graph(graph: u64, launch: impl FnOnce() -> u32) -> u32 {
    static LAUNCHES: AtomicU32 = AtomicU32::new(0);
    let own = GraphLaunch {
        graph,
        number: LAUNCHES.fetch_add(1, Relaxed),
        packets: Cell::new(0),
        stack: Cell::new(0),
    };
    let outer = ThreadWord::Graph.replace(&raw const own as usize);
    let status = launch();
    ThreadWord::Graph.replace(outer);
    status
}

impl Recorder {
    fn queues(&self) -> impl Iterator<Item = &Queue<AtomicU64>> {
        self.log
            .queues
            .iter()
            .take(self.log.header.queues_used.load(Relaxed) as usize)
    }

    pub fn forget_queues(&self, is_gone: impl Fn(u64) -> bool) {
        for queue in self.queues() {
            let handle = queue.handle.load(Acquire);
            if handle > BUSY
                && is_gone(handle)
                && queue
                    .handle
                    .compare_exchange(handle, BUSY, AcqRel, Relaxed)
                    .is_ok()
            {
                let bytes = queue.capacity.load(Relaxed) * size_of::<Launch<u64>>() as u64;
                // SAFETY: the array is ours, and nobody submits to a queue that has ended.
                unsafe { sys::unmap(queue.launches.load(Relaxed), bytes) };
                queue.handle.store(0, Release);
            }
        }
    }

    #[cold]
    fn add_queue(&self, own: &HsaQueue) -> Option<&Queue<AtomicU64>> {
        // HIP may have been loaded after ROCr started.
        hip::wrap();
        let is_taken = |(_, it): &(u64, &Queue<AtomicU64>)| {
            it.handle.compare_exchange(0, BUSY, AcqRel, Relaxed).is_ok()
        };
        let (used, queue) = (1..).zip(&self.log.queues).find(is_taken)?;
        // A thread takes its place before the ring has room, so notes run ahead of packets.
        let capacity = (2 * u64::from(own.packets)).clamp(1, MOST_LAUNCHES);
        let Some(launches) = sys::zeros(capacity as usize * size_of::<Launch<u64>>()) else {
            queue.handle.store(0, Release);
            return None;
        };
        queue.ring.store(own.ring, Relaxed);
        queue.capacity.store(capacity, Relaxed);
        queue.launches.store(launches as u64, Relaxed);
        self.log.header.queues_used.fetch_max(used, Relaxed);
        queue.handle.store(&raw const *own as u64, Release);
        Some(queue)
    }

    #[inline(always)]
    fn note_packets(&self, own: &HsaQueue, numbers: core::ops::Range<u64>) {
        let known = self
            .queues()
            .find(|it| it.handle.load(Acquire) == &raw const *own as u64);
        let Some(queue) = known.or_else(|| self.add_queue(own)) else {
            return;
        };
        let capacity = queue.capacity.load(Relaxed) as usize;
        // SAFETY: the array has that many records, and the word is null or leads up this stack.
        let (launches, graph): (&[Launch<AtomicU64>], _) = unsafe {
            (
                core::slice::from_raw_parts(queue.launches.load(Relaxed) as _, capacity),
                (ThreadWord::Graph.get() as *const GraphLaunch).as_ref(),
            )
        };
        let stack = graph
            .map(|it| it.stack.get())
            .filter(|it| *it != 0)
            .unwrap_or_else(|| self.stack());
        graph.inspect(|it| it.stack.set(stack));
        let (thread, clock) = (sys::thread_id(), self.log.header.clock.load(Relaxed));
        for number in numbers.take(capacity) {
            let launch = &launches[number as usize % capacity];
            let in_graph = graph.map(|it| {
                pair(
                    it.number,
                    it.packets.replace(it.packets.get().wrapping_add(1)),
                )
            });
            launch.number.store(0, Relaxed);
            launch.stack.store(stack, Release);
            launch.thread.store(thread.into(), Relaxed);
            launch.clock.store(clock, Relaxed);
            launch.graph.store(graph.map_or(0, |it| it.graph), Relaxed);
            launch.in_graph.store(in_graph.unwrap_or(0), Relaxed);
            launch.number.store(number.wrapping_add(1), Release);
        }
    }
}
