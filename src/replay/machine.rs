//! A workgroup in the interpreter. Its waves take turns in a fixed order, so that running on from
//! a copy always gives the same history.

use std::ops::Range;
use std::rc::Rc;

use wavestub_isa::{self as isa, CodeCache, Context, Fault, TrapHandler, Yield};

use super::Error;
use super::memory::{Inputs, Port};
use crate::gpu::{GpuState, Pages, Setting, Version, Wave};

/// The most instructions in a wave's turn, so that one that waits for another lets it run.
const TURN: u32 = 1 << 14;
/// Any time will do, as long as a twin has another.
const CLOCK: u64 = 1 << 32;

/// What stays the same while a [`Machine`] runs or is set back.
pub struct World {
    pub setting: Setting,
    pub inputs: Inputs,
    /// For each member: the count of instructions at which it stands still, and its scratch memory.
    pub limits: Vec<u64>,
    pub scratches: Vec<Range<u64>>,
    has_split_barriers: bool,
    code: CodeCache,
}

impl World {
    /// For so many members of a wave's workgroup.
    pub fn new(gpu: &GpuState, wave: &Wave, members: usize, inputs: Inputs) -> Result<Self, Error> {
        let setting = gpu.setting_of(wave)?;
        Ok(Self {
            limits: vec![u64::MAX; members],
            scratches: vec![setting.scratch.clone(); members],
            has_split_barriers: wave.family().has_split_barriers(),
            code: CodeCache::default(),
            setting,
            inputs,
        })
    }
}

/// A wave of the workgroup.
#[derive(Clone)]
pub struct Member {
    pub registers: Rc<isa::Wave>,
    pub private: Pages,
    pub has_ended: bool,
    /// Whether it has come to the barrier, whether it is at the wait for it, and whether all have come.
    has_arrived: bool,
    is_waiting: bool,
    is_released: bool,
}

#[derive(Clone)]
pub struct Machine {
    pub members: Vec<Member>,
    pub lds: Rc<Vec<u8>>,
    pub global: Pages,
    /// How many instructions all members have run.
    pub time: u64,
    /// The member whose turn it is, and how much of that it has used.
    pub turn: usize,
    used: u32,
}

/// A member that is about to run an instruction.
pub struct Moment<'a> {
    pub time: u64,
    pub member: usize,
    pub registers: &'a isa::Wave,
}

/// Why [`Machine::run`] came back. Each but the first two is of the member whose turn it is.
#[derive(Debug, PartialEq, Eq)]
pub enum Pause {
    Time,
    /// Every member has ended, is at its limit or waits.
    Still,
    Asked,
    /// These two are after the instruction.
    Fault(Fault),
    Arithmetic,
}

/// Is asked before each instruction that a member has in its range.
pub struct Hook<'a> {
    pub ranges: &'a [Range<u64>],
    pub stops: &'a mut dyn FnMut(Moment) -> bool,
}

impl Machine {
    pub fn new(waves: impl IntoIterator<Item = isa::Wave>, lds: Vec<u8>) -> Self {
        let member = |wave| Member {
            registers: Rc::new(wave),
            private: Pages::default(),
            has_ended: false,
            has_arrived: false,
            is_waiting: false,
            is_released: false,
        };
        Self {
            members: waves.into_iter().map(member).collect(),
            lds: Rc::new(lds),
            global: Pages::default(),
            time: 0,
            turn: 0,
            used: 0,
        }
    }

    /// A copy of one wave as it is shown, to run on by itself.
    pub fn ahead_of(gpu: &GpuState, wave: &Wave) -> Result<(Self, World), Error> {
        let scratch = gpu.setting_of(wave)?.scratch;
        let inputs = Inputs {
            heir_of: Some((wave.id(), scratch.end - scratch.start)),
            ..Inputs::default()
        };
        let machine = Self::new([gpu.copy_wave(wave)?], gpu.copy_lds(wave)?);
        Ok((machine, World::new(gpu, wave, 1, inputs)?))
    }

    pub fn version(&self, member: usize) -> Version {
        let Member {
            registers, private, ..
        } = &self.members[member];
        Version {
            registers: Rc::clone(registers),
            private: private.clone(),
            lds: Rc::clone(&self.lds),
        }
    }

    /// Runs the next instruction in each of some lanes by itself. Gives those in which it pauses
    /// or touches what is watched, with the pause.
    pub fn try_lanes(
        &self,
        world: &mut World,
        gpu: &GpuState,
        masks: impl IntoIterator<Item = u64>,
    ) -> Result<Vec<(u64, Pause)>, Error> {
        let mut found = Vec::new();
        for mask in masks {
            let mut copy = self.clone();
            copy.settle(world);
            Rc::make_mut(&mut copy.members[copy.turn].registers).set_exec(mask);
            world.inputs.touched.take();
            let pause = copy.run(
                world,
                gpu,
                self.time + 1,
                &mut Hook {
                    ranges: &[],
                    stops: &mut |_| false,
                },
            )?;
            if world.inputs.touched.take().is_some() || pause != Pause::Time {
                found.push((mask, pause));
            }
        }
        Ok(found)
    }

