//! How much of a program or a library to send when gdb reads from it.
//!
//! gdb asks for a whole packet's worth, whatever it needs, and drops the rest at its next seek. It
//! reads one section or header at a time, so a reply mostly ends where that does.

use std::fs::File;

use object::read::ReadCache;
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, elf};

/// A round trip costs more than this much does on any link.
const LEAST: u64 = 4096;
/// What follows a symbol table is read next: its strings, or its versions, relocations and PLT.
const AFTER_SYMBOLS: u64 = 32 << 10;
/// A file of up to this size is worth sending whole.
const SMALL: u64 = 48 << 10;

pub(super) struct ReadAhead {
    /// Where each section starts and ends, in order; none for a file that is sent as asked.
    edges: Vec<u64>,
    size: u64,
    /// Where the last reply ended.
    position: u64,
    /// Where the sections start that are not loaded, and have not been read from. gdb first looks at
    /// only their headers, for compression.
    untouched: Vec<u64>,
    /// Where the symbol tables end.
    symbol_ends: Vec<u64>,
}

impl ReadAhead {
    pub fn of(file: &File) -> Self {
        let size = (file.metadata().ok())
            .filter(|it| it.is_file())
            .map_or(0, |it| it.len());
        let cache = ReadCache::new(file);
        let table = || {
            let header = elf::FileHeader64::<Endianness>::parse(&cache).ok()?;
            header.section_headers(Endianness::Little, &cache).ok()
        };
        let (mut edges, mut untouched, mut symbol_ends) = (Vec::new(), Vec::new(), Vec::new());
        for section in (size > SMALL).then(table).flatten().unwrap_or_default() {
            let Some((start, size)) = section.file_range(Endianness::Little) else {
                continue;
            };
            edges.extend([start, start.saturating_add(size)]);
            let kind = section.sh_type(Endianness::Little);
            let has_symbols = matches!(kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM);
            symbol_ends.extend(has_symbols.then_some(start.saturating_add(size)));
            let is_plain = kind == elf::SHT_PROGBITS;
            untouched
                .extend((is_plain && section.sh_addr(Endianness::Little) == 0).then_some(start));
        }
        edges.sort_unstable();
        Self {
            edges,
            size,
            position: 0,
            untouched,
            symbol_ends,
        }
    }

    /// The length of the reply to a read.
    pub fn length(&mut self, offset: u64, asked: u64) -> u64 {
        let is_first_look = self.untouched.extract_if(.., |it| *it == offset).count() > 0
            && offset != self.position;
        let next = self
            .edges
            .get(self.edges.partition_point(|it| *it <= offset));
        let wanted = match next {
            None => asked,
            // gdb starts by going to and fro between a file's two ends.
            Some(_) if offset == 0 && self.size <= asked => asked,
            Some(_) if is_first_look => 0,
            Some(edge) if self.symbol_ends.contains(edge) => {
                (edge - offset).saturating_add(AFTER_SYMBOLS)
            }
            Some(edge) => edge - offset,
        };
        let length = wanted.max(LEAST).min(asked);
        self.position = offset.saturating_add(length);
        length
    }
}
