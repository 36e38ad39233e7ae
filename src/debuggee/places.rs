//! Breakpoints and autosteps that the daemon keeps by their place in the source.
//!
//! They are planted in every code object that has the place, now or later, and outlast an `exec`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::planter::Planting;
use super::sites::{Owner, Sites};
use super::{Condition, Error};
use crate::symbols::{Loaded, ObjectId, SourcePlace};

/// A GPU breakpoint that the daemon keeps by itself, in every code object that has its place.
pub struct SourceBreakpoint {
    pub place: SourcePlace,
    pub condition: Option<Rc<dyn Condition>>,
    /// As the user wrote it.
    pub text: String,
}

/// Code that waves are stepped through, inside the daemon.
pub enum Autostep {
    Range(Range<u64>),
    /// From this place, or this function's first instruction, to the wave's end.
    From(SourcePlace),
}

#[derive(Default)]
pub struct Places {
    breakpoints: BTreeMap<usize, SourceBreakpoint>,
    last_number: usize,
    autosteps: Vec<SourcePlace>,
}

impl Places {
    pub fn has_breakpoint(&self, number: usize) -> bool {
        self.breakpoints.contains_key(&number)
    }

    /// Each breakpoint with its number, and how many addresses it is planted at.
    pub(super) fn list(
        &self,
        sites: &Sites,
    ) -> impl Iterator<Item = (usize, &SourceBreakpoint, usize)> {
        (self.breakpoints.iter())
            .map(|(&number, it)| (number, it, sites.of(Owner::Source(number)).count()))
    }

    pub fn condition(&self, number: usize) -> Option<Rc<dyn Condition>> {
        self.breakpoints.get(&number)?.condition.clone()
    }
}

impl Planting<'_, Places> {
    /// Adds a source breakpoint, and returns its number.
    pub fn add_breakpoint(&mut self, breakpoint: SourceBreakpoint) -> usize {
        self.own.last_number += 1;
        self.own
            .breakpoints
            .insert(self.own.last_number, breakpoint);
        self.resolve_everywhere();
        self.own.last_number
    }

    pub fn add_autostep(&mut self, autostep: Autostep) -> Result<(), Error> {
        self.planter.gpu().ok_or(Error::NoGpu)?;
        match autostep {
            Autostep::Range(range) => self.planter.add_autostep(range.start, range)?,
            Autostep::From(place) => self.own.autosteps.push(place),
        }
        self.resolve_everywhere();
        Ok(())
    }

    pub fn clear_autosteps(&mut self) -> Result<(), Error> {
        self.own.autosteps.clear();
        self.planter.clear_autosteps()
    }

    pub fn delete_breakpoints(&mut self) {
        while let Some(&number) = self.own.breakpoints.keys().next() {
            self.delete_breakpoint(number);
        }
    }

    /// Returns whether there was such a breakpoint.
    pub fn delete_breakpoint(&mut self, number: usize) -> bool {
        self.planter.unplant_all(Owner::Source(number));
        self.own.breakpoints.remove(&number).is_some()
    }

    fn resolve_everywhere(&mut self) {
        for id in self.planter.object_ids() {
            self.resolve(id);
        }
    }

    /// Plants the source breakpoints and autosteps that lie in one code object.
    pub fn resolve(&mut self, id: ObjectId) {
        let Some(loaded) = self.planter.catalog.get(id) else {
            return;
        };
        let found: Vec<_> = (self.own.breakpoints.iter())
            .map(|(number, breakpoint)| (*number, breakpoint.place.addresses(loaded)))
            .collect();
        let autosteps = self.own.autosteps.iter();
        let starts: Vec<_> = autosteps
            .flat_map(|place| autostep_starts(place, loaded))
            .collect();
        for start in starts {
            if let Err(error) = self.planter.add_autostep(start, 0..u64::MAX) {
                self.planter.notices.warn(error.to_string());
            }
        }
        for (number, addresses) in found {
            self.planter.plant_in_gpu(Owner::Source(number), &addresses);
        }
    }
}

/// A function is stepped from its first instruction: optimised code accesses memory in its prologue.
fn autostep_starts(place: &SourcePlace, loaded: &Loaded) -> Vec<u64> {
    let start = |address| match (place, loaded.function_at(address)) {
        (SourcePlace::Function(_), Some(function)) => loaded.bias.load(function.entry),
        _ => address,
    };
    place.addresses(loaded).into_iter().map(start).collect()
}
