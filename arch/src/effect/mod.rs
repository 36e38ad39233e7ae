//! What an instruction does to registers, as far as unwinding and stepping need to know.
//!
//! Every instruction has a set of registers that it may write. The few with which compilers build
//! frames and lane masks also have an exact [`Operation`].

mod decode;
mod layout;
#[cfg(test)]
mod measure;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::family::Family;
use crate::instruction::ScalarOperand;
use crate::register::Register;

/// The lower half of EXEC.
pub const EXEC: ScalarOperand = ScalarOperand(126);

/// A vector register: v0 to v255, then a0 to a255.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Vector(pub u16);

impl Vector {
    /// How many there are.
    pub const COUNT: usize = 512;
    const FIRST_ACC: u16 = 256;

    /// The same register, if it is a vector.
    pub fn of(register: Register) -> Option<Self> {
        match register {
            Register::Vector(index) => Some(Self(index.into())),
            Register::Acc(index) => Some(Self(Self::FIRST_ACC + u16::from(index))),
            _ => None,
        }
    }

    /// The same register.
    pub fn register(self) -> Register {
        match self.0.checked_sub(Self::FIRST_ACC) {
            Some(index) => Register::Acc(index as u8),
            None => Register::Vector(self.0 as u8),
        }
    }
}

/// A scalar source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A register, or the first of a pair.
    Register(ScalarOperand),
    /// An integer, extended to 64 bits.
    Constant(i64),
    /// The generic address of LDS.
    SharedBase,
    /// Anything else, such as a float.
    Other,
}

impl Source {
    /// The source's 32 bits at `index`, counted from the low end.
    pub fn word(self, index: u8) -> Self {
        match self {
            Self::Register(first) => Self::Register(ScalarOperand(first.0 + index)),
            Self::Constant(value) => Self::Constant(((value >> (32 * index)) as i32).into()),
            Self::SharedBase | Self::Other => self,
        }
    }
}

/// Scalar arithmetic on two words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// The left word.
    Move,
    /// `!left`.
    Not,
    /// `left + right`.
    Add,
    /// `left - right`.
    Subtract,
    /// `left & right`.
    And,
    /// `left | right`.
    Or,
    /// `left ^ right`.
    Xor,
    /// `left & !right`.
    AndNot,
    /// `left | !right`.
    OrNot,
}

impl Arithmetic {
    /// The result.
    pub fn apply(self, left: u32, right: u32) -> u32 {
        match self {
            Self::Move => left,
            Self::Not => !left,
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::AndNot => left & !right,
            Self::OrNot => left | !right,
        }
    }
}

/// Consecutive vector registers, and their place in private memory, the same for all lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spill {
    /// The first register.
    pub first: Vector,
    /// How many registers.
    pub count: u8,
    /// The base address, in the unit of the stack pointer (see [`Family::flat_scratch`]).
    pub base: Source,
    /// Bytes of each lane's memory from the base.
    pub offset: i32,
}

/// An instruction whose result is known exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Scalar arithmetic, word by word.
    Scalar {
        /// What is computed.
        arithmetic: Arithmetic,
        /// The first register of the result.
        to: ScalarOperand,
        /// The operands.
        sources: [Source; 2],
        /// 1 or 2. Of a 64-bit sum, only the lower word is known.
        words: u8,
        /// The first register that gets the old value of EXEC, which is then the result's place.
        saves_exec: Option<ScalarOperand>,
    },
    /// A copy of the active lanes.
    Copy {
        /// The destination.
        to: Vector,
        /// The source.
        from: Vector,
    },
    /// `v_readlane_b32` of a constant lane.
    ReadLane {
        /// The destination.
        to: ScalarOperand,
        /// The source.
        from: Vector,
        /// The source's lane.
        lane: u8,
    },
    /// `v_writelane_b32` to a constant lane.
    WriteLane {
        /// The destination.
        to: Vector,
        /// The destination's lane.
        lane: u8,
        /// The source.
        from: Source,
    },
    /// A store of the active lanes.
    Store(Spill),
    /// A load of the active lanes.
    Load(Spill),
}

/// What one instruction does to registers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    /// A bit for each scalar operand that it may write.
    scalars: u128,
    /// The vector registers whose active lanes it may write.
    vectors: [Range<u16>; 2],
    /// Whether it is a vector comparison, whose masks have no lane that is off.
    pub compares: bool,
    /// The exact result, for the instructions that have one.
    pub operation: Option<Operation>,
}

impl Effect {
    /// The effect of the instruction at the start of `bytes`, in a wave of `lanes` lanes.
    ///
    /// An indexed write (`v_movreld_b32` and its kin) counts as a write to the array's first register.
    /// Vectors are those of the banks in force, and a change of banks counts as a write to them all.
    pub fn of(family: &Family, lanes: u32, bytes: &[u8]) -> Option<Self> {
        decode::effect(family, lanes, bytes)
    }

    /// The scalar operands that it may write.
    pub fn scalars(&self) -> impl Iterator<Item = ScalarOperand> + use<> {
        let mut rest = self.scalars;
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| ScalarOperand(rest.trailing_zeros() as u8));
            rest &= rest.wrapping_sub(1);
            lowest
        })
    }

    /// The vector registers that it may write.
    pub fn vectors(&self) -> impl Iterator<Item = Vector> + use<> {
        self.vectors.clone().into_iter().flatten().map(Vector)
    }

    /// Whether it may change EXEC.
    pub fn writes_exec(&self) -> bool {
        self.scalars >> EXEC.0 != 0
    }

    /// Whether it sets EXEC for the compiler's own ends, such as saving all lanes of a register.
    /// Until the next write, EXEC does not say which lanes the source program is running.
    pub fn overrides_exec(&self) -> bool {
        let Some(Operation::Scalar {
            arithmetic,
            to: EXEC,
            sources: [source, _],
            ..
        }) = self.operation
        else {
            return false;
        };
        match arithmetic {
            Arithmetic::Move => matches!(source, Source::Constant(mask) if mask != 0),
            Arithmetic::Or | Arithmetic::Xor => source == Source::Constant(-1),
            Arithmetic::Not => source == Source::Register(EXEC),
            _ => false,
        }
    }
}
