//! One physical frame of a wave's call stack, as the unwinder finds it.

use std::rc::Rc;

use wavestub_arch::Register;

/// Where one 32-bit word of a frame's register is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// In this word of one of the wave's registers. The words of a vector register are its lanes.
    Register(Register, u32),
    /// In a lane's private memory.
    Private { lane: u32, offset: u32 },
    /// Nowhere, but known.
    Value(u32),
    /// Lost.
    Unknown,
}

/// Where a caller's registers went.
pub trait Homes {
    /// The home of a word of `register`: of a lane, if it is a vector register.
    fn home(&self, register: Register, word: u32) -> Home;
}

/// A function that a wave is in. Inlined functions have no frame of their own.
#[derive(Clone)]
pub struct Frame {
    /// The wave's pc, or for a caller the return address.
    pub pc: u64,
    /// The private address from which a lane's stack variables count: the value of the register
    /// in `DW_AT_frame_base`, unscaled, and 0 in a kernel. None while that is not set up.
    pub base: Option<u32>,
    /// The lanes that are active in this frame, if known.
    pub exec: Option<u64>,
    /// None for the innermost frame, whose registers are the wave's.
    pub homes: Option<Rc<dyn Homes>>,
}

impl Frame {
    /// An address within the current instruction, which in a caller is the call.
    pub fn site(&self) -> u64 {
        self.pc.wrapping_sub(self.homes.is_some().into())
    }

    /// Where a word of one of this frame's registers is now.
    pub fn home(&self, register: Register, word: u32) -> Home {
        match &self.homes {
            Some(homes) => homes.home(register, word),
            None => Home::Register(register, word),
        }
    }
}
