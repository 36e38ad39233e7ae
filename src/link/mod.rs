//! The connection to a client: where to listen, and the loop that serves one client after another.

mod comm;
mod serve;

pub use comm::{Comm, Listener};
pub use serve::serve;
