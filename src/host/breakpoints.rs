//! The `int3` bytes planted in a process, and the bytes that they replace.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{HostError, Pid};
use crate::linux::ProcessMemory;
use crate::linux::undo::{self, Bytes, Change, Key};

const INT3: u8 = 0xcc;

/// The original byte at each breakpoint's address. A clone is for a process in the same memory.
#[derive(Clone)]
pub(super) struct Breakpoints {
    /// The process under which the undo log has them.
    owner: Pid,
    originals: Rc<RefCell<BTreeMap<u64, u8>>>,
}

impl Breakpoints {
    pub fn new(owner: Pid) -> Self {
        Self {
            owner,
            originals: Rc::default(),
        }
    }

    fn record(&self, address: u64, original: u8) {
        undo::record(
            self.owner.0,
            Change::Trap(Bytes::new(address, [original], [INT3])),
        );
    }

    pub fn contains(&self, address: u64) -> bool {
        self.original(address).is_some()
    }

    fn original(&self, address: u64) -> Option<u8> {
        self.originals.borrow().get(&address).copied()
    }

    /// Whether another tracee runs in this memory.
    pub fn is_shared(&self) -> bool {
        Rc::strong_count(&self.originals) > 1
    }

    pub fn addresses(&self) -> Vec<u64> {
        self.originals.borrow().keys().copied().collect()
    }

    pub fn insert(&mut self, memory: &ProcessMemory, address: u64) -> Result<(), HostError> {
        let present = read_byte(memory, address)?;
        // A library may have been unloaded, and another loaded, under an old breakpoint.
        if present != INT3 || !self.contains(address) {
            self.record(address, present);
            write_byte(memory, address, INT3)
                .inspect_err(|_| undo::erase(self.owner.0, Key::Trap(address)))?;
            self.originals.borrow_mut().insert(address, present);
        }
        Ok(())
    }

    pub fn remove(&mut self, memory: &ProcessMemory, address: u64) {
        self.lift(memory, address);
        self.originals.borrow_mut().remove(&address);
        undo::erase(self.owner.0, Key::Trap(address));
    }

    /// Puts the original byte back in `memory`, which may be a child's, unless the code has gone.
    pub fn lift(&self, memory: &ProcessMemory, address: u64) {
        if let (Some(original), Ok(INT3)) = (self.original(address), read_byte(memory, address)) {
            rewrite(memory, address, original);
        }
    }

    pub fn lift_all(&self, memory: &ProcessMemory) {
        for address in self.addresses() {
            self.lift(memory, address);
        }
    }

    /// Undoes `lift`.
    pub fn replant(&self, memory: &ProcessMemory, address: u64) {
        if self.original(address) == Some(read_byte(memory, address).unwrap_or(INT3)) {
            rewrite(memory, address, INT3);
        }
    }

    /// Replaces our breakpoints, in `bytes` read at `start`, by the program's own bytes.
    pub fn mask(&self, start: u64, bytes: &mut [u8]) {
        for (address, original) in self
            .originals
            .borrow()
            .range(start..start.saturating_add(bytes.len() as u64))
        {
            let byte = &mut bytes[(address - start) as usize];
            if *byte == INT3 {
                *byte = *original;
            }
        }
    }

    /// Takes `bytes`, about to be written at `start`, as the program's own, and keeps breakpoints.
    pub fn preserve(&mut self, start: u64, bytes: &mut [u8]) {
        for (address, original) in self
            .originals
            .borrow_mut()
            .range_mut(start..start.saturating_add(bytes.len() as u64))
        {
            *original = std::mem::replace(&mut bytes[(address - start) as usize], INT3);
            self.record(*address, *original);
        }
    }
}

fn read_byte(memory: &ProcessMemory, address: u64) -> Result<u8, HostError> {
    let mut byte = [0];
    memory
        .read(address, &mut byte)
        .map_err(|_| HostError::Memory(address))?;
    Ok(byte[0])
}

/// Writes a byte that has just been read.
fn rewrite(memory: &ProcessMemory, address: u64, byte: u8) {
    if let Err(error) = write_byte(memory, address, byte) {
        log::debug!("the process has ended, or has unmapped a breakpoint: {error}");
    }
}

fn write_byte(memory: &ProcessMemory, address: u64, byte: u8) -> Result<(), HostError> {
    memory
        .write(address, &[byte])
        .map_err(|_| HostError::Memory(address))
}
