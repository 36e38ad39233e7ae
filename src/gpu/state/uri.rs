//! The URIs by which the runtime names code objects, and the bytes behind them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::memory::Memory;
use crate::linux::maps;
use crate::linux::root::{DELETED, loaded_file, open};

/// The largest code object that is read.
const MAX_BYTES: u64 = 2 << 30;

/// Where a code object's ELF image lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The file, or none for the process's memory.
    pub path: Option<PathBuf>,
    pub offset: u64,
    /// A file's URI may leave it out, to mean the rest of the file.
    pub size: Option<u64>,
}

/// A C integer literal.
fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

impl Origin {
    /// Parses `file://PATH` or `memory://PID`, each with `#offset=N&size=N`.
    pub fn parse(uri: &str) -> Option<Self> {
        let (scheme, rest) = uri.split_once("://")?;
        let (place, parameters) = rest.split_once(['#', '?']).unwrap_or((rest, ""));
        let (mut offset, mut size) = (0, None);
        for (name, value) in parameters
            .split('&')
            .filter_map(|pair| pair.split_once('='))
        {
            match name {
                "offset" => offset = number(value)?,
                "size" => size = Some(number(value)?).filter(|&size| size > 0),
                _ => {}
            }
        }
        let path = match scheme {
            "file" => Some(
                OsString::from_vec(percent_encoding::percent_decode_str(place).collect()).into(),
            ),
            "memory" if size.is_some() => None,
            _ => return None,
        };
        Some(Self { path, offset, size })
    }

    /// Reads the image, or at most its first `limit` bytes.
    pub fn read(&self, memory: &Memory, limit: Option<u64>) -> io::Result<Vec<u8>> {
        let buffer = |size: u64| match limit.map_or(size, |limit| size.min(limit)) {
            size @ ..=MAX_BYTES => Ok(vec![0; size as usize]),
            size => Err(io::Error::other(format!(
                "it has {size} bytes, and the limit is 2 GiB"
            ))),
        };
        let from_memory = |address: u64| {
            let mut bytes = buffer(self.size.unwrap_or(0))?;
            memory.read(address, &mut bytes).map_err(io::Error::other)?;
            Ok(bytes)
        };
        let Some(path) = &self.path else {
            return from_memory(self.offset);
        };
        let pid = memory.live().ok().map(|memory| memory.pid());
        // A file that was deleted or replaced lives on in the process.
        if let Some(address) = pid.and_then(|pid| self.deleted_mapping(pid, path)) {
            return from_memory(address);
        }
        let file = match pid {
            Some(pid) => open(&loaded_file(pid, path))
                .or_else(|error| deleted_descriptor(pid, path).ok_or(error))?,
            None => open(path)?,
        };
        let rest = file.metadata()?.len().saturating_sub(self.offset);
        if self.size.is_some_and(|size| size > rest) {
            return Err(io::Error::other("the file is shorter than it was"));
        }
        let mut bytes = buffer(self.size.unwrap_or(rest))?;
        file.read_exact_at(&mut bytes, self.offset)?;
        Ok(bytes)
    }

    /// Whether the image is `known`. This reads it a piece at a time.
    pub fn holds(&self, memory: &Memory, known: &[u8]) -> bool {
        const PIECE: usize = 1 << 20;
        let mut pieces = (0..).step_by(PIECE).zip(known.chunks(PIECE));
        self.size == Some(known.len() as u64)
            && pieces.all(|(start, piece)| {
                let there = Self {
                    path: self.path.clone(),
                    offset: self.offset.saturating_add(start),
                    size: Some(piece.len() as u64),
                };
                there.read(memory, None).is_ok_and(|bytes| bytes == piece)
            })
    }

    /// Where the process has the image mapped, if its file is gone.
    fn deleted_mapping(&self, pid: Pid, path: &Path) -> Option<u64> {
        let (size, name) = (self.size?, path.to_str()?);
        let gone = name.ends_with(DELETED) || !path.exists();
        let maps = gone.then(|| maps::read(pid, "maps").ok())??;
        maps.iter()
            .filter(|map| map.path.strip_suffix(DELETED) == Some(name.trim_end_matches(DELETED)))
            .find_map(|map| {
                let address = map
                    .range
                    .start
                    .checked_add(self.offset.checked_sub(map.offset)?)?;
                (address.checked_add(size)? <= map.range.end).then_some(address)
            })
    }
}

fn deleted_descriptor(pid: Pid, path: &Path) -> Option<File> {
    let name = format!("{}{DELETED}", path.to_str()?.trim_end_matches(DELETED));
    let mut links = fs::read_dir(format!("/proc/{pid}/fd"))
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    open(&links.find(|link| fs::read_link(link).is_ok_and(|target| target == Path::new(&name)))?)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uris_give_a_place_an_offset_and_a_size() {
        let origin = |path: Option<&str>, offset, size| {
            Some(Origin {
                path: path.map(PathBuf::from),
                offset,
                size,
            })
        };
        assert_eq!(
            Origin::parse("file:///a%20b/c"),
            origin(Some("/a b/c"), 0, None)
        );
        assert_eq!(
            Origin::parse("file:///a#offset=8192&size=010"),
            origin(Some("/a"), 8192, Some(8))
        );
        assert_eq!(
            Origin::parse("memory://7?offset=0x1F&size=5"),
            origin(None, 31, Some(5))
        );
        for bad in [
            "",
            "/a",
            "http://a",
            "memory://7#offset=1",
            "file:///a#offset=-1",
            "file:///a#size=0x",
        ] {
            assert_eq!(Origin::parse(bad), None, "{bad}");
        }
    }
}
