//! Bringing the waves of a suspended queue up to date from its save area.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use wavestub_arch::instruction::{BREAKPOINT_TRAP, TRAP_BYTES};
use wavestub_arch::state::{Causes, Coordinates, STATE_BYTES, State};
use wavestub_kfd::{QueueEntry, QueueId, QueueType};

use super::wave::SaveSlot;
use super::{GpuState, Intent, PendingStep, Phase, Queue, Wave, WaveId};
use crate::gpu::events::Events;
use crate::gpu::{Agent, Error, Event, Result};

/// What became of a wave while its queue ran.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub wave: WaveId,
    /// The operand of the `s_trap` that it ran, unless that was one of ours.
    pub trap: u8,
    /// It ran one of our traps, and its pc is back on it.
    pub hit: bool,
    pub causes: Causes,
    /// The address of the one instruction that it was told to run, if it has.
    pub stepped: Option<u64>,
}

/// What a scan makes of the waves that it sees for the first time.
#[derive(Clone, Copy)]
pub struct NewWaves<'a> {
    pub(in crate::gpu) intent: Intent,
    /// Whether a debugger has died and left them. Each that is halted is then as it left it.
    pub are_left_over: bool,
    /// In a core of ours: the waves that had ids, each with whether its dispatch was known.
    pub recorded: Option<&'a BTreeMap<WaveId, bool>>,
}

impl GpuState {
    /// Takes in a queue that the driver lists. `halts_new_waves` is the driver's launch mode.
    /// Returns whether it is the first on its GPU.
    pub(in crate::gpu) fn note_queue(&mut self, entry: QueueEntry, halts_new_waves: bool) -> bool {
        let agent = self.agents.iter().find(|agent| agent.id == entry.gpu_id);
        let found = agent.and_then(|agent| Some((agent, agent.target?)));
        let Some((agent, target)) = found.filter(|_| entry.queue_type == QueueType::Aql as u32)
        else {
            return false;
        };
        let is_first = !self.has_queue_on(agent.id);
        let queue =
            (self.queues.entry(entry.queue_id)).or_insert_with(|| Queue::new(entry, agent, target));
        queue.ran_with_launch_halt |= halts_new_waves && queue.phase() == Phase::Running;
        is_first
    }

    pub(in crate::gpu) fn drop_queues(&mut self, ids: &[QueueId], events: &mut Events) {
        if !ids.is_empty() {
            for (_, queue) in self.queues.extract_if(.., |id, _| ids.contains(id)) {
                queue.retire(&self.memory);
            }
            self.drop_waves(events, |wave| ids.contains(&wave.queue));
        }
    }

    /// Reads queues that were just suspended, and says what has become of their waves.
    pub(in crate::gpu) fn scan(
        &mut self,
        ids: &[QueueId],
        new: NewWaves,
        events: &mut Events,
    ) -> Vec<Outcome> {
        self.memory.forget_reads();
        let (mut outcomes, mut reread) = (Vec::new(), BTreeMap::new());
        for &id in ids {
            let epoch = self.scan_queue(id, new, &mut outcomes, events);
            reread.extend(epoch.map(|epoch| (id, epoch)));
        }
        if !reread.is_empty() {
            self.drop_waves(events, |wave| {
                (reread.get(&wave.queue)).is_some_and(|&epoch| epoch != wave.save_slot.get().epoch)
            });
            self.queues.values_mut().for_each(Queue::prune_dispatches);
        }
        outcomes
    }

    fn drop_waves(&mut self, events: &mut Events, gone: impl Fn(&Wave) -> bool) {
        let mut stepped = Vec::new();
        self.waves.retain(|wave| {
            let is_gone = gone(wave);
            stepped.extend((is_gone && wave.intent == Intent::Step).then_some(wave.id));
            !is_gone
        });
        for id in stepped {
            events.emit(Event::WaveEnded(id));
        }
    }

    /// Reads a queue that was just suspended. Returns its epoch if every wave in it was seen.
    fn scan_queue(
        &mut self,
        id: QueueId,
        new: NewWaves,
        outcomes: &mut Vec<Outcome>,
        events: &mut Events,
    ) -> Option<u64> {
        let queue = self.queues.get_mut(&id)?;
        queue.note_suspension();
        let epoch = queue.epoch;
        let scanned = queue.read_slots(&self.memory).and_then(|same| {
            if same && self.scan_movers(id, outcomes)? {
                return Ok(None);
            }
            self.scan_all(id, new, outcomes).map(|()| Some(epoch))
        });
        let queue = self.queues.get_mut(&id)?;
        (queue.predates_us, queue.ran_with_launch_halt) = (false, false);
        let was_corrupt = std::mem::replace(&mut queue.corrupt, scanned.is_err());
        scanned.unwrap_or_else(|error| {
            if !was_corrupt {
                events.notice(format_args!(
                    "the waves of queue {id} cannot be read: {error}"
                ));
            }
            Some(epoch)
        })
    }

