//! The scalar unit: arithmetic, control flow, messages and hardware registers.

mod alu;
mod control;
mod register;

pub(crate) use alu::Salu;
pub(crate) use control::{Control, Question};

use crate::encoded::{Encoded, Refusal};
use crate::instruction::Action;
use crate::vector;

/// Instructions that only order, delay or hint. Every access here is complete at once.
const WITHOUT_EFFECT: [&str; 14] = [
    "s_nop",
    "s_wait",
    "s_delay_alu",
    "s_clause",
    "s_setprio",
    "s_wakeup",
    "s_version",
    "s_icache_inv",
    "s_inst_prefetch",
    "s_set_inst_prefetch_distance",
    "s_incperflevel",
    "s_decperflevel",
    "s_ttracedata",
    // These test the hardware debug flags, which KFD never sets.
    "s_cbranch_cdbg",
];

pub(crate) fn decode(encoded: &Encoded) -> Result<Action, Refusal> {
    let name = encoded.mnemonic;
    if WITHOUT_EFFECT.iter().any(|prefix| name.starts_with(prefix)) {
        Ok(Action::Nothing)
    } else if let Some(control) = Control::decode(encoded)? {
        Ok(Action::Control(control))
    } else if name.contains("_f32") || name.contains("_f16") {
        vector::decode_scalar_float(encoded)
    } else {
        Salu::decode(encoded).map(Action::Scalar)
    }
}
