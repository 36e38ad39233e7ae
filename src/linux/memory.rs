//! Another process's memory.
//!
//! `/proc/PID/mem` reaches everything, VRAM and read-only pages included, at one system call for
//! each range. `process_vm_readv` takes many ranges at once but reaches only ordinary memory.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use super::PAGE_BYTES;

/// The most ranges that Linux takes in one call.
const BATCH: usize = libc::UIO_MAXIOV as usize;

thread_local! {
    /// The pages that have been read, while that is traced.
    static TRACE: RefCell<Option<BTreeSet<u64>>> = const { RefCell::new(None) };
}

/// Does `work`, and gives the pages of other processes that it has read.
pub fn pages_read_by(work: impl FnOnce()) -> BTreeSet<u64> {
    TRACE.set(Some(BTreeSet::new()));
    work();
    TRACE.take().unwrap_or_default()
}

/// Counts memory as read, for [`pages_read_by`].
pub fn trace_read(address: u64, length: usize) {
    let pages = (address / PAGE_BYTES * PAGE_BYTES..address.saturating_add(length as u64))
        .step_by(PAGE_BYTES as usize);
    TRACE.with_borrow_mut(|trace| {
        trace
            .iter_mut()
            .for_each(|trace| trace.extend(pages.clone()))
    });
}

/// The memory of a traced process. It must be opened anew after an exec.
#[derive(Clone, Debug)]
pub struct ProcessMemory {
    pid: Pid,
    file: Arc<File>,
}

impl ProcessMemory {
    /// Opens the memory of `pid`.
    pub fn open(pid: Pid) -> io::Result<Self> {
        let thread = super::threads::live(pid).unwrap_or(pid);
        let file = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{thread}/mem"))?;
        Ok(Self {
            pid,
            file: Arc::new(file),
        })
    }

    /// The process.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Fills `buffer`.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        trace_read(address, buffer.len());
        self.file.read_exact_at(buffer, address)
    }

    /// Reads up to the first byte that cannot be read, and returns how many could.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            match self
                .file
                .read_at(&mut buffer[done..], address.saturating_add(done as u64))
            {
                Ok(count @ 1..) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => break,
            }
        }
        trace_read(address, done);
        done
    }

    /// Writes all of `bytes`, even to pages that the process may only read.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    /// Reads one block at each address. On failure, gives the address that could not be read.
    pub fn gather<const N: usize>(
        &self,
        addresses: &[u64],
        blocks: &mut [[u8; N]],
    ) -> Result<(), u64> {
        for (addresses, blocks) in addresses.chunks(BATCH).zip(blocks.chunks_mut(BATCH)) {
            let local = &mut [IoSliceMut::new(blocks.as_flattened_mut())];
            let done = process_vm_readv(self.pid, local, &ranges(addresses, N)).unwrap_or(0) / N;
            for (&address, block) in addresses.iter().zip(blocks).skip(done) {
                self.read(address, block).map_err(|_| address)?;
            }
        }
        Ok(())
    }

    /// Writes one block at each address. On failure, gives the address that could not be written.
    pub fn scatter<const N: usize>(
        &self,
        addresses: &[u64],
        blocks: &[[u8; N]],
    ) -> Result<(), u64> {
        for (addresses, blocks) in addresses.chunks(BATCH).zip(blocks.chunks(BATCH)) {
            let local = &[IoSlice::new(blocks.as_flattened())];
            let done = process_vm_writev(self.pid, local, &ranges(addresses, N)).unwrap_or(0) / N;
            for (&address, block) in addresses.iter().zip(blocks).skip(done) {
                self.write(address, block).map_err(|_| address)?;
            }
        }
        Ok(())
    }
}

fn ranges(addresses: &[u64], len: usize) -> Vec<RemoteIoVec> {
    addresses
        .iter()
        .map(|&address| RemoteIoVec {
            base: address as usize,
            len,
        })
        .collect()
}
