//! A verified past, and the search for places to stop in it, in either direction.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use wavestub_arch::AddressSpace;
use wavestub_arch::effect::Effect;
use wavestub_arch::instruction::MAX_BYTES;
use wavestub_arch::private_lane_offset;

use super::Error;
use super::ahead::run_to_moment;
use super::machine::{Hook, Machine, Moment, Pause};
use super::memory::Watched;
use super::rebuild::{Rebuilt, SLICE};
use super::timeline::Timeline;
use crate::gpu::{
    GpuState, Lane, Pages, Past, PastGlobal, PastWave, Watch, WatchScope, Wave, WaveId,
};

/// A scan that starts inside a stretch of whole-wave mode takes every lane for on. No stretch is
/// longer than this, so what a scan finds before then is left to the scan before it.
const LEAD_IN: u64 = 64;
/// The most bytes of private memory that one watchpoint covers.
const MOST_PRIVATE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Backward,
    Forward,
}

/// How far a wave is to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stride {
    /// Only to a breakpoint or a watchpoint.
    Far,
    Instruction,
    /// To the next instruction outside the range at which its lane is on.
    LaneOutside(Range<u64>),
}

/// What a search is for.
#[derive(Clone)]
pub struct Quest {
    pub direction: Direction,
    pub wave: WaveId,
    pub lane: Lane,
    pub stride: Stride,
    pub breakpoints: BTreeSet<u64>,
    pub watches: Vec<Watch>,
}

/// Where a search has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Stepped,
    /// With whether the quest's lane is on there.
    Breakpoint(bool),
    /// One of the quest's watchpoints, and who touched it.
    Watch(Watch, WaveId, Option<Lane>),
    /// The wave's first instruction, or the last of one that has ended.
    Edge,
    Present,
}

/// A search under way.
pub struct Search {
    quest: Quest,
    member: usize,
    /// The member's count of instructions at the start.
    executed: u64,
    /// Backward: all from this time on has been searched.
    searched: u64,
    /// Forward: how far it has come.
    ahead: Machine,
    /// The watchpoint that each of the world's watched ranges is for.
    owners: Vec<Watch>,
    /// Whether the instruction at each address that changes EXEC starts whole-wave mode.
    overrides: HashMap<u64, bool>,
}

/// What a scan has met: the time just before the instruction, and whose it is.
#[derive(Clone, Copy)]
struct Find {
    time: u64,
    member: usize,
    what: Found,
}

#[derive(Clone, Copy)]
enum Found {
    Place(Arrival),
    /// One of the watched ranges, and whether it was written.
    Touch(usize, bool),
}

pub struct History {
    timeline: Timeline,
    /// For each member: its position, its id, and whether it still exists.
    members: Vec<(u32, WaveId, bool)>,
    /// A real wave of the launch.
    own: WaveId,
    /// If this is the future of a launch that is held: the workgroup, and the id that names it.
    future_of: Option<([u32; 3], WaveId)>,
    end: u64,
    written: Rc<Pages>,
    /// The moment that is shown.
    now: Machine,
    /// Whether values may differ from the GPU's in their last bits.
    pub is_approximate: bool,
    /// Whether it has only one wave of a larger workgroup.
    pub is_partial: bool,
}

impl History {
    /// The history of a wave that has faulted ends just before its fault.
    pub fn new(gpu: &GpuState, mut rebuilt: Rebuilt) -> Result<Self, Error> {
        let (mut cut, is_approximate) = (None, rebuilt.slack().last_bits);
        for (member, (_, id)) in rebuilt.members.clone().into_iter().enumerate() {
            let stop = id.and_then(|id| gpu.wave(id).ok()?.stop());
            if let Some(event) = stop
                .filter(|it| it.is_fatal())
                .and_then(|it| rebuilt.cause_of(member, it.reason))
            {
                rebuilt.timeline.world.limits[member] = event.executed;
                cut = Some(event.time.min(cut.unwrap_or(u64::MAX)));
            }
        }
        let Rebuilt {
            mut timeline,
            mut end,
            members,
            ..
        } = rebuilt;
        let written = Rc::new(end.global.clone());
        if let Some(time) = cut {
            timeline.cut(time);
            end = timeline.before(time).clone();
            end.run_to(&mut timeline.world, gpu, u64::MAX)?;
        }
        let own = members
            .last()
            .and_then(|(_, id)| *id)
            .expect("the wave that was asked for is last");
        let (launch, seat) = gpu.launch_of(gpu.wave(own)?)?;
        Ok(Self {
            is_partial: members.len() < launch.waves_in(seat.group_size) as usize,
            members: Vec::from_iter(members.into_iter().map(|(position, id)| {
                (
                    position,
                    id.unwrap_or_else(|| gpu.unused_wave_id()),
                    id.is_some(),
                )
            })),
            own,
            future_of: None,
            end: end.time,
            now: end,
            timeline,
            written,
            is_approximate,
        })
    }