    /// With the layout unchanged, looks for the few waves that ran where they were before.
    /// If all are there, no wave can have come or gone, and the halted ones need no reading.
    fn scan_movers(&mut self, id: QueueId, outcomes: &mut Vec<Outcome>) -> Result<bool> {
        let queue = &self.queues[&id];
        // A signal of a cluster's barrier changes the halted waves of other workgroups too.
        let is_in_cluster = |id| self.waves.get(id).and_then(Wave::cluster).is_some();
        if queue.corrupt
            || 2 * queue.movers.len() > queue.slots.len()
            || queue.movers.iter().any(is_in_cluster)
        {
            return Ok(false);
        }
        let places = queue
            .movers
            .iter()
            .filter_map(|id| Some((*id, self.waves.get(id)?.save_slot.get().slot)));
        let places: Vec<(WaveId, u32)> = places
            .filter(|&(_, slot)| (slot as usize) < queue.slots.len())
            .collect();
        let addresses: Vec<u64> = places
            .iter()
            .map(|&(_, slot)| queue.slots[slot as usize].record.state())
            .collect();
        let blocks = self.memory.gather::<STATE_BYTES>(&addresses)?;
        let states: Vec<State> = blocks
            .iter()
            .map(|block| State::parse(queue.target.family, block))
            .collect();
        if places.len() != queue.movers.len()
            || places
                .iter()
                .zip(&states)
                .any(|(save_slot, state)| save_slot.0.0 != state.wave_id())
        {
            return Ok(false);
        }
        let epoch = queue.epoch;
        if queue.target.family.has_split_barriers() {
            self.refresh_barriers(id, places.iter().map(|&(_, slot)| slot as usize))?;
        }
        for ((wave, slot), state) in places.into_iter().zip(states) {
            outcomes.extend(self.observe(wave, SaveSlot { slot, epoch }, state)?);
        }
        Ok(true)
    }

    /// Reads again the barrier state of the workgroups that hold these slots. A wave that signals
    /// changes it for its halted siblings too.
    fn refresh_barriers(&mut self, id: QueueId, slots: impl Iterator<Item = usize>) -> Result<()> {
        let queue = &self.queues[&id];
        let first_of =
            |slot: usize| (queue.slots[..=slot].iter()).rposition(|it| it.record.placement.first);
        let groups = slots
            .filter_map(first_of)
            .collect::<BTreeSet<_>>()
            .into_iter();
        let members = groups.filter_map(|first| {
            (queue.slots[first..].split_inclusive(|it| it.record.placement.last)).next()
        });
        let addresses: Vec<u64> = members.flatten().map(|it| it.record.state()).collect();
        for block in self.memory.gather::<STATE_BYTES>(&addresses)? {
            let saved = State::parse(queue.target.family, &block);
            if let Some(wave) = self.waves.get_mut(&WaveId(saved.wave_id())) {
                wave.state.take_barriers_from(&saved);
            }
        }
        Ok(())
    }

    fn scan_all(&mut self, id: QueueId, new: NewWaves, outcomes: &mut Vec<Outcome>) -> Result<()> {
        let queue = &self.queues[&id];
        let (family, epoch, trusted) = (queue.target.family, queue.epoch, !queue.predates_us);
        let addresses: Vec<u64> = queue.slots.iter().map(|slot| slot.record.state()).collect();
        let firsts: Vec<bool> = queue
            .slots
            .iter()
            .map(|slot| slot.record.placement.first)
            .collect();
        self.waves
            .make_room(self.queues.values().map(|it| it.slots.len()).sum());
        let mut dispatches = HashMap::default();
        let mut group = None;
        for ((slot, block), first) in (0..)
            .zip(self.memory.gather::<STATE_BYTES>(&addresses)?)
            .zip(firsts)
        {
            let mut state = State::parse(family, &block);
            let save_slot = SaveSlot { slot, epoch };
            group = group.filter(|_| !first);
            let known = (self.waves.get(&WaveId(state.wave_id())))
                .filter(|wave| trusted && wave.queue == id && wave.save_slot.get().epoch != epoch);
            let (wave, its_group) = match known {
                Some(wave) => (wave.id, wave.group),
                None => self.adopt(id, new, save_slot, &mut state, group, &mut dispatches)?,
            };
            group = Some(its_group);
            outcomes.extend(self.observe(wave, save_slot, state)?);
        }
        Ok(())
    }

