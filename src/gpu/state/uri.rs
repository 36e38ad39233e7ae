//! The URIs by which the runtime names code objects, and the bytes behind them.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::memory::Memory;
use crate::linux::maps;
use crate::linux::root::{loaded_file, open, undeleted};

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
    /// Whether the path is our own name for the file, and not the process's.
    is_ours: bool,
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
        Some(Self {
            path,
            offset,
            size,
            is_ours: false,
        })
    }

    /// Reads the image, or at most its first `limit` bytes.
    pub fn read(&self, memory: &Memory, limit: Option<u64>) -> io::Result<Vec<u8>> {
        let buffer = |size: u64| match limit.map_or(size, |limit| size.min(limit)) {
            size @ ..=MAX_BYTES => Ok(vec![0; size as usize]),
            size => Err(io::Error::other(format!(
                "it has {size} bytes, and the limit is 2 GiB"
            ))),
        };
        let Some(path) = &self.path else {
            let mut bytes = buffer(self.size.unwrap_or(0))?;
            memory
                .read(self.offset, &mut bytes)
                .map_err(io::Error::other)?;
            return Ok(bytes);
        };
        let file = match memory.live() {
            Ok(memory) if !self.is_ours => open(&loaded_file(memory.pid(), path)?)?,
            _ => open(path)?,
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
                    offset: self.offset.saturating_add(start),
                    size: Some(piece.len() as u64),
                    ..self.clone()
                };
                there.read(memory, None).is_ok_and(|bytes| bytes == piece)
            })
    }

    /// Where else a process may have the image, if the file no longer holds it or never did: the
    /// runtime also names the file for an image in that file's writable data.
    pub fn alternatives(&self, pid: Pid) -> Vec<Self> {
        let Some(path) = &self.path else {
            return Vec::new();
        };
        let is_it = |other: &Path| undeleted(other) == undeleted(path);
        let maps = maps::read(pid, "maps").unwrap_or_default().into_iter();
        let in_memory = maps.rev().filter(|map| is_it(&map.path)).filter_map(|map| {
            let offset = (map.range.start).checked_add(self.offset.checked_sub(map.offset)?)?;
            Some(Self {
                path: None,
                offset,
                ..self.clone()
            })
        });
        let links = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        let still_open = (links.map(|entry| entry.path()))
            .filter(|link| link.read_link().is_ok_and(|target| is_it(&target)))
            .map(|link| Self {
                path: Some(link),
                is_ours: true,
                ..self.clone()
            });
        still_open.chain(in_memory).collect()
    }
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
                is_ours: false,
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
