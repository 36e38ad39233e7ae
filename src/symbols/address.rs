//! Addresses inside a code object, and the bias that turns them into a process's addresses.

/// An address as the code object's ELF and DWARF state it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);

/// What the loader added to every address of a code object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bias(pub u64);

impl Bias {
    /// Where `address` lies in the process.
    pub fn load(self, address: ElfAddress) -> u64 {
        address.0.wrapping_add(self.0)
    }

    /// What the object calls the process's `address`.
    pub fn unload(self, address: u64) -> ElfAddress {
        ElfAddress(address.wrapping_sub(self.0))
    }
}
