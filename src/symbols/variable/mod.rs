//! Where a variable can be found at each instruction, as far as the code object alone tells.
//!
//! The answer leaves out the stretches where the compiler's location would give a wrong value,
//! and adds what the compiler left out: kernel arguments and variables in LDS.

mod assignment;
mod changes;
mod dynamic_lds;
mod functor;
mod kernarg;
mod probe;
mod scheduling;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::dwarf::{Attribute, Entry, EntryId};
use super::expression::{Expression, Passing};
use super::metadata::Argument;
use super::{CodeObject, ElfAddress, Symbol, lds, unwind};

pub use changes::this_of;
pub use functor::Functor;
pub use kernarg::{argument, read_source};

/// Added to a parameter's name, this names the value that its kernel was launched with.
pub const AT_LAUNCH: &str = "__at_launch";

type Code = Range<ElfAddress>;

/// How to find a variable.
#[derive(Clone, Debug)]
pub enum Recipe {
    /// It is in global memory.
    Global(ElfAddress),
    /// It is `__managed__`, and this global holds its address.
    Managed(ElfAddress),
    /// It is in the lane's private memory, this far from the frame's base.
    Stack(i32),
    /// It is in LDS: at this offset, or else at one that depends on the kernel.
    Shared(Option<u32>),
    /// It always has these bytes.
    Constant(Vec<u8>),
    /// It has the value that the kernel was launched with.
    Argument(Argument),
    /// It is in memory, where the expression says.
    Pointed(Expression),
    /// The expression says, but for these bytes, which are optimised out.
    Computed {
        expression: Expression,
        holes: Vec<Range<u64>>,
    },
}

/// A variable's recipes.
#[derive(Debug)]
pub enum Whereabouts {
    /// One holds at every instruction.
    Always(Recipe),
    /// Each holds over a stretch of code. Elsewhere the variable is optimised out.
    During(Vec<(Code, Rc<Recipe>)>),
}

impl Whereabouts {
    /// The recipe that holds at `address`.
    pub fn at(&self, address: ElfAddress) -> Option<&Recipe> {
        match self {
            Self::Always(recipe) => Some(recipe),
            Self::During(stretches) => {
                let (_, recipe) = stretches.iter().find(|(code, _)| code.contains(&address))?;
                Some(recipe)
            }
        }
    }
}

/// The stretches of one function's code that decide whether a location can be believed.
#[derive(Debug)]
struct Stretches {
    /// Where the stack frame is set up and the arguments are stored in it.
    framed: Vec<Code>,
    /// All but the insides of calls, which is where a debugger looks up a caller's variables.
    outside_calls: Vec<Code>,
}

/// What has been worked out for one code object.
#[derive(Debug, Default)]
pub(super) struct Cache {
    variables: RefCell<HashMap<EntryId, Rc<Whereabouts>>>,
    functions: RefCell<HashMap<ElfAddress, Rc<Stretches>>>,
    shared: RefCell<BTreeSet<EntryId>>,
    /// The pointer to a `__managed__` variable, by the address of either of its symbols.
    managed: OnceCell<HashMap<ElfAddress, ElfAddress>>,
    evidence: kernarg::Evidence,
    functors: functor::Functors,
}

impl CodeObject {
    /// Where one of this object's variables is at each instruction.
    pub fn whereabouts(&self, variable: Entry<'_>) -> Rc<Whereabouts> {
        let cache = &self.variable_cache.variables;
        if let Some(known) = cache.borrow().get(&variable.id()) {
            return known.clone();
        }
        let found = Rc::new(self.work_out(variable));
        cache.borrow_mut().insert(variable.id(), found.clone());
        found
    }

    /// The same, for a caller that asks about every variable once.
    pub fn work_out(&self, variable: Entry<'_>) -> Whereabouts {
        let found = self.study(variable);
        if matches!(found, Whereabouts::Always(Recipe::Shared(_))) {
            self.variable_cache
                .shared
                .borrow_mut()
                .insert(variable.id());
        }
        found
    }

