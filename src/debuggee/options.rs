//! What a user chooses with flags and `monitor set`. It holds for every program that is debugged.

use wavestub_kfd::{DebugFlags, TrapMask};

use super::{Error, OnHipError, Process};
use crate::gpu::WaveId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Whether a wave stops right after a faulting or watched access.
    pub precise_memory: bool,
    /// Whether a wave stops right after an arithmetic exception.
    pub precise_alu: bool,
    /// Whether an access beyond the workgroup's LDS stops a wave.
    pub lds_range: bool,
    /// The arithmetic exceptions that stop a wave.
    pub arithmetic_traps: TrapMask,
    /// Whether source steps go on while the focus lane is off.
    pub follow_lane: bool,
    /// Whether a stepped wave moves before the other threads that were resumed with it.
    pub step_alone: bool,
    /// Whether the start and the end of each kernel are told.
    pub kernel_events: bool,
    pub hip_errors: OnHipError,
    /// Whether the waves that start stay at their first instruction.
    pub hold_new_waves: bool,
    /// Whether a fault or a watch hit that came late is made exact by a replay.
    pub replay: bool,
    /// Whether the memory that each dispatch starts with is kept for replays.
    pub record: bool,
    /// Whether launches are checked for the bugs that raise no fault.
    pub check: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            precise_memory: false,
            precise_alu: false,
            lds_range: false,
            arithmetic_traps: TrapMask::empty(),
            follow_lane: true,
            step_alone: true,
            kernel_events: false,
            hip_errors: OnHipError::Ignore,
            hold_new_waves: false,
            replay: true,
            record: false,
            check: false,
        }
    }
}

impl Options {
    /// What stays when the client has gone. Whatever could stop the job or change its results goes
    /// back to how the daemon's `flags` had it.
    pub fn without_client(self, flags: Self) -> Self {
        Self {
            precise_memory: self.precise_memory,
            precise_alu: self.precise_alu,
            follow_lane: self.follow_lane,
            step_alone: self.step_alone,
            replay: self.replay,
            ..flags
        }
    }
}

impl Process {
    pub fn options(&self) -> Options {
        self.options
    }

    /// Puts options into effect. One that fails stays as it was, and the first failure is returned.
    /// Otherwise returns what else the change does to the program, if anything.
    pub fn set_options(&mut self, wanted: Options) -> Result<Option<String>, Error> {
        let mut remark = None;
        let outcomes = [
            self.change(
                wanted,
                |it| &mut it.precise_memory,
                |process, on| {
                    Ok(process
                        .gpu_mut()?
                        .0
                        .set_mode(DebugFlags::PRECISE_MEMORY, on)?)
                },
            ),
            self.change(
                wanted,
                |it| &mut it.precise_alu,
                |process, on| Ok(process.gpu_mut()?.0.set_mode(DebugFlags::PRECISE_ALU, on)?),
            ),
            self.change(
                wanted,
                |it| &mut it.lds_range,
                |process, on| {
                    Ok(process
                        .gpu_mut()?
                        .0
                        .set_mode(DebugFlags::LDS_OUT_OF_RANGE, on)?)
                },
            ),
            self.change(
                wanted,
                |it| &mut it.arithmetic_traps,
                |process, traps| {
                    remark = process.gpu_mut()?.0.set_arithmetic_traps(traps)?;
                    Ok(())
                },
            ),
            self.change(wanted, |it| &mut it.follow_lane, |_, _| Ok(())),
            self.change(wanted, |it| &mut it.step_alone, |_, _| Ok(())),
            self.change(
                wanted,
                |it| &mut it.kernel_events,
                |process, on| process.dispatches().follow(on),
            ),
            self.change(
                wanted,
                |it| &mut it.hip_errors,
                |process, action| process.hip_calls().follow(action),
            ),
            self.change(wanted, |it| &mut it.hold_new_waves, Self::hold_new_waves),
            self.change(wanted, |it| &mut it.replay, |_, _| Ok(())),
            self.change(wanted, |it| &mut it.record, Self::set_recording),
            self.change(wanted, |it| &mut it.check, Self::set_checking),
        ];
        outcomes
            .into_iter()
            .collect::<Result<(), _>>()
            .map(|()| remark)
    }

    fn change<T: Copy + PartialEq>(
        &mut self,
        mut wanted: Options,
        option: fn(&mut Options) -> &mut T,
        apply: impl FnOnce(&mut Self, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let value = *option(&mut wanted);
        if *option(&mut self.options) != value {
            apply(self, value)?;
            *option(&mut self.options) = value;
        }
        Ok(())
    }

    /// Like [`Self::set_options`], where no command waits for the outcome.
    pub(super) fn impose_options(&mut self, wanted: Options) {
        match self.set_options(wanted) {
            // A process with no GPU has said so, and a core has nothing to undo.
            Ok(_) | Err(Error::NoGpu | Error::Dumped) => {}
            Err(error) => self.warn(error.to_string()),
        }
    }

    fn hold_new_waves(&mut self, on: bool) -> Result<(), Error> {
        self.gpu_mut()?;
        let newest = self.waves().last().map_or(WaveId(0), |wave| wave.id());
        self.scheduler.hold_waves_after(on.then_some(newest));
        Ok(())
    }

    /// Whether a wave is one of those that [`Options::hold_new_waves`] holds.
    pub fn is_held(&self, wave: WaveId) -> bool {
        self.scheduler.is_held_as_new(wave)
    }
}
