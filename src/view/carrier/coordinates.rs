//! A short cut for conditions on `threadIdx` and its kin, which are tested in every lane of
//! thousands of waves. It needs no frames, and reads nothing from the process.

use super::address::{Handle, Region, Window};
use super::builtins;
use super::slots::LINE_BYTES;
use crate::symbols::Launch;

/// One wave's coordinates.
pub struct Coordinates {
    pub(super) handle: Handle,
    pub(super) launch: Launch,
    pub(super) lanes: u32,
}

/// What decides the `threadIdx` of a wave's lanes.
#[derive(PartialEq, Eq, Hash)]
pub struct WaveShape {
    block_size: [u32; 3],
    wave_in_group: u32,
    lanes: u32,
}

impl Coordinates {
    /// The number of the register that holds [`Self::window`].
    pub const REGISTER: u16 = 1;

    /// What the client adds a variable's offset to.
    pub fn window(&self, lane: u32) -> u64 {
        let handle = self.handle;
        Window { handle, lane }.untagged()
    }

    /// How far an address is into a lane's window, if it is there.
    pub fn offset(&self, lane: u32, address: u64) -> Option<u64> {
        let (window, region, offset) = Window::decode(address)?;
        (window.handle == self.handle && window.lane == lane).then(|| region.start() + offset)
    }

    pub fn shape(&self) -> WaveShape {
        WaveShape {
            block_size: self.launch.block_size(),
            wave_in_group: self.launch.wave_in_group,
            lanes: self.lanes,
        }
    }

    /// Reads at a window address, if that is of a coordinate. Says whether it differs by lane.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Option<bool> {
        let (window, region, offset) = Window::decode(address)?;
        (window.handle == self.handle && region == Region::Builtins).then_some(())?;
        let line = offset / LINE_BYTES;
        let triple = builtins::coordinates(line)?(&self.launch, window.lane, self.lanes)?;
        let rest = bytemuck::bytes_of(&triple).get((offset % LINE_BYTES) as usize..)?;
        bytes.copy_from_slice(rest.get(..bytes.len())?);
        Some(line == builtins::THREAD_INDEX_LINE)
    }
}
