//! Joins an opcode's class and an instruction's operand fields into an [`Effect`].

use super::layout::{self, Bits, Words};
use super::table::Class;
use super::{Arithmetic, EXEC, Effect, Operation, Source, Spill, Vector};
use crate::family::{Family, Generation};
use crate::instruction::{Encoding, Instruction, ScalarOperand, word};

const VCC: u32 = 106;
const SHARED_BASE: u32 = 235;
const SDWA: u32 = 249;
const LITERAL64: u32 = 254;
const LITERAL: u32 = 255;
const FIRST_VECTOR: u32 = 256;
/// The bit of a short format's register field that selects the upper 16 bits.
const UPPER_HALF: u32 = 128;
/// The most that a typed buffer or an image gives: four channels and a status.
const TEXEL_REGISTERS: u8 = 5;
/// From this opcode on, a half of VOPD3 gives a double.
const FIRST_DUAL_F64: u32 = 32;

pub fn effect(family: &Family, lanes: u32, bytes: &[u8]) -> Option<Effect> {
    let encoding = Encoding::of(family.generation, word(bytes, 0)?)?;
    // A scaled multiplication is the load of its scales, and then the plain one.
    let is_scaled =
        family.is_gfx12_5 && Instruction::decode(family, bytes).is_some_and(|it| it.length == 16);
    let bytes = if is_scaled { &bytes[8..] } else { bytes };
    let mut decoder = Decoder {
        family,
        mask_words: (lanes / 32) as u8,
        encoding,
        words: std::array::from_fn(|index| word(bytes, index).unwrap_or(0)),
        effect: Effect::default(),
    };
    let class = match (layout::opcode(family.generation, encoding), encoding) {
        (Some(opcode), _) => Class::of(family, encoding, decoder.get(opcode)),
        (None, Encoding::TypedBuffer | Encoding::Image) => Class::Vector(TEXEL_REGISTERS),
        (None, Encoding::Vopd) => {
            // The second destination's lowest bit is the opposite of the first's.
            let x = decoder.get(layout::VOPD_VDST_X);
            let y = decoder.get(layout::VOPD_VDST_Y) << 1 | !x & 1;
            decoder.write_vectors(Vector(x as u16), 1);
            decoder.write_vectors(Vector(y as u16), 1);
            Class::Nothing
        }
        (None, Encoding::Vopd3) => {
            for (opcode, to) in layout::VOPD3 {
                let count = 1 + u8::from(decoder.get(opcode) >= FIRST_DUAL_F64);
                decoder.write_vectors(Vector(decoder.get(to) as u16), count);
            }
            Class::Nothing
        }
        // From here on the same numbers name other registers, so nothing is known of them.
        (None, _) if family.switches_vgpr_banks(decoder.words[0]) => {
            decoder.effect.vectors[0] = 0..Vector::FIRST_ACC;
            Class::Nothing
        }
        (None, _) => Class::Nothing,
    };
    decoder.note_writes(class);
    decoder.effect.compares = matches!(class, Class::Compare | Class::CompareExec);
    decoder.effect.operation = decoder.operation(class);
    Some(decoder.effect)
}

struct Decoder<'a> {
    family: &'a Family,
    /// How many scalar registers a lane mask takes.
    mask_words: u8,
    encoding: Encoding,
    words: Words,
    effect: Effect,
}

