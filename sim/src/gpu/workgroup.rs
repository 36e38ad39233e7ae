//! Running a workgroup's waves: barriers, interrupts, and exceptions that arrive late.

use wavesim_isa::hwreg::status;
use wavesim_isa::{
    Access, Apertures, CodeCache, Context, FaultCause, Memory, Trap, TrapHandler, Wave, Yield,
};
use wavestub_arch::Field;
use wavestub_arch::instruction::{Flow, Instruction};
use wavestub_arch::save_area::Placement;
use wavestub_kfd::{DebugFlags, Exceptions};

use super::space::Port;
use super::{DebugControls, Interrupt};
use crate::hazards::Hazards;
use crate::node::Gpu;

/// The payload of the trap handler's interrupt.
const M0_DOORBELL: Field = Field::bits(9, 0);
const M0_EXCEPTIONS: Field = Field::bits(15, 10);
/// The payload of a kernel's own interrupt.
const M0_EVENT: Field = Field::bits(23, 0);
/// How many instructions of its turn an `s_sleep` costs a wave.
const SLEEP_COST: u32 = 128;
/// A trap handler that runs longer is taken to be stuck.
const MAX_HANDLER_INSTRUCTIONS: u32 = 100_000;

/// A place for one workgroup on the chip.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    /// Its XCC.
    pub xcc: u32,
    /// Its shader engine.
    pub engine: u32,
    /// Its number within the engine.
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Ready,
    AtBarrier,
    /// At the barrier of a cooperative launch, where so many waves meet.
    AtGridBarrier(u32),
    Halted,
    Ended,
}

/// A wave on the chip.
pub struct Resident {
    /// Its registers.
    pub wave: Wave,
    /// Its engine and scratch slot.
    pub placement: Placement,
    state: State,
}

/// The live waves of a workgroup, and their LDS.
pub struct Workgroup {
    /// Where it runs.
    pub seat: Seat,
    /// Its waves that have not ended.
    pub waves: Vec<Resident>,
    /// Its LDS.
    pub lds: Vec<u8>,
    /// The upper end of its records, while they and not `waves` hold its state.
    pub saved_at: Option<u64>,
    runnable: bool,
}

/// What came of running waves.
#[derive(Debug, Default)]
pub struct Report {
    /// What the driver must hear of.
    pub interrupts: Vec<Interrupt>,
    /// The instructions run.
    pub executed: u64,
    /// Whether a wave has come to the barrier of a cooperative launch.
    pub at_grid_barrier: bool,
    sleeps: u64,
}

impl Report {
    /// Adds up two reports.
    pub fn join(mut self, other: Self) -> Self {
        self.interrupts.extend(other.interrupts);
        self.executed += other.executed;
        self.sleeps += other.sleeps;
        self.at_grid_barrier |= other.at_grid_barrier;
        self
    }

    /// Whether the waves spent more of their turns asleep than awake.
    pub fn mostly_slept(&self) -> bool {
        self.sleeps * u64::from(SLEEP_COST) > self.executed
    }
}

/// What one thread needs to run waves.
pub struct Runner<'a> {
    /// The GPU.
    pub gpu: &'a Gpu,
    /// Global memory.
    pub port: Port<'a>,
    /// This thread's instruction cache.
    pub code: &'a mut CodeCache,
    /// Where traps go.
    pub handler: TrapHandler,
    /// The debug registers.
    pub controls: &'a DebugControls,
    /// The queue's doorbell.
    pub doorbell: u32,
    /// The real-time counter.
    pub clock: u64,
    /// The seeded choices.
    pub hazards: Hazards,
    /// What has come of it so far.
    pub report: Report,
}

impl Workgroup {
    /// A workgroup of new waves.
    pub fn new(seat: Seat, waves: impl Iterator<Item = (Wave, Placement)>, lds_bytes: u32) -> Self {
        let waves = waves
            .map(|(wave, placement)| Resident {
                wave,
                placement,
                state: State::Ready,
            })
            .collect();
        Self {
            seat,
            waves,
            lds: vec![0; lds_bytes as usize],
            saved_at: None,
            runnable: true,
        }
    }

    /// Whether a turn could change anything.
    pub fn is_runnable(&self) -> bool {
        self.runnable && self.saved_at.is_none()
    }

    /// Whether every wave has ended.
    pub fn has_ended(&self) -> bool {
        self.waves.is_empty()
    }

    /// Takes up registers that were restored. A wave at a barrier arrives there anew.
    pub fn restart(&mut self) {
        self.waves
            .iter_mut()
            .for_each(|resident| resident.state = State::Ready);
        (self.saved_at, self.runnable) = (None, true);
    }

    /// Gives each wave a turn of about `budget` instructions. None is left in the trap handler.
    pub fn run(&mut self, runner: &mut Runner, budget: u32) {
        let mut left = budget;
        loop {
            let mut longest = 0;
            for resident in self
                .waves
                .iter_mut()
                .filter(|resident| resident.state == State::Ready)
            {
                let before = resident.wave.executed;
                resident.state = runner.turn(&mut resident.wave, &mut self.lds, left);
                let executed = resident.wave.executed - before;
                runner.report.executed += executed;
                longest = longest.max(executed as u32);
            }
            self.waves.retain(|resident| resident.state != State::Ended);
            if self.has_ended()
                || self
                    .waves
                    .iter()
                    .any(|resident| resident.state != State::AtBarrier)
            {
                break;
            }
            for resident in &mut self.waves {
                resident.wave.pass_barrier(&runner.handler);
                resident.state = State::Ready;
            }
            left = left.saturating_sub(longest + 1);
        }
        self.runnable = self
            .waves
            .iter()
            .any(|resident| resident.state == State::Ready);
    }
}

