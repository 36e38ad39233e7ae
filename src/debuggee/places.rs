//! Breakpoints and autosteps that the daemon keeps by their place in the source.
//!
//! They are planted in every code object that has the place, now or later, and outlast an `exec`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::sites::Owner;
use super::{Condition, Error, Process};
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
pub(super) struct Places {
    breakpoints: BTreeMap<usize, SourceBreakpoint>,
    last_number: usize,
    autosteps: Vec<SourcePlace>,
}

impl Places {
    pub fn has_breakpoint(&self, number: usize) -> bool {
        self.breakpoints.contains_key(&number)
    }

    pub fn condition(&self, number: usize) -> Option<Rc<dyn Condition>> {
        self.breakpoints.get(&number)?.condition.clone()
    }
}

impl Process {
    /// Adds a source breakpoint, and returns its number.
    pub fn add_source_breakpoint(&mut self, breakpoint: SourceBreakpoint) -> usize {
        self.places.last_number += 1;
        self.places
            .breakpoints
            .insert(self.places.last_number, breakpoint);
        self.resolve_everywhere();
        self.places.last_number
    }

    pub fn add_autostep(&mut self, autostep: Autostep) -> Result<(), Error> {
        let (gpu, _) = self.gpu_mut()?;
        match autostep {
            Autostep::Range(range) => gpu.add_autostep(range.start, range)?,
            Autostep::From(place) => self.places.autosteps.push(place),
        }
        self.resolve_everywhere();
        Ok(())
    }

    pub fn clear_autosteps(&mut self) -> Result<(), Error> {
        self.places.autosteps.clear();
        Ok(self.gpu_mut()?.0.clear_autosteps()?)
    }

    pub fn delete_source_breakpoints(&mut self) {
        while let Some(&number) = self.places.breakpoints.keys().next() {
            self.delete_source_breakpoint(number);
        }
    }

    /// Returns whether there was such a breakpoint.
    pub fn delete_source_breakpoint(&mut self, number: usize) -> bool {
        self.unplant_all(Owner::Source(number));
        self.places.breakpoints.remove(&number).is_some()
    }

    /// Each source breakpoint with its number, and how many addresses it is planted at.
    pub fn source_breakpoints(&self) -> impl Iterator<Item = (usize, &SourceBreakpoint, usize)> {
        (self.places.breakpoints.iter()).map(|(&number, breakpoint)| {
            (
                number,
                breakpoint,
                self.image.sites.of(Owner::Source(number)).count(),
            )
        })
    }

    fn resolve_everywhere(&mut self) {
        for id in self.object_ids() {
            self.resolve_places(id);
        }
    }

    /// Plants the source breakpoints and autosteps that lie in one code object.
    pub(super) fn resolve_places(&mut self, id: ObjectId) {
        let Some(loaded) = self.image.catalog.get(id) else {
            return;
        };
        let found: Vec<_> = (self.places.breakpoints.iter())
            .map(|(number, breakpoint)| (*number, breakpoint.place.addresses(loaded)))
            .collect();
        let autosteps = self.places.autosteps.iter();
        let starts: Vec<_> = autosteps
            .flat_map(|place| autostep_starts(place, loaded))
            .collect();
        for start in starts {
            self.with_gpu(|gpu| gpu.add_autostep(start, 0..u64::MAX));
        }
        for (number, addresses) in found {
            self.plant_in_gpu(Owner::Source(number), &addresses);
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
