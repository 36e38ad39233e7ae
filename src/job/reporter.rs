//! Where the reports and the cores of a job's processes go.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::debuggee::{Process, Stop};
use crate::gpu::WaveId;
use crate::host::{Pid, Placement};
use crate::inspect::{self, Extent};
use crate::report::{Likeness, Report, Style};

/// A failure to write a report or a core costs nothing else.
pub struct Reporter {
    pub(super) style: Style,
    /// These two are patterns.
    output: Option<PathBuf>,
    core: Option<PathBuf>,
    extent: Extent,
    has_saved_core: bool,
    /// The files that this run has written.
    written: HashSet<PathBuf>,
    /// The first process with each kind of fault, for each place that reports go to.
    firsts: HashMap<(Option<PathBuf>, Likeness), i32>,
}

impl Reporter {
    pub fn new(
        style: Style,
        output: Option<PathBuf>,
        core: Option<PathBuf>,
        extent: Extent,
    ) -> Self {
        Self {
            style,
            output,
            core,
            extent,
            has_saved_core: false,
            written: HashSet::new(),
            firsts: HashMap::new(),
        }
    }

    pub(super) fn record_fault(&mut self, process: &mut Process, stop: &Stop) {
        let pid = process.pid();
        let mut report = Report::of_stop(process, stop);
        let kind = (name(&self.output, pid), report.likeness_of_fault());
        report.same_as =
            Some(*self.firsts.entry(kind).or_insert(pid.0)).filter(|first| *first != pid.0);
        self.write(pid, &report.render(self.style));
        self.save_core(process, stop.id.thread.wave());
    }

    pub(super) fn has_saved_core(&self) -> bool {
        self.has_saved_core
    }

    /// Saves a core, if one has been asked for. `focus` is as for [`inspect::write_core`].
    pub(super) fn save_core(&mut self, process: &mut Process, focus: Option<WaveId>) {
        let pid = process.pid();
        if let Some(mut path) = name(&self.core, pid) {
            self.has_saved_core = true;
            if !self.written.insert(path.clone()) {
                path.add_extension(pid.to_string());
            }
            match inspect::write_core(process, &path, self.extent, focus) {
                Ok(()) => log::warn!("saved a core file as {}", path.display()),
                Err(error) => log::warn!("{error}"),
            }
        }
    }

    /// Writes to the place that is named for a process.
    pub(super) fn write(&mut self, pid: Pid, report: &str) {
        let saved = name(&self.output, pid).is_some_and(|path| {
            let complain = |error: &_| log::warn!("cannot write {}: {error}", path.display());
            self.save(&path, report).inspect_err(complain).is_ok()
        });
        if !saved {
            // One write keeps the reports of several ranks apart. A failure has nowhere to be told.
            let _ = io::stderr().write_all(report.as_bytes());
        }
    }

    /// The first report of this run replaces what a file held, and later ones are added.
    fn save(&mut self, path: &Path, report: &str) -> io::Result<()> {
        match self.written.insert(path.into()) {
            true => std::fs::write(path, report),
            false => File::options()
                .append(true)
                .create(true)
                .open(path)?
                .write_all(report.as_bytes()),
        }
    }
}

fn name(pattern: &Option<PathBuf>, pid: Pid) -> Option<PathBuf> {
    Some(expanded(pattern.as_ref()?, pid))
}

/// The file that a pattern names for a process.
pub(super) fn expanded(pattern: &Path, pid: Pid) -> PathBuf {
    let placement = Placement::of(pid).or_own();
    placement.expand_path(pattern).unwrap_or(pattern.into())
}
