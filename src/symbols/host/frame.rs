//! One frame of a host thread: its registers, and the DWARF expressions that use them.

use gdbstub_arch::x86::reg::X86_64CoreRegs;
use gimli::{EndianSlice, EvaluationResult as Needs, LittleEndian, Register, Value, X86_64};
use wavestub_arch::AddressSpace;

use super::HostProcess;
use crate::symbols::dwarf::{Attribute, Entry};
use crate::symbols::value::Source;
use crate::symbols::{AccessError, ElfAddress, Loaded, Location, Piece};

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// The most operations that one expression may run.
const MOST_STEPS: u32 = 1000;
const ENCODING: gimli::Encoding = gimli::Encoding {
    address_size: 8,
    format: gimli::Format::Dwarf32,
    version: 5,
};

/// The integer registers and the pc by their DWARF numbers, where they are known.
#[derive(Clone, Copy, Default)]
pub struct Registers([Option<u64>; 17]);

impl Registers {
    pub fn of(core: &X86_64CoreRegs) -> Self {
        let mut registers = Self::default();
        // gdb's order of the first four is rax, rbx, rcx, rdx.
        let first = [X86_64::RAX, X86_64::RBX, X86_64::RCX, X86_64::RDX];
        for (register, value) in first.into_iter().chain((4..).map(Register)).zip(core.regs) {
            registers.set(register, Some(value));
        }
        registers.set(X86_64::RA, Some(core.rip));
        registers
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    /// What the ABI says that a caller has, given its stack pointer.
    pub fn preserved(&self, stack: u64) -> Self {
        let mut kept = Self::default();
        for register in [
            X86_64::RBX,
            X86_64::RBP,
            X86_64::R12,
            X86_64::R13,
            X86_64::R14,
            X86_64::R15,
        ] {
            kept.set(register, self.get(register));
        }
        kept.set(X86_64::RSP, Some(stack));
        kept
    }
}

/// A function that a host thread is in.
pub struct HostFrame<'a> {
    pub(super) process: &'a dyn HostProcess,
    /// The thread's pc, or for a caller the return address.
    pub pc: u64,
    /// An address within the current instruction, which in a caller is the call.
    pub site: u64,
    /// The stack pointer before the call to it, which is where the frame ends.
    pub cfa: Option<u64>,
    pub(super) registers: Registers,
}

/// The variable whose location is being worked out.
#[derive(Clone, Copy)]
struct Subject<'a> {
    loaded: &'a Loaded,
    variable: Entry<'a>,
}

