//! Mends what a compiler wrote, where that would misplace a breakpoint or hide a variable.

use std::collections::HashMap;
use std::ops::Range;

use gimli::DwAt;

use super::lines::LineRow;
use super::{Attribute, DebugInfo, Entry};
use crate::symbols::ElfAddress;

/// Clang compiles an OpenCL kernel's body as a function of this name, which the kernel calls.
const OPENCL_BODY: &[u8] = b"__clang_ocl_kern_imp_";

/// What the mending of line tables must know of the code.
pub struct Mends {
    /// The starts of kernels that a wave may never run, in order.
    pub skipped: Vec<Range<ElfAddress>>,
    /// Whether some code only loads a constant.
    pub only_moves: Box<dyn Fn(Range<ElfAddress>) -> bool>,
}

impl Mends {
    pub fn none() -> Self {
        Self {
            skipped: Vec::new(),
            only_moves: Box::new(|_| false),
        }
    }
}

impl std::fmt::Debug for Mends {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mends").finish_non_exhaustive()
    }
}

impl<'a> Entry<'a> {
    /// Whether this is an OpenCL kernel's inlined body, which is shown as a mere block of the
    /// kernel. The optimiser drops the body's parameters, while the kernel's own can be had from
    /// its launch.
    pub(super) fn is_opencl_body(self) -> bool {
        let is_body = || {
            let parent = self.parent()?;
            (parent.node().tag == gimli::DW_TAG_subprogram).then_some(())?;
            let name = self.unmended_text(gimli::DW_AT_linkage_name)?;
            Some(name.strip_prefix(OPENCL_BODY)? == parent.unmended_text(gimli::DW_AT_name)?)
        };
        self.node().tag == gimli::DW_TAG_inlined_subroutine && is_body() == Some(true)
    }

    fn unmended(self, name: DwAt) -> Option<&'a Attribute> {
        let mut attributes = self.decoded().attributes.iter();
        attributes.find_map(|(own, value)| (*own == name).then_some(value))
    }

    /// A string of this entry or of its abstract one.
    fn unmended_text(self, name: DwAt) -> Option<&'a [u8]> {
        let origin = || self.follow_unchecked(self.unmended(gimli::DW_AT_abstract_origin)?);
        match self.unmended(name).or_else(|| origin()?.unmended(name))? {
            Attribute::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl DebugInfo {
    /// Mends the rows of one sequence, of which there is at least one.
    pub(super) fn mend_rows(&self, rows: &mut Vec<LineRow>, end: ElfAddress) {
        let skipped = &self.mends.skipped;
        let first = skipped.partition_point(|it| it.end < rows[0].address);
        for skipped in skipped[first..].iter().take_while(|it| it.end < end) {
            skip(rows, skipped);
        }
        let mut early = self.early_rows(rows).into_iter();
        rows.retain(|_| early.next() != Some(true));
    }

    /// Marks the rows of constants that were loaded long before the line that first needs them.
    ///
    /// Even unoptimised, LLVM leaves such a move in the middle of an earlier line. A breakpoint
    /// on the later line would stop there, before the lines between have run.
    fn early_rows(&self, rows: &[LineRow]) -> Vec<bool> {
        let place = |row: &LineRow| (row.file, row.line);
        let statements = rows.iter().filter(|row| row.is_statement);
        let last: HashMap<_, _> = statements.map(|row| (place(row), row.address)).collect();
        let function = |row: &LineRow| {
            let mut scopes = self.scopes_at(row.address).into_iter();
            (scopes.find(|scope| scope.tag() != gimli::DW_TAG_lexical_block)).map(|it| it.id())
        };
        let runs: Vec<_> = rows.chunk_by(|a, b| place(a) == place(b)).collect();
        let mut early = vec![false; runs[0].len()];
        for [before, run, after] in runs.array_windows() {
            let (row, after) = (&run[0], &after[0]);
            let is_ahead_of = |other: &LineRow| other.file == row.file && other.line < row.line;
            let is_early = is_ahead_of(&before[0])
                && is_ahead_of(after)
                && last.get(&place(row)) > Some(&after.address)
                && run.iter().all(|row| !row.prologue_end)
                && (self.mends.only_moves)(row.address..after.address)
                && function(row) == function(&before[0]);
            early.extend(run.iter().map(|_| is_early));
        }
        early
    }
}

/// Moves the statements in `skipped`, which a wave may never run, to its end.
fn skip(rows: &mut Vec<LineRow>, skipped: &Range<ElfAddress>) {
    let [first, end] = [skipped.start, skipped.end]
        .map(|address| rows.partition_point(|row| row.address < address));
    let Some(&last) = rows[first..end].last() else {
        return;
    };
    if rows.get(end).is_none_or(|row| row.address != skipped.end) {
        let address = skipped.end;
        rows.insert(end, LineRow { address, ..last });
    }
    for index in first..end {
        let row = rows[index];
        rows[end].prologue_end |= row.prologue_end;
        rows[end].is_statement |= row.is_statement;
        (rows[index].prologue_end, rows[index].is_statement) = (false, false);
    }
}
