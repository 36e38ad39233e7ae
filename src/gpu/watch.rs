//! Watchpoints: global memory by the hardware's slots, LDS and private memory by stepping.

use nix::errno::Errno;
use wavestub_arch::AddressSpace;
use wavestub_arch::access::{Access, Kind, Operands, Term};
use wavestub_kfd::{Capability, GpuId, WatchMode};

use super::evidence::Suspect;
use super::look_back::LookBack;
use super::registers::{Touch, WaveOperands};
use super::scan::Outcome;
use super::{Agent, Error, Gpu, Lane, Result, Stop, StopReason, Wave, WaveId};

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
        self.group == Some(wave.group)
            || matches!(self.watch.scope, WatchScope::Private(id, _) if id == wave.id)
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
            .any(|&(agent, slot)| agent == wave.agent && raised(slot))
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
}

impl Gpu {
    /// Sets a watchpoint, now or when the runtime starts.
    pub fn insert_watch(&mut self, watch: Watch) -> Result<()> {
        let Watch {
            address, length, ..
        } = watch;
        if !(1..=MAX_LENGTH).contains(&length) || address > u64::MAX >> 2 {
            return Err(Error::WatchLength { address, length });
        }
        if self
            .watches
            .entries
            .iter()
            .any(|entry| entry.watch == watch)
        {
            return Ok(());
        }
        let group = match watch.scope {
            WatchScope::Global => self.check_slots(&watch).map(|()| None)?,
            WatchScope::Local(wave) => Some(self.wave(wave)?.group),
            WatchScope::Private(..) => None,
        };
        self.while_suspended(|gpu| {
            let was_watching = gpu.watches.uses_hardware();
            gpu.watches.entries.push(Entry {
                watch,
                group,
                slots: Vec::new(),
                value: gpu.watched_value(&watch),
            });
            gpu.arm_watches(was_watching)
                .or_else(|error| gpu.disarm(watch).and(Err(error)))
        })
    }

    /// Removes a watchpoint, if it is set.
    pub fn remove_watch(&mut self, watch: Watch) -> Result<()> {
        self.while_suspended(|gpu| gpu.disarm(watch))
    }

    pub(super) fn remove_all_watches(&mut self) -> Result<()> {
        while let Some(entry) = self.watches.entries.last() {
            self.disarm(entry.watch)?;
        }
        Ok(())
    }

    fn watching_agents(&self) -> impl Iterator<Item = &Agent> {
        self.agents.iter().filter(|agent| agent.target.is_some())
    }

