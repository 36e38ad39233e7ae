//! The address, the lane and the instruction of an access that failed.
//!
//! The driver tells at most a page, and often nothing. So the addresses that the wave's registers
//! still hold are set against the process's mappings, to find one that a GPU cannot have reached.

use std::cell::OnceCell;
use std::ops::Range;

use wavestub_arch::AddressSpace;
use wavestub_arch::access::{Kind, Operands};
use wavestub_kfd::{DebugFlags, MemoryException};

use super::{Diagnosis, LookBack, Suspect};
use crate::gpu::state::{Behind, Outcome, Touch, WaveOperands};
use crate::gpu::stop::Obstacle;
use crate::gpu::{BadAccess, GpuState, Lane, Stop, StopReason, Wave};
use crate::linux::PAGE_BYTES;
use crate::linux::maps::{self, Map};

/// More than any instruction adds to the address in its registers.
const MAX_OFFSET: u64 = 1 << 24;

/// The process's mappings, read once for all the waves that stop together.
#[derive(Default)]
pub struct Mappings(OnceCell<Option<Vec<Map>>>);

impl Mappings {
    fn all(&self, gpu: &GpuState) -> Option<&[Map]> {
        let read = || maps::read(gpu.memory().live().ok()?.pid(), "smaps").ok();
        self.0.get_or_init(read).as_deref()
    }

    /// The first mapping that ends above `address`, if the mappings are known.
    fn from(&self, gpu: &GpuState, address: u64) -> Option<Option<&Map>> {
        let maps = self.all(gpu)?;
        Some(maps.get(maps.partition_point(|map| map.range.end <= address)))
    }

    fn at(&self, gpu: &GpuState, address: u64) -> Option<&Map> {
        self.from(gpu, address)?
            .filter(|map| map.range.contains(&address))
    }

    /// The mapping that holds an address.
    pub fn range_at(&self, gpu: &GpuState, address: u64) -> Option<Range<u64>> {
        self.at(gpu, address).map(|map| map.range.clone())
    }

    /// Whether an address is in ordinary host memory, which the runtime has not made.
    pub fn is_hosts(&self, gpu: &GpuState, address: u64) -> bool {
        matches!(
            self.obstacle(gpu, address, false, false),
            Some((Obstacle::HostMemory, _))
        )
    }

    /// What can keep a GPU from an address, and the start of the mapping that holds it.
    fn obstacle(
        &self,
        gpu: &GpuState,
        address: u64,
        writes: bool,
        xnack: bool,
    ) -> Option<(Obstacle, u64)> {
        let Some(map) = self
            .from(gpu, address)?
            .filter(|map| map.range.contains(&address))
        else {
            return Some((Obstacle::Unmapped, 0));
        };
        let obstacle = match map.permissions.as_bytes() {
            _ if map.is_kept_from_forks || map.name().starts_with("/dev/") => return None,
            _ if has_buffer(gpu, map, address) => return None,
            [b'-', b'-', ..] => Obstacle::Reserved,
            _ if !xnack => Obstacle::HostMemory,
            [_, b'-', ..] if writes => Obstacle::ReadOnly,
            _ => return None,
        };
        Some((obstacle, map.range.start))
    }

    /// What can have kept a wave from an address. Of a core, nothing is known.
    pub fn obstacle_for(
        &self,
        gpu: &GpuState,
        wave: &Wave,
        address: u64,
        writes: bool,
    ) -> Option<Obstacle> {
        let found = self.obstacle(gpu, address, writes, wave.state().may_have_xnack());
        found.map(|(obstacle, _)| obstacle)
    }

    /// What kept a GPU from the page that its driver names.
    pub fn obstacle_of(
        &self,
        gpu: &GpuState,
        page: &MemoryException,
        xnack: bool,
    ) -> Option<Obstacle> {
        // The driver sets `read_only` for every write.
        let found = self.obstacle(gpu, page.va, page.read_only != 0, xnack);
        found.map(|(obstacle, _)| obstacle)
    }
}

/// Whether the driver lists a GPU's buffer at an address that the host has only reserved.
fn has_buffer(gpu: &GpuState, map: &Map, address: u64) -> bool {
    let behind = |memory| gpu.behind(memory, map, address).0;
    map.permissions.starts_with("---")
        && matches!(gpu.memory().live().map(behind), Ok(Behind::Buffer(_)))
}

