//! Writing one ELF core of a stopped process: sparse, streamed, and whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::{LittleEndian as LE, U16, U32, U64};
use wavestub_arch::state::STATE_BYTES;
use wavestub_kfd::{DEVICE_PATH, GetVersion};

use super::Note;
use super::file::PERMISSIONS;
use super::note::{AmdState, CodeRecord, Session, WaveRecord};
use crate::gpu::device::buffer_object::MappedBuffer;
use crate::gpu::fault::Faults;
use crate::gpu::state::{Behind, Phase, Queue};
use crate::gpu::{CodeObject, Error, GpuState, Result, WaveId};
use crate::linux::maps::{self, Map};
use crate::linux::root::DELETED;
use crate::linux::{PAGE_BYTES, ProcessMemory};

const CHUNK_BYTES: u64 = 1 << 20;
/// In an entry of `/proc/PID/pagemap`: the page is present, or swapped out.
const PAGE_EXISTS: u64 = 0b11 << 62;

/// The part of a process that a small core keeps.
#[derive(Default)]
pub struct CoreScope {
    pub pages: BTreeSet<u64>,
    /// Their records and their code are kept too.
    pub waves: Vec<WaveId>,
}

/// Writes a core of a process whose threads are stopped. `notes` are those of the threads, the
/// process and the GPUs, apart from `NT_FILE`. The file is private to the user.
pub fn write_core(
    path: &Path,
    memory: &ProcessMemory,
    notes: &[Note],
    gpu: Option<&GpuState>,
    scope: Option<&CoreScope>,
) -> Result<()> {
    let failed = |error: io::Error| Error::CoreFile {
        path: path.into(),
        cause: format!("no core was written: {error}"),
    };
    let write = |file: &File| {
        Writer {
            file,
            memory,
            gpu,
            scope: scope.map(|scope| {
                let ranges = gpu
                    .map(|gpu| gpu.memory_of_waves(&scope.waves))
                    .unwrap_or_default();
                let pages = ranges.into_iter().flat_map(|it| {
                    (it.start / PAGE_BYTES * PAGE_BYTES..it.end).step_by(PAGE_BYTES as usize)
                });
                CoreScope {
                    pages: pages.chain(scope.pages.iter().copied()).collect(),
                    waves: scope.waves.clone(),
                }
            }),
            states: gpu.map(GpuState::states_for_core).unwrap_or_default(),
        }
        .write(notes.iter().cloned().chain(scope.map(|it| {
            Note::of_json(
                Note::PARTIAL,
                &serde_json::json!({"version": 1, "pages": it.pages}),
            )
        })))
    };
    crate::linux::replace_file(path, write).map_err(failed)
}

/// The notes that describe the GPUs, whose save areas must be up to date.
pub fn gpu_notes(gpu: &GpuState, faults: &Faults, driver: GetVersion) -> Vec<Note> {
    let Some(runtime) = gpu.runtime() else {
        return Vec::new();
    };
    let suspended = gpu.queues().filter(|queue| queue.phase() != Phase::Running);
    let state = AmdState {
        driver,
        runtime: runtime.info,
        devices: gpu.agents().iter().map(|agent| agent.device).collect(),
        queues: suspended.map(Queue::entry).collect(),
    };
    let session = Session {
        abi: runtime.abi,
        pages: faults.pages().collect(),
        waves: gpu.table().all().map(WaveRecord::of).collect(),
    };
    vec![state.encode(), session.encode()]
}

impl Map {
    fn is_private(&self) -> bool {
        self.permissions.ends_with('p')
    }

    fn is_anonymous(&self) -> bool {
        self.is_private()
            && (self.name().is_empty()
                || self.name().starts_with("[heap")
                || self.name().starts_with("[stack")
                || self.name().starts_with("[anon"))
    }

    /// Whether it maps a file that can be found again.
    fn is_file(&self) -> bool {
        self.name().starts_with('/')
            && !self.name().starts_with("/dev/")
            && !self.name().ends_with(DELETED)
    }

    /// How much of it a core holds.
    fn dumped_bytes(&self) -> u64 {
        // Reading a doorbell or a register is not harmless, and the kernel's pages cannot be read.
        let device = self.name() == DEVICE_PATH
            || self.name().starts_with("[vvar")
            || self.name() == "[vsyscall]";
        let reserved =
            self.is_anonymous() && !self.has_own_pages && self.permissions.starts_with("---");
        match self.is_file() && self.is_private() && !self.has_own_pages {
            _ if device || reserved => 0,
            true if self.offset == 0 => PAGE_BYTES,
            true => 0,
            false => self.range.end - self.range.start,
        }
    }
}

struct Writer<'a> {
    file: &'a File,
    memory: &'a ProcessMemory,
    gpu: Option<&'a GpuState>,
    scope: Option<CoreScope>,
    /// State words that stand in for those in memory, by address.
    states: BTreeMap<u64, [u8; STATE_BYTES]>,
}

