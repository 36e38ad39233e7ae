//! A user's choice of kernels by name.

use std::fmt;

use wildmatch::WildMatch;

use super::{CodeObject, Symbol, source_place};

/// The kernels with which the runtime copies and fills memory start like this.
const RUNTIME_PREFIX: &str = "__amd_rocclr_";

/// A kernel's name, in which `*` and `?` are wildcards. The default is each of the program's own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelPattern(Option<String>);

impl From<String> for KernelPattern {
    fn from(text: String) -> Self {
        Self(Some(text))
    }
}

impl KernelPattern {
    /// Whether it takes in this kernel. As for a breakpoint, the name may be mangled, or lack its
    /// scopes and template arguments.
    pub fn matches(&self, kernel: &Symbol) -> bool {
        let Some(pattern) = &self.0 else {
            return !kernel.name.starts_with(RUNTIME_PREFIX);
        };
        let name = kernel.display_name();
        kernel.name == *pattern
            || source_place::names(&name, pattern)
            || WildMatch::new(pattern).matches(&name)
    }

    /// The kernels of an object that it takes in.
    pub fn kernels<'a>(&self, object: &'a CodeObject) -> Vec<&'a Symbol> {
        let functions = object.functions().iter();
        functions
            .filter(|function| function.is_kernel && self.matches(function))
            .collect()
    }
}

impl fmt::Display for KernelPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.as_deref().unwrap_or("any kernel"))
    }
}
