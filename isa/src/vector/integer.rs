//! The less frequent integer operations, each written once for every width and sign.

use super::operation::{Arguments, Operation};
use crate::number::Type::{self, Bit, I16, I32, U16, U32};
use crate::number::low_bits;

/// An exact computation, whose result is then wrapped or saturated.
type Exact = fn([i64; 3]) -> i64;

/// The operations for which the clamp bit means saturation.
fn arithmetic(name: &str) -> Option<(Vec<Type>, Type, Exact)> {
    let multiply_add: Exact = |[a, b, c]| a * b + c;
    let words = |ty, compute: Exact| Some((vec![U32, U32, ty], ty, compute));
    match name {
        "mad_u32_u16" => return Some((vec![U16, U16, U32], U32, multiply_add)),
        "mad_i32_i16" => return Some((vec![I16, I16, I32], I32, multiply_add)),
        "dot2_u32_u16" => return words(U32, |v| dot(v, 16, [false, false])),
        "dot2_i32_i16" => return words(I32, |v| dot(v, 16, [true, true])),
        "dot4_u32_u8" => return words(U32, |v| dot(v, 8, [false, false])),
        "dot8_u32_u4" => return words(U32, |v| dot(v, 4, [false, false])),
        "dot4_i32_i8" => return words(I32, |v| dot(v, 8, [true, true])),
        "dot8_i32_i4" => return words(I32, |v| dot(v, 4, [true, true])),
        "sad_u8" => return words(U32, |[a, b, c]| differences(a, b, 8) + c),
        "sad_hi_u8" => return words(U32, |[a, b, c]| (differences(a, b, 8) << 16) + c),
        "sad_u16" => return words(U32, |[a, b, c]| differences(a, b, 16) + c),
        "sad_u32" => return words(U32, |[a, b, c]| (a - b).abs() + c),
        "msad_u8" => return words(U32, |[a, b, c]| differences(a & nonzero_bytes(b), b, 8) + c),
        _ => {}
    }
    let (stem, ty) = Type::split(name).filter(|(_, ty)| !ty.is_float() && !ty.is_wide())?;
    let (count, compute): (usize, Exact) = match stem {
        "add" => (2, |[a, b, _]| a + b),
        "sub" => (2, |[a, b, _]| a - b),
        "subrev" => (2, |[a, b, _]| b - a),
        "mad" | "mad_legacy" => (3, multiply_add),
        _ => return None,
    };
    Some((vec![ty; count], ty, compute))
}

/// The parts of `bits` bits each that make up a word.
pub(super) fn elements(word: i64, bits: u32, signed: bool) -> impl Iterator<Item = i64> {
    (0..32 / bits).map(move |index| {
        let top = word << (64 - bits * (index + 1));
        if signed {
            top >> (64 - bits)
        } else {
            (top as u64 >> (64 - bits)) as i64
        }
    })
}

fn dot([a, b, sum]: [i64; 3], bits: u32, signed: [bool; 2]) -> i64 {
    let pairs = elements(a, bits, signed[0]).zip(elements(b, bits, signed[1]));
    sum + pairs.map(|(a, b)| a * b).sum::<i64>()
}

fn differences(a: i64, b: i64, bits: u32) -> i64 {
    elements(a, bits, false)
        .zip(elements(b, bits, false))
        .map(|(a, b)| (a - b).abs())
        .sum()
}

fn nonzero_bytes(word: i64) -> i64 {
    (0..4)
        .map(|byte| 0xff << (8 * byte))
        .filter(|mask| word & mask != 0)
        .sum()
}

fn exact(
    sources: &[Type],
    result: Type,
    saturate: bool,
    compute: impl Fn([i64; 3]) -> i64 + Send + Sync + 'static,
) -> Operation {
    Operation::lanewise(sources, result, move |[a, b, c, _]| {
        let value = compute([a as i64, b as i64, c as i64]);
        if saturate {
            result.saturate(value.into())
        } else {
            value as u64
        }
    })
}

