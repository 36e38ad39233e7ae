//! The system calls and raw memory that need `unsafe`.

#![allow(unsafe_code)]

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr::{NonNull, copy_nonoverlapping};
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

use crate::wire::{Reply, Request};

// SAFETY: both are `repr(C)` and hold only 64-bit integers.
unsafe impl bytemuck::Zeroable for Request {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Request {}
// SAFETY: as above.
unsafe impl bytemuck::NoUninit for Reply {}

/// Part of a file that another process maps too.
///
/// No reference into it is ever made. Aligned words are copied whole, because the host and
/// the waves synchronise through them.
#[derive(Debug)]
pub struct SharedMemory {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the mapping belongs to no thread, and is only copied from and to.
unsafe impl Send for SharedMemory {}
// SAFETY: as above. Racing copies give the torn data that they would on a GPU.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Maps `length` bytes of `file` from `offset`.
    pub fn map(file: &File, offset: u64, length: usize) -> nix::Result<Self> {
        let size = NonZeroUsize::new(length).ok_or(Errno::EINVAL)?;
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address that the kernel chooses.
        let start = unsafe {
            mmap(
                None,
                size,
                protection,
                MapFlags::MAP_SHARED,
                file,
                offset as i64,
            )
        }?;
        Ok(Self {
            start: start.cast(),
            length,
        })
    }

    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.length && length <= self.length - offset);
        self.start.as_ptr().wrapping_add(offset)
    }

    /// Copies out of the mapping.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let from = self.at(offset, bytes.len());
        // SAFETY: the range is inside the mapping, and the atomics are aligned.
        unsafe {
            match bytes.len() {
                4 if offset.is_multiple_of(4) => {
                    bytes.copy_from_slice(
                        &AtomicU32::from_ptr(from.cast()).load(Acquire).to_le_bytes(),
                    );
                }
                8 if offset.is_multiple_of(8) => {
                    bytes.copy_from_slice(
                        &AtomicU64::from_ptr(from.cast()).load(Acquire).to_le_bytes(),
                    );
                }
                length => copy_nonoverlapping(from, bytes.as_mut_ptr(), length),
            }
        }
    }

    /// Copies into the mapping.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let to = self.at(offset, bytes.len());
        // SAFETY: the range is inside the mapping, and the atomics are aligned.
        unsafe {
            match bytes.len() {
                4 if offset.is_multiple_of(4) => {
                    AtomicU32::from_ptr(to.cast())
                        .store(bytemuck::pod_read_unaligned(bytes), Release);
                }
                8 if offset.is_multiple_of(8) => {
                    AtomicU64::from_ptr(to.cast())
                        .store(bytemuck::pod_read_unaligned(bytes), Release);
                }
                length => copy_nonoverlapping(bytes.as_ptr(), to, length),
            }
        }
    }

    /// Atomically updates a value of 4 or 8 bytes and returns the old one, if it is aligned.
    pub fn update(&self, offset: usize, size: usize, update: &dyn Fn(u64) -> u64) -> Option<u64> {
        let at = self.at(offset, size);
        // SAFETY: the value is inside the mapping and aligned.
        unsafe {
            match size {
                4 if offset.is_multiple_of(4) => AtomicU32::from_ptr(at.cast())
                    .fetch_update(SeqCst, SeqCst, |old| Some(update(old.into()) as u32))
                    .ok()
                    .map(u64::from),
                8 if offset.is_multiple_of(8) => AtomicU64::from_ptr(at.cast())
                    .fetch_update(SeqCst, SeqCst, |old| Some(update(old)))
                    .ok(),
                _ => None,
            }
        }
    }

    /// Gives the pages back to the kernel. They read as zeros afterwards, in every process.
    pub fn discard(&self) {
        // SAFETY: the range is our own mapping, and nothing refers into it.
        let _ = unsafe { madvise(self.start.cast(), self.length, MmapAdvise::MADV_REMOVE) };
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the range is our own mapping, and nothing refers into it.
        let _ = unsafe { munmap(self.start.cast(), self.length) };
    }
}

/// Duplicates a descriptor of another process.
pub fn borrow_descriptor(pid: Pid, fd: u32) -> nix::Result<File> {
    // SAFETY: neither call takes a pointer, and each returns a new descriptor.
    unsafe {
        let process = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0))?;
        let process = OwnedFd::from_raw_fd(process as i32);
        let copy = libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0);
        Ok(File::from_raw_fd(Errno::result(copy)? as i32))
    }
}

/// Makes the command start with the signal mask `mask`, and die when wavesim does.
pub fn tie_to_parent(command: &mut Command, mask: SigSet) {
    // SAFETY: both calls are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
            Ok(mask.thread_set_mask()?)
        });
    }
}

/// Collects one child that has ended. nix's `waitpid` cannot report real-time signals.
pub fn reap() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to a local.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

/// Ends this process by a signal's default action, with no core file.
pub fn die_by(signal: i32) {
    let _ = nix::sys::prctl::set_dumpable(false);
    // SAFETY: the default action is no handler of ours.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    let _ = SigSet::empty().thread_set_mask();
}