impl Decoder<'_> {
    fn get(&self, bits: Bits) -> u32 {
        bits.get(&self.words)
    }

    fn is_short(&self) -> bool {
        !matches!(self.encoding, Encoding::Vop3 | Encoding::Vop3p)
    }

    fn destination(&self) -> u32 {
        layout::destination(self.family.generation, self.encoding).map_or(0, |bits| self.get(bits))
    }

    /// The register that a data field names, given the instruction's AccVGPR flag.
    fn data(&self, field: u32) -> Vector {
        let flag = layout::accumulator_flag(self.encoding).filter(|_| self.family.has_acc_vgprs());
        if flag.is_some_and(|flag| flag.is_set(&self.words)) {
            acc(field)
        } else {
            Vector(field as u16)
        }
    }

    fn is_null(&self, code: u32) -> bool {
        match self.family.generation {
            Generation::Gfx9 => false,
            Generation::Gfx10 => code == 125,
            Generation::Gfx11 | Generation::Gfx12 => code == 124,
        }
    }

    fn source(&self, code: u32) -> Source {
        match code {
            _ if self.is_null(code) => Source::Constant(0),
            0..=127 => Source::Register(ScalarOperand(code as u8)),
            128..=192 => Source::Constant(i64::from(code) - 128),
            193..=208 => Source::Constant(192 - i64::from(code)),
            LITERAL => Source::Constant(self.words[if self.is_short() { 1 } else { 2 }].into()),
            LITERAL64 if self.family.is_gfx12_5 && self.is_short() => {
                Source::Constant(i64::from(self.words[1]) | i64::from(self.words[2]) << 32)
            }
            SHARED_BASE => Source::SharedBase,
            _ => Source::Other,
        }
    }

    /// A vector instruction's first source field.
    fn first_source(&self) -> u32 {
        self.get(if self.is_short() {
            layout::SRC0
        } else {
            layout::VOP3_SRC[0]
        })
    }

    fn write_scalars(&mut self, first: u32, count: u8) {
        if !self.is_null(first) {
            let run = (1u128 << count) - 1;
            self.effect.scalars |= run.checked_shl(first).unwrap_or(0);
        }
    }

    fn write_vectors(&mut self, first: Vector, count: u8) {
        let end = (first.0 + u16::from(count)).min(Vector::COUNT as u16);
        let free = usize::from(!self.effect.vectors[0].is_empty());
        self.effect.vectors[free] = first.0..end;
    }

    fn write_comparison(&mut self) {
        let sdwa = self.family.generation <= Generation::Gfx10 && self.first_source() == SDWA;
        let mask = if !self.is_short() {
            self.destination()
        } else if sdwa && layout::SDWA_HAS_SDST.is_set(&self.words) {
            self.get(layout::SDWA_SDST)
        } else {
            VCC
        };
        self.write_scalars(mask, self.mask_words);
    }

    /// How many registers a load writes besides its data.
    fn status_registers(&self) -> u8 {
        let flag = layout::status_flag(self.family.generation);
        // From gfx90a the same bit selects AccVGPRs.
        let selects_acc = self.family.has_acc_vgprs();
        u8::from(self.encoding == Encoding::Buffer && !selects_acc && flag.is_set(&self.words))
    }

    fn note_writes(&mut self, class: Class) {
        let to = self.destination();
        let exec = EXEC.0.into();
        match class {
            Class::Nothing | Class::Store(_) => {}
            Class::Scalar(count) | Class::Alu(_, count) => self.write_scalars(to, count),
            Class::ReadLane => self.write_scalars(to, 1),
            Class::SaveExec(_, count) | Class::WriteExec(count) => {
                self.write_scalars(to, count);
                self.write_scalars(exec, count);
            }
            Class::Vector(count) | Class::Load(count) => {
                self.write_vectors(self.data(to), count + self.status_registers());
            }
            Class::Atomic(count) => {
                if layout::return_flag(self.family.generation, self.encoding).is_set(&self.words) {
                    self.write_vectors(self.data(to), count);
                }
            }
            Class::Matrix(count) if !layout::MATRIX_TO_ACC.is_set(&self.words) => {
                self.write_vectors(Vector(to as u16), count);
            }
            Class::Acc(count) | Class::Matrix(count) => self.write_vectors(acc(to), count),
            Class::CopyToAcc | Class::CopyAcc => self.write_vectors(acc(to), 1),
            Class::Copy | Class::CopyFromAcc | Class::WriteLane => {
                self.write_vectors(Vector(to as u16), 1);
            }
            Class::Half => self.write_vectors(Vector((to % UPPER_HALF) as u16), 1),
            Class::SwapVectors(halves) => {
                let registers = if halves { UPPER_HALF } else { FIRST_VECTOR };
                for field in [to, self.first_source()] {
                    self.write_vectors(Vector((field % registers) as u16), 1);
                }
            }
            Class::Carry(count) => {
                self.write_vectors(Vector(to as u16), count);
                let mask = if self.is_short() {
                    VCC
                } else {
                    self.get(layout::VOP3_SDST)
                };
                self.write_scalars(mask, self.mask_words);
            }
            Class::Compare => self.write_comparison(),
            Class::CompareExec => {
                self.write_scalars(exec, self.mask_words);
                if self.family.generation == Generation::Gfx9 {
                    self.write_comparison();
                }
            }
        }
    }

    fn operation(&self, class: Class) -> Option<Operation> {
        let to = self.destination();
        let scalar = (!self.is_null(to)).then_some(ScalarOperand(to as u8));
        let from = self.first_source().checked_sub(FIRST_VECTOR);
        let vector = |field: u32| Vector(field as u16);
        let sources = layout::SSRC.map(|bits| self.source(self.get(bits)));
        Some(match class {
            Class::Alu(arithmetic, words) => Operation::Scalar {
                arithmetic,
                to: scalar?,
                sources: match (self.encoding, arithmetic) {
                    (Encoding::Sopk, _) => {
                        let constant = layout::SIMM16.get_signed(&self.words);
                        [Source::Constant(constant.into()), self.source(to)]
                    }
                    (_, Arithmetic::Move | Arithmetic::Not) => [sources[0], Source::Constant(0)],
                    _ => sources,
                },
                // The upper word of a sum depends on a carry.
                words: if arithmetic == Arithmetic::Add {
                    1
                } else {
                    words
                },
                saves_exec: None,
            },
            Class::SaveExec(arithmetic, words) => Operation::Scalar {
                arithmetic,
                to: EXEC,
                sources: [sources[0], Source::Register(EXEC)],
                words,
                saves_exec: scalar,
            },
            Class::Copy if self.is_unmodified() => copy(vector(to), vector(from?)),
            Class::CopyToAcc => copy(acc(to), vector(from?)),
            Class::CopyFromAcc => copy(vector(to), acc(from?)),
            Class::CopyAcc => copy(acc(to), acc(from?)),
            Class::ReadLane => Operation::ReadLane {
                to: scalar?,
                from: vector(from?),
                lane: self.lane()?,
            },
            Class::WriteLane => Operation::WriteLane {
                to: vector(to),
                lane: self.lane()?,
                from: self.source(self.first_source()),
            },
            Class::Load(count) => Operation::Load(self.spill(count, Some(to))?),
            Class::Store(count) => Operation::Store(self.spill(count, None)?),
            _ => return None,
        })
    }

    fn is_unmodified(&self) -> bool {
        self.is_short() || (layout::VOP3_MODIFIERS.iter()).all(|bits| self.get(*bits) == 0)
    }

    fn lane(&self) -> Option<u8> {
        match self.source(self.get(layout::VOP3_SRC[1])) {
            Source::Constant(lane) => Some(lane as u8 % (32 * self.mask_words).max(32)),
            _ => None,
        }
    }

    /// The access as a spill, if its address is the stack's and the same for all lanes.
    fn spill(&self, count: u8, destination: Option<u32>) -> Option<Spill> {
        let (format, signed) = match (self.encoding, self.family.flat_scratch) {
            (Encoding::Buffer, false) => (layout::BUFFER_STACK, false),
            (Encoding::Flat, true) => (layout::scratch(self.family.generation), true),
            _ => return None,
        };
        if (format.selectors.iter()).any(|&(bits, value)| self.get(bits) != value) {
            return None;
        }
        let first = self.data(destination.unwrap_or(self.get(format.data)));
        let base = match self.get(format.base) {
            // The upper half of EXEC stands for no register.
            127 => Source::Constant(0),
            code => self.source(code),
        };
        let offset = if signed {
            format.offset.get_signed(&self.words)
        } else {
            self.get(format.offset) as i32
        };
        (usize::from(first.0) + usize::from(count) <= Vector::COUNT).then_some(Spill {
            first,
            count,
            base,
            offset,
        })
    }
}

fn acc(field: u32) -> Vector {
    Vector(Vector::FIRST_ACC + field as u16)
}

fn copy(to: Vector, from: Vector) -> Operation {
    Operation::Copy { to, from }
}
