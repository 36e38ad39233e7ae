//! Copies a unit's line table to its final addresses.

use std::collections::HashSet;
use std::path::Path;

use gimli::write::{Address, FileId, LineProgram, LineString};
use wavestub_arch::instruction::Flow;

use super::Dialect;
use super::dwarf::ENCODING;
use crate::symbols::dwarf::{Entry, LineRow, Sequence};
use crate::symbols::{ElfAddress, Loaded};

fn string(path: &Path) -> LineString {
    let bytes = path.as_os_str().as_encoded_bytes();
    LineString::String(if bytes.is_empty() {
        b".".to_vec()
    } else {
        bytes.to_vec()
    })
}

/// gdb 13 resumes a wave once for each row of a line, so it is spared the rows that only continue
/// one. A branch's target stays: gdb treats a landing in the middle of a row differently.
fn merged(loaded: &Loaded, sequence: &Sequence) -> Vec<LineRow> {
    let branches = loaded.object.instructions(sequence.range());
    let targets: HashSet<_> = branches
        .filter_map(|(at, instruction)| match instruction?.flow {
            Flow::Branch(by) | Flow::BranchIf(_, by) => {
                Some(ElfAddress(at.0.wrapping_add_signed(by.into())))
            }
            _ => None,
        })
        .collect();
    let mut rows = sequence.rows.clone();
    rows.dedup_by(|row, kept| {
        // gdb takes code with no line for more of the line before.
        let continues = row.line == 0 || (row.file, row.line) == (kept.file, kept.line);
        continues && !row.is_statement && !row.prologue_end && !targets.contains(&row.address)
    });
    rows
}

/// The line program of the unit with this root, and what became of each of its files.
pub fn rewrite(
    loaded: &Loaded,
    root: Entry<'_>,
    dialect: Dialect,
) -> (LineProgram, Vec<Option<FileId>>) {
    let home = Path::new(root.text(gimli::DW_AT_comp_dir).unwrap_or_default());
    let name = Path::new(root.name().unwrap_or_default());
    let mut program = LineProgram::new(
        ENCODING,
        Default::default(),
        string(home),
        None,
        string(name),
        None,
    );
    let files: Vec<_> = (root.unit().files.iter())
        .map(|path| {
            // The unit's own file keeps the name that it was compiled under, for clients to show.
            let path = Path::new(path);
            let shown = if path == home.join(name) { name } else { path };
            shown.file_name()?;
            Some(program.add_file(string(shown), program.default_directory(), None))
        })
        .collect();
    let Some(&any_file) = files.iter().flatten().next() else {
        return (program, files);
    };
    for sequence in &root.unit().sequences {
        let start = sequence.range().start;
        program.begin_sequence(Some(Address::Constant(loaded.bias.load(start))));
        let rows = match dialect {
            Dialect::Gdb => &merged(loaded, sequence),
            Dialect::Lldb => &sequence.rows,
        };
        for source in rows {
            let file = files.get(source.file as usize).copied().flatten();
            let row = program.row();
            row.address_offset = source.address.0 - start.0;
            row.file = file.unwrap_or(any_file);
            row.line = file.map_or(0, |_| source.line.into());
            row.column = source.column.into();
            row.is_statement = source.is_statement;
            row.prologue_end = source.prologue_end;
            program.generate_row();
        }
        program.end_sequence(sequence.end.0 - start.0);
    }
    (program, files)
}
