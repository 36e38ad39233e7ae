//! What each address of a process is for, when a launch starts.

use std::ops::Range;

use rangemap::RangeMap;
use wavestub_check::{Purpose, Region};
use wavestub_log::REDZONE_BYTES;

use super::unwritten::Unwritten;
use super::{Kind, Subject};
use crate::gpu::{GpuState, Obstacle};
use crate::host::HostState;
use crate::host::tracking::{Allocation, Log, Submission};
use crate::linux::PAGE_BYTES;
use crate::symbols::{Catalog, ElfAddress, Loaded};

/// Each has its place among the allocations.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    Live(usize),
    Freed(usize),
    Internal(usize),
    /// The bytes just past a live one.
    Redzone(usize),
}

/// What the recorder knows of a process's memory.
#[derive(Default)]
pub struct Allocations {
    /// The address of the recorder's log.
    log: Option<u64>,
    /// Oldest first.
    all: Vec<Allocation>,
    holders: RangeMap<u64, Holder>,
    /// The log's clock and the launch, for which those two were made.
    made_for: Option<(u64, u64, bool)>,
    writes_seen: u64,
    pub(crate) unwritten: Unwritten,
    /// Whether all is known that a GPU may touch.
    is_whole: bool,
}

impl Allocations {
    /// Catches up with the recorder, for the launch in this ring with this number. Fails with
    /// what cannot be checked, and why.
    pub fn update(&mut self, host: &dyn HostState, ring: u64, packet: u64) -> Result<(), String> {
        let log = match self.log {
            Some(address) => Log::at(host, address),
            None => Log::find(host, &host.mappings().unwrap_or_default()).map_err(|why| {
                format!("the bounds of allocations and unwritten global memory are not checked, because {why}")
            })?,
        };
        let state = log.state();
        let (launched, is_graph) = match log.submission(ring, packet) {
            Some(Submission { clock, graph, .. }) => (clock, graph.is_some()),
            None => (0, false),
        };
        let made_for = self.made_for.replace((state.clock, launched, is_graph));
        if made_for.is_none_or(|(clock, ..)| clock != state.clock) {
            self.all = log.allocations();
        }
        if made_for != self.made_for {
            // A graph is launched after the frees that were captured in it.
            self.paint(|free| free.clock > launched || (is_graph && free.call == "hipFreeAsync"));
        }
        self.unwritten
            .update(&self.all, &log.writes(self.writes_seen..state.writes));
        (self.log, self.writes_seen) = (Some(log.address()), state.writes);
        self.is_whole = state.is_for_check && state.lost == 0;
        if state.lost > 0 {
            self.holders.clear();
            self.unwritten.forget_all();
            Err("allocations are no longer checked, because the recorder's table is full".into())
        } else if !state.sees_writes {
            self.unwritten.forget_all();
            Err("unwritten global memory is not checked, because HIP's copies are not seen".into())
        } else {
            Ok(())
        }
    }

    fn paint(&mut self, is_later: impl Fn(&crate::host::tracking::Deed) -> bool) {
        let is_live = |it: &Allocation| it.freed.as_ref().is_none_or(&is_later);
        let all = self.all.iter().enumerate().filter(|(_, it)| it.size > 0);
        let programs = all.clone().filter(|(_, it)| !it.is_internal && is_live(it));
        self.holders.clear();
        for (index, allocation) in all {
            match (allocation.is_internal, is_live(allocation)) {
                (true, true) => self
                    .holders
                    .insert(allocation.range(), Holder::Internal(index)),
                (true, false) => {}
                (false, _) => self
                    .holders
                    .insert(allocation.range(), Holder::Freed(index)),
            }
        }
        for (index, allocation) in programs.clone().filter(|(_, it)| !it.is_mapping()) {
            let end = allocation.range().end;
            let next = self.holders.get_key_value(&end);
            if !next
                .is_some_and(|(range, it)| range.start == end && matches!(it, Holder::Internal(_)))
                && end < u64::MAX - REDZONE_BYTES
            {
                let limit = (end + REDZONE_BYTES).min((end + 1).next_multiple_of(PAGE_BYTES));
                self.holders.insert(end..limit, Holder::Redzone(index));
            }
        }
        for (index, allocation) in programs {
            self.holders.insert(allocation.range(), Holder::Live(index));
        }
    }