    fn study(&self, variable: Entry<'_>) -> Whereabouts {
        let nowhere = || Whereabouts::During(Vec::new());
        let size = variable.ty().and_then(Entry::size);
        if let Some(bytes) = size.and_then(|size| variable.constant(size as usize)) {
            return Whereabouts::Always(Recipe::Constant(bytes));
        }
        if may_be_shared(variable) && lds::is_placed(self, variable) {
            return Whereabouts::Always(Recipe::Shared(None));
        }
        let location = variable.own(gimli::DW_AT_location);
        let function = variable.function();
        let symbol = function.and_then(|function| self.function_at(function.ranges()[0].start));
        let study = |code: &Bytes| {
            let expression = Expression::decode(code, variable.unit(), passing(variable))
                .inspect_err(|error| log::debug!("{}: {variable:?}: {error}", self.name()))
                .ok()
                .filter(|expression| {
                    !(expression.is_static_in_lds() && expression.has_address())
                })?;
            probe::classify(expression, variable, symbol, self.target()?.family)
        };
        let mut listed = match (location, symbol) {
            (Some(Attribute::Expression(code)), _) => match (study(code), symbol) {
                (Some(Recipe::Global(address)), _) => return self.global_at(address),
                // Each kernel lays out LDS anew, so one offset serves only a kernel's own variables.
                (Some(Recipe::Shared(_)), _) if !self.has_one_kernel(symbol) => Vec::new(),
                (Some(shared @ Recipe::Shared(_)), _) => return Whereabouts::Always(shared),
                (Some(recipe), Some(symbol)) => vec![(symbol.range.clone(), recipe)],
                _ => Vec::new(),
            },
            (Some(Attribute::Locations(list)), Some(_)) => (list.iter())
                .filter_map(|(range, code)| Some((range.clone(), study(code)?)))
                .collect(),
            _ => Vec::new(),
        };
        let Some(symbol) = symbol else {
            // Otherwise a client would show the host's stand-in for it.
            let name = variable.text(gimli::DW_AT_linkage_name).or(variable.name());
            let name = name.filter(|_| is_defined_global(variable));
            let own = name.and_then(|name| self.variables().iter().find(|it| it.name == name));
            return own.map_or_else(nowhere, |it| self.global_at(it.range.start));
        };
        listed.retain(|(code, recipe)| !self.is_stale_work_item(variable, symbol, code, recipe));
        let mut found = self.believable(symbol, listed);
        if let Some(argument) = kernarg::argument(self, variable) {
            let is_kept = self.keeps_argument(variable);
            let is_partial = |recipe: &Recipe| matches!(recipe, Recipe::Computed { holes, .. } if !holes.is_empty());
            found.retain(|(_, recipe)| !(is_kept && is_partial(recipe)));
            found.sort_by_key(|(code, _)| code.start);
            let mut missing = gaps(&symbol.range, found.iter().map(|(code, _)| code));
            if !is_kept {
                // Nothing has been assigned before the first statement.
                let first = self
                    .debug_info()
                    .and_then(|info| info.prologue_end(&symbol.range));
                let start = symbol.range.start;
                let prologue = start..first.unwrap_or(start).max(ElfAddress(start.0 + 1));
                missing = intersect(&[prologue], &missing);
            }
            let recipe = Rc::new(Recipe::Argument(argument));
            found.extend(missing.into_iter().map(|code| (code, recipe.clone())));
            found.sort_by_key(|(code, _)| code.start);
        }
        Whereabouts::During(found)
    }

    /// A `__managed__` variable has two symbols, and is at neither: `NAME.managed` holds only its
    /// first value, and `NAME` points to where the runtime has put it.
    fn global_at(&self, address: ElfAddress) -> Whereabouts {
        let pointers = self.variable_cache.managed.get_or_init(|| {
            let named = |name: &str| self.variables().iter().find(|it| it.name == name);
            let pairs = self.variables().iter().filter_map(|first| {
                let pointer = named(first.name.strip_suffix(".managed")?)?.range.start;
                Some([(first.range.start, pointer), (pointer, pointer)])
            });
            pairs.flatten().collect()
        });
        let pointer = pointers.get(&address).copied();
        Whereabouts::Always(pointer.map_or(Recipe::Global(address), Recipe::Managed))
    }

    /// Whether a variable that is a pointer starts at this address. A large object is not searched.
    pub fn is_global_pointer(&self, address: ElfAddress) -> bool {
        let mut all = self
            .debug_info()
            .filter(|_| !self.is_large())
            .into_iter()
            .flat_map(|it| it.entries());
        all.any(|it| {
            is_defined_global(it)
                && it.value_type().is_some_and(Entry::is_indirection)
                && matches!(*self.whereabouts(it), Whereabouts::Always(Recipe::Global(own)) if own == address)
        })
    }

