//! What a user or a client can choose about how a process is debugged.

use std::collections::BTreeSet;

use wavestub_kfd::TrapMask;

use super::{Error, Process};
use crate::host::{Catches, Signal};

#[derive(Clone, Debug)]
pub struct Settings {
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
    /// Whether the client stops and resumes threads one by one.
    pub non_stop: bool,
    /// Signals that reach the program without a stop.
    pub passed_signals: BTreeSet<Signal>,
    /// Signals that, once reported, do not reach the program at a detach.
    pub withheld_signals: BTreeSet<Signal>,
    pub catches: Catches,
    /// Whether the start and end of a host thread are stops.
    pub stop_at_thread_events: bool,
    /// Whether a change in the loaded code objects is a stop.
    pub stop_at_code_changes: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            precise_memory: false,
            precise_alu: false,
            lds_range: false,
            arithmetic_traps: TrapMask::empty(),
            follow_lane: true,
            step_alone: true,
            non_stop: false,
            passed_signals: BTreeSet::new(),
            withheld_signals: [Signal::INT, Signal::TRAP].into(),
            catches: Catches::default(),
            stop_at_thread_events: false,
            stop_at_code_changes: false,
        }
    }
}

impl Settings {
    /// Undoes what only makes sense while a client is there.
    pub fn forget_client(&mut self) {
        *self = Self {
            precise_memory: self.precise_memory,
            precise_alu: self.precise_alu,
            lds_range: self.lds_range,
            arithmetic_traps: self.arithmetic_traps,
            follow_lane: self.follow_lane,
            step_alone: self.step_alone,
            ..Self::default()
        };
    }
}

impl Process {
    pub fn set_precise_memory(&mut self, on: bool) -> Result<(), Error> {
        self.gpu_mut()?.0.set_precise_memory(on)?;
        self.settings.precise_memory = on;
        Ok(())
    }

    pub fn set_precise_alu(&mut self, on: bool) -> Result<(), Error> {
        self.gpu_mut()?.0.set_precise_alu(on)?;
        self.settings.precise_alu = on;
        Ok(())
    }

    pub fn set_lds_range(&mut self, on: bool) -> Result<(), Error> {
        self.gpu_mut()?.0.set_lds_range(on)?;
        self.settings.lds_range = on;
        Ok(())
    }

    /// Returns what else the choice changes in the program, if anything.
    pub fn set_arithmetic_traps(&mut self, traps: TrapMask) -> Result<Option<String>, Error> {
        let remark = self.gpu_mut()?.0.set_arithmetic_traps(traps)?;
        self.settings.arithmetic_traps = traps;
        Ok(remark)
    }

    /// Gives a newly attached GPU the settings from the command line, or from before an exec.
    pub(super) fn apply_settings(&mut self) {
        let Settings {
            precise_memory,
            precise_alu,
            lds_range,
            arithmetic_traps,
            ..
        } = self.settings;
        if precise_memory {
            self.settings.precise_memory =
                self.with_gpu(|gpu| gpu.set_precise_memory(true)).is_some();
        }
        if precise_alu {
            self.settings.precise_alu = self.with_gpu(|gpu| gpu.set_precise_alu(true)).is_some();
        }
        if lds_range {
            self.settings.lds_range = self.with_gpu(|gpu| gpu.set_lds_range(true)).is_some();
        }
        if !arithmetic_traps.is_empty() {
            self.with_gpu(|gpu| gpu.set_arithmetic_traps(arithmetic_traps));
        }
    }
}
