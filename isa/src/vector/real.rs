//! Float operations and conversions, each written once for every precision.
//!
//! They compute in double precision and then round, which gives a correctly rounded
//! sum, product or root in the narrower formats.

use std::f64::consts::TAU;

use super::operation::{Numerics, Operation};
use crate::number::Type::{self, Bf16, F16, F16x2, F32, I16, I32, U16, U32};

/// The relations between two numbers for which a comparison is true.
#[derive(Clone, Copy)]
pub(super) struct Relations {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Relations {
    pub fn named(predicate: &str) -> Option<Self> {
        /// A predicate's position has a bit for each relation, as its opcode does.
        const PREDICATES: [&str; 16] = [
            "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq",
            "nlt", "tru",
        ];
        let predicate = match predicate {
            "ne" => "lg",
            "t" => "tru",
            other => other,
        };
        let position = PREDICATES.iter().position(|&known| known == predicate)?;
        let [less, equal, greater, unordered] = [1, 2, 4, 8].map(|bit| position & bit != 0);
        Some(Self {
            less,
            equal,
            greater,
            unordered,
        })
    }

    #[inline(always)]
    pub fn between<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        let unordered = !(less | equal | greater);
        less & self.less | equal & self.equal | greater & self.greater | unordered & self.unordered
    }
}

pub(super) fn comparison(ty: Type, holds: Relations) -> Operation {
    Operation::flagging(&[ty, ty], None, move |[a, b, ..]| {
        (0, holds.between(ty.value(a), ty.value(b)))
    })
}

/// The bit of `v_cmp_class`'s mask that stands for a value.
fn class(ty: Type, raw: u64) -> u32 {
    let value = ty.value(raw);
    if value.is_nan() {
        return (raw >> (ty.mantissa_bits() - 1) & 1) as u32;
    }
    let rank = match value {
        _ if value.is_infinite() => 3,
        _ if ty.is_denormal(raw) => 1,
        0.0 => 0,
        _ => 2,
    };
    if raw & ty.sign() == 0 {
        6 + rank
    } else {
        5 - rank
    }
}

/// An operation on numbers, whatever their types.
fn numeric(sources: &[Type], result: Type, compute: fn([f64; 3]) -> f64) -> Operation {
    let types: [Type; 3] = std::array::from_fn(|index| sources.get(index).copied().unwrap_or(U32));
    Operation::lanewise(sources, result, move |raw| {
        result.encode(compute(std::array::from_fn(|index| {
            types[index].value(raw[index])
        })))
    })
}

/// An operation that converts two sources and packs the results into one word.
fn packing(source: Type, convert: fn(f64) -> u64) -> Operation {
    Operation::lanewise(&[source; 2], U32, move |[low, high, ..]| {
        convert(source.value(low)) & 0xffff | convert(source.value(high)) << 16
    })
}

/// The sum of the products of both halves of two words, and a third source.
fn dot(element: Type, result: Type) -> Operation {
    let pair = if element == F16 { F16x2 } else { U32 };
    Operation::lanewise(&[pair, pair, result], result, move |[a, b, sum, _]| {
        let product = |shift: u32| element.value(a >> shift) * element.value(b >> shift);
        result.encode(product(0) + product(16) + result.value(sum))
    })
}

/// The lesser number, with -0 below +0. A NaN counts as missing.
#[inline(always)]
pub(crate) fn min(a: f64, b: f64) -> f64 {
    if a == b {
        f64::from_bits(a.to_bits() | b.to_bits())
    } else {
        a.min(b)
    }
}

/// The greater number, with +0 above -0. A NaN counts as missing.
#[inline(always)]
pub(crate) fn max(a: f64, b: f64) -> f64 {
    -min(-a, -b)
}

fn minimum(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() {
        f64::NAN
    } else {
        min(a, b)
    }
}

fn maximum(a: f64, b: f64) -> f64 {
    -minimum(-a, -b)
}

fn median([a, b, c]: [f64; 3]) -> f64 {
    if a.is_nan() || b.is_nan() || c.is_nan() {
        min(min(a, b), c)
    } else {
        max(min(a, b), min(max(a, b), c))
    }
}

/// Direct3D 9's product, in which zero times anything is zero.
fn legacy_product(a: f64, b: f64) -> f64 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
}

/// The sine of an angle in whole turns, exact at the multiples of a quarter.
pub(super) fn sine(turns: f64) -> f64 {
    let reduced = turns - turns.round();
    let folded = if reduced.abs() > 0.25 {
        0.5f64.copysign(reduced) - reduced
    } else {
        reduced
    };
    if turns == 0.0 {
        turns
    } else {
        (folded * TAU).sin()
    }
}

