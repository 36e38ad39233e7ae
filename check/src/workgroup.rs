//! Runs one workgroup. Each wave keeps its turn until it comes to a barrier, ends or waits.

use std::sync::atomic::Ordering::Relaxed;

use wavestub_isa::{self as isa, CodeCache, Context, Memory, Seat, TrapHandler, Wave, Yield};

use crate::barriers::Arrival;
use crate::launch::Pass;
use crate::memory::{self, Cache, Port};
use crate::observer::{GroupState, Notes, Observer, WaveState};
use crate::polls::{Poll, Probe};
use crate::races::Order;
use crate::shadow::{Shadow, mark};
use crate::{Finding, Hindrance, Kind, Place, Space, Touch};

/// The most instructions in a wave's turn. It gets two in a row, and the second is probed.
const TURN: u32 = 1 << 13;
/// A wave that counts its tries is taken to wait after so many turns of nothing but polling.
const MOST_IDLE_TURNS: u32 = 32;
/// How far the clocks move in a turn: 10 ms, so that a wait for a time soon ends.
const TICKS_PER_TURN: u64 = 1 << 20;

/// The runtime's `hostcall` header has a service's number just before the word that a wave polls,
/// whose lowest bit the host clears when it is done.
const PRINTF_SERVICE: u32 = 2;

/// What a thread keeps from one workgroup to the next.
#[derive(Default)]
pub struct Worker {
    pub notes: Notes,
    code: CodeCache,
    cache: Cache,
    pub instructions: u64,
    /// Whether a wave has used a value that the GPU may have otherwise.
    pub took_liberties: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// Its last turn has ended with no barrier.
    Lingering,
    /// It has come back to the state that it was in, and has changed nothing.
    Looping,
    AtBarrier,
    /// It is still at the barrier, to which all have come.
    Released,
    Ended,
}

struct Member {
    wave: Wave,
    /// The lanes that have work-items.
    lanes: u64,
    private: Vec<u32>,
    state: WaveState,
    phase: Phase,
    has_arrived: bool,
    /// Whether the barrier that it has signalled is complete, though it has yet to wait there.
    is_released: bool,
    polls: Vec<Poll>,
    idle_turns: u32,
}

pub struct Workgroup {
    place: [u32; 3],
    members: Vec<Member>,
    lds: Vec<u8>,
    state: GroupState,
    executed: u64,
    clock: u64,
}

pub enum Pause {
    Ended,
    /// All its waves wait. It says whether any has got further first.
    Waits(bool),
    Hindered(Hindrance),
}

impl Workgroup {
    /// The one with this number among those that the pass runs.
    pub fn new(pass: &Pass, number: u32) -> Self {
        let (task, place) = (pass.task, pass.workgroup(number));
        let group_size = [0, 1, 2].map(|axis| {
            let side = task.workgroup_size[axis];
            side.min(task.grid[axis] - place[axis] * side)
        });
        let member = |position| {
            let seat = Seat {
                group: place,
                group_size,
                wave: position,
                scratch: task.scratch,
            };
            let wave = task
                .launch
                .start(&seat, true, |words| words.fill(task.poison));
            Member {
                lanes: wave.active(),
                wave,
                private: Vec::new(),
                state: WaveState::default(),
                phase: Phase::Running,
                has_arrived: false,
                is_released: false,
                polls: Vec::new(),
                idle_turns: 0,
            }
        };
        let mut shadow = Shadow::default();
        shadow
            .unwritten
            .resize((task.lds_bytes as usize).div_ceil(4), 0);
        mark(&mut shadow.unwritten, 0..task.lds_bytes.into());
        Self {
            place,
            members: (0..task.launch.waves_in(group_size)).map(member).collect(),
            lds: task
                .poison
                .to_le_bytes()
                .repeat(task.launch.allocation.lds_bytes as usize / 4),
            state: GroupState {
                order: Order::new(number),
                lds: shadow,
                lds_marks: Vec::new(),
                origins: Default::default(),
                extents: Default::default(),
                lds_loads: Vec::new(),
            },
            executed: 0,
            clock: 1 << 32,
        }
    }

    pub fn run(&mut self, pass: &Pass, worker: &mut Worker) -> Pause {
        let pause = self.take_rounds(pass, worker);
        self.state.extents.judge(&mut worker.notes.found);
        let mut liberties = self.members.iter().map(|it| it.wave.liberties);
        worker.took_liberties |= liberties.any(|it| it.atomic || it.hardware);
        pause
    }

