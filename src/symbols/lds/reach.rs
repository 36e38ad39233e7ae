//! The functions that a kernel can get to, by calls or by inlining.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use wavestub_arch::effect::{Effect, Operation, Source};
use wavestub_arch::instruction::{self, Encoding};

use crate::symbols::dwarf::{DebugInfo, Entry, EntryId};
use crate::symbols::{CodeObject, ElfAddress, Symbol, unwind};

/// The functions whose static variables a kernel can use.
pub struct Reach {
    /// Its own code, with what is inlined there.
    pub own: HashSet<EntryId>,
    /// What it calls, with what is inlined there.
    pub called: HashSet<EntryId>,
    /// Whether any function that it calls has code that addresses LDS.
    pub callees_use_lds: bool,
    /// Whether some call's target is unknown, so that `called` has every function.
    pub guessed: bool,
}

/// One id for a function and all of its copies.
pub fn identity(function: Entry<'_>) -> EntryId {
    function.origins().last().unwrap_or(function).id()
}

/// Whether a function has an LDS instruction, or makes a generic pointer to LDS.
fn uses_lds(object: &CodeObject, function: &Symbol) -> Option<bool> {
    let (family, code) = (
        object.target()?.family,
        object.code(function.range.clone())?,
    );
    Some(
        instruction::sweep(family, code).any(|(offset, instruction)| {
            let operation =
                Effect::of(family, 64, &code[offset..]).and_then(|effect| effect.operation);
            instruction.is_some_and(|instruction| instruction.encoding == Encoding::Ds)
                || matches!(
                    operation,
                    Some(Operation::Scalar {
                        sources: [Source::SharedBase, _],
                        ..
                    })
                )
        }),
    )
}

struct Node {
    /// The function and what is inlined in it.
    identities: Vec<EntryId>,
    callees: Vec<ElfAddress>,
    guessed: bool,
    uses_lds: bool,
}

/// Looks at each of an object's functions once.
pub struct CallGraph<'a> {
    object: &'a CodeObject,
    info: &'a DebugInfo,
    known: HashMap<ElfAddress, Rc<Node>>,
}

impl<'a> CallGraph<'a> {
    /// A graph of which nothing is known yet.
    pub fn new(object: &'a CodeObject, info: &'a DebugInfo) -> Self {
        let known = HashMap::new();
        Self {
            object,
            info,
            known,
        }
    }

    fn node(&mut self, function: &Symbol) -> Rc<Node> {
        let Self { object, info, .. } = *self;
        let node = self.known.entry(function.range.start).or_insert_with(|| {
            let entry = info.function_at(function.range.start);
            let inlined = entry.into_iter().flat_map(Entry::descendants);
            let inlined = inlined.filter(|each| each.tag() == gimli::DW_TAG_inlined_subroutine);
            let callable = object.functions().iter().filter(|symbol| !symbol.is_kernel);
            let callees = unwind::callees(object, function);
            Rc::new(Node {
                guessed: callees.is_none(),
                uses_lds: uses_lds(object, function).unwrap_or(true),
                identities: entry.into_iter().chain(inlined).map(identity).collect(),
                callees: callees
                    .unwrap_or_else(|| callable.map(|symbol| symbol.range.start).collect()),
            })
        });
        node.clone()
    }

    /// What a kernel can get to.
    pub fn reach(&mut self, kernel: &Symbol) -> Reach {
        let node = self.node(kernel);
        let mut reach = Reach {
            own: node.identities.iter().copied().collect(),
            callees_use_lds: false,
            called: HashSet::new(),
            guessed: node.guessed,
        };
        let mut pending = node.callees.clone();
        let mut seen = HashSet::new();
        while let Some(address) = pending.pop() {
            if let Some(function) = self
                .object
                .function_at(address)
                .filter(|_| seen.insert(address))
            {
                let node = self.node(function);
                reach.called.extend(&node.identities);
                reach.guessed |= node.guessed;
                reach.callees_use_lds |= node.uses_lds;
                pending.extend(node.callees.iter().filter(|callee| !seen.contains(callee)));
            }
        }
        reach
    }
}
