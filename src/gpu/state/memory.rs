//! Memory in every address space.

use std::sync::Arc;

use bytemuck::Pod;
use wavestub_arch::{AddressSpace, Register, private_lane_offset};

use super::read_cache::ReadCache;
use super::{GpuState, Lane, Wave, WaveId};
use crate::gpu::{CoreFile, Error, Note, Result};
use crate::linux::ProcessMemory;
use crate::linux::undo::{self, Change, Key};

/// How much of a lane's private memory is fetched at once, with the other lanes' in between.
const PRIVATE_CHUNK_BYTES: usize = 256;

/// The process's memory, as it really is.
pub enum Memory {
    Live(ProcessMemory, ReadCache),
    /// The first file that holds an address is believed.
    Cores(Vec<Arc<CoreFile>>),
}

fn unreadable(address: u64) -> Error {
    Error::Unreadable {
        space: AddressSpace::Global,
        address,
    }
}

impl Memory {
    pub fn live(&self) -> Result<&ProcessMemory> {
        match self {
            Self::Live(memory, _) => Ok(memory),
            Self::Cores(_) => Err(Error::NotLive),
        }
    }

    /// Notes a change in the undo log, before it is made.
    pub fn record(&self, change: Change) {
        if let Self::Live(memory, _) = self {
            undo::record(memory.pid().as_raw(), change);
        }
    }

    /// Takes a change out of the undo log.
    pub fn erase(&self, key: Key) {
        if let Self::Live(memory, _) = self {
            undo::erase(memory.pid().as_raw(), key);
        }
    }

    /// Whether it is that of a core which keeps only some waves.
    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Cores(cores) if cores.iter().any(|it| it.notes_of(Note::OURS, Note::PARTIAL).next().is_some()))
    }

    pub fn leaves_out(&self, page: u64) -> bool {
        let Self::Cores(cores) = self else {
            return false;
        };
        let is_out_of_scope = |note| {
            let scope = serde_json::from_slice::<serde_json::Value>(note).unwrap_or_default();
            !(scope["pages"].as_array()).is_some_and(|pages| pages.contains(&page.into()))
        };
        cores.iter().any(|core| {
            let mut maps = core.mappings().into_iter();
            maps.any(|map| map.range.contains(&page) && map.permissions.starts_with('r'))
                || core
                    .notes_of(Note::OURS, Note::PARTIAL)
                    .any(is_out_of_scope)
        })
    }

    /// Reads up to the first byte that cannot be read, and returns how many could.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        let cores = match self {
            Self::Live(memory, cache) => {
                return match cache.read(memory, address, buffer) {
                    Some(()) => buffer.len(),
                    None => memory.read_some(address, buffer),
                };
            }
            Self::Cores(cores) => cores,
        };
        let mut done = 0;
        while let Some(count) = (cores.iter())
            .map(|core| core.read_some(address.saturating_add(done as u64), &mut buffer[done..]))
            .find(|&count| count > 0)
        {
            done += count;
        }
        done
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        let done = self.read_some(address, buffer);
        let missing = address.saturating_add(done as u64);
        match self {
            _ if done == buffer.len() => Ok(()),
            Self::Live(..) => Err(unreadable(missing)),
            Self::Cores(_) => Err(Error::NotDumped(missing)),
        }
    }

    pub fn read_pod<T: Pod>(&self, address: u64) -> Result<T> {
        let mut value = T::zeroed();
        self.read(address, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.forget_reads();
        self.live()?
            .write(address, bytes)
            .map_err(|_| unreadable(address))
    }

    /// Reads one block at each address.
    pub fn gather<const N: usize>(&self, addresses: &[u64]) -> Result<Vec<[u8; N]>> {
        let mut blocks = vec![[0; N]; addresses.len()];
        match self {
            Self::Live(memory, _) => memory.gather(addresses, &mut blocks).map_err(unreadable)?,
            Self::Cores(_) => addresses
                .iter()
                .zip(&mut blocks)
                .try_for_each(|(&address, block)| self.read(address, block))?,
        }
        Ok(blocks)
    }

    /// Writes one block at each address.
    pub fn scatter<const N: usize>(&self, addresses: &[u64], blocks: &[[u8; N]]) -> Result<()> {
        self.forget_reads();
        self.live()?.scatter(addresses, blocks).map_err(unreadable)
    }
}

