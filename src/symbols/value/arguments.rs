//! A dispatch's arguments, as they were at its launch.

use wavestub_arch::AddressSpace;

use super::object::Object;
use super::{Source, Value, ValueError};
use crate::gpu::Dispatch;
use crate::symbols::dwarf::Entry;
use crate::symbols::metadata::Argument;
use crate::symbols::{AccessError, Catalog, Loaded, Location, Scope, WaveState, variable};
use crate::symbols::{Frame, Symbol};

/// The most bytes that are shown of an argument with no known type.
const MOST_BYTES: u64 = 64;

/// A kernel's frame, in which a parameter is its bytes in the kernarg segment.
pub(super) struct AtLaunch<'a> {
    pub scope: Scope<'a>,
    pub kernarg: u64,
}

impl AtLaunch<'_> {
    fn location(&self, argument: Argument) -> Location {
        Location::Memory {
            space: AddressSpace::Global,
            address: self.kernarg.wrapping_add(argument.offset),
        }
    }

    /// None if `parameter` is not one of the kernel's arguments.
    pub fn value(&self, loaded: &Loaded, parameter: Entry<'_>) -> Option<Value> {
        let argument = variable::argument(&loaded.object, parameter)?;
        if parameter.value_type()?.size().is_none() {
            return Some(self.raw(argument));
        }
        let object = Object::variable(self, loaded, parameter);
        Some(object.map_or_else(Value::Unavailable, |it| Value::of(self, &it)))
    }

    /// Every parameter by its name and type, if the DWARF describes them all.
    fn typed(&self, loaded: &Loaded, kernel: &Symbol) -> Option<Vec<(String, Value)>> {
        let function = loaded
            .object
            .debug_info()?
            .function_at(kernel.range.start)?;
        let parameters = (function.children())
            .filter(|child| child.tag() == gimli::DW_TAG_formal_parameter)
            .map(|it| Some((it.name()?.to_owned(), self.value(loaded, it)?)));
        parameters.collect()
    }

    /// An argument as one hexadecimal number.
    fn raw(&self, argument: Argument) -> Value {
        if argument.size > MOST_BYTES {
            return Value::More;
        }
        let mut bytes = vec![0; argument.size as usize];
        match self.read(&self.location(argument), &mut bytes) {
            Ok(()) => {
                bytes.reverse();
                let digits = hex::encode(bytes);
                Value::Word(format!("0x{:0>1}", digits.trim_start_matches('0')))
            }
            Err(error) => Value::Unavailable(ValueError::Access(error)),
        }
    }
}

impl Source for AtLaunch<'_> {
    fn locate(&self, loaded: &Loaded, variable: Entry<'_>) -> Result<Location, AccessError> {
        let argument = variable::argument(&loaded.object, variable);
        Ok(self.location(argument.ok_or(AccessError::OptimisedOut)?))
    }

    fn read(&self, location: &Location, bytes: &mut [u8]) -> Result<(), AccessError> {
        self.scope.read(location, bytes)
    }

    fn resolve(&self, generic: u64) -> Result<(AddressSpace, u64), AccessError> {
        self.scope.wave.resolve(self.scope.lane, generic)
    }
}

/// The arguments of a wave's dispatch. With no debug information they are `arg0` and so on.
pub fn arguments(
    wave: &dyn WaveState,
    catalog: &Catalog,
    dispatch: &Dispatch,
) -> Option<Vec<(String, Value)>> {
    let loaded = catalog.find(dispatch.entry)?;
    let kernel = loaded.function_at(dispatch.entry)?;
    let frame = Frame {
        pc: dispatch.entry,
        base: Some(0),
        exec: None,
        homes: None,
    };
    let source = AtLaunch {
        scope: Scope {
            wave,
            frame: &frame,
            lane: 0,
        },
        kernarg: dispatch.kernarg,
    };
    let declared = &loaded.object.kernel(kernel)?.arguments;
    let raw = || {
        let all = declared.iter().enumerate();
        all.map(|(index, argument)| (format!("arg{index}"), source.raw(*argument)))
            .collect()
    };
    let typed = source.typed(loaded, kernel);
    Some(
        typed
            .filter(|all| all.len() == declared.len())
            .unwrap_or_else(raw),
    )
}
