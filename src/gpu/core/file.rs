//! Reading an ELF core: its notes and its memory.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::gpu::{Error, Result};
use crate::linux::maps::Map;
use crate::linux::{PAGE_BYTES, root};

const MAX_NOTE_BYTES: u64 = 8 << 30;
/// Each letter of a mapping's permissions, and its segment flag.
pub const PERMISSIONS: [(char, elf::ProgramFlags); 3] =
    [('r', elf::PF_R), ('w', elf::PF_W), ('x', elf::PF_X)];

/// An ELF note.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// Its owner, such as `CORE`, without the final NUL.
    pub name: String,
    pub kind: u32,
    pub data: Vec<u8>,
}

impl Note {
    /// The owner of wavestub's own notes.
    pub const OURS: &str = super::note::OWNER;

    /// The type of the note that marks a core with only some of its waves and memory.
    pub const PARTIAL: u32 = u32::from_be_bytes(*b"WPRT");

    /// A note of ours that holds JSON.
    pub fn of_json(kind: u32, contents: &impl serde::Serialize) -> Self {
        let data = serde_json::to_vec(contents).expect("every key is a string or a number");
        Self {
            name: Self::OURS.into(),
            kind,
            data,
        }
    }

    /// Its name, sizes and data, each padded to 4 bytes.
    pub(in crate::gpu) fn encode(&self) -> Vec<u8> {
        let sizes = [
            self.name.len() as u32 + 1,
            self.data.len() as u32,
            self.kind,
        ];
        let mut bytes = [bytemuck::bytes_of(&sizes), self.name.as_bytes(), &[0]].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes.extend_from_slice(&self.data);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    /// Takes one note off the front of `bytes`.
    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let [name_size, size, kind]: [u32; 3] =
            bytemuck::pod_read_unaligned(bytes.split_off(..12)?);
        let mut padded = |size: u32| {
            let part = bytes.split_off(..size as usize)?;
            // The last note may lack its padding.
            let _ = bytes.split_off(..(size.wrapping_neg() % 4) as usize);
            Some(part)
        };
        let name = String::from_utf8_lossy(padded(name_size)?)
            .trim_end_matches('\0')
            .to_owned();
        Some(Self {
            name,
            kind,
            data: padded(size)?.to_vec(),
        })
    }
}

/// A range of memory that some file holds from `offset` on.
#[derive(Clone, Debug)]
struct Extent {
    range: Range<u64>,
    offset: u64,
}

impl Extent {
    fn read_some(&self, file: &File, address: u64, buffer: &mut [u8]) -> usize {
        let length = (self.range.end - address).min(buffer.len() as u64) as usize;
        file.read_at(
            &mut buffer[..length],
            self.offset.saturating_add(address - self.range.start),
        )
        .unwrap_or(0)
    }
}

/// The runtime of ROCm 7.2 leaves out the padding after its note, though its table of segments
/// counts it, so all memory lies that much earlier in the file. No version number tells, but a
/// loaded code object does: its ELF header starts a page.
fn unwritten_padding(file: &File, segments: &[ProgramHeader64<LE>], extents: &[Extent]) -> u64 {
    /// The runtime takes code objects from blocks of 2 MiB.
    const PAGES_SEARCHED: usize = 512;
    let [note, first, ..] = segments else {
        return 0;
    };
    let note_end = note.p_offset(LE).saturating_add(note.p_filesz(LE));
    let padding @ 1..16 = first.p_offset(LE).saturating_sub(note_end) else {
        return 0;
    };
    let starts_image = |offset: u64| {
        let mut magic = [0; 4];
        file.read_exact_at(&mut magic, offset).is_ok() && magic == elf::ELFMAG
    };
    let mut pages = extents.iter().flat_map(|extent| {
        let offsets = (0..extent.range.end - extent.range.start).step_by(PAGE_BYTES as usize);
        offsets
            .take(PAGES_SEARCHED)
            .map(|offset| extent.offset + offset)
    });
    let shift = |page: u64| {
        [0, padding]
            .into_iter()
            .find(|by| starts_image(page.saturating_sub(*by)))
    };
    pages.find_map(shift).unwrap_or(0)
}

