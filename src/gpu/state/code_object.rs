//! The code objects that the runtime has loaded.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use bytes::Bytes;
use object::elf::{EM_AMDGPU, FileHeader64, PF_W, PT_LOAD};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, SymbolKind};
use wavestub_arch::Target;

use super::GpuState;
use super::uri::Origin;
use crate::gpu::{Error, Result};

/// `r_state` between changes.
const CONSISTENT: u32 = 0;
/// `r_state` while objects are appended.
const ADDING: u32 = 1;
const MAX_OBJECTS: usize = 1 << 20;
const MAX_URI_BYTES: usize = 16 << 10;
/// So much of each segment is compared with what is loaded. Device memory is slow to read.
const COMPARED_BYTES: usize = 256 << 10;
/// Enough of an image to hold its program headers.
pub const HEADER_BYTES: u64 = 4096;

/// The loader's `_amdgpu_r_debug`, which has glibc's layout.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RDebug {
    pub version: u32,
    padding: u32,
    first: u64,
    pub r_brk: u64,
    state: u32,
    end_padding: u32,
}

/// The start of glibc's `link_map`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LinkMap {
    bias: u64,
    name: u64,
    dynamic: u64,
    next: u64,
}

/// Names one load of a code object. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeObjectId(pub u64);

/// A code object, loaded on one GPU.
#[derive(Debug)]
pub struct CodeObject {
    pub id: CodeObjectId,
    /// Where the runtime says that it came from.
    pub uri: String,
    /// What to add to an ELF address to get the loaded address.
    pub bias: u64,
    /// The loaded addresses. It is empty if the image cannot be read.
    pub range: Range<u64>,
    /// What it was built for, which can be a generic target.
    pub target: Option<&'static Target>,
    /// Its image, once that has been read.
    image: OnceLock<Bytes>,
    /// The loaded addresses of its functions, in order.
    functions: OnceLock<Vec<u64>>,
}

impl CodeObject {
    /// Objects share equal images from this size on. A smaller one is not worth the search.
    pub const SHARED_BYTES: usize = 4 << 20;

    /// Describes the object whose image starts with `header`.
    fn new(uri: String, bias: u64, header: &[u8]) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (target, range) = layout(header, bias).unwrap_or((None, bias..bias));
        let id = CodeObjectId(NEXT.fetch_add(1, Ordering::Relaxed));
        Self {
            id,
            uri,
            bias,
            range,
            target,
            image: OnceLock::new(),
            functions: OnceLock::new(),
        }
    }
}

/// The target and the loaded addresses that an image's headers give.
pub fn layout(bytes: &[u8], bias: u64) -> Option<(Option<&'static Target>, Range<u64>)> {
    let header = FileHeader64::<LE>::parse(bytes)
        .ok()
        .filter(|header| header.e_machine(LE) == EM_AMDGPU)?;
    let loads = header
        .program_headers(LE, bytes)
        .ok()?
        .iter()
        .filter(|segment| segment.p_type(LE) == PT_LOAD);
    let start = loads.clone().map(|segment| segment.p_vaddr(LE)).min()?;
    let end = loads
        .map(|segment| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE)))
        .max()?;
    let start = bias.wrapping_add(start);
    Some((
        Target::from_elf_flags(header.e_flags(LE).0),
        start..bias.wrapping_add(end).max(start),
    ))
}

/// What a refresh found. Addresses can be reused, so take the removals first.
#[derive(Debug, Default)]
pub struct CodeChanges {
    pub added: Vec<Arc<CodeObject>>,
    pub removed: Vec<Arc<CodeObject>>,
}

#[derive(Default)]
pub struct CodeObjects {
    by_start: BTreeMap<u64, Arc<CodeObject>>,
    /// The objects by the address of their `link_map`.
    nodes: HashMap<u64, Arc<CodeObject>>,
    last_node: Option<u64>,
    /// The loader has said that it is appending, so the nodes that we know need no reading.
    appending: bool,
}

impl CodeObjects {
    pub fn insert(&mut self, object: CodeObject) -> Arc<CodeObject> {
        let object = Arc::new(object);
        self.by_start
            .insert(object.range.start, Arc::clone(&object));
        object
    }
}

impl GpuState {
    /// The loaded code objects, by address.
    pub fn code_objects(&self) -> impl Iterator<Item = &Arc<CodeObject>> {
        self.code.by_start.values()
    }

    /// Adds an object whose image is at hand, as in a core.
    pub(in crate::gpu) fn add_code_object(&mut self, uri: String, bias: u64, image: Vec<u8>) {
        let described = CodeObject::new(uri, bias, &image);
        self.code.insert(CodeObject {
            image: Bytes::from(image).into(),
            ..described
        });
    }

