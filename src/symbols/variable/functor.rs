//! Finds the object of an inlined call among its kernel's arguments.
//!
//! A lambda or a functor comes to its kernel by value, often deep inside a library's wrappers. The
//! optimiser reads its members straight from the kernarg segment, and `this` is left with no location.

use std::cell::RefCell;
use std::collections::HashMap;

use super::Whereabouts;
use super::changes::{Judge, class_of, is_const, plain_name, this_of};
use super::kernarg::argument;
use crate::symbols::CodeObject;
use crate::symbols::dwarf::{Entry, EntryId};

/// The most members that are looked at in one search.
const MOST_STEPS: usize = 1 << 14;

/// The only object of a class among a kernel's arguments.
#[derive(Clone, Copy, Debug)]
pub struct Functor {
    /// Its place in the kernarg segment.
    pub offset: u64,
    /// Whether every object of the class in the kernel has its contents.
    pub is_unchanged: bool,
}

/// By the kernel and the class.
pub type Functors = RefCell<HashMap<(EntryId, EntryId), Option<Functor>>>;

/// The offset of each object of `class` in a value. One in an array or a union counts twice.
fn offsets(ty: Entry<'_>, class: Entry<'_>) -> Option<Vec<u64>> {
    let (mut found, mut waiting) = (Vec::new(), vec![(ty, 0u64, 1)]);
    for _ in 0..MOST_STEPS {
        let Some((ty, offset, times)) = waiting.pop() else {
            return Some(found);
        };
        match ty.tag() {
            _ if ty.is_record() && ty.is_same_record(class) => found.extend(vec![offset; times]),
            gimli::DW_TAG_array_type => waiting.push((ty.value_type()?, offset, 2)),
            tag if ty.is_record() => {
                let times = if tag == gimli::DW_TAG_union_type {
                    2
                } else {
                    times
                };
                for member in ty.members() {
                    waiting.push((
                        member.value_type()?,
                        offset.checked_add(member.member_offset()?)?,
                        times,
                    ));
                }
            }
            _ => {}
        }
    }
    None
}

impl CodeObject {
    /// For a `this` that the compiler has lost altogether, in a call that is inlined in `kernel`.
    pub fn functor(&self, kernel: Entry<'_>, this: Entry<'_>) -> Option<Functor> {
        let is_lost =
            || matches!(&*self.whereabouts(this), Whereabouts::During(list) if list.is_empty());
        (this.name() == Some("this") && is_lost()).then_some(())?;
        let (class, cache) = (class_of(this)?, &self.variable_cache.functors);
        let known = cache.borrow().get(&(kernel.id(), class.id())).copied();
        let found = known.unwrap_or_else(|| self.find_functor(kernel, class));
        cache.borrow_mut().insert((kernel.id(), class.id()), found);
        found
    }

    fn find_functor(&self, kernel: Entry<'_>, class: Entry<'_>) -> Option<Functor> {
        class.members().next()?;
        let mut found = Vec::new();
        for parameter in kernel
            .children()
            .filter(|it| it.tag() == gimli::DW_TAG_formal_parameter)
        {
            let start = argument(self, parameter)?.offset;
            let within = offsets(parameter.value_type()?, class)?;
            found.extend(
                within
                    .into_iter()
                    .map(|offset| start.saturating_add(offset)),
            );
        }
        let [offset] = found[..] else { return None };
        let functions = Judge::functions_of(kernel);
        let is_its = |function: Entry<'_>| {
            this_of(function)
                .and_then(class_of)
                .is_some_and(|it| it.is_same_record(class))
        };
        functions
            .iter()
            .find(|it| plain_name(**it) == Some("operator()") && is_its(**it))?;
        let is_unchanged = functions
            .iter()
            .all(|it| leaves_class(Judge::new(self, &functions, !is_its(*it)), *it, class));
        Some(Functor {
            offset,
            is_unchanged,
        })
    }
}

/// Whether a function neither changes an object of a class nor makes another that may differ.
fn leaves_class(judge: Judge<'_>, function: Entry<'_>, class: Entry<'_>) -> bool {
    // Only the host can have made this lambda, and no other code can name its captures.
    let is_closure = class.name().is_none();
    let holds = |variable: Entry<'_>| {
        let ty = variable.value_type().and_then(|ty| {
            if ty.is_indirection() {
                ty.value_type()
            } else {
                Some(ty)
            }
        });
        ty.is_some_and(|ty| {
            ty.is_same_record(class)
                || (!is_closure && offsets(ty, class).is_none_or(|it| !it.is_empty()))
        })
    };
    let is_harmless = |variable: Entry<'_>| match (
        variable.name(),
        variable.value_type().filter(|it| it.is_indirection()),
    ) {
        (_, Some(pointer)) if is_const(pointer.ty()) => true,
        // The compiler's own copies and destructors.
        (Some("this"), _) if function.attribute(gimli::DW_AT_artificial).is_some() => {
            function.name() != Some("operator=")
        }
        (Some("this"), _) => {
            let is_own = class_of(variable).is_some_and(|it| it.is_same_record(class));
            judge.leaves_members(function, &|member| is_own || holds(member))
        }
        (Some(_), pointer) if !is_closure => {
            (variable.tag() == gimli::DW_TAG_formal_parameter || pointer.is_some())
                && judge.leaves_parameter(variable)
        }
        _ => true,
    };
    let is_own = |variable: Entry<'_>| {
        let owner = variable
            .ancestors()
            .find(|it| it.tag() != gimli::DW_TAG_lexical_block);
        owner.is_some_and(|it| it.id() == function.id())
    };
    function
        .descendants()
        .filter(|it| it.is_variable() && is_own(*it) && holds(*it))
        .all(is_harmless)
}
