//! Address spaces, as AMD's DWARF numbers them.

use std::fmt;

/// One of the address spaces that a wave can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AddressSpace {
    /// The process's memory.
    Global,
    /// Global memory, with apertures for local and private memory.
    Generic,
    /// The workgroup's LDS.
    Local,
    /// One lane's scratch memory, interleaved with the other lanes'.
    PrivateLane,
    /// A whole wave's scratch memory, as it lies.
    PrivateWave,
}

impl AddressSpace {
    /// Every space.
    pub const ALL: [Self; 5] = [
        Self::Global,
        Self::Generic,
        Self::Local,
        Self::PrivateLane,
        Self::PrivateWave,
    ];

    /// The `DW_ASPACE_*` number.
    pub fn dwarf(self) -> u64 {
        match self {
            Self::Global => 0,
            Self::Generic => 1,
            Self::Local => 3,
            Self::PrivateLane => 5,
            Self::PrivateWave => 6,
        }
    }

    /// The space with this `DW_ASPACE_*` number.
    pub fn from_dwarf(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|space| space.dwarf() == number)
    }

    /// The size of a pointer, in bytes.
    pub fn pointer_size(self) -> usize {
        match self {
            Self::Global | Self::Generic => 8,
            Self::Local | Self::PrivateLane | Self::PrivateWave => 4,
        }
    }

    /// The null pointer.
    pub fn null(self) -> u64 {
        if self.pointer_size() == 8 {
            0
        } else {
            u32::MAX.into()
        }
    }
}

impl fmt::Display for AddressSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Global => "global",
            Self::Generic => "generic",
            Self::Local => "local",
            Self::PrivateLane => "private_lane",
            Self::PrivateWave => "private_wave",
        })
    }
}
