//! Line tables: which source line each instruction came from.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::PathBuf;

use gimli::Reader as _;

use super::read::{Budget, UnitRef};
use super::{DebugInfo, Entry, Reader, covering};
use crate::symbols::{ElfAddress, ObjectError};

/// One row of a line table. It holds until the next row's address.
#[derive(Clone, Copy, Debug)]
pub struct LineRow {
    pub address: ElfAddress,
    /// An index into the unit's files.
    pub file: u32,
    /// 0 where the code belongs to no line.
    pub line: u32,
    pub column: u32,
    pub is_statement: bool,
    pub prologue_end: bool,
}

/// The rows of one run of code: at least one, in address order.
#[derive(Debug)]
pub struct Sequence {
    pub rows: Vec<LineRow>,
    pub end: ElfAddress,
}

impl Sequence {
    /// The code that the rows describe.
    pub fn range(&self) -> Range<ElfAddress> {
        self.rows[0].address..self.end
    }

    /// The rows that start in `code`, if there are any.
    pub fn within(&self, code: Range<ElfAddress>) -> Option<Self> {
        let [first, end] =
            [code.start, code.end].map(|at| self.rows.partition_point(|row| row.address < at));
        (first < end).then(|| Self {
            rows: self.rows[first..end].to_vec(),
            end: code.end.min(self.end),
        })
    }
}

/// A line of a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine<'a> {
    /// The path, absolute if the compiler recorded its directory.
    pub file: &'a str,
    pub line: u32,
}

/// A unit's line program, and where its sequences are.
#[derive(Debug)]
pub(super) struct Table {
    program: gimli::CompleteLineProgram<Reader>,
    /// By address.
    sequences: Vec<(Range<ElfAddress>, SequenceSlot)>,
}

#[derive(Debug)]
struct SequenceSlot {
    encoded: gimli::LineSequence<Reader>,
    /// None if its rows are out of order.
    decoded: OnceCell<Option<Sequence>>,
}

impl<'a> Entry<'a> {
    /// Those sequences of the entry's unit whose code is `wanted`, by address.
    pub fn sequences(
        self,
        wanted: impl Fn(&Range<ElfAddress>) -> bool,
    ) -> impl Iterator<Item = &'a Sequence> {
        let all = self.line_table().map_or(&[][..], |it| &it.sequences);
        (all.iter().filter(move |(range, _)| wanted(range)))
            .filter_map(move |(_, slot)| self.sequence(slot))
    }

    fn line_table(self) -> Option<&'a Table> {
        let read = || {
            let program = self.unit.encoded.line_program.clone()?;
            self.info.unless_faulty(self.info.read_table(program))
        };
        self.unit.lines.get_or_init(read).as_ref()
    }

    fn sequence(self, slot: &'a SequenceSlot) -> Option<&'a Sequence> {
        let read = || {
            let rows = rows(&self.line_table()?.program, &slot.encoded);
            let (mut rows, end) = (self.info.unless_faulty(rows)?, ElfAddress(slot.encoded.end));
            (rows.last()?.address <= end && rows.is_sorted_by_key(|row| row.address)).then(|| {
                self.info.mend_rows(&mut rows, end);
                Sequence { rows, end }
            })
        };
        slot.decoded.get_or_init(read).as_ref()
    }
}

impl DebugInfo {
    /// Finds the sequences that lie within the code.
    fn read_table(
        &self,
        program: gimli::IncompleteLineProgram<Reader>,
    ) -> Result<Table, ObjectError> {
        self.budget.spend(program.header().unit_length())?;
        let (program, all) = program.sequences()?;
        let mut sequences = Vec::new();
        for encoded in all {
            let range = ElfAddress(encoded.start)..ElfAddress(encoded.end);
            if self.code.contains(&range.start) && range.end <= self.code.end {
                let decoded = OnceCell::new();
                sequences.push((range, SequenceSlot { encoded, decoded }));
            }
        }
        sequences.sort_by_key(|(range, _)| range.start);
        Ok(Table { program, sequences })
    }

    /// The files and the sequence that describe `address`.
    fn sequence_at(&self, address: ElfAddress) -> Option<(&[String], &Sequence)> {
        self.roots_at(address).find_map(|root| {
            let slot = covering(&root.line_table()?.sequences, address)?;
            Some((&root.unit.files[..], root.sequence(slot)?))
        })
    }

    /// The source line of the instruction at `address`. As in gdb, code with no line of its own
    /// belongs to the line before it.
    pub fn line_at(&self, address: ElfAddress) -> Option<SourceLine<'_>> {
        let (files, Sequence { rows, .. }) = self.sequence_at(address)?;
        let before = &rows[..rows.partition_point(|row| row.address <= address)];
        let row = before.iter().rfind(|row| row.line != 0)?;
        Some(SourceLine {
            file: files.get(row.file as usize)?,
            line: row.line,
        })
    }

    /// Where the compiler says that the prologue of the function with this code ends.
    pub fn prologue_end(&self, function: &Range<ElfAddress>) -> Option<ElfAddress> {
        let (_, Sequence { rows, .. }) = self.sequence_at(function.start)?;
        rows[rows.partition_point(|row| row.address < function.start)..]
            .iter()
            .take_while(|row| row.address < function.end)
            .find(|row| row.prologue_end)
            .map(|row| row.address)
    }
}

/// Reads a unit's file names.
pub(super) fn files(unit: UnitRef<'_>, budget: &Budget) -> Result<Vec<String>, ObjectError> {
    let Some(program) = &unit.line_program else {
        return Ok(Vec::new());
    };
    let header = program.header();
    let mut files = Vec::new();
    // Files count from 1 before DWARF 5 and from 0 since.
    for index in 0..=header.file_names().len() as u64 {
        if let Some(file) = header.file(index) {
            let path = path(unit, header, file)?;
            budget.spend(1 + path.len() / 16)?;
            files.push(path);
        } else if index == 0 {
            files.push(String::new());
        }
    }
    Ok(files)
}

fn rows(
    program: &gimli::CompleteLineProgram<Reader>,
    sequence: &gimli::LineSequence<Reader>,
) -> Result<Vec<LineRow>, ObjectError> {
    let mut rows = Vec::new();
    let mut program = program.resume_from(sequence);
    while let Some((_, row)) = program.next_row()?
        && !row.end_sequence()
    {
        let narrow = |number: u64| u32::try_from(number).unwrap_or(0);
        rows.push(LineRow {
            address: ElfAddress(row.address()),
            file: narrow(row.file_index()),
            line: narrow(row.line().map_or(0, u64::from)),
            column: match row.column() {
                gimli::ColumnType::LeftEdge => 0,
                gimli::ColumnType::Column(column) => narrow(column.get()),
            },
            is_statement: row.is_stmt(),
            prologue_end: row.prologue_end(),
        });
    }
    Ok(rows)
}

fn path(
    unit: UnitRef<'_>,
    header: &gimli::LineProgramHeader<Reader>,
    file: &gimli::FileEntry<Reader>,
) -> Result<String, ObjectError> {
    let mut path = PathBuf::new();
    let mut push = |part: &Reader| part.to_string_lossy().map(|part| path.push(&*part));
    unit.comp_dir.iter().try_for_each(&mut push)?;
    // Directory 0 is the compilation directory itself.
    if let Some(directory) = file.directory(header)
        && file.directory_index() != 0
    {
        push(&unit.attr_string(directory)?)?;
    }
    push(&unit.attr_string(file.path_name())?)?;
    Ok(path.to_string_lossy().into_owned())
}
