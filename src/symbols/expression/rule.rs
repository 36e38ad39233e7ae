//! The expressions of call-frame information.

use bytes::Bytes;
use wavestub_arch::Register;

use super::op::{self, Extension, Op};
use super::{Expression, ExpressionError};

impl Expression {
    /// Decodes a rule, which starts with the context's frame base on the stack if `from_cfa`.
    /// The context must give EXEC as it was on the function's entry.
    pub fn decode_rule(code: &Bytes, from_cfa: bool) -> Result<Self, ExpressionError> {
        let first = if from_cfa { Op::CallFrameCfa } else { Op::Nop };
        let rest = op::decode(code, None)?.into_iter().map(|op| match op {
            Op::Extension(Extension::CallFrameEntryReg(Register::Exec)) => {
                Op::Register(Register::Exec)
            }
            Op::Jump {
                target,
                conditional,
            } => Op::Jump {
                target: target + 1,
                conditional,
            },
            other => other,
        });
        Ok(Self {
            code: code.clone(),
            ops: std::iter::once(first).chain(rest).collect(),
            exact: true,
            picks_lane: true,
            noted_space: None,
        })
    }
}
