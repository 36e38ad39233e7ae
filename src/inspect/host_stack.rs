//! Backtraces on the host, with Python's frames in place of its interpreter's.

use std::collections::HashMap;

use super::{Address, Call, Frame, Inspector, Origin, Place};
use crate::debuggee::Process;
use crate::host::python::{Interpreter, Step};
use crate::host::tracking::{self, Stack};
use crate::host::{HostState, Tid};
use crate::linux::maps::Map;
use crate::symbols::host::{HostFrame, HostProcess, Modules};
use crate::symbols::value::Source;

/// How the names of the libraries of each origin start.
const RUNTIME: [&str; 7] = [
    "libamd_comgr",
    "libamdhip64",
    "libamdocl",
    "libdrm",
    "libhsa-runtime64",
    "libhsakmt",
    "librocprofiler-register",
];
const SYSTEM: [&str; 8] = [
    "[vdso]",
    "ld-linux",
    "libc.so",
    "libc-2",
    "libc++",
    "libgcc_s",
    "libpthread",
    "libstdc++",
];

/// The host code of a stopped process.
pub struct HostCode<'a> {
    modules: Modules<'a>,
    pub(super) maps: Vec<Map>,
    program: String,
    python: Option<Interpreter>,
}

impl<'a> HostCode<'a> {
    pub fn of(process: &'a Process) -> Self {
        let host = process.host();
        let maps = host.mappings().unwrap_or_default();
        Self {
            modules: Modules::of(process, &maps),
            program: host
                .executable()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            python: Interpreter::find(host, &maps),
            maps,
        }
    }

    /// The mapping that holds an address.
    pub(super) fn map_at(&self, address: u64) -> Option<&Map> {
        self.maps.iter().find(|map| map.range.contains(&address))
    }

    fn call<'b>(&'b self, pc: u64, site: u64, source: Option<&'b dyn Source>) -> Call<'b> {
        let catalog = self.modules.catalog();
        let path = catalog.find(site).map_or("", |loaded| &loaded.name);
        let is_among = |names: &[&str]| names.iter().any(|it| file_name(path).starts_with(it));
        let origin = match () {
            () if path == self.program => Origin::Program,
            () if is_among(&RUNTIME) => Origin::Runtime,
            () if is_among(&SYSTEM) => Origin::System,
            () => Origin::Library,
        };
        Call {
            catalog,
            pc,
            site,
            origin,
            source,
        }
    }

    /// The frames of a stack that the recorder has noted.
    pub(super) fn frames_of(&mut self, stack: &Stack) -> Vec<Frame> {
        for (pc, _) in &stack.host {
            self.modules.at(pc.wrapping_sub(1));
        }
        let calls =
            (stack.host.iter()).map(|&(pc, end)| (self.call(pc, pc.wrapping_sub(1), None), end));
        self.weave(calls, &stack.python, false)
    }

    /// Each call comes with the address at which its frame ends.
    fn weave<'b>(
        &self,
        calls: impl Iterator<Item = (Call<'b>, u64)>,
        steps: &[Step],
        with_locals: bool,
    ) -> Vec<Frame> {
        let mut runs = steps
            .split_inclusive(|step| matches!(step, Step::Entry(_)))
            .peekable();
        let (mut frames, mut pc) = (Vec::new(), 0);
        for (call, end) in calls {
            pc = call.pc;
            if !self
                .map_at(call.site)
                .is_some_and(|map| tracking::is_recorder(&map.name()))
            {
                let own = call.frames(with_locals).into_iter();
                // The innermost says what the interpreter is doing.
                let is_innermost = frames.is_empty();
                frames.extend(own.filter(|it| {
                    is_innermost || steps.is_empty() || !self.is_interpreter(&it.place)
                }));
            }
            let is_held = |run: &&[Step]| matches!(run.last(), Some(Step::Entry(at)) if *at < end);
            while let Some(run) = runs.next_if(is_held) {
                frames.extend(python_frames(run, pc));
            }
        }
        frames.extend(runs.flat_map(|run| python_frames(run, pc)));
        frames
    }

