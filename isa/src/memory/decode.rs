//! The fields of the memory encodings, in each generation's layout.

use super::addressing::Addressing;
use super::atomic::Atomic;
use super::transfer::Transfer;
use super::vector::Kind;
use super::{ScalarAccess, VectorAccess};
use crate::Family;
use crate::encoded::{Encoded, Refusal};
use crate::instruction::Action;
use crate::number::{Type, bit, field, signed_field};
use crate::opcodes::Encoding;
use crate::operand::{Register, Scalar};
use crate::run::Flow;
use crate::scalar::Control;
use crate::vector::CrossLane;

/// Parts of the mnemonics that only manage caches, which the interpreter does not have.
const WITHOUT_EFFECT: [&str; 6] = [
    "_inv",
    "_wb",
    "_prefetch",
    "_dcache",
    "_atc_probe",
    "ds_nop",
];

pub(crate) fn decode(encoded: &Encoded) -> Result<Action, Refusal> {
    if WITHOUT_EFFECT
        .iter()
        .any(|part| encoded.mnemonic.contains(part))
    {
        return Ok(Action::Nothing);
    }
    match encoded.encoding {
        Encoding::Smem => ScalarAccess::decode(encoded),
        Encoding::Ds => lds(encoded),
        Encoding::Mubuf => buffer(encoded).map(Action::VectorMemory),
        _ => flat(encoded).map(Action::VectorMemory),
    }
}

/// Whether a bit of the instruction can move its data to AccVGPRs.
fn has_acc_bit(encoded: &Encoded) -> bool {
    matches!(
        encoded.family,
        Family::Gfx90a | Family::Gfx942 | Family::Gfx950
    )
}

/// Completes a flat, global, scratch or buffer instruction.
fn access(
    encoded: &Encoded,
    addressing: Addressing,
    offset: i32,
    [data, destination]: [u32; 2],
    returns: bool,
) -> Result<VectorAccess, Refusal> {
    let (_, name) = encoded.mnemonic.split_once('_').unwrap_or_default();
    let kind = match name.strip_prefix("atomic_") {
        Some(name) => Atomic::named(name).map(|atomic| Kind::Atomic { atomic, returns }),
        None => Transfer::named(name).map(Kind::Transfer),
    };
    let kind = kind.ok_or_else(|| encoded.not_modelled())?;
    let acc = has_acc_bit(encoded) && bit(encoded.words[1], 23);
    let data = Register::new(data, acc);
    let comparand = match kind {
        Kind::Atomic { atomic, .. } => data.plus(atomic.size() / 4),
        Kind::Transfer(_) => data,
    };
    let destination = Register::new(destination, acc);
    Ok(VectorAccess {
        kind,
        addressing,
        offset,
        second_offset: None,
        data: [data, comparand],
        destination,
        into_lds: false,
    })
}

fn flat(encoded: &Encoded) -> Result<VectorAccess, Refusal> {
    /// Before gfx11, this base means that there is none; on gfx10, not even a VGPR.
    const OFF: u32 = 0x7f;
    let [first, second, third] = encoded.words;
    let generation = encoded.generation();
    let (address, registers, base, returns) = if generation == 12 {
        let registers = [field(second, 30, 23), field(second, 7, 0)];
        (
            field(third, 7, 0),
            registers,
            field(first, 6, 0),
            bit(second, 20),
        )
    } else {
        let registers = [field(second, 15, 8), field(second, 31, 24)];
        let returns = bit(first, if generation == 11 { 14 } else { 16 });
        (
            field(second, 7, 0),
            registers,
            field(second, 22, 16),
            returns,
        )
    };
    let offset = match generation {
        12 => signed_field(third, 31, 8),
        10 => signed_field(first, 11, 0),
        _ => signed_field(first, 12, 0),
    };
    let banks = encoded.banks;
    let address = Register::vgpr(banks.source(0) + address);
    let registers = [
        banks.source(1) + registers[0],
        banks.destination() + registers[1],
    ];
    let scalar = if base == OFF {
        Scalar::ZERO
    } else {
        encoded.scalar(base, Type::U64)?
    };
    let addressing = match encoded.encoding {
        Encoding::Flat | Encoding::Global if encoded.family == Family::Gfx125 => {
            Addressing::Scaled {
                base: (scalar != Scalar::ZERO).then_some(scalar),
                offsets: address,
                scale: 1,
                is_flat: encoded.encoding == Encoding::Flat,
            }
        }
        Encoding::Flat => Addressing::Flat(address),
        Encoding::Global if scalar == Scalar::ZERO => Addressing::Global(address),
        Encoding::Global => Addressing::Based {
            base: scalar,
            offsets: address,
        },
        _ => {
            let uses_vgpr = match generation {
                9 if encoded.family.has_architected_scratch() => bit(first, 13),
                9 => base == OFF,
                10 => base != OFF && scalar == Scalar::ZERO,
                11 => bit(second, 23),
                _ => bit(second, 17),
            };
            Addressing::Scratch {
                base: scalar,
                offsets: uses_vgpr.then_some(address),
                scale: 1,
            }
        }
    };
    if bit(first, 13) && !encoded.family.has_architected_scratch() {
        return Err(encoded.not_modelled_with("a destination in LDS"));
    }
    let mut access = access(encoded, addressing, offset, registers, returns)?;
    if let Addressing::Scaled { scale, .. } | Addressing::Scratch { scale, .. } =
        &mut access.addressing
        && encoded.family == Family::Gfx125
        && bit(second, 16)
    {
        *scale = match access.kind {
            Kind::Transfer(transfer) => transfer.bytes,
            Kind::Atomic { atomic, .. } => atomic.size(),
        } as u32;
    }
    Ok(access)
}

