//! Copies a unit's line table to its final addresses.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use gimli::write::{Address, FileId, LineProgram, LineString};
use wavestub_arch::access::Access;
use wavestub_arch::instruction::{Flow, Instruction};

use super::dwarf::ENCODING;
use super::{Contents, Dialect};
use crate::symbols::dwarf::{Entry, LineRow, Sequence};
use crate::symbols::{CodeObject, ElfAddress};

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
fn merge(rows: &mut Vec<LineRow>, targets: &HashSet<ElfAddress>) {
    rows.dedup_by(|row, kept| {
        // gdb takes code with no line for more of the line before.
        let continues = row.line == 0 || (row.file, row.line) == (kept.file, kept.line);
        continues && !row.is_statement && !row.prologue_end && !targets.contains(&row.address)
    });
}

/// lldb runs on through code with no line before it reads a function's result, which by then may be
/// gone. So the code that a call returns to is given the last line before it.
fn give_returns_lines(object: &CodeObject, sequence: &Sequence, rows: &mut [LineRow]) {
    let calls = (object.instructions(sequence.range()))
        .filter_map(|(at, instruction)| Some((at, instruction?)))
        .filter(|(_, it)| matches!(it.flow, Flow::Call(..) | Flow::SwapPc { .. }));
    let mut returns = calls.map(|(at, call)| at.0 + call.length as u64).peekable();
    let mut last = None;
    for index in 0..rows.len() {
        let end = rows
            .get(index + 1)
            .map_or(sequence.end, |next| next.address);
        let count = std::iter::from_fn(|| returns.next_if(|at| *at < end.0)).count();
        let row = &mut rows[index];
        match last {
            _ if row.line != 0 => last = Some((row.file, row.line)),
            Some(place) if count > 0 => ((row.file, row.line), row.is_statement) = (place, false),
            _ => {}
        }
    }
}

fn branch_targets(object: &CodeObject, sequence: &Sequence) -> HashSet<ElfAddress> {
    (object.instructions(sequence.range()))
        .filter_map(|(at, instruction)| match instruction?.flow {
            Flow::Branch(by) | Flow::BranchIf(_, by) => {
                Some(ElfAddress(at.0.wrapping_add_signed(by.into())))
            }
            _ => None,
        })
        .collect()
}

/// An optimised kernel often begins inside the inlined accessor of `blockIdx`, where a client that
/// breaks on the kernel would know none of its arguments. So its prologue is taken to last until its
/// first own statement, if the code before that only computes.
fn prolong_prologues(
    object: &CodeObject,
    rows: &mut [LineRow],
    targets: &HashSet<ElfAddress>,
    dialect: Dialect,
) {
    let is_own = |row: &LineRow| {
        let scopes = object.debug_info().map(|info| info.scopes_at(row.address));
        (scopes.iter().flatten()).all(|scope| scope.tag() != gimli::DW_TAG_inlined_subroutine)
    };
    // Unoptimised, HIP 7's accessors have locals and calls. gdb hides such a frame at its start, and lldb does not.
    let is_accessor = |row: &LineRow| {
        let scopes = object.debug_info().map(|info| info.scopes_at(row.address));
        let outermost = scopes
            .into_iter()
            .flatten()
            .rfind(|it| it.tag() == gimli::DW_TAG_inlined_subroutine);
        dialect == Dialect::Lldb
            && outermost.map_or(row.line == 0, |it| {
                matches!(it.name(), Some("__get_x" | "__get_y" | "__get_z"))
            })
    };
    for start in 0..rows.len() {
        let from = rows[start].address;
        let kernel = (rows[start].prologue_end.then(|| object.function_at(from)))
            .flatten()
            .filter(|function| function.is_kernel && !is_own(&rows[start]));
        let Some(kernel) = kernel else { continue };
        let own = (rows[start..]
            .iter()
            .take_while(|row| row.address < kernel.range.end))
        .position(|row| row.is_statement && row.line != 0 && is_own(row));
        if let Some(own) = own.map(|count| start + count)
            && (only_computes(object, from..rows[own].address, targets)
                || rows[start..own].iter().all(is_accessor))
        {
            (rows[start].prologue_end, rows[own].prologue_end) = (false, true);
            // gdb looks for the mark only in the file of the function's first row.
            let declared =
                (object.debug_info()).and_then(|info| info.function_at(from)?.declaration_site());
            if let Some(declared) = declared.filter(|_| from == kernel.range.start) {
                (rows[start].file, rows[start].line) = (rows[own].file, declared.line);
            }
        }
    }
}

/// Whether some code runs straight through, once, and touches memory only with scalar loads.
fn only_computes(
    object: &CodeObject,
    range: Range<ElfAddress>,
    targets: &HashSet<ElfAddress>,
) -> bool {
    let is_harmless = |at, instruction: Instruction| {
        let access = Access::decode(object.target()?.family, object.code(at..range.end)?);
        let goes_on = matches!(instruction.flow, Flow::Next | Flow::Clause);
        Some(goes_on && access.is_none_or(|it| it.is_scalar()))
    };
    !targets.contains(&range.end)
        && object.instructions(range.clone()).all(|(at, instruction)| {
            !targets.contains(&at) && instruction.and_then(|it| is_harmless(at, it)) == Some(true)
        })
}

/// The line program of the unit with this root, and what became of each of its files.
pub fn rewrite(
    contents: &Contents<'_>,
    root: Entry<'_>,
    dialect: Dialect,
) -> (LineProgram, Vec<Option<FileId>>) {
    let loaded = contents.loaded;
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
    let shown = |code: &Range<ElfAddress>| contents.clip(std::slice::from_ref(code));
    // A unit that only lends its types to a part need not have its line table read.
    let has_code = root.ranges().is_empty() || !contents.clip(root.ranges()).is_empty();
    let sequences = (has_code.then(|| root.sequences(|code| !shown(code).is_empty())))
        .into_iter()
        .flatten()
        .flat_map(|whole| (shown(&whole.range()).into_iter()).filter_map(|it| whole.within(it)));
    for sequence in sequences {
        let sequence = &sequence;
        let start = sequence.range().start;
        program.begin_sequence(Some(Address::Constant(loaded.bias.load(start))));
        let mut rows = sequence.rows.clone();
        let targets = branch_targets(&loaded.object, sequence);
        prolong_prologues(&loaded.object, &mut rows, &targets, dialect);
        match dialect {
            Dialect::Gdb => merge(&mut rows, &targets),
            Dialect::Lldb => give_returns_lines(&loaded.object, sequence, &mut rows),
        }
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
