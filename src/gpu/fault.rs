//! Exceptions: their cause, and handing them to the runtime.

use std::collections::{BTreeMap, BTreeSet};

use nix::unistd::Pid;
use wavestub_arch::Register;
use wavestub_arch::effect::Effect;
use wavestub_arch::instruction::{ASSERT_TRAP, BREAKPOINT_TRAP, DEBUG_TRAP, TRAP_BYTES};
use wavestub_arch::state::Role;
use wavestub_kfd::{Capability, Exceptions, GpuId, MemoryException, QueueId, TrapMask};

use super::bad_access::{Mappings, only};
use super::driver::Raised;
use super::look_back::LookBack;
use super::registers::WaveOperands;
use super::render_node::RenderNode;
use super::scan::Outcome;
use super::wave::Intent;
use super::{BadAccess, Event, Fault, Gpu, Lane, Result, Stop, StopReason, Wave, WaveId};

#[derive(Default)]
pub struct Faults {
    /// Each device's first page fault. It stays raised in the driver, which loses its address
    /// when it is cleared, until it is handed to the runtime or the client goes on without.
    pub pages: BTreeMap<GpuId, MemoryException>,
    /// The page that each device's render node last gave. The node does not record every fault,
    /// so the same page again may be the old record.
    last: BTreeMap<GpuId, u64>,
    /// The devices whose page fault the client has heard of.
    heard: BTreeSet<GpuId>,
    /// The faults of no wave that the runtime has not heard of.
    withheld: Vec<Fault>,
    /// For each device where that is known, whether its fault has cost the process its queues.
    pub evicted: BTreeMap<GpuId, bool>,
}

impl Faults {
    /// A device's page fault, if it has one and the driver has told its page.
    pub fn page_of(&self, agent: GpuId) -> Option<MemoryException> {
        self.pages
            .get(&agent)
            .copied()
            .filter(|page| page.imprecise == 0)
    }
}

impl Gpu {
    /// Hands to the runtime the faults of no wave that have not been dismissed.
    pub fn forward_faults(&mut self) -> Result<()> {
        for fault in std::mem::take(&mut self.faults.withheld) {
            match fault {
                Fault::Page(agent, _) => self.forward(
                    Exceptions::DEVICE_MEMORY_VIOLATION,
                    agent,
                    QueueId::default(),
                )?,
                Fault::Queue {
                    agent,
                    queue,
                    exceptions,
                } => self.forward(exceptions, agent, queue)?,
            }
        }
        Ok(())
    }

    /// If a wave's stop leaves something unknown, a sentence that says so and how to learn it.
    pub fn precision_advice(&self, wave: WaveId) -> Option<String> {
        const AUTOSTEP: &str = "`monitor autostep KERNEL` or --autostep KERNEL";
        let stop = self.wave(wave).ok()?.stop()?;
        let (setting, capability) = match stop.reason {
            StopReason::Arithmetic(_) => ("precise-alu", Capability::PRECISE_ALU),
            _ => ("precise-memory", Capability::PRECISE_MEMORY),
        };
        let mode = match self.require(capability, "", "") {
            Ok(()) => format!("`monitor set {setting} on` or --{setting}"),
            Err(_) => AUTOSTEP.into(),
        };
        match stop.reason {
            StopReason::MemoryViolation(access) | StopReason::AddressError(access)
                if stop.exact =>
            {
                (access.operands.is_none() && access.overwritten).then(|| {
                    format!(
                        "the load has overwritten its own address: to learn that and its lane, \
                         run again with {AUTOSTEP}"
                    )
                })
            }
            _ if stop.exact => None,
            StopReason::Watchpoint(_) if self.settings.precise_memory => Some(format!(
                "the hit and its lane are approximate, because the instruction does not show its \
                 address: for exact ones, use {AUTOSTEP}"
            )),
            StopReason::Watchpoint(_) => Some(format!(
                "the hit, its lane and its location are approximate, because the wave ran on past \
                 the access: for exact ones, use {mode}"
            )),
            _ => Some(format!(
                "the location is approximate, because the wave ran on past the cause: for an \
                 exact one, run again with {mode}"
            )),
        }
    }

    pub(super) fn report_fault(&mut self, fault: Fault) {
        self.faults.withheld.push(fault);
        self.emit(Event::Fault(fault));
    }

