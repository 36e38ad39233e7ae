//! Which waves the client is shown as threads, and what it is told of them.
//!
//! Both clients slow down faster than their thread list grows, so the list is bounded. A wave keeps
//! its place while it lives, unless waves with events need the room.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Write;

use super::xml::escape;
use super::{Client, View};
use crate::debuggee::{Process, Thread, ThreadId};
use crate::gpu::WaveId;
use crate::host::{Pid, Tid};
use crate::inspect::Filter;

/// A wave's thread number is this plus its id. Linux's thread ids end at 4,194,304.
const FIRST_WAVE_NUMBER: u64 = 10_000_000;
const DEFAULT_LIMIT: usize = 128;

/// The number by which the client knows a thread.
pub fn thread_number(thread: Thread) -> u64 {
    match thread {
        Thread::Host(tid) => tid.0 as u64,
        Thread::Wave(id) => FIRST_WAVE_NUMBER + id.0,
    }
}

pub fn thread_from_number(number: u64) -> Thread {
    match number.checked_sub(FIRST_WAVE_NUMBER) {
        Some(id) => Thread::Wave(WaveId(id)),
        None => Thread::Host(Tid(number as i32)),
    }
}

/// Which waves the user wants to be shown as threads.
#[derive(Clone, PartialEq)]
pub(super) struct Selection {
    pub limit: usize,
    /// The waves that are listed besides the wanted ones.
    filter: Filter,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            limit: DEFAULT_LIMIT,
            filter: Filter::default(),
        }
    }
}

#[derive(Default)]
pub(super) struct Listing {
    pub selection: Selection,
    waves: BTreeSet<WaveId>,
    /// Listed waves that had an event or were asked for, the latest last. They are the last to go.
    wanted: VecDeque<WaveId>,
    /// A wave that has ended, kept for one more stop because the client is waiting for it.
    pub ended: Option<WaveId>,
    /// Which of `wave_finished`'s two instructions it is at.
    pub ended_offset: u64,
    /// The breakpoints removed since all threads last ran. lldb lifts one to step a thread past it.
    pub lifted: BTreeSet<u64>,
}

impl Listing {
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            ..Self::default()
        }
    }

    pub fn has_ended(&self, thread: Thread) -> bool {
        self.ended.is_some() && self.ended == thread.wave()
    }

    pub fn waves(&self) -> Vec<WaveId> {
        self.waves.iter().copied().collect()
    }

    /// Lists a wave, at another's cost if need be.
    pub fn want(&mut self, wave: WaveId) {
        self.wanted.retain(|other| *other != wave);
        self.wanted.push_back(wave);
        self.waves.insert(wave);
    }

    /// Starts the list afresh. The client cannot do without the wave that it is in.
    pub fn set_filter(&mut self, filter: Filter, current: Option<WaveId>) {
        self.selection.filter = filter;
        self.wanted = current.into_iter().collect();
        self.waves = current.into_iter().collect();
    }

    pub fn hide(&mut self, wave: WaveId) {
        self.waves.remove(&wave);
    }

    /// Drops the waves that have ended, and brings the list as near to its limit as it can.
    pub fn refresh(&mut self, process: &Process) {
        let mut passes = self.selection.filter.test(process);
        let wanted = &self.wanted;
        // The client is the only one that can resume a parked wave.
        let is_parked = |id: &WaveId| process.is_parked(Thread::Wave(*id));
        let mut stays = |wave: &crate::gpu::Wave| {
            passes(wave) || is_parked(&wave.id()) || wanted.contains(&wave.id())
        };
        self.waves
            .retain(|id| process.wave(*id).is_ok_and(&mut stays));
        self.wanted.retain(|id| self.waves.contains(id));
        while self.waves.len() > self.selection.limit.max(1) {
            let unwanted = self
                .waves
                .iter()
                .rev()
                .find(|id| !is_parked(id) && !self.wanted.contains(id))
                .copied();
            let oldest = || self.wanted.pop_front_if(|id| !is_parked(id));
            let Some(id) = unwanted.or_else(oldest) else {
                break;
            };
            self.waves.remove(&id);
        }
        let mut all = self.selection.filter.waves(process);
        while self.waves.len() < self.selection.limit
            && let Some(wave) = all.next()
        {
            self.waves.insert(wave.id());
        }
    }
}

