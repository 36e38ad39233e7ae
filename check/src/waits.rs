//! The accesses that a wave has under way, by the counters with which it waits for them.

use std::collections::VecDeque;
use std::ops::Range;

use wavestub_arch::wait::Counter;
use wavestub_isa::footprint::{Footprint, Reg, Role};

use crate::Place;

/// A counter holds no more, so a wave stalls until earlier accesses are complete.
const MOST_UNDER_WAY: u64 = 64;

/// A load that has not been waited for.
pub struct Load {
    counter: Counter,
    /// Its place among its counter's accesses, from 1.
    number: u64,
    registers: Range<usize>,
    bits: u128,
    lanes: u64,
    /// For a load into LDS, the bytes that it fills.
    lds: Range<u64>,
    pub place: Place,
}

#[derive(Default)]
pub struct Waits {
    issued: [u64; 4],
    completed: [u64; 4],
    loads: Vec<Load>,
    /// The [`Reg::bit`]s of all those.
    bits: u128,
    /// The counter, the number and the stamp of each store to global memory that may be under way.
    stores: VecDeque<(Counter, u64, u32)>,
}

impl Waits {
    /// Counts an access.
    #[inline]
    pub fn issue(&mut self, counter: Counter) {
        let (issued, index) = (self.issued[counter as usize] + 1, counter as usize);
        self.issued[index] = issued;
        if issued > self.completed[index] + MOST_UNDER_WAY {
            self.completed[index] = issued - MOST_UNDER_WAY;
            self.retire();
        }
    }

    /// The access that was issued last is to fill these registers, or these bytes of LDS.
    #[inline]
    pub fn expect(
        &mut self,
        counter: Counter,
        to: &[Reg],
        lds: Range<u64>,
        lanes: u64,
        place: Place,
    ) {
        let bits = to.iter().fold(0, |bits, it| bits | it.bit());
        let first = to.first().map_or(0, |it| it.index());
        self.bits |= bits;
        self.loads.push(Load {
            counter,
            number: self.issued[counter as usize],
            registers: first..first + to.len(),
            bits,
            lanes,
            lds,
            place,
        });
    }

    /// The access that was issued last is a store to global memory.
    #[inline]
    pub fn expect_store(&mut self, counter: Counter, stamp: u32) {
        (self.stores).push_back((counter, self.issued[counter as usize], stamp));
    }

    /// The stamp up to which all its stores are complete, at most `now`.
    pub fn flushed(&self, now: u32) -> u32 {
        self.stores.front().map_or(now, |(.., stamp)| stamp - 1)
    }

    #[inline]
    pub fn wait(&mut self, left: &[Option<u32>; 4]) {
        for (index, left) in left.iter().enumerate() {
            // Scalar loads complete in any order.
            let left = left.filter(|left| *left == 0 || index != Counter::Scalar as usize);
            if let Some(left) = left {
                let completed = self.issued[index].saturating_sub(left.into());
                self.completed[index] = completed.max(self.completed[index]);
            }
        }
        if !(self.loads.is_empty() && self.stores.is_empty()) {
            self.retire();
        }
    }

    fn retire(&mut self) {
        let completed = self.completed;
        self.loads
            .retain(|it| it.number > completed[it.counter as usize]);
        self.bits = self.loads.iter().fold(0, |bits, it| bits | it.bits);
        let is_complete = |it: &mut (Counter, u64, u32)| it.1 <= completed[it.0 as usize];
        while self.stores.pop_front_if(is_complete).is_some() {}
    }

    /// A register that an instruction touches too soon, the lanes in which it does, and its load.
    /// A load is given only for its first use.
    #[inline]
    pub fn hazard(&mut self, footprint: &Footprint, active: u64) -> Option<(Reg, u64, Load)> {
        if self.loads.is_empty() || self.bits & footprint.bits == 0 {
            return None;
        }
        // One load may follow another into the same register.
        let is_late = matches!(
            footprint.role,
            Role::Memory(_) | Role::Ask | Role::Exchange { is_late: true, .. }
        );
        let writes = if is_late { &[][..] } else { &footprint.writes };
        footprint.reads.iter().chain(writes).find_map(|register| {
            let lanes = |load: &Load| load.lanes & active;
            let index = self.loads.iter().position(|load| {
                load.registers.contains(&register.index())
                    && (!register.is_vector() || lanes(load) != 0)
            })?;
            let load = self.loads.remove(index);
            Some((
                *register,
                if register.is_vector() {
                    lanes(&load)
                } else {
                    0
                },
                load,
            ))
        })
    }

    /// The loads into LDS that are under way, with the bytes of each.
    pub fn lds_loads(&self) -> impl Iterator<Item = (&Range<u64>, Place)> {
        let loads = self.loads.iter().filter(|it| !it.lds.is_empty());
        loads.map(|it| (&it.lds, it.place))
    }
}
