//! One look at a process and those below it, or at its cores.

use std::path::PathBuf;

use super::{Outcome, control_socket};
use crate::debuggee::{Debuggee, Options, Settings};
use crate::host::{self, Pid, procfs};
use crate::report::{Family, Rendered, Report, Style};

/// The most processes below the first that are looked at. Those that use a GPU come first.
const MOST_DESCENDANTS: usize = 256;

/// Each process is stopped only for its own report. All run again before this returns, since a
/// slow reader must not hold up the job.
pub fn snapshot_of_process(pid: Pid, with_children: bool, style: Style) -> Outcome<String> {
    let mut debuggee = Debuggee::new(Options::default())?;
    let mut look = |pid| -> Outcome<Rendered> {
        if let Some(answer) = control_socket::ask(pid, style.verbose) {
            return Ok(answer?);
        }
        let settings = Settings {
            follows_code: false,
            expects_gpu: false,
            ..Settings::default()
        };
        debuggee.attach(pid, settings)?;
        Ok(Rendered::of(&report(&mut debuggee, pid)?, style.verbose))
    };
    let mut family = Family {
        first: look(pid)?,
        others: Vec::new(),
        missing: Vec::new(),
    };
    let mut below = if with_children {
        procfs::descendants(pid)
    } else {
        Vec::new()
    };
    below.retain(|it| !host::is_debugger(*it));
    below.sort_by_cached_key(|it| !procfs::uses_gpu(*it));
    if let Some(more @ 1..) = below.len().checked_sub(MOST_DESCENDANTS) {
        family.missing.push(format!(
            "{more} more processes, past the limit of {MOST_DESCENDANTS}"
        ));
    }
    for pid in below.into_iter().take(MOST_DESCENDANTS) {
        match look(pid) {
            Ok(report) => family.others.push(report),
            Err(_)
                if procfs::threads(pid)
                    .into_iter()
                    .all(|tid| matches!(procfs::state(tid), None | Some('Z' | 'X'))) => {}
            Err(error) => family.missing.push(format!("process {pid}: {error}")),
        }
    }
    Ok(family.render(style)?)
}

pub fn snapshot_of_cores(paths: &[PathBuf], style: Style) -> Outcome<String> {
    let mut debuggee = Debuggee::new(Options::default())?;
    let pid = debuggee.open_cores(paths, None)?;
    Ok(report(&mut debuggee, pid)?.render(style))
}

fn report(debuggee: &mut Debuggee, pid: Pid) -> Outcome<Report> {
    let process = debuggee.process_mut(pid)?;
    let report = Report::of_stop(process, &process.current_stop());
    debuggee.detach(pid);
    Ok(report)
}
