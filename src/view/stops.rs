//! Resuming and stopping, in the terms that clients understand.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Client, Result, View, ViewError};
use crate::debuggee::{Action, Error, Order, Plan, Reason, Stop, Thread, ThreadId, Threads};
use crate::gpu::WaveId;
use crate::host::{Exit, Fork, Pid, Signal, SystemCall, Watch};
use crate::replay::Direction;

/// The most waves' hits in one stop for lldb, which prints each again at every stop until it moves.
const MOST_HITS: usize = 16;

/// What the client is told has happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A stop with no signal, which ends whatever command was running.
    Pause,
    /// The client has just connected.
    Start,
    Step,
    Breakpoint,
    Watch(Watch),
    Signal(Signal),
    EdgeOfHistory(Direction),
    ThreadCreated,
    ThreadExited(Exit),
    Forked(Fork),
    VforkDone,
    SystemCall(SystemCall),
    NoneResumed,
    Exec(PathBuf),
    Exited(Exit),
}

#[derive(Clone, Debug)]
pub struct Report {
    pub id: ThreadId,
    pub cause: Cause,
    /// What the protocol has no field for.
    pub text: Option<String>,
    /// Other threads that have hit breakpoints. Only lldb can hear of several at once.
    pub also_hit: Vec<ThreadId>,
}

impl Report {
    pub fn new(id: ThreadId, cause: Cause) -> Self {
        Self {
            id,
            cause,
            text: None,
            also_hit: Vec::new(),
        }
    }

    /// What this stop says of one thread, if anything.
    pub fn of(&self, id: ThreadId) -> Option<Self> {
        let hit = || {
            self.also_hit
                .contains(&id)
                .then(|| Self::new(id, Cause::Breakpoint))
        };
        (id == self.id)
            .then(|| Self {
                also_hit: Vec::new(),
                ..self.clone()
            })
            .or_else(hit)
    }

    pub(super) fn saying(self, text: String) -> Self {
        Self {
            text: Some(text),
            ..self
        }
    }
}

#[derive(Default)]
pub(super) struct Stops {
    last: Option<Report>,
    /// A stop that needed nothing to run.
    ready: Option<Report>,
    pub(super) plan: Plan,
    /// The host thread that seems to have called the hook function.
    at_hook: Option<ThreadId>,
    /// The one thread that calls it, until the client has heard of every change.
    announcer: Option<ThreadId>,
    pub(super) scrutiny: Scrutiny,
}

/// What gdb has done about a wave's hit. It sends no condition that has floats, and says nothing of it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Scrutiny {
    /// There is no hit, or gdb has shown it to the user.
    #[default]
    None,
    Reported,
    HasReadVariables,
    /// The user has been told, which is done once.
    Told,
}

impl Scrutiny {
    fn reset(&mut self) {
        if *self != Self::Told {
            *self = Self::None;
        }
    }

    pub fn advance(&mut self, from: Self, to: Self) -> bool {
        let is_due = *self == from;
        *self = if is_due { to } else { *self };
        is_due
    }
}

impl Stops {
    pub fn forget(&mut self, pid: Pid) {
        self.last.take_if(|stop| stop.id.pid == pid);
        self.ready = None;
        self.at_hook.take_if(|id| id.pid == pid);
        self.announcer.take_if(|id| id.pid == pid);
    }

    pub fn is_at_hook(&self, id: ThreadId) -> bool {
        self.at_hook == Some(id)
    }
}

