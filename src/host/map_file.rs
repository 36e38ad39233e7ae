//! Maps a program or library, so that only the parts that are looked at get read.
#![allow(unsafe_code)]

use std::io;
use std::path::Path;

use bytes::Bytes;

use crate::linux::root;

/// The file's contents, read on demand.
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    // SAFETY: a process runs from this file, so whoever cuts it short or rewrites it in place kills
    // that process as well. Linkers and installers replace files instead.
    unsafe { memmap2::Mmap::map(&root::open(path)?) }.map(Bytes::from_owner)
}
