//! How a vector operation's sources are fetched and its results stored.

use super::half::Half;
use super::operation::Outputs;
use crate::number::{Type, low_bits};
use crate::operand::{Register, Scalar};
use crate::wave::slot;
use crate::{Apertures, Vector, Wave};

#[derive(Clone, Copy)]
pub(super) enum Place {
    Vector(Register),
    Scalar(Scalar),
    /// A scalar with a bit for each lane.
    Mask(Scalar),
    LaneIndex,
}

/// Some neighbouring bits of a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Part {
    pub shift: u32,
    pub bits: u32,
}

impl Part {
    pub const WHOLE: Self = Self { shift: 0, bits: 32 };

    pub const fn half(high: bool) -> Self {
        Self {
            shift: if high { 16 } else { 0 },
            bits: 16,
        }
    }
}

/// What of a word makes up a source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Select {
    Whole,
    Part {
        part: Part,
        signed: bool,
    },
    /// A half-precision number in this part, converted to single precision.
    Widened(Part),
    /// These two parts, as the low and the high half.
    Halves(Part, Part),
}

#[derive(Clone, Copy)]
pub(super) struct Source {
    pub place: Place,
    pub ty: Type,
    pub select: Select,
    /// The bits of the top word that are cleared, to take an absolute value.
    pub clear: u32,
    /// The bits of the top word that are then inverted, to negate.
    pub flip: u32,
}

impl Source {
    /// The register, if the source is nothing but that.
    #[inline(always)]
    pub fn plain_register(&self) -> Option<Register> {
        match (self.place, self.select, self.clear | self.flip) {
            (Place::Vector(register), Select::Whole, 0) => Some(register),
            _ => None,
        }
    }

    /// Fetches the words. `offset` is added to a vector register's number.
    #[inline(always)]
    pub fn load(
        &self,
        wave: &Wave,
        apertures: &Apertures,
        offset: usize,
        [low, high]: &mut [Vector; 2],
    ) {
        match self.place {
            Place::Vector(register) => {
                *low = *wave.vector(register.plus(offset));
                if self.ty.is_wide() {
                    *high = *wave.vector(register.plus(offset + 1));
                }
            }
            Place::Scalar(scalar) => {
                let value = scalar.read(wave, apertures);
                low.fill(value as u32);
                if self.ty.is_wide() {
                    high.fill((value >> 32) as u32);
                }
            }
            Place::Mask(scalar) => {
                let mask = scalar.read(wave, apertures);
                for lane in 0..32 {
                    low[lane] = mask as u32 >> lane & 1;
                    low[lane + 32] = (mask >> 32) as u32 >> lane & 1;
                }
            }
            Place::LaneIndex => *low = std::array::from_fn(|lane| lane as u32),
        }
    }

    /// Applies the selection and the sign modifiers, and flushes denormals if asked.
    #[inline(always)]
    pub fn modify(&self, words: &mut [Vector; 2], flush: bool) {
        if self.select != Select::Whole {
            self.select.apply(&mut words[0]);
        }
        if self.clear | self.flip != 0 {
            for word in &mut words[usize::from(self.ty.is_wide())] {
                *word = *word & !self.clear ^ self.flip;
            }
        }
        if flush {
            flush_denormals(self.ty, words);
        }
    }
}

#[inline(never)]
fn flush_denormals(ty: Type, [low, high]: &mut [Vector; 2]) {
    for (low, high) in low.iter_mut().zip(high) {
        let raw = ty.flush(u64::from(*low) | u64::from(*high) << 32);
        (*low, *high) = (raw as u32, (raw >> 32) as u32);
    }
}

impl Select {
    #[inline(never)]
    fn apply(self, words: &mut Vector) {
        let at_top = |word: u32, part: Part| word << (32 - part.shift - part.bits);
        let unsigned = |word: u32, part: Part| at_top(word, part) >> (32 - part.bits);
        *words = match self {
            Self::Whole => return,
            Self::Part {
                part,
                signed: false,
            } => words.map(|word| unsigned(word, part)),
            Self::Part { part, signed: true } => {
                words.map(|word| (at_top(word, part) as i32 >> (32 - part.bits)) as u32)
            }
            Self::Widened(part) => {
                words.map(|word| Half::from_bits(unsigned(word, part).into()).0.to_bits())
            }
            Self::Halves(low, high) => {
                words.map(|word| unsigned(word, low) | unsigned(word, high) << 16)
            }
        };
    }
}

/// What becomes of the bits of a register that a narrow result does not fill.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    Zero,
    /// The sign above the result, and zeros below it.
    Sign,
    Preserve,
}

#[derive(Clone, Copy)]
pub(super) enum Destination {
    None,
    Whole {
        register: Register,
        wide: bool,
    },
    Part {
        register: Register,
        part: Part,
        rest: Rest,
    },
    /// So many bits of lane 0's result, in a scalar register.
    Scalar {
        slot: u8,
        bits: u32,
    },
}

impl Destination {
    #[inline(always)]
    pub fn store(&self, wave: &mut Wave, offset: usize, lanes: u64, outputs: &Outputs) {
        match *self {
            Self::None => {}
            Self::Whole { register, wide } => {
                wave.write_vector(register.plus(offset), lanes, &outputs.low);
                if wide {
                    wave.write_vector(register.plus(offset + 1), lanes, &outputs.high);
                }
            }
            Self::Part {
                register,
                part,
                rest,
            } => {
                store_part(wave, register.plus(offset), part, rest, lanes, &outputs.low);
            }
            Self::Scalar { slot, bits } => {
                wave.write_scalar(slot, false, u64::from(outputs.low[0]) & low_bits(bits));
            }
        }
    }
}

#[inline(never)]
fn store_part(
    wave: &mut Wave,
    register: Register,
    part: Part,
    rest: Rest,
    lanes: u64,
    values: &Vector,
) {
    let own = (low_bits(part.bits) << part.shift) as u32;
    let (extended, kept) = match rest {
        Rest::Zero => (own, 0),
        Rest::Sign => (u32::MAX, 0),
        Rest::Preserve => (own, !own),
    };
    let (old, spare) = (wave.vector(register), 32 - part.bits);
    let merged = std::array::from_fn(|lane| {
        (((values[lane] << spare) as i32 >> spare) as u32) << part.shift & extended
            | old[lane] & kept
    });
    wave.write_vector(register, lanes, &merged);
}

/// Where a carry or a comparison's truth goes.
#[derive(Clone, Copy)]
pub(super) enum FlagDestination {
    Mask(u8),
    MaskAndExec(u8),
    Scc,
}

impl FlagDestination {
    #[inline(always)]
    pub fn store(self, wave: &mut Wave, mask: u64) {
        match self {
            Self::Mask(slot) => wave.write_mask(slot, mask),
            Self::MaskAndExec(slot) => {
                wave.write_mask(slot, mask);
                wave.write_mask(slot::EXEC as u8, mask);
            }
            Self::Scc => wave.scc = mask != 0,
        }
    }
}
