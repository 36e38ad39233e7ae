//! Restates the locations of upstream clang 19 to 22, and one of AMD's, as what they mean.

use wavestub_arch::{AddressSpace, Register};

use super::ExpressionError;
use super::op::{Extension, Op};
use crate::symbols::dwarf::BaseType;

/// How a variable reaches its function, which upstream's expressions leave unsaid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// As its value.
    Direct,
    /// As a 32-bit private address, if at all: a large argument, or a result built in place.
    Indirect,
    /// Either way, and its value is as wide as such an address.
    Unknown,
}

/// Whether this is the stack pointer or the frame pointer of the calling convention.
pub fn is_stack_register(register: Register) -> bool {
    matches!(register, Register::Scalar(32 | 33))
}

/// Clang writes `lit N, swap, xderef` to note that a variable was declared in address space N.
/// It means no access, and keeps it when the variable moves to the stack or a register.
pub fn drop_space_notes(ops: &mut [Op]) -> Option<u64> {
    let mut noted = None;
    for at in 0..ops.len() {
        if let [Op::Constant(space), Op::Swap, Op::Xderef(8), ..] = ops[at..] {
            noted = Some(space);
            ops[at..at + 3].fill(Op::Nop);
        }
    }
    noted
}

/// Where the front end names a stack variable by a generic pointer, AMD's back end gives its
/// private address and calls that generic.
pub fn restate_generic_stack_address(ops: &mut [Op]) {
    let forms = Op::Extension(Extension::FormAspaceAddress);
    let Some(end) = ops.iter().position(|op| *op == forms) else {
        return;
    };
    if let [Op::Register(base), .., Op::Constant(space)] = &mut ops[..end]
        && is_stack_register(*base)
        && *space == AddressSpace::Generic.dwarf()
    {
        *space = AddressSpace::PrivateLane.dwarf();
        for wide in ops[..end]
            .iter_mut()
            .filter(|op| **op == Op::Deref(Some(8)))
        {
            *wide = Op::Deref(Some(4));
        }
    }
}

/// Restates each piece in place, so that jumps stay right.
pub fn restate(ops: &mut [Op], passing: Passing) -> Result<(), ExpressionError> {
    let whole = !ops.iter().any(|op| matches!(op, Op::Piece { .. }));
    let passing = if whole { passing } else { Passing::Direct };
    for piece in ops.split_mut(|op| matches!(op, Op::Piece { .. })) {
        let mut piece: Vec<_> = piece.iter_mut().filter(|op| **op != Op::Nop).collect();
        let reads_scalar = (piece.iter())
            .any(|op| matches!(op, Op::RegisterValue(register, _) if !register.is_vector()));
        let is_bit = |op: &&mut Op| matches!(op, Op::Convert(Some(BaseType { bits: 1, .. })));
        if reads_scalar && piece.iter().any(is_bit) {
            // A truth value in a scalar register is either a number or a mask of lanes.
            return Err(ExpressionError::Ambiguous);
        }
        match (&mut piece[..], passing) {
            // The note makes LLVM write a value in a register as if it were an address.
            ([only], _) => match (**only, passing) {
                (Op::RegisterValue(Register::Scalar(32), 0), _) => {}
                (Op::RegisterValue(register, 0), Passing::Direct) => {
                    **only = Op::Register(register)
                }
                (Op::RegisterValue(_, 0), Passing::Unknown) => {
                    return Err(ExpressionError::Ambiguous);
                }
                _ => {}
            },
            ([.., last], Passing::Indirect | Passing::Unknown) if **last == Op::Deref(None) => {
                **last = Op::Deref(Some(4));
            }
            _ => {}
        }
    }
    Ok(())
}
