//! Checks a memory instruction: where it goes, and what that does to the shadow of each word.

mod bounds;
mod runs;
mod words;

use wavestub_arch::wait::Counter;
use wavestub_isa::footprint::{Decoded, MemoryFlow, Reg, Unit, Update};
use wavestub_isa::{Access, Wave, lanes_of};

use self::runs::Layout;
use self::words::Sweep;
use crate::memory::Page;
use crate::observer::Observer;
use crate::polls::{Flag, Poll};
use crate::races::{Manner, Record};
use crate::taint::{Mark, looks_not_finite};
use crate::{Finding, Kind, PAGE_BYTES, Place, Purpose, Space, Touch};

/// One part of a memory instruction.
struct Part<'a> {
    wave: &'a Wave,
    flow: &'a MemoryFlow,
    index: usize,
    place: Place,
}

impl Part<'_> {
    fn words(&self) -> usize {
        self.flow.bytes.div_ceil(4)
    }

    fn is_scalar(&self) -> bool {
        self.flow.unit == Unit::Scalar
    }

    fn place(&self, lane: usize) -> Place {
        match self.is_scalar() {
            true => self.place,
            false => self.place.in_lane(lane),
        }
    }

    fn touch(&self, space: Space, address: u64) -> Touch {
        Touch {
            access: self.flow.access,
            space,
            address,
            bytes: self.flow.bytes as u32,
        }
    }

    /// If it is of the usual kind: a plain access of whole words, by lanes.
    #[inline]
    fn layout(&self, addresses: &[u64; 64], lanes: u64, record: &Record) -> Option<Layout> {
        (record.manner == Manner::Plain && self.flow.bytes >= 4 && !self.is_scalar())
            .then(|| Layout::of(addresses, lanes, self.words()))
    }

    /// The register that holds a word of what is stored.
    fn data(&self, word: usize) -> Reg {
        self.flow.data[self.index].plus(word)
    }

    /// A word of what a lane stores, from its lowest byte on.
    #[inline]
    fn stored(&self, word: usize, lane: usize) -> u32 {
        match self.is_scalar() {
            true => self.wave.word_of(self.data(word)),
            false => {
                self.wave.lanes_of(self.data(word))[lane] >> (16 * u32::from(self.flow.is_upper))
            }
        }
    }

    /// Which of the instruction's result words one of this part's is.
    fn result_word(&self, word: usize) -> usize {
        self.index * self.words() + word
    }
}

