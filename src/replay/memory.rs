//! Memory as a replay sees it.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use wavestub_arch::AddressSpace;
use wavestub_isa::{self as isa, Access, Fault, FaultCause};

use super::Error;
use crate::gpu::{
    GpuState, Mask, POISON, Page, Pages, Recording, Watch, WatchKind, WaveId, by_page,
};
use crate::linux::{PAGE_BYTES, trace_read};

/// The most pages of global memory that one replay reads or writes.
pub const MOST_PAGES: usize = 1 << 15;

type Bytes = Box<[u8; PAGE_BYTES as usize]>;

/// Says of a page whether it is out of a GPU's reach.
pub type Refusal = Rc<dyn Fn(&GpuState, u64) -> bool>;

/// A page of the job.
pub struct Source {
    /// Nothing, if a GPU cannot reach it.
    bytes: Option<Bytes>,
    is_recorded: bool,
    /// The bytes whose values the replay has taken from the job.
    read: Mask,
    /// Those of them that it has written afterwards, so that the job has other values now.
    pub overwritten: Mask,
}

/// Bytes of which an access is to be told.
#[derive(Clone, Debug)]
pub struct Watched {
    /// Global memory, LDS, or the scratch memory of this member by offset.
    pub space: AddressSpace,
    pub member: usize,
    pub range: Range<u64>,
    pub reads: bool,
    pub writes: bool,
}

impl Watched {
    /// A watchpoint's part in one range.
    pub fn of(watch: &Watch, space: AddressSpace, member: usize, range: Range<u64>) -> Self {
        Self {
            space,
            member,
            range,
            reads: watch.kind != WatchKind::Write,
            writes: watch.kind != WatchKind::Read,
        }
    }
}

/// Where a replay's memory comes from, and what has been seen of its use.
#[derive(Default)]
pub struct Inputs {
    pub sources: HashMap<u64, Source>,
    pub recording: Option<Rc<Recording>>,
    /// The wave whose scratch memory there is at the start, and its size. Elsewhere there is poison.
    pub heir_of: Option<(WaveId, u64)>,
    /// Mapped pages that count as out of the GPU's reach.
    pub refuses: Option<Refusal>,
    /// For a twin: the bytes that get other values. It also has other poison, and other values
    /// for a refused read.
    pub scrambled: Option<HashMap<u64, Mask>>,
    /// The first address that was read and then written.
    pub overwritten: Option<u64>,
    /// Whether a read has met bytes that an atomic had updated.
    pub read_updated: bool,
    pub watched: Vec<Watched>,
    /// The last of `watched` to be touched, and whether by a write.
    pub touched: Rc<Cell<Option<(usize, bool)>>>,
    /// Each access to global memory, if it is kept.
    pub log: Option<Vec<(Access, Range<u64>)>>,
    /// Why the replay cannot go on.
    pub failure: Option<Error>,
}

impl Inputs {
    pub fn poison(&self) -> u32 {
        if self.scrambled.is_some() {
            !POISON
        } else {
            POISON
        }
    }

    fn source(&mut self, gpu: &GpuState, page: u64) -> Option<&mut Source> {
        let is_full = self.sources.len() >= MOST_PAGES;
        let place = match self.sources.entry(page) {
            Entry::Occupied(known) => return Some(known.into_mut()),
            Entry::Vacant(_) if is_full => return self.failure.replace(Error::TooLarge).and(None),
            Entry::Vacant(place) => place,
        };
        let recorded = self.recording.as_ref().and_then(|it| it.get(&page));
        // A small core must keep this page, wherever it has come from.
        trace_read(page, 1);
        let mut bytes = recorded
            .cloned()
            .unwrap_or_else(|| Box::new([0; PAGE_BYTES as usize]));
        let is_refused = self
            .refuses
            .as_ref()
            .is_some_and(|refuses| refuses(gpu, page));
        let is_mapped = match (recorded.is_none() && !is_refused)
            .then(|| gpu.read_global(page, &mut bytes[..]))
        {
            Some(Err(_)) if gpu.leaves_out(page) => {
                return self.failure.replace(Error::LeftOut(page)).and(None);
            }
            Some(Err(error)) if gpu.means_unmapped(&error) => false,
            Some(Err(error)) => return self.failure.replace(error.into()).and(None),
            _ => true,
        };
        if let Some(mask) = self.scrambled.as_ref().and_then(|it| it.get(&page)) {
            // A float keeps its sign and roughly its size, and a small integer stays small.
            let changed = bytes
                .iter_mut()
                .enumerate()
                .filter(|(place, _)| mask.has(*place));
            changed.for_each(|(place, byte)| *byte ^= [0x01, 0x00, 0x20, 0x00][place % 4]);
        }
        Some(place.insert(Source {
            bytes: (is_mapped && !is_refused).then_some(bytes),
            is_recorded: recorded.is_some(),
            read: Mask::default(),
            overwritten: Mask::default(),
        }))
    }

    fn note(&mut self, space: AddressSpace, member: usize, access: Access, range: Range<u64>) {
        let (reads, writes) = (access != Access::Write, access != Access::Read);
        let is_hit = |it: &Watched| {
            it.space == space
                && (space != AddressSpace::PrivateWave || it.member == member)
                && (it.reads && reads || it.writes && writes)
                && it.range.start < range.end
                && range.start < it.range.end
        };
        if let Some(index) = self.watched.iter().position(is_hit) {
            self.touched.set(Some((index, writes)));
        }
        if let Some(log) = self.log.as_mut().filter(|_| space == AddressSpace::Global) {
            log.push((access, range));
        }
    }
}

/// One wave's way to memory.
pub struct Port<'a> {
    pub gpu: &'a GpuState,
    pub inputs: &'a mut Inputs,
    pub global: &'a mut Pages,
    pub member: usize,
    pub scratch: Range<u64>,
    pub private: &'a mut Pages,
}

