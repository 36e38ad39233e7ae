//! A process's allocations. All but the program's own memory lie in one sparse file.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use wavestub_kfd::{AllocFlags, AllocMemory, GpuId, MapMemory, UnmapMemory};

use super::ioctl::Pending;
use super::process::Process;
use crate::gpu::{Backing, Region};
use crate::link::Call;
use crate::node::{Gpu, Node};
use crate::sys::SharedMemory;
use crate::wire::{self, Reply};

/// The size of a page.
pub const PAGE: u64 = 4096;
/// The file's name, as `/proc/PID/maps` shows it.
pub const FILE_NAME: &str = "wavesim-memory";
/// The size of a process's doorbells on one device, and the alignment of their offset.
pub const DOORBELL_BYTES: u64 = 8192;
const FILE_BYTES: i64 = 1 << 60;
const MAX_ALLOCATION: u64 = 1 << 40;

/// One allocation.
#[derive(Debug)]
pub struct Allocation {
    /// Its GPU addresses and its memory.
    pub region: Region,
    /// Its kind.
    pub flags: AllocFlags,
    /// The device that it was made on.
    pub gpu: Arc<Gpu>,
    /// The positions of the GPUs that see it.
    mapped: Vec<usize>,
}

impl Allocation {
    fn size(&self) -> u64 {
        self.region.end - self.region.start
    }
}

/// A process's allocations.
pub struct Memory {
    file: File,
    /// Offsets are never reused, so a stale mapping never shows another allocation.
    next_offset: u64,
    /// By offset in the file, which is also the handle.
    allocations: BTreeMap<u64, Allocation>,
    /// The VRAM taken on each device.
    vram: BTreeMap<GpuId, u64>,
}

impl Memory {
    /// No allocations.
    pub fn new() -> nix::Result<Self> {
        let file = File::from(memfd_create(FILE_NAME, MFdFlags::MFD_CLOEXEC)?);
        nix::unistd::ftruncate(&file, FILE_BYTES)?;
        Ok(Self {
            file,
            next_offset: wire::FIRST_OFFSET,
            allocations: BTreeMap::new(),
            vram: BTreeMap::new(),
        })
    }

    /// Sets aside part of the file, with a gap so that the kernel merges no two mappings.
    pub fn reserve(&mut self, size: u64) -> u64 {
        let offset = self.next_offset;
        self.next_offset = (offset + size + PAGE).next_multiple_of(DOORBELL_BYTES);
        offset
    }

    /// The allocation that holds this offset of the file.
    pub fn at(&self, offset: u64) -> Option<&Allocation> {
        let (start, allocation) = self.allocations.range(..=offset).next_back()?;
        (offset - start < allocation.size()).then_some(allocation)
    }

    /// The VRAM of `gpu` that this process has not taken.
    pub fn free_vram(&self, gpu: &Gpu) -> u64 {
        gpu.vram_bytes() - self.vram.get(&gpu.id()).unwrap_or(&0)
    }

    /// Answers `ALLOC_MEMORY_OF_GPU`.
    pub fn allocate(&mut self, node: &Node, mut pending: Pending<AllocMemory>) {
        match self.add(node, &mut pending.argument) {
            Ok(true) if pending.write_back().is_ok() => {
                let AllocMemory {
                    va_addr: address,
                    size: length,
                    handle: offset,
                    ..
                } = pending.argument;
                let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
                pending.call.answer_with(
                    Reply {
                        result: 0,
                        address,
                        length,
                        offset,
                        protection,
                    },
                    &self.file,
                );
            }
            result => pending.finish(result.map(drop)),
        }
    }

