//! Whether each lane's address is one that it may touch.

use std::ops::Range;

use multiversion::multiversion;
use wavestub_isa::{Access, lanes_of, mask_where};

use super::Part;
use crate::extents::Visit;
use crate::observer::Observer;
use crate::{Finding, Kind, Purpose, Space};

/// Those of some lanes whose addresses are in a range.
#[multiversion(targets("x86_64+avx2+fma+bmi1+bmi2+lzcnt+popcnt"))]
pub fn within(addresses: &[u64; 64], lanes: u64, range: Range<u64>) -> u64 {
    let size = range.end.saturating_sub(range.start);
    let is_inside = |lane: usize| addresses[lane].wrapping_sub(range.start) < size;
    if lanes & (lanes - 1) == 0 {
        return lanes * u64::from(is_inside(lanes.trailing_zeros() as usize % 64));
    }
    // Mostly all are, which is quicker to see.
    let signs =
        |it: &u64| it.wrapping_sub(range.start) | range.end.wrapping_sub(1).wrapping_sub(*it);
    if size > 0 && addresses.iter().map(signs).fold(0, |all, it| all | it) >> 63 == 0 {
        return lanes;
    }
    lanes & mask_where(is_inside)
}

/// The starts of the accesses of so many bytes that lie wholly in a range.
fn starts(range: &Range<u64>, bytes: usize) -> Range<u64> {
    range.start..range.end.saturating_sub(bytes as u64 - 1)
}

