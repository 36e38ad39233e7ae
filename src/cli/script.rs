//! `wavestub script`: files for other programs.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Outcome, print};

/// Print optional Python that gives gdb or lldb native GPU commands, completions or the man page
#[derive(clap::Args)]
pub(super) struct Script {
    reader: Reader,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Reader {
    Gdb,
    Lldb,
    Bash,
    Zsh,
    Fish,
    Man,
}

impl Script {
    pub(super) fn execute(self) -> Outcome {
        let (mut command, mut text) = (Cli::command(), Vec::new());
        let mut complete =
            |shell| clap_complete::generate(shell, &mut command, "wavestub", &mut text);
        match self.reader {
            Reader::Gdb => text.extend(include_bytes!("../../clients/wavestub_gdb.py")),
            Reader::Lldb => text.extend(include_bytes!("../../clients/wavestub_lldb.py")),
            Reader::Bash => complete(Shell::Bash),
            Reader::Zsh => complete(Shell::Zsh),
            Reader::Fish => complete(Shell::Fish),
            Reader::Man => clap_mangen::Man::new(command).render(&mut text)?,
        }
        print(&String::from_utf8_lossy(&text))?;
        Ok(ExitCode::SUCCESS)
    }
}
