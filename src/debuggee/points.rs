//! Breakpoints and watchpoints, and whether a thread that meets one has hit it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::wave_events::is_active;
use super::{Condition, Error, Process, Reason, Thread, Verdict};
use crate::gpu::{self, Lane, WatchKind, WatchScope, WaveId};
use crate::host::{Access, Watch};
use crate::symbols::{Loaded, ObjectId, SourcePlace};

/// A GPU breakpoint that the daemon keeps by itself, in every code object that has its place.
pub struct SourceBreakpoint {
    pub place: SourcePlace,
    pub condition: Option<Rc<dyn Condition>>,
    /// As the user wrote it.
    pub text: String,
}

/// Code that waves are stepped through, inside the daemon.
pub enum Autostep {
    Range(Range<u64>),
    /// From this place, or this function's first instruction, to the wave's end.
    From(SourcePlace),
}

/// The memory behind a watchpoint's address.
pub struct WatchTarget {
    pub scope: WatchScope,
    pub address: u64,
}

#[derive(Default)]
pub(super) struct Points {
    /// The client's breakpoints. One with conditions is hit when any of them holds.
    pub client: BTreeMap<u64, Vec<Rc<dyn Condition>>>,
    pub source: BTreeMap<usize, SourceBreakpoint>,
    /// The numbers of the source breakpoints at each address.
    pub resolved: BTreeMap<u64, Vec<usize>>,
    pub last_number: usize,
    pub kernel_events: super::kernel_events::KernelEvents,
    pub dormant: super::dormant::Dormant,
    pub hip_errors: super::hip_errors::HipErrors,
    /// While new waves are held: the last wave that is not.
    pub newest_free_wave: Option<WaveId>,
    pub autosteps: Vec<SourcePlace>,
    /// Each watchpoint as the client gave it, and as the GPU sees it.
    pub watches: BTreeMap<Watch, gpu::Watch>,
}

impl Points {
    /// The code in this range has been unloaded.
    pub fn forget_range(&mut self, range: &Range<u64>) {
        self.client.retain(|address, _| !range.contains(address));
        self.resolved.retain(|address, _| !range.contains(address));
        self.kernel_events.forget_range(range);
    }
}

impl Process {
    /// Whether the client has a breakpoint here.
    pub fn has_breakpoint(&self, address: u64) -> bool {
        self.points.client.contains_key(&address)
    }

    /// The client's breakpoints in host code.
    pub fn host_breakpoints(&self) -> Vec<u64> {
        let all = self.points.client.keys().copied();
        all.filter(|address| !self.is_gpu_code(*address)).collect()
    }

    /// Inserts a breakpoint, or gives one new conditions.
    pub fn insert_breakpoint(
        &mut self,
        address: u64,
        conditions: Vec<Rc<dyn Condition>>,
    ) -> Result<(), Error> {
        if self.is_gpu_code(address) {
            self.gpu_mut()?.0.insert_breakpoint(address)?;
        } else {
            self.tracee()?.insert_breakpoint(address)?;
        }
        self.points.client.insert(address, conditions);
        Ok(())
    }

    pub fn remove_breakpoint(&mut self, address: u64) {
        if self.points.client.remove(&address).is_some() {
            self.unplant_if_unused(address);
        }
    }

    pub(super) fn unplant_if_unused(&mut self, address: u64) {
        if self.has_breakpoint(address)
            || self.points.kernel_events.uses(address)
            || self.points.dormant.uses(address)
            || self.points.hip_errors.uses(address)
            || self.points.resolved.contains_key(&address)
        {
        } else if self.is_gpu_code(address) {
            self.with_gpu(|gpu| gpu.remove_breakpoint(address));
        } else if Some(address) != self.loader_hook {
            self.host
                .control(|tracee| tracee.remove_breakpoint(address));
        }
    }

