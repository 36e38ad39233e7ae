//! Traps in GPU code.
//!
//! The GPU fetches stale code until its queues are next suspended, so code is written only while
//! all of them are. That also means that every hit is decoded before its trap is removed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wavestub_arch::instruction::{BREAKPOINT_TRAP, TRAP_BYTES};

use super::{Error, Gpu, Result};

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
    fn is_wanted(&self) -> bool {
        self.client || self.escort || self.autostep.is_some()
    }
}

#[derive(Default)]
pub struct Breakpoints {
    pub sites: BTreeMap<u64, Site>,
    /// Where escorts were planted. Every resume asks, and a framework has a site for each kernel.
    pub exits: BTreeSet<u64>,
    /// The sites whose instruction is back in memory, for waves that step over it in place.
    pub lifted: Vec<u64>,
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

impl Gpu {
    /// Makes every wave that reaches one of `addresses` stop.
    pub fn insert_breakpoints(&mut self, addresses: &[u64]) -> Result<()> {
        self.set_client_sites(addresses, true)
    }

    /// Removes the breakpoints at those of `addresses` that have one.
    pub fn remove_breakpoints(&mut self, addresses: &[u64]) -> Result<()> {
        self.set_client_sites(addresses, false)
    }

    fn set_client_sites(&mut self, addresses: &[u64], wanted: bool) -> Result<()> {
        let changed = Vec::from_iter(
            addresses
                .iter()
                .filter(|at| self.has_breakpoint(**at) != wanted),
        );
        if changed.is_empty() {
            return Ok(());
        }
        self.while_suspended(|gpu| {
            (changed.into_iter()).try_for_each(|at| gpu.edit_site(*at, |site| site.client = wanted))
        })
    }

    /// Whether the client has a breakpoint at `address`.
    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.breakpoints
            .sites
            .get(&address)
            .is_some_and(|site| site.client)
    }

    /// Makes each wave that passes `start` go on one instruction at a time while it is `within`
    /// a range, so that its faults and watch hits are exact on any GPU.
    pub fn add_autostep(&mut self, start: u64, within: Range<u64>) -> Result<()> {
        self.while_suspended(|gpu| gpu.edit_site(start, |site| site.autostep = Some(within)))
    }

    /// Lets all waves run freely again.
    pub fn clear_autosteps(&mut self) -> Result<()> {
        self.while_suspended(|gpu| {
            gpu.waves.values_mut().for_each(|wave| wave.autostep = None);
            gpu.edit_sites(|_, site| site.autostep = None)
        })
    }

    /// Replaces our traps and waits, in bytes that were read from `address`, with the program's code.
    pub fn mask_breakpoints(&self, address: u64, bytes: &mut [u8]) {
        let range = around(address, bytes.len());
        let sites = self.breakpoints.sites.range(range.clone());
        let sites = sites.map(|(&at, site)| (at, &site.original));
        for (at, original) in sites.chain(self.releases.within(range)) {
            for (byte, offset) in overlap(at, address, bytes.len()) {
                bytes[offset] = original[byte];
            }
        }
    }

    pub(super) fn write_beneath_breakpoints(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.releases.forget(around(address, bytes.len()));
        let mut patched = bytes.to_vec();
        for (&at, site) in self
            .breakpoints
            .sites
            .range_mut(around(address, bytes.len()))
        {
            for (byte, offset) in overlap(at, address, bytes.len()) {
                site.original[byte] = std::mem::replace(&mut patched[offset], site.trap[byte]);
            }
        }
        self.memory.write(address, &patched)
    }

    /// Changes who wants a trap at `address`, and plants or removes it to match.
    pub(super) fn edit_site(&mut self, address: u64, edit: impl FnOnce(&mut Site)) -> Result<()> {
        let planted = self.breakpoints.sites.remove(&address);
        let was_planted = planted.is_some();
        let mut site = planted.map_or_else(|| self.new_site(address), Ok)?;
        edit(&mut site);
        if site.is_wanted() != was_planted {
            self.memory.write(
                address,
                if was_planted {
                    &site.original
                } else {
                    &site.trap
                },
            )?;
        }
        if site.is_wanted() {
            self.breakpoints.sites.insert(address, site);
        }
        Ok(())
    }

    /// Edits every site, even after a failure, and returns the first failure.
    pub(super) fn edit_sites(&mut self, edit: impl Fn(u64, &mut Site)) -> Result<()> {
        let addresses: Vec<u64> = self.breakpoints.sites.keys().copied().collect();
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
    pub(super) fn lift(&mut self, address: u64) -> Result<()> {
        if let (Some(site), false) = (
            self.breakpoints.sites.get(&address),
            self.breakpoints.lifted.contains(&address),
        ) {
            self.memory.write(address, &site.original)?;
            self.breakpoints.lifted.push(address);
        }
        Ok(())
    }

    pub(super) fn replant_lifted(&mut self) -> Result<()> {
        while let Some(address) = self.breakpoints.lifted.pop() {
            if let Some(site) = self.breakpoints.sites.get(&address) {
                self.memory.write(address, &site.trap)?;
            }
        }
        Ok(())
    }
}
