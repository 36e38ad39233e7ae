//! Child processes whose output is kept, whose waits are limited and who leave nothing behind.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::text::{capture, regex};

/// How long any one wait may last: `WAVESTUB_TIMEOUT` seconds, or 120.
pub(crate) fn time_limit() -> Duration {
    let seconds = env::var("WAVESTUB_TIMEOUT").map_or(Ok(120), |text| text.parse());
    Duration::from_secs(seconds.expect("WAVESTUB_TIMEOUT is a number of seconds"))
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + time_limit();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[derive(Default)]
struct Received {
    text: String,
    closed: bool,
}

/// All that a child has written to one pipe.
#[derive(Clone, Default)]
pub struct Stream(Arc<(Mutex<Received>, Condvar)>);

impl Stream {
    fn follow(mut pipe: PipeReader) -> Self {
        let stream = Self::default();
        let writer = stream.clone();
        thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                writer.append(&String::from_utf8_lossy(&buffer[..count]));
            }
            writer.lock().closed = true;
            writer.0.1.notify_all();
        });
        stream
    }

    fn lock(&self) -> MutexGuard<'_, Received> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds to the record, and returns its new length.
    pub(crate) fn append(&self, text: &str) -> usize {
        let mut received = self.lock();
        received.text.push_str(text);
        self.0.1.notify_all();
        received.text.len()
    }

    /// The text so far.
    pub fn text(&self) -> String {
        self.lock().text.clone()
    }

    /// Waits for a match of `pattern`, and returns what [`capture`] does.
    #[track_caller]
    pub fn wait_for(&self, pattern: &str) -> String {
        let compiled = regex(pattern);
        let text = self.wait(pattern, |text| {
            compiled.is_match(text).then(|| text.to_owned())
        });
        capture(&text, pattern).expect("it matched").into()
    }

    /// Waits until `probe` finds `what` in the text.
    #[track_caller]
    pub(crate) fn wait<T>(&self, what: &str, probe: impl Fn(&str) -> Option<T>) -> T {
        let deadline = Instant::now() + time_limit();
        let mut received = self.lock();
        loop {
            if let Some(found) = probe(&received.text) {
                return found;
            }
            assert!(!received.closed, "the output ended before {what:?}");
            let left = deadline.saturating_duration_since(Instant::now());
            assert!(!left.is_zero(), "timed out waiting for {what:?}");
            received = self
                .0
                .1
                .wait_timeout(received, left)
                .unwrap_or_else(|e| e.into_inner())
                .0;
        }
    }
}

/// How a command ended.
#[derive(Clone, Debug)]
pub struct Finished {
    /// The exit code, or 128 plus the signal that killed it.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(
            self.status, 0,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self.stdout
    }
}

/// Runs a command to its end, with empty input.
#[track_caller]
pub fn run(command: &Command) -> Finished {
    Process::spawn(command).finish()
}

/// A command that runs `program` as root. Only `scripts/test` lets it use sudo.
#[track_caller]
pub fn as_root(program: &str) -> Command {
    if fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0) {
        return Command::new(program);
    }
    let may_use_sudo = env::var_os("WAVESTUB_SUDO").is_some_and(|value| value == "1");
    assert!(
        may_use_sudo,
        "this test needs root: run scripts/test, or set WAVESTUB_SUDO=1"
    );
    let mut command = Command::new("sudo");
    command.arg(program);
    command
}

/// Sends a signal, by its name or number, to a process or to the group `-PID`.
#[track_caller]
pub fn send_signal(target: impl ToString, name: &str) {
    let mut kill = Command::new("kill");
    let status = kill.args(["-s", name, "--", &target.to_string()]).status();
    assert!(status.expect("kill runs").success());
}

/// The second of a daemon's two processes, from the id of the first. It may not be there yet.
pub fn tracer_of(guardian: impl ToString) -> Option<u32> {
    let path = format!("/proc/{0}/task/{0}/children", guardian.to_string());
    fs::read_to_string(path)
        .ok()?
        .split(' ')
        .next()?
        .parse()
        .ok()
}

/// A running command. Dropping it kills it and all its descendants.
pub struct Process {
    /// Its standard output.
    pub stdout: Stream,
    /// Its standard error.
    pub stderr: Stream,
    description: String,
    child: Child,
    /// Kills the child's session when its input closes, so also when the test itself is killed.
    reaper: Child,
}

impl Process {
    /// Starts `command`, with its arguments, environment and folder; its streams become pipes.
    pub fn spawn(command: &Command) -> Self {
        Self::start(command, false)
    }

    /// Starts `command` with both its outputs in `stdout`, in their true order.
    pub fn spawn_merged(command: &Command) -> Self {
        Self::start(command, true)
    }

    fn start(command: &Command, merged: bool) -> Self {
        // Whoever started the tests may have left some signals ignored.
        let mut leader = Command::new("env");
        leader.args(["--default-signal", "setsid"]);
        leader.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => leader.env(name, value),
                None => leader.env_remove(name),
            };
        }
        if let Some(folder) = command.get_current_dir() {
            leader.current_dir(folder);
        }
        let (stdout, stdout_end) = io::pipe().expect("a pipe");
        let (stderr, mut stderr_end) = io::pipe().expect("a pipe");
        if merged {
            stderr_end = stdout_end.try_clone().expect("a descriptor");
        }
        leader
            .stdin(Stdio::piped())
            .stdout(stdout_end)
            .stderr(stderr_end);
        let child = leader.spawn().expect("setsid runs");
        let reaper = Command::new("sh")
            .args(["-c", r#"read -r _; exec pkill -KILL --session "$0""#])
            .arg(child.id().to_string())
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("sh runs");
        Self {
            stdout: Stream::follow(stdout),
            stderr: Stream::follow(stderr),
            description: format!("{command:?}"),
            child,
            reaper,
        }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Writes to its standard input.
    #[track_caller]
    pub fn write(&mut self, text: &str) {
        let input = self.child.stdin.as_mut().expect("the input is open");
        input
            .write_all(text.as_bytes())
            .expect("the process reads its input");
    }

    /// Whether it has exited.
    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().expect("it is our child").is_some()
    }

    /// Sends it a signal, such as `SIGINT`.
    pub fn signal(&self, name: &str) {
        let signal: Signal = name.parse().expect("a signal's name");
        kill(Pid::from_raw(self.pid() as i32), signal).expect("the process exists");
    }

    /// Closes its input, then waits for its exit and the end of its output.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.child.stdin = None;
        let status = wait_until("the process has exited and its output has ended", || {
            let ended = self.stdout.lock().closed && self.stderr.lock().closed;
            self.child
                .try_wait()
                .expect("it is our child")
                .filter(|_| ended)
        });
        Finished {
            status: status
                .code()
                .or(status.signal().map(|n| 128 + n))
                .expect("it has ended"),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended = self.child.try_wait().ok().flatten();
        let _ = self.reaper.wait();
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() || env::var_os("WAVESTUB_SHOW").is_some() {
            let state = ended.map_or("still running".into(), |status| status.to_string());
            eprintln!("===== {} ({state})", self.description);
            eprintln!("{}{}", self.stdout.text(), self.stderr.text());
        }
    }
}
