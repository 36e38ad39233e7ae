//! Whether a kernel may change a value. The source shows how it is used, and the DWARF's types say
//! what an index or a call does to it.

use super::assignment::{self, Parameter};
use crate::symbols::CodeObject;
use crate::symbols::dwarf::Entry;

/// How far calls are followed into the source of methods, and how many bases of a class are searched.
const DEEPEST: usize = 4;
const MOST_BASES: usize = 64;

pub fn is_const(ty: Option<Entry<'_>>) -> bool {
    let mut aliases = std::iter::successors(ty, |ty| ty.ty()).take_while(|ty| ty.is_alias());
    aliases.any(|alias| alias.tag() == gimli::DW_TAG_const_type)
}

/// The `this` of a method, a declaration of one or an inlined call.
pub fn this_of(method: Entry<'_>) -> Option<Entry<'_>> {
    let first = |it: Entry<'_>| {
        it.is_variable()
            && it.attribute(gimli::DW_AT_artificial).is_some()
            && it.name().is_none_or(|name| name == "this")
    };
    method
        .origins()
        .flat_map(Entry::children)
        .find(|it| first(*it))
}

pub fn class_of(this: Entry<'_>) -> Option<Entry<'_>> {
    this.value_type()?.value_type().filter(|it| it.is_record())
}

/// The name of a function, without its template's arguments.
pub fn plain_name(function: Entry<'_>) -> Option<&str> {
    function.name()?.split('<').next()
}

/// A class, its bases and its anonymous members.
fn family(class: Entry<'_>) -> Vec<Entry<'_>> {
    let mut all = vec![class];
    for index in 0..MOST_BASES {
        let Some(record) = all.get(index) else { break };
        let unnamed = record.members().filter(|it| it.name().is_none());
        all.extend(unnamed.filter_map(Entry::value_type));
    }
    all
}

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    object: &'a CodeObject,
    /// A kernel and all that is inlined in it. Where a value is passed to other code, it has a location.
    functions: &'a [Entry<'a>],
    /// Whether the caller looks at each of those functions itself.
    trusts_calls: bool,
    depth: usize,
}

impl<'a> Judge<'a> {
    pub fn new(object: &'a CodeObject, functions: &'a [Entry<'a>], trusts_calls: bool) -> Self {
        Self {
            object,
            functions,
            trusts_calls,
            depth: 0,
        }
    }

    /// A kernel, and each function that is inlined in it once.
    pub fn functions_of(kernel: Entry<'a>) -> Vec<Entry<'a>> {
        let inlined = kernel
            .descendants()
            .filter(|it| it.tag() == gimli::DW_TAG_inlined_subroutine);
        let mut all = Vec::from_iter(inlined.filter_map(|it| it.origins().nth(1)).chain([kernel]));
        all.sort_by_key(|it| it.id());
        all.dedup_by_key(|it| it.id());
        all
    }

    /// Whether a function does not assign to its parameter, or to what that refers to.
    pub fn leaves_parameter(self, parameter: Entry<'_>) -> bool {
        let by_source = || {
            let declared = parameter.declaration_site()?;
            let source = self.object.source(declared.file);
            self.only_reads(
                &assignment::body_of(&source.text, declared.line as usize, parameter.name()?)?,
                parameter,
            )
        };
        is_const(parameter.ty()) || by_source() == Some(true)
    }

    /// Whether a method assigns to none of the members of its class that `matter`.
    pub fn leaves_members(self, method: Entry<'_>, matter: &dyn Fn(Entry<'_>) -> bool) -> bool {
        let judged = || {
            let (this, name) = (this_of(method)?, assignment::tokens(method.name()?).next()?);
            if is_const(this.value_type()?.ty()) {
                return Some(true);
            }
            // It may hand out a way to change them, or be a constructor.
            let (class, declared) = (class_of(this)?, method.declaration_site()?);
            (!method.value_type().is_some_and(Entry::is_indirection)
                && class.name().and_then(|it| it.split('<').next()) != Some(name))
            .then_some(())?;
            let source = self.object.source(declared.file);
            let body = assignment::body_of(&source.text, declared.line as usize, name)?;
            let mut members = family(class)
                .into_iter()
                .flat_map(Entry::members)
                .filter(|it| it.name().is_some() && matter(*it));
            Some(
                !body.contains(&"this")
                    && members.all(|it| self.only_reads(&body, it) == Some(true)),
            )
        };
        judged() == Some(true)
    }

    fn only_reads(self, body: &[&str], variable: Entry<'_>) -> Option<bool> {
        let ty = variable.value_type()?;
        let parameter = Parameter {
            name: variable.name()?,
            is_left_by: &|path, operator| self.is_left_by(ty, path, operator) == Some(true),
            takes_reference: &|name| self.object.may_change_argument(name),
        };
        Some(assignment::only_reads(body, &parameter))
    }

    /// See [`Parameter::is_left_by`].
    fn is_left_by(self, ty: Entry<'_>, path: &[&str], operator: &str) -> Option<bool> {
        match path {
            _ if ty.tag() == gimli::DW_TAG_pointer_type => Some(true),
            _ if ty.is_indirection() => self.is_left_by(ty.value_type()?, path, operator),
            [] => Some(ty.is_record() && self.is_left_by_method(ty, operator)),
            ["[", rest @ ..] => (ty.dimensions().count() == 1)
                .then(|| self.is_left_by(ty.value_type()?, rest, operator))?,
            [name, rest @ ..] => match family(ty)
                .into_iter()
                .flat_map(Entry::members)
                .find(|it| it.name() == Some(name))
            {
                Some(member) => self.is_left_by(member.value_type()?, rest, operator),
                None => Some(
                    rest.is_empty() && operator == "operator()" && self.is_left_by_method(ty, name),
                ),
            },
        }
    }

    fn is_left_by_method(self, class: Entry<'_>, name: &str) -> bool {
        let (family, deeper) = (
            family(class),
            Self {
                depth: self.depth + 1,
                ..self
            },
        );
        let is_named =
            |it: &Entry<'_>| it.tag() == gimli::DW_TAG_subprogram && plain_name(*it) == Some(name);
        let is_its = |it: &Entry<'_>| {
            this_of(*it)
                .and_then(class_of)
                .is_some_and(|own| family.iter().any(|it| it.is_same_record(own)))
        };
        let mut methods = Vec::from_iter(
            self.functions
                .iter()
                .copied()
                .filter(is_named)
                .filter(is_its),
        );
        // One that has left no instruction is not among the inlined.
        if methods.is_empty() {
            methods.extend(family.iter().flat_map(|it| it.children()).filter(is_named));
        } else if self.trusts_calls {
            return true;
        }
        !methods.is_empty()
            && self.depth < DEEPEST
            && methods
                .iter()
                .all(|it| deeper.leaves_members(*it, &|_| true))
    }
}
