//! Runs a system call in a stopped tracee, for clients that allocate memory in it.

use std::io;

use super::ptrace::{self, Restart, Status};
use super::registers::{self, slot};
use super::{HostError, HostEvent, HostState, SavedRegisters, Signal, Tid, Tracee, failed_to};
use crate::linux::ProcessMemory;
use crate::linux::undo::{self, Bytes, Change, Key};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// The results of an interrupted call that the kernel will make again (`include/linux/errno.h`).
const RESTARTS: [i64; 4] = [-512, -513, -514, -516];

/// Whether the next instruction that a stopped thread runs is a system call.
pub(super) fn is_before_system_call(tid: Tid, memory: &ProcessMemory) -> bool {
    registers::read_general(tid).is_ok_and(|general| {
        let [number, result] = [slot::ORIG_RAX, slot::RAX].map(|slot| general[slot] as i64);
        // With this result it is still inside a call, as at the event of a fork.
        let is_inside = number >= 0 && result == -i64::from(libc::ENOSYS);
        let mut code = [0; 2];
        (number >= 0 && RESTARTS.contains(&result))
            || (!is_inside && memory.read(general[slot::RIP], &mut code).is_ok() && code == SYSCALL)
    })
}

impl Tracee {
    /// Maps `size` bytes of anonymous memory with the given `PROT_*` bits.
    pub fn map(&mut self, size: u64, protection: i32) -> Result<u64, HostError> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        self.system_call(
            libc::SYS_mmap,
            &[0, size, protection as u64, flags as u64, u64::MAX, 0],
        )
        .map_err(failed_to("map memory in the process"))
    }

    /// Undoes [`Self::map`].
    pub fn unmap(&mut self, address: u64, size: u64) -> Result<(), HostError> {
        let result = self.system_call(libc::SYS_munmap, &[address, size]);
        result
            .map(drop)
            .map_err(failed_to("unmap memory in the process"))
    }

    fn system_call(&mut self, number: i64, arguments: &[u64]) -> io::Result<u64> {
        let tid = self
            .idle_thread()
            .ok_or_else(|| io::Error::other("no thread is free to do it"))?;
        let before = SavedRegisters::read(tid)?;
        let saved = before.general;
        let pc = saved[slot::RIP];
        let mut code = [0; 2];
        self.memory.read(pc, &mut code).map_err(io::Error::other)?;
        // A call of the client's that is under way has its own entry, which goes further back.
        let is_outermost = !undo::keys(self.pid.0).contains(&Key::Call(tid.0));
        if is_outermost {
            undo::record(self.pid.0, before.change(tid));
        }
        undo::record(self.pid.0, Change::Patch(Bytes::new(pc, code, SYSCALL)));
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.record_traps(self.pid, tid, true);
        }
        self.memory.write(pc, &SYSCALL).map_err(io::Error::other)?;

        let mut general = saved;
        general[slot::RAX] = number as u64;
        // Or the kernel would first restart the call that the thread was stopped in.
        general[slot::ORIG_RAX] = u64::MAX;
        for (slot, value) in slot::ARGUMENTS.into_iter().zip(arguments) {
            general[slot] = *value;
        }
        let result = registers::write_general(tid, general).and_then(|()| self.step_call(tid));

        self.memory.write(pc, &code).map_err(io::Error::other)?;
        registers::write_general(tid, saved)?;
        undo::erase(self.pid.0, Key::Patch(pc));
        if is_outermost {
            undo::erase(self.pid.0, Key::Call(tid.0));
        }
        match result? as i64 {
            errno @ -4095..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
            value => Ok(value as u64),
        }
    }

    /// A stopped thread that is not inside a caught call, a clone or a fork, where a step would only finish that.
    fn idle_thread(&self) -> Option<Tid> {
        let spawns = [
            libc::SYS_clone,
            libc::SYS_clone3,
            libc::SYS_fork,
            libc::SYS_vfork,
        ];
        self.threads().into_iter().find(|tid| {
            !self.threads[tid].in_call
                && registers::read_general(*tid).is_ok_and(|general| {
                    let unfinished = general[slot::RAX] as i64 == -i64::from(libc::ENOSYS);
                    !(unfinished && spawns.contains(&(general[slot::ORIG_RAX] as i64)))
                })
        })
    }

    fn step_call(&mut self, tid: Tid) -> io::Result<u64> {
        loop {
            ptrace::restart(tid, Restart::Step, None)?;
            match ptrace::wait(tid, true)? {
                Some(Status::Signalled(Signal::TRAP)) => {
                    return Ok(registers::read_general(tid)?[slot::RAX]);
                }
                Some(Status::Signalled(signal)) => self.events.push(HostEvent::Signal(tid, signal)),
                Some(status @ (Status::Ended(_) | Status::Event(libc::PTRACE_EVENT_EXIT, _))) => {
                    self.absorb(tid, status);
                    return Err(io::Error::other("the process ended"));
                }
                Some(Status::Event(..) | Status::SystemCall) | None => {}
            }
        }
    }
}
