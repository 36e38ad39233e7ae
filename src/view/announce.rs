//! Tells the client of code objects through the JIT interface, in memory that the daemon serves.
//!
//! The client reads a descriptor, a list of entries and an ELF image for each. It hears of one
//! change at a time, as a hit on the hook function.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;

use super::carrier::Image;
use super::placeholders::Placeholders;
use super::{Client, hook};
use crate::debuggee::Process;
use crate::host::libraries::Library;
use crate::symbols::{Loaded, ObjectId};

/// Addresses that no process uses: far above sanitisers' shadows and far below programs and libraries.
pub const SERVED: Range<u64> = 0x4f00_0000_0000..0x5000_0000_0000;
/// Where the hook library seems to be.
pub const HOOK: u64 = SERVED.start;
/// From here up, each entry is followed by its image. No address is used twice.
const ENTRIES: u64 = SERVED.start + 0x10_0000;
/// From here up lie the stand-ins.
pub const STAND_INS: u64 = SERVED.start + 0xb0_0000_0000;
/// Each takes gdb some round trips at every `run`.
const MOST_STAND_INS: usize = 16;
/// From here up lie the placeholders.
pub const PLACEHOLDERS: u64 = SERVED.start + 0xc0_0000_0000;
const ENTRY_SIZE: u64 = 32;
const PAGE: u64 = 0x1000;

/// The descriptor's `action_flag`.
#[derive(Clone, Copy)]
enum Change {
    None = 0,
    Register = 1,
    Unregister = 2,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Real(ObjectId),
    /// The part of a large object with this number.
    Part(ObjectId, usize),
    Placeholder(ObjectId),
}

#[derive(Clone)]
pub(super) struct Announcer {
    client: Client,
    hook: Vec<u8>,
    placeholders: Placeholders,
    /// The address of each object's entry, or `None` if it has no image.
    known: HashMap<Key, Option<u64>>,
    /// The registered images, by the addresses of their entries.
    entries: BTreeMap<u64, Rc<Image>>,
    /// lldb reads an entry once more after it is unregistered.
    retired: Option<(u64, Rc<Image>)>,
    next_entry: u64,
    last_change: (Change, u64),
    /// The objects that are registered, whole or in part. Another thread may have unloaded one just
    /// before a stop, so that the client has yet to hear.
    registered: HashMap<ObjectId, Loaded>,
    /// Those that gdb has put a breakpoint in.
    with_breakpoints: HashMap<ObjectId, Loaded>,
    /// The addresses of each object that gdb's watchpoints may refer to.
    with_watchpoints: HashMap<ObjectId, Range<u64>>,
    /// The placeholder for the object that was unregistered last.
    successor: Option<ObjectId>,
    /// The last run's GPU code, which is listed as libraries until the program's own are loaded.
    /// At `run`, gdb looks its breakpoints up before it reads the list of code objects, and disables
    /// any that it does not find.
    pub stand_ins: Vec<Rc<Image>>,
}

impl Announcer {
    /// Registers all that is there already: a client reads the whole list when it finds the hook.
    pub fn new(process: &mut Process, client: Client) -> Self {
        let mut announcer = Self {
            client,
            hook: hook_library(process, client),
            placeholders: Placeholders::default(),
            known: HashMap::new(),
            entries: BTreeMap::new(),
            retired: None,
            next_entry: ENTRIES,
            last_change: (Change::None, 0),
            registered: HashMap::new(),
            with_breakpoints: HashMap::new(),
            with_watchpoints: HashMap::new(),
            successor: None,
            stand_ins: Vec::new(),
        };
        if client == Client::Gdb {
            announcer.placeholders.add_executable(process);
        }
        process.defer_idle_objects();
        while announcer.announce_next(process) {}
        announcer
    }

    /// Empties the list, so that everything is announced anew.
    pub fn withdraw_all(&mut self) {
        self.known.clear();
        self.registered.clear();
        self.entries.clear();
        self.last_change = (Change::None, 0);
    }

    /// What is to stand in for this process's code in the next run: the latest images.
    pub fn into_stand_ins(self) -> Vec<Rc<Image>> {
        self.entries
            .into_values()
            .rev()
            .take(MOST_STAND_INS)
            .collect()
    }

    pub fn follow_libraries(&mut self, process: &mut Process, libraries: &[Library]) {
        self.placeholders.follow_libraries(process, libraries);
    }

