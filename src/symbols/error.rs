//! Why a code object, or a part of it, cannot be used.

/// A fault in a code object or an offload bundle. It costs that object's symbols and no more.
#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("bad ELF: {0}")]
    Elf(#[from] object::Error),
    #[error("ELF machine {0} is not AMDGPU")]
    Machine(u16),
    #[error("{what} at {address:#x} lies outside the 48-bit address space")]
    Extent { what: &'static str, address: u64 },
    #[error("bad DWARF: {0}")]
    Dwarf(gimli::Error),
    #[error("a compressed DWARF section is corrupt")]
    Inflation,
    #[error("the DWARF reference to {0:#x} leads to no entry")]
    DanglingReference(usize),
    #[error("the DWARF entry at {0:#x} is defined in terms of itself")]
    Cycle(usize),
    #[error("the DWARF entry at {offset:#x} has a malformed {attribute}")]
    Attribute {
        offset: usize,
        attribute: gimli::DwAt,
    },
    #[error("{what} exceeds the limit of {limit}")]
    TooLarge { what: &'static str, limit: u64 },
    #[error("the offload bundle starts with no known magic number")]
    BundleMagic,
    #[error("the offload bundle is cut short in its {0}")]
    TruncatedBundle(&'static str),
    #[error("compressed offload bundles of {what} {value} are not supported")]
    BundleFormat { what: &'static str, value: u16 },
    #[error("the offload bundle does not decompress: {0}")]
    Decompression(String),
}

impl From<gimli::Error> for ObjectError {
    fn from(error: gimli::Error) -> Self {
        match error {
            gimli::Error::Io => Self::Inflation,
            error => Self::Dwarf(error),
        }
    }
}

/// A bound on the size or nesting of input.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// What is counted, as the subject of a sentence.
    pub what: &'static str,
    /// The largest count allowed.
    pub most: usize,
}

impl Limit {
    /// Refuses a `count` above the bound.
    pub fn check(self, count: usize) -> Result<(), ObjectError> {
        if count <= self.most {
            return Ok(());
        }
        Err(ObjectError::TooLarge {
            what: self.what,
            limit: self.most as u64,
        })
    }
}
