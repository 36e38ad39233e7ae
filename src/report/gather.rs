//! Unwinds every thread and wave of a stopped process, and folds like ones together.

use std::collections::HashMap;

use super::{Group, HostThread, Members, Report, State, VERSION, Wave};
use crate::debuggee::{Process, Reason, Stop, Thread};
use crate::gpu::{self, GpuState};
use crate::host::{Placement, Tid};
use crate::inspect::{Call, Fault, Frame, Inspector, Place};

impl Report {
    /// Reports on a stopped process; `stop` is its fault, if it has one.
    pub fn of(process: &Process, stop: Option<&Stop>) -> Self {
        let culprit = stop.map(|stop| stop.id.thread);
        let fault = stop.and_then(|stop| Inspector::new(process).fault(stop));
        let signalled = stop.filter(|stop| matches!(stop.reason, Reason::Signal(_)));
        let faulted_thread = signalled
            .and_then(|stop| stop.id.thread.host())
            .zip(fault.clone());
        let mut groups = process
            .gpu()
            .map_or(Vec::new(), |gpu| wave_groups(process, gpu, culprit));
        groups.extend(thread_groups(process, faulted_thread));
        groups.sort_by_key(|group| group.state);
        // Here the pid of a core belongs to no process, or to another.
        let placement = (!process.is_dumped()).then(|| Placement::of(process.pid()));
        let placement = placement.filter(|placement| placement.rank.is_some());
        Self {
            rank: placement.as_ref().and_then(|placement| placement.rank),
            step: placement.as_ref().and_then(|placement| placement.step),
            host: placement.as_ref().map(Placement::host),
            version: VERSION,
            pid: process.pid().0,
            program: thread_name(process, process.pid().leader()),
            fault,
            groups,
        }
    }
}

/// What members of one group have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness<T> {
    state: State,
    signal: Option<String>,
    backtrace: Vec<T>,
}

/// Sorts members into groups, and looks up symbols only for a backtrace that is new.
struct Folder<M> {
    by_sites: HashMap<Likeness<u64>, usize>,
    by_places: HashMap<Likeness<Place>, usize>,
    groups: Vec<Draft<M>>,
}

/// A group, with its members in a plain list.
type Draft<M> = (State, Option<Fault>, Vec<Frame>, Vec<M>);

impl<M> Folder<M> {
    fn new() -> Self {
        Self {
            by_sites: HashMap::new(),
            by_places: HashMap::new(),
            groups: Vec::new(),
        }
    }

    fn add(&mut self, member: M, state: State, fault: Option<Fault>, calls: &[Call]) {
        let signal = fault.as_ref().map(|fault| fault.signal.clone());
        let backtrace = calls.iter().map(|call| call.site).collect();
        let sites = Likeness {
            state,
            signal: signal.clone(),
            backtrace,
        };
        let index = *self.by_sites.entry(sites).or_insert_with(|| {
            let frames = calls.iter().flat_map(|call| call.frames(fault.is_some()));
            let frames: Vec<_> = frames.collect();
            let backtrace = frames.iter().map(|frame| frame.place.clone()).collect();
            *self
                .by_places
                .entry(Likeness {
                    state,
                    signal,
                    backtrace,
                })
                .or_insert_with(|| {
                    self.groups.push((state, fault, frames, Vec::new()));
                    self.groups.len() - 1
                })
        });
        self.groups[index].3.push(member);
    }

    fn finish(self, members: fn(Vec<M>) -> Members) -> Vec<Group> {
        let group = |(state, fault, frames, all)| Group {
            state,
            fault,
            members: members(all),
            frames,
        };
        self.groups.into_iter().map(group).collect()
    }
}

/// The culprit, if it is a wave, is the first member of the first group.
fn wave_groups(process: &Process, gpu: &GpuState, culprit: Option<Thread>) -> Vec<Group> {
    let (inspector, catalog) = (Inspector::new(process), process.catalog());
    let mut waves: Vec<_> = gpu.waves().collect();
    let order = |wave: &gpu::Wave| (wave.workgroup().map(|[x, y, z]| [z, y, x]), wave.position());
    waves.sort_by_key(|wave| (Some(Thread::Wave(wave.id())) != culprit, order(wave)));
    let mut folder = Folder::new();
    let mut kernels = HashMap::new();
    for wave in waves {
        let fault = inspector.wave_fault(wave);
        let state = match fault {
            Some(_) => State::Faulted,
            None if gpu.at_barrier(wave.id()) => State::AtBarrier,
            None => State::Running,
        };
        let lane = wave.focus();
        let kernel = wave.dispatch().and_then(|dispatch| {
            let entry = dispatch.entry;
            kernels
                .entry(entry)
                .or_insert_with(|| catalog.function_name(entry))
                .clone()
        });
        let member = Wave {
            id: wave.id().0,
            kernel,
            workgroup: wave.workgroup(),
            position: wave.position(),
            lane: lane.0,
            lane_is_cause: wave.stop().is_some_and(|stop| stop.lane.is_some()),
            work_item: wave.work_item(lane),
        };
        let added = inspector.with_calls(wave.id(), lane, |calls| {
            folder.add(member, state, fault, calls)
        });
        added.unwrap_or_else(|error| log::warn!("wave {} is left out: {error}", wave.id()));
    }
    folder.finish(Members::Waves)
}

fn thread_name(process: &Process, tid: Tid) -> String {
    process.host().thread_name(tid).unwrap_or_default()
}

fn thread_groups(process: &Process, faulted: Option<(Tid, Fault)>) -> Vec<Group> {
    let stacks = Inspector::new(process).host_stacks(process.host().threads());
    let mut folder = Folder::new();
    for (tid, calls) in stacks.iter() {
        let fault = faulted
            .clone()
            .filter(|(culprit, _)| *culprit == tid)
            .map(|(_, fault)| fault);
        let state = if fault.is_some() {
            State::Faulted
        } else {
            State::Running
        };
        let member = HostThread {
            tid: tid.0,
            stuck_in: process.host().stuck_in(tid),
            name: thread_name(process, tid),
        };
        folder.add(member, state, fault, &calls);
    }
    folder.finish(Members::Threads)
}
