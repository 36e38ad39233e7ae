//! Any moment of a replay, by running on from the nearest checkpoint before it.

use super::Error;
use super::machine::{Machine, World};
use crate::gpu::GpuState;
use crate::linux::PAGE_BYTES;

/// The most checkpoints, and about the most memory that they take together.
const MOST_CHECKPOINTS: usize = 96;
const MOST_BYTES: usize = 256 << 20;
/// On the way to a moment, checkpoints are left ever closer to it, down to this distance.
const CLOSEST: u64 = 96;

pub struct Timeline {
    pub world: World,
    /// In order. The first is the launch.
    checkpoints: Vec<Machine>,
}

impl Timeline {
    pub fn new(world: World, start: Machine) -> Self {
        Self {
            world,
            checkpoints: vec![start],
        }
    }

    /// Forgets the checkpoints from a time on, since the world's limits have changed.
    pub fn cut(&mut self, time: u64) {
        self.checkpoints.retain(|it| it.time == 0 || it.time < time);
    }

    /// Keeps a copy. Those near `focus` stay close together, or with none all stay evenly apart.
    pub fn keep(&mut self, machine: &Machine, focus: Option<u64>) {
        let Err(place) = self
            .checkpoints
            .binary_search_by_key(&machine.time, |it| it.time)
        else {
            return;
        };
        self.checkpoints.insert(place, machine.clone());
        let own = machine.members.iter().map(|it| {
            it.private.len() + (it.registers.vgprs.len() + it.registers.accs.len()) / 16 + 1
        });
        let pages =
            machine.global.len() + own.sum::<usize>() + machine.lds.len() / PAGE_BYTES as usize;
        let room =
            (MOST_BYTES / (pages * size_of::<crate::gpu::Page>())).clamp(3, MOST_CHECKPOINTS);
        while self.checkpoints.len() > room {
            let loss = |index: &usize| {
                let [before, own, after] =
                    [index - 1, *index, index + 1].map(|it| self.checkpoints[it].time);
                (after - before) as f64
                    / focus.map_or(1, |focus| focus.abs_diff(own) + CLOSEST) as f64
            };
            let least = (1..self.checkpoints.len() - 1).min_by(|a, b| loss(a).total_cmp(&loss(b)));
            self.checkpoints
                .remove(least.expect("there are more than three"));
        }
    }

    /// The last checkpoint at or before a time.
    pub fn before(&self, time: u64) -> &Machine {
        &self.checkpoints[self.checkpoints.partition_point(|it| it.time <= time) - 1]
    }

    /// Moves toward a time by at most so many instructions, and leaves checkpoints on the way.
    pub fn approach(&mut self, gpu: &GpuState, time: u64, most: u64) -> Result<Machine, Error> {
        let mut machine = self.before(time).clone();
        let last = time.min(machine.time.saturating_add(most));
        while machine.time < last {
            let left = time - machine.time;
            let next = if left > 2 * CLOSEST {
                time - left / 2
            } else {
                time
            }
            .min(last);
            machine.run_to(&mut self.world, gpu, next)?;
            if machine.time < next {
                break;
            } else if next < time {
                self.keep(&machine, Some(time));
            }
        }
        Ok(machine)
    }

    pub fn at(&mut self, gpu: &GpuState, time: u64) -> Result<Machine, Error> {
        self.approach(gpu, time, u64::MAX)
    }
}
