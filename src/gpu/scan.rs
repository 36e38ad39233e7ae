//! Suspending queues, and bringing their waves up to date.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use wavestub_arch::instruction::{BREAKPOINT_TRAP, TRAP_BYTES};
use wavestub_arch::state::{Causes, Coordinates, STATE_BYTES, State};
use wavestub_kfd::{Exceptions, QueueEntry, QueueId, QueueType};

use super::bad_access::Mappings;
use super::driver::Batch;
use super::look_back::LookBack;
use super::queue::Queue;
use super::wave::{Intent, Seat};
use super::{Error, Event, Gpu, Result, Stop, StopReason, Wave, WaveId};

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

impl Gpu {
    /// Brings the list of queues up to date.
    pub(super) fn list_queues(&mut self) -> Result<()> {
        let entries = self.driver()?.queues()?;
        let is_old = |entry: &QueueEntry| !entry.exception_status.contains(Exceptions::QUEUE_NEW);
        let kept = |id: &QueueId| {
            entries
                .iter()
                .any(|entry| entry.queue_id == *id && is_old(entry))
        };
        self.drop_queues(
            &self
                .queues
                .keys()
                .copied()
                .filter(|id| !kept(id))
                .collect::<Vec<_>>(),
        );
        entries.into_iter().for_each(|entry| self.add_queue(entry));
        Ok(())
    }

    pub(super) fn add_queue(&mut self, entry: QueueEntry) {
        let agent = self.agents.iter().find(|agent| agent.id == entry.gpu_id);
        if let Some((agent, target)) = agent.and_then(|agent| Some((agent, agent.target?)))
            && entry.queue_type == QueueType::Aql as u32
        {
            let is_first = !self.has_queue_on(agent.id);
            let queue = self
                .queues
                .entry(entry.queue_id)
                .or_insert_with(|| Queue::new(entry, agent, target));
            queue.ran_with_launch_halt |= self.control.launch_halted && !queue.suspended;
            if is_first {
                self.watch_new_agent();
            }
        }
    }

    fn drop_queues(&mut self, ids: &[QueueId]) {
        if !ids.is_empty() {
            self.queues.retain(|id, _| !ids.contains(id));
            self.drop_waves(|wave| ids.contains(&wave.queue));
        }
    }

    fn drop_waves(&mut self, gone: impl Fn(&Wave) -> bool) {
        let mut stepped = Vec::new();
        self.waves.retain(|wave| {
            let is_gone = gone(wave);
            stepped.extend((is_gone && wave.intent == Intent::Step).then_some(wave.id));
            !is_gone
        });
        for id in stepped {
            self.emit(Event::WaveEnded(id));
        }
    }

    /// Suspends every queue.
    pub(super) fn suspend_all(&mut self) -> Result<()> {
        if self.runtime.is_none() {
            return Ok(());
        }
        self.list_queues()?;
        self.suspend(self.queues.keys().copied().collect())
    }

    /// Suspends those of `ids` that run, reads their waves, and stops those that have cause to.
    pub(super) fn suspend(&mut self, ids: Vec<QueueId>) -> Result<()> {
        let outcomes = self.suspend_and_scan(ids)?;
        self.judge_all(outcomes)
    }

    /// Suspends those of `ids` that run, and says what has become of their waves.
    pub(super) fn suspend_and_scan(&mut self, mut ids: Vec<QueueId>) -> Result<Vec<Outcome>> {
        if !ids.is_empty() && !self.breakpoints.lifted.is_empty() {
            ids = self.queues.keys().copied().collect();
        }
        ids.sort_unstable();
        ids.dedup();
        ids.retain(|id| self.queues.get(id).is_some_and(|queue| !queue.suspended));
        if ids.is_empty() {
            return self.replant_if_idle().map(|()| Vec::new());
        }
        let Batch { done, gone, failed } = self.driver()?.suspend(ids)?;
        for id in failed {
            self.notice(format_args!(
                "the GPU could not suspend queue {id}, so its waves run on"
            ));
        }
        let (mut outcomes, mut reread) = (Vec::new(), BTreeMap::new());
        for id in done {
            reread.extend(self.scan(id, &mut outcomes).map(|epoch| (id, epoch)));
        }
        self.drop_queues(&gone);
        if !reread.is_empty() {
            self.drop_waves(|wave| {
                reread
                    .get(&wave.queue)
                    .is_some_and(|&epoch| epoch != wave.seat.get().epoch)
            });
            self.queues.values_mut().for_each(Queue::prune_dispatches);
        }
        self.replant_if_idle()?;
        Ok(outcomes)
    }

    fn replant_if_idle(&mut self) -> Result<()> {
        if self.queues.values().all(|queue| queue.suspended) {
            self.control.awaits_end = false;
            self.replant_lifted()?;
        }
        Ok(())
    }

