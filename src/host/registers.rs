//! A host thread's registers: the kernel's layouts, and gdb's order of them.

use std::io;

use gdbstub_arch::x86::reg::X86_64CoreRegs;

use super::ptrace::{self, RegisterSet};
use super::{Tid, procfs};
use crate::linux::undo::Change;

/// Positions in the kernel's `user_regs_struct`, an array of 64-bit words.
pub(super) mod slot {
    pub const R10: usize = 7;
    pub const R9: usize = 8;
    pub const R8: usize = 9;
    pub const RAX: usize = 10;
    pub const RDX: usize = 12;
    pub const RSI: usize = 13;
    pub const RDI: usize = 14;
    pub const ORIG_RAX: usize = 15;
    pub const RIP: usize = 16;
    pub const EFLAGS: usize = 18;
    pub const RSP: usize = 19;
    pub const FS_BASE: usize = 21;
    pub const GS_BASE: usize = 22;
    pub const COUNT: usize = 27;
    /// rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp and r8 to r15.
    pub const INTEGER: [usize; 16] = [
        RAX, 5, 11, RDX, RSI, RDI, 4, RSP, R8, R9, R10, 6, 3, 2, 1, 0,
    ];
    /// A system call's arguments.
    pub const ARGUMENTS: [usize; 6] = [RDI, RSI, RDX, R10, R8, R9];
    /// cs, ss, ds, es, fs and gs.
    pub const SEGMENT: [usize; 6] = [17, 20, 23, 24, 25, 26];
}

/// Byte offsets in an XSAVE area, whose first 512 bytes are the FXSAVE area (Intel SDM 1, 13.4).
mod xsave {
    pub const CONTROL: usize = 0;
    pub const STATUS: usize = 2;
    pub const TAG: usize = 4;
    pub const OPCODE: usize = 6;
    pub const INSTRUCTION: usize = 8;
    pub const OPERAND: usize = 16;
    pub const MXCSR: usize = 24;
    pub const ST: usize = 32;
    pub const XMM: usize = 160;
    pub const LEGACY_SIZE: usize = 512;
    pub const COMPONENTS_IN_USE: usize = 512;
    pub const YMM_HIGH: usize = 576;
    pub const AVX_END: usize = 832;
    /// The x87, SSE and AVX bits of `COMPONENTS_IN_USE`.
    pub const X87_SSE_AVX: u8 = 0b111;
    /// Room for every component up to AMX.
    pub const MOST: usize = 16 * 1024;
}

/// The kernel's `user_regs_struct`.
pub(super) type General = [u64; slot::COUNT];

pub(super) fn read_general(tid: Tid) -> io::Result<General> {
    let mut general = [0; slot::COUNT];
    ptrace::read_registers(
        tid,
        RegisterSet::General,
        bytemuck::bytes_of_mut(&mut general),
    )?;
    Ok(general)
}

/// Those that `/proc` shows of a thread that cannot be stopped. The rest are zero.
pub(super) fn read_sleeping(tid: Tid) -> Option<General> {
    let [call, arguments @ .., stack, pc] = &procfs::sleeping_registers(tid)?[..] else {
        return None;
    };
    let mut general = [0; slot::COUNT];
    (
        general[slot::ORIG_RAX],
        general[slot::RSP],
        general[slot::RIP],
    ) = (*call, *stack, *pc);
    for (slot, value) in slot::ARGUMENTS.into_iter().zip(arguments) {
        general[slot] = *value;
    }
    Some(general)
}

pub(super) fn write_general(tid: Tid, mut general: General) -> io::Result<()> {
    ptrace::write_registers(
        tid,
        RegisterSet::General,
        bytemuck::bytes_of_mut(&mut general),
    )
}

/// The XSAVE area, or the FXSAVE area on a processor that has no other.
pub(super) fn read_float(tid: Tid) -> io::Result<Vec<u8>> {
    let mut area = vec![0; xsave::MOST];
    let size = ptrace::read_registers(tid, RegisterSet::Extended, &mut area)
        .or_else(|_| ptrace::read_registers(tid, RegisterSet::Float, &mut area))?;
    area.truncate(size);
    Ok(area)
}

