//! Instruction lengths and control flow. Disassembly is LLVM's job.
//!
//! Encodings are those of AMD's ISA manuals; a test compares them with LLVM's disassembler.

use crate::family::{Family, Generation};
use crate::field::Field;
use crate::register::Register;

/// The most bytes that an instruction takes on any target.
pub const MAX_BYTES: usize = 20;
/// The size of `s_trap`, and the alignment of all instructions.
pub const TRAP_BYTES: usize = 4;
/// The operand of `s_trap` for a breakpoint.
pub const BREAKPOINT_TRAP: u8 = 1;
/// The operand of `s_trap` for a failed assertion or an abort.
pub const ASSERT_TRAP: u8 = 2;
/// The operand of `s_trap` for `__builtin_debugtrap`.
pub const DEBUG_TRAP: u8 = 3;

const SOPP_BASE: u32 = 0xBF80_0000;
const SOPP_OP: Field = Field::bits(22, 16);
const SOP1_OP: Field = Field::bits(15, 8);
const SOP2_OP: Field = Field::bits(29, 23);
const SOPK_OP: Field = Field::bits(27, 23);
const SDST: Field = Field::bits(22, 16);
const SSRC0: Field = Field::bits(7, 0);
const SSRC1: Field = Field::bits(15, 8);
const SIMM16: Field = Field::bits(15, 0);
const VOP2_OP: Field = Field::bits(30, 25);
const VOP3P_OP: Field = Field::bits(22, 16);
const VOPD_OPS: [Field; 2] = [Field::bits(25, 22), Field::bits(21, 17)];
const SRC: [Field; 3] = [Field::bits(8, 0), Field::bits(17, 9), Field::bits(26, 18)];
const GFX10_NSA_WORDS: Field = Field::bits(2, 1);
const GFX11_NSA: Field = Field::bit(0);

const LITERAL: u32 = 255;
/// On gfx1250: a literal of two words.
const LITERAL64: u32 = 254;
const SDWA: u32 = 249;
const DPP16: u32 = 250;
const DPP8: [u32; 2] = [233, 234];
const MSG_DEALLOC_VGPRS: u32 = 3;
const S_ADD_PC: u32 = 75;
const S_SET_VGPR_MSB: u32 = 6;

/// An instruction format, as AMD's manuals name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Scalar, one source.
    Sop1,
    /// Scalar, two sources.
    Sop2,
    /// Scalar compare.
    Sopc,
    /// Scalar, with a 16-bit constant.
    Sopk,
    /// Program control.
    Sopp,
    /// Scalar memory.
    Smem,
    /// Vector, one source.
    Vop1,
    /// Vector, two sources.
    Vop2,
    /// Vector compare.
    Vopc,
    /// Vector, three sources.
    Vop3,
    /// Packed and matrix arithmetic.
    Vop3p,
    /// Two vector operations at once.
    Vopd,
    /// Two vector operations with three sources each, on gfx1250.
    Vopd3,
    /// LDS.
    Ds,
    /// Flat, global and scratch memory.
    Flat,
    /// An untyped buffer, or any buffer on gfx12.
    Buffer,
    /// A typed buffer.
    TypedBuffer,
    /// An image.
    Image,
    /// Interpolation or export, with its length in words.
    Graphics(u8),
}

impl Encoding {
    /// The format of the instruction that starts with `word`.
    pub fn of(generation: Generation, word: u32) -> Option<Self> {
        use Generation::{Gfx9, Gfx10, Gfx11, Gfx12};
        Some(match (word >> 23, generation) {
            (0x000..=0x0f7, _) => Self::Vop2,
            (0x0f8..=0x0fb, _) => Self::Vopc,
            (0x0fc..=0x0ff, _) => Self::Vop1,
            (0x100..=0x15f, _) => Self::Sop2,
            (0x160..=0x17c, _) => Self::Sopk,
            (0x17d, _) => Self::Sop1,
            (0x17e, _) => Self::Sopc,
            (0x17f, _) => Self::Sopp,
            (0x1a7, Gfx9) | (0x198..=0x199, Gfx10 | Gfx11 | Gfx12) => Self::Vop3p,
            (0x19a..=0x19b, Gfx11 | Gfx12) => Self::Graphics(2),
            (0x19c..=0x19d, Gfx11 | Gfx12) => Self::Graphics(1),
            (0x19e..=0x19f, Gfx12) => Self::Vopd3,
            _ => match (word >> 26, generation) {
                (0x30, Gfx9) | (0x3d, Gfx10 | Gfx11 | Gfx12) => Self::Smem,
                (0x31, Gfx9) | (0x3e, Gfx10 | Gfx11 | Gfx12) => Self::Graphics(2),
                (0x35, Gfx9) | (0x32, Gfx10) => Self::Graphics(1),
                (0x32, Gfx11 | Gfx12) => Self::Vopd,
                (0x34, Gfx9) | (0x35, _) => Self::Vop3,
                (0x36, _) => Self::Ds,
                (0x37, Gfx9 | Gfx10 | Gfx11) | (0x3b, Gfx12) => Self::Flat,
                (0x38, Gfx9 | Gfx10 | Gfx11) | (0x31, Gfx12) => Self::Buffer,
                (0x3a, Gfx9 | Gfx10 | Gfx11) => Self::TypedBuffer,
                (0x3c, Gfx9 | Gfx10 | Gfx11) | (0x34 | 0x39, Gfx12) => Self::Image,
                _ => return None,
            },
        })
    }
}

