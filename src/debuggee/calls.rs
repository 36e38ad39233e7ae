//! Host functions that a client calls, as in `print f()`.
//!
//! Only the client can end such a call: it keeps the thread's registers, and the function returns
//! to a breakpoint with nothing behind it. So a call that its client leaves open is unwound here.

use std::collections::BTreeMap;

use super::sites::{Owner, Sites};
use crate::host::{
    Avx512Register, HostError, HostRegisters, HostState, SavedRegisters, Tid, Tracee,
};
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

impl Calls {
    /// Writes a thread's registers for the client. Returns whether that moves its pc.
    pub fn set_registers(
        &mut self,
        tracee: &mut Tracee,
        tid: Tid,
        registers: &HostRegisters,
    ) -> Result<bool, HostError> {
        let before = tracee.save_registers(tid)?;
        let moves = before.pc() != registers.core.rip;
        let calls = self.0.entry(tid).or_default();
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
            if calls.is_empty() {
                undo::record(tracee.pid().0, before.change(tid));
            }
            calls.push(Call {
                before,
                stage: Stage::Writing,
            });
        }
        tracee.set_registers(tid, registers, others.as_ref())?;
        Ok(moves)
    }

    /// Notes a value that the client has written, which a call that follows must bring back.
    pub fn note_avx512(&mut self, tid: Tid, register: Avx512Register, value: &[u8]) {
        let last = self.0.get_mut(&tid).and_then(|calls| calls.last_mut());
        if let Some(call) = last.filter(|call| call.stage == Stage::Writing) {
            call.before.set_avx512(register, value);
        }
    }

    /// At a resume: keeps those writes that have set up a call.
    pub fn recognise(
        &mut self,
        host: &dyn HostState,
        sites: &Sites,
        is_resumed: impl Fn(Tid) -> bool,
    ) {
        self.0.retain(|&tid, calls| {
            if is_resumed(tid) {
                let last = calls.pop_if(|call| call.stage == Stage::Writing);
                calls.retain(|call| call.is_open(host, tid));
                calls.extend(last.and_then(|call| call.entered(host, sites, tid)));
            }
            let has_calls = !calls.is_empty() && host.has_thread(tid);
            if !has_calls {
                undo::erase(host.pid().0, Key::Call(tid.0));
            }
            has_calls
        });
    }

    /// For when the daemon ends between two packets: the writes may be half of a call's.
    pub fn take_back_writes(&mut self, tracee: &mut Tracee) {
        for (tid, calls) in &mut self.0 {
            if let Some(call) = calls.pop_if(|call| call.stage == Stage::Writing) {
                call.put_back(tracee, *tid);
            }
        }
    }

    /// Puts each thread that is in a call, or is being sent into one, back where it was before.
    /// Returns those that were in one.
    pub fn unwind(&mut self, tracee: &mut Tracee) -> Vec<Tid> {
        let mut unwound = Vec::new();
        for (tid, mut calls) in std::mem::take(&mut self.0) {
            let is_call = match &calls[..] {
                [only] => (tracee.integer_registers(tid))
                    .is_ok_and(|now| now.stack() < only.before.stack()),
                _ => true,
            };
            if let Some(call) = calls.pop_if(|call| is_call && call.stage == Stage::Writing) {
                call.put_back(tracee, tid);
            }
            if let Some(call) = calls.iter().find(|call| call.is_open(tracee, tid)) {
                log::warn!("thread {tid} was in a function that the client called; unwound it");
                call.put_back(tracee, tid);
                unwound.push(tid);
            }
            undo::erase(tracee.pid().0, Key::Call(tid.0));
        }
        unwound
    }
}

impl Call {
    /// Its next stage, if the thread's registers have been set up for a call.
    fn entered(self, host: &dyn HostState, sites: &Sites, tid: Tid) -> Option<Self> {
        let now = host.integer_registers(tid).ok()?;
        let (slot, address) = (now.stack(), word(host, now.stack())?);
        let enters = slot < self.before.stack() && now.core.rip != self.before.pc();
        let stage = Stage::Entered { slot, address };
        (enters && sites.has(address, Owner::Client)).then_some(Self { stage, ..self })
    }

    /// Whether the thread is still in it. It may have left by `longjmp` or an exception.
    fn is_open(&self, host: &dyn HostState, tid: Tid) -> bool {
        let Stage::Entered { slot, address } = self.stage else {
            return false;
        };
        let now = host.integer_registers(tid);
        now.is_ok_and(|now| now.stack().saturating_sub(8) <= slot)
            && word(host, slot) == Some(address)
    }

    fn put_back(&self, tracee: &mut Tracee, tid: Tid) {
        if let Err(error) = tracee.restore_registers(tid, &self.before) {
            log::warn!("thread {tid} is not where it was: {error}");
        }
    }
}

fn word(host: &dyn HostState, address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    (host.read(address, &mut bytes) == bytes.len()).then(|| u64::from_le_bytes(bytes))
}
