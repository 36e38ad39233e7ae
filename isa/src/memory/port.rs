//! A wave's way out to global memory and LDS. It notes faults and watch hits.

use crate::run::Flow;
use crate::{Access, Apertures, Fault, FaultCause, Memory, Watch, WatchMode};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Space {
    Global,
    Lds,
}

pub(crate) struct Port<'a> {
    pub memory: &'a mut dyn Memory,
    lds: &'a mut [u8],
    /// Whether an access beyond LDS is an address error.
    pub checks_lds: bool,
    pub apertures: Apertures,
    watches: [Option<Watch>; 4],
    watching: bool,
    /// The first fault of the current instruction.
    pub fault: Option<Fault>,
    /// The watches that the current instruction hit.
    pub watch_hits: [bool; 4],
}

/// Refuses an address in the hole between the two halves of the 48-bit address space.
pub(crate) fn check_aperture(address: u64, access: Access) -> Result<(), Fault> {
    match address >> 48 {
        0 | 0xffff => Ok(()),
        _ => Err(Fault {
            address,
            access,
            cause: FaultCause::Aperture,
        }),
    }
}

impl<'a> Port<'a> {
    pub fn new(
        memory: &'a mut dyn Memory,
        lds: &'a mut [u8],
        apertures: Apertures,
        watches: [Option<Watch>; 4],
    ) -> Self {
        let watching = watches.iter().any(Option::is_some);
        Self {
            memory,
            lds,
            checks_lds: false,
            apertures,
            watches,
            watching,
            fault: None,
            watch_hits: [false; 4],
        }
    }

    pub fn lds(&self) -> &[u8] {
        self.lds
    }

    /// How the instruction that made the accesses goes on.
    pub(super) fn flow(&self) -> Flow {
        if self.fault.is_none() && self.watch_hits == [false; 4] {
            Flow::Next
        } else {
            Flow::Accessed
        }
    }

    /// Reads the values of neighbouring lanes, `size` bytes each. One that cannot be read is zero.
    pub(super) fn read(&mut self, space: Space, address: u64, size: usize, bytes: &mut [u8]) {
        let Err(fault) = self.try_read(space, address, bytes) else {
            return;
        };
        if bytes.len() == size {
            bytes.fill(0);
            return self.note(fault);
        }
        for (index, value) in bytes.chunks_mut(size).enumerate() {
            self.read(
                space,
                address.wrapping_add((index * size) as u64),
                size,
                value,
            );
        }
    }

    /// Writes the values of neighbouring lanes, `size` bytes each, as far as it can.
    pub(super) fn write(&mut self, space: Space, address: u64, size: usize, bytes: &[u8]) {
        let Err(fault) = self.try_write(space, address, bytes) else {
            return;
        };
        if bytes.len() == size {
            return self.note(fault);
        }
        for (index, value) in bytes.chunks(size).enumerate() {
            self.write(
                space,
                address.wrapping_add((index * size) as u64),
                size,
                value,
            );
        }
    }

    /// Updates one value, and gives the old one. A misaligned address is a violation.
    pub(super) fn atomic(
        &mut self,
        space: Space,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> u64 {
        if space == Space::Lds {
            let mut old = [0; 8];
            self.read(space, address, size, &mut old[..size]);
            let old = u64::from_le_bytes(old);
            self.write(space, address, size, &update(old).to_le_bytes()[..size]);
            return old;
        }
        let outcome = if address.is_multiple_of(size as u64) {
            self.admit(address, size, Access::Atomic)
                .and_then(|()| self.memory.atomic(address, size, update))
        } else {
            Err(Fault {
                address,
                access: Access::Atomic,
                cause: FaultCause::Aperture,
            })
        };
        outcome.unwrap_or_else(|fault| {
            self.note(Some(fault));
            0
        })
    }

    fn try_read(
        &mut self,
        space: Space,
        address: u64,
        bytes: &mut [u8],
    ) -> Result<(), Option<Fault>> {
        match space {
            Space::Lds => {
                bytes.copy_from_slice(self.lds_range(address, bytes.len(), Access::Read)?)
            }
            Space::Global => {
                self.admit(address, bytes.len(), Access::Read)?;
                self.memory.read(address, bytes)?;
            }
        }
        Ok(())
    }

    fn try_write(&mut self, space: Space, address: u64, bytes: &[u8]) -> Result<(), Option<Fault>> {
        match space {
            Space::Lds => self
                .lds_range(address, bytes.len(), Access::Write)?
                .copy_from_slice(bytes),
            Space::Global => {
                self.admit(address, bytes.len(), Access::Write)?;
                self.memory.write(address, bytes)?;
            }
        }
        Ok(())
    }

    /// An access beyond the end fails, mostly without a fault.
    fn lds_range(
        &mut self,
        address: u64,
        length: usize,
        access: Access,
    ) -> Result<&mut [u8], Option<Fault>> {
        let start = address as u32 as usize;
        self.memory.note_lds(access, address as u32, length);
        self.lds
            .get_mut(start..start + length)
            .ok_or(self.checks_lds.then_some(Fault {
                address,
                access,
                cause: FaultCause::Aperture,
            }))
    }

    fn note(&mut self, fault: Option<Fault>) {
        self.fault = self.fault.or(fault);
    }

    /// Checks a global access against the apertures and the watches.
    #[inline(always)]
    fn admit(&mut self, address: u64, length: usize, access: Access) -> Result<(), Fault> {
        check_aperture(address, access)?;
        if self.watching {
            for (watch, hit) in self.watches.iter().zip(&mut self.watch_hits) {
                *hit |= watch.is_some_and(|watch| watch.sees(address, length, access));
            }
        }
        Ok(())
    }
}

impl Watch {
    fn sees(self, address: u64, length: usize, access: Access) -> bool {
        let counts = match self.mode {
            WatchMode::Read => access == Access::Read,
            WatchMode::NonRead => access != Access::Read,
            WatchMode::Atomic => access == Access::Atomic,
            WatchMode::All => true,
        };
        let matches = |offset| (address.wrapping_add(offset) ^ self.address) & self.mask == 0;
        counts && (0..length as u64).any(matches)
    }
}