/// What a conditional branch tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// SCC has this value.
    Scc(bool),
    /// Whether VCC is zero has this value.
    VccZero(bool),
    /// Whether EXEC is zero has this value.
    ExecZero(bool),
    /// A debug flag or a subvector loop, which compilers do not emit.
    Other,
}

/// A barrier that waves can wait at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    /// The workgroup's.
    Workgroup,
    /// On gfx1250, one that some of a workgroup's waves have joined.
    Named,
    /// On gfx1250, that of all the workgroups of a cluster.
    Cluster,
}

impl Barrier {
    /// The barrier of an instruction whose flow is [`Flow::Barrier`].
    pub fn of(family: &Family, bytes: &[u8]) -> Self {
        match word(bytes, 0).map(|word| SIMM16.get_signed(word)) {
            Some(-3) if family.has_clusters() => Self::Cluster,
            Some(0..) if family.is_gfx12_5 => Self::Named,
            _ => Self::Workgroup,
        }
    }
}

/// A scalar operand's code, which for a 64-bit operand names the lower register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScalarOperand(pub u8);

impl ScalarOperand {
    const VCC: u8 = 106;
    const FIRST_TTMP: u8 = 108;
    const EXEC: u8 = 126;

    /// The register that holds the operand's 32 bits, and their byte offset in it.
    pub fn register(self, family: &Family) -> Option<(Register, usize)> {
        let m0 = if family.generation >= Generation::Gfx11 {
            125
        } else {
            124
        };
        let half = 4 * usize::from(self.0 % 2);
        Some(match self.0 {
            code if code < family.sgprs => (Register::Scalar(code), 0),
            code if code & !1 == Self::VCC => (Register::Vcc, half),
            code if code & !1 == Self::EXEC => (Register::Exec, half),
            code if code == m0 => (Register::M0, 0),
            code @ Self::FIRST_TTMP..=123 => (Register::Ttmp(code - Self::FIRST_TTMP), 0),
            _ => return None,
        })
    }

    /// The operand that holds the next 32 bits.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// How an instruction moves or uses the pc. Offsets are bytes from the instruction's own address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// It goes on to the next instruction.
    Next,
    /// `s_branch`, or `s_add_pc_i64` with a constant.
    Branch(i32),
    /// `s_cbranch_*`.
    BranchIf(Condition, i32),
    /// `s_call_b64`, with the pair that gets the return address.
    Call(ScalarOperand, i32),
    /// `s_swappc_b64`: an indirect call.
    SwapPc {
        /// The pair that gets the return address.
        link: ScalarOperand,
        /// The pair that holds the callee.
        target: ScalarOperand,
    },
    /// `s_setpc_b64`: a return, a tail call or a long jump.
    SetPc(ScalarOperand),
    /// `s_getpc_b64`, which goes on to the next instruction.
    GetPc(ScalarOperand),
    /// `s_endpgm`.
    End,
    /// `s_trap`, with its id.
    Trap(u8),
    /// `s_barrier`, or `s_barrier_wait` on gfx12.
    Barrier,
    /// The message that releases the vector registers before the end.
    ReleaseVgprs,
    /// `s_clause`, which goes on to the next instruction.
    Clause,
    /// A fork, a join, a return from the trap handler or a computed `s_add_pc_i64`: only the
    /// hardware knows where it goes.
    Irregular,
}

