//! The types of operands, and how their bits stand for numbers.

/// The type of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
    /// Two halves in one word.
    F16x2,
    /// The lane's bit of a scalar mask.
    Bit,
    /// The lane's own number, which no instruction field names.
    LaneIndex,
}

impl Type {
    /// The type that a part of a mnemonic names. Untyped bits count as unsigned.
    pub fn named(suffix: &str) -> Option<Self> {
        Some(match suffix {
            "u16" | "b16" => Self::U16,
            "i16" => Self::I16,
            "u32" | "b32" => Self::U32,
            "i32" => Self::I32,
            "u64" | "b64" => Self::U64,
            "i64" => Self::I64,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => return None,
        })
    }

    /// Splits a mnemonic into its stem and the type that ends it.
    pub fn split(name: &str) -> Option<(&str, Self)> {
        let (stem, suffix) = name.rsplit_once('_')?;
        Some((stem, Self::named(suffix)?))
    }

    pub const fn bits(self) -> u32 {
        match self {
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 16,
            Self::U64 | Self::I64 | Self::F64 => 64,
            _ => 32,
        }
    }

    pub const fn is_wide(self) -> bool {
        self.bits() == 64
    }

    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I16 | Self::I32 | Self::I64)
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Drops the bits beyond the type's, and extends the sign of a signed integer.
    pub const fn extend(self, raw: u64) -> u64 {
        let spare = 64 - self.bits();
        if self.is_signed() {
            ((raw << spare) as i64 >> spare) as u64
        } else {
            raw << spare >> spare
        }
    }

    /// The number that the bits stand for.
    pub fn value(self, raw: u64) -> f64 {
        match self {
            Self::F16 => half_value(raw as u16),
            Self::Bf16 => f32::from_bits((raw as u32) << 16).into(),
            Self::F32 => f32::from_bits(raw as u32).into(),
            Self::F64 => f64::from_bits(raw),
            _ if self.is_signed() => self.extend(raw) as i64 as f64,
            _ => self.extend(raw) as f64,
        }
    }

    /// The bits of the nearest float, or of the truncated and saturated integer.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Self::F16 | Self::Bf16 => self.narrow(value, f64::round_ties_even),
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
            _ => self.saturate(value as i128),
        }
    }

    /// The bits of the integer of this type that is nearest to `value`.
    pub fn saturate(self, value: i128) -> u64 {
        let range = 1i128 << self.bits();
        let least = if self.is_signed() { -range / 2 } else { 0 };
        value.clamp(least, least + range - 1) as u64
    }

    /// The number of stored mantissa bits of a float.
    pub const fn mantissa_bits(self) -> u32 {
        match self {
            Self::Bf16 => 7,
            Self::F16 => 10,
            Self::F32 => 23,
            _ => 52,
        }
    }

    /// The exponent bias of a float.
    pub const fn bias(self) -> i32 {
        (1 << (self.bits() - self.mantissa_bits() - 2)) - 1
    }

    /// The biased exponent of a float.
    pub const fn exponent(self, raw: u64) -> i32 {
        (raw >> self.mantissa_bits()) as i32 & (2 * self.bias() + 1)
    }

    /// The sign bit of a float.
    pub const fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub const fn is_denormal(self, raw: u64) -> bool {
        self.is_float() && self.exponent(raw) == 0 && raw & (self.sign() - 1) != 0
    }

    /// Turns a denormal into a zero of its sign.
    pub const fn flush(self, raw: u64) -> u64 {
        if self.is_denormal(raw) {
            raw & self.sign()
        } else {
            raw
        }
    }

    /// Encodes a 16-bit float with one rounding, which `round` does on the mantissa.
    pub fn narrow(self, value: f64, round: fn(f64) -> f64) -> u64 {
        let (mantissa, bias) = (self.mantissa_bits(), self.bias());
        let sign = if value.is_sign_negative() {
            self.sign()
        } else {
            0
        };
        let infinity = (2 * bias as u64 + 1) << mantissa;
        if !value.is_finite() {
            return sign | infinity | u64::from(value.is_nan()) << (mantissa - 1);
        }
        let exponent = (Self::F64.exponent(value.to_bits()) - Self::F64.bias()).max(1 - bias);
        // The hidden bit, and any carry out of the rounding, add to the exponent field.
        let digits = round(value.abs() * power_of_two(mantissa as i32 - exponent)) as u64;
        sign | ((((exponent + bias - 1) as u64) << mantissa) + digits).min(infinity)
    }
}

fn half_value(raw: u16) -> f64 {
    let mantissa = f64::from(raw & 0x3ff);
    let magnitude = match Type::F16.exponent(raw.into()) {
        0 => mantissa * power_of_two(-24),
        31 if mantissa == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        exponent => (mantissa + 1024.0) * power_of_two(exponent - 25),
    };
    if raw >> 15 == 0 {
        magnitude
    } else {
        -magnitude
    }
}

/// Two to the power of `exponent`, which must give a normal double.
pub(crate) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + Type::F64.bias()) as u64) << 52)
}

/// The bits `high` down to `low` of a word.
pub(crate) const fn field(word: u32, high: u32, low: u32) -> u32 {
    word << (31 - high) >> (31 - high + low)
}

/// The bits `high` down to `low` of a word, as a signed number.
pub(crate) const fn signed_field(word: u32, high: u32, low: u32) -> i32 {
    (word << (31 - high)) as i32 >> (31 - high + low)
}

/// One bit of a word.
pub(crate) const fn bit(word: u32, index: u32) -> bool {
    word >> index & 1 != 0
}

/// A mask of the `count` lowest bits.
pub(crate) const fn low_bits(count: u32) -> u64 {
    if count >= 64 {
        u64::MAX
    } else {
        (1 << count) - 1
    }
}

/// The numbers of the lanes in a mask, in ascending order.
pub fn lanes_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 64)?;
        mask &= mask - 1;
        Some(lane)
    })
}

#[cfg(test)]
mod tests {
    use super::Type::{Bf16, F16};

    #[test]
    fn every_16_bit_float_survives_a_round_trip() {
        for ty in [F16, Bf16] {
            for raw in (0..=0xffff).filter(|&raw| !ty.value(raw).is_nan()) {
                assert_eq!(ty.encode(ty.value(raw)), raw, "{ty:?} {raw:#x}");
            }
        }
    }

    #[test]
    fn a_value_between_two_halves_goes_to_the_nearer_and_a_tie_to_the_even() {
        for below in 0..0x7bff {
            let middle = F16.value(below).midpoint(F16.value(below + 1));
            assert_eq!(F16.encode(middle.next_down()), below);
            assert_eq!(F16.encode(middle), below + below % 2);
            assert_eq!(F16.encode(middle.next_up()), below + 1);
        }
        assert_eq!(F16.encode(65519.9), 0x7bff);
        assert_eq!(F16.encode(65520.0), 0x7c00);
    }
}