/// The form of an operation that has the clamp bit set, if that makes a difference.
pub(super) fn saturating(name: &str) -> Option<Operation> {
    if let Some(stem) = name.strip_suffix("_co_u32") {
        let (sources, _, compute) = arithmetic(&format!("{stem}_u32"))?;
        return Some(Operation::flagging(
            &sources,
            Some(U32),
            move |[a, b, ..]| {
                let value = compute([a as i64, b as i64, 0]);
                (U32.saturate(value.into()), value >> 32 != 0)
            },
        ));
    }
    let (sources, result, compute) = arithmetic(name)?;
    Some(exact(&sources, result, true, compute))
}

/// `v_dot4_i32_iu8` and `v_dot8_i32_iu4`, whose fields say which sources are signed.
pub(super) fn mixed_sign_dot(bits: u32, signed: [bool; 2], saturate: bool) -> Operation {
    exact(&[U32, U32, I32], I32, saturate, move |values| {
        dot(values, bits, signed)
    })
}

/// `v_bitop3`, whose fields hold a truth table.
pub(super) fn truth_table(ty: Type, table: u32) -> Operation {
    Operation::lanewise(&[ty; 3], ty, move |[a, b, c, _]| {
        let is = |value: u64, row: u32, bit: u32| if row & bit != 0 { value } else { !value };
        let true_rows = (0..8).filter(|row| table >> row & 1 != 0);
        true_rows.fold(0, |bits, row| {
            bits | is(a, row, 4) & is(b, row, 2) & is(c, row, 1)
        })
    })
}

/// `v_perm_b32`: each byte of the selector picks a byte, a sign or a constant.
fn permute_bytes([high, low, selectors, _]: Arguments) -> u64 {
    let bytes = (high << 32 | low).to_le_bytes();
    let pick = |selector: u8| match usize::from(selector) {
        byte @ 0..8 => bytes[byte],
        sign @ 8..12 => (bytes[2 * (sign - 8) + 1] as i8 >> 7) as u8,
        12 => 0,
        _ => 0xff,
    };
    u32::from_le_bytes((selectors as u32).to_le_bytes().map(pick)).into()
}

/// A count of bits that is all ones if the whole word was counted.
fn position(count: u32) -> u64 {
    if count == 32 { u64::MAX } else { count.into() }
}

/// Shifts two words right and packs them, saturated, into two bytes.
fn shift_and_pack([a, b, count, _]: Arguments, least: i64) -> u64 {
    let byte = |value: u64| (value as i64 >> (count % 32)).clamp(least, least + 0xff) as u64 & 0xff;
    byte(a) | byte(b) << 8
}

pub(super) fn operation(name: &str) -> Option<Operation> {
    if let Some((sources, result, compute)) = arithmetic(name) {
        return Some(exact(&sources, result, false, compute));
    }
    let words = |count, compute: fn(Arguments) -> u64| {
        Operation::lanewise(&[U32; 3][..count], U32, compute)
    };
    Some(match name {
        "bfrev_b32" => words(1, |[a, ..]| a.reverse_bits() >> 32),
        "ffbh_u32" | "clz_i32_u32" => words(1, |[a, ..]| position((a as u32).leading_zeros())),
        "ffbl_b32" | "ctz_i32_b32" => words(1, |[a, ..]| position((a as u32).trailing_zeros())),
        "ffbh_i32" | "cls_i32" => words(1, |[a, ..]| {
            position((a as i32 ^ a as i32 >> 31).leading_zeros())
        }),
        "bcnt_u32_b32" => words(2, |[a, sum, ..]| u64::from(a.count_ones()) + sum),
        "bfm_b32" => words(2, |[width, from, ..]| {
            low_bits(width as u32 % 32) << (from % 32)
        }),
        "alignbyte_b32" => words(3, |[high, low, count, _]| {
            (high << 32 | low) >> (8 * (count % 4))
        }),
        "perm_b32" => words(3, permute_bytes),
        "lerp_u8" => words(3, |[a, b, round, _]| {
            let mean = |at: u32| ((a >> at & 0xff) + (b >> at & 0xff) + (round >> at & 1)) / 2;
            [0, 8, 16, 24].into_iter().map(|at| mean(at) << at).sum()
        }),
        "mul_hi_u32_u24" => words(2, |[a, b, ..]| ((a & 0xff_ffff) * (b & 0xff_ffff)) >> 32),
        "mul_hi_i32_i24" => exact(&[I32; 2], I32, false, |[a, b, _]| {
            ((a << 40 >> 40) * (b << 40 >> 40)) >> 32
        }),
        "sat_pk_u8_i16" => Operation::lanewise(&[U32], U16, |[a, ..]| {
            shift_and_pack([I16.extend(a), I16.extend(a >> 16), 0, 0], 0)
        }),
        "ashr_pk_i8_i32" => Operation::lanewise(&[I32, I32, U32], U16, |v| shift_and_pack(v, -128)),
        "ashr_pk_u8_i32" => Operation::lanewise(&[I32, I32, U32], U16, |v| shift_and_pack(v, 0)),
        "cndmask_b16" => Operation::lanewise(
            &[U16, U16, Bit],
            U16,
            |[a, b, pick, _]| if pick != 0 { b } else { a },
        ),
        _ => {
            let (stem, ty) = Type::split(name).filter(|(_, ty)| !ty.is_float())?;
            let (count, compute) = of_one_type(stem)?;
            exact(&[ty; 3][..count], ty, false, compute)
        }
    })
}

