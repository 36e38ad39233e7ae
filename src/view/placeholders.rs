//! Code objects that the program carries and has not loaded yet, shown to gdb at made-up addresses.
//!
//! HIP loads GPU code at the first launch. Until then gdb would slide a breakpoint on a kernel's line
//! to the next host line, or refuse it. lldb leaves such a breakpoint pending and needs none of this.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use object::Object;

use super::{announce, carrier};
use crate::debuggee::Process;
use crate::host::{self, libraries::Library};
use crate::symbols::{Bias, Catalog, Loaded, ObjectId, bundle};

/// gdb takes up to 20 ms for each object, so later ones wait until they are loaded.
const MOST: usize = 128;
/// The addresses set aside for each.
const SPAN: u64 = 1 << 30;

#[derive(Default)]
pub(super) struct Placeholders {
    catalog: Catalog,
    /// The placeholders that came from each library that has been looked at.
    libraries: BTreeMap<PathBuf, Vec<ObjectId>>,
    /// The placeholder that each loaded object stands in for.
    twins: HashMap<ObjectId, ObjectId>,
}

impl Placeholders {
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn add_executable(&mut self, process: &mut Process) {
        if let Ok(path) = process.host().executable() {
            self.add_file(process, &path, false);
        }
    }

    pub fn follow_libraries(&mut self, process: &mut Process, libraries: &[Library]) {
        let is_gone = |path: &PathBuf, _: &mut _| {
            !libraries
                .iter()
                .any(|library| Path::new(&library.name) == path)
        };
        for id in self
            .libraries
            .extract_if(.., is_gone)
            .flat_map(|(_, ids)| ids)
        {
            self.catalog.remove(id);
        }
        for path in libraries.iter().map(|library| PathBuf::from(&library.name)) {
            if !self.libraries.contains_key(&path) {
                let ids = self.add_file(process, &path, true);
                self.libraries.insert(path, ids);
            }
        }
    }

    fn add_file(
        &mut self,
        process: &mut Process,
        path: &Path,
        only_with_lines: bool,
    ) -> Vec<ObjectId> {
        let chips = if process.is_dumped() {
            Vec::new()
        } else {
            process.targets()
        };
        let has_lines = |file: &[u8]| {
            object::File::parse(file).is_ok_and(|elf| elf.section_by_name(".debug_line").is_some())
        };
        let file = host::map_file(path)
            .ok()
            .filter(|file| !chips.is_empty() && (!only_with_lines || has_lines(file)));
        let Some(file) = file else { return Vec::new() };

        let name = path.display().to_string();
        let taken: Vec<_> = self.catalog.iter().map(|(id, _)| id).collect();
        let free = (0..MOST as u64)
            .map(ObjectId)
            .filter(|id| !taken.contains(id));
        let mut ids = Vec::new();
        for (id, bytes) in free.zip(bundle::embedded_code_objects(&file, &chips)) {
            let bias = Bias(announce::PLACEHOLDERS + id.0 * SPAN);
            match bytes
                .and_then(|bytes| self.catalog.insert(id, &name, bytes, bias))
                .map(Loaded::range)
            {
                Ok(range) if range.start >= bias.0 && range.end.wrapping_sub(bias.0) <= SPAN => {
                    ids.push(id)
                }
                Ok(_) => drop(self.catalog.remove(id)),
                Err(error) => process.warn(format!("cannot read the GPU code in {name}: {error}")),
            }
        }
        ids
    }

    /// Finds and remembers the placeholder for a loaded object.
    pub fn pair(&mut self, id: ObjectId, loaded: &Loaded) -> Option<ObjectId> {
        let same = |(_, other): &(_, &Loaded)| other.object.bytes() == loaded.object.bytes();
        let (twin, _) = self.catalog.iter().find(same)?;
        self.twins.insert(id, twin);
        Some(twin)
    }

    /// The placeholders whose code is not loaded.
    pub fn unpaired(&mut self, loaded: &Catalog) -> impl Iterator<Item = (ObjectId, &Loaded)> {
        self.twins.retain(|id, _| loaded.get(*id).is_some());
        self.catalog
            .iter()
            .filter(|(id, _)| !self.twins.values().any(|twin| twin == id))
    }

    /// Reads shadow text. A placeholder's variables have no values yet, so they cannot be read.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let left = self.catalog.find(address).and_then(|loaded| {
            let at = loaded.bias.unload(address);
            let mut sections = loaded.object.sections().iter();
            sections
                .find(|section| section.code.is_some() && section.range.contains(&at))
                .map(|s| s.range.end.0 - at.0)
        });
        let length = bytes.len().min(left.unwrap_or(0) as usize);
        bytes[..length].fill(0);
        carrier::shadow(&self.catalog, address, &mut bytes[..length]);
        length
    }
}
