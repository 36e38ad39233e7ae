//! Watchpoints and breakpoints in the x86 debug registers (Intel SDM 3, 18.2).

use std::io;

use super::{HostError, Tid, ptrace};

const SLOTS: usize = 4;
const STATUS: usize = 6;
const CONTROL: usize = 7;

/// Which accesses a watchpoint catches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Write,
    Read,
    Any,
}

/// A watched range of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch {
    pub address: u64,
    pub length: u64,
    pub access: Access,
}

/// What a debug register is there for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Watch(Watch),
    Breakpoint(u64),
}

/// An aligned piece of a watch, of 1, 2, 4 or 8 bytes, or an instruction's first byte.
#[derive(Clone, Copy, PartialEq)]
struct Slot {
    purpose: Purpose,
    address: u64,
    length: u64,
}

/// What the debug registers of every thread should hold.
#[derive(Clone, Default, PartialEq)]
pub(super) struct DebugRegisters(Vec<Slot>);

impl DebugRegisters {
    pub fn insert(&mut self, watch: Watch) -> Result<(), HostError> {
        let end = watch
            .address
            .checked_add(watch.length)
            .ok_or(HostError::Memory(watch.address))?;
        let mut slots = self.0.clone();
        let mut address = watch.address;
        while address < end {
            if slots.len() == SLOTS {
                return Err(HostError::NoDebugRegister(SLOTS));
            }
            let fits = |length: &u64| address.is_multiple_of(*length) && *length <= end - address;
            let length = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
            slots.push(Slot {
                purpose: Purpose::Watch(watch),
                address,
                length,
            });
            address += length;
        }
        self.0 = slots;
        Ok(())
    }

    pub fn remove(&mut self, watch: Watch) {
        self.0.retain(|slot| slot.purpose != Purpose::Watch(watch));
    }

    /// These and a breakpoint, if a register is free.
    pub fn with_breakpoint(&self, address: u64) -> Option<Self> {
        let slot = Slot {
            purpose: Purpose::Breakpoint(address),
            address,
            length: 1,
        };
        (self.0.len() < SLOTS).then(|| Self([&self.0[..], &[slot]].concat()))
    }

    pub fn has_breakpoint(&self, address: u64) -> bool {
        let purpose = Purpose::Breakpoint(address);
        self.0.iter().any(|slot| slot.purpose == purpose)
    }

    /// Removes the breakpoints, and gives their addresses.
    pub fn take_breakpoints(&mut self) -> impl Iterator<Item = u64> {
        let is_breakpoint = |slot: &mut Slot| matches!(slot.purpose, Purpose::Breakpoint(_));
        self.0
            .extract_if(.., is_breakpoint)
            .map(|slot| slot.address)
    }

    /// The value of DR7.
    fn control(&self) -> u64 {
        let mut control = 0;
        for (index, slot) in self.0.iter().enumerate() {
            let access: u64 = match slot.purpose {
                Purpose::Breakpoint(_) => 0b00,
                Purpose::Watch(watch) if watch.access == Access::Write => 0b01,
                // The processor cannot watch reads alone.
                Purpose::Watch(_) => 0b11,
            };
            let length = if slot.length == 8 {
                0b10
            } else {
                slot.length - 1
            };
            control |= 1 << (2 * index) | (length << 2 | access) << (16 + 4 * index);
        }
        control
    }

    /// Loads a stopped thread's registers.
    pub fn apply(&self, tid: Tid) -> io::Result<()> {
        ptrace::write_debug_register(tid, CONTROL, 0)?;
        for (index, slot) in self.0.iter().enumerate() {
            ptrace::write_debug_register(tid, index, slot.address)?;
        }
        ptrace::write_debug_register(tid, CONTROL, self.control())
    }

    /// Whether the thread has taken them. A sandbox's kernel may accept the writes and drop them.
    pub fn is_loaded(&self, tid: Tid) -> bool {
        ptrace::read_debug_register(tid, CONTROL).is_ok_and(|value| value == self.control())
    }

    /// What made the thread trap, if one of these did.
    pub fn take_hit(&self, tid: Tid) -> Option<Purpose> {
        if self.0.is_empty() {
            return None;
        }
        let status = ptrace::read_debug_register(tid, STATUS).ok()?;
        let (_, slot) = self
            .0
            .iter()
            .enumerate()
            .find(|(index, _)| status >> index & 1 == 1)?;
        ptrace::write_debug_register(tid, STATUS, 0).ok()?;
        Some(slot.purpose)
    }
}