    /// Adds a source breakpoint, and returns its number.
    pub fn add_source_breakpoint(&mut self, breakpoint: SourceBreakpoint) -> usize {
        self.points.last_number += 1;
        self.points
            .source
            .insert(self.points.last_number, breakpoint);
        self.resolve_everywhere();
        self.points.last_number
    }

    pub fn add_autostep(&mut self, autostep: Autostep) -> Result<(), Error> {
        let (gpu, _) = self.gpu_mut()?;
        match autostep {
            Autostep::Range(range) => gpu.add_autostep(range.start, range)?,
            Autostep::From(place) => self.points.autosteps.push(place),
        }
        self.resolve_everywhere();
        Ok(())
    }

    pub fn clear_autosteps(&mut self) -> Result<(), Error> {
        self.points.autosteps.clear();
        Ok(self.gpu_mut()?.0.clear_autosteps()?)
    }

    pub fn delete_source_breakpoints(&mut self) {
        while let Some(&number) = self.points.source.keys().next() {
            self.delete_source_breakpoint(number);
        }
    }

    /// Returns whether there was such a breakpoint.
    pub fn delete_source_breakpoint(&mut self, number: usize) -> bool {
        let is_unused = |_: &u64, numbers: &mut Vec<usize>| {
            numbers.retain(|other| *other != number);
            numbers.is_empty()
        };
        for (address, _) in self
            .points
            .resolved
            .extract_if(.., is_unused)
            .collect::<Vec<_>>()
        {
            self.unplant_if_unused(address);
        }
        self.points.source.remove(&number).is_some()
    }

    /// Each source breakpoint with its number, and how many addresses it is planted at.
    pub fn source_breakpoints(&self) -> impl Iterator<Item = (usize, &SourceBreakpoint, usize)> {
        self.points.source.iter().map(|(number, breakpoint)| {
            let planted = self
                .points
                .resolved
                .values()
                .filter(|numbers| numbers.contains(number));
            (*number, breakpoint, planted.count())
        })
    }