    /// The program's live allocation that holds an address, or ends there.
    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        match self.holders.get(&address)? {
            Holder::Live(index) | Holder::Redzone(index) => Some(self.all[*index].range()),
            Holder::Freed(_) | Holder::Internal(_) => None,
        }
    }

    pub(super) fn region(
        &self,
        gpu: &GpuState,
        catalog: &Catalog,
        subject: &Subject,
        address: u64,
    ) -> Region {
        let start = address / PAGE_BYTES * PAGE_BYTES;
        let page = start..start.saturating_add(PAGE_BYTES);
        if let Some(loaded) = catalog.overlapping(page.clone()).next() {
            return in_code_object(loaded, address);
        }
        let region = |range: &Range<u64>, purpose| Region {
            range: range.clone(),
            purpose,
        };
        if let Some(own) = subject.structures.iter().find(|it| it.contains(&address)) {
            return region(own, Purpose::Runtime);
        }
        let (range, kind) = match self.holders.get_key_value(&address) {
            Some((range, Holder::Live(_))) => return region(range, Purpose::Program),
            Some((range, Holder::Internal(_))) => return region(range, Purpose::Runtime),
            Some((range, Holder::Redzone(_))) => {
                return region(range, Purpose::Forbidden(Kind::OutOfBounds));
            }
            Some((range, Holder::Freed(_))) => (range.clone(), Kind::UseAfterFree),
            None => {
                let gap = self.holders.gaps(&page).find(|it| it.contains(&address));
                (gap.unwrap_or(page), Kind::OutOfBounds)
            }
        };
        // The runtime has memory that the recorder does not see, and may have put it at a freed address.
        let (mappings, wave) = (&subject.mappings, gpu.wave(subject.wave).ok());
        let mapping = mappings.range_at(gpu, address).unwrap_or_default();
        let is_passed =
            kind == Kind::UseAfterFree && subject.pointers.iter().any(|it| range.contains(it));
        let is_device_memory = |(_, holder): (_, &Holder)| matches!(holder, Holder::Live(index) if self.all[*index].is_device_memory());
        let purpose = match wave.and_then(|wave| mappings.obstacle_for(gpu, wave, address, false)) {
            Some(Obstacle::HostMemory) if self.is_whole => Purpose::Forbidden(Kind::HostPointer),
            None if is_passed && mappings.is_hosts(gpu, address) => Purpose::Program,
            _ if is_passed => Purpose::Forbidden(kind),
            Some(Obstacle::Unmapped) => Purpose::Forbidden(kind),
            Some(Obstacle::Reserved) if self.is_whole => Purpose::Forbidden(kind),
            None if self.is_whole
                && !mapping.is_empty()
                && self.holders.overlapping(&mapping).any(is_device_memory) =>
            {
                Purpose::Forbidden(kind)
            }
            _ if self.log.is_some() && !mappings.is_hosts(gpu, address) => Purpose::Runtime,
            _ if self.holders.is_empty() && !mapping.is_empty() => {
                return region(&mapping, Purpose::Program);
            }
            _ => Purpose::Program,
        };
        region(&range, purpose)
    }
}

/// For an address in one of a code object's pages.
fn in_code_object(loaded: &Loaded, address: u64) -> Region {
    let (object, own) = (&loaded.object, loaded.bias.unload(address));
    let load =
        |range: &Range<ElfAddress>| loaded.bias.load(range.start)..loaded.bias.load(range.end);
    let variables = object.variables();
    let (before, after) = variables.split_at(variables.partition_point(|it| it.range.start <= own));
    let last = before
        .iter()
        .rfind(|it| !it.range.is_empty())
        .map(|it| &it.range);
    let section = object.sections().iter().find(|it| it.range.contains(&own));
    let (range, purpose) = match (last, section) {
        (Some(variable), _) if variable.contains(&own) => (load(variable), Purpose::Variable),
        (_, Some(section)) => {
            let start = last.map_or(section.range.start, |it| it.end.max(section.range.start));
            let end = after.first().map_or(section.range.end, |it| {
                it.range.start.min(section.range.end)
            });
            // With no symbol table, a static variable has no name either.
            let purpose = if object.has_section(".symtab") {
                Purpose::Constants
            } else {
                Purpose::Program
            };
            (load(&(start..end)), purpose)
        }
        (_, None) => (
            address..address.saturating_add(1),
            Purpose::Forbidden(Kind::VariableOverrun),
        ),
    };
    Region { range, purpose }
}
