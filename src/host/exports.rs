//! The files that a process has mapped, and the variables that those export.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};

use super::{HostState, Pid, Tid, map_file, procfs, tracking};
use crate::linux::maps::{self, Map};
use crate::linux::{Environment, PAGE_BYTES, ProcessMemory, root};

/// The most variables that are read of an environment, and the most bytes of each.
const MOST_VARIABLES: u64 = 4096;
const MOST_VARIABLE_BYTES: usize = 512;

/// The file behind a mapping of the live process that has this thread.
pub(super) fn mapped_file(tid: Tid, map: &Map) -> io::Result<Bytes> {
    // A rebuilt program is still open to us as `exe`; a deleted library only to root.
    let path = if tracking::is_recorder(&map.name()) {
        return Ok(Bytes::from_static(tracking::RECORDER));
    } else if procfs::executable(tid).is_ok_and(|program| program == map.path) {
        PathBuf::from(format!("/proc/{tid}/exe")).into()
    } else if map.name().ends_with(root::DELETED) {
        let (start, end) = (map.range.start, map.range.end);
        PathBuf::from(format!("/proc/{tid}/map_files/{start:x}-{end:x}")).into()
    } else {
        root::loaded_file(nix::unistd::Pid::from_raw(tid.0), &map.path)?
    };
    map_file(&path)
}

/// The first mapping of the program, then that of each library whose name starts so.
pub(super) fn program_and<'a>(maps: &'a [Map], program: &Path, library: &str) -> Vec<&'a Map> {
    let is_library = |map: &Map| {
        map.path
            .file_name()
            .is_some_and(|it| it.to_string_lossy().starts_with(library))
    };
    let mut found = Vec::from_iter(
        maps.iter()
            .filter(|map| map.offset == 0 && (map.path == program || is_library(map))),
    );
    found.dedup_by_key(|map| &map.path);
    found.sort_by_key(|map| map.path != program);
    found
}

/// The dynamic symbols of a loaded file.
pub(super) struct Exports<'a> {
    file: object::File<'a>,
    bias: u64,
}

impl<'a> Exports<'a> {
    /// `first` is the file's first mapping.
    pub fn of(file: &'a [u8], first: &Map) -> Option<Self> {
        let file = object::File::parse(file).ok()?;
        let start = file.segments().next()?.address() / PAGE_BYTES * PAGE_BYTES;
        Some(Self {
            file,
            bias: first.range.start.wrapping_sub(start),
        })
    }

    fn symbol(&self, name: &str) -> Option<object::Symbol<'a, '_>> {
        self.file
            .dynamic_symbols()
            .find(|it| it.is_definition() && it.name() == Ok(name))
    }

    /// Where a symbol is in the process.
    pub fn address(&self, name: &str) -> Option<u64> {
        Some(self.symbol(name)?.address().wrapping_add(self.bias))
    }

    /// The bytes that the file has for a variable. A core leaves out those that never change.
    pub fn constant(&self, name: &str) -> Option<&'a [u8]> {
        let symbol = self.symbol(name)?;
        let section = self.file.section_by_index(symbol.section_index()?).ok()?;
        section.data_range(symbol.address(), symbol.size()).ok()?
    }
}

/// Where a process has a function of the C library.
pub fn libc_function(host: &dyn HostState, name: &str) -> Option<u64> {
    let maps = host.mappings().ok()?;
    let mut files = program_and(&maps, Path::new("/"), "libc").into_iter();
    files.find_map(|map| Exports::of(&host.mapped_file(map).ok()?, map)?.address(name))
}

/// A process's environment as it is now, and then as it was at the start.
///
/// `/proc` shows only the latter, which a program that sets its title overwrites. Workers also
/// often set their own ranks.
pub fn environment_of(pid: Pid) -> Environment {
    Environment::parse(&present_environment(pid).unwrap_or_default())
        .followed_by(&Environment::of(pid.0))
}

fn present_environment(pid: Pid) -> Option<Vec<u8>> {
    let process = nix::unistd::Pid::from_raw(pid.0);
    let (memory, maps) = (
        ProcessMemory::open(process).ok()?,
        maps::read(process, "maps").ok()?,
    );
    let program = procfs::executable(pid.leader()).ok()?;
    // A program that names the variable has the copy that counts.
    let variable = program_and(&maps, &program, "libc")
        .into_iter()
        .find_map(|map| {
            Exports::of(&mapped_file(pid.leader(), map).ok()?, map)?.address("__environ")
        })?;
    let pointer = |address| {
        let mut word = [0; 8];
        memory.read(address, &mut word).ok()?;
        Some(u64::from_le_bytes(word)).filter(|it| *it != 0)
    };
    let (list, mut all) = (pointer(variable)?, Vec::new());
    for entry in (0..MOST_VARIABLES).map_while(|index| pointer(list.wrapping_add(8 * index))) {
        let mut text = [0; MOST_VARIABLE_BYTES];
        let length = memory.read_some(entry, &mut text);
        if let Some(end) = memchr::memchr(0, &text[..length]) {
            all.extend(&text[..=end]);
        }
    }
    Some(all)
}
