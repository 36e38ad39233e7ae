//! What kernels run on: GPUs, queues, code objects and address spaces.

use serde_json::json;
use wavestub_arch::AddressSpace;

use super::list;
use crate::gpu::{Agent, Wave};
use crate::symbols::{KernelPattern, ObjectId};
use crate::view::monitor::filter::allows;
use crate::view::monitor::table::{address, or_dash, star, table};
use crate::view::monitor::{Context, Filter, Outcome, Reply};

const SPACES: [(AddressSpace, &str, &str); 5] = [
    (AddressSpace::Global, "process", "ADDRESS"),
    (AddressSpace::Generic, "lane", "a pointer variable"),
    (AddressSpace::Local, "workgroup", "__lds + ADDRESS"),
    (
        AddressSpace::PrivateLane,
        "lane",
        "__private_lane + ADDRESS",
    ),
    (
        AddressSpace::PrivateWave,
        "wave",
        "__private_wave + ADDRESS",
    ),
];

/// A GPU's place on the PCI bus, as `bus:device.function`, after its domain if one is given.
/// The driver gives a partition's number as the function.
fn pci_address(agent: &Agent, domain: Option<u32>) -> String {
    let [slot, bus, ..] = agent.device.location_id.to_le_bytes();
    let domain = domain.map_or_else(String::new, |domain| format!("{domain:04x}:"));
    format!("{domain}{bus:02x}:{:02x}.{}", slot >> 3, slot & 7)
}