/// What a debugger needs to know of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Its length in bytes, with any literal.
    pub length: usize,
    /// Its format.
    pub encoding: Encoding,
    /// What it does with the pc.
    pub flow: Flow,
}

impl Instruction {
    /// Decodes the instruction at the start of `bytes`, unless it is cut short or of no format.
    pub fn decode(family: &Family, bytes: &[u8]) -> Option<Self> {
        let first = word(bytes, 0)?;
        let encoding = Encoding::of(family.generation, first)?;
        let extended = family.is_gfx12_5.then(|| gfx12_5_words(encoding, bytes));
        let words = (extended.flatten()).or_else(|| words(family.generation, encoding, bytes));
        let length = 4 * words?;
        let flow = match encoding {
            Encoding::Sop1 if family.is_gfx12_5 && SOP1_OP.get(first) == S_ADD_PC => {
                pc_addend(bytes)
                    .and_then(|addend| i32::try_from(addend.checked_add(length as i64)?).ok())
                    .map_or(Flow::Irregular, Flow::Branch)
            }
            _ => flow(family.generation, encoding, first),
        };
        (length <= bytes.len()).then_some(Self {
            length,
            encoding,
            flow,
        })
    }

    /// Whether it calls a function.
    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call(..) | Flow::SwapPc { .. })
    }

    /// Whether it can go anywhere but to the next instruction, calls aside.
    pub fn is_jump(&self) -> bool {
        matches!(
            self.flow,
            Flow::Branch(_) | Flow::BranchIf(..) | Flow::SetPc(_) | Flow::End | Flow::Irregular
        )
    }
}

/// Walks `code`, giving each offset and its instruction. A word that starts none is given alone.
pub fn sweep<'a>(
    family: &'a Family,
    code: &'a [u8],
) -> impl Iterator<Item = (usize, Option<Instruction>)> + 'a {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let rest = code.get(offset..).filter(|rest| rest.len() >= 4)?;
        let (at, instruction) = (offset, Instruction::decode(family, rest));
        offset += instruction.map_or(4, |instruction| instruction.length);
        Some((at, instruction))
    })
}

/// Whether a word is what LLVM puts between functions: `s_nop 0` or `s_code_end`.
pub fn is_padding(word: [u8; 4]) -> bool {
    [SOPP_BASE, SOPP_BASE | SOPP_OP.place(31)].contains(&u32::from_le_bytes(word))
}

impl Family {
    /// The encoding of `s_trap id`.
    pub fn trap(&self, id: u8) -> [u8; TRAP_BYTES] {
        let op = if self.generation >= Generation::Gfx11 {
            16
        } else {
            18
        };
        (SOPP_BASE | SOPP_OP.place(op) | u32::from(id)).to_le_bytes()
    }

    /// The encoding of an `s_branch` to so many bytes past its own end, if it can reach there.
    pub fn branch(&self, distance: i64) -> Option<[u8; 4]> {
        let op = if self.generation >= Generation::Gfx11 {
            32
        } else {
            2
        };
        let words = i16::try_from(distance / 4).ok()?.cast_unsigned();
        Some((SOPP_BASE | SOPP_OP.place(op) | u32::from(words)).to_le_bytes())
    }

    /// From gfx11, the encoding of the message that releases the vector registers.
    pub fn release_of_vgprs(&self) -> [u8; 4] {
        (SOPP_BASE | SOPP_OP.place(54) | MSG_DEALLOC_VGPRS).to_le_bytes()
    }

    /// Whether the instruction that starts with `word` is `s_set_vgpr_msb`.
    pub(crate) fn switches_vgpr_banks(&self, word: u32) -> bool {
        self.has_vgpr_banks() && word & !SIMM16.mask() == SOPP_BASE | SOPP_OP.place(S_SET_VGPR_MSB)
    }

    /// The encoding of `s_endpgm`.
    pub fn endpgm(&self) -> [u8; 4] {
        let op = if self.generation >= Generation::Gfx11 {
            48
        } else {
            1
        };
        (SOPP_BASE | SOPP_OP.place(op)).to_le_bytes()
    }
}

/// An instruction's word at `index`.
pub fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes
        .as_chunks()
        .0
        .get(index)
        .copied()
        .map(u32::from_le_bytes)
}