fn buffer(encoded: &Encoded) -> Result<VectorAccess, Refusal> {
    let [first, second, third] = encoded.words;
    let generation = encoded.generation();
    if encoded.family == Family::Gfx125 {
        return Err(encoded.not_modelled_with("gfx1250's buffer descriptor"));
    }
    let into_lds = generation < 11 && bit(first, 16);
    if into_lds && !encoded.mnemonic.ends_with("load_dword") {
        return Err(encoded.not_modelled_with("a destination in LDS"));
    }
    let (has_offsets, has_indices) = match generation {
        12 => (bit(second, 30), bit(second, 31)),
        11 => (bit(second, 22), bit(second, 23)),
        _ => (bit(first, 12), bit(first, 13)),
    };
    let (address, data, descriptor) = match generation {
        12 => (
            field(third, 7, 0),
            field(second, 7, 0),
            field(second, 15, 9),
        ),
        _ => (
            field(second, 7, 0),
            field(second, 15, 8),
            4 * field(second, 20, 16),
        ),
    };
    let (base, offset, returns) = match generation {
        12 => (field(first, 6, 0), field(third, 31, 8), bit(second, 20)),
        _ => (field(second, 31, 24), field(first, 11, 0), bit(first, 14)),
    };
    let address = Register::vgpr(address);
    let addressing = Addressing::Buffer {
        descriptor: encoded.slot(descriptor),
        base: encoded.scalar(base, Type::U32)?,
        indices: has_indices.then_some(address),
        offsets: has_offsets.then_some(address.plus(has_indices.into())),
    };
    let access = access(encoded, addressing, offset as i32, [data, data], returns)?;
    Ok(VectorAccess { into_lds, ..access })
}

fn lds(encoded: &Encoded) -> Result<Action, Refusal> {
    let [word, registers, _] = encoded.words;
    let acc = has_acc_bit(encoded) && bit(word, 25);
    let banks = encoded.banks;
    let address = Register::vgpr(banks.source(0) + field(registers, 7, 0));
    match encoded.mnemonic {
        // Each arrival at the barrier repeats the count that this sets.
        "ds_gws_init" => return Ok(Action::Nothing),
        "ds_gws_barrier" => {
            let count = Register { acc, ..address };
            return Ok(Action::Control(Control::Signal(Flow::GridBarrier(count))));
        }
        _ => {}
    }
    if bit(word, if encoded.generation() == 9 { 16 } else { 17 }) {
        return Err(encoded.not_modelled_with("the global data share"));
    }
    let [data, second, destination] = [
        (8, banks.source(1)),
        (16, banks.source(2)),
        (24, banks.destination()),
    ]
    .map(|(at, bank)| Register::new(bank + field(registers, at + 7, at), acc));
    if let Some(exchange) = CrossLane::decode_lds(encoded, [address, data, destination]) {
        return Ok(Action::CrossLane(exchange));
    }
    let name = &encoded.mnemonic["ds_".len()..];
    // The forms with two addresses count their offsets in values, or in 64s of them.
    let two = [
        ("2st64_", 64),
        ("2addr_stride64_", 64),
        ("2addr_", 1),
        ("2_", 1),
    ]
    .into_iter()
    .find_map(|(marker, scale)| Some((name.split_once(marker)?, scale)));
    let (kind, offset, second_offset) = match two {
        Some(((verb, size), scale)) => {
            let transfer = Transfer::named(&format!("{}_{size}", verb.trim_end_matches('_')));
            let step = scale * transfer.map_or(0, |transfer| transfer.bytes as u32);
            (
                transfer.map(Kind::Transfer),
                field(word, 7, 0) * step,
                Some(field(word, 15, 8) * step),
            )
        }
        None => {
            let returns = name.contains("_rtn");
            let atomic = Atomic::named(&name.replace("_rtn", ""))
                .map(|atomic| Kind::Atomic { atomic, returns });
            (
                Transfer::named(name).map(Kind::Transfer).or(atomic),
                field(word, 15, 0),
                None,
            )
        }
    };
    Ok(Action::VectorMemory(VectorAccess {
        kind: kind.ok_or_else(|| encoded.not_modelled())?,
        addressing: Addressing::Lds(address),
        offset: offset as i32,
        second_offset: second_offset.map(|offset| offset as i32),
        data: [data, second],
        destination,
        into_lds: false,
    }))
}
