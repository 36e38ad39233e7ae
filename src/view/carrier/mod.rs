//! The carrier: what a client that knows only x86-64 is shown of GPU code and waves.
//!
//! Each code object becomes an [`Image`], an x86-64 ELF whose DWARF is trivial. Its locations
//! count from a wave's made-up [`Registers`] into [`Windows`]: addresses that no process can
//! map, which name a wave, a lane and a frame, and are served from the true locations.

mod address;
mod builtins;
mod call;
mod columns;
mod contents;
mod coordinates;
mod dwarf;
mod elf;
mod formatter;
mod lines;
mod locations;
mod pointers;
mod registers;
mod shadow;
mod slots;
mod stack;
#[cfg(test)]
mod tests;
mod waves;
mod windows;

use std::ops::Range;

pub use address::{is_variable, is_window, typed};
pub use call::Entrance;
pub use columns::Column;
pub use coordinates::{Coordinates, WaveShape};
pub use registers::Registers;
pub use shadow::shadow;
pub use windows::Windows;

use crate::symbols::{AccessError, Loaded, Part};
use contents::Contents;

/// Which client the carrier is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Gdb,
    Lldb,
}

/// Why the carrier cannot show something.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write an ELF: {0}")]
    Elf(#[from] object::write::Error),
    #[error("cannot write DWARF: {0}")]
    Dwarf(#[from] gimli::write::Error),
    #[error("a code object at {0:#x} would wrap round the address space")]
    Wraps(u64),
    #[error("nothing is at {0:#x}")]
    Unmapped(u64),
    #[error("{0:#x} is an address in the debugger only, or in another lane's memory")]
    ForeignPointer(u64),
    #[error("what is at {0:#x} is in neither LDS nor one lane's private memory")]
    NotInMemory(u64),
    #[error("more than {0} waves are in view")]
    TooManyWaves(u32),
    #[error(transparent)]
    Access(#[from] AccessError),
}

impl From<crate::gpu::Error> for Error {
    fn from(error: crate::gpu::Error) -> Self {
        Self::Access(error.into())
    }
}

/// A code object as the client gets it.
#[derive(Debug)]
pub struct Image {
    /// An x86-64 ELF whose addresses are final.
    pub elf: Vec<u8>,
    /// The addresses that it describes.
    pub range: Range<u64>,
}

impl Image {
    /// Rewrites a code object, or a part of one, for its address. That may be one where nothing is
    /// loaded yet.
    pub fn build(loaded: &Loaded, part: Option<&Part>, dialect: Dialect) -> Result<Self, Error> {
        let range = loaded.range();
        if range.start > range.end {
            return Err(Error::Wraps(range.start));
        }
        let contents = Contents::new(loaded, part);
        let (mut debug, formatters) = dwarf::rewrite(&contents, dialect)?;
        stack::frame_table(&contents).write_debug_frame(&mut debug.debug_frame)?;
        let elf = elf::write(&contents, &debug, &formatters, dialect)?;
        Ok(Self { elf, range })
    }
}
