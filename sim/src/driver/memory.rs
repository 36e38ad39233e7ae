//! A process's allocations: its buffers, those that it has imported, and its pinned pages.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use wavestub_kfd::{AllocFlags, AllocMemory, GpuId, MapMemory, UnmapMemory};

use super::buffer::{self, Buffer};
use super::ioctl::Pending;
use super::process::Process;
use crate::gpu::{Backing, Region};
use crate::link::Call;
use crate::node::{Gpu, Node};
use crate::wire::Reply;

/// The size of a page.
pub const PAGE: u64 = 4096;
/// The size of a process's doorbells on one device, and the alignment of their offset.
pub const DOORBELL_BYTES: u64 = 8192;
const MAX_ALLOCATION: u64 = 1 << 40;

/// One allocation.
#[derive(Debug)]
struct Allocation {
    /// Its GPU addresses and its memory. One that starts at 0 has no address.
    region: Region,
    /// Its memory, unless that is the program's own.
    buffer: Option<Arc<Buffer>>,
    /// The device whose VRAM it takes from this process's share.
    charged_to: Option<GpuId>,
    /// The positions of the GPUs that see it.
    mapped: Vec<usize>,
}

/// A process's allocations.
pub struct Memory {
    file: Arc<File>,
    allocations: BTreeMap<u64, Allocation>,
    /// The buffers that the process may `mmap`, by their offsets.
    mappable: BTreeMap<u64, Weak<Buffer>>,
    /// The VRAM taken on each device.
    vram: BTreeMap<GpuId, u64>,
}

/// The reply by which `buffer` replaces the caller's own pages at `address`.
pub fn replacement(buffer: &Buffer, address: u64) -> Reply {
    Reply {
        result: 0,
        address,
        length: buffer.size,
        offset: buffer.offset,
        protection: (libc::PROT_READ | libc::PROT_WRITE) as u64,
    }
}