/// The constant that `s_add_pc_i64` adds to the next instruction's address.
fn pc_addend(bytes: &[u8]) -> Option<i64> {
    Some(match SSRC0.get(word(bytes, 0)?) {
        code @ 128..=192 => i64::from(code) - 128,
        code @ 193..=208 => 192 - i64::from(code),
        LITERAL => (word(bytes, 1)? as i32).into(),
        LITERAL64 => i64::from_le_bytes(*bytes.get(4..)?.first_chunk()?),
        _ => return None,
    })
}

/// The length of an instruction that is longer on gfx1250 than the rest of gfx12 would take it for.
fn gfx12_5_words(encoding: Encoding, bytes: &[u8]) -> Option<usize> {
    /// The upper half of a VOP3P instruction's first word, with its opcode.
    const PREFIX: Field = Field::bits(31, 16);
    let first = word(bytes, 0)?;
    let has = |fields: &[Field]| fields.iter().any(|it| it.get(first) == LITERAL64);
    let is_long = match encoding {
        Encoding::Vopd3 => true,
        // s_get_pc_i64, s_get_shader_cycles_u64 and s_sendmsg_rtn have no source.
        Encoding::Sop1 => has(&[SSRC0]) && !matches!(SOP1_OP.get(first), 6 | 71 | 76 | 77),
        Encoding::Sop2 | Encoding::Sopc => has(&[SSRC0, SSRC1]),
        Encoding::Vop1 | Encoding::Vopc => has(&[SRC[0]]),
        // v_fmamk_f64 and v_fmaak_f64 always have a constant.
        Encoding::Vop2 => has(&[SRC[0]]) || matches!(VOP2_OP.get(first), 35 | 36),
        // A load of scales and the multiplication that it scales are one instruction.
        Encoding::Vop3p if matches!(PREFIX.get(first), 0xcc35 | 0xcc3a) => {
            return matches!(PREFIX.get(word(bytes, 2)?), 0xcc33 | 0xcc88).then_some(4);
        }
        _ => false,
    };
    is_long.then_some(3)
}

fn words(generation: Generation, encoding: Encoding, bytes: &[u8]) -> Option<usize> {
    use Generation::{Gfx9, Gfx10, Gfx11, Gfx12};
    let first = word(bytes, 0)?;
    let scalar_literal = SSRC0.get(first) == LITERAL || SSRC1.get(first) == LITERAL;
    let dpp = |source: u32| source == DPP16 || (generation >= Gfx10 && DPP8.contains(&source));
    let source = SRC[0].get(first);
    let vector_extra = source == LITERAL || dpp(source) || (source == SDWA && generation <= Gfx10);
    let (base, extra) = match encoding {
        Encoding::Sopp => (1, false),
        // s_sendmsg_rtn keeps a message in the source field.
        Encoding::Sop1 if generation >= Gfx11 && matches!(SOP1_OP.get(first), 76 | 77) => {
            (1, false)
        }
        Encoding::Sop1 if matches!(flow(generation, encoding, first), Flow::GetPc(_)) => (1, false),
        Encoding::Sop1 => (1, SSRC0.get(first) == LITERAL),
        Encoding::Sopc => (1, scalar_literal),
        // s_fmaak_f32 and s_fmamk_f32 always have a constant.
        Encoding::Sop2 => (
            1,
            scalar_literal || (generation >= Gfx11 && matches!(SOP2_OP.get(first), 69 | 70)),
        ),
        // So has s_setreg_imm32_b32.
        Encoding::Sopk => (
            1,
            matches!(
                (generation, SOPK_OP.get(first)),
                (Gfx9, 20) | (Gfx10, 21) | (Gfx11 | Gfx12, 19)
            ),
        ),
        Encoding::Vop1 | Encoding::Vopc => (1, vector_extra),
        // So have v_madmk, v_madak, v_fmamk and v_fmaak.
        Encoding::Vop2 => {
            let constant = matches!(
                (generation, VOP2_OP.get(first)),
                (Gfx9, 23 | 24 | 36 | 37)
                    | (Gfx10, 32 | 33)
                    | (Gfx10 | Gfx11 | Gfx12, 44 | 45 | 55 | 56)
            );
            (1, vector_extra || constant)
        }
        // v_mfma_ld_scale_b32 and the multiplication that it scales are one instruction.
        Encoding::Vop3p if generation == Gfx9 && VOP3P_OP.get(first) == 44 => {
            let scaled = word(bytes, 2).is_some_and(|third| {
                Encoding::of(generation, third) == Some(encoding)
                    && matches!(VOP3P_OP.get(third), 45 | 46)
            });
            (if scaled { 4 } else { 2 }, false)
        }
        Encoding::Vop3 | Encoding::Vop3p => {
            let second = word(bytes, 1)?;
            let literal = generation >= Gfx10 && SRC.iter().any(|src| src.get(second) == LITERAL);
            (
                2,
                literal || (generation >= Gfx11 && dpp(SRC[0].get(second))),
            )
        }
        Encoding::Vopd => {
            let constant = VOPD_OPS.iter().any(|op| matches!(op.get(first), 1 | 2));
            (
                2,
                constant || source == LITERAL || SRC[0].get(word(bytes, 1)?) == LITERAL,
            )
        }
        Encoding::Vopd3 => return None,
        Encoding::Smem | Encoding::Ds | Encoding::TypedBuffer => (2, false),
        Encoding::Flat | Encoding::Buffer => (2, generation == Gfx12),
        Encoding::Image => match generation {
            Gfx9 => (2, false),
            Gfx10 => (2 + GFX10_NSA_WORDS.get(first) as usize, false),
            Gfx11 => (2, GFX11_NSA.is_set(first)),
            Gfx12 => (3, false),
        },
        Encoding::Graphics(words) => (words.into(), false),
    };
    Some(base + usize::from(extra))
}

