//! What monitor commands see of the carrier: its thread list, and how a client follows the focus.

use super::{Cause, Client, Report, Shown, View, thread_number};
use crate::command::{self, Directions, Subject};
use crate::debuggee::{Process, Thread, ThreadId};
use crate::gpu::{Lane, WaveId};
use crate::inspect::Filter;
use crate::symbols::Catalog;

/// Where the user has moved since the last stop.
#[derive(Default)]
pub(super) struct Focus {
    pub chosen: Option<ThreadId>,
    /// A wave that lldb will know only once it is told of a stop.
    visit: Option<ThreadId>,
}

/// The client that has sent a command.
struct Sender<'a> {
    client: Client,
    shown: &'a mut Shown,
    focus: &'a mut Focus,
}

impl command::Client for Sender<'_> {
    fn listed(&self) -> Vec<WaveId> {
        self.shown.listing.waves()
    }

    fn thread_id(&self, wave: WaveId) -> u64 {
        thread_number(Thread::Wave(wave))
    }

    fn list(&mut self, process: &Process, wave: WaveId) -> bool {
        self.shown.listing.want(wave);
        self.shown.listing.refresh(process);
        self.client == Client::Lldb
    }

    fn max_waves(&self) -> usize {
        self.shown.listing.selection.limit
    }

    fn set_max_waves(&mut self, process: &Process, count: usize) {
        self.shown.listing.selection.limit = count;
        self.shown.listing.refresh(process);
    }

    fn set_filter(&mut self, process: &Process, filter: Filter, current: Option<WaveId>) {
        self.shown.listing.set_filter(filter, current);
        self.shown.listing.refresh(process);
    }

    fn follow_focus(
        &mut self,
        process: &Process,
        from: Thread,
        wave: WaveId,
        lane: Lane,
    ) -> Directions {
        let id = process.id(Thread::Wave(wave));
        let is_known = self.listed().contains(&wave) && self.focus.visit != Some(id);
        let needs_stop = self.list(process, wave) && !is_known;
        *self.focus = Focus {
            chosen: Some(id),
            visit: needs_stop.then_some(id),
        };

        // No packet can change a client's selected thread, or make it forget what it has read.
        let number = self.thread_id(wave);
        let text = match (self.client, from != id.thread) {
            _ if needs_stop => "`continue` takes lldb there, and runs nothing\n".into(),
            (Client::Gdb, false) => format!("take gdb there with `set $lane = {lane}`\n"),
            (Client::Lldb, false) => format!("take lldb there with `register write lane {lane}`\n"),
            (Client::Gdb, true) => format!(
                "take gdb there with `thread find {number}`, `thread N` and `set $lane = {lane}`\n"
            ),
            (Client::Lldb, true) => format!(
                "take lldb there with `thread select -t {number}` and `register write lane {lane}`\n"
            ),
        };
        Directions { text, needs_stop }
    }

    fn unloaded_code(&self) -> &Catalog {
        self.shown.announcer.placeholders()
    }
}

impl View<'_> {
    /// Runs a command, and returns what to print. `id` is the thread that the client last read.
    pub fn monitor(&mut self, id: Option<ThreadId>, line: &str) -> String {
        let Some(id) = id.filter(|id| self.parts(id.pid).is_ok()) else {
            return self.commands.run(None, line);
        };
        // gdb reads other threads for `info threads`, and lldb never says which it has selected.
        let meant = (self.focus.chosen).or_else(|| Some(self.current_stop()?.id));
        let id = meant
            .filter(|meant| meant.pid == id.pid && self.is_alive(*meant))
            .unwrap_or(id);
        let (Ok(process), Some(shown)) = (
            self.debuggee.process_mut(id.pid),
            self.shown.get_mut(&id.pid),
        ) else {
            return self.commands.run(None, line);
        };
        let before = (process.options(), shown.listing.selection.clone());
        let mut sender = Sender {
            client: self.client,
            shown,
            focus: &mut self.focus,
        };
        let subject = Subject {
            process,
            thread: id.thread,
            client: &mut sender,
        };
        let reply = self.commands.run(Some(subject), line);
        // A setting also holds for the programs that come later.
        let after = (process.options(), shown.listing.selection.clone());
        if after != before {
            self.debuggee.keep_options(after.0);
            self.selection = after.1;
        }
        reply
    }

    /// Whether the user has said `monitor exit`.
    pub fn wants_exit(&self) -> bool {
        self.commands.wants_exit()
    }

    /// The user has selected this thread in the client.
    pub fn note_selection(&mut self, id: ThreadId) {
        self.focus.chosen = Some(id);
    }

    /// At a resume: the stop that only takes lldb to the wave in focus, if it is owed one.
    pub(super) fn visit(&mut self) -> Option<Report> {
        let id = std::mem::take(&mut self.focus)
            .visit
            .filter(|id| self.is_alive(*id))?;
        let place = self
            .debuggee
            .process(id.pid)
            .ok()?
            .describe()
            .whereabouts(id.thread);
        Some(Report {
            text: Some(format!("focus{place}")),
            ..Report::new(id, Cause::Pause)
        })
    }
}
