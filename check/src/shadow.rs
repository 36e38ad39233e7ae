//! What is known of each word of some memory: who has touched it, and whether it has been written.

use std::ops::Range;

use crate::races::Record;

/// An *entry* is the number of a record, then a bit for each byte, then the lane.
const BYTES_SHIFT: u32 = 8;
const NUMBER_SHIFT: u32 = 12;
/// The least room for new records that dropping the unused ones leaves.
const LEAST_ROOM: usize = 256;

/// A table that has had no use yet is empty.
#[derive(Default)]
pub struct Shadow {
    /// A bit for each byte that nothing has written.
    pub unwritten: Vec<u8>,
    pub writes: Table,
    pub reads: Table,
}

/// An access for each word. The words of one instruction share a record, so a run of them is
/// judged at once, and each takes only an entry.
#[derive(Default)]
pub struct Table {
    entries: Vec<u32>,
    /// Their own lanes and bytes mean nothing. The first stands for no access.
    records: Vec<Record>,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// For so many words, which nothing has touched.
    pub fn new(words: usize) -> Self {
        let mut records = Vec::with_capacity(32);
        records.push(bytemuck::Zeroable::zeroed());
        let entries = vec![0; words];
        Self { entries, records }
    }

    pub fn get(&self, index: usize) -> Option<Record> {
        let entry = *self.entries.get(index)?;
        Some(Record {
            lane: entry as u8,
            bytes: (entry >> BYTES_SHIFT) as u8 & 0xf,
            ..self.records[(entry >> NUMBER_SHIFT) as usize]
        })
    }

    pub fn set(&mut self, index: usize, record: &Record) {
        if index < self.entries.len() {
            self.entries[index] = self.entry(record) | u32::from(record.lane);
        }
    }

    /// Whether the records of some words all pass a test.
    #[inline(always)]
    pub fn all(&self, words: Range<usize>, test: impl Fn(&Record) -> bool) -> bool {
        let passes = |entry: &u32| test(&self.records[(entry >> NUMBER_SHIFT) as usize]);
        match self.entries.get(words) {
            Some(entries) if share_a_record(entries) => passes(&entries[0]),
            Some(entries) => entries.iter().all(passes),
            None => true,
        }
    }

    /// Gives a record to those of some words whose own passes a test. `lane` takes a word's place
    /// among them.
    #[inline(always)]
    pub fn replace(
        &mut self,
        words: Range<usize>,
        record: &Record,
        lane: impl Fn(u32) -> u32,
        test: impl Fn(&Record) -> bool,
    ) {
        if words.end > self.entries.len() {
            return;
        }
        let (new, entries) = (self.entry(record), &mut self.entries[words]);
        let passes = |entry: u32| test(&self.records[(entry >> NUMBER_SHIFT) as usize]);
        if !share_a_record(entries) {
            let passing = entries.iter_mut().zip(0..).filter(|(it, _)| passes(**it));
            passing.for_each(|(entry, place)| *entry = new | lane(place));
        } else if passes(entries[0]) {
            (entries.iter_mut().zip(0..)).for_each(|(entry, place)| *entry = new | lane(place));
        }
    }

    /// The entry for a record, but for its lane.
    #[inline(always)]
    fn entry(&mut self, record: &Record) -> u32 {
        let key = |it: &Record| (it.actor, it.stamp, it.offset, it.manner);
        if self.records.last().is_none_or(|it| key(it) != key(record)) {
            if self.records.len() == self.records.capacity() {
                self.make_room();
            }
            self.records.push(*record);
        }
        (self.records.len() as u32 - 1) << NUMBER_SHIFT | u32::from(record.bytes) << BYTES_SHIFT
    }

    /// Drops the records that no word has any more, once there are enough to be worth it.
    #[cold]
    fn make_room(&mut self) {
        let room = LEAST_ROOM.max(self.entries.len() / 4);
        if self.records.len() < room {
            return;
        }
        let (mut numbers, mut kept) = (vec![0; self.records.len()], vec![self.records[0]]);
        for entry in self.entries.iter_mut().filter(|it| **it != 0) {
            let old = (*entry >> NUMBER_SHIFT) as usize;
            if numbers[old] == 0 {
                numbers[old] = kept.len() as u32;
                kept.push(self.records[old]);
            }
            *entry = numbers[old] << NUMBER_SHIFT | *entry & ((1 << NUMBER_SHIFT) - 1);
        }
        kept.reserve_exact(room);
        self.records = kept;
    }
}

#[inline(always)]
fn share_a_record(entries: &[u32]) -> bool {
    entries.iter().fold(0, |all, it| all | it ^ entries[0]) >> NUMBER_SHIFT == 0
}

/// Sets the bits of a range of bytes, in a table that has four for each word.
pub fn mark(words: &mut [u8], bytes: Range<u64>) {
    let whole = bytes.start.next_multiple_of(4).min(bytes.end)..bytes.end / 4 * 4;
    if whole.start < whole.end {
        words[whole.start as usize / 4..whole.end as usize / 4].fill(0xf);
    }
    for byte in (bytes.start..whole.start).chain(whole.end.max(whole.start)..bytes.end) {
        words[byte as usize / 4] |= 1 << (byte % 4);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::races::Manner;

    #[test]
    fn marking_sets_exactly_the_bytes_of_a_range() {
        for (start, end) in (0..16).flat_map(|start| (start..16).map(move |end| (start, end))) {
            let mut words = [0; 4];
            mark(&mut words, start..end);
            let has = |byte: u64| words[byte as usize / 4] >> (byte % 4) & 1 != 0;
            assert!((0..16).all(|byte| has(byte) == (start..end).contains(&byte)));
        }
    }

    #[test]
    fn a_table_keeps_what_a_record_for_each_word_would_in_bounded_room() {
        const WORDS: usize = 300;
        let (mut random, mut table) = (fastrand::Rng::with_seed(1), Table::new(WORDS));
        let mut plain = [table.get(0).unwrap(); WORDS];
        for stamp in 1..5000 {
            let record = Record {
                actor: random.u32(..4),
                stamp: stamp / 2 + 1,
                offset: 0,
                lane: random.u8(..),
                bytes: random.u8(1..16),
                manner: [Manner::Plain, Manner::Echo][random.usize(..2)],
            };
            let start = random.usize(..WORDS);
            let words = start..WORDS.min(start + random.usize(1..20));
            let test = |it: &Record| it.actor != record.actor;
            assert_eq!(
                table.all(words.clone(), test),
                plain[words.clone()].iter().all(test)
            );
            if random.bool() {
                table.set(start, &record);
                plain[start] = record;
            } else {
                table.replace(words.clone(), &record, |place| place, test);
                for (own, lane) in plain[words].iter_mut().zip(0..).filter(|it| test(it.0)) {
                    *own = Record { lane, ..record };
                }
            }
            assert!((0..WORDS).all(|index| table.get(index) == Some(plain[index])));
            assert!(table.records.capacity() <= 1 + WORDS + LEAST_ROOM);
        }
    }
}