    /// gdb disables a breakpoint whose code has gone, so such code leaves a placeholder behind.
    pub fn note_breakpoint(&mut self, address: u64) {
        self.with_breakpoints.extend(self.gdbs_object_at(address));
    }

    /// gdb 13 crashes if the object that a watchpoint's expression refers to is unregistered. So
    /// the one at this address stays after its unloading, until its addresses are used again.
    pub fn note_watchpoint(&mut self, address: u64) {
        let found = self.gdbs_object_at(address);
        self.with_watchpoints
            .extend(found.map(|(id, loaded)| (id, loaded.range())));
    }

    fn gdbs_object_at(&self, address: u64) -> Option<(ObjectId, Loaded)> {
        let mut all = self
            .registered
            .iter()
            .filter(|_| self.client == Client::Gdb);
        let (id, loaded) = all.find(|(_, loaded)| loaded.range().contains(&address))?;
        Some((*id, loaded.clone()))
    }

    /// Makes one change that the client has yet to hear of. Returns whether there was any.
    pub fn announce_next(&mut self, process: &mut Process) -> bool {
        while let Some((key, loaded)) = self.next_difference(process) {
            let change = match loaded {
                Some(loaded) => self.register(key, &loaded, process),
                None => self.unregister(key),
            };
            if let Some(change) = change {
                self.last_change = change;
                return true;
            }
        }
        false
    }

    /// An object to register, or a key to unregister. The order matters to gdb: it can crash if a
    /// real object comes before its placeholder has gone, and disables breakpoints if another
    /// object comes between the two.
    fn next_difference(&mut self, process: &Process) -> Option<(Key, Option<Loaded>)> {
        let (catalog, known) = (process.catalog(), &self.known);
        if let Some(id) = self.successor.take()
            && let Some((_, loaded)) = self.placeholders.unpaired(catalog).find(|p| p.0 == id)
            && !known.contains_key(&Key::Placeholder(id))
        {
            return Some((Key::Placeholder(id), Some(loaded.clone())));
        }
        let is_reused = |old: &Range<u64>| {
            catalog
                .iter()
                .any(|(_, new)| new.range().start < old.end && old.start < new.range().end)
        };
        let is_gone = |key: &&Key| match key {
            Key::Real(id) | Key::Part(id, _) => {
                catalog.get(*id).is_none() && self.with_watchpoints.get(id).is_none_or(is_reused)
            }
            Key::Placeholder(id) => self.placeholders.catalog().get(*id).is_none(),
        };
        if let Some(key) = known.keys().find(is_gone) {
            if let Key::Real(id) = key {
                let loaded = self.with_breakpoints.remove(id);
                self.successor = loaded.and_then(|loaded| self.placeholders.keep(&loaded));
            }
            return Some((*key, None));
        }
        let mut parts = process
            .dormant()
            .parts()
            .map(|(id, number)| (id, Key::Part(id, number)));
        if let Some((id, key)) = parts.find(|(_, key)| !known.contains_key(key)) {
            return Some((key, Some(catalog.get(id)?.clone())));
        }
        if let Some((id, loaded)) = catalog.iter().find(|(id, loaded)| {
            let is_whole = !loaded.object.is_large() && !process.dormant().has(*id);
            is_whole && !known.contains_key(&Key::Real(*id))
        }) {
            let replaced = self.placeholders.pair(id, loaded).into_iter();
            let twin = (replaced.map(Key::Placeholder)).find(|key| known.contains_key(key));
            return Some(twin.map_or((Key::Real(id), Some(loaded.clone())), |twin| (twin, None)));
        }
        let mut wanted = self
            .placeholders
            .unpaired(catalog)
            .map(|(id, loaded)| (Key::Placeholder(id), loaded));
        wanted
            .find(|(key, _)| !known.contains_key(key))
            .map(|(key, loaded)| (key, Some(loaded.clone())))
    }

    fn register(
        &mut self,
        key: Key,
        loaded: &Loaded,
        process: &mut Process,
    ) -> Option<(Change, u64)> {
        self.known.insert(key, None);
        let part = match key {
            Key::Part(id, number) => Some(process.dormant().part(id, number)?),
            Key::Real(_) | Key::Placeholder(_) => None,
        };
        let image = Image::build(loaded, part, self.client);
        let image =
            image.map_err(|error| process.warn(format!("no symbols for {}: {error}", loaded.name)));
        let (entry, image) = (self.next_entry, image.ok()?);
        self.next_entry = (entry + ENTRY_SIZE + image.elf.len() as u64).next_multiple_of(PAGE);
        self.known.insert(key, Some(entry));
        self.entries.insert(entry, Rc::new(image));
        if let Key::Real(id) | Key::Part(id, _) = key {
            self.registered.insert(id, loaded.clone());
        }
        Some((Change::Register, entry))
    }

