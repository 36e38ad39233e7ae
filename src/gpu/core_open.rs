//! The GPU side of a process that only core files are left of.

use std::collections::BTreeSet;
use std::sync::Arc;

use wavestub_kfd::RuntimeState;

use super::code_object::{self, CodeObject, RDebug};
use super::core_file::PAGE_BYTES;
use super::core_note::{self, AmdState, CodeRecord, Session};
use super::memory::Memory;
use super::session::{KNOWN_ABIS, Runtime};
use super::wave::Intent;
use super::{Agent, CoreFile, Error, Gpu, Result};

/// The first ABI under which the runtime's own cores are reliable, and the one that is assumed
/// when the host's memory is not there to say.
pub const CORE_ABI: u32 = 10;
/// How far below a kernel's descriptor its code object can start.
const MAX_HEADER_DISTANCE: u64 = 256 << 20;

impl Gpu {
    /// Opens the GPU state of cores: ours, or the runtime's with or without the host's.
    /// The first poll gives each wave's stop, and a notice for each thing that is missing.
    pub fn from_cores(cores: Vec<Arc<CoreFile>>) -> Result<Self> {
        let failed = |core: &CoreFile, cause: String| Error::CoreFile {
            path: core.path().into(),
            cause,
        };
        let found = cores.iter().find_map(|core| {
            Some((
                core,
                core.notes_of(core_note::AMD_OWNER, core_note::AMD_STATE)
                    .next()?,
            ))
        });
        let Some((core, note)) = found else {
            let cause = "this core has no GPU state: if the runtime wrote one of its own (gpucore.PID, or from ROCm 7 a name that ends in .gpu), add that with a second --core";
            return Err(cores
                .first()
                .map_or(Error::NotLive, |core| failed(core, cause.into())));
        };
        let state = AmdState::decode(note)
            .map_err(|cause| failed(core, format!("its GPU note cannot be read: {cause}")))?;
        let mut gpu = Self::new(Memory::Cores(cores.clone()), None);
        let session = core
            .notes_of(core_note::OWNER, core_note::SESSION)
            .next()
            .map(Session::decode)
            .transpose();
        let session = session.unwrap_or_else(|cause| {
            gpu.notice(failed(
                core,
                format!("wavestub's own note is left out: {cause}"),
            ));
            None
        });
        state
            .devices
            .into_iter()
            .for_each(|device| gpu.add_agent(Agent::new(device)));
        if state.runtime.runtime_state != RuntimeState::Enabled as u32 {
            return Ok(gpu);
        }
        let listed = gpu
            .memory
            .read_pod::<RDebug>(state.runtime.r_debug)
            .ok()
            .map(|list| list.version);
        let abi = session
            .as_ref()
            .map(|session| session.abi)
            .or(listed)
            .unwrap_or(CORE_ABI);
        if !KNOWN_ABIS.contains(&abi) {
            return Err(Error::RuntimeVersion(abi));
        }
        gpu.runtime = Some(Runtime {
            info: state.runtime,
            abi,
        });
        gpu.warn_of_old_abi();
        let unmarked =
            state.runtime.ttmp_setup == 0 && !gpu.agents.iter().all(Agent::always_sets_up_waves);
        if let Some(session) = session {
            gpu.faults.pages = session
                .pages
                .into_iter()
                .map(|page| (page.gpu_id, page))
                .collect();
            gpu.recorded = session
                .waves
                .into_iter()
                .map(|record| (super::WaveId(record.id), record))
                .collect();
        } else if abi < CORE_ABI && unmarked {
            gpu.notice(format_args!(
                "this core is of an old ROCm runtime (debug interface {abi}), so its waves' stops and pcs may be wrong: \
                 run with HSA_ENABLE_DEBUG=1, or use a later ROCm"
            ));
        }
        for note in core.notes_of(core_note::OWNER, core_note::CODE_OBJECT) {
            match CodeRecord::decode(note) {
                Ok(CodeRecord { uri, bias, image }) => {
                    gpu.code.insert(CodeObject::with_image(uri, bias, image));
                }
                Err(cause) => {
                    gpu.notice(failed(core, format!("a code object is left out: {cause}")))
                }
            }
        }
        if gpu.code_objects().next().is_none()
            && let Err(error) = gpu.read_code_list(state.runtime.r_debug)
            && cores.iter().any(|core| core.has_host_threads())
        {
            gpu.notice(format_args!(
                "the list of code objects cannot be read: {error}"
            ));
        }
        state
            .queues
            .into_iter()
            .for_each(|entry| gpu.add_queue(entry));
        gpu.read_dumped_waves()?;
        Ok(gpu)
    }

