//! A process's memory as a GPU sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytemuck::{NoUninit, Pod};
use nix::errno::Errno;
use nix::unistd::Pid;
use wavesim_isa::{Access, Fault, FaultCause, Memory};

use crate::sys::SharedMemory;

/// A process's memory at its host addresses. It stays with the image, not with the pid.
#[derive(Debug)]
pub struct UserMemory {
    file: File,
    /// Makes the waves' atomics atomic among themselves.
    atomics: Mutex<()>,
}

impl UserMemory {
    /// Opens the memory of the process `pid`.
    pub fn open(pid: Pid) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{pid}/mem"))?;
        Ok(Self {
            file,
            atomics: Mutex::default(),
        })
    }

    /// Whether the process has neither ended nor called `exec`. Only then does a read give 0.
    pub fn is_alive(&self) -> bool {
        !matches!(self.file.read_at(&mut [0], 0), Ok(0))
    }

    /// Reads bytes.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> nix::Result<()> {
        self.file
            .read_exact_at(bytes, address)
            .map_err(|_| Errno::EFAULT)
    }

    /// Writes bytes.
    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        self.file
            .write_all_at(bytes, address)
            .map_err(|_| Errno::EFAULT)
    }

    /// Reads an array, unless it is longer than any that the driver takes.
    pub fn array<T: Pod>(&self, address: u64, length: u32) -> nix::Result<Vec<T>> {
        const MAX_LENGTH: u32 = 1 << 16;
        if length > MAX_LENGTH {
            return Err(Errno::ENOMEM);
        }
        let mut items = vec![T::zeroed(); length as usize];
        self.read(address, bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }
}

/// What lies behind a range of GPU addresses.
#[derive(Clone, Debug)]
pub enum Backing {
    /// Memory that wavesim maps too.
    Shared(Arc<SharedMemory>),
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
    pub fn new(user: Arc<UserMemory>) -> Self {
        Self {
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

    /// Maps a region, unless it overlaps another.
    pub fn map(&mut self, region: Region) -> nix::Result<()> {
        let at = self.search(region.start);
        if self
            .entries
            .get(at)
            .is_some_and(|next| next.region.start < region.end)
        {
            return Err(Errno::EINVAL);
        }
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
    pub fn unmap(&mut self, start: u64) -> bool {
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

impl<'a> Port<'a> {
    fn region(&mut self, address: u64, access: Access) -> Result<&'a Region, Fault> {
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
        let Entry { region, fetched } = found.ok_or(not_present(address, access))?;
        let allowed = match access {
            Access::Read => true,
            Access::Write | Access::Atomic => region.writable,
            Access::Execute => {
                fetched.store(true, Relaxed);
                region.executable
            }
        };
        allowed.then_some(region).ok_or(Fault {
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
        while !bytes.is_empty() {
            let region = self.region(address, access)?;
            let offset = address - region.start;
            let (part, rest) = bytes.split_at_mut(bytes.len().min((region.end - address) as usize));
            match &region.backing {
                Backing::Shared(memory) => memory.read(offset as usize, part),
                Backing::User(host) => {
                    self.space
                        .user
                        .read(host + offset, part)
                        .map_err(|_| not_present(address, access))?;
                }
            }
            (address, bytes) = (region.end, rest);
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
        while !bytes.is_empty() {
            let region = self.region(address, Access::Write)?;
            let offset = address - region.start;
            let (part, rest) = bytes.split_at(bytes.len().min((region.end - address) as usize));
            match &region.backing {
                Backing::Shared(memory) => memory.write(offset as usize, part),
                Backing::User(host) => {
                    self.space
                        .user
                        .write(host + offset, part)
                        .map_err(|_| not_present(address, Access::Write))?;
                }
            }
            (address, bytes) = (region.end, rest);
        }
        Ok(())
    }

    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let region = self.region(address, Access::Atomic)?;
        if let Backing::Shared(memory) = &region.backing
            && region.end - address >= size as u64
            && let Some(old) = memory.update((address - region.start) as usize, size, update)
        {
            return Ok(old);
        }
        let _alone = self.space.user.atomics.lock();
        let mut bytes = [0; 8];
        self.read(address, &mut bytes[..size])?;
        let old = u64::from_le_bytes(bytes);
        let new = update(old);
        if new != old {
            self.write(address, &new.to_le_bytes()[..size])?;
        }
        Ok(old)
    }
}
