//! Slots: a plain place in a frame's window for each variable that has no address of its own.
//!
//! An image's locations and the windows must agree on them, so both work them out from here.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::address::REGION_BYTES;
use crate::symbols::Loaded;
use crate::symbols::dwarf::{Entry, EntryId};

/// lldb reads memory in lines of this size, and one bad byte costs it the rest of the line.
/// So no two slots share one.
pub const LINE_BYTES: u64 = 512;
/// A larger value is surely in memory, and its slot need hold only its address.
const MOST_BYTES: u64 = 1 << 16;

/// The slots of one function.
#[derive(Debug, Default)]
pub struct Slots {
    function: Option<EntryId>,
    /// Ascending in both.
    variables: Vec<(EntryId, u64)>,
}

impl Slots {
    /// Lays out the variables of a function, and of the functions inlined in it.
    pub fn of(function: Entry<'_>) -> Self {
        let mut end = 0;
        let variables = function.descendants().filter(|entry| entry.is_variable());
        let variables = variables.map_while(|variable| {
            let offset = end;
            end += value_size(variable)
                .unwrap_or(0)
                .max(1)
                .next_multiple_of(LINE_BYTES);
            (end <= REGION_BYTES).then_some((variable.id(), offset))
        });
        Self {
            function: Some(function.id()),
            variables: variables.collect(),
        }
    }

    /// Whether these are the slots of `function`.
    pub fn are_of(&self, function: Entry<'_>) -> bool {
        self.function == Some(function.id())
    }

    /// Where a variable's slot starts.
    pub fn offset(&self, variable: Entry<'_>) -> Option<u64> {
        let index = self
            .variables
            .binary_search_by_key(&variable.id(), |&(id, _)| id);
        Some(self.variables[index.ok()?].1)
    }

    /// The variable whose slot holds `offset`, and how far into the slot that is.
    pub fn find(&self, offset: u64) -> Option<(EntryId, u64)> {
        let after = self
            .variables
            .partition_point(|&(_, start)| start <= offset);
        let &(variable, start) = self.variables[..after].last()?;
        Some((variable, offset - start))
    }
}

/// The size of a variable's true value, if a slot can hold it.
pub fn value_size(variable: Entry<'_>) -> Option<u64> {
    variable.ty()?.size().filter(|&size| size <= MOST_BYTES)
}

/// Whether the entry's type is a 32-bit pointer, into LDS or private memory.
pub fn is_narrow_pointer(entry: Entry<'_>) -> bool {
    let space = entry.value_type().and_then(Entry::pointer_space);
    space.is_some_and(|space| space.pointer_size() < 8)
}

/// Where the address of a variable in LDS is found in the region for those.
///
/// Such a variable is visible from any frame, even in another object. A hash, unlike an index,
/// names nothing there.
pub fn shared_offset(loaded: &Loaded, variable: Entry<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (loaded.bias, variable.id()).hash(&mut hasher);
    hasher.finish() % (REGION_BYTES / LINE_BYTES) * LINE_BYTES
}