pub(super) fn write_float(tid: Tid, mut area: Vec<u8>) -> io::Result<()> {
    let set = match area.len() > xsave::LEGACY_SIZE {
        true => RegisterSet::Extended,
        false => RegisterSet::Float,
    };
    ptrace::write_registers(tid, set, &mut area)
}

/// Every register of a thread, as the kernel gives them: also those that no client knows.
#[derive(Clone)]
pub struct SavedRegisters {
    pub(super) general: General,
    pub(super) xsave: Vec<u8>,
}

impl SavedRegisters {
    pub(super) fn read(tid: Tid) -> io::Result<Self> {
        Ok(Self {
            general: read_general(tid)?,
            xsave: read_float(tid)?,
        })
    }

    pub(super) fn write(&self, tid: Tid) -> io::Result<()> {
        write_general(tid, self.general)?;
        write_float(tid, self.xsave.clone())
    }

    pub fn stack(&self) -> u64 {
        self.general[slot::RSP]
    }

    pub fn pc(&self) -> u64 {
        self.general[slot::RIP]
    }

    pub fn set_avx512(&mut self, register: super::Avx512Register, value: &[u8]) {
        // A processor that lacks the register has refused the same write already.
        register.write(&mut self.xsave, value);
    }

    /// The entry of the undo log that puts them back.
    pub fn change(&self, tid: Tid) -> Change {
        Change::Call {
            tid: tid.0,
            general: self.general.into(),
            xsave: self.xsave.clone(),
        }
    }
}

/// The registers of an x86-64 thread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostRegisters {
    pub core: X86_64CoreRegs,
    pub orig_rax: u64,
    pub fs_base: u64,
    pub gs_base: u64,
    /// The upper halves of ymm0 to ymm15.
    pub ymm_high: [u128; 16],
}

impl HostRegisters {
    /// rsp.
    pub fn stack(&self) -> u64 {
        self.core.regs[7]
    }

    /// Decodes the kernel's layouts. What `float` is too short to hold reads as zero.
    pub(super) fn decode(general: &General, float: &[u8]) -> Self {
        let mut registers = Self {
            orig_rax: general[slot::ORIG_RAX],
            fs_base: general[slot::FS_BASE],
            gs_base: general[slot::GS_BASE],
            ..Self::default()
        };
        let core = &mut registers.core;
        core.regs = slot::INTEGER.map(|slot| general[slot]);
        core.rip = general[slot::RIP];
        core.eflags = general[slot::EFLAGS] as u32;
        let s = &mut core.segments;
        [s.cs, s.ss, s.ds, s.es, s.fs, s.gs] = slot::SEGMENT.map(|slot| general[slot] as u32);

        let half = |at| u32::from(u16::from_le_bytes(field(float, at)));
        let word = |at| u32::from_le_bytes(field(float, at));
        let vectors =
            |at: usize| std::array::from_fn(|i| u128::from_le_bytes(field(float, at + 16 * i)));
        core.st = std::array::from_fn(|i| field(float, xsave::ST + 16 * i));
        core.xmm = vectors(xsave::XMM);
        core.mxcsr = word(xsave::MXCSR);
        let fpu = &mut core.fpu;
        (fpu.fctrl, fpu.fstat, fpu.fop) = (
            half(xsave::CONTROL),
            half(xsave::STATUS),
            half(xsave::OPCODE),
        );
        (fpu.fioff, fpu.fiseg) = (word(xsave::INSTRUCTION), word(xsave::INSTRUCTION + 4));
        (fpu.fooff, fpu.foseg) = (word(xsave::OPERAND), word(xsave::OPERAND + 4));
        fpu.ftag = full_tag(half(xsave::TAG) as u8, fpu.fstat, &core.st);
        registers.ymm_high = vectors(xsave::YMM_HIGH);
        registers
    }

