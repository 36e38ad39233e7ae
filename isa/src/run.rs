//! The loop that fetches and runs a wave's instructions.

use std::cell::Cell;
use std::ops::Range;

use crate::encoded::Refusal;
use crate::footprint::{Decoded, Observer, Setting};
use crate::hwreg::status;
use crate::instruction::{Action, Instruction};
use crate::memory::{Port, Staging};
use crate::operand::Register;
use crate::vector::Workspace;
use crate::{
    Context, Fault, FaultCause, Trap, TrapHandler, UnknownInstruction, Wave, Yield, vector,
};

/// What an instruction asks of the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// The instruction is complete, and has set the flag of an enabled exception.
    Flagged,
    /// The instruction is complete, but the port holds a fault or a watch hit.
    Accessed,
    Sleep,
    Interrupt,
    BarrierSignal,
    ClusterSignal,
    /// These leave the pc at the instruction.
    Barrier,
    ClusterBarrier,
    /// The register holds one less than the number of waves that meet.
    GridBarrier(Register),
    End,
    Trap(Trap),
    /// The wave's state asks for this feature, which the interpreter lacks.
    NotModelled(&'static str),
    Refused,
}

/// What instructions can ask of the GPU, apart from memory.
pub(crate) struct Services {
    pub handler: TrapHandler,
    pub doorbell_id: u32,
    pub clock: u64,
    pub barrier_signals: u32,
}

/// Room for what an instruction makes on its way. Between two barriers, a wave often runs for less
/// time than it would take to clear it, so each thread keeps its own.
type Room = Box<(Workspace, Staging)>;

thread_local! {
    static ROOM: Cell<Option<Room>> = const { Cell::new(None) };
}

/// Asks a question before each instruction in a range.
struct Asker<'a> {
    start: u64,
    span: u64,
    stops: &'a mut dyn FnMut(&Wave) -> bool,
}

impl Observer for Asker<'_> {
    #[inline(always)]
    fn before(&mut self, wave: &Wave, _: Decoded<'_>, _: &[u8]) -> bool {
        self.stops_at_bad_fetch(wave)
    }

    #[inline(always)]
    fn after(&mut self, _: &Wave, _: Decoded<'_>) {}

    #[inline(always)]
    fn stops_at_bad_fetch(&mut self, wave: &Wave) -> bool {
        wave.pc.wrapping_sub(self.start) < self.span && (self.stops)(wave)
    }
}

impl Wave {
    /// Runs at most `budget` instructions.
    pub fn run(&mut self, context: &mut Context<'_>, budget: u32) -> Yield {
        self.run_until(context, budget, 0..0, &mut |_| false)
    }

    /// Like [`Self::run`], but asks `stops` before each instruction at one of these addresses. If
    /// it says so, the rest of the budget is given up.
    pub fn run_until(
        &mut self,
        context: &mut Context<'_>,
        budget: u32,
        addresses: Range<u64>,
        stops: &mut dyn FnMut(&Self) -> bool,
    ) -> Yield {
        let mut asker = Asker {
            start: addresses.start,
            span: addresses.end.saturating_sub(addresses.start),
            stops,
        };
        self.run_observed(context, budget, &mut asker)
    }

    /// Like [`Self::run`], but shows each instruction to an observer.
    pub fn run_observed(
        &mut self,
        context: &mut Context<'_>,
        budget: u32,
        observer: &mut impl Observer,
    ) -> Yield {
        let mut room = ROOM.take().unwrap_or_default();
        let reason = self.run_in(&mut room, context, budget, observer);
        ROOM.set(Some(room));
        reason
    }

