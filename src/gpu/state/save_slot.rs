//! Finding a wave's record, and writing state words back to it.
//!
//! Records move between suspensions. When only a few waves ran, the others are not read again,
//! so their places are checked here, when one is first needed.

use std::collections::BTreeMap;

use wavestub_arch::instruction::BREAKPOINT_TRAP;
use wavestub_arch::state::{STATE_BYTES, State};
use wavestub_kfd::QueueId;

use super::queue::Slot;
use super::wave::SaveSlot;
use super::{GpuState, Phase, Queue, Wave, WaveId};
use crate::gpu::{Error, Result};

/// Past this many waves, reading every id in batches is cheaper than checking them one by one.
const MAX_SINGLE_CHECKS: usize = 32;

impl GpuState {
    pub(super) fn suspended_queue(&self, wave: &Wave) -> Result<&Queue> {
        self.queues
            .get(&wave.queue)
            .filter(|queue| queue.phase() != Phase::Running)
            .ok_or(Error::Running(wave.id))
    }

    /// Where a wave is saved now.
    pub(super) fn slot(&self, wave: &Wave) -> Result<(&Queue, &Slot)> {
        let queue = self.suspended_queue(wave)?;
        let SaveSlot { slot, epoch } = wave.save_slot.get();
        if epoch != queue.epoch {
            let there = queue
                .slots
                .get(slot as usize)
                .map(|slot| self.memory.read_pod(id_address(slot)));
            if there.transpose()? == Some(wave.id.0) {
                wave.save_slot.set(SaveSlot {
                    slot,
                    epoch: queue.epoch,
                });
            } else {
                self.find_save_slots(queue)?;
            }
        }
        let save_slot =
            Some(wave.save_slot.get()).filter(|save_slot| save_slot.epoch == queue.epoch);
        Ok((
            queue,
            save_slot
                .and_then(|save_slot| queue.slots.get(save_slot.slot as usize))
                .ok_or(Error::NoWave(wave.id))?,
        ))
    }

    fn find_save_slots(&self, queue: &Queue) -> Result<()> {
        let addresses: Vec<u64> = queue.slots.iter().map(id_address).collect();
        for (slot, id) in (0..).zip(self.memory.gather(&addresses)?) {
            if let Some(wave) = self
                .waves
                .get(&WaveId(u64::from_le_bytes(id)))
                .filter(|wave| wave.queue == queue.id())
            {
                wave.save_slot.set(SaveSlot {
                    slot,
                    epoch: queue.epoch,
                });
            }
        }
        Ok(())
    }

    /// Writes the waves of suspended queues that have changed, halting all that are not to move.
    /// `watching` says whether those that move are to trap at a watchpoint.
    pub(in crate::gpu) fn store_waves(
        &mut self,
        queues: &[QueueId],
        watching: bool,
        moves: impl Fn(&Wave) -> bool,
    ) -> Result<()> {
        let abi = self.abi();
        // For each queue, the waves that move and the waves to write.
        let mut plans: BTreeMap<QueueId, (Vec<WaveId>, Vec<WaveId>)> =
            queues.iter().map(|&id| (id, Default::default())).collect();
        for id in queues {
            let queue = self.queues.get_mut(id);
            if queue.is_some_and(|queue| !std::mem::replace(&mut queue.unmarked_are_halted, true)) {
                self.waves.mark_all();
            }
        }
        self.waves.edit_marked(|wave| {
            let Some((movers, changed)) = plans.get_mut(&wave.queue) else {
                return;
            };
            let halted = !moves(wave);
            if halted {
                wave.pending_step = None;
            } else {
                movers.push(wave.id);
                if wave.state.is_watching() != watching {
                    wave.edit().set_watching(watching);
                }
            }
            if wave.dirty || wave.pending_step.is_some() || wave.halted != halted {
                (wave.dirty, wave.halted) = (true, halted);
                changed.push(wave.id);
            }
        });
        for (id, (movers, changed)) in plans {
            let Some(queue) = self.queues.get_mut(&id) else {
                continue;
            };
            queue.movers = movers;
            if changed.is_empty() {
                continue;
            }
            let parks = queue.target.family.parks(abi);
            let parking = parks.then(|| queue.parking(&self.memory)).flatten();
            self.write_states(&self.queues[&id], &changed, parks, parking)?;
            for id in changed {
                self.wave_mut(id)?.dirty = false;
            }
        }
        Ok(())
    }

    /// Lets later resumes pass over the waves that are held now.
    pub(in crate::gpu) fn unmark_held_waves(&mut self) {
        self.waves.settle(|wave| {
            if let Some(queue) = self.queues.get_mut(&wave.queue) {
                queue.unmarked_are_halted &= wave.halted && !wave.dirty;
            }
        });
    }

    /// The state words, by address, that a core is to have in place of the save area's. They show
    /// which waves are at a breakpoint.
    pub(in crate::gpu) fn states_for_core(&self) -> BTreeMap<u64, [u8; STATE_BYTES]> {
        let at_breakpoint = |wave: &&Wave| wave.state.trap_id() == BREAKPOINT_TRAP;
        let states = self.waves().filter(at_breakpoint).filter_map(|wave| {
            let address = self.slot(wave).ok()?.1.record.state();
            let mut saved = State::parse(wave.family(), &self.memory.gather(&[address]).ok()?[0]);
            saved.set_trap_id(BREAKPOINT_TRAP);
            Some((address, saved.to_bytes()))
        });
        states.collect()
    }

    fn write_states(
        &self,
        queue: &Queue,
        ids: &[WaveId],
        parks: bool,
        parking: Option<u64>,
    ) -> Result<()> {
        let waves: Vec<&Wave> = ids.iter().filter_map(|id| self.waves.get(id)).collect();
        if waves
            .iter()
            .filter(|wave| wave.save_slot.get().epoch != queue.epoch)
            .count()
            > MAX_SINGLE_CHECKS
        {
            self.find_save_slots(queue)?;
        }
        let mut addresses = Vec::with_capacity(waves.len());
        let mut blocks = Vec::with_capacity(waves.len());
        for wave in waves {
            let mut state = saved_form(wave, parks, parking);
            // Its pc is back on the trap. With the trap's id, whoever finds it after our death would
            // take it for a wave that has just trapped, and move it back again.
            if state.trap_id() == BREAKPOINT_TRAP {
                state.set_trap_id(0);
            }
            addresses.push(self.slot(wave)?.1.record.state());
            blocks.push(state.to_bytes());
        }
        self.memory.scatter(&addresses, &blocks)
    }
}

/// A wave's state words as the hardware is to find them.
fn saved_form(wave: &Wave, parks: bool, parking: Option<u64>) -> State {
    let mut state = wave.state;
    if wave.halted {
        // With nowhere to park, the wave stays put, but in the parked form.
        state.stop(parks.then(|| parking.unwrap_or(state.pc())));
    } else if let Some(step) = wave.pending_step {
        state.set_pc(step.site);
        state.set_stepping(step.bypass_end.is_none());
    }
    state
}

fn id_address(slot: &Slot) -> u64 {
    slot.record.wave_id()
}
