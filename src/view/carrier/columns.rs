//! A short cut for conditions on variables: one variable's value in all of a wave's lanes at once.
//!
//! It serves numbers and pointers into global memory. Anything else is read lane by lane.

use wavestub_arch::{AddressSpace, private_lane_offset};

use super::address::{Region, Window};
use super::windows::{Slot, View};
use super::{Windows, slots};
use crate::gpu::{GpuState, Lane};
use crate::symbols::{Catalog, Scope, Storage, WaveState};

const MOST_LANES: usize = 64;

/// Up to 8 bytes at the same place in each lane's window.
pub struct Column {
    pub values: [[u8; 8]; MOST_LANES],
    /// Whether any two of the lanes that were asked for differ.
    pub varies: bool,
}

impl Column {
    /// The numbers of rbp and r12, which place a frame in a window, and are the same in each lane.
    pub const FRAME_REGISTERS: [u16; 2] = [6, 12];
}

impl Windows {
    /// The `size` bytes at `address`, which is in the window of one of `lanes`, and at the same
    /// place in the others'.
    pub fn column(
        &mut self,
        (gpu, catalog): (&GpuState, &Catalog),
        address: u64,
        size: usize,
        lanes: &[Lane],
    ) -> Option<Column> {
        let (window, region, offset) = Window::decode(address)?;
        let view = self.view(gpu, catalog, window).ok()?;
        let values = match region {
            Region::Typed(AddressSpace::PrivateLane) => view.private_column(offset, size)?,
            Region::Slots(depth) => view.slot_column(depth, offset, size, lanes)?,
            _ => return None,
        };
        let asked = lanes.iter().map(|lane| values[usize::from(lane.0)]);
        let is_global = |value| {
            let target = view.wave.resolve(window.lane, u64::from_le_bytes(value));
            matches!(target, Ok((AddressSpace::Global, _)))
        };
        let first = asked.clone().next()?;
        let varies = asked.clone().any(|value| value != first);
        (size < 8
            || asked
                .take(if varies { MOST_LANES } else { 1 })
                .all(is_global))
        .then_some(Column { values, varies })
    }
}

impl View<'_> {
    /// Each word of private memory lies beside the same word of the other lanes.
    fn private_column(&self, offset: u64, size: usize) -> Option<[[u8; 8]; MOST_LANES]> {
        let (lanes, skip) = (self.wave.lanes(), offset as usize % 4);
        (skip + size.min(4) <= 4).then_some(())?;
        let mut words = [0u32; 2 * MOST_LANES];
        let rows = bytemuck::cast_slice_mut(&mut words[..size.div_ceil(4) * lanes as usize]);
        let start = private_lane_offset(offset as u32 - skip as u32, 0, lanes);
        (self.wave)
            .read_memory(AddressSpace::PrivateWave, 0, start, rows)
            .ok()?;
        let mut values = [[0; 8]; MOST_LANES];
        let spare = 64 - 8 * size;
        for (lane, value) in values[..lanes as usize].iter_mut().enumerate() {
            let word = |row: usize| u64::from(words[row * lanes as usize + lane]);
            *value = ((word(0) | word(1) << 32) >> (8 * skip) << spare >> spare).to_le_bytes();
        }
        Some(values)
    }

    fn slot_column(
        &self,
        depth: usize,
        offset: u64,
        size: usize,
        lanes: &[Lane],
    ) -> Option<[[u8; 8]; MOST_LANES]> {
        let (slot, skip) = self.slot(depth, offset).ok()?;
        let is_plain = !slot.indirect && !slots::is_narrow_pointer(slot.variable);
        (is_plain && skip + size as u64 <= slots::value_size(slot.variable)?).then_some(())?;
        if let Some(values) = self.plain_column(&slot, skip, size) {
            return Some(values);
        }
        let mut values = [[0; 8]; MOST_LANES];
        for lane in lanes {
            let scope = Scope {
                lane: lane.0.into(),
                ..slot.scope
            };
            let location = scope.locate(slot.loaded, slot.variable).ok()?;
            let value = &mut values[usize::from(lane.0)][..size];
            scope.read(&location.offset(skip), value).ok()?;
        }
        Some(values)
    }

    /// For an argument, and for a variable that lies in registers as it is, one lane shows where all are.
    fn plain_column(
        &self,
        slot: &Slot<'_>,
        skip: u64,
        size: usize,
    ) -> Option<[[u8; 8]; MOST_LANES]> {
        let (scope, mut values, mut filled) = (&slot.scope, [[0; 8]; MOST_LANES], 0);
        for (length, storage) in scope
            .storage(&slot.location.offset(skip), size)
            .ok()
            .filter(|_| scope.frame.homes.is_none())?
        {
            // The last lane's part is read as 8 bytes too.
            let mut row = [0; 4 * MOST_LANES + 8];
            let (start, stride) = match storage {
                Storage::Computed(bytes) if slot.is_argument => {
                    row[..length].copy_from_slice(&bytes[..length]);
                    (0, 0)
                }
                Storage::Register(register, offset) if !register.is_vector() => {
                    self.wave
                        .read_register(register, offset, &mut row[..length])
                        .ok()?;
                    (0, 0)
                }
                Storage::Register(register, offset) if offset / 4 == scope.lane as usize => {
                    self.wave
                        .read_register(register, 0, &mut row[..4 * self.wave.lanes() as usize])
                        .ok()?;
                    (offset % 4, 4)
                }
                _ => return None,
            };
            let mask = u64::MAX.unbounded_shr(64 - 8 * length as u32);
            for (lane, value) in values.iter_mut().enumerate() {
                let bytes = row[start + stride * lane..].first_chunk()?;
                let part = (u64::from_le_bytes(*bytes) & mask).unbounded_shl(8 * filled as u32);
                *value = (u64::from_le_bytes(*value) | part).to_le_bytes();
            }
            filled += length;
        }
        Some(values)
    }
}
