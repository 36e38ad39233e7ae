//! Non-stop mode on the wire: stops go out as notifications, one at a time.

use std::collections::VecDeque;

use super::request::{Request, ResumeAction, Verb};
use super::{Answer, Session, reply};
use crate::debuggee::{Thread, ThreadId, Threads};
use crate::host::Pid;
use crate::view::{Cause, Report};

#[derive(Default)]
pub(super) struct NonStop {
    /// Stop replies that the client has not acknowledged. Their threads run, as far as it knows.
    queue: VecDeque<(ThreadId, String)>,
    /// Whether the client has the first of them.
    is_sent: bool,
    /// Stops that are not to be part of the answer to `?`.
    later: Vec<(ThreadId, String)>,
}

impl Session<'_> {
    pub(super) fn set_non_stop(&mut self, on: bool) -> Answer {
        let answer = self.configure(|settings| settings.non_stop = on);
        if on != self.non_stop.is_some() {
            self.non_stop = on.then(NonStop::default);
            self.view.current_stop();
            for pid in self.debuggee().pids() {
                self.debuggee().process_mut(pid)?.unpark_all();
            }
            for id in self.view.threads().into_iter().filter(|_| on) {
                self.view.park(id);
            }
        }
        answer
    }

    /// Whether a request can be met while other threads run: it only reads, and not from a GPU.
    pub(super) fn is_passive(&mut self, request: &Request) -> bool {
        let on_host = self
            .thread()
            .is_ok_and(|id| matches!(id.thread, Thread::Host(_)));
        match request {
            Request::NextStop | Request::File(_) | Request::SelectThread(_) | Request::Unknown => {
                true
            }
            Request::ReadMemory { .. } => on_host,
            Request::Inspect { packet, .. } => on_host && b"gp".contains(&packet[0]),
            _ => false,
        }
    }

    pub(super) fn queue_stop(&mut self, report: &Report) {
        if let Some(text) = &report.text {
            // No packet can carry text here.
            log::warn!("{text}");
        }
        match report.cause {
            Cause::NoneResumed if !self.features.no_resumed => return,
            Cause::NoneResumed | Cause::ThreadExited(_) | Cause::Exited(_) => {}
            Cause::Forked(fork) => {
                let thread = Thread::Host(fork.child.leader());
                self.view.park(ThreadId {
                    pid: fork.child,
                    thread,
                });
                self.view.park(report.id);
            }
            _ => self.view.park(report.id),
        }
        let body = self.stop_reply(report);
        if let Some(state) = &mut self.non_stop {
            state.queue.push_back((report.id, body));
        }
    }

    /// The one that the client has must stay, for it to acknowledge.
    pub(super) fn drop_queued_stops(&mut self, pid: Pid) {
        if let Some(state) = &mut self.non_stop {
            let mut keep = state.is_sent;
            state
                .queue
                .retain(|(id, _)| std::mem::take(&mut keep) || id.pid != pid);
        }
    }

    /// Undoes the halt that an event or a request brought about.
    pub(super) fn keep_running(&mut self) {
        let debuggee = self.view.debuggee();
        let is_due = !debuggee.is_running() && debuggee.processes().any(|it| !it.is_dumped());
        if self.non_stop.is_some()
            && is_due
            && let Err(error) = self.view.run_unparked()
        {
            log::warn!("{error}");
        }
    }

    /// Moves the debuggee along, and tells the client if it has stops to fetch.
    pub(super) fn notify_stops(&mut self) {
        let polled = self.view.poll();
        // No packet can carry text here.
        self.debuggee().log_notices();
        match polled {
            Ok(Some(report)) => self.queue_stop(&report),
            Ok(None) => {}
            Err(error) => log::warn!("{error}"),
        }
        if let Some(state) = self.non_stop.as_mut().filter(|state| !state.is_sent)
            && let Some((_, body)) = state.queue.front()
        {
            self.channel.notify(format!("Stop:{body}").as_bytes());
            state.is_sent = true;
        }
    }

    /// `vStopped`.
    pub(super) fn next_stop(&mut self) -> Answer {
        let Some(state) = self.non_stop.as_mut().filter(|state| state.is_sent) else {
            return reply("OK");
        };
        state.queue.pop_front();
        if let Some((_, body)) = state.queue.front() {
            return reply(body.clone());
        }
        state.queue.extend(state.later.drain(..));
        state.is_sent = false;
        reply("OK")
    }

    /// `?`. gdb 13 crashes on connecting to several stopped threads, so it hears of one, and of the
    /// rest as if they had stopped just afterwards.
    pub(super) fn all_stops(&mut self) -> Answer {
        let Some(current) = self.view.current_stop() else {
            return reply("OK");
        };
        let mut others = self.view.threads();
        others.retain(|id| *id != current.id && self.view.is_parked(*id));
        let later = others
            .into_iter()
            .map(|id| (id, self.stop_reply(&Report::new(id, Cause::Pause))));
        let later = later.collect();
        let body = self.stop_reply(&current);
        self.non_stop = Some(NonStop {
            queue: [(current.id, body.clone())].into(),
            is_sent: true,
            later,
        });
        reply(body)
    }

    /// `vCont`. A thread follows the first action that names it.
    pub(super) fn resume_some(&mut self, actions: Vec<ResumeAction>) -> Answer {
        self.view.refresh_lists(None);
        let mut undecided = self.view.threads();
        for ResumeAction {
            verb,
            signal,
            threads,
        } in actions
        {
            let named: Vec<_> = match self.threads_of(threads)? {
                Threads::All => std::mem::take(&mut undecided),
                Threads::Process(pid) => undecided.extract_if(.., |id| id.pid == pid).collect(),
                Threads::One(one) => {
                    undecided.retain(|id| *id != one);
                    vec![one]
                }
            };
            for id in named {
                self.direct(id, &verb, signal)?;
            }
        }
        reply("OK")
    }

    fn direct(&mut self, id: ThreadId, verb: &Verb, signal: Option<u8>) -> Answer {
        let is_unheard = self.non_stop.iter().any(|state| {
            let mut unheard = state.queue.iter().chain(&state.later);
            // A fork's child is news too.
            let child = format!("fork:p{:x}.", id.pid.0);
            unheard.any(|(other, body)| *other == id || body.contains(&child))
        });
        if is_unheard || self.debuggee().process(id.pid).is_err() {
            return Ok(None);
        }
        let report = match (verb.action(), self.view.is_parked(id)) {
            (None, false) => Some(self.view.stop_thread(id)),
            (Some(action), true) => {
                self.deliver(id, signal)?;
                self.view.unpark(id, action)
            }
            (None, true) | (Some(_), false) => None,
        };
        report.inspect(|report| self.queue_stop(report));
        Ok(None)
    }
}
