//! Precision modes, and the choice of arithmetic traps.
//!
//! The driver's launch override cannot turn off the clamp mode that hides arithmetic exceptions,
//! and some drivers refuse it outright. So both settings go into the loaded kernel descriptors,
//! from which every GPU starts its waves.

use std::collections::BTreeMap;

use wavestub_arch::hw::descriptor::{RSRC_OFFSET, RSRC1_DX10_CLAMP, RSRC2_EXCP_EN};
use wavestub_kfd::{Capability, Capability2, DebugFlags, TrapMask};

use super::wave::Intent;
use super::{CodeObject, Error, Gpu, Result, Stop, StopReason};

const USE_AUTOSTEP: &str = ": `monitor autostep` is as exact, but slower";

#[derive(Default)]
pub struct Settings {
    pub precise_memory: bool,
    pub precise_alu: bool,
    pub lds_range: bool,
    pub arithmetic: TrapMask,
    /// What the two resource words of each changed kernel descriptor held.
    pub kernels: BTreeMap<u64, [u32; 2]>,
}

impl Settings {
    pub fn forget_kernels(&mut self) {
        self.kernels.clear();
    }
}

impl Gpu {
    /// Makes waves wait for each memory access, so that they stop right after a bad or watched one.
    pub fn set_precise_memory(&mut self, on: bool) -> Result<()> {
        if on {
            self.require(
                Capability::PRECISE_MEMORY,
                "precise memory mode",
                USE_AUTOSTEP,
            )?;
        }
        self.set_precision(on, self.settings.precise_alu)
    }

    /// Makes waves stop right after the instruction that raises an arithmetic exception.
    pub fn set_precise_alu(&mut self, on: bool) -> Result<()> {
        if on {
            self.require(Capability::PRECISE_ALU, "precise ALU mode", USE_AUTOSTEP)?;
        }
        self.set_precision(self.settings.precise_memory, on)
    }

    /// Makes an access beyond the workgroup's LDS an address error. Otherwise it does nothing.
    pub fn set_lds_range(&mut self, on: bool) -> Result<()> {
        if on {
            self.require_lds_range()?;
        }
        self.settings.lds_range = on;
        self.set_precision(self.settings.precise_memory, self.settings.precise_alu)
    }

    /// An older driver would take the flag and ignore it.
    fn require_lds_range(&self) -> Result<()> {
        let can = |it: Capability2| it.contains(Capability2::LDS_OUT_OF_RANGE);
        match self.agents.iter().find(|it| !can(it.device.capability2)) {
            Some(agent) => Err(Error::Unsupported {
                agent: agent.to_string(),
                feature: "check of the LDS range",
                cure: ": that takes gfx1250, and version 1.21 of the driver's interface",
            }),
            None => Ok(()),
        }
    }

    /// The driver's modes hold for a whole process, so each of its GPUs must have them.
    pub(super) fn require(
        &self,
        capability: Capability,
        feature: &'static str,
        cure: &'static str,
    ) -> Result<()> {
        match self
            .agents
            .iter()
            .find(|agent| !agent.device.capability.contains(capability))
        {
            Some(agent) => Err(Error::Unsupported {
                agent: agent.to_string(),
                feature,
                cure,
            }),
            None => Ok(()),
        }
    }

    fn set_precision(&mut self, memory: bool, alu: bool) -> Result<()> {
        self.while_suspended(|gpu| {
            (gpu.settings.precise_memory, gpu.settings.precise_alu) = (memory, alu);
            if gpu.runtime.is_some() {
                gpu.send_precision()
            } else {
                Ok(())
            }
        })
    }

    /// Tells a runtime that has just started what was chosen before.
    pub(super) fn apply_precision(&mut self) -> Result<()> {
        if self.settings.lds_range
            && let Err(error) = self.require_lds_range()
        {
            self.settings.lds_range = false;
            self.notice(format_args!("{error}"));
        }
        if self.settings.precise_memory || self.settings.precise_alu || self.settings.lds_range {
            self.send_precision()
        } else {
            Ok(())
        }
    }