    /// The code object that is loaded at `address`.
    pub fn code_object_at(&self, address: u64) -> Option<&Arc<CodeObject>> {
        let (_, object) = self.code.by_start.range(..=address).next_back()?;
        object.range.contains(&address).then_some(object)
    }

    /// Reads a code object's ELF image. One that was loaded from memory is safe to read only
    /// while the thread that loads it stands at `r_brk`: the program may free it later.
    pub fn code_bytes(&self, object: &CodeObject) -> Result<Bytes> {
        if let Some(image) = object.image.get() {
            return Ok(image.clone());
        }
        let image = self.with_origin(&object.uri, |origin| {
            // Each GPU loads its own copy of an image, which can have hundreds of megabytes.
            let mut known = self.code_objects().filter_map(|other| other.image.get());
            let is_worth_it = origin.size >= Some(CodeObject::SHARED_BYTES as u64);
            match is_worth_it
                .then(|| known.find(|it| origin.holds(&self.memory, it)))
                .flatten()
            {
                Some(known) => Ok(known.clone()),
                None => self.read_loaded(object, origin).map(Bytes::from),
            }
        })?;
        Ok(object.image.get_or_init(|| image).clone())
    }

    /// The image that was loaded, from wherever it can still be found.
    fn read_loaded(&self, object: &CodeObject, origin: Origin) -> io::Result<Vec<u8>> {
        let Ok(memory) = self.memory.live() else {
            return origin.read(&self.memory, None);
        };
        let named = origin.read(&self.memory, None);
        let is_it = |image: &Vec<u8>| self.agrees(image, object.bias, COMPARED_BYTES);
        if named.as_ref().is_ok_and(is_it) {
            return named;
        }
        let others = origin.alternatives(memory.pid());
        if let Some(image) = others
            .iter()
            .find_map(|it| it.read(&self.memory, None).ok().filter(is_it))
        {
            return Ok(image);
        }
        let named = named?;
        // A loader may relocate code, and a program may patch it.
        if self.agrees(&named, object.bias, 0) {
            log::warn!(
                "the loaded code differs from {}, so its symbols may be wrong",
                object.uri
            );
            return Ok(named);
        }
        Err(io::Error::other(
            "it no longer holds the code that was loaded, and the process has kept no copy",
        ))
    }

    /// Whether memory at `bias` holds an image's program headers, and the first `length` bytes of each
    /// segment that nothing writes to. Memory that cannot be read counts as agreeing.
    fn agrees(&self, image: &[u8], bias: u64, length: usize) -> bool {
        let holds = |address: u64, expected: &[u8]| {
            let (at, mut found) = (bias.wrapping_add(address), vec![0; expected.len()]);
            self.read_global(at, &mut found).is_err() || found == expected
        };
        let header = FileHeader64::<LE>::parse(image);
        let Ok((header, segments)) = header.and_then(|it| Ok((it, it.program_headers(LE, image)?)))
        else {
            return holds(0, &image[..image.len().min(size_of::<FileHeader64<LE>>())]);
        };
        let mut fixed = segments
            .iter()
            .filter(|it| it.p_type(LE) == PT_LOAD && !it.p_flags(LE).contains(PF_W));
        let headers = header.e_phoff(LE) as usize + size_of_val(segments);
        fixed.all(|segment| {
            let bytes = segment.data(LE, image).unwrap_or_default();
            // The ELF header is left out: a program may edit it to get past the loader's checks.
            let (start, end) = match segment.p_offset(LE) {
                0 => (size_of::<FileHeader64<LE>>(), length.max(headers)),
                _ => (0, length),
            };
            let compared = bytes.get(start..end.min(bytes.len())).unwrap_or_default();
            holds(segment.p_vaddr(LE).wrapping_add(start as u64), compared)
        })
    }

    fn with_origin<T>(&self, uri: &str, read: impl FnOnce(Origin) -> io::Result<T>) -> Result<T> {
        let failed = |cause: String| Error::CodeObject {
            uri: uri.into(),
            cause,
        };
        let origin =
            Origin::parse(uri).ok_or_else(|| failed("it is no file:// or memory:// URI".into()))?;
        read(origin).map_err(|error| failed(error.to_string()))
    }

