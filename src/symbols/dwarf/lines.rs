//! Line tables: which source line each instruction came from.

use std::ops::Range;
use std::path::PathBuf;

use super::read::{Budget, Reader, UnitRef};
use super::{DebugInfo, covering};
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
}

/// A line of a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine<'a> {
    /// The path, absolute if the compiler recorded its directory.
    pub file: &'a str,
    pub line: u32,
}

impl DebugInfo {
    /// The files and the sequence that describe `address`.
    fn sequence_at(&self, address: ElfAddress) -> Option<(&[String], &Sequence)> {
        let &(unit, index) = covering(&self.sequences, address)?;
        let unit = &self.units[unit];
        Some((&unit.files, &unit.sequences[index]))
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

/// Reads a unit's file names, and those of its sequences that lie in order within `code`.
pub(super) fn read(
    unit: UnitRef<'_>,
    code: &Range<ElfAddress>,
    budget: &mut Budget,
) -> Result<(Vec<String>, Vec<Sequence>), ObjectError> {
    let Some(program) = unit.line_program.clone() else {
        return Ok(Default::default());
    };
    let header = program.header();
    budget.spend(header.unit_length())?;
    let mut files = Vec::new();
    // Files count from 1 before DWARF 5 and from 0 since.
    for index in 0..=header.file_names().len() as u64 {
        if let Some(file) = header.file(index) {
            let path = path(unit, header, file)?;
            budget.spend(path.len() / 16)?;
            files.push(path);
        } else if index == 0 {
            files.push(String::new());
        }
    }

    let mut sequences = Vec::new();
    let mut rows: Vec<LineRow> = Vec::new();
    let mut program = program.rows();
    while let Some((_, row)) = program.next_row()? {
        let address = ElfAddress(row.address());
        if !row.end_sequence() {
            let narrow = |number: u64| u32::try_from(number).unwrap_or(0);
            rows.push(LineRow {
                address,
                file: narrow(row.file_index()),
                line: narrow(row.line().map_or(0, u64::from)),
                column: match row.column() {
                    gimli::ColumnType::LeftEdge => 0,
                    gimli::ColumnType::Column(column) => narrow(column.get()),
                },
                is_statement: row.is_stmt(),
                prologue_end: row.prologue_end(),
            });
            continue;
        }
        let rows = std::mem::take(&mut rows);
        if let (Some(first), Some(last)) = (rows.first(), rows.last())
            && code.contains(&first.address)
            && (last.address..=code.end).contains(&address)
            && rows.is_sorted_by_key(|row| row.address)
        {
            sequences.push(Sequence { rows, end: address });
        }
    }
    Ok((files, sequences))
}

fn path<'a>(
    unit: UnitRef<'a>,
    header: &gimli::LineProgramHeader<Reader<'a>>,
    file: &gimli::FileEntry<Reader<'a>>,
) -> Result<String, ObjectError> {
    let mut path = PathBuf::new();
    let mut push = |part: Reader<'_>| path.push(&*part.to_string_lossy());
    unit.comp_dir.into_iter().for_each(&mut push);
    // Directory 0 is the compilation directory itself.
    if let Some(directory) = file.directory(header)
        && file.directory_index() != 0
    {
        push(unit.attr_string(directory)?);
    }
    push(unit.attr_string(file.path_name())?);
    Ok(path.to_string_lossy().into_owned())
}
