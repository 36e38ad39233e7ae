//! Joins an operation and its operand fields into a [`Valu`].

use super::fields::{Fields, SourceField};
use super::last_bit::Approximation;
use super::operands::{Destination, FlagDestination, Part, Place, Rest, Select, Source};
use super::operation::Operation;
use super::{CrossLane, INDEXED_DESTINATION, Matrix, Valu, float8, integer, packed};
use crate::encoded::{Encoded, Refusal};
use crate::footprint::Rule;
use crate::instruction::Action;
use crate::number::{Type, field};
use crate::opcodes::{Encoding, short_form};
use crate::operand::{Register, Scalar, code};
use crate::wave::slot;

/// In a short encoding from gfx11, the bit of a VGPR's number that names its high half.
const HIGH_HALF: u32 = 0x80;

pub(crate) fn decode(encoded: &Encoded) -> Result<Action, Refusal> {
    let name = &encoded.mnemonic["v_".len()..];
    if encoded.encoding == Encoding::Vop3p || name.starts_with("swap") || name.starts_with("pk_") {
        encoded.in_first_bank()?;
    }
    if name.starts_with("mfma") || name.starts_with("wmma") {
        return Matrix::decode(encoded).map(Action::Matrix);
    }
    let mut fields = match encoded.encoding {
        Encoding::Vopd => return packed::decode_dual(encoded),
        Encoding::Vopd3 => return packed::decode_wide_dual(encoded),
        Encoding::Vop3p => return packed::decode(encoded, name),
        Encoding::Vop3 => Fields::long(encoded)?,
        _ => Fields::short(encoded)?,
    };
    if let Some(exchange) = CrossLane::decode(encoded, &fields)? {
        return Ok(Action::CrossLane(exchange));
    }
    if let Some(operation) = float8::conversion(encoded, name, &mut fields) {
        return assemble(encoded, operation, fields).map(Action::Vector);
    }
    let indexed_move = |fields, indexed| {
        Ok(Valu {
            indexed,
            plain: false,
            ..build(encoded, "mov_b32", fields)?
        })
    };
    let valu = match name {
        "nop" | "pipeflush" => return Ok(Action::Nothing),
        "illegal" => return Err(Refusal::Illegal),
        "swap_b32" | "swap_b16" => return packed::decode_swap(encoded, name, &fields),
        "pk_fmac_f16" => return packed::decode_accumulate(encoded, &fields),
        "movrels_b32" => indexed_move(fields, 1),
        "movreld_b32" => indexed_move(fields, 1 << INDEXED_DESTINATION),
        "movrelsd_b32" => indexed_move(fields, 1 | 1 << INDEXED_DESTINATION),
        "accvgpr_mov_b32" => {
            (fields.sources[0].acc, fields.destination_acc) = (true, true);
            build(encoded, "mov_b32", fields)
        }
        "bitop3_b32" | "bitop3_b16" => {
            let [word, operands, _] = encoded.words;
            let table =
                field(operands, 31, 29) | field(word, 10, 8) << 3 | fields.output_modifier << 6;
            fields.output_modifier = 0;
            fields.sources = fields.sources.map(|source| SourceField {
                abs: false,
                neg: false,
                ..source
            });
            let ty = if name == "bitop3_b32" {
                Type::U32
            } else {
                Type::U16
            };
            assemble(encoded, integer::truth_table(ty, table), fields)
        }
        _ => match name.strip_prefix("s_") {
            Some(name) => uniform(encoded, name, fields),
            None => build(encoded, name, fields),
        },
    };
    valu.map(Action::Vector)
}

/// Decodes the scalar unit's float instructions, which have vector twins.
pub(crate) fn decode_scalar_float(encoded: &Encoded) -> Result<Action, Refusal> {
    let word = encoded.words[0];
    let sources = [field(word, 7, 0), field(word, 15, 8), 0].map(SourceField::new);
    let mut fields = Fields::new(field(word, 22, 16), sources);
    let mut name = &encoded.mnemonic["s_".len()..];
    if name == "cvt_hi_f32_f16" {
        (name, fields.sources[0].high) = ("cvt_f32_f16", true);
    }
    if name.starts_with("fmac") {
        fields.sources[2] = SourceField::new(fields.destination);
        name = if name == "fmac_f32" {
            "fma_f32"
        } else {
            "fma_f16"
        };
    }
    uniform(encoded, name, fields).map(Action::Vector)
}

/// Builds an operation whose sources and result are all scalar.
fn uniform(encoded: &Encoded, name: &str, fields: Fields) -> Result<Valu, Refusal> {
    let slot = encoded.slot(fields.destination);
    let valu = build(encoded, name, fields)?;
    let to_scalar = |ty: Type| Destination::Scalar {
        slot,
        bits: ty.bits(),
    };
    let destination = valu.operation.result.map_or(Destination::None, to_scalar);
    Ok(Valu {
        destination,
        flag: FlagDestination::Scc,
        uniform: true,
        plain: false,
        ..valu
    })
}