/// A core file of the host, of the GPUs, or of both.
#[derive(Debug)]
pub struct CoreFile {
    path: PathBuf,
    file: File,
    notes: Vec<Note>,
    /// The `PT_LOAD` segments, dumped or not.
    loads: Vec<Map>,
    /// The memory that the file holds, by address.
    extents: Vec<Extent>,
    /// The files that were mapped, whose unchanged pages a core leaves out.
    mapped: Vec<(Extent, PathBuf)>,
    missing_bytes: u64,
}

impl CoreFile {
    /// Opens a core. One that is cut short opens as far as it goes; see [`CoreFile::damage`].
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause: String| Error::CoreFile {
            path: path.into(),
            cause,
        };
        let file = root::open(path).map_err(|error| failed(error.to_string()))?;
        let length = file
            .metadata()
            .map_err(|error| failed(error.to_string()))?
            .len();
        let part = |offset: u64, size: u64| {
            let mut bytes =
                vec![0; size.min(length.saturating_sub(offset)).min(MAX_NOTE_BYTES) as usize];
            file.read_exact_at(&mut bytes, offset)
                .map(|()| bytes)
                .map_err(|error| failed(error.to_string()))
        };
        let start = part(0, size_of::<FileHeader64<LE>>() as u64)?;
        let header = (FileHeader64::<LE>::parse(start.as_slice()).ok())
            .filter(|header| header.is_little_endian() && header.e_type(LE) == elf::ET_CORE)
            .ok_or_else(|| failed("this is not a 64-bit ELF core file".into()))?;
        if ![elf::EM_X86_64, elf::EM_AMDGPU].contains(&header.e_machine(LE)) {
            let machine = header.e_machine(LE).0;
            return Err(failed(format!(
                "this core is of ELF machine {machine}, and only x86-64 and AMD GPUs are known"
            )));
        }
        let count = usize::from(header.e_phnum(LE));
        let table = part(
            header.e_phoff(LE),
            (count * size_of::<ProgramHeader64<LE>>()) as u64,
        )?;
        let (segments, _) = object::pod::slice_from_bytes::<ProgramHeader64<LE>>(&table, count)
            .map_err(|()| failed("the core is cut short within its table of segments".into()))?;
        let (mut notes, mut extents, mut end) = (Vec::new(), Vec::new(), 0);
        let mut note_budget = length;
        for segment in segments {
            let (offset, size) = segment.file_range(LE);
            if size > 0 {
                end = offset.saturating_add(size).max(end);
            }
            let (start, present) = (segment.p_vaddr(LE), size.min(length.saturating_sub(offset)));
            if segment.p_type(LE) == elf::PT_NOTE && present <= note_budget {
                note_budget -= present;
                let bytes = part(offset, size)?;
                let mut rest = bytes.as_slice();
                notes.extend(
                    std::iter::from_fn(|| Note::decode(&mut rest))
                        .take_while(|note| !note.name.is_empty()),
                );
            } else if segment.p_type(LE) == elf::PT_LOAD && present > 0 {
                extents.push(Extent {
                    range: start..start.saturating_add(present),
                    offset,
                });
            }
        }
        if header.e_machine(LE) == elf::EM_AMDGPU {
            let padding = unwritten_padding(&file, segments, &extents);
            extents
                .iter_mut()
                .for_each(|it| it.offset = it.offset.saturating_sub(padding));
        }
        extents.sort_by_key(|extent| extent.range.start);
        let mut core = Self {
            path: path.into(),
            file,
            notes,
            loads: loads(segments),
            extents,
            mapped: Vec::new(),
            missing_bytes: end.saturating_sub(length),
        };
        core.mapped = core.mapped_files().unwrap_or_default();
        Ok(core)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// The data of the notes with this owner and type.
    pub fn notes_of<'a>(&'a self, name: &'a str, kind: u32) -> impl Iterator<Item = &'a [u8]> {
        self.notes
            .iter()
            .filter(move |note| note.name == name && note.kind == kind)
            .map(|note| note.data.as_slice())
    }

    /// Whether this is a core of the host, or of the host and the GPUs.
    pub fn has_host_threads(&self) -> bool {
        self.notes_of("CORE", elf::NT_PRSTATUS.0).next().is_some()
    }