impl Memory {
    /// No allocations.
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            file: buffer::sparse_file()?,
            allocations: BTreeMap::new(),
            mappable: BTreeMap::new(),
            vram: BTreeMap::new(),
        })
    }

    /// Makes a buffer of zeros.
    pub fn new_buffer(
        &mut self,
        size: u64,
        flags: AllocFlags,
        gpu: &Arc<Gpu>,
    ) -> nix::Result<Arc<Buffer>> {
        let buffer = Arc::new(Buffer::new(&self.file, size, flags, gpu)?);
        self.allow_mmap(&buffer);
        Ok(buffer)
    }

    /// Lets the process `mmap` a buffer.
    pub fn allow_mmap(&mut self, buffer: &Arc<Buffer>) {
        if self.mappable.len().is_power_of_two() {
            self.mappable.retain(|_, it| it.strong_count() > 0);
        }
        self.mappable.insert(buffer.offset, Arc::downgrade(buffer));
    }

    /// The buffer that holds this `mmap` offset.
    pub fn at(&self, offset: u64) -> Option<Arc<Buffer>> {
        let buffer = self.mappable.range(..=offset).next_back()?.1.upgrade()?;
        (offset - buffer.offset < buffer.size).then_some(buffer)
    }

    /// The buffer of an allocation.
    pub fn buffer(&self, handle: u64) -> nix::Result<&Arc<Buffer>> {
        let allocation = self.allocations.get(&handle).ok_or(Errno::EINVAL)?;
        allocation.buffer.as_ref().ok_or(Errno::EPERM)
    }

    /// The buffer of an allocation, if others may have it too.
    pub fn exportable(&self, handle: u64) -> nix::Result<Arc<Buffer>> {
        let buffer = self.buffer(handle)?;
        let is_drivers = buffer.flags.intersects(AllocFlags::VRAM | AllocFlags::GTT);
        is_drivers.then(|| buffer.clone()).ok_or(Errno::EPERM)
    }

    /// The VRAM of `gpu` that this process has not taken.
    pub fn free_vram(&self, gpu: &Gpu) -> u64 {
        gpu.vram_bytes() - self.vram.get(&gpu.id()).unwrap_or(&0)
    }

    fn insert(
        &mut self,
        region: Region,
        buffer: Option<Arc<Buffer>>,
        charged_to: Option<GpuId>,
    ) -> u64 {
        if let Some(gpu) = charged_to {
            *self.vram.entry(gpu).or_default() += region.end - region.start;
        }
        let handle = buffer::reserve(0);
        let allocation = Allocation {
            region,
            buffer,
            charged_to,
            mapped: Vec::new(),
        };
        self.allocations.insert(handle, allocation);
        handle
    }

    /// Makes an allocation at `start` of a buffer that exists, and gives its handle.
    pub fn import(&mut self, buffer: Arc<Buffer>, start: u64) -> nix::Result<u64> {
        let region = Region {
            start,
            end: start.checked_add(buffer.size).ok_or(Errno::EINVAL)?,
            backing: buffer.backing(0),
            writable: true,
            executable: true,
            vram: false,
        };
        self.allow_mmap(&buffer);
        Ok(self.insert(region, Some(buffer), None))
    }

    /// Answers `ALLOC_MEMORY_OF_GPU`.
    ///
    /// The runtime's signals and queues are fresh anonymous memory with one address on both sides.
    /// A buffer replaces those pages, which makes the waves' atomics real ones.
    pub fn allocate(&mut self, node: &Node, mut pending: Pending<AllocMemory>) {
        match self.add(node, &mut pending.argument) {
            Ok(Some(buffer)) if buffer.flags.contains(AllocFlags::USERPTR) => {
                let reply = replacement(&buffer, pending.argument.va_addr);
                pending.finish_with_file(reply, &buffer.file);
            }
            result => pending.finish(result.map(drop)),
        }
    }

    /// Adds an allocation, and gives its buffer.
    fn add(&mut self, node: &Node, request: &mut AllocMemory) -> nix::Result<Option<Arc<Buffer>>> {
        let gpu = &node.gpus[node.position(request.gpu_id).ok_or(Errno::EINVAL)?];
        let AllocMemory {
            va_addr: start,
            flags,
            mmap_offset: host,
            ..
        } = *request;
        let is_vram = flags.contains(AllocFlags::VRAM);
        let room = if is_vram {
            self.free_vram(gpu) & !(PAGE - 1)
        } else {
            MAX_ALLOCATION
        };
        if request.size > room {
            return Err(Errno::ENOMEM);
        }
        let size = request.size.next_multiple_of(PAGE);
        let end = start
            .checked_add(size)
            .filter(|end| *end > start)
            .ok_or(Errno::EINVAL)?;
        let buffer = if flags.contains(AllocFlags::USERPTR) && host != start {
            host.checked_add(size).ok_or(Errno::EFAULT)?;
            None
        } else {
            Some(self.new_buffer(size, flags, gpu)?)
        };
        let region = Region {
            start,
            end,
            backing: (buffer.as_ref()).map_or(Backing::User(host), |buffer| buffer.backing(0)),
            writable: flags.contains(AllocFlags::WRITABLE),
            executable: flags.contains(AllocFlags::EXECUTABLE),
            vram: is_vram,
        };
        request.handle = self.insert(region, buffer.clone(), is_vram.then(|| gpu.id()));
        request.mmap_offset = buffer.as_ref().map_or(0, |buffer| buffer.offset);
        Ok(buffer)
    }
}

impl Process {
    /// Answers an `mmap` of a device file that this process opened.
    ///
    /// The mapping is write-only, which on x86-64 still lets the program read it. The kernel then
    /// refuses `process_vm_readv` and allows `/proc/PID/mem`, as it does for real device memory.
    pub(super) fn mmap(&self, offset: u64, length: u64, call: Call) {
        let buffer = self.memory.at(offset);
        let (file, room) = match &buffer {
            Some(buffer) => (&buffer.file, buffer.size - (offset - buffer.offset)),
            None if self.devices.iter().any(|it| it.doorbells == offset) => {
                (&self.memory.file, DOORBELL_BYTES)
            }
            None => return call.answer(Err(Errno::EINVAL)),
        };
        if length > room {
            return call.answer(Err(Errno::EINVAL));
        }
        let reply = Reply {
            offset,
            length,
            protection: libc::PROT_WRITE as u64,
            ..Reply::default()
        };
        call.answer_with(reply, file);
    }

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
        let range = allocation.region.start..allocation.region.end;
        if range.start == 0 {
            return Err(Errno::EINVAL);
        }
        for position in positions {
            if !allocation.mapped.contains(&position) {
                self.devices[position]
                    .vm
                    .space
                    .map(allocation.region.clone())?;
                allocation.mapped.push(position);
            }
        }
        // The runtime got these addresses from `mmap`, so whatever lay there has been unmapped.
        self.forget_svm(range);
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
            self.devices[position].vm.unmap(allocation.region.start);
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
        if let Some(gpu) = allocation.charged_to {
            let Region { start, end, .. } = allocation.region;
            *self.memory.vram.entry(gpu).or_default() -= end - start;
        }
        Ok(())
    }
}
