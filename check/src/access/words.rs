//! Holds an access against the shadow of each word that it touches, for races and unwritten memory.

use multiversion::multiversion;
use wavestub_isa::footprint::Update;
use wavestub_isa::{Access, lanes_of};

use super::Part;
use super::runs::Layout;
use crate::finding::Findings;
use crate::launch::Pass;
use crate::races::{Manner, Order, Record};
use crate::shadow::{Shadow, Table};
use crate::taint::{Mark, Origins};
use crate::{Finding, Kind, PAGE_BYTES, Place, Space, Tools};

/// An unwritten word counts as padding if anything has been written within so many words of it.
const PADDING_WORDS: usize = 7;

/// The lanes of one access that lie in LDS, or in one page.
pub struct Sweep<'a> {
    pub pass: &'a Pass<'a>,
    pub part: &'a Part<'a>,
    /// What is to be noted of the access, apart from the lane and the bytes.
    pub record: &'a Record,
    pub space: Space,
    /// The address of `bytes`, which are as before the access. They may be empty, if not known.
    pub start: u64,
    pub bytes: &'a [u8],
    pub shadow: &'a mut Shadow,
    pub order: &'a mut Order,
    pub origins: &'a mut Origins,
    pub found: &'a mut Findings,
    pub loaded: &'a mut Vec<(usize, usize, Mark)>,
}

/// One lane's part in one word.
#[derive(Clone, Copy)]
struct Cell {
    lane: usize,
    /// The lane's address.
    address: u64,
    index: usize,
    /// A bit for each byte.
    bytes: u8,
}

/// Does the runs of whole words that have no conflict and, for a read, are written. Gives the other lanes.
#[multiversion(targets("x86_64+avx2+fma+bmi1+bmi2+lzcnt+popcnt"))]
fn sweep_runs(sweep: &mut Sweep, addresses: &[u64; 64], lanes: u64, layout: Layout) -> u64 {
    let Shadow {
        unwritten,
        writes,
        reads,
    } = &mut *sweep.shadow;
    let (order, record, step) = (&*sweep.order, sweep.record, layout.step);
    let (width, is_read) = (sweep.part.words(), sweep.part.flow.access == Access::Read);
    let is_settled = |it: &Record| order.is_settled(it, record.actor);
    let (mut unusual, mut done) = (0, 0..0);
    for run in layout.runs(lanes) {
        let offset = addresses[run.first].wrapping_sub(sweep.start) as usize;
        let words = offset / 4..offset / 4 + (step * (run.count - 1)) as usize + width;
        // A division would not be vectorised. This is exact for a wave's few words.
        let inverse = (1u32 << 16).div_ceil(step);
        let lane = |place: u32| run.first as u32 + ((place * inverse) >> 16).min(run.count - 1);
        let unwritten = unwritten.get_mut(words.clone()).unwrap_or_default();
        if !offset.is_multiple_of(4) {
            unusual |= run.lanes;
        } else if words == done {
            // In a tile, each row of lanes may read the same words.
        } else if is_read {
            if unwritten.iter().fold(0, |all, it| all | it) == 0
                && writes.all(words.clone(), is_settled)
            {
                let gives_way = |it: &Record| (it.manner == Manner::Plain) & is_settled(it);
                reads.replace(words.clone(), record, lane, gives_way);
                done = words;
            } else {
                unusual |= run.lanes;
            }
        } else {
            let is_harmless = |it: &Record| is_settled(it) & (it.manner != Manner::Echo);
            if writes.all(words.clone(), is_harmless) && reads.all(words.clone(), is_harmless) {
                writes.replace(words, record, lane, |_| true);
                unwritten.fill(0);
            } else {
                unusual |= run.lanes;
            }
        }
    }
    unusual
}

