//! Doing the daemon's work in a tracer process, and mending the job if that dies.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use super::Outcome;
use crate::gpu::Gpu;
use crate::host::{self, Exit, Guardian, HostError, Pid, Tracee};
use crate::linux::ProcessMemory;
use crate::linux::undo::{self, Change};

/// How long waves get to finish their steps, and to meet the traps that they have already fetched,
/// while the driver still keeps those from the runtime.
const SETTLING: Duration = Duration::from_millis(20);

/// Has a tracer do `work`, and ends as that does. See [`Guardian`].
pub fn guarded(
    reads_terminal: bool,
    work: impl FnOnce() -> Outcome<ExitCode>,
) -> Outcome<ExitCode> {
    let log = undo::share()?;
    let Some(guardian) = Guardian::fork(reads_terminal)? else {
        return work();
    };
    log.stop_writing();
    let mut left = None;
    let exit = guardian.await_tracer(|| left = Some(restore_memory(&log)));
    let mut programs = Vec::new();
    for (pid, changes) in left.unwrap_or_else(|| restore_memory(&log)) {
        let (pid, mut end) = (Pid(pid), None);
        if is_traced(&changes) {
            match undo_the_rest(pid, &changes) {
                Ok(exit) => end = exit,
                Err(HostError::NoProcess(_)) => {}
                Err(error) => log::warn!("cannot mend process {pid}: {error}"),
            }
            log::warn!("the tracer {exit}, so process {pid} goes on with no debugger");
        }
        if changes.iter().any(|change| matches!(change, Change::Child)) {
            programs.push((pid, end));
        }
    }
    // Only now, since a program may wait for a process that had yet to be mended.
    let mut ends = programs
        .into_iter()
        .filter_map(|(pid, end)| end.or_else(|| guardian.await_program(pid)));
    Ok(ends.next().unwrap_or(exit).imitate())
}

fn is_traced(changes: &[Change]) -> bool {
    changes
        .iter()
        .any(|change| matches!(change, Change::Traced))
}

/// The part that needs no ptrace, and so can be done while the dying tracer still holds the job.
/// Returns the log.
fn restore_memory(log: &undo::Shared) -> BTreeMap<i32, Vec<Change>> {
    let processes = log.read().unwrap_or_else(|error| {
        log::warn!("cannot read the undo log: {error}");
        BTreeMap::new()
    });
    for (&pid, changes) in processes.iter().filter(|(_, changes)| is_traced(changes)) {
        host::hold_changed_threads(Pid(pid), changes);
        let restored = ProcessMemory::open(nix::unistd::Pid::from_raw(pid)).and_then(|memory| {
            changes.iter().try_for_each(|change| match change {
                Change::Trap(bytes) | Change::Patch(bytes) => bytes.restore(&memory),
                _ => Ok(()),
            })
        });
        restored
            .unwrap_or_else(|error| log::warn!("cannot mend the code of process {pid}: {error}"));
    }
    if processes.values().any(|changes| is_traced(changes)) {
        std::thread::sleep(SETTLING);
    }
    processes
}

/// Attaches to free the threads and the waves. Returns the process's end, if that has come.
fn undo_the_rest(pid: Pid, changes: &[Change]) -> Result<Option<Exit>, HostError> {
    let mut tracee = Tracee::attach(pid)?;
    let exit = tracee.undo(changes);
    if exit.is_none()
        && changes.iter().any(|change| matches!(change, Change::Gpus))
        && let Err(error) = Gpu::undo(nix::unistd::Pid::from_raw(pid.0), changes)
    {
        log::warn!("cannot free the waves of process {pid}: {error}");
    }
    tracee.detach();
    Ok(exit)
}
