//! Saving a process as a core file, and opening core files as a process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::process::{Host, Origin};
use super::recordings::Recordings;
use super::{Error, Process, Reason, Settings, Stop, Thread};
use crate::gpu::{self, CoreFile, CoreScope, Gpu, Lane, Note, WaveId};
use crate::host::{self, Dump, Signal, Tid};
use crate::symbols::bundle;

const NO_THREADS: &str = "the core holds no thread and no wave, so only its memory can be read: \
    the runtime usually keeps waves in the host's memory, so give the host's core too, with a \
    second --core";
const NO_CODE: &str = "the core does not list its code objects, so some waves have no symbols: \
    give the host's core too, with a second --core, or name the program after COMM";

const STOP: u32 = u32::from_be_bytes(*b"WSTP");

/// Our note on where the user was. `docs/core-files.md` has its layout.
#[derive(Serialize, Deserialize)]
struct StopNote {
    version: u32,
    thread: Place,
    /// A fault of a queue or a device, which no thread's state shows.
    fault: Option<(i32, String)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    Host { tid: i32 },
    Wave { id: u64, lane: u8 },
}

impl StopNote {
    const VERSION: u32 = 1;

    fn of(process: &Process, thread: Thread) -> Note {
        let fault = match process.stops.exception() {
            Some(Stop {
                id,
                reason: Reason::GpuException(signal, cause),
            }) if id.thread.host().is_some() => Some((signal.0, cause.clone())),
            _ => None,
        };
        let thread = match thread {
            Thread::Host(tid) => Place::Host { tid: tid.0 },
            Thread::Wave(id) => Place::Wave {
                id: id.0,
                lane: process.lane_of(thread).0,
            },
        };
        let note = Self {
            version: Self::VERSION,
            thread,
            fault,
        };
        Note::of_json(STOP, &note)
    }

    fn find(cores: &[Arc<CoreFile>]) -> Option<Self> {
        let data = cores
            .iter()
            .find_map(|core| core.notes_of(Note::OURS, STOP).next())?;
        serde_json::from_slice(data)
            .ok()
            .filter(|note: &Self| note.version == Self::VERSION)
    }

    /// Brings back the focus, and returns the thread.
    fn restore(self, process: &mut Process) -> Option<Thread> {
        let thread = match self.thread {
            Place::Host { tid } => Thread::Host(Tid(tid)),
            Place::Wave { id, lane } => {
                let wave = process.wave(WaveId(id)).ok()?;
                if u32::from(lane) < wave.lanes() {
                    process.set_focus(WaveId(id), Lane(lane));
                }
                Thread::Wave(WaveId(id))
            }
        };
        if let Some((signal @ 1..32, cause)) = self.fault {
            let reason = Reason::GpuException(Signal(signal), cause.replace(char::is_control, " "));
            process.stops.add(thread, reason);
        }
        Some(thread).filter(|thread| process.is_alive(*thread))
    }
}

impl Process {
    /// Writes one core with the host threads, the waves and their code objects. `more` are
    /// further notes. With a scope, only that is kept.
    pub fn write_core(
        &mut self,
        path: &Path,
        more: Vec<Note>,
        scope: Option<&CoreScope>,
    ) -> Result<(), Error> {
        self.in_present(|process| process.write_present(path, more, scope))
    }

    fn write_present(
        &mut self,
        path: &Path,
        more: Vec<Note>,
        scope: Option<&CoreScope>,
    ) -> Result<(), Error> {
        let Host::Live(tracee) = &self.host else {
            return Err(Error::Dumped);
        };
        let signalled = match self.stops.exception() {
            Some(&Stop {
                id,
                reason: Reason::Signal(signal),
            }) => id.thread.host().map(|tid| (tid, signal)),
            _ => None,
        };
        let mut notes = tracee.core_notes(signalled)?;
        let thread = self.stops.exception().map(|stop| stop.id.thread);
        let thread = thread
            .or(self.scheduler.leads.attended())
            .filter(|thread| self.is_alive(*thread));
        notes.extend(thread.map(|thread| StopNote::of(self, thread)));
        notes.extend(more.into_iter().chain(self.finding_note()));
        notes.extend(
            self.image
                .recordings
                .notes(|page| scope.is_none_or(|it| it.pages.contains(&page))),
        );
        if let Some(gpu) = &mut self.image.gpu {
            notes.extend(gpu.core_notes()?);
        }
        Ok(tracee.with_clean_memory(|memory| {
            gpu::write_core(path, memory, &notes, self.image.gpu.as_deref(), scope)
        })?)
    }

