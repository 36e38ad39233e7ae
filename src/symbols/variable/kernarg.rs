//! Recovers a kernel's arguments from the kernarg segment, where the compiler gives no location.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::changes::{Judge, is_const, plain_name};
use crate::symbols::CodeObject;
use crate::symbols::dwarf::Entry;
use crate::symbols::metadata::Argument;

/// The kernarg segment is smaller than this on every runtime.
const MOST_BYTES: u64 = 1 << 16;
/// A larger source file is not read.
const MOST_SOURCE_BYTES: u64 = 16 << 20;

/// A source file. Its text is empty if it cannot be read.
#[derive(Debug)]
pub struct SourceFile {
    pub text: String,
    pub mentions_dynamic_lds: bool,
    /// The type and the name of each `extern __shared__` array outside its functions.
    pub outer_arrays: OnceCell<Vec<(String, String)>>,
}

/// What one object's parameters are judged by.
#[derive(Debug, Default)]
pub struct Evidence {
    sources: RefCell<HashMap<String, Rc<SourceFile>>>,
    /// The names of the functions that take a reference to something that they may change.
    changers: OnceCell<HashSet<String>>,
}

impl CodeObject {
    pub(super) fn source(&self, path: &str) -> Rc<SourceFile> {
        let read = || {
            let text = read_source(path).unwrap_or_default();
            let mentions_dynamic_lds = text
                .lines()
                .any(|it| it.contains("extern") && it.contains("__shared__"));
            Rc::new(SourceFile {
                text,
                mentions_dynamic_lds,
                outer_arrays: OnceCell::new(),
            })
        };
        let mut sources = self.variable_cache.evidence.sources.borrow_mut();
        Rc::clone(sources.entry(path.to_owned()).or_insert_with(read))
    }

    /// Whether a kernel's parameter is known to keep the value that it was launched with.
    pub fn keeps_argument(&self, parameter: Entry<'_>) -> bool {
        let is_record = |_: &_| parameter.value_type().is_some_and(Entry::is_record);
        let functions = parameter
            .function()
            .filter(is_record)
            .map(Judge::functions_of);
        Judge::new(self, &functions.unwrap_or_default(), false).leaves_parameter(parameter)
    }

    /// Whether a function of this name may change an argument through a reference.
    pub(super) fn may_change_argument(&self, name: &str) -> bool {
        self.is_large()
            || self
                .variable_cache
                .evidence
                .changers
                .get_or_init(|| self.changers())
                .contains(name)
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
            .filter_map(|parameter| Some(plain_name(parameter.parent()?)?.to_owned()))
            .collect()
    }
}

/// The text of a source file, if the node has it.
pub fn read_source(path: &str) -> Option<String> {
    let bytes = crate::linux::read_file(path.as_ref(), MOST_SOURCE_BYTES).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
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
    // Code that is compiled at run time has no host to define what it only declares, such as CuPy's arrays.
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