impl View<'_> {
    /// The stop that the debuggee is at, or `None` when no process is left.
    pub fn current_stop(&mut self) -> Option<Report> {
        if self.stops.last.is_none() {
            let stop = self.debuggee.processes().next()?.current_stop();
            self.stops.plan = Plan::continue_all();
            self.stops.last = self.translate(stop).map(|report| self.with_listing(report));
        }
        self.stops.last.clone()
    }

    /// Makes a process that has just been launched or attached to the current one.
    pub fn first_stop(&mut self, pid: Pid) -> Result<Report> {
        let process = self.debuggee.process(pid)?;
        let report = Report::new(process.id(process.main_thread()), Cause::Start);
        self.stops.plan = Plan::continue_all();
        Ok(self.note_stop(report))
    }

    /// Makes a stop the current one, with the thread list up to date.
    pub(super) fn note_stop(&mut self, report: Report) -> Report {
        let report = self.with_listing(report);
        let (client, is_hit) = (self.client, report.cause == Cause::Breakpoint);
        self.stops.scrutiny.reset();
        if let Ok((process, shown)) = self.parts(report.id.pid) {
            shown
                .slides
                .take_news()
                .into_iter()
                .for_each(|it| process.tell(it));
            match (client, report.id.thread) {
                (Client::Lldb, Thread::Host(tid)) => shown.slides.note_stop(process, tid),
                (Client::Gdb, thread @ Thread::Host(_))
                    if matches!(report.cause, Cause::Signal(_)) =>
                {
                    let advice = process
                        .pc(thread)
                        .and_then(|pc| shown.compiler.advice(process, pc));
                    advice.into_iter().for_each(|it| process.tell(it));
                }
                (Client::Gdb, Thread::Wave(_)) if is_hit && !process.settings.non_stop => {
                    self.stops
                        .scrutiny
                        .advance(Scrutiny::None, Scrutiny::Reported);
                }
                _ => {}
            }
        }
        self.stops.last.insert(report).clone()
    }

    /// The client lists the threads, as gdb does at each stop that it shows.
    pub fn note_shown(&mut self) {
        self.stops.scrutiny.reset();
        self.shown
            .values_mut()
            .for_each(|it| it.compiler.note_shown_stop());
    }

    pub fn is_running(&self) -> bool {
        self.debuggee.is_running() || self.stops.ready.is_some()
    }

    pub fn resume(&mut self, mut plan: Plan) -> Result<()> {
        let named = |order: &Order| {
            if let Threads::One(id) = order.threads {
                Some(id)
            } else {
                None
            }
        };
        let named: BTreeSet<_> = plan.0.iter().filter_map(named).collect();
        if self.names_everything(&named) {
            plan.0.extend(Plan::continue_all().0);
        }
        if let Some(pid) = self.stops.last.as_ref().map(|it| it.id.pid)
            && self
                .stops
                .scrutiny
                .advance(Scrutiny::HasReadVariables, Scrutiny::Told)
        {
            let text = "gdb has passed a breakpoint after looking at one lane, as it does for a condition with floats: `monitor break` tests every lane";
            self.parts(pid)?.0.tell(text.into());
        }
        self.shown
            .values_mut()
            .for_each(|it| it.compiler.note_resume());
        self.stops.plan = plan;
        self.stops.ready = self.make_call();
        if self.stops.ready.is_some() {
            return Ok(());
        }
        if self
            .debuggee
            .processes()
            .any(|it| it.is_dumped() && !it.is_in_past())
        {
            self.refuse_to_run(&Error::Dumped);
            return Ok(());
        }
        let last = self.stops.last.as_ref().map(|stop| stop.id);
        self.stops.ready = self.visit().or_else(|| self.stop_without_running(last?));
        if self.stops.ready.is_some() {
            return Ok(());
        }
        match self.run_plan() {
            Err(ViewError::Debuggee(error @ Error::VariableWatch)) => self.refuse_to_run(&error),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Takes a wave back in its history: the one that is named, or else the one that the user is in.
    pub fn reverse(&mut self, named: Option<ThreadId>, steps: bool) {
        let meant = named
            .or(std::mem::take(&mut self.focus).chosen)
            .filter(|id| self.is_alive(*id));
        let Some(id) = meant.or_else(|| Some(self.current_stop()?.id)) else {
            return;
        };
        let action = if steps {
            Action::Step
        } else {
            Action::Continue
        };
        self.stops.plan = Plan(vec![Order {
            threads: Threads::One(id),
            action,
        }]);
        if let Err(error) = self.debuggee.reverse(id, steps) {
            self.stops.ready = Some(Report::new(id, Cause::Pause).saying(error.to_string()));
        }
    }

    /// Answers a resume with a stop that says why nothing ran. An error reply would show no reason.
    pub fn refuse_to_run(&mut self, error: &Error) {
        let refusal = |stop: Report| Report::new(stop.id, Cause::Pause).saying(error.to_string());
        self.stops.ready = self.current_stop().map(refusal);
    }

    pub(super) fn run_plan(&mut self) -> Result<()> {
        let mut plan = self.stops.plan.clone();
        if self.client == Client::Lldb {
            make_steps_follow_lanes(&mut plan);
        }
        Ok(self.debuggee.resume(&plan)?)
    }

    /// The next stop of an announcement, or of a wave that has ended already.
    pub(super) fn stop_without_running(&mut self, id: ThreadId) -> Option<Report> {
        let action = self.stops.plan.action(id).cloned();
        let non_stop = self.debuggee.process(id.pid).ok()?.settings.non_stop;
        let was_at_hook = self
            .stops
            .at_hook
            .take_if(|at| *at == id || !non_stop)
            .is_some();
        if !non_stop {
            self.stops.announcer = None;
        }
        let alone = !self.stops.plan.runs_all_of(id.pid);
        let (_, shown) = self.parts(id.pid).ok()?;
        let ended = (shown.listing.ended).take_if(|it| id.thread == Thread::Wave(*it) || !non_stop);
        match (id.thread, action?) {
            (Thread::Host(_), Action::Step) => was_at_hook.then(|| Report::new(id, Cause::Step)),
            (Thread::Host(_), _) => self.announce(id),
            (Thread::Wave(wave), action)
                if ended == Some(wave) && (alone || action != Action::Continue) =>
            {
                self.wave_ended(id.pid, wave, false)
            }
            (Thread::Wave(_), _) => None,
        }
    }

    /// Shows the thread as having called the hook, if the client has a change to hear of.
    fn announce(&mut self, id: ThreadId) -> Option<Report> {
        if self.stops.announcer.is_some_and(|other| other != id) {
            return None;
        }
        self.stops.announcer = None;
        let (process, shown) = self.parts(id.pid).ok()?;
        if !(process.settings.stop_at_code_changes && shown.announcer.announce_next(process)) {
            return None;
        }
        (self.stops.at_hook, self.stops.announcer) = (Some(id), Some(id));
        Some(Report::new(id, Cause::Breakpoint))
    }

    /// Moves the plan along, and gives the stop that ends it.
    pub fn poll(&mut self) -> Result<Option<Report>> {
        let report = match self.stops.ready.take() {
            Some(report) => report,
            None => {
                let Some(stop) = self.debuggee.poll() else {
                    return Ok(None);
                };
                let Some(report) = self.translate(stop) else {
                    return self.run_plan().map(|()| None);
                };
                report
            }
        };
        if self.client == Client::Lldb {
            self.debuggee.withdraw_interrupt();
        }
        Ok(Some(self.note_stop(report)))
    }

    /// `None` if the client need not hear of this stop.
    pub(super) fn translate(&mut self, Stop { id, reason }: Stop) -> Option<Report> {
        let report = |cause| Report::new(id, cause);
        let whereabouts = || {
            let process = self.debuggee.process(id.pid).ok()?;
            Some(process.describe().whereabouts(id.thread))
        };
        Some(match reason {
            Reason::Started => report(Cause::Start),
            Reason::Stepped => report(Cause::Step),
            Reason::Breakpoint(_) => report(Cause::Breakpoint),
            Reason::SourceBreakpoint(number) => {
                let place = whereabouts()?;
                report(Cause::Pause).saying(format!("monitor breakpoint {number} hit{place}"))
            }
            Reason::Finding(text) => {
                let place = whereabouts()?;
                report(Cause::Pause).saying(format!("finding{place}: {text}"))
            }
            Reason::Caught(text) => report(Cause::Pause).saying(text),
            Reason::Watch(watch) => {
                let text = self
                    .debuggee
                    .process(id.pid)
                    .ok()?
                    .describe()
                    .explain(id.thread, "watchpoint hit");
                Report {
                    text: id.thread.wave().map(|_| text),
                    ..report(Cause::Watch(watch))
                }
            }
            Reason::Signal(signal) => report(Cause::Signal(signal)),
            Reason::GpuException(signal, cause) => self.exception(id, signal, &cause)?,
            Reason::Interrupted => report(Cause::Signal(Signal::INT)),
            Reason::EdgeOfHistory(direction) => report(Cause::EdgeOfHistory(direction)),
            Reason::CodeChanged => return self.announce(id),
            Reason::WaveEnded => return self.wave_ended(id.pid, id.thread.wave()?, true),
            Reason::ThreadCreated => report(Cause::ThreadCreated),
            Reason::ThreadExited(exit) => report(Cause::ThreadExited(exit)),
            Reason::Forked(fork) => {
                self.show_child(id.pid, fork.child).ok()?;
                report(Cause::Forked(fork))
            }
            Reason::VforkDone => report(Cause::VforkDone),
            Reason::SystemCall(call) => report(Cause::SystemCall(call)),
            Reason::NoneResumed => report(Cause::NoneResumed),
            Reason::Exec => {
                self.show_new_program(id.pid).ok()?;
                report(Cause::Exec(self.executable(id.pid).unwrap_or_default()))
            }
            Reason::Exited(exit) => {
                self.forget(id.pid);
                report(Cause::Exited(exit))
            }
        })
    }

    /// gdb takes a SIGSEGV or a SIGILL at one of its breakpoints for a hit. With a false condition
    /// it then goes on with no signal, and the fault would be lost.
    fn exception(&self, id: ThreadId, signal: Signal, cause: &str) -> Option<Report> {
        let process = self.debuggee.process(id.pid).ok()?;
        let is_mistaken = self.client == Client::Gdb
            && [Signal::SEGV, Signal::ILL].contains(&signal)
            && process
                .pc(id.thread)
                .is_some_and(|pc| process.has_breakpoint(pc));
        let cause_shown = Cause::Signal(if is_mistaken { Signal::BUS } else { signal });
        Some(Report::new(id, cause_shown).saying(process.describe().explain(id.thread, cause)))
    }

    /// The protocol's own ways to say that a thread has gone hang or drop one client or the other.
    fn wave_ended(&mut self, pid: Pid, wave: WaveId, just_now: bool) -> Option<Report> {
        let id = ThreadId {
            pid,
            thread: Thread::Wave(wave),
        };
        let (client, alone) = (self.client, !self.stops.plan.runs_all_of(pid));
        let stepped = self.stops.plan.action(id) == Some(&Action::Step);
        let (process, shown) = self.parts(pid).ok()?;
        let text = format!("wave {} has finished", wave.0);
        if client == Client::Gdb && !alone && !process.settings.non_stop {
            return Some(Report::new(process.id(process.main_thread()), Cause::Pause).saying(text));
        }
        // gdb can crash at a stop on a thread that it did not resume.
        shown.listing.ended = Some(wave);
        // At every `continue`, lldb takes up again a step that has not moved the pc.
        shown.listing.ended_offset ^= u64::from(client == Client::Lldb && !just_now);
        // The client may only be stepping past a breakpoint on its way to continue.
        let cause = if stepped && just_now {
            Cause::Step
        } else {
            Cause::Pause
        };
        Some(Report::new(id, cause).saying(text))
    }

    /// Brings the thread list up to date for this stop.
    fn with_listing(&mut self, mut report: Report) -> Report {
        let (client, plan) = (self.client, self.stops.plan.clone());
        self.refresh_lists(Some(report.id.pid));
        let Ok((process, shown)) = self.parts(report.id.pid) else {
            return report;
        };
        let listed_before = shown.listing.waves();
        if let Some(wave) = report.id.thread.wave() {
            shown.listing.want(wave);
        }
        shown.listing.refresh(process);
        if plan.runs_all_of(report.id.pid) {
            shown.listing.lifted.clear();
        }
        if client == Client::Gdb {
            return report;
        }
        // lldb 19 counts a hit for any thread that it finds at a breakpoint, and lldb 22 steps past
        // with none. So each such thread is either reported or, if it has yet to hit, hidden.
        let hosts = process.host().threads().into_iter().map(Thread::Host);
        for thread in hosts.chain(shown.listing.waves().into_iter().map(Thread::Wave)) {
            let id = process.id(thread);
            let stayed = plan.order(id).is_none();
            if id == report.id
                || (stayed
                    && thread
                        .wave()
                        .is_none_or(|wave| listed_before.contains(&wave)))
            {
                continue;
            }
            let has_room = report.also_hit.len() + 1 < MOST_HITS || thread.wave().is_none();
            if !stayed && has_room && process.take_hit(thread).is_some() {
                report.also_hit.push(id);
            } else if let Some(wave) = thread.wave()
                && (process.awaits_announcement(wave)
                    || process.pc(thread).is_some_and(|pc| {
                        process.has_breakpoint(pc) || shown.listing.lifted.contains(&pc)
                    }))
            {
                shown.listing.hide(wave);
            }
        }
        report
    }
}

/// lldb has no packet for a source step: it single-steps each branch, which in shadow text is
/// also each instruction that turns lanes off.
fn make_steps_follow_lanes(plan: &mut Plan) {
    for order in &mut plan.0 {
        if let (
            Threads::One(ThreadId {
                thread: Thread::Wave(_),
                ..
            }),
            Action::Step,
        ) = (order.threads, &order.action)
        {
            order.action = Action::StepOutOf(0..0);
        }
    }
}
