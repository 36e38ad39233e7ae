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

/// A place in any wave's private memory, on a family with [`Family::has_global_scratch`].
///
/// In the private aperture it is the true address with the lane's bits moved to the top, so that
/// each lane's words follow one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GlobalScratch {
    /// Whose memory it is.
    pub lane: u32,
    /// The private address, as if the wave's memory started at address 0.
    linear: u64,
}

impl GlobalScratch {
    const LANES: u64 = 32;
    const LANE_SHIFT: u32 = 52;

    /// The place at an offset in the private aperture.
    pub fn from_aperture(offset: u64) -> Self {
        Self {
            lane: ((offset >> Self::LANE_SHIFT) % Self::LANES) as u32,
            linear: offset % (1 << Self::LANE_SHIFT),
        }
    }

    /// A lane's private `address`, in the wave whose memory starts at `wave_base`.
    pub fn of_lane(wave_base: u64, lane: u32, address: u32) -> Self {
        Self {
            lane,
            linear: wave_base / Self::LANES + u64::from(address),
        }
    }

    /// The offset in the private aperture.
    pub fn to_aperture(self) -> u64 {
        u64::from(self.lane) << Self::LANE_SHIFT | self.linear
    }

    /// The private address, unless the place lies before the memory that starts at `wave_base`.
    pub fn address_in(self, wave_base: u64) -> Option<u64> {
        self.linear.checked_sub(wave_base / Self::LANES)
    }

    /// The true address of the row of all lanes' words that holds it, and its byte in its word.
    pub fn row(self) -> (u64, u32) {
        (self.linear / 4 * 4 * Self::LANES, (self.linear % 4) as u32)
    }
}