/// A lane's part in an instruction, that can be what failed.
struct Finding<'a> {
    suspect: &'a Suspect,
    touch: Touch,
    obstacle: Option<Obstacle>,
    is_in_page: bool,
    is_probable: bool,
}

/// The search for one wave's bad access.
struct Search<'a> {
    gpu: &'a GpuState,
    wave: &'a Wave,
    operands: WaveOperands<'a>,
    mappings: &'a Mappings,
    page: Option<MemoryException>,
    suspects: &'a [Suspect],
    exact: bool,
    /// Whether an access beyond the workgroup's LDS raises an exception.
    checks_lds: bool,
}

impl<'a> Search<'a> {
    fn obstacle(&self, suspect: &Suspect, touch: &Touch) -> Option<(Obstacle, u64)> {
        let (gpu, xnack) = (self.gpu, self.wave.state().may_have_xnack());
        if touch.space == AddressSpace::Global && self.mappings.all(gpu).is_some() {
            let last = touch.address.saturating_add(u64::from(touch.size) - 1);
            let writes = suspect.access.kind != Kind::Load;
            let at = |address| self.mappings.obstacle(gpu, address, writes, xnack);
            return at(touch.address).or_else(|| at(last));
        }
        let mut bytes = vec![0; touch.size as usize];
        let lane = touch.lane.unwrap_or_default();
        let read = gpu.read(self.wave.id(), lane, touch.space, touch.address, &mut bytes);
        let can_fail = touch.space != AddressSpace::Local || self.checks_lds;
        (can_fail && read.is_err_and(|error| gpu.means_unmapped(&error)))
            .then_some((Obstacle::Unmapped, 0))
    }

    /// Every touch that can still be worked out, nearest first, with its obstacle's mapping.
    fn touches(&self) -> impl Iterator<Item = (Finding<'a>, Option<u64>)> {
        self.suspects.iter().flat_map(move |suspect| {
            let touches = suspect.touches(&self.operands).unwrap_or_default();
            touches.into_iter().map(move |touch| {
                let (obstacle, mapping) = self.obstacle(suspect, &touch).unzip();
                let is_in_page = self.page.is_some_and(|page| {
                    touch.overlaps(
                        AddressSpace::Global,
                        page.va / PAGE_BYTES * PAGE_BYTES,
                        PAGE_BYTES,
                    )
                });
                (
                    Finding {
                        suspect,
                        touch,
                        obstacle,
                        is_in_page,
                        is_probable: false,
                    },
                    mapping,
                )
            })
        })
    }

    fn find(&self) -> Option<Finding<'a>> {
        // The device keeps only one fault, so this wave's may lie in another page.
        let is_proof = |it: &Finding| {
            it.suspect.is_certain && (it.is_in_page || it.obstacle == Some(Obstacle::Unmapped))
        };
        let (mut in_page, mut unreachable) = (None, Vec::new());
        for (finding, mapping) in self.touches() {
            if is_proof(&finding) {
                return Some(finding);
            } else if finding.is_in_page {
                in_page.get_or_insert(Finding {
                    is_probable: true,
                    ..finding
                });
            } else if finding.obstacle.is_some() && finding.suspect.is_outstanding {
                unreachable.push((finding, mapping));
            }
        }
        in_page.or_else(|| self.by_elimination(unreachable))
    }

    /// Host memory can have been registered, and reserved addresses can have memory that only the
    /// GPU has mapped. So such a touch counts only if no unknown one can have failed instead.
    fn by_elimination(&self, unreachable: Vec<(Finding<'a>, Option<u64>)>) -> Option<Finding<'a>> {
        if (self.outstanding()).any(|suspect| suspect.is_lost() || !suspect.is_certain) {
            return None;
        }
        let first_mapping = unreachable.first()?.1;
        let is_alone = unreachable
            .iter()
            .all(|(_, mapping)| *mapping == first_mapping);
        let (finding, _) = unreachable.into_iter().min_by_key(|(it, _)| it.obstacle)?;
        Some(Finding {
            is_probable: !(is_alone && self.exact),
            ..finding
        })
    }

    fn outstanding(&self) -> impl Iterator<Item = &'a Suspect> {
        self.suspects
            .iter()
            .filter(|suspect| suspect.is_outstanding)
    }

    /// For a load that has overwritten the lower half of its address: a lane that the upper half
    /// shows to have failed.
    fn lane_by_upper_half(&self, suspect: &Suspect) -> Option<Lane> {
        let register = suspect.access.surviving_upper_half();
        // Where the lane's address can have been.
        let window = |lane: &Lane| {
            let start = u64::from(self.operands.vector(register?, lane.0.into())?) << 32;
            Some(start.saturating_sub(MAX_OFFSET)..start.saturating_add((1 << 32) + MAX_OFFSET))
        };
        let is_unmapped = |lane: &Lane| {
            let is_empty = |window: Range<u64>| {
                let next = self.mappings.from(self.gpu, window.start)?;
                Some(next.is_none_or(|map| map.range.start >= window.end))
            };
            window(lane).and_then(is_empty) == Some(true)
        };
        let can_have = |lane: &Lane| {
            (window(lane).zip(self.page)).is_none_or(|(window, page)| window.contains(&page.va))
        };
        let lanes = || Lane::each_of(suspect.lanes);
        (lanes()
            .find(is_unmapped)
            .or_else(|| only(lanes().filter(can_have))))
        .filter(|_| !suspect.access.is_scalar())
    }
}

