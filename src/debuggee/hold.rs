//! Holds new waves at their first instruction, while the older ones run on.

use std::collections::BTreeMap;

use super::{Error, Process};
use crate::gpu::{Action, Others, WaveId};

impl Process {
    pub fn holds_new_waves(&self) -> bool {
        self.points.newest_free_wave.is_some()
    }

    /// Chooses whether the waves that start from now on stay where they start.
    pub fn hold_new_waves(&mut self, on: bool) -> Result<(), Error> {
        self.gpu_mut()?;
        let newest = self.waves().last().map_or(WaveId(0), |wave| wave.id());
        let newest = self.points.newest_free_wave.unwrap_or(newest);
        self.points.newest_free_wave = on.then_some(newest);
        Ok(())
    }

    /// Whether the wave is one of those.
    pub fn is_held(&self, wave: WaveId) -> bool {
        (self.points.newest_free_wave).is_some_and(|newest| wave > newest)
    }

    /// Turns a resume of all waves into one of all that are not held.
    pub(super) fn spare_held_waves(
        &self,
        actions: &mut BTreeMap<WaveId, Action>,
        others: Others,
    ) -> Others {
        if others != Others::Continue || !self.holds_new_waves() {
            return others;
        }
        actions.retain(|id, action| *action != Action::Continue || !self.is_held(*id));
        for wave in self.waves().filter(|wave| !self.is_held(wave.id())) {
            actions.entry(wave.id()).or_insert(Action::Continue);
        }
        Others::Hold
    }
}
