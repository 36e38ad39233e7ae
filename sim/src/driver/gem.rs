//! The buffers that a process holds through a render node, and their mappings on that GPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::Pod;
use nix::errno::Errno;
use wavestub_kfd::gem::{
    Close, FdToHandle, HandleEntry, ListHandles, MapOnGpu, Mapping, Metadata, Mmap, Query,
};
use wavestub_kfd::{AllocFlags, Ioctl};

use super::Shared;
use super::buffer::Buffer;
use super::ioctl::{answer, is};
use super::memory::PAGE;
use super::process::{Device, Process};
use crate::gpu::{Region, UserMemory};
use crate::link::Call;
use crate::node::{Feature, Gpu};

/// A buffer with a handle.
pub struct Object {
    buffer: Arc<Buffer>,
    mappings: Vec<Mapping>,
}

/// The handles of one open render node.
pub type Handles = BTreeMap<u32, Object>;

impl Object {
    /// Whether `gpu` sees it only as a dma-buf of another device.
    fn is_foreign_to(&self, gpu: &Gpu) -> bool {
        self.buffer.gpu.package.index != gpu.package.index
    }

    fn domain(&self, gpu: &Gpu) -> u64 {
        let is_vram = self.buffer.flags.contains(AllocFlags::VRAM) && !gpu.package.is_apu;
        if is_vram && !self.is_foreign_to(gpu) {
            HandleEntry::VRAM
        } else {
            HandleEntry::GTT
        }
    }
}

/// Whether `request` is one that [`Process::serve_gem`] answers.
pub fn is_about_buffers(request: u32) -> bool {
    [
        Close::REQUEST,
        FdToHandle::REQUEST,
        Mmap::REQUEST,
        Metadata::REQUEST,
        MapOnGpu::REQUEST,
        Query::REQUEST,
        ListHandles::REQUEST,
    ]
    .into_iter()
    .any(|known| known as u8 == request as u8)
}

/// Writes `items` if the caller has room for all, and tells their number.
fn give<T: Pod>(user: &UserMemory, to: u64, room: &mut u32, items: &[T]) -> nix::Result<()> {
    if (std::mem::replace(room, items.len() as u32) as usize) < items.len() {
        return Ok(());
    }
    user.write(to, bytemuck::cast_slice(items))
}

impl Device {
    fn object(&mut self, handle: u32) -> nix::Result<&mut Object> {
        self.handles.get_mut(&handle).ok_or(Errno::ENOENT)
    }

    /// The handle of `buffer`. A new one is the lowest that is free.
    fn handle_for(&mut self, buffer: Arc<Buffer>) -> nix::Result<u32> {
        let known = (self.handles.iter()).find(|(_, it)| Arc::ptr_eq(&it.buffer, &buffer));
        if let Some((&handle, _)) = known {
            return Ok(handle);
        }
        let handle = (1..=u32::MAX)
            .find(|handle| !self.handles.contains_key(handle))
            .ok_or(Errno::ENOSPC)?;
        let mappings = Vec::new();
        self.handles.insert(handle, Object { buffer, mappings });
        Ok(handle)
    }

    fn close(&mut self, handle: u32) -> nix::Result<()> {
        for mapping in self.handles.remove(&handle).ok_or(Errno::EINVAL)?.mappings {
            self.vm.unmap(mapping.addr);
        }
        Ok(())
    }

