//! Copies the host's types into an image, where the code object only declares them.

use gimli::write::{AttributeValue, UnitEntryId};

use super::{Rewriter, Unit};
use crate::symbols::dwarf::Entry;

/// In one image. Past this, a record stays a declaration.
const MOST_GRAFTS: usize = 200_000;

impl<'a> Rewriter<'a> {
    /// Makes each of a unit's declarations stand for the host's definition. It keeps its methods,
    /// which the unit's functions refer to.
    pub(super) fn complete_declarations(&mut self, tree: &[Entry<'a>], unit: &Unit) {
        for entry in tree {
            if let (Some(definition), Some(&(_, copy))) =
                (entry.definition(), self.copies.get(&entry.id()))
            {
                self.grafts
                    .entry((unit.id, definition.id()))
                    .or_insert(copy);
                self.unfilled.push((definition, unit.id, copy));
            }
        }
    }

    /// The unit's copy of a foreign entry, which [`Self::fill_grafts`] gives its contents.
    pub(super) fn graft(&mut self, entry: Entry<'a>, unit: &Unit) -> UnitEntryId {
        if let Some(copy) = self.grafts.get(&(unit.id, entry.id())) {
            return *copy;
        }
        let is_kept =
            |scope: &Entry<'_>| scope.is_record() || scope.tag() == gimli::DW_TAG_namespace;
        let parent = match entry.parent().filter(is_kept) {
            Some(parent) => self.graft(parent, unit),
            None => self.root(unit),
        };
        let copy = self.graft_in(parent, entry, unit);
        self.grafts.insert((unit.id, entry.id()), copy);
        copy
    }

    fn graft_in(&mut self, parent: UnitEntryId, entry: Entry<'a>, unit: &Unit) -> UnitEntryId {
        let copy = self.add(unit, parent, entry.tag(), Vec::new());
        self.unfilled.push((entry, unit.id, copy));
        copy
    }

    /// Only what describes data is copied: no methods, and no nested type that nothing refers to.
    pub(super) fn fill_grafts(&mut self, units: &[(Entry<'a>, Unit)]) {
        while let Some((entry, id, copy)) = self.unfilled.pop() {
            let Some((_, unit)) = units.iter().find(|(_, it)| it.id == id) else {
                continue;
            };
            if entry.is_record() && self.grafts.len() > MOST_GRAFTS {
                self.set(
                    unit,
                    copy,
                    vec![(gimli::DW_AT_declaration, AttributeValue::FlagPresent)],
                );
                continue;
            }
            self.dwarf
                .units
                .get_mut(id)
                .get_mut(copy)
                .delete(gimli::DW_AT_declaration);
            let attributes = self.attributes(entry, unit);
            self.set(unit, copy, attributes);
            let is_detail = |it: &Entry<'_>| {
                matches!(
                    it.tag(),
                    gimli::DW_TAG_subrange_type
                        | gimli::DW_TAG_enumerator
                        | gimli::DW_TAG_formal_parameter
                )
            };
            for child in entry.members().chain(entry.children().filter(is_detail)) {
                self.graft_in(copy, child, unit);
            }
        }
    }
}
