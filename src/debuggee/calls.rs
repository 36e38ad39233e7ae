//! Host functions that a client calls, as in `print f()`.
//!
//! Only the client can end such a call: it keeps the thread's registers, and the function returns
//! to a breakpoint with nothing behind it. So a call that its client leaves open is unwound here.

use super::stops::Reported;
use super::{Error, Process, Reason, Thread};
use crate::host::{HostRegisters, Tid};

/// A thread whose registers the client has written.
pub(super) struct Call {
    before: HostRegisters,
    /// Set once the thread has been sent into a function.
    way_back: Option<WayBack>,
}

#[derive(Clone, Copy)]
struct WayBack {
    /// Where the return address is on the stack.
    slot: u64,
    address: u64,
}

impl Process {
    /// Writes a host thread's registers. A client that moves the pc, as it does to unwind a call
    /// that has crashed, has dealt with the thread's fault.
    pub fn set_registers(&mut self, tid: Tid, registers: &HostRegisters) -> Result<(), Error> {
        let before = self.host().registers(tid)?;
        self.tracee()?.set_registers(tid, registers)?;
        let reported = self.stops.reported(Thread::Host(tid));
        let is_at_fault = matches!(reported, Some(Reported::Signal(it)) if it.is_fault());
        if is_at_fault && before.core.rip != registers.core.rip {
            self.stops.settle(Thread::Host(tid));
        }
        let way_back = None;
        let call = self.calls.entry(tid).or_insert(Call { before, way_back });
        if registers.stack() >= call.before.stack() {
            call.way_back = None;
        }
        Ok(())
    }

    /// At a resume: keeps those writes that have set up a call.
    pub(super) fn recognise_calls(&mut self) {
        for (tid, mut call) in std::mem::take(&mut self.calls) {
            let runs = self.action(Thread::Host(tid)).is_some();
            call.way_back = call.way_back.or_else(|| {
                let now = self.host().integer_registers(tid).ok()?;
                let (slot, address) = (now.stack(), self.word(now.stack())?);
                let enters = slot < call.before.stack() && now.core.rip != call.before.core.rip;
                (enters && self.has_breakpoint(address)).then_some(WayBack { slot, address })
            });
            if (call.way_back.is_some() || !runs) && self.host().has_thread(tid) {
                self.calls.insert(tid, call);
            }
        }
    }

    /// Puts each thread that is in a call back where it was before.
    pub(super) fn unwind_calls(&mut self) {
        for (tid, Call { before, way_back }) in std::mem::take(&mut self.calls) {
            // The function may have left by `longjmp` or an exception.
            let is_open = way_back.is_some_and(|WayBack { slot, address }| {
                let now = self.host().integer_registers(tid);
                now.is_ok_and(|now| now.stack().saturating_sub(8) <= slot)
                    && self.word(slot) == Some(address)
            });
            if is_open && self.set_registers(tid, &before).is_ok() {
                log::warn!("thread {tid} was in a function that the client called; unwound it");
                let thread = Thread::Host(tid);
                let pending = self.stops.get(thread).map(|it| &it.reason);
                if matches!(pending, Some(Reason::Signal(it)) if it.is_fault()) {
                    self.stops.remove(thread);
                }
            }
        }
        self.calls.clear();
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.host().read(address, &mut bytes) == bytes.len()).then(|| u64::from_le_bytes(bytes))
    }
}
