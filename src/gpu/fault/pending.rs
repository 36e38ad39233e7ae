//! Page faults, and the faults of queues, from the driver's report until they are handed to the
//! runtime or dropped.

use std::collections::{BTreeMap, BTreeSet};

use nix::unistd::Pid;
use wavestub_kfd::{Exceptions, GpuId, MemoryException, QueueId};

use super::Mappings;
use crate::gpu::device::driver::{Driver, Raised};
use crate::gpu::device::render_node::RenderNode;
use crate::gpu::events::Events;
use crate::gpu::{BadAccess, Event, Fault, GpuState, Result};

#[derive(Default)]
pub struct Faults {
    /// Each device's first page fault. It stays raised in the driver, which loses its address
    /// when it is cleared, until it is handed to the runtime or the client goes on without.
    pages: BTreeMap<GpuId, MemoryException>,
    /// The page that each device's render node last gave. The node does not record every fault,
    /// so the same page again may be the old record.
    last: BTreeMap<GpuId, u64>,
    /// The devices whose page fault the client has heard of.
    heard: BTreeSet<GpuId>,
    /// The faults of no wave that the runtime has not heard of.
    withheld: Vec<Fault>,
    /// For each device where that is known, whether its fault has cost the process its queues.
    evicted: BTreeMap<GpuId, bool>,
}

impl Faults {
    /// The page faults that a core records.
    pub fn of_core(pages: Vec<MemoryException>) -> Self {
        let pages = pages.into_iter().map(|page| (page.gpu_id, page)).collect();
        Self {
            pages,
            ..Self::default()
        }
    }

    pub fn pages(&self) -> impl Iterator<Item = MemoryException> {
        self.pages.values().copied()
    }

    /// A device's page fault, if it has one and the driver has told its page.
    pub fn page_of(&self, agent: GpuId) -> Option<MemoryException> {
        (self.pages.get(&agent).copied()).filter(|page| page.imprecise == 0)
    }

    /// The devices on which a page fault may have cost the process its queues.
    pub fn faulted_agents(&self) -> BTreeSet<GpuId> {
        self.pages
            .keys()
            .chain(self.evicted.keys())
            .copied()
            .collect()
    }

    /// Whether it has, if that is known.
    pub fn is_evicted(&self, agent: GpuId) -> Option<bool> {
        self.evicted.get(&agent).copied()
    }

    pub fn set_evicted(&mut self, agent: GpuId, is_evicted: bool) {
        self.evicted.insert(agent, is_evicted);
    }

    /// Reports a fault of no wave, and keeps it from the runtime.
    pub fn report(&mut self, fault: Fault, events: &mut Events) {
        self.withheld.push(fault);
        events.emit(Event::Fault(fault));
    }

    /// Asks the driver for the page faults that are new.
    pub fn fetch(&mut self, driver: &Driver, gpu: &GpuState) -> Result<()> {
        let pid = gpu.memory().live()?.pid();
        for gpu_id in gpu.agents().iter().map(|agent| agent.id) {
            if self.pages.contains_key(&gpu_id) {
                continue;
            }
            let page = match driver.exception(Exceptions::DEVICE_MEMORY_VIOLATION, gpu_id, false)? {
                Raised::No => continue,
                Raised::With(page) => page,
                // Most drivers keep the record, but say that it has no bytes.
                Raised::WithoutData => {
                    let is_new = |page: &u64| self.last.insert(gpu_id, *page) != Some(*page);
                    let page = last_fault(pid, gpu_id).filter(is_new);
                    MemoryException {
                        va: page.unwrap_or(0),
                        imprecise: page.is_none().into(),
                        ..MemoryException::default()
                    }
                }
            };
            self.pages
                .insert(gpu_id, MemoryException { gpu_id, ..page });
        }
        Ok(())
    }

    pub fn has_unheard(&self) -> bool {
        self.pages.keys().any(|agent| !self.heard.contains(agent))
    }

    /// Reports the new page faults that no wave shows. Every queue must be suspended.
    pub fn report_unheard(&mut self, gpu: &GpuState, events: &mut Events) {
        for agent in Vec::from_iter(self.pages.keys().copied()) {
            if self.heard.insert(agent) && !has_faulted_wave(gpu, agent) {
                let page = self.page_of(agent);
                let obstacle =
                    page.and_then(|page| Mappings::default().obstacle_of(gpu, &page, false));
                let access = BadAccess {
                    page,
                    obstacle,
                    ..BadAccess::default()
                };
                self.report(Fault::Page(agent, access), events);
            }
        }
    }

    /// Drops the faults of no wave that a poll has returned, without telling the runtime.
    pub fn dismiss(&mut self, events: &Events) {
        (self.withheld).retain(|fault| events.contains(&Event::Fault(*fault)));
    }

    /// Hands to the runtime the faults of no wave that have not been dismissed.
    pub fn forward_withheld(&mut self, driver: &Driver) -> Result<()> {
        std::mem::take(&mut self.withheld)
            .into_iter()
            .try_for_each(|fault| match fault {
                Fault::Page(agent, _) => self.forward(
                    driver,
                    Exceptions::DEVICE_MEMORY_VIOLATION,
                    agent,
                    QueueId::default(),
                ),
                Fault::Queue {
                    agent,
                    queue,
                    exceptions,
                } => self.forward(driver, exceptions, agent, queue),
            })
    }

    /// Hands exceptions to the runtime. A wave's memory violation takes its page fault along.
    pub fn forward(
        &mut self,
        driver: &Driver,
        mut exceptions: Exceptions,
        agent: GpuId,
        queue: QueueId,
    ) -> Result<()> {
        if exceptions.contains(Exceptions::WAVE_MEMORY_VIOLATION) && self.pages.contains_key(&agent)
        {
            exceptions |= Exceptions::DEVICE_MEMORY_VIOLATION;
        }
        driver.forward(exceptions, agent, queue)?;
        if exceptions.contains(Exceptions::DEVICE_MEMORY_VIOLATION) {
            // Every driver evicts the queues when it hands a page fault to the runtime.
            self.evicted.insert(agent, true);
            self.clear(driver, agent)?;
        }
        Ok(())
    }

    /// Clears the page faults that neither a wave nor a withheld fault shows any more.
    pub fn retire(&mut self, driver: &Driver, gpu: &GpuState) -> Result<()> {
        for agent in Vec::from_iter(self.pages.keys().copied()) {
            let is_its = |fault: &Fault| matches!(fault, Fault::Page(on, _) if *on == agent);
            if !has_faulted_wave(gpu, agent) && !self.withheld.iter().any(is_its) {
                self.clear(driver, agent)?;
            }
        }
        Ok(())
    }

    fn clear(&mut self, driver: &Driver, agent: GpuId) -> Result<()> {
        self.pages.remove(&agent);
        self.heard.remove(&agent);
        self.evicted.retain(|on, evicted| *evicted || *on != agent);
        driver.exception::<MemoryException>(Exceptions::DEVICE_MEMORY_VIOLATION, agent, true)?;
        // It may have hidden other sources.
        driver.wake();
        Ok(())
    }
}

fn has_faulted_wave(gpu: &GpuState, agent: GpuId) -> bool {
    (gpu.waves()).any(|wave| wave.agent() == agent && wave.has_memory_violation())
}

/// The page of a GPU's last fault, where the driver's render node tells it.
fn last_fault(pid: Pid, gpu: GpuId) -> Option<u64> {
    // A driver before Linux 6.7 refuses the question.
    (RenderNode::borrow_all(pid, gpu).iter()).find_map(|node| node.last_fault().ok()?)
}
