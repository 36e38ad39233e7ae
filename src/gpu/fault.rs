//! Exceptions: their cause, address and lane, and handing them to the runtime.

use std::collections::{BTreeMap, BTreeSet};

use nix::unistd::Pid;
use wavestub_arch::access::{Access, Operands};
use wavestub_arch::effect::Effect;
use wavestub_arch::instruction::{ASSERT_TRAP, BREAKPOINT_TRAP, DEBUG_TRAP, TRAP_BYTES};
use wavestub_arch::{AddressSpace, Register};
use wavestub_kfd::{Capability, Exceptions, GpuId, MemoryException, QueueId, TrapMask};

use super::driver::Raised;
use super::evidence::Listings;
use super::registers::{Touch, WaveOperands};
use super::render_node::RenderNode;
use super::scan::Outcome;
use super::wave::Intent;
use super::{BadAccess, Error, Event, Fault, Gpu, Lane, Result, Stop, StopReason, Wave, WaveId};

const PAGE_BYTES: u64 = 4096;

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
}

impl Gpu {
    /// Hands to the runtime the faults that were reported since the last resume.
    pub fn forward_faults(&mut self) -> Result<()> {
        for fault in std::mem::take(&mut self.faults.withheld) {
            match fault {
                Fault::Page(page) => self.forward(
                    Exceptions::DEVICE_MEMORY_VIOLATION,
                    page.gpu_id,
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
        for (agent, page) in self.faults.pages.clone() {
            if self.faults.heard.insert(agent) {
                self.suspend_all()?;
                if !self
                    .waves()
                    .any(|wave| wave.agent == agent && wave.has_memory_violation())
                {
                    self.report_fault(Fault::Page(page));
                }
            }
        }
        Ok(())
    }

    /// Drops the faults that the client has resumed from without forwarding them.
    pub(super) fn retire_faults(&mut self) -> Result<()> {
        self.faults
            .withheld
            .retain(|fault| self.events.contains(&Event::Fault(*fault)));
        for (agent, page) in self.faults.pages.clone() {
            let shown = self
                .waves()
                .any(|wave| wave.agent == agent && wave.has_memory_violation());
            if !shown && !self.faults.withheld.contains(&Fault::Page(page)) {
                self.clear_page_fault(agent)?;
            }
        }
        Ok(())
    }

    fn clear_page_fault(&mut self, agent: GpuId) -> Result<()> {
        self.faults.pages.remove(&agent);
        self.faults.heard.remove(&agent);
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
        listings: &mut Listings,
    ) -> Result<Option<Stop>> {
        let wave = self.wave(outcome.wave)?;
        let stop = self.find_exception(wave, outcome, listings);
        Ok(match self.recorded.get(&wave.id) {
            Some(record) => {
                let page = self.faults.pages.get(&wave.agent).copied();
                stop.map(|stop| record.restore(stop, wave, page))
            }
            None => stop,
        })
    }

    fn find_exception(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        listings: &mut Listings,
    ) -> Option<Stop> {
        let causes = outcome.causes;
        // Every active lane has run a trap or an illegal instruction.
        let lane = Lane::each_of(wave.exec() & wave.lane_mask()).next();
        let reason = match outcome.trap {
            _ if causes.memory_violation || causes.address_error => {
                return Some(self.bad_access(wave, outcome, listings));
            }
            _ if causes.illegal_instruction => StopReason::IllegalInstruction,
            _ if causes.arithmetic != 0 => {
                return Some(self.bad_arithmetic(wave, outcome, listings));
            }
            0 if !causes.wave_edge => return None,
            // A debugger that writes a core has already moved the pc back.
            BREAKPOINT_TRAP if self.driver.is_none() => {
                return Some(Stop::plain(StopReason::Breakpoint));
            }
            ASSERT_TRAP => {
                let instruction = wave.state.pc().checked_sub(TRAP_BYTES as u64);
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

    fn bad_access(&self, wave: &Wave, outcome: &Outcome, listings: &mut Listings) -> Stop {
        let page = self
            .faults
            .pages
            .get(&wave.agent)
            .copied()
            .filter(|page| outcome.causes.memory_violation && page.imprecise == 0);
        let stop = |access, lane, instruction, exact| {
            let reason = if outcome.causes.memory_violation {
                StopReason::MemoryViolation
            } else {
                StopReason::AddressError
            };
            Stop {
                reason: reason(access),
                lane,
                instruction,
                exact,
            }
        };
        let only_page = BadAccess {
            page,
            ..BadAccess::default()
        };
        if self.memory.live().is_ok() && self.memory.read_pod::<u32>(wave.state.pc()).is_err() {
            // It jumped to where there is no code.
            return stop(only_page, None, None, true);
        }
        let in_page = |touch: &Touch| {
            page.is_some_and(|page| {
                touch.overlaps(
                    AddressSpace::Global,
                    page.va / PAGE_BYTES * PAGE_BYTES,
                    PAGE_BYTES,
                )
            })
        };
        // The device keeps only its first fault, so this wave's may lie in another page.
        let is_bad = |touch: &Touch| {
            let mut bytes = vec![0; touch.size as usize];
            let lane = touch.lane.unwrap_or_default();
            let read = self.read(wave.id, lane, touch.space, touch.address, &mut bytes);
            // A core from the runtime has no page, and leaves out only what was not mapped.
            let is_unmapped = |error: Error| {
                !error.is_unavailable()
                    || (matches!(error, Error::NotDumped(_)) && self.has_whole_memory())
            };
            touch.space != AddressSpace::Local && read.is_err_and(is_unmapped)
        };
        let (suspects, exact) = self.suspects(wave, outcome, listings);
        let operands = WaveOperands::new(self, wave);
        for suspect in &suspects {
            let touches = suspect.touches(&operands).unwrap_or_default();
            let named = touches.iter().find(|touch| in_page(touch));
            if let Some(touch) = named.or_else(|| touches.iter().find(|touch| is_bad(touch))) {
                let address = self.to_generic(wave.id, touch.space, touch.address);
                let access = BadAccess {
                    page: page.filter(|_| named.is_some()),
                    operands: Some((
                        suspect.access.kind,
                        touch.size,
                        address.unwrap_or(touch.address),
                    )),
                    overwritten: false,
                    is_private: touch.space == AddressSpace::PrivateLane,
                };
                return stop(access, touch.lane, Some(suspect.address), exact);
            }
        }
        let Some(culprit) = suspects.first().filter(|_| exact) else {
            return stop(only_page, None, None, false);
        };
        let access = BadAccess {
            overwritten: culprit.is_lost(),
            ..only_page
        };
        let lane = only_lane_for(wave, &operands, &culprit.access, page);
        stop(access, lane, Some(culprit.address), true)
    }

    fn bad_arithmetic(&self, wave: &Wave, outcome: &Outcome, listings: &mut Listings) -> Stop {
        let traps = TrapMask::from_bits_retain(outcome.causes.arithmetic);
        let precise = self.settings.precise_alu || outcome.stepped.is_some();
        let culprit = precise
            .then(|| self.candidates(wave, outcome, true, listings).pop())
            .flatten();
        let lane = culprit.as_ref().and_then(|(_, bytes)| {
            let effect = Effect::of(wave.family(), wave.lanes, bytes)?;
            let operands = WaveOperands::new(self, wave);
            let has = |lane: &Lane, test: &dyn Fn(u32) -> bool| {
                effect.vectors().any(|result| match result.register() {
                    Register::Vector(index) => {
                        operands.vector(index, lane.0.into()).is_some_and(test)
                    }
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

/// The one lane that can have touched `page`, going by what is left of its address.
fn only_lane_for(
    wave: &Wave,
    operands: &WaveOperands,
    access: &Access,
    page: Option<MemoryException>,
) -> Option<Lane> {
    let upper = access.surviving_upper_half().zip(page);
    let can_have = |lane: &Lane| {
        upper.is_none_or(|(register, page)| {
            // An offset can carry into the upper half, or borrow from it.
            let half = operands.vector(register, lane.0.into());
            half.is_none_or(|half| u64::from(half).abs_diff(page.va >> 32) <= 1)
        })
    };
    only(Lane::each_of(wave.exec()).filter(can_have)).filter(|_| !access.is_scalar())
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
