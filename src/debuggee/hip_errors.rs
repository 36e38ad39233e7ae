//! Catches the calls into HIP that return an error.
//!
//! HIP has no hook for this. So each of its functions gets a breakpoint, and so does each address
//! that a call returns to. One more, in the dynamic loader, tells when HIP comes and goes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use super::Error;
use super::planter::Planting;
use super::sites::Owner;
use crate::host::{self, HostError, Tid};
use crate::linux::maps::Map;
use crate::symbols::demangled;

const LIBRARY: &str = "/libamdhip64.so";
/// The dynamic loader calls this around each change of its list.
const LOADER_HOOK: &str = "_dl_debug_state";
/// These return something other than a `hipError_t`, or the error of an earlier call.
const UNCHECKED: [&str; 12] = [
    "hipApiName",
    "hipCreateChannelDesc",
    "hipExtGetLastError",
    "hipGetCmdName",
    "hipGetErrorName",
    "hipGetErrorString",
    "hipGetLastError",
    "hipGetStreamDeviceId",
    "hipKernelNameRef",
    "hipKernelNameRefByPtr",
    "hipPeekAtLastError",
    "hipRegisterTracerCallback",
];
/// `hipSuccess`, and `hipErrorNotReady`, which is the answer to a query.
const HARMLESS: [u32; 2] = [0, 600];
/// The values of `hipError_t`, without `hipError`.
const NAMES: &str = include_str!("hip_errors.txt");
const RAX: usize = 0;

/// What becomes of a HIP call that fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OnHipError {
    #[default]
    Ignore,
    Print,
    Stop,
}

/// A call that has yet to return.
struct Call {
    function: String,
    return_address: u64,
    /// The stack pointer once it has returned.
    stack: u64,
}

/// Where HIP is, and the calls into it that are under way.
#[derive(Default)]
pub(super) struct HipCalls {
    library: Range<u64>,
    functions: BTreeMap<u64, String>,
    /// Innermost last: a callback may call HIP again.
    calls: HashMap<Tid, Vec<Call>>,
}

/// The owners of this module's traps.
const OWNERS: [Owner; 3] = [Owner::LibraryLoader, Owner::HipFunction, Owner::HipReturn];

impl Planting<'_, HipCalls> {
    pub fn follow(&mut self, action: OnHipError) -> Result<(), Error> {
        if action == OnHipError::Ignore {
            *self.own = HipCalls::default();
            OWNERS
                .into_iter()
                .for_each(|owner| self.planter.unplant_all(owner));
            return Ok(());
        }
        if self.planter.is_dumped() {
            return Err(Error::Dumped);
        }
        let base = self.planter.host().auxv()?.get(libc::AT_BASE);
        let maps = self.planter.host().mappings()?;
        let loader = maps.iter().find(|map| Some(map.range.start) == base);
        let hook = loader.and_then(|map| {
            let mut exports = self.exports(map).into_iter();
            exports.find_map(|(address, name)| (name == LOADER_HOOK).then_some(address))
        });
        if let Some(hook) = hook {
            self.planter.plant(Owner::LibraryLoader, hook)?;
        }
        self.follow_hip()
    }

    /// The functions that a library exports, given its first mapping.
    fn exports(&self, first: &Map) -> BTreeMap<u64, String> {
        let bytes = self
            .planter
            .host()
            .locate(&first.path)
            .and_then(|path| host::map_file(&path));
        // The caller says so if it finds no functions.
        let bytes = bytes.unwrap_or_default();
        let Ok(file) = object::File::parse(&bytes[..]) else {
            return BTreeMap::new();
        };
        let functions = (file.dynamic_symbols())
            .filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
        let place = |symbol: object::Symbol| {
            let address = first.range.start.checked_add(symbol.address())?;
            Some((address, demangled(symbol.name().ok()?)))
        };
        functions.filter_map(place).collect()
    }

    /// Plants the breakpoints in HIP, if it has been loaded since the last look.
    fn follow_hip(&mut self) -> Result<(), Error> {
        let mut maps = self.planter.host().mappings()?;
        maps.retain(|map| map.name().contains(LIBRARY));
        let ends = maps.first().zip(maps.last());
        let library = ends.map_or(0..0, |(first, last)| first.range.start..last.range.end);
        if library.start == self.own.library.start {
            return Ok(());
        }
        self.own.library = library;
        self.own.functions.clear();
        self.planter.unplant_all(Owner::HipFunction);
        let Some(first) = maps.first() else {
            return Ok(());
        };
        for (address, name) in self.exports(first) {
            let is_api =
                (name.strip_prefix("hip")).is_some_and(|rest| rest.starts_with(char::is_uppercase));
            if is_api && !UNCHECKED.contains(&name.as_str()) {
                self.planter.plant(Owner::HipFunction, address)?;
                self.own.functions.insert(address, name);
            }
        }
        if self.own.functions.is_empty() {
            self.planter
                .notices
                .warn(format!("cannot find HIP's functions in {}", first.name()));
        }
        Ok(())
    }

    /// Follows a thread that has met a breakpoint. Says which call has just failed, if any.
    pub fn check(&mut self, tid: Tid, address: u64) -> Option<String> {
        if !self
            .planter
            .sites()
            .owners(address)
            .any(|it| OWNERS.contains(&it))
        {
            return None;
        }
        self.follow_call(tid, address).unwrap_or_else(|error| {
            self.planter
                .notices
                .warn(format!("cannot follow HIP's calls: {error}"));
            None
        })
    }

    fn follow_call(&mut self, tid: Tid, address: u64) -> Result<Option<String>, Error> {
        if self.planter.sites().has(address, Owner::LibraryLoader) {
            return self.follow_hip().map(|()| None);
        }
        let all = self.planter.host().integer_registers(tid)?;
        let (registers, stack) = (all.core.regs, all.stack());
        if let Some(function) = self.own.functions.get(&address).cloned() {
            let mut word = [0; 8];
            if self.planter.host().read(stack, &mut word) != word.len() {
                return Err(HostError::Memory(stack).into());
            }
            self.note_call(
                tid,
                Call {
                    function,
                    return_address: u64::from_le_bytes(word),
                    stack: stack.wrapping_add(8),
                },
            )?;
            return Ok(None);
        }
        let calls = self.own.calls.entry(tid).or_default();
        calls.retain(|call| call.stack >= stack);
        let call = calls.pop_if(|call| (call.return_address, call.stack) == (address, stack));
        let code = registers[RAX] as u32;
        Ok(call
            .filter(|_| !HARMLESS.contains(&code))
            .map(|call| format!("{} returned {}", call.function, error_name(code))))
    }

    fn note_call(&mut self, tid: Tid, call: Call) -> Result<(), Error> {
        // What HIP calls for itself is its own affair.
        if (self.own.library).contains(&call.return_address) {
            return Ok(());
        }
        self.planter.plant(Owner::HipReturn, call.return_address)?;
        let calls = self.own.calls.entry(tid).or_default();
        // Those that were left by a jump or an exception, or that this one is the tail of.
        calls.retain(|outer| outer.stack > call.stack);
        calls.push(call);
        Ok(())
    }
}

fn error_name(code: u32) -> String {
    let prefix = format!("{code} ");
    match NAMES.lines().find_map(|line| line.strip_prefix(&prefix)) {
        Some(name) => format!("hipError{name} ({code})"),
        None => format!("error {code}"),
    }
}
