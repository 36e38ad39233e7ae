//! Where a function leaves its result, by the AMDGPU calling convention as clang applies it.

use wavestub_arch::Register;

use super::dwarf::Entry;
use super::{Location, Piece};

/// A larger result is built in memory, at an address that the callee need not keep.
pub(super) const MOST_REGISTERS: usize = 16;
/// The back end has no more for a result, whatever clang has counted.
const RESULT_REGISTERS: u64 = 32;
/// A result up to this size is packed into registers as it lies in memory.
pub(super) const PACKED_BYTES: u64 = 8;

/// The offset and size of each part of a value that starts a register, if it goes in registers.
pub fn parts(ty: Entry<'_>) -> Option<Vec<(u64, u64)>> {
    let ty = ty.peeled()?;
    if ty.number(gimli::DW_AT_calling_convention) == Some(gimli::DW_CC_pass_by_reference.0.into()) {
        return None;
    }
    match ty.size()? {
        size @ ..=PACKED_BYTES => Some(vec![(0, size)]),
        _ => scalars(ty),
    }
}

/// Where `lane` has a result of type `ty` just after the return, if that is certain.
pub fn location(ty: Entry<'_>, lane: u32) -> Option<Location> {
    let (parts, size) = (parts(ty)?, ty.peeled()?.size()?);
    let mut registers = (0..).map(Register::Vector);
    let mut pieces = Vec::new();
    let mut end = 0;
    let padding = |size| Piece {
        size,
        location: Location::Value(vec![0; size as usize]),
    };
    for (offset, size) in parts {
        pieces.push(padding(offset - end));
        end = offset + size;
        for (word, register) in (0..size).step_by(4).zip(&mut registers) {
            let location = Location::Register {
                register,
                offset: 4 * u64::from(lane),
            };
            pieces.push(Piece {
                size: 4.min(size - word),
                location,
            });
        }
    }
    pieces.push(padding(size.checked_sub(end)?));
    Some(Location::Pieces(pieces))
}

/// The offset and size of each scalar, if each gets registers of its own and nothing else does.
fn scalars(ty: Entry<'_>) -> Option<Vec<(u64, u64)>> {
    if ty.size()? > 8 * MOST_REGISTERS as u64 {
        return None;
    }
    let mut parts = Vec::new();
    // Narrow scalars share a register in a vector type, and nowhere else.
    let is_shared = |it: Entry<'_>| {
        it.own(gimli::DW_AT_GNU_vector).is_some() && it.ty().and_then(Entry::size) < Some(4)
    };
    for (offset, scalar) in ty.leaves(16 * MOST_REGISTERS, is_shared)? {
        parts.push((
            offset,
            scalar
                .size()
                .filter(|size| (1..=16).contains(size) && !is_shared(scalar))?,
        ));
    }
    // Clang counts every member of a union, and an array by its size.
    let counted = ty.leaves(16 * MOST_REGISTERS, |it| {
        it.tag() == gimli::DW_TAG_array_type
    })?;
    let counted: u64 = counted
        .iter()
        .filter_map(|(_, it)| Some(it.size()?.div_ceil(4)))
        .sum();
    parts.dedup();
    let used: u64 = parts.iter().map(|(_, size)| size.div_ceil(4)).sum();
    // Padding beyond what alignment needs is a member of LLVM's type, and takes registers too.
    let mut end = 0u64;
    let natural = parts.iter().all(|&(offset, size)| {
        let expected = end.next_multiple_of(size);
        end = expected + size;
        offset == expected
    });
    (natural && counted <= MOST_REGISTERS as u64 && used <= RESULT_REGISTERS).then_some(parts)
}
