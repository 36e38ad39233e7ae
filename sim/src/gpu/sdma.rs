//! A copy engine's queue, with the packets that the runtime sends (its `sdma_registers.h`).

use wavestub_arch::{Field, Generation};
use wavestub_isa::Memory;
use wavestub_kfd::CreateQueue;

use super::space::Port;
use super::{Activity, Failure, Interrupt, Turn, clock};

const OPERATION: Field = Field::bits(15, 0);
const NOP: u32 = 0;
const COPY_LINEAR: u32 = 0x001;
const COPY_RECTANGLE: u32 = 0x401;
const FENCE: u32 = 5;
const TRAP: u32 = 6;
const POLL: u32 = 8;
const ATOMIC: u32 = 10;
const FILL: u32 = 11;
const TIMESTAMP: u32 = 0x20d;
const CACHE_CONTROL: u32 = 0x111;

const NOP_EXTRA_WORDS: Field = Field::bits(29, 16);
const BYTE_COUNT: Field = Field::bits(29, 0);
const POLL_FUNCTION: Field = Field::bits(30, 28);
const POLL_EQUAL: u32 = 3;
/// Without this bit, a poll is of a register: the runtime flushes the host data path so.
const POLL_MEMORY: Field = Field::bit(31);
const ATOMIC_OPERATION: Field = Field::bits(31, 25);
const ATOMIC_ADD_64: u32 = 47;
const RECTANGLE_ELEMENT_LOG2: Field = Field::bits(31, 29);
const LONGEST_PACKET_WORDS: usize = 13;
/// Bytes move through a buffer of this size.
const CHUNK: u64 = 256 * 1024;

/// An SDMA queue.
#[derive(Default)]
pub struct SdmaQueue {
    failed: bool,
}

fn copy(port: &mut Port, from: u64, to: u64, length: u64) -> Result<(), Failure> {
    let mut buffer = vec![0; length.min(CHUNK) as usize];
    for done in (0..length).step_by(CHUNK as usize) {
        let part = &mut buffer[..(length - done).min(CHUNK) as usize];
        port.read(from.wrapping_add(done), part)?;
        port.write(to.wrapping_add(done), part)?;
    }
    Ok(())
}

fn fill(port: &mut Port, to: u64, value: u32, words: u64) -> Result<(), Failure> {
    let buffer = vec![value; words.min(CHUNK) as usize];
    for done in (0..words).step_by(CHUNK as usize) {
        let part = &buffer[..(words - done).min(CHUNK) as usize];
        port.write(to.wrapping_add(4 * done), bytemuck::cast_slice(part))?;
    }
    Ok(())
}

fn address(words: &[u32]) -> u64 {
    u64::from(words[0]) | u64::from(words[1]) << 32
}

fn copy_rectangle(port: &mut Port, words: &[u32], generation: Generation) -> Result<(), Failure> {
    let (x, y) = (Field::bits(15, 0), Field::bits(31, 16));
    let (z, pitch) = match generation {
        Generation::Gfx12 => (Field::bits(13, 0), Field::bits(31, 16)),
        _ => (Field::bits(10, 0), Field::bits(31, 13)),
    };
    let shift = RECTANGLE_ELEMENT_LOG2.get(words[0]);
    // Each side is an address, an x and y, a z and a row's pitch, and a slice's pitch.
    let row_start = |side: &[u32], row: u32, slice: u32| {
        let rows = u64::from(y.get(side[2]) + row) * u64::from(pitch.get(side[3]) + 1);
        let slices = u64::from(z.get(side[3]) + slice) * (u64::from(side[4]) + 1);
        address(side).wrapping_add((u64::from(x.get(side[2])) + rows + slices) << shift)
    };
    let length = u64::from(x.get(words[11]) + 1) << shift;
    for slice in 0..=z.get(words[12]) {
        for row in 0..=y.get(words[11]) {
            copy(
                port,
                row_start(&words[1..], row, slice),
                row_start(&words[6..], row, slice),
                length,
            )?;
        }
    }
    Ok(())
}

impl SdmaQueue {
    /// Runs one packet.
    pub fn advance(&mut self, setup: &CreateQueue, doorbell: u32, turn: &mut Turn) -> Activity {
        if self.failed {
            return Activity::Stopped;
        }
        step(setup, turn).unwrap_or_else(|failure| {
            turn.interrupts.push(failure.interrupt(doorbell));
            self.failed = true;
            Activity::Stopped
        })
    }
}

fn step(setup: &CreateQueue, turn: &mut Turn) -> Result<Activity, Failure> {
    let port = &mut turn.vm.space.port();
    let read: u64 = port.get(setup.read_pointer_address)?;
    if read >= port.get(setup.write_pointer_address)? {
        return Ok(Activity::Polling);
    }
    let mut words = [0; LONGEST_PACKET_WORDS];
    for (at, word) in (0..).zip(&mut words) {
        let offset = read.wrapping_add(4 * at) % u64::from(setup.ring_size);
        *word = port.get(setup.ring_base_address.wrapping_add(offset))?;
    }
    let (header, target) = (words[0], address(&words[1..]));
    let length = match OPERATION.get(header) {
        NOP => 1 + NOP_EXTRA_WORDS.get(header),
        COPY_LINEAR => {
            let length = u64::from(BYTE_COUNT.get(words[1])) + 1;
            copy(port, address(&words[3..]), address(&words[5..]), length)?;
            7
        }
        COPY_RECTANGLE => {
            copy_rectangle(port, &words, turn.vm.gpu.family.generation)?;
            13
        }
        FILL => {
            fill(
                port,
                target,
                words[3],
                u64::from(BYTE_COUNT.get(words[4])) / 4 + 1,
            )?;
            5
        }
        FENCE => {
            port.put(target, words[3])?;
            4
        }
        TRAP => {
            turn.interrupts.push(Interrupt::Event(words[1]));
            2
        }
        POLL if !POLL_MEMORY.is_set(header) => 6,
        POLL if POLL_FUNCTION.get(header) == POLL_EQUAL => {
            if port.get::<u32>(target)? & words[4] != words[3] {
                return Ok(Activity::Polling);
            }
            6
        }
        ATOMIC if ATOMIC_OPERATION.get(header) == ATOMIC_ADD_64 => {
            port.atomic(target, 8, &|old| old.wrapping_add(address(&words[3..])))?;
            8
        }
        TIMESTAMP => {
            port.put(target, clock())?;
            3
        }
        CACHE_CONTROL => 5,
        _ => {
            return Err(Failure::Unmodelled(format!(
                "unknown SDMA packet {header:#010x}"
            )));
        }
    };
    port.put(
        setup.read_pointer_address,
        read.wrapping_add(4 * u64::from(length)),
    )?;
    Ok(Activity::Busy)
}