impl Sweep<'_> {
    #[inline]
    pub fn run(&mut self, addresses: &[u64; 64], lanes: u64, layout: Option<Layout>) {
        let words = match self.space {
            Space::Lds => (self.pass.task.lds_bytes as usize).div_ceil(4),
            Space::Global | Space::Private => PAGE_BYTES as usize / 4,
        };
        let access = self.part.flow.access;
        if self.pass.task.tools.contains(Tools::RACECHECK) {
            let table = match access {
                Access::Read => &mut self.shadow.reads,
                _ => &mut self.shadow.writes,
            };
            if table.is_empty() {
                *table = Table::new(words);
            }
        }
        let unusual = layout.map_or(lanes, |it| sweep_runs(self, addresses, lanes, it));
        for lane in lanes_of(unusual) {
            let (address, end) = (
                addresses[lane],
                addresses[lane] + self.part.flow.bytes as u64,
            );
            for word in address / 4..end.div_ceil(4) {
                let (first, last) = (address.max(4 * word), end.min(4 * word + 4));
                let cell = Cell {
                    lane,
                    address,
                    index: word.wrapping_sub(self.start / 4) as usize,
                    bytes: ((1 << (last - first)) - 1) << (first % 4),
                };
                match access {
                    _ if cell.index >= words => {}
                    Access::Read => self.read(cell),
                    _ => self.write(cell),
                }
            }
        }
    }

    fn wave(&self) -> usize {
        self.part.place.wave as usize
    }

    fn record_of(&self, cell: Cell, manner: Manner) -> Record {
        Record {
            lane: self.part.place(cell.lane).lane.unwrap_or(Record::NO_LANE),
            bytes: cell.bytes,
            manner,
            ..*self.record
        }
    }

    /// A record of the same bytes that nothing puts before this access.
    fn rival(&self, table: &Table, cell: Cell) -> Option<Record> {
        table.get(cell.index).filter(|it| {
            it.bytes & cell.bytes != 0
                && !self.order.is_settled(it, self.record.actor)
                && !self.order.is_acquired(&self.pass.releases, it, self.wave())
        })
    }

    fn race(&mut self, cell: Cell, rival: Record, access: Access, is_harmless: bool) {
        let kind = if is_harmless {
            Kind::SameValueRace
        } else {
            Kind::Race
        };
        let other = Place {
            workgroup: self.pass.workgroup(rival.workgroup()),
            wave: rival.wave() as u32,
            lane: Some(rival.lane).filter(|it| *it != Record::NO_LANE),
            pc: self
                .pass
                .task
                .entry
                .wrapping_add_signed(rival.offset.into()),
            executed: u64::from(rival.stamp) - 1,
            ..Place::default()
        };
        let touch = Some(self.part.touch(self.space, cell.address));
        self.found.add(Finding {
            other_access: Some(access),
            ..Finding::new(kind, self.part.place(cell.lane), touch).with(other)
        });
    }

    fn acquire(&mut self, cell: Cell) {
        if let Some(write) = self.shadow.writes.get(cell.index) {
            self.order
                .acquire(&self.pass.releases, &write, self.part.place.wave as usize);
        }
    }

    fn is_unwritten(&self, cell: Cell) -> bool {
        let bytes = self.shadow.unwritten.get(cell.index);
        bytes.is_some_and(|it| it & cell.bytes == cell.bytes)
    }

    fn read(&mut self, cell: Cell) {
        let manner = self.record.manner;
        if manner != Manner::Plain {
            self.acquire(cell);
        } else if let Some(rival) = self
            .rival(&self.shadow.writes, cell)
            .filter(|it| it.manner.troubles(false))
        {
            self.race(
                cell,
                rival,
                rival.manner.access(),
                rival.manner == Manner::Echo,
            );
        }
        // An unaligned word of the result is made of two, and is left good.
        if self.is_unwritten(cell) && (cell.address.is_multiple_of(4) || self.part.flow.bytes < 4) {
            let all = &self.shadow.unwritten;
            let around = cell.index.saturating_sub(PADDING_WORDS)
                ..all.len().min(cell.index + PADDING_WORDS + 1);
            let is_padding = all[around].iter().any(|it| *it != 0xf);
            let touch = Some(self.part.touch(self.space, cell.address));
            let mark = self.origins.add(
                Kind::Uninitialised,
                self.part.place(cell.lane),
                touch,
                is_padding,
            );
            let word = (self.start / 4 + cell.index as u64 - cell.address / 4) as usize;
            self.loaded
                .push((self.part.result_word(word), cell.lane, mark));
        }
        let own = self.record_of(cell, manner);
        let is_replaced = |it: &Record| {
            manner != Manner::Plain
                || (it.manner == Manner::Plain && self.order.is_settled(it, own.actor))
        };
        if let Some(read) = self.shadow.reads.get(cell.index).filter(is_replaced) {
            self.shadow.reads.set(cell.index, &own.joined(&read));
        }
    }

    /// Whether a store leaves a word's bytes as they are.
    fn changes_nothing(&self, cell: Cell) -> bool {
        (0..4)
            .filter(|byte| cell.bytes >> byte & 1 != 0)
            .all(|byte| {
                let offset = 4 * cell.index + byte;
                let own = (self.start + offset as u64 - cell.address) as usize;
                self.bytes.get(offset)
                    == Some(&self.part.stored(own / 4, cell.lane).to_le_bytes()[own % 4])
            })
    }

    fn write(&mut self, cell: Cell) {
        let (flow, mut manner) = (self.part.flow, self.record.manner);
        let is_zero = |word| self.part.stored(word, cell.lane) == 0;
        // Adding zero is a way to read.
        let only_reads = matches!(manner, Manner::Sum | Manner::Fold)
            && flow.result.is_some()
            && (0..self.part.words()).all(is_zero);
        let is_flag =
            (self.shadow.reads.get(cell.index)).is_some_and(|it| it.manner == Manner::Signal);
        if !only_reads && !is_flag && manner.troubles(true) {
            let is_harmless =
                manner.is_plain() && !self.is_unwritten(cell) && self.changes_nothing(cell);
            let conflicts = |it: &Record| {
                (manner.is_plain() || it.manner.is_plain()) && it.manner.troubles(true)
            };
            if let Some(rival) = self.rival(&self.shadow.writes, cell).filter(conflicts) {
                self.race(
                    cell,
                    rival,
                    rival.manner.access(),
                    is_harmless && rival.manner.is_plain(),
                );
                manner = if is_harmless { Manner::Echo } else { manner };
            } else if let Some(rival) = self
                .rival(&self.shadow.reads, cell)
                .filter(|_| manner.troubles(false))
            {
                self.race(cell, rival, Access::Read, is_harmless);
            }
        }
        if flow.access == Access::Atomic {
            if flow.result.is_some() {
                self.acquire(cell);
            }
            if self.is_unwritten(cell) && flow.update != Some(Update::Swap) {
                let touch = Some(self.part.touch(self.space, cell.address));
                self.found.add(Finding::new(
                    Kind::Uninitialised,
                    self.part.place(cell.lane),
                    touch,
                ));
            }
        }
        let own = self.record_of(cell, manner);
        if let Some(write) = self.shadow.writes.get(cell.index).filter(|_| !only_reads) {
            self.shadow.writes.set(cell.index, &own.joined(&write));
        }
        if let Some(bytes) = self.shadow.unwritten.get_mut(cell.index) {
            *bytes &= !cell.bytes;
        }
    }
}

impl Record {
    /// Itself, with the bytes that the same instruction has touched before it in other lanes.
    fn joined(self, earlier: &Self) -> Self {
        let is_same = (earlier.actor, earlier.stamp) == (self.actor, self.stamp);
        Self {
            bytes: self.bytes | if is_same { earlier.bytes } else { 0 },
            ..self
        }
    }
}