impl View<'_> {
    /// Brings the lists of all processes but one up to date.
    pub fn refresh_lists(&mut self, except: Option<Pid>) {
        for pid in self.debuggee.pids() {
            if let Some((process, shown)) = self.parts(pid).ok().filter(|_| Some(pid) != except) {
                shown.listing.refresh(process);
            }
        }
    }

    /// The threads that the client is shown: each process's host threads, then its listed waves.
    pub fn threads(&mut self) -> Vec<ThreadId> {
        let mut threads = Vec::new();
        for pid in self.debuggee.pids() {
            let Ok((process, shown)) = self.parts(pid) else {
                continue;
            };
            let waves = shown
                .listing
                .waves()
                .into_iter()
                .chain(shown.listing.ended)
                .map(Thread::Wave);
            let all = process
                .host()
                .threads()
                .into_iter()
                .map(Thread::Host)
                .chain(waves);
            threads.extend(all.map(|thread| ThreadId { pid, thread }));
        }
        threads
    }

    pub fn is_alive(&mut self, id: ThreadId) -> bool {
        self.parts(id.pid).is_ok_and(|(process, shown)| {
            process.is_alive(id.thread) || shown.listing.has_ended(id.thread)
        })
    }

    pub fn thread_name(&self, id: ThreadId) -> String {
        let Ok(process) = self.debuggee.process(id.pid) else {
            return String::new();
        };
        match id.thread {
            Thread::Host(tid) => process.host().thread_name(tid).unwrap_or_default(),
            Thread::Wave(id) => match process.wave(id) {
                Ok(wave) => process.describe().wave_name(wave),
                Err(_) => format!("wave {} finished", id.0),
            },
        }
    }

    /// What gdb shows after a thread's name.
    pub fn thread_detail(&mut self, id: ThreadId) -> String {
        let Ok((process, shown)) = self.parts(id.pid) else {
            return String::new();
        };
        if let Some(wave) = id.thread.wave().and_then(|wave| process.wave(wave).ok()) {
            let (lane, present) = (process.focus(wave).0, wave.lane_mask());
            let state = if wave.exec() >> lane & 1 == 1 {
                ""
            } else {
                " inactive"
            };
            let (active, count) = ((wave.exec() & present).count_ones(), present.count_ones());
            let fault = wave
                .stop()
                .filter(|stop| stop.is_fatal())
                .map(|stop| format!(", {stop}"));
            return format!(
                "lane {lane}{state}, {active} of {count} active{}",
                fault.unwrap_or_default()
            );
        }
        if let Some(place) = id
            .thread
            .host()
            .and_then(|tid| process.host().stuck_in(tid))
        {
            return format!("stuck in {place}");
        }
        let is_main = id.thread == process.main_thread();
        let all = process
            .gpu()
            .ok()
            .filter(|_| is_main)
            .map_or(0, |gpu| gpu.wave_count());
        match all.saturating_sub(shown.listing.waves.len()) {
            0 => String::new(),
            hidden => format!("{hidden} more waves are not listed"),
        }
    }

    /// The thread list in gdb's XML.
    pub fn threads_xml(&mut self, wire_id: impl Fn(ThreadId) -> String) -> String {
        let mut text = String::from("<threads>\n");
        for id in self.threads() {
            let (name, detail) = (
                escape(&self.thread_name(id)),
                escape(&self.thread_detail(id)),
            );
            let _ = writeln!(
                text,
                r#"<thread id="{}" name="{name}">{detail}</thread>"#,
                wire_id(id)
            );
        }
        text + "</threads>\n"
    }

    /// lldb names each thread that it resumes, and means the unlisted waves too when it names all.
    pub(super) fn names_everything(&mut self, named: &BTreeSet<ThreadId>) -> bool {
        self.client == Client::Lldb && self.threads().iter().all(|id| named.contains(id))
    }
}
