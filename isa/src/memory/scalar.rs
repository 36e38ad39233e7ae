//! Scalar loads and stores.

use bytemuck::{cast_slice, cast_slice_mut};

use super::addressing::Descriptor;
use super::port::{Port, Space};
use super::transfer::Transfer;
use crate::encoded::{Encoded, Refusal};
use crate::footprint::{Footprint, MemoryFlow, Reg, Role, Unit};
use crate::instruction::Action;
use crate::number::{Type, bit, field, signed_field};
use crate::operand::Scalar;
use crate::run::Flow;
use crate::scalar::{Control, Question};
use crate::{Access, Apertures, Family, Wave};

/// The most words that a scalar load moves.
const MAX_WORDS: usize = 16;

/// A scalar memory instruction.
pub(crate) struct ScalarAccess {
    transfer: Transfer,
    /// The first register of an address, or of a buffer's descriptor.
    base: u8,
    through_buffer: bool,
    offset: i32,
    register_offset: Scalar,
    /// Whether that counts in values and not in bytes, as on gfx1250 it can.
    is_scaled: bool,
    data: u8,
}

impl ScalarAccess {
    pub(super) fn decode(encoded: &Encoded) -> Result<Action, Refusal> {
        let [word, offsets, _] = encoded.words;
        let data = encoded.slot(field(word, 12, 6));
        let ask = |question| {
            Ok(Action::Control(Control::Ask {
                question,
                answer: data,
                wide: true,
            }))
        };
        let name = match &encoded.mnemonic["s_".len()..] {
            "memtime" => return ask(Question::Cycles),
            "memrealtime" => return ask(Question::RealTime),
            name => name,
        };
        let through_buffer = name.starts_with("buffer_");
        let transfer = Transfer::named(name.trim_start_matches("buffer_"));
        let register = |high, low| encoded.scalar(field(offsets, high, low), Type::U32);
        let (offset, register_offset) = match (encoded.generation(), bit(word, 17), bit(word, 14)) {
            (12, ..) => (signed_field(offsets, 23, 0), register(31, 25)?),
            (10.., ..) | (_, true, true) => (signed_field(offsets, 20, 0), register(31, 25)?),
            (_, true, false) => (signed_field(offsets, 20, 0), Scalar::ZERO),
            (_, false, true) => (0, register(31, 25)?),
            (_, false, false) => (0, register(6, 0)?),
        };
        Ok(Action::ScalarMemory(Self {
            transfer: transfer.ok_or_else(|| encoded.not_modelled())?,
            base: encoded.slot(2 * field(word, 5, 0)),
            through_buffer,
            offset,
            register_offset,
            is_scaled: encoded.family == Family::Gfx125 && bit(offsets, 24),
            data,
        }))
    }

    pub fn footprint(&self) -> Footprint {
        let base = Reg::scalar(self.base).run(if self.through_buffer { 4 } else { 2 });
        let (data, is_store) = (Reg::scalar(self.data), self.transfer.is_store);
        let flow = MemoryFlow {
            unit: Unit::Scalar,
            access: if is_store {
                Access::Write
            } else {
                Access::Read
            },
            update: None,
            bytes: self.transfer.bytes,
            parts: 1,
            address: base.chain(Reg::of(self.register_offset)).collect(),
            data: [data; 2],
            result: (!is_store).then_some(data),
            is_half: false,
            is_upper: false,
            is_coherent: false,
            into_lds: None,
        };
        let (mut reads, mut writes) = (flow.address.clone(), Vec::new());
        (if is_store { &mut reads } else { &mut writes }).extend(data.run(self.transfer.words()));
        Footprint::new(reads, writes, Role::Memory(flow))
    }

    /// The address, and how many bytes from there are not beyond a buffer's end.
    #[inline]
    pub fn locate(&self, wave: &Wave, apertures: &Apertures) -> (u64, usize) {
        let register_offset = self.register_offset.read(wave, apertures) as u32;
        let scale = if self.is_scaled {
            self.transfer.bytes as u64
        } else {
            1
        };
        let offset = (scale * u64::from(register_offset)).wrapping_add_signed(self.offset.into());
        let (base, available) = if self.through_buffer {
            let buffer = Descriptor::read(wave, self.base);
            (buffer.base, buffer.size().saturating_sub(offset))
        } else {
            (wave.pair(self.base.into()), u64::MAX)
        };
        let piece = self.transfer.bytes.min(4);
        let address = base.wrapping_add(offset) & !(piece as u64 - 1);
        let bytes = available.min(self.transfer.bytes as u64) as usize / piece * piece;
        (address, bytes)
    }

    pub fn execute(&self, wave: &mut Wave, port: &mut Port<'_>) -> Flow {
        let (address, bytes) = self.locate(wave, &port.apertures);
        let piece = self.transfer.bytes.min(4);
        let registers = &mut wave.scalars[usize::from(self.data)..][..self.transfer.words()];
        if self.transfer.is_store {
            if bytes > 0 {
                port.write(
                    Space::Global,
                    address,
                    piece,
                    &cast_slice(registers)[..bytes],
                );
            }
        } else {
            let mut words = [0; MAX_WORDS];
            if bytes > 0 {
                port.read(
                    Space::Global,
                    address,
                    piece,
                    &mut cast_slice_mut(&mut words)[..bytes],
                );
            }
            for (register, word) in registers.iter_mut().zip(words) {
                *register = self.transfer.place(word, 0);
            }
        }
        port.flow()
    }
}