    /// Asks the driver for the page faults that are new.
    pub(super) fn fetch_page_faults(&mut self) -> Result<()> {
        let Some(driver) = &self.driver else {
            return Ok(());
        };
        let pid = self.memory.live()?.pid();
        for gpu_id in self.agents.iter().map(|agent| agent.id) {
            if self.faults.pages.contains_key(&gpu_id) {
                continue;
            }
            let page = match driver.exception(Exceptions::DEVICE_MEMORY_VIOLATION, gpu_id, false)? {
                Raised::No => continue,
                Raised::With(page) => page,
                // Most drivers keep the record, but say that it has no bytes.
                Raised::WithoutData => {
                    let last = last_fault(pid, gpu_id);
                    let is_new = |page: &u64| self.faults.last.insert(gpu_id, *page) != Some(*page);
                    let page = last.filter(is_new);
                    MemoryException {
                        va: page.unwrap_or(0),
                        imprecise: page.is_none().into(),
                        ..MemoryException::default()
                    }
                }
            };
            self.faults
                .pages
                .insert(gpu_id, MemoryException { gpu_id, ..page });
        }
        Ok(())
    }

    /// Looks for the waves behind new page faults, and reports the faults that have none.
    pub(super) fn examine_page_faults(&mut self) -> Result<()> {
        self.fetch_page_faults()?;
        for agent in self.faults.pages.keys().copied().collect::<Vec<_>>() {
            if self.faults.heard.insert(agent) {
                self.suspend_all()?;
                if !self
                    .waves()
                    .any(|wave| wave.agent == agent && wave.has_memory_violation())
                {
                    let page = self.faults.page_of(agent);
                    let obstacle = |page| Mappings::default().obstacle_of(self, &page, false);
                    let access = BadAccess {
                        page,
                        obstacle: page.and_then(obstacle),
                        ..BadAccess::default()
                    };
                    self.report_fault(Fault::Page(agent, access));
                }
            }
        }
        Ok(())
    }

    /// Drops the faults of no wave that a poll has returned, without telling the runtime.
    pub fn dismiss_faults(&mut self) {
        (self.faults.withheld).retain(|fault| self.events.contains(&Event::Fault(*fault)));
    }

    /// Clears the page faults that neither a wave nor a withheld fault shows any more.
    pub(super) fn retire_faults(&mut self) -> Result<()> {
        for agent in self.faults.pages.keys().copied().collect::<Vec<_>>() {
            let is_its = |fault: &Fault| matches!(fault, Fault::Page(on, _) if *on == agent);
            let shown = self
                .waves()
                .any(|wave| wave.agent == agent && wave.has_memory_violation());
            if !shown && !self.faults.withheld.iter().any(is_its) {
                self.clear_page_fault(agent)?;
            }
        }
        Ok(())
    }

    fn clear_page_fault(&mut self, agent: GpuId) -> Result<()> {
        self.faults.pages.remove(&agent);
        self.faults.heard.remove(&agent);
        self.faults
            .evicted
            .retain(|on, evicted| *evicted || *on != agent);
        self.driver()?.exception::<MemoryException>(
            Exceptions::DEVICE_MEMORY_VIOLATION,
            agent,
            true,
        )?;
        // It may have hidden other sources.
        self.driver()?.wake();
        Ok(())
    }

    fn forward(&mut self, exceptions: Exceptions, agent: GpuId, queue: QueueId) -> Result<()> {
        self.driver()?.forward(exceptions, agent, queue)?;
        if exceptions.contains(Exceptions::DEVICE_MEMORY_VIOLATION) {
            // Every driver evicts the queues when it hands a page fault to the runtime.
            self.faults.evicted.insert(agent, true);
            self.clear_page_fault(agent)?;
        }
        Ok(())
    }

    /// Tells the runtime of these waves' stops. They stay halted, as the trap handler left them.
    pub(super) fn forward_waves(&mut self, waves: &[WaveId]) -> Result<()> {
        let mut by_queue: BTreeMap<(GpuId, QueueId), Exceptions> = BTreeMap::new();
        for id in waves {
            if let Some(wave) = self
                .waves
                .get_mut(id)
                .filter(|wave| wave.intent != Intent::Forwarded)
                && let Some(stop) = &wave.stop
            {
                wave.intent = Intent::Forwarded;
                *by_queue.entry((wave.agent, wave.queue)).or_default() |= stop.exception();
            }
        }
        for ((agent, queue), mut exceptions) in by_queue {
            if exceptions.contains(Exceptions::WAVE_MEMORY_VIOLATION)
                && self.faults.pages.contains_key(&agent)
            {
                exceptions |= Exceptions::DEVICE_MEMORY_VIOLATION;
            }
            self.forward(exceptions, agent, queue)?;
        }
        Ok(())
    }

    /// The stop of a wave that raised an exception or ran a trap of the program's own.
    pub(super) fn exception(
        &self,
        outcome: &Outcome,
        look_back: &mut LookBack,
        mappings: &Mappings,
    ) -> Result<Option<Stop>> {
        let wave = self.wave(outcome.wave)?;
        let stop = self.find_exception(wave, outcome, look_back, mappings);
        Ok(match self.recorded.get(&wave.id) {
            Some(record) => {
                let page = self.faults.page_of(wave.agent);
                stop.map(|stop| record.restore(stop, wave, page))
            }
            None => stop,
        })
    }

