//! The inside of one wave: its lanes and its registers.

use clap::ValueEnum;
use serde::Serialize;
use wavestub_arch::Register;

use super::{Error, Inspector};
use crate::gpu::{Lane, Wave};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LaneState {
    Active,
    Inactive,
    Unused,
}

impl LaneState {
    pub fn of(wave: &Wave, lane: Lane) -> Self {
        match [wave.lane_mask(), wave.exec()].map(|mask| mask >> lane.0 & 1) {
            [0, _] => Self::Unused,
            [_, 0] => Self::Inactive,
            _ => Self::Active,
        }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Inactive => "inactive",
            Self::Unused => "no work-item",
        }
    }
}

#[derive(Serialize)]
pub struct LaneInfo {
    pub lane: u8,
    pub state: LaneState,
    /// Its place in its workgroup, and in the whole grid.
    pub thread: Option<[u32; 3]>,
    pub global: Option<[u32; 3]>,
    pub focus: bool,
}

/// A lane's place in the whole grid.
pub fn global_index(wave: &Wave, lane: Lane) -> Option<[u32; 3]> {
    let (size, block) = (wave.dispatch()?.workgroup_size, wave.workgroup()?);
    let item = wave.work_item(lane)?;
    Some(std::array::from_fn(|axis| {
        block[axis]
            .saturating_mul(size[axis])
            .saturating_add(item[axis])
    }))
}

impl Inspector<'_> {
    pub fn lanes(self, wave: &Wave) -> Vec<LaneInfo> {
        let describe = |lane| LaneInfo {
            lane,
            state: LaneState::of(wave, Lane(lane)),
            thread: wave.work_item(Lane(lane)),
            global: global_index(wave, Lane(lane)),
            focus: Lane(lane) == self.process.focus(wave),
        };
        (0..wave.lanes() as u8).map(describe).collect()
    }

    /// The registers that the program can use, in little-endian order. Of a vector, one lane's part.
    pub fn registers(self, wave: &Wave, lane: Lane) -> Result<Vec<(Register, Vec<u8>)>, Error> {
        let gpu = self.process.gpu()?;
        let read = |register: Register| {
            // It fails for the registers that this wave does not have.
            let whole = gpu.read_register(wave.id(), register).ok()?;
            match register {
                Register::Ttmp(_) => None,
                _ if register.is_vector() => {
                    Some((register, whole.chunks(4).nth(lane.0.into())?.to_vec()))
                }
                _ => Some((register, whole)),
            }
        };
        Ok(Register::all().filter_map(read).collect())
    }
}
