//! A node with a software GPU, and the daemon on it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Client, Process, Session, binary, gpu};

/// The machine that commands run on: under wavesim, or bare.
#[derive(Clone, Debug)]
pub struct Node {
    wavesim: Option<Vec<String>>,
}

impl Default for Node {
    /// A node with one [`gpu`].
    fn default() -> Self {
        Self::with(&gpu())
    }
}

impl Node {
    /// A node with these GPUs, as `--gpu` takes them, and the hazards of `WAVESTUB_SEED`, or 1.
    pub fn with(gpus: &str) -> Self {
        let seed = env::var("WAVESTUB_SEED").unwrap_or_else(|_| "1".into());
        Self::from_flags(["--gpu", gpus, "--seed", &seed])
    }

    /// A node made by exactly these flags of wavesim.
    pub fn from_flags<'a>(flags: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            wavesim: Some(Vec::new()),
        }
        .flags(flags)
    }

    /// This machine, with no wavesim.
    pub fn bare() -> Self {
        Self { wavesim: None }
    }

    /// Adds flags of wavesim.
    pub fn flags<'a>(mut self, flags: impl IntoIterator<Item = &'a str>) -> Self {
        let all = self.wavesim.as_mut().expect("the node runs wavesim");
        all.extend(flags.into_iter().map(String::from));
        self
    }

    /// A command that runs `program` on the node; add its arguments.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some(flags) = &self.wavesim else {
            return Command::new(program);
        };
        let mut command = Command::new(binary("wavesim"));
        command.args(flags).arg("--").arg(program);
        let version = crate::relatives::version_override(flags);
        command.envs(version.map(|version| ("HSA_OVERRIDE_GFX_VERSION", version)));
        command
    }

    /// Runs the calling test again, alone on this node, and requires it to pass. There it can start
    /// processes that share the node's GPUs; see [`enclosing_gpus`].
    #[track_caller]
    pub fn rerun_test(&self) {
        let flags = self.wavesim.as_ref().expect("the node runs wavesim");
        let test = std::thread::current();
        let mut command = self.command(env::current_exe().expect("the test has a path"));
        command.args([
            "--exact",
            test.name().expect("a test's thread"),
            "--nocapture",
        ]);
        // It is not `run`, since the waits inside have limits of their own.
        let output = command
            .env(ENCLOSING_GPUS, &flags[1])
            .output()
            .expect("wavesim runs");
        let said = [output.stdout, output.stderr].concat();
        let said = String::from_utf8_lossy(&said);
        assert!(
            output.status.success() && said.contains("1 passed"),
            "on {flags:?}:\n{said}"
        );
        print!("{said}");
    }
}

const ENCLOSING_GPUS: &str = "WAVESTUB_TEST_NODE";

/// wavesim's `--gpu`, in a test that [`Node::rerun_test`] has started.
pub fn enclosing_gpus() -> Option<String> {
    env::var(ENCLOSING_GPUS).ok()
}

/// A command line of the daemon: `wavestub FLAGS… localhost:0 PROGRAM ARGS…`.
#[derive(Clone, Debug)]
pub struct Launch {
    node: Node,
    prefix: Vec<OsString>,
    flags: Vec<OsString>,
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(String, String)>,
}

impl Launch {
    /// Debugs `program` on the default node.
    pub fn new(program: impl AsRef<Path>) -> Self {
        Self {
            node: Node::default(),
            prefix: Vec::new(),
            flags: Vec::new(),
            program: program.as_ref().into(),
            args: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Uses another node.
    pub fn on(self, node: Node) -> Self {
        Self { node, ..self }
    }

    /// Starts the daemon through another command, such as `prlimit`.
    pub fn through(mut self, words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.prefix.extend(words.into_iter().map(Into::into));
        self
    }

    /// Adds flags of the daemon.
    pub fn flags(mut self, flags: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Adds arguments of the program.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable for wavesim, the daemon and the program.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Starts the daemon. With `WAVESTUB_PEER` set, that program (gdbserver) stands in for it.
    #[track_caller]
    pub fn start(&self) -> Daemon {
        Daemon::start(&self.command_for(&["localhost:0"]))
    }

    /// The command line, with these words just before the program.
    pub fn command_for(&self, last: &[&str]) -> Command {
        let server = env::var_os("WAVESTUB_PEER").map_or_else(|| binary("wavestub"), Into::into);
        let words = [&self.prefix[..], &[server.into()]].concat();
        let mut command = self.node.command(&words[0]);
        command
            .args(&words[1..])
            .args(&self.flags)
            .args(last)
            .arg(&self.program)
            .args(&self.args)
            .envs(self.env.clone());
        command
    }

    /// Starts the daemon and connects `client` to it.
    #[track_caller]
    pub fn debug(&self, client: Client) -> Session {
        Session::connect(client, &self.program, self.start())
    }
}

/// A daemon that is listening. Its streams are also its debuggee's.
pub struct Daemon {
    /// The outermost process, which is wavesim on a simulated node.
    pub process: Process,
    /// The port on the loopback address.
    pub port: u16,
}

impl Daemon {
    /// Waits until it has said `Listening on port` so many times.
    #[track_caller]
    pub fn wait_for_listening(&self, times: usize) {
        let has_said = |log: &str| (log.matches("Listening on").count() >= times).then_some(());
        self.process.stderr.wait("it listens again", has_said);
    }

    /// Starts any command that says `Listening on port N`, and waits for that.
    #[track_caller]
    pub fn start(command: &Command) -> Self {
        let process = Process::spawn(command);
        let port = process.stderr.wait_for(r"Listening on port (\d+)\D");
        Self {
            port: port.parse().expect("a port number"),
            process,
        }
    }
}