    fn is_interpreter(&self, place: &Place) -> bool {
        let module = self.python.as_ref().map(|python| &python.module);
        let Some(object) = place
            .object
            .as_ref()
            .filter(|object| Some(*object) == module)
        else {
            return false;
        };
        // A program that has the interpreter linked in keeps its own frames.
        file_name(object).contains("python")
            || (place.function.as_ref())
                .is_some_and(|it| it.trim_start_matches('_').starts_with("Py"))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn python_frames(run: &[Step], pc: u64) -> impl Iterator<Item = Frame> {
    run.iter().filter_map(move |step| match step {
        // The interpreter's own shims have their name for a file.
        Step::Call {
            function,
            file,
            line,
        } if function != file => Some(Frame {
            pc: Address(pc),
            origin: Origin::Python,
            place: Place {
                function: Some(function.clone()),
                file: Some(file.clone()),
                line: *line,
                ..Place::default()
            },
            locals: Vec::new(),
        }),
        _ => None,
    })
}

/// Host threads' frames, with the libraries that those are in.
pub struct HostStacks<'a> {
    code: HostCode<'a>,
    threads: Vec<(Tid, Vec<HostFrame<'a>>, Vec<Step>)>,
}

/// One thread of [`HostStacks`].
pub struct HostStack<'a> {
    pub tid: Tid,
    code: &'a HostCode<'a>,
    host: &'a [HostFrame<'a>],
    python: &'a [Step],
}

impl<'a> Inspector<'a> {
    /// Unwinds these host threads.
    pub fn host_stacks(self, threads: Vec<Tid>) -> HostStacks<'a> {
        let mut code = HostCode::of(self.process);
        let unwound = Vec::from_iter(
            threads
                .into_iter()
                .map(|tid| (tid, code.modules.unwind(tid))),
        );
        // Python has its own names for threads, but each entry to it lies on its thread's stack.
        let stack_of = |address| Some(code.map_at(address)?.range.start);
        let mut in_python = HashMap::new();
        for steps in code
            .python
            .iter()
            .flat_map(|python| python.stacks(self.process.host()))
        {
            let stack = steps.iter().find_map(|step| match step {
                Step::Entry(address) => stack_of(*address),
                Step::Call { .. } => None,
            });
            in_python.extend(stack.map(|stack| (stack, steps)));
        }
        let complete = |(tid, frames): (_, Vec<HostFrame<'a>>)| {
            let pointers = frames
                .iter()
                .filter(|_| !in_python.is_empty())
                .filter_map(HostFrame::stack_pointer);
            let stack = pointers
                .filter_map(stack_of)
                .find(|it| in_python.contains_key(it));
            (
                tid,
                frames,
                stack
                    .and_then(|it| in_python.remove(&it))
                    .unwrap_or_default(),
            )
        };
        let threads = unwound.into_iter().map(complete).collect();
        HostStacks { code, threads }
    }
}

impl HostStacks<'_> {
    pub fn iter(&self) -> impl Iterator<Item = HostStack<'_>> {
        (self.threads.iter()).map(|(tid, host, python)| HostStack {
            tid: *tid,
            code: &self.code,
            host,
            python,
        })
    }

    /// Whether the process has a Python whose frames cannot be read.
    pub fn lacks_python(&self) -> bool {
        self.code
            .python
            .as_ref()
            .is_some_and(|python| !python.is_known())
    }
}

impl HostStack<'_> {
    /// The machine's own calls, innermost first.
    pub fn calls(&self) -> Vec<Call<'_>> {
        self.host
            .iter()
            .map(|it| self.code.call(it.pc, it.site, Some(it)))
            .collect()
    }

    pub fn runs_python(&self) -> bool {
        !self.python.is_empty()
    }

    pub fn frames(&self, with_locals: bool) -> Vec<Frame> {
        let ends = self.host.iter().map(|it| it.cfa.unwrap_or(0));
        self.code
            .weave(self.calls().into_iter().zip(ends), self.python, with_locals)
    }
}

impl HostProcess for Process {
    fn host(&self) -> &dyn HostState {
        Process::host(self)
    }

    fn read_all(&self, address: u64, bytes: &mut [u8]) -> bool {
        self.read(address, bytes)
            .is_ok_and(|length| length == bytes.len())
    }
}
