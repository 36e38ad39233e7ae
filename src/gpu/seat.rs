//! Finding a wave's record, and writing state words back to it.
//!
//! Records move between suspensions. When only a few waves ran, the others are not read again,
//! so their places are checked here, when one is first needed.

use std::collections::BTreeMap;

use wavestub_kfd::QueueId;

use super::queue::{Queue, Slot};
use super::wave::Seat;
use super::{Error, Gpu, Result, Wave, WaveId};

/// Past this many waves, reading every id in batches is cheaper than checking them one by one.
const MAX_SINGLE_CHECKS: usize = 32;

impl Gpu {
    pub(super) fn suspended_queue(&self, wave: &Wave) -> Result<&Queue> {
        self.queues
            .get(&wave.queue)
            .filter(|queue| queue.suspended)
            .ok_or(Error::Running(wave.id))
    }

    /// Where a wave is saved now.
    pub(super) fn slot(&self, wave: &Wave) -> Result<(&Queue, &Slot)> {
        let queue = self.suspended_queue(wave)?;
        let Seat { slot, epoch } = wave.seat.get();
        if epoch != queue.epoch {
            let there = queue
                .slots
                .get(slot as usize)
                .map(|slot| self.memory.read_pod(id_address(slot)));
            if there.transpose()? == Some(wave.id.0) {
                wave.seat.set(Seat {
                    slot,
                    epoch: queue.epoch,
                });
            } else {
                self.reseat(queue)?;
            }
        }
        let seat = Some(wave.seat.get()).filter(|seat| seat.epoch == queue.epoch);
        Ok((
            queue,
            seat.and_then(|seat| queue.slots.get(seat.slot as usize))
                .ok_or(Error::NoWave(wave.id))?,
        ))
    }

    fn reseat(&self, queue: &Queue) -> Result<()> {
        let addresses: Vec<u64> = queue.slots.iter().map(id_address).collect();
        for (slot, id) in (0..).zip(self.memory.gather(&addresses)?) {
            if let Some(wave) = self
                .waves
                .get(&WaveId(u64::from_le_bytes(id)))
                .filter(|wave| wave.queue == queue.id())
            {
                wave.seat.set(Seat {
                    slot,
                    epoch: queue.epoch,
                });
            }
        }
        Ok(())
    }

    /// Writes the waves of suspended queues that have changed, halting all that are not to move.
    pub(super) fn store_waves(
        &mut self,
        queues: &[QueueId],
        moves: impl Fn(&Wave) -> bool,
    ) -> Result<()> {
        let (abi, watching) = (self.abi(), self.watches.uses_hardware());
        // For each queue, the waves that move and the waves to write.
        let mut plans: BTreeMap<QueueId, (Vec<WaveId>, Vec<WaveId>)> =
            queues.iter().map(|&id| (id, Default::default())).collect();
        for id in queues {
            let queue = self.queues.get_mut(id);
            if queue.is_some_and(|queue| !std::mem::replace(&mut queue.holds_the_rest, true)) {
                self.waves.stir_all();
            }
        }
        self.waves.change_stirred(|wave| {
            let Some((movers, changed)) = plans.get_mut(&wave.queue) else {
                return;
            };
            let halted = !moves(wave);
            if halted {
                wave.flight = None;
            } else {
                movers.push(wave.id);
                if wave.state.is_watching() != watching {
                    wave.edit().set_watching(watching);
                }
            }
            if wave.dirty || wave.flight.is_some() || wave.halted != halted {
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
        if self.control.holding {
            self.waves.settle(|wave| {
                if let Some(queue) = self.queues.get_mut(&wave.queue) {
                    queue.holds_the_rest &= wave.halted && !wave.dirty;
                }
            });
        }
        Ok(())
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
            .filter(|wave| wave.seat.get().epoch != queue.epoch)
            .count()
            > MAX_SINGLE_CHECKS
        {
            self.reseat(queue)?;
        }
        let mut addresses = Vec::with_capacity(waves.len());
        let mut blocks = Vec::with_capacity(waves.len());
        for wave in waves {
            let mut state = wave.state;
            if wave.halted {
                // With nowhere to park, the wave stays put, but in the parked form.
                state.stop(parks.then(|| parking.unwrap_or(state.pc())));
            } else if let Some(flight) = wave.flight {
                state.set_pc(flight.site);
                state.set_stepping(true);
            }
            addresses.push(self.slot(wave)?.1.record.state());
            blocks.push(state.to_bytes());
        }
        self.memory.scatter(&addresses, &blocks)
    }
}

fn id_address(slot: &Slot) -> u64 {
    slot.record.wave_id()
}