    fn change_mapping(&mut self, change: &MapOnGpu) -> nix::Result<()> {
        let object = self.handles.get_mut(&change.handle).ok_or(Errno::ENOENT)?;
        let mapping = Mapping {
            addr: change.va_address,
            size: change.map_size,
            offset: change.offset_in_bo,
            flags: change.flags.into(),
        };
        let Mapping {
            addr, size, offset, ..
        } = mapping;
        match change.operation {
            MapOnGpu::MAP => {
                let fits = (offset.checked_add(size)).is_some_and(|end| end <= object.buffer.size);
                if !fits || size == 0 || !(addr | size | offset).is_multiple_of(PAGE) {
                    return Err(Errno::EINVAL);
                }
                self.vm.space.map(Region {
                    start: addr,
                    end: addr.checked_add(size).ok_or(Errno::EINVAL)?,
                    backing: object.buffer.backing(offset),
                    writable: change.flags & MapOnGpu::WRITABLE != 0,
                    executable: change.flags & MapOnGpu::EXECUTABLE != 0,
                    vram: false,
                })?;
                object.mappings.push(mapping);
            }
            MapOnGpu::UNMAP => {
                let at = object.mappings.iter().position(|it| it.addr == addr);
                object.mappings.remove(at.ok_or(Errno::ENOENT)?);
                self.vm.unmap(addr);
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    fn exchange_metadata(&mut self, request: &mut Metadata) -> nix::Result<()> {
        let Metadata { handle, op, .. } = *request;
        let mut kept = self.object(handle)?.buffer.metadata();
        match op {
            Metadata::GET => {
                *request = Metadata {
                    handle,
                    op,
                    ..*kept
                }
            }
            Metadata::SET if request.data_size_bytes as usize <= request.data.len() => {
                *kept = *request
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }

    fn entries(&self) -> Vec<HandleEntry> {
        let gpu = &self.vm.gpu;
        let entry = |(&gem_handle, object): (_, &Object)| HandleEntry {
            gem_handle,
            flags: HandleEntry::IMPORTED * u32::from(object.is_foreign_to(gpu)),
            size: object.buffer.size,
            preferred_domains: object.domain(gpu),
            ..HandleEntry::default()
        };
        self.handles.iter().map(entry).collect()
    }
}

impl Process {
    /// Answers a request on the render node at `position`, which this process opened. `user` is
    /// the caller's memory, who may be a debugger that has borrowed the file.
    pub(super) fn serve_gem(
        &mut self,
        shared: &Shared,
        position: usize,
        user: &Arc<UserMemory>,
        call: Call,
    ) {
        let (request, caller) = (call.request.operands[0] as u32, call.pid);
        let (device, gpu) = (&mut self.devices[position], &shared.node.gpus[position]);
        let tells_mappings = shared.node.has(Feature::GemMappings);
        if is::<FdToHandle>(request) {
            answer(call, user, |import: &mut FdToHandle| {
                let buffer = shared.exports.dma_buf(caller, import.fd)?;
                self.memory.allow_mmap(&buffer);
                import.handle = device.handle_for(buffer)?;
                Ok(())
            });
        } else if is::<Close>(request) {
            answer(call, user, |close: &mut Close| device.close(close.handle));
        } else if is::<MapOnGpu>(request) {
            answer(call, user, |change| device.change_mapping(change));
        } else if is::<Metadata>(request) {
            answer(call, user, |metadata| device.exchange_metadata(metadata));
        } else if is::<Mmap>(request) {
            answer(call, user, |mmap: &mut Mmap| {
                mmap.handle_or_offset = device.object(mmap.handle_or_offset as u32)?.buffer.offset;
                Ok(())
            });
        } else if is::<Query>(request) {
            answer(call, user, |query: &mut Query| {
                let object = device.object(query.handle)?;
                match query.op {
                    Query::CREATION => {
                        let words = [object.buffer.size, PAGE, object.domain(gpu), 0];
                        user.write(query.value, bytemuck::bytes_of(&words))
                    }
                    Query::MAPPINGS if tells_mappings => {
                        give(user, query.value, &mut query.num_entries, &object.mappings)
                    }
                    _ => Err(Errno::EINVAL),
                }
            });
        } else if is::<ListHandles>(request) && tells_mappings {
            answer(call, user, |list: &mut ListHandles| {
                give(user, list.entries, &mut list.num_entries, &device.entries())
            });
        } else {
            call.answer(Err(Errno::EINVAL));
        }
    }
}
