//! Spares system calls where a wave's lanes read side by side, and where many waves read the same.

use std::cell::RefCell;

use foldhash::HashMap;

use super::{GpuState, Memory};
use crate::linux::ProcessMemory;

/// A vector register's size, and that of one word of private memory in every lane.
const LINE_BYTES: usize = 256;
/// With so many it starts afresh. Most are some earlier wave's own.
const MOST_LINES: usize = 128;

#[derive(Default)]
pub struct ReadCache(RefCell<Lines>);

#[derive(Default)]
struct Lines {
    by_address: HashMap<u64, [u8; LINE_BYTES]>,
    is_on: bool,
    /// What the caller called the time at which they were read.
    epoch: u64,
}

impl ReadCache {
    /// Fills all of `buffer`, or gives `None`.
    pub fn read(&self, memory: &ProcessMemory, address: u64, buffer: &mut [u8]) -> Option<()> {
        let lines = &mut *self.0.borrow_mut();
        let is_worthwhile = lines.is_on && buffer.len() < MOST_LINES / 2 * LINE_BYTES;
        let lines = is_worthwhile.then_some(&mut lines.by_address)?;
        let mut done = 0;
        while done < buffer.len() {
            let at = address.checked_add(done as u64)?;
            let skip = at as usize % LINE_BYTES;
            let start = at - skip as u64;
            if !lines.contains_key(&start) {
                let mut line = [0; LINE_BYTES];
                memory.read(start, &mut line).ok()?;
                if lines.len() == MOST_LINES {
                    lines.clear();
                }
                lines.insert(start, line);
            }
            let count = (LINE_BYTES - skip).min(buffer.len() - done);
            buffer[done..done + count].copy_from_slice(&lines[&start][skip..skip + count]);
            done += count;
        }
        Some(())
    }
}

impl Memory {
    /// For when a write or a suspension has changed what the cache may hold.
    pub(super) fn forget_reads(&self) {
        if let Self::Live(_, ReadCache(lines)) = self {
            lines.borrow_mut().by_address.clear();
        }
    }
}

impl GpuState {
    /// Does `work`, which sees memory as it was at some time since `epoch` last changed.
    pub fn with_read_cache<T>(&self, epoch: u64, work: impl FnOnce() -> T) -> T {
        let Memory::Live(_, ReadCache(lines)) = &self.memory else {
            return work();
        };
        if std::mem::replace(&mut lines.borrow_mut().epoch, epoch) != epoch {
            self.memory.forget_reads();
        }
        lines.borrow_mut().is_on = true;
        let result = work();
        lines.borrow_mut().is_on = false;
        result
    }
}
