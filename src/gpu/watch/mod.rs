//! Watchpoints: global memory by the hardware's slots, LDS and private memory by stepping.

mod hits;

use nix::errno::Errno;
use wavestub_arch::AddressSpace;
use wavestub_arch::access::Kind;
use wavestub_kfd::{Capability, GpuId, WatchMode};

use super::device::driver::Driver;
use super::events::Events;
use super::state::{Outcome, Touch};
use super::{Agent, Error, GpuState, Lane, Result, Wave, WaveId};

const MAX_LENGTH: u64 = 1 << 30;
/// More blocks than any GPU has slots.
const MAX_BLOCKS: usize = 16;
/// A longer range is not compared with its old value, so each hit on it is reported.
const MAX_COMPARED: u64 = 1 << 20;

/// The accesses that a watchpoint stops at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchKind {
    Write,
    Read,
    Access,
}

/// Whose memory is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchScope {
    /// The process's, on every GPU.
    Global,
    /// The LDS of this wave's workgroup, whose waves then run one instruction at a time.
    Local(WaveId),
    /// One lane's private memory. Its wave then runs one instruction at a time.
    Private(WaveId, Lane),
}

/// A watchpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    pub scope: WatchScope,
    pub address: u64,
    pub length: u64,
    pub kind: WatchKind,
}

impl Watch {
    fn catches(&self, kind: Kind) -> bool {
        !matches!(
            (self.kind, kind),
            (WatchKind::Write, Kind::Load) | (WatchKind::Read, Kind::Store)
        )
    }

    fn covers(&self, touch: &Touch) -> bool {
        let space = match self.scope {
            WatchScope::Global => AddressSpace::Global,
            WatchScope::Local(_) => AddressSpace::Local,
            WatchScope::Private(_, lane) if touch.lane == Some(lane) => AddressSpace::PrivateLane,
            WatchScope::Private(..) => return false,
        };
        touch.overlaps(space, self.address, self.length)
    }

    /// What the range holds, if it is compared with its old value.
    fn value(&self, gpu: &GpuState) -> Option<Vec<u8>> {
        let comparable = self.scope == WatchScope::Global && self.length <= MAX_COMPARED;
        let mut value = vec![0; comparable.then_some(self.length as usize)?];
        gpu.read_data(self.address, &mut value).ok().map(|()| value)
    }

    /// The aligned blocks that hold the range, each a power of two from `smallest` to `largest` bytes.
    /// A range that straddles a large boundary takes two small blocks in place of one huge one.
    fn blocks(&self, smallest: u64, largest: u64) -> Vec<(u64, u64)> {
        let largest = largest.min(4 * self.length.max(smallest)).max(smallest);
        let (mut blocks, mut parts) = (
            Vec::new(),
            vec![(self.address, self.address + self.length - 1)],
        );
        while let Some((first, last)) = parts.pop() {
            let size = ((first ^ last) + 1).next_power_of_two().max(smallest);
            let start = first / size * size;
            if size <= largest {
                blocks.push((start, size));
            } else if blocks.len() <= MAX_BLOCKS {
                parts.extend([(start + size / 2, last), (first, start + size / 2 - 1)]);
            }
        }
        blocks
    }

    /// The hardware compares every address bit above those that a watch's mask covers.
    fn blocks_on(&self, agent: &Agent) -> Vec<(u64, u64)> {
        let (lowest, highest) = agent.device.debug_prop.watch_mask_bits();
        self.blocks(1 << lowest, 2 << highest.min(31))
    }
}

struct Entry {
    watch: Watch,
    /// The workgroup of an LDS watch.
    group: Option<WaveId>,
    slots: Vec<(GpuId, u32)>,
    /// What the memory held when it was last looked at.
    value: Option<Vec<u8>>,
}

impl Entry {
    fn steps(&self, wave: &Wave) -> bool {
        self.group == Some(wave.group())
            || matches!(self.watch.scope, WatchScope::Private(id, _) if id == wave.id())
    }

    fn was_hit(&self, wave: &Wave, outcome: &Outcome) -> bool {
        let raised = |slot: u32| {
            outcome
                .causes
                .watch_slots
                .checked_shr(slot)
                .is_some_and(|rest| rest & 1 != 0)
        };
        self.slots
            .iter()
            .any(|&(agent, slot)| agent == wave.agent() && raised(slot))
    }
}

