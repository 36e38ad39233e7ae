//! The integers on an expression's stack, and their arithmetic.

use gimli::DwOp;

use super::ExpressionError;
use crate::symbols::dwarf::BaseType;

/// How a number's bits are to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// 64 bits.
    Generic,
    /// Computed from a 32-bit register. LLVM writes 32-bit arithmetic as if the stack were that
    /// wide, so the upper half may mean nothing.
    Word,
    /// Converted to a base type.
    Typed { bits: u32, signed: bool },
}

/// An integer on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    pub value: u64,
    pub kind: Kind,
}

fn extend(value: u64, bits: u32, signed: bool) -> u64 {
    let spare = 64 - bits;
    if signed {
        ((value << spare) as i64 >> spare) as u64
    } else {
        value << spare >> spare
    }
}

impl Number {
    /// A number of the generic type.
    pub fn generic(value: u64) -> Self {
        Self::new(value, Kind::Generic)
    }

    /// `value`, cut to the width of `kind` if that is a base type.
    pub fn new(value: u64, kind: Kind) -> Self {
        let value = match kind {
            Kind::Typed { bits, signed } => extend(value, bits, signed),
            Kind::Generic | Kind::Word => value,
        };
        Self { value, kind }
    }

    /// `DW_OP_convert`, between integer types.
    pub fn convert(self, ty: Option<BaseType>) -> Result<Self, ExpressionError> {
        let Some(BaseType { bits, encoding }) = ty else {
            return Ok(Self::generic(self.value));
        };
        if !(1..=64).contains(&bits) || encoding == gimli::DW_ATE_float {
            return Err(ExpressionError::Unsupported(gimli::DW_OP_convert));
        }
        let signed = matches!(encoding, gimli::DW_ATE_signed | gimli::DW_ATE_signed_char);
        Ok(Self::new(self.value, Kind::Typed { bits, signed }))
    }

    /// The value widened to 64 bits, for an operation that looks at the upper ones.
    fn widened(self, signed: bool) -> u64 {
        match self.kind {
            Kind::Generic => self.value,
            Kind::Word => extend(self.value, 32, signed),
            Kind::Typed { bits, .. } => extend(self.value, bits, signed),
        }
    }

    /// `DW_OP_abs`, `DW_OP_neg` or `DW_OP_not`.
    pub fn unary(self, op: DwOp) -> Self {
        let value = match op {
            gimli::DW_OP_abs => (self.widened(true) as i64).unsigned_abs(),
            gimli::DW_OP_neg => self.value.wrapping_neg(),
            _ => !self.value,
        };
        Self::new(value, self.kind)
    }

    /// An operation on the two numbers at the top of the stack, of which `right` is the upper.
    pub fn binary(self, op: DwOp, right: Self) -> Result<Self, ExpressionError> {
        let (a, b) = (self.value, right.value);
        let (signed_a, signed_b) = (self.widened(true) as i64, right.widened(true) as i64);
        let shift = u32::try_from(b).unwrap_or(u32::MAX);
        let mut kind = match (self.kind, right.kind) {
            (Kind::Generic, kind) | (Kind::Word, kind @ Kind::Typed { .. }) | (kind, _) => kind,
        };
        if matches!(op, gimli::DW_OP_shl | gimli::DW_OP_shr | gimli::DW_OP_shra)
            && self.kind != Kind::Generic
        {
            kind = self.kind;
        }
        let value = match op {
            gimli::DW_OP_and => a & b,
            gimli::DW_OP_or => a | b,
            gimli::DW_OP_xor => a ^ b,
            gimli::DW_OP_plus => a.wrapping_add(b),
            gimli::DW_OP_minus => a.wrapping_sub(b),
            gimli::DW_OP_mul => a.wrapping_mul(b),
            gimli::DW_OP_shl => a.checked_shl(shift).unwrap_or(0),
            gimli::DW_OP_shr => self.widened(false).checked_shr(shift).unwrap_or(0),
            gimli::DW_OP_shra => (signed_a >> shift.min(63)) as u64,
            gimli::DW_OP_div | gimli::DW_OP_mod if signed_b == 0 => {
                return Err(ExpressionError::DivisionByZero);
            }
            gimli::DW_OP_div => signed_a.wrapping_div(signed_b) as u64,
            gimli::DW_OP_mod => signed_a.wrapping_rem(signed_b) as u64,
            _ => return self.compare(op, right, kind),
        };
        Ok(Self::new(value, kind))
    }

    fn compare(self, op: DwOp, right: Self, kind: Kind) -> Result<Self, ExpressionError> {
        let signed = |number: Self| Self { kind, ..number }.widened(true) as i64;
        let (a, b) = (signed(self), signed(right));
        let holds = match op {
            gimli::DW_OP_eq => a == b,
            gimli::DW_OP_ne => a != b,
            // LLVM writes signed and unsigned comparisons alike, and here they differ.
            _ if (a < 0) != (b < 0) => return Err(ExpressionError::Ambiguous),
            gimli::DW_OP_lt => a < b,
            gimli::DW_OP_le => a <= b,
            gimli::DW_OP_gt => a > b,
            _ => a >= b,
        };
        Ok(Self::generic(holds.into()))
    }
}
