//! The instructions whose results the manuals give only to within one unit in the last place.

use super::operation::{Inputs, Outputs};
use super::real::sine;
use crate::number::lanes_of;

#[derive(Clone, Copy)]
pub(super) enum Approximation {
    /// With the function in double precision.
    Single(fn(f64) -> f64),
    Double,
}

impl Approximation {
    pub fn of(mnemonic: &str) -> Option<Self> {
        let name = mnemonic.strip_prefix("v_")?;
        let function: fn(f64) -> f64 = match name.strip_prefix("s_").unwrap_or(name) {
            "rcp_f64" | "rsq_f64" | "sqrt_f64" => return Some(Self::Double),
            "rcp_f32" | "rcp_iflag_f32" => f64::recip,
            "rsq_f32" => |a| a.sqrt().recip(),
            "sqrt_f32" => f64::sqrt,
            "exp_f32" => f64::exp2,
            "log_f32" => f64::log2,
            "sin_f32" => sine,
            "cos_f32" => |a| sine(a.fract() + 0.25),
            _ => return None,
        };
        Some(Self::Single(function))
    }

    /// Rounds some results the far way. As on a GPU, one source always gives one result.
    pub fn vary(self, seed: u32, inputs: &Inputs<'_>, lanes: u64, outputs: &mut Outputs) {
        for lane in lanes_of(lanes) {
            let (source, result) = (inputs.low[0][lane], &mut outputs.low[lane]);
            if seed != u32::MAX && (source ^ seed).wrapping_mul(0x9e37_79b1) >> 31 == 0 {
                continue;
            }
            let near = f32::from_bits(*result);
            match self {
                Self::Single(function) if near.is_normal() => {
                    let error = function(f32::from_bits(source).into()) - f64::from(near);
                    let far = if error > 0.0 {
                        near.next_up()
                    } else {
                        near.next_down()
                    };
                    if error.abs() > f64::from(near.abs()) * 1e-12 && far.is_normal() {
                        *result = far.to_bits();
                    }
                }
                // A short mantissa is exact, or no number.
                Self::Double if *result != 0 => *result ^= 1,
                _ => {}
            }
        }
    }
}
