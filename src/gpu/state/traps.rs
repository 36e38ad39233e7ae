//! Traps in GPU code.
//!
//! The GPU fetches stale code until its queues are next suspended, so code is written only while
//! all of them are. That also means that every hit is decoded before its trap is removed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wavestub_arch::instruction::{BREAKPOINT_TRAP, TRAP_BYTES};

use super::GpuState;
use crate::gpu::{Error, Result};
use crate::linux::undo::{Bytes, Change, Key};

/// A trap in the code, and who wants it there.
#[derive(Clone, Debug)]
pub struct Site {
    original: [u8; TRAP_BYTES],
    trap: [u8; TRAP_BYTES],
    /// The client does.
    pub client: bool,
    /// Waves that are escorted through a barrier stop here.
    pub escort: bool,
    /// Waves that pass here go on step by step while they are in this range.
    pub autostep: Option<Range<u64>>,
}

impl Site {
    fn change(&self, address: u64) -> Change {
        Change::Trap(Bytes::new(address, self.original, self.trap))
    }

    fn is_wanted(&self) -> bool {
        self.client || self.escort || self.autostep.is_some()
    }
}

/// Every change that we have made to GPU code.
#[derive(Default)]
pub struct Traps {
    sites: BTreeMap<u64, Site>,
    /// The sites that have an escort. Every resume asks, and a framework has a site for each kernel.
    escorts: BTreeSet<u64>,
    /// The sites whose instruction is back in memory, for waves that step over it in place.
    lifted: Vec<u64>,
    /// The program's own bytes of each instruction that another has replaced.
    replaced: BTreeMap<u64, [u8; TRAP_BYTES]>,
}

impl Traps {
    pub fn site(&self, address: u64) -> Option<&Site> {
        self.sites.get(&address)
    }

    pub fn escorts(&self) -> impl Iterator<Item = u64> {
        self.escorts.iter().copied()
    }

    pub fn has_lifted(&self) -> bool {
        !self.lifted.is_empty()
    }
}

/// The sites that could overlap `length` bytes at `address`.
fn around(address: u64, length: usize) -> Range<u64> {
    address.saturating_sub(TRAP_BYTES as u64 - 1)..address.saturating_add(length as u64)
}

/// Pairs each byte of the trap at `site` with its offset in `length` bytes at `address`.
fn overlap(site: u64, address: u64, length: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..TRAP_BYTES).filter_map(move |byte| {
        let offset = (site + byte as u64).checked_sub(address)? as usize;
        (offset < length).then_some((byte, offset))
    })
}