    fn resolve_everywhere(&mut self) {
        for id in self.catalog.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.resolve_places(id);
        }
    }

    /// Plants the source breakpoints and autosteps that lie in one code object.
    pub(super) fn resolve_places(&mut self, id: ObjectId) {
        self.plant_kernel_events(id);
        let Some(loaded) = self.catalog.get(id) else {
            return;
        };
        let mut found = Vec::new();
        for (number, breakpoint) in &self.points.source {
            found.extend(
                breakpoint
                    .place
                    .addresses(loaded)
                    .into_iter()
                    .map(|address| (*number, address)),
            );
        }
        let starts: Vec<_> = self
            .points
            .autosteps
            .iter()
            .flat_map(|place| autostep_starts(place, loaded))
            .collect();
        for start in starts {
            self.with_gpu(|gpu| gpu.add_autostep(start, 0..u64::MAX));
        }
        for (number, address) in found {
            if self
                .with_gpu(|gpu| gpu.insert_breakpoint(address))
                .is_some()
            {
                let numbers = self.points.resolved.entry(address).or_default();
                numbers.extend(Some(number).filter(|number| !numbers.contains(number)));
            }
        }
    }

    /// Watches memory. Global memory is watched in host threads and on every GPU.
    pub fn insert_watch(&mut self, watch: Watch, target: WatchTarget) -> Result<(), Error> {
        if self.points.watches.contains_key(&watch) {
            return Ok(());
        }
        let kind = match watch.access {
            Access::Write => WatchKind::Write,
            Access::Read => WatchKind::Read,
            Access::Any => WatchKind::Access,
        };
        let on_gpu = gpu::Watch {
            scope: target.scope,
            address: target.address,
            length: watch.length,
            kind,
        };
        if target.scope == WatchScope::Global {
            self.tracee()?.insert_watch(Watch {
                address: target.address,
                ..watch
            })?;
        }
        if let Some(Err(error)) = self.gpu.as_mut().map(|gpu| gpu.insert_watch(on_gpu)) {
            self.host.control(|tracee| {
                tracee.remove_watch(Watch {
                    address: target.address,
                    ..watch
                })
            });
            return Err(error.into());
        }
        self.points.watches.insert(watch, on_gpu);
        Ok(())
    }

    pub fn remove_watch(&mut self, watch: Watch) {
        if let Some(on_gpu) = self.points.watches.remove(&watch) {
            self.host.control(|tracee| {
                tracee.remove_watch(Watch {
                    address: on_gpu.address,
                    ..watch
                })
            });
            self.with_gpu(|gpu| gpu.remove_watch(on_gpu));
        }
    }

    /// Removes every breakpoint and watchpoint, when their client has gone.
    pub fn remove_all_points(&mut self) {
        while let Some(&address) = self.points.client.keys().next() {
            self.remove_breakpoint(address);
        }
        self.delete_source_breakpoints();
        self.wake_all();
        let _ = self.set_kernel_events(false);
        let _ = self.set_on_hip_error(super::OnHipError::Ignore);
        self.points.newest_free_wave = None;
        if self.gpu.is_some() {
            let _ = self.clear_autosteps();
        }
        while let Some(&watch) = self.points.watches.keys().next() {
            self.remove_watch(watch);
        }
    }

    pub(super) fn hits_client_breakpoint(&mut self, thread: Thread, address: u64) -> bool {
        let conditions = self.points.client.get(&address).cloned();
        conditions.is_some_and(|conditions| {
            self.matching_lane(&conditions, thread, &[Lane(0)])
                .is_some()
        })
    }

    /// The breakpoint that a wave at `address` has hit, and in which lane.
    pub(super) fn wave_hit(&mut self, id: WaveId, address: u64) -> Option<(Reason, Lane)> {
        self.note_kernel_event(id, address);
        let wave = self.wave(id).ok()?;
        let first = self.likely_lane(wave);
        let rest = (0..wave.lanes() as u8)
            .map(Lane)
            .filter(|lane| *lane != first);
        let lanes: Vec<_> = [first]
            .into_iter()
            .chain(rest)
            .filter(|lane| is_active(wave, *lane))
            .collect();

        let client = self
            .points
            .client
            .get(&address)
            .map(|all| (Reason::Breakpoint(address), all.clone()));
        let numbers = self.points.resolved.get(&address).into_iter().flatten();
        let source = numbers.map(|n| {
            (
                Reason::SourceBreakpoint(*n),
                Vec::from_iter(self.points.source[n].condition.clone()),
            )
        });
        let candidates: Vec<_> = client.into_iter().chain(source).collect();
        candidates.into_iter().find_map(|(reason, conditions)| {
            Some((
                reason,
                self.matching_lane(&conditions, Thread::Wave(id), &lanes)?,
            ))
        })
    }

    /// The first lane in which a condition holds. As in gdb, one that cannot be tested stops.
    fn matching_lane(
        &mut self,
        conditions: &[Rc<dyn Condition>],
        thread: Thread,
        lanes: &[Lane],
    ) -> Option<Lane> {
        let test = || (conditions.iter().map(|it| it.test(self, thread, lanes))).max();
        match (self.gpu.as_ref()).map_or_else(test, |gpu| gpu.with_read_cache(test)) {
            None => lanes.first().copied(),
            Some(Verdict::False) => None,
            Some(Verdict::Holds(lane)) => Some(lane),
            Some(Verdict::Untestable(lane, error)) => {
                self.tell(format!(
                    "a breakpoint's condition cannot be tested: {error}"
                ));
                Some(lane)
            }
        }
    }
}

/// A function is stepped from its first instruction: optimised code accesses memory in its prologue.
fn autostep_starts(place: &SourcePlace, loaded: &Loaded) -> Vec<u64> {
    let start = |address| match (place, loaded.function_at(address)) {
        (SourcePlace::Function(_), Some(function)) => loaded.bias.load(function.entry),
        _ => address,
    };
    place.addresses(loaded).into_iter().map(start).collect()
}
