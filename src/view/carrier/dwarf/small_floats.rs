//! Types that make a client print small floats as numbers, with no script.
//!
//! gdb knows floats of 16 bits. lldb gets a struct, and [a formatter](super::super::formatter) for it.
//! A float of 8 bits or fewer becomes an enumeration, whose names are its values. That is kept in a
//! struct, since arithmetic would work on the bits.

use gimli::DwAt;
use gimli::write::{AttributeValue, UnitEntryId};

use super::{Attributes, Rewriter, Unit, named, of_type};
use crate::symbols::dwarf::Entry;
use crate::symbols::small_float::{Format, Pack};
use crate::view::carrier::{Dialect, formatter};

fn number(name: DwAt, value: impl Into<u64>) -> (DwAt, AttributeValue) {
    (name, AttributeValue::Udata(value.into()))
}

/// An enumerator's name, which must not be one that a variable could have.
fn spelt(value: f32) -> String {
    match value {
        _ if value.is_nan() => "(nan)".into(),
        f32::INFINITY => "+inf".into(),
        _ => value.to_string(),
    }
}

impl<'a> Rewriter<'a> {
    /// What a client is to take a value of this type for, if not the type itself.
    pub(super) fn small_float_type(&mut self, ty: Entry<'a>, unit: &Unit) -> Option<UnitEntryId> {
        let pack = ty
            .pack()
            .filter(|_| ty.is_record() || self.dialect == Dialect::Lldb)?;
        if let Some(known) = self.small_floats.get(&(unit.id, ty.id())) {
            return Some(*known);
        }
        let attributes = vec![named(ty.name()?), of_type(self.pack_type(pack, unit))];
        let alias = self.add(unit, self.root(unit), gimli::DW_TAG_typedef, attributes);
        self.small_floats.insert((unit.id, ty.id()), alias);
        Some(alias)
    }

    /// Clients want `this` to point at a record, and so it keeps the true type.
    pub(super) fn small_float_pointer(
        &mut self,
        this: Entry<'a>,
        unit: &Unit,
    ) -> Option<UnitEntryId> {
        this.own(gimli::DW_AT_artificial)
            .and(this.own(gimli::DW_AT_type))?;
        let class = this
            .value_type()?
            .value_type()
            .filter(|it| it.is_record() && it.pack().is_some())?;
        let attributes = vec![(gimli::DW_AT_type, self.reference(class, unit)?)];
        Some(self.add(
            unit,
            self.root(unit),
            gimli::DW_TAG_pointer_type,
            attributes,
        ))
    }

    fn pack_type(&mut self, pack: Pack, unit: &Unit) -> UnitEntryId {
        let (element, stride) = (self.element_type(pack.format, unit), pack.format.stride());
        if pack.count == 1 && stride == 16 {
            return element;
        }
        let record = self.add_type(unit, gimli::DW_TAG_structure_type, pack.bytes(), Vec::new());
        for (index, name) in (0..pack.count).zip(Pack::MEMBERS) {
            let mut attributes = vec![
                named(if pack.count == 1 { "__x" } else { name }),
                of_type(element),
            ];
            attributes.extend(match stride {
                ..8 => vec![
                    number(gimli::DW_AT_bit_size, stride),
                    number(gimli::DW_AT_data_bit_offset, index * stride),
                ],
                _ => vec![number(
                    gimli::DW_AT_data_member_location,
                    index * stride / 8,
                )],
            });
            self.add(unit, record, gimli::DW_TAG_member, attributes);
        }
        record
    }

    fn add_type(
        &mut self,
        unit: &Unit,
        tag: gimli::DwTag,
        size: u64,
        mut attributes: Attributes,
    ) -> UnitEntryId {
        attributes.push(number(gimli::DW_AT_byte_size, size));
        self.add(unit, self.root(unit), tag, attributes)
    }

    fn add_base_type(
        &mut self,
        unit: &Unit,
        name: &str,
        size: u64,
        encoding: gimli::DwAte,
    ) -> UnitEntryId {
        let attributes = vec![named(name), number(gimli::DW_AT_encoding, encoding.0)];
        self.add_type(unit, gimli::DW_TAG_base_type, size, attributes)
    }

    fn element_type(&mut self, format: Format, unit: &Unit) -> UnitEntryId {
        if let Some(known) = self.formats.get(&(unit.id, format)) {
            return *known;
        }
        let ty = match (format.bits(), self.dialect) {
            // gdb tells the two apart by these names.
            (16, Dialect::Gdb) => self.add_base_type(
                unit,
                if format == Format::HALF {
                    "_Float16"
                } else {
                    "__bf16"
                },
                2,
                gimli::DW_ATE_float,
            ),
            (16, Dialect::Lldb) => {
                let bits = self.add_base_type(unit, "unsigned short", 2, gimli::DW_ATE_unsigned);
                let record = self.add_type(
                    unit,
                    gimli::DW_TAG_structure_type,
                    2,
                    vec![named(&formatter::type_name(format))],
                );
                let attributes = vec![
                    named("__x"),
                    of_type(bits),
                    number(gimli::DW_AT_data_member_location, 0u8),
                ];
                self.add(unit, record, gimli::DW_TAG_member, attributes);
                record
            }
            (bits, _) => {
                let byte = self.add_base_type(unit, "unsigned char", 1, gimli::DW_ATE_unsigned);
                let values =
                    self.add_type(unit, gimli::DW_TAG_enumeration_type, 1, vec![of_type(byte)]);
                for raw in 0..1u32 << bits {
                    let attributes = vec![
                        named(&spelt(format.value(raw))),
                        number(gimli::DW_AT_const_value, raw),
                    ];
                    self.add(unit, values, gimli::DW_TAG_enumerator, attributes);
                }
                values
            }
        };
        self.formats.insert((unit.id, format), ty);
        ty
    }
}
