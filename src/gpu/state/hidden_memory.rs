//! Device memory that the runtime has not mapped for the host.
//!
//! Memory from `hipMemMap`, `hipMallocAsync` or IPC can lie, for the host, behind an anonymous
//! mapping that only holds its addresses. That reads as zeros and swallows writes. So a page that
//! reads as all zero is looked up, and is then reached through the render node, or refused.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::GpuState;
use crate::gpu::device::buffer_object::{self, MappedBuffer};
use crate::gpu::device::render_node::RenderNode;
use crate::gpu::device::topology;
use crate::gpu::{Error, Result};
use crate::linux::maps::{self, Map};
use crate::linux::{PAGE_BYTES, ProcessMemory};

/// Up to this minor version, that of ROCm 6.4, the runtime may reserve addresses by allocating
/// pinned host memory there. Later it makes a mapping with no access.
const LAST_PINNING_RUNTIME: u32 = 15;
/// So much of a mapping must be zero for it to count as blank.
const BLANK_BYTES: u64 = 16 << 20;

/// Why the zeros at an address are not to be believed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WhyHidden {
    #[error(
        "the host has only reserved the address, and this driver does not tell what a GPU has there: memory from hipMemMap or hipMallocAsync needs Linux 6.18 or later"
    )]
    NotListed,
    #[error(
        "the host has only reserved the address, and the driver lists no buffer there: if the memory came by IPC, run with HSA_ENABLE_IPC_MODE_LEGACY=1 on AMD's own driver, or debug the process that owns it"
    )]
    NoBuffer,
    #[error(
        "ROCm 6 covers memory from hipMemMap with blank host memory like this, and this driver does not tell which it is: use Linux 6.18 or later"
    )]
    MaybeCovered,
    #[error("it has no host mapping, and is mapped only on a GPU that does not own it")]
    Foreign,
    #[error("it has no host mapping, and the render node gave none: {0}")]
    NoView(String),
}

/// What has been found out about the process's mappings since it last ran. Each part is looked up
/// when it is first needed.
#[derive(Default)]
pub struct Survey {
    maps: OnceCell<Vec<Map>>,
    nodes: OnceCell<Vec<Rc<RenderNode>>>,
    /// By address. `None` if the driver does not list them.
    buffers: OnceCell<Option<Vec<MappedBuffer>>>,
    /// The mappings that an old runtime can have put over a buffer.
    possible_covers: OnceCell<Vec<Range<u64>>>,
    /// Whether each of those, by its start, is blank.
    blank: RefCell<BTreeMap<u64, bool>>,
}

/// What lies behind some addresses.
pub(in crate::gpu) enum Behind<'a> {
    /// What the host sees.
    Host,
    Buffer(&'a MappedBuffer),
    Unknown(WhyHidden),
}

fn is_zero(bytes: &[u8]) -> bool {
    (bytes.chunks(PAGE_BYTES as usize)).all(|page| *page == [0; PAGE_BYTES as usize][..page.len()])
}

fn reads_as_zeros(memory: &ProcessMemory, range: Range<u64>) -> bool {
    let mut page = [0; PAGE_BYTES as usize];
    (range.step_by(page.len())).all(|at| memory.read(at, &mut page).is_ok() && is_zero(&page))
}

fn page_of(address: u64) -> Range<u64> {
    let start = address - address % PAGE_BYTES;
    start..start.saturating_add(PAGE_BYTES)
}

fn has_pinning_runtime(maps: &[Map]) -> bool {
    let minor = |map: &Map| {
        let name = map.name();
        let (_, version) = name.rsplit_once("/libhsa-runtime64.so.1.")?;
        version.split('.').next()?.parse::<u32>().ok()
    };
    (maps.iter().find_map(minor)).is_some_and(|minor| minor <= LAST_PINNING_RUNTIME)
}

impl Map {
    fn is_unnamed(&self) -> bool {
        self.name().is_empty() && self.permissions.ends_with('p')
    }
}

