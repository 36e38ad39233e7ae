//! Making a late stop exact, by replaying its wave. One that has faulted is then shown at its fault.

use std::time::{Duration, Instant};

use super::{Process, Reason, Thread};
use crate::gpu::{Mappings, StopReason, WatchScope, Wave, WaveId};
use crate::host::Signal;
use crate::replay;

/// How long the replay of a fault may take, and that of a watch hit, of which there can be many.
const FAULT_LIMIT: Duration = Duration::from_secs(10);
const WATCH_LIMIT: Duration = Duration::from_secs(1);
/// Other waves that have faulted are replayed too, up to so many and for so long.
const MOST_OTHERS: usize = 256;
const OTHERS_LIMIT: Duration = Duration::from_secs(1);

/// Whether a replay can tell more of a wave's stop than its registers have.
fn is_vague(wave: &Wave) -> bool {
    wave.stop().is_some_and(|stop| match stop.reason {
        StopReason::MemoryViolation(access) | StopReason::AddressError(access) => {
            let has_jumped = stop.exact && stop.instruction.is_none();
            !(access.is_private || access.is_local || has_jumped)
                && (!stop.exact || access.operands.is_none() || access.is_probable)
        }
        StopReason::Arithmetic(_) => !stop.exact || stop.lane.is_none(),
        StopReason::Watchpoint(watch) => watch.scope == WatchScope::Global && !stop.exact,
        _ => false,
    })
}

impl Process {
    /// The reason for a stop that is about to be reported, as exact as it can be made.
    pub(super) fn sharpen(&mut self, thread: Thread, reason: Reason) -> Reason {
        let wanted =
            self.options.replay && matches!(reason, Reason::GpuException(..) | Reason::Watch(_));
        let Some(id) = thread
            .wave()
            .filter(|id| wanted && self.wave(*id).is_ok_and(is_vague))
        else {
            return reason;
        };
        self.leave_past();
        let is_fault = matches!(reason, Reason::GpuException(..));
        // Other threads soon run on, so there is no time in which a past could be shown.
        if is_fault && self.settings.non_stop {
            return reason;
        }
        let mappings = Mappings::default();
        let cause = match self.find_cause(
            id,
            &mappings,
            if is_fault { FAULT_LIMIT } else { WATCH_LIMIT },
        ) {
            Ok(cause) => cause,
            Err(error) => {
                self.image.unverified = Some((id, error.to_string()));
                return reason;
            }
        };
        if !is_fault {
            self.image
                .focus
                .extend(cause.stop.lane.map(|lane| (id, lane)));
            self.with_gpu(|gpu| gpu.sharpen(id, cause.stop));
            return reason;
        }
        let has_faulted = |it: &&Wave| {
            it.id() != id && is_vague(it) && it.stop().is_some_and(|stop| stop.is_fatal())
        };
        let (others, start) = (
            self.waves().filter(has_faulted).take(MOST_OTHERS),
            Instant::now(),
        );
        let others = others.map_while(|it| {
            Some(self.find_cause(
                it.id(),
                &mappings,
                OTHERS_LIMIT.checked_sub(start.elapsed())?,
            ))
        });
        let reason =
            Reason::GpuException(Signal(cause.stop.signal() as i32), cause.stop.to_string());
        for cause in Vec::from_iter(others.flatten()).into_iter().chain([cause]) {
            self.image.focus.remove(&cause.wave.id);
            self.travel.faults.push(cause.wave);
        }
        self.show_moment();
        reason
    }

    /// Likewise for the stop that a client finds on connecting.
    pub(super) fn sharpen_current_stop(&mut self) {
        self.return_to_finding();
        if let Some(mut stop) = self
            .stops
            .exception()
            .filter(|it| matches!(it.reason, Reason::GpuException(..)))
            .cloned()
        {
            stop.reason = self.sharpen(stop.id.thread, stop.reason);
            self.stops.report(&stop);
        }
    }

    pub(super) fn find_cause(
        &self,
        id: WaveId,
        mappings: &Mappings,
        limit: Duration,
    ) -> Result<replay::Cause, replay::Error> {
        let gpu = self.image.gpu.as_ref().expect("a wave has a GPU");
        let wave = gpu.wave(id)?;
        replay::find_cause(gpu, wave, self.image.recordings.of(wave), mappings, limit)
    }
}
