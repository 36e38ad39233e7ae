//! The copy of global memory that all of a launch's workgroups share, and a wave's way to it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use parking_lot::Mutex;
use wavestub_isa::{self as isa, Access, Fault, FaultCause};

use crate::shadow::{Shadow, mark};
use crate::{PAGE_BYTES, Purpose, Region, Source};

/// The most memory that a launch may touch. Its shadow takes up to twelve times as much.
pub const MOST_BYTES: u64 = 1 << 30;
/// How many pages are copied at once, where the page before them has been.
const READ_AHEAD: usize = 32;
const CACHED_PAGES: usize = 256;
const CACHED_REGIONS: usize = 16;

pub struct Page {
    pub bytes: BytesMut,
    pub shadow: Shadow,
}

type SharedPage = Arc<Mutex<Page>>;

pub struct Global<'a> {
    source: &'a dyn Source,
    /// A page that a GPU cannot read has an entry too.
    pages: Mutex<HashMap<u64, Option<SharedPage>>>,
    /// By their starts.
    regions: Mutex<BTreeMap<u64, Region>>,
    /// What nothing had written at the start, as far as it has been copied.
    unwritten: Mutex<Vec<Range<u64>>>,
    pub is_full: AtomicBool,
}

impl<'a> Global<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self {
            source,
            pages: Mutex::default(),
            regions: Mutex::default(),
            unwritten: Mutex::default(),
            is_full: AtomicBool::new(false),
        }
    }

    #[cold]
    fn page(&self, start: u64) -> Option<SharedPage> {
        let pages = self.pages.lock();
        if let Some(page) = pages.get(&start) {
            return page.clone();
        } else if pages.len() as u64 >= MOST_BYTES / PAGE_BYTES {
            self.is_full.store(true, Relaxed);
            return None;
        }
        let follows = pages.contains_key(&start.wrapping_sub(PAGE_BYTES));
        drop(pages);
        let contents = (self.source).read(start, if follows { READ_AHEAD } else { 1 });
        let count = contents.bytes.len() / PAGE_BYTES as usize;
        let mut rest = BytesMut::from(Bytes::from(contents.bytes));
        let copy = |start: u64| {
            let mut shadow = Shadow::default();
            for range in &contents.unwritten {
                let (first, end) = (range.start.max(start), range.end.min(start + PAGE_BYTES));
                if first < end {
                    shadow.unwritten.resize(PAGE_BYTES as usize / 4, 0);
                    mark(&mut shadow.unwritten, first - start..end - start);
                }
            }
            let bytes = rest.split_to(PAGE_BYTES as usize);
            (start, Some(Arc::new(Mutex::new(Page { bytes, shadow }))))
        };
        let starts = (start..=u64::MAX).step_by(PAGE_BYTES as usize);
        let copies = Vec::from_iter(starts.take(count).map(copy));
        self.unwritten.lock().extend(contents.unwritten);
        let mut pages = self.pages.lock();
        for (start, page) in copies {
            pages.entry(start).or_insert(page);
        }
        pages.entry(start).or_insert(None).clone()
    }

    #[cold]
    fn region(&self, address: u64) -> Region {
        let regions = self.regions.lock();
        let known = regions.range(..=address).next_back();
        if let Some((_, region)) = known.filter(|(_, it)| it.range.contains(&address)) {
            return region.clone();
        }
        drop(regions);
        let region = self.source.region(address);
        self.regions
            .lock()
            .insert(region.range.start, region.clone());
        region
    }

    /// How many pages have a table of any kind.
    pub fn shadowed_pages(&self) -> u64 {
        let has_table = |page: &&SharedPage| {
            let shadow = &page.lock().shadow;
            !(shadow.reads.is_empty() && shadow.writes.is_empty() && shadow.unwritten.is_empty())
        };
        self.pages
            .lock()
            .values()
            .flatten()
            .filter(has_table)
            .count() as u64
    }

    /// The program's regions that have been asked about.
    pub fn touched(&self) -> Vec<Range<u64>> {
        let regions = self.regions.lock();
        let own = regions.values().filter(|it| it.purpose == Purpose::Program);
        own.map(|it| it.range.clone()).collect()
    }

    /// What has been written of the memory that nothing had.
    pub fn written(&self) -> Vec<Range<u64>> {
        let (pages, mut written) = (self.pages.lock(), Vec::<Range<u64>>::new());
        let mut add = |range: Range<u64>| match written.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => written.push(range),
        };
        for range in self.unwritten.lock().iter() {
            for (start, part) in by_page(range.start, (range.end - range.start) as usize) {
                let Some(page) = pages.get(&start).and_then(Option::as_ref) else {
                    continue;
                };
                let (page, at) = (page.lock(), |byte: usize| start + byte as u64);
                let words = &page.shadow.unwritten;
                if words.iter().fold(0, |all, it| all | it) == 0 {
                    add(at(part.start)..at(part.end));
                } else if words.iter().any(|it| *it != 0xf) {
                    let mut start = 0;
                    for alike in words.chunk_by(|one, next| one == next && one % 0xf == 0) {
                        let own = part.start.max(start)..part.end.min(start + 4 * alike.len());
                        start += 4 * alike.len();
                        match alike[0] {
                            0 if !own.is_empty() => add(at(own.start)..at(own.end)),
                            0xf => {}
                            bits => (own.filter(|byte| bits >> (byte % 4) & 1 == 0))
                                .for_each(|byte| add(at(byte)..at(byte + 1))),
                        }
                    }
                }
            }
        }
        written
    }
}

