//! The frequent operations, compiled to the host's vector instructions.
//!
//! A closure's parameter types declare the operation's operand types. Each closure
//! costs build time, so rare operations belong in `real` and `integer`.

use multiversion::multiversion;

use super::half::Half;
use super::operation::{Inputs, Kernel, Numerics, Operation, Outputs};
use super::real::{self, Relations};
use crate::number::Type;

/// A lane's own number, as a source.
#[derive(Clone, Copy)]
struct LaneIndex(u32);

/// A type that a closure can take.
pub(super) trait Argument: Copy + 'static {
    const TYPE: Option<Type>;
    fn load(raw: u64) -> Self;
}

/// A type that a closure can give.
pub(super) trait Outcome {
    const RESULT: Option<Type>;
    const FLAG: bool;
    fn store(self, outputs: &mut Outputs, lane: usize);
}

macro_rules! argument {
    ($rust:ty, $ty:expr, $load:expr) => {
        impl Argument for $rust {
            const TYPE: Option<Type> = $ty;
            #[inline(always)]
            fn load(raw: u64) -> Self {
                $load(raw)
            }
        }
    };
}

macro_rules! number {
    ($rust:ty, $ty:expr, $load:expr, $store:expr) => {
        argument!($rust, Some($ty), $load);
        impl Outcome for $rust {
            const RESULT: Option<Type> = Some($ty);
            const FLAG: bool = false;
            #[inline(always)]
            fn store(self, outputs: &mut Outputs, lane: usize) {
                let raw = $store(self) as u64;
                if $ty.is_wide() {
                    outputs.set(lane, raw)
                } else {
                    outputs.low[lane] = raw as u32
                }
            }
        }
    };
}

argument!((), None, |_| ());
argument!(bool, Some(Type::Bit), |raw| raw as u32 != 0);
argument!(LaneIndex, Some(Type::LaneIndex), |raw| LaneIndex(
    raw as u32
));
number!(u16, Type::U16, |raw| raw as u16, u32::from);
number!(i16, Type::I16, |raw| raw as i16, i16::cast_unsigned);
number!(u32, Type::U32, |raw| raw as u32, u64::from);
number!(i32, Type::I32, |raw| raw as i32, i32::cast_unsigned);
number!(u64, Type::U64, u64::from, u64::from);
number!(i64, Type::I64, u64::cast_signed, i64::cast_unsigned);
number!(
    f32,
    Type::F32,
    |raw| f32::from_bits(raw as u32),
    f32::to_bits
);
number!(Half, Type::F16, Half::from_bits, Half::to_bits);
number!(f64, Type::F64, f64::from_bits, f64::to_bits);

impl Outcome for bool {
    const RESULT: Option<Type> = None;
    const FLAG: bool = true;
    #[inline(always)]
    fn store(self, outputs: &mut Outputs, lane: usize) {
        outputs.flag[lane] = self;
    }
}

impl<T: Outcome> Outcome for (T, bool) {
    const RESULT: Option<Type> = T::RESULT;
    const FLAG: bool = true;
    #[inline(always)]
    fn store(self, outputs: &mut Outputs, lane: usize) {
        self.0.store(outputs, lane);
        self.1.store(outputs, lane);
    }
}

#[multiversion(targets("x86_64+avx2+fma+bmi1+bmi2+lzcnt+popcnt"))]
fn map<A: Argument, B: Argument, C: Argument, D: Argument, R: Outcome, F: Fn(A, B, C, D) -> R>(
    inputs: &Inputs<'_>,
    outputs: &mut Outputs,
    compute: F,
) {
    for lane in 0..64 {
        let (a, b) = (A::load(inputs.get(0, lane)), B::load(inputs.get(1, lane)));
        let (c, d) = (C::load(inputs.get(2, lane)), D::load(inputs.get(3, lane)));
        compute(a, b, c, d).store(outputs, lane);
    }
}

pub(super) fn quaternary<A: Argument, B: Argument, C: Argument, D: Argument, R: Outcome>(
    compute: impl Fn(A, B, C, D) -> R + Copy + Send + Sync + 'static,
) -> Operation {
    let kernel = Kernel::Wide(Box::new(move |inputs, outputs| {
        map(inputs, outputs, compute)
    }));
    declare(
        [A::TYPE, B::TYPE, C::TYPE, D::TYPE],
        R::RESULT,
        R::FLAG,
        kernel,
    )
}

#[inline(never)]
fn declare(
    sources: [Option<Type>; 4],
    result: Option<Type>,
    flag: bool,
    kernel: Kernel,
) -> Operation {
    Operation::new(
        &sources.into_iter().flatten().collect::<Vec<_>>(),
        result,
        flag,
        kernel,
    )
}

pub(super) fn ternary<A: Argument, B: Argument, C: Argument, R: Outcome>(
    compute: impl Fn(A, B, C) -> R + Copy + Send + Sync + 'static,
) -> Operation {
    quaternary(move |a, b, c, ()| compute(a, b, c))
}

