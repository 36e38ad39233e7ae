//! The ioctl structures and numbers of Linux's KFD driver, for x86-64. No I/O happens here.
//!
//! Fields keep the names of the kernel's `kfd_ioctl.h` and `kfd_sysfs.h`. A debugger needs
//! [`GetVersion`] and [`debug`]; the other requests are the runtime's, and wavesim answers them.

/// Defines enumerations that travel as a `u32`.
macro_rules! numbered {
    ($($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $value:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u32)]
        pub enum $name {
            $($(#[$each])* $variant = $value,)*
        }

        impl $name {
            /// The value with this number, if there is one.
            pub const fn from_raw(raw: u32) -> Option<Self> {
                match raw {
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    )*};
}

/// Gives structures their request numbers.
macro_rules! requests {
    ($($name:ident = $direction:ident($number:literal),)*) => {$(
        impl Ioctl for $name {
            const REQUEST: u32 = $direction::<Self>($number);
        }
    )*};
}

pub mod debug;
mod event;
mod flags;
pub mod gem;
mod memory;
mod process;
mod queue;
mod sharing;
mod snapshot;
mod svm;

use std::fmt;

use bytemuck::{Pod, Zeroable};

pub use debug::{DbgTrap, LaunchMode, Operation, OverrideMode, WatchMode};
pub use event::*;
pub use flags::*;
pub use memory::*;
pub use process::*;
pub use queue::*;
pub use sharing::*;
pub use snapshot::*;
pub use svm::*;

/// The driver's device file.
pub const DEVICE_PATH: &str = "/dev/kfd";
/// The directory whose `nodes/N/{gpu_id,name,properties}` describe the processors.
pub const TOPOLOGY_PATH: &str = "/sys/devices/virtual/kfd/kfd/topology";
/// The interface's major version.
pub const MAJOR_VERSION: u32 = 1;
/// The first minor version that has [`DbgTrap`].
pub const DEBUG_MINOR_VERSION: u32 = 13;
/// The type byte of every request.
pub const IOCTL_TYPE: u8 = b'K';

/// The argument of one request on [`DEVICE_PATH`], or in [`gem`] on a render node.
pub trait Ioctl: Pod + fmt::Debug {
    /// The request number to give `ioctl`.
    const REQUEST: u32;
}

const fn request<T>(direction: u32, number: u32) -> u32 {
    direction << 30 | (size_of::<T>() as u32) << 16 | (IOCTL_TYPE as u32) << 8 | number
}

const fn write_only<T>(number: u32) -> u32 {
    request::<T>(1, number)
}

const fn read_only<T>(number: u32) -> u32 {
    request::<T>(2, number)
}

const fn read_write<T>(number: u32) -> u32 {
    request::<T>(3, number)
}

/// The driver's name for a device. A CPU node has 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct GpuId(pub u32);

/// The driver's name for a queue of a process. It is reused after the queue's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct QueueId(pub u32);

impl QueueId {
    /// Set in place by a suspend or resume that the hardware failed. Test it first.
    pub const ERROR: u32 = 1 << 30;
    /// Set in place by a suspend or resume of a queue that is missing, dying or still new.
    pub const INVALID: u32 = 1 << 31;

    /// The id without the flags of a suspend or resume.
    pub const fn unflagged(self) -> Self {
        Self(self.0 & !(Self::ERROR | Self::INVALID))
    }
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for QueueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_sizes_are_the_kernels() {
        assert_eq!(GetVersion::REQUEST, 0x8008_4b01);
        assert_eq!(RuntimeEnable::REQUEST, 0xc010_4b25);
        assert_eq!(DbgTrap::REQUEST, 0xc020_4b26);
        assert_eq!(Svm::REQUEST, 0xc018_4b20);
        assert_eq!(gem::Query::REQUEST, 0xc018_6450);
        assert_eq!(gem::ListHandles::REQUEST, 0xc010_6459);
        assert_eq!(size_of::<gem::HandleEntry>(), 40);
        assert_eq!(size_of::<RuntimeInfo>(), 16);
        assert_eq!(size_of::<QueueEntry>(), 64);
        assert_eq!(size_of::<DeviceEntry>(), 128);
        assert_eq!(size_of::<MemoryException>(), 32);
        assert_eq!(size_of::<SaveAreaHeader>(), 40);
    }

    #[test]
    fn exception_codes_and_bits_agree() {
        assert_eq!(Exceptions::WAVE.bits(), 0x3f);
        assert_eq!(Exceptions::from_code(48), Some(Exceptions::PROCESS_RUNTIME));
        assert_eq!(Exceptions::DEVICE_MEMORY_VIOLATION.code(), 33);
        for undefined in [0, 7, 64, 65, u32::MAX] {
            assert_eq!(Exceptions::from_code(undefined), None);
        }
    }
}