    fn unregister(&mut self, key: Key) -> Option<(Change, u64)> {
        if let Key::Real(id) | Key::Part(id, _) = key {
            self.registered.remove(&id);
        }
        let entry = self.known.remove(&key)??;
        self.retired = self.entries.remove_entry(&entry);
        Some((Change::Unregister, entry))
    }

    /// Whether the client believes there is code at `address` where the process has none.
    pub fn is_imaginary(&self, process: &Process, address: u64) -> bool {
        let announced = || {
            self.entries
                .values()
                .any(|image| image.range.contains(&address))
        };
        SERVED.contains(&address) || (!process.is_gpu_code(address) && announced())
    }

    /// The code that has yet to load.
    pub fn placeholders(&self) -> &crate::symbols::Catalog {
        self.placeholders.catalog()
    }

    pub fn hook_file(&self) -> &[u8] {
        &self.hook
    }

    pub fn hook_range(&self) -> Range<u64> {
        HOOK..HOOK + self.hook.len() as u64
    }

    /// Reads served memory, and returns how much of `bytes` it filled.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        if address >= PLACEHOLDERS {
            return self.placeholders.read(address, bytes);
        }
        if address < ENTRIES {
            let (before, rest) = self.hook.split_at(hook::DESCRIPTOR as usize);
            let descriptor = self.descriptor();
            let parts = [
                before,
                bytemuck::bytes_of(&descriptor),
                &rest[hook::DESCRIPTOR_SIZE..],
            ];
            return read_parts(&parts, address - HOOK, bytes);
        }
        let below = self.entries.range(..=address).next_back();
        let retired = self
            .retired
            .iter()
            .map(|(entry, image)| (entry, image))
            .filter(|(entry, _)| **entry <= address);
        let Some((&entry, image)) = retired.chain(below).max_by_key(|(entry, _)| **entry) else {
            return 0;
        };
        let next = self
            .entries
            .range(entry + 1..)
            .next()
            .map_or(0, |(next, _)| *next);
        let previous = self
            .entries
            .range(..entry)
            .next_back()
            .map_or(0, |(previous, _)| *previous);
        let header = [next, previous, entry + ENTRY_SIZE, image.elf.len() as u64];
        read_parts(
            &[bytemuck::bytes_of(&header), &image.elf],
            address - entry,
            bytes,
        )
    }

    fn descriptor(&self) -> [u64; 3] {
        const VERSION: u64 = 1;
        let (change, entry) = self.last_change;
        [
            VERSION | (change as u64) << 32,
            entry,
            self.entries.keys().next().copied().unwrap_or(0),
        ]
    }
}

/// Reads from `parts` laid end to end.
fn read_parts(parts: &[&[u8]], offset: u64, bytes: &mut [u8]) -> usize {
    let (mut skip, mut filled) = (offset as usize, 0);
    for part in parts {
        let rest = part.get(skip..).unwrap_or_default();
        let length = rest.len().min(bytes.len() - filled);
        bytes[filled..filled + length].copy_from_slice(&rest[..length]);
        filled += length;
        skip = skip.saturating_sub(part.len());
    }
    filled
}

fn hook_library(process: &Process, client: Client) -> Vec<u8> {
    const LARGEST_VDSO: usize = 64 * 1024;
    let real = process
        .host()
        .auxv()
        .ok()
        .and_then(|auxv| auxv.get(libc::AT_SYSINFO_EHDR));
    let real = real.filter(|address| client == Client::Lldb && *address > HOOK);
    let mapping = process
        .host()
        .mappings()
        .unwrap_or_default()
        .into_iter()
        .find(|m| Some(m.range.start) == real);
    let mut bytes = vec![
        0;
        mapping
            .map_or(0, |m| (m.range.end - m.range.start) as usize)
            .min(LARGEST_VDSO)
    ];
    let vdso = real.and_then(|address| {
        let length = process.read(address, &mut bytes).ok()?;
        Some(hook::Vdso {
            bytes: &bytes[..length],
            distance: address - HOOK,
        })
    });
    hook::build(vdso)
        .or_else(|_| hook::build(None))
        .expect("the library alone is constant")
}
