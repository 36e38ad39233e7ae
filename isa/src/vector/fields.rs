//! The operand fields of the vector encodings, brought to one form.

use super::dpp::Dpp;
use super::operands::{Part, Rest, Select};
use crate::encoded::{Encoded, Refusal};
use crate::number::{bit, field};
use crate::opcodes::Encoding;
use crate::operand::code;

/// One source, before its type is known.
#[derive(Clone, Copy)]
pub(super) struct SourceField {
    /// The operand number; VGPRs start at 256.
    pub code: u32,
    pub acc: bool,
    /// What MODE adds to a VGPR's number.
    pub bank: u32,
    /// For a 16-bit source: it is the register's high half.
    pub high: bool,
    /// It is the second word of a 64-bit operand.
    pub second_word: bool,
    pub select: Select,
    pub abs: bool,
    pub neg: bool,
}

impl SourceField {
    pub fn new(code: u32) -> Self {
        Self {
            code,
            acc: false,
            bank: 0,
            high: false,
            second_word: false,
            select: Select::Whole,
            abs: false,
            neg: false,
        }
    }

    pub fn vgpr(index: u32) -> Self {
        Self::new(code::V0 + index)
    }
}

/// The operands of one operation.
pub(super) struct Fields {
    pub sources: [SourceField; 3],
    /// A VGPR's number, or for scalar arithmetic an operand number.
    pub destination: u32,
    pub destination_acc: bool,
    pub destination_bank: u32,
    /// For a 16-bit result: it goes to the register's high half.
    pub destination_high: bool,
    /// Where the result goes, if the encoding says so outright.
    pub destination_part: Option<(Part, Rest)>,
    /// The operand number of the mask that gets a carry or a comparison.
    pub flag: u32,
    /// From gfx11, short encodings name a high half by the top bit of a VGPR's number.
    pub halves_in_numbers: bool,
    pub clamp: bool,
    pub output_modifier: u32,
    pub dpp: Option<Dpp>,
}

impl Fields {
    pub fn new(destination: u32, sources: [SourceField; 3]) -> Self {
        Self {
            sources,
            destination,
            destination_acc: false,
            destination_bank: 0,
            destination_high: false,
            destination_part: None,
            flag: code::VCC,
            halves_in_numbers: false,
            clamp: false,
            output_modifier: 0,
            dpp: None,
        }
    }

    /// Puts each register in the bank that MODE gives its operand.
    pub fn in_banks(mut self, encoded: &Encoded) -> Self {
        for (index, source) in self.sources.iter_mut().enumerate() {
            source.bank = encoded.banks.source(index);
        }
        self.destination_bank = encoded.banks.destination();
        self
    }

    /// VOP1, VOP2 and VOPC, with any SDWA or DPP word.
    pub fn short(encoded: &Encoded) -> Result<Self, Refusal> {
        let [word, extra, _] = encoded.words;
        let first = SourceField::new(field(word, 8, 0));
        let sources = [
            first,
            SourceField::vgpr(field(word, 16, 9)),
            SourceField::new(code::VCC),
        ];
        let mut fields = Self::new(field(word, 24, 17), sources);
        fields.halves_in_numbers = encoded.generation() >= 11;
        if first.code == code::SDWA {
            fields.read_sdwa(encoded, extra)?;
        }
        if first.code == code::DPP16 {
            for (source, at) in fields.sources.iter_mut().zip([20, 22]) {
                (source.neg, source.abs) = (bit(extra, at), bit(extra, at + 1));
            }
        }
        fields.read_dpp(encoded, extra)?;
        Ok(fields.in_banks(encoded))
    }

    /// What VOP3 and VOP3P share, with any DPP word.
    pub fn long(encoded: &Encoded) -> Result<Self, Refusal> {
        let [word, operands, extra] = encoded.words;
        let sources = [0, 1, 2].map(|index| SourceField {
            high: bit(word, 11 + index),
            abs: bit(word, 8 + index),
            neg: bit(operands, 29 + index),
            ..SourceField::new(field(operands, 9 * index + 8, 9 * index))
        });
        let mut fields = Self::new(field(word, 7, 0), sources);
        fields.clamp = bit(word, 15);
        if encoded.encoding == Encoding::Vop3 {
            fields.destination_high = bit(word, 14);
            fields.output_modifier = field(operands, 28, 27);
            fields.flag = fields.destination;
        }
        fields.read_dpp(encoded, extra)?;
        Ok(fields.in_banks(encoded))
    }

    /// Rereads VOP3's fields for an operation with both a result and a flag, whose
    /// flag takes the place of the absolute values and the choice of halves.
    pub fn with_flag_field(mut self, encoded: &Encoded) -> Self {
        self.flag = field(encoded.words[0], 14, 8);
        self.sources = self.sources.map(|source| SourceField {
            abs: false,
            high: false,
            ..source
        });
        self
    }

    fn read_dpp(&mut self, encoded: &Encoded, word: u32) -> Result<(), Refusal> {
        self.dpp = Some(match self.sources[0].code {
            code::DPP16 => Dpp::decode(word, encoded.generation()).ok_or(Refusal::Illegal)?,
            code::DPP8 => Dpp::decode_8(word, false),
            code::DPP8_FETCH_INACTIVE => Dpp::decode_8(word, true),
            _ => return Ok(()),
        });
        self.sources[0].code = code::V0 + field(word, 7, 0);
        Ok(())
    }

    fn read_sdwa(&mut self, encoded: &Encoded, word: u32) -> Result<(), Refusal> {
        let part = |selector| match selector {
            byte @ 0..4 => Ok(Part {
                shift: 8 * byte,
                bits: 8,
            }),
            half @ 4..6 => Ok(Part::half(half == 5)),
            6 => Ok(Part::WHOLE),
            _ => Err(Refusal::Illegal),
        };
        let numbers = [field(word, 7, 0), field(encoded.words[0], 16, 9)];
        for ((source, number), at) in self.sources.iter_mut().zip(numbers).zip([16, 24]) {
            let scalar = bit(word, at + 7);
            source.code = if scalar { number } else { code::V0 + number };
            source.select = Select::Part {
                part: part(field(word, at + 2, at))?,
                signed: bit(word, at + 3),
            };
            (source.neg, source.abs) = (bit(word, at + 4), bit(word, at + 5));
        }
        if encoded.encoding == Encoding::Vopc {
            if bit(word, 15) {
                self.flag = field(word, 14, 8);
            }
            return Ok(());
        }
        let rests = [Rest::Zero, Rest::Sign, Rest::Preserve];
        let rest = *rests
            .get(field(word, 12, 11) as usize)
            .ok_or(Refusal::Illegal)?;
        self.destination_part = Some((part(field(word, 10, 8))?, rest));
        self.clamp = bit(word, 13);
        self.output_modifier = field(word, 15, 14);
        Ok(())
    }
}
