//! The first step of decoding: an instruction's encoding, mnemonic and length.

use crate::Family;
use crate::number::field;
use crate::opcodes::{Encoding, mnemonic};
use crate::operand::Banks;
use crate::operand::code::{DPP8, DPP8_FETCH_INACTIVE, DPP16, LITERAL, LITERAL64, SDWA};

/// The most words that an instruction of a modelled encoding takes.
pub(crate) const MAX_WORDS: usize = 3;

/// Why some words cannot be run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The hardware has no such instruction.
    Illegal,
    /// The hardware has it and the interpreter does not. The text names it.
    NotModelled(String),
}

/// An instruction whose fields are not yet taken apart.
pub(crate) struct Encoded {
    pub family: Family,
    pub encoding: Encoding,
    pub opcode: u32,
    pub mnemonic: &'static str,
    pub words: [u32; MAX_WORDS],
    /// How many of the words belong to it.
    pub length: usize,
    pub banks: Banks,
}

impl Encoded {
    pub fn parse(family: Family, words: [u32; MAX_WORDS], banks: Banks) -> Result<Self, Refusal> {
        let (encoding, opcode) = classify(family, words[0])?;
        let mnemonic = mnemonic(family, encoding, opcode).ok_or(Refusal::Illegal)?;
        let mut encoded = Self {
            family,
            encoding,
            opcode,
            mnemonic,
            words,
            length: 0,
            banks,
        };
        encoded.length = encoded.measure();
        Ok(encoded)
    }

    pub fn generation(&self) -> u32 {
        self.family.generation()
    }

    /// The literal constant, if there is one: always the last word.
    pub fn literal(&self) -> u32 {
        self.words[self.length - 1]
    }

    /// The mnemonic of the second half of a VOPD pair.
    pub fn second_mnemonic(&self) -> Option<&'static str> {
        match self.encoding {
            Encoding::Vopd3 => {
                mnemonic(self.family, Encoding::Vopd3Y, field(self.words[0], 17, 12))
            }
            _ => mnemonic(self.family, Encoding::Vopd, field(self.words[0], 21, 17)),
        }
    }

    /// Whether its constant takes two words, as on gfx1250 it can.
    pub fn has_long_literal(&self) -> bool {
        use Encoding::*;
        let is_long = |high, low| field(self.words[0], high, low) == LITERAL64;
        self.family == Family::Gfx125
            && match self.encoding {
                Sop1 => is_long(7, 0) && !self.mnemonic.starts_with("s_sendmsg"),
                Sop2 | Sopc => is_long(7, 0) || is_long(15, 8),
                Vop1 | Vop2 | Vopc => is_long(8, 0) || self.mnemonic.ends_with("k_f64"),
                _ => false,
            }
    }

    /// Refuses an instruction whose decoder knows only v0 to v255, if MODE names other banks.
    pub fn in_first_bank(&self) -> Result<(), Refusal> {
        if self.banks == Banks::default() {
            Ok(())
        } else {
            Err(self.not_modelled_with("registers above v255"))
        }
    }

    /// Refuses the instruction as a whole.
    pub fn not_modelled(&self) -> Refusal {
        Refusal::NotModelled(self.mnemonic.into())
    }

    /// Refuses one feature of the instruction.
    pub fn not_modelled_with(&self, feature: &str) -> Refusal {
        Refusal::NotModelled(format!("{} with {feature}", self.mnemonic))
    }

    fn measure(&self) -> usize {
        use Encoding::*;
        let [first, second, _] = self.words;
        let literal = |word, high, low| field(word, high, low) == LITERAL;
        let extended =
            |word| [LITERAL, SDWA, DPP16, DPP8, DPP8_FETCH_INACTIVE].contains(&field(word, 8, 0));
        let has_constant = |name: &str| name.contains("mk_f") || name.contains("ak_f");
        let constant = has_constant(self.mnemonic);
        let (fixed, one_more) = match self.encoding {
            _ if self.has_long_literal() => (3, false),
            Vopd3 | Vopd3Y => (3, false),
            Sopp => (1, false),
            Sopk => (1, self.mnemonic == "s_setreg_imm32_b32"),
            Sop1 => (
                1,
                literal(first, 7, 0) && !self.mnemonic.starts_with("s_sendmsg"),
            ),
            Sop2 | Sopc => (1, constant || literal(first, 7, 0) || literal(first, 15, 8)),
            Vop1 | Vop2 | Vopc => (1, constant || extended(first)),
            Vop3 | Vop3p if self.generation() == 9 => (2, false),
            Vop3 | Vop3p => (
                2,
                extended(second) || literal(second, 17, 9) || literal(second, 26, 18),
            ),
            Vopd => {
                let constant = constant || self.second_mnemonic().is_some_and(has_constant);
                (2, constant || literal(first, 8, 0) || literal(second, 8, 0))
            }
            Smem | Ds => (2, false),
            Flat | Global | Scratch | Mubuf => (2, self.generation() == 12),
        };
        fixed + usize::from(one_more)
    }
}

