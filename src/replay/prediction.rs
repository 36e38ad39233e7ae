//! Holding the interpreter against a GPU, one instruction at a time.

use wavestub_arch::instruction::MAX_BYTES;
use wavestub_isa as isa;

use super::Error;
use super::compare::{Slack, Target};
use super::machine::Machine;
use crate::gpu::{GpuState, Wave, is_close};

/// What the interpreter makes of a wave's next instruction.
pub struct Prediction {
    pub mnemonic: &'static str,
    after: isa::Wave,
}

impl Prediction {
    pub fn of(gpu: &GpuState, wave: &Wave) -> Result<Self, Error> {
        let (mut machine, mut world) = Machine::ahead_of(gpu, wave)?;
        let mut code = [0u32; MAX_BYTES / 4];
        gpu.read_global(wave.pc(), bytemuck::cast_slice_mut(&mut code))?;
        machine.run_to(&mut world, gpu, 1)?;
        Ok(Self {
            mnemonic: world
                .setting
                .target
                .identify(&code)
                .map_or("an unknown instruction", |it| it.mnemonic),
            after: (*machine.members[0].registers).clone(),
        })
    }

    /// How the wave differs from it, now that the GPU has run the instruction.
    pub fn difference(mut self, gpu: &GpuState, wave: &Wave) -> Result<Option<String>, Error> {
        let real = Target::of(gpu, wave)?;
        if self.after.liberties.last_bit {
            // The manuals leave the last bits open, and in double precision many, so those are not compared.
            let is_wide = self.mnemonic.ends_with("f64");
            let pairs = self
                .after
                .vgprs
                .as_flattened_mut()
                .iter_mut()
                .zip(real.registers.vgprs.as_flattened());
            pairs
                .filter(|(own, real)| is_wide || is_close(**real, **own))
                .for_each(|(own, real)| *own = *real);
            let pairs = self
                .after
                .sgprs_mut()
                .iter_mut()
                .zip(real.registers.sgprs());
            pairs
                .filter(|(own, real)| is_close(**real, **own))
                .for_each(|(own, real)| *own = *real);
        }
        let scc = |it: &isa::Wave| {
            it.status() & isa::hwreg::status::SCC | it.state_priv() & isa::hwreg::state_priv::SCC
        };
        Ok(
            match real.register_difference(&self.after, None, Slack::default()) {
                Some((kind, index, lane, real, own)) => Some(format!(
                    "{} gives {real:#x} in {kind}{index}, lane {lane}, and the interpreter {own:#x}",
                    self.mnemonic
                )),
                None if (real.registers.pc, scc(&real.registers))
                    != (self.after.pc, scc(&self.after)) =>
                {
                    Some(format!(
                        "{} gives another pc or SCC than the interpreter",
                        self.mnemonic
                    ))
                }
                None => None,
            },
        )
    }
}
