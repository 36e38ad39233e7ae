//! Host functions that a client calls, as in `print f()`.
//!
//! Only the client can end such a call: it keeps the thread's registers, and the function returns
//! to a breakpoint with nothing behind it. So a call that its client leaves open is unwound here.

use std::collections::BTreeMap;

use super::stops::Reported;
use super::{Error, Process, Reason, Thread};
use crate::host::{Avx512Register, HostRegisters, SavedRegisters, Tid};
use crate::linux::undo::{self, Key};

/// For each thread whose registers the client has written: its calls, outermost first.
#[derive(Default)]
pub(super) struct Calls(BTreeMap<Tid, Vec<Call>>);

struct Call {
    before: SavedRegisters,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The client has written registers, and the thread has not run since. It may be no call.
    Writing,
    /// The thread was sent into a function that returns to `address`, which is at `slot` in its stack.
    Entered { slot: u64, address: u64 },
}

impl Process {
    /// Writes a host thread's registers. A client that moves the pc, as it does to unwind a call
    /// that has crashed, has dealt with the thread's fault.
    pub fn set_registers(&mut self, tid: Tid, registers: &HostRegisters) -> Result<(), Error> {
        let before = self.tracee()?.save_registers(tid)?;
        let moves = before.pc() != registers.core.rip;
        let calls = self.calls.0.entry(tid).or_default();
        let is_over = |call: &Call| {
            call.stage != Stage::Writing
                && (call.before.pc(), call.before.stack())
                    == (registers.core.rip, registers.stack())
        };
        // At a call's end the client puts back the registers that it knows, and we put back the rest.
        let mut others = None;
        if let Some(depth) = calls.iter().rposition(is_over) {
            calls.truncate(depth + 1);
            calls[depth].stage = Stage::Writing;
            others = Some(calls[depth].before.clone());
        } else if calls.last().is_none_or(|call| call.stage != Stage::Writing) {
            let is_outermost = calls.is_empty();
            let change = is_outermost.then(|| before.change(tid));
            calls.push(Call {
                before,
                stage: Stage::Writing,
            });
            change
                .into_iter()
                .for_each(|it| undo::record(self.pid().0, it));
        }
        self.tracee()?
            .set_registers(tid, registers, others.as_ref())?;
        if moves {
            self.settle_fault(tid);
        }
        Ok(())
    }

    pub fn set_avx512(
        &mut self,
        tid: Tid,
        register: Avx512Register,
        value: &[u8],
    ) -> Result<(), Error> {
        self.tracee()?.set_avx512(tid, register, value)?;
        // A call that follows must bring back this value.
        let last = self
            .calls
            .0
            .get_mut(&tid)
            .and_then(|calls| calls.last_mut());
        if let Some(call) = last.filter(|call| call.stage == Stage::Writing) {
            call.before.set_avx512(register, value);
        }
        Ok(())
    }

    fn settle_fault(&mut self, tid: Tid) {
        let reported = self.stops.reported(Thread::Host(tid));
        if matches!(reported, Some(Reported::Signal(it)) if it.is_fault()) {
            self.stops.settle(Thread::Host(tid));
        }
    }

    /// At a resume: keeps those writes that have set up a call.
    pub(super) fn recognise_calls(&mut self) {
        for (tid, mut calls) in std::mem::take(&mut self.calls.0) {
            if self.action(Thread::Host(tid)).is_some() {
                let last = calls.pop_if(|call| call.stage == Stage::Writing);
                calls.retain(|call| self.is_open(tid, call));
                calls.extend(last.and_then(|Call { before, .. }| {
                    let stage = self.entry(tid, &before)?;
                    Some(Call { before, stage })
                }));
            }
            if calls.is_empty() || !self.host().has_thread(tid) {
                undo::erase(self.pid().0, Key::Call(tid.0));
            } else {
                self.calls.0.insert(tid, calls);
            }
        }
    }

    /// The call that a thread's registers have been set up for, if any.
    fn entry(&self, tid: Tid, before: &SavedRegisters) -> Option<Stage> {
        let now = self.host().integer_registers(tid).ok()?;
        let (slot, address) = (now.stack(), self.word(now.stack())?);
        let enters = slot < before.stack() && now.core.rip != before.pc();
        (enters && self.has_breakpoint(address)).then_some(Stage::Entered { slot, address })
    }

    /// Whether the thread is still in a call. It may have left by `longjmp` or an exception.
    fn is_open(&self, tid: Tid, call: &Call) -> bool {
        let Stage::Entered { slot, address } = call.stage else {
            return false;
        };
        let now = self.host().integer_registers(tid);
        now.is_ok_and(|now| now.stack().saturating_sub(8) <= slot)
            && self.word(slot) == Some(address)
    }

    /// For when the daemon ends between two packets: the writes may be half of a call's.
    pub(super) fn take_back_register_writes(&mut self) {
        self.take_back_writes(|_, _, _| true);
    }

    /// Takes back the writes that no resume has followed, in the threads that `wanted` picks by
    /// their calls.
    fn take_back_writes(&mut self, wanted: impl Fn(&Self, Tid, &[Call]) -> bool) {
        for (tid, mut calls) in std::mem::take(&mut self.calls.0) {
            if wanted(self, tid, &calls)
                && let Some(call) = calls.pop_if(|call| call.stage == Stage::Writing)
            {
                self.put_back(tid, &call.before);
            }
            self.calls.0.insert(tid, calls);
        }
    }

    /// Puts each thread that is in a call, or is being sent into one, back where it was before.
    pub(super) fn unwind_calls(&mut self) {
        self.take_back_writes(|process, tid, calls| match calls {
            [only] => (process.host().integer_registers(tid))
                .is_ok_and(|now| now.stack() < only.before.stack()),
            _ => true,
        });
        for (tid, calls) in std::mem::take(&mut self.calls.0) {
            if let Some(call) = calls.iter().find(|call| self.is_open(tid, call)) {
                log::warn!("thread {tid} was in a function that the client called; unwound it");
                self.put_back(tid, &call.before);
                self.settle_fault(tid);
                let thread = Thread::Host(tid);
                let pending = self.stops.get(thread).map(|it| &it.reason);
                if matches!(pending, Some(Reason::Signal(it)) if it.is_fault()) {
                    self.stops.remove(thread);
                }
            }
            undo::erase(self.pid().0, Key::Call(tid.0));
        }
    }

    fn put_back(&mut self, tid: Tid, saved: &SavedRegisters) {
        let restored = self
            .tracee()
            .and_then(|tracee| Ok(tracee.restore_registers(tid, saved)?));
        restored.unwrap_or_else(|error| log::warn!("thread {tid} is not where it was: {error}"));
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.host().read(address, &mut bytes) == bytes.len()).then(|| u64::from_le_bytes(bytes))
    }
}
