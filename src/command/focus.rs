//! `monitor focus`.

use serde::Serialize;

use super::{Context, Directions, Outcome, Reply};
use crate::debuggee::Thread;
use crate::inspect::{LaneState, WorkItem, global_index};

#[derive(Serialize)]
struct Focus {
    wave: u64,
    thread_id: u64,
    lane: u8,
    active: bool,
    block: Option<[u32; 3]>,
    thread: Option<[u32; 3]>,
    global: Option<[u32; 3]>,
    needs_stop: bool,
}

impl Context<'_> {
    pub(super) fn focus(&mut self, target: &WorkItem) -> Outcome {
        if *target == WorkItem::default() {
            return self.describe_focus(Directions::default());
        }
        let (wave, lane) = self.inspector().find(target).ok_or(
            "no wave on the GPU has such a work-item. If it has yet to start, \
             `monitor break PLACE if CONDITION` stops it",
        )?;
        let id = wave.id();
        let from = std::mem::replace(&mut self.thread, Thread::Wave(id));
        self.process.set_focus(id, lane);
        self.process.attend(self.thread);
        let directions = self.client.follow_focus(self.process, from, id, lane);
        self.describe_focus(directions)
    }

    fn describe_focus(&self, Directions { text, needs_stop }: Directions) -> Outcome {
        let wave = self.wave()?;
        let lane = self.process.focus(wave);
        if self.json {
            return Ok(Reply::json(Focus {
                wave: wave.id().0,
                thread_id: self.client.thread_id(wave.id()),
                lane: lane.0,
                active: LaneState::of(wave, lane) == LaneState::Active,
                block: wave.workgroup(),
                thread: wave.work_item(lane),
                global: global_index(wave, lane),
                needs_stop,
            }));
        }
        let (name, item) = (
            self.process.describe().wave_name(wave),
            self.process.describe().focus_name(wave),
        );
        Ok(Reply::Text(format!("{name}, {item}\n{text}")))
    }
}
