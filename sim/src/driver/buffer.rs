//! The memory behind allocations. Processes can share it, and it lasts while anything names it.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Zeroable;
use nix::sys::memfd::{MFdFlags, memfd_create};
use wavestub_kfd::{AllocFlags, gem};

use super::memory::{DOORBELL_BYTES, PAGE};
use crate::gpu::Backing;
use crate::node::Gpu;
use crate::sys::SharedMemory;
use crate::wire;

/// The name of each sparse file, as `/proc/PID/maps` shows it.
pub const FILE_NAME: &str = "wavesim-memory";
const FILE_BYTES: i64 = 1 << 60;

/// No offset is used twice on the node, so it names one buffer in every process, and a stale
/// mapping never shows another.
static NEXT_OFFSET: AtomicU64 = AtomicU64::new(wire::FIRST_OFFSET);

/// A sparse file for the buffers that one process makes.
pub fn sparse_file() -> nix::Result<Arc<File>> {
    let file = File::from(memfd_create(FILE_NAME, MFdFlags::MFD_CLOEXEC)?);
    nix::unistd::ftruncate(&file, FILE_BYTES)?;
    Ok(Arc::new(file))
}

/// Sets aside a range of offsets, with a gap so that the kernel merges no two mappings.
pub fn reserve(size: u64) -> u64 {
    NEXT_OFFSET.fetch_add((size + PAGE).next_multiple_of(DOORBELL_BYTES), Relaxed)
}

/// What the driver calls a buffer object.
#[derive(Debug)]
pub struct Buffer {
    /// The sparse file that holds it.
    pub file: Arc<File>,
    /// Its offset there, which is also its `mmap` offset.
    pub offset: u64,
    /// Its size.
    pub size: u64,
    /// Its kind.
    pub flags: AllocFlags,
    /// The device that it was made on.
    pub gpu: Arc<Gpu>,
    memory: Arc<SharedMemory>,
    metadata: Mutex<gem::Metadata>,
}

impl Buffer {
    /// A buffer of zeros in `file`.
    pub fn new(
        file: &Arc<File>,
        size: u64,
        flags: AllocFlags,
        gpu: &Arc<Gpu>,
    ) -> nix::Result<Self> {
        let offset = reserve(size);
        Ok(Self {
            memory: Arc::new(SharedMemory::map(file, offset, size as usize)?),
            file: file.clone(),
            offset,
            size,
            flags,
            gpu: gpu.clone(),
            metadata: Mutex::new(gem::Metadata::zeroed()),
        })
    }

    /// Its bytes.
    pub fn memory(&self) -> &Arc<SharedMemory> {
        &self.memory
    }

    /// Its bytes from `offset` on, for a page table.
    pub fn backing(&self, offset: u64) -> Backing {
        Backing::Shared(self.memory.clone(), offset)
    }

    /// What one user of the buffer tells the others.
    pub fn metadata(&self) -> MutexGuard<'_, gem::Metadata> {
        self.metadata.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.memory.discard();
    }
}
