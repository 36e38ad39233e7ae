//! A wave's call stack.

use std::ops::Range;

use wavestub_arch::Register;

use super::{AccessError, Catalog, CodeObject, ElfAddress, Frame, Symbol, WaveState};

/// The wave's frames, innermost first; at least one.
pub fn frames(wave: &dyn WaveState, catalog: &Catalog) -> Result<Vec<Frame>, AccessError> {
    let pc = wave.scalar(Register::Pc)?;
    let function = catalog.find(pc).and_then(|loaded| loaded.function_at(pc));
    Ok(vec![Frame {
        pc,
        base: function.filter(|function| function.is_kernel).map(|_| 0),
        exec: Some(wave.scalar(Register::Exec)?),
        homes: None,
    }])
}

/// The code of `function`, sorted, over which its frame's [`Frame::base`] is known.
pub fn framed(_object: &CodeObject, function: &Symbol) -> Vec<Range<ElfAddress>> {
    vec![function.range.clone()]
}

/// Whether a caller's value of `register` can be found while its callee runs.
pub fn survives_call(register: Register) -> bool {
    match register {
        Register::Scalar(index) => index >= 32,
        Register::Vector(index) => index >= 40 && index / 8 % 2 == 1,
        _ => false,
    }
}
