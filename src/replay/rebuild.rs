//! Rebuilding a workgroup's past: running it from its launch until each wave is as the real one is.
//!
//! A plain run comes first. If that does not agree exactly, a *twin* runs beside a second one, with
//! other values for all that a replay cannot know. What differs between the two is excused.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use wavestub_arch::AddressSpace;
use wavestub_isa::hwreg::mode;
use wavestub_isa::{Fault, Seat};

use super::Error;
use super::compare::{self, Slack, Target};
use super::machine::{Hook, Machine, Moment, Pause, World};
use super::memory::{Inputs, Refusal, Watched};
use super::timeline::Timeline;
use crate::gpu::{self, GpuState, Mappings, Mask, Recording, StopReason, Wave, WaveId};
use crate::linux::PAGE_BYTES;

/// The most instructions between two looks at the clock or the client.
pub(super) const SLICE: u64 = 1 << 19;
/// The most instructions of one replay.
const MOST_INSTRUCTIONS: u64 = 1 << 32;
/// A wave that has faulted stops within so many instructions.
const MOST_LATENESS: u64 = 4096;
/// How many of a wave's last events are kept.
const MOST_EVENTS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Every value of the workgroup's past.
    History,
    /// The cause of one wave's stop. Values that come from lost inputs may be unknown.
    Cause,
}

/// An instruction that can have stopped a wave.
#[derive(Clone, Copy)]
pub(super) struct Event {
    /// These two are from just before it.
    pub time: u64,
    pub executed: u64,
    pub fault: Option<Fault>,
}

/// One way to try.
#[derive(Clone, Copy)]
struct Way {
    /// Whether the wave runs without the rest of its workgroup.
    is_alone: bool,
    /// Whether host memory counts as out of the GPU's reach. It may have been registered.
    doubts: bool,
}

/// A replay in which every real wave that counts has been reached.
pub struct Rebuilt {
    pub(super) timeline: Timeline,
    pub(super) twin: Option<Timeline>,
    pub(super) end: Machine,
    /// For each member: its position in the workgroup, and the real wave, unless that has ended.
    /// The wave that was asked for is the last.
    pub(super) members: Vec<(u32, Option<WaveId>)>,
    pub(super) events: Vec<VecDeque<Event>>,
}

impl Rebuilt {
    pub(super) fn slack(&self) -> Slack {
        slack(&self.end, self.twin.as_ref())
    }
}

fn slack(machine: &Machine, twin: Option<&Timeline>) -> Slack {
    let scrambled = twin.and_then(|it| it.world.inputs.scrambled.as_ref());
    Slack {
        last_bits: machine
            .members
            .iter()
            .any(|it| it.registers.liberties.last_bit),
        lost_inputs: scrambled.is_some_and(|it| !it.is_empty()),
    }
}

/// A replay under way. Its `end` is as far as it has come.
struct Attempt {
    so_far: Rebuilt,
    twin_end: Option<Machine>,
    targets: Vec<Option<Target>>,
    ranges: Vec<Range<u64>>,
    /// For each member, one more than its count of instructions when it was last compared.
    compared: Vec<u64>,
    difference: Option<String>,
}

/// The work of rebuilding, which is done a slice at a time.
pub struct Rebuild {
    wave: WaveId,
    goal: Goal,
    recording: Option<Rc<Recording>>,
    /// The first is being tried.
    ways: VecDeque<Way>,
    attempt: Option<Attempt>,
    first_error: Option<Error>,
    /// How many instructions all attempts have run.
    pub effort: u64,
}

