//! Code objects that a client does not hear of before their first launch.
//!
//! Both clients take longer over each object than over the last, and a framework loads thousands
//! of which it runs few. So past the first few, an object only gets a trap at each kernel's entry.
//! The first wave that meets one waits there while the client hears of the object and sets its
//! pending breakpoints.

use std::collections::{BTreeMap, BTreeSet};

use super::{Process, Reason, Thread};
use crate::gpu::WaveId;
use crate::symbols::ObjectId;

/// So many objects are announced as they load. Each takes gdb some 80 round trips.
const EAGER: usize = 8;

#[derive(Default)]
pub(super) struct Dormant {
    /// The kernels' entries of each object.
    objects: BTreeMap<ObjectId, Vec<u64>>,
    entries: BTreeMap<u64, ObjectId>,
    /// Waves at an entry, whose hits are to be judged once the client has had its say.
    waiting: BTreeSet<WaveId>,
}

impl Dormant {
    /// Whether it needs the breakpoint at this address.
    pub fn uses(&self, address: u64) -> bool {
        self.entries.contains_key(&address)
    }

    /// Returns the object's entries, if it was dormant.
    pub fn forget(&mut self, id: ObjectId) -> Option<Vec<u64>> {
        let entries = self.objects.remove(&id)?;
        for entry in &entries {
            self.entries.remove(entry);
        }
        Some(entries)
    }

    pub fn holds(&self, thread: Thread) -> bool {
        thread
            .wave()
            .is_some_and(|wave| self.waiting.contains(&wave))
    }
}

impl Process {
    pub fn is_dormant(&self, id: ObjectId) -> bool {
        self.points.dormant.objects.contains_key(&id)
    }

    /// Whether the wave waits for the client to hear of its code.
    pub fn awaits_announcement(&self, wave: WaveId) -> bool {
        self.points.dormant.waiting.contains(&wave)
    }

    /// For a client that has just come: of many objects, it need hear only of those that run.
    pub fn defer_idle_objects(&mut self) {
        let entries = self
            .waves()
            .flat_map(|wave| [Some(wave.pc()), wave.dispatch().map(|it| it.entry)]);
        let busy: BTreeSet<_> = entries.flatten().collect();
        let later = self
            .catalog
            .iter()
            .skip(EAGER)
            .filter(|_| !self.is_dumped());
        let idle = later.filter(|(_, loaded)| busy.range(loaded.range()).next().is_none());
        for id in idle.map(|(id, _)| id).collect::<Vec<_>>() {
            self.make_dormant(id);
        }
    }

    /// Makes a new object dormant, if there are many. Returns whether it did.
    pub(super) fn defer(&mut self, id: ObjectId) -> bool {
        let is_crowded = self.catalog.iter().nth(EAGER).is_some();
        is_crowded && self.settings.stop_at_code_changes && self.make_dormant(id)
    }

    fn make_dormant(&mut self, id: ObjectId) -> bool {
        // In non-stop mode there may be no host thread to carry the news.
        let Some(loaded) = self.catalog.get(id).filter(|_| !self.settings.non_stop) else {
            return false;
        };
        // A user who has built an object for debugging may ask about it at any time.
        if loaded.object.has_section(".debug_line") {
            return false;
        }
        let kernels = loaded.object.functions().iter().filter(|it| it.is_kernel);
        let entries: Vec<_> = kernels.map(|it| loaded.bias.load(it.entry)).collect();
        if entries.is_empty()
            || self
                .with_gpu(|gpu| gpu.insert_breakpoints(&entries))
                .is_none()
        {
            return false;
        }
        let dormant = &mut self.points.dormant;
        dormant
            .entries
            .extend(entries.iter().map(|entry| (*entry, id)));
        dormant.objects.insert(id, entries);
        true
    }

    /// Takes in a wave that has met a breakpoint. Returns whether it has to wait.
    pub(super) fn wakes_object(&mut self, wave: WaveId, address: u64) -> bool {
        let dormant = &self.points.dormant;
        if let Some(&id) = dormant.entries.get(&address) {
            // A client hears of code from a host thread.
            let mut hosts = self.host().threads().into_iter().map(Thread::Host);
            let is_free = |it: &Thread| !self.is_pending(*it) && self.action(*it).is_some();
            let bearer = hosts.find(is_free);
            self.wake(id);
            let Some(bearer) = bearer else { return false };
            self.pending.insert(bearer, Reason::CodeChanged);
        } else if dormant.waiting.is_empty() {
            return false;
        }
        self.points.dormant.waiting.insert(wave);
        true
    }

    fn wake(&mut self, id: ObjectId) {
        for entry in self.points.dormant.forget(id).unwrap_or_default() {
            self.unplant_if_unused(entry);
        }
    }

    pub(super) fn wake_all(&mut self) {
        while let Some(&id) = self.points.dormant.objects.keys().next() {
            self.wake(id);
        }
    }

    /// At a resume: finds the hits of the waves that waited, unless the client has yet to hear.
    pub(super) fn judge_waiting_waves(&mut self) {
        let mut of_hosts = self.pending.range(..Thread::Wave(WaveId(0)));
        if of_hosts.any(|(_, reason)| *reason == Reason::CodeChanged) {
            return;
        }
        for wave in std::mem::take(&mut self.points.dormant.waiting) {
            if let Some(reason) = self.on_wave_stop(wave) {
                self.pending.insert(Thread::Wave(wave), reason);
            }
        }
    }
}