fn normalise(value: f64, least: f64, scale: f64) -> u64 {
    (value.clamp(least, 1.0) * scale).round_ties_even() as i64 as u64
}

fn signed_norm(value: f64) -> u64 {
    normalise(value, -1.0, i16::MAX.into())
}

fn unsigned_norm(value: f64) -> u64 {
    normalise(value, 0.0, u16::MAX.into())
}

/// Rounds to half precision toward zero, so that only an infinity stays infinite.
fn half_toward_zero(value: f64) -> u64 {
    const GREATEST: f64 = 65504.0;
    F16.narrow(
        if value.is_finite() {
            value.clamp(-GREATEST, GREATEST)
        } else {
            value
        },
        f64::trunc,
    )
}

pub(super) fn operation(name: &str) -> Option<Operation> {
    Some(match name {
        "cvt_rpi_i32_f32" | "cvt_nearest_i32_f32" => {
            numeric(&[F32], I32, |[a, ..]| (a + 0.5).floor())
        }
        "cvt_flr_i32_f32" | "cvt_floor_i32_f32" => numeric(&[F32], I32, |[a, ..]| a.floor()),
        "cvt_off_f32_i4" => numeric(&[U32], F32, |[a, ..]| {
            f64::from((a as u32 as i8) << 4 >> 4) / 16.0
        }),
        "cvt_f32_ubyte1" | "cvt_f32_ubyte2" | "cvt_f32_ubyte3" => {
            let byte: u32 = name["cvt_f32_ubyte".len()..].parse().ok()?;
            Operation::lanewise(&[U32], F32, move |[a, ..]| {
                F32.encode((a >> (8 * byte) & 0xff) as f64)
            })
        }
        "cvt_pk_u8_f32" => Operation::lanewise(&[F32, U32, U32], U32, |[a, byte, word, _]| {
            let shift = 8 * (byte % 4);
            word & !(0xff << shift) | u64::from(F32.value(a).round_ties_even() as u8) << shift
        }),
        "cvt_pkrtz_f16_f32" | "cvt_pk_rtz_f16_f32" => packing(F32, half_toward_zero),
        "cvt_pk_f16_f32" => packing(F32, |value| F16.encode(value)),
        "cvt_pk_bf16_f32" => packing(F32, |value| Bf16.encode(value)),
        "cvt_pk_i16_f32" => packing(F32, |value| I16.encode(value)),
        "cvt_pk_u16_f32" => packing(F32, |value| U16.encode(value)),
        "cvt_pk_i16_i32" => packing(I32, |value| I16.encode(value)),
        "cvt_pk_u16_u32" => packing(U32, |value| U16.encode(value)),
        "cvt_pknorm_i16_f32" | "cvt_pk_norm_i16_f32" => packing(F32, signed_norm),
        "cvt_pknorm_u16_f32" | "cvt_pk_norm_u16_f32" => packing(F32, unsigned_norm),
        "cvt_pknorm_i16_f16" | "cvt_pk_norm_i16_f16" => packing(F16, signed_norm),
        "cvt_pknorm_u16_f16" | "cvt_pk_norm_u16_f16" => packing(F16, unsigned_norm),
        "cvt_norm_i16_f16" => Operation::lanewise(&[F16], I16, |[a, ..]| signed_norm(F16.value(a))),
        "cvt_norm_u16_f16" => {
            Operation::lanewise(&[F16], U16, |[a, ..]| unsigned_norm(F16.value(a)))
        }
        "pack_b32_f16" => Operation::lanewise(&[F16; 2], U32, |[low, high, ..]| low | high << 16)
            .with(Numerics::Exact),
        "fma_mixlo_f16" | "fma_mixhi_f16" | "mad_mixlo_f16" | "mad_mixhi_f16" => {
            numeric(&[F32; 3], F16, |[a, b, c]| {
                (a as f32).mul_add(b as f32, c as f32).into()
            })
        }
        "dot2_f32_f16" => dot(F16, F32),
        "dot2_f32_bf16" => dot(Bf16, F32),
        "dot2_f16_f16" => dot(F16, F16),
        "dot2_bf16_bf16" => dot(Bf16, Bf16),
        _ => {
            let (stem, ty) = Type::split(name)?;
            return match Type::split(stem) {
                Some(("cvt", result)) => Some(numeric(&[ty], result, |[a, ..]| a)),
                Some(("frexp_exp", result)) => Some(numeric(&[ty], result, |[a, ..]| {
                    if a.is_finite() {
                        libm::frexp(a).1.into()
                    } else {
                        0.0
                    }
                })),
                _ if ty.is_float() => of_one_type(stem, ty),
                _ => None,
            };
        }
    })
}

