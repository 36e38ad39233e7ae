//! The code objects that one process has loaded.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;

use super::host::HostTypes;
use super::{Bias, CodeObject, ObjectError, SourceLine, Symbol};
use crate::gpu::{Dispatch, GpuState};

/// How much of a kernel's arguments is searched for pointers.
const MOST_ARGUMENT_BYTES: u64 = 4096;

/// Names one load of a code object. The caller of [`Catalog::insert`] chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub u64);

/// A code object at an address.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// Where it was loaded from.
    pub name: Rc<str>,
    /// Each GPU loads its own copy of an image, and all share this.
    pub object: Rc<CodeObject>,
    pub bias: Bias,
}

impl Loaded {
    /// The addresses that it takes in the process.
    pub fn range(&self) -> Range<u64> {
        let extent = self.object.extent();
        self.bias.load(extent.start)..self.bias.load(extent.end)
    }

    /// The function whose code holds `pc`.
    pub fn function_at(&self, pc: u64) -> Option<&Symbol> {
        self.object.function_at(self.bias.unload(pc))
    }

    /// What follows each function that ends within a branch's reach of `pc`, up to the next one.
    pub fn gaps_near(&self, pc: u64) -> impl Iterator<Item = Range<u64>> {
        const REACH: u64 = 128 << 10;
        let (all, end) = (self.object.functions(), self.range().end);
        let first =
            all.partition_point(|it| self.bias.load(it.range.end) < pc.saturating_sub(REACH));
        let starts = all[first..].iter().skip(1);
        let starts = starts.map(|it| self.bias.load(it.range.start)).chain([end]);
        (all[first..].iter().zip(starts))
            .filter(|(function, _)| !function.range.is_empty())
            .map(|(function, next)| self.bias.load(function.range.end)..next)
            .take_while(move |gap| gap.start < pc.saturating_add(REACH))
    }
}

/// A function, physical or inlined, and the line in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    /// Demangled, without parameters.
    pub function: String,
    pub line: Option<SourceLine<'a>>,
}

/// A process's loaded code objects, by id and by address.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    by_id: HashMap<ObjectId, Loaded>,
    by_start: BTreeMap<u64, ObjectId>,
    /// What completes the objects' types.
    pub host_types: Rc<HostTypes>,
}

impl Catalog {
    /// Parses and adds an object. On an error the catalog is as it was.
    pub fn insert(
        &mut self,
        id: ObjectId,
        name: &str,
        bytes: Bytes,
        bias: Bias,
    ) -> Result<&Loaded, ObjectError> {
        let is_same = |it: &&Rc<CodeObject>| std::ptr::eq(&it.bytes()[..], &bytes[..]);
        let may_be_shared = bytes.len() >= crate::gpu::CodeObject::SHARED_BYTES;
        let mut known = self.by_id.values().map(|it| &it.object);
        let object = match may_be_shared.then(|| known.find(is_same)).flatten() {
            Some(object) => Rc::clone(object),
            None => {
                let mut object = CodeObject::parse(name, bytes)?;
                object.host_types = Rc::clone(&self.host_types);
                Rc::new(object)
            }
        };
        let name = name.into();
        Ok(self.add(id, Loaded { name, object, bias }))
    }

    /// Adds an object that is already parsed.
    pub fn add(&mut self, id: ObjectId, loaded: Loaded) -> &Loaded {
        self.remove(id);
        self.by_start.insert(loaded.range().start, id);
        self.by_id.entry(id).or_insert(loaded)
    }

    /// Forgets an object.
    pub fn remove(&mut self, id: ObjectId) -> Option<Loaded> {
        let loaded = self.by_id.remove(&id)?;
        let start = loaded.range().start;
        // A newer object may have taken its address already.
        if self.by_start.get(&start) == Some(&id) {
            self.by_start.remove(&start);
        }
        Some(loaded)
    }

    /// The object with this id.
    pub fn get(&self, id: ObjectId) -> Option<&Loaded> {
        self.by_id.get(&id)
    }

    /// Every object, by address.
    pub fn iter(&self) -> impl Iterator<Item = (ObjectId, &Loaded)> {
        self.by_start.values().map(|&id| (id, &self.by_id[&id]))
    }

    /// The object that holds `address`.
    pub fn find(&self, address: u64) -> Option<&Loaded> {
        let (_, id) = self.by_start.range(..=address).next_back()?;
        self.get(*id)
            .filter(|loaded| loaded.range().contains(&address))
    }

    /// The objects that take any of these addresses.
    pub fn overlapping(&self, addresses: Range<u64>) -> impl Iterator<Item = &Loaded> {
        let below = self.by_start.range(..addresses.end).rev();
        (below.map(|(_, id)| &self.by_id[id]))
            .take_while(move |loaded| loaded.range().end > addresses.start)
    }

    /// The demangled name of the function around `pc`; of a kernel, given its entry address.
    /// This reads no DWARF.
    pub fn function_name(&self, pc: u64) -> Option<String> {
        Some(self.find(pc)?.function_at(pc)?.display_name())
    }

    /// The words of a launch's declared arguments, any of which may be a pointer.
    pub fn argument_words(&self, gpu: &GpuState, dispatch: &Dispatch) -> Option<Vec<u64>> {
        let loaded = self.find(dispatch.entry)?;
        let arguments = &loaded
            .object
            .kernel(loaded.function_at(dispatch.entry)?)?
            .arguments;
        let size = arguments
            .iter()
            .map(|it| it.offset.saturating_add(it.size))
            .max();
        let mut words = vec![0u64; (size.unwrap_or(0).min(MOST_ARGUMENT_BYTES) / 8) as usize];
        gpu.read_global(dispatch.kernarg, bytemuck::cast_slice_mut(&mut words))
            .ok()?;
        Some(words)
    }

    /// The source line of the instruction at `pc`.
    pub fn line_at(&self, pc: u64) -> Option<SourceLine<'_>> {
        let loaded = self.find(pc)?;
        loaded.object.debug_info()?.line_at(loaded.bias.unload(pc))
    }

    /// The inlined functions at `pc`, innermost first, and last the physical one.
    pub fn places(&self, pc: u64) -> Vec<Place<'_>> {
        let mut places = Vec::new();
        let mut line = self.line_at(pc);
        let scopes = self.find(pc).and_then(|loaded| {
            Some(
                loaded
                    .object
                    .debug_info()?
                    .scopes_at(loaded.bias.unload(pc)),
            )
        });
        for scope in scopes.into_iter().flatten() {
            if scope.tag() == gimli::DW_TAG_inlined_subroutine {
                let function = scope.name().unwrap_or("??").to_owned();
                places.push(Place { function, line });
                line = scope.call_site();
            }
        }
        places.extend(
            self.function_name(pc)
                .map(|function| Place { function, line }),
        );
        places
    }
}
