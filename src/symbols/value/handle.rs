//! A local variable, named in a way that outlasts the moment at which it was found.

use super::names::{functions_at, variables_of};
use super::object::Object;
use super::{Source, Value};
use crate::symbols::Catalog;
use crate::symbols::dwarf::EntryId;

#[derive(Clone)]
pub struct Handle {
    pub name: String,
    /// An address in its function.
    site: u64,
    variable: EntryId,
    /// The block or function that declares it.
    scope: EntryId,
}

impl Handle {
    /// The variables of each function at an instruction, inlined ones first. In each, those of
    /// inner blocks come first.
    pub fn all_at(catalog: &Catalog, site: u64) -> Vec<Vec<Self>> {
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
                variable: variable.id(),
                scope: scope.id(),
            })
            .collect()
        });
        handles.collect()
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

    /// Its value in a frame of its function, if that can be known.
    pub fn read(&self, frame: &dyn Source, catalog: &Catalog) -> Option<Value> {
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