fn refusal(address: u64, access: Access) -> Fault {
    Fault {
        address,
        access,
        cause: FaultCause::NotPresent,
    }
}

fn blank(bytes: [u8; PAGE_BYTES as usize]) -> Rc<Page> {
    Rc::new(Page {
        bytes,
        written: Mask::default(),
        updated: Mask::default(),
    })
}

impl Port<'_> {
    /// Tells of an access, and gives its offset if it is to private memory.
    fn begin(&mut self, access: Access, address: u64, length: usize) -> Option<u64> {
        let offset = self
            .scratch
            .contains(&address)
            .then(|| address - self.scratch.start);
        if !self.inputs.watched.is_empty() || self.inputs.log.is_some() {
            let space = offset.map_or(AddressSpace::Global, |_| AddressSpace::PrivateWave);
            let start = offset.unwrap_or(address);
            self.inputs.note(
                space,
                self.member,
                access,
                start..start.saturating_add(length as u64),
            );
        }
        offset
    }

    fn private_page(&mut self, page: u64) -> &mut Rc<Page> {
        self.private.entry(page).or_insert_with(|| {
            let mut bytes: [u8; PAGE_BYTES as usize] = bytemuck::cast([self.inputs.poison(); 1024]);
            let inherit = |(wave, size): (_, u64)| {
                let length = (size - page).min(PAGE_BYTES);
                self.gpu.copy_own(
                    wave,
                    AddressSpace::PrivateWave,
                    page,
                    &mut bytes[..length as usize],
                )
            };
            if let Some(Err(error)) = self
                .inputs
                .heir_of
                .filter(|(_, size)| page < *size)
                .map(inherit)
            {
                self.inputs.failure = Some(error.into());
            }
            blank(bytes)
        })
    }

    fn read_global(&mut self, address: u64, bytes: &mut [u8], access: Access) -> Result<(), Fault> {
        for (page, places, part) in by_page(address, bytes.len()) {
            let refused = refusal(page + places.start as u64, access);
            let source = self.inputs.source(self.gpu, page).ok_or(refused)?;
            let first = source.bytes.as_ref().ok_or(refused)?;
            let own = self.global.get(&page);
            bytes[part].copy_from_slice(&own.map_or(&**first, |own| &own.bytes)[places.clone()]);
            match own.filter(|_| access == Access::Read) {
                Some(own) => {
                    source.read.add_where(places.clone(), &own.written, false);
                    self.inputs.read_updated |= own.updated.has_any(places);
                }
                None if access == Access::Read => source.read.add(places),
                None => {}
            }
        }
        Ok(())
    }

    fn write_global(&mut self, address: u64, bytes: &[u8], access: Access) -> Result<(), Fault> {
        for (page, places, part) in by_page(address, bytes.len()) {
            let refused = refusal(page + places.start as u64, access);
            let source = self.inputs.source(self.gpu, page).ok_or(refused)?;
            let first = source.bytes.as_ref().ok_or(refused)?;
            let own = Rc::make_mut(self.global.entry(page).or_insert_with(|| blank(**first)));
            own.bytes[places.clone()].copy_from_slice(&bytes[part]);
            own.written.add(places.clone());
            if access == Access::Atomic {
                own.updated.add(places.clone());
            }
            if !source.is_recorded && source.read.has_any(places.clone()) {
                source.overwritten.add_where(places, &source.read, true);
                self.inputs.overwritten.get_or_insert(refused.address);
            }
        }
        Ok(())
    }

    fn load(
        &mut self,
        offset: Option<u64>,
        address: u64,
        bytes: &mut [u8],
        access: Access,
    ) -> Result<(), Fault> {
        let Some(offset) = offset else {
            return self.read_global(address, bytes, access);
        };
        for (page, places, part) in by_page(offset, bytes.len()) {
            bytes[part].copy_from_slice(&self.private_page(page).bytes[places]);
        }
        Ok(())
    }

    fn store(
        &mut self,
        offset: Option<u64>,
        address: u64,
        bytes: &[u8],
        access: Access,
    ) -> Result<(), Fault> {
        let Some(offset) = offset else {
            return self.write_global(address, bytes, access);
        };
        for (page, places, part) in by_page(offset, bytes.len()) {
            let own = Rc::make_mut(self.private_page(page));
            own.bytes[places.clone()].copy_from_slice(&bytes[part]);
            own.written.add(places);
        }
        Ok(())
    }
}

impl isa::Memory for Port<'_> {
    fn fetch(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        (self.gpu.read_global(address, bytes)).map_err(|_| refusal(address, Access::Execute))
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        let offset = self.begin(Access::Read, address, bytes.len());
        match self.load(offset, address, bytes, Access::Read) {
            // What a failed load leaves in its registers is open. Lanes are retried one by one.
            Err(_) if self.inputs.scrambled.is_some() && bytes.len() <= 16 => {
                bytes.fill(0x5a);
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let offset = self.begin(Access::Write, address, bytes.len());
        self.store(offset, address, bytes, Access::Write)
    }

    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let (offset, mut old) = (self.begin(Access::Atomic, address, size), [0; 8]);
        self.load(offset, address, &mut old[..size], Access::Atomic)?;
        let old = u64::from_le_bytes(old);
        self.store(
            offset,
            address,
            &update(old).to_le_bytes()[..size],
            Access::Atomic,
        )?;
        Ok(old)
    }

    fn note_lds(&mut self, access: Access, offset: u32, length: usize) {
        let start = u64::from(offset);
        self.inputs.note(
            AddressSpace::Local,
            self.member,
            access,
            start..start + length as u64,
        );
    }
}
