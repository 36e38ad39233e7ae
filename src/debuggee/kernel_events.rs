//! The starts and ends of kernels, of which the driver tells nothing.
//!
//! Breakpoints count the waves in and out: one at each kernel's entry, one at each `s_endpgm`.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use wavestub_kfd::QueueId;

use super::planter::Planting;
use super::sites::Owner;
use super::{Condition, Error, Process, Thread, Verdict};
use crate::gpu::{Dispatch, Lane, Wave, WaveId};
use crate::symbols::{KernelPattern, ObjectId};

/// A dispatch's queue, and its number there.
type Key = (QueueId, u64);

fn key(wave: &Wave) -> Option<Key> {
    Some((wave.queue(), wave.dispatch()?.id))
}

/// Holds for the first wave of each dispatch.
pub struct FirstOfDispatch(RefCell<HashSet<Key>>);

impl FirstOfDispatch {
    /// Leaves out the dispatches that are running already.
    pub fn after(process: &Process) -> Self {
        Self(RefCell::new(process.waves().filter_map(key).collect()))
    }
}

impl Condition for FirstOfDispatch {
    fn test(&self, process: &Process, thread: Thread, lanes: &[Lane]) -> Verdict {
        let key = thread.wave().and_then(|id| key(process.wave(id).ok()?));
        match (key, lanes.first()) {
            (Some(key), Some(&lane)) if self.0.borrow_mut().insert(key) => Verdict::Holds(lane),
            _ => Verdict::False,
        }
    }
}

/// A dispatch that was seen to start.
struct Running {
    name: String,
    /// How many of its waves have yet to start.
    to_come: u128,
    live: HashSet<WaveId>,
}

/// The dispatches whose waves are being counted.
#[derive(Default)]
pub(super) struct Dispatches {
    running: HashMap<Key, Running>,
    /// Those that began before we looked, so that their waves cannot be counted.
    earlier: HashSet<Key>,
}

impl Planting<'_, Dispatches> {
    /// Chooses whether the start and the end of each kernel are told.
    pub fn follow(&mut self, on: bool) -> Result<(), Error> {
        self.planter.gpu().ok_or(Error::NoGpu)?;
        *self.own = Dispatches {
            running: HashMap::new(),
            earlier: self.planter.waves().filter_map(key).collect(),
        };
        if on {
            self.planter
                .object_ids()
                .into_iter()
                .for_each(|id| self.trap_kernels(id));
        } else {
            self.planter.unplant_all(Owner::KernelEntry);
            self.planter.unplant_all(Owner::KernelEnd);
        }
        Ok(())
    }

    /// Plants a trap at the entry and at each end of an object's kernels.
    pub fn trap_kernels(&mut self, id: ObjectId) {
        let Some(loaded) = self.planter.catalog.get(id) else {
            return;
        };
        let (mut entries, mut ends) = (Vec::new(), Vec::new());
        for kernel in KernelPattern::default().kernels(&loaded.object) {
            entries.push(loaded.bias.load(kernel.entry));
            let exits = loaded.object.exits(kernel).into_iter();
            ends.extend(exits.map(|address| loaded.bias.load(address)));
        }
        self.planter.plant_in_gpu(Owner::KernelEntry, &entries);
        self.planter.plant_in_gpu(Owner::KernelEnd, &ends);
    }

    /// Counts a wave that has met a breakpoint.
    pub fn count_wave(&mut self, id: WaveId, address: u64) -> Option<()> {
        let [is_entry, is_end] =
            [Owner::KernelEntry, Owner::KernelEnd].map(|it| self.planter.sites().has(address, it));
        let events = &mut *self.own;
        let wave = self.planter.gpu()?.wave(id).ok()?;
        let (key, dispatch) = (key(wave)?, wave.dispatch()?);
        if !(is_entry || is_end) || events.earlier.contains(&key) {
            return None;
        }
        let mut news = None;
        if is_entry {
            let running = events.running.entry(key).or_insert_with(|| {
                let kernel = self
                    .planter
                    .catalog
                    .function_name(address)
                    .unwrap_or_default();
                let name = format!("kernel {kernel} (queue {}, dispatch {})", key.0, key.1);
                let ([x, y, z], [a, b, c]) = (dispatch.workgroups(), dispatch.workgroup_size);
                news = Some(format!(
                    "{name} started: <<<({x},{y},{z}), ({a},{b},{c})>>>"
                ));
                Running {
                    name,
                    to_come: wave_count(dispatch, wave.lanes()),
                    live: HashSet::new(),
                }
            });
            if running.live.insert(id) {
                running.to_come = running.to_come.saturating_sub(1);
            }
        }
        if is_end {
            events.running.get_mut(&key)?.live.remove(&id);
        }
        news.into_iter()
            .for_each(|text| self.planter.notices.add(text));
        self.tell_ended_kernels();
        Some(())
    }

    /// Counts out the waves that ended in some other way, such as by a step.
    pub fn count_out_ended_waves(&mut self) {
        let Some(gpu) = self.planter.gpu() else {
            return;
        };
        for running in self.own.running.values_mut() {
            running.live.retain(|&id| gpu.wave(id).is_ok());
        }
        self.tell_ended_kernels();
    }

    fn tell_ended_kernels(&mut self) {
        let running = &mut self.own.running;
        let ended = running.extract_if(|_, kernel| kernel.to_come == 0 && kernel.live.is_empty());
        ended.for_each(|(_, kernel)| self.planter.notices.add(format!("{} ended", kernel.name)));
    }
}

/// The waves of a whole dispatch. Along each axis, the last workgroup may be cut short.
pub(super) fn wave_count(dispatch: &Dispatch, lanes: u32) -> u128 {
    let corners = (0..8).map(|corner| {
        let (mut groups, mut items) = (1, 1);
        for axis in 0..3 {
            let (grid, side) = (dispatch.grid[axis], dispatch.workgroup_size[axis]);
            let (count, side) = match corner >> axis & 1 {
                0 => (grid / side, side),
                _ => (1, grid % side),
            };
            (groups, items) = (groups * u128::from(count), items * u128::from(side));
        }
        groups * items.div_ceil(lanes.into())
    });
    corners.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workgroups_at_the_grids_edges_have_fewer_waves() {
        let count = |grid, workgroup_size| {
            let dispatch = Dispatch {
                id: 0,
                entry: 0,
                descriptor: 0,
                kernarg: 0,
                grid,
                workgroup_size,
                cluster_size: [1; 3],
                lds_size: 0,
                private_size: 0,
            };
            wave_count(&dispatch, 64)
        };
        assert_eq!(count([512, 1, 1], [256, 1, 1]), 8);
        assert_eq!(count([577, 1, 1], [256, 1, 1]), 10);
        assert_eq!(count([20, 20, 2], [16, 16, 1]), 2 * (4 + 1 + 1 + 1));
    }
}
