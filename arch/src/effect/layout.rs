//! Where each format keeps its opcode and operands. Bit numbers are those of AMD's ISA manuals.

use crate::family::Generation::{self, Gfx9, Gfx10, Gfx11, Gfx12};
use crate::field::Field;
use crate::instruction::Encoding;

/// A run of bits in an instruction. None crosses a word.
#[derive(Clone, Copy)]
pub struct Bits {
    word: usize,
    field: Field,
}

/// An instruction's first words, with zeros after its end.
pub type Words = [u32; 3];

const fn bits(high: u32, low: u32) -> Bits {
    Bits {
        word: low as usize / 32,
        field: Field::bits(high % 32, low % 32),
    }
}

const fn bit(bit: u32) -> Bits {
    bits(bit, bit)
}

impl Bits {
    pub fn get(self, words: &Words) -> u32 {
        self.field.get(words[self.word])
    }

    pub fn get_signed(self, words: &Words) -> i32 {
        self.field.get_signed(words[self.word])
    }

    pub fn is_set(self, words: &Words) -> bool {
        self.field.is_set(words[self.word])
    }

    #[cfg(test)]
    pub fn set(self, words: &mut Words, value: u32) {
        self.field.set(&mut words[self.word], value);
    }

    #[cfg(test)]
    pub fn max(self) -> u32 {
        self.field.max()
    }
}

pub const SSRC: [Bits; 2] = [bits(7, 0), bits(15, 8)];
pub const SIMM16: Bits = bits(15, 0);
pub const SRC0: Bits = bits(8, 0);
pub const VOP3_SRC: [Bits; 3] = [bits(40, 32), bits(49, 41), bits(58, 50)];
pub const VOP3_SDST: Bits = bits(14, 8);
/// Absolute values, selections and the clamp; then the output modifier and negations.
pub const VOP3_MODIFIERS: [Bits; 2] = [bits(15, 8), bits(63, 59)];
pub const MATRIX_TO_ACC: Bits = bit(15);
pub const SDWA_SDST: Bits = bits(46, 40);
pub const SDWA_HAS_SDST: Bits = bit(47);
pub const VOPD_VDST_X: Bits = bits(63, 56);
pub const VOPD_VDST_Y: Bits = bits(55, 49);
/// The opcode and the destination of each half.
pub const VOPD3: [(Bits, Bits); 2] = [(bits(23, 18), bits(71, 64)), (bits(17, 12), bits(95, 88))];

/// The formats whose opcodes are in the table, with their names there.
pub const TABLED: [(Encoding, &str); 12] = [
    (Encoding::Sop1, "sop1"),
    (Encoding::Sop2, "sop2"),
    (Encoding::Sopk, "sopk"),
    (Encoding::Smem, "smem"),
    (Encoding::Vop1, "vop1"),
    (Encoding::Vop2, "vop2"),
    (Encoding::Vopc, "vopc"),
    (Encoding::Vop3, "vop3"),
    (Encoding::Vop3p, "vop3p"),
    (Encoding::Ds, "ds"),
    (Encoding::Flat, "flat"),
    (Encoding::Buffer, "buffer"),
];

/// The opcode of a format in [`TABLED`].
pub fn opcode(generation: Generation, encoding: Encoding) -> Option<Bits> {
    Some(match (encoding, generation) {
        (Encoding::Sop1, _) => bits(15, 8),
        (Encoding::Sop2, _) => bits(29, 23),
        (Encoding::Sopk, _) => bits(27, 23),
        (Encoding::Smem, Gfx12) => bits(18, 13),
        (Encoding::Vop1, _) => bits(16, 9),
        (Encoding::Vop2, _) => bits(30, 25),
        (Encoding::Vopc, _) | (Encoding::Ds, Gfx9) => bits(24, 17),
        (Encoding::Vop3, _) => bits(25, 16),
        (Encoding::Vop3p, Gfx12) => bits(23, 16),
        (Encoding::Vop3p, _) => bits(22, 16),
        (Encoding::Flat | Encoding::Buffer, Gfx12) => bits(21, 14),
        (Encoding::Flat, _) | (Encoding::Buffer, Gfx9) => bits(24, 18),
        (Encoding::Smem | Encoding::Ds | Encoding::Buffer, _) => bits(25, 18),
        _ => return None,
    })
}

/// The destination of a format that has one.
pub fn destination(generation: Generation, encoding: Encoding) -> Option<Bits> {
    use Encoding::{Buffer, Flat, Image, TypedBuffer};
    Some(match (encoding, generation) {
        (Encoding::Sop1 | Encoding::Sop2 | Encoding::Sopk, _) => bits(22, 16),
        (Encoding::Smem, _) => bits(12, 6),
        (Encoding::Vop1 | Encoding::Vop2, _) => bits(24, 17),
        (Encoding::Vop3 | Encoding::Vop3p, _) => bits(7, 0),
        (Flat | Buffer | Image, Gfx12) => bits(39, 32),
        (Encoding::Ds | Flat, _) => bits(63, 56),
        (Buffer | TypedBuffer | Image, _) => bits(47, 40),
        _ => return None,
    })
}

/// The bit that makes the data registers AccVGPRs, on the families that have them.
pub fn accumulator_flag(encoding: Encoding) -> Option<Bits> {
    match encoding {
        Encoding::Ds => Some(bit(25)),
        Encoding::Flat | Encoding::Buffer | Encoding::TypedBuffer => Some(bit(55)),
        Encoding::Image => Some(bit(16)),
        _ => None,
    }
}

/// The bit that makes a flat or buffer atomic return the old value.
pub fn return_flag(generation: Generation, encoding: Encoding) -> Bits {
    match (generation, encoding) {
        (Gfx12, _) => bit(52),
        (Gfx9 | Gfx10, Encoding::Flat) => bit(16),
        _ => bit(14),
    }
}

/// The bit that makes a buffer load write one more register, with its status.
pub fn status_flag(generation: Generation) -> Bits {
    match generation {
        Gfx9 | Gfx10 => bit(55),
        Gfx11 => bit(53),
        Gfx12 => bit(22),
    }
}

/// How a format addresses private memory.
pub struct Private {
    /// The fields and values that select private memory, with no address from a vector register.
    pub selectors: &'static [(Bits, u32)],
    pub base: Bits,
    pub offset: Bits,
    /// The register of a store.
    pub data: Bits,
}

/// `buffer_*` with the stack's descriptor, s[0:3], on gfx9 and gfx10.
pub const BUFFER_STACK: Private = Private {
    selectors: &[(bits(13, 12), 0), (bit(16), 0), (bits(52, 48), 0)],
    base: bits(63, 56),
    offset: bits(11, 0),
    data: bits(47, 40),
};

/// `scratch_*`, on the generations that have a flat-scratch family.
pub fn scratch(generation: Generation) -> Private {
    const GFX9: [(Bits, u32); 2] = [(bits(15, 14), 1), (bit(13), 0)];
    const GFX11: [(Bits, u32); 2] = [(bits(17, 16), 1), (bit(55), 0)];
    const GFX12: [(Bits, u32); 2] = [(bits(25, 24), 1), (bit(49), 0)];
    match generation {
        Gfx12 => Private {
            selectors: &GFX12,
            base: bits(6, 0),
            offset: bits(95, 72),
            data: bits(62, 55),
        },
        _ => Private {
            selectors: if generation == Gfx11 { &GFX11 } else { &GFX9 },
            base: bits(54, 48),
            offset: bits(12, 0),
            data: bits(47, 40),
        },
    }
}