impl Diagnosis<'_> {
    /// The stop of a wave with a memory violation or an address error.
    pub(in crate::gpu) fn bad_access(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        look_back: &mut LookBack,
        mappings: &Mappings,
    ) -> Stop {
        let is_page_fault = outcome.causes.memory_violation;
        let page = self.faults.page_of(wave.agent()).filter(|_| is_page_fault);
        let stop = |access, lane, instruction, exact| Stop {
            reason: match is_page_fault {
                true => StopReason::MemoryViolation(access),
                false => StopReason::AddressError(access),
            },
            lane,
            instruction,
            exact,
        };
        let xnack = wave.state().may_have_xnack();
        let only_page = BadAccess {
            page,
            obstacle: page.and_then(|page| mappings.obstacle_of(self.gpu, &page, xnack)),
            ..BadAccess::default()
        };
        if self.gpu.memory().live().is_ok()
            && self
                .gpu
                .memory()
                .read_pod::<u32>(wave.state().pc())
                .is_err()
        {
            // It jumped to where there is no code.
            return stop(only_page, None, None, true);
        }
        let (suspects, exact) = self.suspects(wave, outcome, look_back);
        let search = Search {
            gpu: self.gpu,
            wave,
            operands: WaveOperands::new(self.gpu, wave),
            mappings,
            page,
            suspects: &suspects,
            exact,
            checks_lds: self.modes.contains(DebugFlags::LDS_OUT_OF_RANGE),
        };
        if let Some(Finding {
            suspect,
            touch,
            obstacle,
            is_in_page,
            is_probable,
        }) = search.find()
        {
            let address = self.gpu.to_generic(
                wave.id(),
                touch.lane.unwrap_or_default(),
                touch.space,
                touch.address,
            );
            let access = BadAccess {
                page: page.filter(|_| is_in_page),
                operands: Some((
                    suspect.access.kind,
                    touch.size,
                    address.unwrap_or(touch.address),
                )),
                obstacle: obstacle.filter(|_| is_page_fault),
                is_probable,
                overwritten: false,
                is_private: touch.space == AddressSpace::PrivateLane,
                is_local: touch.space == AddressSpace::Local,
            };
            return stop(access, touch.lane, Some(suspect.address), exact);
        }
        let candidates = search
            .outstanding()
            .filter(|it| exact || it.is_lost() || !it.is_certain);
        let Some(culprit) = only(candidates) else {
            return stop(only_page, None, None, false);
        };
        let access = BadAccess {
            overwritten: culprit.is_lost(),
            ..only_page
        };
        let lane = exact.then(|| search.lane_by_upper_half(culprit)).flatten();
        stop(access, lane, Some(culprit.address), exact)
    }
}

/// The item of an iterator that has just one.
pub fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