    /// Makes a wave of a record that is seen for the first time. Returns its id and its group.
    fn adopt(
        &mut self,
        id: QueueId,
        new: NewWaves,
        save_slot: SaveSlot,
        state: &mut State,
        group: Option<WaveId>,
        dispatches: &mut HashMap<u32, Option<std::sync::Arc<super::Dispatch>>>,
    ) -> Result<(WaveId, WaveId)> {
        let queue = self.queues.get_mut(&id).ok_or(Error::NoQueue(id))?;
        let recorded = new
            .recorded
            .and_then(|all| all.get_key_value(&WaveId(state.wave_id())));
        let always =
            |agent: &Agent| agent.id == queue.entry().gpu_id && agent.always_sets_up_waves();
        let set_up = recorded.map_or_else(
            || {
                !queue.predates_us
                    || (new.are_left_over && state.is_halted())
                    || self
                        .runtime
                        .is_some_and(|runtime| runtime.info.ttmp_setup != 0)
                    || self.agents.iter().any(always)
            },
            |(_, knows_dispatch)| *knows_dispatch,
        );
        let wave = recorded
            .map(|(id, _)| *id)
            .filter(|id| self.waves.get(id).is_none());
        if wave.is_none() {
            state.adopt(set_up, self.runtime.map_or(0, |runtime| runtime.abi));
        }
        let wave = wave.unwrap_or_else(WaveId::fresh);
        state.set_wave_id(wave.0);
        if (queue.ran_with_launch_halt || new.are_left_over) && !state.is_stopped() {
            state.set_halted(false);
        }
        let origin = state.coordinates().filter(|_| set_up).and_then(|place| {
            let dispatch = dispatches
                .entry(place.packet)
                .or_insert_with(|| queue.dispatch(&self.memory, place.packet));
            let dispatch = dispatch.clone()?;
            let workgroup = state.workgroup_in(place.workgroup, dispatch.cluster_size);
            Some((dispatch, Coordinates { workgroup, ..place }))
        });
        let allocation = queue.slots[save_slot.slot as usize].record.allocation;
        let group = group.unwrap_or(wave);
        self.waves.insert(
            wave,
            Wave {
                id: wave,
                agent: queue.entry().gpu_id,
                queue: id,
                target: queue.target,
                lanes: allocation.lanes,
                lds_size: allocation.lds_bytes,
                group,
                origin,
                save_slot: Cell::new(save_slot),
                state: *state,
                dirty: true,
                halted: false,
                intent: new.intent,
                pending_step: None,
                stop: None,
                past_breakpoint: false,
                autostep: None,
                touches_before_step: None,
            },
        );
        Ok((wave, group))
    }

    /// Takes a wave's saved state, undoing what was done to it on the way to the hardware.
    fn observe(
        &mut self,
        id: WaveId,
        save_slot: SaveSlot,
        mut state: State,
    ) -> Result<Option<Outcome>> {
        let parks = state.family().parks(self.abi());
        let wave = self.waves.get_mut(&id).ok_or(Error::NoWave(id))?;
        wave.save_slot.set(save_slot);
        if wave.halted {
            wave.state.take_barriers_from(&state);
            return Ok(None);
        }
        wave.halted = state.is_stopped();
        if wave.halted {
            if parks
                && let Some(queue) = self
                    .queues
                    .get_mut(&wave.queue)
                    .filter(|queue| !queue.predates_us)
            {
                queue.handler_parking = Some(state.pc());
            }
            state.unstop(parks);
        }
        let mut causes = state.causes();
        let mut trap = state.trap_id();
        if !wave.halted {
            // A save waits for a wave's accesses, so it can find flags that have not yet trapped.
            (
                trap,
                causes.arithmetic,
                causes.illegal_instruction,
                causes.wave_edge,
            ) = (0, 0, false, false);
        }
        wave.state = state;
        let mut stepped = None;
        let has_left_bypass = |step: &mut PendingStep| {
            (step.bypass_end).is_some_and(|end| !(step.site..=end).contains(&state.pc()))
        };
        wave.past_breakpoint &= wave.pending_step.take_if(has_left_bypass).is_none();
        let ran_beneath = wave.past_breakpoint;
        if let Some(step) = wave.pending_step.take() {
            // A context save can fake the trap that ends a step.
            let ran = state.pc() != step.site || causes.step || (wave.halted && !step.sequential);
            stepped = ran.then_some(step.origin);
            wave.past_breakpoint &= !ran;
            wave.edit().set_stepping(false);
            wave.edit()
                .set_pc(state.pc().wrapping_sub(step.site).wrapping_add(step.origin));
        }
        let site = wave.state.pc().wrapping_sub(TRAP_BYTES as u64);
        let hit = trap == BREAKPOINT_TRAP && !ran_beneath && self.traps.site(site).is_some();
        if hit {
            wave.advance_to(site);
            (trap, stepped) = (0, None);
        }
        let eventful = wave.halted || stepped.is_some() || causes != Causes::default();
        Ok((eventful && wave.is_visible()).then_some(Outcome {
            wave: id,
            trap,
            hit,
            causes,
            stepped,
        }))
    }
}
