//! Where a value truly is: in memory, in registers, in pieces or nowhere.

use std::ops::Range;

use wavestub_arch::{AddressSpace, Register};

/// Where a value's first byte is. The other bytes follow it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Nowhere: it is optimised out.
    Undefined,
    /// In memory.
    Memory { space: AddressSpace, address: u64 },
    /// In one of the frame's registers, this many bytes in.
    Register { register: Register, offset: u64 },
    /// Stored nowhere, but known.
    Value(Vec<u8>),
    /// In several places, none of which is itself in pieces.
    Pieces(Vec<Piece>),
}

/// A run of a value's bytes that lie together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub size: u64,
    pub location: Location,
}

impl Location {
    /// The location of the byte `by` bytes further on: of a member or an element, say.
    pub fn offset(&self, by: u64) -> Self {
        match self {
            Self::Undefined => Self::Undefined,
            &Self::Memory { space, address } => Self::Memory {
                space,
                address: address.wrapping_add(by),
            },
            &Self::Register { register, offset } => Self::Register {
                register,
                offset: offset.wrapping_add(by),
            },
            Self::Value(bytes) => (bytes.get(by as usize..))
                .map_or(Self::Undefined, |rest| Self::Value(rest.to_vec())),
            Self::Pieces(pieces) => {
                let mut skip = by;
                let rest = pieces.iter().filter_map(|piece| {
                    let cut = skip.min(piece.size);
                    skip -= cut;
                    (cut < piece.size).then(|| Piece {
                        size: piece.size - cut,
                        location: piece.location.offset(cut),
                    })
                });
                Self::Pieces(rest.collect())
            }
        }
    }

    /// The first `size` bytes as pieces. Bytes past the end of a register or a value are undefined.
    pub fn pieces(&self, size: u64) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut left = size;
        let mut add = |location: &Self, size: u64| {
            let size = size.min(left);
            left -= size;
            let held = size.min(match location {
                Self::Register { register, offset } => {
                    (register.size() as u64).saturating_sub(*offset)
                }
                Self::Value(bytes) => bytes.len() as u64,
                _ => size,
            });
            for (size, location) in [(held, location), (size - held, &Self::Undefined)] {
                if size > 0 {
                    let location = location.clone();
                    pieces.push(Piece { size, location });
                }
            }
        };
        match self {
            Self::Pieces(parts) => parts.iter().for_each(|part| add(&part.location, part.size)),
            whole => add(whole, size),
        }
        add(&Self::Undefined, size);
        pieces
    }

    /// Which of the first `size` bytes are undefined.
    pub fn holes(&self, size: u64) -> Vec<Range<u64>> {
        let mut holes: Vec<Range<u64>> = Vec::new();
        let mut at = 0;
        for piece in self.pieces(size) {
            let end = at + piece.size;
            match holes.last_mut() {
                _ if piece.location != Self::Undefined => {}
                Some(hole) if hole.end == at => hole.end = end,
                _ => holes.push(at..end),
            }
            at = end;
        }
        holes
    }
}
