//! All that users do with gdbserver: links, several processes, non-stop, and jobs that survive.

mod changes;
mod containers;
mod dprintf;
mod kills;
mod links;
mod names;
mod non_stop;
mod platform;
mod processes;
mod signals;
mod stuck;
mod survival;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use wavestub_harness::{Client, Daemon, Launch, Node, Process, Sample, Session, binary};

/// Without it gdb fetches every library.
const LOCAL: &[&str] = &["-iex", "set sysroot /"];

fn family() -> Sample {
    Sample::new("family.c")
}

fn troubles() -> PathBuf {
    Sample::new("troubles.c").build()
}

fn on_host(words: &[&str]) -> Launch {
    Launch::new(family().build()).args(words).on(Node::bare())
}

fn wavestub(words: &[&str]) -> Command {
    let mut command = Command::new(binary("wavestub"));
    command.args(words);
    command
}

/// gdb, connected by `target extended-remote`.
fn extended(daemon: Daemon) -> Session {
    let connect = format!("target extended-remote localhost:{}", daemon.port);
    let mut session = Session::open(Client::Gdb, LOCAL, None, daemon);
    session.command(&connect);
    session
}

/// `job.hip`, started with no debugger by a shell on a node.
struct Job {
    shell: Process,
    folder: TempDir,
    pid: String,
    daemons: usize,
}

impl Job {
    fn sample() -> Sample {
        Sample::new("job.hip")
    }

    fn start(mode: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Node::default().command("sh");
        let mut shell = Process::spawn(command.current_dir(&folder).env("HSA_ENABLE_DEBUG", "1"));
        shell.write(&format!(
            "{} end {mode} &\n",
            Self::sample().build().display()
        ));
        Self {
            pid: shell.stdout.wait_for(r"job (\d+) runs"),
            shell,
            folder,
            daemons: 0,
        }
    }

    /// Starts a daemon on the job's node. Returns its log's follower, and its pid.
    fn daemon(&mut self, words: &str) -> (Daemon, String) {
        self.daemons += 1;
        let log = self.path(&format!("log{}", self.daemons));
        fs::write(&log, "").unwrap();
        let (daemon, words) = (binary("wavestub"), words.replace("PID", &self.pid));
        self.shell.write(&format!(
            "(env --default-signal {} {words} & echo daemon $!; wait $!; echo status $?) >>{} 2>&1 &\n",
            daemon.display(),
            log.display()
        ));
        let mut follow = Command::new("sh");
        follow
            .args(["-c", r#"exec tail -n+1 -f -s0.05 "$0" >&2"#])
            .arg(log);
        let daemon = Daemon::start(&follow);
        let pid = daemon.process.stderr.wait_for(r"daemon (\d+)\n");
        (daemon, pid)
    }

    fn attach(&mut self, client: Client, flags: &str) -> (Session, String) {
        let (daemon, pid) = self.daemon(&format!("{flags} --attach :0 PID"));
        (
            Session::connect(client, &Self::sample().build(), daemon),
            pid,
        )
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Waits until nobody traces it.
    fn await_release(&self) {
        let status = || fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        wavestub_harness::wait_until("the job is free", || {
            status().contains("TracerPid:\t0").then_some(())
        });
    }

    fn release(&self) {
        fs::write(self.path("end"), "").unwrap();
    }

    /// Lets it end, and requires every round to have come out right.
    #[track_caller]
    fn assert_right(&self) {
        self.release();
        assert_eq!(
            self.shell.stdout.wait_for(r"job ends with (\d+) wrong"),
            "0"
        );
    }
}