    #[inline(never)]
    fn run_in(
        &mut self,
        (workspace, staging): &mut (Workspace, Staging),
        context: &mut Context<'_>,
        budget: u32,
        observer: &mut impl Observer,
    ) -> Yield {
        let Context {
            handler,
            doorbell_id,
            clock,
            apertures,
            watches,
            ..
        } = *context;
        let services = Services {
            handler,
            doorbell_id,
            clock,
            barrier_signals: context.barrier_signals,
        };
        let mut port = Port::new(context.memory, context.lds, apertures, watches);
        port.checks_lds = context.checks_lds;
        let setting = &Setting {
            target: self.target,
            apertures,
            size: self.size,
        };
        for _ in 0..budget {
            if self.is_halted() {
                return Yield::Halt;
            }
            let pc = self.pc;
            let instruction =
                match context
                    .code
                    .instruction(&self.target, pc, self.banks(), port.memory)
                {
                    Ok(instruction) => instruction,
                    Err(_) if observer.stops_at_bad_fetch(self) => break,
                    Err(fault) => return Yield::Fault(fault),
                };
            let decoded = Decoded {
                instruction,
                setting,
            };
            if observer.before(self, decoded, port.lds()) {
                break;
            }
            let stepping = self.is_stepping() && !self.is_privileged();
            self.pc = pc.wrapping_add(4 * instruction.length as u64);
            let flow = match &instruction.action {
                Action::Nothing => Flow::Next,
                Action::Scalar(salu) => salu.execute(self, &apertures),
                Action::Control(control) => control.execute(self, &apertures, &services),
                Action::Vector(valu) => vector::execute(valu, None, self, &apertures, workspace),
                Action::Pair(pair) => {
                    vector::execute(&pair[0], Some(&pair[1]), self, &apertures, workspace)
                }
                Action::CrossLane(exchange) => exchange.execute(self, &apertures),
                Action::Matrix(matrix) => matrix.execute(self, &apertures),
                Action::ScalarMemory(access) => access.execute(self, &mut port),
                Action::VectorMemory(access) => access.execute(self, &mut port, staging),
                Action::Refused(Refusal::Illegal) => Flow::Trap(Trap::IllegalInstruction),
                Action::Refused(Refusal::NotModelled(_)) => Flow::Refused,
            };
            observer.after(self, decoded);
            if flow == Flow::Next && !stepping {
                self.executed += 1;
            } else if let Some(reason) =
                self.conclude(flow, instruction, pc, stepping, &mut port, &handler)
            {
                return reason;
            }
        }
        if self.is_halted() {
            Yield::Halt
        } else {
            Yield::Budget
        }
    }

    /// Finishes the instruction at `pc`, which did more than go on to the next.
    #[cold]
    fn conclude(
        &mut self,
        flow: Flow,
        instruction: &Instruction,
        pc: u64,
        stepping: bool,
        port: &mut Port<'_>,
        handler: &TrapHandler,
    ) -> Option<Yield> {
        self.yielded_at = pc;
        // A step's own trap shows the handler any flags.
        let reason = match flow {
            Flow::Next => None,
            Flow::Flagged => (!stepping).then_some(Yield::Arithmetic),
            Flow::Accessed if port.fault.is_some_and(|fault| self.would_replay(fault)) => {
                self.pc = pc;
                return port.fault.take().map(Yield::Fault);
            }
            Flow::Accessed => {
                let hit = self.flag_watch_hits(std::mem::take(&mut port.watch_hits));
                let watch = (hit && !stepping).then_some(Yield::Watch);
                port.fault.take().map(Yield::Fault).or(watch)
            }
            Flow::Sleep => Some(Yield::Sleep),
            Flow::BarrierSignal => Some(Yield::BarrierSignal),
            Flow::ClusterSignal => Some(Yield::ClusterSignal),
            Flow::Interrupt => Some(Yield::Interrupt {
                m0: self.m0(),
                privileged: self.is_privileged(),
            }),
            Flow::Barrier => {
                self.pc = pc;
                return Some(Yield::Barrier);
            }
            Flow::ClusterBarrier => {
                self.pc = pc;
                return Some(Yield::ClusterBarrier);
            }
            Flow::GridBarrier(register) => {
                self.pc = pc;
                let others = self.vector(register)[self.active().trailing_zeros() as usize % 64];
                return Some(Yield::GridBarrier {
                    waves: others.saturating_add(1),
                });
            }
            Flow::End => {
                self.pc = pc;
                self.executed += 1;
                return (!self.trap_at_end(handler)).then_some(Yield::End);
            }
            Flow::Trap(Trap::Instruction(_)) if handler.entry == 0 => None,
            Flow::Trap(trap) => {
                self.pc = pc;
                self.executed += 1;
                self.raise(trap, handler);
                return None;
            }
            Flow::NotModelled(_) | Flow::Refused => {
                self.pc = pc;
                return Some(Yield::Unknown(self.describe(instruction, flow)));
            }
        };
        self.executed += 1;
        if stepping {
            self.raise(Trap::Step, handler);
        }
        reason
    }

    /// With XNACK on, a page fault takes the wave back to the access, to try it again.
    fn would_replay(&self, fault: Fault) -> bool {
        self.family().generation() == 9
            && self.status & status::ALLOW_REPLAY != 0
            && fault.cause != FaultCause::Aperture
    }

    fn describe(&self, instruction: &Instruction, flow: Flow) -> UnknownInstruction {
        let name = match (&instruction.action, flow) {
            (Action::Refused(Refusal::NotModelled(name)), _) => name.clone(),
            (_, Flow::NotModelled(feature)) => format!("{} with {feature}", instruction.mnemonic),
            _ => instruction.mnemonic.into(),
        };
        let words = instruction.words[..instruction.length].to_vec();
        UnknownInstruction {
            target: self.target.name,
            pc: self.pc,
            name,
            words,
        }
    }
}
