//! What a load's or a store's mnemonic says about the data that it moves.

/// The most words that a lane moves at once.
pub(super) const MAX_LANE_WORDS: usize = 4;

/// The part of a register that a narrow value comes from or goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    Whole,
    LowHalf,
    HighHalf,
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub is_store: bool,
    pub bytes: usize,
    pub signed: bool,
    pub placement: Placement,
}

impl Transfer {
    /// The transfer for a mnemonic without its unit's prefix, in any generation's spelling.
    pub fn named(name: &str) -> Option<Self> {
        let mut parts = name.split('_');
        let is_store = match parts.next()? {
            "load" | "read" => false,
            "store" | "write" => true,
            _ => return None,
        };
        let mut transfer = Self {
            is_store,
            bytes: 0,
            signed: false,
            placement: Placement::Whole,
        };
        for part in parts {
            match part {
                "d16" => transfer.placement = Placement::LowHalf,
                "hi" => transfer.placement = Placement::HighHalf,
                _ => (transfer.bytes, transfer.signed) = size(part)?,
            }
        }
        Some(transfer)
    }

    pub fn words(self) -> usize {
        self.bytes.div_ceil(4)
    }

    /// The new value of a register that `loaded` is read into.
    #[inline(always)]
    pub fn place(self, loaded: u32, old: u32) -> u32 {
        let spare = 32 - 8 * self.bytes.min(4) as u32;
        let value = if self.signed {
            ((loaded << spare) as i32 >> spare) as u32
        } else {
            loaded
        };
        match self.placement {
            Placement::Whole => value,
            Placement::LowHalf => old & 0xffff_0000 | value & 0xffff,
            Placement::HighHalf => old & 0xffff | value << 16,
        }
    }
}

/// The bytes that a size stands for, and whether the value is signed.
fn size(name: &str) -> Option<(usize, bool)> {
    Some(match name {
        "byte" | "ubyte" => (1, false),
        "sbyte" => (1, true),
        "short" | "ushort" => (2, false),
        "sshort" => (2, true),
        "dword" => (4, false),
        _ => match name.strip_prefix("dwordx") {
            Some(words) => (4 * words.parse::<usize>().ok()?, false),
            None => (
                name.strip_prefix(['b', 'u', 'i'])?.parse::<usize>().ok()? / 8,
                name.starts_with('i'),
            ),
        },
    })
}