/// Finds the encoding and the opcode in an instruction's first word.
fn classify(family: Family, word: u32) -> Result<(Encoding, u32), Refusal> {
    use Encoding::*;
    let at = |encoding, high, low| Ok((encoding, field(word, high, low)));
    let segment = |low| {
        [Flat, Scratch, Global]
            .get(field(word, low + 1, low) as usize)
            .copied()
    };
    let other = |name: &str| Err(Refusal::NotModelled(format!("the {name} encoding")));
    match word >> 23 {
        0x000..0x0f8 => return at(Vop2, 30, 25),
        0x0f8..0x0fc => return at(Vopc, 24, 17),
        0x0fc..0x100 if family.generation() == 12 => return at(Vop1, 15, 9),
        0x0fc..0x100 => return at(Vop1, 16, 9),
        0x100..0x160 => return at(Sop2, 29, 23),
        0x160..0x17d => return at(Sopk, 27, 23),
        0x17d => return at(Sop1, 15, 8),
        0x17e => return at(Sopc, 22, 16),
        0x17f => return at(Sopp, 22, 16),
        0x1a7 if family.generation() == 9 => return at(Vop3p, 22, 16),
        _ => {}
    }
    match (family.generation(), word >> 26) {
        (9, 0b11_0000) | (10 | 11, 0b11_1101) => at(Smem, 25, 18),
        (12, 0b11_1101) => at(Smem, 18, 13),
        (9, 0b11_0100) | (10.., 0b11_0101) => at(Vop3, 25, 16),
        (12, 0b11_0011) if family == Family::Gfx125 && field(word, 25, 24) == 3 => {
            at(Vopd3, 23, 18)
        }
        (12, 0b11_0011) if family == Family::Gfx125 && field(word, 25, 24) == 0 => {
            at(Vop3p, 23, 16)
        }
        (10.., 0b11_0011) if field(word, 25, 24) == 0 => at(Vop3p, 22, 16),
        (11.., 0b11_0010) => at(Vopd, 25, 22),
        (9, 0b11_0110) => at(Ds, 24, 17),
        (_, 0b11_0110) => at(Ds, 25, 18),
        (9 | 10, 0b11_0111) => at(segment(14).ok_or(Refusal::Illegal)?, 24, 18),
        (11, 0b11_0111) => at(segment(16).ok_or(Refusal::Illegal)?, 24, 18),
        (12, 0b11_1011) => at(segment(24).ok_or(Refusal::Illegal)?, 21, 14),
        (10, 0b11_1000) if field(word, 25, 25) != 0 => other("typed buffer"),
        (9..=11, 0b11_1000) => at(Mubuf, 24, 18),
        (12, 0b11_0001) if field(word, 21, 21) == 0 => at(Mubuf, 20, 14),
        (9..=11, 0b11_1010) | (12, 0b11_0001) => other("typed buffer"),
        (9..=11, 0b11_1100) | (12, 0b11_0100 | 0b11_1001) => other("image"),
        (9, 0b11_0001) | (10.., 0b11_1110) => other("export"),
        (9, 0b11_0101) | (10, 0b11_0010) | (11.., 0b11_0011) => other("interpolation"),
        _ => Err(Refusal::Illegal),
    }
}
