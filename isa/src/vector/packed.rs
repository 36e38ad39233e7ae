//! Instructions that do two things at once, and the rest of the VOP3P encoding.

use super::decode::{assemble, build};
use super::fields::{Fields, SourceField};
use super::operands::{Part, Rest, Select};
use super::{Valu, integer};
use crate::encoded::{Encoded, Refusal};
use crate::instruction::Action;
use crate::number::{Type, bit, field};
use crate::operand::code;

fn pair(half: impl Fn(bool) -> Result<Valu, Refusal>) -> Result<Action, Refusal> {
    Ok(Action::Pair(Box::new([half(false)?, half(true)?])))
}

/// Which half of each source VOP3P's upper operation reads.
fn upper_selects(encoded: &Encoded) -> [bool; 3] {
    let [word, operands, _] = encoded.words;
    [bit(operands, 27), bit(operands, 28), bit(word, 14)]
}

/// Decodes VOP3P. Where VOP3 has absolute values, it has the upper half's negations.
pub(super) fn decode(encoded: &Encoded, name: &str) -> Result<Action, Refusal> {
    if let Some(name) = name.strip_prefix("pk_") {
        return pair(|upper| packed_half(encoded, name, upper));
    }
    let mut fields = Fields::long(encoded)?;
    let valu = match name {
        "accvgpr_read_b32" | "accvgpr_write_b32" => {
            fields.destination_acc = name == "accvgpr_write_b32";
            fields.sources[0].acc = !fields.destination_acc;
            build(encoded, "mov_b32", fields)
        }
        "dot4_i32_iu8" | "dot8_i32_iu4" => {
            let signed = [0, 1].map(|index| std::mem::take(&mut fields.sources[index].neg));
            let bits = if name == "dot4_i32_iu8" { 8 } else { 4 };
            assemble(
                encoded,
                integer::mixed_sign_dot(bits, signed, fields.clamp),
                fields,
            )
        }
        _ if name.starts_with("dot2") => dot_of_halves(encoded, name, fields),
        _ if name.contains("_mix") => {
            for (source, is_half) in fields.sources.iter_mut().zip(upper_selects(encoded)) {
                if is_half {
                    source.select = Select::Widened(Part::half(source.high));
                }
            }
            fields.destination_high = name.contains("mixhi");
            build(encoded, &name.replace("_mix_", "_"), fields)
        }
        _ => build(encoded, name, fields),
    };
    valu.map(Action::Vector)
}

/// One of the two operations of a `v_pk_` instruction.
fn packed_half(encoded: &Encoded, name: &str, upper: bool) -> Result<Valu, Refusal> {
    let mut fields = Fields::long(encoded)?;
    let of_words = Type::split(name).is_some_and(|(_, ty)| ty.bits() == 32);
    if name == "mov_b32" {
        let source = fields.sources[usize::from(upper)];
        fields.sources[0] = SourceField {
            second_word: source.high,
            ..SourceField::new(source.code)
        };
    } else {
        for (source, upper_select) in fields.sources.iter_mut().zip(upper_selects(encoded)) {
            let (high, neg) = if upper {
                (upper_select, source.abs)
            } else {
                (source.high, source.neg)
            };
            *source = SourceField {
                high,
                second_word: high && of_words,
                neg,
                abs: false,
                ..*source
            };
        }
    }
    if of_words {
        fields.destination += u32::from(upper);
    } else {
        fields.destination_high = upper;
    }
    build(encoded, name, fields)
}

fn dot_of_halves(encoded: &Encoded, name: &str, mut fields: Fields) -> Result<Valu, Refusal> {
    let mut signs = [0; 2];
    for ((source, upper), signs) in fields
        .sources
        .iter_mut()
        .zip(upper_selects(encoded))
        .zip(&mut signs)
    {
        *signs = u32::from(source.neg) << 15 | u32::from(source.abs) << 31;
        let select = Select::Halves(Part::half(source.high), Part::half(upper));
        *source = SourceField {
            select,
            ..SourceField::new(source.code)
        };
    }
    let mut valu = build(encoded, name, fields)?;
    for (source, signs) in valu.sources.iter_mut().zip(signs) {
        source.flip = signs;
    }
    Ok(valu)
}

