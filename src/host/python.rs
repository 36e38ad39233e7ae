//! The stacks of CPython's threads, in a stopped process or a core.

use wavestub_log::python::{self, Memory, Python};
use wavestub_log::site;

use super::HostState;
use super::exports::{self, Exports};
use crate::linux::maps::Map;

/// The most calls that are read of all threads together.
const MOST_CALLS: usize = 100_000;

/// A part of a Python stack, which lists them innermost first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Call {
        function: String,
        file: String,
        line: Option<u32>,
    },
    /// The calls since the last entry all run in the host frame that holds this address.
    Entry(u64),
}

impl Memory for &dyn HostState {
    fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (HostState::read(*self, address, &mut bytes) == N).then_some(bytes)
    }
}

/// The CPython in a process.
pub struct Interpreter {
    /// The name of the program or library that it is in.
    pub module: String,
    /// Nothing, if its frames cannot be read.
    python: Option<Python>,
}

impl Interpreter {
    pub fn find(host: &dyn HostState, maps: &[Map]) -> Option<Self> {
        let program = host.executable().unwrap_or_default();
        exports::program_and(maps, &program, "libpython")
            .into_iter()
            .find_map(|map| {
                let file = host.mapped_file(map).ok()?;
                let exports = Exports::of(&file, map)?;
                let runtime = exports.address("_PyRuntime")?;
                // `Py_Version` came with 3.11, and the other with 3.10.
                let minor = match exports.constant("Py_Version") {
                    Some(version) => version.get(2).copied(),
                    None => exports.address("PyModule_AddObjectRef").map(|_| 10),
                };
                Some(Self {
                    module: map.name().into(),
                    python: minor.and_then(|minor| Python::new(minor, runtime, &host)),
                })
            })
    }

    pub fn is_known(&self) -> bool {
        self.python.is_some()
    }

    /// The stack of each thread that runs Python.
    pub fn stacks(&self, host: &dyn HostState) -> Vec<Vec<Step>> {
        let Some(python) = self.python else {
            return Vec::new();
        };
        let text = |string| python.text(&host, string).take(site::MOST_BYTES).collect();
        let describe = |step| match step {
            python::Step::Entry(address) => Some(Step::Entry(address)),
            python::Step::Call(call) => {
                let [name, file, _] = python.parts(&host, call)?;
                Some(Step::Call {
                    function: text(name),
                    file: text(file),
                    line: python.line(&host, call),
                })
            }
        };
        let mut room = MOST_CALLS;
        let stack = |thread| {
            let steps = Vec::from_iter(python.steps(&host, thread).take(room).filter_map(describe));
            room -= steps.len();
            steps
        };
        python.threads(&host).map(stack).collect()
    }
}