    fn take_rounds(&mut self, pass: &Pass, worker: &mut Worker) -> Pause {
        let (mut has_moved, count) = (false, self.members.len());
        loop {
            let mut moves = false;
            for index in (0..count).map(|it| if pass.is_reversed { count - 1 - it } else { it }) {
                for _ in 0..2 {
                    match self.take_turn(pass, worker, index) {
                        Ok(has_moved) => moves |= has_moved,
                        Err(hindrance) => return Pause::Hindered(hindrance),
                    }
                    if self.members[index].phase != Phase::Lingering {
                        break;
                    }
                }
                self.complete_barrier(worker);
            }
            has_moved |= moves;
            if self.members.iter().all(|it| it.phase == Phase::Ended) {
                return Pause::Ended;
            } else if !moves {
                return Pause::Waits(has_moved);
            } else if self.executed > pass.most_instructions
                || pass.progress.is_cancelled.load(Relaxed)
            {
                return Pause::Hindered(Hindrance::TooLong(pass.most_instructions));
            }
        }
    }

    fn complete_barrier(&mut self, worker: &mut Worker) {
        let live = || self.members.iter().filter(|it| it.phase != Phase::Ended);
        if !live().all(|it| it.has_arrived) || live().next().is_none() {
            return;
        }
        Arrival::compare(live().map(|it| &it.state.arrival), &mut worker.notes.found);
        self.state.extents.judge(&mut worker.notes.found);
        (self.state.order).pass_barrier(self.members.iter().map(|it| it.wave.executed as u32));
        for member in self
            .members
            .iter_mut()
            .filter(|it| it.phase != Phase::Ended)
        {
            member.has_arrived = false;
            match member.phase {
                Phase::AtBarrier => member.phase = Phase::Released,
                _ => member.is_released = true,
            }
        }
    }

    /// Returns whether the wave has got any further.
    fn take_turn(
        &mut self,
        pass: &Pass,
        worker: &mut Worker,
        index: usize,
    ) -> Result<bool, Hindrance> {
        let signals = self.members.iter().filter(|it| it.has_arrived).count();
        let (task, member) = (pass.task, &mut self.members[index]);
        let lingers = match member.phase {
            Phase::AtBarrier | Phase::Ended => return Ok(false),
            Phase::Released => {
                member.wave.pass_barrier(&TrapHandler::default());
                false
            }
            Phase::Running => false,
            Phase::Lingering | Phase::Looping => true,
        };
        let memories = lingers.then(|| (member.private.clone(), self.lds.clone()));
        let callers = member.state.calls.callers();
        let mut observer = Observer {
            pass,
            notes: &mut worker.notes,
            group: &mut self.state,
            own: &mut member.state,
            place: Place {
                workgroup: self.place,
                wave: index as u32,
                callers,
                ..Place::default()
            },
            probe: lingers.then(|| Box::new(Probe::new(&member.wave))),
            has_failed: false,
            wants_after: false,
            floats: [None; 2],
        };
        let scratch_bytes =
            u64::from(task.private_bytes).next_multiple_of(4) * member.wave.size().lanes() as u64;
        let mut port = Port {
            global: &pass.global,
            cache: &mut worker.cache,
            scratch: task
                .scratch
                .map_or(0..0, |base| base..base.saturating_add(scratch_bytes)),
            private: &mut member.private,
            poison: task.poison,
            has_changed: false,
        };
        self.clock += TICKS_PER_TURN;
        let (start, wave) = (member.wave.executed, &mut member.wave);
        let phase = loop {
            let mut context = Context {
                memory: &mut port,
                code: &mut worker.code,
                lds: &mut self.lds,
                checks_lds: false,
                barrier_signals: signals as u32,
                apertures: task.apertures,
                handler: TrapHandler::default(),
                watches: [None; 4],
                doorbell_id: 0,
                clock: self.clock,
            };
            let left = TURN.saturating_sub((wave.executed - start) as u32);
            let reason = wave.run_observed(&mut context, left, &mut observer);
            let has_looped = observer
                .probe
                .as_ref()
                .is_some_and(|it| it.has_looped(wave));
            let mut arrive = |pc: u64, executed: u64| {
                let place = Place {
                    pc,
                    executed,
                    ..observer.place
                };
                let (own, found) = (&mut *observer.own, &mut observer.notes.found);
                own.arrival.renew(
                    place,
                    own.calls.site(pc),
                    [wave.active(), member.lanes],
                    found,
                );
                member.has_arrived = true;
            };
            match reason {
                Yield::BarrierSignal => arrive(wave.yielded_at, wave.executed - 1),
                Yield::Barrier if std::mem::take(&mut member.is_released) => {
                    break Ok(Phase::Released);
                }
                Yield::Barrier => {
                    if !task.has_split_barriers {
                        arrive(wave.pc, wave.executed);
                    }
                    break Ok(Phase::AtBarrier);
                }
                _ if observer.has_failed => break Err(Hindrance::Fails),
                Yield::Budget if has_looped => {
                    let is_same = |(private, lds): &(Vec<u32>, Vec<u8>)| {
                        (private, lds) == (port.private, &self.lds)
                    };
                    if !port.has_changed && memories.as_ref().is_some_and(is_same) {
                        break Ok(Phase::Looping);
                    }
                    observer.probe.iter_mut().for_each(|it| it.is_armed = false);
                }
                Yield::Budget => break Ok(Phase::Lingering),
                Yield::Sleep if !lingers => break Ok(Phase::Lingering),
                Yield::End => break Ok(Phase::Ended),
                Yield::Unknown(instruction) => break Err(Hindrance::Instruction(instruction.name)),
                Yield::GridBarrier { .. } | Yield::ClusterBarrier => {
                    break Err(Hindrance::GridBarrier);
                }
                Yield::Fault(_) if pass.global.is_full.load(Relaxed) => {
                    break Err(Hindrance::TooLarge(memory::MOST_BYTES));
                }
                Yield::Fault(_) | Yield::Halt => break Err(Hindrance::Fails),
                Yield::Sleep
                | Yield::ClusterSignal
                | Yield::Interrupt { .. }
                | Yield::Watch
                | Yield::Arithmetic => {}
            }
        };
        self.executed += wave.executed - start;
        worker.instructions += wave.executed - start;
        let (phase, probe) = (phase?, observer.probe.take());
        let is_quiet = !port.has_changed && memories.is_some_and(|(_, lds)| lds == self.lds);
        let is_idle =
            phase == Phase::Lingering && is_quiet && probe.as_deref().is_some_and(Probe::is_idle);
        member.idle_turns = if is_idle { member.idle_turns + 1 } else { 0 };
        member.polls = probe
            .filter(|_| is_idle || phase == Phase::Looping)
            .map_or(Vec::new(), |it| it.polls);
        let is_answered = member
            .polls
            .iter()
            .any(|poll| answer_printf(&mut port, poll));
        let plain = member
            .polls
            .iter()
            .filter(|it| !it.is_runtimes && it.touch.access == isa::Access::Read);
        worker.notes.polls.extend(plain.flat_map(Poll::flags));
        // What it has read may have changed in its last round, so one loop proves nothing.
        let waits = (phase == Phase::Looping && member.phase == phase)
            || member.idle_turns > MOST_IDLE_TURNS;
        member.phase = phase;
        if !self.state.lds_loads.is_empty() {
            let loads = self
                .members
                .iter()
                .flat_map(|it| it.state.waits.lds_loads());
            self.state.lds_loads = loads.map(|(bytes, load)| (bytes.clone(), load)).collect();
        }
        Ok(is_answered || !waits)
    }