impl GpuState {
    fn surveyed_maps(&self, memory: &ProcessMemory) -> &[Map] {
        self.survey.maps.get_or_init(|| {
            let maps = maps::read(memory.pid(), "maps");
            maps.inspect_err(|error| log::debug!("cannot read the mappings: {error}"))
                .unwrap_or_default()
        })
    }

    fn render_nodes(&self, memory: &ProcessMemory) -> &[Rc<RenderNode>] {
        self.survey.nodes.get_or_init(|| {
            let nodes = RenderNode::borrow_any_of(memory.pid(), &topology::render_nodes());
            nodes.into_iter().map(Rc::new).collect()
        })
    }

    fn mapped_buffers(&self, memory: &ProcessMemory) -> Option<&[MappedBuffer]> {
        let list = || {
            let nodes = self.render_nodes(memory);
            let lists: nix::Result<Vec<_>> =
                nodes.iter().map(buffer_object::mapped_buffers).collect();
            let mut buffers: Vec<_> = lists.ok()?.into_iter().flatten().collect();
            // A buffer that several GPUs see is reached through the one that owns it.
            buffers.sort_by_key(|buffer| (buffer.range.start, buffer.is_foreign));
            buffers.dedup_by_key(|buffer| buffer.range.start);
            (!nodes.is_empty()).then_some(buffers)
        };
        self.survey.buffers.get_or_init(list).as_deref()
    }

    /// Whether a mapping that the host can read may be an old runtime's cover of a buffer: the
    /// process has buffers, and this is pinned memory that could hold one and holds nothing.
    fn may_be_cover(&self, memory: &ProcessMemory, map: &Map) -> bool {
        let candidates = || {
            has_pinning_runtime(self.surveyed_maps(memory)).then_some(())?;
            let nodes = self.render_nodes(memory).iter();
            let smallest = nodes
                .flat_map(|node| buffer_object::buffer_sizes(node))
                .min()?;
            let maps = maps::read(memory.pid(), "smaps").ok()?.into_iter();
            let pinned = maps
                .filter(|map| map.is_kept_from_forks)
                .map(|map| map.range);
            Some(
                pinned
                    .filter(|range| range.end - range.start >= smallest)
                    .collect(),
            )
        };
        let covers = (self.survey.possible_covers).get_or_init(|| candidates().unwrap_or_default());
        let Range { start, end } = map.range;
        covers.contains(&map.range)
            && *(self.survey.blank.borrow_mut().entry(start))
                .or_insert_with(|| reads_as_zeros(memory, start..end.min(start + BLANK_BYTES)))
    }

    /// What lies behind an address of `map` that reads as zero, and where that ends.
    pub(in crate::gpu) fn behind(
        &self,
        memory: &ProcessMemory,
        map: &Map,
        address: u64,
    ) -> (Behind<'_>, u64) {
        if !map.is_unnamed() || self.runtime.is_none() {
            return (Behind::Host, map.range.end);
        }
        let is_reserved = map.permissions.starts_with("---");
        let Some(buffers) = self.mapped_buffers(memory) else {
            let behind = match is_reserved {
                true => Behind::Unknown(WhyHidden::NotListed),
                false if self.may_be_cover(memory, map) => Behind::Unknown(WhyHidden::MaybeCovered),
                false => Behind::Host,
            };
            return (behind, map.range.end);
        };
        let (behind, end) = match buffers.get(buffers.partition_point(|it| it.range.end <= address))
        {
            Some(it) if it.range.start <= address && it.is_foreign => {
                (Behind::Unknown(WhyHidden::Foreign), it.range.end)
            }
            Some(it) if it.range.start <= address => (Behind::Buffer(it), it.range.end),
            next => {
                let behind = match is_reserved {
                    true => Behind::Unknown(WhyHidden::NoBuffer),
                    false => Behind::Host,
                };
                (behind, next.map_or(u64::MAX, |next| next.range.start))
            }
        };
        (behind, end.clamp(address + 1, map.range.end))
    }

