//! Turns what `waitpid` says of a tracee's threads into [`HostEvent`]s.

use super::breakpoints::Breakpoints;
use super::debug_registers::Purpose;
use super::ptrace::{self, Restart, Status};
use super::registers::{self, slot};
use super::tracee::{Exclusive, Thread, open_memory};
use super::{Exit, HostEvent, Motion, Signal, SystemCall, Tid, Tracee};
use crate::linux::undo;

impl Tracee {
    /// Takes in every change of state that is waiting. Returns whether there was any.
    pub(super) fn reap(&mut self) -> bool {
        let mut changed = false;
        // Asking about every thread at each event would take time in the square of their number.
        while let Some(waiting) = ptrace::next_changed() {
            let found = match self.threads.contains_key(&waiting) {
                true => self.reap_thread(waiting),
                false => self.reap_any(),
            };
            if !found {
                break;
            }
            changed = true;
        }
        changed
    }

    /// Takes in one change by asking each thread, for when that of another child hides ours. That
    /// child is often a new thread, whose creator was the last to change.
    fn reap_any(&mut self) -> bool {
        let last = Some(self.last_changed).filter(|tid| self.threads.contains_key(tid));
        last.is_some_and(|tid| self.reap_thread(tid)) || {
            let tids: Vec<Tid> = self.threads.keys().copied().collect();
            tids.into_iter().any(|tid| self.reap_thread(tid))
        }
    }

    /// Takes in one thread's change of state. Returns whether it had one.
    fn reap_thread(&mut self, tid: Tid) -> bool {
        match ptrace::wait(tid, false) {
            Ok(None) => return false,
            Ok(Some(status)) => self.absorb(tid, status),
            // A thread that execs takes the leader's id, and its own vanishes.
            Err(_) => {
                self.threads.remove(&tid);
                let leader = self.pid.leader();
                if tid != leader {
                    self.threads.entry(leader).or_insert(Thread::running());
                }
            }
        }
        self.last_changed = tid;
        true
    }