impl Observer<'_> {
    fn report(&mut self, kind: Kind, part: &Part, space: Space, lanes: u64) {
        let lane = lanes.trailing_zeros() as usize;
        let touch = part.touch(space, self.notes.reach.addresses[lane]);
        self.notes.found.add(Finding {
            count: lanes.count_ones().into(),
            ..Finding::new(kind, part.place(lane), Some(touch))
        });
    }

    /// Marks the words that a lane loads from beyond `end`. That counts only if they are used.
    fn mark_beyond(&mut self, kind: Kind, part: &Part, space: Space, lane: usize, end: u64) {
        let address = self.notes.reach.addresses[lane];
        let (touch, is_partial) = (Some(part.touch(space, address)), address < end);
        let mark = self
            .group
            .origins
            .add(kind, part.place(lane), touch, is_partial);
        let beyond = (0..part.words()).filter(|word| address + 4 * *word as u64 >= end);
        (self.notes.loaded).extend(beyond.map(|word| (part.result_word(word), lane, mark)));
    }

    fn without_misaligned(&mut self, part: &Part, space: Space, lanes: u64) -> u64 {
        let addresses = &self.notes.reach.addresses;
        let odd = lanes & mask_where(|lane| addresses[lane] & (part.flow.bytes as u64 - 1) != 0);
        if odd != 0 {
            self.report(Kind::MisalignedAtomic, part, space, odd);
        }
        lanes & !odd
    }

    /// Gives the lanes that are within LDS, and leaves their addresses as offsets.
    #[inline]
    pub(super) fn bound_lds(&mut self, part: &Part, mut lanes: u64) -> u64 {
        let task = self.pass.task;
        if part.flow.unit != wavestub_isa::footprint::Unit::Lds {
            (self.notes.reach.addresses.iter_mut()).for_each(|it| *it &= u64::from(u32::MAX));
        }
        let end = u64::from(task.lds_bytes);
        let inside = within(
            &self.notes.reach.addresses,
            lanes,
            starts(&(0..end), part.flow.bytes),
        );
        match (lanes & !inside, part.flow.access) {
            (0, _) => {}
            // Tuned kernels fetch ahead past the end, where the hardware gives zeros.
            (beyond, Access::Read) => lanes_of(beyond)
                .for_each(|lane| self.mark_beyond(Kind::LdsOverrun, part, Space::Lds, lane, end)),
            (beyond, _) => self.report(Kind::LdsOverrun, part, Space::Lds, beyond),
        }
        lanes = inside;
        if part.flow.access == Access::Atomic {
            lanes = self.without_misaligned(part, Space::Lds, lanes);
        }
        let mut rest = if task.lds_variables.is_empty() {
            0
        } else {
            lanes
        };
        while rest != 0 {
            let (all, address) = (
                &task.lds_variables,
                self.notes.reach.addresses[rest.trailing_zeros() as usize],
            );
            let next = all.partition_point(|it| it.end <= address);
            let own = all.get(next).filter(|it| it.contains(&address)).cloned();
            let gap = || {
                all[..next].last().map_or(0, |it| it.end)..all.get(next).map_or(end, |it| it.start)
            };
            rest &= !self.visit(
                part,
                Space::Lds,
                rest,
                own.is_none(),
                own.unwrap_or_else(gap),
            );
        }
        lanes
    }

    /// Notes the lanes that start in a variable or a gap, among them the first, and gives those.
    fn visit(
        &mut self,
        part: &Part,
        space: Space,
        lanes: u64,
        is_gap: bool,
        variable: Range<u64>,
    ) -> u64 {
        let (addresses, first) = (&self.notes.reach.addresses, lanes.trailing_zeros() as usize);
        let lanes = within(addresses, lanes, variable.clone()) | 1 << first;
        let (least, greatest) = lanes_of(lanes).fold((u64::MAX, 0), |(least, greatest), lane| {
            (addresses[lane].min(least), addresses[lane].max(greatest))
        });
        let visit = Visit {
            extent: least
                ..variable
                    .end
                    .min(greatest + part.flow.bytes as u64)
                    .max(least),
            variable,
            is_gap,
            place: part.place(first),
            touch: part.touch(space, addresses[first]),
        };
        // The two parts of one instruction may be of different variables.
        let site = self.own.calls.site(self.place.pc + part.index as u64);
        self.group.extents.note(site, visit);
        lanes
    }

    /// Gives the lanes that rightly touch the program's memory, and those that touch the runtime's.
    #[inline]
    pub(super) fn bound_global(&mut self, part: &Part, mut rest: u64) -> (u64, u64) {
        if part.flow.access == Access::Atomic {
            rest = self.without_misaligned(part, Space::Global, rest);
        }
        let (mut programs, mut runtimes, bytes) = (0, 0, part.flow.bytes);
        while rest != 0 {
            let first = rest.trailing_zeros() as usize;
            let addresses = &self.notes.reach.addresses;
            let region = self.notes.cache.region(&self.pass.global, addresses[first]);
            let whole = within(addresses, rest, starts(&region.range, bytes));
            let lanes = if whole >> first & 1 != 0 {
                whole
            } else {
                1 << first
            };
            let is_read = part.flow.access == Access::Read;
            match region.purpose {
                Purpose::Runtime => runtimes |= lanes,
                Purpose::Forbidden(kind) => self.report(kind, part, Space::Global, lanes),
                Purpose::Constants if !is_read => {
                    self.report(Kind::VariableOverrun, part, Space::Global, lanes)
                }
                Purpose::Constants => {
                    self.visit(part, Space::Global, lanes, true, region.range);
                }
                purpose
                    if lanes != whole && self.spills(part, first, purpose, region.range.end) => {}
                Purpose::Variable => {
                    programs |= self.visit(part, Space::Global, lanes, false, region.range)
                }
                Purpose::Program => programs |= lanes,
            }
            rest &= !lanes;
        }
        (programs, runtimes)
    }

    /// For an access that starts in a region and ends past it. Returns whether that is wrong.
    #[cold]
    fn spills(&mut self, part: &Part, lane: usize, purpose: Purpose, end: u64) -> bool {
        let kind = match (
            purpose,
            self.notes.cache.region(&self.pass.global, end).purpose,
        ) {
            (Purpose::Program, Purpose::Program | Purpose::Runtime) => return false,
            (Purpose::Program, _) => Kind::OutOfBounds,
            _ => Kind::VariableOverrun,
        };
        // A compiler widens a scalar load at will, and an aligned vector load by its last word.
        let (address, bytes) = (self.notes.reach.addresses[lane], part.flow.bytes as u64);
        let is_widened = bytes == 16 && address.is_multiple_of(bytes) && address + bytes - end <= 4;
        if part.flow.access == Access::Read && (part.is_scalar() || is_widened) {
            self.mark_beyond(kind, part, Space::Global, lane, end);
        } else {
            self.report(kind, part, Space::Global, 1 << lane);
        }
        true
    }
}
