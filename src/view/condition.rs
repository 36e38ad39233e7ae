//! gdb's conditions, run on the carrier's registers and memory for each lane.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;

use super::bytecode::{Bytecode, BytecodeError, Machine};
use super::carrier::{Coordinates, Seating};
use super::description::Slot;
use super::lens::Lens;
use super::registers;
use crate::debuggee::{Condition, Process, Thread, Verdict};
use crate::gpu::Lane;
use crate::host::HostRegisters;

/// How many seatings are remembered. A launch has at most 32 for each shape of workgroup.
const MOST_SEATINGS: usize = 1024;

bitflags::bitflags! {
    /// What one run of a condition has looked at.
    #[derive(Clone, Copy, Default, PartialEq)]
    struct Inputs: u8 {
        const THREAD_INDEX = 1;
        /// The coordinates that a wave's lanes share.
        const LAUNCH = 2;
        const OTHER = 4;
    }
}

pub struct BytecodeCondition {
    code: Bytecode,
    lens: Rc<Lens>,
    /// The lanes that `threadIdx` alone rules out, in every wave that is seated alike.
    ruled_out: RefCell<HashMap<Seating, u64>>,
}

impl BytecodeCondition {
    pub fn new(code: Bytecode, lens: Rc<Lens>) -> Self {
        let ruled_out = RefCell::default();
        Self {
            code,
            lens,
            ruled_out,
        }
    }
}

impl Condition for BytecodeCondition {
    fn test(&self, process: &Process, thread: Thread, lanes: &[Lane]) -> Verdict {
        let coordinates = self.lens.coordinates(process, thread);
        let mut ruled_out = self.ruled_out.borrow_mut();
        if ruled_out.len() == MOST_SEATINGS {
            ruled_out.clear();
        }
        let unseated = &mut 0;
        let ruled_out = (coordinates.as_ref())
            .map_or(unseated, |it| ruled_out.entry(it.seating()).or_default());
        let mut known_false = *ruled_out;
        let mut stack = Vec::new();
        Verdict::over(lanes, |lane| {
            if known_false >> lane.0 & 1 == 1 {
                return Ok(false);
            }
            let machine = LaneMachine {
                coordinates: coordinates.as_ref(),
                inputs: Cell::default(),
                lens: &self.lens,
                process,
                thread,
                lane,
                registers: OnceCell::new(),
            };
            match self.code.run(&machine, &mut stack) {
                Ok(0) => {
                    let inputs = machine.inputs.get();
                    if inputs == Inputs::THREAD_INDEX {
                        *ruled_out |= 1 << lane.0;
                    } else if Inputs::LAUNCH.contains(inputs) {
                        known_false = u64::MAX;
                    }
                    Ok(false)
                }
                // gdb underflows the stack for `$v0[2] == 1`, and then tests that rightly itself.
                Ok(_) | Err(BytecodeError::Underflow) => Ok(true),
                Err(error) => Err(error.to_string()),
            }
        })
    }
}

struct LaneMachine<'a> {
    lens: &'a Lens,
    process: &'a Process,
    thread: Thread,
    lane: Lane,
    registers: OnceCell<Option<Box<HostRegisters>>>,
    coordinates: Option<&'a Coordinates>,
    inputs: Cell<Inputs>,
}

impl LaneMachine<'_> {
    fn note(&self, input: Inputs) {
        self.inputs.set(self.inputs.get() | input);
    }
}

impl Machine for LaneMachine<'_> {
    fn register(&self, number: u16) -> Option<u64> {
        if let Some(coordinates) = self.coordinates.filter(|_| number == Coordinates::REGISTER) {
            return Some(coordinates.window(self.lane.0.into()));
        }
        self.note(Inputs::OTHER);
        let read = |whole| {
            self.lens
                .registers(self.process, self.thread, self.lane, whole)
                .ok()
        };
        if usize::from(number) < super::RIP {
            return Some(
                self.registers
                    .get_or_init(|| read(false).map(Box::new))
                    .as_ref()?
                    .core
                    .regs[usize::from(number)],
            );
        }
        let bytes = match Slot::from_number(number.into())? {
            Slot::Host(place) => registers::pack(&read(true)?)[place].to_vec(),
            Slot::Lane => return self.thread.wave().map(|_| self.lane.0.into()),
            Slot::Wave(register) => self
                .process
                .gpu()
                .ok()?
                .read_register(self.thread.wave()?, register)
                .ok()?,
        };
        Some(
            bytes
                .iter()
                .take(8)
                .rev()
                .fold(0, |value, byte| value << 8 | u64::from(*byte)),
        )
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        if let Some(varies) = self.coordinates.and_then(|it| it.read(address, bytes)) {
            self.note(match varies {
                true => Inputs::THREAD_INDEX,
                false => Inputs::LAUNCH,
            });
            return Some(());
        }
        self.note(Inputs::OTHER);
        let address = self
            .lens
            .resolve(self.process, self.thread, self.lane, address);
        (self.lens.read(self.process, address, bytes).ok()? == bytes.len()).then_some(())
    }
}
