//! CDNA's 8-bit floats, and the conversions to and from them.

use super::fields::Fields;
use super::operands::{Part, Rest};
use super::operation::{Numerics, Operation};
use crate::Family;
use crate::encoded::Encoded;
use crate::number::{Type, field, power_of_two};

const SIGN: u8 = 0x80;

/// `fp8` has three bits of mantissa, and `bf8` two.
#[derive(Clone, Copy)]
pub(super) struct Float8 {
    mantissa: i32,
    /// gfx942's kind has no infinity and no negative zero, whose bits are its one NaN. Later GPUs
    /// have the Open Compute Project's kind.
    fnuz: bool,
}

impl Float8 {
    pub fn named(name: &str, family: Family) -> Option<Self> {
        let mantissa = match name {
            "fp8" => 3,
            "bf8" => 2,
            _ => return None,
        };
        let fnuz = family == Family::Gfx942;
        (family.generation() == 9).then_some(Self { mantissa, fnuz })
    }

    fn bias(self) -> i32 {
        (1 << (6 - self.mantissa)) - 1 + i32::from(self.fnuz)
    }

    /// The bits of the greatest finite number.
    fn greatest(self) -> u8 {
        match (self.fnuz, self.mantissa) {
            (true, _) => 0x7f,
            (false, 3) => 0x7e,
            (false, _) => 0x7b,
        }
    }

    pub fn value(self, raw: u8) -> f64 {
        let digits = i32::from(raw) & ((1 << self.mantissa) - 1);
        let exponent = i32::from(raw & !SIGN) >> self.mantissa;
        let magnitude = match raw & !SIGN {
            0 if self.fnuz && raw == SIGN => f64::NAN,
            0x7c if self.greatest() == 0x7b => f64::INFINITY,
            bits if bits > self.greatest() => f64::NAN,
            _ => {
                let digits = digits | i32::from(exponent != 0) << self.mantissa;
                f64::from(digits) * power_of_two(exponent.max(1) - self.bias() - self.mantissa)
            }
        };
        magnitude.copysign(if raw & SIGN == 0 { 1.0 } else { -1.0 })
    }

    /// `round` works on the mantissa. Too large a number gives infinity, or else NaN.
    fn encode(self, value: f64, round: impl Fn(f64) -> f64) -> u64 {
        let exponent =
            (Type::F64.exponent(value.to_bits()) - Type::F64.bias()).clamp(1 - self.bias(), 32);
        let digits = round(value.abs() * power_of_two(self.mantissa - exponent)).min(256.0) as i32;
        let bits = ((exponent + self.bias() - 1) << self.mantissa) + digits;
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        u64::from(
            match u8::try_from(bits)
                .ok()
                .filter(|bits| *bits <= self.greatest())
            {
                Some(0) if self.fnuz => 0,
                Some(bits) => sign | bits,
                None if self.fnuz => SIGN,
                None if value.is_nan() => sign | 0x7f,
                None => sign | (self.greatest() + 1),
            },
        )
    }
}

/// The conversion of this name. It tells `fields` where a byte of result goes.
pub(super) fn conversion(encoded: &Encoded, name: &str, fields: &mut Fields) -> Option<Operation> {
    let format = |name| Float8::named(name, encoded.family);
    let widen = |from: Float8, raw: u64| Type::F32.encode(from.value(raw as u8));
    let parts: Vec<_> = name.strip_prefix("cvt_")?.split('_').collect();
    let operation = match parts[..] {
        ["f32", from] => {
            let from = format(from)?;
            Operation::lanewise(&[Type::U32], Type::F32, move |[a, ..]| widen(from, a))
        }
        ["pk", "f32", from] => {
            let from = format(from)?;
            Operation::lanewise(&[Type::U32], Type::U64, move |[a, ..]| {
                widen(from, a) | widen(from, a >> 8) << 32
            })
        }
        ["pk", to, "f32"] => {
            let to = format(to)?;
            let narrow = move |raw| to.encode(Type::F32.value(raw), f64::round_ties_even);
            Operation::lanewise(&[Type::F32; 2], Type::U16, move |[a, b, ..]| {
                narrow(a) | narrow(b) << 8
            })
        }
        // Stochastic rounding adds the second source, as a fraction, below the last bit that stays.
        ["sr", to, "f32"] => {
            let to = format(to)?;
            let shift = 8 * field(encoded.words[0], 14, 13);
            fields.destination_part = Some((Part { shift, bits: 8 }, Rest::Preserve));
            Operation::lanewise(&[Type::F32, Type::U32], Type::U32, move |[a, b, ..]| {
                let fraction = b as f64 * power_of_two(-32);
                to.encode(Type::F32.value(a), |digits| (digits + fraction).floor())
            })
        }
        _ => return None,
    };
    Some(operation.with(Numerics::Exact))
}
