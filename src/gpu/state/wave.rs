//! A wave: its identity, its state words and what the client wants of it.

use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wavestub_arch::state::{Coordinates, State};
use wavestub_arch::{Family, Register, Target};
use wavestub_kfd::{GpuId, QueueId};

use super::{Dispatch, Touch};
use crate::gpu::{Stop, StopReason};

/// A wave's id. Ids count from 1 across all processes and are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaveId(pub u64);

impl WaveId {
    pub(in crate::gpu) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Display for WaveId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A lane of a wave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(pub u8);

impl Lane {
    /// The lanes of a mask, lowest first.
    pub fn each_of(mask: u64) -> impl Iterator<Item = Lane> {
        wavestub_isa::lanes_of(mask).map(|lane| Lane(lane as u8))
    }
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a wave is to do when its queue runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::gpu) enum Intent {
    /// Stay where it is.
    Hold,
    /// Run freely.
    Run,
    /// Run one instruction.
    Step,
    /// Run through the barrier that another wave steps across, and hold at this address after it.
    Escort(u64),
    /// Run its `s_endpgm`. The client has been told that it ended.
    End,
    /// Stay for ever: the runtime has its exception.
    Forwarded,
}

impl Intent {
    pub fn moves(self) -> bool {
        !matches!(self, Self::Hold | Self::Forwarded)
    }
}

/// One instruction that the hardware was told to run.
#[derive(Clone, Copy, Debug)]
pub(in crate::gpu) struct PendingStep {
    /// The instruction's own address.
    pub origin: u64,
    /// Where it runs: its own address, or that of a copy.
    pub site: u64,
    /// Whether it can only go on to the next instruction.
    pub sequential: bool,
    /// If the site is a bypass, from which the wave runs on: the address of its branch back.
    pub bypass_end: Option<u64>,
}

/// Which of its queue's slots holds a wave.
#[derive(Clone, Copy, Debug)]
pub(super) struct SaveSlot {
    pub slot: u32,
    /// The suspension in which the wave was last seen there.
    pub epoch: u64,
}

/// A wave, as of its queue's last suspension. Run control sets the fields from `intent` on.
#[derive(Clone, Debug)]
pub struct Wave {
    pub(super) id: WaveId,
    pub(super) agent: GpuId,
    pub(super) queue: QueueId,
    pub(super) target: &'static Target,
    pub(super) lanes: u32,
    pub(super) lds_size: u32,
    /// The id of the first wave that was seen of its workgroup.
    pub(super) group: WaveId,
    pub(super) origin: Option<(Arc<Dispatch>, Coordinates)>,
    pub(super) save_slot: Cell<SaveSlot>,
    /// The program's own state, with no trace of halting, parking or stepping.
    pub(super) state: State,
    /// Whether `state` differs from what the save area holds.
    pub(super) dirty: bool,
    /// Whether the save area holds the wave as stopped.
    pub(super) halted: bool,
    pub(in crate::gpu) intent: Intent,
    pub(in crate::gpu) pending_step: Option<PendingStep>,
    pub(in crate::gpu) stop: Option<Stop>,
    /// The breakpoint at the pc has had its hit, so the instruction beneath it runs next.
    pub(in crate::gpu) past_breakpoint: bool,
    /// While its pc is in this range, the wave runs one instruction at a time.
    pub(in crate::gpu) autostep: Option<Range<u64>>,
    /// What the instruction of the pending step will touch, if it overwrites its own address.
    pub(in crate::gpu) touches_before_step: Option<Vec<Touch>>,
}

impl Wave {
    pub fn id(&self) -> WaveId {
        self.id
    }

    pub fn agent(&self) -> GpuId {
        self.agent
    }

    pub fn queue(&self) -> QueueId {
        self.queue
    }

    pub fn family(&self) -> &'static Family {
        self.target.family
    }

    /// The next instruction to run. At a fault whose instruction is known exactly, that instruction.
    pub fn pc(&self) -> u64 {
        let culprit = self
            .stop
            .as_ref()
            .filter(|stop| stop.exact && stop.is_fatal())
            .and_then(|stop| stop.instruction);
        culprit.unwrap_or(self.state.pc())
    }

    /// 32 or 64.
    pub fn lanes(&self) -> u32 {
        self.lanes
    }

    /// Names its workgroup, even where its place in the grid is not known.
    pub fn group(&self) -> WaveId {
        self.group
    }

