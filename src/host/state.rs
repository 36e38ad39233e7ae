//! What can be read of a stopped host process, whether it is alive or in a core file.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::procfs::{self, Auxv};
use super::{
    HostError, HostRegisters, Pid, Tid, Tracee, exports, failed_to, map_file, ptrace, registers,
};
use crate::linux::maps::{self, Map};
use crate::linux::root::{self, Located};

pub trait HostState {
    fn pid(&self) -> Pid;

    /// The live threads, the leader first.
    fn threads(&self) -> Vec<Tid>;

    fn has_thread(&self, tid: Tid) -> bool;

    fn thread_name(&self, tid: Tid) -> Option<String>;

    fn registers(&self, tid: Tid) -> Result<HostRegisters, HostError>;

    /// Like [`Self::registers`], but cheaper: the floating-point and vector registers may be zero.
    fn integer_registers(&self, tid: Tid) -> Result<HostRegisters, HostError>;

    /// Its XSAVE area, or its FXSAVE area where there is no other.
    fn xsave(&self, tid: Tid) -> Result<Vec<u8>, HostError>;

    /// For a thread that could not be stopped, where it sleeps in the kernel.
    fn stuck_in(&self, _: Tid) -> Option<String> {
        None
    }

    /// Reads as much as can be read, with no breakpoints in it, and returns how much that was.
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize;

    /// The `siginfo_t` of the signal that the thread is stopped at.
    fn siginfo(&self, tid: Tid) -> Result<Vec<u8>, HostError> {
        Err(HostError::NotStopped(tid))
    }

    fn auxv(&self) -> Result<Auxv, HostError>;

    fn executable(&self) -> Result<PathBuf, HostError>;

    fn mappings(&self) -> Result<Vec<Map>, HostError>;

    /// Finds a file by the process's own name for it.
    fn locate(&self, path: &Path) -> io::Result<Located> {
        Ok(path.to_owned().into())
    }

    /// The whole file that a mapping is of.
    fn mapped_file(&self, map: &Map) -> io::Result<Bytes> {
        map_file(&map.path)
    }
}

impl Tracee {
    fn is_stuck(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.is_stuck)
    }

    pub(super) fn general(&self, tid: Tid) -> Result<registers::General, HostError> {
        let sleeping = || self.is_stuck(tid).then(|| registers::read_sleeping(tid))?;
        (registers::read_general(tid).ok().or_else(sleeping)).ok_or(HostError::NotStopped(tid))
    }

    /// A thread to ask `/proc` about: once the leader has ended, its own entries are empty.
    pub(super) fn live_thread(&self) -> Tid {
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
        Ok(HostRegisters::decode(
            &self.general(tid)?,
            &self.xsave(tid)?,
        ))
    }

    fn integer_registers(&self, tid: Tid) -> Result<HostRegisters, HostError> {
        Ok(HostRegisters::decode(&self.general(tid)?, &[]))
    }

    fn xsave(&self, tid: Tid) -> Result<Vec<u8>, HostError> {
        match registers::read_float(tid) {
            Err(_) if self.is_stuck(tid) => Ok(Vec::new()),
            area => area.map_err(failed_to("read vector registers")),
        }
    }

    fn stuck_in(&self, tid: Tid) -> Option<String> {
        let general = self
            .is_stuck(tid)
            .then(|| registers::read_sleeping(tid))??;
        let call = match general[registers::slot::ORIG_RAX] as i64 {
            ..0 => "a page fault".into(),
            number => format!("system call {number}"),
        };
        let function = procfs::wait_channel(tid).map(|name| format!(", in {name}"));
        Some(call + &function.unwrap_or_default())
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

    fn locate(&self, path: &Path) -> io::Result<Located> {
        root::loaded_file(nix::unistd::Pid::from_raw(self.live_thread().0), path)
    }

    fn mapped_file(&self, map: &Map) -> io::Result<Bytes> {
        exports::mapped_file(self.live_thread(), map)
    }

    fn mappings(&self) -> Result<Vec<Map>, HostError> {
        maps::read(nix::unistd::Pid::from_raw(self.live_thread().0), "maps")
            .map_err(failed_to("read the memory map"))
    }
}

impl dyn HostState + '_ {
    /// Reads a whole value.
    pub fn read_pod<T: bytemuck::Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        (self.read(address, bytemuck::bytes_of_mut(&mut value)) == size_of::<T>()).then_some(value)
    }
}
