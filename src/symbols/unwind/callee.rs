//! The frame being unwound: its registers, and its place in its function.

use std::rc::Rc;

use wavestub_arch::effect::{EXEC, Operation, Vector};
use wavestub_arch::instruction::ScalarOperand;
use wavestub_arch::{AddressSpace, Register};

use super::abi;
use super::analysis::Function;
use super::caller::Caller;
use super::state::{Machine, State};
use super::value::{Base, Value};
use crate::symbols::{ElfAddress, Home, WaveState};

/// A frame's registers: the wave's own, or a caller's.
#[derive(Clone, Default)]
pub struct Registers(pub Option<Rc<Caller>>);

impl Registers {
    /// Where a word is now.
    pub fn home(&self, register: Register, word: u32) -> Home {
        (self.0.as_ref()).map_or(Home::Register(register, word), |caller| {
            caller.find(register, word)
        })
    }
}

/// Something that holds 32 bits for each lane, in one frame of a stopped wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Register(u16),
    /// At this private address of each lane.
    Stack(u32),
}

impl Place {
    /// Where a lane of it is now.
    pub fn home(self, frame: &Registers, lane: u32) -> Home {
        match self {
            Self::Register(index) => frame.home(Vector(index).register(), lane),
            Self::Stack(offset) => Home::Private { lane, offset },
        }
    }
}

/// The frame being unwound.
#[derive(Clone, Copy)]
pub struct Callee<'a> {
    pub wave: &'a dyn WaveState,
    pub frame: &'a Registers,
    pub machine: Machine,
}

impl Callee<'_> {
    /// The word at `home`.
    pub fn read(self, home: Home) -> Option<u32> {
        let mut bytes = [0; 4];
        let result = match home {
            Home::Register(register, word) => {
                self.wave
                    .read_register(register, 4 * word as usize, &mut bytes)
            }
            Home::Private { lane, offset } => {
                (self.wave).read_memory(AddressSpace::PrivateLane, lane, offset.into(), &mut bytes)
            }
            Home::Value(value) => return Some(value),
            Home::Unknown => return None,
        };
        result.ok().map(|()| u32::from_le_bytes(bytes))
    }

    /// Where one of the frame's scalars is.
    pub fn scalar_home(self, scalar: ScalarOperand) -> Home {
        (scalar.register(self.machine.family)).map_or(Home::Unknown, |(register, byte)| {
            self.frame.home(register, byte as u32 / 4)
        })
    }

    /// A lane mask, given each of its words.
    pub fn mask(self, mut word: impl FnMut(u8) -> Option<u32>) -> Option<u64> {
        (0..self.machine.lanes as u8 / 32).try_fold(0, |mask, index| {
            Some(mask | u64::from(word(index)?) << (32 * index))
        })
    }
}

/// One instruction of an analysed function.
pub struct Point<'a> {
    pub function: &'a Function,
    pub step: usize,
    pub state: Rc<State>,
}

impl<'a> Point<'a> {
    /// The point before the instruction at `address`, or inside it if it is a call under way.
    /// None if the function cannot get there.
    pub fn at(function: &'a Function, address: ElfAddress, calling: bool) -> Option<Self> {
        let step = function.code.index_of(address)?;
        let state = if calling {
            function.state_in_call(step)?
        } else {
            Rc::new(function.state_before(step)?)
        };
        Some(Self {
            function,
            step,
            state,
        })
    }

    /// Whether the frame may be half built or half taken down.
    pub fn is_at_an_end(&self) -> bool {
        self.function.is_at_an_end(self.step)
    }

    /// The stack pointer on entry.
    pub fn entry_stack(&self, callee: Callee<'_>) -> Option<u32> {
        abi::scalars().find_map(|scalar| match self.state.scalar(scalar) {
            Value::Stack(Base::Entry, offset) => callee
                .read(callee.scalar_home(scalar))?
                .checked_add_signed(offset.wrapping_neg()),
            _ => None,
        })
    }

    /// The private address from which the stack variables count.
    pub fn frame_base(&self, callee: Callee<'_>) -> Option<u32> {
        let base = self.function.frame_base(&self.state)?;
        Some(base.address(self.entry_stack(callee)?)? / callee.machine.stack_scale())
    }

    /// The lanes that the program is running, which EXEC does not show while the compiler borrows
    /// it. If that cannot be told, none.
    pub fn running_lanes(&self, callee: Callee<'_>) -> u64 {
        let mut mask = Some(EXEC);
        if self.state.exec_is_overridden() {
            let before = self.function.code.steps[..self.step].iter().rev();
            let write = before
                .map(|step| &step.effect)
                .find(|effect| effect.writes_exec());
            mask = match write.and_then(|effect| effect.operation) {
                Some(Operation::Scalar { saves_exec, .. }) => saves_exec,
                _ => None,
            };
        }
        let word = |index| callee.read(callee.scalar_home(ScalarOperand(mask?.0 + index)));
        callee.mask(word).unwrap_or(0)
    }
}
