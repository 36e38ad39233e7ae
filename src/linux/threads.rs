//! A process's threads, and what the kernel is doing with each.

use std::fs;

use nix::unistd::Pid;

/// None, once the process has been collected.
pub fn all(pid: Pid) -> Vec<Pid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.map(Pid::from_raw).collect()
}

/// The letter that `ps` shows: `D` for an uninterruptible sleep, `Z` for a thread that has ended.
pub fn state(thread: Pid) -> Option<char> {
    let stat = fs::read(format!("/proc/{thread}/task/{thread}/stat")).ok()?;
    // The name before it can hold any bytes.
    Some(char::from(*stat.get(memchr::memrchr(b')', &stat)? + 2)?))
}

/// A thread that has not ended. Once the first has, `/proc/PID` no longer shows memory or files.
pub fn live(pid: Pid) -> Option<Pid> {
    let is_live = |thread: &Pid| state(*thread).is_some_and(|state| !"ZX".contains(state));
    Some(pid)
        .filter(is_live)
        .or_else(|| all(pid).into_iter().find(is_live))
}
