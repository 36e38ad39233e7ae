//! What can be read of a stopped host process, whether it is alive or in a core file.

use std::path::PathBuf;

use super::procfs::{self, Auxv};
use super::{HostError, HostRegisters, Pid, Tid, Tracee, failed_to, ptrace, registers};
use crate::linux::maps::{self, Map};

pub trait HostState {
    fn pid(&self) -> Pid;

    /// The live threads, the leader first.
    fn threads(&self) -> Vec<Tid>;

    fn has_thread(&self, tid: Tid) -> bool;

    fn thread_name(&self, tid: Tid) -> Option<String>;

    fn registers(&self, tid: Tid) -> Result<HostRegisters, HostError>;

    /// Like [`Self::registers`], but cheaper: the floating-point and vector registers may be zero.
    fn integer_registers(&self, tid: Tid) -> Result<HostRegisters, HostError>;

    /// Reads as much as can be read, with no breakpoints in it, and returns how much that was.
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize;

    /// The `siginfo_t` of the signal that the thread is stopped at.
    fn siginfo(&self, tid: Tid) -> Result<Vec<u8>, HostError> {
        Err(HostError::NotStopped(tid))
    }

    fn auxv(&self) -> Result<Auxv, HostError>;

    fn executable(&self) -> Result<PathBuf, HostError>;

    fn mappings(&self) -> Result<Vec<Map>, HostError>;
}

impl Tracee {
    /// A thread to ask `/proc` about: once the leader has ended, its own entries are empty.
    fn live_thread(&self) -> Tid {
        self.threads().first().copied().unwrap_or(self.pid.leader())
    }
}

impl HostState for Tracee {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn threads(&self) -> Vec<Tid> {
        let live = self.threads.iter().filter(|(_, thread)| !thread.exiting);
        let mut threads: Vec<Tid> = live.map(|(tid, _)| *tid).collect();
        threads.sort_by_key(|tid| *tid != self.pid.leader());
        threads
    }

    fn has_thread(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| !thread.exiting)
    }

    fn thread_name(&self, tid: Tid) -> Option<String> {
        procfs::thread_name(self.pid, tid)
    }

    fn registers(&self, tid: Tid) -> Result<HostRegisters, HostError> {
        let general = registers::read_general(tid).map_err(|_| HostError::NotStopped(tid))?;
        let float = registers::read_float(tid).map_err(failed_to("read vector registers"))?;
        Ok(HostRegisters::decode(&general, &float))
    }

    fn integer_registers(&self, tid: Tid) -> Result<HostRegisters, HostError> {
        let general = registers::read_general(tid).map_err(|_| HostError::NotStopped(tid))?;
        Ok(HostRegisters::decode(&general, &[]))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let length = self.memory.read_some(address, bytes);
        self.breakpoints.mask(address, &mut bytes[..length]);
        length
    }

    fn siginfo(&self, tid: Tid) -> Result<Vec<u8>, HostError> {
        ptrace::siginfo(tid)
            .map(Vec::from)
            .map_err(|_| HostError::NotStopped(tid))
    }

    fn auxv(&self) -> Result<Auxv, HostError> {
        Auxv::of(self.live_thread()).map_err(failed_to("read the auxiliary vector"))
    }

    fn executable(&self) -> Result<PathBuf, HostError> {
        procfs::executable(self.live_thread()).map_err(failed_to("find the program's file"))
    }

    fn mappings(&self) -> Result<Vec<Map>, HostError> {
        maps::read(nix::unistd::Pid::from_raw(self.live_thread().0), "maps")
            .map_err(failed_to("read the memory map"))
    }
}