#[derive(Default)]
pub struct Watches {
    entries: Vec<Entry>,
    /// Whether slots have run short, so that only the GPUs on which the process has queues get any.
    is_sparing: bool,
}

impl Watches {
    /// Whether some GPU has slots for a watchpoint, or gets them with its first queue.
    pub fn uses_hardware(&self) -> bool {
        let awaits_queue =
            |entry: &Entry| self.is_sparing && entry.watch.scope == WatchScope::Global;
        (self.entries.iter()).any(|entry| !entry.slots.is_empty() || awaits_queue(entry))
    }

    /// Whether a watchpoint makes this wave run one instruction at a time.
    pub fn steps(&self, wave: &Wave) -> bool {
        self.entries.iter().any(|entry| entry.steps(wave))
    }

    pub fn forget_slots(&mut self) {
        self.entries
            .iter_mut()
            .for_each(|entry| entry.slots.clear());
        self.is_sparing = false;
    }

    /// Refuses a watchpoint that cannot be set. Returns whether it is new.
    pub fn check(&self, watch: Watch, gpu: &GpuState) -> Result<bool> {
        let Watch {
            address, length, ..
        } = watch;
        if !(1..=MAX_LENGTH).contains(&length) || address > u64::MAX >> 2 {
            return Err(Error::WatchLength { address, length });
        }
        let is_new = self.entries.iter().all(|entry| entry.watch != watch);
        if is_new && watch.scope == WatchScope::Global {
            self.check_slots(&watch, gpu)?;
        }
        Ok(is_new)
    }

    /// Sets a watchpoint, now or when the runtime starts. Every queue must be suspended.
    pub fn insert(
        &mut self,
        watch: Watch,
        driver: &Driver,
        gpu: &GpuState,
        events: &mut Events,
    ) -> Result<()> {
        let group = match watch.scope {
            WatchScope::Local(wave) => Some(gpu.wave(wave)?.group()),
            WatchScope::Global | WatchScope::Private(..) => None,
        };
        let was_watching = self.uses_hardware();
        self.entries.push(Entry {
            watch,
            group,
            slots: Vec::new(),
            value: watch.value(gpu),
        });
        self.arm(was_watching, driver, gpu, events)
            .or_else(|error| self.remove(watch, driver).and(Err(error)))
    }

    pub fn remove_all(&mut self, driver: &Driver) -> Result<()> {
        while let Some(entry) = self.entries.last() {
            self.remove(entry.watch, driver)?;
        }
        Ok(())
    }

    fn check_slots(&self, new: &Watch, gpu: &GpuState) -> Result<()> {
        let global = self
            .entries
            .iter()
            .map(|entry| &entry.watch)
            .filter(|watch| watch.scope == WatchScope::Global);
        for agent in watching_agents(gpu) {
            if !agent.device.capability.contains(Capability::WATCHPOINTS) {
                return Err(Error::Unsupported {
                    agent: agent.to_string(),
                    feature: "watchpoints",
                    cure: "",
                });
            }
            let needed: usize = global
                .clone()
                .chain([new])
                .map(|watch| watch.blocks_on(agent).len())
                .sum();
            if needed > agent.device.capability.watchpoint_count() as usize {
                return Err(no_slot(agent));
            }
        }
        Ok(())
    }

    /// Gives the global watchpoints the slots that they lack.
    ///
    /// All processes on a GPU share its slots, and before Linux 6.12 so do its partitions. So if
    /// they run short, the GPUs that the process does not use give theirs up.
    pub fn arm(
        &mut self,
        was_watching: bool,
        driver: &Driver,
        gpu: &GpuState,
        events: &mut Events,
    ) -> Result<()> {
        if gpu.runtime().is_none() {
            return Ok(());
        }
        let mut armed = self.take_slots(driver, gpu);
        if matches!(armed, Err(Error::NoWatchSlot { .. }))
            && !self.is_sparing
            && watching_agents(gpu).any(|agent| !gpu.has_queue_on(agent.id))
        {
            armed = self
                .spare_idle_agents(driver, gpu)
                .and_then(|()| self.take_slots(driver, gpu));
            events.notice(
                "watch slots are short, so a GPU is watched only from a moment after the process makes its first queue there",
            );
        }
        if !was_watching && self.uses_hardware() {
            driver.set_watch_trap(true)?;
        }
        armed
    }

