//! `wavestub script`.

use std::io::Write;
use std::process::ExitCode;

use super::Outcome;

/// Print optional Python that gives gdb or lldb native GPU commands
#[derive(clap::Args)]
pub(super) struct Script {
    client: Client,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Client {
    Gdb,
    Lldb,
}

impl Script {
    pub(super) fn execute(self) -> Outcome {
        let text = match self.client {
            Client::Gdb => include_str!("../../clients/wavestub_gdb.py"),
            Client::Lldb => include_str!("../../clients/wavestub_lldb.py"),
        };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
