//! A process's waves, and which of them run control has to look at.
//!
//! Stepping one wave must not cost a pass over the thousands that are held. So every way to change
//! a wave *marks* it, and a wave that is not marked is known to be held.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Index;

use indexmap::IndexMap;

use super::{Wave, WaveId};

/// With more marked waves than this, it is cheaper to look at all.
const MOST_MARKED: usize = 256;

/// In order of id. A wave is looked up a dozen times at each suspension, which a tree makes slow.
type Table = IndexMap<WaveId, Wave, foldhash::fast::RandomState>;

#[derive(Default)]
pub struct Waves {
    all: Table,
    /// `None` means that every wave is marked.
    marked: Option<BTreeSet<WaveId>>,
    /// The place in `all` of the wave that was last looked up.
    last: Cell<usize>,
}

impl Index<&WaveId> for Waves {
    type Output = Wave;

    fn index(&self, id: &WaveId) -> &Wave {
        self.get(id).expect("the id of a known wave")
    }
}

impl Waves {
    /// Waves are mostly asked for in order, and hashing into a large table misses the CPU's cache.
    fn place(&self, id: &WaveId) -> Option<usize> {
        let holds_it = |at: &usize| self.all.get_index(*at).is_some_and(|(key, _)| key == id);
        let near = [self.last.get(), self.last.get() + 1]
            .into_iter()
            .find(holds_it);
        (near.or_else(|| self.all.get_index_of(id))).inspect(|at| self.last.set(*at))
    }

    pub fn get(&self, id: &WaveId) -> Option<&Wave> {
        Some(&self.all[self.place(id)?])
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Wave> {
        self.all.values()
    }

    pub fn mark(&mut self, id: WaveId) {
        self.marked
            .take_if(|ids| ids.insert(id) && ids.len() > MOST_MARKED);
    }

    pub fn mark_all(&mut self) {
        self.marked = None;
    }

    pub fn get_mut(&mut self, id: &WaveId) -> Option<&mut Wave> {
        self.mark(*id);
        let at = self.place(id)?;
        Some(&mut self.all[at])
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Wave> {
        self.mark_all();
        self.all.values_mut()
    }

    /// For so many in all. Growing by steps would copy each wave, and touch twice the memory.
    pub(super) fn make_room(&mut self, count: usize) {
        self.all.reserve(count.saturating_sub(self.all.len()));
    }

    /// Adds a wave at the end, which is the place of a fresh id.
    pub(super) fn insert(&mut self, id: WaveId, wave: Wave) {
        self.mark(id);
        self.all.insert(id, wave);
    }

    /// Restores the order after waves have come with the ids that a core records.
    pub fn sort(&mut self) {
        self.all.sort_unstable_keys();
    }

    pub(super) fn retain(&mut self, mut stays: impl FnMut(&Wave) -> bool) {
        self.all.retain(|_, wave| stays(wave));
    }

    /// At least every wave that is not held.
    pub fn marked(&self) -> impl Iterator<Item = &Wave> {
        let few = self
            .marked
            .iter()
            .flatten()
            .filter_map(|id| self.all.get(id));
        let all = self.marked.is_none().then(|| self.all.values());
        few.chain(all.into_iter().flatten())
    }

    pub fn edit_marked(&mut self, mut change: impl FnMut(&mut Wave)) {
        match &self.marked {
            Some(ids) => ids
                .iter()
                .for_each(|id| self.all.get_mut(id).into_iter().for_each(&mut change)),
            None => self.all.values_mut().for_each(change),
        }
    }

    /// Takes the mark off the waves that are held, and shows each of them to `on_settled`.
    pub(super) fn settle(&mut self, mut on_settled: impl FnMut(&Wave)) {
        let mut left = BTreeSet::new();
        for wave in self.marked() {
            if !wave.intent.moves() && wave.pending_step.is_none() {
                on_settled(wave);
            } else if left.insert(wave.id) && left.len() > MOST_MARKED {
                return;
            }
        }
        self.marked = Some(left);
    }
}
