//! A gdbserver for AMD GPUs. Imports point down this list of modules, never up:
//! `cli`, `link`, `protocol`, `view`, `report`, `debuggee`, `symbols`, `host`, `gpu`.

mod cli;
mod debuggee;
mod gpu;
mod host;
mod link;
mod protocol;
mod report;
mod symbols;
mod view;

pub use cli::main;