/// Where a range of some address space really is.
enum Backing {
    /// Wherever the program has put it.
    Global(u64),
    /// In a save area or in scratch memory.
    Linear(u64),
    /// One lane's part of the scratch memory at `base`.
    Interleaved {
        base: u64,
        address: u32,
        lane: u32,
        lanes: u32,
    },
}

impl Backing {
    /// The real address of the byte at `offset`.
    fn at(&self, offset: usize) -> u64 {
        match *self {
            Self::Global(start) | Self::Linear(start) => start.saturating_add(offset as u64),
            Self::Interleaved {
                base,
                address,
                lane,
                lanes,
            } => base.saturating_add(private_lane_offset(address + offset as u32, lane, lanes)),
        }
    }
}

impl GpuState {
    /// Reads the process's memory, as it would be without our breakpoints.
    pub fn read_global(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        self.read_data(address, buffer)?;
        self.mask_breakpoints(address, buffer);
        match self.rewind(address, buffer)? {
            known if known < buffer.len() => Err(Error::Overwritten(address + known as u64)),
            _ => Ok(()),
        }
    }

    /// Whether some of a range lies in a loaded code object.
    pub(in crate::gpu) fn overlaps_code(&self, address: u64, length: usize) -> bool {
        let end = address.saturating_add(length as u64);
        (self.code_objects()).any(|object| object.range.start < end && address < object.range.end)
    }

    /// Whether the memory is that of a live process, or of cores that hold both the host's and the
    /// GPUs' with none of it cut off.
    pub(in crate::gpu) fn has_whole_memory(&self) -> bool {
        let Memory::Cores(cores) = &self.memory else {
            return true;
        };
        cores.iter().any(|core| core.has_host_threads())
            && cores.iter().all(|core| core.damage().is_none())
    }

    /// Reads memory as one lane of a wave sees it.
    pub fn read(
        &self,
        wave: WaveId,
        lane: Lane,
        space: AddressSpace,
        address: u64,
        buffer: &mut [u8],
    ) -> Result<()> {
        let backing = self.backing(self.wave(wave)?, lane, space, address, buffer.len())?;
        if let Some(outcome) = self.read_own_past(self.wave(wave)?, &backing, buffer) {
            return outcome;
        }
        match backing {
            Backing::Global(start) => return self.read_global(start, buffer),
            Backing::Linear(start) => return self.memory.read(start, buffer),
            Backing::Interleaved { .. } => {}
        }
        let mut span = Vec::new();
        for (index, chunk) in buffer.chunks_mut(PRIVATE_CHUNK_BYTES).enumerate() {
            let first = index * PRIVATE_CHUNK_BYTES;
            let start = backing.at(first);
            span.resize(
                (backing.at(first + chunk.len() - 1) - start) as usize + 1,
                0,
            );
            self.memory.read(start, &mut span)?;
            for (offset, byte) in (first..).zip(chunk) {
                *byte = span[(backing.at(offset) - start) as usize];
            }
        }
        Ok(())
    }

    /// Reads LDS or private memory, if a wave is shown in the past.
    fn read_own_past(
        &self,
        wave: &Wave,
        backing: &Backing,
        buffer: &mut [u8],
    ) -> Option<Result<()>> {
        (self.shows_past(wave.id) && !matches!(backing, Backing::Global(_))).then_some(())?;
        let (base, size) = self.scratch(wave).ok()?;
        let is_private = backing.at(0).wrapping_sub(base) < size;
        let start = if is_private {
            base
        } else {
            self.slot(wave).ok()?.1.lds?
        };
        self.past.read_own(
            wave.id,
            is_private,
            |index| backing.at(index).wrapping_sub(start),
            buffer,
        )
    }

