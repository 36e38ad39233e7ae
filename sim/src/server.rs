//! The event loop: it answers calls, lets the GPUs work, and sleeps when it can.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::command::{Command, Ending};
use crate::driver::Driver;
use crate::gpu::Activity;
use crate::link::Listener;

/// A doorbell is a store to memory, so queues are polled: often after recent work, then seldom.
fn poll_interval(activity: Activity, quiet: Duration) -> Option<Duration> {
    let longest = match activity {
        Activity::Busy => Duration::ZERO,
        Activity::Dozing => Duration::from_millis(2),
        Activity::Polling => Duration::from_millis(25),
        Activity::Stopped => return None,
    };
    Some((quiet / 8).min(longest))
}

/// Serves until the command ends.
pub fn serve(
    mut listener: Listener,
    driver: &mut Driver,
    command: &mut Command,
) -> anyhow::Result<Ending> {
    let mut last_work = Instant::now();
    loop {
        let activity = driver.advance()?;
        let now = Instant::now();
        if activity == Activity::Busy {
            last_work = now;
        }
        let deadline = driver
            .deadline()
            .map(|at| at.saturating_duration_since(now));
        let timeout = poll_interval(activity, now - last_work)
            .into_iter()
            .chain(deadline)
            .min();

        let mut descriptors: Vec<_> = [command.as_fd()]
            .into_iter()
            .chain(listener.descriptors())
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        match ppoll(&mut descriptors, timeout.map(Into::into), None) {
            Ok(0) | Err(Errno::EINTR) => continue,
            result => result?,
        };
        if descriptors[0].any() == Some(true)
            && let Some(ending) = command.attend()?
        {
            return Ok(ending);
        }
        for call in listener.calls()? {
            driver.serve(call)?;
            last_work = Instant::now();
        }
    }
}