impl Writer<'_> {
    fn write(&self, notes: impl Iterator<Item = Note>) -> io::Result<()> {
        let maps = maps::read(self.memory.pid(), "smaps")?;
        let parts: Vec<_> = maps
            .iter()
            .flat_map(|map| self.parts(map))
            .flat_map(|part| self.in_scope(part))
            .collect();
        let count = u16::try_from(parts.len() + 1)
            .ok()
            .filter(|&count| count != elf::PN_XNUM);
        let count =
            count.ok_or_else(|| io::Error::other("the process has more than 65,533 mappings"))?;
        let start = (size_of::<FileHeader64<LE>>()
            + usize::from(count) * size_of::<ProgramHeader64<LE>>()) as u64;
        let mut end = start;
        for note in notes.chain([file_note(&maps)]).chain(self.code_notes()) {
            let bytes = note.encode();
            self.put(&bytes, end)?;
            end += bytes.len() as u64;
        }
        let mut segments = vec![segment(elf::PT_NOTE, 0, start, end - start, 0..0, 4)];
        let pagemap = File::open(format!("/proc/{}/pagemap", self.memory.pid())).ok();
        for (map, buffer) in &parts {
            let offset = end.next_multiple_of(PAGE_BYTES);
            let size = self.copy(
                map,
                *buffer,
                offset,
                pagemap.as_ref().filter(|_| map.is_anonymous()),
            )?;
            let flags = PERMISSIONS
                .iter()
                .filter(|(letter, _)| map.permissions.contains(*letter))
                .map(|(_, flag)| flag.0)
                .sum();
            segments.push(segment(
                elf::PT_LOAD,
                flags,
                offset,
                size,
                map.range.clone(),
                PAGE_BYTES,
            ));
            end = offset + size;
        }
        check_size(end)?;
        self.file.set_len(end)?;
        let header = header(count);
        self.put(
            &[object::bytes_of(&header), object::bytes_of_slice(&segments)].concat(),
            0,
        )?;
        self.file.sync_all()
    }

    /// The parts of a mapping that get a segment, each with the buffer that holds its true bytes.
    /// Memory that is out of reach gets none, as some readers take an empty segment for zeros.
    fn parts(&self, map: &Map) -> Vec<(Map, Option<&MappedBuffer>)> {
        let Some(gpu) = self.gpu else {
            return vec![(map.clone(), None)];
        };
        let is_protected_data = map.permissions.starts_with("---") && map.has_own_pages;
        let (mut parts, mut start) = (Vec::new(), map.range.start);
        while start < map.range.end {
            let (behind, end) = gpu.behind(self.memory, map, start);
            let mut part = Map {
                range: start..end,
                ..map.clone()
            };
            match behind {
                Behind::Buffer(buffer) => {
                    part.permissions = "rw-s".into();
                    parts.push((part, Some(buffer)));
                }
                Behind::Unknown(_) if !is_protected_data => {}
                Behind::Host | Behind::Unknown(_) => parts.push((part, None)),
            }
            start = end;
        }
        parts
    }

    /// The runs of a part's pages that are to be kept. Of a file's code only the name and the
    /// permissions are, so that stays whole.
    fn in_scope<'b>(
        &self,
        (map, buffer): (Map, Option<&'b MappedBuffer>),
    ) -> Vec<(Map, Option<&'b MappedBuffer>)> {
        let Some(scope) = self
            .scope
            .as_ref()
            .filter(|_| !map.is_file() || map.dumped_bytes() > PAGE_BYTES)
        else {
            return vec![(map, buffer)];
        };
        let pages = Vec::from_iter(scope.pages.range(map.range.clone()).copied());
        let runs = pages.chunk_by(|a, b| a + PAGE_BYTES == *b);
        runs.map(|run| {
            (
                Map {
                    range: run[0]..run[run.len() - 1] + PAGE_BYTES,
                    ..map.clone()
                },
                buffer,
            )
        })
        .collect()
    }

    fn put(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        check_size(offset + bytes.len() as u64)?;
        self.file.write_all_at(bytes, offset)
    }

    /// One note for each code object that can be read, made only when it is written.
    fn code_notes(&self) -> impl Iterator<Item = Note> {
        self.gpu.into_iter().flat_map(|gpu| {
            let is_wanted = |object: &CodeObject| {
                let start = object.range.start / PAGE_BYTES * PAGE_BYTES;
                self.scope
                    .as_ref()
                    .is_none_or(|scope| scope.pages.range(start..object.range.end).next().is_some())
            };
            gpu.code_objects()
                .filter(move |it| is_wanted(it))
                .filter_map(|object| {
                    let image = gpu
                        .code_bytes(object)
                        .inspect_err(|error| log::warn!("{error}"))
                        .ok()?;
                    Some(
                        CodeRecord {
                            uri: object.uri.clone(),
                            bias: object.bias,
                            image: image.into(),
                        }
                        .encode(),
                    )
                })
        })
    }

    /// Copies a mapping, leaving holes for pages of zeros. Returns how much of it could be read.
    fn copy(
        &self,
        map: &Map,
        source: Option<&MappedBuffer>,
        offset: u64,
        pagemap: Option<&File>,
    ) -> io::Result<u64> {
        let size = map.dumped_bytes();
        let mut buffer = vec![0; size.min(CHUNK_BYTES) as usize];
        for done in (0..size).step_by(CHUNK_BYTES as usize) {
            let (address, length) = (
                map.range.start + done,
                (size - done).min(CHUNK_BYTES) as usize,
            );
            if pagemap.is_some_and(|pagemap| is_untouched(pagemap, address, length)) {
                continue;
            }
            let read = match source {
                Some(source) => {
                    (source.read(address, &mut buffer[..length])).map_or(0, |()| length)
                }
                None => self.memory.read_some(address, &mut buffer[..length]),
            };
            let chunk = &mut buffer[..read];
            if let Some(gpu) = self.gpu {
                gpu.mask_breakpoints(address, chunk);
            }
            let first = address.saturating_sub(STATE_BYTES as u64);
            for (start, state) in self.states.range(first..address + read as u64) {
                for (at, byte) in (*start..).zip(state) {
                    if let Some(place) = chunk.get_mut(at.wrapping_sub(address) as usize) {
                        *place = *byte;
                    }
                }
            }
            let used: Vec<bool> = chunk
                .chunks(PAGE_BYTES as usize)
                .map(|page| *page != [0; PAGE_BYTES as usize][..page.len()])
                .collect();
            let mut at = 0;
            for run in used.chunk_by(|a, b| a == b) {
                let end = read.min(at + run.len() * PAGE_BYTES as usize);
                if run[0] {
                    self.put(&chunk[at..end], offset + done + at as u64)?;
                }
                at = end;
            }
            if read < length {
                return Ok(done + read as u64);
            }
        }
        Ok(size)
    }
}

