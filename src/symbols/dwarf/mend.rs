//! Mends what a compiler wrote, where that would misplace a breakpoint or hide a variable.

use std::collections::HashMap;
use std::ops::Range;

use super::lines::{LineRow, Sequence};
use super::{DebugInfo, Entry};
use crate::symbols::ElfAddress;

/// Clang compiles an OpenCL kernel's body as a function of this name, which the kernel calls.
const OPENCL_BODY: &str = "__clang_ocl_kern_imp_";

impl DebugInfo {
    /// Makes each OpenCL kernel's inlined body a mere block of the kernel. The optimiser drops the
    /// body's parameters, while the kernel's own can be had from its launch.
    pub fn flatten_opencl_bodies(&mut self) {
        let is_body = |entry: &Entry<'_>| {
            let name = entry.text(gimli::DW_AT_linkage_name);
            let body_of = name.and_then(|name| name.strip_prefix(OPENCL_BODY));
            entry.tag() == gimli::DW_TAG_inlined_subroutine
                && body_of.is_some()
                && body_of == entry.parent().and_then(Entry::name)
        };
        for id in self
            .entries()
            .filter(is_body)
            .map(Entry::id)
            .collect::<Vec<_>>()
        {
            let node = &mut self.nodes[id.index()];
            let own =
                &mut self.attributes[node.attributes.start as usize..node.attributes.end as usize];
            own.sort_by_key(|(name, _)| *name != gimli::DW_AT_ranges);
            node.attributes.end = node.attributes.end.min(node.attributes.start + 1);
            node.tag = gimli::DW_TAG_lexical_block;
        }
    }

    /// Drops the rows of constants that were loaded long before the line that first needs them.
    ///
    /// Even unoptimised, LLVM leaves such a move in the middle of an earlier line. A breakpoint
    /// on the later line would stop there, before the lines between have run.
    pub fn drop_early_rows(&mut self, only_moves: impl Fn(Range<ElfAddress>) -> bool) {
        for &(_, (unit, index)) in &self.sequences.clone() {
            let early = self.early_rows(&self.units[unit].sequences[index].rows, &only_moves);
            let rows = &mut self.units[unit].sequences[index].rows;
            let mut early = early.into_iter();
            rows.retain(|_| early.next() != Some(true));
        }
    }

    fn early_rows(
        &self,
        rows: &[LineRow],
        only_moves: impl Fn(Range<ElfAddress>) -> bool,
    ) -> Vec<bool> {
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
                && only_moves(row.address..after.address)
                && function(row) == function(&before[0]);
            early.extend(run.iter().map(|_| is_early));
        }
        early
    }

    /// Moves the statements in `skipped`, which a wave may never run, to its end.
    pub fn skip(&mut self, skipped: Range<ElfAddress>) {
        let Some(&(unit, index)) = super::covering(&self.sequences, skipped.end) else {
            return;
        };
        let Sequence { rows, .. } = &mut self.units[unit].sequences[index];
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
}