    fn check_slots(&self, new: &Watch) -> Result<()> {
        let global = self
            .watches
            .entries
            .iter()
            .map(|entry| &entry.watch)
            .filter(|watch| watch.scope == WatchScope::Global);
        for agent in self.watching_agents() {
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
    pub(super) fn arm_watches(&mut self, was_watching: bool) -> Result<()> {
        if self.driver.is_none() || self.runtime.is_none() {
            return Ok(());
        }
        let mut armed = self.take_slots();
        if matches!(armed, Err(Error::NoWatchSlot { .. }))
            && !self.watches.is_sparing
            && self
                .watching_agents()
                .any(|agent| !self.has_queue_on(agent.id))
        {
            armed = self.spare_idle_agents().and_then(|()| self.take_slots());
            self.notice(
                "watch slots are short, so a GPU is watched only from a moment after the process makes its first queue there",
            );
        }
        if !was_watching && self.watches.uses_hardware() {
            self.driver()?.set_watch_trap(true)?;
        }
        armed
    }

    /// Watches a GPU that has just got its first queue, if it was left out.
    pub(super) fn watch_new_agent(&mut self) {
        if self.watches.is_sparing
            && let Err(error) = self.take_slots()
        {
            self.notice(format_args!("a watchpoint misses a GPU: {error}"));
        }
    }

    pub(super) fn has_queue_on(&self, agent: GpuId) -> bool {
        (self.queues.values()).any(|queue| queue.entry.gpu_id == agent)
    }

    fn spare_idle_agents(&mut self) -> Result<()> {
        self.watches.is_sparing = true;
        for index in 0..self.watches.entries.len() {
            let slots = std::mem::take(&mut self.watches.entries[index].slots);
            let (kept, spared): (Vec<_>, Vec<_>) = slots
                .into_iter()
                .partition(|&(agent, _)| self.has_queue_on(agent));
            self.watches.entries[index].slots = kept;
            for (agent, slot) in spared {
                self.driver()?.clear_watch(agent, slot)?;
            }
        }
        Ok(())
    }

    fn take_slots(&mut self) -> Result<()> {
        let agents: Vec<_> = (self.watching_agents())
            .filter(|agent| !self.watches.is_sparing || self.has_queue_on(agent.id))
            .cloned()
            .collect();
        let driver = self.driver.as_ref().ok_or(Error::NotLive)?;
        let is_global = |entry: &&mut Entry| entry.watch.scope == WatchScope::Global;
        for entry in self.watches.entries.iter_mut().filter(is_global) {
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

    fn disarm(&mut self, watch: Watch) -> Result<()> {
        let was_watching = self.watches.uses_hardware();
        let slots: Vec<_> = self
            .watches
            .entries
            .extract_if(.., |entry| entry.watch == watch)
            .flat_map(|entry| entry.slots)
            .collect();
        for &(agent, slot) in &slots {
            self.driver()?.clear_watch(agent, slot)?;
        }
        if was_watching && !self.watches.uses_hardware() {
            self.driver()?.set_watch_trap(false)?;
        }
        Ok(())
    }

    fn watched_value(&self, watch: &Watch) -> Option<Vec<u8>> {
        let comparable = watch.scope == WatchScope::Global && watch.length <= MAX_COMPARED;
        let mut value = vec![0; comparable.then_some(watch.length as usize)?];
        self.read_data(watch.address, &mut value)
            .ok()
            .map(|()| value)
    }

    /// Takes in what the host and the client have written.
    pub(super) fn note_watched_values(&mut self) {
        for index in 0..self.watches.entries.len() {
            self.watches.entries[index].value =
                self.watched_value(&self.watches.entries[index].watch);
        }
    }

    /// The instruction and lane that can be seen to have touched a watched range.
    fn witness(
        &self,
        wave: &Wave,
        watch: &Watch,
        suspects: &[Suspect],
    ) -> Option<(u64, Option<Lane>)> {
        let operands = WaveOperands::new(self, wave);
        suspects
            .iter()
            .filter(|suspect| watch.catches(suspect.access.kind))
            .find_map(|suspect| {
                let mut touches = suspect.touches(&operands)?.into_iter();
                let touch = touches.find(|touch| watch.covers(touch))?;
                Some((suspect.address, touch.lane))
            })
    }

    pub(super) fn has_watch_evidence(&self, outcome: &Outcome, look_back: &mut LookBack) -> bool {
        self.wave(outcome.wave).is_ok_and(|wave| {
            let mut hit = self
                .watches
                .entries
                .iter()
                .filter(|entry| entry.was_hit(wave, outcome));
            hit.any(|entry| {
                self.witness(
                    wave,
                    &entry.watch,
                    &self.suspects(wave, outcome, look_back).0,
                )
                .is_some()
            })
        })
    }

    /// For a load that has overwritten its address: the lanes that got the watched value, which
    /// are the only ones that can have read it. Nothing, if the sizes rule out that test.
    fn lanes_that_loaded(&self, wave: &Wave, entry: &Entry, access: &Access) -> Option<Vec<Lane>> {
        let (Some(Term::Vector(first)), Kind::Load) = (access.result, access.kind) else {
            return None;
        };
        let value = self
            .watched_value(&entry.watch)
            .filter(|now| entry.value.as_ref() == Some(now))?;
        let aligned = entry.watch.address.is_multiple_of(4)
            && value.len().is_multiple_of(4)
            && access.size >= 4;
        let words: Vec<u32> = aligned.then(|| {
            value
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u32::from_le_bytes)
                .collect()
        })?;
        let operands = WaveOperands::new(self, wave);
        let got = |lane: &Lane| {
            let mut loaded = (0..access.size as u8 / 4)
                .filter_map(|word| operands.vector(first.checked_add(word)?, lane.0.into()));
            loaded.any(|word| words.contains(&word))
        };
        Some(Lane::each_of(wave.exec()).filter(got).collect())
    }

    /// The stop of a wave that touched watched memory, unless it touched only its neighbours.
    pub(super) fn watch_hit(
        &mut self,
        outcome: &Outcome,
        look_back: &mut LookBack,
    ) -> Result<Option<Stop>> {
        let stop = |watch, lane, instruction, exact| {
            Some(Stop {
                reason: StopReason::Watchpoint(watch),
                lane,
                instruction,
                exact,
            })
        };
        let wave = self.wave(outcome.wave)?;
        if outcome.stepped.is_some() && self.watches.steps(wave) {
            let (suspects, _) = self.suspects(wave, outcome, look_back);
            for Entry { watch, .. } in self
                .watches
                .entries
                .iter()
                .filter(|entry| entry.steps(wave))
            {
                if let Some((instruction, lane)) = self.witness(wave, watch, &suspects) {
                    return Ok(stop(*watch, lane, Some(instruction), true));
                }
            }
        }
        for index in 0..self.watches.entries.len() {
            let (wave, entry) = (self.wave(outcome.wave)?, &self.watches.entries[index]);
            if !entry.was_hit(wave, outcome) {
                continue;
            }
            let (watch, value) = (entry.watch, self.watched_value(&entry.watch));
            let (suspects, exact) = self.suspects(wave, outcome, look_back);
            let (instruction, lane) = self.witness(wave, &watch, &suspects).unzip();
            let unchanged = value.is_some() && value == entry.value;
            let found = match suspects.first().filter(|_| exact) {
                Some(suspect) if !suspect.is_lost() => {
                    instruction.and(stop(watch, lane.flatten(), instruction, true))
                }
                _ if watch.kind == WatchKind::Write && unchanged => None,
                Some(suspect) => match self
                    .lanes_that_loaded(wave, entry, &suspect.access)
                    .as_deref()
                {
                    Some([]) => None,
                    lanes => stop(
                        watch,
                        lanes.and_then(|lanes| lanes.first().copied()),
                        Some(suspect.address),
                        false,
                    ),
                },
                None => stop(watch, lane.flatten(), instruction, false),
            };
            if found.is_some() {
                self.watches.entries[index].value = value;
                return Ok(found);
            }
        }
        Ok(None)
    }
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