/// Builds the operation of this name, which may imply some of its operands.
pub(super) fn build(encoded: &Encoded, name: &str, mut fields: Fields) -> Result<Valu, Refusal> {
    let (stem, rest) = name.split_once('_').unwrap_or((name, ""));
    let accumulator = SourceField {
        high: fields.destination_high,
        bank: fields.destination_bank,
        ..SourceField::vgpr(fields.destination)
    };
    let [first, second, third] = fields.sources;
    let constant = SourceField::new(code::LITERAL);
    let (stem, sources) = match stem {
        "fmac" => ("fma", [first, second, accumulator]),
        "mac" => ("mad", [first, second, accumulator]),
        "dot2c" | "dot2acc" | "dot4c" | "dot8c" => (&stem[..4], [first, second, accumulator]),
        "fmamk" | "madmk" => (
            &stem[..3],
            [
                first,
                constant,
                SourceField {
                    bank: third.bank,
                    ..second
                },
            ],
        ),
        "fmaak" | "madak" => (&stem[..3], [first, second, constant]),
        _ => (stem, [first, second, third]),
    };
    fields.sources = sources;
    let operation = Operation::named(&format!("{stem}_{rest}"), fields.clamp);
    let operation = operation.ok_or_else(|| encoded.not_modelled())?;
    Ok(Valu {
        rule: Rule::named(name.rsplit_once('_').unwrap_or_default().0),
        ..assemble(encoded, operation, fields)?
    })
}

pub(super) fn assemble(
    encoded: &Encoded,
    operation: Operation,
    mut fields: Fields,
) -> Result<Valu, Refusal> {
    if encoded.encoding == Encoding::Vop3 && operation.sets_flag && operation.result.is_some() {
        fields = fields.with_flag_field(encoded);
    }
    let sources = operation.sources.iter().enumerate().map(|(index, &ty)| {
        let field = fields
            .sources
            .get(index)
            .copied()
            .unwrap_or(SourceField::new(code::VCC));
        source(encoded, field, ty, fields.halves_in_numbers)
    });
    let flag = match encoded.slot(fields.flag) {
        mask if !encoded.mnemonic.starts_with("v_cmpx") => FlagDestination::Mask(mask),
        mask if encoded.generation() == 9 => FlagDestination::MaskAndExec(mask),
        _ => FlagDestination::Mask(slot::EXEC as u8),
    };
    let approximation = Approximation::of(encoded.mnemonic);
    Ok(Valu {
        approximation,
        rule: if encoded.mnemonic.contains("bitop") {
            Rule::Merge
        } else {
            Rule::Arithmetic
        },
        sources: sources.collect::<Result<_, _>>()?,
        destination: operation
            .result
            .map_or(Destination::None, |ty| destination(encoded, &fields, ty)),
        flag,
        scale: [1.0, 2.0, 4.0, 0.5][fields.output_modifier as usize],
        clamp: fields.clamp,
        plain: fields.dpp.is_none()
            && !fields.clamp
            && fields.output_modifier == 0
            && approximation.is_none(),
        dpp: fields.dpp.map(Box::new),
        indexed: 0,
        uniform: false,
        operation,
    })
}

fn source(
    encoded: &Encoded,
    mut field: SourceField,
    ty: Type,
    halves_in_numbers: bool,
) -> Result<Source, Refusal> {
    if ty.bits() == 16 && halves_in_numbers && field.code >= code::V0 + HIGH_HALF {
        (field.code, field.high) = (field.code - HIGH_HALF, true);
    }
    let constant_type = if matches!(field.select, Select::Widened(_)) {
        Type::F16
    } else {
        ty
    };
    let place = match (ty, field.code.checked_sub(code::V0)) {
        (Type::LaneIndex, _) => Place::LaneIndex,
        (Type::Bit, _) => Place::Mask(encoded.scalar(field.code, Type::U64)?),
        (_, Some(index)) => Place::Vector(Register::new(
            field.bank + index + u32::from(field.second_word),
            field.acc,
        )),
        (_, None) => Place::Scalar(match encoded.scalar(field.code, constant_type)? {
            Scalar::Slot(slot) if field.second_word => Scalar::Slot(slot + 1),
            Scalar::Constant(value) if field.second_word => Scalar::Constant(value >> 32),
            scalar => scalar,
        }),
    };
    let select = match field.select {
        Select::Whole if field.high && ty.bits() == 16 => Select::Part {
            part: Part::half(true),
            signed: false,
        },
        Select::Part {
            part: Part::WHOLE, ..
        } => Select::Whole,
        select => select,
    };
    let sign = |on: bool| u32::from(on) << (ty.bits().min(32) - 1);
    Ok(Source {
        place,
        ty,
        select,
        clear: sign(field.abs),
        flip: sign(field.neg),
    })
}

fn destination(encoded: &Encoded, fields: &Fields, ty: Type) -> Destination {
    let (mut number, mut high) = (fields.destination, fields.destination_high);
    let narrow = ty.bits() == 16;
    if narrow && fields.halves_in_numbers {
        (number, high) = (number & !HIGH_HALF, number & HIGH_HALF != 0);
    }
    let register = Register::new(fields.destination_bank + number, fields.destination_acc);
    let (part, rest) = match fields.destination_part {
        Some((Part::WHOLE, _)) if narrow => (Part::half(false), Rest::Zero),
        Some(explicit) => explicit,
        None if narrow && zeroes_other_half(encoded) => (Part::half(false), Rest::Zero),
        None if narrow => (Part::half(high), Rest::Preserve),
        None => (Part::WHOLE, Rest::Zero),
    };
    match part {
        Part::WHOLE => Destination::Whole {
            register,
            wide: ty.is_wide(),
        },
        _ => Destination::Part {
            register,
            part,
            rest,
        },
    }
}

/// gfx9 keeps the older way for the 16-bit instructions that cannot choose a half.
fn zeroes_other_half(encoded: &Encoded) -> bool {
    let is_short = match encoded.encoding {
        Encoding::Vop3 => short_form(encoded.family, encoded.opcode).is_some(),
        encoding => encoding != Encoding::Vop3p,
    };
    encoded.generation() == 9 && (is_short || encoded.mnemonic.contains("legacy"))
}
