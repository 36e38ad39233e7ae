//! A wave's registers. State words are cached; the rest are read from the save area on demand.

use std::cell::RefCell;
use std::collections::BTreeMap;

use wavestub_arch::access::{Access, Operands};
use wavestub_arch::hw::status;
use wavestub_arch::instruction::{ScalarOperand, TRAP_BYTES, word};
use wavestub_arch::state::Role;
use wavestub_arch::{AddressSpace, Register};

use super::{GpuState, Lane, Wave, WaveId};
use crate::gpu::{Error, Result};

impl Wave {
    pub(in crate::gpu) fn check_lane(&self, lane: Lane) -> Result<u32> {
        Some(lane.0.into())
            .filter(|&index| index < self.lanes)
            .ok_or(Error::NoLane {
                wave: self.id,
                lane,
            })
    }
}

impl GpuState {
    /// The address and saved size of a register.
    fn locate(&self, wave: &Wave, register: Register) -> Result<(u64, usize)> {
        let (_, slot) = self.slot(wave)?;
        if register.is_vector() && wave.state.vgprs_released() {
            return Err(Error::VgprsReleased(wave.id));
        }
        slot.record.locate(register).ok_or(Error::NoRegister {
            wave: wave.id,
            register,
        })
    }

    /// Reads as much of a register that is no state word as `bytes` and the save area hold.
    fn read_saved(&self, wave: &Wave, register: Register, bytes: &mut [u8]) -> Result<usize> {
        let (address, saved) = self.locate(wave, register)?;
        let length = saved.min(bytes.len());
        let past = self
            .past
            .read_register(wave.id, register, &mut bytes[..length]);
        past.unwrap_or_else(|| self.memory.read(address, &mut bytes[..length]))?;
        Ok(length)
    }

    /// A register's [`Register::size`] bytes. Lanes that the wave does not have read as zero.
    pub fn read_register(&self, wave: WaveId, register: Register) -> Result<Vec<u8>> {
        let size = register.size();
        if !register.is_vector() {
            return Ok(self.read_u64(wave, register)?.to_le_bytes()[..size].to_vec());
        }
        let wave = self.wave(wave)?;
        let mut bytes = vec![0; size];
        let saved = self.read_saved(wave, register, &mut bytes)?;
        bytes = bytes[..saved].repeat(4 * wave.lanes as usize / saved);
        bytes.resize(size, 0);
        Ok(bytes)
    }

    /// A register that is not a vector.
    pub fn read_u64(&self, wave: WaveId, register: Register) -> Result<u64> {
        let wave = self.wave(wave)?;
        self.suspended_queue(wave)?;
        let value = match (register, wave.state.get(register)) {
            (Register::Pc, _) => wave.pc(),
            (_, Some(cached)) if wave.family().has(register) => cached,
            _ => {
                let mut bytes = [0; 8];
                self.read_saved(wave, register, &mut bytes)?;
                u64::from_le_bytes(bytes)
            }
        };
        Ok(if matches!(register, Register::Exec | Register::Vcc) {
            value & wave.all_lanes()
        } else {
            value
        })
    }

    /// Writes a register's [`Register::size`] bytes. Lanes that the wave does not have are ignored.
    pub(in crate::gpu) fn write_register(
        &mut self,
        id: WaveId,
        register: Register,
        bytes: &[u8],
    ) -> Result<()> {
        self.memory.live()?;
        if bytes.len() != register.size() {
            return Err(Error::RegisterSize {
                register,
                given: bytes.len(),
            });
        }
        let wave = self.wave(id)?;
        let (address, mut size) = self.locate(wave, register)?;
        if matches!(register, Register::Exec | Register::Vcc) {
            // In a wave32 the compiler uses the upper half of VCC as an ordinary register.
            size = wave.lanes as usize / 8;
        }
        let Some(old) = wave.state.get(register) else {
            self.memory.write(address, &bytes[..size])?;
            if register == Register::Vcc {
                self.wave_mut(id)?
                    .edit()
                    .set_status(status::VCCZ, bytes[..size].iter().all(|&byte| byte == 0));
            }
            return Ok(());
        };
        let mut value = old.to_le_bytes();
        value[..size].copy_from_slice(&bytes[..size]);
        self.wave_mut(id)?
            .write_state(register, u64::from_le_bytes(value))
    }

