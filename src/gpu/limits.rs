//! What some GPUs and runtimes cannot do under a debugger, each in one sentence.

use std::fs::{self, File};

use nix::unistd::Pid;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache};
use wavestub_arch::Target;

use super::{Error, Gpu};

/// The starts of the names of the calls that make a cooperative or CU-masked queue.
const SPECIAL_CALLS: [&str; 4] = [
    "hipLaunchCooperativeKernel",
    "hipModuleLaunchCooperativeKernel",
    "hipExtStreamCreateWithCUMask",
    "hsa_amd_queue_cu_set_mask",
];
/// The variables that give every queue a CU mask.
const MASK_VARIABLES: [&str; 2] = ["HSA_CU_MASK", "ROC_GLOBAL_CU_MASK"];

impl Gpu {
    /// The name of the first GPU whose target has some property.
    fn agent_whose(&self, test: impl Fn(&Target) -> bool) -> Option<String> {
        let mut agents = self.agents.iter();
        let found = agents.find(|agent| agent.target.is_some_and(&test));
        found.map(ToString::to_string)
    }

    /// The driver gives one state both for a CU mask and for a GPU that another debugger has.
    pub(super) fn why_busy(&self) -> Error {
        self.agent_whose(|target| target.plain_queues_only)
            .map_or(Error::DeviceBusy, Error::MaskedQueue)
    }

    pub(super) fn warn_of_old_abi(&mut self) {
        let unparked =
            |target: &Target| target.family.releases_vgprs() && !target.family.parks(self.abi());
        if let Some(agent) = self.agent_whose(unparked) {
            self.notice(format_args!(
                "this ROCm runtime cannot safely stop a wave of {agent} as it ends: use ROCm 6 or later"
            ));
        }
    }

    /// The driver refuses such a queue to the program and tells the debugger nothing, so the user
    /// is told beforehand, if the program shows signs of wanting one.
    pub(super) fn warn_of_special_queues(&mut self) {
        if let Some(agent) = self.agent_whose(|target| target.plain_queues_only)
            && let Ok(pid) = self.memory.live().map(|memory| memory.pid())
            && let Some(sign) = mask_variable(pid).or_else(|| special_call(pid))
        {
            self.notice(format_args!(
                "the program uses {sign}, which will fail on {agent}: \
                 under a debugger that GPU can have no cooperative or CU-masked queue"
            ));
        }
    }
}

fn mask_variable(pid: Pid) -> Option<&'static str> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut names = (environment.split(|&byte| byte == 0))
        .filter_map(|entry| entry.split(|&byte| byte == b'=').next());
    names.find_map(|name| (MASK_VARIABLES.into_iter()).find(|known| known.as_bytes() == name))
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
