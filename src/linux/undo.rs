//! The undo log: every change that this thread has made to a process and has yet to take back.
//!
//! A change is recorded before it is made, and erased after it is taken back. The log can be
//! [shared](share) with another process, which undoes it if this one dies.
//!
//! The shared copy is a file in memory, with one line of JSON for each change. An erased line is
//! blanked and used again. Only one run of one program ever reads it, so it has no version.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::ProcessMemory;

/// Lines are padded to a multiple of this, so that most can take each other's place.
const LINE_UNIT: usize = 128;

/// Up to eight bytes of a process's memory that we have replaced.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bytes {
    pub at: u64,
    old: u64,
    new: u64,
    size: usize,
}

impl Bytes {
    pub fn new<const N: usize>(at: u64, old: [u8; N], new: [u8; N]) -> Self {
        const { assert!(N <= 8) };
        let number = |bytes: [u8; N]| {
            bytes
                .iter()
                .rfold(0, |sum, byte| sum << 8 | u64::from(*byte))
        };
        Self {
            at,
            old: number(old),
            new: number(new),
            size: N,
        }
    }

    /// Puts the old bytes back, unless ours are no longer there.
    pub fn restore(&self, memory: &ProcessMemory) -> io::Result<()> {
        let mut now = [0; 8];
        let is_ours = memory.read(self.at, &mut now[..self.size]).is_ok()
            && u64::from_le_bytes(now) == self.new;
        match is_ours {
            true => memory.write(self.at, &self.old.to_le_bytes()[..self.size]),
            false => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// The process is traced, and is to run on if the daemon dies.
    Traced,
    /// The daemon is its parent, and is to end as it ends.
    Child,
    /// A breakpoint, in host or GPU code.
    Trap(Bytes),
    /// Any other bytes. A trap can lie on top of them.
    Patch(Bytes),
    /// The thread's debug registers or its single-step flag are set.
    Traps(i32),
    /// The thread is on its way into or out of a call of ours, and had these registers before.
    Call {
        tid: i32,
        general: Vec<u64>,
        xsave: Vec<u8>,
    },
    /// The GPUs are being debugged, so waves may be halted or stepping.
    Gpus,
    /// Waves may be running an instruction from `origin` at this other address.
    Copy { at: u64, origin: u64, size: u64 },
    /// Waves trap at these arithmetic exceptions.
    ArithmeticTraps(u32),
}

/// Names a [`Change`] within one process. Changes are undone in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Traced,
    Child,
    Trap(u64),
    Patch(u64),
    Traps(i32),
    Call(i32),
    Gpus,
    Copy(u64),
    ArithmeticTraps,
}

impl Change {
    fn key(&self) -> Key {
        match *self {
            Self::Traced => Key::Traced,
            Self::Child => Key::Child,
            Self::Trap(bytes) => Key::Trap(bytes.at),
            Self::Patch(bytes) => Key::Patch(bytes.at),
            Self::Traps(tid) => Key::Traps(tid),
            Self::Call { tid, .. } => Key::Call(tid),
            Self::Gpus => Key::Gpus,
            Self::Copy { at, .. } => Key::Copy(at),
            Self::ArithmeticTraps(_) => Key::ArithmeticTraps,
        }
    }
}

#[derive(Default)]
struct Log {
    /// Where each change of each process is in the shared copy.
    lines: BTreeMap<(i32, Key), Range<u64>>,
    shared: Option<File>,
    /// The starts of the blank lines of each length.
    blanks: HashMap<usize, Vec<u64>>,
    end: u64,
}

thread_local! {
    /// Only the thread that traces a process can change it.
    static LOG: RefCell<Log> = RefCell::default();
}

impl Log {
    fn put(&mut self, start: u64, mut line: Vec<u8>, length: usize) {
        line.resize(length - 1, b' ');
        line.push(b'\n');
        if let Some(Err(error)) = self
            .shared
            .as_ref()
            .map(|file| file.write_all_at(&line, start))
        {
            log::warn!("a crash of the daemon can no longer be undone: {error}");
            self.shared = None;
        }
    }

