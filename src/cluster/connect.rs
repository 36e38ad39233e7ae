//! The client's side of a link through `srun`.

use std::error::Error;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::process::{Child, ChildStdout, ExitCode};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::Message;
use super::allocation::Site;
use super::relay::{self, Ends};
use super::slurm::{self, Job};
use crate::link::Listener;

/// Joins a client to one rank of a job, until either goes. With no listener, the client is on the
/// standard streams, and is kept waiting while the job is found.
pub fn serve(
    listener: Option<Listener>,
    find_job: impl FnOnce() -> Result<Job, Box<dyn Error>>,
    rank: u32,
    chosen: Option<i32>,
) -> Result<ExitCode, Box<dyn Error>> {
    let stop_stalling = listener.is_none().then(stall_gdb);
    let job = find_job()?;
    let (site, pids) = job.locate(rank)?;
    let all = Vec::from_iter(pids.iter().map(i32::to_string)).join(", ");
    let pid = chosen.unwrap_or(pids[0]);
    if !pids.contains(&pid) {
        return Err(format!("rank {rank} has no process {pid}, only {all}").into());
    }
    eprintln!(
        "Rank {rank} of job {} is process {pid} on {}",
        job.id, site.node
    );
    if pids.len() > 1 && chosen.is_none() {
        eprintln!("It has several processes that use GPUs, and --pid chooses: {all}");
    }
    let (mut srun, output) = link(&job, &site, pid)?;
    let input = srun.stdin.take().expect("it is piped");
    let client = listener.map(|mut listener| {
        listener.announce(true);
        listener.wait_for_client()
    });
    let (stdin, stdout) = (io::stdin(), io::stdout());
    let plain = match &client {
        Some(stream) => Ends(stream.input.as_fd(), stream.output.as_fd()),
        None => Ends(stdin.as_fd(), stdout.as_fd()),
    };
    let on_first = || stop_stalling.into_iter().for_each(|stop| stop());
    let relayed = relay::run(plain, Ends(output.as_fd(), input.as_fd()), on_first);
    // The end of its input makes the far side detach.
    drop((input, client));
    io::copy(&mut { output }, &mut io::sink())?;
    let status = srun.wait()?;
    relayed?;
    Ok(ExitCode::from(u8::from(!status.success())))
}

/// Starts the node's side, and waits until it has a daemon.
fn link(job: &Job, site: &Site, pid: i32) -> Result<(Child, ChildStdout), String> {
    let srun = job.visit(site, &["link".into(), pid.to_string()]).spawn();
    let mut srun = srun.map_err(|error| slurm::cannot_run("srun", error))?;
    // Reading by bytes leaves what follows the greeting in the pipe.
    let mut output = BufReader::with_capacity(1, srun.stdout.take().expect("it is piped"));
    let (sender, greeting) = mpsc::channel();
    thread::spawn(move || {
        sender
            .send((slurm::next_message(&mut output), output.into_inner()))
            .is_ok()
    });
    let cause = match greeting.recv_timeout(job.patience) {
        Ok((Some(Message::Linked), output)) => return Ok((srun, output)),
        Ok(_) => "the link could not be made".into(),
        Err(_) => {
            // It fails only if srun has just ended.
            let _ = srun.kill();
            format!("no answer in {} s", job.patience.as_secs())
        }
    };
    // Its status adds nothing to the cause.
    let _ = srun.wait();
    Err(format!("node {}: {cause}", site.node))
}

/// gdb repeats its first packet after two silent seconds, and soon gives up. A byte outside any
/// packet restarts that clock, so one is sent now and then until the result is called.
fn stall_gdb() -> impl FnOnce() {
    const INTERVAL: Duration = Duration::from_millis(400);
    let (stop, stopped) = mpsc::channel::<()>();
    let sender = thread::spawn(move || {
        while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            // If gdb has gone, the relay finds that out.
            let _ = io::stdout().write_all(b"\n");
        }
    });
    move || {
        drop(stop);
        sender.join().expect("the thread does not panic");
    }
}
