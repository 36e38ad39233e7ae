//! Calling a function for one lane, on a copy of its wave. Whatever the function writes is dropped.

use std::rc::Rc;

use wavestub_arch::private_lane_offset;
use wavestub_isa::{Access, Memory, Seat};

use super::Error;
use super::machine::{Hook, Machine, Pause};
use super::memory::Port;
use crate::gpu::{GpuState, Lane, Wave};

const MOST_INSTRUCTIONS: u64 = 1 << 24;
/// The stack that each lane has for the call.
const STACK_BYTES: u64 = 1 << 18;
/// The vector registers that carry arguments and results.
pub const CALL_REGISTERS: usize = 31;
/// The copy's scratch memory is larger than the wave's, so it lies where a process has nothing.
const SCRATCH: u64 = 0x8000_0000_0000;
/// The return address.
const LINK: u64 = 0x100;

pub struct Call {
    pub entry: u64,
    pub lane: Lane,
    /// For v0 and on.
    pub words: Vec<u32>,
    /// Arguments that are passed by address, which go to [`free_stack`].
    pub temporaries: Vec<u8>,
    /// The size of the kernel's own arguments, which the hidden ones follow.
    pub argument_bytes: u64,
}

/// The first private address that a wave does not have.
pub fn free_stack(gpu: &GpuState, wave: &Wave) -> Result<u64, Error> {
    Ok(gpu.private_size(wave.id())?.next_multiple_of(64).max(64))
}

/// Gives the lane's registers from v0 on, as they are after the return.
pub fn call(gpu: &GpuState, wave: &Wave, call: &Call) -> Result<Vec<u32>, Error> {
    let ((mut machine, mut world), (launch, seat)) =
        (Machine::ahead_of(gpu, wave)?, gpu.launch_of(wave)?);
    let (free, lane) = (free_stack(gpu, wave)?, usize::from(call.lane.0));
    let stack = (free + call.temporaries.len() as u64).next_multiple_of(64);
    // Some GPUs have the address of the scratch memory in every pointer to it.
    let base = if wave.family().has_global_scratch() {
        world.setting.scratch.start
    } else {
        SCRATCH
    };
    world.scratches[0] = base..base.saturating_add((stack + STACK_BYTES) * u64::from(wave.lanes()));
    let (member, seat) = (
        &mut machine.members[0],
        Seat {
            scratch: Some(base),
            ..seat
        },
    );
    let mut registers = launch.enter_function(
        &seat,
        &member.registers,
        stack as u32,
        call.argument_bytes.next_multiple_of(8),
        LINK,
    );
    registers.pc = call.entry;
    registers.set_exec(1 << lane);
    registers
        .vgprs
        .iter_mut()
        .zip(&call.words)
        .for_each(|(register, word)| register[lane] = *word);
    member.registers = Rc::new(registers);
    let scratch = world.scratches[0].clone();
    let mut port = Port {
        gpu,
        inputs: &mut world.inputs,
        global: &mut machine.global,
        member: 0,
        scratch,
        private: &mut member.private,
    };
    for (address, byte) in (free as u32..).zip(&call.temporaries) {
        let place = base + private_lane_offset(address, lane as u32, wave.lanes());
        port.write(place, &[*byte])
            .map_err(|fault| Error::CallFaults("write", fault.address))?;
    }
    let at_link = std::slice::from_ref(&(LINK..LINK + 1));
    match machine.run(
        &mut world,
        gpu,
        MOST_INSTRUCTIONS,
        &mut Hook {
            ranges: at_link,
            stops: &mut |_| true,
        },
    )? {
        Pause::Asked => Ok(machine.members[0].registers.vgprs[..CALL_REGISTERS]
            .iter()
            .map(|it| it[lane])
            .collect()),
        Pause::Fault(fault) => {
            let verb = match fault.access {
                Access::Read => "read",
                Access::Write | Access::Atomic => "write",
                Access::Execute => "jump",
            };
            Err(Error::CallFaults(verb, fault.address))
        }
        Pause::Time => Err(Error::CallGoesOn(MOST_INSTRUCTIONS)),
        Pause::Still | Pause::Arithmetic => Err(Error::CallEnds),
    }
}