    fn erase(&mut self, pid: i32, key: Key) {
        if let Some(line) = self.lines.remove(&(pid, key)) {
            let length = (line.end - line.start) as usize;
            self.put(line.start, Vec::new(), length);
            self.blanks.entry(length).or_default().push(line.start);
        }
    }
}

/// Notes a change that is about to be made, in place of any with the same key.
pub fn record(pid: i32, change: Change) {
    let text = serde_json::to_vec(&(pid, &change)).expect("it has no map");
    let length = (text.len() + 1).next_multiple_of(LINE_UNIT);
    LOG.with_borrow_mut(|log| {
        let start = log
            .blanks
            .get_mut(&length)
            .and_then(Vec::pop)
            .unwrap_or(log.end);
        let line = start..start + length as u64;
        log.end = log.end.max(line.end);
        log.put(start, text, length);
        log.erase(pid, change.key());
        log.lines.insert((pid, change.key()), line);
    });
}

/// Notes that a change has been taken back, or no longer matters.
pub fn erase(pid: i32, key: Key) {
    LOG.with_borrow_mut(|log| log.erase(pid, key));
}

/// What the log holds of a process.
pub fn keys(pid: i32) -> Vec<Key> {
    let range = (pid, Key::Traced)..=(pid, Key::ArithmeticTraps);
    LOG.with_borrow(|log| log.lines.range(range).map(|((_, key), _)| *key).collect())
}

/// Erases all that a process has lost by an exec, or with `has_ended` by its end.
pub fn forget(pid: i32, has_ended: bool) {
    let is_lost = |key: &Key| *key != Key::Child && (has_ended || *key != Key::Traced);
    keys(pid)
        .into_iter()
        .filter(is_lost)
        .for_each(|key| erase(pid, key));
}

/// A way to read the log from a process that has been forked from its thread.
pub struct Shared(File);

/// Starts the shared copy. Call it before the first change.
pub fn share() -> io::Result<Shared> {
    let file = File::from(memfd_create("wavestub-undo", MFdFlags::MFD_CLOEXEC)?);
    let own = file.try_clone()?;
    LOG.with_borrow_mut(|log| log.shared = Some(own));
    Ok(Shared(file))
}

impl Shared {
    /// Makes this process only a reader.
    pub fn stop_writing(&self) {
        LOG.take();
    }

    /// The changes of each process, in the order in which to undo them.
    pub fn read(&self) -> io::Result<BTreeMap<i32, Vec<Change>>> {
        (&self.0).rewind()?;
        let mut processes: BTreeMap<i32, Vec<Change>> = BTreeMap::new();
        for line in BufReader::new(&self.0).lines() {
            // A line that is not JSON is blank, or was cut short before its change was made.
            if let Ok((pid, change)) = serde_json::from_str(&line?) {
                processes.entry(pid).or_default().push(change);
            }
        }
        processes
            .values_mut()
            .for_each(|all| all.sort_by_key(Change::key));
        Ok(processes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shared_copy_holds_the_latest_change_of_each_key_and_stays_small() {
        let (shared, mut random) = (share().unwrap(), fastrand::Rng::with_seed(5));
        let mut expected = BTreeMap::new();
        for _ in 0..2000 {
            let (pid, at) = (random.i32(1..3), random.u64(..8));
            let change = match random.bool() {
                true => Change::Trap(Bytes::new(at, [random.u8(..)], [0xcc])),
                false => Change::Call {
                    tid: at as i32,
                    general: vec![7; random.usize(..200)],
                    xsave: Vec::new(),
                },
            };
            if random.bool() {
                expected.insert((pid, change.key()), format!("{change:?}"));
                record(pid, change);
            } else {
                expected.remove(&(pid, change.key()));
                erase(pid, change.key());
            }
        }
        let found = shared.read().unwrap().into_values().flatten();
        assert!(
            found
                .map(|change| format!("{change:?}"))
                .eq(expected.into_values())
        );
        assert!(shared.0.metadata().unwrap().len() < 20_000);
    }
}
