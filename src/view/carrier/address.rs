//! The addresses of windows. They are not canonical, so no process can map one.
//!
//! | Bits | Field |
//! |---|---|
//! | 63:62 | 1 |
//! | 61:42 | the wave's [`Handle`] |
//! | 41:36 | the lane |
//! | 35:26 | the [`Region`] |
//! | 25:0 | the offset in the region |

use std::ops::Range;

use wavestub_arch::AddressSpace;

const TAG_SHIFT: u32 = 62;
const HANDLE_SHIFT: u32 = 42;
const LANE_SHIFT: u32 = 36;
const REGION_SHIFT: u32 = 26;

/// What marks an address as a window's. `rbx` leaves it out, and locations add it.
pub const TAG: u64 = 1 << TAG_SHIFT;
/// The size of each region.
pub const REGION_BYTES: u64 = 1 << REGION_SHIFT;

/// Whether `address` is to be served by [`Windows`](super::Windows), not from the process.
pub fn is_window(address: u64) -> bool {
    address >> TAG_SHIFT == 1
}

/// Whether it is in a window, and not in the stack that a client unwinds.
pub fn is_variable(address: u64) -> bool {
    Window::decode(address).is_some_and(|(_, region, _)| region != Region::Stack)
}

/// The address that variables have for this byte of an address space.
pub fn typed(address: u64) -> u64 {
    match Window::decode(address) {
        Some((window, Region::Raw(space), offset)) => window.address(Region::Typed(space), offset),
        _ => address,
    }
}

/// A short name for a wave, for as long as it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub u32);

impl Handle {
    /// A host thread's `rbx` may hold any 47-bit address. The handles that this would give are
    /// left unused, so that `threadIdx` on a host thread is an error and not some wave's value.
    pub const ALL: Range<u32> = 1 << (47 - HANDLE_SHIFT)..1 << (TAG_SHIFT - HANDLE_SHIFT);
}

/// What part of a wave's window holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// `threadIdx` and its kin.
    Builtins,
    /// The records that the client unwinds.
    Stack,
    /// The address of each variable in LDS.
    Shared,
    /// The kernel's arguments as they were at launch.
    Kernarg,
    /// The value that a function has just returned.
    Result,
    /// An address space, with the pointers in it turned into window addresses.
    Typed(AddressSpace),
    /// An address space as it is.
    Raw(AddressSpace),
    /// The slots of the frame that lies this many calls below the kernel.
    Slots(usize),
    /// Nothing.
    Void,
}

/// The regions that come before the frames' slots, by number.
const FIXED: [Region; 11] = [
    Region::Builtins,
    Region::Void,
    Region::Typed(AddressSpace::PrivateLane),
    Region::Typed(AddressSpace::Local),
    Region::Raw(AddressSpace::PrivateLane),
    Region::Raw(AddressSpace::Local),
    Region::Raw(AddressSpace::PrivateWave),
    Region::Stack,
    Region::Shared,
    Region::Result,
    Region::Kernarg,
];
const REGIONS: usize = 1 << (LANE_SHIFT - REGION_SHIFT);

impl Region {
    /// The region's distance from the start of a lane's window.
    pub fn start(self) -> u64 {
        let number = match self {
            Self::Slots(depth) => Some(FIXED.len() + depth).filter(|&number| number < REGIONS),
            _ => FIXED.iter().position(|&fixed| fixed == self),
        };
        number.map_or_else(
            || Self::Void.start(),
            |number| (number as u64) << REGION_SHIFT,
        )
    }
}

/// The window on one lane of one wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub handle: Handle,
    pub lane: u32,
}

impl Window {
    /// The window, region and offset of an address.
    pub fn decode(address: u64) -> Option<(Self, Region, u64)> {
        let bits = |low: u32, high: u32| (address >> low) % (1 << (high - low));
        let window = Self {
            handle: Handle(bits(HANDLE_SHIFT, TAG_SHIFT) as u32),
            lane: bits(LANE_SHIFT, HANDLE_SHIFT) as u32,
        };
        let number = bits(REGION_SHIFT, LANE_SHIFT) as usize;
        let region =
            (FIXED.get(number).copied()).unwrap_or_else(|| Region::Slots(number - FIXED.len()));
        is_window(address).then_some((window, region, address % REGION_BYTES))
    }

    /// The window's start without the [`TAG`].
    pub fn untagged(self) -> u64 {
        u64::from(self.handle.0) << HANDLE_SHIFT | u64::from(self.lane) << LANE_SHIFT
    }

    /// The address of a byte of a region. What all lanes share has one address: lane 0's.
    pub fn address(self, region: Region, offset: u64) -> u64 {
        let lane = match region {
            Region::Typed(space) | Region::Raw(space) if space != AddressSpace::PrivateLane => 0,
            _ => self.lane,
        };
        let region = if offset < REGION_BYTES {
            region
        } else {
            Region::Void
        };
        TAG | Self { lane, ..self }.untagged() | region.start() | (offset % REGION_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gives_back_its_wave_lane_region_and_offset() {
        let window = Window {
            handle: Handle(Handle::ALL.end - 1),
            lane: 63,
        };
        for region in [
            Region::Builtins,
            Region::Stack,
            Region::Slots(0),
            Region::Slots(1012),
        ] {
            let address = window.address(region, REGION_BYTES - 1);
            assert_eq!(
                Window::decode(address),
                Some((window, region, REGION_BYTES - 1))
            );
        }
    }

    #[test]
    fn what_does_not_fit_leads_nowhere() {
        let window = Window {
            handle: Handle(40),
            lane: 1,
        };
        for (region, offset) in [(Region::Slots(1013), 0), (Region::Stack, REGION_BYTES)] {
            let (_, found, _) = Window::decode(window.address(region, offset)).unwrap();
            assert_eq!(found, Region::Void);
        }
    }

    #[test]
    fn a_host_pointer_in_rbx_names_no_wave() {
        let (window, ..) = Window::decode(TAG + 0x7fff_ffff_f000).unwrap();
        assert!(!Handle::ALL.contains(&window.handle.0));
    }
}