    /// What lies behind an address, and for how many of `length` bytes that holds: at least one.
    fn stretch_at(
        &self,
        memory: &ProcessMemory,
        address: u64,
        length: usize,
    ) -> (Behind<'_>, usize) {
        let page = page_of(address);
        let mapping = || {
            let maps = self.surveyed_maps(memory);
            let next = maps.get(maps.partition_point(|map| map.range.end <= address));
            next.filter(|map| map.range.contains(&address))
        };
        let is_suspect = self.runtime.is_some() && reads_as_zeros(memory, page.clone());
        let (behind, end) = match is_suspect.then(mapping).flatten() {
            Some(map) => self.behind(memory, map, address),
            None => (Behind::Host, page.end),
        };
        // Memory that a program has only protected can hold data in its next page.
        let end = match behind {
            Behind::Unknown(_) => end.min(page.end),
            Behind::Host | Behind::Buffer(_) => end,
        };
        (behind, (end - address).clamp(1, length as u64) as usize)
    }

    /// Corrects bytes that were read from the host's mapping at `address`. Gives how many are
    /// true; if there are none, says why.
    pub fn reveal(&self, address: u64, bytes: &mut [u8]) -> Result<usize> {
        let Ok(memory) = self.memory.live() else {
            return Ok(bytes.len());
        };
        let mut done = 0;
        while done < bytes.len() {
            let (at, rest) = (address + done as u64, &mut bytes[done..]);
            let in_page = rest.len().min((PAGE_BYTES - at % PAGE_BYTES) as usize);
            if !is_zero(&rest[..in_page]) {
                done += in_page;
                continue;
            }
            let (behind, length) = self.stretch_at(memory, at, rest.len());
            let outcome = match behind {
                Behind::Host => Ok(()),
                Behind::Buffer(buffer) => buffer.read(at, &mut rest[..length]).map_err(no_view),
                Behind::Unknown(why) => Err(why),
            };
            match outcome {
                Ok(()) => done += length,
                Err(why) if done == 0 => return Err(Error::Hidden { address, why }),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    /// Reads the program's data, wherever it is.
    pub(in crate::gpu) fn read_data(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.memory.read(address, bytes)?;
        let mut done = 0;
        while done < bytes.len() {
            done += self.reveal(address + done as u64, &mut bytes[done..])?;
        }
        Ok(())
    }

    /// Splits a range by what lies behind it. Each part is counted from `address`.
    fn stretches(&self, address: u64, length: usize) -> Vec<(Behind<'_>, Range<usize>)> {
        let (mut stretches, mut done) = (Vec::new(), 0);
        while done < length {
            let (behind, count) = match (self.memory.live(), address.checked_add(done as u64)) {
                (Ok(memory), Some(at)) => self.stretch_at(memory, at, length - done),
                _ => (Behind::Host, length - done),
            };
            stretches.push((behind, done..done + count));
            done += count;
        }
        stretches
    }

    /// Whether a write through the host's mapping would miss some of a range.
    pub fn hides(&self, address: u64, length: usize) -> bool {
        (self.stretches(address, length).iter()).any(|(behind, _)| !matches!(behind, Behind::Host))
    }

    /// Writes the program's data, wherever it is. If some is known to be out of reach, writes none.
    pub(in crate::gpu) fn write_data(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let stretches = self.stretches(address, bytes.len());
        let start = |part: &Range<usize>| address.saturating_add(part.start as u64);
        for (behind, part) in &stretches {
            if let Behind::Unknown(why) = behind {
                return Err(Error::Hidden {
                    address: start(part),
                    why: why.clone(),
                });
            }
        }
        stretches.into_iter().try_for_each(|(behind, part)| {
            let address = start(&part);
            match behind {
                Behind::Buffer(buffer) => {
                    (buffer.write(address, &bytes[part])).map_err(|error| Error::Hidden {
                        address,
                        why: no_view(error),
                    })
                }
                Behind::Host | Behind::Unknown(_) => self.memory.write(address, &bytes[part]),
            }
        })
    }
}

fn no_view(error: std::io::Error) -> WhyHidden {
    WhyHidden::NoView(error.to_string())
}