    /// Passes the turn on until a member can use it, and returns whether one can.
    pub fn settle(&mut self, world: &World) -> bool {
        let can_run = |index: usize| {
            let it = &self.members[index];
            !it.has_ended
                && (!it.is_waiting || it.is_released)
                && it.registers.executed < world.limits[index]
        };
        if self.used < TURN && can_run(self.turn) {
            return true;
        }
        let count = self.members.len();
        let next = (1..=count)
            .map(|step| (self.turn + step) % count)
            .find(|it| can_run(*it));
        (self.turn, self.used) = next.map_or((self.turn, self.used), |next| (next, 0));
        next.is_some()
    }

    /// Runs on to a time, whatever happens on the way.
    pub fn run_to(&mut self, world: &mut World, gpu: &GpuState, time: u64) -> Result<(), Error> {
        let mut hook = Hook {
            ranges: &[],
            stops: &mut |_| false,
        };
        while !matches!(
            self.run(world, gpu, time, &mut hook)?,
            Pause::Time | Pause::Still
        ) {}
        Ok(())
    }

    pub fn run(
        &mut self,
        world: &mut World,
        gpu: &GpuState,
        until: u64,
        hook: &mut Hook,
    ) -> Result<Pause, Error> {
        while self.time < until {
            if !self.settle(world) {
                return Ok(Pause::Still);
            }
            let before = self.members[self.turn].registers.executed;
            let budget = (until - self.time)
                .min(world.limits[self.turn] - before)
                .min((TURN - self.used).into());
            let (reason, was_asked) = self.take_turn(world, gpu, budget as u32, hook);
            let member = &mut self.members[self.turn];
            let count = member.registers.executed - before;
            (self.time, self.used) = (self.time + count, self.used + count as u32);
            world.inputs.failure.take().map_or(Ok(()), Err)?;
            match reason {
                _ if was_asked => return Ok(Pause::Asked),
                Yield::Unknown(instruction) => return Err(instruction.into()),
                Yield::Arithmetic => return Ok(Pause::Arithmetic),
                Yield::Fault(fault) => {
                    member.has_ended |= fault.access == isa::Access::Execute;
                    return Ok(Pause::Fault(fault));
                }
                Yield::End | Yield::Halt => member.has_ended = true,
                Yield::BarrierSignal => member.has_arrived = true,
                Yield::Barrier => {
                    member.is_waiting = true;
                    member.has_arrived |= !world.has_split_barriers;
                }
                // Other workgroups are not here to wait for.
                Yield::ClusterBarrier | Yield::GridBarrier { .. } => {
                    let registers = Rc::make_mut(&mut member.registers);
                    match reason {
                        Yield::ClusterBarrier => registers.pass_barrier(&TrapHandler::default()),
                        _ => registers.pass_grid_barrier(&TrapHandler::default()),
                    }
                    registers.liberties.hardware = true;
                    self.time += 1;
                }
                Yield::Sleep => self.used = TURN,
                Yield::Budget | Yield::ClusterSignal | Yield::Interrupt { .. } | Yield::Watch => {}
            }
            if self.members.iter().all(|it| it.has_arrived || it.has_ended) {
                for member in &mut self.members {
                    (member.has_arrived, member.is_released) = (false, true);
                }
            }
        }
        Ok(Pause::Time)
    }

    /// Also returns whether the hook has stopped it.
    fn take_turn(
        &mut self,
        world: &mut World,
        gpu: &GpuState,
        budget: u32,
        hook: &mut Hook,
    ) -> (Yield, bool) {
        let signals = self.members.iter().filter(|it| it.has_arrived).count();
        let (index, member) = (self.turn, &mut self.members[self.turn]);
        let registers = Rc::make_mut(&mut member.registers);
        if std::mem::take(&mut member.is_waiting) {
            member.is_released = false;
            registers.pass_barrier(&TrapHandler::default());
            return (Yield::Budget, false);
        }
        let clock = CLOCK + u64::from(world.inputs.poison());
        let mut context = Context {
            memory: &mut Port {
                gpu,
                inputs: &mut world.inputs,
                global: &mut self.global,
                member: index,
                scratch: world.scratches[index].clone(),
                private: &mut member.private,
            },
            code: &mut world.code,
            lds: Rc::make_mut(&mut self.lds).as_mut_slice(),
            checks_lds: false,
            barrier_signals: signals as u32,
            apertures: world.setting.apertures,
            handler: TrapHandler::default(),
            watches: [None; 4],
            doorbell_id: 0,
            clock,
        };
        let (start, mut was_asked) = (self.time - registers.executed, false);
        let mut stops = |registers: &isa::Wave| {
            was_asked = (hook.stops)(Moment {
                time: start + registers.executed,
                member: index,
                registers,
            });
            was_asked
        };
        let range = hook.ranges.get(index).cloned().unwrap_or_default();
        let reason = registers.run_until(&mut context, budget, range, &mut stops);
        (reason, was_asked)
    }
}
