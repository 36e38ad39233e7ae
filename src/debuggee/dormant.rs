//! Code objects that a client does not hear of before their first launch.
//!
//! Both clients take longer over each object than over the last, and a framework loads thousands
//! of which it runs few. So past the first few, an object only gets a trap at each kernel's entry.
//! The first wave that meets one waits there while the client hears of the object and sets its
//! pending breakpoints.
//!
//! A large object would take a client minutes, so it is never announced whole. It gets a trap at
//! every function, and the client hears of the [`Part`] around each one that a wave enters.

use std::collections::{BTreeMap, BTreeSet};

use super::Settings;
use super::planter::Planting;
use super::sites::Owner;
use crate::symbols::{Loaded, ObjectId, Part, Stopped, Symbol, unwind};

/// So many objects are announced as they load. Each takes gdb some 80 round trips.
const EAGER: usize = 8;
/// And so many if they have lines, since a user may ask about those at any time.
const EAGER_WITH_LINES: usize = 16;

#[derive(Default)]
pub struct Dormant {
    objects: BTreeSet<ObjectId>,
    /// Those that have been left awake for their lines.
    with_lines: BTreeSet<ObjectId>,
    /// The parts of each large object that have woken, in that order.
    parts: BTreeMap<ObjectId, Vec<Part>>,
}

impl Dormant {
    /// Forgets an object. Returns whether a client may have heard of it.
    pub fn forget(&mut self, id: ObjectId) -> bool {
        self.with_lines.remove(&id);
        let has_parts = self.parts.remove(&id).is_some();
        !self.objects.remove(&id) || has_parts
    }

    pub fn has(&self, id: ObjectId) -> bool {
        self.objects.contains(&id)
    }

    /// Each part of a large object that a client is to know, as its object and its number.
    pub fn parts(&self) -> impl Iterator<Item = (ObjectId, usize)> {
        (self.parts.iter()).flat_map(|(id, parts)| (0..parts.len()).map(|number| (*id, number)))
    }

    pub fn part(&self, id: ObjectId, number: usize) -> Option<&Part> {
        self.parts.get(&id)?.get(number)
    }
}

impl Planting<'_, Dormant> {
    /// For a client that has just come: of many objects, it need hear only of those that run.
    pub fn defer_idle(&mut self, settings: &Settings) {
        let entries = self
            .planter
            .waves()
            .flat_map(|wave| [Some(wave.pc()), wave.dispatch().map(|it| it.entry)]);
        let busy: BTreeSet<_> = entries.flatten().collect();
        let later = self
            .planter
            .catalog
            .iter()
            .skip(EAGER)
            .filter(|_| !self.planter.is_dumped());
        let idle = later.filter(|(_, loaded)| busy.range(loaded.range()).next().is_none());
        let large = self
            .planter
            .catalog
            .iter()
            .filter(|(_, it)| it.object.is_large());
        for id in idle.chain(large).map(|(id, _)| id).collect::<BTreeSet<_>>() {
            self.make_dormant(id, settings);
        }
    }

    /// Makes a new object dormant, if it is large or there are many. Returns whether it did.
    pub fn defer(&mut self, id: ObjectId, settings: &Settings) -> bool {
        let is_crowded = self.planter.catalog.iter().nth(EAGER).is_some();
        let is_large = self
            .planter
            .catalog
            .get(id)
            .is_some_and(|it| it.object.is_large());
        (is_crowded || is_large) && settings.stop_at_code_changes && self.make_dormant(id, settings)
    }

    fn make_dormant(&mut self, id: ObjectId, settings: &Settings) -> bool {
        let Some(loaded) = self.planter.catalog.get(id).cloned() else {
            return false;
        };
        if loaded.object.is_large() {
            self.split(id, &loaded);
            return true;
        }
        // In non-stop mode there may be no host thread to carry the news.
        if settings.non_stop {
            return false;
        } else if self.own.with_lines.len() < EAGER_WITH_LINES
            && loaded.object.has_section(".debug_line")
        {
            self.own.with_lines.insert(id);
            return false;
        }
        let kernels = loaded.object.functions().iter().filter(|it| it.is_kernel);
        let entries: Vec<_> = kernels.map(|it| loaded.bias.load(it.entry)).collect();
        !entries.is_empty() && self.trap_entries(id, entries)
    }

    /// Gives a large object a part for each function that a wave is in, and a trap at every other.
    fn split(&mut self, id: ObjectId, loaded: &Loaded) {
        let entry = |function: &Symbol| loaded.bias.load(function.entry);
        let mut free: BTreeSet<_> = loaded.object.functions().iter().map(entry).collect();
        let mut parts = Vec::new();
        for function in
            (self.frame_sites(loaded).into_iter()).filter_map(|at| loaded.function_at(at))
        {
            if free.contains(&entry(function)) {
                let part = Part::around(&loaded.object, function, |it| free.contains(&entry(it)));
                for member in part.functions() {
                    free.remove(&entry(member));
                }
                parts.push(part);
            }
        }
        self.own.parts.insert(id, parts);
        if !self.planter.is_dumped() {
            self.trap_entries(id, free.into_iter().collect());
        }
    }

    /// Where the frames are of the waves in this object.
    fn frame_sites(&self, loaded: &Loaded) -> BTreeSet<u64> {
        let inside = (self.planter.waves()).filter(|wave| loaded.range().contains(&wave.pc()));
        let stacks = inside.filter_map(|wave| {
            let wave = Stopped::new(self.planter.gpu()?, wave.id()).ok()?;
            unwind::frames(&wave, self.planter.catalog).ok()
        });
        stacks.flatten().map(|frame| frame.site()).collect()
    }

    fn trap_entries(&mut self, id: ObjectId, entries: Vec<u64>) -> bool {
        let is_planted = self.planter.plant_in_gpu(Owner::Dormant(id), &entries);
        if is_planted {
            self.own.objects.insert(id);
        } else {
            self.planter.unplant_all(Owner::Dormant(id));
        }
        is_planted
    }

    /// Wakes the object or the part that has a trap at `address`. Returns whether one had.
    pub fn wake_at(&mut self, address: u64) -> bool {
        let sleeper = (self.planter.sites().owners(address)).find_map(|owner| match owner {
            Owner::Dormant(id) => Some(id),
            _ => None,
        });
        if let Some(id) = sleeper
            && self.wake_part(id, address).is_none()
        {
            self.wake(id);
        }
        sleeper.is_some()
    }

    /// Adds the part around a function, if its object is a large one.
    fn wake_part(&mut self, id: ObjectId, address: u64) -> Option<()> {
        let (loaded, dormant) = (self.planter.catalog.get(id)?, &mut *self.own);
        let parts = dormant.parts.get_mut(&id)?;
        let entry = |function: &Symbol| loaded.bias.load(function.entry);
        let is_free = |function: &Symbol| {
            self.planter
                .sites()
                .has(entry(function), Owner::Dormant(id))
        };
        let part = Part::around(&loaded.object, loaded.function_at(address)?, is_free);
        let entries: Vec<_> = part.functions().iter().map(entry).collect();
        parts.push(part);
        self.planter.unplant(Owner::Dormant(id), entries);
        Some(())
    }

    fn wake(&mut self, id: ObjectId) {
        self.own.objects.remove(&id);
        self.planter.unplant_all(Owner::Dormant(id));
    }

    pub fn wake_all(&mut self) {
        for id in std::mem::take(self.own).objects {
            self.planter.unplant_all(Owner::Dormant(id));
        }
    }
}