/// The operations whose mnemonic ends with the one float type that they work in.
fn of_one_type(stem: &str, ty: Type) -> Option<Operation> {
    let takes = |count, compute| numeric(&[ty; 3][..count], ty, compute);
    Some(match stem {
        "sub" => takes(2, |[a, b, _]| a - b),
        "subrev" => takes(2, |[a, b, _]| b - a),

        "mul_legacy" | "mul_dx9_zero" => takes(2, |[a, b, _]| legacy_product(a, b)),
        "fma_legacy" | "fma_dx9_zero" if ty == F32 => {
            takes(3, |[a, b, c]| legacy_product(a, b) + c)
        }
        "fma_legacy" => takes(3, |[a, b, c]| a.mul_add(b, c)),
        "mad" | "mad_legacy" => {
            // It rounds twice, and flushes denormals whatever MODE says.
            let legacy = stem == "mad_legacy" && ty == F32;
            Operation::lanewise(&[ty; 3], ty, move |[a, b, c, _]| {
                let [a, b, c] = [a, b, c].map(|raw| ty.value(ty.flush(raw)));
                let product =
                    ty.flush(ty.encode(if legacy { legacy_product(a, b) } else { a * b }));
                ty.flush(ty.encode(ty.value(product) + c))
            })
        }

        "min" => takes(2, |[a, b, _]| min(a, b)),
        "max" => takes(2, |[a, b, _]| max(a, b)),
        "min3" => takes(3, |[a, b, c]| min(min(a, b), c)),
        "max3" => takes(3, |[a, b, c]| max(max(a, b), c)),
        "minmax" => takes(3, |[a, b, c]| max(min(a, b), c)),
        "maxmin" => takes(3, |[a, b, c]| min(max(a, b), c)),
        "med3" => takes(3, median),
        "minimum" => takes(2, |[a, b, _]| minimum(a, b)),
        "maximum" => takes(2, |[a, b, _]| maximum(a, b)),
        "minimum3" => takes(3, |[a, b, c]| minimum(minimum(a, b), c)),
        "maximum3" => takes(3, |[a, b, c]| maximum(maximum(a, b), c)),
        "minimummaximum" => takes(3, |[a, b, c]| maximum(minimum(a, b), c)),
        "maximumminimum" => takes(3, |[a, b, c]| minimum(maximum(a, b), c)),

        "trunc" => takes(1, |[a, ..]| a.trunc()),
        "ceil" => takes(1, |[a, ..]| a.ceil()),
        "floor" => takes(1, |[a, ..]| a.floor()),
        "rndne" => takes(1, |[a, ..]| a.round_ties_even()),
        "fract" => Operation::lanewise(&[ty], ty, move |[raw, ..]| {
            let fraction = ty.encode(ty.value(raw) - ty.value(raw).floor());
            fraction - u64::from(ty.value(fraction) == 1.0)
        }),
        "frexp_mant" => takes(1, |[a, ..]| libm::frexp(a).0),
        "ldexp" => numeric(&[ty, if ty == F16 { I16 } else { I32 }], ty, |[a, b, _]| {
            libm::ldexp(a, b as i32)
        }),

        "rcp" => takes(1, |[a, ..]| a.recip()).with(Numerics::Pole),
        "rsq" => takes(1, |[a, ..]| a.sqrt().recip()).with(Numerics::Pole),
        "sqrt" => takes(1, |[a, ..]| a.sqrt()),
        "exp" | "exp_legacy" => takes(1, |[a, ..]| a.exp2()),
        "log" | "log_legacy" => takes(1, |[a, ..]| a.log2()).with(Numerics::Pole),
        "sin" => takes(1, |[a, ..]| sine(a)),
        "cos" => takes(1, |[a, ..]| sine(a.fract() + 0.25)),

        "cmp_class" | "cmpx_class" => {
            let mask = if ty == F16 { U16 } else { U32 };
            let test = move |[raw, mask, ..]: [u64; 4]| (0, mask >> class(ty, raw) & 1 != 0);
            Operation::flagging(&[ty, mask], None, test).with(Numerics::Exact)
        }
        _ => return None,
    })
}
