//! `vFile`: lets the client read the node's files, so that it needs no copy of the libraries.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use gdbstub::target::ext::host_io::{
    FsKind, HostIo, HostIoClose, HostIoCloseOps, HostIoErrno, HostIoError, HostIoFstat,
    HostIoFstatOps, HostIoOpen, HostIoOpenFlags, HostIoOpenMode, HostIoOpenOps, HostIoPread,
    HostIoPreadOps, HostIoReadlink, HostIoReadlinkOps, HostIoResult, HostIoSetfs, HostIoSetfsOps,
    HostIoStat,
};

use super::inspect::{Inspector, copy_part};

/// The most files that a client may have open: gdb keeps one for each library.
const MOST_OPEN: u32 = 4096;

enum Open {
    Real(File),
    Served(Vec<u8>),
}

/// The client's open files, by descriptor.
#[derive(Default)]
pub(super) struct Files(BTreeMap<u32, Open>);

impl Files {
    fn get(&self, descriptor: u32) -> Result<&Open, HostIoError<Infallible>> {
        self.0
            .get(&descriptor)
            .ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIo for Inspector<'_, '_> {
    fn support_open(&mut self) -> Option<HostIoOpenOps<'_, Self>> {
        Some(self)
    }

    fn support_close(&mut self) -> Option<HostIoCloseOps<'_, Self>> {
        Some(self)
    }

    fn support_pread(&mut self) -> Option<HostIoPreadOps<'_, Self>> {
        Some(self)
    }

    fn support_fstat(&mut self) -> Option<HostIoFstatOps<'_, Self>> {
        Some(self)
    }

    fn support_readlink(&mut self) -> Option<HostIoReadlinkOps<'_, Self>> {
        Some(self)
    }

    fn support_setfs(&mut self) -> Option<HostIoSetfsOps<'_, Self>> {
        Some(self)
    }
}

impl HostIoOpen for Inspector<'_, '_> {
    fn open(
        &mut self,
        path: &[u8],
        flags: HostIoOpenFlags,
        _: HostIoOpenMode,
    ) -> HostIoResult<u32, Self> {
        if flags.intersects(HostIoOpenFlags::O_WRONLY | HostIoOpenFlags::O_RDWR) {
            return Err(HostIoError::Errno(HostIoErrno::EROFS));
        }
        let free = (1..=MOST_OPEN).find(|descriptor| !self.files.0.contains_key(descriptor));
        let descriptor = free.ok_or(HostIoError::Errno(HostIoErrno::EMFILE))?;
        let open = match self.view.served_file(self.id.pid, path) {
            Some(bytes) => Open::Served(bytes),
            // Opening a FIFO must not hang the daemon.
            None => Open::Real(
                File::options()
                    .read(true)
                    .custom_flags(libc::O_NONBLOCK)
                    .open(OsStr::from_bytes(path))?,
            ),
        };
        self.files.0.insert(descriptor, open);
        Ok(descriptor)
    }
}

impl HostIoClose for Inspector<'_, '_> {
    fn close(&mut self, descriptor: u32) -> HostIoResult<(), Self> {
        self.files
            .0
            .remove(&descriptor)
            .map(drop)
            .ok_or(HostIoError::Errno(HostIoErrno::EBADF))
    }
}

impl HostIoPread for Inspector<'_, '_> {
    fn pread(
        &mut self,
        descriptor: u32,
        count: usize,
        offset: u64,
        buffer: &mut [u8],
    ) -> HostIoResult<usize, Self> {
        let count = count.min(buffer.len());
        match self.files.get(descriptor)? {
            Open::Real(file) => Ok(file.read_at(&mut buffer[..count], offset)?),
            Open::Served(bytes) => Ok(copy_part(bytes, offset, count, buffer)),
        }
    }
}

impl HostIoFstat for Inspector<'_, '_> {
    fn fstat(&mut self, descriptor: u32) -> HostIoResult<HostIoStat, Self> {
        let (metadata, size) = match self.files.get(descriptor)? {
            Open::Real(file) => file
                .metadata()
                .map(|metadata| (Some(metadata.clone()), metadata.len()))?,
            Open::Served(bytes) => (None, bytes.len() as u64),
        };
        let field = |get: fn(&fs::Metadata) -> u64| metadata.as_ref().map_or(0, get);
        let mode = metadata
            .as_ref()
            .map_or(libc::S_IFREG | 0o444, MetadataExt::mode);
        Ok(HostIoStat {
            st_dev: field(MetadataExt::dev) as u32,
            st_ino: field(MetadataExt::ino) as u32,
            st_mode: HostIoOpenMode::from_bits_truncate(mode),
            st_nlink: field(MetadataExt::nlink) as u32,
            st_uid: field(|metadata| metadata.uid().into()) as u32,
            st_gid: field(|metadata| metadata.gid().into()) as u32,
            st_rdev: field(MetadataExt::rdev) as u32,
            st_size: size,
            st_blksize: field(MetadataExt::blksize),
            st_blocks: field(MetadataExt::blocks),
            st_atime: field(|metadata| metadata.atime() as u64) as u32,
            st_mtime: field(|metadata| metadata.mtime() as u64) as u32,
            st_ctime: field(|metadata| metadata.ctime() as u64) as u32,
        })
    }
}

impl HostIoReadlink for Inspector<'_, '_> {
    fn readlink(&mut self, path: &[u8], buffer: &mut [u8]) -> HostIoResult<usize, Self> {
        let target = fs::read_link(OsStr::from_bytes(path))?;
        Ok(copy_part(
            target.as_os_str().as_bytes(),
            0,
            usize::MAX,
            buffer,
        ))
    }
}

impl HostIoSetfs for Inspector<'_, '_> {
    /// Paths are always taken in the daemon's own mount namespace.
    fn setfs(&mut self, _: FsKind) -> HostIoResult<(), Self> {
        Ok(())
    }
}
