//! Where `__shared__` variables live in LDS.

use super::dwarf::Entry;
use super::{CodeObject, Symbol};

/// Whether some kernel of `object` is known to keep `variable` in LDS.
pub fn is_placed(object: &CodeObject, variable: Entry<'_>) -> bool {
    let mut kernels = object.functions().iter().filter(|function| function.is_kernel);
    kernels.any(|kernel| offset(object, kernel, variable).is_some())
}

/// The LDS offset of `variable` while `kernel` runs, if that is certain.
pub fn offset(_object: &CodeObject, _kernel: &Symbol, _variable: Entry<'_>) -> Option<u32> {
    None
}
