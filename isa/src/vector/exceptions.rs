//! Which arithmetic exceptions an operation raised, judged from its sources and result.

use super::operation::{Inputs, Numerics, Operation, Outputs};
use crate::hwreg::exception;
use crate::number::lanes_of;

#[cold]
pub(super) fn raised(
    operation: &Operation,
    inputs: &Inputs<'_>,
    outputs: &Outputs,
    lanes: u64,
) -> u32 {
    lanes_of(lanes).fold(0, |flags, lane| {
        flags | in_lane(operation, inputs, outputs.get(lane), lane)
    })
}

fn in_lane(operation: &Operation, inputs: &Inputs<'_>, result: u64, lane: usize) -> u32 {
    // The estimate that v_div_fixup corrects may be anything; the divisor follows it.
    let first = usize::from(operation.numerics == Numerics::Quotient);
    let sources = || {
        let all = operation.sources.iter().enumerate().skip(first);
        all.map(|(index, &ty)| (ty, inputs.get(index, lane)))
    };
    let all = |test: fn(f64) -> bool| sources().all(|(ty, raw)| test(ty.value(raw)));
    let by_zero = operation.numerics != Numerics::Arithmetic
        && sources()
            .next()
            .is_some_and(|(ty, raw)| ty.value(raw) == 0.0);
    if operation.numerics == Numerics::IntegerPole {
        return if by_zero {
            exception::INTEGER_DIVIDE_BY_ZERO
        } else {
            0
        };
    }
    let denormal = sources().any(|(ty, raw)| ty.is_denormal(raw));
    let of_sources = if denormal {
        exception::INPUT_DENORMAL
    } else {
        0
    };
    let Some(ty) = operation.result.filter(|ty| ty.is_float()) else {
        return of_sources;
    };
    of_sources
        | match ty.value(result) {
            value if value.is_nan() && all(|source| !source.is_nan()) => exception::INVALID,
            value if value.is_infinite() && all(f64::is_finite) => match by_zero {
                true => exception::DIVIDE_BY_ZERO,
                false => exception::OVERFLOW | exception::INEXACT,
            },
            _ if ty.is_denormal(result) => exception::UNDERFLOW | exception::INEXACT,
            _ => 0,
        }
}