impl GpuState {
    /// Whether the client has a breakpoint at `address`.
    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.traps
            .sites
            .get(&address)
            .is_some_and(|site| site.client)
    }

    /// Replaces our changes, in bytes that were read from `address`, with the program's code.
    pub fn mask_breakpoints(&self, address: u64, bytes: &mut [u8]) {
        let range = around(address, bytes.len());
        let sites = self.traps.sites.range(range.clone());
        let sites = sites.map(|(&at, site)| (at, &site.original));
        for (at, original) in sites.chain(
            self.traps
                .replaced
                .range(range)
                .map(|(at, bytes)| (*at, bytes)),
        ) {
            for (byte, offset) in overlap(at, address, bytes.len()) {
                bytes[offset] = original[byte];
            }
        }
    }

    pub(in crate::gpu) fn write_beneath_breakpoints(
        &mut self,
        address: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let range = around(address, bytes.len());
        self.bypasses
            .forget(&(address..address.saturating_add(bytes.len() as u64)));
        self.write_under_traps(address, bytes)?;
        for (at, _) in self.traps.replaced.extract_if(range, |_, _| true) {
            self.memory.erase(Key::Patch(at));
        }
        Ok(())
    }

    fn write_under_traps(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let mut patched = bytes.to_vec();
        for (&at, site) in self.traps.sites.range_mut(around(address, bytes.len())) {
            for (byte, offset) in overlap(at, address, bytes.len()) {
                site.original[byte] = std::mem::replace(&mut patched[offset], site.trap[byte]);
            }
            self.memory.record(site.change(at));
        }
        self.memory.write(address, &patched)
    }

    /// Puts an instruction in place of the program's own, if that is as expected. Reads go on
    /// showing the program's.
    pub(in crate::gpu) fn replace(
        &mut self,
        address: u64,
        own: [u8; TRAP_BYTES],
        new: [u8; TRAP_BYTES],
    ) -> Result<()> {
        let mut word = [0; TRAP_BYTES];
        if self.read_global(address, &mut word).is_ok() && word == own {
            self.memory
                .record(Change::Patch(Bytes::new(address, own, new)));
            self.write_under_traps(address, &new)?;
            self.traps.replaced.insert(address, own);
        }
        Ok(())
    }

    /// Undoes every [`Self::replace`].
    pub(in crate::gpu) fn restore_replaced(&mut self) -> Result<()> {
        (self.traps.replaced.clone().into_iter())
            .try_for_each(|(address, word)| self.write_beneath_breakpoints(address, &word))
    }

    /// Forgets the changes in code that has gone. The memory may have another use by now, so
    /// nothing is put back.
    pub(super) fn forget_code(&mut self, range: Range<u64>) {
        self.bypasses.forget(&range);
        let traps = &mut self.traps;
        for (at, _) in traps.sites.extract_if(range.clone(), |_, _| true) {
            self.memory.erase(Key::Trap(at));
        }
        for (at, _) in traps.replaced.extract_if(range.clone(), |_, _| true) {
            self.memory.erase(Key::Patch(at));
        }
        traps.escorts.retain(|at| !range.contains(at));
        traps.lifted.retain(|at| !range.contains(at));
    }

    /// Changes who wants a trap at `address`, and plants or removes it to match.
    pub(in crate::gpu) fn edit_site(
        &mut self,
        address: u64,
        edit: impl FnOnce(&mut Site),
    ) -> Result<()> {
        let planted = self.traps.sites.remove(&address);
        let was_planted = planted.is_some();
        let mut site = planted.map_or_else(|| self.new_site(address), Ok)?;
        edit(&mut site);
        if site.is_wanted() && !was_planted {
            self.memory.record(site.change(address));
            let planted = self.memory.write(address, &site.trap);
            planted.inspect_err(|_| self.memory.erase(Key::Trap(address)))?;
        } else if was_planted && !site.is_wanted() {
            self.memory.write(address, &site.original)?;
            self.memory.erase(Key::Trap(address));
        }
        match site.escort {
            true => self.traps.escorts.insert(address),
            false => self.traps.escorts.remove(&address),
        };
        if site.is_wanted() {
            self.traps.sites.insert(address, site);
        }
        Ok(())
    }

    /// Edits every site, even after a failure, and returns the first failure.
    pub(in crate::gpu) fn edit_sites(&mut self, edit: impl Fn(u64, &mut Site)) -> Result<()> {
        let addresses: Vec<u64> = self.traps.sites.keys().copied().collect();
        let mut result = Ok(());
        for address in addresses {
            result = result.and(self.edit_site(address, |site| edit(address, site)));
        }
        result
    }

    fn new_site(&self, address: u64) -> Result<Site> {
        // The runtime's own kernels belong to no listed object, but a wave can be seen in one.
        let target = match self.code_object_at(address) {
            Some(object) => object.target,
            None => self
                .waves()
                .min_by_key(|wave| wave.pc().abs_diff(address))
                .map(|wave| wave.target),
        };
        let target = target
            .filter(|_| address.is_multiple_of(TRAP_BYTES as u64))
            .ok_or(Error::NotCode(address))?;
        Ok(Site {
            original: self.memory.read_pod(address)?,
            trap: target.family.trap(BREAKPOINT_TRAP),
            client: false,
            escort: false,
            autostep: None,
        })
    }

    /// Puts the instruction at `address` back until the next suspension.
    pub(in crate::gpu) fn lift(&mut self, address: u64) -> Result<()> {
        if let (Some(site), false) = (
            self.traps.sites.get(&address),
            self.traps.lifted.contains(&address),
        ) {
            self.memory.write(address, &site.original)?;
            self.traps.lifted.push(address);
        }
        Ok(())
    }

    pub(in crate::gpu) fn replant_lifted(&mut self) -> Result<()> {
        while let Some(address) = self.traps.lifted.pop() {
            if let Some(site) = self.traps.sites.get(&address) {
                self.memory.write(address, &site.trap)?;
            }
        }
        Ok(())
    }
}
