//! A job's side of `wavestub check`: reporting each finding as it comes, and the summary.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Reporter;
use crate::check::{Checker, Kind, Suppressions, line_name};
use crate::debuggee::{Process, Tree};
use crate::host::Pid;
use crate::inspect::{Frame, Inspector, Origin, group_by};
use crate::report::{self, FindingReport, Summary};

/// A long check shows its progress so often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The flags of `wavestub check` describe the public fields.
#[derive(Default)]
pub struct Checking {
    pub checker: Checker,
    pub error_exitcode: Option<u8>,
    pub print_limit: usize,
    pub sarif: Option<PathBuf>,
    pub gen_suppressions: Option<PathBuf>,
    pub(crate) state: State,
}

#[derive(Default)]
pub struct State {
    /// The place in the ledger of each finding that has come, in the order of their numbers.
    numbered: Vec<usize>,
    reports: Vec<FindingReport>,
    faults: usize,
    /// When the line of progress was last written, if it is on the terminal.
    progress_shown: Option<Instant>,
}

impl Checking {
    /// Writes the report that `make` gives for the next number, as far as the limit allows.
    fn tell(
        &mut self,
        reporter: &mut Reporter,
        pid: Pid,
        entry: usize,
        make: impl FnOnce(usize) -> Option<FindingReport>,
    ) {
        self.clear_progress();
        self.state.numbered.push(entry);
        let number = self.state.numbered.len();
        let is_printed = self.print_limit == 0 || number <= self.print_limit;
        if let Some(report) = (is_printed || self.sarif.is_some())
            .then(|| make(number))
            .flatten()
        {
            if is_printed {
                reporter.write(pid, &report.render(reporter.style));
            }
            self.state.reports.push(report);
        }
    }

    /// Reports the finding that a process is stopped at. Returns whether it is no mere warning.
    pub(super) fn on_finding(&mut self, reporter: &mut Reporter, process: &mut Process) -> bool {
        let Some(found) = process.finding().cloned() else {
            return false;
        };
        self.tell(reporter, process.pid(), found.number, |number| {
            FindingReport::of(process, number)
        });
        let counts = !found.finding.kind.is_warning();
        if counts && !reporter.has_saved_core() {
            reporter.save_core(process, Some(found.wave));
        }
        counts
    }

    pub(super) fn on_fault(&mut self) {
        self.clear_progress();
        self.state.faults += 1;
    }

    /// Reports what a process that is about to end has allocated through HIP and not freed.
    pub(super) fn find_leaks(&mut self, reporter: &mut Reporter, process: &Process) {
        let tracking = Inspector::new(process).tracking();
        let all = tracking
            .allocations(false)
            .into_iter()
            .filter(|it| it.allocated.call.starts_with("hip"));
        let line = |frame: &Frame| Some(line_name(frame.place.file.as_ref()?, frame.place.line?));
        let identity = |frame: &Frame| {
            line(frame)
                .unwrap_or_else(|| format!("{:?} {:?}", frame.place.object, frame.place.offset))
        };
        for like in group_by(all, |it| {
            Vec::from_iter(it.allocated.frames.iter().map(identity))
        }) {
            let frames = &like[0].allocated.frames;
            let object =
                |frame: &Frame| Some(frame.place.object.as_ref()?.rsplit('/').next()?.to_owned());
            let names = |frame: &Frame| {
                [line(frame), frame.place.function.clone(), object(frame)]
                    .into_iter()
                    .flatten()
            };
            let mut own = frames
                .iter()
                .filter(|it| it.origin != Origin::Runtime && !it.place.is_in_headers());
            let pattern = own.find_map(|it| names(it).next()).unwrap_or("*".into());
            let (key, names) = (
                frames.iter().map(identity).collect(),
                Vec::from_iter(frames.iter().flat_map(names)),
            );
            let Checker { settings, ledger } = &self.checker;
            let entry = ledger.borrow_mut().add(
                settings,
                (Kind::Leak, key),
                like.len() as u64,
                &names,
                pattern,
            );
            if let Some(entry) = entry {
                let report = |number| {
                    Some(FindingReport::of_leak(
                        process,
                        tracking.standing(),
                        number,
                        &like,
                    ))
                };
                self.tell(reporter, process.pid(), entry, report);
            }
        }
    }

    /// Keeps one line on a terminal up to date.
    pub(super) fn show_progress(&mut self, tree: &Tree) {
        let Some((kernel, [done, chosen])) = tree.debugged().find_map(Process::check_progress)
        else {
            return self.clear_progress();
        };
        if self
            .state
            .progress_shown
            .is_none_or(|at| at.elapsed() >= PROGRESS_INTERVAL)
            && io::stderr().is_terminal()
        {
            let kernel = String::from_iter(kernel.escape_debug().take(32));
            write_to_terminal(&format!("checking {kernel}: {done} of {chosen} workgroups"));
            self.state.progress_shown = Some(Instant::now());
        }
    }

    fn clear_progress(&mut self) {
        if self.state.progress_shown.take().is_some() {
            write_to_terminal("");
        }
    }

    /// Writes the summary and the files. Gives the exit code, if the user has chosen one for this end.
    pub(super) fn finish(&mut self, reporter: &mut Reporter, root: Pid) -> Option<u8> {
        self.clear_progress();
        let ledger = self.checker.ledger.borrow();
        let summary = Summary::of(&self.checker, &self.state.numbered, self.state.faults);
        reporter.write(root, &summary.render(reporter.style));
        if let Some(path) = &self.sarif {
            save(path, root, &report::sarif(&self.state.reports, &summary));
        }
        if let Some(path) = &self.gen_suppressions {
            let counted = ledger
                .entries()
                .filter(|it| self.checker.settings.warnings || !it.kind.is_warning());
            let lines =
                BTreeSet::from_iter(counted.map(|it| Suppressions::line(it.kind, &it.pattern)));
            save(path, root, &String::from_iter(lines));
        }
        self.error_exitcode
            .filter(|_| summary.findings + summary.faults > 0)
    }
}

/// Replaces the terminal's last line. A failure has nowhere to be told.
fn write_to_terminal(line: &str) {
    let _ = write!(io::stderr(), "\r\x1b[K{line}");
}

fn save(pattern: &Path, root: Pid, text: &str) {
    let path = super::reporter::expanded(pattern, root);
    if let Err(error) = std::fs::write(&path, text) {
        log::warn!("cannot write {}: {error}", path.display());
    }
}
