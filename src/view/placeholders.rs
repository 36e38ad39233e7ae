//! Code objects that the program carries and has not loaded yet, shown to gdb at made-up addresses.
//!
//! HIP loads GPU code at the first launch. Until then gdb would slide a breakpoint on a kernel's line
//! to the next host line, or refuse it. lldb leaves such a breakpoint pending and needs none of this.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use object::Object;

use super::{announce, carrier};
use crate::debuggee::Process;
use crate::host::{self, libraries::Library};
use crate::symbols::{Bias, Catalog, Loaded, ObjectError, ObjectId, bundle};

/// gdb takes up to 20 ms for each object, so later ones wait until they are loaded.
const MOST: u64 = 128;
/// The addresses set aside for each.
const SPAN: u64 = 1 << 30;

#[derive(Clone, Default)]
pub(super) struct Placeholders {
    catalog: Catalog,
    /// The placeholders that came from each library that has been looked at.
    libraries: BTreeMap<PathBuf, Vec<ObjectId>>,
    /// The placeholder that each loaded object stands in for.
    twins: HashMap<ObjectId, ObjectId>,
    /// For each placeholder, the first of its [`bundle::Variants`].
    first_variants: HashMap<ObjectId, ObjectId>,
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
        let is_gone =
            |path: &PathBuf, _: &mut _| !libraries.iter().any(|library| library.name == *path);
        for id in self
            .libraries
            .extract_if(.., is_gone)
            .flat_map(|(_, ids)| ids)
        {
            self.catalog.remove(id);
        }
        for path in libraries.iter().map(|library| library.name.clone()) {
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
        let chips = if process.is_dumped() || process.targets().is_empty() {
            Vec::new()
        } else {
            process.code_targets()
        };
        let has_lines = |file: &[u8]| {
            object::File::parse(file).is_ok_and(|elf| elf.section_by_name(".debug_line").is_some())
        };
        let file = (process.host().locate(path))
            .and_then(|path| host::map_file(&path))
            .ok()
            .filter(|file| !chips.is_empty() && (!only_with_lines || has_lines(file)));
        let Some(file) = file else { return Vec::new() };

        self.catalog.host_types = process.catalog().host_types.clone();
        self.catalog.host_types.look_in(process.host());
        let name = path.display().to_string();
        let mut ids = Vec::new();
        for variants in bundle::embedded_code_objects(&file, &chips) {
            if self.free_id().is_none() {
                break;
            }
            if let Err(error) = variants.and_then(|it| self.add_variants(&name, it, &mut ids)) {
                process.warn(format!("cannot read the GPU code in {name}: {error}"));
            }
        }
        ids
    }

    /// Adds their ids to `ids`.
    fn add_variants(
        &mut self,
        name: &str,
        variants: bundle::Variants,
        ids: &mut Vec<ObjectId>,
    ) -> Result<(), ObjectError> {
        let first = ids.len();
        for bytes in variants {
            let Some(id) = self.free_id() else { break };
            if self.insert(id, name, bytes)? {
                ids.push(id);
                self.first_variants.insert(id, ids[first]);
            }
        }
        Ok(())
    }

    fn free_id(&self) -> Option<ObjectId> {
        (0..MOST)
            .map(ObjectId)
            .find(|id| self.catalog.get(*id).is_none())
    }

    /// Returns whether the object can be shown whole, and fits in its span.
    fn insert(&mut self, id: ObjectId, name: &str, bytes: Bytes) -> Result<bool, ObjectError> {
        let bias = Bias(announce::PLACEHOLDERS + id.0 * SPAN);
        self.first_variants.insert(id, id);
        let loaded = self.catalog.insert(id, name, bytes, bias)?;
        let range = loaded.range();
        let fits = !loaded.object.is_large()
            && range.start >= bias.0
            && range.end.wrapping_sub(bias.0) <= SPAN;
        if !fits {
            self.catalog.remove(id);
        }
        Ok(fits)
    }

    fn twin_of(&self, loaded: &Loaded) -> Option<ObjectId> {
        let same = |(_, other): &(_, &Loaded)| other.object.bytes() == loaded.object.bytes();
        self.catalog.iter().find(same).map(|(id, _)| id)
    }

    /// The placeholder for an object that has been unloaded, made now if it has none.
    pub fn keep(&mut self, loaded: &Loaded) -> Option<ObjectId> {
        self.twin_of(loaded).or_else(|| {
            let (id, object) = (self.free_id()?, &loaded.object);
            let fits = self.insert(id, object.name(), object.bytes().clone());
            fits.ok()?.then_some(id)
        })
    }

    /// Finds and remembers the placeholder for a loaded object. Returns those that it replaces:
    /// the variants that the runtime passed over, and last that one.
    pub fn pair(&mut self, id: ObjectId, loaded: &Loaded) -> Vec<ObjectId> {
        let Some(twin) = self.twin_of(loaded) else {
            return Vec::new();
        };
        self.twins.insert(id, twin);
        let others = self.catalog.iter().map(|(other, _)| other);
        let others = others.filter(|other| *other != twin && self.are_variants(*other, twin));
        others.chain([twin]).collect()
    }

    fn are_variants(&self, one: ObjectId, other: ObjectId) -> bool {
        self.first_variants.get(&one) == self.first_variants.get(&other)
    }

    /// The placeholders whose code is not loaded, in any variant.
    pub fn unpaired(&mut self, loaded: &Catalog) -> impl Iterator<Item = (ObjectId, &Loaded)> {
        self.twins.retain(|id, _| loaded.get(*id).is_some());
        let is_paired = |id| self.twins.values().any(|twin| self.are_variants(*twin, id));
        self.catalog.iter().filter(move |(id, _)| !is_paired(*id))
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