    fn send_precision(&mut self) -> Result<()> {
        let mut flags = DebugFlags::empty();
        flags.set(DebugFlags::PRECISE_MEMORY, self.settings.precise_memory);
        flags.set(DebugFlags::PRECISE_ALU, self.settings.precise_alu);
        flags.set(DebugFlags::LDS_OUT_OF_RANGE, self.settings.lds_range);
        let sent = self.driver()?.set_flags(flags);
        sent.inspect_err(|_| {
            (self.settings.precise_memory, self.settings.precise_alu) = (false, false);
            self.settings.lds_range = false;
        })
    }

    /// Chooses the arithmetic exceptions that stop a wave, besides those that its kernel asks for.
    /// Returns a sentence on what else that changes.
    pub fn set_arithmetic_traps(&mut self, traps: TrapMask) -> Result<Option<String>> {
        self.while_suspended(|gpu| gpu.change_arithmetic_traps(traps & TrapMask::ARITHMETIC))?;
        let clamps = self
            .agents
            .iter()
            .filter_map(|agent| agent.target)
            .any(|target| target.family.has_clamp_mode());
        Ok((clamps && !traps.is_empty()).then(|| {
            "the clamp mode (DX10_CLAMP) would hide these exceptions, so it is off meanwhile: \
             an instruction that clamps its result now passes a NaN on, where it gave 0"
                .into()
        }))
    }

    pub(super) fn reset_settings(&mut self) -> Result<()> {
        if self.runtime.is_none() {
            return Ok(());
        }
        self.change_arithmetic_traps(TrapMask::empty())?;
        if std::mem::take(&mut self.settings.precise_memory)
            | std::mem::take(&mut self.settings.precise_alu)
            | std::mem::take(&mut self.settings.lds_range)
        {
            self.send_precision()?;
        }
        Ok(())
    }

    fn change_arithmetic_traps(&mut self, traps: TrapMask) -> Result<()> {
        let old = std::mem::replace(&mut self.settings.arithmetic, traps);
        if old == traps {
            return Ok(());
        }
        let originals = std::mem::take(&mut self.settings.kernels);
        for (&descriptor, words) in &originals {
            self.memory
                .write(descriptor + RSRC_OFFSET, bytemuck::bytes_of(words))?;
        }
        for wave in self.waves.values_mut() {
            let original = wave
                .dispatch()
                .and_then(|dispatch| originals.get(&dispatch.descriptor))
                .copied();
            let own = original.map_or(wave.state.arithmetic_traps() & !old.bits(), |[_, rsrc2]| {
                RSRC2_EXCP_EN.get(rsrc2)
            });
            // An exception that trapped only because we asked for it is none of the program's.
            let is_void = |stop: &mut Stop| matches!(stop.reason, StopReason::Arithmetic(raised) if raised.bits() & (own | traps.bits()) == 0);
            if wave.intent != Intent::Forwarded && wave.stop.take_if(is_void).is_some() {
                wave.edit().clear_causes();
            }
            if wave.has_fatal_stop() {
                continue;
            }
            wave.edit().set_arithmetic_traps(own | traps.bits());
            wave.edit().set_clamp(
                traps.is_empty()
                    && original.is_none_or(|[rsrc1, _]| RSRC1_DX10_CLAMP.is_set(rsrc1)),
            );
        }
        for object in self.code_objects().cloned().collect::<Vec<_>>() {
            self.prepare_kernels(&object);
        }
        Ok(())
    }

    /// Puts the chosen traps into an object's kernel descriptors.
    pub(super) fn prepare_kernels(&mut self, object: &CodeObject) {
        let (traps, Some(target)) = (self.settings.arithmetic, object.target) else {
            return;
        };
        if traps.is_empty() {
            return;
        }
        let prepared = self.kernel_descriptors(object).and_then(|descriptors| {
            descriptors.into_iter().try_for_each(|descriptor| {
                let original: [u32; 2] = self.memory.read_pod(descriptor + RSRC_OFFSET)?;
                let [mut rsrc1, rsrc2] =
                    *self.settings.kernels.entry(descriptor).or_insert(original);
                if target.family.has_clamp_mode() {
                    RSRC1_DX10_CLAMP.set(&mut rsrc1, false);
                }
                let words = [rsrc1, rsrc2 | RSRC2_EXCP_EN.place(traps.bits())];
                self.memory
                    .write(descriptor + RSRC_OFFSET, bytemuck::bytes_of(&words))
            })
        });
        if let Err(error) = prepared {
            self.notice(format_args!(
                "some kernels will not trap on arithmetic exceptions: {error}"
            ));
        }
    }
}
