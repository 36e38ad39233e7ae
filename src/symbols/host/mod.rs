//! Backtraces and variables of host threads, for reports and tools. Clients work out their own.

mod debug_file;
mod frame;
mod types;
mod unwind;

use std::collections::HashSet;
use std::rc::Rc;

use bytes::Bytes;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, elf};

use super::{Bias, Catalog, CodeObject, Loaded, ObjectId};
use crate::host::{HostState, tracking};
use crate::linux::maps::Map;

pub use frame::HostFrame;
pub use types::HostTypes;

/// A stopped process, as its host frames need it.
pub trait HostProcess {
    fn host(&self) -> &dyn HostState;

    /// Fills all of `bytes` as the program would see them, and returns whether it could.
    fn read_all(&self, address: u64, bytes: &mut [u8]) -> bool;
}

/// The program and libraries of a stopped process. Each is read when a frame is first in it.
pub struct Modules<'a> {
    process: &'a dyn HostProcess,
    code: Vec<Map>,
    /// The start of each mapping that has been tried.
    tried: HashSet<u64>,
    catalog: Catalog,
}

impl<'a> Modules<'a> {
    pub fn of(process: &'a dyn HostProcess, maps: &[Map]) -> Self {
        let mut code = maps.to_vec();
        code.retain(|mapping| mapping.permissions.contains('x') && !mapping.name().is_empty());
        Self {
            process,
            code,
            tried: HashSet::new(),
            catalog: Catalog::default(),
        }
    }

    /// The modules that backtraces have passed through.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The module at an address, which is read now if it has not been.
    pub fn at(&mut self, address: u64) -> Option<&Loaded> {
        let mapping = self
            .code
            .iter()
            .find(|mapping| mapping.range.contains(&address))?;
        if self.tried.insert(mapping.range.start) {
            match self.load(mapping) {
                Ok(loaded) => drop(self.catalog.add(ObjectId(mapping.range.start), loaded)),
                // A core does not hold the recorder's file, whose frames nobody wants.
                Err(_) if tracking::is_recorder(&mapping.name()) => {}
                Err(error) => log::warn!("no symbols for {:?}: {error}", mapping.path),
            }
        }
        self.catalog.find(address)
    }

    fn load(&self, mapping: &Map) -> Result<Loaded, Box<dyn std::error::Error>> {
        let bytes = self.contents(mapping)?;
        let bias = bias(&bytes, mapping).ok_or("it has no code where it is mapped")?;
        let debug_file = debug_file::find(self.process.host(), &mapping.path, &bytes);
        Ok(Loaded {
            name: mapping.name().into(),
            object: Rc::new(CodeObject::parse_host(mapping.name(), bytes, debug_file)?),
            bias,
        })
    }

    fn contents(&self, mapping: &Map) -> Result<Bytes, Box<dyn std::error::Error>> {
        let range = &mapping.range;
        if mapping.name() == "[vdso]" {
            let mut image = vec![0; (range.end - range.start) as usize];
            let is_whole = self.process.read_all(range.start, &mut image);
            return Ok(is_whole.then_some(image).ok_or("it cannot be read")?.into());
        }
        Ok(self.process.host().mapped_file(mapping)?)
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
