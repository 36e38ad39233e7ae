//! A process's waves, and which of them run control has to look at.
//!
//! Stepping one wave must not cost a pass over the thousands that are held. So every way to change
//! a wave marks it as *stirred*, and a wave that is not stirred is known to be held.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::{Deref, Index};

use indexmap::IndexMap;

use super::{Wave, WaveId};

/// With more stirred waves than this, it is cheaper to look at all.
const MOST_STIRRED: usize = 256;

/// In order of id. A wave is looked up a dozen times at each suspension, which a tree makes slow.
type Table = IndexMap<WaveId, Wave, foldhash::fast::RandomState>;

#[derive(Default)]
pub(super) struct Waves {
    all: Table,
    /// `None` stands for all.
    stirred: Option<BTreeSet<WaveId>>,
    /// The place in `all` of the wave that was last looked up.
    last: Cell<usize>,
}

impl Deref for Waves {
    type Target = Table;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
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

    pub fn stir(&mut self, id: WaveId) {
        self.stirred
            .take_if(|ids| ids.insert(id) && ids.len() > MOST_STIRRED);
    }

    pub fn stir_all(&mut self) {
        self.stirred = None;
    }

    pub fn get_mut(&mut self, id: &WaveId) -> Option<&mut Wave> {
        self.stir(*id);
        let at = self.place(id)?;
        Some(&mut self.all[at])
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Wave> {
        self.stir_all();
        self.all.values_mut()
    }

    /// Adds a wave at the end, which is the place of a fresh id.
    pub fn insert(&mut self, id: WaveId, wave: Wave) {
        self.stir(id);
        self.all.insert(id, wave);
    }

    /// Restores the order after waves have come with the ids that a core records.
    pub fn sort(&mut self) {
        self.all.sort_unstable_keys();
    }

    pub fn retain(&mut self, mut stays: impl FnMut(&Wave) -> bool) {
        self.all.retain(|_, wave| stays(wave));
    }

    /// At least every wave that is not held.
    pub fn stirred(&self) -> impl Iterator<Item = &Wave> {
        let few = self
            .stirred
            .iter()
            .flatten()
            .filter_map(|id| self.all.get(id));
        let all = self.stirred.is_none().then(|| self.all.values());
        few.chain(all.into_iter().flatten())
    }

    pub fn change_stirred(&mut self, mut change: impl FnMut(&mut Wave)) {
        match &self.stirred {
            Some(ids) => ids
                .iter()
                .for_each(|id| self.all.get_mut(id).into_iter().for_each(&mut change)),
            None => self.all.values_mut().for_each(change),
        }
    }

    /// Takes the mark off the waves that are held, and shows each of them to `on_settled`.
    pub fn settle(&mut self, mut on_settled: impl FnMut(&Wave)) {
        let mut left = BTreeSet::new();
        for wave in self.stirred() {
            if !wave.intent.moves() && wave.flight.is_none() {
                on_settled(wave);
            } else if left.insert(wave.id) && left.len() > MOST_STIRRED {
                return;
            }
        }
        self.stirred = Some(left);
    }
}