/// Writing past the limit on a file's size would end the daemon with SIGXFSZ.
fn check_size(size: u64) -> io::Result<()> {
    match getrlimit(Resource::RLIMIT_FSIZE)? {
        (limit, _) if size > limit => Err(io::Error::other(format!(
            "files may have only {limit} bytes: raise `ulimit -f`"
        ))),
        _ => Ok(()),
    }
}

/// Whether anonymous memory has never been used, and so holds zeros.
fn is_untouched(pagemap: &File, address: u64, length: usize) -> bool {
    let mut entries = vec![0u64; length / PAGE_BYTES as usize];
    pagemap
        .read_exact_at(
            bytemuck::cast_slice_mut(&mut entries),
            address / PAGE_BYTES * 8,
        )
        .is_ok()
        && entries.iter().all(|entry| entry & PAGE_EXISTS == 0)
}

/// `NT_FILE`: the files that are mapped, and where.
fn file_note(maps: &[Map]) -> Note {
    let files: Vec<&Map> = maps.iter().filter(|map| map.is_file()).collect();
    let table = files
        .iter()
        .flat_map(|map| [map.range.start, map.range.end, map.offset / PAGE_BYTES]);
    let numbers = [files.len() as u64, PAGE_BYTES]
        .into_iter()
        .chain(table)
        .flat_map(u64::to_le_bytes);
    let names = files
        .iter()
        .flat_map(|map| map.path.as_os_str().as_bytes().iter().copied().chain([0]));
    Note {
        name: "CORE".into(),
        kind: elf::NT_FILE.0,
        data: numbers.chain(names).collect(),
    }
}

fn header(segments: u16) -> FileHeader64<LE> {
    FileHeader64 {
        e_ident: elf::Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LE, elf::ET_CORE),
        e_machine: U16::new(LE, elf::EM_X86_64),
        e_version: U32::new(LE, elf::EV_CURRENT.0.into()),
        e_entry: U64::default(),
        e_phoff: U64::new(LE, size_of::<FileHeader64<LE>>() as u64),
        e_shoff: U64::default(),
        e_flags: Default::default(),
        e_ehsize: U16::new(LE, size_of::<FileHeader64<LE>>() as u16),
        e_phentsize: U16::new(LE, size_of::<ProgramHeader64<LE>>() as u16),
        e_phnum: U16::new(LE, segments),
        e_shentsize: Default::default(),
        e_shnum: Default::default(),
        e_shstrndx: Default::default(),
    }
}

fn segment(
    kind: elf::ProgramType,
    flags: u32,
    offset: u64,
    size: u64,
    range: std::ops::Range<u64>,
    align: u64,
) -> ProgramHeader64<LE> {
    ProgramHeader64 {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, elf::ProgramFlags(flags)),
        p_offset: U64::new(LE, offset),
        p_vaddr: U64::new(LE, range.start),
        p_paddr: U64::default(),
        p_filesz: U64::new(LE, size),
        p_memsz: U64::new(LE, range.end - range.start),
        p_align: U64::new(LE, align),
    }
}