    /// The rest of the XSAVE area comes from `others`, or else stays as it is.
    pub(super) fn write(&self, tid: Tid, others: Option<&SavedRegisters>) -> io::Result<()> {
        let core = &self.core;
        let mut general = [0; slot::COUNT];
        let s = &core.segments;
        let segments = [s.cs, s.ss, s.ds, s.es, s.fs, s.gs].map(u64::from);
        let integers = slot::INTEGER.into_iter().zip(core.regs);
        for (slot, value) in integers.chain(slot::SEGMENT.into_iter().zip(segments)) {
            general[slot] = value;
        }
        general[slot::RIP] = core.rip;
        general[slot::EFLAGS] = core.eflags.into();
        general[slot::ORIG_RAX] = self.orig_rax;
        general[slot::FS_BASE] = self.fs_base;
        general[slot::GS_BASE] = self.gs_base;
        write_general(tid, general)?;

        let mut area = others.map_or_else(|| read_float(tid), |saved| Ok(saved.xsave.clone()))?;
        self.encode_float(&mut area);
        write_float(tid, area)
    }

    fn encode_float(&self, area: &mut [u8]) {
        let (core, fpu) = (&self.core, &self.core.fpu);
        if area.len() >= xsave::AVX_END {
            area[xsave::COMPONENTS_IN_USE] |= xsave::X87_SSE_AVX;
        }
        let mut put = |at: usize, bytes: &[u8]| {
            if let Some(place) = area.get_mut(at..at + bytes.len()) {
                place.copy_from_slice(bytes);
            }
        };
        put(xsave::CONTROL, &fpu.fctrl.to_le_bytes()[..2]);
        put(xsave::STATUS, &fpu.fstat.to_le_bytes()[..2]);
        put(xsave::TAG, &[abridged_tag(fpu.ftag)]);
        put(xsave::OPCODE, &fpu.fop.to_le_bytes()[..2]);
        put(
            xsave::INSTRUCTION,
            bytemuck::bytes_of(&[fpu.fioff, fpu.fiseg]),
        );
        put(xsave::OPERAND, bytemuck::bytes_of(&[fpu.fooff, fpu.foseg]));
        put(xsave::MXCSR, &core.mxcsr.to_le_bytes());
        for (i, st) in core.st.iter().enumerate() {
            put(xsave::ST + 16 * i, st);
        }
        put(xsave::XMM, bytemuck::bytes_of(&core.xmm));
        put(xsave::YMM_HIGH, bytemuck::bytes_of(&self.ymm_high));
    }
}

fn field<const N: usize>(area: &[u8], at: usize) -> [u8; N] {
    let bytes = area.get(at..at + N).and_then(|bytes| bytes.try_into().ok());
    bytes.unwrap_or([0; N])
}

/// The x87 tag of a register that holds nothing.
const EMPTY: u32 = 3;

/// Rebuilds the two-bit x87 tags, which gdb wants, from the one bit a register that FXSAVE keeps.
fn full_tag(abridged: u8, status: u32, st: &[[u8; 10]; 8]) -> u32 {
    const VALID: u32 = 0;
    const ZERO: u32 = 1;
    const SPECIAL: u32 = 2;
    let top = (status >> 11) as usize % 8;
    let tag = |physical: usize| {
        let value = &st[(physical + 8 - top) % 8];
        let exponent = u16::from_le_bytes([value[8], value[9]]) & 0x7fff;
        let integer_bit = value[7] >> 7 == 1;
        match exponent {
            _ if abridged >> physical & 1 == 0 => EMPTY,
            0 if value[..8] == [0; 8] => ZERO,
            1..0x7fff if integer_bit => VALID,
            _ => SPECIAL,
        }
    };
    (0..8).map(|physical| tag(physical) << (2 * physical)).sum()
}

fn abridged_tag(full: u32) -> u8 {
    (0..8)
        .map(|physical| u8::from(full >> (2 * physical) & 3 != EMPTY) << physical)
        .sum()
}
