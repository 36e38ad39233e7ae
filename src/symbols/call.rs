//! Calls of a code object's functions, by the AMDGPU calling convention as clang applies it.

use wavestub_arch::AddressSpace;

use super::dwarf::Entry;
use super::result::{self, MOST_REGISTERS, PACKED_BYTES};
use super::{AccessError, Catalog, Loaded, Symbol, WaveState};
use crate::gpu::Lane;
use crate::replay::{CALL_REGISTERS, Call};

/// The most bytes that one call passes by address from no memory.
const MOST_TEMPORARY_BYTES: usize = 1 << 16;

pub enum Argument {
    /// The bytes of a value of the parameter's type.
    Value(Vec<u8>),
    /// For a pointer or a reference: the bytes to point at, which are in no memory.
    Temporary(Vec<u8>),
}

/// A function that has code and a description.
#[derive(Clone, Copy, Debug)]
pub struct Callee<'a> {
    pub loaded: &'a Loaded,
    pub symbol: &'a Symbol,
    pub entry: Entry<'a>,
}

fn refused(why: impl Into<String>) -> AccessError {
    AccessError::Wave(why.into())
}

impl<'a> Callee<'a> {
    pub fn of(loaded: &'a Loaded, symbol: &'a Symbol) -> Result<Self, AccessError> {
        let entry = loaded
            .object
            .debug_info()
            .and_then(|info| info.function_at(symbol.range.start));
        match entry {
            _ if symbol.is_kernel => Err(refused("a kernel cannot be called")),
            Some(entry) => Ok(Self {
                loaded,
                symbol,
                entry,
            }),
            None => Err(refused(format!(
                "the types of `{}` are not known: compile with -g",
                symbol.display_name()
            ))),
        }
    }

    /// The types of its parameters, with that of `this` first.
    pub fn parameters(self) -> Vec<Entry<'a>> {
        let declared = self.entry.origins().map(|it| {
            Vec::from_iter(
                it.children()
                    .filter(|it| it.tag() == gimli::DW_TAG_formal_parameter),
            )
        });
        // Optimised code can leave some out of the entry that has the code.
        let all = declared.max_by_key(Vec::len).unwrap_or_default();
        all.into_iter().filter_map(Entry::value_type).collect()
    }

    /// Gives the bytes of the result.
    pub fn call(
        self,
        wave: &dyn WaveState,
        catalog: &Catalog,
        lane: u32,
        arguments: Vec<Argument>,
    ) -> Result<Vec<u8>, AccessError> {
        // The compiler says so where it has dropped or changed parameters.
        if self.entry.number(gimli::DW_AT_calling_convention) == Some(gimli::DW_CC_nocall.0.into())
        {
            return Err(refused(
                "the optimiser has changed how this function is called",
            ));
        }
        let too_large = || {
            refused(
                "only scalars, pointers, references and small plain structs can be passed and returned",
            )
        };
        let returned = self
            .entry
            .value_type()
            .map(|ty| Some((ty.size()?, result::parts(ty)?)));
        let (size, parts) = returned
            .unwrap_or(Some((0, Vec::new())))
            .ok_or_else(too_large)?;
        let kernel = wave.launch().and_then(|it| {
            let loaded = catalog.find(it.kernel_entry)?;
            loaded.object.kernel(loaded.function_at(it.kernel_entry)?)
        });
        let ends = kernel
            .into_iter()
            .flat_map(|it| &it.arguments)
            .map(|it| it.offset.saturating_add(it.size));
        let mut call = Call {
            entry: self.loaded.bias.load(self.symbol.range.start),
            lane: Lane(lane as u8),
            words: Vec::new(),
            temporaries: Vec::new(),
            argument_bytes: ends.max().unwrap_or(0).min(u32::MAX.into()),
        };
        for (ty, argument) in self.parameters().into_iter().zip(arguments) {
            let bytes = match argument {
                Argument::Value(bytes) => bytes,
                Argument::Temporary(bytes) => {
                    call.temporaries
                        .resize(call.temporaries.len().next_multiple_of(16), 0);
                    let address = wave.free_stack()? + call.temporaries.len() as u64;
                    call.temporaries.extend(bytes);
                    let generic = wave.to_generic(lane, AddressSpace::PrivateLane, address)?;
                    if ty.size() == Some(4) {
                        address
                    } else {
                        generic
                    }
                    .to_le_bytes()
                    .into()
                }
            };
            let words = words_of(ty, &bytes).ok_or_else(too_large)?;
            let is_late = ty.is_record()
                && ty.size() > Some(PACKED_BYTES)
                && call.words.len() + words.len() > MOST_REGISTERS;
            call.words.extend(words);
            if is_late
                || call.words.len() > CALL_REGISTERS
                || call.temporaries.len() > MOST_TEMPORARY_BYTES
            {
                return Err(too_large());
            }
        }
        let (mut registers, mut bytes) = (wave.call(&call)?.into_iter(), vec![0; size as usize]);
        for (offset, size) in parts {
            let part = bytes
                .get_mut(offset as usize..(offset + size) as usize)
                .ok_or_else(too_large)?;
            part.chunks_mut(4)
                .zip(&mut registers)
                .for_each(|(part, word)| part.copy_from_slice(&word.to_le_bytes()[..part.len()]));
        }
        Ok(bytes)
    }
}

/// The registers that a value is passed in.
fn words_of(ty: Entry<'_>, bytes: &[u8]) -> Option<Vec<u32>> {
    // An empty struct takes none.
    if ty.is_record() && ty.scalars(64).is_some_and(|all| all.is_empty()) {
        return Some(Vec::new());
    }
    let is_signed = matches!(
        ty.encoding(),
        Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char)
    );
    let mut words = Vec::new();
    for (offset, size) in result::parts(ty)? {
        for part in bytes
            .get(offset as usize..(offset + size) as usize)?
            .chunks(4)
        {
            let mut word = [if is_signed && part[part.len() - 1] >= 0x80 {
                0xff
            } else {
                0
            }; 4];
            word[..part.len()].copy_from_slice(part);
            words.push(u32::from_le_bytes(word));
        }
    }
    Some(words)
}