    /// A scalar operand of an instruction.
    pub(in crate::gpu) fn read_operand(&self, wave: &Wave, operand: ScalarOperand) -> Option<u32> {
        let (register, offset) = operand.register(wave.family())?;
        match wave.state.get(register) {
            Some(value) => Some((value >> (8 * offset)) as u32),
            None => {
                let mut bytes = [0; 8];
                self.read_saved(wave, register, &mut bytes).ok()?;
                word(&bytes, offset / 4)
            }
        }
    }

    /// The address of a pair of scalar registers, unless they are cached state words or missing.
    pub(in crate::gpu) fn operand_pair(&self, wave: &Wave, first: ScalarOperand) -> Option<u64> {
        let [low, high] =
            [first, first.next()].map(|operand| match operand.register(wave.family())? {
                (register @ Register::Scalar(_), _) => self.locate(wave, register).ok(),
                _ => None,
            });
        high.and(low).map(|(address, _)| address)
    }
}

impl Wave {
    fn write_state(&mut self, register: Register, value: u64) -> Result<()> {
        match register {
            // The wave's identity and the handler's bookkeeping live there.
            Register::Ttmp(_) => return Err(Error::ReadOnlyRegister(register)),
            Register::Pc if value == self.pc() => {}
            Register::Pc if !value.is_multiple_of(TRAP_BYTES as u64) => {
                return Err(Error::NotCode(value));
            }
            Register::Pc => {
                self.advance_to(value);
                if let Some(stop) = &mut self.stop {
                    stop.instruction = None;
                }
            }
            _ => self.edit().set(register, value),
        }
        let idle = self.exec() == 0;
        self.edit().set_status(status::EXECZ, idle);
        Ok(())
    }
}

/// A wave's registers, as the operands of instructions. Each vector is fetched once.
pub struct WaveOperands<'a> {
    gpu: &'a GpuState,
    wave: &'a Wave,
    vectors: RefCell<BTreeMap<Register, Option<Vec<u8>>>>,
}

impl<'a> WaveOperands<'a> {
    pub fn new(gpu: &'a GpuState, wave: &'a Wave) -> Self {
        Self {
            gpu,
            wave,
            vectors: RefCell::default(),
        }
    }

    /// One lane of the VGPR that an instruction's operand names.
    pub fn vector_as(&self, role: Role, index: u8, lane: u32) -> Option<u32> {
        let register = self.wave.state.vgpr(index, role);
        let mut vectors = self.vectors.borrow_mut();
        let fetch = || self.gpu.read_register(self.wave.id, register).ok();
        word(
            vectors.entry(register).or_insert_with(fetch).as_ref()?,
            lane as usize,
        )
    }

    /// Each place that one of `lanes` touches in `access`, with generic addresses resolved.
    pub fn touches<'b>(
        &'b self,
        access: &'b Access,
        lanes: u64,
    ) -> impl Iterator<Item = Touch> + 'b {
        let lanes = if access.is_scalar() { 1 } else { lanes };
        Lane::each_of(lanes).flat_map(move |lane| {
            let found = access.addresses(self, lane.0.into()).into_iter();
            let places = found.flat_map(|(space, addresses)| {
                addresses.into_iter().map(move |address| (space, address))
            });
            places.filter_map(move |(space, address)| {
                let (space, address) = match space {
                    AddressSpace::Generic => {
                        self.gpu.resolve_generic(self.wave.id, lane, address).ok()?
                    }
                    _ => (space, address),
                };
                Some(Touch {
                    lane: (!access.is_scalar()).then_some(lane),
                    space,
                    address,
                    size: access.size,
                })
            })
        })
    }
}

/// One lane's part in a memory instruction.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    /// A scalar instruction has no lane.
    pub lane: Option<Lane>,
    pub space: AddressSpace,
    pub address: u64,
    pub size: u32,
}

impl Touch {
    pub fn overlaps(&self, space: AddressSpace, start: u64, length: u64) -> bool {
        self.space == space
            && self.address < start.saturating_add(length)
            && start < self.address.saturating_add(self.size.into())
    }
}

impl Operands for WaveOperands<'_> {
    fn scalar(&self, operand: ScalarOperand) -> Option<u32> {
        self.gpu.read_operand(self.wave, operand)
    }

    fn vector(&self, index: u8, lane: u32) -> Option<u32> {
        self.vector_as(Role::Address, index, lane)
    }

    fn lane_address(&self, scratch_address: u64) -> Option<u64> {
        let (base, _) = self.gpu.scratch(self.wave).ok()?;
        Some(scratch_address.checked_sub(base)? / u64::from(self.wave.lanes))
    }
}
