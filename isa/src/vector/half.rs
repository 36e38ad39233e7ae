//! Half precision for the wide operations: conversions without branches or tables.

/// A half-precision number, held in single precision.
///
/// That has digits enough for a sum or a product to be rounded twice without harm.
#[derive(Clone, Copy)]
pub(super) struct Half(pub f32);

/// How many more mantissa bits single precision has.
const EXTRA_BITS: u32 = 13;
/// 2^112, the ratio between the two exponent biases.
const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
const SIGN: u32 = 0x8000;
const INFINITY: u32 = 0x7c00;
const NAN: u32 = 0x7e00;
const LEAST_NORMAL: f32 = 1.0 / 16384.0;

impl Half {
    #[inline(always)]
    pub fn from_bits(raw: u64) -> Self {
        let (sign, magnitude) = (raw as u32 & SIGN, raw as u32 & (SIGN - 1));
        let shifted = magnitude << EXTRA_BITS;
        let bits = match magnitude {
            INFINITY.. => shifted | f32::INFINITY.to_bits(),
            0x400.. => shifted + REBIAS.to_bits() - 1f32.to_bits(),
            _ => (magnitude as i32 as f32 * (LEAST_NORMAL / 1024.0)).to_bits(),
        };
        Self(f32::from_bits(sign << 16 | bits))
    }

    /// Rounds to nearest, with ties to even.
    #[inline(always)]
    pub fn to_bits(self) -> u32 {
        let magnitude = self.0.abs();
        let rebiased = magnitude
            .to_bits()
            .wrapping_sub(REBIAS.to_bits() - 1f32.to_bits());
        let nudge = (1 << (EXTRA_BITS - 1)) - 1 + (rebiased >> EXTRA_BITS & 1);
        let bits = match magnitude {
            _ if magnitude.is_nan() => NAN,
            // The last place of one half is the least denormal, so the addition rounds.
            ..LEAST_NORMAL => (magnitude + 0.5).to_bits() - 0.5f32.to_bits(),
            _ => (rebiased.wrapping_add(nudge) >> EXTRA_BITS).min(INFINITY),
        };
        self.0.to_bits() >> 16 & SIGN | bits
    }

    /// A fused multiply-add. An inexact sum is first rounded to odd, which keeps it off a tie.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        let exact = f64::from(self.0).mul_add(factor.0.into(), addend.0.into());
        let nearest = exact as f32;
        let (over, under) = (
            f64::from(nearest).abs() > exact.abs(),
            f64::from(nearest).abs() < exact.abs(),
        );
        Self(f32::from_bits(
            (nearest.to_bits() - u32::from(over)) | u32::from(over | under),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::Half;
    use crate::number::Type::F16;

    #[test]
    fn conversions_and_fused_sums_match_the_plain_definition() {
        let mut random = fastrand::Rng::with_seed(1);
        for a in (0..=0xffff).filter(|&raw| !F16.value(raw).is_nan()) {
            assert_eq!(
                f64::from(Half::from_bits(a).0).to_bits(),
                F16.value(a).to_bits()
            );
            let near = f32::from_bits(Half::from_bits(a).0.to_bits() + 0x800 * random.u32(..4));
            let (b, c) = (random.u64(..0x7c00), random.u64(..0x7c00) | a & 0x8000);
            let fused = Half::from_bits(a).mul_add(Half::from_bits(b), Half::from_bits(c));
            let exact = F16.value(a).mul_add(F16.value(b), F16.value(c));
            for (half, value) in [(Half(near), near.into()), (fused, exact)] {
                assert_eq!(
                    u64::from(half.to_bits()) & 0x7fff,
                    F16.encode(value) & 0x7fff,
                    "{a:#x}"
                );
            }
        }
    }
}
