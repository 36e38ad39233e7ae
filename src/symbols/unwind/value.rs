//! What the analysis knows of one 32-bit scalar, in terms of the function's entry.

use wavestub_arch::effect::{Arithmetic, EXEC};
use wavestub_arch::instruction::ScalarOperand;

use super::abi::STACK_POINTER;

/// An address from which stack addresses count, in the stack pointer's unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    /// The stack pointer on entry.
    Entry,
    /// The same, rounded up to a multiple of 2 to this power.
    Aligned(u8),
}

impl Base {
    /// The address, given the stack pointer on entry.
    pub fn address(self, entry: u32) -> Option<u32> {
        match self {
            Self::Entry => Some(entry),
            Self::Aligned(power) => entry.checked_next_multiple_of(1 << power),
        }
    }
}

/// A scalar's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Constant(u32),
    /// What this register held on entry.
    Entry(ScalarOperand),
    /// A distance from a base in the stack.
    Stack(Base, i32),
    /// The low half of the address that the object's ELF gives as this.
    Code(u32),
    /// A mask of the lanes that were off on entry.
    EntryInactive,
    /// A mask of the lanes that were off on entry, and perhaps of others.
    Inactive,
}

impl Value {
    /// What a register holds on entry.
    pub fn on_entry(scalar: ScalarOperand) -> Self {
        if scalar == STACK_POINTER {
            Self::Stack(Base::Entry, 0)
        } else {
            Self::Entry(scalar)
        }
    }

    /// The result of scalar arithmetic.
    pub fn compute(arithmetic: Arithmetic, left: Self, right: Self) -> Self {
        use Arithmetic::{Add, And, Move, Or, Subtract};
        use Value::{Code, Constant, Stack};
        match (arithmetic, left, right) {
            (Move, value, _) => value,
            (_, Constant(left), Constant(right)) => Constant(arithmetic.apply(left, right)),
            (Add | And | Or, Constant(_), _) => Self::compute(arithmetic, right, left),
            (Or, _, Constant(u32::MAX)) => Constant(u32::MAX),
            (Add | Subtract, Code(address), Constant(by)) => Code(arithmetic.apply(address, by)),
            (Add | Subtract, Stack(base, offset), Constant(by)) => {
                Stack(base, arithmetic.apply(offset as u32, by) as i32)
            }
            // A realigned frame adds the alignment less one byte of each lane, and rounds down.
            (And, Stack(Base::Entry, offset), Constant(mask))
                if mask.wrapping_neg().is_power_of_two()
                    && matches!(mask.wrapping_neg().wrapping_sub(offset as u32), 1 | 32 | 64) =>
            {
                Stack(Base::Aligned(mask.trailing_zeros() as u8), 0)
            }
            _ => Self::Unknown,
        }
    }

    /// The complement of a value of EXEC.
    pub fn inverted_exec(self) -> Self {
        match self {
            Self::Constant(mask) => Self::Constant(!mask),
            Self::Entry(scalar) if scalar.0 >= EXEC.0 => Self::EntryInactive,
            Self::EntryInactive | Self::Inactive => Self::Unknown,
            _ => Self::Inactive,
        }
    }
}
