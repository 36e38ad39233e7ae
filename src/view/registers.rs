//! Registers by their numbers in the target description.

use gdbstub::arch::Registers as _;

use super::description::Slot;
use super::{Client, RIP, Result, View, ViewError, access, announce, hook, refused};
use crate::debuggee::{Thread, ThreadId};
use crate::gpu::Lane;
use crate::host::HostRegisters;

/// How many bytes of the `g` packet hold the integer registers, the pc, flags and segments.
const INTEGER_BYTES: usize = 164;

/// The `g` packet's bytes.
pub(super) fn pack(registers: &HostRegisters) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1024);
    registers.core.gdb_serialize(|byte| bytes.extend(byte));
    bytes.extend(bytemuck::bytes_of(&[
        registers.orig_rax,
        registers.fs_base,
        registers.gs_base,
    ]));
    bytes.extend(bytemuck::bytes_of(&registers.ymm_high));
    bytes
}

fn unpack(bytes: &[u8]) -> Option<HostRegisters> {
    let mut registers = HostRegisters::default();
    registers.core.gdb_deserialize(bytes).ok()?;
    let (rest, ymm_high) = bytes.split_last_chunk::<256>()?;
    let (_, linux) = rest.split_last_chunk::<24>()?;
    [registers.orig_rax, registers.fs_base, registers.gs_base] = bytemuck::cast(*linux);
    registers.ymm_high = bytemuck::cast(*ymm_high);
    Some(registers)
}

impl View<'_> {
    fn x86_registers(&mut self, id: ThreadId, whole: bool) -> Result<HostRegisters> {
        if let Some(registers) = self.call.as_ref().and_then(|call| call.registers_of(id)) {
            return Ok(registers.clone());
        }
        let (process, shown) = self.parts(id.pid)?;
        if shown.listing.has_ended(id.thread) {
            return Ok(access::blank_registers(
                announce::HOOK + hook::WAVE_FINISHED + shown.listing.ended_offset,
                announce::HOOK + hook::EMPTY_STACK,
            ));
        }
        let lane = process.lane_of(id.thread);
        let mut registers = shown.access.registers(process, id.thread, lane, whole)?;
        if self.stops.is_at_hook(id) {
            registers.core.rip = announce::HOOK + hook::FUNCTION;
        }
        Ok(registers)
    }

    /// The `g` packet: the x86 registers, which every thread has.
    pub fn read_registers(&mut self, id: ThreadId) -> Result<Vec<u8>> {
        Ok(pack(&self.x86_registers(id, true)?))
    }

    /// rax to r15, then rip: what a client wants first at a stop.
    pub fn frame_registers(&mut self, id: ThreadId) -> Result<[u64; 17]> {
        let core = self.x86_registers(id, false)?.core;
        Ok(std::array::from_fn(|number| {
            core.regs.get(number).copied().unwrap_or(core.rip)
        }))
    }

    /// A thread's pc, with no unwinding done for it.
    pub fn pc(&mut self, id: ThreadId) -> Option<u64> {
        let real = self
            .debuggee
            .process(id.pid)
            .ok()?
            .pc(id.thread)
            .filter(|_| !self.stops.is_at_hook(id));
        real.or_else(|| Some(self.x86_registers(id, false).ok()?.core.rip))
    }

    pub fn write_registers(&mut self, id: ThreadId, bytes: &[u8]) -> Result<()> {
        let present = self.read_registers(id)?;
        if bytes == present {
            return Ok(());
        }
        let registers = unpack(bytes).filter(|_| bytes.len() == present.len());
        let registers = registers
            .ok_or_else(|| refused(format!("the registers take {} bytes", present.len())))?;
        match id.thread {
            Thread::Host(tid) => Ok(self.parts(id.pid)?.0.set_registers(tid, &registers)?),
            Thread::Wave(_) => {
                self.set_for_call(id, unpack(&present).unwrap_or_default(), registers)
            }
        }
    }

    pub fn read_register(&mut self, id: ThreadId, number: usize) -> Result<Vec<u8>> {
        let slot = slot(number)?;
        let unavailable = ViewError::Unavailable(slot.size());
        if let Slot::Host(bytes) = slot {
            return Ok(pack(&self.x86_registers(id, bytes.end > INTEGER_BYTES)?)[bytes].to_vec());
        }
        let process = self.debuggee.process(id.pid)?;
        if let Slot::Avx512(register) = slot {
            let area = id.thread.host().map(|tid| process.host().xsave(tid));
            return area
                .transpose()?
                .and_then(|area| register.read(&area))
                .ok_or(unavailable);
        }
        let Some(wave) = id.thread.wave().and_then(|wave| process.wave(wave).ok()) else {
            return Err(unavailable);
        };
        match slot {
            Slot::Wave(register) => process
                .gpu()?
                .read_register(wave.id(), register)
                .map_err(|_| unavailable),
            Slot::Lane | Slot::Host(_) | Slot::Avx512(_) => {
                Ok(u32::from(process.focus(wave).0).to_le_bytes().to_vec())
            }
        }
    }

    pub fn write_register(&mut self, id: ThreadId, number: usize, value: &[u8]) -> Result<()> {
        let slot = slot(number)?;
        if value.len() != slot.size() {
            return Err(refused(format!(
                "register {number} takes {} bytes",
                slot.size()
            )));
        }
        // After a call, gdb sets every register back.
        if id.thread.wave().is_some()
            && !matches!(slot, Slot::Lane)
            && self
                .read_register(id, number)
                .is_ok_and(|present| present == value)
        {
            return Ok(());
        }
        match (slot, id.thread) {
            (Slot::Host(place), _) => {
                let mut bytes = self.read_registers(id)?;
                bytes[place].copy_from_slice(value);
                // The kernel would restart an interrupted system call just before the new pc.
                // gdb prevents that itself.
                if number == RIP && self.client == Client::Lldb {
                    let mut registers = unpack(&bytes).unwrap_or_default();
                    registers.orig_rax = u64::MAX;
                    bytes = pack(&registers);
                }
                self.write_registers(id, &bytes)
            }
            (Slot::Avx512(register), Thread::Host(tid)) => {
                Ok(self.parts(id.pid)?.0.set_avx512(tid, register, value)?)
            }
            (Slot::Avx512(_), Thread::Wave(_)) => {
                Err(refused("only host threads have this register"))
            }
            (Slot::Lane | Slot::Wave(_), Thread::Host(_)) => {
                Err(refused("only waves have this register"))
            }
            (Slot::Wave(register), Thread::Wave(wave)) => {
                let process = self.parts(id.pid)?.0;
                process.prepare_write()?;
                Ok(process.gpu_mut()?.0.write_register(wave, register, value)?)
            }
            (Slot::Lane, Thread::Wave(wave)) => {
                let process = self.parts(id.pid)?.0;
                let lane: u32 = bytemuck::pod_read_unaligned(value);
                let present = process.wave(wave)?.lane_mask();
                if present.unbounded_shr(lane) & 1 == 0 {
                    let count = present.count_ones();
                    return Err(refused(format!(
                        "there is no lane {lane}: this wave has {count} work-items"
                    )));
                }
                process.set_focus(wave, Lane(lane as u8));
                Ok(())
            }
        }
    }
}

fn slot(number: usize) -> Result<Slot> {
    Slot::from_number(number).ok_or_else(|| refused(format!("there is no register {number}")))
}