fn binary<A: Argument, B: Argument, R: Outcome>(
    compute: impl Fn(A, B) -> R + Copy + Send + Sync + 'static,
) -> Operation {
    ternary(move |a, b, ()| compute(a, b))
}

fn unary<A: Argument, R: Outcome>(
    compute: impl Fn(A) -> R + Copy + Send + Sync + 'static,
) -> Operation {
    ternary(move |a, (), ()| compute(a))
}

fn comparison<T: Argument + PartialOrd>(holds: Relations) -> Operation {
    binary(move |a: T, b: T| holds.between(a, b))
}

/// `v_cmp_*` and `v_cmpx_*`, other than the class tests.
fn compare(name: &str) -> Option<Operation> {
    let (stem, ty) = Type::split(name.strip_prefix("cmp")?)?;
    let holds = Relations::named(stem.rsplit_once('_')?.1)?;
    let operation = match ty {
        Type::U16 => comparison::<u16>(holds),
        Type::I16 => comparison::<i16>(holds),
        Type::U32 => comparison::<u32>(holds),
        Type::I32 => comparison::<i32>(holds),
        Type::U64 => comparison::<u64>(holds),
        Type::I64 => comparison::<i64>(holds),
        Type::F32 => comparison::<f32>(holds),
        Type::F64 => comparison::<f64>(holds),
        _ => real::comparison(ty, holds),
    };
    Some(operation)
}

fn signed_24(value: i32) -> i32 {
    value << 8 >> 8
}

fn unsigned_24(value: u32) -> u32 {
    value & 0xff_ffff
}

fn add_with_carry(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let partial = a.wrapping_add(b);
    let sum = partial.wrapping_add(carry.into());
    (sum, (partial < a) | (sum < partial))
}

fn subtract_with_borrow(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    (
        a.wrapping_sub(b).wrapping_sub(borrow.into()),
        (a < b) | (a == b) & borrow,
    )
}

/// The bits below `count`, which is taken modulo 32.
fn below(count: u32) -> u32 {
    1u32.wrapping_shl(count) - 1
}

