//! Unwinds every thread and wave of a stopped process, and folds like ones together.

use std::collections::HashMap;

use super::host::Modules;
use super::{
    Address, Fault, Frame, Group, HostThread, Members, Place, Report, State, VERSION, Variable,
    Wave,
};
use crate::debuggee::{Process, Reason, Stop, Thread};
use crate::gpu::{self, Gpu};
use crate::host::{Placement, Signal, Tid};
use crate::symbols::value::{self, Source};
use crate::symbols::{Catalog, Scope, Stopped, unwind};

impl Report {
    /// Reports on a stopped process; `stop` is its fault, if it has one.
    pub fn of(process: &mut Process, stop: Option<&Stop>) -> Self {
        let culprit = stop.map(|stop| stop.id.thread);
        let (fault, faulted_thread) = match stop.map(|stop| (stop.id.thread, &stop.reason)) {
            Some((Thread::Host(tid), Reason::Signal(signal))) => {
                let fault = host_fault(process, tid, *signal);
                (Some(fault.clone()), Some((tid, fault)))
            }
            Some((Thread::Host(_), Reason::GpuException(signal, cause))) => {
                (Some(Fault::plain(*signal, cause.clone())), None)
            }
            Some((Thread::Wave(id), _)) => {
                let found = process.gpu().ok().zip(process.wave(id).ok());
                (
                    found.and_then(|(gpu, wave)| wave_fault(process, gpu, wave)),
                    None,
                )
            }
            _ => (None, None),
        };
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

impl Fault {
    fn plain(signal: Signal, cause: String) -> Self {
        Self {
            signal: signal.to_string(),
            cause,
            address: None,
            exact: true,
            advice: None,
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
struct Folder<'a, M> {
    catalog: &'a Catalog,
    by_sites: HashMap<Likeness<u64>, usize>,
    by_places: HashMap<Likeness<Place>, usize>,
    groups: Vec<Draft<M>>,
}

/// A group, with its members in a plain list.
type Draft<M> = (State, Option<Fault>, Vec<Frame>, Vec<M>);

/// A physical frame: its pc, an address inside its current instruction, and its variables.
struct Call<'a> {
    pc: u64,
    site: u64,
    source: &'a dyn Source,
}

impl<'a, M> Folder<'a, M> {
    fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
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
            let frames = calls
                .iter()
                .flat_map(|call| frames(self.catalog, call, fault.is_some()));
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

/// The functions of one physical frame, inlined ones first; at least one.
fn frames(catalog: &Catalog, call: &Call, with_locals: bool) -> Vec<Frame> {
    let loaded = catalog.find(call.site);
    let places = catalog.places(call.site).into_iter();
    let mut places: Vec<_> = places
        .map(|place| (Some(place.function), place.line))
        .collect();
    if places.is_empty() {
        places.push((None, None));
    }
    let locals = with_locals.then(|| value::locals(call.source, catalog, call.site));
    let mut locals = locals.into_iter().flatten();
    let offset = Address(loaded.map_or(call.pc, |loaded| loaded.bias.unload(call.pc).0));
    let frames = places.into_iter().map(|(function, line)| {
        // Line 0 is the compiler's own code.
        let line = line.filter(|line| line.line != 0);
        let variables = locals.next().into_iter().flatten();
        Frame {
            pc: Address(call.pc),
            place: Place {
                function,
                file: line.map(|line| line.file.into()),
                line: line.map(|line| line.line),
                object: loaded.map(|loaded| loaded.name.to_string()),
                offset: line.is_none().then_some(offset),
            },
            locals: variables
                .map(|(name, value)| Variable { name, value })
                .collect(),
        }
    });
    frames.collect()
}

/// The culprit, if it is a wave, is the first member of the first group.
fn wave_groups(process: &Process, gpu: &Gpu, culprit: Option<Thread>) -> Vec<Group> {
    let catalog = process.catalog();
    let mut waves: Vec<_> = gpu.waves().collect();
    let order = |wave: &gpu::Wave| (wave.workgroup().map(|[x, y, z]| [z, y, x]), wave.position());
    waves.sort_by_key(|wave| (Some(Thread::Wave(wave.id())) != culprit, order(wave)));
    let mut folder = Folder::new(catalog);
    let mut kernels = HashMap::new();
    for wave in waves {
        let fault = wave_fault(process, gpu, wave);
        let state = match fault {
            Some(_) => State::Faulted,
            None if gpu.at_barrier(wave.id()) => State::AtBarrier,
            None => State::Running,
        };
        let lane = wave.focus();
        let Ok(stopped) = Stopped::new(gpu, wave.id()) else {
            continue;
        };
        let frames = unwind::frames(&stopped, catalog).unwrap_or_default();
        let scope = |frame| Scope {
            wave: &stopped,
            frame,
            lane: lane.0.into(),
        };
        let scopes: Vec<_> = frames.iter().map(scope).collect();
        let calls = scopes.iter().map(|it| Call {
            pc: it.frame.pc,
            site: it.frame.site(),
            source: it,
        });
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
        folder.add(member, state, fault, &calls.collect::<Vec<_>>());
    }
    folder.finish(Members::Waves)
}

fn wave_fault(process: &Process, gpu: &Gpu, wave: &gpu::Wave) -> Option<Fault> {
    let stop = wave.stop().filter(|stop| stop.is_fatal())?;
    let address = stop.bad_access().and_then(|access| access.operands);
    let hint = process
        .cause_line(wave)
        .map(|line| format!(", probably at {line}"));
    let cause = format!("{stop}{}", hint.unwrap_or_default());
    Some(Fault {
        address: address.map(|(.., address)| Address(address)),
        exact: stop.exact,
        advice: gpu.precision_advice(wave.id()),
        ..Fault::plain(Signal(stop.signal() as i32), cause)
    })
}

fn thread_name(process: &Process, tid: Tid) -> String {
    process.host().thread_name(tid).unwrap_or_default()
}

fn thread_groups(process: &Process, faulted: Option<(Tid, Fault)>) -> Vec<Group> {
    let mut modules = Modules::of(process);
    let threads = process.host().threads().into_iter();
    let stacks: Vec<_> = threads.map(|tid| (tid, modules.unwind(tid))).collect();
    let mut folder = Folder::new(modules.catalog());
    for (tid, frames) in &stacks {
        let fault = faulted
            .clone()
            .filter(|(culprit, _)| culprit == tid)
            .map(|(_, fault)| fault);
        let state = if fault.is_some() {
            State::Faulted
        } else {
            State::Running
        };
        let calls = frames.iter().map(|it| Call {
            pc: it.pc,
            site: it.site,
            source: it,
        });
        let member = HostThread {
            tid: tid.0,
            name: thread_name(process, *tid),
        };
        folder.add(member, state, fault, &calls.collect::<Vec<_>>());
    }
    folder.finish(Members::Threads)
}

fn host_fault(process: &mut Process, tid: Tid, signal: Signal) -> Fault {
    /// The start of x86-64's `siginfo_t`: number, errno, code, padding, and a fault's address.
    type Start = [i32; 6];
    let info = process
        .tracee()
        .ok()
        .and_then(|it| it.siginfo(tid).ok())
        .unwrap_or_default();
    let start = info
        .get(..size_of::<Start>())
        .map(bytemuck::pod_read_unaligned::<Start>);
    let [_, _, code, _, low, high] = start.unwrap_or_default();
    let touches_memory = [libc::SIGSEGV, libc::SIGBUS].contains(&signal.0);
    let has_address = touches_memory && code > 0 && code != libc::SI_KERNEL;
    let address = has_address.then(|| u64::from(high as u32) << 32 | u64::from(low as u32));
    let cause = match (address, signal.0) {
        (Some(address), _) => format!("a host thread made a bad access at {address:#x}"),
        (None, libc::SIGABRT) => "a host thread aborted".into(),
        (None, _) if code > 0 || start.is_none() => "a host thread faulted".into(),
        (None, _) => format!("process {low} sent it"),
    };
    Fault {
        address: address.map(Address),
        ..Fault::plain(signal, cause)
    }
}
