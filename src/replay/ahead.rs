//! The future of a launch that is held at its start.

use wavestub_isa::Seat;

use super::Error;
use super::machine::{Hook, Machine, Moment, Pause, World};
use super::memory::Inputs;
use super::rebuild::SLICE;
use super::timeline::Timeline;
use crate::gpu::{self, GpuState, POISON, Wave};

/// The most instructions of a workgroup that are run to come to a moment.
const MOST_INSTRUCTIONS: u64 = 1 << 26;

/// Runs any workgroup of a held wave's launch, until the wave at a position has run so many
/// instructions. It must then be at `pc`.
pub fn run_to_moment(
    gpu: &GpuState,
    held: &Wave,
    workgroup: [u32; 3],
    (position, pc, executed): (u32, u64, u64),
) -> Result<(Timeline, Machine), Error> {
    let (launch, seat) = gpu.launch_of(held)?;
    let group_size = held
        .dispatch()
        .ok_or(gpu::Error::NoDispatch(held.id()))?
        .sides_of(workgroup);
    let start = |wave| {
        let seat = Seat {
            group: workgroup,
            group_size,
            wave,
            ..seat
        };
        launch.start(&seat, true, |words| words.fill(POISON))
    };
    let lds = POISON.to_le_bytes().repeat(held.lds_size() as usize / 4);
    let mut machine = Machine::new((0..launch.waves_in(group_size)).map(start), lds);
    let (count, member) = (machine.members.len(), position as usize);
    let mut timeline = Timeline::new(
        World::new(gpu, held, count, Inputs::default())?,
        machine.clone(),
    );
    let ranges = Vec::from_iter((0..count).map(|it| {
        if it == member {
            pc..pc.saturating_add(1)
        } else {
            0..0
        }
    }));
    let mut hook = Hook {
        ranges: &ranges,
        stops: &mut |moment: Moment| moment.registers.executed == executed,
    };
    let is_short = |it: &Machine| {
        it.members
            .get(member)
            .is_some_and(|it| !it.has_ended && it.registers.executed <= executed)
    };
    while is_short(&machine) && machine.time < MOST_INSTRUCTIONS {
        let until = machine.time + (machine.time / 4).clamp(1 << 12, SLICE);
        match machine.run(&mut timeline.world, gpu, until, &mut hook)? {
            Pause::Asked => return Ok((timeline, machine)),
            Pause::Still => break,
            Pause::Time => timeline.keep(&machine, None),
            Pause::Fault(_) | Pause::Arithmetic => {}
        }
    }
    Err(match machine.time < MOST_INSTRUCTIONS {
        true => Error::NotAlone,
        false => Error::TooLong(format!("{MOST_INSTRUCTIONS} instructions")),
    })
}
