//! What both the host side and the GPU side need of another process, through `/proc`.

mod environment;
pub mod maps;
mod memory;
pub mod root;

pub use environment::Environment;
pub use memory::ProcessMemory;

/// The size of a page on x86-64.
pub const PAGE_BYTES: u64 = 4096;
