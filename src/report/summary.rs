//! The end of a check: what was found, and how much was checked.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::backtrace::Clipped;
use super::text::{Plain, counted};
use super::{Style, VERSION, json_line};
use crate::check::{Checker, Coverage, Entry};

/// The most findings and unchecked kernels that are listed, unless the text is verbose.
const MOST_LISTED: usize = 20;

#[derive(Serialize)]
pub struct Summary {
    /// These three count like findings as one.
    pub findings: usize,
    warnings: usize,
    suppressed: usize,
    /// The faults that have ended processes.
    pub faults: usize,
    /// Each one that was reported, or would have been but for the limit.
    list: Vec<Line>,
    #[serde(flatten)]
    coverage: Coverage,
    /// Whether `--all` would have checked more.
    #[serde(skip)]
    is_sample: bool,
}

#[derive(Serialize)]
struct Line {
    number: usize,
    kind: &'static str,
    /// Its line in the source, or else its kernel.
    place: String,
    count: u64,
}

impl Summary {
    /// `numbered` are the places in the ledger of the entries that have numbers.
    pub fn of(checker: &Checker, numbered: &[usize], faults: usize) -> Self {
        let (settings, ledger) = (&checker.settings, checker.ledger.borrow());
        let coverage = ledger.coverage.clone();
        let takes_every_launch = settings.kernels.is_empty()
            && settings.launch_skip == 0
            && settings.launch_count.is_none();
        let has_left_out = coverage.workgroups_checked < coverage.workgroups
            || (takes_every_launch && coverage.launches_checked < coverage.launches);
        let entries = Vec::from_iter(ledger.entries());
        let count = |test: fn(&Entry) -> bool| entries.iter().filter(|it| test(it)).count();
        let line = |(number, index): (usize, &usize)| Line {
            number,
            kind: entries[*index].kind.name_and_tool().0,
            place: entries[*index].pattern.clone(),
            count: entries[*index].count,
        };
        Self {
            findings: count(|it| !it.is_suppressed && !it.kind.is_warning()),
            warnings: count(|it| !it.is_suppressed && it.kind.is_warning()),
            suppressed: count(|it| it.is_suppressed),
            faults,
            list: (1..).zip(numbered).map(line).collect(),
            is_sample: settings.budget.is_some() && has_left_out && coverage.unchecked.is_empty(),
            coverage,
        }
    }

    /// How often the finding with this number has happened.
    pub(super) fn count_of(&self, number: usize) -> u64 {
        self.list.get(number - 1).map_or(1, |it| it.count)
    }

    pub fn render(&self, style: Style) -> String {
        match style.json {
            true => json_line(&serde_json::json!({"version": VERSION, "summary": self})),
            false => Text(self, style.verbose).to_string(),
        }
    }
}

struct Text<'a>(&'a Summary, bool);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(summary, verbose) = *self;
        let (coverage, most) = (
            &summary.coverage,
            if verbose { usize::MAX } else { MOST_LISTED },
        );
        write!(f, "Summary: {}", counted(summary.findings, "finding"))?;
        if summary.faults > 0 {
            write!(f, ", {}", counted(summary.faults, "fault"))?;
        }
        if summary.suppressed > 0 {
            write!(f, ", {} suppressed", summary.suppressed)?;
        }
        if summary.warnings > 0 {
            write!(
                f,
                ", {} (see --warnings)",
                counted(summary.warnings, "warning")
            )?;
        }
        writeln!(f)?;
        for line in summary.list.iter().take(most) {
            let (place, times) = (
                Clipped(&line.place, verbose),
                counted(line.count as usize, "time"),
            );
            writeln!(f, "  {}. {} in {place}, {times}", line.number, line.kind)?;
        }
        write!(
            f,
            "Checked: {} of {} launches",
            coverage.launches_checked, coverage.launches
        )?;
        write!(
            f,
            ", and {} of their {} workgroups",
            coverage.workgroups_checked, coverage.workgroups
        )?;
        writeln!(
            f,
            "{}",
            if summary.is_sample {
                " (see --all)"
            } else {
                ""
            }
        )?;
        for it in coverage.unchecked.iter().take(most) {
            let (kernel, launches) = (Clipped(&it.kernel, verbose), it.launches);
            writeln!(
                f,
                "Not checked whole: {kernel}, in {launches} of its launches, because {}",
                Plain(&it.reason)
            )?;
        }
        let hidden =
            summary.list.len().saturating_sub(most) + coverage.unchecked.len().saturating_sub(most);
        if hidden > 0 {
            writeln!(
                f,
                "Not shown without --verbose: {}",
                counted(hidden, "more line")
            )?;
        }
        coverage
            .missing
            .iter()
            .try_for_each(|what| writeln!(f, "Missing: {}", Plain(what)))
    }
}
