//! The device memory that nothing has written since it was allocated.
//!
//! Whatever could have been written counts as written, so that a doubt costs no false alarm.

use std::ops::Range;

use rangemap::RangeSet;

use crate::host::tracking::{Allocation, Write};

/// With more ranges than this, all counts as written.
const MOST_RANGES: usize = 1 << 20;

#[derive(Default)]
pub struct Unwritten {
    ranges: RangeSet<u64>,
    /// The clock of the last allocation that has been taken in.
    clock: u64,
}

impl Unwritten {
    /// Takes in the allocations and the host's writes, each oldest first. Earlier ones may repeat.
    pub fn update(&mut self, allocations: &[Allocation], writes: &[Write]) {
        let news = allocations.partition_point(|it| it.made.clock <= self.clock);
        let mut writes = writes.iter().peekable();
        for allocation in &allocations[news..] {
            while let Some(write) = writes.next_if(|it| it.clock < allocation.made.clock) {
                self.apply(write, allocations);
            }
            self.clock = allocation.made.clock;
            match allocation.is_device_memory() && allocation.size > 0 {
                true => self.ranges.insert(allocation.range()),
                // The runtime also describes parts of the program's allocations, and their pools.
                false if allocation.is_internal => {}
                false => self.forget(allocation.range()),
            }
        }
        writes.for_each(|write| self.apply(write, allocations));
    }

    fn apply(&mut self, write: &Write, allocations: &[Allocation]) {
        match (write.address, write.size) {
            (Some(address), Some(size)) => self.forget(address..address.saturating_add(size)),
            (Some(address), None) => {
                let holders = allocations
                    .iter()
                    .filter(|it| it.range().contains(&address));
                holders.for_each(|it| self.forget(it.range()));
            }
            (None, _) => self.forget_all(),
        }
    }

    pub fn forget(&mut self, range: Range<u64>) {
        if self.ranges.len() >= MOST_RANGES {
            self.forget_all();
        } else if !range.is_empty() {
            self.ranges.remove(range);
        }
    }

    pub fn forget_all(&mut self) {
        self.ranges.clear();
    }

    pub fn within(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let all = self.ranges.overlapping(&range);
        all.map(|it| it.start.max(range.start)..it.end.min(range.end))
            .collect()
    }
}
