//! Where a wave's private memory lies in its queue's scratch ring.

use crate::family::{Family, Generation};
use crate::field::Field;
use crate::save_area::Placement;

/// The number of waves in `COMPUTE_TMPRING_SIZE`.
const WAVES: Field = Field::bits(11, 0);

/// A queue's scratch memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScratchRing {
    /// The address of the backing memory.
    pub backing: u64,
    /// The queue's `COMPUTE_TMPRING_SIZE`.
    pub size_word: u32,
    /// The shader engines of one XCC.
    pub engines: u32,
}

impl ScratchRing {
    /// The bytes that each wave has.
    pub fn wave_bytes(&self, family: &Family) -> u64 {
        u64::from(family.scratch_size.get(self.size_word)) * u64::from(family.scratch_unit)
    }

    /// How many waves of each shader engine have room, unless the ring does not divide evenly.
    pub fn slots_per_engine(&self, family: &Family) -> Option<u32> {
        let waves = WAVES.get(self.size_word);
        if family.generation >= Generation::Gfx11 {
            return Some(waves);
        }
        (waves.checked_rem(self.engines)? == 0).then(|| waves / self.engines)
    }

    /// The address of a wave's private memory.
    pub fn wave_base(&self, family: &Family, xcc: u32, placement: &Placement) -> Option<u64> {
        let engine = u64::from(xcc) * u64::from(self.engines) + u64::from(placement.engine);
        let index = (engine.checked_mul(self.slots_per_engine(family)?.into())?)
            .checked_add(placement.scratch_slot.into())?;
        self.backing
            .checked_add(index.checked_mul(self.wave_bytes(family))?)
    }
}

/// Where a lane's private address lies in its wave's memory. Lanes interleave every 4 bytes.
pub fn private_lane_offset(address: u32, lane: u32, lanes: u32) -> u64 {
    let address = u64::from(address);
    (address / 4 * u64::from(lanes) + u64::from(lane)) * 4 + address % 4
}