/// gfx1250's 64-bit arithmetic, which gives no carry.
pub(super) fn without_carry(name: &str) -> Option<Operation> {
    use Type::{I64, U64};
    let long = |sources: &[Type], compute: fn(Arguments) -> u64| {
        Operation::lanewise(sources, U64, compute)
    };
    let multiply_add = |[a, b, c, _]: Arguments| a.wrapping_mul(b).wrapping_add(c);
    Some(match name {
        "add_nc_u64" => long(&[U64; 2], |[a, b, ..]| a.wrapping_add(b)),
        "sub_nc_u64" => long(&[U64; 2], |[a, b, ..]| a.wrapping_sub(b)),
        "mul_u64" => long(&[U64; 2], |[a, b, ..]| a.wrapping_mul(b)),
        "mad_nc_u64_u32" => long(&[U32, U32, U64], multiply_add),
        "mad_nc_i64_i32" => long(&[I32, I32, I64], multiply_add),
        "min_u64" => long(&[U64; 2], |[a, b, ..]| a.min(b)),
        "max_u64" => long(&[U64; 2], |[a, b, ..]| a.max(b)),
        "min_i64" => long(&[I64; 2], |[a, b, ..]| (a as i64).min(b as i64) as u64),
        "max_i64" => long(&[I64; 2], |[a, b, ..]| (a as i64).max(b as i64) as u64),
        _ => return None,
    })
}

/// The operations whose mnemonic ends with the one type that they work in.
/// Their 32-bit shifts are in `wide`, so those here are of 16 bits.
fn of_one_type(stem: &str) -> Option<(usize, Exact)> {
    Some(match stem {
        "not" => (1, |[a, ..]| !a),
        "and" => (2, |[a, b, _]| a & b),
        "or" => (2, |[a, b, _]| a | b),
        "xor" => (2, |[a, b, _]| a ^ b),
        "xnor" => (2, |[a, b, _]| !(a ^ b)),
        "lshrrev" | "ashrrev" => (2, |[count, a, _]| a >> (count & 15)),
        "min" => (2, |[a, b, _]| a.min(b)),
        "max" => (2, |[a, b, _]| a.max(b)),
        "min3" => (3, |[a, b, c]| a.min(b).min(c)),
        "max3" => (3, |[a, b, c]| a.max(b).max(c)),
        "minmax" => (3, |[a, b, c]| a.min(b).max(c)),
        "maxmin" => (3, |[a, b, c]| a.max(b).min(c)),
        "med3" => (3, |[a, b, c]| c.clamp(a.min(b), a.max(b))),
        _ => return None,
    })
}