    pub(in crate::gpu) fn state(&self) -> &State {
        &self.state
    }

    pub(in crate::gpu) fn all_lanes(&self) -> u64 {
        u64::MAX >> (64 - self.lanes)
    }

    /// The active lanes.
    pub fn exec(&self) -> u64 {
        self.state.get(Register::Exec).unwrap_or(0) & self.all_lanes()
    }

    /// The lanes that hold a work-item. A workgroup's last wave can be partly filled.
    pub fn lane_mask(&self) -> u64 {
        let Some((dispatch, place)) = &self.origin else {
            return self.all_lanes();
        };
        let items: u64 = dispatch
            .sides_of(place.workgroup)
            .into_iter()
            .map(u64::from)
            .product();
        match items.saturating_sub(u64::from(place.position * self.lanes)) {
            filled @ 0..64 => ((1 << filled) - 1) & self.all_lanes(),
            _ => self.all_lanes(),
        }
    }

    /// Why it stopped by itself, until it is resumed.
    pub fn stop(&self) -> Option<&Stop> {
        self.stop.as_ref()
    }

    /// Its launch. A wave that started before the debugger attached may not know it.
    pub fn dispatch(&self) -> Option<&Dispatch> {
        self.origin.as_ref().map(|(dispatch, _)| dispatch.as_ref())
    }

    /// Its workgroup's place in the grid.
    pub fn workgroup(&self) -> Option<[u32; 3]> {
        self.origin.as_ref().map(|(_, place)| place.workgroup)
    }

    /// Its cluster's place in the grid, if it was launched in clusters of several workgroups.
    pub fn cluster(&self) -> Option<[u32; 3]> {
        let (dispatch, place) = self.origin.as_ref()?;
        let size = Some(dispatch.cluster_size).filter(|size| *size != [1; 3])?;
        Some(std::array::from_fn(|axis| {
            place.workgroup[axis] / size[axis]
        }))
    }

    /// Its position in its workgroup.
    pub fn position(&self) -> Option<u32> {
        self.origin.as_ref().map(|(_, place)| place.position)
    }

    /// A lane's place in the workgroup, if it holds a work-item.
    pub fn work_item(&self, lane: Lane) -> Option<[u32; 3]> {
        let (dispatch, place) = self.origin.as_ref()?;
        if self.lane_mask().checked_shr(lane.0.into())? & 1 == 0 {
            return None;
        }
        Some(dispatch.work_item(
            place.workgroup,
            place.position * self.lanes + u32::from(lane.0),
        ))
    }

    /// The lane that caused its stop, or else the first active one.
    pub fn focus(&self) -> Lane {
        let cause = self.stop.as_ref().and_then(|stop| stop.lane);
        cause
            .or_else(|| Lane::each_of(self.exec() & self.lane_mask()).next())
            .unwrap_or_default()
    }

    /// The bytes of LDS that its workgroup was given.
    pub fn lds_size(&self) -> u32 {
        self.lds_size
    }

    pub(in crate::gpu) fn is_visible(&self) -> bool {
        self.intent != Intent::End
    }

    /// Whether its exception has been handed to the runtime. It never moves again.
    pub fn is_forwarded(&self) -> bool {
        self.intent == Intent::Forwarded
    }

    pub(in crate::gpu) fn has_fatal_stop(&self) -> bool {
        self.stop.as_ref().is_some_and(Stop::is_fatal)
    }

    pub(in crate::gpu) fn has_memory_violation(&self) -> bool {
        matches!(
            self.stop,
            Some(Stop {
                reason: StopReason::MemoryViolation(_),
                ..
            })
        )
    }

    /// The state words, to be changed.
    pub(in crate::gpu) fn edit(&mut self) -> &mut State {
        self.dirty = true;
        &mut self.state
    }

    /// Moves the pc, as running an instruction would.
    pub(in crate::gpu) fn advance_to(&mut self, pc: u64) {
        self.edit().set_pc(pc);
        self.past_breakpoint = false;
    }

    /// Gives the wave a new intent. If that moves it, its stop is over.
    pub(in crate::gpu) fn direct(&mut self, intent: Intent) {
        if self.intent == Intent::Forwarded {
            return;
        }
        self.intent = intent;
        if intent.moves() && self.stop.take().is_some() {
            self.edit().clear_causes();
        }
    }
}
