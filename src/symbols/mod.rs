//! Code objects: their functions, lines, variables and frames, at their true locations.
//!
//! A [`Catalog`] holds a process's loaded [`CodeObject`]s. [`unwind`] turns a stopped wave into
//! [`Frame`]s, and a [`Scope`], which is one lane of one frame, finds and reads variables.
//! Nothing here knows how a client is shown any of it.

mod address;
pub mod bundle;
pub mod call;
mod catalog;
pub mod disassembly;
pub mod dwarf;
mod error;
mod expression;
mod frame;
pub mod host;
mod kernel_pattern;
pub mod lds;
mod location;
mod metadata;
mod name;
mod object;
mod part;
pub mod result;
mod scope;
pub mod small_float;
mod source_place;
mod stopped;
#[cfg(test)]
pub mod testing;
pub mod unwind;
pub mod value;
pub mod variable;
mod wave;

pub use address::{Bias, ElfAddress};
pub use catalog::{Catalog, Loaded, ObjectId};
pub use dwarf::SourceLine;
pub use error::ObjectError;
pub use frame::{Frame, Home, Homes};
pub use kernel_pattern::KernelPattern;
pub use location::{Location, Piece};
pub use name::{demangled, shortened, without_template_arguments};
pub use object::{CodeObject, Section, Symbol};
pub use part::Part;
pub use scope::{Scope, Storage};
pub use source_place::{SourcePlace, is_in_headers};
pub use stopped::Stopped;
pub use variable::read_source;
pub use wave::{AccessError, Launch, WaveState};
