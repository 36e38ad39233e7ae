//! Core files: reading and writing them, and the notes that describe the GPUs.

mod file;
mod note;
mod open;
mod writer;

pub use file::{CoreFile, Note};
pub(super) use open::Opened;
pub(super) use writer::gpu_notes;
pub use writer::{CoreScope, write_core};
