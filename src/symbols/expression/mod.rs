//! Evaluates DWARF location expressions to true locations.
//!
//! gimli's evaluator cannot: AMD's extensions put locations on the stack, and upstream clang
//! does not mean what it writes (see `quirks`).

mod machine;
mod number;
mod op;
mod quirks;
mod rule;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use wavestub_arch::{AddressSpace, Register};

pub use quirks::Passing;

use super::dwarf::Unit;
use super::{AccessError, ElfAddress, Location};
use op::{Extension, Op};

/// A fault in an expression, or something in it that cannot be evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    #[error("an operand is cut short or too wide")]
    Operand,
    #[error("{0} is not supported here")]
    Unsupported(gimli::DwOp),
    #[error("DW_OP_LLVM_user {0} is not supported")]
    UnknownExtension(u64),
    #[error("there is no register {0}")]
    Register(u64),
    #[error("there is no address space {0}")]
    AddressSpace(u64),
    #[error("there is no address at index {0}")]
    AddressIndex(u64),
    #[error("there is no base type at {0:#x}")]
    BaseType(u64),
    #[error("a jump leads to {0:#x}, where no operation starts")]
    Jump(usize),
    #[error("the stack is empty")]
    EmptyStack,
    #[error("a location stands where a number must")]
    NotANumber,
    #[error("division by zero")]
    DivisionByZero,
    #[error("{0} bits are not a whole number of bytes")]
    PartOfAByte(u64),
    #[error("the compiler writes this for more than one meaning")]
    Ambiguous,
    #[error("it exceeds the limit of {0} bytes, steps or pieces")]
    TooLong(usize),
}

impl From<gimli::Error> for ExpressionError {
    fn from(_: gimli::Error) -> Self {
        Self::Operand
    }
}

/// What an expression may ask about one lane of one frame.
pub trait Context {
    /// The lane.
    fn lane(&self) -> u32;

    /// How many lanes the wave has.
    fn lanes(&self) -> u32;

    /// Where an address of the code object lies in the process.
    fn load(&self, address: ElfAddress) -> u64;

    /// The private address from which the frame's stack variables count.
    fn frame_base(&mut self) -> Result<u32, AccessError>;

    /// What the stack registers must be divided by to give a lane's private address.
    fn stack_scale(&self) -> u32;

    /// Reads all of `bytes`.
    fn read(&mut self, location: &Location, bytes: &mut [u8]) -> Result<(), AccessError>;
}

/// A decoded location expression.
#[derive(Clone, Debug)]
pub struct Expression {
    code: Bytes,
    ops: Vec<Op>,
    /// Whether it uses AMD's extensions, and so says exactly what it means.
    exact: bool,
    /// Whether it picks its lane itself. Otherwise a vector register means the lane in focus.
    picks_lane: bool,
    /// The address space that upstream clang noted, if any.
    noted_space: Option<u64>,
}

impl Expression {
    /// Decodes the location of a variable of `unit`.
    pub fn decode(code: &Bytes, unit: &Unit, passing: Passing) -> Result<Self, ExpressionError> {
        let mut ops = op::decode(code, Some(unit))?;
        let marks_hole = |op: &Extension| matches!(op, Extension::Undefined | Extension::PieceEnd);
        let exact = (ops.iter()).any(|op| matches!(op, Op::Extension(op) if !marks_hole(op)));
        let picks_lane = ops.contains(&Op::Extension(Extension::PushLane));
        let noted_space = quirks::drop_space_notes(&mut ops);
        if exact {
            quirks::restate_generic_stack_address(&mut ops);
        } else {
            quirks::restate(&mut ops, passing)?;
        }
        Ok(Self {
            code: code.clone(),
            ops,
            exact,
            picks_lane,
            noted_space,
        })
    }

    /// The location for the context's lane and frame.
    pub fn evaluate(&self, context: &mut dyn Context) -> Result<Location, AccessError> {
        machine::run(self, context)
    }

    /// The registers that it names.
    pub fn registers(&self) -> impl Iterator<Item = Register> {
        self.ops.iter().filter_map(|op| match *op {
            Op::Register(register)
            | Op::RegisterValue(register, _)
            | Op::Extension(Extension::AspaceBregx(register, _)) => Some(register),
            _ => None,
        })
    }

    /// Whether it means something only while the function's stack frame is set up.
    pub fn needs_frame(&self) -> bool {
        let counts_from_base = |op: &Op| matches!(op, Op::FrameOffset(_) | Op::CallFrameCfa);
        self.ops.iter().any(counts_from_base) || self.registers().any(quirks::is_stack_register)
    }

    /// Whether it places a static variable in LDS.
    pub fn is_static_in_lds(&self) -> bool {
        let local = AddressSpace::Local.dwarf();
        let forms_local = [
            Op::Constant(local),
            Op::Extension(Extension::FormAspaceAddress),
        ];
        (self.noted_space == Some(local) || self.ops.windows(2).any(|pair| pair == forms_local))
            && self.registers().next().is_none()
            && !self.needs_frame()
    }

    /// Whether it names an address in the code object. For LDS that is only ever a dummy.
    pub fn has_address(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::Address(_)))
    }
}
