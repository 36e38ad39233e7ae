//! A gdbserver for AMD GPUs. Imports point down this list of modules, never up:
//! `cli`, `cluster`, `link`, `protocol`, `view`, `report`, `debuggee`, `symbols`, `host`, `gpu`.

mod cli;
mod cluster;
mod debuggee;
mod gpu;
mod host;
mod link;
mod protocol;
mod report;
mod symbols;
mod view;

pub use cli::main;

/// The log target of lines that stand bare on standard error, as gdbserver's do: tools wait for
/// them. The log is used because, unlike `eprintln`, it survives a closed stream.
const PLAIN: &str = "plain";
