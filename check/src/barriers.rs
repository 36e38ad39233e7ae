//! Whether a workgroup's waves and lanes all come to the same barriers.

use crate::finding::{Callers, Findings};
use crate::{Finding, Kind, Place};

/// The deepest calls that are told apart.
const MOST_DEPTH: usize = 256;

/// The calls that a wave is in. Unoptimised code has one function for all barriers.
#[derive(Default)]
pub struct Calls(Vec<(u64, u64)>);

impl Calls {
    /// A number that tells an instruction in these calls from the same one in others.
    #[inline]
    pub fn site(&self, pc: u64) -> u64 {
        let context = self.0.last().map_or(0, |(_, context)| *context);
        (context ^ pc)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
    }

    pub fn callers(&self) -> Callers {
        let mut innermost = self
            .0
            .iter()
            .rev()
            .map(|(return_address, _)| *return_address as u32);
        Callers(std::array::from_fn(|_| innermost.next().unwrap_or(0)))
    }

    pub fn enter(&mut self, return_address: u64) {
        if self.0.len() < MOST_DEPTH {
            self.0.push((return_address, self.site(return_address)));
        }
    }

    /// A long branch and a tail call are jumps too.
    pub fn jump_to(&mut self, pc: u64) {
        self.0.pop_if(|(return_address, _)| *return_address == pc);
    }
}

/// A wave's last barrier.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    place: Place,
    site: u64,
    /// The lanes that were off there. They may have returned early, and then it is no error.
    absent: u64,
}

impl Arrival {
    /// A wave comes to its next barrier, with some of its `lanes` active.
    pub fn renew(
        &mut self,
        place: Place,
        site: u64,
        [active, lanes]: [u64; 2],
        found: &mut Findings,
    ) {
        self.catch_absent(place, active, found);
        *self = Self {
            place,
            site,
            absent: lanes & !active,
        };
    }

    /// Some lanes read LDS. The compiler may put an early return's own work after the barrier, but
    /// not together with that of the lanes that were there.
    #[inline]
    pub fn note_lds_read(&mut self, place: Place, active: u64, found: &mut Findings) {
        if active & !self.absent != 0 {
            self.catch_absent(place, active, found);
        }
    }

    #[inline]
    fn catch_absent(&mut self, place: Place, active: u64, found: &mut Findings) {
        let back = active & self.absent;
        if back != 0 {
            let finding = Finding::new(Kind::DivergentBarrier, self.place.in_first(back), None);
            found.add(finding.with(place.in_first(back)));
            self.absent = 0;
        }
    }

    /// Compares the arrivals that make up one barrier.
    pub fn compare<'a>(mut all: impl Iterator<Item = &'a Self>, found: &mut Findings) {
        let Some(first) = all.next() else { return };
        if let Some(other) = all.find(|it| it.site != first.site) {
            found.add(Finding::new(Kind::BarrierMismatch, first.place, None).with(other.place));
        }
    }
}
