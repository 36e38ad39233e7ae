//! All that the daemon knows of one program in a process. An `exec` replaces it whole.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::Condition;
use super::checks::Checks;
use super::dormant::Dormant;
use super::hip_errors::HipCalls;
use super::kernel_events::Dispatches;
use super::recordings::Recordings;
use super::sites::Sites;
use super::variable_watches::WatchedVariable;
use crate::gpu::{self, Gpu, Lane, Wave, WaveId};
use crate::host::Watch;
use crate::symbols::Catalog;

#[derive(Default)]
pub struct Image {
    pub gpu: Option<Gpu>,
    /// The symbols of the GPU code that is loaded.
    pub catalog: Catalog,
    pub sites: Sites,
    /// For the client's breakpoints that have conditions: one is hit when any of them holds.
    pub conditions: BTreeMap<u64, Vec<Rc<dyn Condition>>>,
    /// Each watchpoint as the client gave it, and as the GPU sees it.
    pub watches: BTreeMap<Watch, gpu::Watch>,
    pub watched_variables: BTreeMap<Watch, WatchedVariable>,
    /// The lane in focus, for waves where it has been chosen.
    pub focus: HashMap<WaveId, Lane>,
    pub(super) followers: Followers,
    pub(super) checks: Checks,
    pub(super) recordings: Recordings,
    /// The wave whose stop a replay could not make exact, and why.
    pub(super) unverified: Option<(WaveId, String)>,
}

/// The parts that follow a program by traps of their own.
#[derive(Default)]
pub(super) struct Followers {
    pub dispatches: Dispatches,
    pub dormant: Dormant,
    pub hip_calls: HipCalls,
}

impl Image {
    /// Whether the address lies in a loaded code object.
    pub fn is_gpu_code(&self, address: u64) -> bool {
        (self.gpu.as_ref()).is_some_and(|gpu| gpu.code_object_at(address).is_some())
    }

    pub fn wave(&self, id: WaveId) -> Option<&Wave> {
        self.gpu.as_ref()?.wave(id).ok()
    }

    /// The lane whose variables the user sees.
    pub fn focus_of(&self, wave: &Wave) -> Lane {
        self.focus
            .get(&wave.id())
            .copied()
            .unwrap_or_else(|| wave.focus())
    }

    /// Every wave, oldest first.
    pub fn waves(&self) -> impl Iterator<Item = &Wave> {
        self.gpu.iter().flat_map(|gpu| gpu.waves())
    }
}
