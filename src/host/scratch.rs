//! Memory that a client may allocate and write beside a core's: lldb needs it for any expression.

use std::collections::BTreeMap;
use std::io;

use super::{HostError, failed_to};
use crate::linux::maps::Map;

/// Far above sanitisers' shadows, and far below programs and libraries.
const START: u64 = 0x4e00_0000_0000;
const PAGE_BYTES: u64 = 4096;
/// The most that may be allocated at once.
const MOST_BYTES: u64 = 64 << 20;

/// The blocks, by address.
#[derive(Default)]
pub struct Scratch(BTreeMap<u64, Vec<u8>>);

impl Scratch {
    /// Adds a block of zeros, and gives its address.
    pub fn map(&mut self, size: u64) -> Result<u64, HostError> {
        let used: u64 = self.0.values().map(|block| block.len() as u64).sum();
        if size == 0 || size > MOST_BYTES - used {
            let cause = io::Error::other("a core allows from 1 byte to 64 MiB in all");
            return Err(failed_to("allocate memory")(cause));
        }
        let address = self.mappings().last().map_or(START, |last| last.range.end);
        self.0
            .insert(address, vec![0; size.next_multiple_of(PAGE_BYTES) as usize]);
        Ok(address)
    }

    pub fn unmap(&mut self, address: u64) {
        self.0.remove(&address);
    }

    /// Reads up to the end of a block, and returns how much that was.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let block = self.0.range(..=address).next_back();
        let rest = block.and_then(|(start, block)| block.get((address - start) as usize..));
        let rest = rest.unwrap_or_default();
        let length = rest.len().min(bytes.len());
        bytes[..length].copy_from_slice(&rest[..length]);
        length
    }

    /// Writes within one block, or not at all.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        let (start, block) = self.0.range_mut(..=address).next_back()?;
        let place = block
            .get_mut((address - start) as usize..)?
            .get_mut(..bytes.len())?;
        place.copy_from_slice(bytes);
        Some(())
    }

    pub fn mappings(&self) -> impl Iterator<Item = Map> {
        self.0.iter().map(|(start, block)| Map {
            range: *start..start + block.len() as u64,
            permissions: "rwxp".into(),
            ..Map::default()
        })
    }
}
