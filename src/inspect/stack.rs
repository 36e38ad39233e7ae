//! Backtraces of waves and of host threads, with their variables.

use serde::Serialize;

use super::{Address, Error, Inspector};
use crate::debuggee::Process;
use crate::gpu::{Lane, WaveId};
use crate::host::{HostState, Tid};
use crate::symbols::host::{HostFrame, HostProcess, Modules};
use crate::symbols::value::{self, Source, Value};
use crate::symbols::{Catalog, Scope, Stopped, unwind};

/// A function, physical or inlined.
#[derive(Debug, Serialize)]
pub struct Frame {
    pub pc: Address,
    #[serde(flatten)]
    pub place: Place,
    /// Arguments and local variables, in a group that faulted; otherwise empty.
    pub locals: Vec<Variable>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Place {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The program, library or code object.
    pub object: Option<String>,
    /// The address within `object`, where there is no line.
    pub offset: Option<Address>,
}

#[derive(Debug, Serialize)]
pub struct Variable {
    pub name: String,
    pub value: Value,
}

/// A physical frame. Its symbols are looked up only on request, since most waves share theirs.
pub struct Call<'a> {
    catalog: &'a Catalog,
    pc: u64,
    /// An address inside its current instruction.
    pub site: u64,
    source: &'a dyn Source,
}

impl Call<'_> {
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
        let locals = with_locals.then(|| value::locals(self.source, catalog, self.site));
        let mut locals = locals.into_iter().flatten();
        let offset = Address(loaded.map_or(self.pc, |loaded| loaded.bias.unload(self.pc).0));
        let frames = places.into_iter().map(|(function, line)| {
            // Line 0 is the compiler's own code.
            let line = line.filter(|line| line.line != 0);
            let variables = locals.next().into_iter().flatten();
            Frame {
                pc: Address(self.pc),
                place: Place {
                    function,
                    file: line.map(|line| line.file.into()),
                    line: line.map(|line| line.line),
                    object: loaded.map(|loaded| loaded.name.to_string()),
                    offset: line.is_none().then_some(offset),
                },
                locals: variables
                    .map(|(name, value)| Variable { name, value })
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
            source: it,
        });
        Ok(look(&Vec::from_iter(calls)))
    }

    /// Unwinds these host threads.
    pub fn host_stacks(self, threads: Vec<Tid>) -> HostStacks<'a> {
        let mut modules = Modules::of(self.process);
        let stacks = threads
            .into_iter()
            .map(|tid| (tid, modules.unwind(tid)))
            .collect();
        HostStacks { modules, stacks }
    }
}

/// Host threads' frames, with the libraries that those are in.
pub struct HostStacks<'a> {
    modules: Modules<'a>,
    stacks: Vec<(Tid, Vec<HostFrame<'a>>)>,
}

impl HostStacks<'_> {
    /// Each thread with its calls, innermost first.
    pub fn iter(&self) -> impl Iterator<Item = (Tid, Vec<Call<'_>>)> {
        let catalog = self.modules.catalog();
        self.stacks.iter().map(move |(tid, frames)| {
            let calls = frames.iter().map(|it| Call {
                catalog,
                pc: it.pc,
                site: it.site,
                source: it,
            });
            (*tid, calls.collect())
        })
    }
}

impl HostProcess for Process {
    fn host(&self) -> &dyn HostState {
        Process::host(self)
    }

    fn is_dumped(&self) -> bool {
        Process::is_dumped(self)
    }

    fn read_all(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.read(address, bytes)
            .is_ok_and(|length| length == bytes.len())
    }
}