    /// Reads the runtime's list, and says how it has changed.
    pub(in crate::gpu) fn read_code_list(&mut self, r_debug: u64) -> Result<CodeChanges> {
        let list: RDebug = self.memory.read_pod(r_debug)?;
        let mut changes = CodeChanges::default();
        let appending = std::mem::replace(&mut self.code.appending, list.state == ADDING);
        // A core keeps the list as it was caught.
        if list.state != CONSISTENT && self.memory.live().is_ok() {
            return Ok(changes);
        }
        let resume_at = self.code.last_node.filter(|_| appending);
        let mut nodes: HashMap<u64, LinkMap> = HashMap::new();
        let mut order = Vec::new();
        let mut next = resume_at.unwrap_or(list.first);
        while next != 0 {
            let node: LinkMap = self.memory.read_pod(next)?;
            if nodes.insert(next, node).is_some() || nodes.len() > MAX_OBJECTS {
                return Err(Error::CodeList("it does not end"));
            }
            order.push(next);
            next = node.next;
        }
        self.code.last_node = order.last().copied();
        if resume_at.is_none() {
            let stale = |at: &u64, object: &mut Arc<CodeObject>| {
                nodes.get(at).is_none_or(|node| node.bias != object.bias)
            };
            changes
                .removed
                .extend(self.code.nodes.extract_if(stale).map(|(_, object)| object));
            changes.removed.sort_by_key(|object| object.id);
            for object in &changes.removed {
                self.code.by_start.remove(&object.range.start);
                self.forget_code(object.range.clone());
            }
        }
        for at in order {
            if !self.code.nodes.contains_key(&at) {
                let uri = self.read_name(nodes[&at].name);
                let bias = nodes[&at].bias;
                let header = self.header_of(&uri, bias);
                let object = self.code.insert(CodeObject::new(uri, bias, &header));
                self.code.nodes.insert(at, Arc::clone(&object));
                changes.added.push(object);
            }
        }
        Ok(changes)
    }

    /// The start of the image that `uri` names, unless one with another layout is loaded. With
    /// neither, the object has no addresses, and reading its image says why.
    fn header_of(&self, uri: &str, bias: u64) -> Vec<u8> {
        let named = self.with_origin(uri, |it| it.read(&self.memory, Some(HEADER_BYTES)));
        let [named, loaded] = [named, self.loaded_header(bias)].map(Result::unwrap_or_default);
        let range = |header| layout(header, bias).map(|(_, range)| range);
        match range(&loaded).is_none_or(|it| Some(it) == range(&named)) {
            true => named,
            false => loaded,
        }
    }

    /// An image's first segment holds its headers, and is loaded at the bias.
    pub(in crate::gpu) fn loaded_header(&self, bias: u64) -> Result<Vec<u8>> {
        let mut header = vec![0; HEADER_BYTES as usize];
        self.memory.read(bias, &mut header)?;
        Ok(header)
    }

    fn read_name(&self, address: u64) -> String {
        let mut name = Vec::new();
        let mut chunk = [0; 256];
        while name.len() < MAX_URI_BYTES {
            let length = self
                .memory
                .read_some(address.saturating_add(name.len() as u64), &mut chunk);
            let end = memchr::memchr(0, &chunk[..length]);
            name.extend_from_slice(&chunk[..end.unwrap_or(length)]);
            if end.is_some() || length < chunk.len() {
                break;
            }
        }
        String::from_utf8_lossy(&name).into_owned()
    }

    /// The loaded addresses, in order, of the symbols that `wanted` picks by kind and name.
    fn symbol_addresses(
        &self,
        object: &CodeObject,
        wanted: impl Fn(SymbolKind, &[u8]) -> bool,
    ) -> Result<Vec<u64>> {
        let bytes = self.code_bytes(object)?;
        let file = ElfFile64::<LE>::parse(&bytes[..]).map_err(|error| Error::CodeObject {
            uri: object.uri.clone(),
            cause: error.to_string(),
        })?;
        let mut addresses: Vec<u64> = (file.symbols().chain(file.dynamic_symbols()))
            .filter(|symbol| {
                symbol
                    .name_bytes()
                    .is_ok_and(|name| wanted(symbol.kind(), name))
            })
            .map(|symbol| object.bias.wrapping_add(symbol.address()))
            .filter(|address| object.range.contains(address))
            .collect();
        addresses.sort_unstable();
        addresses.dedup();
        Ok(addresses)
    }

    pub(in crate::gpu) fn kernel_descriptors(&self, object: &CodeObject) -> Result<Vec<u64>> {
        self.symbol_addresses(object, |kind, name| {
            kind == SymbolKind::Data && name.ends_with(b".kd")
        })
    }

    /// From the start of the function that holds `pc` to the start of the next.
    pub(in crate::gpu) fn function_around(
        &self,
        object: &CodeObject,
        pc: u64,
    ) -> Option<Range<u64>> {
        let list = || {
            self.symbol_addresses(object, |kind, _| kind == SymbolKind::Text)
                .unwrap_or_default()
        };
        let functions = object.functions.get_or_init(list);
        let (before, after) = functions.split_at(functions.partition_point(|&start| start <= pc));
        Some(*before.last()?..*after.first().unwrap_or(&object.range.end))
    }
}