    /// Whether the cores hold both the host's memory and the GPUs', with none of it cut off.
    pub(super) fn has_whole_memory(&self) -> bool {
        let Memory::Cores(cores) = &self.memory else {
            return true;
        };
        cores.iter().any(|core| core.has_host_threads())
            && cores.iter().all(|core| core.damage().is_none())
    }

    fn read_dumped_waves(&mut self) -> Result<()> {
        self.control.frozen = true;
        let mut outcomes = Vec::new();
        for id in self.queues.keys().copied().collect::<Vec<_>>() {
            self.queue_mut(id)?.predates_us = true;
            self.scan(id, &mut outcomes);
        }
        self.waves.sort();
        for (id, record) in &self.recorded {
            if let Some(wave) = self.waves.get_mut(id).filter(|_| record.is_ending()) {
                wave.intent = Intent::End;
            }
        }
        outcomes.retain(|outcome| self.wave(outcome.wave).is_ok());
        self.judge_all(outcomes)
    }

    /// For a core with no list of code objects: finds which of these images its waves were running,
    /// and where. The loaded copy of an image starts with the same headers and notes.
    pub fn identify_code(&mut self, source: &str, images: &[Vec<u8>]) {
        let places = self.waves().flat_map(|wave| {
            [
                Some(wave.state.pc()),
                wave.dispatch().map(|dispatch| dispatch.descriptor),
            ]
        });
        for page in places
            .flatten()
            .map(|address| address / PAGE_BYTES * PAGE_BYTES)
            .collect::<BTreeSet<u64>>()
        {
            if self.code_object_at(page).is_some() {
                continue;
            }
            let below =
                (page.saturating_sub(MAX_HEADER_DISTANCE) / PAGE_BYTES..=page / PAGE_BYTES).rev();
            let loaded = (below.map_while(|page| {
                Some((
                    page * PAGE_BYTES,
                    self.loaded_header(page * PAGE_BYTES).ok()?,
                ))
            }))
            .find(|(bias, header)| code_object::layout(header, *bias).is_some());
            let Some((bias, _)) = loaded else { continue };
            if let Some(image) = images.iter().find(|image| self.is_loaded_at(image, bias)) {
                self.code
                    .insert(CodeObject::with_image(source.into(), bias, image.clone()));
            }
        }
    }

    /// Whether the segments of an image that nothing writes to are in memory at `bias`.
    fn is_loaded_at(&self, image: &[u8], bias: u64) -> bool {
        use object::read::elf::{FileHeader, ProgramHeader};
        use object::{LittleEndian as LE, elf};
        let segments = elf::FileHeader64::<LE>::parse(image)
            .and_then(|header| header.program_headers(LE, image));
        let fixed = |segment: &&elf::ProgramHeader64<LE>| {
            segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).0 & elf::PF_W.0 == 0
        };
        let mut fixed = segments.unwrap_or_default().iter().filter(fixed).peekable();
        fixed.peek().is_some()
            && fixed.all(|segment| {
                segment.data(LE, image).is_ok_and(|expected| {
                    let mut found = vec![0; expected.len()];
                    self.memory
                        .read(bias.wrapping_add(segment.p_vaddr(LE)), &mut found)
                        .is_ok()
                        && found == expected
                })
            })
    }
}