    /// The contents of one of our own notes, if this is a core that has it.
    pub fn core_note(&self, kind: u32) -> Option<&[u8]> {
        match &self.host {
            Host::Live(_) => None,
            Host::Dumped(dump) => dump.own_note(kind),
        }
    }

    /// The host side, if it is a core's.
    pub fn dump(&mut self) -> Option<&mut Dump> {
        match &mut self.host {
            Host::Live(_) => None,
            Host::Dumped(dump) => Some(dump),
        }
    }

    /// Opens our core, or the host's and the runtime's, or either of those two.
    pub(super) fn dumped(
        paths: &[PathBuf],
        program: Option<&Path>,
        replays: bool,
    ) -> Result<Self, Error> {
        let cores = paths
            .iter()
            .map(|path| CoreFile::open(path).map(Arc::new))
            .collect::<Result<Vec<_>, _>>()?;
        let dump = Dump::new(cores.clone(), program);
        let signalled = dump.signalled;
        let mut process = Self::new(Host::Dumped(dump), Origin::Attached, Settings::default());
        for damage in cores.iter().filter_map(|core| core.damage()) {
            process.warn(damage);
        }
        let note = StopNote::find(&cores);
        process.image.recordings = Recordings::of_notes(cores.iter().flat_map(|core| core.notes()));
        match Gpu::from_cores(cores) {
            Ok(gpu) => process.image.gpu = Some(gpu),
            Err(error) if process.host().threads().is_empty() => return Err(error.into()),
            Err(error) => process.warn(error.to_string()),
        }
        process.find_dumped_code();
        process.take_gpu_events();
        if !process.is_alive(process.main_thread()) {
            process.warn(NO_THREADS.into());
            process.dump().into_iter().for_each(Dump::add_blank_thread);
        }
        let chosen = note.and_then(|note| note.restore(&mut process));
        let first = (process.dumped_finding()).or_else(|| process.first_stop(chosen, signalled));
        process.stops.start_at(first);
        process.options.replay = replays;
        process.sharpen_current_stop();
        process.log_exception();
        Ok(process)
    }

    /// What a client finds on connecting. The runtime answers a GPU's fault with an abort on the
    /// host, so the fault comes first.
    fn first_stop(&self, chosen: Option<Thread>, signalled: Option<(Tid, Signal)>) -> Option<Stop> {
        let signalled = signalled.map(|(tid, signal)| (Thread::Host(tid), Reason::Signal(signal)));
        let faults = self
            .stops
            .pending()
            .filter(|(_, it)| matches!(it.reason, Reason::GpuException(..)));
        let mut events = faults
            .map(|(thread, it)| (thread, it.reason.clone()))
            .chain(signalled);
        let stopped = || {
            self.waves()
                .find(|wave| wave.stop().is_some())
                .map(|wave| Thread::Wave(wave.id()))
        };
        let (thread, reason) = events
            .find(|(thread, _)| chosen.is_none_or(|chosen| chosen == *thread))
            .or_else(|| Some((chosen.or_else(stopped)?, Reason::Started)))?;
        Some(Stop {
            id: self.id(thread),
            reason,
        })
    }

    /// The runtime's own core has no list of code objects, but the program's bundles may fit.
    fn find_dumped_code(&mut self) {
        let (program, chips) = (self.host().executable(), self.targets());
        let Some(gpu) = &mut self.image.gpu else {
            return;
        };
        if gpu.code_objects().next().is_none()
            && let Ok(path) = program
            && let Ok(file) = host::map_file(&path)
        {
            let images: Vec<_> = bundle::embedded_code_objects(&file, &chips)
                .flatten()
                .flatten()
                .map(Vec::from)
                .collect();
            gpu.identify_code(&path.to_string_lossy(), &images);
        }
        for object in gpu.code_objects().cloned().collect::<Vec<_>>() {
            self.add_to_catalog(&object);
        }
        if self.host().threads().is_empty() && self.waves().any(|wave| !self.is_gpu_code(wave.pc()))
        {
            self.warn(NO_CODE.into());
        }
    }
}
