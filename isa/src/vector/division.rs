//! The steps that compilers build division and trigonometric range reduction from.
//!
//! `v_div_scale` moves the operands away from the ends of their range, a Newton
//! iteration follows, `v_div_fmas` undoes the scaling and `v_div_fixup` sets the
//! sign and the special cases.

use super::operation::{Arguments, Numerics, Operation};
use super::wide::{quaternary, ternary};
use crate::number::Type::{self, Bit, F32, F64, U32};
use crate::number::{low_bits, power_of_two};

/// The 1,201 bits of 2/π that the hardware holds, from the binary point on.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529,
    0xfc27_57d1_f534_ddc0,
    0xdb62_9599_3c43_9041,
    0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0,
    0x0649_2eea_09d1_921c,
    0xfe1d_eb1c_b129_a73e,
    0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41,
    0x3991_d639_8353_39f4,
    0x9c84_5f8b_bdf9_283b,
    0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f,
    0x6d36_7ecf_27cb_09b7,
    0x4f46_3f66_9e5f_ea2d,
    0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea,
    0x6bfb_5fb1_1f8d_5d08,
    0x5603_3046_fc7b_0000,
];

pub(super) fn operation(name: &str) -> Option<Operation> {
    let (stem, ty) = Type::split(name)?;
    let operation = match stem {
        "div_scale" => {
            Operation::flagging(&[ty; 3], Some(ty), move |v| scale(ty, v)).with(Numerics::Exact)
        }
        "div_fmas" => Operation::lanewise(&[ty, ty, ty, Bit], ty, move |v| unscale(ty, v))
            .with(Numerics::Exact),
        "div_fixup" | "div_fixup_legacy" => {
            Operation::lanewise(&[ty; 3], ty, move |v| fix_up(ty, v)).with(Numerics::Quotient)
        }
        "trig_preop" => Operation::lanewise(&[F64, U32], F64, segment_of_two_over_pi),
        _ => return None,
    };
    // Operands far from the ends of their range pass through unscaled.
    let extreme = |d: f64, n: f64| !(is_moderate(d) & is_moderate(n));
    let usual = match name {
        "div_scale_f32" => ternary(move |a: f32, d: f32, n: f32| (a, extreme(d.into(), n.into()))),
        "div_scale_f64" => ternary(move |a: f64, d, n| (a, extreme(d, n))),
        "div_fmas_f32" => quaternary(|a: f32, b, c, scaled: bool| (a.mul_add(b, c), scaled)),
        "div_fmas_f64" => quaternary(|a: f64, b, c, scaled: bool| (a.mul_add(b, c), scaled)),
        "div_fixup_f32" => ternary(move |q: f32, d: f32, n: f32| {
            (q.copysign(d * n), extreme(d.into(), n.into()) | q.is_nan())
        }),
        "div_fixup_f64" => {
            ternary(move |q: f64, d: f64, n: f64| (q.copysign(d * n), extreme(d, n) | q.is_nan()))
        }
        _ => return Some(operation),
    };
    Some(operation.usually(usual))
}

#[inline(always)]
fn is_moderate(value: f64) -> bool {
    (value.abs() > 1e-12) & (value.abs() < 1e12)
}

/// The power of two by which an operand is scaled.
fn step(ty: Type) -> f64 {
    power_of_two(if ty == F32 { 64 } else { 128 })
}

/// Scales the first source, which is one of the others. The flag says that the
/// quotient comes out scaled.
fn scale(ty: Type, [operand, denominator, numerator, _]: Arguments) -> (u64, bool) {
    let (d, n) = (ty.value(denominator), ty.value(numerator));
    if d == 0.0 || n == 0.0 {
        return (ty.encode(f64::NAN), false);
    }
    let gap = ty.exponent(numerator) - ty.exponent(denominator);
    let least_normal = power_of_two(1 - ty.bias());
    let (tiny_reciprocal, tiny_quotient) =
        (d.recip().abs() < least_normal, (n / d).abs() < least_normal);
    let only = |which: u64, factor: f64| if operand == which { factor } else { 1.0 };
    let up = step(ty);
    let (factor, scaled) = if gap >= if ty == F32 { 96 } else { 768 } {
        (only(denominator, up), true)
    } else if ty.is_denormal(denominator) {
        (up, false)
    } else if tiny_reciprocal && tiny_quotient {
        (only(denominator, up.recip()), true)
    } else if tiny_reciprocal {
        (up.recip(), false)
    } else if tiny_quotient {
        (only(numerator, up), true)
    } else if ty.exponent(numerator) <= ty.mantissa_bits() as i32 + 1 {
        (up, false)
    } else {
        (1.0, false)
    };
    (ty.encode(ty.value(operand) * factor), scaled)
}

/// A fused multiply-add that corrects the quotient `c`, and scales it back, with one rounding.
fn unscale(ty: Type, [a, b, c, scaled]: Arguments) -> u64 {
    let (a, b, c) = (ty.value(a), ty.value(b), ty.value(c));
    let factor = match scaled {
        0 => 1.0,
        _ if c.abs() >= 1.0 => step(ty),
        _ => step(ty).recip(),
    };
    let sum = a.mul_add(b, c);
    let rounded = ty.encode(sum * factor);
    // If the sum lies midway between two results, what its own rounding lost decides.
    let (below, above) = (
        ty.encode(sum.next_down() * factor),
        ty.encode(sum.next_up() * factor),
    );
    let (low, high) = (ty.value(below) / factor, ty.value(above) / factor);
    let tie = low < high && sum - low == high - sum && ty.value(rounded) / factor != sum;
    match a.mul_add(b, c - sum) {
        lost if tie && lost < 0.0 => below,
        lost if tie && lost > 0.0 => above,
        _ => rounded,
    }
}

fn fix_up(ty: Type, [quotient, denominator, numerator, _]: Arguments) -> u64 {
    let (q, d, n) = (
        ty.value(quotient),
        ty.value(denominator),
        ty.value(numerator),
    );
    if [d, n]
        .iter()
        .any(|value| *value == 0.0 || !value.is_finite())
    {
        return ty.encode(n / d);
    }
    let gap = ty.exponent(numerator) - ty.exponent(denominator);
    let magnitude = match q {
        _ if gap < -(ty.bias() + ty.mantissa_bits() as i32) => 0.0,
        _ if q.is_nan() => f64::INFINITY,
        _ => q.abs(),
    };
    ty.encode(magnitude) | (denominator ^ numerator) & ty.sign()
}

/// 53 bits of 2/π, from where they matter to the fraction of its product with `angle`.
fn segment_of_two_over_pi([angle, segment, ..]: Arguments) -> u64 {
    const DIGITS: i32 = 53;
    let exponent = F64.exponent(angle);
    let skipped = (segment % 32) as i32 * DIGITS + (exponent - 1077).max(0);
    let word = |index: i32| u128::from(TWO_OVER_PI.get(index as usize).copied().unwrap_or(0));
    let window = word(skipped / 64) << 64 | word(skipped / 64 + 1);
    let digits = (window >> (128 - DIGITS - skipped % 64)) as u64 & low_bits(DIGITS as u32);
    let against_underflow = if exponent >= 1968 { 128 } else { 0 };
    libm::ldexp(digits as f64, against_underflow - DIGITS - skipped).to_bits()
}