    /// A workgroup's future, shown at a moment as for [`run_to_moment`], and going on for so many
    /// instructions after that. Also gives the wave that the moment is of.
    pub fn ahead(
        gpu: &GpuState,
        held: &Wave,
        workgroup: [u32; 3],
        moment: (u32, u64, u64),
        more: u64,
    ) -> Result<(Self, WaveId), Error> {
        let (mut timeline, now) = run_to_moment(gpu, held, workgroup, moment)?;
        let mut end = now.clone();
        if let Err(error) = end.run_to(&mut timeline.world, gpu, now.time + more) {
            log::debug!("a history ends early: {error}");
        }
        let is_sibling = |it: &&Wave| {
            (it.queue(), it.dispatch(), it.workgroup())
                == (held.queue(), held.dispatch(), Some(workgroup))
        };
        let siblings = Vec::from_iter(gpu.waves().filter(is_sibling));
        let members = Vec::from_iter((0..now.members.len() as u32).map(|position| {
            let real = siblings.iter().find(|it| it.position() == Some(position));
            (
                position,
                real.map_or_else(|| gpu.unused_wave_id(), |it| it.id()),
                real.is_some(),
            )
        }));
        let wave = members[moment.0 as usize].1;
        let history = Self {
            future_of: Some((workgroup, siblings.first().map_or(wave, |it| it.group()))),
            own: held.id(),
            end: end.time.max(now.time + 1),
            written: Rc::default(),
            is_approximate: false,
            is_partial: false,
            timeline,
            members,
            now,
        };
        Ok((history, wave))
    }

    fn member(&self, wave: WaveId) -> Option<usize> {
        self.members.iter().position(|(_, id, _)| *id == wave)
    }

    /// Whether a real wave goes on from where a member's history ends.
    fn has_present(&self, member: usize) -> bool {
        self.members[member].2 && self.future_of.is_none()
    }

    pub fn has(&self, wave: WaveId) -> bool {
        self.member(wave).is_some()
    }

    pub fn time(&self) -> u64 {
        self.now.time
    }

    pub fn is_at_end(&self) -> bool {
        self.now.time == self.end
    }

    /// The wave that the history was made for.
    pub fn own_wave(&self) -> WaveId {
        self.own
    }

