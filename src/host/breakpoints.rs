//! The `int3` bytes planted in a process, and the bytes that they replace.

use std::collections::BTreeMap;

use super::HostError;
use crate::gpu::ProcessMemory;

const INT3: u8 = 0xcc;

/// The original byte at each breakpoint's address.
#[derive(Default)]
pub(super) struct Breakpoints(BTreeMap<u64, u8>);

impl Breakpoints {
    pub fn contains(&self, address: u64) -> bool {
        self.0.contains_key(&address)
    }

    pub fn addresses(&self) -> Vec<u64> {
        self.0.keys().copied().collect()
    }

    pub fn insert(&mut self, memory: &ProcessMemory, address: u64) -> Result<(), HostError> {
        let present = read_byte(memory, address)?;
        // A library may have been unloaded, and another loaded, under an old breakpoint.
        if present != INT3 || !self.contains(address) {
            write_byte(memory, address, INT3)?;
            self.0.insert(address, present);
        }
        Ok(())
    }

    pub fn remove(&mut self, memory: &ProcessMemory, address: u64) {
        self.lift(memory, address);
        self.0.remove(&address);
    }

    /// Puts the original byte back in `memory`, which may be a child's, unless the code has gone.
    pub fn lift(&self, memory: &ProcessMemory, address: u64) {
        if let (Some(&original), Ok(INT3)) = (self.0.get(&address), read_byte(memory, address)) {
            let _ = write_byte(memory, address, original);
        }
    }

    /// Undoes `lift`.
    pub fn replant(&self, memory: &ProcessMemory, address: u64) {
        if self.0.get(&address).copied() == Some(read_byte(memory, address).unwrap_or(INT3)) {
            let _ = write_byte(memory, address, INT3);
        }
    }

    /// Replaces our breakpoints, in `bytes` read at `start`, by the program's own bytes.
    pub fn mask(&self, start: u64, bytes: &mut [u8]) {
        for (address, original) in self
            .0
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
            .0
            .range_mut(start..start.saturating_add(bytes.len() as u64))
        {
            *original = std::mem::replace(&mut bytes[(address - start) as usize], INT3);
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

fn write_byte(memory: &ProcessMemory, address: u64, byte: u8) -> Result<(), HostError> {
    memory
        .write(address, &[byte])
        .map_err(|_| HostError::Memory(address))
}
