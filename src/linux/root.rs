//! A process's files, by the names that it has for them. It may be in a container.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use nix::unistd::Pid;

/// What `/proc` appends to the name of a file that was deleted.
pub const DELETED: &str = " (deleted)";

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

/// Our name for a file that a process has loaded. Its own is relative after `dlopen("./lib.so")`,
/// or with such a folder in `LD_LIBRARY_PATH`, and it may have changed its directory since.
pub fn loaded_file(pid: Pid, path: &Path) -> PathBuf {
    let below = |folder, path| Path::new(&format!("/proc/{pid}/{folder}")).join(path);
    if let Ok(path) = path.strip_prefix("/") {
        return below("root", path);
    }
    let mapped = || {
        let is_named = |part: &Component| matches!(part, Component::Normal(_));
        let tail: PathBuf = path.components().skip_while(|it| !is_named(it)).collect();
        let maps = super::maps::read(pid, "maps").ok()?;
        let mut names = maps.iter().map(|map| Path::new(&map.path));
        let name = names.find(|name| name.is_absolute() && name.ends_with(&tail))?;
        Some(loaded_file(pid, name))
    };
    let here = below("cwd", path);
    (!here.exists()).then(mapped).flatten().unwrap_or(here)
}
