//! What some GPUs and runtimes cannot do under a debugger, each in one sentence.

use std::fs::File;

use nix::unistd::Pid;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};
use wavestub_arch::Target;
use wavestub_kfd::{Capability, Capability2, DebugFlags};

use super::Agent;
use crate::gpu::Error;
use crate::linux::Environment;

/// The starts of the names of the calls that make a cooperative or CU-masked queue.
const SPECIAL_CALLS: [&str; 4] = [
    "hipLaunchCooperativeKernel",
    "hipModuleLaunchCooperativeKernel",
    "hipExtStreamCreateWithCUMask",
    "hsa_amd_queue_cu_set_mask",
];
/// The variables that give every queue a CU mask.
const MASK_VARIABLES: [&str; 2] = ["HSA_CU_MASK", "ROC_GLOBAL_CU_MASK"];

/// The name of the first GPU whose target has some property.
fn agent_whose(agents: &[Agent], test: impl Fn(&Target) -> bool) -> Option<String> {
    let found = agents.iter().find(|agent| agent.target.is_some_and(&test));
    found.map(ToString::to_string)
}

/// Why one of the driver's modes cannot be had. They hold for a whole process, so each of its GPUs
/// must have them.
pub fn lack_of(agents: &[Agent], mode: DebugFlags) -> Option<Error> {
    const USE_AUTOSTEP: &str = ": `monitor autostep` is as exact, but slower";
    let lack = |agent: &Agent| {
        let (first, second) = (agent.device.capability, agent.device.capability2);
        let (feature, cure) = if mode == DebugFlags::PRECISE_MEMORY {
            (!first.contains(Capability::PRECISE_MEMORY))
                .then_some(("precise memory mode", USE_AUTOSTEP))
        } else if mode == DebugFlags::PRECISE_ALU {
            (!first.contains(Capability::PRECISE_ALU)).then_some(("precise ALU mode", USE_AUTOSTEP))
        } else {
            // An older driver would take the flag and ignore it.
            (!second.contains(Capability2::LDS_OUT_OF_RANGE)).then_some((
                "check of the LDS range",
                ": that takes gfx1250, and version 1.21 of the driver's interface",
            ))
        }?;
        Some(Error::Unsupported {
            agent: agent.to_string(),
            feature,
            cure,
        })
    };
    agents.iter().find_map(lack)
}

/// The driver gives one state both for a CU mask and for a GPU that another debugger has.
pub fn why_busy(agents: &[Agent]) -> Error {
    agent_whose(agents, |target| target.plain_queues_only)
        .map_or(Error::DeviceBusy, Error::MaskedQueue)
}

pub fn warning_of_old_abi(agents: &[Agent], abi: u32) -> Option<String> {
    let unparked = |target: &Target| target.family.releases_vgprs() && !target.family.parks(abi);
    let agent = agent_whose(agents, unparked)?;
    Some(format!(
        "this ROCm runtime cannot safely stop a wave of {agent} as it ends: use ROCm 6 or later"
    ))
}

/// The driver refuses a cooperative or CU-masked queue to the program and tells the debugger
/// nothing, so the user is told beforehand, if the program shows signs of wanting one.
pub fn warning_of_special_queues(agents: &[Agent], pid: Pid) -> Option<String> {
    let agent = agent_whose(agents, |target| target.plain_queues_only)?;
    let environment = Environment::of(pid.as_raw());
    let variable = (MASK_VARIABLES.into_iter()).find(|name| environment.get(name).is_some());
    let sign = variable.or_else(|| special_call(pid))?;
    Some(format!(
        "the program uses {sign}, which will fail on {agent}: \
         under a debugger that GPU can have no cooperative or CU-masked queue"
    ))
}

/// Only the executable is searched: many libraries import these calls and seldom make them.
fn special_call(pid: Pid) -> Option<&'static str> {
    let file = ReadCache::new(File::open(format!("/proc/{pid}/exe")).ok()?);
    let program = ElfFile64::<LittleEndian, _>::parse(&file).ok()?;
    let mut imports = (program.dynamic_symbols())
        .filter(ObjectSymbol::is_undefined)
        .filter_map(|symbol| symbol.name().ok());
    imports.find_map(|name| (SPECIAL_CALLS.into_iter()).find(|call| name.starts_with(call)))
}
