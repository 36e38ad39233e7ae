//! The account of a whole job: how much was checked, and each finding with its count.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::Serialize;
use wavestub_check::{Hindrance, Outcome};

use super::{Finding, Kind, Place, Settings};
use crate::symbols::{Catalog, is_in_headers};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Coverage {
    /// The launches of the program's own kernels, and those that were checked, whole or in part.
    pub launches: u64,
    pub launches_checked: u64,
    /// The workgroups of the launches that were checked, and those that were run to their end.
    pub workgroups: u64,
    pub workgroups_checked: u64,
    pub wave_instructions: u64,
    /// The kernels that could not be checked whole.
    pub unchecked: Vec<Unchecked>,
    /// What could not be looked for at all, and why.
    pub missing: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Unchecked {
    pub kernel: String,
    pub reason: String,
    pub launches: u64,
}

/// Like findings, from any launch and any process.
#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: Kind,
    pub count: u64,
    pub is_suppressed: bool,
    /// The pattern that would suppress it.
    pub pattern: String,
}

#[derive(Default)]
pub struct Ledger {
    pub coverage: Coverage,
    /// How many launches of the chosen kernels have started.
    pub chosen: u64,
    /// By what they have in common.
    entries: IndexMap<(Kind, Vec<String>), Entry>,
}

/// A place in the source as a suppression names it.
pub fn line_name(file: &str, line: u32) -> String {
    format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))
}

/// What tells an instruction from others in any process: its lines, or else its place in its function.
fn identity(catalog: &Catalog, pc: u64) -> String {
    let places = catalog.places(pc);
    let lines = places
        .iter()
        .filter_map(|it| it.line)
        .map(|it| line_name(it.file, it.line));
    let function = catalog.find(pc).and_then(|loaded| {
        let function = loaded.function_at(pc)?;
        Some(format!(
            "{}+{}",
            function.name,
            loaded.bias.unload(pc).0 - function.range.start.0
        ))
    });
    match places.first().and_then(|it| it.line) {
        Some(_) => Vec::from_iter(lines).join(" "),
        None => function.unwrap_or_default(),
    }
}

impl Ledger {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn note_unchecked(&mut self, kernel: &str, reason: String) {
        let all = &mut self.coverage.unchecked;
        match all
            .iter_mut()
            .find(|it| it.kernel == kernel && it.reason == reason)
        {
            Some(known) => known.launches += 1,
            None => all.push(Unchecked {
                kernel: kernel.into(),
                reason,
                launches: 1,
            }),
        }
    }

    /// Counts a launch of so many workgroups. `unread` is why some memory could not be read.
    pub fn note_outcome(
        &mut self,
        kernel: &str,
        workgroups: u64,
        outcome: &Outcome,
        unread: Option<String>,
    ) {
        let coverage = &mut self.coverage;
        coverage.launches_checked += 1;
        coverage.workgroups = coverage.workgroups.saturating_add(workgroups);
        coverage.workgroups_checked += outcome.workgroups;
        coverage.wave_instructions += outcome.instructions;
        let reason = |hindrance: &Hindrance| match hindrance {
            Hindrance::Instruction(name) => format!("the interpreter lacks {name}"),
            Hindrance::Waits => {
                "it waits for the host, another GPU or a workgroup that was not run".into()
            }
            Hindrance::GridBarrier => "its workgroups meet at a hardware barrier".into(),
            Hindrance::TooLong(most) => {
                format!("a workgroup runs for more than {most} instructions")
            }
            Hindrance::TooLarge(most) => format!("it touches more than {} MiB", most >> 20),
            Hindrance::TooMany(most) => format!("it has more than {most} workgroups"),
            Hindrance::Fails => unread.unwrap_or("it faults, aborts or deadlocks".into()),
        };
        if let Some(reason) = outcome.hindrance.as_ref().map(reason) {
            self.note_unchecked(kernel, reason);
        }
    }

    /// Counts a finding in a kernel. Gives its number among the entries, if it is news to the user.
    pub fn note(
        &mut self,
        settings: &Settings,
        catalog: &Catalog,
        kernel: &str,
        finding: &Finding,
    ) -> Option<usize> {
        // Unoptimised code calls the headers' functions, such as that of a barrier.
        let is_own = |pc: &u64| {
            catalog
                .places(*pc)
                .last()
                .and_then(|it| it.line)
                .is_some_and(|it| !is_in_headers(it.file))
        };
        let own_site = |place: Place| place.sites().find(is_own).unwrap_or(place.pc);
        let mut key = Vec::from_iter(finding.places().map(|it| identity(catalog, own_site(it))));
        key.sort();
        key.push(kernel.into());
        let pcs = [Some(finding.place), finding.other]
            .into_iter()
            .flatten()
            .flat_map(Place::sites);
        let places = Vec::from_iter(pcs.flat_map(|pc| catalog.places(pc)));
        let lines = places
            .iter()
            .filter_map(|it| it.line)
            .filter(|it| it.line != 0);
        let own_line = lines.clone().find(|it| !is_in_headers(it.file));
        let names = (places.iter().map(|it| it.function.clone()))
            .chain(lines.map(|it| line_name(it.file, it.line)))
            .chain([kernel.into()]);
        let pattern = own_line.map_or(kernel.into(), |it| line_name(it.file, it.line));
        self.add(
            settings,
            (finding.kind, key),
            finding.count,
            &Vec::from_iter(names),
            pattern,
        )
    }

    /// Likewise for any finding, by its key and the names that a suppression may match.
    pub fn add(
        &mut self,
        settings: &Settings,
        key: (Kind, Vec<String>),
        count: u64,
        names: &[String],
        pattern: String,
    ) -> Option<usize> {
        let (kind, number) = (key.0, self.entries.len());
        let entry = self.entries.entry(key).or_insert_with(|| Entry {
            kind,
            count: 0,
            is_suppressed: settings.suppressions.matches(kind, names),
            pattern,
        });
        entry.count = entry.count.saturating_add(count);
        let is_shown = !entry.is_suppressed && (settings.warnings || !kind.is_warning());
        (is_shown && self.entries.len() > number).then_some(number)
    }
}
