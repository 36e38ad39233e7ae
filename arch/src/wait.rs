//! The counters by which a wave waits for its memory accesses.
//!
//! An access that fails raises its exception when it completes. That can be long after it was
//! issued, but not after a wait that covers it.

use crate::access::Access;
use crate::family::{Family, Generation};
use crate::field::Field;
use crate::instruction::{Encoding, word};
use crate::space::AddressSpace;

const SOPP_OP: Field = Field::bits(22, 16);
const SOPK_OP: Field = Field::bits(27, 23);
const SIMM16: Field = Field::bits(15, 0);
/// In `s_waitcnt` before gfx11.
const VMCNT_LOW: Field = Field::bits(3, 0);
const VMCNT_HIGH: Field = Field::bits(15, 14);
const GFX9_LGKMCNT: Field = Field::bits(11, 8);
const GFX10_LGKMCNT: Field = Field::bits(13, 8);
/// In `s_waitcnt` on gfx11.
const GFX11_VMCNT: Field = Field::bits(15, 10);
const GFX11_LGKMCNT: Field = Field::bits(9, 4);
/// In gfx12's waits for two counters: the one that is not LDS's.
const PAIRED_COUNT: Field = Field::bits(13, 8);
const PAIRED_LDS_COUNT: Field = Field::bits(5, 0);

/// What counts the accesses that are under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// VMCNT or LOADCNT: vector accesses that give a result, and on gfx9 all of them.
    Load,
    /// VSCNT or STORECNT, from gfx10: vector accesses that give none.
    Store,
    /// LGKMCNT or KMCNT: scalar loads, which complete in any order.
    Scalar,
    /// LGKMCNT too, or from gfx12 DSCNT: accesses to LDS.
    Lds,
}

impl Counter {
    /// Each one, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Load, Self::Store, Self::Scalar, Self::Lds];

    /// The counter of an access, unless it is one of LDS.
    pub fn of(family: &Family, access: &Access) -> Option<Self> {
        (access.space != AddressSpace::Local).then_some(if access.is_scalar() {
            Self::Scalar
        } else if access.result.is_some() || family.generation == Generation::Gfx9 {
            Self::Load
        } else {
            Self::Store
        })
    }

    /// If the instruction in `bytes` waits on this counter, how many accesses it leaves under way.
    pub fn left_by(self, family: &Family, bytes: &[u8]) -> Option<u32> {
        use Generation::{Gfx9, Gfx10, Gfx11};
        let (generation, word) = (family.generation, word(bytes, 0)?);
        let encoding = Encoding::of(generation, word)?;
        if encoding == Encoding::Sopk {
            return match (generation, SOPK_OP.get(word), self) {
                (Gfx10, 23, Self::Store) | (Gfx11, 24, Self::Store) => Some(SIMM16.get(word)),
                (Gfx10, 24, Self::Load) | (Gfx11, 25, Self::Load) => Some(SIMM16.get(word)),
                (Gfx10, 26, Self::Scalar | Self::Lds) | (Gfx11, 27, Self::Scalar | Self::Lds) => {
                    Some(SIMM16.get(word))
                }
                _ => None,
            };
        }
        let op = (encoding == Encoding::Sopp).then(|| SOPP_OP.get(word))?;
        Some(match (generation, op, self) {
            (Gfx9 | Gfx10, 12, Self::Load) => VMCNT_LOW.get(word) | VMCNT_HIGH.get(word) << 4,
            (Gfx9, 12, Self::Scalar | Self::Lds) => GFX9_LGKMCNT.get(word),
            (Gfx10, 12, Self::Scalar | Self::Lds) => GFX10_LGKMCNT.get(word),
            (Gfx11, 9, Self::Load) => GFX11_VMCNT.get(word),
            (Gfx11, 9, Self::Scalar | Self::Lds) => GFX11_LGKMCNT.get(word),
            // s_wait_idle
            (Gfx10, 34, _) | (Gfx11, 10, _) => 0,
            (Gfx9 | Gfx10 | Gfx11, ..) => return None,
            // From gfx12, s_waitcnt is the same as s_wait_idle.
            (_, 9 | 10, _) => 0,
            (_, 64, Self::Load)
            | (_, 65, Self::Store)
            | (_, 71, Self::Scalar)
            | (_, 70, Self::Lds) => SIMM16.get(word),
            (_, 72 | 73, Self::Lds) => PAIRED_LDS_COUNT.get(word),
            (_, 72, Self::Load) | (_, 73, Self::Store) => PAIRED_COUNT.get(word),
            _ => return None,
        })
    }
}

/// An access that is under way, followed through the instructions that come after it.
#[derive(Clone, Copy, Debug)]
pub struct Outstanding {
    counter: Counter,
    /// How many accesses on its counter have been issued since, to complete after it.
    later: u32,
}

impl Outstanding {
    /// An access that has just been issued, unless it is one of LDS.
    pub fn new(family: &Family, access: &Access) -> Option<Self> {
        Counter::of(family, access).map(|counter| Self { counter, later: 0 })
    }

    /// Takes in the next instruction, and says whether that waits until the access is complete.
    pub fn is_awaited_by(&mut self, family: &'static Family, bytes: &[u8]) -> bool {
        let issued = Access::decode(family, bytes).and_then(|next| Counter::of(family, &next));
        self.later += u32::from(issued == Some(self.counter) && self.counter != Counter::Scalar);
        (self.counter.left_by(family, bytes)).is_some_and(|left| left <= self.later)
    }
}

impl Family {
    /// From gfx11, the encoding of a wait for all of the wave's stores.
    pub fn wait_for_stores(&self) -> [u8; 4] {
        const GFX11_WAITCNT_VSCNT_0: u32 = 0xBC7C_0000;
        const GFX12_WAIT_STORECNT_0: u32 = 0xBFC1_0000;
        match self.generation {
            Generation::Gfx11 => GFX11_WAITCNT_VSCNT_0.to_le_bytes(),
            _ => GFX12_WAIT_STORECNT_0.to_le_bytes(),
        }
    }
}
