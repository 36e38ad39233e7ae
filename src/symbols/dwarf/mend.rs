//! Mends line tables where a compiler's own would put a breakpoint in the wrong place.

use std::collections::HashMap;
use std::ops::Range;

use super::DebugInfo;
use super::lines::{LineRow, Sequence};
use crate::symbols::ElfAddress;

impl DebugInfo {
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
