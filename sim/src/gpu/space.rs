//! A process's memory as a GPU sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{NoUninit, Pod};
use nix::errno::Errno;
use rangemap::RangeMap;
use wavestub_isa::{Access, Fault, FaultCause, Memory};

use super::UserMemory;
use crate::sys::SharedMemory;

/// What lies behind a range of GPU addresses.
#[derive(Clone, Debug)]
pub enum Backing {
    /// Memory that wavesim maps too, from this offset on.
    Shared(Arc<SharedMemory>, u64),
    /// The program's own memory at this host address.
    User(u64),
}

/// A mapped range of GPU addresses.
#[derive(Clone, Debug)]
pub struct Region {
    /// Its first address.
    pub start: u64,
    /// The address past its last.
    pub end: u64,
    /// Its memory.
    pub backing: Backing,
    /// Whether it takes stores.
    pub writable: bool,
    /// Whether code can be fetched from it.
    pub executable: bool,
    /// Whether it is a GPU's own memory.
    pub vram: bool,
}

/// What a GPU may do with host memory at its host address, as far as the process itself may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostRights {
    /// Whether it sees the memory at all.
    pub readable: bool,
    /// Whether it may store.
    pub writable: bool,
    /// Whether it may fetch code.
    pub executable: bool,
}

/// The largest region that [`AddressSpace::freeze_new_code`] copies.
const MAX_FROZEN_BYTES: u64 = 4 << 20;

#[derive(Debug)]
struct Entry {
    region: Region,
    /// Whether code was fetched from it.
    fetched: AtomicBool,
}

/// The page tables of one process on one GPU.
#[derive(Debug)]
pub struct AddressSpace {
    /// Shared virtual memory, which lies beneath the regions.
    pub host: RangeMap<u64, HostRights>,
    /// Whether an access that finds no page is retried, once the driver has mapped the host's.
    pub xnack: bool,
    user: Arc<UserMemory>,
    /// Sorted and disjoint.
    entries: Vec<Entry>,
    /// The starts of the VRAM regions mapped since the loader last flushed the caches.
    new_vram: BTreeSet<u64>,
    /// What instruction fetches see in place of a region's memory, by its start.
    frozen: BTreeMap<u64, Vec<u8>>,
}

impl AddressSpace {
    /// A space with nothing mapped.
    pub fn new(user: Arc<UserMemory>, xnack: bool) -> Self {
        Self {
            host: RangeMap::new(),
            xnack,
            user,
            entries: Vec::new(),
            new_vram: BTreeSet::new(),
            frozen: BTreeMap::new(),
        }
    }

    /// The index of the region that holds `address`, or else of the next.
    fn search(&self, address: u64) -> usize {
        self.entries
            .partition_point(|entry| entry.region.end <= address)
    }

    /// Whether a region lies in `range`, if only in part.
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        (self.entries.get(self.search(range.start))).is_some_and(|it| it.region.start < range.end)
    }

    /// Maps a region, unless it overlaps another.
    pub fn map(&mut self, region: Region) -> nix::Result<()> {
        if self.overlaps(&(region.start..region.end)) {
            return Err(Errno::EINVAL);
        }
        let at = self.search(region.start);
        if region.vram && region.end - region.start <= MAX_FROZEN_BYTES {
            self.new_vram.insert(region.start);
        }
        self.entries.insert(
            at,
            Entry {
                region,
                fetched: AtomicBool::new(false),
            },
        );
        Ok(())
    }

    /// Unmaps the region at `start`, and says whether code was fetched from it.
    pub(super) fn unmap(&mut self, start: u64) -> bool {
        self.new_vram.remove(&start);
        self.frozen.remove(&start);
        let at = self.search(start);
        self.entries
            .get(at)
            .is_some_and(|entry| entry.region.start == start)
            && self.entries.remove(at).fetched.into_inner()
    }

    /// Takes code that was just loaded to be in the L2 cache, though no wave has fetched it.
    pub fn freeze_new_code(&mut self) {
        for start in std::mem::take(&mut self.new_vram) {
            let mut bytes = vec![0; (self.entries[self.search(start)].region.end - start) as usize];
            if self.port().read(start, &mut bytes).is_ok() {
                self.frozen.insert(start, bytes);
            }
        }
    }

    /// Lets instruction fetches see memory again.
    pub fn thaw_code(&mut self) {
        self.frozen.clear();
    }

    /// The rights to the host's memory at `address`, where no region is, and where they end.
    #[cold]
    fn host_rights(&self, address: u64) -> (HostRights, u64) {
        let next_region = self.entries.get(self.search(address));
        let limit = next_region.map_or(u64::MAX, |next| next.region.start);
        let unregistered = HostRights {
            readable: self.xnack,
            writable: true,
            executable: false,
        };
        match self.host.overlapping(address..u64::MAX).next() {
            Some((range, rights)) if range.start <= address => (*rights, limit.min(range.end)),
            Some((range, _)) => (unregistered, limit.min(range.start)),
            None => (unregistered, limit),
        }
    }

    /// A way to access the space.
    pub fn port(&self) -> Port<'_> {
        Port {
            space: self,
            recent: [0; 2],
        }
    }
}

