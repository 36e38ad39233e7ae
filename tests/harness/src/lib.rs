//! What the end-to-end tests share: compiled samples, a node with a software GPU, the daemon,
//! and real gdb and lldb behind one set of verbs.
//!
//! Everything here panics on failure, and every wait has a limit. A child ends with its owner,
//! and prints all it said if the test is failing.

mod node;
mod process;
mod relatives;
mod remote;
mod rounds;
mod sample;
mod session;
mod text;
mod workspace;

pub use node::{Daemon, Launch, Node, enclosing_gpus};
pub use process::{Finished, Process, Stream, as_root, run, send_signal, tracer_of, wait_until};
pub use relatives::{has_compiler, known_relative, llvm_tool, needs_llvm_23, runs_hip};
pub use remote::Remote;
pub use rounds::{Places, Rounds};
pub use sample::{Sample, python_worker};
pub use session::{Breakpoint, Client, Frame, Reason, Session, Stop, Thread, Watch};
pub use text::{assert_contains, assert_matches, capture, captures};
pub use workspace::{
    binary, gpu, has_precise_memory, long, rocm, root, status_after_fault, toolchain, wave_size,
    words_after_fault,
};

/// Makes `NAME::gdb` and `NAME::lldb` tests of each `fn NAME(client) { … }`.
#[macro_export]
macro_rules! scenarios {
    ($($(#[$attribute:meta])* fn $name:ident($client:ident) $body:block)*) => {$(
        $(#[$attribute])*
        fn $name($client: $crate::Client) $body

        $(#[$attribute])*
        mod $name {
            #[test]
            fn gdb() {
                super::$name($crate::Client::Gdb);
            }

            #[test]
            fn lldb() {
                super::$name($crate::Client::Lldb);
            }
        }
    )*};
}