impl Rebuild {
    pub fn new(wave: &Wave, goal: Goal, recording: Option<Rc<Recording>>) -> Self {
        let has_faulted = wave.stop().and_then(gpu::Stop::bad_access).is_some();
        // Waves that share no LDS seldom depend on each other.
        let company: &[bool] = match (wave.lds_size(), goal) {
            (0, Goal::Cause) => &[true, false],
            (0, Goal::History) => &[false, true],
            _ => &[false],
        };
        let doubts = [has_faulted, false]
            .into_iter()
            .take(1 + usize::from(has_faulted));
        let ways = doubts.flat_map(|doubts| {
            company
                .iter()
                .map(move |&is_alone| Way { is_alone, doubts })
        });
        Self {
            wave: wave.id(),
            goal,
            recording,
            ways: ways.collect(),
            attempt: None,
            first_error: None,
            effort: 0,
        }
    }

    /// Does a slice of the work, and gives the outcome once there is one.
    pub fn work(&mut self, gpu: &GpuState) -> Option<Result<Rebuilt, Error>> {
        let error = match self.advance(gpu) {
            Ok(true) => return self.attempt.take().map(|it| Ok(it.so_far)),
            Ok(false) => return None,
            Err(error) => error,
        };
        log::debug!("a replay of wave {} has failed: {error}", self.wave);
        self.attempt = None;
        self.ways.pop_front();
        let error = self.first_error.take().unwrap_or(error);
        if self.ways.is_empty() {
            return Some(Err(error));
        }
        self.first_error = Some(error);
        None
    }

    /// Returns whether the present attempt has succeeded.
    fn advance(&mut self, gpu: &GpuState) -> Result<bool, Error> {
        let wave = gpu.wave(self.wave)?;
        let mut attempt = match self.attempt.take() {
            Some(attempt) => attempt,
            None => self.start(gpu, wave, None)?,
        };
        let before = attempt.so_far.end.time;
        let outcome = attempt.advance(gpu, wave, self.goal);
        self.effort += attempt.so_far.end.time - before;
        let (has_twin, inputs) = (
            attempt.twin_end.is_some(),
            &attempt.so_far.timeline.world.inputs,
        );
        let needs_twin = match &outcome {
            _ if has_twin => false,
            Ok(true) => inputs.overwritten.is_some(),
            // A GPU seldom gives every last bit as we do, so a plain run would go too far.
            Ok(false) => attempt.so_far.slack().last_bits && self.goal == Goal::History,
            Err(error) => matches!(
                error,
                Error::Disagrees(..) | Error::Overwritten(_) | Error::Atomic | Error::Hardware
            ),
        };
        if needs_twin {
            let lost = inputs.sources.iter().filter(|(_, it)| {
                self.goal == Goal::Cause && it.overwritten.has_any(0..PAGE_BYTES as usize)
            });
            let lost = lost
                .map(|(page, it)| (*page, it.overwritten.clone()))
                .collect();
            self.attempt = Some(self.start(gpu, wave, Some(lost))?);
            return Ok(false);
        }
        self.attempt = Some(attempt);
        outcome
    }

