//! Evaluates a row of call-frame information in a stopped wave.

use wavestub_arch::effect::Vector;
use wavestub_arch::instruction::ScalarOperand;
use wavestub_arch::{AddressSpace, Register};

use super::abi::{self, RETURN_ADDRESS};
use super::callee::Callee;
use super::caller::Caller;
use super::cfi::{FrameAddress, Row, Rule};
use crate::symbols::expression::{Context, Expression};
use crate::symbols::{AccessError, ElfAddress, Home, Location};

/// Sets the return address and the saved registers of `caller` as `row` has them.
///
/// Rules for scratch registers are left out: compilers describe a register as saved when only its
/// inactive lanes are. So are rules for scalars that the code's analysis has found: in a realigned
/// frame, AMD's compiler saves s34 twice and describes the second, which is its own base pointer.
pub fn apply(callee: Callee<'_>, row: &Row, caller: &mut Caller) {
    let mut evaluation = Evaluation::new(callee, row, caller.exec());
    for (&register, rule) in &row.rules {
        let (first, words) = match (register, Vector::of(register)) {
            (Register::Pc, _) => (RETURN_ADDRESS, 2),
            (Register::Scalar(index), _) if caller.lacks_proof(ScalarOperand(index)) => {
                (ScalarOperand(index), 1)
            }
            (_, Some(vector)) if abi::preserves_vector(vector) => {
                if let Some(homes) = evaluation.homes(rule, callee.machine.lanes) {
                    caller.set_vector(vector, homes);
                }
                continue;
            }
            _ => continue,
        };
        for (index, home) in (first.0..).zip(evaluation.homes(rule, words).unwrap_or_default()) {
            caller.set_scalar(ScalarOperand(index), home);
        }
    }
}

/// The lanes that entered the function, if it saved them.
pub fn entry_mask(callee: Callee<'_>, row: &Row) -> Option<u64> {
    let rule = row.rules.get(&Register::Exec)?;
    let homes = Evaluation::new(callee, row, None).homes(rule, callee.machine.lanes / 32)?;
    callee.mask(|word| callee.read(*homes.get(usize::from(word))?))
}

/// The frame's canonical address, as a lane's private address.
pub fn frame_address(callee: Callee<'_>, row: &Row) -> Option<u32> {
    Evaluation::new(callee, row, None).address
}

struct Evaluation<'a> {
    callee: Callee<'a>,
    address: Option<u32>,
    entry_mask: Option<u64>,
}

impl<'a> Evaluation<'a> {
    fn new(callee: Callee<'a>, row: &Row, entry_mask: Option<u64>) -> Self {
        let mut evaluation = Self {
            callee,
            address: None,
            entry_mask,
        };
        evaluation.address = (row.address.as_ref()).and_then(|rule| evaluation.frame_address(rule));
        evaluation
    }

    fn frame_address(&mut self, rule: &FrameAddress) -> Option<u32> {
        let in_wave = match rule {
            &FrameAddress::Register(register, offset) => {
                let value = self.callee.read(self.callee.frame.home(register, 0))?;
                u64::from(value).checked_add_signed(offset)?
            }
            FrameAddress::Expression(code) => {
                match Expression::decode_rule(code, false)
                    .ok()?
                    .evaluate(self)
                    .ok()?
                {
                    Location::Memory { address, .. } => address,
                    _ => return None,
                }
            }
        };
        (in_wave / u64::from(self.lanes())).try_into().ok()
    }

    /// Where the first words of a saved register are. None if the rule cannot be evaluated.
    fn homes(&mut self, rule: &Rule, words: u32) -> Option<Vec<Home>> {
        let location = match rule {
            Rule::Undefined => return None,
            &Rule::Offset(offset) => Location::Memory {
                space: AddressSpace::PrivateWave,
                address: (u64::from(self.address?) * u64::from(self.lanes()))
                    .checked_add_signed(offset)?,
            },
            &Rule::Register(register) => Location::Register {
                register,
                offset: 0,
            },
            Rule::Expression(code) => Expression::decode_rule(code, true)
                .ok()?
                .evaluate(self)
                .ok()?,
        };
        Some(self.words(&location, words))
    }

    fn words(&self, location: &Location, count: u32) -> Vec<Home> {
        let pieces = location.pieces(4 * u64::from(count));
        let whole = pieces
            .iter()
            .take_while(|piece| piece.size.is_multiple_of(4));
        let words =
            whole.flat_map(|piece| (0..piece.size / 4).map(|at| piece.location.offset(4 * at)));
        let mut homes: Vec<_> = words.map(|word| self.home(&word)).collect();
        homes.resize(count as usize, Home::Unknown);
        homes
    }

    fn home(&self, word: &Location) -> Home {
        let lanes = u64::from(self.lanes());
        match *word {
            Location::Register {
                register: Register::Exec,
                offset,
            } => (self.entry_mask.filter(|_| offset <= 4)).map_or(Home::Unknown, |mask| {
                Home::Value((mask >> (8 * offset)) as u32)
            }),
            Location::Register { register, offset } if offset.is_multiple_of(4) => {
                self.callee.frame.home(register, offset as u32 / 4)
            }
            Location::Memory {
                space: AddressSpace::PrivateWave,
                address,
            } if address.is_multiple_of(4) => Home::Private {
                lane: (address / 4 % lanes) as u32,
                offset: (address / 4 / lanes * 4) as u32,
            },
            _ => Home::Unknown,
        }
    }
}

impl Context for Evaluation<'_> {
    fn lane(&self) -> u32 {
        0
    }

    fn lanes(&self) -> u32 {
        self.callee.machine.lanes
    }

    fn load(&self, address: ElfAddress) -> u64 {
        address.0
    }

    fn frame_base(&mut self) -> Result<u32, AccessError> {
        self.address.ok_or(AccessError::OptimisedOut)
    }

    fn stack_scale(&self) -> u32 {
        self.callee.machine.stack_scale()
    }

    fn read(&mut self, location: &Location, bytes: &mut [u8]) -> Result<(), AccessError> {
        let homes = self.words(location, bytes.len().div_ceil(4) as u32);
        for (part, home) in bytes.chunks_mut(4).zip(homes) {
            let word = self.callee.read(home).ok_or(AccessError::OptimisedOut)?;
            part.copy_from_slice(&word.to_le_bytes()[..part.len()]);
        }
        Ok(())
    }
}
