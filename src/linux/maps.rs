//! A process's mappings, from `/proc`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, fs, io};

use nix::unistd::Pid;

use super::threads;

/// One mapping.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Map {
    pub range: Range<u64>,
    /// As in `rw-p`.
    pub permissions: String,
    pub offset: u64,
    pub path: PathBuf,
    /// Whether it holds pages of its own, in memory or swapped out. Only `smaps` says.
    pub has_own_pages: bool,
    /// Whether a child does not inherit it, as the runtime asks for the host memory that it gives
    /// to GPUs. Only `smaps` says.
    pub is_kept_from_forks: bool,
}

impl Map {
    /// Its path, or a name such as `[heap]`, as text.
    pub fn name(&self) -> Cow<'_, str> {
        self.path.to_string_lossy()
    }
}

/// As a line of `maps`, with no device or inode.
impl fmt::Display for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            range,
            permissions,
            offset,
            ..
        } = self;
        let path = self.name().replace('\n', "\\012");
        write!(
            f,
            "{:x}-{:x} {permissions} {offset:08x} 00:00 0 {path}",
            range.start, range.end
        )
    }
}

/// Reads `maps` or `smaps`.
pub fn read(pid: Pid, file: &str) -> io::Result<Vec<Map>> {
    let (pid, mut maps) = (threads::live(pid).unwrap_or(pid), Vec::<Map>::new());
    for bytes in fs::read(format!("/proc/{pid}/{file}"))?.split(|byte| *byte == b'\n') {
        let line = String::from_utf8_lossy(bytes);
        if let Some(map) = parse(&line, bytes) {
            maps.push(map);
        } else if let (Some(("Anonymous" | "Swap", size)), Some(map)) =
            (line.split_once(':'), maps.last_mut())
        {
            map.has_own_pages |= size.trim() != "0 kB";
        } else if let (Some(flags), Some(map)) = (line.strip_prefix("VmFlags:"), maps.last_mut()) {
            map.is_kept_from_forks = flags.split(' ').any(|flag| flag == "dc");
        }
    }
    Ok(maps)
}

/// `line` is `bytes` as text. Only the path can differ between the two.
fn parse(line: &str, bytes: &[u8]) -> Option<Map> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut columns = line.splitn(6, ' ');
    let (start, end) = columns.next()?.split_once('-')?;
    Some(Map {
        range: hex(start)?..hex(end)?,
        permissions: columns.next()?.into(),
        offset: hex(columns.next()?)?,
        path: OsStr::from_bytes(
            &bytes[line.len() - columns.nth(2).unwrap_or_default().trim_start().len()..],
        )
        .into(),
        ..Map::default()
    })
}