/// The start of each page that a range is in, and the bytes that it has there.
#[inline]
fn by_page(mut address: u64, mut length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
    std::iter::from_fn(move || {
        let skip = (address % PAGE_BYTES) as usize;
        let count = Some(length.min(PAGE_BYTES as usize - skip)).filter(|it| *it > 0)?;
        let start = address - skip as u64;
        (address, length) = (address.wrapping_add(count as u64), length - count);
        Some((start, skip..skip + count))
    })
}

/// The pages and the regions that one thread has used lately.
pub struct Cache {
    pages: Vec<Option<(u64, SharedPage)>>,
    regions: Vec<Region>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            pages: vec![None; CACHED_PAGES],
            regions: Vec::new(),
        }
    }
}

impl Cache {
    #[inline]
    pub fn page(&mut self, global: &Global, start: u64) -> Option<&Mutex<Page>> {
        // Buffers are often a power of two apart.
        let number = start / PAGE_BYTES;
        let slot = &mut self.pages[(number ^ number >> 8 ^ number >> 16) as usize % CACHED_PAGES];
        if slot.as_ref().is_none_or(|(own, _)| *own != start) {
            *slot = Some((start, global.page(start)?));
        }
        slot.as_ref().map(|(_, page)| &**page)
    }

    #[inline]
    pub fn region(&mut self, global: &Global, address: u64) -> Region {
        if let Some(region) = self.regions.iter().find(|it| it.range.contains(&address)) {
            return region.clone();
        }
        self.regions.truncate(CACHED_REGIONS - 1);
        self.regions.insert(0, global.region(address));
        self.regions[0].clone()
    }
}

/// One wave's way to global and private memory.
pub struct Port<'a> {
    pub global: &'a Global<'a>,
    pub cache: &'a mut Cache,
    pub scratch: Range<u64>,
    /// As much of the scratch memory as has been touched.
    pub private: &'a mut Vec<u32>,
    pub poison: u32,
    /// Whether it has changed global memory.
    pub has_changed: bool,
}

impl Port<'_> {
    /// Gives `act` each piece of a range, with the piece's place in the range.
    #[inline(always)]
    fn each_piece(
        &mut self,
        access: Access,
        (address, length): (u64, usize),
        mut act: impl FnMut(&mut [u8], usize) -> bool,
    ) -> Result<(), Fault> {
        if self.scratch.contains(&address) {
            let start = (address - self.scratch.start) as usize;
            if 4 * self.private.len() < start + length {
                self.private
                    .resize((start + length).div_ceil(4), self.poison);
            }
            act(
                &mut bytemuck::cast_slice_mut(self.private)[start..start + length],
                0,
            );
            return Ok(());
        }
        let mut done = 0;
        for (start, part) in by_page(address, length) {
            let page = self.cache.page(self.global, start).ok_or(Fault {
                address: start + part.start as u64,
                access,
                cause: FaultCause::NotPresent,
            })?;
            let count = part.len();
            self.has_changed |= act(&mut page.lock().bytes[part], done);
            done += count;
        }
        Ok(())
    }
}

impl isa::Memory for Port<'_> {
    fn fetch(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.read(address, bytes)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.each_piece(Access::Read, (address, bytes.len()), |piece, at| {
            bytes[at..at + piece.len()].copy_from_slice(piece);
            false
        })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.each_piece(Access::Write, (address, bytes.len()), |piece, at| {
            let new = &bytes[at..at + piece.len()];
            let changes = piece != new;
            piece.copy_from_slice(new);
            changes
        })
    }

    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let mut old = [0; 8];
        self.each_piece(Access::Atomic, (address, size), |piece, _| {
            old[..size].copy_from_slice(piece);
            piece.copy_from_slice(&update(u64::from_le_bytes(old)).to_le_bytes()[..size]);
            *piece != old[..size]
        })?;
        Ok(u64::from_le_bytes(old))
    }
}
