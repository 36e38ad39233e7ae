//! What waves wait for.

use serde::Serialize;

use super::{Address, Inspector, Place, Tracking};
use crate::gpu::Wave;
use crate::replay;

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// The waves of the workgroup that have yet to reach a barrier.
    Barrier(Vec<Absentee>),
    /// The memory that it reads over and over, while it changes none.
    Polls(Vec<Poll>),
}

#[derive(Debug, Serialize)]
pub struct Poll {
    pub address: Address,
    pub size: u64,
    /// What its first bytes, up to 8, hold.
    pub value: Address,
    /// Whose memory it is.
    pub memory: String,
}

#[derive(Debug, Serialize)]
pub struct Absentee {
    pub id: u64,
    pub position: Option<u32>,
    /// Where it is, in its innermost function that is not of the runtime's headers.
    #[serde(flatten)]
    pub place: Place,
}

impl<'a> Tracking<'a> {
    /// What keeps a wave from going on, if anything is known to.
    pub fn wait_of(&self, wave: &'a Wave) -> Option<Wait> {
        let gpu = self.inspector.process.gpu().ok()?;
        if gpu.at_barrier(wave.id()) {
            return self.inspector.absentees(wave);
        }
        let (places, launch) = (replay::polls(gpu, wave)?, self.launch_of(wave));
        let describe = |place: std::ops::Range<u64>| {
            let (size, mut value) = (place.end - place.start, [0; 8]);
            gpu.read_global(place.start, &mut value[..size.min(8) as usize])
                .ok()?;
            let memory = self.owner(place.start, launch.as_ref()).summary;
            Some(Poll {
                address: Address(place.start),
                size,
                value: Address(u64::from_le_bytes(value)),
                memory,
            })
        };
        Some(Wait::Polls(
            places.into_iter().filter_map(describe).collect(),
        ))
    }
}

impl Inspector<'_> {
    fn absentees(self, wave: &Wave) -> Option<Wait> {
        let gpu = self.process.gpu().ok()?;
        let absent = gpu
            .waves()
            .filter(|it| it.group() == wave.group() && !gpu.at_barrier(it.id()));
        let describe = |it: &Wave| {
            let frames = self.with_calls(it.id(), it.focus(), |calls| {
                Vec::from_iter(calls.iter().flat_map(|call| call.frames(false)))
            });
            let mut places = frames.into_iter().flatten().map(|frame| frame.place);
            Absentee {
                id: it.id().0,
                position: it.position(),
                place: places
                    .find(|place| !place.is_in_headers())
                    .unwrap_or_default(),
            }
        };
        Some(Vec::from_iter(absent.map(describe)))
            .filter(|all| !all.is_empty())
            .map(Wait::Barrier)
    }
}