pub(super) fn operation(name: &str) -> Option<Operation> {
    Some(match name {
        "mov_b32" => unary(|a: u32| a),
        "mov_b64" => unary(|a: u64| a),
        "cndmask_b32" => ternary(|a: u32, b: u32, second: bool| if second { b } else { a }),

        "add_u32" | "add_i32" => binary(u32::wrapping_add),
        "sub_u32" | "sub_i32" => binary(u32::wrapping_sub),
        "subrev_u32" => binary(|a: u32, b: u32| b.wrapping_sub(a)),
        "add_co_u32" => binary(|a, b| add_with_carry(a, b, false)),
        "sub_co_u32" => binary(|a, b| subtract_with_borrow(a, b, false)),
        "subrev_co_u32" => binary(|a, b| subtract_with_borrow(b, a, false)),
        "addc_co_u32" | "add_co_ci_u32" => ternary(add_with_carry),
        "subb_co_u32" | "sub_co_ci_u32" => ternary(subtract_with_borrow),
        "subbrev_co_u32" | "subrev_co_ci_u32" => ternary(|a, b, c| subtract_with_borrow(b, a, c)),
        "add3_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "xad_u32" => ternary(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "lshl_add_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        "add_lshl_u32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),
        "lshl_add_u64" => ternary(|a: u64, b: u32, c: u64| (a << (b & 7)).wrapping_add(c)),
        "min_u32" => binary(u32::min),
        "max_u32" => binary(u32::max),
        "min_i32" => binary(i32::min),
        "max_i32" => binary(i32::max),

        "mul_lo_u32" | "mul_lo_i32" => binary(u32::wrapping_mul),
        "mul_hi_u32" => binary(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "mul_hi_i32" => binary(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "mul_u32_u24" => binary(|a, b| unsigned_24(a).wrapping_mul(unsigned_24(b))),
        "mul_i32_i24" => binary(|a, b| signed_24(a).wrapping_mul(signed_24(b))),
        "mad_u32_u24" => {
            ternary(|a, b, c: u32| unsigned_24(a).wrapping_mul(unsigned_24(b)).wrapping_add(c))
        }
        "mad_i32_i24" => {
            ternary(|a, b, c: i32| signed_24(a).wrapping_mul(signed_24(b)).wrapping_add(c))
        }
        "mad_u64_u32" | "mad_co_u64_u32" => ternary(|a: u32, b: u32, c: u64| {
            let sum = (u64::from(a) * u64::from(b)).wrapping_add(c);
            (sum, sum < c)
        }),
        "mad_i64_i32" | "mad_co_i64_i32" => ternary(|a: i32, b: i32, c: i64| {
            // The flag is bit 64 of the exact sum, which is its sign.
            let product = i64::from(a) * i64::from(b);
            (product.wrapping_add(c), c < -product)
        }),

        "not_b32" => unary(|a: u32| !a),
        "and_b32" => binary(|a: u32, b: u32| a & b),
        "or_b32" => binary(|a: u32, b: u32| a | b),
        "xor_b32" => binary(|a: u32, b: u32| a ^ b),
        "or3_b32" => ternary(|a: u32, b: u32, c: u32| a | b | c),
        "xor3_b32" => ternary(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "and_or_b32" => ternary(|a: u32, b: u32, c: u32| a & b | c),
        "lshl_or_b32" => ternary(|a: u32, b: u32, c: u32| a.wrapping_shl(b) | c),
        "bfi_b32" => ternary(|mask: u32, b: u32, c: u32| mask & b | !mask & c),
        "bfe_u32" => ternary(|a: u32, from: u32, width: u32| a.wrapping_shr(from) & below(width)),
        "bfe_i32" => ternary(|a: i32, from: u32, width: u32| {
            let spare = width.wrapping_neg();
            let value = a.wrapping_shr(from).wrapping_shl(spare).wrapping_shr(spare);
            if width.is_multiple_of(32) { 0 } else { value }
        }),
        "alignbit_b32" => ternary(|high: u32, low: u32, count: u32| {
            ((u64::from(high) << 32 | u64::from(low)) >> (count % 32)) as u32
        }),
        "lshlrev_b32" => binary(|count: u32, a: u32| a.wrapping_shl(count)),
        "lshrrev_b32" => binary(|count: u32, a: u32| a.wrapping_shr(count)),
        "ashrrev_i32" => binary(|count: u32, a: i32| a.wrapping_shr(count)),
        "lshlrev_b64" => binary(|count: u32, a: u64| a.wrapping_shl(count)),
        "lshrrev_b64" => binary(|count: u32, a: u64| a.wrapping_shr(count)),
        "ashrrev_i64" => binary(|count: u32, a: i64| a.wrapping_shr(count)),
        "mbcnt_lo_u32_b32" => ternary(|mask: u32, sum: u32, LaneIndex(lane)| {
            sum.wrapping_add((mask & if lane < 32 { below(lane) } else { u32::MAX }).count_ones())
        }),
        "mbcnt_hi_u32_b32" => ternary(|mask: u32, sum: u32, LaneIndex(lane)| {
            sum.wrapping_add((mask & if lane < 32 { 0 } else { below(lane) }).count_ones())
        }),

        "mov_b16" => unary(|a: u16| a),
        "add_u16" => binary(u16::wrapping_add),
        "mul_lo_u16" => binary(u16::wrapping_mul),
        "lshlrev_b16" => binary(|count: u16, a: u16| a.wrapping_shl(count.into())),

        "add_f16" => binary(|Half(a), Half(b)| Half(a + b)),
        "mul_f16" => binary(|Half(a), Half(b)| Half(a * b)),
        "fma_f16" => ternary(Half::mul_add),
        "cvt_f32_f16" => unary(|Half(a)| a),
        "cvt_f16_f32" => unary(Half),
        "add_f32" => binary(|a: f32, b: f32| a + b),
        "sub_f32" => binary(|a: f32, b: f32| a - b),
        "mul_f32" => binary(|a: f32, b: f32| a * b),
        "fma_f32" => ternary(f32::mul_add),
        "min_f32" => binary(|a: f32, b: f32| real::min(a.into(), b.into()) as f32),
        "max_f32" => binary(|a: f32, b: f32| real::max(a.into(), b.into()) as f32),
        "trunc_f32" => unary(f32::trunc),
        "floor_f32" => unary(f32::floor),
        "rndne_f32" => unary(f32::round_ties_even),
        "rcp_f64" => unary(f64::recip).with(Numerics::Pole),
        "cvt_f64_f32" => unary(|a: f32| f64::from(a)),
        "cvt_f32_f64" => unary(|a: f64| a as f32),
        "cvt_f64_i32" => unary(|a: i32| f64::from(a)),
        "cvt_f32_ubyte0" => unary(|a: u32| f32::from(a as u8)),
        "rcp_f32" => unary(f32::recip).with(Numerics::Pole),
        "rcp_iflag_f32" => unary(f32::recip).with(Numerics::IntegerPole),
        "sqrt_f32" => unary(f32::sqrt),
        "add_f64" => binary(|a: f64, b: f64| a + b),
        "mul_f64" => binary(|a: f64, b: f64| a * b),
        "fma_f64" => ternary(f64::mul_add),
        "cvt_f32_u32" => unary(|a: u32| a as f32),
        "cvt_f32_i32" => unary(|a: i32| a as f32),
        "cvt_u32_f32" => unary(|a: f32| a as u32),
        "cvt_i32_f32" => unary(|a: f32| a as i32),
        _ => return compare(name),
    })
}
