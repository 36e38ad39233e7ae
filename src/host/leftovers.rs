//! Host threads that a tracer has left behind by its death.

use super::debug_registers::DebugRegisters;
use super::registers::{self, slot};
use super::{Exit, HostEvent, Pid, SavedRegisters, Signal, Tid, Tracee, procfs, ptrace};
use crate::linux::undo::Change;

/// Whether some thread would trap, or go astray, even with every breakpoint gone.
fn has_changed_threads(changes: &[Change]) -> bool {
    (changes.iter()).any(|change| matches!(change, Change::Traps(_) | Change::Call { .. }))
}

/// If threads have to be mended, has them stay stopped when the dying tracer lets go of them.
pub fn hold_changed_threads(pid: Pid, changes: &[Change]) {
    if has_changed_threads(changes) {
        // Each gets its own, or those that find no signal would run until one has taken it.
        for tid in procfs::threads(pid) {
            ptrace::signal_thread(tid, Signal(libc::SIGSTOP));
        }
    }
}

impl Tracee {
    /// Takes those changes back, up to the detach, and ends [`hold_changed_threads`]. Returns the
    /// process's end, if that has come meanwhile.
    pub fn undo(&mut self, changes: &[Change]) -> Option<Exit> {
        let mut exit = None;
        for event in std::mem::take(&mut self.events) {
            match event {
                HostEvent::Exited(end) => exit = Some(end),
                HostEvent::Signal(_, Signal(libc::SIGSTOP)) if has_changed_threads(changes) => {}
                HostEvent::Signal(tid, Signal::TRAP)
                    if takes_back_trap(tid, changes) == Some(true) => {}
                event => self.events.push(event),
            }
        }
        for change in changes {
            match change {
                Change::Traps(tid) => {
                    ptrace::unless_killed(DebugRegisters::default().apply(Tid(*tid)))
                }
                Change::Call {
                    tid,
                    general,
                    xsave,
                } => {
                    if let Ok(general) = general[..].try_into() {
                        let saved = SavedRegisters {
                            general,
                            xsave: xsave.clone(),
                        };
                        ptrace::unless_killed(saved.write(Tid(*tid)));
                    }
                }
                _ => {}
            }
        }
        if has_changed_threads(changes) && exit.is_none() {
            Signal(libc::SIGCONT).send_to(self.pid);
        }
        exit
    }
}

/// Whether a thread's SIGTRAP was the tracer's doing. At a breakpoint, moves the thread back.
fn takes_back_trap(tid: Tid, changes: &[Change]) -> Option<bool> {
    let code = ptrace::signal_origin(tid)?.code;
    if code != libc::SI_KERNEL {
        return Some(code > 0);
    }
    let mut general = registers::read_general(tid).ok()?;
    general[slot::RIP] = general[slot::RIP].wrapping_sub(1);
    let is_it =
        |change: &Change| matches!(change, Change::Trap(bytes) if bytes.at == general[slot::RIP]);
    Some(changes.iter().any(is_it) && registers::write_general(tid, general).is_ok())
}
