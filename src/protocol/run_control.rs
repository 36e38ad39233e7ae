//! The packets that resume, and those that say what is to stop a thread.

use std::collections::BTreeSet;

use super::request::{Part, Point, PointKind, ResumeAction, ThreadPattern, Verb};
use super::{Answer, Refusal, Session, reply, signals};
use crate::debuggee::{Action, Error, Order, Plan, Settings, ThreadId, Threads};
use crate::host::{Access, Signal, Watch};

impl Session<'_> {
    pub(super) fn resume(&mut self, actions: Vec<ResumeAction>) -> Answer {
        if self.non_stop.is_some() {
            return self.resume_some(actions);
        }
        let (mut plan, mut deliveries) = (Plan::default(), Vec::new());
        for ResumeAction {
            verb,
            signal,
            threads: pattern,
        } in actions
        {
            let mut threads = self.threads_of(pattern)?;
            let action = verb.action().ok_or(Refusal::AllStop)?;
            // A step or a signal that names no thread is for the selected one.
            if action != Action::Continue && !matches!(threads, Threads::One(_)) {
                threads = Threads::One(self.resolve(pattern)?);
            }
            if let Some(signal) = self.signal(signal)? {
                deliveries.push((self.resolve(pattern)?, signal));
            }
            plan.0.push(Order { threads, action });
        }
        let exists = |session: &mut Self, order: &Order| match order.threads {
            Threads::All => session.debuggee().processes().next().is_some(),
            Threads::Process(pid) => session.debuggee().process(pid).is_ok(),
            Threads::One(id) => session.view.is_alive(id),
        };
        plan.0.retain(|order| exists(self, order));
        if plan.0.is_empty() {
            return Err(Refusal::NoThread);
        }
        for (id, signal) in deliveries {
            if let Err(error) = self
                .debuggee()
                .process_mut(id.pid)?
                .deliver(id.thread, signal)
            {
                self.view.refuse_to_run(&error);
                return Ok(None);
            }
        }
        self.view.resume(plan)?;
        Ok(None)
    }

    /// `c` and `s` resume the thread that `Hc` named; if it named none, the others continue too.
    pub(super) fn resume_selected(&mut self, verb: Verb, signal: Option<u8>) -> Answer {
        let alone = matches!(self.resumed.thread, Part::One(_));
        let threads = if alone {
            self.resumed
        } else {
            ThreadPattern::ANY
        };
        let rest = ResumeAction {
            verb: Verb::Continue,
            signal: None,
            threads: ThreadPattern::ALL,
        };
        let first = ResumeAction {
            verb,
            signal,
            threads,
        };
        self.resume(
            [first]
                .into_iter()
                .chain((!alone).then_some(rest))
                .collect(),
        )
    }

    pub(super) fn reverse(&mut self, steps: bool) -> Answer {
        self.pid()?;
        if self.non_stop.is_some() {
            return Err(Error::NonStopHistory.into());
        }
        let named = matches!(self.resumed.thread, Part::One(_)).then(|| self.resolve(self.resumed));
        self.view.reverse(named.and_then(Result::ok), steps);
        Ok(None)
    }

    pub(super) fn insert(&mut self, point: &Point) -> Answer {
        let id = self.thread()?;
        match watch(point) {
            Some(watch) => self.view.insert_watch(id, watch)?,
            None => self.view.insert_breakpoint(
                id.pid,
                point.address,
                &point.conditions,
                &point.commands,
            )?,
        }
        reply("OK")
    }

    pub(super) fn remove(&mut self, point: &Point) -> Answer {
        let pid = self.pid()?;
        match watch(point) {
            Some(watch) => self.view.remove_watch(pid, watch)?,
            None => self.view.remove_breakpoint(pid, point.address)?,
        }
        reply("OK")
    }

    /// Has a thread get a signal, in the client's numbering, when it next runs.
    pub(super) fn deliver(&mut self, id: ThreadId, number: Option<u8>) -> Result<(), Refusal> {
        if let Some(signal) = self.signal(number)? {
            self.debuggee()
                .process_mut(id.pid)?
                .deliver(id.thread, signal)?;
        }
        Ok(())
    }

    fn signal(&self, number: Option<u8>) -> Result<Option<Signal>, Refusal> {
        let convert = |it| signals::from_wire(it, self.client()).ok_or(Refusal::NoSignal(it));
        number
            .filter(|number| *number != 0)
            .map(convert)
            .transpose()
    }

    /// Those of the client's signals that Linux has.
    pub(super) fn signal_set(&self, numbers: &[u8]) -> BTreeSet<Signal> {
        let convert = |number: &u8| signals::from_wire(*number, self.client());
        numbers.iter().filter_map(convert).collect()
    }

    /// Changes the settings of every process, and of those to come.
    pub(super) fn configure(&mut self, change: impl Fn(&mut Settings)) -> Answer {
        change(&mut self.defaults.settings);
        for pid in self.debuggee().pids() {
            change(&mut self.debuggee().process_mut(pid)?.settings);
        }
        reply("OK")
    }

    pub(super) fn catch_system_calls(&mut self, numbers: Option<BTreeSet<u64>>) -> Answer {
        let pid = self.pid()?;
        self.debuggee()
            .process_mut(pid)?
            .settings
            .catches
            .system_calls = numbers;
        reply("OK")
    }
}

impl Verb {
    /// What it has a thread do, unless that is to stop.
    pub(super) fn action(&self) -> Option<Action> {
        match self {
            Self::Continue => Some(Action::Continue),
            Self::Step => Some(Action::Step),
            Self::StepRange(range) => Some(Action::StepOutOf(range.clone())),
            Self::Stop => None,
        }
    }
}

fn watch(point: &Point) -> Option<Watch> {
    let access = match point.kind {
        PointKind::Breakpoint => return None,
        PointKind::WriteWatch => Access::Write,
        PointKind::ReadWatch => Access::Read,
        PointKind::AccessWatch => Access::Any,
    };
    Some(Watch {
        address: point.address,
        length: point.length,
        access,
    })
}
