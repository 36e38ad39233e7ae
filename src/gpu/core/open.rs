//! The GPU side of a process that only core files are left of.

use std::collections::BTreeMap;
use std::sync::Arc;

use wavestub_kfd::RuntimeState;

use super::CoreFile;
use super::note::{self, AmdState, CodeRecord, Session, WaveRecord};
use crate::gpu::device::{CORE_ABI, KNOWN_ABIS, limits};
use crate::gpu::events::Events;
use crate::gpu::fault::Faults;
use crate::gpu::state::{Intent, Memory, NewWaves, Outcome, Queue, RDebug, Runtime};
use crate::gpu::{Agent, Error, GpuState, Result, WaveId};

/// All that cores say of the GPUs.
pub struct Opened {
    pub gpu: GpuState,
    pub faults: Faults,
    /// A notice for each thing that is missing.
    pub events: Events,
    /// What had become of the waves.
    pub outcomes: Vec<Outcome>,
    /// In a core of ours: what the debugger that wrote it knew of each wave.
    pub records: Vec<WaveRecord>,
}

impl Opened {
    /// Reads our core, or the runtime's with or without the host's.
    pub fn read(cores: Vec<Arc<CoreFile>>) -> Result<Self> {
        let failed = |core: &CoreFile, cause: String| Error::CoreFile {
            path: core.path().into(),
            cause,
        };
        let found = cores.iter().find_map(|core| {
            Some((
                core,
                core.notes_of(note::AMD_OWNER, note::AMD_STATE).next()?,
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
        let mut opened = Self {
            gpu: GpuState::new(Memory::Cores(cores.clone())),
            faults: Faults::default(),
            events: Events::default(),
            outcomes: Vec::new(),
            records: Vec::new(),
        };
        let Self {
            gpu,
            events,
            faults,
            records,
            ..
        } = &mut opened;
        let session = core
            .notes_of(note::OWNER, note::SESSION)
            .next()
            .map(Session::decode)
            .transpose();
        let session = session.unwrap_or_else(|cause| {
            events.notice(failed(
                core,
                format!("wavestub's own note is left out: {cause}"),
            ));
            None
        });
        state
            .devices
            .into_iter()
            .for_each(|device| gpu.note_device(device, events));
        if state.runtime.runtime_state != RuntimeState::Enabled as u32 {
            return Ok(opened);
        }
        let listed = gpu
            .memory()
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
        gpu.set_runtime(Some(Runtime {
            info: state.runtime,
            abi,
        }));
        if let Some(warning) = limits::warning_of_old_abi(gpu.agents(), abi) {
            events.notice(warning);
        }
        let unmarked =
            state.runtime.ttmp_setup == 0 && !gpu.agents().iter().all(Agent::always_sets_up_waves);
        if let Some(session) = session {
            (*faults, *records) = (Faults::of_core(session.pages), session.waves);
        } else if abi < CORE_ABI && unmarked {
            events.notice(format_args!(
                "this core is of an old ROCm runtime (debug interface {abi}), so its waves' stops and pcs may be wrong: \
                 run with HSA_ENABLE_DEBUG=1, or use a later ROCm"
            ));
        }
        for note in core.notes_of(note::OWNER, note::CODE_OBJECT) {
            match CodeRecord::decode(note) {
                Ok(CodeRecord { uri, bias, image }) => {
                    gpu.add_code_object(uri, bias, image);
                }
                Err(cause) => {
                    events.notice(failed(core, format!("a code object is left out: {cause}")))
                }
            }
        }
        if gpu.code_objects().next().is_none()
            && let Err(error) = gpu.read_code_list(state.runtime.r_debug)
            && cores.iter().any(|core| core.has_host_threads())
        {
            events.notice(format_args!(
                "the list of code objects cannot be read: {error}"
            ));
        }
        for entry in state.queues {
            gpu.note_queue(entry, false);
        }
        opened.read_waves();
        Ok(opened)
    }

    fn read_waves(&mut self) {
        let gpu = &mut self.gpu;
        gpu.queues_mut().for_each(Queue::distrust_waves);
        let recorded = self
            .records
            .iter()
            .map(|it| (WaveId(it.id), it.knows_dispatch()));
        let new = NewWaves {
            intent: Intent::Run,
            are_left_over: false,
            recorded: Some(&BTreeMap::from_iter(recorded)),
        };
        self.outcomes = gpu.scan(&gpu.queue_ids(), new, &mut self.events);
        gpu.table_mut().sort();
        for record in self.records.iter().filter(|record| record.is_ending()) {
            if let Ok(wave) = gpu.wave_mut(WaveId(record.id)) {
                wave.intent = Intent::End;
            }
        }
        self.outcomes
            .retain(|outcome| gpu.wave(outcome.wave).is_ok());
    }
}
