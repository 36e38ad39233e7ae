//! Copies a unit's line table to its final addresses.

use std::path::Path;

use gimli::write::{Address, FileId, LineProgram, LineString};

use super::dwarf::ENCODING;
use crate::symbols::Bias;
use crate::symbols::dwarf::Entry;

fn string(path: &Path) -> LineString {
    let bytes = path.as_os_str().as_encoded_bytes();
    LineString::String(if bytes.is_empty() {
        b".".to_vec()
    } else {
        bytes.to_vec()
    })
}

/// The line program of the unit with this root, and what became of each of its files.
pub fn rewrite(root: Entry<'_>, bias: Bias) -> (LineProgram, Vec<Option<FileId>>) {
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
        program.begin_sequence(Some(Address::Constant(bias.load(start))));
        for source in &sequence.rows {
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
