//! Watchpoints on variables that are in no memory. They work in a wave's past alone, where the
//! variable is read at each instruction that has a location for it.

use std::collections::BTreeSet;

use wavestub_arch::Register;

use super::Process;
use crate::gpu::{GpuState, Lane, WaveId};
use crate::host::Watch;
use crate::replay::{Arrival, Direction, History, Quest, Stride};
use crate::symbols::value::{Handle, Value};
use crate::symbols::{Location, Stopped};

/// How many instructions back a register is followed from where a variable's location starts.
const MOST_UNDESCRIBED: usize = 1024;

#[derive(Clone)]
pub struct WatchedVariable {
    pub wave: WaveId,
    pub lane: Lane,
    pub handle: Handle,
}

/// One of them during a journey.
pub(super) struct Vigil {
    watch: Watch,
    variable: WatchedVariable,
    pub addresses: BTreeSet<u64>,
    /// Its value, as text so that NaN equals itself, and the furthest time at which it has had that.
    value: Option<String>,
    seen_at: Option<u64>,
}

impl Vigil {
    /// Whether the variable has changed by the moment that is shown, which has this time.
    fn has_changed(&mut self, process: &Process, time: Option<u64>) -> bool {
        let WatchedVariable { wave, lane, handle } = &self.variable;
        let is_there = process
            .wave(*wave)
            .is_ok_and(|it| self.addresses.contains(&it.pc()) && it.exec() >> lane.0 & 1 != 0);
        let Some(value) = is_there
            .then(|| process.value_of(handle, *wave, *lane))
            .flatten()
        else {
            return false;
        };
        let is_same = *self.value.get_or_insert_with(|| value.to_string()) == value.to_string();
        self.seen_at = if is_same { time } else { self.seen_at };
        !is_same
    }

    /// Whether the variable has had a value, and the wave is now at the start of its function.
    fn is_unborn(&self, process: &Process) -> bool {
        self.value.is_some() && process.is_at_start_of(&self.variable.handle, self.variable.wave)
    }

    pub fn start(&self, process: &Process) -> Option<u64> {
        self.variable.handle.start(process.catalog())
    }

    /// The register that holds the variable at the moment that is shown, and its offset there.
    fn register(&self, process: &Process) -> Option<(Register, usize)> {
        let WatchedVariable { wave, lane, handle } = &self.variable;
        let stopped = Stopped::new(process.gpu().ok()?, *wave).ok()?;
        let first_piece = match handle.locate(&stopped, lane.0.into(), process.catalog())? {
            Location::Pieces(pieces) => pieces.into_iter().next()?.location,
            whole => whole,
        };
        match first_piece {
            Location::Register { register, offset } => Some((register, offset as usize)),
            _ => None,
        }
    }

    fn lane(&self) -> Lane {
        self.variable.lane
    }
}

impl Process {
    /// A variable's value in the innermost frame, if that can be known.
    pub fn value_of(&self, variable: &Handle, wave: WaveId, lane: Lane) -> Option<Value> {
        variable.read(
            &Stopped::new(self.gpu().ok()?, wave).ok()?,
            lane.0.into(),
            self.catalog(),
        )
    }

    /// Whether a wave is at the start of the call that a variable belongs to.
    pub fn is_at_start_of(&self, variable: &Handle, wave: WaveId) -> bool {
        let stopped = self.gpu().ok().and_then(|gpu| Stopped::new(gpu, wave).ok());
        stopped.is_some_and(|it| variable.is_at_start(&it, self.catalog()))
    }

    pub fn watch_variable(&mut self, watch: Watch, variable: WatchedVariable) {
        self.image.watched_variables.insert(watch, variable);
    }

    /// Whether it has such a watchpoint on a wave that still exists.
    pub fn watches_variables(&self) -> bool {
        self.image
            .watched_variables
            .values()
            .any(|it| self.wave(it.wave).is_ok())
    }

    /// The watchpoint whose variable has changed, if any. Going back, the moment that is then shown
    /// is just before the instruction that gave it its value.
    pub(super) fn keep_vigils(&mut self, quest: &Quest, vigils: &mut [Vigil]) -> Option<Watch> {
        let (time, goes_back) = (
            self.travel.history.as_ref().map(History::time),
            quest.direction == Direction::Backward,
        );
        let mut vigils = vigils.iter_mut();
        let vigil = vigils.find_map(|it| {
            (it.has_changed(self, time) || (goes_back && it.is_unborn(self))).then_some(it)
        })?;
        self.set_focus(quest.wave, vigil.lane());
        if goes_back && quest.stride == Stride::Far {
            let quest = Quest {
                lane: vigil.lane(),
                stride: Stride::LaneOutside(0..0),
                watches: Vec::new(),
                breakpoints: Default::default(),
                ..*quest
            };
            self.with_history(|history, gpu| history.go_to(gpu, vigil.seen_at.unwrap_or(u64::MAX)))
                .ok()?;
            // The compiler often gives a variable its location some time after its value.
            let place = vigil.register(self);
            let content = |process: &Self| {
                let (register, offset) = place?;
                process
                    .gpu()
                    .ok()?
                    .read_register(quest.wave, register)
                    .ok()?
                    .get(offset..)?
                    .first_chunk::<4>()
                    .copied()
            };
            let step_back = |history: &mut History, gpu: &GpuState| {
                let mut search = history.search(quest.clone());
                loop {
                    if let Some(arrival) = history.pursue(gpu, &mut search)? {
                        return Ok(arrival == Arrival::Stepped);
                    }
                }
            };
            let value = content(self);
            for _ in 0..MOST_UNDESCRIBED {
                if !self.with_history(step_back).ok()? || value.is_none() || content(self) != value
                {
                    break;
                }
            }
        }
        Some(vigil.watch)
    }

    /// `time` is that of the moment that is shown, or nothing for the present.
    pub(super) fn start_vigils(&self, wave: WaveId, time: Option<u64>) -> Vec<Vigil> {
        let own = self
            .image
            .watched_variables
            .iter()
            .filter(|(_, it)| it.wave == wave);
        let start = |(watch, variable): (&Watch, &WatchedVariable)| {
            let addresses = variable
                .handle
                .addresses(self.catalog())
                .into_iter()
                .collect();
            let mut vigil = Vigil {
                watch: *watch,
                variable: variable.clone(),
                addresses,
                value: None,
                seen_at: time,
            };
            vigil.has_changed(self, time);
            vigil
        };
        own.map(start).collect()
    }
}
