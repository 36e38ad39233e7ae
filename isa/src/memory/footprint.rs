//! The registers and the memory that a vector access touches.

use multiversion::multiversion;

use super::VectorAccess;
use super::addressing::Addressing;
use super::port::Space;
use super::transfer::Placement;
use super::vector::Kind;
use crate::footprint::{Footprint, MemoryFlow, Reach, Reg, Role, Unit, Update};
use crate::instruction::Instruction;
use crate::number::{bit, field};
use crate::operand::{Register, Scalar};
use crate::{Access, Apertures, Family, Wave};

impl Addressing {
    fn registers(&self) -> Vec<Reg> {
        let vector = |first: Option<Register>, words| first.map(|it| (Reg::vector(it), words));
        let scalar = |first: Scalar, words| Reg::of(first).map(|it| (it, words));
        let runs = match *self {
            Self::Flat(pair) | Self::Global(pair) => vec![vector(Some(pair), 2)],
            Self::Based { base, offsets } => vec![scalar(base, 2), vector(Some(offsets), 1)],
            Self::Scaled { base, offsets, .. } => match base {
                Some(base) => vec![scalar(base, 2), vector(Some(offsets), 1)],
                None => vec![vector(Some(offsets), 2)],
            },
            Self::Scratch { base, offsets, .. } => vec![scalar(base, 1), vector(offsets, 1)],
            Self::Buffer {
                descriptor,
                base,
                indices,
                offsets,
            } => vec![
                Some((Reg::scalar(descriptor), 4)),
                scalar(base, 1),
                vector(indices, 1),
                vector(offsets, 1),
            ],
            Self::Lds(offsets) => vec![vector(Some(offsets), 1)],
        };
        let runs = runs.into_iter().flatten();
        runs.flat_map(|(first, words)| first.run(words)).collect()
    }
}

/// Whether a load or a store has a bit that takes it past a cache: GLC, SC0, SC1 or a scope.
fn is_coherent(family: Family, is_buffer: bool, [first, second, _]: [u32; 3]) -> bool {
    let has_sc1 = matches!(family, Family::Gfx942 | Family::Gfx950);
    match (family.generation(), is_buffer) {
        (12, _) => field(second, 19, 18) != 0,
        (11, _) => bit(first, 14),
        (_, true) => bit(first, 14) || (has_sc1 && bit(first, 15)),
        (_, false) => bit(first, 16) || (has_sc1 && bit(first, 25)),
    }
}

impl VectorAccess {
    pub fn footprint(&self, family: Family, instruction: &Instruction) -> Footprint {
        let unit = match self.addressing {
            Addressing::Lds(_) => Unit::Lds,
            Addressing::Flat(_) | Addressing::Scaled { is_flat: true, .. } => Unit::Flat,
            _ => Unit::Vector,
        };
        let is_buffer = matches!(self.addressing, Addressing::Buffer { .. });
        let (access, bytes, update, returns, placement) = match self.kind {
            Kind::Transfer(it) if it.is_store => {
                (Access::Write, it.bytes, None, false, it.placement)
            }
            Kind::Transfer(it) => (Access::Read, it.bytes, None, !self.into_lds, it.placement),
            Kind::Atomic { atomic, returns } => (
                Access::Atomic,
                atomic.size(),
                Some(atomic.kind),
                returns,
                Placement::Whole,
            ),
        };
        let flow = MemoryFlow {
            unit,
            access,
            update,
            bytes,
            parts: 1 + usize::from(self.second_offset.is_some()),
            address: self.addressing.registers(),
            data: self.data.map(Reg::vector),
            result: returns.then(|| Reg::vector(self.destination)),
            is_half: placement != Placement::Whole,
            is_upper: placement == Placement::HighHalf,
            is_coherent: unit != Unit::Lds && is_coherent(family, is_buffer, instruction.words),
            into_lds: self.into_lds.then_some(self.offset),
        };
        let (words, mut reads) = (bytes.div_ceil(4), flow.address.clone());
        let operands = match update {
            _ if access == Access::Read => 0,
            Some(Update::CompareAndSwap) => 2,
            _ => flow.parts,
        };
        reads.extend(flow.data[..operands].iter().flat_map(|it| it.run(words)));
        let writes = flow.result.iter().flat_map(|it| it.run(words * flow.parts));
        Footprint::new(reads, writes.collect(), Role::Memory(flow))
    }

    pub fn reach(
        &self,
        wave: &Wave,
        apertures: &Apertures,
        part: usize,
        private: bool,
        reach: &mut Reach,
    ) {
        let offset = self.second_offset.filter(|_| part > 0);
        locate(
            self,
            wave,
            apertures,
            offset.unwrap_or(self.offset),
            private,
            reach,
        );
    }
}

#[multiversion(targets("x86_64+avx2+fma+bmi1+bmi2+lzcnt+popcnt"))]
fn locate(
    access: &VectorAccess,
    wave: &Wave,
    apertures: &Apertures,
    offset: i32,
    private: bool,
    reach: &mut Reach,
) {
    let addressing = &access.addressing;
    if !private && let Some(row) = addressing.private_row(wave, apertures, offset) {
        let first = wave.active().trailing_zeros() as usize % 64;
        reach.private = wave.active() & 1 << first;
        reach.addresses[first] = row.wrapping_add(4 * first as u64);
        return;
    }
    let bytes = match access.kind {
        Kind::Transfer(transfer) => transfer.bytes,
        Kind::Atomic { atomic, .. } => atomic.size(),
    };
    for group in addressing.locate(wave, apertures, offset, bytes, &mut reach.addresses) {
        *match (group.space, group.swizzle) {
            (Space::Lds, _) => &mut reach.lds,
            (Space::Global, None) => &mut reach.global,
            (Space::Global, Some(_)) => &mut reach.private,
        } |= group.lanes;
    }
}
