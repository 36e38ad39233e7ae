//! A stopped wave of a [`Gpu`], as symbols see one.

use wavestub_arch::{AddressSpace, Family, Register};

use super::{AccessError, Launch, Storage, WaveState};
use crate::gpu::{self, Gpu, GpuState, Lane, Wave, WaveId};
use crate::replay;

impl From<gpu::Error> for AccessError {
    fn from(error: gpu::Error) -> Self {
        Self::Wave(error.to_string())
    }
}

/// A wave whose queue is suspended.
#[derive(Clone, Copy)]
pub struct Stopped<'a> {
    gpu: &'a GpuState,
    wave: &'a Wave,
}

impl<'a> Stopped<'a> {
    /// The wave `id`, if it still exists.
    pub fn new(gpu: &'a GpuState, id: WaveId) -> Result<Self, AccessError> {
        Ok(Self {
            gpu,
            wave: gpu.wave(id)?,
        })
    }
}

impl WaveState for Stopped<'_> {
    fn family(&self) -> &'static Family {
        self.wave.family()
    }

    fn call(&self, call: &replay::Call) -> Result<Vec<u32>, AccessError> {
        replay::call(self.gpu, self.wave, call)
            .map_err(|error| AccessError::Wave(error.to_string()))
    }

    fn free_stack(&self) -> Result<u64, AccessError> {
        replay::free_stack(self.gpu, self.wave)
            .map_err(|error| AccessError::Wave(error.to_string()))
    }

    fn to_generic(&self, lane: u32, space: AddressSpace, address: u64) -> Result<u64, AccessError> {
        Ok(self
            .gpu
            .to_generic(self.wave.id(), Lane(lane as u8), space, address)?)
    }

    fn lanes(&self) -> u32 {
        self.wave.lanes()
    }

    fn launch(&self) -> Option<Launch> {
        let dispatch = self.wave.dispatch()?;
        Some(Launch {
            kernel_entry: dispatch.entry,
            kernarg: dispatch.kernarg,
            grid_size: dispatch.grid,
            workgroup_size: dispatch.workgroup_size,
            workgroup: self.wave.workgroup()?,
            wave_in_group: self.wave.position()?,
        })
    }

    fn resolve(&self, lane: u32, generic: u64) -> Result<(AddressSpace, u64), AccessError> {
        Ok(self
            .gpu
            .resolve_generic(self.wave.id(), Lane(lane as u8), generic)?)
    }

    fn read_register(
        &self,
        register: Register,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), AccessError> {
        let whole = match register {
            Register::Pc => self.wave.pc().to_le_bytes().to_vec(),
            Register::Exec => self.wave.exec().to_le_bytes().to_vec(),
            _ => self.gpu.read_register(self.wave.id(), register)?,
        };
        let part = whole.get(offset..offset + bytes.len());
        bytes.copy_from_slice(part.ok_or(AccessError::OptimisedOut)?);
        Ok(())
    }

    fn read_memory(
        &self,
        space: AddressSpace,
        lane: u32,
        address: u64,
        bytes: &mut [u8],
    ) -> Result<(), AccessError> {
        Ok(self
            .gpu
            .read(self.wave.id(), Lane(lane as u8), space, address, bytes)?)
    }
}

impl Storage {
    /// Spreads `bytes` over `runs` of a wave's storage. Nothing changes if any run is computed.
    pub fn write(
        runs: &[(usize, Self)],
        gpu: &mut Gpu,
        wave: WaveId,
        mut bytes: &[u8],
    ) -> Result<(), AccessError> {
        if runs
            .iter()
            .any(|(_, storage)| matches!(storage, Self::Computed(_)))
        {
            return Err(AccessError::ReadOnly);
        }
        for (size, storage) in runs {
            let (part, rest) = bytes.split_at(*size);
            bytes = rest;
            match *storage {
                Self::Register(register, offset) => {
                    let mut whole = gpu.read_register(wave, register)?;
                    let target = whole.get_mut(offset..offset + size);
                    target
                        .ok_or(AccessError::OptimisedOut)?
                        .copy_from_slice(part);
                    gpu.write_register(wave, register, &whole)?;
                }
                Self::Memory {
                    space,
                    lane,
                    address,
                } => {
                    gpu.write(wave, Lane(lane as u8), space, address, part)?;
                }
                Self::Computed(_) => {}
            }
        }
        Ok(())
    }
}