    /// With `lost`, the bytes of input that are gone, there is a twin.
    fn start(
        &self,
        gpu: &GpuState,
        wave: &Wave,
        lost: Option<HashMap<u64, Mask>>,
    ) -> Result<Attempt, Error> {
        let (way, (launch, seat)) = (self.ways[0], gpu.launch_of(wave)?);
        let siblings = Vec::from_iter(gpu.waves().filter(|it| it.group() == wave.group()));
        let others =
            (0..launch.waves_in(seat.group_size)).filter(|it| *it != seat.wave && !way.is_alone);
        let real = |position| {
            siblings
                .iter()
                .copied()
                .find(|it| it.position() == Some(position))
        };
        let members = Vec::from_iter(
            others
                .chain([seat.wave])
                .map(|position| (position, real(position))),
        );
        let target = |(_, real): &(u32, Option<&Wave>)| {
            match real
                .filter(|it| self.goal == Goal::History || it.id() == wave.id())
                .map(|it| Target::of(gpu, it))
            {
                // It has nothing left to do but to end.
                Some(Err(Error::Gpu(gpu::Error::VgprsReleased(id)))) if id != wave.id() => Ok(None),
                target => target.transpose(),
            }
        };
        let targets: Vec<_> = members.iter().map(target).collect::<Result<_, _>>()?;
        let scratch =
            |(_, real): &(u32, Option<&Wave>)| Ok(gpu.setting_of(real.unwrap_or(wave))?.scratch);
        let scratches: Vec<_> = members.iter().map(scratch).collect::<Result<_, Error>>()?;
        let clamp = gpu.copy_wave(wave)?.mode & mode::DX10_CLAMP;
        let reason = wave.stop().map(|stop| stop.reason);
        let make = |scrambled: Option<_>| -> Result<Timeline, Error> {
            let is_twin = scrambled.is_some();
            let mut inputs = Inputs {
                recording: self.recording.clone(),
                refuses: refusal(wave, way.doubts),
                scrambled,
                ..Inputs::default()
            };
            if let (Goal::Cause, Some(StopReason::Watchpoint(watch))) = (self.goal, reason) {
                inputs.watched.push(Watched::of(
                    &watch,
                    AddressSpace::Global,
                    0,
                    watch.address..watch.address.saturating_add(watch.length),
                ));
            }
            let poison = inputs.poison();
            let waves = members
                .iter()
                .zip(&scratches)
                .map(|(&(position, _), scratch)| {
                    let seat = Seat {
                        wave: position,
                        scratch: seat.scratch.and(Some(scratch.start)),
                        ..seat
                    };
                    let mut registers = launch.start(&seat, true, |words| words.fill(poison));
                    registers.set_vcc(bytemuck::cast([poison; 2]));
                    registers.last_bits = if is_twin { u32::MAX } else { 0 };
                    if wave.family().has_clamp_mode() {
                        registers.mode = registers.mode & !mode::DX10_CLAMP | clamp;
                    }
                    if let Some(StopReason::Arithmetic(traps)) = reason {
                        registers.enable_traps(traps.bits());
                    }
                    registers
                });
            let lds = poison.to_le_bytes().repeat(wave.lds_size() as usize / 4);
            let (machine, mut world) = (
                Machine::new(waves, lds),
                World::new(gpu, wave, members.len(), inputs)?,
            );
            world.scratches.clone_from(&scratches);
            Ok(Timeline::new(world, machine))
        };
        let (timeline, twin) = (make(None)?, lost.map(|lost| make(Some(lost))).transpose()?);
        let watches = !timeline.world.inputs.watched.is_empty();
        let range = |target: &Option<Target>| match target {
            _ if watches => 0..u64::MAX,
            Some(target) => target.registers.pc..target.registers.pc.saturating_add(1),
            None => 0..0,
        };
        let real_ids = members
            .iter()
            .zip(&targets)
            .map(|((position, _), target)| (*position, target.as_ref().map(|it| it.id)));
        Ok(Attempt {
            twin_end: twin.as_ref().map(|it| it.before(0).clone()),
            so_far: Rebuilt {
                end: timeline.before(0).clone(),
                timeline,
                twin,
                members: real_ids.collect(),
                events: vec![VecDeque::new(); members.len()],
            },
            ranges: targets.iter().map(range).collect(),
            compared: vec![0; members.len()],
            difference: None,
            targets,
        })
    }
}

/// The mapped pages that a wave which has faulted is taken not to have reached.
fn refusal(wave: &Wave, doubts: bool) -> Option<Refusal> {
    let (access, id, mappings) = (wave.stop()?.bad_access()?, wave.id(), Mappings::default());
    let suspected = access
        .operands
        .map(|(.., address)| address)
        .filter(|_| doubts);
    let named = [access.page.map(|page| page.va), suspected]
        .map(|it| it.map(|it| it / PAGE_BYTES * PAGE_BYTES));
    Some(Rc::new(move |gpu, page| {
        named.contains(&Some(page))
            || (doubts
                && gpu
                    .wave(id)
                    .is_ok_and(|wave| mappings.obstacle_for(gpu, wave, page, false).is_some()))
    }))
}

