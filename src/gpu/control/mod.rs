//! Run control of a process's GPUs: it joins the other parts, and decides which queues run.

mod eviction;
mod modes;
mod requests;
mod run;
mod session;
mod step;
mod suspend;
mod vgpr_release;

use std::ops::Deref;

use wavestub_kfd::LaunchMode;

pub use run::{Action, Others};

use super::device::driver::Driver;
use super::events::Events;
use super::fault::{Diagnosis, Faults};
use super::state::Intent;
use super::watch::Watches;
use super::{Error, GpuState, Result};

/// The GPU side of one process. It derefs to its [`GpuState`], which is all that a reader needs.
pub struct Gpu {
    state: GpuState,
    /// Absent in a core file and after detaching.
    driver: Option<Driver>,
    watches: Watches,
    modes: modes::Modes,
    faults: Faults,
    events: Events,
    /// The runtime sleeps until it is answered.
    handshake_owed: bool,
    /// No queue may run until the next resume.
    is_frozen: bool,
    /// Until the first resume the job is only looked at, and its code is left as it is.
    has_resumed: bool,
    /// What a wave that starts is to do: hold while only chosen waves may run, and else run.
    new_waves: Intent,
    launch_mode: LaunchMode,
    /// A wave is running its `s_endpgm` in place of a lifted breakpoint.
    awaits_end: bool,
}

impl Deref for Gpu {
    type Target = GpuState;

    fn deref(&self) -> &GpuState {
        &self.state
    }
}

impl Gpu {
    fn new(state: GpuState, driver: Option<Driver>, events: Events) -> Self {
        Self {
            state,
            driver,
            watches: Watches::default(),
            modes: modes::Modes::default(),
            faults: Faults::default(),
            events,
            handshake_owed: false,
            is_frozen: false,
            has_resumed: false,
            new_waves: Intent::Run,
            launch_mode: LaunchMode::Normal,
            awaits_end: false,
        }
    }

    fn driver(&self) -> Result<&Driver> {
        live(&self.driver)
    }

    fn diagnosis(&self) -> Diagnosis<'_> {
        Diagnosis {
            gpu: &self.state,
            faults: &self.faults,
            modes: self.modes.flags(),
        }
    }

    /// Whether only chosen waves may run.
    fn is_holding(&self) -> bool {
        self.new_waves == Intent::Hold
    }

    fn halts_new_waves(&self) -> bool {
        self.launch_mode == LaunchMode::Halt
    }
}

/// Like [`Gpu::driver`], for use while other fields are being changed.
fn live(driver: &Option<Driver>) -> Result<&Driver> {
    driver.as_ref().ok_or(Error::NotLive)
}
