//! A debugger's view of AMD GPUs, through the Linux driver and with no ROCm library.
//!
//! Start with [`Debugger`]. `examples/trace.rs` is a whole tool.

// Imports point down this list, never up: cli, selftest, api, cluster, job, link, protocol, view,
// command, report, inspect, debuggee, check, symbols, replay, host, gpu, linux.

#![warn(missing_docs)]

mod api;
mod check;
mod cli;
mod cluster;
mod command;
mod debuggee;
mod gpu;
mod host;
mod inspect;
mod job;
mod link;
mod linux;
mod protocol;
mod replay;
mod report;
mod selftest;
mod symbols;
mod view;

pub use api::{Agent, Debugger, Dispatch, Error, ErrorKind, Event, Frame, Space, Variable, Wave};
#[doc(hidden)]
pub use cli::main;

/// The log target of lines that stand bare on standard error, as gdbserver's do: tools wait for
/// them. The log is used because, unlike `eprintln`, it survives a closed stream.
const PLAIN: &str = "plain";
