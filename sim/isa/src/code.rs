//! The instruction cache.

use crate::{Context, UnknownInstruction, Wave, Yield};

/// The code that waves of one target have fetched from one address space.
/// Like the hardware's cache, it does not notice writes.
#[derive(Default)]
pub struct CodeCache {
    pages: Vec<u64>,
}

impl CodeCache {
    /// Forgets all code, so that waves fetch it anew.
    pub fn invalidate(&mut self) {
        self.pages.clear();
    }
}

impl Wave {
    /// Runs at most `budget` instructions.
    pub fn run(&mut self, _context: &mut Context<'_>, _budget: u32) -> Yield {
        Yield::Unknown(UnknownInstruction {
            target: self.target.name,
            pc: self.pc,
            name: "no decoder".into(),
            words: Vec::new(),
        })
    }
}
