//! Breakpoints that threads keep passing, moved into free debug registers.
//!
//! Passing an `int3` takes a step, with every other thread stopped. Passing a debug register takes
//! only the resume flag. The move lasts until the next halt, so watchpoints find every register
//! free.

use super::registers::{self, General, slot};
use super::{Tid, Tracee, ptrace};

/// A breakpoint moves at every so many steps over one, since moving costs more than a step.
const STEPS_BEFORE_MOVING: u32 = 4;
/// RF in `eflags`: the next instruction meets no breakpoint of a debug register.
const RESUME_FLAG: u64 = 1 << 16;

impl Tracee {
    /// Counts a step over a breakpoint, for which all threads have been stopped. Returns whether
    /// the breakpoint has moved, so that no step is needed.
    pub(super) fn move_to_debug_register(&mut self, address: u64) -> bool {
        self.steps_over = (self.steps_over + 1) % STEPS_BEFORE_MOVING;
        // A vfork child in the same memory relies on the `int3`.
        if self.steps_over != 0
            || self.breakpoints.is_shared()
            || !self.breakpoints.contains(address)
        {
            return false;
        }
        let Some(wanted) = self.watches.with_breakpoint(address) else {
            return false;
        };
        for (&tid, thread) in self.threads.iter_mut().filter(|(_, it)| !it.exiting) {
            if thread.running {
                return false;
            }
            // After a failure this differs from the process's, which the next resume loads again.
            thread.record_traps(self.pid, tid, true);
            thread.watches = wanted.clone();
            if wanted.apply(tid).is_err() || !wanted.is_loaded(tid) {
                return false;
            }
        }
        self.watches = wanted;
        self.breakpoints.lift(&self.memory, address);
        true
    }

    /// Makes every breakpoint an `int3` again. All threads must be stopped.
    pub(super) fn move_back_to_memory(&mut self) {
        self.steps_over = 0;
        for address in self.watches.take_breakpoints() {
            self.breakpoints.replant(&self.memory, address);
        }
    }
}

/// Lets a thread that stands at a moved breakpoint run the instruction there.
pub(super) fn let_through(tid: Tid, mut general: General) {
    // The kernel sets the flag at a hit. It is clear in a thread that had met the `int3`.
    if general[slot::EFLAGS] & RESUME_FLAG == 0 {
        general[slot::EFLAGS] |= RESUME_FLAG;
        ptrace::unless_killed(registers::write_general(tid, general));
    }
}