impl Observer<'_> {
    #[inline(never)]
    pub fn access(&mut self, wave: &Wave, instruction: Decoded, flow: &MemoryFlow, lds: &[u8]) {
        let (footprint, active) = (instruction.footprint(), wave.active());
        let is_marked = !self.own.taint.is_clean() && self.own.taint.has_any(&footprint.reads);
        let follows_private = is_marked || !self.own.taint.private.is_empty();
        let wild = if is_marked {
            self.blame_addresses(flow, active)
        } else {
            0
        };
        let (mut has_global, mut has_lds) = (false, false);
        for index in 0..flow.parts {
            let part = &Part {
                wave,
                flow,
                index,
                place: self.place,
            };
            instruction.reach(wave, index, follows_private, &mut self.notes.reach);
            let reach = &self.notes.reach;
            let [global, local, private] =
                [reach.global, reach.lds, reach.private].map(|it| it & !wild);
            (has_global, has_lds) = (has_global || global != 0, has_lds || local != 0);
            if private != 0 {
                self.access_private(part, private, follows_private);
            }
            if local != 0 {
                self.access_lds(part, local, lds, is_marked);
            }
            if global != 0 {
                self.access_global(part, global, is_marked);
            }
        }
        self.count(wave, instruction, flow, [has_global, has_lds]);
        if !self.own.taint.is_clean() {
            self.own.taint.clear(&footprint.writes, active);
        }
        for (word, lane, mark) in self.notes.loaded.drain(..) {
            if let Some(first) = flow
                .result
                .filter(|_| !flow.is_upper || mark.is_not_finite())
            {
                self.own.taint.set((first.plus(word), lane), mark);
            }
        }
    }

    /// Gives the lanes whose addresses are made of undefined values.
    #[cold]
    fn blame_addresses(&mut self, flow: &MemoryFlow, active: u64) -> u64 {
        let (mut wild, is_scalar) = (0, flow.unit == Unit::Scalar);
        for lane in lanes_of(if is_scalar { 1 } else { active }) {
            let marks = flow
                .address
                .iter()
                .map(|it| self.own.taint.get(*it, lane).undefined());
            let mark = marks.fold(Mark::GOOD, Mark::or);
            if mark.is_bad() {
                self.blame(
                    mark,
                    if is_scalar {
                        self.place
                    } else {
                        self.place.in_lane(lane)
                    },
                );
                wild |= 1 << lane;
            }
        }
        wild
    }

    /// Tells the wave's counters of the instruction.
    #[inline]
    fn count(
        &mut self,
        wave: &Wave,
        instruction: Decoded,
        flow: &MemoryFlow,
        [has_global, has_lds]: [bool; 2],
    ) {
        let gives = flow.result.is_some() || flow.into_lds.is_some();
        let vector = match gives || self.pass.task.generation == 9 {
            true => Counter::Load,
            false => Counter::Store,
        };
        let (waits, active) = (&mut self.own.waits, wave.active());
        let counter = match flow.unit {
            Unit::Scalar => Counter::Scalar,
            Unit::Lds => Counter::Lds,
            Unit::Vector => vector,
            Unit::Flat => {
                let [own, other] = if has_lds {
                    [Counter::Lds, vector]
                } else {
                    [vector, Counter::Lds]
                };
                waits.issue(other);
                own
            }
        };
        waits.issue(counter);
        if flow.into_lds.is_some() {
            let start = lds_destination(wave, flow);
            let lanes = u64::from(active.trailing_zeros())..u64::from(64 - active.leading_zeros());
            let bytes = start + 4 * lanes.start..start + 4 * lanes.end;
            waits.expect(counter, &[], bytes.clone(), active, self.place);
            self.group.lds_loads.push((bytes, self.place));
            self.fill_lds(wave, flow);
        } else if gives && !flow.is_half {
            waits.expect(
                counter,
                &instruction.footprint().writes,
                0..0,
                active,
                self.place,
            );
        } else if has_global && flow.access == Access::Write && flow.unit != Unit::Scalar {
            waits.expect_store(counter, self.place.executed as u32 + 1);
        }
    }

    /// The second half of a load into LDS. Its values are not known yet, and are not followed.
    #[cold]
    fn fill_lds(&mut self, wave: &Wave, load: &MemoryFlow) {
        let flow = MemoryFlow {
            access: Access::Write,
            address: Vec::new(),
            ..*load
        };
        let start = lds_destination(wave, load);
        self.notes.reach.addresses = std::array::from_fn(|lane| start + 4 * lane as u64);
        let part = &Part {
            wave,
            flow: &flow,
            index: 0,
            place: self.place,
        };
        self.access_lds(part, wave.active(), &[], false);
    }

    fn access_private(&mut self, part: &Part, lanes: u64, follows: bool) {
        let (task, row) = (self.pass.task, 4 * part.wave.size().lanes() as u64);
        for lane in lanes_of(lanes) {
            let address = self.notes.reach.addresses[lane];
            let within = address.wrapping_sub(task.scratch.unwrap_or(0));
            let offset = within / row * 4 + within % 4;
            if offset + part.flow.bytes as u64 > u64::from(task.private_bytes).next_multiple_of(4) {
                let touch = part.touch(Space::Private, offset as u32 as u64);
                self.notes.found.add(Finding::new(
                    Kind::StackOverrun,
                    part.place(lane),
                    Some(touch),
                ));
                self.has_failed = true;
                return;
            }
            for word in (0..part.words()).filter(|_| follows) {
                let (taint, key) = (&mut self.own.taint, (address & !3) + row * word as u64);
                let old = taint.private.get(&key).copied().unwrap_or_default();
                if part.flow.access == Access::Read {
                    self.notes
                        .loaded
                        .extend(old.is_bad().then_some((word, lane, old)));
                    continue;
                }
                match overwritten(old, taint.get(part.data(word), lane), part.flow.bytes >= 4) {
                    Mark::GOOD => taint.private.remove(&key),
                    mark => taint.private.insert(key, mark),
                };
            }
        }
    }

    #[inline]
    fn access_lds(&mut self, part: &Part, lanes: u64, lds: &[u8], is_marked: bool) {
        let lanes = self.bound_lds(part, lanes);
        if part.flow.access != Access::Write {
            self.own
                .arrival
                .note_lds_read(self.place, lanes, &mut self.notes.found);
            if !self.group.lds_loads.is_empty() {
                self.await_lds_loads(part, lanes);
            }
        }
        let record = &self.begin(part, Space::Lds, lanes, false);
        let (group, notes) = (&mut *self.group, &mut *self.notes);
        Sweep {
            pass: self.pass,
            part,
            record,
            space: Space::Lds,
            start: 0,
            bytes: lds,
            shadow: &mut group.lds,
            order: &mut group.order,
            origins: &mut group.origins,
            found: &mut notes.found,
            loaded: &mut notes.loaded,
        }
        .run(
            &notes.reach.addresses,
            lanes,
            part.layout(&notes.reach.addresses, lanes, record),
        );
        if is_marked || !group.lds_marks.is_empty() {
            self.follow_lds(part, lanes);
        }
    }

    #[cold]
    fn await_lds_loads(&mut self, part: &Part, lanes: u64) {
        let wave = self.place.wave;
        let others = self
            .group
            .lds_loads
            .iter()
            .filter(|(_, load)| load.wave != wave);
        for (bytes, load) in others
            .map(|(bytes, load)| (bytes, *load))
            .chain(self.own.waits.lds_loads())
        {
            let address = |lane: usize| self.notes.reach.addresses[lane];
            if let Some(lane) = lanes_of(lanes).find(|lane| bytes.contains(&address(*lane))) {
                let touch = Some(part.touch(Space::Lds, address(lane)));
                self.notes
                    .found
                    .add(Finding::new(Kind::MissingWait, part.place(lane), touch).with(load));
            }
        }
    }

    /// Moves marks between registers and LDS.
    #[inline(never)]
    fn follow_lds(&mut self, part: &Part, lanes: u64) {
        let marks = &mut self.group.lds_marks;
        marks.resize((self.pass.task.lds_bytes as usize).div_ceil(4), Mark::GOOD);
        for (lane, word) in
            lanes_of(lanes).flat_map(|lane| (0..part.words()).map(move |it| (lane, it)))
        {
            let Some(old) = marks.get_mut(self.notes.reach.addresses[lane] as usize / 4 + word)
            else {
                continue;
            };
            if part.flow.access != Access::Write && old.is_bad() {
                self.notes.loaded.push((part.result_word(word), lane, *old));
            }
            let new = match part.flow.into_lds {
                Some(_) => Mark::GOOD,
                None => self.own.taint.get(part.data(word), lane),
            };
            *old = match (part.flow.access, part.flow.update) {
                (Access::Write, _) | (_, Some(Update::Swap)) => {
                    overwritten(*old, new, part.flow.bytes >= 4)
                }
                (Access::Atomic, _) => old.or(new).computed(),
                _ => *old,
            };
        }
    }

    #[inline]
    fn access_global(&mut self, part: &Part, lanes: u64, is_marked: bool) {
        if is_marked && part.flow.access != Access::Read {
            self.blame_stored(part, lanes);
        }
        let (mut lanes, runtimes) = self.bound_global(part, lanes);
        if runtimes != 0 {
            self.note_poll(part, Space::Global, runtimes, true);
        }
        if lanes == 0 {
            return;
        }
        let record = &self.begin(part, Space::Global, lanes, true);
        let (group, notes) = (&mut *self.group, &mut *self.notes);
        let addresses = &notes.reach.addresses;
        let (last, layout) = (
            part.flow.bytes as u64 - 1,
            part.layout(addresses, lanes, record),
        );
        while lanes != 0 {
            let first = addresses[lanes.trailing_zeros() as usize];
            let start = first / PAGE_BYTES * PAGE_BYTES;
            let together = bounds::within(addresses, lanes, start..start + PAGE_BYTES - last);
            // A lane that crosses into the next page goes by itself.
            let (pages, together) = match together & lanes & lanes.wrapping_neg() {
                0 => (2, lanes & lanes.wrapping_neg()),
                _ => (1, together),
            };
            for start in (0..pages).map(|next| start + next * PAGE_BYTES) {
                let Some(page) = notes.cache.page(&self.pass.global, start) else {
                    continue;
                };
                let Page { bytes, shadow } = &mut *page.lock();
                Sweep {
                    pass: self.pass,
                    part,
                    record,
                    space: Space::Global,
                    start,
                    bytes,
                    shadow,
                    order: &mut group.order,
                    origins: &mut group.origins,
                    found: &mut notes.found,
                    loaded: &mut notes.loaded,
                }
                .run(addresses, together, layout.filter(|_| pages == 1));
            }
            lanes &= !together;
        }
    }

    #[cold]
    fn blame_stored(&mut self, part: &Part, lanes: u64) {
        for lane in lanes_of(lanes) {
            let counts = |word: usize| {
                let mark = self.own.taint.get(part.data(word), lane);
                let is_used = match mark.is_not_finite() {
                    true => looks_not_finite(part.stored(word, lane)),
                    false => {
                        mark.is_bad()
                            && (!mark.may_be_padding() || part.flow.access == Access::Atomic)
                    }
                };
                is_used.then_some(mark)
            };
            if let Some(mark) = (0..part.words()).find_map(counts) {
                self.blame(mark, part.place(lane));
            }
        }
    }

    /// The record of an access to the program's memory. An atomic one releases first.
    #[inline]
    fn begin(&mut self, part: &Part, space: Space, lanes: u64, is_global: bool) -> Record {
        let (flow, wave, pc) = (part.flow, self.place.wave as usize, self.place.pc);
        let is_flag = || {
            let address = self.notes.reach.addresses[lanes.trailing_zeros() as usize % 64];
            self.pass
                .polls
                .contains(&Flag::Site(self.own.calls.site(pc)))
                || (is_global && self.pass.polls.contains(&Flag::Global(address)))
        };
        let manner = match flow.update {
            Some(Update::Sum) => Manner::Sum,
            Some(Update::Other) => Manner::Fold,
            Some(Update::Swap | Update::CompareAndSwap) => Manner::Swap,
            None if flow.is_coherent && is_global => Manner::Signal,
            None if !self.pass.polls.is_empty() && is_flag() => Manner::Signal,
            None => Manner::Plain,
        };
        let stamp = self.place.executed as u32 + 1;
        if manner != Manner::Plain {
            if flow.access != Access::Read {
                let flushed = is_global.then(|| self.own.waits.flushed(stamp));
                self.group
                    .order
                    .release(&self.pass.releases, wave, stamp, flushed);
            }
            self.wants_after = is_global && flow.result.is_some();
        }
        self.note_poll(part, space, lanes, false);
        Record {
            actor: self.group.order.actor(wave),
            stamp,
            offset: pc.wrapping_sub(self.pass.task.entry) as i32,
            lane: Record::NO_LANE,
            bytes: 0xf,
            manner,
        }
    }

    /// Another thread can have written a word between its shadow's update and its read.
    pub fn acquire_again(&mut self) {
        let (notes, global) = (&mut *self.notes, &self.pass.global);
        for lane in lanes_of(notes.reach.global).filter(|_| self.pass.task.threads > 1) {
            let address = notes.reach.addresses[lane];
            if notes.cache.region(global, address).purpose != Purpose::Runtime
                && let Some(page) = notes.cache.page(global, address / PAGE_BYTES * PAGE_BYTES)
                && let Some(write) = page
                    .lock()
                    .shadow
                    .writes
                    .get((address % PAGE_BYTES / 4) as usize)
            {
                self.group
                    .order
                    .acquire(&self.pass.releases, &write, self.place.wave as usize);
            }
        }
    }

    #[inline]
    fn note_poll(&mut self, part: &Part, space: Space, lanes: u64, is_runtimes: bool) {
        let Some(probe) = self
            .probe
            .as_mut()
            .filter(|it| !it.is_working && lanes != 0)
        else {
            return;
        };
        let (flow, lane) = (part.flow, lanes.trailing_zeros() as usize);
        if flow.access != Access::Write && part.index == 0 {
            probe.note(Poll {
                place: part.place(lane),
                touch: part.touch(space, self.notes.reach.addresses[lane]),
                site: self.own.calls.site(self.place.pc),
                is_coherent: flow.is_coherent || flow.update.is_some() || space == Space::Lds,
                is_swap: matches!(flow.update, Some(Update::Swap | Update::CompareAndSwap)),
                is_runtimes,
                repeats: 1,
            });
        }
    }
}

/// Where lane 0's word of a load into LDS goes.
fn lds_destination(wave: &Wave, flow: &MemoryFlow) -> u64 {
    (wave.m0() & 0xffff)
        .wrapping_add_signed(flow.into_lds.unwrap_or(0))
        .into()
}

/// The mark of a word of memory after a store to all of it, or to a part.
fn overwritten(old: Mark, new: Mark, is_whole: bool) -> Mark {
    match [new, old].into_iter().find(|it| it.is_not_finite()) {
        _ if is_whole => new,
        not_finite => not_finite.unwrap_or_default(),
    }
}
