//! Recovers a kernel's arguments from the kernarg segment, where the compiler gives no location.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};

use super::assignment::{self, Parameter};
use crate::symbols::CodeObject;
use crate::symbols::dwarf::Entry;
use crate::symbols::metadata::Argument;

/// The kernarg segment is smaller than this on every runtime.
const MOST_BYTES: u64 = 1 << 16;
/// A larger source file is not read.
const MOST_SOURCE_BYTES: u64 = 16 << 20;

/// What one object's parameters are judged by.
#[derive(Debug, Default)]
pub struct Evidence {
    /// Empty for a file that cannot be read.
    sources: RefCell<HashMap<String, String>>,
    /// The names of the functions that take a reference to something that they may change.
    changers: OnceCell<HashSet<String>>,
}

impl CodeObject {
    /// Whether a kernel's parameter is known to keep the value that it was launched with.
    pub fn keeps_argument(&self, parameter: Entry<'_>) -> bool {
        let evidence = &self.variable_cache.evidence;
        let by_source = || {
            let declared = parameter.declaration_site()?;
            let mut sources = evidence.sources.borrow_mut();
            let source = sources.entry(declared.file.to_owned());
            let source = source.or_insert_with(|| read_source(declared.file).unwrap_or_default());
            let changers = || evidence.changers.get_or_init(|| self.changers());
            let parameter = Parameter {
                name: parameter.name()?,
                line: declared.line as usize,
                is_pointer: parameter.value_type()?.is_indirection(),
                takes_reference: &|name| self.is_large() || changers().contains(name),
            };
            Some(assignment::is_left_alone(source, &parameter))
        };
        is_const(parameter.ty()) || by_source() == Some(true)
    }

    fn changers(&self) -> HashSet<String> {
        let entries = self
            .debug_info()
            .into_iter()
            .flat_map(|info| info.entries());
        let parameters = entries.filter(|entry| entry.tag() == gimli::DW_TAG_formal_parameter);
        let is_mutable_reference = |ty: Entry<'_>| {
            ty.is_indirection() && ty.tag() != gimli::DW_TAG_pointer_type && !is_const(ty.ty())
        };
        parameters
            .filter(|parameter| parameter.value_type().is_some_and(is_mutable_reference))
            .filter_map(|parameter| Some(parameter.parent()?.name()?.split('<').next()?.to_owned()))
            .collect()
    }
}

fn is_const(ty: Option<Entry<'_>>) -> bool {
    let mut aliases = std::iter::successors(ty, |ty| ty.ty()).take_while(|ty| ty.is_alias());
    aliases.any(|alias| alias.tag() == gimli::DW_TAG_const_type)
}

/// The text of a source file, if the node has it.
pub fn read_source(path: &str) -> Option<String> {
    // Opening a pipe or a device might never return, and files of /proc claim to be empty.
    let file = std::fs::metadata(path).ok()?;
    let bytes = (file.is_file() && (1..=MOST_SOURCE_BYTES).contains(&file.len()))
        .then(|| std::fs::read(path))?;
    Some(String::from_utf8_lossy(&bytes.ok()?).into_owned())
}

/// The argument behind a kernel's parameter, if all its parameters match the kernel's note.
pub fn argument(object: &CodeObject, parameter: Entry<'_>) -> Option<Argument> {
    let kernel = object.function_at(parameter.function()?.ranges()[0].start)?;
    if !kernel.is_kernel || parameter.tag() != gimli::DW_TAG_formal_parameter {
        return None;
    }
    // Those of an inlined call are not the kernel's.
    if parameter
        .ancestors()
        .any(|scope| scope.tag() == gimli::DW_TAG_inlined_subroutine)
    {
        return None;
    }
    let declared = parameter.origins().last()?;
    let parameters: Vec<_> = (declared.parent()?.children())
        .filter(|child| child.tag() == gimli::DW_TAG_formal_parameter)
        .collect();
    let arguments = &object.kernel(kernel)?.arguments;
    // Clang only declares a class whose constructor no GPU code calls, as with CuPy's arrays.
    let fits = |(parameter, argument): (&Entry<'_>, &Argument)| {
        (parameter.value_type())
            .is_some_and(|ty| ty.is_declaration() || ty.size() == Some(argument.size))
    };
    if parameters.len() != arguments.len() || !parameters.iter().zip(arguments).all(fits) {
        return None;
    }
    let position = parameters
        .iter()
        .position(|other| other.id() == declared.id())?;
    Some(arguments[position])
        .filter(|argument| argument.offset.saturating_add(argument.size) <= MOST_BYTES)
}
