//! Walks a host thread's stack by its `.eh_frame`, or by frame pointers where it has none.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
    X86_64,
};
use object::{Object, ObjectSection};

use super::Modules;
use super::frame::{HostFrame, Registers};
use crate::host::Tid;
use crate::symbols::Loaded;

/// The deepest backtrace.
const MOST_FRAMES: usize = 4096;

/// What a frame's unwinding finds.
struct Caller {
    cfa: u64,
    registers: Registers,
    /// Whether the caller was interrupted by a signal, and so is at its pc rather than after it.
    interrupted: bool,
}

impl<'a> Modules<'a> {
    /// A thread's frames, innermost first, as far as they can be found.
    pub fn unwind(&mut self, tid: Tid) -> Vec<HostFrame<'a>> {
        let registers = self.process.host().integer_registers(tid).ok();
        let mut next = registers.map(|all| (Registers::of(&all.core), true));
        let mut frames = Vec::new();
        while let Some((registers, interrupted)) = next.take()
            && let Some(pc) = registers
                .get(X86_64::RA)
                .filter(|pc| interrupted || *pc != 0)
            && frames.len() < MOST_FRAMES
        {
            let site = pc - u64::from(!interrupted);
            let mut frame = HostFrame {
                process: self.process,
                pc,
                site,
                cfa: None,
                registers,
            };
            let is_mapped = self
                .code
                .iter()
                .any(|mapping| mapping.range.contains(&site));
            let caller = match self.at(site).and_then(|loaded| by_cfi(loaded, &frame)) {
                Some(caller) => Some(caller),
                None if interrupted && !is_mapped => after_wild_call(&frame),
                None => by_frame_pointer(&frame),
            };
            frame.cfa = caller.as_ref().map(|caller| caller.cfa);
            // A stack grows down, but a signal's handler may have one of its own.
            let progresses =
                |it: &Caller| it.interrupted || Some(it.cfa) > registers.get(X86_64::RSP);
            next = caller
                .filter(progresses)
                .map(|it| (it.registers, it.interrupted));
            frames.push(frame);
        }
        frames
    }
}

fn by_cfi(loaded: &Loaded, frame: &HostFrame) -> Option<Caller> {
    let elf = object::File::parse(&loaded.object.bytes()[..]).ok()?;
    let section = elf.section_by_name(".eh_frame")?;
    let eh_frame = EhFrame::new(section.data().ok()?, LittleEndian);
    let mut bases = BaseAddresses::default().set_eh_frame(section.address());
    let site = loaded.bias.unload(frame.site).0;
    let entry = match elf.section_by_name(".eh_frame_hdr") {
        Some(header) => {
            bases = bases.set_eh_frame_hdr(header.address());
            let header = gimli::EhFrameHdr::new(header.data().ok()?, LittleEndian);
            let header = header.parse(&bases, 8).ok()?;
            header
                .table()?
                .fde_for_address(&eh_frame, &bases, site, EhFrame::cie_from_offset)
        }
        None => eh_frame.fde_for_address(&bases, site, EhFrame::cie_from_offset),
    }
    .ok()?;
    let mut context = UnwindContext::new();
    let row = entry
        .unwind_info_for_address(&eh_frame, &bases, &mut context, site)
        .ok()?;
    let evaluate = |expression: &gimli::UnwindExpression<usize>, initial| {
        frame.address(expression.get(&eh_frame).ok()?.0.slice(), initial)
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            frame.registers.get(*register)?.wrapping_add_signed(*offset)
        }
        CfaRule::Expression(expression) => evaluate(expression, None)?,
    };
    let mut registers = frame.registers.preserved(cfa);
    for (register, rule) in row.registers() {
        let value = match rule {
            RegisterRule::Undefined | RegisterRule::Architectural => None,
            RegisterRule::SameValue => frame.registers.get(*register),
            RegisterRule::Offset(offset) => frame.word(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => frame.registers.get(*other),
            RegisterRule::Expression(it) => evaluate(it, Some(cfa)).and_then(|at| frame.word(at)),
            RegisterRule::ValExpression(it) => evaluate(it, Some(cfa)),
            RegisterRule::Constant(value) => Some(*value),
        };
        registers.set(*register, value);
    }
    Some(Caller {
        cfa,
        registers,
        interrupted: entry.is_signal_trampoline(),
    })
}

/// A call through a bad pointer has pushed its return address and nothing else.
fn after_wild_call(frame: &HostFrame) -> Option<Caller> {
    let top = frame.registers.get(X86_64::RSP)?;
    let cfa = top.checked_add(8)?;
    let mut registers = frame.registers.preserved(cfa);
    registers.set(X86_64::RA, frame.word(top));
    Some(Caller {
        cfa,
        registers,
        interrupted: false,
    })
}

fn by_frame_pointer(frame: &HostFrame) -> Option<Caller> {
    let base = frame.registers.get(X86_64::RBP)?;
    let cfa = base.checked_add(16)?;
    let mut registers = Registers::default().preserved(cfa);
    registers.set(X86_64::RBP, frame.word(base));
    registers.set(X86_64::RA, frame.word(base + 8));
    Some(Caller {
        cfa,
        registers,
        interrupted: false,
    })
}