    /// A sentence on what is missing, if the file is cut short.
    pub fn damage(&self) -> Option<String> {
        (self.missing_bytes > 0).then(|| {
            format!(
                "{} is cut short by {} bytes, so some memory is missing: raise `ulimit -c`, or free disk space",
                self.path.display(),
                self.missing_bytes
            )
        })
    }

    /// Reads up to the first byte that neither the core nor a mapped file has, and returns how many.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let (at, rest) = (address.saturating_add(done as u64), &mut buffer[done..]);
            let count = match self.extent_at(at) {
                Some(extent) => extent.read_some(&self.file, at, rest),
                None => (self
                    .mapped
                    .iter()
                    .find(|(extent, _)| extent.range.contains(&at)))
                .and_then(|(extent, path)| {
                    Some(extent.read_some(&root::open(path).ok()?, at, rest))
                })
                .unwrap_or(0),
            };
            if count == 0 {
                break;
            }
            done += count;
        }
        done
    }

    fn extent_at(&self, address: u64) -> Option<&Extent> {
        let after = self
            .extents
            .partition_point(|extent| extent.range.start <= address);
        self.extents[..after]
            .last()
            .filter(|extent| extent.range.contains(&address))
    }

    /// The process's mappings by address, with the paths that they had.
    pub fn mappings(&self) -> Vec<Map> {
        let mut maps: BTreeMap<u64, Map> = self
            .named_files()
            .unwrap_or_default()
            .into_iter()
            .map(|map| (map.range.start, map))
            .collect();
        for load in &self.loads {
            maps.entry(load.range.start)
                .or_insert_with(|| load.clone())
                .permissions
                .clone_from(&load.permissions);
        }
        maps.into_values().collect()
    }

    /// The entries of `NT_FILE`.
    fn named_files(&self) -> Option<Vec<Map>> {
        let mut note = self.notes_of("CORE", elf::NT_FILE.0).next()?;
        let [count, page]: [u64; 2] = bytemuck::pod_read_unaligned(note.split_off(..16)?);
        let table = note.split_off(..usize::try_from(count).ok()?.checked_mul(24)?)?;
        let entries = table
            .chunks_exact(24)
            .zip(note.split(|&byte| byte == 0))
            .map(|(entry, name)| {
                let [start, end, pages]: [u64; 3] = bytemuck::pod_read_unaligned(entry);
                Some(Map {
                    range: start..end,
                    permissions: "r--p".into(),
                    offset: pages.checked_mul(page)?,
                    path: OsStr::from_bytes(name).into(),
                    ..Map::default()
                })
            });
        entries.collect()
    }

    /// The mapped files that are here and start as they did in the process. In a core that is cut
    /// short, a page that is missing may have been changed, so there are none.
    fn mapped_files(&self) -> Option<Vec<(Extent, PathBuf)>> {
        let mut verified = None;
        let mut mapped = Vec::new();
        for map in self.named_files().filter(|_| self.missing_bytes == 0)? {
            let path = map.path;
            if map.offset == 0 && self.starts_as(&path, map.range.start) {
                verified = Some(path.clone());
            }
            if verified.as_ref() == Some(&path) {
                mapped.push((
                    Extent {
                        range: map.range,
                        offset: map.offset,
                    },
                    path,
                ));
            }
        }
        Some(mapped)
    }

    /// An ELF file's first page holds its build id.
    fn starts_as(&self, path: &Path, address: u64) -> bool {
        let [mut then, mut now] = [[0; PAGE_BYTES as usize]; 2];
        self.read_some(address, &mut then) == then.len()
            && then.starts_with(&elf::ELFMAG)
            && root::open(path).is_ok_and(|file| file.read_at(&mut now, 0).is_ok() && then == now)
    }
}

fn loads(segments: &[ProgramHeader64<LE>]) -> Vec<Map> {
    let loads = segments
        .iter()
        .filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
        .map(|segment| {
            let letters = PERMISSIONS.map(|(letter, flag)| {
                if segment.p_flags(LE).0 & flag.0 != 0 {
                    letter
                } else {
                    '-'
                }
            });
            Map {
                range: segment.p_vaddr(LE)..segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE)),
                permissions: letters.into_iter().chain(['p']).collect(),
                ..Map::default()
            }
        });
    loads.collect()
}
