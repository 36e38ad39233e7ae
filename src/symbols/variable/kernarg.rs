//! Recovers a kernel's arguments from the kernarg segment, where the compiler gives no location.

use std::rc::Rc;

use super::{Code, Recipe};
use crate::symbols::dwarf::{Attribute, Entry};
use crate::symbols::metadata::Argument;
use crate::symbols::{CodeObject, Symbol};

/// The kernarg segment is smaller than this on every runtime.
const MOST_BYTES: u64 = 1 << 16;
/// Clang compiles an OpenCL kernel's body as a function of this name, which the kernel calls.
const OPENCL_BODY: &str = "__clang_ocl_kern_imp_";

/// If `variable` is a parameter of `kernel`: its argument, and the code over which the parameter
/// still has that value. `located` is where the compiler says that it is.
pub fn recover(
    object: &CodeObject,
    kernel: &Symbol,
    variable: Entry<'_>,
    located: &[(Code, Rc<Recipe>)],
) -> Option<(Code, Argument)> {
    if !kernel.is_kernel || variable.tag() != gimli::DW_TAG_formal_parameter {
        return None;
    }
    let argument = argument(object, kernel, variable)?;
    let first_listed = match variable.own(gimli::DW_AT_location) {
        Some(Attribute::Locations(list)) => list.iter().map(|(code, _)| code.start).min(),
        Some(_) => Some(
            located
                .first()
                .map_or(kernel.range.start, |(code, _)| code.start),
        ),
        None => None,
    };
    // Once the compiler tracks a value, the kernel may have assigned to the parameter.
    let code = kernel.range.start..first_listed.unwrap_or(kernel.range.end);
    (!code.is_empty()).then_some((code, argument))
}

/// The argument in the parameter's position, if all the parameters match the kernel's note.
fn argument(object: &CodeObject, kernel: &Symbol, parameter: Entry<'_>) -> Option<Argument> {
    let owner = parameter.parent()?;
    let body_of = owner
        .text(gimli::DW_AT_linkage_name)
        .and_then(|name| name.strip_prefix(OPENCL_BODY));
    if owner.tag() != gimli::DW_TAG_subprogram && body_of != Some(&kernel.name) {
        return None;
    }
    let declared = parameter.origins().last()?;
    let parameters: Vec<_> = (declared.parent()?.children())
        .filter(|child| child.tag() == gimli::DW_TAG_formal_parameter)
        .collect();
    let arguments = &object.kernel(kernel)?.arguments;
    let sizes = parameters.iter().map(|parameter| parameter.ty()?.size());
    if !sizes.eq(arguments.iter().map(|argument| Some(argument.size))) {
        return None;
    }
    let position = parameters
        .iter()
        .position(|other| other.id() == declared.id())?;
    Some(arguments[position]).filter(|argument| argument.size <= MOST_BYTES)
}
