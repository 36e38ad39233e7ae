//! The synthetic stack: one record for each frame, and the one CFI rule that walks them.
//!
//! The kernel's record is the highest, so a frame keeps its address while calls come and go.

use gimli::X86_64;
use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, FrameDescriptionEntry, FrameTable,
};

use super::Contents;
use super::address::{REGION_BYTES, Region};
use crate::symbols::{ElfAddress, Frame};

/// With the usual 8, lldb prefers its own x86 unwinder to the CFI, and goes wrong.
const RECORD_BYTES: u64 = 32;
/// Clients read a little beyond the outermost record.
const TOP: u64 = REGION_BYTES - 4096;

/// Holds a wave's and a lane's window, less its tag.
pub const WINDOW: gimli::Register = X86_64::RBX;
/// Holds the distance from the window to a frame's slots.
pub const SLOTS: gimli::Register = X86_64::RBP;
/// Holds the distance from the window to a frame's base in private memory.
pub const BASE: gimli::Register = X86_64::R12;

/// The caller's registers that a record holds, in order.
const SAVED: [gimli::Register; 3] = [X86_64::RA, SLOTS, BASE];

/// The values of `SAVED` in the frame `depth` calls below the kernel.
pub fn saved(frame: &Frame, depth: usize) -> [u64; 3] {
    let private = Region::Typed(wavestub_arch::AddressSpace::PrivateLane);
    let base = match frame.base.map(u64::from) {
        Some(base) if base < REGION_BYTES => private.start() + base,
        _ => Region::Void.start(),
    };
    [frame.pc, Region::Slots(depth).start(), base]
}

/// The offset in the stack's region of the record of the frame `depth` calls below the kernel.
pub fn record(depth: usize) -> u64 {
    TOP.saturating_sub(RECORD_BYTES * (depth as u64 + 1))
}

/// The offset of the last word of that record. Where there is no CFI because there is no code, both
/// clients take the word at `rsp` for the return address, and the caller's `rsp` to follow it.
pub fn bare_return_address(depth: usize) -> u64 {
    record(depth) + RECORD_BYTES - 8
}

/// Reads the stack of a wave with these frames, innermost first.
pub fn read(frames: &[Frame], offset: u64, bytes: &mut [u8]) {
    for (at, byte) in (offset..).zip(bytes) {
        let depth = TOP
            .checked_sub(at + 1)
            .map(|below| (below / RECORD_BYTES) as usize);
        let caller = depth.and_then(|depth| {
            let depth = depth.checked_sub(1)?;
            let words = saved(frames.iter().rev().nth(depth)?, depth);
            // The spare word repeats the pc: see `bare_return_address`.
            Some(words[(at % RECORD_BYTES / 8) as usize % SAVED.len()])
        });
        *byte = caller.unwrap_or(0).to_le_bytes()[(at % 8) as usize];
    }
}

/// CFI for all of an image's code.
pub fn frame_table(contents: &Contents<'_>) -> FrameTable {
    let mut table = FrameTable::default();
    let [called, outermost] = [false, true].map(|outermost| table.add_cie(common(outermost)));
    let mut cover = |start: ElfAddress, end: ElfAddress, cie| {
        if let Ok(length @ 1..) = u32::try_from(end.0.saturating_sub(start.0)) {
            let start = Address::Constant(contents.loaded.bias.load(start));
            table.add_fde(cie, FrameDescriptionEntry::new(start, length));
        }
    };
    let mut functions = contents.functions.iter().peekable();
    for section in contents
        .sections
        .iter()
        .filter(|section| section.code.is_some())
    {
        let mut covered = section.range.start;
        while let Some(function) = functions.next_if(|next| next.range.start < section.range.end) {
            cover(covered, function.range.start, called);
            let cie = if function.is_kernel {
                outermost
            } else {
                called
            };
            cover(function.range.start, function.range.end, cie);
            covered = function.range.end;
        }
        cover(covered, section.range.end, called);
    }
    table
}

fn common(outermost: bool) -> CommonInformationEntry {
    let encoding = gimli::Encoding {
        version: 1,
        ..super::dwarf::ENCODING
    };
    let mut cie = CommonInformationEntry::new(encoding, 1, -8, X86_64::RA);
    cie.add_instruction(CallFrameInstruction::Cfa(X86_64::RSP, RECORD_BYTES as i32));
    cie.add_instruction(CallFrameInstruction::SameValue(WINDOW));
    for (register, offset) in SAVED.into_iter().zip((-(RECORD_BYTES as i32)..).step_by(8)) {
        cie.add_instruction(if outermost && register == X86_64::RA {
            CallFrameInstruction::Undefined(register)
        } else {
            CallFrameInstruction::Offset(register, offset)
        });
    }
    cie
}