fn flow(generation: Generation, encoding: Encoding, word: u32) -> Flow {
    use Generation::{Gfx9, Gfx10, Gfx11, Gfx12};
    let offset = 4 + 4 * SIMM16.get_signed(word);
    let link = ScalarOperand(SDST.get(word) as u8);
    let target = ScalarOperand(SSRC0.get(word) as u8);
    let branch_if = |index: u32| {
        let condition = match index {
            0 | 1 => Condition::Scc(index == 1),
            2 | 3 => Condition::VccZero(index == 2),
            _ => Condition::ExecZero(index == 4),
        };
        Flow::BranchIf(condition, offset)
    };
    match encoding {
        Encoding::Sopp => match (generation, SOPP_OP.get(word)) {
            (Gfx9 | Gfx10, 1 | 27 | 30) | (Gfx11 | Gfx12, 48..=50) => Flow::End,
            (Gfx9 | Gfx10, 2) | (Gfx11 | Gfx12, 32) => Flow::Branch(offset),
            (Gfx9 | Gfx10, op @ 4..=9) => branch_if(op - 4),
            (Gfx11 | Gfx12, op @ 33..=38) => branch_if(op - 33),
            (Gfx9 | Gfx10, 23..=26) | (Gfx11, 39..=42) => Flow::BranchIf(Condition::Other, offset),
            (Gfx9 | Gfx10, 18) | (Gfx11 | Gfx12, 16) => Flow::Trap(target.0),
            (Gfx9 | Gfx10, 10) | (Gfx11, 61) | (Gfx12, 20) => Flow::Barrier,
            (Gfx10, 33) | (Gfx11 | Gfx12, 5) => Flow::Clause,
            (Gfx11 | Gfx12, 54) if SIMM16.get(word) == MSG_DEALLOC_VGPRS => Flow::ReleaseVgprs,
            _ => Flow::Next,
        },
        Encoding::Sop1 => match (generation, SOP1_OP.get(word)) {
            (Gfx9, 28) | (Gfx10, 31) | (Gfx11 | Gfx12, 71) => Flow::GetPc(link),
            (Gfx9, 29) | (Gfx10, 32) | (Gfx11 | Gfx12, 72) => Flow::SetPc(target),
            (Gfx9, 30) | (Gfx10, 33) | (Gfx11 | Gfx12, 73) => Flow::SwapPc { link, target },
            (Gfx9, 31 | 46) | (Gfx10, 34) | (Gfx11 | Gfx12, 74) => Flow::Irregular,
            _ => Flow::Next,
        },
        Encoding::Sopk => match (generation, SOPK_OP.get(word)) {
            (Gfx9, 21) | (Gfx10, 22) | (Gfx11 | Gfx12, 20) => Flow::Call(link, offset),
            (Gfx10, 27 | 28) | (Gfx11, 22 | 23) => Flow::BranchIf(Condition::Other, offset),
            (Gfx9, 16) => Flow::Irregular,
            _ => Flow::Next,
        },
        Encoding::Sop2 if generation == Gfx9 && matches!(SOP2_OP.get(word), 41 | 43) => {
            Flow::Irregular
        }
        _ => Flow::Next,
    }
}
