//! Reads stops, frames and threads from what gdb and lldb print.

use super::Client;
use crate::text::{assert_matches, capture, captures, number};

/// Why the client gave back its prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The breakpoint of this number was hit.
    Breakpoint(u32),
    /// A watchpoint was hit.
    Watchpoint,
    /// A thread stopped with this signal, such as `SIGSEGV`.
    Signal(String),
    /// The program exited with this code.
    Exited(i32),
    /// Anything else, such as the end of a step or a death by signal: see the text.
    Other,
}

/// The answer to a command that resumed the program.
#[derive(Clone, Debug)]
pub struct Stop {
    /// The cause, for the thread that the client selected.
    pub reason: Reason,
    /// All that the client printed.
    pub text: String,
}

impl Stop {
    pub(super) fn parse(client: Client, text: String) -> Self {
        let find = |gdb, lldb| capture(&text, client.pick(gdb, lldb));
        let reason = if let Some(code) = find(
            r"exited (?:normally|with code (\d+))\]",
            r"exited with status = (\d+)",
        ) {
            Reason::Exited(i32::from_str_radix(code, client.pick(8, 10)).unwrap_or(0))
        } else if let Some(id) = find(
            r"(?:^|hit )(?:Temporary b|B)reakpoint (\d+)(?:\.\d+)?, ",
            r"^\* thread .*stop reason = breakpoint (\d+)",
        ) {
            Reason::Breakpoint(number(id) as u32)
        } else if let Some(name) = find(
            r"received signal (\w+)",
            r"^\* thread .*stop reason = .*?\b(SIG[A-Z0-9]+)",
        ) {
            Reason::Signal(name.into())
        } else if find(r"^(?:New v|V)alue = ", r"stop reason = watchpoint").is_some() {
            Reason::Watchpoint
        } else {
            Reason::Other
        };
        Self { reason, text }
    }

    /// Requires the stop to be by this signal.
    #[track_caller]
    pub fn assert_signal(&self, name: &str) {
        assert_eq!(self.reason, Reason::Signal(name.into()), "{}", self.text);
    }
}

/// One line of a backtrace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The function's name, without its return type, template arguments and parameters.
    pub function: String,
    /// The source file's base name; empty without line information.
    pub file: String,
    /// The line; 0 without line information.
    pub line: u32,
    /// The line as printed.
    pub text: String,
}

impl Frame {
    /// Every frame that `text` shows.
    pub fn parse_all(client: Client, text: &str) -> Vec<Self> {
        let lines = captures(text, client.pick(r"^#\d+ .*", r"frame #\d+: .*"));
        lines
            .into_iter()
            .map(|line| Self::parse(client, line))
            .collect()
    }

    fn parse(client: Client, text: &str) -> Self {
        let call = client.pick(
            r"^#\d+ +(?:0x\w+ in )?(.*)",
            r"`(?:\(anonymous namespace\)::)?(.*)",
        );
        let call = capture(text, call).unwrap_or_default();
        // lldb 19 puts the outer function first.
        let call = capture(call, r"\[inlined\] (\w.*)").unwrap_or(call);
        let name = capture(call, r"^(.*?)(?:[<(]| at | \+ | \[|$)").unwrap_or_default();
        let place = capture(text, r" at (?:\S*/)?([^\s:/]+:\d+)").unwrap_or(":0");
        let (file, line) = place.split_once(':').expect("the pattern has a colon");
        Self {
            function: name
                .split_whitespace()
                .last()
                .unwrap_or_default()
                .trim_start_matches("::")
                .into(),
            file: file.into(),
            line: number(line) as u32,
            text: text.into(),
        }
    }

    /// `FILE:LINE`, as [`crate::Sample::at`] gives it.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }
}

/// One row of the client's thread list.
#[derive(Clone, Debug)]
pub struct Thread {
    /// The client's own number for it.
    pub number: u32,
    /// The daemon's id for it.
    pub tid: u64,
    /// Its name; empty if it has none.
    pub name: String,
    /// Whether it is the selected thread.
    pub selected: bool,
    /// The row as printed.
    pub text: String,
}

impl Thread {
    pub(super) fn parse_all(client: Client, text: &str) -> Vec<Self> {
        let rows = captures(
            text,
            client.pick(r"^[* ] +\d+ +Thread .*", r"^[* ] thread #\d+: .*"),
        );
        let parse = |row: &str| Self {
            number: number(row) as u32,
            tid: number(assert_matches(
                row,
                client.pick(r"Thread \d+\.(\d+)", r"tid = (\w+)"),
            )),
            name: capture(
                row,
                client.pick(r#"Thread \S+ "(.*?)""#, r"name = '(.*?)'(?:,|$)"),
            )
            .unwrap_or_default()
            .into(),
            selected: row.starts_with('*'),
            text: row.into(),
        };
        rows.into_iter().map(parse).collect()
    }

    /// Whether its name says that it is a wave.
    pub fn is_wave(&self) -> bool {
        capture(&self.name, r"\bwave\b").is_some()
    }
}
