//! The table of allocations. An address has a short run of places, and takes the best of those.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use wavestub_log::{ALLOCATIONS, Allocation, CALLS, PIECE, Status, Table, halves, pair};

use crate::stacks::scatter;
use crate::{Recorder, sys};

pub const PAGE_BYTES: u64 = 4096;
const PLACES: usize = 32;
/// How many guarded allocations keep their addresses out of use after they are freed.
const QUARANTINED: usize = 4096;
/// How many allocations are withheld, and the most bytes of each.
const WITHHELD: usize = 128;
pub const MOST_WITHHELD_BYTES: u64 = 2 << 20;
/// In a word of the quarantine, the bits below an allocation's first page count its pages.
const COUNT_BITS: u32 = 28;

/// The addresses that are kept out of use.
pub struct Quarantine {
    next: AtomicUsize,
    ranges: [AtomicU64; QUARANTINED],
    /// Under a check, the small allocations that ROCr has yet to be given back.
    withheld: [AtomicU64; WITHHELD],
}

impl Quarantine {
    /// Keeps a small allocation from being used again. Gives the one to free in its place, or 0.
    pub fn withhold(&self, address: u64) -> u64 {
        self.withheld[self.next.fetch_add(1, Relaxed) % WITHHELD].swap(address, AcqRel)
    }

    /// For a runtime that starts a second time.
    pub fn forget_withheld(&self) {
        self.withheld.iter().for_each(|it| it.store(0, Relaxed));
    }

    /// Keeps the addresses of an allocation that has been unmapped from being used again.
    pub fn admit(&self, address: u64, size: u64) {
        let (page, pages) = (
            address / PAGE_BYTES,
            (address % PAGE_BYTES + size).div_ceil(PAGE_BYTES),
        );
        if pages >> COUNT_BITS == 0 && sys::reserve(page * PAGE_BYTES, pages * PAGE_BYTES) {
            let place = &self.ranges[self.next.fetch_add(1, Relaxed) % QUARANTINED];
            let old = place.swap(page << COUNT_BITS | pages, AcqRel);
            if old != 0 {
                // SAFETY: this reservation is ours, and only this thread has taken it out.
                unsafe {
                    sys::unmap(
                        (old >> COUNT_BITS) * PAGE_BYTES,
                        old % (1 << COUNT_BITS) * PAGE_BYTES,
                    )
                };
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Place<'a>(&'a Allocation<AtomicU64>, Status);

impl Place<'_> {
    pub fn is_shifted(self) -> bool {
        self.1.is_shifted
    }

    pub fn size(self) -> u64 {
        self.0.size.load(Relaxed)
    }

    /// Whether it holds an allocation at `address` that `call` would free or replace. HIP's record
    /// of an allocation and ROCr's are kept apart.
    fn holds(self, address: u64, call: u8) -> bool {
        let is_hips = |call: u8| {
            CALLS
                .get(usize::from(call))
                .is_some_and(|it| it.table == Table::Hip)
        };
        self.0.address.load(Relaxed) == address && is_hips(self.1.maker) == is_hips(call)
    }

    /// Makes it a record of nothing, which is the first to be replaced.
    pub fn withdraw(self) {
        self.0.address.store(0, Relaxed);
        self.0.freed_at.store(0, Relaxed);
        self.0.status.store(
            Status {
                phase: Status::FREED,
                ..self.1
            }
            .pack(),
            Release,
        );
    }

    fn claim(self) -> Option<Self> {
        let busy = Status {
            phase: Status::BUSY,
            ..self.1
        };
        let claimed = (self.0.status).compare_exchange(self.1.pack(), busy.pack(), AcqRel, Relaxed);
        claimed.ok().map(|_| self)
    }
}

impl Recorder {
    fn places(&self, address: u64) -> impl Iterator<Item = Place<'_>> {
        let first = scatter(address) as usize;
        (first..first + PLACES).map(|at| {
            let record = &self.log.allocations[at % ALLOCATIONS];
            Place(record, Status::unpack(record.status.load(Acquire)))
        })
    }

    pub fn find_live(&self, address: u64, call: u8) -> Option<Place<'_>> {
        let used = self
            .places(address)
            .take_while(|it| it.1.phase != Status::EMPTY);
        used.filter(|it| it.1.phase == Status::LIVE && it.holds(address, call))
            .max_by_key(|it| it.0.made_at.load(Relaxed))
    }

    /// A place that held the same allocation before, or an empty one, or the one freed longest ago.
    fn best_place(&self, address: u64, size: u64, call: u8) -> Option<Place<'_>> {
        let is_freed = |it: &Place| it.1.phase == Status::FREED;
        let is_same =
            |it: &Place| is_freed(it) && it.holds(address, call) && it.0.size.load(Relaxed) == size;
        let oldest = || {
            self.places(address)
                .filter(is_freed)
                .min_by_key(|it| it.0.freed_at.load(Relaxed))
        };
        (self
            .places(address)
            .find(|it| it.1.phase == Status::EMPTY || is_same(it)))
        .or_else(oldest)
    }

    fn tick(&self) -> u64 {
        self.log.header.clock.fetch_add(1, Relaxed) + 1
    }

    /// Gives nothing if the allocation was not noted.
    pub fn note_allocation(
        &self,
        call: u8,
        address: u64,
        size: u64,
        is_shifted: bool,
    ) -> Option<()> {
        (address != 0).then_some(())?;
        let stack = self.stack();
        let Some(Place(record, _)) =
            (0..PLACES).find_map(|_| self.best_place(address, size, call)?.claim())
        else {
            self.log.header.lost.fetch_add(1, Relaxed);
            return None;
        };
        let piece = self.log.allocations.element_offset(record)? / PIECE;
        self.log.used[piece / 64].fetch_or(1 << (piece % 64), Relaxed);
        record.address.store(address, Relaxed);
        record.size.store(size, Relaxed);
        record.made_at.store(self.tick(), Relaxed);
        record.made_by.store(stack, Relaxed);
        record.threads.store(sys::thread_id().into(), Relaxed);
        let status = Status {
            phase: Status::LIVE,
            maker: call,
            freer: 0,
            is_shifted,
        };
        record.status.store(status.pack(), Release);
        Some(())
    }

    pub fn note_free(&self, place: Place, call: u8) {
        let stack = self.stack();
        let Some(Place(record, status)) = place.claim() else {
            return;
        };
        if status.is_shifted {
            self.quarantine
                .admit(record.address.load(Relaxed), record.size.load(Relaxed));
        }
        record.freed_at.store(self.tick(), Relaxed);
        record.freed_by.store(stack, Relaxed);
        let (maker, _) = halves(record.threads.load(Relaxed));
        record.threads.store(pair(maker, sys::thread_id()), Relaxed);
        let freed = Status {
            phase: Status::FREED,
            freer: call,
            ..status
        };
        record.status.store(freed.pack(), Release);
    }
}