fn note(events: &mut VecDeque<Event>, event: Event) {
    // The first fault is fatal, so nothing after it counts.
    if events.back().is_none_or(|last| last.fault.is_none()) {
        events.drain(..events.len().saturating_sub(MOST_EVENTS));
        events.push_back(event);
    }
}

impl Attempt {
    /// Runs for a slice, and returns whether every target has been reached.
    fn advance(&mut self, gpu: &GpuState, wave: &Wave, goal: Goal) -> Result<bool, Error> {
        let start = self.so_far.end.time;
        let until = start + (start / 16).clamp(1 << 12, SLICE);
        loop {
            let pause = self.run(gpu, until)?;
            let (member, Machine { time, members, .. }) = (self.so_far.end.turn, &self.so_far.end);
            let event = |fault| Event {
                time: time.saturating_sub(1),
                executed: members[member].registers.executed.saturating_sub(1),
                fault,
            };
            match pause {
                Pause::Time => break,
                Pause::Asked => self.compare(gpu, member)?,
                Pause::Fault(fault) => note(&mut self.so_far.events[member], event(Some(fault))),
                Pause::Arithmetic => note(&mut self.so_far.events[member], event(None)),
                Pause::Still => {
                    return self
                        .check(goal)
                        .and_then(|()| self.conclude(gpu, wave, goal));
                }
            }
            if goal == Goal::Cause && self.unreached().is_none() {
                return Ok(true);
            }
        }
        self.check(goal)?;
        self.so_far.timeline.keep(&self.so_far.end, None);
        let Rebuilt {
            end,
            events,
            timeline,
            ..
        } = &self.so_far;
        let has_overshot = |member: &usize| {
            let fault = events[*member].back().filter(|it| it.fault.is_some());
            self.targets[*member].is_some()
                && timeline.world.limits[*member] == u64::MAX
                && fault.is_some_and(|it| {
                    end.members[*member].registers.executed > it.executed + MOST_LATENESS
                })
        };
        match (0..events.len()).find(has_overshot) {
            Some(member) => Err(self.disagreement(member)),
            None if until > MOST_INSTRUCTIONS => {
                Err(Error::TooLong(format!("{MOST_INSTRUCTIONS} instructions")))
            }
            None => Ok(false),
        }
    }

    /// Runs until a member may be at its target.
    fn run(&mut self, gpu: &GpuState, until: u64) -> Result<Pause, Error> {
        let Rebuilt {
            timeline,
            end,
            events,
            ..
        } = &mut self.so_far;
        let (touched, has_twin) = (
            Rc::clone(&timeline.world.inputs.touched),
            self.twin_end.is_some(),
        );
        let mut last = None;
        let mut note_touch = |last: Option<(usize, Event)>| {
            if let (Some(_), Some((member, event))) = (touched.take(), last) {
                note(&mut events[member], event);
            }
        };
        let mut stops = |Moment {
                             time,
                             member,
                             registers,
                         }: Moment| {
            note_touch(last.replace((
                member,
                Event {
                    time,
                    executed: registers.executed,
                    fault: None,
                },
            )));
            self.targets[member].as_ref().is_some_and(|target| {
                registers.pc == target.registers.pc
                    && self.compared[member] <= registers.executed
                    && (has_twin
                        || target
                            .register_difference(registers, None, Slack::default())
                            .is_none())
            })
        };
        let pause = end.run(
            &mut timeline.world,
            gpu,
            until,
            &mut Hook {
                ranges: &self.ranges,
                stops: &mut stops,
            },
        );
        note_touch(last);
        pause
    }