impl HostFrame<'_> {
    pub fn stack_pointer(&self) -> Option<u64> {
        self.registers.get(X86_64::RSP)
    }

    fn read_memory(&self, address: u64, bytes: &mut [u8]) -> Result<(), AccessError> {
        let unreadable = || AccessError::Wave(format!("cannot access memory at {address:#x}"));
        (self.process.read_all(address, bytes).then_some(())).ok_or_else(unreadable)
    }

    fn integer(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read_memory(address, bytes.get_mut(..size)?).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.integer(address, 8)
    }

    /// The address that an expression gives; of a register, its contents.
    pub(super) fn address(&self, code: &[u8], initial: Option<u64>) -> Option<u64> {
        match self.evaluate(code, initial, None)?.first()?.location {
            gimli::Location::Address { address } => Some(address),
            gimli::Location::Register { register } => self.registers.get(register),
            _ => None,
        }
    }

    fn evaluate<'c>(
        &self,
        code: &'c [u8],
        initial: Option<u64>,
        subject: Option<Subject>,
    ) -> Option<Vec<gimli::Piece<Reader<'c>>>> {
        let mut machine = gimli::Expression(Reader::new(code, LittleEndian)).evaluation(ENCODING);
        machine.set_max_iterations(MOST_STEPS);
        if let Some(value) = initial {
            machine.set_initial_value(value);
        }
        let load = |address| Some(subject?.loaded.bias.load(ElfAddress(address)));
        let mut state = machine.evaluate();
        loop {
            state = match state.ok()? {
                Needs::Complete => return Some(machine.result()),
                Needs::RequiresMemory {
                    address,
                    size,
                    base_type,
                    ..
                } if base_type.0 == 0 => {
                    machine.resume_with_memory(Value::Generic(self.integer(address, size.into())?))
                }
                Needs::RequiresRegister {
                    register,
                    base_type,
                } if base_type.0 == 0 => {
                    machine.resume_with_register(Value::Generic(self.registers.get(register)?))
                }
                Needs::RequiresFrameBase => {
                    let function = subject?.variable.function()?;
                    let code =
                        self.expression(subject?.loaded, function, gimli::DW_AT_frame_base)?;
                    machine.resume_with_frame_base(self.address(code, None)?)
                }
                Needs::RequiresCallFrameCfa => machine.resume_with_call_frame_cfa(self.cfa?),
                Needs::RequiresRelocatedAddress(address) => {
                    machine.resume_with_relocated_address(load(address)?)
                }
                Needs::RequiresIndexedAddress {
                    index,
                    relocate: true,
                } => {
                    let address = subject?.variable.unit().address(index.0 as u64)?;
                    machine.resume_with_indexed_address(load(address)?)
                }
                _ => return None,
            };
        }
    }

    /// The expression that an attribute has at this frame's instruction.
    fn expression<'e>(
        &self,
        loaded: &Loaded,
        entry: Entry<'e>,
        name: gimli::DwAt,
    ) -> Option<&'e [u8]> {
        let site = loaded.bias.unload(self.site);
        match entry.attribute(name)? {
            Attribute::Expression(code) => Some(code),
            Attribute::Locations(list) => {
                Some(&list.iter().find(|(code, _)| code.contains(&site))?.1)
            }
            _ => None,
        }
    }

    fn location(&self, subject: Subject) -> Option<Location> {
        let Subject { loaded, variable } = subject;
        let size = variable.ty()?.size()?;
        if let Some(bytes) = variable.constant(size as usize) {
            return Some(Location::Value(bytes));
        }
        let code = self.expression(loaded, variable, gimli::DW_AT_location)?;
        let pieces = self.evaluate(code, None, Some(subject))?;
        if let [
            whole @ gimli::Piece {
                size_in_bits: None, ..
            },
        ] = &pieces[..]
        {
            return self.place(&whole.location);
        }
        let piece = |piece: &gimli::Piece<_>| {
            let bits = piece
                .size_in_bits
                .filter(|bits| bits % 8 == 0 && piece.bit_offset.is_none())?;
            let location = self.place(&piece.location).unwrap_or(Location::Undefined);
            Some(Piece {
                size: bits / 8,
                location,
            })
        };
        pieces
            .iter()
            .map(piece)
            .collect::<Option<_>>()
            .map(Location::Pieces)
    }

    fn place(&self, location: &gimli::Location<Reader>) -> Option<Location> {
        let value = |value: u64| Location::Value(value.to_le_bytes().into());
        match *location {
            gimli::Location::Address { address } => Some(Location::Memory {
                space: AddressSpace::Global,
                address,
            }),
            gimli::Location::Register { register } => self.registers.get(register).map(value),
            gimli::Location::Value {
                value: Value::Generic(generic),
            } => Some(value(generic)),
            gimli::Location::Bytes { value } => Some(Location::Value(value.to_vec())),
            _ => None,
        }
    }
}

impl Source for HostFrame<'_> {
    fn locate(&self, loaded: &Loaded, variable: Entry<'_>) -> Result<Location, AccessError> {
        Ok(self
            .location(Subject { loaded, variable })
            .unwrap_or(Location::Undefined))
    }

    fn read(&self, location: &Location, mut bytes: &mut [u8]) -> Result<(), AccessError> {
        for piece in location.pieces(bytes.len() as u64) {
            let (part, rest) = bytes.split_at_mut(piece.size as usize);
            match piece.location {
                Location::Memory { address, .. } => self.read_memory(address, part)?,
                Location::Value(value) => part.copy_from_slice(&value[..part.len()]),
                _ => return Err(AccessError::OptimisedOut),
            }
            bytes = rest;
        }
        Ok(())
    }

    fn resolve(&self, generic: u64) -> Result<(AddressSpace, u64), AccessError> {
        Ok((AddressSpace::Global, generic))
    }
}
