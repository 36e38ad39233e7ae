//! A wave's call stack.
//!
//! AMD's compilers describe each function's frame in `.debug_frame` (`cfi`), but only for the
//! function's body; upstream clang describes nothing. The rest comes from following the saved
//! registers through the code (`analysis`). What neither can prove is unknown, never guessed.

mod abi;
mod analysis;
mod callee;
mod caller;
mod cfi;
mod code;
mod described;
mod entry_mask;
#[cfg(test)]
pub mod rig;
mod state;
#[cfg(test)]
mod tests;
mod value;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use wavestub_arch::Register;
use wavestub_arch::effect::Vector;
use wavestub_arch::instruction::{Flow, Instruction, ScalarOperand};

use self::analysis::{Function, Functions};
use self::callee::{Callee, Point, Registers};
use self::caller::Caller;
use self::state::Machine;
use super::{
    AccessError, Catalog, CodeObject, ElfAddress, Frame, Homes, Loaded, Symbol, WaveState,
};

/// The most frames in a stack.
const MOST_FRAMES: usize = 1000;
/// The length of every call instruction.
const CALL_BYTES: u64 = 4;

/// What has been worked out for one code object.
#[derive(Debug, Default)]
pub(super) struct Cache {
    functions: Functions,
    cfi: OnceCell<cfi::Table>,
}

/// The wave's frames, innermost first; at least one. The last is the kernel's, unless the stack is
/// corrupt, too deep or in code without symbols.
pub fn frames(wave: &dyn WaveState, catalog: &Catalog) -> Result<Vec<Frame>, AccessError> {
    let mut frames: Vec<Frame> = Vec::new();
    let mut next = Some((wave.scalar(Register::Pc)?, Registers::default()));
    while let Some((pc, registers)) = next.filter(|_| frames.len() < MOST_FRAMES) {
        let mut frame = Frame {
            pc,
            base: None,
            exec: match &registers.0 {
                Some(caller) => caller.exec(),
                None => Some(wave.scalar(Register::Exec)?),
            },
            homes: registers.0.clone().map(|caller| caller as Rc<dyn Homes>),
        };
        next = unwind(wave, catalog, &mut frame, &registers);
        next.take_if(|_| frames.last().is_some_and(|inner| repeats(inner, &frame)));
        frames.push(frame);
    }
    Ok(frames)
}

/// Whether a recursion takes no stack, which only a corrupt one does.
fn repeats(inner: &Frame, outer: &Frame) -> bool {
    inner.homes.is_some() && inner.pc == outer.pc && inner.base <= outer.base
}

/// Completes `frame`, and gives its caller's pc and registers.
fn unwind(
    wave: &dyn WaveState,
    catalog: &Catalog,
    frame: &mut Frame,
    registers: &Registers,
) -> Option<(u64, Registers)> {
    let machine = Machine {
        family: wave.family(),
        lanes: wave.lanes(),
    };
    let callee = Callee {
        wave,
        frame: registers,
        machine,
    };
    let Some(loaded) = catalog.find(frame.site()) else {
        return stray_call(callee, catalog, frame);
    };
    let symbol = loaded.function_at(frame.site())?;
    if symbol.is_kernel {
        frame.base = Some(0);
        return None;
    }
    let innermost = frame.homes.is_none();
    let pc = frame
        .pc
        .wrapping_sub(if innermost { 0 } else { CALL_BYTES });
    let (object, address) = (&*loaded.object, loaded.bias.unload(pc));
    let function = object.unwind_cache.functions.get(object, symbol, machine);
    let point = (function.as_deref()).and_then(|function| Point::at(function, address, !innermost));

    let row = (object
        .unwind_cache
        .cfi
        .get_or_init(|| cfi::Table::read(object)))
    .row(address);
    // Compilers describe no epilogue, and a prologue only after the fact.
    let row = row.filter(|_| !(innermost && point.as_ref().is_some_and(Point::is_at_an_end)));
    let mut caller = match &point {
        Some(point) => Caller::from_analysis(callee, point, row.as_ref()),
        None => Caller::by_convention(callee, row.as_ref()?),
    };
    if let Some(row) = &row {
        described::apply(callee, row, &mut caller);
    }
    if let Some(point) = &point {
        frame.base = point.frame_base(callee);
        if innermost {
            frame.exec = Some(point.running_lanes(callee));
        }
    }
    let pc = caller.return_address(callee)?;
    call_before(catalog, pc, machine).map(|_| (pc, Registers(Some(Rc::new(caller)))))
}

