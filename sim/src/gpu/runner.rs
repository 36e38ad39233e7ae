//! Running one wave: its interrupts, and exceptions that arrive late.

use wavestub_arch::instruction::{Flow, Instruction, MAX_BYTES};
use wavestub_arch::wait::Outstanding;
use wavestub_arch::{Field, access};
use wavestub_isa::hwreg::status;
use wavestub_isa::{
    Access, Apertures, CodeCache, Context, Fault, FaultCause, Memory, Trap, TrapHandler, Wave,
    Yield,
};
use wavestub_kfd::{DebugFlags, Exceptions};

use super::space::Port;
use super::workgroup::State;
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

/// What came of running waves.
#[derive(Debug, Default)]
pub struct Report {
    /// What the driver must hear of.
    pub interrupts: Vec<Interrupt>,
    /// The instructions run.
    pub executed: u64,
    /// Whether a wave has come to the barrier of a cooperative launch.
    pub at_grid_barrier: bool,
    /// The signals of a split barrier that the running workgroup has yet to count.
    pub barrier_signals: u32,
    /// Likewise for the barrier of its cluster.
    pub(super) cluster_signals: u32,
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

impl Runner<'_> {
    fn execute(&mut self, wave: &mut Wave, lds: &mut [u8], budget: u32) -> Yield {
        let mut context = Context {
            memory: &mut self.port,
            code: self.code,
            lds,
            checks_lds: self.controls.flags.contains(DebugFlags::LDS_OUT_OF_RANGE),
            barrier_signals: self.report.barrier_signals,
            apertures: Apertures::of(self.gpu.isa.family),
            handler: self.handler,
            watches: self.controls.watches,
            doorbell_id: self.doorbell,
            clock: self.clock,
        };
        wave.run(&mut context, budget)
    }

    /// Runs a wave until it must wait, or has spent its budget and is outside the trap handler.
    pub(super) fn turn(&mut self, wave: &mut Wave, lds: &mut [u8], budget: u32) -> State {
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
                Yield::ClusterBarrier => return State::AtClusterBarrier,
                Yield::GridBarrier { waves } => {
                    self.report.at_grid_barrier = true;
                    return State::AtGridBarrier(waves);
                }
                Yield::Halt => return State::Halted,
                Yield::BarrierSignal => self.report.barrier_signals += 1,
                Yield::ClusterSignal => self.report.cluster_signals += 1,
                Yield::Watch => self.raise_for_access(wave, lds, Trap::Flagged),
                Yield::Arithmetic => {
                    if !self.controls.flags.contains(DebugFlags::PRECISE_ALU) {
                        let lateness = self.hazards.arithmetic_lateness();
                        self.run_on(wave, lds, lateness, None);
                    }
                    wave.raise(Trap::Flagged, &self.handler);
                }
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
                    self.report_fault(fault);
                    let trap = Trap::Memory(fault.cause);
                    match fault.access {
                        Access::Execute if wave.is_privileged() => return State::Halted,
                        Access::Execute => wave.raise(trap, &self.handler),
                        _ if wave.pc == wave.yielded_at => wave.raise(trap, &self.handler),
                        _ => self.raise_for_access(wave, lds, trap),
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

    fn report_fault(&mut self, fault: Fault) {
        if fault.cause != FaultCause::Aperture {
            self.report.interrupts.push(Interrupt::PageFault(fault));
        }
    }

    /// Enters the trap handler for the access that was just made: at once in the precise mode, and
    /// otherwise when it completes.
    fn raise_for_access(&mut self, wave: &mut Wave, lds: &mut [u8], trap: Trap) {
        if !self.controls.flags.contains(DebugFlags::PRECISE_MEMORY) {
            let family = self.gpu.family;
            let access = access::Access::decode(family, &self.code_at(wave.yielded_at));
            let outstanding = access.and_then(|access| Outstanding::new(family, &access));
            let lateness = self.hazards.memory_lateness();
            self.run_on(wave, lds, lateness, outstanding);
        }
        wave.raise(trap, &self.handler);
    }

    /// Runs at most `count` instructions while an exception is on its way. It arrives by the wait
    /// for its `access`, and before a barrier, a trap or the end.
    fn run_on(
        &mut self,
        wave: &mut Wave,
        lds: &mut [u8],
        count: u32,
        mut access: Option<Outstanding>,
    ) {
        let (family, mut causes) = (self.gpu.family, Vec::new());
        for _ in 0..count {
            let bytes = self.code_at(wave.pc);
            let flow =
                Instruction::decode(family, &bytes).map_or(Flow::Irregular, |next| next.flow);
            let is_awaited = (access.as_mut()).is_some_and(|it| it.is_awaited_by(family, &bytes));
            if wave.is_privileged()
                || matches!(
                    flow,
                    Flow::End | Flow::Trap(_) | Flow::Barrier | Flow::Irregular
                )
                || (is_awaited && self.hazards.traps_before_wait())
            {
                break;
            }
            match self.execute(wave, lds, 1) {
                Yield::Interrupt { m0, privileged } => self.interrupt(m0, privileged),
                Yield::BarrierSignal => self.report.barrier_signals += 1,
                Yield::ClusterSignal => self.report.cluster_signals += 1,
                Yield::Fault(fault) => {
                    self.report_fault(fault);
                    causes.push(Trap::Memory(fault.cause));
                }
                _ => {}
            }
            if is_awaited {
                break;
            }
        }
        for cause in causes {
            wave.raise(cause, &self.handler);
        }
    }

    /// The bytes of the instruction at `address`, or none if it cannot be read.
    fn code_at(&mut self, address: u64) -> Vec<u8> {
        let words = (address..)
            .step_by(4)
            .take(MAX_BYTES / 4)
            .map_while(|address| {
                let mut word = [0; 4];
                self.port.read(address, &mut word).ok().map(|()| word)
            });
        words.flatten().collect()
    }
}