impl Context<'_> {
    /// How many of the chosen waves belong to something, unless the filter leaves that out.
    fn load(&self, filter: &Filter, belongs: impl Fn(&Wave) -> bool) -> Option<(usize, bool)> {
        let count = filter.waves(self.process).filter(|it| belongs(it)).count();
        let has_focus = self.wave().is_ok_and(belongs);
        (count > 0 || filter.ignores_waves()).then_some((count, has_focus))
    }

    pub(super) fn agents(&self, filter: &Filter) -> Outcome {
        let gpu = self.process.gpu()?;
        let agents = gpu.agents().iter().filter_map(|agent| {
            let mut queues = gpu.queue_summaries().map(|queue| queue.entry);
            let has_queue = filter.queue.is_none()
                || queues.any(|it| {
                    it.gpu_id == agent.id && allows(&filter.queue, Some(it.queue_id.0.into()))
                });
            (has_queue && allows(&filter.agent, Some(agent.id.0.into()))).then_some(())?;
            Some((agent, self.load(filter, |wave| wave.agent() == agent.id)?))
        });
        let index = |agent: &Agent| gpu.agents().iter().position(|other| other.id == agent.id);
        // Several MI300A differ only in their domains.
        let has_domains = (gpu.agents().iter()).any(|agent| gpu.pci_domain(agent) > Some(0));
        let pci = |agent| pci_address(agent, has_domains.then(|| gpu.pci_domain(agent)).flatten());
        let slots = |agent: &Agent| {
            u64::from(agent.device.simd_count) * u64::from(agent.device.max_waves_per_simd)
        };
        if self.json {
            let rows = agents.map(|(agent, (waves, focus))| {
                json!({
                    "gpu": index(agent),
                    "id": agent.id.0,
                    "name": agent.name,
                    "target": agent.version().to_string(),
                    "pci": pci(agent),
                    "simds": agent.device.simd_count,
                    "slots": slots(agent),
                    "waves": waves,
                    "debuggable": agent.target.is_some(),
                    "focus": focus,
                })
            });
            return Ok(list("agents", rows));
        }
        let rows = agents.map(|(agent, (waves, focus))| {
            [
                star(focus),
                or_dash(index(agent)),
                agent.id.to_string(),
                agent.version().to_string(),
                pci(agent),
                agent.device.simd_count.to_string(),
                slots(agent).to_string(),
                (agent.target).map_or("cannot be debugged".into(), |_| waves.to_string()),
                agent.name.clone(),
            ]
        });
        let headings = [
            "", "GPU", "Id", "Target", "PCI", "SIMDs", "Slots", "Waves", "Name",
        ];
        Ok(Reply::Text(table("agents", headings, rows)))
    }

    pub(super) fn queues(&self, filter: &Filter) -> Outcome {
        let queues = self.process.gpu()?.queue_summaries().filter_map(|queue| {
            let (id, agent) = (queue.entry.queue_id, queue.entry.gpu_id);
            let fits = allows(&filter.agent, Some(agent.0.into()))
                && allows(&filter.queue, Some(id.0.into()));
            fits.then_some(())?;
            Some((queue, self.load(filter, |wave| wave.queue() == id)?))
        });
        if self.json {
            let rows = queues.map(|(queue, (waves, focus))| {
                json!({
                    "id": queue.entry.queue_id.0,
                    "agent": queue.entry.gpu_id.0,
                    "ring": address(queue.entry.ring_base_address),
                    "packets": queue.packets,
                    "read": queue.read,
                    "written": queue.written,
                    "waves": waves,
                    "focus": focus,
                })
            });
            return Ok(list("queues", rows));
        }
        let rows = queues.map(|(queue, (waves, focus))| {
            [
                star(focus),
                queue.entry.queue_id.to_string(),
                queue.entry.gpu_id.to_string(),
                address(queue.entry.ring_base_address),
                queue.packets.to_string(),
                or_dash(queue.read),
                or_dash(queue.written),
                waves.to_string(),
            ]
        });
        let headings = [
            "", "Id", "Agent", "Ring", "Packets", "Read", "Written", "Waves",
        ];
        Ok(Reply::Text(table("queues", headings, rows)))
    }

    pub(super) fn code_objects(&self, pattern: Option<KernelPattern>) -> Outcome {
        let all = KernelPattern::from("*".to_owned());
        let pc = self.wave().ok().map(Wave::pc);
        let objects = self.process.gpu()?.code_objects().filter_map(|object| {
            let symbols = self.process.catalog().get(ObjectId(object.id.0));
            let symbols = symbols.map(|loaded| &loaded.object);
            let chosen = pattern.as_ref().unwrap_or(&all);
            let kernels = symbols.map(|it| chosen.kernels(it)).unwrap_or_default();
            let has_lines = symbols.is_some_and(|it| it.has_section(".debug_line"));
            let has_focus = pc.is_some_and(|pc| object.range.contains(&pc));
            (pattern.is_none() || !kernels.is_empty())
                .then_some((object, kernels, has_lines, has_focus))
        });
        if self.json {
            let rows = objects.map(|(object, kernels, has_lines, focus)| {
                json!({
                    "id": object.id.0,
                    "uri": object.uri,
                    "start": address(object.range.start),
                    "end": address(object.range.end),
                    "target": object.target.map(|target| target.name),
                    "kernels": Vec::from_iter(kernels.iter().map(|it| it.display_name())),
                    "debug_info": has_lines,
                    "focus": focus,
                })
            });
            return Ok(list("code_objects", rows));
        }
        let rows = objects.map(|(object, kernels, has_lines, focus)| {
            [
                star(focus),
                object.id.0.to_string(),
                address(object.range.start),
                address(object.range.end),
                or_dash(object.target.map(|target| target.name)),
                kernels.len().to_string(),
                if has_lines { "yes" } else { "no" }.into(),
                object.uri.clone(),
            ]
        });
        let headings = [
            "", "Id", "Start", "End", "Target", "Kernels", "Debug", "URI",
        ];
        Ok(Reply::Text(table("code objects", headings, rows)))
    }

    pub(super) fn address_spaces(&self) -> Reply {
        let bits = |space: AddressSpace| 8 * space.pointer_size();
        if self.json {
            let rows = SPACES.map(|(space, owner, _)| {
                json!({
                    "name": space.to_string(),
                    "dwarf": space.dwarf(),
                    "bits": bits(space),
                    "null": address(space.null()),
                    "depends_on": owner,
                })
            });
            return list("address_spaces", rows);
        }
        let rows = SPACES.map(|(space, owner, reach)| {
            [
                space.to_string(),
                space.dwarf().to_string(),
                bits(space).to_string(),
                address(space.null()),
                owner.into(),
                reach.into(),
            ]
        });
        let headings = [
            "Name",
            "DWARF",
            "Bits",
            "Null",
            "Depends on",
            "In the client",
        ];
        Reply::Text(table("address spaces", headings, rows))
    }
}
