//! A real gdb or lldb, connected to a daemon and typed at as a user would.
//!
//! This file has the conversation, `verbs` what to say in each client, and `replies` how to read
//! its answers.

mod replies;
mod verbs;

use std::path::Path;
use std::process::Command;

pub use replies::{Frame, Reason, Stop, Thread};
pub use verbs::{Breakpoint, Watch};

use crate::{Daemon, Finished, Launch, Process, Sample, assert_matches, capture, toolchain};

/// What the client is made to print after each command.
const DONE: &str = "<done>\n";

/// A stock debugger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// `WAVESTUB_GDB`, or `gdb`.
    Gdb,
    /// `WAVESTUB_LLDB`, or `lldb-22`.
    Lldb,
}

impl Client {
    /// The one of two things that is for this client.
    pub fn pick<T>(self, gdb: T, lldb: T) -> T {
        match self {
            Self::Gdb => gdb,
            Self::Lldb => lldb,
        }
    }

    /// The client, with no start-up files, no symbol servers and none of the system's debug files.
    pub fn command(self) -> Command {
        toolchain();
        let (variable, name) = self.pick(("WAVESTUB_GDB", "gdb"), ("WAVESTUB_LLDB", "lldb-22"));
        let mut command = Command::new(std::env::var_os(variable).unwrap_or(name.into()));
        command.args(self.pick(["-nx", "-q"], ["--no-lldbinit", "--no-use-colors"]));
        command.args(self.pick(
            ["-iex", "set debug-file-directory"],
            ["-O", "settings set symbols.enable-external-lookup false"],
        ));
        command.env_remove("DEBUGINFOD_URLS");
        command
    }
}

/// A client and its daemon.
pub struct Session {
    /// Which client this is.
    pub client: Client,
    debugger: Process,
    /// The daemon, whose streams are also the program's.
    pub daemon: Daemon,
    /// Where in the transcript the answer to the last command starts.
    answer_start: usize,
}

impl Session {
    /// Builds `sample` and debugs it on the default node; it is stopped at its first instruction.
    #[track_caller]
    pub fn start(client: Client, sample: &Sample) -> Self {
        Launch::new(sample.build()).debug(client)
    }

    /// Opens `program` in `client` and connects to `daemon`.
    #[track_caller]
    pub fn connect(client: Client, program: &Path, daemon: Daemon) -> Self {
        // With no sysroot gdb fetches the runtime's 200 MB of libraries, which takes seconds.
        let local = client.pick(&["-iex", "set sysroot /"][..], &[]);
        Self::connect_with(client, local, program, daemon)
    }

    /// Like [`Self::connect`], with exactly these flags of the client as its set-up.
    #[track_caller]
    pub fn connect_with(client: Client, flags: &[&str], program: &Path, daemon: Daemon) -> Self {
        let connect = client.pick("target remote", "gdb-remote");
        let connect = format!("{connect} localhost:{}", daemon.port);
        let mut session = Self::open(client, flags, Some(program), daemon);
        assert_matches(
            &session.command(&connect),
            client.pick(r"^0x[0-9a-f]+ in |^#0 |\) at ", r"Process \d+ stopped"),
        );
        session
    }

    /// Starts `client` with these flags, and leaves the connecting to the caller.
    #[track_caller]
    pub fn open(client: Client, flags: &[&str], program: Option<&Path>, daemon: Daemon) -> Self {
        let mut command = client.command();
        command.args(flags);
        // These only fit the client to a pipe: no wrapping, and no prompt until a command is over.
        command.args(client.pick(&["-iex", "set width 0", "-iex", "set prompt"][..], &[]));
        let mut session = Self {
            client,
            debugger: Process::spawn_merged(command.args(program)),
            daemon,
            answer_start: 0,
        };
        session.either("echo", "script lldb.debugger.SetAsync(False)");
        session
    }

    /// Kills the client, as a broken link would, and gives the daemon.
    pub fn lose_client(self) -> Daemon {
        self.debugger.signal("SIGKILL");
        self.daemon
    }

    /// Waits for a match of `pattern` in the transcript: for what a client prints by itself.
    #[track_caller]
    pub fn wait_for(&self, pattern: &str) -> String {
        self.debugger.stdout.wait_for(pattern)
    }

    /// Types a command of this client, or several on separate lines, and returns all it printed.
    #[track_caller]
    pub fn command(&mut self, command: &str) -> String {
        self.send(command);
        self.answer()
    }

    /// Like [`Self::command`], with one text for each client.
    #[track_caller]
    pub fn either(&mut self, gdb: &str, lldb: &str) -> String {
        self.command(self.client.pick(gdb, lldb))
    }

    /// Types a command and does not wait; follow it with [`Self::answer`].
    #[track_caller]
    pub fn send(&mut self, command: &str) {
        // lldb echoes what it reads from a pipe, and gdb does not.
        let echo = self
            .client
            .pick(format!("(gdb) {command}\n"), String::new());
        self.answer_start = self.debugger.stdout.append(&echo);
        let done = self
            .client
            .pick(r"echo <done>\n", "script print('<done>', flush=True)");
        self.debugger.write(&format!("{command}\n{done}\n"));
    }

    /// Waits for the end of the command that was sent, and returns what it printed.
    #[track_caller]
    pub fn answer(&mut self) -> String {
        let answer = self
            .debugger
            .stdout
            .wait("the end of the command", |transcript| {
                Some(
                    transcript[self.answer_start..]
                        .split_once(DONE)?
                        .0
                        .to_owned(),
                )
            });
        answer
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("(lldb) "))
            .collect()
    }

    /// Presses Ctrl-C.
    pub fn interrupt(&self) {
        self.debugger.signal("SIGINT");
    }

    /// Continues, calls `meanwhile` to wait until the program has come far enough, and then
    /// presses Ctrl-C.
    #[track_caller]
    pub fn resume_and_interrupt(&mut self, meanwhile: impl FnOnce(&mut Daemon)) -> Stop {
        // lldb passes Ctrl-C on only at its prompt, which it gives back at once on a terminal.
        match self.client {
            Client::Gdb => self.send("continue"),
            Client::Lldb => drop(self.command("script lldb.debugger.SetAsync(True)\ncontinue")),
        }
        meanwhile(&mut self.daemon);
        self.interrupt();
        if self.client == Client::Gdb {
            return self.wait_for_stop();
        }
        let text = self.debugger.stdout.wait("the stop", |transcript| {
            let text = &transcript[self.answer_start..];
            capture(text, r"^\* thread .*\n|exited with").map(|_| text.to_owned())
        });
        self.command("script lldb.debugger.SetAsync(False)");
        Stop::parse(self.client, text)
    }

    /// Waits for the stop of the command that was sent.
    #[track_caller]
    pub fn wait_for_stop(&mut self) -> Stop {
        Stop::parse(self.client, self.answer())
    }

    /// Everything that the client has printed.
    pub fn transcript(&self) -> String {
        self.debugger.stdout.text()
    }

    /// Quits the client and waits for the daemon to end.
    #[track_caller]
    pub fn quit(&mut self) -> Finished {
        self.debugger.write("quit\n");
        assert_eq!(self.debugger.finish().status, 0, "the client's exit status");
        self.daemon.process.finish()
    }
}
