//! Backtraces and variables of host threads, for reports and tools. Clients work out their own.

mod frame;
mod unwind;

use std::collections::HashSet;
use std::io::Read;
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, elf};

use super::{Bias, Catalog, CodeObject, Loaded, ObjectId};
use crate::host::{HostState, Tid};
use crate::linux::maps::Map;
use crate::linux::root;

pub use frame::HostFrame;

/// A stopped process, as its host frames need it.
pub trait HostProcess {
    fn host(&self) -> &dyn HostState;

    fn is_dumped(&self) -> bool;

    /// Fills all of `bytes` as the program would see them, and returns whether it could.
    fn read_all(&self, address: u64, bytes: &mut [u8]) -> bool;
}

/// The program and libraries of a stopped process. Each is read when a frame is first in it.
pub struct Modules<'a> {
    process: &'a dyn HostProcess,
    /// A live thread, through which `/proc` shows the process's files.
    live_thread: Tid,
    code: Vec<Map>,
    /// The start of each mapping that has been tried.
    tried: HashSet<u64>,
    catalog: Catalog,
}

impl<'a> Modules<'a> {
    pub fn of(process: &'a dyn HostProcess) -> Self {
        let live_thread = process
            .host()
            .threads()
            .first()
            .copied()
            .unwrap_or(process.host().pid().leader());
        let mut code = process.host().mappings().unwrap_or_default();
        code.retain(|mapping| mapping.permissions.contains('x') && !mapping.name().is_empty());
        Self {
            process,
            live_thread,
            code,
            tried: HashSet::new(),
            catalog: Catalog::default(),
        }
    }

    /// The modules that backtraces have passed through.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn at(&mut self, address: u64) -> Option<&Loaded> {
        let mapping = self
            .code
            .iter()
            .find(|mapping| mapping.range.contains(&address))?;
        if self.tried.insert(mapping.range.start) {
            match self.load(mapping) {
                Ok(loaded) => drop(self.catalog.add(ObjectId(mapping.range.start), loaded)),
                Err(error) => log::warn!("no symbols for {:?}: {error}", mapping.path),
            }
        }
        self.catalog.find(address)
    }

    fn load(&self, mapping: &Map) -> Result<Loaded, Box<dyn std::error::Error>> {
        let bytes = self.contents(mapping)?;
        let bias = bias(&bytes, mapping).ok_or("it has no code where it is mapped")?;
        Ok(Loaded {
            name: mapping.name().into(),
            object: Rc::new(CodeObject::parse_host(mapping.name(), bytes)?),
            bias,
        })
    }

    fn contents(&self, mapping: &Map) -> Result<Bytes, Box<dyn std::error::Error>> {
        let (range, name, tid) = (&mapping.range, mapping.name(), self.live_thread);
        if name == "[vdso]" {
            let mut image = vec![0; (range.end - range.start) as usize];
            let is_whole = self.process.read_all(range.start, &mut image);
            return Ok(is_whole.then_some(image).ok_or("it cannot be read")?.into());
        }
        // A rebuilt program is still open to us as `exe`; a deleted library only to root.
        let (host, is_live) = (self.process.host(), !self.process.is_dumped());
        let path = if is_live
            && host
                .executable()
                .is_ok_and(|program| program == mapping.path)
        {
            PathBuf::from(format!("/proc/{tid}/exe")).into()
        } else if is_live && name.ends_with(root::DELETED) {
            PathBuf::from(format!(
                "/proc/{tid}/map_files/{:x}-{:x}",
                range.start, range.end
            ))
            .into()
        } else {
            host.locate(&mapping.path)?
        };
        let mut bytes = Vec::new();
        root::open(&path)?.read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// What the loader added to the addresses of the file whose code `mapping` holds.
fn bias(file: &[u8], mapping: &Map) -> Option<Bias> {
    let elf = ElfFile64::<LittleEndian>::parse(file).ok()?;
    let mapped_end = mapping
        .offset
        .saturating_add(mapping.range.end - mapping.range.start);
    let segment = elf.elf_program_headers().iter().find(|segment| {
        let (offset, size) = segment.file_range(LittleEndian);
        segment.p_type(LittleEndian) == elf::PT_LOAD
            && segment.p_flags(LittleEndian).contains(elf::PF_X)
            && offset < mapped_end
            && mapping.offset < offset.saturating_add(size)
    })?;
    let file_start = mapping.range.start.wrapping_sub(mapping.offset);
    let segment_start = file_start.wrapping_add(segment.p_offset(LittleEndian));
    Some(Bias(
        segment_start.wrapping_sub(segment.p_vaddr(LittleEndian)),
    ))
}
