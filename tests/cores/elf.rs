//! Edits core files by the layouts in `docs/core-files.md`, with none of the daemon's code.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const SEGMENT_BYTES: u64 = 56;
/// The offset of `p_filesz` in a program header.
const FILE_SIZE: u64 = 32;
pub const AMD_STATE: u32 = 33;
pub const SESSION: u32 = u32::from_be_bytes(*b"WSES");
pub const CODE_OBJECT: u32 = u32::from_be_bytes(*b"WCOD");
const NT_FILE: u32 = u32::from_be_bytes(*b"FILE");

/// An open core.
pub struct Core(File);

struct Segment {
    /// Where its program header is.
    header: u64,
    kind: u32,
    address: u64,
    data: Range<u64>,
}

impl Core {
    pub fn open(path: &Path) -> Self {
        Self(File::options().read(true).write(true).open(path).unwrap())
    }

    pub fn get<T: bytemuck::Pod>(&self, offset: u64) -> T {
        bytemuck::pod_read_unaligned(&self.bytes(&(offset..offset + size_of::<T>() as u64)))
    }

    pub fn set<T: bytemuck::Pod>(&self, offset: u64, value: T) {
        self.0
            .write_all_at(bytemuck::bytes_of(&value), offset)
            .unwrap();
    }

    fn bytes(&self, range: &Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.0.read_exact_at(&mut bytes, range.start).unwrap();
        bytes
    }

    pub fn cut(&self, length: u64) {
        self.0.set_len(length).unwrap();
    }

    fn segments(&self) -> Vec<Segment> {
        let segment = |index: u16| {
            let header = self.get::<u64>(32) + SEGMENT_BYTES * u64::from(index);
            let [kind, offset, address, _, size] = self.get::<[u64; 5]>(header);
            Segment {
                header,
                kind: kind as u32,
                address,
                data: offset..offset + size,
            }
        };
        (0..self.get::<u16>(56)).map(segment).collect()
    }

    /// The part of the file that holds the notes.
    pub fn note_range(&self) -> Range<u64> {
        self.segments()
            .into_iter()
            .find(|segment| segment.kind == PT_NOTE)
            .unwrap()
            .data
    }

    /// Each note's type, where that is, and where its data is.
    fn notes(&self) -> Vec<(u32, u64, Range<u64>)> {
        let Range { start: mut at, end } = self.note_range();
        let mut notes = Vec::new();
        while at < end {
            let [name, size, kind] = self.get::<[u32; 3]>(at);
            let data = at + 12 + u64::from(name.next_multiple_of(4));
            notes.push((kind, at + 8, data..data + u64::from(size)));
            at = data + u64::from(size.next_multiple_of(4));
        }
        notes
    }

    /// Where the data of the first note of this type is.
    pub fn note(&self, kind: u32) -> Range<u64> {
        self.notes()
            .into_iter()
            .find(|note| note.0 == kind)
            .unwrap()
            .2
    }

    pub fn note_bytes(&self, kind: u32) -> Vec<u8> {
        self.bytes(&self.note(kind))
    }

    /// Gives a note other data. The notes move to the end of the file.
    pub fn replace_note(&self, kind: u32, data: &[u8]) {
        let (_, at, old) = self
            .notes()
            .into_iter()
            .find(|note| note.0 == kind)
            .unwrap();
        let (all, start) = (
            self.note_range(),
            self.0.metadata().unwrap().len().next_multiple_of(4),
        );
        let padding = vec![0; data.len().next_multiple_of(4) - data.len()];
        let after = old.start + (old.end - old.start).next_multiple_of(4);
        let notes = [
            &self.bytes(&(all.start..old.start)),
            data,
            &padding,
            &self.bytes(&(after..all.end)),
        ]
        .concat();
        self.0.write_all_at(&notes, start).unwrap();
        self.set(start + at - 4 - all.start, data.len() as u32);
        let segment = self
            .segments()
            .into_iter()
            .find(|it| it.kind == PT_NOTE)
            .unwrap();
        self.set(segment.header + 8, start);
        self.set(segment.header + FILE_SIZE, notes.len() as u64);
    }

    /// Where the byte at an address is.
    pub fn offset_of(&self, address: u64) -> u64 {
        let mut segments = self
            .segments()
            .into_iter()
            .filter(|segment| segment.kind == PT_LOAD);
        let within = |segment: Segment| {
            let offset = segment.data.start + address.checked_sub(segment.address)?;
            segment.data.contains(&offset).then_some(offset)
        };
        segments.find_map(within).unwrap()
    }

    /// The ring, the read pointer and the save area of each queue.
    pub fn queues(&self) -> Vec<[u64; 3]> {
        let note = self.note(AMD_STATE).start;
        let [devices, device_size, queues, queue_size] =
            self.get::<[u32; 4]>(note + 24).map(u64::from);
        let first = note + 40 + self.get::<u64>(note + 16) + devices * device_size;
        let queue = |index| {
            let [_, ring, _, read, save_area] = self.get::<[u64; 5]>(first + index * queue_size);
            [ring, read, save_area]
        };
        (0..queues).map(queue).collect()
    }

    /// Writes a copy with only the queues, their scratch memory and the program's code objects:
    /// nothing of the runtime's code, and nothing of the host's memory or paths.
    pub fn shrink_to(&self, path: &Path) {
        File::create(path)
            .unwrap()
            .set_len(self.0.metadata().unwrap().len())
            .unwrap();
        let small = Self::open(path);
        let copy = |range: &Range<u64>| {
            let bytes = self.bytes(range);
            let pages = (range.start..).step_by(4096).zip(bytes.chunks(4096));
            for (offset, page) in pages.filter(|(_, page)| page.iter().any(|byte| *byte != 0)) {
                small.0.write_all_at(page, offset).unwrap();
            }
        };
        copy(&(0..self.note_range().end));
        let mut wanted = Vec::new();
        for [ring, read, save_area] in self.queues() {
            wanted.extend([ring, read, save_area, self.get(self.offset_of(read + 32))]);
        }
        for (kind, kind_at, data) in self.notes() {
            if kind == CODE_OBJECT && self.get::<[u8; 4]>(data.start + 16) == *b"file" {
                wanted.push(self.get(data.start + 8));
            } else if [CODE_OBJECT, NT_FILE].contains(&kind) {
                small.set(kind_at, u32::MAX);
                data.for_each(|offset| small.set(offset, 0u8));
            }
        }
        for segment in self
            .segments()
            .iter()
            .filter(|segment| segment.kind == PT_LOAD)
        {
            let addresses =
                segment.address..segment.address + (segment.data.end - segment.data.start);
            match wanted.iter().any(|address| addresses.contains(address)) {
                true => copy(&segment.data),
                false => small.set(segment.header + FILE_SIZE, 0u64),
            }
        }
    }
}
