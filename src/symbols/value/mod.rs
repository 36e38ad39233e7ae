//! Values of variables as one lane sees them, and C-like expressions over them.

mod arguments;
mod buffer;
mod calls;
mod evaluate;
mod handle;
mod names;
mod number;
mod object;
mod show;
mod syntax;
#[cfg(test)]
mod tests;

pub use arguments::arguments;
pub use buffer::{Buffer, Tally};
pub use evaluate::{Bound, ValueError};
pub use handle::Handle;
pub use names::type_named;
pub use show::{Value, locals};
pub use syntax::Expression;

use wavestub_arch::AddressSpace;

use super::dwarf::Entry;
use super::{AccessError, Loaded, Location, Scope};

/// A frame in which variables can be found and read: a lane's, or a host thread's.
pub trait Source {
    /// Where a variable of `loaded` is.
    fn locate(&self, loaded: &Loaded, variable: Entry<'_>) -> Result<Location, AccessError>;

    /// Reads all of `bytes` from the start of `location`.
    fn read(&self, location: &Location, bytes: &mut [u8]) -> Result<(), AccessError>;

    /// The space that a generic address leads to, and the address there.
    fn resolve(&self, generic: u64) -> Result<(AddressSpace, u64), AccessError>;

    /// The lane that it is, unless it is a host thread's.
    fn lane(&self) -> Option<&Scope<'_>> {
        None
    }
}

impl Source for Scope<'_> {
    fn locate(&self, loaded: &Loaded, variable: Entry<'_>) -> Result<Location, AccessError> {
        Scope::locate(self, loaded, variable)
    }

    fn read(&self, location: &Location, bytes: &mut [u8]) -> Result<(), AccessError> {
        Scope::read(self, location, bytes)
    }

    fn resolve(&self, generic: u64) -> Result<(AddressSpace, u64), AccessError> {
        self.wave.resolve(self.lane, generic)
    }

    fn lane(&self) -> Option<&Scope<'_>> {
        Some(self)
    }
}
