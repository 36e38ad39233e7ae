//! Parts of a [large](CodeObject::is_large) code object: the few functions that a client is to
//! hear of together.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use super::{CodeObject, ElfAddress, Symbol, unwind};

/// Each function takes a section of the client's image.
const MOST_FUNCTIONS: usize = 64;
/// A function with more callees than this chooses among them, so most of them never run.
const MOST_CALLEES: usize = 32;
/// No callee joins a part once it has this much code.
const ENOUGH_BYTES: u64 = 256 << 10;

/// Some functions of one object.
#[derive(Debug)]
pub struct Part {
    /// By address.
    functions: Vec<Symbol>,
}

impl Part {
    /// A function with the nearest of those that it is seen to call, so that a source step finds
    /// their lines. Only callees that are `free` may join.
    pub fn around(object: &CodeObject, first: &Symbol, free: impl Fn(&Symbol) -> bool) -> Self {
        let mut members = BTreeMap::new();
        let mut waiting = VecDeque::from([first]);
        let mut bytes = 0;
        while let Some(function) = waiting.pop_front()
            && bytes < ENOUGH_BYTES
            && members.len() < MOST_FUNCTIONS
        {
            if members.insert(function.entry, function.clone()).is_none() {
                bytes += function.range.end.0 - function.range.start.0;
                let calls = unwind::call_targets(object, function);
                let targets = BTreeSet::from_iter(calls.into_values());
                if targets.len() <= MOST_CALLEES {
                    let callees = targets.into_iter().filter_map(|at| object.function_at(at));
                    waiting.extend(callees.filter(|callee| free(callee)));
                }
            }
        }
        Self {
            functions: members.into_values().collect(),
        }
    }

    /// The functions, by address.
    pub fn functions(&self) -> &[Symbol] {
        &self.functions
    }

    /// What the functions hold of `code`.
    pub fn clip(&self, code: &Range<ElfAddress>) -> impl Iterator<Item = Range<ElfAddress>> {
        let first = (self.functions).partition_point(|it| it.range.end <= code.start);
        (self.functions[first..].iter())
            .take_while(|it| it.range.start < code.end)
            .map(|it| it.range.start.max(code.start)..it.range.end.min(code.end))
    }
}
