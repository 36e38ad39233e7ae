//! Frames, and the backtraces of waves.

use serde::{Deserialize, Serialize};

use super::{Address, Error, Inspector, PastValue};
use crate::gpu::{Lane, WaveId};
use crate::symbols::value::{self, Source, Value};
use crate::symbols::{self, Catalog, Scope, Stopped, unwind};

/// A function, physical or inlined.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub pc: Address,
    pub origin: Origin,
    #[serde(flatten)]
    pub place: Place,
    /// Arguments and local variables, in a group that faulted; otherwise empty.
    #[serde(skip_deserializing)]
    pub locals: Vec<Variable>,
}

/// Whose code a frame is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Gpu,
    Program,
    Python,
    Library,
    /// ROCm's own libraries, from HIP down.
    Runtime,
    /// The C and C++ libraries and the loader.
    System,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The program, library or code object.
    pub object: Option<String>,
    /// The address within `object`, where there is no line.
    pub offset: Option<Address>,
}

impl Place {
    /// Whether it is in the headers of HIP or of the compiler.
    pub fn is_in_headers(&self) -> bool {
        self.file.as_deref().is_some_and(symbols::is_in_headers)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Variable {
    pub name: String,
    pub value: Value,
    /// For one that is optimised out at a fault: the last value that it is known to have had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_known: Option<PastValue>,
}

/// A physical frame. Its symbols are looked up only on request, since most waves share theirs.
pub struct Call<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) pc: u64,
    /// An address inside its current instruction.
    pub site: u64,
    pub(super) origin: Origin,
    /// Where its variables are, unless it has returned since.
    pub(super) source: Option<&'a dyn Source>,
}

impl<'a> Call<'a> {
    /// The one that a GPU's instruction is in, with no variables.
    pub fn at(catalog: &'a Catalog, pc: u64) -> Self {
        Self {
            catalog,
            pc,
            site: pc,
            origin: Origin::Gpu,
            source: None,
        }
    }

    /// Its functions, inlined ones first; at least one.
    pub fn frames(&self, with_locals: bool) -> Vec<Frame> {
        let catalog = self.catalog;
        let loaded = catalog.find(self.site);
        let places = catalog.places(self.site).into_iter();
        let mut places: Vec<_> = places
            .map(|place| (Some(place.function), place.line))
            .collect();
        if places.is_empty() {
            places.push((None, None));
        }
        let source = self.source.filter(|_| with_locals);
        let locals = source.map(|source| value::locals(source, catalog, self.site));
        let mut locals = locals.into_iter().flatten();
        let offset = Address(loaded.map_or(self.pc, |loaded| loaded.bias.unload(self.pc).0));
        let frames = places.into_iter().map(|(function, line)| {
            // Line 0 is the compiler's own code.
            let line = line.filter(|line| line.line != 0);
            let variables = locals.next().into_iter().flatten();
            Frame {
                pc: Address(self.pc),
                origin: self.origin,
                place: Place {
                    function,
                    file: line.map(|line| line.file.into()),
                    line: line.map(|line| line.line),
                    object: loaded.map(|loaded| loaded.name.to_string()),
                    offset: line.is_none().then_some(offset),
                },
                locals: variables
                    .map(|(name, value)| Variable {
                        name,
                        value,
                        last_known: None,
                    })
                    .collect(),
            }
        });
        frames.collect()
    }
}

impl<'a> Inspector<'a> {
    /// Hands `look` the calls of a wave, innermost first, as one lane sees them.
    pub fn with_calls<T>(
        self,
        wave: WaveId,
        lane: Lane,
        look: impl FnOnce(&[Call]) -> T,
    ) -> Result<T, Error> {
        let (stopped, catalog) = (
            Stopped::new(self.process.gpu()?, wave)?,
            self.process.catalog(),
        );
        // A wave whose registers cannot be read is still worth listing, with no frames.
        let frames = unwind::frames(&stopped, catalog).unwrap_or_default();
        let scope = |frame| Scope {
            wave: &stopped,
            frame,
            lane: lane.0.into(),
        };
        let scopes = Vec::from_iter(frames.iter().map(scope));
        let calls = scopes.iter().map(|it| Call {
            catalog,
            pc: it.frame.pc,
            site: it.frame.site(),
            origin: Origin::Gpu,
            source: Some(it),
        });
        Ok(look(&Vec::from_iter(calls)))
    }
}