/// `v_pk_fmac_f16`, the one packed instruction in a short encoding.
pub(super) fn decode_accumulate(encoded: &Encoded, fields: &Fields) -> Result<Action, Refusal> {
    if fields.dpp.is_some() {
        return Err(encoded.not_modelled_with("DPP"));
    }
    pair(|high| {
        let sources = fields.sources.map(|source| SourceField { high, ..source });
        let destination_part = Some((Part::half(high), Rest::Preserve));
        let half = Fields {
            destination_high: high,
            destination_part,
            ..Fields::new(fields.destination, sources)
        };
        build(encoded, "fmac_f16", half)
    })
}

/// `v_swap`, as two moves.
pub(super) fn decode_swap(
    encoded: &Encoded,
    name: &str,
    fields: &Fields,
) -> Result<Action, Refusal> {
    let other = fields.sources[0]
        .code
        .checked_sub(code::V0)
        .ok_or(Refusal::Illegal)?;
    pair(|back| {
        let (from, to) = if back {
            (fields.destination, other)
        } else {
            (other, fields.destination)
        };
        let one_way = Fields::new(to, [SourceField::vgpr(from); 3]);
        let one_way = Fields {
            halves_in_numbers: fields.halves_in_numbers,
            ..one_way
        };
        build(encoded, &name.replace("swap", "mov"), one_way)
    })
}

/// VOPD. The second destination's lowest bit is the opposite of the first's.
pub(super) fn decode_dual(encoded: &Encoded) -> Result<Action, Refusal> {
    let [first, second, _] = encoded.words;
    let x = field(second, 31, 24);
    let y = field(second, 23, 17) << 1 | !x & 1;
    let second_mnemonic = encoded.second_mnemonic().ok_or(Refusal::Illegal)?;
    pair(|is_second| {
        let (mnemonic, word, destination) = if is_second {
            (second_mnemonic, second, y)
        } else {
            (encoded.mnemonic, first, x)
        };
        let sources =
            [field(word, 8, 0), code::V0 + field(word, 16, 9), code::VCC].map(SourceField::new);
        build(
            encoded,
            &mnemonic["v_dual_".len()..],
            Fields::new(destination, sources).in_banks(encoded),
        )
    })
}

/// gfx1250's VOPD3, whose halves have three sources each.
pub(super) fn decode_wide_dual(encoded: &Encoded) -> Result<Action, Refusal> {
    let [first, second, third] = encoded.words;
    let second_mnemonic = encoded.second_mnemonic().ok_or(Refusal::Illegal)?;
    pair(|is_second| {
        let (mnemonic, source, vectors, destination, negations) = if is_second {
            (
                second_mnemonic,
                second,
                third >> 8,
                third >> 24,
                second >> 12,
            )
        } else {
            (encoded.mnemonic, first, second >> 16, third, second >> 9)
        };
        let name = &mnemonic["v_dual_".len()..];
        let last = field(vectors, 15, 8);
        let codes = [
            field(source, 8, 0),
            code::V0 + field(vectors, 7, 0),
            if name == "cndmask_b32" {
                last
            } else {
                code::V0 + last
            },
        ];
        let sources = [0, 1, 2].map(|index| SourceField {
            neg: bit(negations, index),
            ..SourceField::new(codes[index as usize])
        });
        let mut fields = Fields::new(field(destination, 7, 0), sources).in_banks(encoded);
        if name != "bitop2_b32" {
            return build(encoded, name, fields);
        }
        // The last field holds a truth table, whose third input is zero.
        fields.sources[2] = SourceField::new(code::ZERO);
        assemble(encoded, integer::truth_table(Type::U32, last), fields)
    })
}
