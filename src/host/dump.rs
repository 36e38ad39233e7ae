//! The host's part of a core file: Linux's notes for the process and its threads, written and read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::elf::{NT_AUXV, NT_PRFPREG, NT_PRPSINFO, NT_PRSTATUS, NT_X86_XSTATE};
use serde::{Deserialize, Serialize};

use super::procfs::Auxv;
use super::registers::General;
use super::scratch::Scratch;
use super::{HostError, HostRegisters, HostState, Pid, Signal, Tid, Tracee};
use crate::gpu::{CoreFile, Note};
use crate::linux::ProcessMemory;
use crate::linux::maps::Map;

/// Offsets in `struct elf_prstatus`.
mod status {
    pub const SIGNAL: usize = 12;
    pub const TID: usize = 32;
    pub const REGISTERS: usize = 112;
    pub const SIZE: usize = 336;
}

/// Offsets in `struct elf_prpsinfo`.
mod info {
    pub const PID: usize = 24;
    pub const NAME: usize = 40;
    pub const NAME_SIZE: usize = 16;
    pub const SIZE: usize = 136;
}

const LINUX: &str = "LINUX";
const CORE: &str = "CORE";
const THREAD_NAMES: u32 = u32::from_be_bytes(*b"WTHR");
const NAMES_VERSION: u32 = 1;
/// Linux's `PID_MAX_LIMIT`.
const MAX_TID: i32 = 1 << 22;
const FXSAVE_SIZE: usize = 512;

/// Our own note: Linux keeps only the process's name.
#[derive(Serialize, Deserialize)]
struct ThreadNames {
    version: u32,
    names: BTreeMap<i32, String>,
}

impl Tracee {
    /// The notes of a core. The thread that has a signal comes first, where readers look for it.
    pub fn core_notes(&self, signalled: Option<(Tid, Signal)>) -> Result<Vec<Note>, HostError> {
        let note = |name: &str, kind, data| Note {
            name: name.into(),
            kind,
            data,
        };
        let mut threads = self.threads();
        threads.sort_by_key(|tid| signalled.is_none_or(|(first, _)| first != *tid));
        let names: BTreeMap<_, _> = threads
            .iter()
            .filter_map(|tid| Some((tid.0, self.thread_name(*tid)?)))
            .collect();

        let mut process = vec![0; info::SIZE];
        put(&mut process, info::PID, &self.pid.0.to_le_bytes());
        let name = names.get(&self.pid.0).map_or(&[][..], String::as_bytes);
        put(
            &mut process,
            info::NAME,
            &name[..name.len().min(info::NAME_SIZE - 1)],
        );
        let mut notes = vec![note(CORE, NT_PRPSINFO.0, process)];
        for tid in threads {
            let (general, mut float) = (self.general(tid)?, self.xsave(tid)?);
            float.resize(float.len().max(FXSAVE_SIZE), 0);
            let signal = signalled
                .filter(|(other, _)| *other == tid)
                .map_or(0, |(_, signal)| signal.0);
            let mut thread = vec![0; status::SIZE];
            put(&mut thread, status::SIGNAL, &(signal as u16).to_le_bytes());
            put(&mut thread, status::TID, &tid.0.to_le_bytes());
            put(&mut thread, status::REGISTERS, bytemuck::bytes_of(&general));
            notes.push(note(CORE, NT_PRSTATUS.0, thread));
            notes.push(note(CORE, NT_PRFPREG.0, float[..FXSAVE_SIZE].to_vec()));
            notes.extend((float.len() > FXSAVE_SIZE).then(|| note(LINUX, NT_X86_XSTATE.0, float)));
        }
        notes.push(note(CORE, NT_AUXV.0, self.auxv()?.bytes().to_vec()));
        notes.push(Note::of_json(
            THREAD_NAMES,
            &ThreadNames {
                version: NAMES_VERSION,
                names,
            },
        ));
        Ok(notes)
    }

    /// Lends out the memory of the stopped process, with no breakpoints in it.
    pub fn with_clean_memory<T>(&self, work: impl FnOnce(&ProcessMemory) -> T) -> T {
        let addresses = self.breakpoints.addresses();
        addresses
            .iter()
            .for_each(|address| self.breakpoints.lift(&self.memory, *address));
        let result = work(&self.memory);
        addresses
            .iter()
            .for_each(|address| self.breakpoints.replant(&self.memory, *address));
        result
    }
}

fn put(record: &mut [u8], at: usize, bytes: &[u8]) {
    record[at..at + bytes.len()].copy_from_slice(bytes);
}

fn get<T: bytemuck::Pod>(record: &[u8], at: usize) -> Option<T> {
    record
        .get(at..at + size_of::<T>())
        .map(bytemuck::pod_read_unaligned)
}

struct DumpedThread {
    tid: Tid,
    general: General,
    float: Vec<u8>,
}

/// A process of which core files are left. A core of the GPUs alone has no host threads.
pub struct Dump {
    cores: Vec<Arc<CoreFile>>,
    pid: Pid,
    threads: Vec<DumpedThread>,
    names: BTreeMap<i32, String>,
    auxv: Auxv,
    program: Option<PathBuf>,
    pub scratch: Scratch,
    /// The thread that was stopped by a signal, and the signal.
    pub signalled: Option<(Tid, Signal)>,
}

