//! Which entries and attributes a client is shown.

use gimli::DwAt;

use crate::symbols::dwarf::{Attribute, Entry};
use crate::view::carrier::{builtins, slots};

const DW_LANG_HIP: gimli::DwLang = gimli::DwLang(0x30);
const DW_LANG_CPP_FOR_OPENCL: gimli::DwLang = gimli::DwLang(0x38);

/// Call sites name amdgcn registers, and tempt clients to invent frames for tail calls.
/// HIP's own `threadIdx` and its kin are empty objects, which would hide ours.
pub fn is_shown(entry: Entry<'_>) -> bool {
    let is_global = entry.parent().is_some_and(|it| it.parent().is_none());
    let is_replaced = is_global && entry.is_variable() && entry.name().is_some_and(builtins::has);
    !is_replaced
        && !matches!(
            entry.tag(),
            gimli::DW_TAG_call_site
                | gimli::DW_TAG_GNU_call_site
                | gimli::DW_TAG_compile_unit
                | gimli::DW_TAG_label
        )
}

/// Whether the entry holds a 32-bit pointer where it cannot be widened to the 8 bytes that
/// clients read: anywhere but in a slot or a result.
pub fn holds_narrow_pointer(entry: Entry<'_>) -> bool {
    let is_static = matches!(
        entry.own(gimli::DW_AT_external),
        Some(Attribute::Flag(true))
    );
    let widened = entry.is_alias()
        || entry.tag() == gimli::DW_TAG_subprogram
        || (entry.is_variable() && !is_static);
    !widened && slots::is_narrow_pointer(entry)
}

/// A language that both clients know, in place of those for GPUs.
pub fn language(root: Entry<'_>) -> gimli::DwLang {
    match gimli::DwLang(root.number(gimli::DW_AT_language).unwrap_or(0) as u16) {
        DW_LANG_HIP
        | DW_LANG_CPP_FOR_OPENCL
        | gimli::DW_LANG_C_plus_plus_17
        | gimli::DW_LANG_C_plus_plus_20 => gimli::DW_LANG_C_plus_plus_14,
        gimli::DW_LANG_OpenCL => gimli::DW_LANG_C11,
        other => other,
    }
}

/// Whether an attribute is one that clients use, in a form that they expect.
pub fn is_copied(name: DwAt, value: &Attribute) -> bool {
    use gimli::constants::*;
    const TEXTS: &[DwAt] = &[
        DW_AT_name,
        DW_AT_linkage_name,
        DW_AT_MIPS_linkage_name,
        DW_AT_comp_dir,
        DW_AT_GNU_template_name,
    ];
    const REFERENCES: &[DwAt] = &[
        DW_AT_type,
        DW_AT_specification,
        DW_AT_abstract_origin,
        DW_AT_containing_type,
        DW_AT_import,
        DW_AT_object_pointer,
        DW_AT_count,
        DW_AT_upper_bound,
    ];
    const FLAGS: &[DwAt] = &[
        DW_AT_external,
        DW_AT_declaration,
        DW_AT_artificial,
        DW_AT_prototyped,
        DW_AT_explicit,
        DW_AT_enum_class,
        DW_AT_export_symbols,
        DW_AT_GNU_vector,
        DW_AT_noreturn,
        DW_AT_deleted,
        DW_AT_reference,
        DW_AT_rvalue_reference,
        DW_AT_default_value,
    ];
    const SIGNED: &[DwAt] = &[
        DW_AT_const_value,
        DW_AT_count,
        DW_AT_lower_bound,
        DW_AT_upper_bound,
    ];
    const UNSIGNED: &[DwAt] = &[
        DW_AT_byte_size,
        DW_AT_bit_size,
        DW_AT_bit_offset,
        DW_AT_data_bit_offset,
        DW_AT_data_member_location,
        DW_AT_alignment,
        DW_AT_encoding,
        DW_AT_decl_line,
        DW_AT_call_line,
        DW_AT_call_column,
        DW_AT_accessibility,
        DW_AT_virtuality,
        DW_AT_inline,
        DW_AT_defaulted,
        DW_AT_calling_convention,
        DW_AT_language,
    ];
    match value {
        Attribute::Text(_) => TEXTS.contains(&name),
        Attribute::Reference(_) => REFERENCES.contains(&name),
        Attribute::Flag(_) => FLAGS.contains(&name),
        Attribute::Signed(_) => SIGNED.contains(&name),
        Attribute::Unsigned(_) | Attribute::Data { .. } => {
            SIGNED.contains(&name) || UNSIGNED.contains(&name)
        }
        Attribute::Block(_) => name == DW_AT_const_value,
        Attribute::Expression(_) => {
            [DW_AT_data_member_location, DW_AT_vtable_elem_location].contains(&name)
        }
        Attribute::File(_) => true,
        Attribute::Ranges(_) | Attribute::Locations(_) => false,
    }
}
