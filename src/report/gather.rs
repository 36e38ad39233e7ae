//! Unwinds every thread and wave of a stopped process, and folds like ones together.

use std::collections::HashMap;

use super::{Group, HostThread, Members, Report, State, VERSION, Wave};
use crate::debuggee::{Process, Reason, Stop, Thread};
use crate::gpu::{self, GpuState};
use crate::host::Tid;
use crate::inspect::last_values;
use crate::inspect::{
    Disassembler, Fault, Frame, HostStacks, Inspector, Instruction, Place, Tracking, Wait,
};
use crate::symbols::AccessError;
use crate::symbols::value::Value;

const UNKNOWN_PYTHON: &str =
    "Python's frames are not shown, because only CPython 3.10 to 3.14 with the GIL is known";

impl Report {
    /// Like [`Self::of`], with the past of a faulting lane's variables.
    pub fn of_stop(process: &mut Process, stop: &Stop) -> Self {
        let mut report = Self::of(process, Some(stop));
        let wave = stop
            .id
            .thread
            .wave()
            .and_then(|id| process.wave(id).ok())
            .filter(|_| report.fault.is_some());
        let culprit = wave
            .filter(|_| process.options().replay)
            .and_then(|wave| Some((wave.id(), wave.stop()?.lane?)));
        if let (Some((wave, lane)), Some(group)) = (culprit, report.groups.first_mut()) {
            let frames = group.frames.iter_mut().enumerate();
            let all = frames
                .flat_map(|(depth, frame)| frame.locals.iter_mut().map(move |it| (depth, it)));
            let lost = Vec::from_iter(all.filter(|(_, it)| {
                it.value == Value::Unavailable(AccessError::OptimisedOut.into())
            }));
            let wanted = Vec::from_iter(lost.iter().map(|(depth, it)| (*depth, it.name.clone())));
            for ((_, variable), last) in lost
                .into_iter()
                .zip(last_values(process, wave, lane, &wanted))
            {
                variable.last_known = last;
            }
        }
        report
    }

    /// Reports on a stopped process; `stop` is its fault, if it has one.
    pub fn of(process: &Process, stop: Option<&Stop>) -> Self {
        let inspector = Inspector::new(process);
        let tracking = inspector.tracking();
        let culprit = stop.map(|stop| stop.id.thread);
        let fault = stop.and_then(|stop| inspector.fault(stop));
        let signalled = stop.filter(|stop| matches!(stop.reason, Reason::Signal(_)));
        let faulted_thread = signalled
            .and_then(|stop| stop.id.thread.host())
            .zip(fault.clone());
        let mut groups = process.gpu().map_or(Vec::new(), |gpu| {
            wave_groups(process, gpu, culprit, &tracking)
        });
        let stacks = inspector.host_stacks(process.host().threads());
        groups.extend(thread_groups(process, &stacks, faulted_thread));
        groups.sort_by_key(|group| group.state);

        let wave = culprit
            .filter(|_| fault.is_some())
            .and_then(|it| process.wave(it.wave()?).ok());
        let launches = match wave {
            Some(wave) => Vec::from_iter(tracking.launch_of(wave)),
            None => tracking.launches(),
        };
        let memory = match wave {
            Some(wave) => (wave.stop().and_then(gpu::Stop::bad_access))
                .and_then(|it| tracking.owner_of_access(&it, launches.first())),
            None => fault
                .as_ref()
                .and_then(|it| tracking.owner_of_host_access(it.address?.0)),
        };
        let mut missing =
            Vec::from_iter(tracking.gap().filter(|_| process.waves().next().is_some()));
        if tracking.is_present() && launches.iter().any(|it| it.frames.is_none()) {
            missing.push(
                "the stack of a launch is not known, because the recorder did not see it".into(),
            );
        }
        missing.extend(stacks.lacks_python().then(|| UNKNOWN_PYTHON.into()));
        Self {
            version: VERSION,
            pid: process.pid().0,
            program: thread_name(process, process.pid().leader()),
            standing: tracking.standing(),
            fault,
            stopped_at: stop.and_then(|it| match &it.reason {
                Reason::Finding(text) => Some(text.clone()),
                _ => None,
            }),
            hang: None,
            same_as: None,
            instruction: wave.and_then(|wave| faulting_instruction(process, wave)),
            memory,
            launches,
            missing,
            groups,
        }
    }
}

fn faulting_instruction(process: &Process, wave: &gpu::Wave) -> Option<Instruction> {
    let inspector = Inspector::new(process).focused_on(Some(wave.id()));
    instruction_at(inspector, process, wave.stop()?.instruction?)
}

pub(super) fn instruction_at(
    inspector: Inspector,
    process: &Process,
    pc: u64,
) -> Option<Instruction> {
    let listing = Disassembler::default().list(inspector, process.catalog(), pc, Some(1));
    listing?.instructions.pop()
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

    /// Members with the same `backtrace` have the same `frames`, which is told whether to read variables.
    fn add(
        &mut self,
        member: M,
        state: State,
        fault: Option<Fault>,
        backtrace: Vec<u64>,
        frames: impl FnOnce(bool) -> Vec<Frame>,
    ) {
        let signal = fault.as_ref().map(|fault| fault.signal.clone());
        let sites = Likeness {
            state,
            signal: signal.clone(),
            backtrace,
        };
        let index = *self.by_sites.entry(sites).or_insert_with(|| {
            let frames = frames(fault.is_some());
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

    fn finish(
        self,
        members: fn(Vec<M>) -> Members,
        wait_of: impl Fn(&M) -> Option<Wait>,
    ) -> Vec<Group> {
        let group = |(state, fault, frames, all): Draft<M>| Group {
            state,
            waits_for: all.first().filter(|_| fault.is_none()).and_then(&wait_of),
            fault,
            members: members(all),
            frames,
        };
        self.groups.into_iter().map(group).collect()
    }
}

/// The culprit, if it is a wave, is the first member of the first group.
fn wave_groups<'a>(
    process: &Process,
    gpu: &'a GpuState,
    culprit: Option<Thread>,
    tracking: &Tracking<'a>,
) -> Vec<Group> {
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
            let frames = |with_locals| calls.iter().flat_map(|it| it.frames(with_locals)).collect();
            folder.add(
                member,
                state,
                fault,
                calls.iter().map(|it| it.site).collect(),
                frames,
            )
        });
        added.unwrap_or_else(|error| log::warn!("wave {} is left out: {error}", wave.id()));
    }
    folder.finish(Members::Waves, |member| {
        tracking.wait_of(gpu.wave(gpu::WaveId(member.id)).ok()?)
    })
}

pub(super) fn thread_name(process: &Process, tid: Tid) -> String {
    process.host().thread_name(tid).unwrap_or_default()
}

fn thread_groups(
    process: &Process,
    stacks: &HostStacks,
    faulted: Option<(Tid, Fault)>,
) -> Vec<Group> {
    let mut folder = Folder::new();
    for stack in stacks.iter() {
        let tid = stack.tid;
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
        // The interpreter's own frames say nothing of where it is in Python.
        let apart = stack.runs_python().then_some(tid.0 as u64);
        let sites = stack
            .calls()
            .iter()
            .map(|it| it.site)
            .chain(apart)
            .collect();
        folder.add(member, state, fault, sites, |with_locals| {
            stack.frames(with_locals)
        });
    }
    folder.finish(Members::Threads, |_| None)
}
