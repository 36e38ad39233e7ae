//! Entries that an image has and its code object has not.

use gimli::write::{AttributeValue, UnitEntryId};

use super::{Rewriter, Unit};
use crate::symbols::dwarf::{Attribute, Entry};
use crate::symbols::variable;
use crate::view::carrier::address::Region;
use crate::view::carrier::{locations, slots};

impl Rewriter<'_> {
    /// Adds a local that shows what a parameter was at launch, if the parameter itself may be
    /// optimised out because the kernel may have assigned to it.
    pub(super) fn add_launch_value(&mut self, parameter: Entry<'_>, unit: &Unit) -> Option<()> {
        let object = &self.loaded.object;
        let argument = variable::argument(object, parameter)?;
        let always_located = matches!(
            parameter.own(gimli::DW_AT_location),
            Some(Attribute::Expression(_))
        );
        if always_located || slots::is_narrow_pointer(parameter) || object.keeps_argument(parameter)
        {
            return None;
        }
        let name = format!("{}__at_launch", parameter.name()?);
        let location = locations::in_window(Region::Kernarg.start() + argument.offset);
        let (_, scope) = self.copies[parameter.parent()?.id().index()]?;
        let attributes = vec![
            (gimli::DW_AT_name, AttributeValue::String(name.into())),
            (gimli::DW_AT_type, self.reference(parameter.ty()?, unit)?),
            (gimli::DW_AT_location, AttributeValue::Exprloc(location)),
        ];
        self.add(unit, scope, gimli::DW_TAG_variable, attributes);
        Some(())
    }

    /// A copy of a type in which every scalar is volatile, for a variable in pieces.
    ///
    /// gdb 13 dies when it converts a member of such a variable to a type that is equal to its
    /// own, as arithmetic does; no volatile type is. Having no name, the copy is found by
    /// nothing else. Only a type with a bounded number of scalars is ever in pieces.
    pub(super) fn volatile_copy(&mut self, ty: Entry<'_>, unit: &Unit) -> Option<UnitEntryId> {
        let root = self.dwarf.units.get(unit.id).root();
        let whole = ty.peeled()?;
        if !whole.is_record() && whole.tag() != gimli::DW_TAG_array_type {
            let attributes = vec![(gimli::DW_AT_type, self.reference(ty, unit)?)];
            return Some(self.add(unit, root, gimli::DW_TAG_volatile_type, attributes));
        }
        let copy = self.with_volatile_type(whole, unit, root);
        let bounds = whole
            .children()
            .filter(|child| child.tag() == gimli::DW_TAG_subrange_type);
        for child in whole.members().chain(bounds) {
            self.with_volatile_type(child, unit, copy);
        }
        Some(copy)
    }

    fn with_volatile_type(
        &mut self,
        entry: Entry<'_>,
        unit: &Unit,
        parent: UnitEntryId,
    ) -> UnitEntryId {
        let mut attributes = self.attributes(entry, unit);
        attributes.retain(|(name, _)| *name != gimli::DW_AT_name || !entry.is_record());
        let has_elements =
            entry.element_count() != Some(0) && entry.tag() != gimli::DW_TAG_subrange_type;
        let ty = entry
            .ty()
            .filter(|_| has_elements && !super::holds_narrow_pointer(entry));
        let ty = ty.and_then(|ty| self.volatile_copy(ty, unit));
        attributes.extend(ty.map(|ty| (gimli::DW_AT_type, AttributeValue::UnitRef(ty))));
        self.add(unit, parent, entry.tag(), attributes)
    }
}
