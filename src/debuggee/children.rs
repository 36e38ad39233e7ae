//! The programs that the daemon has started: their ends, and the signals that are meant for them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::host::{self, Exit, Pid, Released, Sent, Signal, Tid};
use crate::linux::undo::{self, Change, Key};

/// How long a signal waits before it is passed on. One that was sent to a whole process group, or
/// to each process of a job, has reached the program by then.
const DELAY: Duration = Duration::from_millis(50);
/// How long a signal that a program has received counts as that copy.
const MEMORY: Duration = Duration::from_secs(1);

/// The signals that a process has lately received, each with its sender.
#[derive(Default)]
pub(super) struct Received(Vec<(Instant, Signal, i32)>);

impl Received {
    pub fn note(&mut self, signal: Signal, sender: i32) {
        self.0
            .retain(|it| it.0.elapsed() < MEMORY && (it.1, it.2) != (signal, sender));
        self.0.push((Instant::now(), signal, sender));
    }

    pub fn has(&self, sent: Sent) -> bool {
        (self.0.iter())
            .any(|it| it.0.elapsed() < MEMORY && (it.1, it.2) == (sent.signal, sent.sender))
    }
}

#[derive(Default)]
pub(super) struct Children {
    running: BTreeSet<Pid>,
    /// The one that the daemon stands in for, and how it has ended.
    supervised: Option<(Pid, Option<Exit>)>,
    /// Whether the signals that would end the daemon go to the programs instead.
    pub passes_all: bool,
    /// Signals to pass on, each with when.
    due: Vec<(Instant, Sent)>,
    /// Threads that we have detached from and may still hear of, children or not.
    released: BTreeSet<Tid>,
}

impl Children {
    pub fn add(&mut self, pid: Pid) {
        self.running.insert(pid);
    }

    pub fn supervise(&mut self, pid: Pid) {
        undo::record(pid.0, Change::Child);
        (self.supervised, self.passes_all) = (Some((pid, None)), true);
    }

    pub fn supervised_exit(&self) -> Option<Exit> {
        self.supervised?.1
    }

    pub fn note_end(&mut self, pid: Pid, exit: Exit) {
        self.running.remove(&pid);
        if let Some((_, end)) = self.supervised.as_mut().filter(|it| it.0 == pid) {
            *end = Some(exit);
            undo::erase(pid.0, Key::Child);
        }
    }

    pub fn release(&mut self, threads: impl IntoIterator<Item = Tid>) {
        self.released.extend(threads);
    }

    /// Its threads are traced again.
    pub fn reclaim(&mut self, threads: Vec<Tid>) {
        self.released.retain(|tid| !threads.contains(tid));
    }

    /// Collects what has been released. Returns whether a program of ours runs on by itself.
    pub fn tend_released(&mut self) -> bool {
        for tid in std::mem::take(&mut self.released) {
            match host::tend_released(tid) {
                Released::Ours => self.release([tid]),
                Released::Ended(exit) => self.note_end(Pid(tid.0), exit),
                Released::Gone => {}
            }
        }
        self.running
            .iter()
            .any(|pid| self.released.contains(&pid.leader()))
    }

    /// Takes in a signal that has come to the daemon. Returns it, if it is to end the daemon.
    pub fn on_signal(&mut self, sent: Sent) -> Option<Signal> {
        if sent.signal == Signal::KILL || !(self.passes_all || sent.signal.is_user_defined()) {
            return Some(sent.signal);
        }
        let is_other_copy = |(_, other): &(_, Sent)| {
            (other.signal, other.sender) == (sent.signal, sent.sender)
                && other.through_guardian != sent.through_guardian
        };
        let is_our_own_limit = (sent.signal.0, sent.sender) == (libc::SIGXCPU, 0);
        if !sent.is_typed() && !is_our_own_limit && !self.due.iter().any(is_other_copy) {
            self.due.push((Instant::now() + DELAY, sent));
        }
        None
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due.first().map(|(at, _)| *at)
    }

    /// Passes on the signals that are due, to each program that does not have its own copy.
    pub fn pass_signals(&mut self, has_copy: impl Fn(Pid, Sent) -> bool) {
        let now = Instant::now();
        for (_, sent) in self.due.extract_if(.., |(at, _)| *at <= now) {
            let lacking = self.running.iter().filter(|pid| !has_copy(**pid, sent));
            lacking.for_each(|pid| sent.signal.send_to(*pid));
        }
    }
}
