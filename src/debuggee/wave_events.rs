//! Decides, for each thing that the GPU reports, whether it is a stop or the wave goes on.

use std::time::Instant;

use wavestub_arch::effect::Effect;

use super::stops::Pending;
use super::{Action, Process, Reason, Thread};
use crate::gpu::{self, Event, Lane, StopReason, Wave, WaveId};
use crate::host::Signal;

impl Process {
    pub(super) fn on_gpu_event(&mut self, event: Event) {
        match event {
            Event::RuntimeLoaded { r_brk } => self.on_runtime(Some(r_brk)),
            Event::RuntimeUnloaded => self.on_runtime(None),
            Event::WaveStopped(id) => {
                self.scheduler.owe_resume();
                match self.on_wave_stop(id) {
                    Some(pending) => self.stops.add_pending(Thread::Wave(id), pending),
                    None => self.keep_going(Thread::Wave(id)),
                }
            }
            Event::WaveEnded(id) => {
                self.image.focus.remove(&id);
                self.stops.add(Thread::Wave(id), Reason::WaveEnded);
            }
            Event::BarrierCrossed { wave, moved } => self.on_barrier_crossed(wave, &moved),
            Event::Fault(fault) => {
                let reason = Reason::GpuException(Signal(fault.signal() as i32), fault.to_string());
                let free = self
                    .host()
                    .threads()
                    .into_iter()
                    .map(Thread::Host)
                    .find(|t| !self.is_pending(*t));
                match free {
                    Some(thread) => self.stops.add(thread, reason),
                    None => self.warn(fault.to_string()),
                }
            }
            Event::Notice(text) => self.warn(text),
        }
    }

    pub(super) fn on_wave_stop(&mut self, id: WaveId) -> Option<Pending> {
        let wave = self.wave(id).ok()?;
        let (stop, pc) = (wave.stop()?, wave.pc());
        let (reason, lane) = match &stop.reason {
            StopReason::Step if self.step_goes_on(wave) => return None,
            StopReason::Step => {
                return Some(Pending {
                    reason: Reason::Stepped,
                    hit: None,
                });
            }
            StopReason::Breakpoint => {
                self.record_dispatch(id, pc);
                self.meet_launch(id, pc);
                if self.wakes_object(id, pc) {
                    return None;
                }
                self.dispatches().count_wave(id, pc);
                let hit = self.judge_hit(id, pc);
                match hit {
                    Some(_) => self.scheduler.leads.on_hit(id, pc),
                    None => self.planter().ease_passing(id, pc),
                }
                return hit;
            }
            StopReason::Watchpoint(hit) => {
                let (watch, _) = self.image.watches.iter().find(|(_, watch)| *watch == hit)?;
                (
                    Reason::Watch(*watch),
                    stop.lane.unwrap_or_else(|| self.likely_lane(wave)),
                )
            }
            StopReason::DebugTrap
            | StopReason::Trap(_)
            | StopReason::Assert
            | StopReason::IllegalInstruction
            | StopReason::Arithmetic(..)
            | StopReason::MemoryViolation(..)
            | StopReason::AddressError(..)
            | StopReason::Evicted => (
                Reason::GpuException(Signal(stop.signal() as i32), stop.to_string()),
                wave.focus(),
            ),
        };
        self.image.focus.insert(id, lane);
        Some(Pending { reason, hit: None })
    }

    /// The lane that was in focus, if it is active, or else the first that is.
    pub(super) fn likely_lane(&self, wave: &Wave) -> Lane {
        Some(self.focus(wave))
            .filter(|lane| is_active(wave, *lane))
            .unwrap_or_else(|| wave.focus())
    }

    fn step_goes_on(&self, wave: &Wave) -> bool {
        let thread = Thread::Wave(wave.id());
        match self.scheduler.planned(thread) {
            Some(Action::Step | Action::Continue) | None => false,
            Some(Action::StepOutOf(_)) => {
                let lane_is_on = is_active(wave, self.focus(wave))
                    && !self.in_whole_wave_mode.contains(&wave.id());
                self.is_in_step_range(thread) || (self.options.follow_lane && !lane_is_on)
            }
        }
    }

    /// Orders one instruction of a wave.
    pub(super) fn step_wave(&mut self, id: WaveId) {
        let Ok(wave) = self.wave(id) else { return };
        let lane = self.focus(wave);
        let effect = Effect::of(wave.family(), wave.lanes(), &self.code_at(wave.pc()));
        self.image.focus.insert(id, lane);
        match effect.filter(Effect::writes_exec) {
            Some(effect) if effect.overrides_exec() => drop(self.in_whole_wave_mode.insert(id)),
            Some(_) => drop(self.in_whole_wave_mode.remove(&id)),
            None => {}
        }
        self.scheduler.order_wave(id, gpu::Action::Step);
        // Where the client lets the others run, they come to the barrier with no hit passed over.
        if self
            .scheduler
            .leads
            .current()
            .is_some_and(|lead| !lead.is_locked)
            && self.is_at_barrier(id)
        {
            self.scheduler.leads.end(Instant::now());
            self.release();
        }
    }

    pub(super) fn is_at_barrier(&self, wave: WaveId) -> bool {
        self.image
            .gpu
            .as_ref()
            .is_some_and(|gpu| gpu.at_barrier(wave))
    }

    fn on_barrier_crossed(&mut self, wave: WaveId, moved: &[WaveId]) {
        for other in moved {
            self.stops.remove(Thread::Wave(*other));
        }
        if !moved.is_empty() {
            let others = moved.len();
            let noun = if others == 1 { "wave" } else { "waves" };
            self.notices.tell(format!(
                "wave {} waited at a barrier, so {others} other {noun} of its workgroup ran up to it, \
                 passing any breakpoints",
                wave.0
            ));
        }
    }
}

fn is_active(wave: &Wave, lane: Lane) -> bool {
    wave.exec() >> lane.0 & 1 == 1
}
