//! Exceptions: their cause, address and lane, and handing them to the runtime.

use std::collections::{BTreeMap, BTreeSet};

use wavestub_arch::AddressSpace;
use wavestub_arch::access::{self, Operands};
use wavestub_arch::instruction::{ASSERT_TRAP, BREAKPOINT_TRAP, DEBUG_TRAP, TRAP_BYTES};
use wavestub_kfd::{Capability, Exceptions, GpuId, MemoryException, QueueId, TrapMask};

use super::evidence::Listings;
use super::registers::{Touch, WaveOperands};
use super::scan::Outcome;
use super::wave::Intent;
use super::{BadAccess, Event, Fault, Gpu, Lane, Result, Stop, StopReason, Wave, WaveId};

const PAGE_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Faults {
    /// Each device's first page fault. It stays raised in the driver, which loses its address
    /// when it is cleared, until it is handed to the runtime or the client goes on without.
    pub pages: BTreeMap<GpuId, MemoryException>,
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

    /// If a wave's stop is only approximate, a sentence that says so and how to make it exact.
    pub fn precision_advice(&self, wave: WaveId) -> Option<String> {
        let wave = self.wave(wave).ok()?;
        let stop = wave.stop().filter(|stop| !stop.exact)?;
        let (setting, capability, on) = match stop.reason {
            StopReason::Arithmetic(_) => (
                "precise-alu",
                Capability::PRECISE_ALU,
                self.settings.precise_alu,
            ),
            _ => (
                "precise-memory",
                Capability::PRECISE_MEMORY,
                self.settings.precise_memory,
            ),
        };
        let cure = if on {
            return Some(
                "the lane is approximate: the instruction has overwritten its own address".into(),
            );
        } else if self.require(capability, "", "").is_ok() {
            format!("`monitor set {setting} on` or --{setting}")
        } else {
            "`monitor autostep`".into()
        };
        Some(format!(
            "the location is approximate, because the wave ran on past the cause: for an exact one, run again with {cure}"
        ))
    }

    pub(super) fn report_fault(&mut self, fault: Fault) {
        self.faults.withheld.push(fault);
        self.emit(Event::Fault(fault));
    }

    pub(super) fn fetch_page_faults(&mut self) -> Result<()> {
        let Some(driver) = &self.driver else {
            return Ok(());
        };
        for agent in self.agents.iter().map(|agent| agent.id) {
            if let Some(page) = driver.exception::<MemoryException>(
                Exceptions::DEVICE_MEMORY_VIOLATION,
                agent,
                false,
            )? {
                self.faults.pages.insert(
                    agent,
                    MemoryException {
                        gpu_id: agent,
                        ..page
                    },
                );
            }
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
        let (wave, causes) = (self.wave(outcome.wave)?, outcome.causes);
        let reason = match outcome.trap {
            _ if causes.memory_violation || causes.address_error => {
                return Ok(Some(self.bad_access(wave, outcome, listings)));
            }
            _ if causes.illegal_instruction => StopReason::IllegalInstruction,
            _ if causes.arithmetic != 0 => {
                return Ok(Some(self.bad_arithmetic(wave, outcome, listings)));
            }
            0 if !causes.wave_edge => return Ok(None),
            // A debugger that writes a core has already moved the pc back.
            BREAKPOINT_TRAP if self.driver.is_none() => StopReason::Breakpoint,
            ASSERT_TRAP => {
                let instruction = wave.state.pc().checked_sub(TRAP_BYTES as u64);
                return Ok(Some(Stop {
                    instruction,
                    ..Stop::plain(StopReason::Assert)
                }));
            }
            DEBUG_TRAP => StopReason::DebugTrap,
            id => StopReason::Trap(id),
        };
        Ok(Some(Stop::plain(reason)))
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
            operands: None,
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
            let read = self.read(
                wave.id,
                touch.lane.unwrap_or_default(),
                touch.space,
                touch.address,
                &mut bytes,
            );
            in_page(touch)
                || (touch.space != AddressSpace::Local
                    && read.is_err_and(|error| !error.is_unavailable()))
        };
        let (suspects, exact) = self.suspects(wave, outcome, listings);
        let operands = WaveOperands::new(self, wave);
        for suspect in suspects.iter().filter(|suspect| suspect.intact) {
            if let Some(touch) = operands.touches(&suspect.access).find(is_bad) {
                let access = BadAccess {
                    page: page.filter(|_| in_page(&touch)),
                    operands: Some((
                        suspect.access.kind,
                        touch.size,
                        self.to_generic(wave.id, touch.space, touch.address)
                            .unwrap_or(touch.address),
                    )),
                };
                return stop(access, touch.lane, Some(suspect.address), exact);
            }
        }
        stop(
            only_page,
            None,
            suspects
                .first()
                .filter(|_| exact)
                .map(|suspect| suspect.address),
            exact,
        )
    }

    fn bad_arithmetic(&self, wave: &Wave, outcome: &Outcome, listings: &mut Listings) -> Stop {
        let traps = TrapMask::from_bits_retain(outcome.causes.arithmetic);
        let precise = self.settings.precise_alu || outcome.stepped.is_some();
        let culprit = precise
            .then(|| self.candidates(wave, outcome, true, listings).pop())
            .flatten();
        // The lane is the first whose result, as a float, is what the exception gives.
        let lane = culprit.as_ref().and_then(|(_, bytes)| {
            let (result, operands) = (
                access::arithmetic_result(wave.family(), bytes)?,
                WaveOperands::new(self, wave),
            );
            Lane::each_of(wave.exec()).find(|lane| {
                operands
                    .vector(result, lane.0.into())
                    .map(f32::from_bits)
                    .is_some_and(|value| {
                        (value.is_nan() && traps.contains(TrapMask::FP_INVALID))
                            || (value.is_infinite()
                                && traps.intersects(
                                    TrapMask::FP_DIVIDE_BY_ZERO | TrapMask::FP_OVERFLOW,
                                ))
                    })
            })
        });
        Stop {
            reason: StopReason::Arithmetic(traps),
            lane,
            exact: culprit.is_some(),
            instruction: culprit.map(|(address, _)| address),
        }
    }
}