    /// The variables in LDS, among those that have been [worked out](Self::work_out).
    pub fn shared_variables(&self) -> impl Iterator<Item = Entry<'_>> {
        let shared = Vec::from_iter(self.variable_cache.shared.borrow().iter().copied());
        (shared.into_iter()).filter_map(|id| Some(self.debug_info()?.entry(id)))
    }

    /// Whether only one kernel can reach a static variable of `function`, or of the whole file.
    fn has_one_kernel(&self, function: Option<&Symbol>) -> bool {
        let mut kernels = self.functions().iter().filter(|other| other.is_kernel);
        function.is_some_and(|function| function.is_kernel) || kernels.nth(1).is_none()
    }

    /// Cuts each recipe down to the code where it gives the variable's value.
    fn believable(
        &self,
        function: &Symbol,
        listed: Vec<(Code, Recipe)>,
    ) -> Vec<(Code, Rc<Recipe>)> {
        let mut found = Vec::new();
        for (code, recipe) in listed {
            let (needs_frame, lost_in_calls) = match &recipe {
                Recipe::Pointed(expression) | Recipe::Computed { expression, .. } => (
                    expression.needs_frame(),
                    !expression.registers().all(unwind::survives_call),
                ),
                other => (matches!(other, Recipe::Stack(_)), false),
            };
            if self.precedes_definition(&code, &recipe) {
                continue;
            }
            let mut parts = vec![code];
            if needs_frame {
                parts = intersect(&parts, &self.stretches(function).framed);
            }
            if lost_in_calls {
                parts = intersect(&parts, &self.stretches(function).outside_calls);
            }
            let recipe = Rc::new(recipe);
            found.extend(parts.into_iter().map(|part| (part, recipe.clone())));
        }
        found
    }

    fn stretches(&self, function: &Symbol) -> Rc<Stretches> {
        let mut cache = self.variable_cache.functions.borrow_mut();
        let Range { start, end } = function.range;
        let stretches = cache.entry(start).or_insert_with(|| {
            let prologue_end = self
                .debug_info()
                .and_then(|info| info.prologue_end(&function.range));
            let body = prologue_end.unwrap_or(start)..end;
            let insides: Vec<_> = (self.instructions(start..end))
                .filter_map(|(ElfAddress(at), instruction)| {
                    let call = instruction.filter(|instruction| instruction.is_call())?;
                    Some(ElfAddress(at + 1)..ElfAddress(at + call.length as u64))
                })
                .collect();
            Rc::new(Stretches {
                framed: intersect(&[body], &unwind::framed(self, function)),
                outside_calls: gaps(&function.range, insides.iter()),
            })
        });
        stretches.clone()
    }
}

fn is_defined_global(variable: Entry<'_>) -> bool {
    variable.tag() == gimli::DW_TAG_variable
        && variable.own(gimli::DW_AT_declaration).is_none()
        && variable
            .ancestors()
            .all(|scope| scope.tag() != gimli::DW_TAG_subprogram)
}

/// What the sorted `parts` leave of `whole`.
fn gaps<'a>(whole: &Code, parts: impl Iterator<Item = &'a Code>) -> Vec<Code> {
    let mut gaps = Vec::new();
    let mut from = whole.start;
    for part in parts {
        gaps.push(from..part.start.min(whole.end));
        from = from.max(part.end);
    }
    gaps.push(from..whole.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

/// The code that is in both lists, of which the second is sorted.
fn intersect(parts: &[Code], sorted: &[Code]) -> Vec<Code> {
    let overlaps = parts.iter().flat_map(|part| {
        sorted[sorted.partition_point(|other| other.end <= part.start)..]
            .iter()
            .take_while(|other| other.start < part.end)
            .map(|other| part.start.max(other.start)..part.end.min(other.end))
    });
    overlaps.filter(|overlap| !overlap.is_empty()).collect()
}

/// Whether a variable looks as compilers leave one in LDS: with no location, or a static one.
pub fn may_be_shared(variable: Entry<'_>) -> bool {
    variable.tag() == gimli::DW_TAG_variable
        && match variable.own(gimli::DW_AT_location) {
            None => variable.attribute(gimli::DW_AT_const_value).is_none(),
            Some(Attribute::Expression(code)) => {
                Expression::decode(code, variable.unit(), Passing::Direct)
                    .is_ok_and(|expression| expression.is_static_in_lds())
            }
            Some(_) => false,
        }
}

/// Only a record that is a parameter, or is of the type that its function returns, can have
/// been passed by its address.
fn passing(variable: Entry<'_>) -> Passing {
    let Some(record) = variable.value_type().filter(|ty| ty.is_record()) else {
        return Passing::Direct;
    };
    let owner = variable
        .ancestors()
        .find(|scope| scope.tag() != gimli::DW_TAG_lexical_block);
    let is_result = owner
        .and_then(Entry::value_type)
        .is_some_and(|ty| ty.id() == record.id());
    let by_reference = Some(gimli::DW_CC_pass_by_reference.0.into());
    if !is_result && variable.tag() != gimli::DW_TAG_formal_parameter {
        Passing::Direct
    } else if record.size() > Some(4) {
        Passing::Indirect
    } else if record.number(gimli::DW_AT_calling_convention) == by_reference {
        Passing::Unknown
    } else {
        Passing::Direct
    }
}
