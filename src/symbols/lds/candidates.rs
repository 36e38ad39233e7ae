//! The variables that each kernel could have in LDS.

use std::rc::Rc;

use super::reach::{CallGraph, identity};
use crate::symbols::dwarf::{Entry, EntryId};
use crate::symbols::variable::may_be_shared;
use crate::symbols::{CodeObject, ElfAddress};

/// LLVM's optimiser splits a variable into at most this many scalars.
const MOST_PARTS: usize = 16;
/// Where functions look up the variables that each kernel has in its own block.
const OFFSET_TABLE: &str = "llvm.amdgcn.lds.offset.table";
/// The most pairs of a kernel and a variable or function that are looked at in one object.
const MOST_PAIRS: usize = 1 << 24;

/// A static variable, or one scalar of it, as the compiler lays it out.
#[derive(Clone, Debug)]
pub struct Field {
    /// The linker's name for it, which breaks ties.
    pub name: String,
    pub size: u32,
    /// The alignment that is declared or inherited.
    pub alignment: u32,
    /// The alignment of its type, which the block's size is rounded to.
    pub type_alignment: u32,
    /// How far into the variable it starts.
    pub offset: u32,
}

/// A variable that may be in a kernel's LDS.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: EntryId,
    pub whole: Rc<Field>,
    /// The scalars into which the optimiser may have split it.
    pub parts: Rc<[Field]>,
    /// Whether the kernel may use it.
    pub reached: bool,
    /// Whether it may be in the kernel's own block.
    pub own: bool,
    /// Whether the code is unoptimised, so that a variable with no place is never written.
    pub unused_if_absent: bool,
    /// Whether it may be in the block that several kernels have in common, ahead of their own.
    pub common: bool,
}

/// A kernel that has static LDS.
pub struct Kernel {
    pub entry: ElfAddress,
    pub size: u32,
    pub candidates: Vec<Candidate>,
}

/// The kernels of `object` that have static LDS. A layout is certain only if every variable has
/// been looked at, so a large object gives none.
pub fn kernels(object: &CodeObject) -> Vec<Kernel> {
    if object.is_large() {
        return Vec::new();
    }
    let sized = |symbol| Some((symbol, object.kernel(symbol)?.group_segment_fixed_size));
    let kernels = object.functions().iter().filter(|symbol| symbol.is_kernel);
    let kernels: Vec<_> = kernels
        .filter_map(sized)
        .filter(|(_, size)| *size > 0)
        .collect();
    let Some(info) = object.debug_info().filter(|_| !kernels.is_empty()) else {
        return Vec::new();
    };
    let statics: Vec<_> = info.entries().flat_map(statics).collect();
    let functions = object.functions().len();
    if kernels.len().saturating_mul(statics.len() + functions) > MOST_PAIRS {
        return Vec::new();
    }
    let mut graph = CallGraph::new(object, info);
    let reaches: Vec<_> = kernels
        .iter()
        .map(|(symbol, _)| graph.reach(symbol))
        .collect();
    let mut kernels: Vec<_> = (kernels.into_iter())
        .map(|(symbol, size)| Kernel {
            entry: symbol.range.start,
            size,
            candidates: Vec::new(),
        })
        .collect();
    let has_table = object
        .variables()
        .iter()
        .any(|symbol| symbol.name == OFFSET_TABLE);
    for variable in statics {
        let Some(whole) = whole(variable).map(Rc::new) else {
            continue;
        };
        let parts: Rc<[Field]> = parts(variable, &whole).unwrap_or_default().into();
        let owner = owner(variable).map(identity);
        let callers: Vec<_> = (reaches.iter())
            .filter(|reach| {
                owner.map_or(reach.callees_use_lds, |owner| reach.called.contains(&owner))
            })
            .collect();
        // What several kernels use through calls is in the common block, or else in a table.
        let common = callers.len() > 1;
        let surely_common =
            common && !has_table && owner.is_some() && callers.iter().all(|reach| !reach.guessed);
        for (kernel, reach) in kernels.iter_mut().zip(&reaches) {
            let reached = owner
                .is_none_or(|owner| reach.own.contains(&owner) || reach.called.contains(&owner));
            let optimised = info.function_at(kernel.entry).is_none_or(is_optimised);
            let candidate = Candidate {
                id: variable.id(),
                whole: whole.clone(),
                parts: if optimised {
                    parts.clone()
                } else {
                    Rc::default()
                },
                own: reached && !surely_common,
                unused_if_absent: !optimised,
                common,
                reached,
            };
            if candidate.own || candidate.common {
                kernel.candidates.push(candidate);
            }
        }
    }
    kernels
}

