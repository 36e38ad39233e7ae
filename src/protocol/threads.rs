//! Thread ids on the wire, and the packets that list and select threads.

use super::request::{Part, ThreadPattern};
use super::{Answer, Refusal, Session, reply};
use crate::debuggee::{ThreadId, Threads};
use crate::host::Pid;
use crate::view::{Client, thread_from_number, thread_number};

pub(super) fn wire_id(id: ThreadId, multiprocess: bool) -> String {
    let number = thread_number(id.thread);
    if multiprocess {
        format!("p{:x}.{number:x}", id.pid.0)
    } else {
        format!("{number:x}")
    }
}

impl Session<'_> {
    pub(super) fn wire_id(&self, id: ThreadId) -> String {
        wire_id(id, self.features.multiprocess)
    }

    /// The selected thread: the one that last stopped, unless the client has chosen another.
    pub(super) fn thread(&mut self) -> Result<ThreadId, Refusal> {
        let selected = self
            .selected
            .filter(|id| self.view.debuggee().process(id.pid).is_ok());
        selected
            .or_else(|| self.view.current_stop().map(|stop| stop.id))
            .ok_or(Refusal::NoThread)
    }

    /// The threads that a pattern stands for, whether or not they exist.
    pub(super) fn threads_of(&mut self, pattern: ThreadPattern) -> Result<Threads, Refusal> {
        let pid = match pattern.process {
            Part::One(pid) => Pid(pid.try_into().map_err(|_| Refusal::NoThread)?),
            Part::All | Part::Any => self.pid()?,
        };
        Ok(match (pattern.process, pattern.thread) {
            (Part::One(_), Part::All) => Threads::Process(pid),
            (Part::All | Part::Any, Part::All) => Threads::All,
            (_, Part::One(number)) => Threads::One(ThreadId {
                pid,
                thread: thread_from_number(number),
            }),
            (_, Part::Any) => Threads::One(self.any_thread(pid)?),
        })
    }

    fn any_thread(&mut self, pid: Pid) -> Result<ThreadId, Refusal> {
        match self.thread() {
            Ok(id) if id.pid == pid && self.view.is_alive(id) => Ok(id),
            _ => Ok(self
                .debuggee()
                .process(pid)
                .map(|process| process.id(process.main_thread()))?),
        }
    }

    /// One live thread that fits the pattern.
    pub(super) fn resolve(&mut self, pattern: ThreadPattern) -> Result<ThreadId, Refusal> {
        match self.threads_of(pattern)? {
            Threads::One(id) => self
                .view
                .is_alive(id)
                .then_some(id)
                .ok_or(Refusal::NoThread),
            Threads::Process(pid) => self.any_thread(pid),
            Threads::All => self.resolve(ThreadPattern::ANY),
        }
    }

    /// The thread that lldb's suffix names, or else the selected one.
    pub(super) fn named_or_selected(
        &mut self,
        pattern: Option<ThreadPattern>,
    ) -> Result<ThreadId, Refusal> {
        match pattern {
            Some(pattern) => self.resolve(pattern),
            None => self.thread(),
        }
    }

    pub(super) fn select_thread(&mut self, pattern: ThreadPattern) -> Answer {
        let id = self.resolve(pattern)?;
        self.selected = Some(id);
        self.debuggee().process_mut(id.pid)?.attend(id.thread);
        reply("OK")
    }

    pub(super) fn current_thread(&mut self) -> Answer {
        let id = self.resolve(ThreadPattern::ANY)?;
        reply(format!("QC{}", self.wire_id(id)))
    }

    /// In non-stop mode waves come and go between stops.
    fn refresh_threads(&mut self) {
        self.view.current_stop();
        if self.non_stop.is_some() {
            self.view.refresh_lists(None);
        }
    }

    pub(super) fn thread_list(&mut self) -> Answer {
        self.refresh_threads();
        let ids: Vec<_> = self
            .view
            .threads()
            .into_iter()
            .map(|id| self.wire_id(id))
            .collect();
        reply(match (ids.is_empty(), self.client()) {
            // lldb would take an empty list for that of a bare machine with one thread.
            (true, Client::Lldb) => "OK".into(),
            (true, Client::Gdb) => "l".into(),
            (false, _) => format!("m{}", ids.join(",")),
        })
    }

    pub(super) fn thread_extra_info(&mut self, pattern: ThreadPattern) -> Answer {
        let id = self.resolve(pattern)?;
        let (name, detail) = (self.view.thread_name(id), self.view.thread_detail(id));
        reply(hex::encode(if detail.is_empty() {
            name
        } else {
            format!("{name}: {detail}")
        }))
    }

    pub(super) fn threads_xml(&mut self) -> String {
        self.refresh_threads();
        let multiprocess = self.features.multiprocess;
        self.view.threads_xml(|id| wire_id(id, multiprocess))
    }
}
