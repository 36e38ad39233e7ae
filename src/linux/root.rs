//! A process's files, by the names that it has for them. It may be in a container.

use std::fs::{self, File};
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::Pid;

use super::{maps, threads};

/// What `/proc` appends to the name of a file that was deleted.
pub const DELETED: &str = " (deleted)";

/// A name from `/proc`, without any [`DELETED`].
pub fn undeleted(path: &Path) -> &[u8] {
    let bytes = path.as_os_str().as_bytes();
    bytes.strip_suffix(DELETED.as_bytes()).unwrap_or(bytes)
}

/// Opens a regular file. A path from the debuggee could name a pipe, which would block.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

/// The folder from which a process's absolute names start. By default, our own.
#[derive(Default)]
pub struct Root(Option<File>);

/// Our name for a file that a [`Root`] has found. The name holds for as long as this lives.
pub struct Located {
    path: PathBuf,
    _handle: Option<OwnedFd>,
}

impl Deref for Located {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl From<PathBuf> for Located {
    fn from(path: PathBuf) -> Self {
        Self {
            path,
            _handle: None,
        }
    }
}

impl From<OwnedFd> for Located {
    fn from(handle: OwnedFd) -> Self {
        Self {
            path: descriptor_path(&handle),
            _handle: Some(handle),
        }
    }
}

/// It also holds in our children.
fn descriptor_path(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), descriptor.as_raw_fd()).into()
}

impl Root {
    /// That of a process, or our own if that is the same or cannot be seen.
    pub fn of(pid: Pid) -> Self {
        let thread = threads::live(pid).unwrap_or(pid);
        let identity = |process: &str| {
            let root = fs::metadata(format!("/proc/{process}/root")).ok()?;
            Some((
                root.dev(),
                root.ino(),
                fs::read_link(format!("/proc/{process}/ns/mnt")).ok()?,
            ))
        };
        let is_other = identity(&thread.to_string()) != identity("self");
        Self(
            is_other
                .then(|| File::open(format!("/proc/{thread}/root")).ok())
                .flatten(),
        )
    }

    /// Finds a file, following each link as the process would.
    pub fn locate(&self, path: &Path) -> io::Result<Located> {
        let (Some(root), Ok(rest)) = (&self.0, path.strip_prefix("/")) else {
            return Ok(path.to_owned().into());
        };
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
        match openat2(root, path, how.resolve(ResolveFlag::RESOLVE_IN_ROOT)) {
            // Before Linux 5.6, an absolute link leads into our own root.
            Err(Errno::ENOSYS) => Ok(OwnedFd::from(
                File::options()
                    .read(true)
                    .custom_flags(libc::O_PATH)
                    .open(descriptor_path(root).join(rest))?,
            )
            .into()),
            found => Ok(found?.into()),
        }
    }

    /// Like [`Self::locate`], but the file need not exist, and is not followed if it is a link.
    pub fn locate_entry(&self, path: &Path) -> io::Result<Located> {
        let (Some(folder), Some(name), Some(_)) = (path.parent(), path.file_name(), &self.0) else {
            return self.locate(path);
        };
        let mut located = self.locate(folder)?;
        located.path.push(name);
        Ok(located)
    }

    /// Like [`Self::locate`], but the name leads through the file's own folder, where a library
    /// looks for others. It holds for as long as the root lives.
    pub fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        let Some(root) = &self.0 else {
            return path.canonicalize();
        };
        let inside = fs::read_link(&*self.locate(path)?)?;
        Ok(descriptor_path(root).join(inside.strip_prefix("/").unwrap_or(&inside)))
    }
}

/// Finds a file that a process has loaded. Its own name is relative after `dlopen("./lib.so")`, or
/// with such a folder in `LD_LIBRARY_PATH`, and it may have changed its directory since.
pub fn loaded_file(pid: Pid, path: &Path) -> io::Result<Located> {
    if path.is_absolute() {
        return Root::of(pid).locate(path);
    }
    let mapped = || {
        let is_named = |part: &Component| matches!(part, Component::Normal(_));
        let tail: PathBuf = path.components().skip_while(|it| !is_named(it)).collect();
        let mut names = maps::read(pid, "maps")
            .ok()?
            .into_iter()
            .map(|map| map.path);
        names.find(|name| name.is_absolute() && name.ends_with(&tail))
    };
    let here = Path::new(&format!("/proc/{pid}/cwd")).join(path);
    match (!here.exists()).then(mapped).flatten() {
        Some(name) => loaded_file(pid, &name),
        None => Ok(here.into()),
    }
}