    /// Watches a GPU that has just got its first queue, if it was left out.
    pub fn watch_new_agent(&mut self, driver: &Driver, gpu: &GpuState, events: &mut Events) {
        if self.is_sparing
            && let Err(error) = self.take_slots(driver, gpu)
        {
            events.notice(format_args!("a watchpoint misses a GPU: {error}"));
        }
    }

    fn spare_idle_agents(&mut self, driver: &Driver, gpu: &GpuState) -> Result<()> {
        self.is_sparing = true;
        for index in 0..self.entries.len() {
            let slots = std::mem::take(&mut self.entries[index].slots);
            let (kept, spared): (Vec<_>, Vec<_>) = slots
                .into_iter()
                .partition(|&(agent, _)| gpu.has_queue_on(agent));
            self.entries[index].slots = kept;
            for (agent, slot) in spared {
                driver.clear_watch(agent, slot)?;
            }
        }
        Ok(())
    }

    fn take_slots(&mut self, driver: &Driver, gpu: &GpuState) -> Result<()> {
        let agents: Vec<_> = (watching_agents(gpu))
            .filter(|agent| !self.is_sparing || gpu.has_queue_on(agent.id))
            .cloned()
            .collect();
        let is_global = |entry: &&mut Entry| entry.watch.scope == WatchScope::Global;
        for entry in self.entries.iter_mut().filter(is_global) {
            let mode = match entry.watch.kind {
                WatchKind::Write => WatchMode::NonRead,
                WatchKind::Read => WatchMode::Read,
                WatchKind::Access => WatchMode::All,
            };
            for agent in &agents {
                let taken = entry.slots.iter().filter(|(on, _)| *on == agent.id).count();
                for (address, size) in entry.watch.blocks_on(agent).into_iter().skip(taken) {
                    let slot = driver.set_watch(agent.id, address, size, mode);
                    let slot = slot.map_err(|error| match error.errno() {
                        Some(Errno::ENOMEM) => no_slot(agent),
                        _ => error,
                    })?;
                    entry.slots.push((agent.id, slot));
                }
            }
        }
        Ok(())
    }

    /// Removes a watchpoint, if it is set.
    pub fn remove(&mut self, watch: Watch, driver: &Driver) -> Result<()> {
        let was_watching = self.uses_hardware();
        let slots: Vec<_> = self
            .entries
            .extract_if(.., |entry| entry.watch == watch)
            .flat_map(|entry| entry.slots)
            .collect();
        for &(agent, slot) in &slots {
            driver.clear_watch(agent, slot)?;
        }
        if was_watching && !self.uses_hardware() {
            driver.set_watch_trap(false)?;
        }
        Ok(())
    }

    /// Takes in what the host and the client have written.
    pub fn note_values(&mut self, gpu: &GpuState) {
        for entry in &mut self.entries {
            entry.value = entry.watch.value(gpu);
        }
    }
}

fn watching_agents(gpu: &GpuState) -> impl Iterator<Item = &Agent> {
    gpu.agents().iter().filter(|agent| agent.target.is_some())
}

fn no_slot(agent: &Agent) -> Error {
    Error::NoWatchSlot {
        agent: agent.to_string(),
        slots: agent.device.capability.watchpoint_count(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_hold_the_range_and_stay_small() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..10_000 {
            let boundary = random.u64(1..1 << 16) << random.u32(12..30);
            let (address, length) = (boundary - random.u64(..2048), random.u64(1..4096));
            let blocks = Watch {
                scope: WatchScope::Global,
                address,
                length,
                kind: WatchKind::Write,
            }
            .blocks(64, 1 << 30);
            for &(start, size) in &blocks {
                assert!(
                    size.is_power_of_two()
                        && start % size == 0
                        && (64..=4 * length.max(64)).contains(&size)
                );
            }
            for byte in [address, address + length / 2, address + length - 1] {
                assert!(
                    blocks
                        .iter()
                        .any(|&(start, size)| (start..start + size).contains(&byte))
                );
            }
        }
    }
}