/// Access to an [`AddressSpace`], remembering the regions last used.
pub struct Port<'a> {
    space: &'a AddressSpace,
    recent: [usize; 2],
}

fn not_present(address: u64, access: Access) -> Fault {
    Fault {
        address,
        access,
        cause: FaultCause::NotPresent,
    }
}

/// Where the byte at a GPU address is.
enum Place<'a> {
    Shared(&'a SharedMemory, usize),
    /// Pinned at this host address, whatever the process may do with it now.
    Pinned(u64),
    /// At the same host address, if the process has memory there.
    Host,
}

impl<'a> Port<'a> {
    /// Translates an address, and says for how many bytes the translation holds: at least one.
    fn translate(&mut self, address: u64, access: Access) -> Result<(Place<'a>, usize), Fault> {
        let entries = &self.space.entries;
        let holder = |at: usize| {
            entries
                .get(at)
                .filter(|entry| (entry.region.start..entry.region.end).contains(&address))
        };
        let found = holder(self.recent[0])
            .or_else(|| holder(self.recent[1]))
            .or_else(|| {
                self.recent = [self.space.search(address), self.recent[0]];
                holder(self.recent[0])
            });
        let (place, end, writable, executable) = if let Some(Entry { region, fetched }) = found {
            if access == Access::Execute {
                fetched.store(true, Relaxed);
            }
            let offset = address - region.start;
            let place = match &region.backing {
                Backing::Shared(memory, first) => Place::Shared(memory, (first + offset) as usize),
                Backing::User(host) => Place::Pinned(host + offset),
            };
            (place, region.end, region.writable, region.executable)
        } else {
            let (rights, end) = self.space.host_rights(address);
            // An address that is not the host's either has no page, whatever the access.
            let is_mapped = || self.space.user.read_pages(address, &mut [0]) > 0;
            if !rights.readable || end == address || access == Access::Execute && !is_mapped() {
                return Err(not_present(address, access));
            }
            (Place::Host, end, rights.writable, rights.executable)
        };
        let allowed = match access {
            Access::Read => true,
            Access::Write | Access::Atomic => writable,
            Access::Execute => executable,
        };
        (allowed.then_some((place, (end - address) as usize))).ok_or(Fault {
            address,
            access,
            cause: FaultCause::Protection,
        })
    }

    fn load(
        &mut self,
        mut address: u64,
        mut bytes: &mut [u8],
        access: Access,
    ) -> Result<(), Fault> {
        let user = &self.space.user;
        while !bytes.is_empty() {
            let (place, length) = self.translate(address, access)?;
            let length = length.min(bytes.len());
            let part = &mut bytes[..length];
            let done = match place {
                Place::Shared(memory, offset) => {
                    memory.read(offset, part);
                    length
                }
                Place::Pinned(host) => user.read(host, part).map_or(0, |()| length),
                Place::Host => user.read_pages(address, part),
            };
            if done == 0 {
                return Err(not_present(address, access));
            }
            (address, bytes) = (address + done as u64, &mut bytes[done..]);
        }
        Ok(())
    }

    /// Reads a value.
    pub fn get<T: Pod>(&mut self, address: u64) -> Result<T, Fault> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    /// Writes a value.
    pub fn put<T: NoUninit>(&mut self, address: u64, value: T) -> Result<(), Fault> {
        self.write(address, bytemuck::bytes_of(&value))
    }
}

impl Memory for Port<'_> {
    fn fetch(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.load(address, bytes, Access::Execute)?;
        if let Some((start, frozen)) = self.space.frozen.range(..=address).next_back()
            && let Some(stale) = frozen.get((address - start) as usize..)
            && let Some(stale) = stale.get(..bytes.len())
        {
            bytes.copy_from_slice(stale);
        }
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.load(address, bytes, Access::Read)
    }

    fn write(&mut self, mut address: u64, mut bytes: &[u8]) -> Result<(), Fault> {
        let user = &self.space.user;
        while !bytes.is_empty() {
            let (place, length) = self.translate(address, Access::Write)?;
            let part = &bytes[..length.min(bytes.len())];
            let done = match place {
                Place::Shared(memory, offset) => {
                    memory.write(offset, part);
                    part.len()
                }
                Place::Pinned(host) => user.write(host, part).map_or(0, |()| part.len()),
                Place::Host => user.write_pages(address, part),
            };
            if done == 0 {
                return Err(not_present(address, Access::Write));
            }
            (address, bytes) = (address + done as u64, &bytes[done..]);
        }
        Ok(())
    }

    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        if let (Place::Shared(memory, offset), length) = self.translate(address, Access::Atomic)?
            && length >= size
            && let Some(old) = memory.update(offset, size, update)
        {
            return Ok(old);
        }
        let _alone = self.space.user.atomics.lock();
        let mut bytes = [0; 8];
        self.load(address, &mut bytes[..size], Access::Atomic)?;
        let old = u64::from_le_bytes(bytes);
        let new = update(old);
        if new != old {
            self.write(address, &new.to_le_bytes()[..size])?;
        }
        Ok(old)
    }
}
