//! How much is spent on each launch of one kernel: less on a repeat, and in the end only now and then.

use std::collections::HashMap;

use wavestub_check::Budget;

use crate::gpu::Dispatch;

/// Every launch is met until one shape has come so often, or until there have been so many.
const MOST_REPEATS: u32 = 8;
const MOST_IN_A_ROW: u64 = 64;
/// Each repeat of a shape gets half the budget of the last, down to this fraction.
const MOST_HALVINGS: u32 = 4;
/// Each wave that meets the trap costs a stop, so it is lifted if more than these are to come.
const MOST_WAVES_TO_COME: u128 = 4096;

/// For how long a kernel's trap is out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Until it has been launched so many times in all.
    Launches(u64),
    /// Until the packet with this number, in the ring at this address, has been passed.
    Packet(u64, u64),
}

#[derive(Default)]
pub struct Pace {
    pub launches: u64,
    pub pause: Option<Pause>,
    /// Whether its trap was planted when a launch could have been under way.
    pub is_late: bool,
    shapes: HashMap<([u32; 3], [u32; 3]), u32>,
}

impl Pace {
    /// The budget of a launch that has been met, and the pause that is to follow it.
    pub fn spend(
        &mut self,
        whole: u64,
        ring: u64,
        dispatch: &Dispatch,
        waves_to_come: u128,
    ) -> (Budget, Option<Pause>) {
        let seen = self
            .shapes
            .entry((dispatch.grid, dispatch.workgroup_size))
            .or_default();
        let budget = Budget {
            launch: whole >> MOST_HALVINGS.min(*seen),
            workgroup: whole,
        };
        *seen += 1;
        let pause = if *seen >= MOST_REPEATS || self.launches >= MOST_IN_A_ROW {
            Some(Pause::Launches(2 * self.launches))
        } else {
            (waves_to_come > MOST_WAVES_TO_COME).then_some(Pause::Packet(ring, dispatch.id))
        };
        (budget, pause)
    }
}
