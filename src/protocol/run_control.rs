//! The packets that resume, set breakpoints, detach and kill.

use super::request::{Part, Point, PointKind, ResumeAction, ThreadPattern, Verb};
use super::{Answer, Refusal, Session, reply, signals};
use crate::debuggee::{Action, Order, Plan, Settings, Threads};
use crate::host::{Access, Exit, Signal, Watch};
use crate::view::Client;

impl Session<'_> {
    pub(super) fn resume(&mut self, actions: Vec<ResumeAction>) -> Answer {
        let (mut plan, mut deliveries) = (Plan::default(), Vec::new());
        for ResumeAction {
            verb,
            signal,
            threads: pattern,
        } in actions
        {
            let mut threads = self.threads_of(pattern)?;
            let action = match verb {
                Verb::Continue => Action::Continue,
                Verb::Step => Action::Step,
                Verb::StepRange(range) => Action::StepOutOf(range),
            };
            let signal = signal.filter(|number| *number != 0);
            // A step or a signal that names no thread is for the selected one.
            if action != Action::Continue && !matches!(threads, Threads::One(_)) {
                threads = Threads::One(self.resolve(pattern)?);
            }
            if let Some(number) = signal {
                let signal =
                    signals::from_wire(number, self.client()).ok_or(Refusal::NoSignal(number))?;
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
            self.debuggee()
                .process_mut(id.pid)?
                .deliver(id.thread, signal);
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

    pub(super) fn insert(&mut self, point: &Point) -> Answer {
        let id = self.thread()?;
        match watch(point) {
            Some(watch) => self.view.insert_watch(id, watch)?,
            None => self
                .view
                .insert_breakpoint(id.pid, point.address, &point.conditions)?,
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

    pub(super) fn pass_signals(&mut self, numbers: &[u8]) -> Answer {
        let client = self.client();
        let signals = || {
            numbers
                .iter()
                .filter_map(|number| signals::from_wire(*number, client))
        };
        self.configure(|settings| settings.passed_signals = signals().collect())
    }

    /// Changes the settings of every process.
    pub(super) fn configure(&mut self, change: impl Fn(&mut Settings)) -> Answer {
        for pid in self.debuggee().pids() {
            change(&mut self.debuggee().process_mut(pid)?.settings);
        }
        reply("OK")
    }

    pub(super) fn detach(&mut self) -> Answer {
        let pid = self.pid()?;
        self.debuggee().detach(pid);
        self.forget_process();
        reply("OK")
    }

    /// lldb waits to hear of the end, and gdb takes any reply for noise.
    pub(super) fn kill(&mut self) -> Answer {
        let pid = self.pid()?;
        self.debuggee().kill(pid);
        self.forget_process();
        Ok((self.client() == Client::Lldb)
            .then(|| self.exit_reply(pid, Exit::Killed(Signal::KILL)).into()))
    }

    fn forget_process(&mut self) {
        self.selected = None;
        self.view.forget_stop();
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
