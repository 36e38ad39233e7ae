//! The calling convention of LLVM's AMDGPU back end (`AMDGPUCallingConv.td`).

use wavestub_arch::effect::Vector;
use wavestub_arch::instruction::ScalarOperand;
use wavestub_arch::{Family, Register};

/// How many scalar operands name registers.
pub const SCALARS: usize = 128;
/// The pair that holds the return address on entry.
pub const RETURN_ADDRESS: ScalarOperand = ScalarOperand(30);
/// The top of the stack, which grows upward.
pub const STACK_POINTER: ScalarOperand = ScalarOperand(32);
/// The base of a function's stack variables, where the stack pointer is not.
pub const FRAME_POINTER: ScalarOperand = ScalarOperand(33);

/// What the stack registers must be divided by to give a lane's private address.
pub fn stack_scale(family: &Family, lanes: u32) -> u32 {
    if family.flat_scratch { 1 } else { lanes }
}

/// Whether every function gives this scalar back unchanged. Older compilers promise more.
pub fn preserves_scalar(scalar: ScalarOperand) -> bool {
    matches!(scalar.0, 32..=39 | 48..=55 | 64..=71 | 80..=87 | 96..=105)
}

/// Whether some compiler has functions give this scalar back unchanged.
pub fn may_preserve_scalar(scalar: ScalarOperand) -> bool {
    matches!(scalar.0, 32..=105)
}

/// Whether functions give back a vector's active lanes. They give back all inactive lanes.
/// gfx908 promises no AccVGPR, and so its callers keep nothing there across an unknown callee.
pub fn preserves_vector(vector: Vector) -> bool {
    match vector.register() {
        Register::Vector(index) => index >= 40 && index / 8 % 2 == 1,
        Register::Acc(index) => index >= 32,
        _ => false,
    }
}

/// Every scalar operand that names a register.
pub fn scalars() -> impl Iterator<Item = ScalarOperand> {
    (0..SCALARS as u8).map(ScalarOperand)
}

/// Every vector register.
pub fn vectors() -> impl Iterator<Item = Vector> {
    (0..Vector::COUNT as u16).map(Vector)
}
