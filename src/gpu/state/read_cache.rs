//! Spares a system call for each lane when all the lanes of a wave read side by side.

use std::cell::RefCell;

use foldhash::HashMap;

use super::{GpuState, Memory};
use crate::linux::ProcessMemory;

/// A vector register's size, and that of one word of private memory in every lane.
const LINE_BYTES: usize = 256;
/// Reads of further lines go straight to the process.
const MOST_LINES: usize = 64;

/// Lines of memory by their addresses, while the cache is on.
#[derive(Default)]
pub struct ReadCache(RefCell<Option<HashMap<u64, [u8; LINE_BYTES]>>>);

impl ReadCache {
    /// Fills all of `buffer`, or gives `None`.
    pub fn read(&self, memory: &ProcessMemory, address: u64, buffer: &mut [u8]) -> Option<()> {
        let mut lines = self.0.borrow_mut();
        let lines = lines.as_mut()?;
        let mut done = 0;
        while done < buffer.len() {
            let at = address.checked_add(done as u64)?;
            let skip = at as usize % LINE_BYTES;
            let start = at - skip as u64;
            if !lines.contains_key(&start) {
                let mut line = [0; LINE_BYTES];
                (lines.len() < MOST_LINES).then(|| memory.read(start, &mut line).ok())??;
                lines.insert(start, line);
            }
            let count = (LINE_BYTES - skip).min(buffer.len() - done);
            buffer[done..done + count].copy_from_slice(&lines[&start][skip..skip + count]);
            done += count;
        }
        Some(())
    }
}

impl GpuState {
    /// Does `work`, which must write nothing, reading each line of memory only once.
    pub fn with_read_cache<T>(&self, work: impl FnOnce() -> T) -> T {
        let Memory::Live(_, ReadCache(lines)) = &self.memory else {
            return work();
        };
        lines.replace(Some(HashMap::default()));
        let result = work();
        lines.take();
        result
    }
}