    fn find_exception(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        look_back: &mut LookBack,
        mappings: &Mappings,
    ) -> Option<Stop> {
        let causes = outcome.causes;
        // Every active lane has run a trap or an illegal instruction.
        let lane = Lane::each_of(wave.exec() & wave.lane_mask()).next();
        let reason = match outcome.trap {
            _ if causes.memory_violation || causes.address_error => {
                return Some(self.bad_access(wave, outcome, look_back, mappings));
            }
            _ if causes.illegal_instruction => StopReason::IllegalInstruction,
            _ if causes.arithmetic != 0 => {
                return Some(self.bad_arithmetic(wave, outcome, look_back));
            }
            0 if !causes.wave_edge => return None,
            // A debugger that writes a core has already moved the pc back.
            BREAKPOINT_TRAP if self.driver.is_none() => {
                return Some(Stop::plain(StopReason::Breakpoint));
            }
            ASSERT_TRAP => {
                let instruction = Some(self.assert_trap(wave));
                return Some(Stop {
                    instruction,
                    lane,
                    ..Stop::plain(StopReason::Assert)
                });
            }
            DEBUG_TRAP => StopReason::DebugTrap,
            id => StopReason::Trap(id),
        };
        Some(Stop {
            lane,
            ..Stop::plain(reason)
        })
    }

    /// The address of the `s_trap` of a failed assertion. Older trap handlers move the pc past it,
    /// and newer ones, with the same version of the debug ABI, leave the pc on it.
    fn assert_trap(&self, wave: &Wave) -> u64 {
        let pc = wave.state.pc();
        let before = pc.saturating_sub(TRAP_BYTES as u64);
        let is_trap = |at| self.fetch(wave, at).bytes() == wave.family().trap(ASSERT_TRAP);
        if is_trap(pc) && !is_trap(before) {
            pc
        } else {
            before
        }
    }

    fn bad_arithmetic(&self, wave: &Wave, outcome: &Outcome, look_back: &mut LookBack) -> Stop {
        let traps = TrapMask::from_bits_retain(outcome.causes.arithmetic);
        let precise = self.settings.precise_alu || outcome.stepped.is_some();
        let culprit = precise
            .then(|| self.last_instruction(wave, outcome, look_back))
            .flatten();
        let lane = culprit.as_ref().and_then(|(_, bytes)| {
            let effect = Effect::of(wave.family(), wave.lanes, bytes)?;
            let operands = WaveOperands::new(self, wave);
            let has = |lane: &Lane, test: &dyn Fn(u32) -> bool| {
                effect.vectors().any(|result| match result.register() {
                    Register::Vector(index) => operands
                        .vector_as(Role::Result, index, lane.0.into())
                        .is_some_and(test),
                    _ => false,
                })
            };
            let lanes = || Lane::each_of(wave.exec());
            let wide = lanes().find(|lane| has(lane, &|word| is_wide_result(traps, word)));
            wide.or_else(|| lanes().find(|lane| has(lane, &|word| is_half_result(traps, word))))
                .or_else(|| only(lanes()))
        });
        Stop {
            reason: StopReason::Arithmetic(traps),
            lane,
            exact: culprit.is_some(),
            instruction: culprit.map(|(address, _)| address),
        }
    }
}

/// The page of a GPU's last fault, where the driver's render node tells it.
fn last_fault(pid: Pid, gpu: GpuId) -> Option<u64> {
    // A driver before Linux 6.7 refuses the question.
    (RenderNode::borrow_all(pid, gpu).iter()).find_map(|node| node.last_fault().ok()?)
}

/// Whether a word is the float, or the upper half of the double, that these exceptions give.
fn is_wide_result(traps: TrapMask, word: u32) -> bool {
    const NANS: [u32; 2] = [0x7fc0_0000, 0x7ff8_0000];
    const INFINITIES: [u32; 2] = [0x7f80_0000, 0x7ff0_0000];
    let magnitude = word & i32::MAX as u32;
    gives(
        traps,
        NANS.contains(&magnitude),
        INFINITIES.contains(&magnitude),
    )
}

/// Whether either half of a word is the 16-bit float that these exceptions give.
fn is_half_result(traps: TrapMask, word: u32) -> bool {
    const NAN: u16 = 0x7e00;
    const INFINITY: u16 = 0x7c00;
    let magnitudes = [word as u16, (word >> 16) as u16].map(|half| half & i16::MAX as u16);
    gives(
        traps,
        magnitudes.contains(&NAN),
        magnitudes.contains(&INFINITY),
    )
}

fn gives(traps: TrapMask, nan: bool, infinity: bool) -> bool {
    let to_infinity =
        TrapMask::FP_DIVIDE_BY_ZERO | TrapMask::FP_OVERFLOW | TrapMask::INT_DIVIDE_BY_ZERO;
    (nan && traps.contains(TrapMask::FP_INVALID)) || (infinity && traps.intersects(to_infinity))
}