/// Lets the waves at the barrier of a cooperative launch go on, if all have come.
pub fn pass_grid_barrier(groups: &mut [Workgroup], handler: &TrapHandler) {
    let wanted = |resident: &Resident| match resident.state {
        State::AtGridBarrier(waves) => Some(waves as usize),
        _ => None,
    };
    let on_chip = groups.iter().filter(|group| group.saved_at.is_none());
    let waiting: Vec<_> = on_chip
        .flat_map(|group| &group.waves)
        .filter_map(wanted)
        .collect();
    if waiting.first().is_none_or(|all| waiting.len() < *all) {
        return;
    }
    for group in groups.iter_mut().filter(|group| group.saved_at.is_none()) {
        for resident in group.waves.iter_mut().filter(|it| wanted(it).is_some()) {
            resident.wave.pass_grid_barrier(handler);
            (resident.state, group.runnable) = (State::Ready, true);
        }
    }
}

impl Runner<'_> {
    fn execute(&mut self, wave: &mut Wave, lds: &mut [u8], budget: u32) -> Yield {
        let mut context = Context {
            memory: &mut self.port,
            code: self.code,
            lds,
            apertures: Apertures::default(),
            handler: self.handler,
            watches: self.controls.watches,
            doorbell_id: self.doorbell,
            clock: self.clock,
        };
        wave.run(&mut context, budget)
    }

    /// Runs a wave until it must wait, or has spent its budget and is outside the trap handler.
    fn turn(&mut self, wave: &mut Wave, lds: &mut [u8], budget: u32) -> State {
        let (mut spent, budget) = (0u64, u64::from(budget));
        while spent < budget || wave.is_privileged() {
            if spent > budget + u64::from(MAX_HANDLER_INSTRUCTIONS) {
                return self.give_up(format!(
                    "a trap handler that does not return, at {:#x}",
                    wave.pc
                ));
            }
            let before = wave.executed;
            let reason = self.execute(wave, lds, budget.saturating_sub(spent).max(1) as u32);
            spent += (wave.executed - before).max(1);
            match reason {
                Yield::Budget => {}
                Yield::End => return State::Ended,
                Yield::Barrier => return State::AtBarrier,
                Yield::GridBarrier { waves } => {
                    self.report.at_grid_barrier = true;
                    return State::AtGridBarrier(waves);
                }
                Yield::Halt => return State::Halted,
                Yield::Watch => self.raise(wave, lds, Trap::Flagged, DebugFlags::PRECISE_MEMORY),
                Yield::Arithmetic => self.raise(wave, lds, Trap::Flagged, DebugFlags::PRECISE_ALU),
                Yield::Unknown(instruction) => return self.give_up(instruction.to_string()),
                Yield::Sleep => {
                    self.report.sleeps += 1;
                    spent += u64::from(SLEEP_COST);
                }
                Yield::Interrupt {
                    privileged: true, ..
                } if wave.status() & status::NO_VGPRS != 0 && self.gpu.has_save_workaround() => {
                    return State::Ended;
                }
                Yield::Interrupt { m0, privileged } => self.interrupt(m0, privileged),
                Yield::Fault(fault) => {
                    if fault.cause != FaultCause::Aperture {
                        self.report.interrupts.push(Interrupt::PageFault(fault));
                    }
                    match fault.access {
                        Access::Execute if wave.is_privileged() => return State::Halted,
                        Access::Execute => wave.raise(Trap::Memory(fault.cause), &self.handler),
                        _ => self.raise(
                            wave,
                            lds,
                            Trap::Memory(fault.cause),
                            DebugFlags::PRECISE_MEMORY,
                        ),
                    }
                }
            }
        }
        State::Ready
    }

    fn give_up(&mut self, what: String) -> State {
        self.report.interrupts.push(Interrupt::Unmodelled(what));
        State::Halted
    }

    fn interrupt(&mut self, m0: u32, privileged: bool) {
        self.report.interrupts.push(if privileged {
            let exceptions = Exceptions::from_bits_retain(M0_EXCEPTIONS.get(m0).into());
            Interrupt::Queue {
                doorbell: M0_DOORBELL.get(m0),
                exceptions,
            }
        } else {
            Interrupt::Event(M0_EVENT.get(m0))
        });
    }

    /// Enters the trap handler: at once in the `precise` mode, else a few instructions on.
    fn raise(&mut self, wave: &mut Wave, lds: &mut [u8], trap: Trap, precise: DebugFlags) {
        let lateness = if self.controls.flags.contains(precise) {
            0
        } else {
            self.hazards.lateness()
        };
        let mut faults = Vec::new();
        for _ in 0..lateness {
            if wave.is_privileged() || !self.goes_straight_on(wave.pc) {
                break;
            }
            match self.execute(wave, lds, 1) {
                Yield::Interrupt { m0, privileged } => self.interrupt(m0, privileged),
                Yield::Fault(fault) => faults.push(fault),
                _ => {}
            }
        }
        wave.raise(trap, &self.handler);
        for fault in faults {
            wave.raise(Trap::Memory(fault.cause), &self.handler);
            if fault.cause != FaultCause::Aperture {
                self.report.interrupts.push(Interrupt::PageFault(fault));
            }
        }
    }

    /// Whether the instruction at `pc` is no branch, barrier, trap or end.
    fn goes_straight_on(&mut self, pc: u64) -> bool {
        let mut bytes = [0; wavestub_arch::instruction::MAX_BYTES];
        self.port.read(pc, &mut bytes).is_ok()
            && Instruction::decode(self.gpu.family, &bytes)
                .is_some_and(|next| matches!(next.flow, Flow::Next | Flow::Clause))
    }
}
