//! Finds, reads and changes values as one lane sees them in one frame.

use wavestub_arch::{AddressSpace, Register};

use super::dwarf::Entry;
use super::expression::Context;
use super::variable::{Functor, Recipe};
use super::{
    AccessError, Bias, Catalog, ElfAddress, Frame, Home, Loaded, Location, WaveState, lds,
};

/// One lane of one frame of a stopped wave.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub wave: &'a dyn WaveState,
    pub frame: &'a Frame,
    pub lane: u32,
}

/// Where a run of a value's bytes is stored, now that the frame's registers are looked up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage {
    /// In one of the wave's registers, this many bytes in.
    Register(Register, usize),
    /// In memory, as this lane addresses it.
    Memory {
        space: AddressSpace,
        lane: u32,
        address: u64,
    },
    /// Nowhere: these are the bytes.
    Computed(Vec<u8>),
}

impl Scope<'_> {
    /// Where a variable of `loaded` is. A local one must belong to this frame's function.
    pub fn locate(&self, loaded: &Loaded, variable: Entry<'_>) -> Result<Location, AccessError> {
        let whereabouts = loaded.object.whereabouts(variable);
        let Some(recipe) = whereabouts.at(loaded.bias.unload(self.frame.site())) else {
            let functor = self
                .functor(loaded, variable)
                .filter(|(it, _)| it.is_unchanged);
            return Ok(functor.map_or(Location::Undefined, |(_, address)| {
                Location::Value(address.to_le_bytes().into())
            }));
        };
        let memory = |space, address| Location::Memory { space, address };
        let mut context = Evaluation {
            scope: self,
            bias: loaded.bias,
        };
        Ok(match recipe {
            Recipe::Global(address) => memory(AddressSpace::Global, loaded.bias.load(*address)),
            Recipe::Managed(pointer) => {
                let mut bytes = [0; 8];
                let pointer = memory(AddressSpace::Global, loaded.bias.load(*pointer));
                self.read(&pointer, &mut bytes)?;
                memory(AddressSpace::Global, u64::from_le_bytes(bytes))
            }
            Recipe::Stack(offset) => {
                let address = context.frame_base()?.wrapping_add_signed(*offset);
                memory(AddressSpace::PrivateLane, address.into())
            }
            Recipe::Shared(stated) => match stated.or_else(|| self.shared_offset(loaded, variable))
            {
                Some(offset) => memory(AddressSpace::Local, offset.into()),
                None => Location::Undefined,
            },
            Recipe::Constant(bytes) => Location::Value(bytes.clone()),
            Recipe::Argument(argument) => {
                let launch = self.wave.launch().ok_or(AccessError::OptimisedOut)?;
                let address = launch.kernarg.wrapping_add(argument.offset);
                // The kernel works on its own copy, so changing this one would do nothing.
                let mut bytes = vec![0; argument.size as usize];
                self.read(&memory(AddressSpace::Global, address), &mut bytes)?;
                Location::Value(bytes)
            }
            Recipe::Pointed(expression) | Recipe::Computed { expression, .. } => {
                expression.evaluate(&mut context)?
            }
        })
    }

    /// What a lost `this` pointed at when the kernel was launched, with its address.
    pub fn functor(&self, loaded: &Loaded, this: Entry<'_>) -> Option<(Functor, u64)> {
        let kernel = loaded
            .object
            .debug_info()?
            .function_at(loaded.bias.unload(self.frame.site()))?;
        let functor = loaded.object.functor(kernel, this)?;
        Some((
            functor,
            self.wave.launch()?.kernarg.wrapping_add(functor.offset),
        ))
    }

    /// Where the kernel's `extern __shared__` arrays start. The compiler pads its other LDS to their alignment.
    pub fn dynamic_lds(&self, catalog: &Catalog) -> Option<u32> {
        let entry = self.wave.launch()?.kernel_entry;
        let loaded = catalog.find(entry)?;
        Some(
            loaded
                .object
                .kernel(loaded.function_at(entry)?)?
                .group_segment_fixed_size,
        )
    }

    fn shared_offset(&self, loaded: &Loaded, variable: Entry<'_>) -> Option<u32> {
        let here = loaded
            .function_at(self.frame.site())
            .filter(|function| function.is_kernel);
        let kernel = here.or_else(|| loaded.function_at(self.wave.launch()?.kernel_entry))?;
        lds::offset(&loaded.object, kernel, variable)
    }

    /// Reads all of `bytes` from the start of `location`.
    pub fn read(&self, location: &Location, mut bytes: &mut [u8]) -> Result<(), AccessError> {
        for (size, storage) in self.storage(location, bytes.len())? {
            let (part, rest) = bytes.split_at_mut(size);
            bytes = rest;
            match storage {
                Storage::Register(register, offset) => {
                    self.wave.read_register(register, offset, part)?
                }
                Storage::Memory {
                    space,
                    lane,
                    address,
                } => {
                    self.wave.read_memory(space, lane, address, part)?;
                }
                Storage::Computed(value) => part.copy_from_slice(&value[..size]),
            }
        }
        Ok(())
    }

    /// Where the first `size` bytes of `location` are stored, as runs with their sizes.
    pub fn storage(
        &self,
        location: &Location,
        size: usize,
    ) -> Result<Vec<(usize, Storage)>, AccessError> {
        let mut runs = Vec::new();
        for piece in location.pieces(size as u64) {
            let size = piece.size as usize;
            match piece.location {
                Location::Undefined | Location::Pieces(_) => return Err(AccessError::OptimisedOut),
                Location::Value(bytes) => runs.push((size, Storage::Computed(bytes))),
                Location::Memory { space, address } => {
                    runs.push((
                        size,
                        Storage::Memory {
                            space,
                            lane: self.lane,
                            address,
                        },
                    ));
                }
                Location::Register { register, offset } => {
                    let (mut at, end) = (offset as usize, offset as usize + size);
                    while at < end {
                        let size = (4 - at % 4).min(end - at);
                        runs.push((size, self.register_storage(register, at)?));
                        at += size;
                    }
                }
            }
        }
        Ok(runs)
    }

    /// Where the frame's register is stored, from `offset` to the end of that word.
    fn register_storage(&self, register: Register, offset: usize) -> Result<Storage, AccessError> {
        // The compiler describes the path that the active lanes took. Another lane's register
        // was not written on it, and a scalar one holds the active lanes' value.
        if self
            .frame
            .exec
            .is_some_and(|exec| exec >> self.lane & 1 == 0)
        {
            return Err(AccessError::InactiveLane(self.lane));
        }
        let byte = offset % 4;
        Ok(match self.frame.home(register, (offset / 4) as u32) {
            Home::Register(register, word) => Storage::Register(register, 4 * word as usize + byte),
            Home::Private { lane, offset } => Storage::Memory {
                space: AddressSpace::PrivateLane,
                lane,
                address: u64::from(offset) + byte as u64,
            },
            Home::Value(value) => Storage::Computed(value.to_le_bytes()[byte..].to_vec()),
            Home::Unknown => return Err(AccessError::OptimisedOut),
        })
    }
}

struct Evaluation<'a> {
    scope: &'a Scope<'a>,
    bias: Bias,
}

impl Context for Evaluation<'_> {
    fn lane(&self) -> u32 {
        self.scope.lane
    }

    fn lanes(&self) -> u32 {
        self.scope.wave.lanes()
    }

    fn load(&self, address: ElfAddress) -> u64 {
        self.bias.load(address)
    }

    fn frame_base(&mut self) -> Result<u32, AccessError> {
        self.scope.frame.base.ok_or(AccessError::OptimisedOut)
    }

    fn stack_scale(&self) -> u32 {
        if self.scope.wave.family().flat_scratch {
            1
        } else {
            self.lanes()
        }
    }

    fn read(&mut self, location: &Location, bytes: &mut [u8]) -> Result<(), AccessError> {
        self.scope.read(location, bytes)
    }
}
