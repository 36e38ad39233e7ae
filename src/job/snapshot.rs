//! One look at a process, or at its cores.

use std::path::PathBuf;

use super::{Outcome, control_socket};
use crate::debuggee::{Debuggee, Options, Settings};
use crate::host::Pid;
use crate::report::Report;

/// Detaches before it returns: a slow reader must not hold up the job.
pub fn snapshot_of_process(pid: Pid, json: bool) -> Outcome<String> {
    if let Some(answer) = control_socket::ask(pid, json) {
        return Ok(answer?);
    }
    let mut debuggee = Debuggee::new(Options::default())?;
    let settings = Settings {
        follows_code: false,
        ..Settings::default()
    };
    debuggee.attach(pid, settings)?;
    report(debuggee, pid, json)
}

pub fn snapshot_of_cores(paths: &[PathBuf], json: bool) -> Outcome<String> {
    let mut debuggee = Debuggee::new(Options::default())?;
    let pid = debuggee.open_cores(paths, None)?;
    report(debuggee, pid, json)
}

fn report(mut debuggee: Debuggee, pid: Pid, json: bool) -> Outcome<String> {
    let process = debuggee.process(pid)?;
    let report = Report::of(process, Some(&process.current_stop()));
    debuggee.detach(pid);
    Ok(report.render(json))
}
