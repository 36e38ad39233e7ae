//! A local variable, named in a way that outlasts the moment at which it was found.

use super::Value;
use super::names::{functions_at, variables_of};
use super::object::Object;
use crate::symbols::dwarf::{Entry, EntryId};
use crate::symbols::{Catalog, Location, Scope, WaveState, unwind};

#[derive(Clone)]
pub struct Handle {
    pub name: String,
    /// An address in its function.
    site: u64,
    /// How many frames are below its own. In a recursion, that tells its call from the others.
    callers: usize,
    variable: EntryId,
    /// The block or function that declares it.
    scope: EntryId,
}

impl Handle {
    /// The variables of each function at an instruction, inlined ones first. In each, those of
    /// inner blocks come first.
    pub fn all_at(catalog: &Catalog, site: u64, callers: usize) -> Vec<Vec<Self>> {
        let functions = catalog
            .find(site)
            .into_iter()
            .flat_map(|loaded| functions_at(loaded, site));
        let handles = functions.map(|blocks| {
            let all = blocks
                .into_iter()
                .flat_map(|scope| variables_of(scope).into_iter().map(move |it| (scope, it)));
            all.map(|(scope, (name, variable))| Self {
                name: name.into(),
                site,
                callers,
                variable: variable.id(),
                scope: scope.id(),
            })
            .collect()
        });
        handles.collect()
    }

    /// A variable of the function at `site`, if it is a local one.
    pub fn of(variable: Entry<'_>, site: u64, callers: usize) -> Option<Self> {
        let scope = variable.parent().filter(|it| !it.ranges().is_empty())?;
        Some(Self {
            name: variable.name()?.into(),
            site,
            callers,
            variable: variable.id(),
            scope: scope.id(),
        })
    }

    /// Where its function starts. Before that, the variable was another call's.
    pub fn start(&self, catalog: &Catalog) -> Option<u64> {
        let loaded = catalog.find(self.site)?;
        Some(loaded.bias.load(loaded.function_at(self.site)?.entry))
    }

    /// Whether a wave is there, in the variable's own call.
    pub fn is_at_start(&self, wave: &dyn WaveState, catalog: &Catalog) -> bool {
        let frames = unwind::frames(wave, catalog).unwrap_or_default();
        frames.len() == self.callers + 1 && Some(frames[0].pc) == self.start(catalog)
    }

    /// The instructions at which it is in scope and has a location.
    pub fn addresses(&self, catalog: &Catalog) -> Vec<u64> {
        let found = catalog.find(self.site).and_then(|loaded| {
            let (object, info) = (&loaded.object, loaded.object.debug_info()?);
            let (whereabouts, scope) = (
                object.whereabouts(info.entry(self.variable)),
                info.entry(self.scope),
            );
            let all = object
                .instructions(loaded.function_at(self.site)?.range.clone())
                .map(|(address, _)| address);
            Some(
                all.filter(|at| scope.covers(*at) && whereabouts.at(*at).is_some())
                    .map(|at| loaded.bias.load(at))
                    .collect(),
            )
        });
        found.unwrap_or_default()
    }

    /// Where it is in such a wave.
    pub fn locate(&self, wave: &dyn WaveState, lane: u32, catalog: &Catalog) -> Option<Location> {
        let (frames, loaded) = (
            unwind::frames(wave, catalog).ok()?,
            catalog.find(self.site)?,
        );
        let frame = Scope {
            wave,
            frame: frames
                .first()
                .filter(|_| frames.len() == self.callers + 1)?,
            lane,
        };
        frame
            .locate(loaded, loaded.object.debug_info()?.entry(self.variable))
            .ok()
    }

    /// Its value in a wave that is at one of those, if that can be known.
    pub fn read(&self, wave: &dyn WaveState, lane: u32, catalog: &Catalog) -> Option<Value> {
        let frames = unwind::frames(wave, catalog).ok()?;
        let frame = &Scope {
            wave,
            frame: frames
                .first()
                .filter(|_| frames.len() == self.callers + 1)?,
            lane,
        };
        let loaded = catalog.find(self.site)?;
        let object = Object::variable(
            frame,
            loaded,
            loaded.object.debug_info()?.entry(self.variable),
        )
        .ok()?;
        Some(Value::of(frame, &object)).filter(|it| !matches!(it, Value::Unavailable(_)))
    }
}
