//! `vFile`: the node's files, so that the client needs no copy of the program or its libraries.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use md5::{Digest, Md5};

use super::frame::{self, PACKET_SIZE};
use super::read_ahead::ReadAhead;
use super::request::number;
use crate::host::Pid;
use crate::linux::root::{Located, Root};
use crate::view;

/// The most files that a client may have open: gdb keeps one for each library.
const MOST_OPEN: u64 = 4096;
/// The protocol's flags for `open`, with Linux's.
const OPEN_FLAGS: [(u64, i32); 4] = [
    (0x8, libc::O_APPEND),
    (0x200, libc::O_CREAT),
    (0x400, libc::O_TRUNC),
    (0x800, libc::O_EXCL),
];

enum Open {
    Real(File, ReadAhead),
    Served(Vec<u8>),
}

/// The client's open files, by descriptor.
#[derive(Default)]
pub(super) struct Files {
    open: BTreeMap<u64, Open>,
    /// That of the process whose files are meant.
    root: Root,
}

fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

fn result(value: u64) -> Vec<u8> {
    format!("F{value:x}").into()
}

fn attachment(bytes: &[u8]) -> Vec<u8> {
    let mut body = format!("F{:x};", bytes.len()).into_bytes();
    frame::put_compressed(&mut body, bytes);
    body
}

/// A packet's comma-separated arguments.
struct Arguments<'a>(&'a [u8]);

impl Arguments<'_> {
    fn next(&mut self) -> &[u8] {
        let mut parts = self.0.splitn(2, |byte| *byte == b',');
        let first = parts.next().unwrap_or_default();
        self.0 = parts.next().unwrap_or_default();
        first
    }

    fn number(&mut self) -> io::Result<u64> {
        number(&String::from_utf8_lossy(self.next())).map_err(|_| errno(libc::EINVAL))
    }

    fn path(&mut self) -> io::Result<PathBuf> {
        let bytes = hex::decode(self.next()).map_err(|_| errno(libc::EINVAL))?;
        Ok(OsString::from_vec(bytes).into())
    }
}

impl Files {
    /// Answers what follows `vFile:`. `served` gives the files that exist only in the daemon.
    pub fn answer(
        &mut self,
        packet: &[u8],
        served: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) -> Vec<u8> {
        let Some(colon) = memchr::memchr(b':', packet) else {
            return Vec::new();
        };
        let arguments = Arguments(&packet[colon + 1..]);
        (self.perform(&packet[..colon], arguments, served)).unwrap_or_else(|error| {
            // The protocol has Linux's numbers for the classic errors.
            let code = match error.raw_os_error() {
                Some(code @ (1 | 2 | 4 | 5 | 9 | 13 | 14 | 16 | 17 | 19..=24 | 27..=30)) => code,
                Some(libc::ENAMETOOLONG) => 91,
                _ => 9999,
            };
            format!("F-1,{code:x}").into()
        })
    }

    fn perform(
        &mut self,
        operation: &[u8],
        mut arguments: Arguments,
        served: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) -> io::Result<Vec<u8>> {
        let is_entry = matches!(operation, b"unlink" | b"readlink" | b"lstat");
        let mut path = || self.locate(&arguments.path()?, is_entry);
        Ok(match operation {
            b"unlink" => fs::remove_file(&*path()?).map(|()| result(0))?,
            b"readlink" => attachment(path()?.read_link()?.as_os_str().as_bytes()),
            b"stat" => attachment(&status(&path()?.metadata()?)),
            b"lstat" => attachment(&status(&path()?.symlink_metadata()?)),
            // These four are lldb's.
            b"size" => result(path()?.metadata()?.len()),
            b"mode" => result((path()?.metadata()?.mode() & 0o777).into()),
            b"exists" => format!("F,{}", u8::from(path().is_ok_and(|it| it.exists()))).into(),
            b"MD5" => match path().ok().and_then(|path| digest(&path)) {
                // lldb reads it as two numbers, whose bytes in memory are the sum.
                Some(sum) => {
                    let [low, high]: [u64; 2] = bytemuck::cast(sum);
                    format!("F,{low:016x}{high:016x}").into()
                }
                None => "F,x".into(),
            },
            b"open" => result(self.open(arguments, served)?),
            b"close" => {
                let closed = self.open.remove(&arguments.number()?);
                closed.map(|_| result(0)).ok_or(errno(libc::EBADF))?
            }
            b"pread" => {
                let open = self.get(arguments.number()?)?;
                let (mut count, offset) = (
                    arguments.number()?.min(PACKET_SIZE as u64),
                    arguments.number()?,
                );
                if let Open::Real(_, ahead) = open {
                    count = ahead.length(offset, count);
                }
                let (count, mut bytes) = (count as usize, vec![0; count as usize]);
                let length = match open {
                    Open::Real(file, _) => file.read_at(&mut bytes, offset)?,
                    Open::Served(whole) => copy_part(whole, offset, count, &mut bytes),
                };
                attachment(&bytes[..length])
            }
            b"pwrite" => {
                let (open, offset) = (self.get(arguments.number()?)?, arguments.number()?);
                let Open::Real(file, _) = open else {
                    return Err(errno(libc::EBADF));
                };
                result(file.write_at(&frame::unescape(arguments.0), offset)? as u64)
            }
            b"fstat" => attachment(&match self.get(arguments.number()?)? {
                Open::Real(file, _) => status(&file.metadata()?),
                Open::Served(bytes) => {
                    let mode = libc::S_IFREG | 0o444;
                    pack([0, 0, mode, 1, 0, 0, 0], [bytes.len() as u64, 0, 0], [0; 3])
                }
            }),
            b"setfs" => {
                // 0 stands for the daemon, and is no process.
                self.enter(Pid(arguments.number()?.try_into().unwrap_or(0)));
                result(0)
            }
            _ => Vec::new(),
        })
    }

