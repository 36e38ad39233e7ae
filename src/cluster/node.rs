//! What `wavestub node` does on a job's node.

use std::collections::HashSet;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs, thread};

use super::relay::{self, Ends};
use super::{Message, Rank, census};
use crate::host::{Pid, TRACER_NAME, procfs};
use crate::link::table_address;
use crate::report::Outline;

/// How many ranks are looked at together, so that one that cannot be stopped holds up no other.
const AT_ONCE: usize = 8;

/// Says which ranks of a job, or of one of its steps, are on this node.
pub fn list(job: &[u32], step: Option<u32>) -> io::Result<Vec<Rank>> {
    let mut ranks = census::ranks(job);
    ranks.retain(|rank| step.is_none() || rank.step == step);
    say(&Message::Ranks(ranks.clone()))?;
    Ok(ranks)
}

fn say(message: &Message) -> io::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(message.line().as_bytes())?;
    output.flush()
}

/// Sends a snapshot of each rank, as soon as it has one.
pub fn snapshot(ranks: Vec<Rank>) {
    let waiting = Mutex::new(ranks.into_iter());
    let next = || waiting.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some(rank) = next()
                    && say(&look_at(rank)).is_ok()
                {}
            });
        }
    });
}

/// A process has one tracer thread, so each rank gets a process of its own.
fn look_at(rank: Rank) -> Message {
    let outline = || -> io::Result<Outline> {
        let output = Command::new(env::current_exe()?)
            .args(["snapshot", "--json", "--no-children", &rank.pid.to_string()])
            .output()?;
        if !output.status.success() {
            let errors = String::from_utf8_lossy(&output.stderr);
            let last = errors
                .lines()
                .last()
                .map(|line| line.trim_start_matches("wavestub: "));
            return Err(io::Error::other(
                last.map_or(output.status.to_string(), Into::into),
            ));
        }
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    match outline() {
        Ok(outline) => Message::Snapshot(rank, outline),
        Err(error) => Message::Failure(rank, error.to_string()),
    }
}

/// Carries a client's link to the daemon that holds a process, or else to a new one.
pub fn link(pid: Pid) -> io::Result<()> {
    let (stream, daemon) = match procfs::tracer(pid) {
        Some(tracer) => (waiting_daemon(pid, tracer)?, None),
        None => {
            let (ours, theirs) = UnixStream::pair()?;
            let daemon = Command::new(env::current_exe()?)
                .args(["--attach", "-", &pid.to_string()])
                .stdin(Stdio::from(OwnedFd::from(theirs.try_clone()?)))
                .stdout(Stdio::from(OwnedFd::from(theirs)))
                .spawn()?;
            (ours.into(), Some(daemon))
        }
    };
    let (input, output) = (io::stdin(), io::stdout());
    let relayed = say(&Message::Linked).and_then(|()| {
        let lines = Ends(input.as_fd(), output.as_fd());
        relay::run(Ends(stream.as_fd(), stream.as_fd()), lines, || ())
    });
    // When this process ends, Slurm kills the rest of its step: the daemon must detach first.
    drop(stream);
    daemon.map(|mut daemon| daemon.wait()).transpose()?;
    relayed
}

/// Connects to the socket on which a daemon waits for its client.
fn waiting_daemon(pid: Pid, tracer: Pid) -> io::Result<OwnedFd> {
    let is_ours = procfs::thread_name(tracer, tracer.leader()).is_some_and(|it| it == TRACER_NAME);
    let descriptors = fs::read_dir(format!("/proc/{tracer}/fd"));
    let sockets: HashSet<String> = (descriptors.into_iter().flatten().flatten())
        .filter_map(|entry| {
            let target = fs::read_link(entry.path()).ok().filter(|_| is_ours)?;
            Some(
                target
                    .to_str()?
                    .strip_prefix("socket:[")?
                    .strip_suffix(']')?
                    .into(),
            )
        })
        .collect();
    let table = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    let unix = |row: &str| {
        const LISTENING: &str = "00010000";
        let fields: Vec<_> = row.split_whitespace().collect();
        let is_it = *fields.get(3)? == LISTENING && sockets.contains(*fields.get(6)?);
        // The name may hold spaces, and may be relative.
        let name = row.split_once(&format!(" {} ", fields.get(6)?))?.1;
        let path = Path::new(&format!("/proc/{tracer}/cwd")).join(name);
        is_it
            .then(|| UnixStream::connect(path).ok())?
            .map(OwnedFd::from)
    };
    let tcp = |row: &str| {
        const LISTENING: &str = "0A";
        let fields: Vec<_> = row.split_whitespace().collect();
        let is_it = *fields.get(3)? == LISTENING && sockets.contains(*fields.get(9)?);
        let stream = TcpStream::connect(table_address(fields[1]).filter(|_| is_it)?).ok()?;
        stream.set_nodelay(true).ok()?;
        Some(OwnedFd::from(stream))
    };
    let found = table("unix").lines().find_map(unix);
    let found = found.or_else(|| (table("tcp") + &table("tcp6")).lines().find_map(tcp));
    found.ok_or_else(|| {
        io::Error::other(format!(
            "process {tracer} already traces process {pid}, and waits for no client: \
             end that debugger, or give `wavestub run` --wait"
        ))
    })
}
