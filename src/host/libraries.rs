//! The shared libraries of a process, from the dynamic loader's `r_debug`.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::elf::{DT_DEBUG, DT_NEEDED, DT_NULL, DT_STRTAB, PT_DYNAMIC, PT_INTERP, PT_PHDR};
use object::{Object, ObjectSymbol};

use super::HostState;
use super::procfs::Auxv;

/// The most libraries, program headers or dynamic entries that we follow.
const MOST_ENTRIES: u64 = 65_536;
const LONGEST_PATH: usize = 4096;
const PROGRAM_HEADER_SIZE: u64 = 56;

/// One entry of the loader's list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    pub name: PathBuf,
    /// The address of its `link_map`.
    pub link_map: u64,
    /// Its load address less its ELF address.
    pub bias: u64,
    /// The address of its dynamic section.
    pub dynamic: u64,
}

/// The loader's list, with the program first. It is empty until the loader has set it up.
pub fn loaded(host: &dyn HostState) -> Vec<Library> {
    let mut libraries = Vec::new();
    let mut seen = HashSet::new();
    let first = rendezvous(host).and_then(|r_debug| host.read_pod::<[u64; 2]>(r_debug));
    let mut link_map = first.map_or(0, |[_version, map]| map);
    while link_map != 0 && seen.insert(link_map) && (seen.len() as u64) < MOST_ENTRIES {
        let Some([bias, name, dynamic, next]) = host.read_pod::<[u64; 4]>(link_map) else {
            break;
        };
        let name = string(host, name).unwrap_or_default();
        libraries.push(Library {
            name,
            link_map,
            bias,
            dynamic,
        });
        link_map = next;
    }
    libraries
}

/// The loader itself, which is in memory before it has made its list.
pub fn loader(host: &dyn HostState) -> Option<Library> {
    const PROGRAM_HEADERS_AT: u64 = 32;
    let auxv = &host.auxv().ok()?;
    let name = string(host, program_segment(host, auxv, PT_INTERP.0)?)?;
    let bias = auxv.get(libc::AT_BASE).filter(|base| *base != 0)?;
    let [headers, _, _, counts] =
        host.read_pod::<[u64; 4]>(bias.wrapping_add(PROGRAM_HEADERS_AT))?;
    let dynamic = segment(
        host,
        bias.wrapping_add(headers),
        counts & 0xffff,
        PT_DYNAMIC.0,
    )?;
    Some(Library {
        name,
        link_map: 0,
        bias,
        dynamic: dynamic.wrapping_add(bias),
    })
}

/// The tags and values of the dynamic section at an address.
fn dynamic_entries(host: &dyn HostState, dynamic: u64) -> impl Iterator<Item = [u64; 2]> {
    (0..MOST_ENTRIES)
        .map_while(move |index| host.read_pod::<[u64; 2]>(dynamic.wrapping_add(16 * index)))
        .take_while(|[tag, _]| *tag != DT_NULL.0 as u64)
}

/// The names of the libraries that one was linked against.
pub fn needed(host: &dyn HostState, library: &Library) -> Vec<PathBuf> {
    let entries = Vec::from_iter(dynamic_entries(host, library.dynamic));
    let values = |wanted| {
        entries
            .iter()
            .filter(move |[tag, _]| *tag == wanted)
            .map(|[_, value]| *value)
    };
    // glibc has added the bias, unless the section is read-only. musl never does.
    let strings = values(DT_STRTAB.0 as u64)
        .next()
        .map(|at| match at < library.bias {
            true => at.wrapping_add(library.bias),
            false => at,
        });
    values(DT_NEEDED.0 as u64)
        .filter_map(|name| string(host, strings?.wrapping_add(name)))
        .collect()
}

fn r_debug(host: &dyn HostState, auxv: &Auxv) -> Option<u64> {
    dynamic_entries(host, program_segment(host, auxv, PT_DYNAMIC.0)?)
        .find_map(|[tag, value]| (tag == DT_DEBUG.0 as u64 && value != 0).then_some(value))
}

/// The address of the loader's `r_debug`, even before the loader has run.
pub fn rendezvous(host: &dyn HostState) -> Option<u64> {
    let auxv = &host.auxv().ok()?;
    r_debug(host, auxv).or_else(|| {
        // A process that was started as `ld.so PROGRAM` has no other loader.
        let loader = loader(host);
        let path = loader.as_ref().map(|it| it.name.clone());
        let bytes = super::map_file(
            &host
                .locate(&path.or_else(|| host.executable().ok())?)
                .ok()?,
        )
        .ok()?;
        let file = object::File::parse(&*bytes).ok()?;
        let symbol = file
            .dynamic_symbols()
            .find(|it| it.name() == Ok("_r_debug"))?;
        let own_bias = || Some(auxv.get(libc::AT_ENTRY)?.wrapping_sub(file.entry()));
        Some(
            symbol
                .address()
                .wrapping_add(loader.map(|it| it.bias).or_else(own_bias)?),
        )
    })
}

/// The load address of the program's segment of this kind.
fn program_segment(host: &dyn HostState, auxv: &Auxv, kind: u32) -> Option<u64> {
    let (headers, count) = (auxv.get(libc::AT_PHDR)?, auxv.get(libc::AT_PHNUM)?);
    let bias = segment(host, headers, count, PT_PHDR.0).map_or(0, |at| headers.wrapping_sub(at));
    Some(segment(host, headers, count, kind)?.wrapping_add(bias))
}

/// The ELF address of the first segment of this kind.
fn segment(host: &dyn HostState, headers: u64, count: u64, kind: u32) -> Option<u64> {
    (0..count.min(MOST_ENTRIES))
        .map_while(|index| {
            host.read_pod::<[u64; 3]>(headers.wrapping_add(index * PROGRAM_HEADER_SIZE))
        })
        .find_map(|[kind_and_flags, _, address]| (kind_and_flags as u32 == kind).then_some(address))
}

fn string(host: &dyn HostState, address: u64) -> Option<PathBuf> {
    let mut bytes = [0; LONGEST_PATH];
    let length = host.read(address, &mut bytes);
    let end = memchr::memchr(0, &bytes[..length])?;
    Some(OsStr::from_bytes(&bytes[..end]).into())
}
