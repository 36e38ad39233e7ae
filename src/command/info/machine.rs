//! The tables of GPUs, queues, code objects and address spaces.

use serde::Serialize;
use wavestub_arch::AddressSpace;

use super::Row;
use crate::command::table::{or_dash, star};
use crate::inspect::{Address, AgentInfo, CodeObjectInfo, QueueInfo};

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

impl Row<9> for AgentInfo {
    const NAME: &str = "agents";
    const HEADINGS: [&str; 9] = [
        "", "GPU", "Id", "Target", "PCI", "SIMDs", "Slots", "Waves", "Name",
    ];

    fn cells(like: &[Self]) -> [String; 9] {
        let it = &like[0];
        let waves = it.debuggable.then(|| it.waves.to_string());
        [
            star(it.focus),
            it.gpu.to_string(),
            it.id.to_string(),
            it.target.clone(),
            it.pci.clone(),
            it.simds.to_string(),
            it.slots.to_string(),
            waves.unwrap_or("cannot be debugged".into()),
            it.name.clone(),
        ]
    }
}

impl Row<8> for QueueInfo {
    const NAME: &str = "queues";
    const HEADINGS: [&str; 8] = [
        "", "Id", "Agent", "Ring", "Packets", "Read", "Written", "Waves",
    ];

    fn cells(like: &[Self]) -> [String; 8] {
        let it = &like[0];
        [
            star(it.focus),
            it.id.to_string(),
            it.agent.to_string(),
            it.ring.to_string(),
            it.packets.to_string(),
            or_dash(it.read),
            or_dash(it.written),
            it.waves.to_string(),
        ]
    }
}

impl Row<8> for CodeObjectInfo {
    const NAME: &str = "code_objects";
    const HEADINGS: [&str; 8] = [
        "", "Id", "Start", "End", "Target", "Kernels", "Debug", "URI",
    ];

    fn cells(like: &[Self]) -> [String; 8] {
        let it = &like[0];
        [
            star(it.focus),
            it.id.to_string(),
            it.start.to_string(),
            it.end.to_string(),
            or_dash(it.target),
            it.kernels.len().to_string(),
            if it.debug_info { "yes" } else { "no" }.into(),
            it.uri.clone(),
        ]
    }
}

#[derive(Serialize)]
pub struct SpaceInfo {
    name: String,
    dwarf: u64,
    bits: u64,
    null: Address,
    depends_on: &'static str,
    #[serde(skip)]
    in_client: &'static str,
}

pub fn address_spaces() -> Vec<SpaceInfo> {
    let describe = |(space, depends_on, in_client): (AddressSpace, _, _)| SpaceInfo {
        name: space.to_string(),
        dwarf: space.dwarf(),
        bits: 8 * space.pointer_size() as u64,
        null: Address(space.null()),
        depends_on,
        in_client,
    };
    SPACES.map(describe).into()
}

impl Row<6> for SpaceInfo {
    const NAME: &str = "address_spaces";
    const HEADINGS: [&str; 6] = [
        "Name",
        "DWARF",
        "Bits",
        "Null",
        "Depends on",
        "In the client",
    ];

    fn cells(like: &[Self]) -> [String; 6] {
        let it = &like[0];
        [
            it.name.clone(),
            it.dwarf.to_string(),
            it.bits.to_string(),
            it.null.to_string(),
            it.depends_on.into(),
            it.in_client.into(),
        ]
    }
}