impl Dump {
    /// `program` stands in for the path that the cores record.
    pub fn new(cores: Vec<Arc<CoreFile>>, program: Option<&Path>) -> Self {
        // ROCm 6 names its own core gpucore.PID, and ROCm 7 mostly core.PID.gpu.
        let named = cores.iter().find_map(|core| {
            let name = core.path().file_name()?.to_str()?;
            name.trim_end_matches(".gpu")
                .rsplit_once('.')?
                .1
                .parse()
                .ok()
        });
        let mut dump = Self {
            cores: cores.clone(),
            pid: Pid(named.filter(|pid| (1..=MAX_TID).contains(pid)).unwrap_or(1)),
            threads: Vec::new(),
            names: BTreeMap::new(),
            auxv: Auxv::default(),
            program: program.map(|path| path.canonicalize().unwrap_or(path.into())),
            scratch: Scratch::default(),
            signalled: None,
        };
        for note in cores
            .iter()
            .find(|core| core.has_host_threads())
            .into_iter()
            .flat_map(|core| core.notes())
        {
            if dump.take_in(note).is_none() {
                log::warn!(
                    "the core's note {} of type {:#x} is damaged, and is left out",
                    note.name,
                    note.kind
                );
            }
        }
        dump
    }

    /// The contents of a note of ours.
    pub fn own_note(&self, kind: u32) -> Option<&[u8]> {
        self.cores
            .iter()
            .find_map(|core| core.notes_of(Note::OURS, kind).next())
    }

    /// Adds a thread whose registers are all zero: clients take a process with none to have ended.
    pub fn add_blank_thread(&mut self) {
        self.names.insert(self.pid.0, "not in the core".into());
        self.threads.push(DumpedThread {
            tid: self.pid.leader(),
            general: bytemuck::Zeroable::zeroed(),
            float: Vec::new(),
        });
    }

    fn thread(&self, tid: Tid) -> Result<&DumpedThread, HostError> {
        (self.threads.iter().find(|thread| thread.tid == tid)).ok_or(HostError::NotStopped(tid))
    }

    fn take_in(&mut self, Note { name, kind, data }: &Note) -> Option<()> {
        let is = |owner: &str, wanted: u32| name == owner && *kind == wanted;
        if is(CORE, NT_PRSTATUS.0) {
            let tid = Tid(get(data, status::TID).filter(|tid| (1..=MAX_TID).contains(tid))?);
            let signal = Some(get::<u16>(data, status::SIGNAL)?)
                .filter(|number| (1..=Signal::LAST.0).contains(&i32::from(*number)));
            self.signalled = self
                .signalled
                .or(signal.map(|number| (tid, Signal(number.into()))));
            self.threads.push(DumpedThread {
                tid,
                general: get(data, status::REGISTERS)?,
                float: Vec::new(),
            });
        } else if is(CORE, NT_PRFPREG.0) || is(LINUX, NT_X86_XSTATE.0) {
            self.threads.last_mut()?.float = data.clone();
        } else if is(CORE, NT_PRPSINFO.0) {
            self.pid = Pid(get(data, info::PID).filter(|pid| (1..=MAX_TID).contains(pid))?);
            let name = get::<[u8; info::NAME_SIZE]>(data, info::NAME)?;
            let name = String::from_utf8_lossy(name.split(|byte| *byte == 0).next()?);
            self.names.insert(self.pid.0, name.into());
        } else if is(CORE, NT_AUXV.0) {
            self.auxv = Auxv::parse(data);
        } else if is(Note::OURS, THREAD_NAMES) {
            let note = serde_json::from_slice::<ThreadNames>(data).ok();
            self.names = note.filter(|note| note.version == NAMES_VERSION)?.names;
        }
        Some(())
    }
}

impl HostState for Dump {
    fn pid(&self) -> Pid {
        self.pid
    }

    fn threads(&self) -> Vec<Tid> {
        let mut threads: Vec<Tid> = self.threads.iter().map(|thread| thread.tid).collect();
        threads.sort_by_key(|tid| (*tid != self.pid.leader(), *tid));
        threads
    }

    fn has_thread(&self, tid: Tid) -> bool {
        self.threads.iter().any(|thread| thread.tid == tid)
    }

    fn thread_name(&self, tid: Tid) -> Option<String> {
        self.names.get(&tid.0).cloned()
    }

    fn registers(&self, tid: Tid) -> Result<HostRegisters, HostError> {
        let thread = self.thread(tid)?;
        Ok(HostRegisters::decode(&thread.general, &thread.float))
    }

    fn xsave(&self, tid: Tid) -> Result<Vec<u8>, HostError> {
        Ok(self.thread(tid)?.float.clone())
    }

    fn integer_registers(&self, tid: Tid) -> Result<HostRegisters, HostError> {
        self.registers(tid)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        self.cores
            .iter()
            .map(|core| core.read_some(address, bytes))
            .find(|length| *length > 0)
            .unwrap_or_else(|| self.scratch.read(address, bytes))
    }

    fn auxv(&self) -> Result<Auxv, HostError> {
        Ok(self.auxv.clone())
    }

    fn executable(&self) -> Result<PathBuf, HostError> {
        let entry = self.auxv.get(libc::AT_ENTRY).unwrap_or(0);
        let mapped = self
            .mappings()?
            .into_iter()
            .find(|map| map.range.contains(&entry) && !map.name().is_empty());
        self.program
            .clone()
            .or(mapped.map(|map| map.path))
            .ok_or(HostError::UnknownProgram)
    }

    fn mappings(&self) -> Result<Vec<Map>, HostError> {
        let dumped = self.cores.iter().flat_map(|core| core.mappings());
        Ok(dumped.chain(self.scratch.mappings()).collect())
    }
}
