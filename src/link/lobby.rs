//! The connections that are not debugging: new ones, silent ones and lldb's platform.

use nix::poll::PollFd;

use super::{Listener, Stream};
use crate::debuggee::Debuggee;
use crate::protocol::{Channel, Guest};

/// With more than this many, the oldest is closed, a silent one first.
const MOST_GUESTS: usize = 16;

pub struct Lobby {
    pub listener: Listener,
    guests: Vec<(Stream, Guest)>,
}

impl Lobby {
    pub fn new(mut listener: Listener) -> Self {
        let first = matches!(listener, Listener::Stdio(_)).then(|| listener.accept());
        let guests = Vec::from_iter(first.flatten().map(|stream| (stream, Guest::default())));
        Self { listener, guests }
    }

    /// The guests' first, then the listener's. With none, nobody can come any more.
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        let guests = self
            .guests
            .iter()
            .map(|(stream, guest)| stream.interest(&guest.channel));
        guests.chain(self.listener.interests()).collect()
    }

    /// Serves those of [`Self::interests`] that are `ready`. Returns any that turned out to be debuggers.
    pub fn serve(&mut self, ready: &[bool], debuggee: &Debuggee) -> Vec<(Stream, Channel)> {
        let mut debuggers = Vec::new();
        if !ready.contains(&true) {
            return debuggers;
        }
        let (address, mut ready) = (self.listener.address(), ready.iter());
        for (mut stream, mut guest) in std::mem::take(&mut self.guests) {
            let mut is_open =
                ready.next() != Some(&true) || stream.serve(&mut guest.channel).is_ok();
            let is_debugger = loop {
                let is_debugger = is_open && guest.advance(debuggee, &address);
                let had_output = !guest.channel.output.is_empty();
                is_open &= stream.flush(&mut guest.channel).is_ok();
                if is_debugger || !(is_open && had_output && guest.channel.output.is_empty()) {
                    break is_debugger;
                }
            };
            match (is_open, is_debugger) {
                (true, true) => debuggers.push((stream, guest.channel)),
                (true, false) => self.guests.push((stream, guest)),
                (false, _) => {}
            }
        }
        if ready.any(|is_ready| *is_ready)
            && let Some(stream) = self.listener.accept()
        {
            if self.guests.len() == MOST_GUESTS {
                let silent = self.guests.iter().position(|(_, guest)| !guest.has_spoken);
                self.guests.remove(silent.unwrap_or(0));
            }
            self.guests.push((stream, Guest::default()));
        }
        debuggers
    }
}

/// Tells a debugger that another has the daemon.
pub fn turn_away((mut stream, mut channel): (Stream, Channel)) {
    log::warn!("refused a second debugger");
    channel.turn_away();
    // If it has gone already, it needs no answer.
    let _ = stream.flush(&mut channel);
}
