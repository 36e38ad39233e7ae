//! Shadow text: x86 instructions that stand in for amdgcn ones, length for length.
//!
//! lldb decodes memory to plan a step, and on the real bytes would plant its breakpoint inside
//! an instruction. gdb 13 takes a 0xc3 byte at the pc for a `ret`.

use std::ops::Range;

use wavestub_arch::Family;
use wavestub_arch::effect::Effect;
use wavestub_arch::instruction::{self, Instruction};

use crate::symbols::{Catalog, CodeObject, ElfAddress};

const NOP_4: &[u8] = &[0x0f, 0x1f, 0x40, 0];
const NOP_8: &[u8] = &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
const NOP_12: &[u8] = &[0x66, 0x66, 0x66, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
/// `call *0(%rax)`
const CALL_4: &[u8] = &[0xff, 0x54, 0x20, 0];
/// `jmp *0(%rax)`
const JUMP_4: &[u8] = &[0xff, 0x64, 0x20, 0];
const JUMP_8: &[u8] = &[0x48, 0xff, 0xa4, 0x20, 0, 0, 0, 0];

/// Replaces whatever GPU code is in `bytes`, which were read at `address`, by its shadow.
pub fn shadow(catalog: &Catalog, address: u64, bytes: &mut [u8]) {
    for loaded in catalog.overlapping(address..address.saturating_add(bytes.len() as u64)) {
        let skipped = loaded.range().start.saturating_sub(address);
        let start = loaded.bias.unload(address + skipped);
        overlay(&loaded.object, start, &mut bytes[skipped as usize..]);
    }
}

/// The same for bytes of one object.
pub(super) fn overlay(object: &CodeObject, start: ElfAddress, bytes: &mut [u8]) {
    let wanted = start..ElfAddress(start.0 + bytes.len() as u64);
    let family = object.target().map(|target| target.family);
    let mut put = |at: u64, shadow: &[u8]| {
        for (at, &byte) in (at..).zip(shadow) {
            if let Some(slot) = bytes.get_mut(at.wrapping_sub(start.0) as usize) {
                *slot = byte;
            }
        }
    };
    for run in runs(object, &wanted) {
        let code = object.code(run.clone()).unwrap_or_default();
        let Some(family) = family else {
            (run.start.0..run.end.0)
                .step_by(4)
                .for_each(|at| put(at, NOP_4));
            continue;
        };
        for (offset, instruction) in instruction::sweep(family, code) {
            let at = run.start.0 + offset as u64;
            let length = instruction.map_or(4, |instruction| instruction.length);
            if at >= wanted.end.0 {
                break;
            } else if at + length as u64 > start.0 {
                // No x86 instruction is 16 bytes long. A client stops only at the first part.
                let first = stand_in(family, instruction, &code[offset..]);
                put(at, first);
                (first.len()..length)
                    .step_by(4)
                    .for_each(|rest| put(at + rest as u64, NOP_4));
            }
        }
    }
}

/// The stretches of code that touch `wanted`. Each starts where an instruction is sure to.
fn runs(object: &CodeObject, wanted: &Range<ElfAddress>) -> Vec<Range<ElfAddress>> {
    let functions = object.functions();
    let first = functions.partition_point(|function| function.range.start <= wanted.start);
    let mut runs = Vec::new();
    for section in object
        .sections()
        .iter()
        .filter(|section| section.code.is_some())
    {
        let Range { mut start, end } = section.range;
        if end <= wanted.start || start >= wanted.end {
            continue;
        }
        let entries = functions[first.saturating_sub(1)..]
            .iter()
            .map(|function| function.range.start);
        for next in entries.take_while(|&entry| entry < end).chain([end]) {
            if next > start.max(wanted.start) {
                runs.push(start..next);
            }
            start = start.max(next);
            if start >= wanted.end {
                break;
            }
        }
    }
    runs
}

fn stand_in(family: &Family, instruction: Option<Instruction>, code: &[u8]) -> &'static [u8] {
    let Some(instruction) = instruction else {
        return NOP_4;
    };
    // lldb single-steps a jump. It must do so wherever the lane in focus may be switched off.
    let diverges = || Effect::of(family, 64, code).is_some_and(|effect| effect.writes_exec());
    match instruction.length {
        _ if instruction.is_call() => CALL_4,
        4 if instruction.is_jump() || diverges() => JUMP_4,
        _ if instruction.is_jump() || diverges() => JUMP_8,
        4 => NOP_4,
        8 => NOP_8,
        _ => NOP_12,
    }
}