    /// Reads a queue that was just suspended. Returns its epoch if every wave in it was seen.
    pub(super) fn scan(&mut self, id: QueueId, outcomes: &mut Vec<Outcome>) -> Option<u64> {
        let queue = self.queues.get_mut(&id)?;
        queue.suspended = true;
        queue.epoch += 1;
        let epoch = queue.epoch;
        let scanned = queue.read_slots(&self.memory).and_then(|same| {
            if same && self.scan_movers(id, outcomes)? {
                return Ok(None);
            }
            self.scan_all(id, outcomes).map(|()| Some(epoch))
        });
        let queue = self.queues.get_mut(&id)?;
        (queue.predates_us, queue.ran_with_launch_halt) = (false, false);
        let was_corrupt = std::mem::replace(&mut queue.corrupt, scanned.is_err());
        scanned.unwrap_or_else(|error| {
            if !was_corrupt {
                self.notice(format_args!(
                    "the waves of queue {id} cannot be read: {error}"
                ));
            }
            Some(epoch)
        })
    }

    pub(super) fn queue_mut(&mut self, id: QueueId) -> Result<&mut Queue> {
        self.queues.get_mut(&id).ok_or(Error::NoQueue(id))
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
        let seats = queue
            .movers
            .iter()
            .filter_map(|id| Some((*id, self.waves.get(id)?.seat.get().slot)));
        let seats: Vec<(WaveId, u32)> = seats
            .filter(|&(_, slot)| (slot as usize) < queue.slots.len())
            .collect();
        let addresses: Vec<u64> = seats
            .iter()
            .map(|&(_, slot)| queue.slots[slot as usize].record.state())
            .collect();
        let blocks = self.memory.gather::<STATE_BYTES>(&addresses)?;
        let states: Vec<State> = blocks
            .iter()
            .map(|block| State::parse(queue.target.family, block))
            .collect();
        if seats.len() != queue.movers.len()
            || seats
                .iter()
                .zip(&states)
                .any(|(seat, state)| seat.0.0 != state.wave_id())
        {
            return Ok(false);
        }
        let epoch = queue.epoch;
        if queue.target.family.has_split_barriers() {
            self.refresh_barriers(id, seats.iter().map(|&(_, slot)| slot as usize))?;
        }
        for ((wave, slot), state) in seats.into_iter().zip(states) {
            outcomes.extend(self.observe(wave, Seat { slot, epoch }, state)?);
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

    fn scan_all(&mut self, id: QueueId, outcomes: &mut Vec<Outcome>) -> Result<()> {
        let queue = &self.queues[&id];
        let (family, epoch, trusted) = (queue.target.family, queue.epoch, !queue.predates_us);
        let addresses: Vec<u64> = queue.slots.iter().map(|slot| slot.record.state()).collect();
        let firsts: Vec<bool> = queue
            .slots
            .iter()
            .map(|slot| slot.record.placement.first)
            .collect();
        let mut dispatches = HashMap::new();
        let mut group = None;
        for ((slot, block), first) in (0..)
            .zip(self.memory.gather::<STATE_BYTES>(&addresses)?)
            .zip(firsts)
        {
            let mut state = State::parse(family, &block);
            let seat = Seat { slot, epoch };
            group = group.filter(|_| !first);
            let known = (self.waves.get(&WaveId(state.wave_id())))
                .filter(|wave| trusted && wave.queue == id && wave.seat.get().epoch != epoch);
            let (wave, its_group) = match known {
                Some(wave) => (wave.id, wave.group),
                None => self.adopt(id, seat, &mut state, group, &mut dispatches)?,
            };
            group = Some(its_group);
            outcomes.extend(self.observe(wave, seat, state)?);
        }
        Ok(())
    }

    /// Makes a wave of a record that is seen for the first time. Returns its id and its group.
    fn adopt(
        &mut self,
        id: QueueId,
        seat: Seat,
        state: &mut State,
        group: Option<WaveId>,
        dispatches: &mut HashMap<u32, Option<std::sync::Arc<super::Dispatch>>>,
    ) -> Result<(WaveId, WaveId)> {
        let queue = self.queues.get_mut(&id).ok_or(Error::NoQueue(id))?;
        let recorded = self.recorded.get(&WaveId(state.wave_id()));
        let always =
            |agent: &super::Agent| agent.id == queue.entry.gpu_id && agent.always_sets_up_waves();
        let set_up = recorded.map_or_else(
            || {
                !queue.predates_us
                    || self
                        .runtime
                        .is_some_and(|runtime| runtime.info.ttmp_setup != 0)
                    || self.agents.iter().any(always)
            },
            |record| record.knows_dispatch(),
        );
        let wave = recorded
            .map(|record| WaveId(record.id))
            .filter(|id| !self.waves.contains_key(id));
        if wave.is_none() {
            state.adopt(set_up, self.runtime.map_or(0, |runtime| runtime.abi));
        }
        let wave = wave.unwrap_or_else(WaveId::fresh);
        state.set_wave_id(wave.0);
        if queue.ran_with_launch_halt && !state.is_stopped() {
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
        let allocation = queue.slots[seat.slot as usize].record.allocation;
        let group = group.unwrap_or(wave);
        self.waves.insert(
            wave,
            Wave {
                id: wave,
                agent: queue.entry.gpu_id,
                queue: id,
                target: queue.target,
                lanes: allocation.lanes,
                lds_size: allocation.lds_bytes,
                group,
                origin,
                seat: Cell::new(seat),
                state: *state,
                dirty: true,
                halted: false,
                intent: if self.control.holding {
                    Intent::Hold
                } else {
                    Intent::Run
                },
                flight: None,
                stop: None,
                past_breakpoint: false,
                autostep: None,
                foreseen: None,
            },
        );
        Ok((wave, group))
    }

    /// Takes a wave's saved state, undoing what was done to it on the way to the hardware.
    fn observe(&mut self, id: WaveId, seat: Seat, mut state: State) -> Result<Option<Outcome>> {
        let parks = state.family().parks(self.abi());
        let wave = self.waves.get_mut(&id).ok_or(Error::NoWave(id))?;
        wave.seat.set(seat);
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
        let ran_beneath = wave.past_breakpoint;
        if let Some(flight) = wave.flight.take() {
            // A context save can fake the trap that ends a step.
            let ran =
                state.pc() != flight.site || causes.step || (wave.halted && !flight.sequential);
            stepped = ran.then_some(flight.origin);
            wave.past_breakpoint &= !ran;
            wave.edit().set_stepping(false);
            wave.edit().set_pc(
                state
                    .pc()
                    .wrapping_sub(flight.site)
                    .wrapping_add(flight.origin),
            );
        }
        let site = wave.state.pc().wrapping_sub(TRAP_BYTES as u64);
        let hit =
            trap == BREAKPOINT_TRAP && !ran_beneath && self.breakpoints.sites.contains_key(&site);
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

    /// Turns outcomes into stops. Those that the client need not hear of leave their waves' intents alone.
    pub(super) fn judge_all(&mut self, mut outcomes: Vec<Outcome>) -> Result<()> {
        if outcomes
            .iter()
            .any(|outcome| outcome.causes.memory_violation)
        {
            self.fetch_page_faults()?;
        }
        let (mut look_back, mappings) = (LookBack::default(), Mappings::default());
        // A changed value is credited to one wave, so those that can be seen to have written it go first.
        if outcomes
            .iter()
            .filter(|outcome| outcome.causes.watch_slots != 0)
            .count()
            > 1
        {
            outcomes
                .sort_by_cached_key(|outcome| !self.has_watch_evidence(outcome, &mut look_back));
        }
        for outcome in outcomes {
            let stop = match self.exception(&outcome, &mut look_back, &mappings)? {
                Some(stop) => Some(stop),
                None => self.watch_hit(&outcome, &mut look_back)?,
            };
            match stop.map_or_else(|| self.arrival(&outcome), |stop| Ok(Some(stop)))? {
                Some(stop) => self.stop_wave(outcome.wave, stop)?,
                None => self.wave_mut(outcome.wave)?.edit().clear_causes(),
            }
        }
        Ok(())
    }

    /// The stop of a wave that only ran one of our traps or finished a step.
    fn arrival(&mut self, outcome: &Outcome) -> Result<Option<Stop>> {
        let is_early = self.is_escorted_a_round_early(self.wave(outcome.wave)?);
        let wave = self
            .waves
            .get_mut(&outcome.wave)
            .ok_or(Error::NoWave(outcome.wave))?;
        let pc = wave.state.pc();
        let Some(site) = self.breakpoints.sites.get(&pc).filter(|_| outcome.hit) else {
            return Ok((outcome.stepped.is_some() && wave.intent == Intent::Step)
                .then(|| Stop::plain(StopReason::Step)));
        };
        if wave.intent == Intent::Escort(pc) && !is_early {
            wave.intent = Intent::Hold;
            return Ok(None);
        }
        wave.past_breakpoint = true;
        if site.autostep.is_some() {
            wave.autostep.clone_from(&site.autostep);
        }
        let reported = site.client && !matches!(wave.intent, Intent::Escort(_));
        Ok(reported.then(|| Stop::plain(StopReason::Breakpoint)))
    }

    /// Holds a wave for the client.
    pub(super) fn stop_wave(&mut self, id: WaveId, stop: Stop) -> Result<()> {
        let wave = self.wave_mut(id)?;
        (wave.intent, wave.stop) = (Intent::Hold, Some(stop));
        let queue = wave.queue;
        self.queue_mut(queue)?.inspected = true;
        self.emit(Event::WaveStopped(id));
        Ok(())
    }
}