    pub(super) fn absorb(&mut self, tid: Tid, status: Status) {
        log::trace!("thread {tid}: {status:?}");
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        (thread.running, thread.is_stuck) = (false, false);
        thread.at_signal = matches!(status, Status::Signalled(_));
        if let Status::Signalled(signal) = status
            && thread.sent.remove(&signal)
        {
            thread.signal = Some(signal);
            return;
        }
        let event = match status {
            Status::Ended(exit) => Some(self.ended(tid, exit)),
            Status::Signalled(Signal::TRAP) => self.trapped(tid),
            Status::Signalled(signal) => Some(HostEvent::Signal(tid, signal)),
            Status::Event(event, signal) => self.ptrace_event(tid, event, signal),
            Status::SystemCall => self.at_system_call(tid),
        };
        let Some(event) = event else { return };
        if matches!(self.exclusive, Some(Exclusive::StepOver(alone, _)) if alone == tid) {
            self.end_exclusive();
        }
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.intent = None;
            // A signal handler that returns to the breakpoint makes a new hit.
            thread.passing = None;
        }
        self.events.push(event);
    }

    fn ended(&mut self, tid: Tid, exit: Exit) -> HostEvent {
        if let Some(mut thread) = self.threads.remove(&tid) {
            thread.record_traps(self.pid, tid, false);
        }
        // The leader is collected last, unless it had ended before the attach.
        if tid == self.pid.leader() || self.threads.is_empty() {
            self.threads.clear();
            self.disown_children();
            self.breakpoints = Breakpoints::new(self.pid);
            undo::forget(self.pid.0, true);
            return HostEvent::Exited(exit);
        }
        HostEvent::ThreadExited(tid, exit)
    }

    fn trapped(&mut self, tid: Tid) -> Option<HostEvent> {
        let code = ptrace::signal_origin(tid)?.code;
        let programs_own = Some(HostEvent::Signal(tid, Signal::TRAP));
        if code == libc::SI_KERNEL {
            let mut general = registers::read_general(tid).ok()?;
            let address = general[slot::RIP].wrapping_sub(1);
            let lifted =
                matches!(self.exclusive, Some(Exclusive::StepOver(_, at)) if at == address);
            if lifted || !self.breakpoints.contains(address) {
                return programs_own;
            }
            general[slot::RIP] = address;
            registers::write_general(tid, general).ok()?;
            return Some(HostEvent::Breakpoint(tid, address));
        }
        if code <= 0 {
            return programs_own;
        }
        let thread = self.threads.get_mut(&tid)?;
        match thread.watches.take_hit(tid) {
            Some(Purpose::Watch(watch)) => return Some(HostEvent::Watch(tid, watch)),
            Some(Purpose::Breakpoint(address)) => return Some(HostEvent::Breakpoint(tid, address)),
            None => {}
        }
        match (thread.intent, self.exclusive) {
            (Some(Motion::Step), _) => Some(HostEvent::Stepped(tid)),
            (_, Some(Exclusive::StepOver(alone, _))) if alone == tid => {
                thread.passing = None;
                self.end_exclusive();
                None
            }
            _ => programs_own,
        }
    }

    fn ptrace_event(&mut self, tid: Tid, event: i32, signal: Signal) -> Option<HostEvent> {
        match event {
            libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK => {
                return self.spawned(tid, event);
            }
            libc::PTRACE_EVENT_VFORK_DONE => {
                self.leave_exclusive(tid);
                let was_adopted = std::mem::take(&mut self.threads.get_mut(&tid)?.awaits_child);
                return (was_adopted && self.catches.vforks).then_some(HostEvent::VforkDone(tid));
            }
            libc::PTRACE_EVENT_EXEC => return Some(self.execed()),
            libc::PTRACE_EVENT_EXIT => {
                self.leave_exclusive(tid);
                self.threads.get_mut(&tid)?.exiting = true;
                self.let_go(tid, Restart::Continue);
            }
            // An interrupt overtakes a trap that the thread has already taken. Left queued, that
            // trap would arrive after its breakpoint is gone, with the pc inside an instruction.
            libc::PTRACE_EVENT_STOP if ptrace::trap_is_queued(tid) => {
                self.let_go(tid, Restart::Continue)
            }
            libc::PTRACE_EVENT_STOP
                if signal != Signal::TRAP && self.job_control && !self.pausing =>
            {
                self.let_go(tid, Restart::Listen)
            }
            _ => {}
        }
        None
    }

    fn leave_exclusive(&mut self, tid: Tid) {
        if let Some(Exclusive::Vfork(alone) | Exclusive::StepOver(alone, _)) = self.exclusive
            && alone == tid
        {
            self.end_exclusive();
        }
    }

    fn let_go(&mut self, tid: Tid, how: Restart) {
        ptrace::unless_killed(ptrace::restart(tid, how, None));
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.running = true;
        }
    }

    fn at_system_call(&mut self, tid: Tid) -> Option<HostEvent> {
        let general = registers::read_general(tid).ok()?;
        let thread = self.threads.get_mut(&tid)?;
        // The kernel presets this result, but a call can also return it.
        let is_entry = !thread.in_call && general[slot::RAX] as i64 == -i64::from(libc::ENOSYS);
        thread.in_call = is_entry;
        if thread.steps_call {
            if is_entry {
                self.let_go(tid, Restart::ToSystemCall);
            }
            return (!is_entry).then_some(HostEvent::Stepped(tid));
        }
        let number = general[slot::ORIG_RAX];
        self.catches
            .has_system_call(number)
            .then_some(HostEvent::SystemCall(tid, SystemCall { number, is_entry }))
    }

    fn execed(&mut self) -> HostEvent {
        let leader = self.pid.leader();
        // The exec event comes inside the system call, where a step would not advance.
        ptrace::unless_killed(ptrace::restart(leader, Restart::ToSystemCall, None));
        self.disown_children();
        self.threads = [(leader, Thread::default())].into();
        self.breakpoints = Breakpoints::new(self.pid);
        undo::forget(self.pid.0, false);
        self.watches = Default::default();
        self.exclusive = None;
        self.events.clear();
        if let Ok(memory) = open_memory(leader) {
            self.memory = memory;
        }
        match ptrace::wait(leader, true) {
            Ok(Some(Status::SystemCall)) => {
                let number = registers::read_general(leader).map(|all| all[slot::ORIG_RAX]);
                self.threads.entry(leader).or_default().unreported_return = number.ok();
            }
            Ok(None) | Err(_) => {}
            Ok(Some(status)) => self.absorb(leader, status),
        }
        HostEvent::Exec
    }
}
