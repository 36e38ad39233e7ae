//! A process's own memory, as the driver and the GPUs reach it.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use bytemuck::Pod;
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

/// A process's memory at its host addresses. It stays with the image, not with the pid.
#[derive(Debug)]
pub struct UserMemory {
    pid: Pid,
    file: File,
    /// Makes the waves' atomics atomic among themselves.
    pub(super) atomics: Mutex<()>,
}

impl UserMemory {
    /// Opens the memory of the process `pid`.
    pub fn open(pid: Pid) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{pid}/mem"))?;
        Ok(Self {
            pid,
            file,
            atomics: Mutex::default(),
        })
    }

    /// Whether the process has neither ended nor called `exec`. Only then does a read give 0.
    pub fn is_alive(&self) -> bool {
        !matches!(self.file.read_at(&mut [0], 0), Ok(0))
    }

    /// Reads bytes.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> nix::Result<()> {
        self.file
            .read_exact_at(bytes, address)
            .map_err(|_| Errno::EFAULT)
    }

    /// Writes bytes.
    pub fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<()> {
        self.file
            .write_all_at(bytes, address)
            .map_err(|_| Errno::EFAULT)
    }

    /// Reads as far as the process itself could, but not device memory. Gives the bytes read.
    pub(super) fn read_pages(&self, address: u64, bytes: &mut [u8]) -> usize {
        let remote = remote(address, bytes.len());
        match process_vm_readv(self.pid, &mut [IoSliceMut::new(bytes)], &remote) {
            // The main thread has ended, and the pid names nothing else.
            Err(Errno::ESRCH) => self.file.read_at(bytes, address).unwrap_or(0),
            result => result.unwrap_or(0),
        }
    }

    /// Writes as far as the process itself could, but not device memory. Gives the bytes written.
    pub(super) fn write_pages(&self, address: u64, bytes: &[u8]) -> usize {
        // Only a read is refused on device memory, and after an `exec` the pid is another image's.
        if self.read_pages(address, &mut [0]) == 0 || !self.is_alive() {
            return 0;
        }
        match process_vm_writev(
            self.pid,
            &[IoSlice::new(bytes)],
            &remote(address, bytes.len()),
        ) {
            Err(Errno::ESRCH) => self.file.write_at(bytes, address).unwrap_or(0),
            result => result.unwrap_or(0),
        }
    }

    /// Reads an array, unless it is longer than any that the driver takes.
    pub fn array<T: Pod>(&self, address: u64, length: u32) -> nix::Result<Vec<T>> {
        const MAX_LENGTH: u32 = 1 << 16;
        if length > MAX_LENGTH {
            return Err(Errno::ENOMEM);
        }
        let mut items = vec![T::zeroed(); length as usize];
        self.read(address, bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }
}

fn remote(address: u64, len: usize) -> [RemoteIoVec; 1] {
    let base = address as usize;
    [RemoteIoVec { base, len }]
}
