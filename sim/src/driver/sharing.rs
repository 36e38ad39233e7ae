//! Buffers that pass between processes or devices: as dma-bufs, or by names for IPC.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Pid;
use wavestub_kfd::{
    AllocFlags, ExportDmaBuf, ExportIpcHandle, GetDmaBufInfo, ImportDmaBuf, ImportIpcHandle,
};

use super::Shared;
use super::buffer::Buffer;
use super::ioctl::Pending;
use super::process::Process;
use crate::wire::Reply;

/// A dma-buf is an empty file of its buffer's size, which stands for the buffer.
///
/// The programs' descriptors hold a lock on it, so the lock comes free when the last is closed.
struct DmaBuf {
    buffer: Arc<Buffer>,
    file: File,
}

impl DmaBuf {
    /// A dma-buf, and the descriptor for the program. That cannot be mapped.
    fn new(buffer: Arc<Buffer>) -> io::Result<(Self, File)> {
        let file = File::from(memfd_create("dmabuf", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(buffer.size)?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let given = File::options().write(true).open(path)?;
        given.lock()?;
        Ok((Self { buffer, file }, given))
    }
}

/// What the node's processes have exported.
#[derive(Default)]
pub struct Exports {
    /// By device and inode.
    dma_bufs: HashMap<[u64; 2], DmaBuf>,
    /// By name, with the exporter's flags.
    named: HashMap<[u32; 4], (Weak<Buffer>, u32)>,
}

impl Exports {
    /// Forgets the dma-bufs that every process has closed, and the names of freed buffers.
    pub fn prune(&mut self) {
        self.dma_bufs.retain(|_, it| it.file.try_lock().is_err());
        self.named
            .retain(|_, (buffer, _)| buffer.strong_count() > 0);
    }

    fn add_dma_buf(&mut self, buffer: Arc<Buffer>) -> io::Result<File> {
        self.prune();
        let (dma_buf, given) = DmaBuf::new(buffer)?;
        let status = given.metadata()?;
        self.dma_bufs.insert([status.dev(), status.ino()], dma_buf);
        Ok(given)
    }

    /// The buffer that a descriptor of the process `pid` stands for.
    pub fn dma_buf(&self, pid: Pid, fd: u32) -> nix::Result<Arc<Buffer>> {
        let status = fs::metadata(format!("/proc/{pid}/fd/{fd}")).map_err(|_| Errno::EBADF)?;
        let found = self.dma_bufs.get(&[status.dev(), status.ino()]);
        Ok(found.ok_or(Errno::EINVAL)?.buffer.clone())
    }
}

impl Process {
    /// Answers `EXPORT_DMABUF`.
    pub(super) fn export_dma_buf(&self, exports: &mut Exports, pending: Pending<ExportDmaBuf>) {
        let given = (self.memory.exportable(pending.argument.handle))
            .and_then(|buffer| exports.add_dma_buf(buffer).map_err(|_| Errno::EMFILE));
        match given {
            Ok(file) => {
                let field = offset_of!(ExportDmaBuf, dmabuf_fd) as u64;
                let reply = Reply {
                    address: pending.call.request.operands[1] + field,
                    ..Reply::default()
                };
                pending.finish_with_file(reply, &file);
            }
            Err(error) => pending.finish(Err(error)),
        }
    }

    /// Answers `GET_DMABUF_INFO`.
    pub(super) fn describe_dma_buf(
        &self,
        exports: &Exports,
        info: &mut GetDmaBufInfo,
    ) -> nix::Result<()> {
        let buffer = exports.dma_buf(self.pid, info.dmabuf_fd)?;
        let metadata = buffer.metadata();
        let room = std::mem::replace(&mut info.metadata_size, metadata.data_size_bytes);
        if room < info.metadata_size {
            return Err(Errno::EINVAL);
        }
        (info.size, info.gpu_id) = (buffer.size, buffer.gpu.id());
        info.flags = buffer.flags & (AllocFlags::VRAM | AllocFlags::GTT | AllocFlags::PUBLIC);
        match info.metadata_ptr {
            0 => Ok(()),
            to => (self.user).write(to, &metadata.data[..info.metadata_size as usize]),
        }
    }

    /// Answers `IMPORT_DMABUF`.
    pub(super) fn import_dma_buf(
        &mut self,
        shared: &Shared,
        import: &mut ImportDmaBuf,
    ) -> nix::Result<()> {
        shared.node.position(import.gpu_id).ok_or(Errno::EINVAL)?;
        let buffer = shared.exports.dma_buf(self.pid, import.dmabuf_fd)?;
        import.handle = self.memory.import(buffer, import.va_addr)?;
        Ok(())
    }

    /// Answers `IPC_EXPORT_HANDLE`. A buffer always gets the same name.
    pub(super) fn export_by_name(
        &self,
        exports: &mut Exports,
        export: &mut ExportIpcHandle,
    ) -> nix::Result<()> {
        let buffer = self.memory.exportable(export.handle)?;
        export.share_handle = bytemuck::cast([buffer.offset, buffer.size]);
        let entry = (Arc::downgrade(&buffer), export.flags);
        exports.named.insert(export.share_handle, entry);
        Ok(())
    }

    /// Answers `IPC_IMPORT_HANDLE`.
    pub(super) fn import_by_name(
        &mut self,
        shared: &Shared,
        import: &mut ImportIpcHandle,
    ) -> nix::Result<()> {
        shared.node.position(import.gpu_id).ok_or(Errno::EINVAL)?;
        let (buffer, flags) = (shared.exports.named.get(&import.share_handle))
            .and_then(|(buffer, flags)| Some((buffer.upgrade()?, *flags)))
            .ok_or(Errno::EINVAL)?;
        (import.mmap_offset, import.flags) = (buffer.offset, flags);
        import.handle = self.memory.import(buffer, import.va_addr)?;
        Ok(())
    }
}
