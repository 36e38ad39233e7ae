//! A process's GPUs: agents, queues, waves and code objects, live through KFD or from a core file.
//!
//! A wave can be looked at only while its queue is suspended. Each suspension brings the queue's
//! waves up to date (`scan`), and each resumption turns what the client wants of them into
//! hardware state (`run`, `step`). In between, a wave's state is the program's own: parking,
//! displaced steps and halt bits exist only on the way to and from the hardware.
//!
//! KFD takes debug requests only from the thread that traces the process.

pub mod abilities;
mod agent;
mod aperture;
mod bad_access;
mod breakpoint;
mod buffer_object;
mod code_object;
mod core_file;
mod core_note;
mod core_open;
mod core_writer;
mod dispatch;
mod driver;
mod error;
mod eviction;
mod evidence;
mod fault;
mod hidden_memory;
mod inventory;
mod limits;
mod look_back;
pub mod maps;
mod memory;
mod process_memory;
mod queue;
mod read_cache;
mod registers;
mod render_node;
mod run;
mod scan;
mod seat;
mod session;
mod settings;
mod step;
mod stop;
#[cfg(test)]
mod tests;
mod topology;
mod uri;
mod vgpr_release;
mod watch;
mod wave;
mod waves;

use std::collections::BTreeMap;

use wavestub_kfd::QueueId;

pub use agent::Agent;
pub use code_object::CodeObject;
pub use core_file::{CoreFile, Note};
pub use core_writer::write_core;
pub use dispatch::Dispatch;
pub use error::{Error, Result};
pub use hidden_memory::WhyHidden;
pub use process_memory::ProcessMemory;
pub use run::{Action, Others};
pub use stop::{BadAccess, Event, Fault, Stop, StopReason};
pub use topology::{node_targets, render_nodes};
pub use uri::loaded_file;
pub use watch::{Watch, WatchKind, WatchScope};
pub use wave::{Lane, Wave, WaveId};

/// The GPU side of one process.
pub struct Gpu {
    memory: memory::Memory,
    survey: hidden_memory::Survey,
    /// Absent in a core file and after detaching.
    driver: Option<driver::Driver>,
    runtime: Option<session::Runtime>,
    /// The runtime sleeps until it is answered.
    handshake_owed: bool,
    agents: Vec<Agent>,
    queues: BTreeMap<QueueId, queue::Queue>,
    waves: waves::Waves,
    code: code_object::CodeObjects,
    breakpoints: breakpoint::Breakpoints,
    releases: vgpr_release::Releases,
    watches: watch::Watches,
    settings: settings::Settings,
    control: run::Control,
    faults: fault::Faults,
    /// In a core of ours: what the debugger that wrote it knew of each wave.
    recorded: BTreeMap<WaveId, core_note::WaveRecord>,
    /// What the next poll returns.
    events: Vec<Event>,
}

impl Gpu {
    fn new(memory: memory::Memory, driver: Option<driver::Driver>) -> Self {
        Self {
            memory,
            survey: Default::default(),
            driver,
            runtime: None,
            handshake_owed: false,
            agents: Vec::new(),
            queues: BTreeMap::new(),
            waves: Default::default(),
            code: Default::default(),
            breakpoints: Default::default(),
            releases: Default::default(),
            watches: Default::default(),
            settings: Default::default(),
            control: Default::default(),
            faults: Default::default(),
            recorded: BTreeMap::new(),
            events: Vec::new(),
        }
    }

    /// The major and minor version of the driver's interface, for a live process.
    pub fn driver_version(&self) -> Option<(u32, u32)> {
        let version = self.driver.as_ref()?.version;
        Some((version.major_version, version.minor_version))
    }

    /// The PCI domain of a live process's GPU. A core does not record it.
    pub fn pci_domain(&self, agent: &Agent) -> Option<u32> {
        self.driver.as_ref()?;
        topology::property(agent.id, "domain")
    }

    /// The process's GPUs, whether they can be debugged or not.
    pub fn agents(&self) -> &[Agent] {
        &self.agents
    }

    /// The waves that each queue held when it was last suspended, by id.
    pub fn waves(&self) -> impl Iterator<Item = &Wave> {
        self.waves.values().filter(|wave| wave.is_visible())
    }

    /// How many [`Gpu::waves`] gives.
    pub fn wave_count(&self) -> usize {
        self.waves.len()
            - self
                .waves
                .stirred()
                .filter(|wave| !wave.is_visible())
                .count()
    }

    /// One of [`Gpu::waves`].
    pub fn wave(&self, id: WaveId) -> Result<&Wave> {
        self.waves
            .get(&id)
            .filter(|wave| wave.is_visible())
            .ok_or(Error::NoWave(id))
    }

    fn wave_mut(&mut self, id: WaveId) -> Result<&mut Wave> {
        self.waves.get_mut(&id).ok_or(Error::NoWave(id))
    }

    fn driver(&self) -> Result<&driver::Driver> {
        self.driver.as_ref().ok_or(Error::NotLive)
    }

    /// Queues an event for the next poll.
    fn emit(&mut self, event: Event) {
        log::debug!("{event:?}");
        if let (true, Some(driver)) = (self.events.is_empty(), &self.driver) {
            driver.wake();
        }
        self.events.push(event);
    }

    fn notice(&mut self, text: impl ToString) {
        self.emit(Event::Notice(text.to_string()));
    }
}