    fn catch_up(&mut self, gpu: &GpuState) -> Result<(), Error> {
        let (Some(machine), Some(twin)) = (&mut self.twin_end, &mut self.so_far.twin) else {
            return Ok(());
        };
        machine.run_to(&mut twin.world, gpu, self.so_far.end.time)?;
        let places = |it: &Machine| {
            Vec::from_iter(
                it.members
                    .iter()
                    .map(|it| (it.registers.pc, it.registers.executed)),
            )
        };
        if places(machine) == places(&self.so_far.end) {
            return Ok(());
        }
        Err(self.lost_input().unwrap_or(Error::Disagrees(
            "its path depends on values that it cannot know".into(),
            "those may be uninitialised, or the last bit of a function such as exp",
        )))
    }

    /// Stops a member for good, if it is as its target is.
    fn compare(&mut self, gpu: &GpuState, member: usize) -> Result<(), Error> {
        self.catch_up(gpu)?;
        let (so_far, target) = (
            &mut self.so_far,
            self.targets[member]
                .as_ref()
                .expect("only a target is asked for"),
        );
        let executed = so_far.end.members[member].registers.executed;
        self.compared[member] = executed + 1;
        match target.difference(
            gpu,
            member,
            &so_far.end,
            self.twin_end.as_ref(),
            so_far.slack(),
        )? {
            Some(difference) => self.difference = Some(difference),
            None => {
                self.difference = None;
                for timeline in [&mut so_far.timeline].into_iter().chain(&mut so_far.twin) {
                    timeline.world.limits[member] = executed;
                }
            }
        }
        Ok(())
    }

    fn unreached(&self) -> Option<usize> {
        let limits = &self.so_far.timeline.world.limits;
        (0..limits.len())
            .rfind(|member| self.targets[*member].is_some() && limits[*member] == u64::MAX)
    }

    /// The first thing that the replay has used and cannot know.
    fn lost_input(&self) -> Option<Error> {
        let inputs = &self.so_far.timeline.world.inputs;
        let liberties = || {
            self.so_far
                .end
                .members
                .iter()
                .map(|it| it.registers.liberties)
        };
        ((inputs.read_updated || liberties().any(|it| it.atomic)).then_some(Error::Atomic))
            .or(inputs.overwritten.map(Error::Overwritten))
            .or(liberties().any(|it| it.hardware).then_some(Error::Hardware))
    }

    /// A history that rests on such a thing can end rightly and still be wrong on the way.
    fn check(&self, goal: Goal) -> Result<(), Error> {
        self.lost_input()
            .filter(|_| goal == Goal::History)
            .map_or(Ok(()), Err)
    }

    fn disagreement(&self, member: usize) -> Error {
        let id = self.so_far.members[member]
            .1
            .map_or(String::new(), |id| format!(" {id}"));
        let never = || format!("it never comes to where wave{id} is");
        let error = self.lost_input().filter(|_| self.twin_end.is_some());
        error.unwrap_or_else(|| {
            Error::Disagrees(self.difference.clone().unwrap_or_else(never), OTHER_WRITER)
        })
    }

    /// No member can go on.
    fn conclude(&mut self, gpu: &GpuState, wave: &Wave, goal: Goal) -> Result<bool, Error> {
        if let Some(member) = self.unreached() {
            return Err(self.disagreement(member));
        }
        self.catch_up(gpu)?;
        let Rebuilt { end, members, .. } = &self.so_far;
        let is_stuck = end
            .members
            .iter()
            .zip(members)
            .any(|(it, (_, real))| real.is_none() && !it.has_ended);
        let difference = match goal {
            Goal::Cause => None,
            Goal::History if is_stuck => {
                Some("a wave that has ended does not end in the replay".into())
            }
            Goal::History => compare::memory_difference(
                gpu,
                wave,
                end,
                self.twin_end.as_ref(),
                self.so_far.slack(),
            )?,
        };
        difference.map_or(Ok(true), |difference| {
            Err(Error::Disagrees(difference, OTHER_WRITER))
        })
    }
}

const OTHER_WRITER: &str = "probably another workgroup, the host or the debugger has changed what the kernel read, or its waves race";
