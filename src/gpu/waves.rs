//! A process's waves, and which of them run control has to look at.
//!
//! Stepping one wave must not cost a pass over the thousands that are held. So every way to change
//! a wave marks it as *stirred*, and a wave that is not stirred is known to be held.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use super::{Wave, WaveId};

/// With more stirred waves than this, it is cheaper to look at all.
const MOST_STIRRED: usize = 256;

#[derive(Default)]
pub(super) struct Waves {
    all: BTreeMap<WaveId, Box<Wave>>,
    /// `None` stands for all.
    stirred: Option<BTreeSet<WaveId>>,
}

impl Deref for Waves {
    type Target = BTreeMap<WaveId, Box<Wave>>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Waves {
    pub fn stir(&mut self, id: WaveId) {
        self.stirred
            .take_if(|ids| ids.insert(id) && ids.len() > MOST_STIRRED);
    }

    pub fn stir_all(&mut self) {
        self.stirred = None;
    }

    pub fn get_mut(&mut self, id: &WaveId) -> Option<&mut Box<Wave>> {
        self.stir(*id);
        self.all.get_mut(id)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Box<Wave>> {
        self.stir_all();
        self.all.values_mut()
    }

    pub fn insert(&mut self, id: WaveId, wave: Box<Wave>) {
        self.stir(id);
        self.all.insert(id, wave);
    }

    pub fn remove_if(&mut self, gone: impl Fn(&Wave) -> bool) -> Vec<(WaveId, Box<Wave>)> {
        self.all.extract_if(.., |_, wave| gone(wave)).collect()
    }

    /// At least every wave that is not held.
    pub fn stirred(&self) -> impl Iterator<Item = &Wave> {
        let few = self
            .stirred
            .iter()
            .flatten()
            .filter_map(|id| self.all.get(id));
        let all = self.stirred.is_none().then(|| self.all.values());
        few.chain(all.into_iter().flatten()).map(Box::as_ref)
    }

    pub fn change_stirred(&mut self, mut change: impl FnMut(&mut Wave)) {
        match &self.stirred {
            Some(ids) => ids
                .iter()
                .for_each(|id| self.all.get_mut(id).into_iter().for_each(|it| change(it))),
            None => self.all.values_mut().for_each(|wave| change(wave)),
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
