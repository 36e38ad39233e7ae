//! What kernels run on: GPUs, queues and code objects.

use serde::Serialize;

use super::{Address, Error, Filter, Inspector, allows};
use crate::gpu::{Agent, Wave};
use crate::symbols::{KernelPattern, ObjectId};

#[derive(Serialize)]
pub struct AgentInfo {
    /// Its place among the process's GPUs.
    pub gpu: usize,
    pub id: u32,
    pub name: String,
    pub target: String,
    pub pci: String,
    pub simds: u32,
    /// How many waves it can hold.
    pub slots: u64,
    pub waves: usize,
    pub debuggable: bool,
    pub focus: bool,
}

#[derive(Serialize)]
pub struct QueueInfo {
    pub id: u32,
    pub agent: u32,
    pub ring: Address,
    /// How many packets its ring holds.
    pub packets: u64,
    pub read: Option<u64>,
    pub written: Option<u64>,
    pub waves: usize,
    pub focus: bool,
}

#[derive(Serialize)]
pub struct CodeObjectInfo {
    pub id: u64,
    pub uri: String,
    pub start: Address,
    pub end: Address,
    pub target: Option<&'static str>,
    pub kernels: Vec<String>,
    pub debug_info: bool,
    pub focus: bool,
}

/// A GPU's place on the PCI bus, as `bus:device.function`, after its domain if one is given.
/// The driver gives a partition's number as the function.
fn pci_address(agent: &Agent, domain: Option<u32>) -> String {
    let [slot, bus, ..] = agent.device.location_id.to_le_bytes();
    let domain = domain.map_or_else(String::new, |domain| format!("{domain:04x}:"));
    format!("{domain}{bus:02x}:{:02x}.{}", slot >> 3, slot & 7)
}

impl Inspector<'_> {
    /// How many of the chosen waves belong to something, and whether the focus does. Nothing, if
    /// the filter leaves it out.
    fn load(self, filter: &Filter, belongs: impl Fn(&Wave) -> bool) -> Option<(usize, bool)> {
        let count = filter.waves(self.process).filter(|it| belongs(it)).count();
        (count > 0 || filter.ignores_waves()).then_some((count, self.focus.is_some_and(belongs)))
    }

    pub fn agents(self, filter: &Filter) -> Result<Vec<AgentInfo>, Error> {
        let gpu = self.process.gpu()?;
        // Several MI300A differ only in their domains.
        let has_domains = (gpu.agents().iter()).any(|agent| gpu.pci_domain(agent) > Some(0));
        let agents = gpu.agents().iter().filter_map(|agent| {
            let mut queues = gpu.queue_summaries().map(|queue| queue.entry);
            let has_queue = filter.queue.is_none()
                || queues.any(|it| {
                    it.gpu_id == agent.id && allows(&filter.queue, Some(it.queue_id.0.into()))
                });
            (has_queue && allows(&filter.agent, Some(agent.id.0.into()))).then_some(())?;
            let (waves, focus) = self.load(filter, |wave| wave.agent() == agent.id)?;
            Some(AgentInfo {
                gpu: agent.index,
                id: agent.id.0,
                name: agent.name.clone(),
                target: agent.version().to_string(),
                pci: pci_address(agent, has_domains.then(|| gpu.pci_domain(agent)).flatten()),
                simds: agent.device.simd_count,
                slots: u64::from(agent.device.simd_count)
                    * u64::from(agent.device.max_waves_per_simd),
                waves,
                debuggable: agent.target.is_some(),
                focus,
            })
        });
        Ok(agents.collect())
    }

    pub fn queues(self, filter: &Filter) -> Result<Vec<QueueInfo>, Error> {
        let queues = self.process.gpu()?.queue_summaries().filter_map(|queue| {
            let (id, agent) = (queue.entry.queue_id, queue.entry.gpu_id);
            let fits = allows(&filter.agent, Some(agent.0.into()))
                && allows(&filter.queue, Some(id.0.into()));
            fits.then_some(())?;
            let (waves, focus) = self.load(filter, |wave| wave.queue() == id)?;
            Some(QueueInfo {
                id: id.0,
                agent: agent.0,
                ring: Address(queue.entry.ring_base_address),
                packets: queue.packets,
                read: queue.read,
                written: queue.written,
                waves,
                focus,
            })
        });
        Ok(queues.collect())
    }

    /// Every code object, or those that have such a kernel.
    pub fn code_objects(
        self,
        pattern: Option<KernelPattern>,
    ) -> Result<Vec<CodeObjectInfo>, Error> {
        let all = KernelPattern::from("*".to_owned());
        let objects = self.process.gpu()?.code_objects().filter_map(|object| {
            let symbols = self.process.catalog().get(ObjectId(object.id.0));
            let symbols = symbols.map(|loaded| &loaded.object);
            let chosen = pattern.as_ref().unwrap_or(&all);
            let kernels = symbols.map(|it| chosen.kernels(it)).unwrap_or_default();
            (pattern.is_none() || !kernels.is_empty()).then(|| CodeObjectInfo {
                id: object.id.0,
                uri: object.uri.clone(),
                start: Address(object.range.start),
                end: Address(object.range.end),
                target: object.target.map(|target| target.name),
                kernels: kernels.iter().map(|it| it.display_name()).collect(),
                debug_info: symbols.is_some_and(|it| it.has_section(".debug_line")),
                focus: self
                    .focus
                    .is_some_and(|wave| object.range.contains(&wave.pc())),
            })
        });
        Ok(objects.collect())
    }
}
