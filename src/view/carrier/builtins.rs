//! The variables that every unit gains: `threadIdx` and its kin, which have no DWARF of their
//! own, and a pointer to the start of each address space.

use gimli::write::{AttributeValue, Unit, UnitEntryId};
use wavestub_arch::AddressSpace;

use super::address::Region;
use super::locations;
use super::slots::LINE_BYTES;
use super::windows::View;
use crate::symbols::{AccessError, Launch, WaveState};

/// Gives a coordinate triple from the launch, the lane and the wave's size.
pub type Triple = fn(&Launch, u32, u32) -> Option<[u32; 3]>;

#[derive(Clone, Copy)]
enum Builtin {
    Coordinates(Triple),
    Space(AddressSpace),
    /// The start of every `extern __shared__` array, for which compilers emit no DWARF.
    DynamicLds,
    WarpSize,
}

/// Each has a line of the region to itself, so that one which is unknown spoils no other.
const BUILTINS: [(&str, Builtin); 9] = [
    ("threadIdx", Builtin::Coordinates(Launch::work_item)),
    (
        "blockIdx",
        Builtin::Coordinates(|launch, _, _| Some(launch.workgroup)),
    ),
    (
        "blockDim",
        Builtin::Coordinates(|launch, _, _| Some(launch.block_size())),
    ),
    (
        "gridDim",
        Builtin::Coordinates(|launch, _, _| Some(launch.block_count())),
    ),
    ("__lds", Builtin::Space(AddressSpace::Local)),
    ("__lds_dynamic", Builtin::DynamicLds),
    ("__private_lane", Builtin::Space(AddressSpace::PrivateLane)),
    ("__private_wave", Builtin::Space(AddressSpace::PrivateWave)),
    ("warpSize", Builtin::WarpSize),
];

/// The line of `threadIdx`, the only coordinates that differ by lane.
pub const THREAD_INDEX_LINE: u64 = 0;

/// The location of `__lds_dynamic`.
pub fn dynamic_lds() -> gimli::write::Expression {
    let line = BUILTINS
        .iter()
        .take_while(|(_, it)| !matches!(it, Builtin::DynamicLds))
        .count();
    locations::in_window(Region::Builtins.start() + line as u64 * LINE_BYTES)
}

/// How to work out the variable on this line, if it holds coordinates.
pub fn coordinates(line: u64) -> Option<Triple> {
    match BUILTINS.get(line as usize)?.1 {
        Builtin::Coordinates(of) => Some(of),
        Builtin::Space(_) | Builtin::DynamicLds | Builtin::WarpSize => None,
    }
}

/// Whether one of the variables has this name.
pub fn has(name: &str) -> bool {
    BUILTINS.iter().any(|(ours, _)| *ours == name)
}

/// Adds the variables to a unit. Gives an unsigned 32-bit type for pointers of that size.
pub fn declare(unit: &mut Unit) -> UnitEntryId {
    let root = unit.root();
    let mut add = |parent, tag, name: &str, attributes: &[(gimli::DwAt, AttributeValue)]| {
        let id = unit.add(parent, tag);
        let entry = unit.get_mut(id);
        if !name.is_empty() {
            entry.set(gimli::DW_AT_name, AttributeValue::String(name.into()));
        }
        attributes
            .iter()
            .for_each(|(name, value)| entry.set(*name, value.clone()));
        id
    };
    let size = |bytes| (gimli::DW_AT_byte_size, AttributeValue::Udata(bytes));
    let of_type = |ty| (gimli::DW_AT_type, AttributeValue::UnitRef(ty));
    let encoded = |encoding| (gimli::DW_AT_encoding, AttributeValue::Encoding(encoding));

    let unsigned = add(
        root,
        gimli::DW_TAG_base_type,
        "unsigned int",
        &[size(4), encoded(gimli::DW_ATE_unsigned)],
    );
    let byte = add(
        root,
        gimli::DW_TAG_base_type,
        "unsigned char",
        &[size(1), encoded(gimli::DW_ATE_unsigned_char)],
    );
    let int = add(
        root,
        gimli::DW_TAG_base_type,
        "int",
        &[size(4), encoded(gimli::DW_ATE_signed)],
    );
    let pointer = add(root, gimli::DW_TAG_pointer_type, "", &[of_type(byte)]);
    let triple = add(
        root,
        gimli::DW_TAG_structure_type,
        "__wavestub_dim3",
        &[size(12)],
    );
    for (axis, offset) in [("x", 0), ("y", 4), ("z", 8)] {
        let offset = (
            gimli::DW_AT_data_member_location,
            AttributeValue::Udata(offset),
        );
        add(
            triple,
            gimli::DW_TAG_member,
            axis,
            &[of_type(unsigned), offset],
        );
    }
    for (line, (name, builtin)) in (0..).zip(BUILTINS) {
        let ty = match builtin {
            Builtin::Coordinates(_) => triple,
            Builtin::Space(_) | Builtin::DynamicLds => pointer,
            Builtin::WarpSize => int,
        };
        let location = locations::in_window(Region::Builtins.start() + line * LINE_BYTES);
        let location = (gimli::DW_AT_location, AttributeValue::Exprloc(location));
        add(root, gimli::DW_TAG_variable, name, &[of_type(ty), location]);
    }
    add(
        root,
        gimli::DW_TAG_typedef,
        "__pointer32",
        &[of_type(unsigned)],
    )
}

/// The value of the variable on this line of the region.
pub fn value(view: &View<'_>, line: u64) -> Result<Vec<u8>, AccessError> {
    let (wave, window) = (&view.wave, view.window);
    let pointer = |space, offset| {
        window
            .address(Region::Raw(space), offset)
            .to_le_bytes()
            .to_vec()
    };
    let (_, builtin) = BUILTINS
        .get(line as usize)
        .ok_or(AccessError::OptimisedOut)?;
    match *builtin {
        Builtin::Space(space) => Ok(pointer(space, 0)),
        Builtin::WarpSize => Ok(wave.lanes().to_le_bytes().into()),
        Builtin::DynamicLds => {
            let offset = view
                .scope(&view.frames[0])
                .dynamic_lds(view.catalog)
                .ok_or(AccessError::OptimisedOut)?;
            Ok(pointer(AddressSpace::Local, offset.into()))
        }
        Builtin::Coordinates(of) => {
            let triple = wave
                .launch()
                .and_then(|launch| of(&launch, window.lane, wave.lanes()));
            Ok(triple
                .ok_or(AccessError::OptimisedOut)?
                .map(u32::to_le_bytes)
                .concat())
        }
    }
}
