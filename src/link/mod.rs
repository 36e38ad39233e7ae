//! Connections to clients: where to listen, who may come in, and the loop that serves them.

mod admission;
mod comm;
mod listener;
mod lobby;
mod owner;
mod serve;
mod stream;

pub use admission::{Allowed, admit_unix};
pub use comm::Comm;
pub use listener::Listener;
pub use owner::table_address;
pub use serve::{OnLostClient, Policy, exit_code, serve};
pub use stream::Stream;
