//! Precision modes, and the choice of arithmetic traps.
//!
//! The driver's launch override cannot turn off the clamp mode that hides arithmetic exceptions,
//! and some drivers refuse it outright. So both settings go into the loaded kernel descriptors,
//! from which every GPU starts its waves.

use std::collections::BTreeMap;
use std::ops::Range;

use wavestub_arch::hw::descriptor::{RSRC_OFFSET, RSRC1_DX10_CLAMP, RSRC2_EXCP_EN};
use wavestub_kfd::{DebugFlags, TrapMask};

use crate::gpu::device::driver::Driver;
use crate::gpu::events::Events;
use crate::gpu::state::Intent;
use crate::gpu::{CodeObject, GpuState, Result, Stop, StopReason};
use crate::linux::undo::{Bytes, Change, Key};

#[derive(Default)]
pub struct Modes {
    flags: DebugFlags,
    arithmetic: TrapMask,
    /// What the two resource words of each changed kernel descriptor held.
    kernels: BTreeMap<u64, [u32; 2]>,
}

impl Modes {
    pub fn flags(&self) -> DebugFlags {
        self.flags
    }

    pub fn traps_arithmetic(&self) -> bool {
        !self.arithmetic.is_empty()
    }

    /// Forgets the descriptors in code that has gone.
    pub fn forget_kernels(&mut self, range: Range<u64>, gpu: &GpuState) {
        for (descriptor, _) in self.kernels.extract_if(range, |_, _| true) {
            gpu.memory().erase(Key::Patch(descriptor + RSRC_OFFSET));
        }
    }

    /// Turns modes on or off, now or when the runtime starts. Every queue must be suspended.
    pub fn set(
        &mut self,
        modes: DebugFlags,
        on: bool,
        driver: &Driver,
        gpu: &GpuState,
    ) -> Result<()> {
        let old = self.flags;
        self.flags.set(modes, on);
        if self.flags == old || gpu.runtime().is_none() {
            return Ok(());
        }
        self.send(driver)
    }

    /// Tells a runtime that has just started what was chosen before.
    pub fn apply(&mut self, driver: &Driver) -> Result<()> {
        match self.flags.is_empty() {
            true => Ok(()),
            false => self.send(driver),
        }
    }

    fn send(&mut self, driver: &Driver) -> Result<()> {
        (driver.set_flags(self.flags)).inspect_err(|_| self.flags = DebugFlags::empty())
    }

    /// Changes the traps in every kernel and every wave. Every queue must be suspended.
    pub fn set_arithmetic(
        &mut self,
        traps: TrapMask,
        gpu: &mut GpuState,
        events: &mut Events,
    ) -> Result<()> {
        let old = std::mem::replace(&mut self.arithmetic, traps);
        if old == traps {
            return Ok(());
        }
        // Until the waves are stored, they may have the old traps or the new.
        gpu.memory()
            .record(Change::ArithmeticTraps((old | traps).bits()));
        let originals = std::mem::take(&mut self.kernels);
        for (&descriptor, words) in &originals {
            gpu.memory()
                .write(descriptor + RSRC_OFFSET, bytemuck::bytes_of(words))?;
            gpu.memory().erase(Key::Patch(descriptor + RSRC_OFFSET));
        }
        for wave in gpu.table_mut().all_mut() {
            let original = wave
                .dispatch()
                .and_then(|dispatch| originals.get(&dispatch.descriptor))
                .copied();
            let own = original.map_or(
                wave.state().arithmetic_traps() & !old.bits(),
                |[_, rsrc2]| RSRC2_EXCP_EN.get(rsrc2),
            );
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
        for object in gpu.code_objects().cloned().collect::<Vec<_>>() {
            self.prepare_kernels(&object, gpu, events);
        }
        Ok(())
    }

    /// Puts the chosen traps into an object's kernel descriptors.
    pub fn prepare_kernels(&mut self, object: &CodeObject, gpu: &GpuState, events: &mut Events) {
        let (traps, Some(target)) = (self.arithmetic, object.target) else {
            return;
        };
        if traps.is_empty() {
            return;
        }
        let prepared = gpu.kernel_descriptors(object).and_then(|descriptors| {
            descriptors.into_iter().try_for_each(|descriptor| {
                let original: [u32; 2] = gpu.memory().read_pod(descriptor + RSRC_OFFSET)?;
                let [mut rsrc1, rsrc2] = *self.kernels.entry(descriptor).or_insert(original);
                if target.family.has_clamp_mode() {
                    RSRC1_DX10_CLAMP.set(&mut rsrc1, false);
                }
                let words = [rsrc1, rsrc2 | RSRC2_EXCP_EN.place(traps.bits())];
                let [old, new]: [[u8; 8]; 2] =
                    [self.kernels[&descriptor], words].map(bytemuck::cast);
                gpu.memory().record(Change::Patch(Bytes::new(
                    descriptor + RSRC_OFFSET,
                    old,
                    new,
                )));
                gpu.memory()
                    .write(descriptor + RSRC_OFFSET, bytemuck::bytes_of(&words))
            })
        });
        if let Err(error) = prepared {
            events.notice(format_args!(
                "some kernels will not trap on arithmetic exceptions: {error}"
            ));
        }
    }
}
