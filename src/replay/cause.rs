//! The instruction, the lane and the byte behind a stop that the hardware has reported late.

use std::rc::Rc;
use std::time::{Duration, Instant};

use wavestub_arch::access::{Access, Kind};
use wavestub_arch::instruction::MAX_BYTES;
use wavestub_isa::{self as isa, Fault};

use super::Error;
use super::machine::{Machine, Pause};
use super::rebuild::{Event, Goal, Rebuild, Rebuilt};
use super::timeline::Timeline;
use crate::gpu::{
    BadAccess, GpuState, Lane, Mappings, Obstacle, PastWave, Recording, Stop, StopReason, Wave,
};
use crate::linux::PAGE_BYTES;

/// A GPU raises an arithmetic exception within so many instructions of its cause.
const ARITHMETIC_LATENESS: u64 = 256;

pub struct Cause {
    pub stop: Stop,
    /// The wave just before that instruction.
    pub wave: PastWave,
}

/// Replays a wave that has faulted or hit a watchpoint, for at most so long.
pub fn find_cause(
    gpu: &GpuState,
    wave: &Wave,
    recording: Option<Rc<Recording>>,
    mappings: &Mappings,
    limit: Duration,
) -> Result<Cause, Error> {
    let (mut rebuild, start) = (Rebuild::new(wave, Goal::Cause, recording), Instant::now());
    let mut rebuilt = loop {
        match rebuild.work(gpu) {
            Some(outcome) => break outcome?,
            None if start.elapsed() > limit => {
                return Err(Error::TooLong(format!("{} s", limit.as_secs_f32())));
            }
            None => {}
        }
    };
    let (member, late) = (
        rebuilt.members.len() - 1,
        wave.stop().ok_or(Error::NoCause)?,
    );
    let event = rebuilt
        .cause_of(member, late.reason)
        .ok_or(Error::NoCause)?;
    let machine = rebuilt.timeline.at(gpu, event.time)?;
    let (lane, pause) = culprit(gpu, &mut rebuilt.timeline, &machine, member)?;
    let lost_inputs = rebuilt.slack().lost_inputs;
    let twin = rebuilt
        .twin
        .as_mut()
        .filter(|_| lost_inputs)
        .map(|timeline| {
            let machine = timeline.at(gpu, event.time)?;
            // It gives a refused read some value, and here is to refuse it.
            let scrambled = timeline.world.inputs.scrambled.take();
            let verdict = culprit(gpu, timeline, &machine, member);
            timeline.world.inputs.scrambled = scrambled;
            match verdict {
                Ok((own, own_pause)) if (own, &own_pause) == (lane, &pause) => {
                    Ok(machine.version(member))
                }
                _ => Err(rebuilt
                    .timeline
                    .world
                    .inputs
                    .overwritten
                    .map_or(Error::NoCause, Error::Overwritten)),
            }
        });
    let pc = machine.members[member].registers.pc;
    let reason = match (late.reason, pause) {
        (StopReason::MemoryViolation(known), Pause::Fault(fault)) => {
            StopReason::MemoryViolation(bad_access(gpu, wave, pc, fault, known, mappings))
        }
        (StopReason::AddressError(known), Pause::Fault(fault)) => {
            StopReason::AddressError(BadAccess {
                obstacle: None,
                ..bad_access(gpu, wave, pc, fault, known, mappings)
            })
        }
        (reason, _) => reason,
    };
    let stop = Stop {
        reason,
        lane,
        instruction: Some(pc),
        exact: true,
    };
    Ok(Cause {
        wave: PastWave {
            id: wave.id(),
            position: rebuilt.members[member].0,
            sibling: wave.id(),
            elsewhere: None,
            state: machine.version(member),
            twin: twin.transpose()?,
            stop: Some(stop.clone()),
        },
        stop,
    })
}

impl Rebuilt {
    /// The event behind a member's stop.
    pub(super) fn cause_of(&self, member: usize, reason: StopReason) -> Option<Event> {
        let (events, end) = (&self.events[member], self.timeline.world.limits[member]);
        let mut plain = events.iter().filter(|it| it.fault.is_none());
        let event = match reason {
            StopReason::MemoryViolation(_) | StopReason::AddressError(_) => {
                events.back().filter(|it| {
                    it.fault
                        .is_some_and(|fault| fault.access != isa::Access::Execute)
                })
            }
            StopReason::Arithmetic(_) => {
                plain.find(|it| it.executed.saturating_add(ARITHMETIC_LATENESS) >= end)
            }
            StopReason::Watchpoint(_) => plain.next_back(),
            _ => None,
        };
        event.copied()
    }
}

/// The first lane in which the next instruction pauses by itself. A scalar one needs no lane.
fn culprit(
    gpu: &GpuState,
    timeline: &mut Timeline,
    machine: &Machine,
    member: usize,
) -> Result<(Option<Lane>, Pause), Error> {
    let registers = &machine.members[member].registers;
    let lanes = Lane::each_of(registers.exec() & registers.size().all_lanes());
    for mask in [0].into_iter().chain(lanes.map(|lane| 1 << lane.0)) {
        if let Some((_, pause)) = machine.try_lanes(&mut timeline.world, gpu, [mask])?.pop() {
            return Ok((Lane::each_of(mask).next(), pause));
        }
    }
    Err(Error::NoCause)
}

fn bad_access(
    gpu: &GpuState,
    wave: &Wave,
    pc: u64,
    fault: Fault,
    known: BadAccess,
    mappings: &Mappings,
) -> BadAccess {
    let mut code = [0; MAX_BYTES];
    let access = gpu
        .read_global(pc, &mut code)
        .ok()
        .and_then(|()| Access::decode(wave.family(), &code));
    let kind = match fault.access {
        isa::Access::Write => Kind::Store,
        isa::Access::Atomic => Kind::Atomic,
        isa::Access::Read | isa::Access::Execute => Kind::Load,
    };
    let is_in = |address: u64| address / PAGE_BYTES == fault.address / PAGE_BYTES;
    let was_suspected = known.page.is_some_and(|page| is_in(page.va))
        || known.operands.is_some_and(|(.., it)| is_in(it));
    // A core has no mappings to ask.
    let obstacle = mappings.obstacle_for(gpu, wave, fault.address, kind != Kind::Load);
    let is_unmapped = || gpu.read_global(fault.address, &mut [0]).is_err();
    BadAccess {
        page: known.page.filter(|page| is_in(page.va)),
        operands: Some((kind, access.map_or(4, |it| it.size), fault.address)),
        obstacle: obstacle
            .or(known.obstacle.filter(|_| was_suspected))
            .or(is_unmapped().then_some(Obstacle::Unmapped)),
        ..BadAccess::default()
    }
}