    /// For one that waits when nothing else can run: a finding, if nothing outside can free it
    /// either. `is_held` tells whether the launch itself holds a lock that a wave tries to take.
    pub fn deadlock(&self, is_held: impl Fn(&Touch, u32) -> bool) -> Option<Finding> {
        let mut spinners = self
            .members
            .iter()
            .enumerate()
            .filter(|(_, it)| !matches!(it.phase, Phase::AtBarrier | Phase::Ended));
        let is_dead = |index: usize, poll: &Poll| match poll.touch.space {
            Space::Lds | Space::Private => true,
            Space::Global if poll.is_runtimes => !poll.is_coherent,
            Space::Global => poll.is_swap && is_held(&poll.touch, self.state.order.actor(index)),
        };
        let is_stuck = |(index, it): (usize, &Member)| {
            it.phase == Phase::Looping && it.polls.iter().all(|poll| is_dead(index, poll))
        };
        spinners.clone().all(is_stuck).then_some(())?;
        let (index, first) = spinners.next()?;
        let loop_place = Place {
            workgroup: self.place,
            wave: index as u32,
            lane: None,
            pc: first.wave.pc,
            executed: first.wave.executed,
            callers: first.state.calls.callers(),
        };
        let poll = first.polls.iter().find(|it| !it.is_runtimes);
        Some(Finding::new(
            Kind::Deadlock,
            poll.map_or(loop_place, |it| it.place),
            poll.map(|it| it.touch),
        ))
    }
}

/// Stands in for the host, if a wave waits for it to print. Nothing is printed.
fn answer_printf(port: &mut Port, poll: &Poll) -> bool {
    let (address, mut words) = (poll.touch.address, [0u32; 2]);
    poll.is_runtimes
        && poll.is_coherent
        && port
            .read(
                address.wrapping_sub(4),
                bytemuck::cast_slice_mut(&mut words),
            )
            .is_ok()
        && words == [PRINTF_SERVICE, 1]
        && port.write(address, &[0; 4]).is_ok()
}
