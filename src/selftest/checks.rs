//! A list of checks, printed as they are made.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(Default)]
pub struct Checks {
    failed: usize,
}

impl Checks {
    /// Prints what was found, or what is wrong.
    pub fn record(&mut self, what: impl Display, outcome: Result<impl Display, impl Display>) {
        self.failed += usize::from(outcome.is_err());
        let line = match outcome {
            Ok(found) => format!("ok      {what}: {found}"),
            Err(cause) => format!("FAILED  {what}: {cause}"),
        };
        print(line.trim_end_matches(": "));
    }

    /// Prints something that this node cannot do, which is no failure.
    pub fn lacks(&self, what: impl Display, consequence: impl Display) {
        print(&format!("lacks   {what}: {consequence}"));
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(u8::from(self.failed > 0))
    }
}

fn print(line: &str) {
    // With no reader left, the exit code still tells the outcome.
    let _ = writeln!(io::stdout(), "{line}");
}