    /// Adds an allocation, and says whether the file must replace the caller's own pages.
    ///
    /// The runtime's signals, queues and save areas are fresh anonymous memory with one address
    /// on both sides. Sharing those makes the waves' atomics real ones.
    fn add(&mut self, node: &Node, request: &mut AllocMemory) -> nix::Result<bool> {
        let gpu = &node.gpus[node.position(request.gpu_id).ok_or(Errno::EINVAL)?];
        let AllocMemory {
            va_addr: start,
            flags,
            mmap_offset: host,
            ..
        } = *request;
        let is_vram = flags.contains(AllocFlags::VRAM);
        if request.size
            > if is_vram {
                self.free_vram(gpu) & !(PAGE - 1)
            } else {
                MAX_ALLOCATION
            }
        {
            return Err(Errno::ENOMEM);
        }
        let size = request.size.next_multiple_of(PAGE);
        let end = start
            .checked_add(size)
            .filter(|end| *end > start)
            .ok_or(Errno::EINVAL)?;
        let is_user = flags.contains(AllocFlags::USERPTR);
        let offset = self.reserve(size);
        let backing = if is_user && host != start {
            host.checked_add(size).ok_or(Errno::EFAULT)?;
            Backing::User(host)
        } else {
            Backing::Shared(Arc::new(SharedMemory::map(
                &self.file,
                offset,
                size as usize,
            )?))
        };
        let (writable, executable) = (
            flags.contains(AllocFlags::WRITABLE),
            flags.contains(AllocFlags::EXECUTABLE),
        );
        let region = Region {
            start,
            end,
            backing,
            writable,
            executable,
            vram: is_vram,
        };
        self.allocations.insert(
            offset,
            Allocation {
                region,
                flags,
                gpu: gpu.clone(),
                mapped: Vec::new(),
            },
        );
        if is_vram {
            *self.vram.entry(gpu.id()).or_default() += size;
        }
        (request.handle, request.mmap_offset) = (offset, offset);
        Ok(is_user && host == start)
    }

    /// Answers an `mmap` of a device file.
    ///
    /// The mapping is write-only, which on x86-64 still lets the program read it. The kernel then
    /// refuses `process_vm_readv` and allows `/proc/PID/mem`, as it does for real device memory.
    pub fn mmap(&self, offset: u64, length: u64, call: Call) {
        if offset
            .checked_add(length)
            .is_none_or(|end| end > self.next_offset)
        {
            return call.answer(Err(Errno::EINVAL));
        }
        let protection = libc::PROT_WRITE as u64;
        call.answer_with(
            Reply {
                offset,
                length,
                protection,
                ..Reply::default()
            },
            &self.file,
        );
    }
}

impl Process {
    /// The positions of the GPUs in the caller's array.
    fn positions(&self, node: &Node, address: u64, count: u32) -> nix::Result<Vec<usize>> {
        let ids: Vec<GpuId> = self.user.array(address, count)?;
        ids.into_iter()
            .map(|id| node.position(id).ok_or(Errno::EINVAL))
            .collect()
    }

    /// Answers `MAP_MEMORY_TO_GPU`.
    pub(super) fn map(&mut self, node: &Node, request: &mut MapMemory) -> nix::Result<()> {
        let positions = self.positions(node, request.device_ids_array_ptr, request.n_devices)?;
        let allocation = self
            .memory
            .allocations
            .get_mut(&request.handle)
            .ok_or(Errno::ENOMEM)?;
        for position in positions {
            if !allocation.mapped.contains(&position) {
                self.devices[position]
                    .vm
                    .space
                    .map(allocation.region.clone())?;
                allocation.mapped.push(position);
            }
        }
        request.n_success = request.n_devices;
        Ok(())
    }

    /// Answers `UNMAP_MEMORY_FROM_GPU`.
    pub(super) fn unmap(&mut self, node: &Node, request: &mut UnmapMemory) -> nix::Result<()> {
        let positions = self.positions(node, request.device_ids_array_ptr, request.n_devices)?;
        self.hide(request.handle, |position| positions.contains(position))?;
        request.n_success = request.n_devices;
        Ok(())
    }

    fn hide(&mut self, handle: u64, from: impl Fn(&usize) -> bool) -> nix::Result<()> {
        let allocation = self
            .memory
            .allocations
            .get_mut(&handle)
            .ok_or(Errno::EINVAL)?;
        for position in allocation.mapped.extract_if(.., |position| from(position)) {
            let vm = &mut self.devices[position].vm;
            if vm.space.unmap(allocation.region.start) {
                vm.flush_code();
            }
        }
        Ok(())
    }

    /// Answers `FREE_MEMORY_OF_GPU`.
    pub(super) fn free(&mut self, handle: u64) -> nix::Result<()> {
        self.hide(handle, |_| true)?;
        let allocation = self
            .memory
            .allocations
            .remove(&handle)
            .ok_or(Errno::EINVAL)?;
        if allocation.flags.contains(AllocFlags::VRAM) {
            *self.memory.vram.entry(allocation.gpu.id()).or_default() -= allocation.size();
        }
        if let Backing::Shared(memory) = &allocation.region.backing {
            memory.discard();
        }
        Ok(())
    }
}
