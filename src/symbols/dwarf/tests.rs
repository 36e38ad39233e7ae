//! DWARF that no compiler writes is refused, with the reason.

use gimli::write::{AttributeValue, Unit, UnitEntryId};

use crate::symbols::testing::debug_info;

fn refer(unit: &mut Unit, from: UnitEntryId, attribute: gimli::DwAt, to: UnitEntryId) {
    unit.get_mut(from)
        .set(attribute, AttributeValue::UnitRef(to));
}

#[track_caller]
fn assert_refused(reason: &str, fill: impl FnOnce(&mut Unit)) {
    let info = debug_info(fill).unwrap();
    wavestub_harness::assert_contains(&info.fault().unwrap().to_string(), reason);
    for entry in info.entries() {
        assert!(std::iter::successors(Some(entry), |it| it.ty()).count() <= 258);
        assert!(entry.origins().count() <= 258);
        assert!(entry.pointers().len() <= 1);
    }
}

/// A struct with one member, whose type is the struct behind `tag`.
fn self_containing(unit: &mut Unit, tag: gimli::DwTag) {
    let record = unit.add(unit.root(), gimli::DW_TAG_structure_type);
    let member = unit.add(record, gimli::DW_TAG_member);
    let link = unit.add(unit.root(), tag);
    refer(unit, member, gimli::DW_AT_type, link);
    refer(unit, link, gimli::DW_AT_type, record);
}

#[test]
fn a_struct_may_point_at_itself_but_not_hold_itself() {
    let info = debug_info(|unit| self_containing(unit, gimli::DW_TAG_pointer_type)).unwrap();
    let record = info.entries().find(|entry| entry.is_record()).unwrap();
    assert_eq!(record.pointers()[0].target.unwrap().id(), record.id());
    for tag in [gimli::DW_TAG_typedef, gimli::DW_TAG_array_type] {
        assert_refused("in terms of itself", |unit| self_containing(unit, tag));
    }
}

#[test]
fn an_entry_cannot_be_its_own_type_or_origin() {
    for (tag, attribute) in [
        (gimli::DW_TAG_pointer_type, gimli::DW_AT_type),
        (gimli::DW_TAG_subprogram, gimli::DW_AT_abstract_origin),
        (gimli::DW_TAG_variable, gimli::DW_AT_specification),
    ] {
        assert_refused("in terms of itself", |unit| {
            let entry = unit.add(unit.root(), tag);
            refer(unit, entry, attribute, entry);
        });
    }
}

#[test]
fn a_type_must_be_a_type() {
    assert_refused("malformed DW_AT_type", |unit| {
        let variable = unit.add(unit.root(), gimli::DW_TAG_variable);
        refer(unit, variable, gimli::DW_AT_type, unit.root());
    });
}

#[test]
fn nesting_is_limited() {
    assert_refused(
        "nesting of DWARF entries exceeds the limit of 256",
        |unit| {
            (0..300).fold(unit.root(), |parent, _| {
                unit.add(parent, gimli::DW_TAG_lexical_block)
            });
        },
    );
    assert_refused("nesting of DWARF types exceeds the limit of 256", |unit| {
        let mut inner = unit.add(unit.root(), gimli::DW_TAG_base_type);
        for _ in 0..100_000 {
            let outer = unit.add(unit.root(), gimli::DW_TAG_typedef);
            refer(unit, outer, gimli::DW_AT_type, inner);
            inner = outer;
        }
    });
}

#[test]
fn a_type_that_doubles_at_each_level_is_walked_only_so_far() {
    let info = debug_info(|unit| {
        let mut inner = unit.add(unit.root(), gimli::DW_TAG_pointer_type);
        for _ in 0..100 {
            let outer = unit.add(unit.root(), gimli::DW_TAG_structure_type);
            for _ in 0..2 {
                let member = unit.add(outer, gimli::DW_TAG_member);
                refer(unit, member, gimli::DW_AT_type, inner);
            }
            inner = outer;
        }
    })
    .unwrap();
    let outermost = info
        .entries()
        .filter(|entry| entry.is_record())
        .last()
        .unwrap();
    assert!(outermost.scalars(1000).is_none());
    assert!((1..1 << 20).contains(&outermost.pointers().len()));
}
