//! What waves wait for.

use serde::Serialize;

use super::{Inspector, Place};
use crate::gpu::Wave;

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// The waves of the workgroup that have yet to reach a barrier.
    Barrier(Vec<Absentee>),
}

#[derive(Debug, Serialize)]
pub struct Absentee {
    pub id: u64,
    pub position: Option<u32>,
    /// Where it is, in its innermost function that is not of the runtime's headers.
    #[serde(flatten)]
    pub place: Place,
}

impl Inspector<'_> {
    /// What keeps a wave from going on, if anything is known to.
    pub fn wait_of(self, wave: &Wave) -> Option<Wait> {
        let gpu = self.process.gpu().ok()?;
        gpu.at_barrier(wave.id()).then_some(())?;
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