    /// From now on, names are as this process has them.
    pub fn enter(&mut self, pid: Pid) {
        self.root = Root::of(nix::unistd::Pid::from_raw(pid.0));
    }

    /// Finds a file, or with `is_entry` its entry in its folder.
    pub fn locate(&self, path: &Path, is_entry: bool) -> io::Result<Located> {
        let path = view::unalias(path);
        match is_entry {
            // A container's `/proc` may know the process by another number.
            _ if path.starts_with("/proc") => Ok(path.into()),
            true => self.root.locate_entry(&path),
            false => self.root.locate(&path),
        }
    }

    fn get(&mut self, descriptor: u64) -> io::Result<&mut Open> {
        self.open.get_mut(&descriptor).ok_or(errno(libc::EBADF))
    }

    fn open(
        &mut self,
        mut arguments: Arguments,
        served: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) -> io::Result<u64> {
        let (path, flags, mode) = (arguments.path()?, arguments.number()?, arguments.number()?);
        let free = (1..=MOST_OPEN).find(|descriptor| !self.open.contains_key(descriptor));
        let descriptor = free.ok_or(errno(libc::EMFILE))?;
        let given = OPEN_FLAGS.into_iter().filter(|(bit, _)| flags & bit != 0);
        let open = match served(path.as_os_str().as_bytes()) {
            Some(bytes) => Open::Served(bytes),
            None => {
                let file = File::options()
                    .read(flags & 3 != 1)
                    .write(flags & 3 != 0)
                    .mode(mode as u32 & 0o777)
                    // Opening a FIFO must not hang the daemon.
                    .custom_flags(given.fold(libc::O_NONBLOCK, |all, (_, flag)| all | flag))
                    .open(
                        &*self
                            .locate(&path, false)
                            .or_else(|_| self.locate(&path, true))?,
                    )?;
                let ahead = ReadAhead::of(&file);
                Open::Real(file, ahead)
            }
        };
        self.open.insert(descriptor, open);
        Ok(descriptor)
    }
}

/// Copies the part of `whole` that a `qXfer` or `pread` asks for.
pub(super) fn copy_part(whole: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = usize::try_from(offset)
        .ok()
        .and_then(|offset| whole.get(offset..))
        .unwrap_or_default();
    let length = rest.len().min(length).min(buffer.len());
    buffer[..length].copy_from_slice(&rest[..length]);
    length
}

/// A regular file's MD5 sum, by which lldb tells whether its own copy is the same.
pub(super) fn digest(path: &Path) -> Option<[u8; 16]> {
    let bytes = path.is_file().then(|| crate::host::map_file(path))?.ok()?;
    Some(Md5::digest(bytes).into())
}

/// The protocol's `struct stat`.
fn status(it: &Metadata) -> Vec<u8> {
    let [device, inode, links, special] =
        [it.dev(), it.ino(), it.nlink(), it.rdev()].map(|n| n as u32);
    pack(
        [device, inode, it.mode(), links, it.uid(), it.gid(), special],
        [it.len(), it.blksize(), it.blocks()],
        [it.atime(), it.mtime(), it.ctime()].map(|time| time as u32),
    )
}

fn pack(identity: [u32; 7], sizes: [u64; 3], times: [u32; 3]) -> Vec<u8> {
    let identity = identity.into_iter().flat_map(u32::to_be_bytes);
    let sizes = sizes.into_iter().flat_map(u64::to_be_bytes);
    let times = times.into_iter().flat_map(u32::to_be_bytes);
    identity.chain(sizes).chain(times).collect()
}
