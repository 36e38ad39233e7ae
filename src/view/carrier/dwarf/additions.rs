//! Entries that an image has and its code object has not.

use std::collections::{BTreeMap, HashSet};

use gimli::write::{AttributeValue, UnitEntryId};

use super::{Rewriter, Unit, named, of_type};
use crate::symbols::dwarf::{Attribute, Entry};
use crate::symbols::variable;
use crate::view::carrier::address::Region;
use crate::view::carrier::builtins;
use crate::view::carrier::locations::{self, Place};
use crate::view::carrier::slots::{self, Slots};

/// The most copies of globals in one image, since they grow as units times globals.
const MOST_FOREIGN_GLOBALS: usize = 100_000;

/// The variables that a unit defines in its namespaces.
pub(super) fn globals(root: Entry<'_>) -> impl Iterator<Item = Entry<'_>> {
    let is_open =
        |scope: Entry<'_>| scope.parent().is_none() || scope.tag() == gimli::DW_TAG_namespace;
    root.descendants().filter(move |entry| {
        entry.is_variable()
            && entry.ancestors().all(is_open)
            && entry.tag() == gimli::DW_TAG_variable
            && !entry.is_declaration()
    })
}

fn path(variable: Entry<'_>) -> Vec<Option<&str>> {
    variable.path().collect()
}

impl<'a> Rewriter<'a> {
    /// Repeats in each unit the external variables of the others. Beyond the current unit both
    /// clients look in the program first, and would show the host's stand-in for such a variable.
    pub(super) fn add_foreign_globals(&mut self, units: &[(Entry<'a>, Unit)]) {
        let is_external =
            |it: &Entry<'a>| matches!(it.own(gimli::DW_AT_external), Some(Attribute::Flag(true)));
        let all = units.iter().flat_map(|(root, _)| globals(*root));
        let shared: BTreeMap<_, _> = all.filter(is_external).map(|it| (path(it), it)).collect();
        let shared = Vec::from_iter(shared);
        let wanted = units.iter().flat_map(|(root, unit)| {
            let own: HashSet<_> = globals(*root).map(path).collect();
            let foreign = shared.iter().filter(move |(path, _)| !own.contains(path));
            foreign.map(move |(path, variable)| (path, *variable, unit))
        });
        for (path, variable, unit) in wanted.take(MOST_FOREIGN_GLOBALS) {
            self.add_global(path, variable, unit);
        }
    }

    fn add_global(
        &mut self,
        path: &[Option<&str>],
        variable: Entry<'a>,
        unit: &Unit,
    ) -> Option<()> {
        let (name, namespaces) = path.split_first().filter(|_| super::is_shown(variable))?;
        let place = locations::place(self.loaded, variable, &Slots::default(), self.dialect)?;
        let Place::Always(location) = place else {
            return None;
        };
        let attributes = vec![
            named((*name)?),
            (gimli::DW_AT_external, AttributeValue::FlagPresent),
            (gimli::DW_AT_type, self.value_type(variable.ty()?, unit)?),
            (gimli::DW_AT_location, AttributeValue::Exprloc(location)),
        ];
        let mut scope = self.root(unit);
        for name in namespaces.iter().rev() {
            scope = self.add(
                unit,
                scope,
                gimli::DW_TAG_namespace,
                Vec::from_iter(name.map(named)),
            );
        }
        self.add(unit, scope, gimli::DW_TAG_variable, attributes);
        Some(())
    }

    /// Adds a local that shows what a parameter was at launch, if the parameter itself may be
    /// optimised out because the kernel may have assigned to it.
    pub(super) fn add_launch_value(&mut self, parameter: Entry<'a>, unit: &Unit) -> Option<()> {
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
        let name = [parameter.name()?, variable::AT_LAUNCH].concat();
        let location = locations::in_window(Region::Kernarg.start() + argument.offset);
        let &(_, scope) = self.copies.get(&parameter.parent()?.id())?;
        let attributes = vec![
            named(&name),
            (gimli::DW_AT_type, self.value_type(parameter.ty()?, unit)?),
            (gimli::DW_AT_location, AttributeValue::Exprloc(location)),
        ];
        self.add(unit, scope, gimli::DW_TAG_variable, attributes);
        Some(())
    }

    /// Points the lost `this` of an inlined call at the kernel's argument, or else adds `this__at_launch`.
    pub(super) fn add_functor(&mut self, call: Entry<'a>, unit: &Unit) -> Option<()> {
        let this =
            (call.tag() == gimli::DW_TAG_inlined_subroutine).then(|| variable::this_of(call))??;
        let functor = self.loaded.object.functor(call.function()?, this)?;
        let mut address = locations::in_window(Region::Kernarg.start() + functor.offset);
        address.op(gimli::DW_OP_stack_value);
        let location = (gimli::DW_AT_location, AttributeValue::Exprloc(address));
        let &(_, scope) = self.copies.get(&call.id())?;
        if !functor.is_unchanged {
            let attributes = vec![
                named(&["this", variable::AT_LAUNCH].concat()),
                (gimli::DW_AT_type, self.reference(this.ty()?, unit)?),
                location,
            ];
            self.add(unit, scope, gimli::DW_TAG_variable, attributes);
        } else if this.parent()?.id() == call.id() {
            self.set(unit, self.copies.get(&this.id())?.1, vec![location]);
        } else {
            let attributes = vec![
                (gimli::DW_AT_abstract_origin, self.reference(this, unit)?),
                location,
            ];
            self.add(unit, scope, gimli::DW_TAG_formal_parameter, attributes);
        }
        Some(())
    }

    /// Adds a pointer for each `extern __shared__` array that a function can name.
    pub(super) fn add_dynamic_arrays(&mut self, function: Entry<'a>, unit: &Unit) -> Option<()> {
        let &(_, scope) = self.copies.get(&function.id())?;
        for (name, element) in self.loaded.object.dynamic_arrays(function) {
            let target = vec![(gimli::DW_AT_type, self.value_type(element, unit)?)];
            let pointer = self.add(unit, self.root(unit), gimli::DW_TAG_pointer_type, target);
            let location = (
                gimli::DW_AT_location,
                AttributeValue::Exprloc(builtins::dynamic_lds()),
            );
            self.add(
                unit,
                scope,
                gimli::DW_TAG_variable,
                vec![named(&name), of_type(pointer), location],
            );
        }
        Some(())
    }

    /// A copy of a type in which every scalar is volatile, for a variable in pieces.
    ///
    /// gdb 13 dies when it converts a member of such a variable to a type that is equal to its
    /// own, as arithmetic does; no volatile type is. Having no name, the copy is found by
    /// nothing else. Only a type with a bounded number of scalars is ever in pieces.
    pub(super) fn volatile_copy(&mut self, ty: Entry<'a>, unit: &Unit) -> Option<UnitEntryId> {
        let root = self.root(unit);
        let whole = ty.peeled()?;
        if whole.pack().is_some() || (!whole.is_record() && whole.tag() != gimli::DW_TAG_array_type)
        {
            let attributes = vec![(gimli::DW_AT_type, self.value_type(ty, unit)?)];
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
        entry: Entry<'a>,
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