    /// Writes memory that is a wave's own, as one of its lanes sees it. If the address leads to
    /// global memory, writes nothing and returns the address there.
    pub(in crate::gpu) fn write_own(
        &self,
        wave: WaveId,
        lane: Lane,
        space: AddressSpace,
        address: u64,
        bytes: &[u8],
    ) -> Result<Option<u64>> {
        let backing = self.backing(self.wave(wave)?, lane, space, address, bytes.len())?;
        match backing {
            Backing::Global(start) => return Ok(Some(start)),
            Backing::Linear(start) => return self.memory.write(start, bytes).map(|()| None),
            Backing::Interleaved { .. } => {}
        }
        let mut done = 0;
        while done < bytes.len() {
            let count = (4 - (address as usize + done) % 4).min(bytes.len() - done);
            self.memory
                .write(backing.at(done), &bytes[done..done + count])?;
            done += count;
        }
        Ok(None)
    }

    /// The bytes of private memory that each lane of a wave has.
    pub fn private_size(&self, wave: WaveId) -> Result<u64> {
        let wave = self.wave(wave)?;
        Ok(self.scratch(wave)?.1 / u64::from(wave.lanes))
    }

    /// The start and size of a wave's scratch memory.
    pub(in crate::gpu) fn scratch(&self, wave: &Wave) -> Result<(u64, u64)> {
        let (queue, slot) = self.slot(wave)?;
        if !slot.record.placement.scratch_enabled {
            return Ok((0, 0));
        }
        let (family, ring) = (wave.family(), queue.scratch(&self.memory)?);
        let base = ring.wave_base(family, slot.xcc, &slot.record.placement);
        // Where the hardware keeps the base in a register, a difference means that this dispatch
        // was given other memory than the queue's ring.
        let agrees = |base| {
            !family.flat_scratch || self.read_u64(wave.id, Register::FlatScratch).ok() == Some(base)
        };
        let base = base
            .filter(|&base| agrees(base))
            .ok_or(Error::NoScratch(wave.id))?;
        Ok((base, ring.wave_bytes(family)))
    }

    fn backing(
        &self,
        wave: &Wave,
        lane: Lane,
        space: AddressSpace,
        address: u64,
        length: usize,
    ) -> Result<Backing> {
        let check = |size: u64| match address.checked_add(length as u64) {
            Some(end) if end <= size => Ok(()),
            _ => Err(Error::Unreadable {
                space,
                address: address.max(size),
            }),
        };
        Ok(match space {
            AddressSpace::Global => Backing::Global(address),
            AddressSpace::Generic => match self.global_scratch(wave, address) {
                Some(place) => {
                    let (base, address) = place.row();
                    Backing::Interleaved {
                        base,
                        address,
                        lane: place.lane,
                        lanes: wave.lanes,
                    }
                }
                None => {
                    let (space, address) = self.resolve_generic(wave.id, lane, address)?;
                    self.backing(wave, lane, space, address, length)?
                }
            },
            AddressSpace::Local => {
                check(wave.lds_size.into())?;
                Backing::Linear(
                    self.slot(wave)?
                        .1
                        .lds
                        .ok_or(Error::Unreadable { space, address })?
                        + address,
                )
            }
            AddressSpace::PrivateWave => {
                let (base, size) = self.scratch(wave)?;
                check(size)?;
                Backing::Linear(base.saturating_add(address))
            }
            AddressSpace::PrivateLane => {
                let (base, size) = self.scratch(wave)?;
                check(size / u64::from(wave.lanes))?;
                Backing::Interleaved {
                    base,
                    address: address as u32,
                    lane: wave.check_lane(lane)?,
                    lanes: wave.lanes,
                }
            }
        })
    }
}
