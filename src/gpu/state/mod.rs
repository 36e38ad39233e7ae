//! What is on a process's GPUs: queues, waves, code and memory, live or in a core.
//!
//! It reads and writes the process's memory, and never calls KFD.

mod aperture;
mod bypass;
mod code_object;
mod copy;
mod dispatch;
mod fetch;
mod hidden_memory;
mod identify;
mod inventory;
mod leftovers;
mod memory;
mod pages;
mod past;
mod queue;
mod read_cache;
mod registers;
mod save_slot;
mod scan;
mod traps;
mod uri;
mod wave;
mod waves;

use std::collections::BTreeMap;

use wavestub_kfd::{DeviceEntry, GpuId, QueueId, RuntimeInfo};

pub use code_object::CodeObject;
pub(super) use code_object::{CodeChanges, RDebug};
pub use copy::Setting;
pub use dispatch::Dispatch;
pub(super) use fetch::Fetched;
pub(super) use hidden_memory::Behind;
pub use hidden_memory::WhyHidden;
pub(super) use memory::Memory;
pub use pages::{Mask, Page, Pages, Recording, by_page};
pub use past::{POISON, Past, PastGlobal, PastWave, Version, is_close};
pub(super) use queue::{Phase, Queue};
pub(super) use registers::{Touch, WaveOperands};
pub(super) use scan::{NewWaves, Outcome};
pub(super) use wave::{Intent, PendingStep};
pub use wave::{Lane, Wave, WaveId};

use super::events::Events;
use super::{Agent, Error, Result};

/// The running ROCr runtime.
#[derive(Clone, Copy, Debug)]
pub(super) struct Runtime {
    pub info: RuntimeInfo,
    /// The version of its debug ABI.
    pub abi: u32,
}

/// The GPU side of one process, as far as it can be looked at.
pub struct GpuState {
    memory: Memory,
    survey: hidden_memory::Survey,
    runtime: Option<Runtime>,
    agents: Vec<Agent>,
    queues: BTreeMap<QueueId, Queue>,
    waves: waves::Waves,
    code: code_object::CodeObjects,
    traps: traps::Traps,
    bypasses: bypass::Bypasses,
    past: past::Shown,
}

impl GpuState {
    pub(super) fn new(memory: Memory) -> Self {
        Self {
            memory,
            survey: Default::default(),
            runtime: None,
            agents: Vec::new(),
            queues: BTreeMap::new(),
            waves: Default::default(),
            code: Default::default(),
            traps: Default::default(),
            bypasses: Default::default(),
            past: Default::default(),
        }
    }

    /// The process's GPUs, whether they can be debugged or not.
    pub fn agents(&self) -> &[Agent] {
        &self.agents
    }

    /// The PCI domain of a live process's GPU. A core does not record it.
    pub fn pci_domain(&self, agent: &Agent) -> Option<u32> {
        self.memory.live().ok()?;
        super::device::topology::property(agent.id, "domain")
    }

    /// The waves that each queue held when it was last suspended, by id.
    pub fn waves(&self) -> impl Iterator<Item = &Wave> {
        let present = self.waves.all().filter(|wave| wave.is_visible());
        present
            .map(|wave| self.past.wave(wave.id).unwrap_or(wave))
            .chain(self.past.ghosts())
    }

    /// How many [`Self::waves`] gives.
    pub fn wave_count(&self) -> usize {
        let ending = self.waves.marked().filter(|wave| !wave.is_visible());
        self.waves.all().len() - ending.count() + self.past.ghosts().count()
    }

    /// One of [`Self::waves`].
    pub fn wave(&self, id: WaveId) -> Result<&Wave> {
        let present = || self.waves.get(&id).filter(|wave| wave.is_visible());
        self.past.wave(id).or_else(present).ok_or(Error::NoWave(id))
    }

    pub(super) fn wave_mut(&mut self, id: WaveId) -> Result<&mut Wave> {
        self.waves.get_mut(&id).ok_or(Error::NoWave(id))
    }

    pub(super) fn bypasses(&self) -> &bypass::Bypasses {
        &self.bypasses
    }

    /// Every wave, also those that are about to end.
    pub(super) fn table(&self) -> &waves::Waves {
        &self.waves
    }

    pub(super) fn table_mut(&mut self) -> &mut waves::Waves {
        &mut self.waves
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.values()
    }

    pub(super) fn queue_ids(&self) -> Vec<QueueId> {
        self.queues.keys().copied().collect()
    }

    pub(super) fn phase(&self, id: QueueId) -> Option<Phase> {
        self.queues.get(&id).map(Queue::phase)
    }

    pub(super) fn queue_mut(&mut self, id: QueueId) -> Result<&mut Queue> {
        self.queues.get_mut(&id).ok_or(Error::NoQueue(id))
    }

    pub(super) fn queues_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.queues.values_mut()
    }

    pub(super) fn has_running_queue(&self) -> bool {
        self.queues().any(|queue| queue.phase() == Phase::Running)
    }

    pub(super) fn has_queue_on(&self, agent: GpuId) -> bool {
        self.queues().any(|queue| queue.entry().gpu_id == agent)
    }

    /// The address of a copy, in a queue's debugger memory, of an instruction that is at `origin`.
    pub(super) fn copy_of(
        &mut self,
        queue: QueueId,
        origin: Option<u64>,
        instruction: &[u8],
    ) -> Option<u64> {
        self.queues
            .get_mut(&queue)?
            .copy_of(&self.memory, origin, instruction)
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(super) fn traps(&self) -> &traps::Traps {
        &self.traps
    }

    /// Drops what was found out about the process's mappings, since it may have run.
    pub(super) fn forget_survey(&mut self) {
        self.survey = Default::default();
    }

    /// Takes in what the driver says of a GPU.
    pub(super) fn note_device(&mut self, device: DeviceEntry, events: &mut Events) {
        if let Some(agent) = self.agents.iter_mut().find(|it| it.id == device.gpu_id) {
            agent.device = device;
            return;
        }
        let mut agent = Agent::new(device);
        agent.index = self.agents.len();
        if let Err(cause) = agent.support() {
            events.notice(format_args!("{agent} cannot be debugged: {cause}"));
        }
        self.agents.push(agent);
    }

    pub(super) fn runtime(&self) -> Option<Runtime> {
        self.runtime
    }

    pub(super) fn abi(&self) -> u32 {
        self.runtime.map_or(0, |runtime| runtime.abi)
    }

    /// Starts afresh with a new runtime, or with none. Queues, waves and code go with the old one.
    pub(super) fn set_runtime(&mut self, runtime: Option<Runtime>) {
        self.forget_code(0..u64::MAX);
        self.runtime = runtime;
        for queue in std::mem::take(&mut self.queues).into_values() {
            queue.retire(&self.memory);
        }
        (self.waves, self.code) = Default::default();
    }
}