    /// The workgroup at the moment that is shown.
    pub fn past(&self) -> Past {
        let members = self
            .members
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.now.members[*index].has_ended);
        let waves = members.map(|(index, &(position, id, exists))| PastWave {
            id,
            position,
            sibling: if exists { id } else { self.own_wave() },
            elsewhere: self.future_of,
            state: self.now.version(index),
            twin: None,
            stop: None,
        });
        let recording = self.timeline.world.inputs.recording.clone();
        Past {
            waves: waves.collect(),
            global: PastGlobal {
                then: self.now.global.clone(),
                now: match self.future_of {
                    Some(_) => Rc::new(self.now.global.clone()),
                    None => Rc::clone(&self.written),
                },
                recording,
            },
        }
    }

    /// `gpu` must show the present, here and below.
    pub fn go_to(&mut self, gpu: &GpuState, time: u64) -> Result<(), Error> {
        self.now = self.timeline.at(gpu, time.min(self.end))?;
        Ok(())
    }

    /// Starts a search from the moment that is shown. The quest's wave must be a member.
    pub fn search(&mut self, quest: Quest) -> Search {
        let member = self.member(quest.wave).unwrap_or(self.members.len() - 1);
        let lanes = self.now.members[member].registers.size().lanes() as u32;
        let ranges = |watch: &Watch| -> Vec<Watched> {
            let whole = watch.address..watch.address.saturating_add(watch.length);
            match watch.scope {
                WatchScope::Global => vec![Watched::of(watch, AddressSpace::Global, 0, whole)],
                WatchScope::Local(wave) => Vec::from_iter(
                    self.member(wave)
                        .map(|_| Watched::of(watch, AddressSpace::Local, 0, whole)),
                ),
                WatchScope::Private(wave, lane) => {
                    let bytes = whole
                        .take(MOST_PRIVATE_BYTES as usize)
                        .map(|at| private_lane_offset(at as u32, lane.0.into(), lanes));
                    let bytes = Vec::from_iter(bytes);
                    let words = bytes
                        .chunk_by(|a, b| a + 1 == *b)
                        .map(|run| run[0]..run[0] + run.len() as u64);
                    words
                        .filter_map(|word| {
                            Some(Watched::of(
                                watch,
                                AddressSpace::PrivateWave,
                                self.member(wave)?,
                                word,
                            ))
                        })
                        .collect()
                }
            }
        };
        let all = quest
            .watches
            .iter()
            .flat_map(|watch| ranges(watch).into_iter().map(|it| (*watch, it)));
        let owners;
        (owners, self.timeline.world.inputs.watched) = all.unzip();
        Search {
            quest,
            member,
            executed: self.now.members[member].registers.executed,
            searched: self.now.time,
            ahead: self.now.clone(),
            owners,
            overrides: HashMap::default(),
        }
    }

    /// Does a slice of a search. When that ends, its moment is the one that is shown.
    pub fn pursue(
        &mut self,
        gpu: &GpuState,
        search: &mut Search,
    ) -> Result<Option<Arrival>, Error> {
        let found = match search.quest.direction {
            Direction::Backward if search.executed == 0 && search.owners.is_empty() => {
                return Ok(Some(Arrival::Edge));
            }
            Direction::Backward => {
                // A step is near, and a breakpoint may be anywhere.
                let reach = (self.now.time - search.searched).clamp(2 * LEAD_IN, SLICE);
                let aim = search.searched.saturating_sub(reach);
                let mut machine = self.timeline.before(aim).clone();
                if aim - machine.time > 2 * reach {
                    let nearer = self.timeline.approach(gpu, aim, SLICE)?;
                    self.timeline.keep(&nearer, Some(aim));
                    return Ok(None);
                }
                let trusted = if machine.time == 0 {
                    0
                } else {
                    machine.time + LEAD_IN
                };
                let found = self.scan(gpu, search, &mut machine, trusted..search.searched)?;
                search.searched = trusted;
                found
            }
            Direction::Forward => {
                let mut machine = search.ahead.clone();
                let times = machine.time..self.end.min(machine.time + SLICE);
                let found = self.scan(gpu, search, &mut machine, times.clone())?;
                if machine.time == times.start {
                    self.end = machine.time;
                }
                self.timeline.keep(&machine, Some(machine.time));
                search.ahead = machine;
                found
            }
        };
        match found {
            Some(find) => self.arrive(gpu, search, find).map(Some),
            None if search.quest.direction == Direction::Backward && search.searched == 0 => {
                self.go_to(gpu, 0).map(|()| Some(Arrival::Edge))
            }
            None if search.quest.direction == Direction::Forward
                && search.ahead.time == self.end =>
            {
                self.now = search.ahead.clone();
                let registers = &self.now.members[search.member].registers;
                let is_on = registers.exec() >> search.quest.lane.0 & 1 != 0;
                let place = search.place(registers.pc, is_on).filter(|_| {
                    registers.executed > search.executed && self.has_present(search.member)
                });
                Ok(Some(place.unwrap_or(Arrival::Present)))
            }
            None => Ok(None),
        }
    }

    /// Runs to the end of some times. Gives the last find among them, or going forward the first.
    fn scan(
        &mut self,
        gpu: &GpuState,
        search: &mut Search,
        machine: &mut Machine,
        times: Range<u64>,
    ) -> Result<Option<Find>, Error> {
        let is_forward = search.quest.direction == Direction::Forward;
        let (family, exists) = (
            gpu.wave(self.own_wave())?.family(),
            self.has_present(search.member),
        );
        let touched = Rc::clone(&self.timeline.world.inputs.touched);
        touched.take();
        let watches = !search.owners.is_empty();
        let ranges = Vec::from_iter((0..self.members.len()).map(|it| {
            if watches || it == search.member {
                0..u64::MAX
            } else {
                0..0
            }
        }));
        // The last instruction of any member; and of the quest's, its pc, its EXEC and its lanes.
        let (mut found, mut last, mut own) = (None, None, None::<(u64, u64, u64)>);
        let touch = |last: Option<(u64, usize)>| {
            let ((range, writes), (time, member)) = touched.take().zip(last)?;
            times.contains(&time).then_some(Find {
                time,
                member,
                what: Found::Touch(range, writes),
            })
        };
        let mut stops = |Moment {
                             time,
                             member,
                             registers,
                         }: Moment| {
            found = touch(last.replace((time, member))).or(found);
            if member == search.member && !(is_forward && found.is_some()) {
                let (pc, exec, width) = (
                    registers.pc,
                    registers.exec(),
                    registers.size().lanes() as u32,
                );
                let mut overrides = |at: u64| {
                    *search.overrides.entry(at).or_insert_with(|| {
                        let mut code = [0; MAX_BYTES];
                        gpu.read_global(at, &mut code).is_ok()
                            && Effect::of(family, width, &code)
                                .is_some_and(|it| it.overrides_exec())
                    })
                };
                let lanes = own
                    .filter(|(at, before, _)| *before == exec || overrides(*at))
                    .map_or(exec, |(.., lanes)| lanes);
                own = Some((pc, exec, lanes));
                let is_new = if is_forward {
                    registers.executed > search.executed
                } else {
                    registers.executed < search.executed
                };
                let place = (is_new && time >= times.start)
                    .then(|| search.place(pc, lanes >> search.quest.lane.0 & 1 != 0))
                    .flatten();
                let is_last = !exists
                    && is_forward
                    && search.quest.stride != Stride::Far
                    && gpu.is_end_at(family, pc);
                let place = place.or(is_last.then_some(Arrival::Edge));
                found = place
                    .map(|place| Find {
                        time,
                        member,
                        what: Found::Place(place),
                    })
                    .or(found);
            }
            is_forward && found.is_some()
        };
        let mut hook = Hook {
            ranges: &ranges,
            stops: &mut stops,
        };
        while matches!(
            machine.run(&mut self.timeline.world, gpu, times.end, &mut hook)?,
            Pause::Fault(_) | Pause::Arithmetic
        ) {}
        Ok(touch(last)
            .filter(|_| !(is_forward && found.is_some()))
            .or(found))
    }

    fn arrive(&mut self, gpu: &GpuState, search: &Search, find: Find) -> Result<Arrival, Error> {
        self.go_to(gpu, find.time)?;
        let (range, writes) = match find.what {
            Found::Place(arrival) => return Ok(arrival),
            Found::Touch(range, writes) => (range, writes),
        };
        let registers = &self.now.members[find.member].registers;
        let masks =
            Lane::each_of(registers.exec() & registers.size().all_lanes()).map(|lane| 1 << lane.0);
        let found = self.now.try_lanes(&mut self.timeline.world, gpu, masks)?;
        let lanes = Vec::from_iter(found.iter().flat_map(|(mask, _)| Lane::each_of(*mask)));
        let kept =
            Some(search.quest.lane).filter(|it| find.member == search.member && lanes.contains(it));
        // Of several writes to one place, the last lane's stays.
        let lane = kept.or(if writes { lanes.last() } else { lanes.first() }.copied());
        if search.quest.direction == Direction::Forward {
            self.go_to(gpu, find.time + 1)?;
        }
        Ok(Arrival::Watch(
            search.owners[range],
            self.members[find.member].1,
            lane,
        ))
    }
}

impl Search {
    /// Whether the quest's wave is to stop before an instruction.
    fn place(&self, pc: u64, lane_is_on: bool) -> Option<Arrival> {
        match &self.quest.stride {
            Stride::Instruction => Some(Arrival::Stepped),
            Stride::LaneOutside(range) if lane_is_on && !range.contains(&pc) => {
                Some(Arrival::Stepped)
            }
            _ => self
                .quest
                .breakpoints
                .contains(&pc)
                .then_some(Arrival::Breakpoint(lane_is_on)),
        }
    }

    /// How many instructions lie between its start and where it has come.
    pub fn distance(&self, history: &History) -> u64 {
        (history.now.time - self.searched).max(self.ahead.time - history.now.time)
    }
}