/// The variables of a scope that may be static ones in LDS. LLVM lists a function's static
/// variables ahead of its parameters, which tells them from locals that are optimised out. From
/// some point in version 23 it lists them last, where such locals cannot be told from them.
fn statics(scope: Entry<'_>) -> impl Iterator<Item = Entry<'_>> {
    let holds_statics = matches!(
        scope.tag(),
        gimli::DW_TAG_compile_unit | gimli::DW_TAG_namespace | gimli::DW_TAG_subprogram
    );
    let is_constant = |variable: Entry<'_>| {
        let types = std::iter::successors(variable.ty(), |ty| ty.ty());
        let mut outer =
            types.take_while(|ty| ty.is_alias() || ty.tag() == gimli::DW_TAG_array_type);
        outer.any(|ty| ty.tag() == gimli::DW_TAG_const_type)
    };
    let is_parameter = |child: &Entry<'_>| child.tag() == gimli::DW_TAG_formal_parameter;
    let is_local = |child: Entry<'_>| child.is_variable() && !may_be_shared(child);
    let leading = (scope.children()).take_while(move |child| holds_statics && !is_parameter(child));
    let mut trailing = Vec::new();
    if scope.tag() == gimli::DW_TAG_subprogram && clang_version(scope) >= Some(23) {
        for child in scope.children().skip_while(|child| !is_parameter(child)) {
            if is_parameter(&child) || is_local(child) {
                trailing.clear();
            } else {
                trailing.push(child);
            }
        }
    }
    (leading.chain(trailing))
        .filter(|child| {
            !child.is_declaration() && child.own(gimli::DW_AT_abstract_origin).is_none()
        })
        .filter(move |child| may_be_shared(*child) && !is_constant(*child))
}

/// The major version of the clang that made an entry.
fn clang_version(entry: Entry<'_>) -> Option<u32> {
    let producer = entry.ancestors().last()?.text(gimli::DW_AT_producer)?;
    let (_, version) = producer.split_once("clang version ")?;
    version.split('.').next()?.parse().ok()
}

fn owner(variable: Entry<'_>) -> Option<Entry<'_>> {
    variable
        .parent()
        .filter(|parent| parent.tag() == gimli::DW_TAG_subprogram)
}

fn is_optimised(function: Entry<'_>) -> bool {
    let marks = [gimli::DW_AT_call_all_calls, gimli::DW_AT_GNU_all_call_sites];
    marks.iter().any(|&mark| function.own(mark).is_some())
}

fn whole(variable: Entry<'_>) -> Option<Field> {
    let ty = variable.ty()?;
    let type_alignment = alignment(ty, &mut 4096)?;
    let declared = variable.number(gimli::DW_AT_alignment).unwrap_or(1);
    Some(Field {
        name: linker_name(variable)?,
        size: ty.size()?.try_into().ok().filter(|&size| size > 0)?,
        alignment: u32::try_from(declared).ok()?.max(type_alignment),
        type_alignment,
        offset: 0,
    })
    .filter(|field| field.alignment.is_power_of_two() && type_alignment.is_power_of_two())
}

fn parts(variable: Entry<'_>, whole: &Field) -> Option<Vec<Field>> {
    let scalars = variable.ty()?.scalars(4 * MOST_PARTS)?;
    (2..=MOST_PARTS).contains(&scalars.len()).then_some(())?;
    // Clang aligns every array of 16 bytes or more, as the host's ABI does.
    let start = whole.alignment.max(if whole.size >= 16 { 16 } else { 1 });
    let part = |(index, (offset, scalar)): (usize, (u64, Entry<'_>))| {
        let offset = u32::try_from(offset).ok()?;
        let type_alignment = alignment(scalar, &mut 4096).filter(|a| a.is_power_of_two())?;
        Some(Field {
            name: format!("{}.{index}", whole.name),
            size: scalar.size()?.try_into().ok()?,
            alignment: (1 << (start | offset).trailing_zeros()).max(type_alignment),
            type_alignment,
            offset,
        })
    };
    scalars.into_iter().enumerate().map(part).collect()
}

/// A type's alignment, found within this many steps.
fn alignment(ty: Entry<'_>, steps: &mut usize) -> Option<u32> {
    *steps = steps.checked_sub(1)?;
    if let Some(declared) = ty.number(gimli::DW_AT_alignment) {
        return declared.try_into().ok();
    }
    let is_vector = ty.own(gimli::DW_AT_GNU_vector).is_some();
    if ty.is_alias() || (ty.tag() == gimli::DW_TAG_array_type && !is_vector) {
        alignment(ty.ty()?, steps)
    } else if ty.is_record() {
        (ty.members()).try_fold(1, |most, member| {
            Some(alignment(member.ty()?, steps)?.max(most))
        })
    } else {
        u32::try_from(ty.size()?).ok()?.checked_next_power_of_two()
    }
}

/// The name in the Itanium C++ ABI, or in OpenCL the kernel's and the variable's joined by a dot.
fn linker_name(variable: Entry<'_>) -> Option<String> {
    let name = variable.name()?;
    let Some(owner) = owner(variable) else {
        return Some(
            variable
                .text(gimli::DW_AT_linkage_name)
                .unwrap_or(name)
                .to_owned(),
        );
    };
    let function = owner.name().unwrap_or_default();
    let language = variable.ancestors().last()?.number(gimli::DW_AT_language);
    if language == Some(gimli::DW_LANG_OpenCL.0.into()) {
        return Some(format!("{function}.{name}"));
    }
    let encoding = (owner.text(gimli::DW_AT_linkage_name))
        .and_then(|mangled| mangled.strip_prefix("_Z"))
        .map_or_else(|| format!("{}{function}", function.len()), str::to_owned);
    Some(format!("_ZZ{encoding}E{}{name}", name.len()))
}
