//! Each stop of a process, from when it happens until its thread goes on. It does no I/O.
//!
//! A stop is *pending* until it is reported. A signal or a GPU exception is remembered after that
//! too, since resuming its thread has to pass it on or drop it, with or without a client.

use std::collections::{BTreeMap, BTreeSet};

use super::sites::Revision;
use super::{Reason, Stop, Thread};
use crate::gpu::WaveId;
use crate::host::{Exit, Signal, Tid};

/// A wave's arrival at a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    pub address: u64,
    /// The breakpoints by which it was judged to be a stop.
    pub revision: Revision,
}

#[derive(Clone, Debug)]
pub struct Pending {
    pub reason: Reason,
    pub hit: Option<Hit>,
}

/// What a thread was last reported at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reported {
    Signal(Signal),
    /// On a host thread, this is the fault of a queue or a device.
    GpuException,
}

#[derive(Default)]
pub struct Stops {
    pending: BTreeMap<Thread, Pending>,
    reported: BTreeMap<Thread, Reported>,
    /// The last report, if it was of a signal or an exception whose thread has not run since.
    exception: Option<Stop>,
    /// Waves whose exception goes to the runtime when they next run.
    forwarded: BTreeSet<WaveId>,
    exit: Option<Exit>,
}

/// Host threads sort before this, and waves after.
const FIRST_WAVE: Thread = Thread::Wave(WaveId(0));

impl Stops {
    pub fn add(&mut self, thread: Thread, reason: Reason) {
        self.pending.insert(thread, Pending { reason, hit: None });
    }

    pub fn add_pending(&mut self, thread: Thread, pending: Pending) {
        self.pending.insert(thread, pending);
    }

    pub fn get(&self, thread: Thread) -> Option<&Pending> {
        self.pending.get(&thread)
    }

    /// Host threads come first.
    pub fn pending(&self) -> impl DoubleEndedIterator<Item = (Thread, &Pending)> {
        self.pending
            .iter()
            .map(|(thread, pending)| (*thread, pending))
    }

    /// Without a look at the waves, of which thousands may be pending.
    pub fn pending_on_hosts(&self) -> impl Iterator<Item = (Thread, &Reason)> {
        (self.pending.range(..FIRST_WAVE)).map(|(thread, pending)| (*thread, &pending.reason))
    }

    pub fn remove(&mut self, thread: Thread) -> Option<Reason> {
        self.pending.remove(&thread).map(|pending| pending.reason)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(Thread, &Pending) -> bool) {
        self.pending
            .retain(|thread, pending| stays(*thread, pending));
    }

    /// Notes that a stop has been reported.
    pub fn report(&mut self, stop: &Stop) {
        let reported = match stop.reason {
            Reason::Signal(signal) => Some(Reported::Signal(signal)),
            Reason::GpuException(..) => Some(Reported::GpuException),
            _ => None,
        };
        self.reported
            .extend(reported.map(|it| (stop.id.thread, it)));
        let stays = reported.is_some() || matches!(stop.reason, Reason::Finding(_));
        self.exception = stays.then(|| stop.clone());
    }

    pub fn reported(&self, thread: Thread) -> Option<Reported> {
        self.reported.get(&thread).copied()
    }

    pub fn exception(&self) -> Option<&Stop> {
        self.exception.as_ref()
    }

    /// Makes a core's stop the one that a client finds, in place of all that were read from it.
    pub fn start_at(&mut self, stop: Option<Stop>) {
        (self.pending, self.exception) = (BTreeMap::new(), stop);
    }

    /// Drops a reported signal that a thread's own mistake raised, so that it is never delivered.
    pub fn settle_fault(&mut self, thread: Thread) {
        if matches!(self.reported(thread), Some(Reported::Signal(it)) if it.is_fault()) {
            self.settle(thread);
        }
    }

    /// Forgets what a thread was reported at, since it goes on or that has been dealt with.
    pub fn settle(&mut self, thread: Thread) -> Option<Reported> {
        self.exception.take_if(|stop| stop.id.thread == thread);
        self.reported.remove(&thread)
    }

    /// At a resume: forgets the reports of the waves that it is for. Host threads are settled one
    /// by one, as each really runs.
    pub fn resume(&mut self, runs: impl Fn(Thread) -> bool) {
        self.exception.take_if(|stop| runs(stop.id.thread));
        (self
            .reported
            .extract_if(FIRST_WAVE.., |thread, _| runs(*thread)))
        .for_each(drop);
        // That nothing runs any more is news of the last plan only.
        let is_over = |_: &Thread, it: &mut Pending| it.reason == Reason::NoneResumed;
        self.pending
            .extract_if(..FIRST_WAVE, is_over)
            .for_each(drop);
    }

    /// Takes the signals that threads were reported at and have not yet run with.
    pub fn take_reported_signals(&mut self) -> Vec<(Tid, Signal)> {
        let is_signal = |_: &Thread, it: &mut Reported| matches!(it, Reported::Signal(_));
        (self.reported.extract_if(.., is_signal))
            .filter_map(|entry| match entry {
                (Thread::Host(tid), Reported::Signal(signal)) => Some((tid, signal)),
                _ => None,
            })
            .collect()
    }

    /// Has a wave's exception go to the runtime. The job ends with it, so the fatal exceptions that
    /// are pending go too.
    pub fn forward(&mut self, wave: WaveId) {
        let is_fatal = |_: &Thread, it: &mut Pending| matches!(it.reason, Reason::GpuException(signal, _) if signal != Signal::TRAP);
        let others = self.pending.extract_if(FIRST_WAVE.., is_fatal);
        self.forwarded
            .extend(others.filter_map(|(thread, _)| thread.wave()).chain([wave]));
    }

    pub fn forwarded(&self) -> impl Iterator<Item = WaveId> {
        self.forwarded.iter().copied()
    }

    /// Whether a wave that is about to run is to hand its exception to the runtime.
    pub fn take_forwarded(&mut self, wave: WaveId) -> bool {
        self.forwarded.remove(&wave)
    }

    /// Only the ends of threads are left to report before the process's own.
    pub fn end_with(&mut self, exit: Exit) {
        self.retain(|_, pending| matches!(pending.reason, Reason::ThreadExited(_)));
        self.exit = Some(exit);
    }

    pub fn exit(&self) -> Option<Exit> {
        self.exit
    }
}
