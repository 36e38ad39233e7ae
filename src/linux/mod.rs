//! What both the host side and the GPU side need of another process: `/proc`, and the undo log.

mod environment;
mod files;
pub mod maps;
mod memory;
pub mod root;
pub mod threads;
pub mod undo;

pub use environment::Environment;
pub use files::{read_file, replace_file};
pub use memory::{ProcessMemory, pages_read_by, trace_read};

/// The size of a page on x86-64.
pub const PAGE_BYTES: u64 = 4096;