/// The caller of a wave that has just called an address with no code, through a bad pointer. The
/// proof is that the call's operand still holds that address.
fn stray_call(callee: Callee<'_>, catalog: &Catalog, frame: &Frame) -> Option<(u64, Registers)> {
    let caller = Caller::at_call(callee, frame.exec.filter(|_| frame.homes.is_none())?);
    let pc = caller.return_address(callee)?;
    let Flow::SwapPc { target, .. } = call_before(catalog, pc, callee.machine)?.flow else {
        return None;
    };
    let [low, high] = [target, target.next()].map(|half| callee.read(callee.scalar_home(half)));
    // The pc has 48 bits.
    let called = (u64::from(high?) << 32 | u64::from(low?)) % (1 << 48);
    (called & !3 == frame.pc & !3).then(|| (pc, Registers(Some(Rc::new(caller)))))
}

fn call_before(catalog: &Catalog, pc: u64, machine: Machine) -> Option<Instruction> {
    let call = pc.wrapping_sub(CALL_BYTES);
    let decode = |Loaded { object, bias, .. }: &Loaded| {
        Instruction::decode(
            machine.family,
            object.code(bias.unload(call)..bias.unload(pc))?,
        )
    };
    (catalog.find(call).and_then(decode)).filter(|it| pc.is_multiple_of(CALL_BYTES) && it.is_call())
}

/// A function's analysis, for questions whose answer is the same in either wave size.
fn analysed(object: &CodeObject, function: &Symbol) -> Option<Rc<Function>> {
    let family = object.target()?.family;
    let lanes = if family.has_wave32() { 32 } else { 64 };
    (object.unwind_cache.functions).get(object, function, Machine { family, lanes })
}

/// The code of `function`, sorted, over which its frame's [`Frame::base`] is known.
pub fn framed(object: &CodeObject, function: &Symbol) -> Vec<Range<ElfAddress>> {
    if function.is_kernel {
        return vec![function.range.clone()];
    }
    let Some(function) = analysed(object, function) else {
        return Vec::new();
    };
    let steps = function.survey(|step, state| {
        let end = ElfAddress(step.address.0 + u64::from(step.length));
        function.frame_base(state).map(|_| step.address..end)
    });
    let mut ranges: Vec<_> = steps.into_iter().flatten().collect();
    ranges.dedup_by(|next, kept| {
        let adjoins = kept.end == next.start;
        if adjoins {
            kept.end = next.end;
        }
        adjoins
    });
    ranges
}

/// The functions that `function` calls or jumps to, unless some of them cannot be told.
pub fn callees(object: &CodeObject, function: &Symbol) -> Option<Vec<ElfAddress>> {
    let targets = analysed(object, function)?.survey(|step, state| {
        let jumps = matches!(step.flow, Flow::SetPc(pair) if pair != abi::RETURN_ADDRESS);
        (jumps || step.is_call()).then(|| step.target(state))
    });
    let is_inside = |target: &Option<_>| target.is_some_and(|at| function.range.contains(&at));
    targets
        .into_iter()
        .flatten()
        .filter(|target| !is_inside(target))
        .collect()
}

/// The function that each call in `function` leads to, where that can be told.
pub fn call_targets(object: &CodeObject, function: &Symbol) -> HashMap<ElfAddress, ElfAddress> {
    let calls = analysed(object, function).map(|function| {
        function.survey(|step, state| {
            Some((step.address, step.is_call().then(|| step.target(state))??))
        })
    });
    calls.into_iter().flatten().flatten().collect()
}

/// Whether a caller's value of `register` can be found while its callee runs.
pub fn survives_call(register: Register) -> bool {
    match register {
        Register::Scalar(index) => abi::preserves_scalar(ScalarOperand(index)),
        _ => Vector::of(register).is_some_and(abi::preserves_vector),
    }
}
