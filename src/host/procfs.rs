//! What `/proc` says of a process.

use std::collections::HashMap;
use std::path::PathBuf;
use std::{fs, io};

use wavestub_kfd::DEVICE_PATH;

use super::{Pid, Signal, Tid};
use crate::linux::threads;

/// The process's threads.
pub fn threads(pid: Pid) -> Vec<Tid> {
    let all = threads::all(nix::unistd::Pid::from_raw(pid.0));
    all.into_iter().map(|tid| Tid(tid.as_raw())).collect()
}

/// The letter that `ps` shows for a thread's state.
pub fn state(tid: Tid) -> Option<char> {
    threads::state(nix::unistd::Pid::from_raw(tid.0))
}

/// The kernel's function in which a thread sleeps, where the kernel tells.
pub fn wait_channel(tid: Tid) -> Option<String> {
    let name = fs::read_to_string(format!("/proc/{tid}/task/{tid}/wchan"));
    name.ok().filter(|name| name != "0")
}

/// For a thread that sleeps in the kernel: the number and the six arguments of its system call, if
/// it is in one, and then its stack pointer and its pc.
pub fn sleeping_registers(tid: Tid) -> Option<Vec<u64>> {
    let line = fs::read_to_string(format!("/proc/{tid}/task/{tid}/syscall")).ok()?;
    let mut words = line.split_whitespace();
    let call = words.next()?.parse::<i64>().ok()?;
    let rest = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    [Some(call as u64)].into_iter().chain(rest).collect()
}

/// Whether `tid` is a thread of this process rather than a process of its own.
pub fn is_thread_of(pid: Pid, tid: Tid) -> bool {
    fs::exists(format!("/proc/{pid}/task/{tid}")).unwrap_or(false)
}

/// The name that a thread gave itself.
pub fn thread_name(pid: Pid, tid: Tid) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

/// The program's file.
pub fn executable(tid: Tid) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/{tid}/exe"))
}

/// The auxiliary vector: pairs of a key and a value.
#[derive(Clone, Debug, Default)]
pub struct Auxv(pub Vec<[u64; 2]>);

impl Auxv {
    pub fn of(tid: Tid) -> io::Result<Self> {
        fs::read(format!("/proc/{tid}/auxv")).map(|bytes| Self::parse(&bytes))
    }

    pub fn parse(bytes: &[u8]) -> Self {
        Self(
            bytes
                .chunks_exact(16)
                .map(bytemuck::pod_read_unaligned)
                .collect(),
        )
    }

    /// The value of an `AT_*` key.
    pub fn get(&self, key: u64) -> Option<u64> {
        self.0
            .iter()
            .find(|pair| pair[0] == key)
            .map(|pair| pair[1])
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Whether the process catches or ignores a signal.
pub fn handles(pid: Pid, signal: Signal) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    String::from_utf8_lossy(&status)
        .lines()
        .filter_map(|line| {
            line.strip_prefix("SigCgt:")
                .or(line.strip_prefix("SigIgn:"))
        })
        .filter_map(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .any(|mask| mask >> (signal.0 - 1) & 1 == 1)
}

/// A process that a thread's `status` names.
fn relative(tid: Tid, field: &str) -> Option<Pid> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|it| it.strip_prefix(field))?;
    value.trim().parse().ok().filter(|pid| *pid != 0).map(Pid)
}

/// The process that traces this one.
pub fn tracer(pid: Pid) -> Option<Pid> {
    relative(pid.leader(), "TracerPid:")
}

pub fn parent(pid: Pid) -> Option<Pid> {
    relative(pid.leader(), "PPid:")
}

pub fn process_of(tid: Tid) -> Option<Pid> {
    relative(tid, "Tgid:")
}

/// The processes below one, each after its parent.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for pid in processes() {
        children.entry(parent(pid)).or_default().push(pid);
    }
    let (mut found, mut next) = (vec![root], 0);
    while let Some(&pid) = found.get(next) {
        found.extend(children.remove(&Some(pid)).unwrap_or_default());
        next += 1;
    }
    found.split_off(1)
}

/// Whether the process has the GPU driver open.
pub fn uses_gpu(pid: Pid) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"));
    (descriptors.into_iter().flatten().flatten()).any(|entry| {
        fs::read_link(entry.path()).is_ok_and(|path| path.ends_with(&DEVICE_PATH[1..]))
    })
}

/// Every process, in the order of their ids.
pub fn processes() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.map(Pid).collect()
}
