//! Turns pointers into LDS and private memory into window addresses, and back.
//!
//! A generic pointer means something only with its wave and lane, which lldb never names when
//! it reads memory. Only what DWARF calls a pointer is changed: other data may have the same bits.

use std::collections::HashSet;

use wavestub_arch::AddressSpace;

use super::Error;
use super::address::{Region, Window, is_window};
use super::windows::View;
use crate::gpu::GpuState;
use crate::symbols::dwarf::Entry;
use crate::symbols::{Location, WaveState};

/// The most pointers that are followed for one lane.
const MOST_FOLLOWED: usize = 1 << 16;
/// Pointers in memory are looked for at this alignment, which is that of private memory's words.
const ALIGNMENT: usize = 4;

/// The places in LDS and one lane's private memory that hold generic pointers.
pub type Known = HashSet<(AddressSpace, u64)>;

fn word(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.first_chunk()?))
}

impl View<'_> {
    /// What the client is shown for a pointer into `space`.
    pub fn show(&self, space: AddressSpace, pointer: u64) -> u64 {
        let (space, address) = match space {
            _ if pointer == space.null() => return 0,
            AddressSpace::Generic => self
                .wave
                .resolve(self.window.lane, pointer)
                .unwrap_or((space, pointer)),
            _ => (space, pointer),
        };
        match space {
            AddressSpace::Global | AddressSpace::Generic => address,
            AddressSpace::PrivateWave => self.window.address(Region::Raw(space), address),
            _ => self.window.address(Region::Typed(space), address),
        }
    }

    /// The true pointer into `space` for one that the client wrote.
    pub fn restore(&self, gpu: &GpuState, space: AddressSpace, shown: u64) -> Result<u64, Error> {
        match Window::decode(shown) {
            None if shown == 0 => Ok(space.null()),
            None if space == AddressSpace::Generic => Ok(shown),
            Some((_, region @ (Region::Typed(target) | Region::Raw(target)), offset))
                if self.window.address(region, offset) == shown =>
            {
                match space {
                    AddressSpace::Generic => Ok(gpu.to_generic(
                        self.id,
                        crate::gpu::Lane(self.window.lane as u8),
                        target,
                        offset,
                    )?),
                    _ if space == target => Ok(offset),
                    _ => Err(Error::ForeignPointer(shown)),
                }
            }
            _ => Err(Error::ForeignPointer(shown)),
        }
    }

    /// A value of type `ty` as the client is to see it. A 32-bit pointer by itself grows.
    pub fn show_value(&self, ty: Entry<'_>, mut bytes: Vec<u8>) -> Vec<u8> {
        if let Some(space) = ty.peeled().and_then(Entry::pointer_space) {
            bytes.resize(8, 0);
            return self
                .show(space, word(&bytes).unwrap_or(0))
                .to_le_bytes()
                .to_vec();
        }
        for at in generic_pointers(ty) {
            if let Some(pointer) = bytes.get(at..).and_then(word) {
                let shown = self.show(AddressSpace::Generic, pointer);
                bytes[at..at + 8].copy_from_slice(&shown.to_le_bytes());
            }
        }
        bytes
    }

    /// Undoes [`Self::show`] in `bytes`, at each offset that `is_pointer` accepts.
    pub fn restore_pointers(
        &self,
        gpu: &GpuState,
        bytes: &mut [u8],
        mut is_pointer: impl FnMut(usize) -> bool,
    ) -> Result<(), Error> {
        for at in 0..bytes.len() {
            if let Some(shown) =
                word(&bytes[at..]).filter(|&shown| is_window(shown) && is_pointer(at))
            {
                let pointer = self.restore(gpu, AddressSpace::Generic, shown)?;
                bytes[at..at + 8].copy_from_slice(&pointer.to_le_bytes());
            }
        }
        Ok(())
    }

    /// Changes the pointers in `bytes`, which were read at the aligned `address` of `space`.
    /// The search for pointers is made only if some bytes look like one.
    pub fn show_memory(&self, space: AddressSpace, address: u64, bytes: &mut [u8]) {
        for at in (0..bytes.len()).step_by(ALIGNMENT) {
            let Some(pointer) = word(&bytes[at..]) else {
                break;
            };
            let owner_is_known = match self.wave.resolve(self.window.lane, pointer) {
                Ok((AddressSpace::Local, _)) => true,
                // Any lane of the workgroup may have stored a private pointer in LDS.
                Ok((AddressSpace::PrivateLane, _)) => space == AddressSpace::PrivateLane,
                _ => false,
            };
            if owner_is_known
                && self
                    .known_pointers()
                    .contains(&(space, address + at as u64))
            {
                let shown = self.show(AddressSpace::Generic, pointer);
                bytes[at..at + 8].copy_from_slice(&shown.to_le_bytes());
            }
        }
    }

    /// Finds the pointers in the variables of every frame, and in what those point at.
    pub fn find_pointers(&self) -> Known {
        let mut pending = Vec::new();
        for (index, frame) in self.frames.iter().enumerate() {
            let Some(loaded) = self.catalog.find(frame.site()) else {
                continue;
            };
            let Some(info) = loaded.object.debug_info() else {
                continue;
            };
            let scopes = info.scopes_at(loaded.bias.unload(frame.site()));
            let locals = scopes.iter().flat_map(|scope| scope.children());
            let shared = loaded.object.shared_variables().filter(|_| index == 0);
            for variable in locals.filter(|entry| entry.is_variable()).chain(shared) {
                let scope = self.scope(frame);
                if let (Some(ty), Ok(location)) = (variable.ty(), scope.locate(loaded, variable)) {
                    pending.push((scope, ty, location));
                }
            }
        }
        let mut known = Known::new();
        let mut followed = 0;
        while let Some((scope, ty, location)) = pending.pop().filter(|_| followed < MOST_FOLLOWED) {
            for pointer in ty.pointers() {
                followed += 1;
                let holder = location.offset(pointer.offset);
                if let Location::Memory { space, address } = holder
                    && pointer.space == AddressSpace::Generic
                    && !known.insert((space, address))
                {
                    continue;
                }
                let mut bytes = [0; 8];
                let read = scope.read(&holder, &mut bytes[..pointer.space.pointer_size()]);
                let shown = self.show(pointer.space, u64::from_le_bytes(bytes));
                if let (Ok(()), Some(target), Some((_, Region::Typed(space), address))) =
                    (read, pointer.target, Window::decode(shown))
                {
                    pending.push((scope, target, Location::Memory { space, address }));
                }
            }
        }
        known
    }
}

/// The offsets of the generic pointers in a value of type `ty`.
pub fn generic_pointers(ty: Entry<'_>) -> Vec<usize> {
    let pointers = ty.pointers().into_iter();
    let pointers = pointers.filter(|pointer| pointer.space == AddressSpace::Generic);
    pointers.map(|pointer| pointer.offset as usize).collect()
}
