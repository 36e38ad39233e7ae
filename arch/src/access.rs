//! The operands of memory instructions: which address each lane touches.

use crate::family::{Family, Generation};
use crate::field::Field;
use crate::instruction::{Encoding, ScalarOperand, word};
use crate::space::AddressSpace;

use Generation::{Gfx9, Gfx10, Gfx11, Gfx12};

/// In a buffer descriptor's second word. Only private memory is swizzled.
const BUFFER_SWIZZLE: Field = Field::bits(31, 30);
/// Likewise. With no stride, the third word is the size in bytes.
const BUFFER_STRIDE: Field = Field::bits(29, 16);
/// The scalar operand that stands for the constant 0. The next 64 count up from it.
const INLINE_ZERO: u32 = 128;
/// The scalar address of a flat instruction that has none, before gfx10.
const SADDR_OFF: u32 = 127;

/// What an instruction does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It reads.
    Load,
    /// It writes.
    Store,
    /// It reads and writes.
    Atomic,
}

/// The values of a wave's registers.
pub trait Operands {
    /// A scalar operand.
    fn scalar(&self, operand: ScalarOperand) -> Option<u32>;
    /// One lane of a vector register.
    fn vector(&self, index: u8, lane: u32) -> Option<u32>;
    /// The lane address that an address in the wave's scratch memory stands for.
    fn lane_address(&self, scratch_address: u64) -> Option<u64>;
}

/// A register in the sum that gives an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// A scalar register.
    Scalar(ScalarOperand),
    /// A pair of scalar registers.
    ScalarPair(ScalarOperand),
    /// A vector register.
    Vector(u8),
    /// A pair of vector registers.
    VectorPair(u8),
}

/// How the offset in a single register counts, beside a base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Indexing {
    /// The bytes for each unit: on gfx1250, `scale_offset` makes that the size of the access.
    scale: u32,
    /// On gfx1250, a vector offset from a scalar base has a sign.
    is_signed: bool,
}

impl Indexing {
    const PLAIN: Self = Self {
        scale: 1,
        is_signed: false,
    };

    fn bytes(self, index: u32) -> u64 {
        let index = match self.is_signed {
            true => index as i32 as u64,
            false => index.into(),
        };
        index.wrapping_mul(self.scale.into())
    }
}

/// A memory instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// What it does.
    pub kind: Kind,
    /// The bytes that a lane touches at each offset.
    pub size: u32,
    /// The space of the address. A buffer's descriptor can turn it into private memory.
    pub space: AddressSpace,
    /// The first of the four registers of a buffer descriptor.
    pub buffer: Option<ScalarOperand>,
    /// The registers that add up to the address.
    pub terms: Vec<Term>,
    /// The constant added to them. Some LDS instructions touch two places.
    pub offsets: Vec<i64>,
    /// The first register that gets the result.
    pub result: Option<Term>,
    indexing: Indexing,
    family: &'static Family,
}

impl Access {
    /// Decodes a flat, global, scratch, raw buffer, LDS or scalar memory instruction.
    pub fn decode(family: &'static Family, bytes: &[u8]) -> Option<Self> {
        let words = [
            word(bytes, 0)?,
            word(bytes, 1)?,
            word(bytes, 2).unwrap_or(0),
        ];
        match Encoding::of(family.generation, words[0])? {
            Encoding::Flat => flat(family, words),
            Encoding::Buffer => buffer(family, words),
            Encoding::Smem => scalar(family, words),
            Encoding::Ds => local(family, words),
            _ => None,
        }
    }

    /// Whether the wave as a whole makes the access, whichever lanes are active.
    pub fn is_scalar(&self) -> bool {
        matches!(self.result, Some(Term::Scalar(_)))
    }

    /// Whether the result replaces part of the address, which then cannot be worked out afterwards.
    pub fn overwrites_address(&self) -> bool {
        let span = |term: Term| match term {
            Term::Scalar(first) => (false, u32::from(first.0), 1),
            Term::ScalarPair(first) => (false, u32::from(first.0), 2),
            Term::Vector(first) => (true, u32::from(first), 1),
            Term::VectorPair(first) => (true, u32::from(first), 2),
        };
        let Some((vector, start, _)) = self.result.map(span) else {
            return false;
        };
        let end = start + self.size.div_ceil(4) * self.offsets.len() as u32;
        (self.terms.iter().map(|&term| span(term)))
            .any(|(file, first, count)| file == vector && first < end && start < first + count)
    }

    /// For a load that overwrites only the lower half of a 64-bit vector address: the other half.
    pub fn surviving_upper_half(&self) -> Option<u8> {
        let ([Term::VectorPair(first)], Some(Term::Vector(result))) =
            (&self.terms[..], self.result)
        else {
            return None;
        };
        let end = u32::from(result) + self.size.div_ceil(4);
        (self.buffer.is_none() && end == u32::from(*first) + 1).then(|| first.checked_add(1))?
    }

    /// The space and the addresses that `lane` touches.
    pub fn addresses(
        &self,
        operands: &impl Operands,
        lane: u32,
    ) -> Option<(AddressSpace, Vec<u64>)> {
        let join = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let pair = |first: ScalarOperand| {
            Some(join(
                operands.scalar(first)?,
                operands.scalar(first.next())?,
            ))
        };
        let (mut uniform, mut varying) = (0u64, 0u64);
        for &term in &self.terms {
            match term {
                Term::Scalar(operand) if self.is_scalar() => {
                    varying = self.indexing.bytes(operands.scalar(operand)?);
                }
                Term::Scalar(operand) => {
                    uniform = uniform.wrapping_add(operands.scalar(operand)?.into())
                }
                Term::ScalarPair(first) => uniform = uniform.wrapping_add(pair(first)?),
                Term::Vector(index) => varying = self.indexing.bytes(operands.vector(index, lane)?),
                Term::VectorPair(first) => {
                    varying = join(
                        operands.vector(first, lane)?,
                        operands.vector(first.checked_add(1)?, lane)?,
                    );
                }
            }
        }
        let mut space = self.space;
        if let Some(descriptor) = self.buffer.map(pair) {
            uniform += descriptor? & self.family.address_mask();
            if self.family.is_gfx12_5 {
                let whole = u128::from(pair(self.buffer?.next().next())?) << 64;
                let size = wide_buffer_size(whole | u128::from(descriptor?))?;
                if varying.wrapping_add_signed(self.offsets[0]) >= size {
                    return Some((space, Vec::new()));
                }
            } else if BUFFER_SWIZZLE.is_set((descriptor? >> 32) as u32) {
                (space, uniform) = (AddressSpace::PrivateLane, operands.lane_address(uniform)?);
            } else if BUFFER_STRIDE.get((descriptor? >> 32) as u32) == 0 {
                // The hardware drops an access beyond the buffer's size, and libraries rely on it.
                let size = operands.scalar(self.buffer?.next().next())?;
                if varying.wrapping_add_signed(self.offsets[0]) >= size.into() {
                    return Some((space, Vec::new()));
                }
            }
        }
        let mask = if space.pointer_size() == 4 {
            u32::MAX.into()
        } else {
            u64::MAX
        };
        let base = uniform.wrapping_add(varying);
        Some((
            space,
            self.offsets
                .iter()
                .map(|&offset| base.wrapping_add_signed(offset) & mask)
                .collect(),
        ))
    }
}

/// The bytes of a buffer whose descriptor has gfx1250's layout, unless it has a stride or a swizzle.
fn wide_buffer_size(descriptor: u128) -> Option<u64> {
    let field = |high: u32, low: u32| (descriptor << (127 - high) >> (127 - high + low)) as u64;
    let (size, stride, swizzle) = (field(101, 57), field(121, 108), field(124, 124));
    (stride == 0 && swizzle == 0).then_some(size)
}

// Each format's fields are read once, below, where a variable gives them their name.
fn bits(word: u32, high: u32, low: u32) -> u32 {
    Field::bits(high, low).get(word)
}

fn bit(word: u32, bit: u32) -> bool {
    Field::bit(bit).is_set(word)
}

fn byte(word: u32, low: u32) -> u8 {
    (word >> low) as u8
}

fn signed(word: u32, high: u32, low: u32) -> i64 {
    Field::bits(high, low).get_signed(word).into()
}

/// A scalar operand, unless it is the null register.
fn unless_null(generation: Generation, code: u32) -> Option<ScalarOperand> {
    let null = matches!((generation, code), (Gfx10, 125) | (Gfx11 | Gfx12, 124));
    (!null).then_some(ScalarOperand(code as u8))
}

/// The kind and size of a flat or buffer opcode.
fn vector_operation(family: &Family, op: u32) -> Option<(Kind, u32)> {
    use Kind::{Atomic, Load, Store};
    Some(match (family.generation, op) {
        (_, 85 | 91 | 92) if family.is_gfx12_5 => (Atomic, 8),
        // The loads that a cluster shares, and those that monitor their address.
        (_, 103..=105) if family.is_gfx12_5 => (Load, 4 << (op - 103)),
        (_, 112..=114) if family.is_gfx12_5 => (Load, 4 << (op - 112)),
        (Gfx9 | Gfx11 | Gfx12, 16..=23) => (Load, [1, 1, 2, 2, 4, 8, 12, 16][op as usize - 16]),
        (Gfx10, 8..=15) => (Load, [1, 1, 2, 2, 4, 8, 16, 12][op as usize - 8]),
        (Gfx9, 24..=31) => (Store, [1, 1, 2, 2, 4, 8, 12, 16][op as usize - 24]),
        (Gfx10, 24..=31) => (Store, [1, 1, 2, 2, 4, 8, 16, 12][op as usize - 24]),
        (Gfx11 | Gfx12, 24..=29) => (Store, [1, 2, 4, 8, 12, 16][op as usize - 24]),
        (Gfx9 | Gfx10, 32..=35) | (Gfx11 | Gfx12, 30 | 31 | 33 | 34) => (Load, 1),
        (Gfx9 | Gfx10, 36 | 37) | (Gfx11 | Gfx12, 32 | 35) => (Load, 2),
        (Gfx11 | Gfx12, 36) => (Store, 1),
        (Gfx11 | Gfx12, 37) => (Store, 2),
        (Gfx9, 64..=78 | 82)
        | (Gfx10, 48..=64)
        | (Gfx11 | Gfx12, 51..=64 | 80..=82 | 86 | 89 | 90) => (Atomic, 4),
        (Gfx9, 79..=81 | 96..=108) | (Gfx10, 80..=96) | (Gfx11 | Gfx12, 65..=77) => (Atomic, 8),
        _ => return None,
    })
}

/// Whether a flat instruction writes a register.
fn returns(generation: Generation, kind: Kind, words: [u32; 3]) -> bool {
    let atomic_returns = match generation {
        Gfx9 | Gfx10 => bit(words[0], 16),
        Gfx11 => bit(words[0], 14),
        Gfx12 => bit(words[1], 20),
    };
    kind == Kind::Load || (kind == Kind::Atomic && atomic_returns)
}

fn flat(family: &'static Family, words: [u32; 3]) -> Option<Access> {
    let generation = family.generation;
    let [first, second, third] = words;
    let (op, segment, offset) = match generation {
        Gfx9 => (
            bits(first, 24, 18),
            bits(first, 15, 14),
            signed(first, 12, 0),
        ),
        Gfx10 => (
            bits(first, 24, 18),
            bits(first, 15, 14),
            signed(first, 11, 0),
        ),
        Gfx11 => (
            bits(first, 24, 18),
            bits(first, 17, 16),
            signed(first, 12, 0),
        ),
        Gfx12 => (
            bits(first, 21, 14),
            bits(first, 25, 24),
            signed(third, 31, 8),
        ),
    };
    let (vaddr, saddr_code, vdst) = match generation {
        Gfx12 => (byte(third, 0), bits(first, 6, 0), byte(second, 0)),
        _ => (byte(second, 0), bits(second, 22, 16), byte(second, 24)),
    };
    let saddr = unless_null(generation, saddr_code).filter(|_| saddr_code != SADDR_OFF);
    let scratch_vaddr = match generation {
        Gfx9 if family.flat_scratch => bit(first, 13),
        Gfx9 => saddr.is_none(),
        Gfx10 => saddr.is_none() && saddr_code != SADDR_OFF,
        Gfx11 => bit(second, 23),
        Gfx12 => bit(second, 17),
    };
    let (space, terms) = match (segment, saddr) {
        (0, Some(saddr)) if family.is_gfx12_5 => (
            AddressSpace::Generic,
            vec![Term::ScalarPair(saddr), Term::Vector(vaddr)],
        ),
        (0, _) => (AddressSpace::Generic, vec![Term::VectorPair(vaddr)]),
        (1, _) => {
            let terms = [
                saddr.map(Term::Scalar),
                scratch_vaddr.then_some(Term::Vector(vaddr)),
            ];
            (
                AddressSpace::PrivateLane,
                terms.into_iter().flatten().collect(),
            )
        }
        (2, Some(saddr)) => (
            AddressSpace::Global,
            vec![Term::ScalarPair(saddr), Term::Vector(vaddr)],
        ),
        (2, None) => (AddressSpace::Global, vec![Term::VectorPair(vaddr)]),
        _ => return None,
    };
    let (kind, size) = vector_operation(family, op)?;
    let result = returns(generation, kind, words).then_some(Term::Vector(vdst));
    Some(Access {
        kind,
        size,
        space,
        buffer: None,
        terms,
        offsets: vec![offset],
        result,
        indexing: Indexing {
            scale: if family.is_gfx12_5 && bit(second, 16) {
                size
            } else {
                1
            },
            is_signed: family.is_gfx12_5,
        },
        family,
    })
}

fn buffer(family: &'static Family, words: [u32; 3]) -> Option<Access> {
    let generation = family.generation;
    let [first, second, third] = words;
    let (op, offen, idxen) = match generation {
        Gfx9 | Gfx10 => (bits(first, 25, 18), bit(first, 12), bit(first, 13)),
        Gfx11 => (bits(first, 25, 18), bit(second, 22), bit(second, 23)),
        Gfx12 => (bits(first, 21, 14), bit(second, 30), bit(second, 31)),
    };
    let (vaddr, vdata, descriptor, soffset, mut offset) = match generation {
        Gfx12 => (
            byte(third, 0),
            byte(second, 0),
            bits(second, 17, 9),
            bits(first, 6, 0),
            bits(third, 31, 8),
        ),
        _ => (
            byte(second, 0),
            byte(second, 8),
            4 * bits(second, 20, 16),
            bits(second, 31, 24),
            bits(first, 11, 0),
        ),
    };
    if idxen {
        return None;
    }
    let mut terms = Vec::new();
    match soffset.checked_sub(INLINE_ZERO) {
        Some(constant @ 0..=64) => offset += constant,
        Some(_) => return None,
        None => terms.extend(unless_null(generation, soffset).map(Term::Scalar)),
    }
    terms.extend(offen.then_some(Term::Vector(vaddr)));
    let (kind, size) = vector_operation(family, op)?;
    let atomic_returns = if generation == Gfx12 {
        bit(second, 20)
    } else {
        bit(first, 14)
    };
    let returns = kind == Kind::Load || (kind == Kind::Atomic && atomic_returns);
    Some(Access {
        kind,
        size,
        space: AddressSpace::Global,
        buffer: Some(ScalarOperand(descriptor as u8)),
        terms,
        offsets: vec![offset.into()],
        result: returns.then_some(Term::Vector(vdata)),
        indexing: Indexing::PLAIN,
        family,
    })
}

fn scalar(family: &'static Family, [first, second, _]: [u32; 3]) -> Option<Access> {
    let generation = family.generation;
    let soffset = bits(second, 31, 25);
    let (op, offset, soffset) = match generation {
        Gfx9 => {
            let (immediate, both) = (bit(first, 17), bit(first, 14));
            let soffset = if both {
                Some(soffset)
            } else {
                (!immediate).then(|| bits(second, 6, 0))
            };
            (
                bits(first, 25, 18),
                if immediate { signed(second, 20, 0) } else { 0 },
                soffset,
            )
        }
        Gfx10 | Gfx11 => (bits(first, 25, 18), signed(second, 20, 0), Some(soffset)),
        Gfx12 => (bits(first, 18, 13), signed(second, 23, 0), Some(soffset)),
    };
    let size = match (generation, op) {
        (_, 0..=4) => 4 << op,
        (Gfx12, 5) => 12,
        (Gfx12, 8 | 9) => 1,
        (Gfx12, 10 | 11) => 2,
        _ => return None,
    };
    let mut terms = vec![Term::ScalarPair(ScalarOperand(2 * bits(first, 5, 0) as u8))];
    terms.extend(
        soffset
            .and_then(|code| unless_null(generation, code))
            .map(Term::Scalar),
    );
    let result = Some(Term::Scalar(ScalarOperand(bits(first, 12, 6) as u8)));
    Some(Access {
        kind: Kind::Load,
        size,
        space: AddressSpace::Global,
        buffer: None,
        terms,
        offsets: vec![offset],
        result,
        indexing: Indexing {
            scale: if family.is_gfx12_5 && bit(second, 24) {
                size
            } else {
                1
            },
            is_signed: false,
        },
        family,
    })
}

fn local(family: &'static Family, [first, second, _]: [u32; 3]) -> Option<Access> {
    let generation = family.generation;
    use Kind::{Atomic, Load, Store};
    let op = if generation == Gfx9 {
        bits(first, 24, 17)
    } else {
        bits(first, 25, 18)
    };
    // The stride, in elements, of an instruction that has two offsets.
    let (kind, size, stride) = match op {
        13 => (Store, 4, None),
        14 | 15 => (Store, 4, Some(if op == 14 { 1 } else { 64 })),
        30 => (Store, 1, None),
        31 => (Store, 2, None),
        77 => (Store, 8, None),
        78 | 79 => (Store, 8, Some(if op == 78 { 1 } else { 64 })),
        222 => (Store, 12, None),
        223 => (Store, 16, None),
        54 => (Load, 4, None),
        55 | 56 => (Load, 4, Some(if op == 55 { 1 } else { 64 })),
        57 | 58 => (Load, 1, None),
        59 | 60 => (Load, 2, None),
        118 => (Load, 8, None),
        119 | 120 => (Load, 8, Some(if op == 119 { 1 } else { 64 })),
        254 => (Load, 12, None),
        255 => (Load, 16, None),
        0..=12 | 16..=19 | 21 | 32..=45 | 48..=51 => (Atomic, 4, None),
        64..=76 | 80..=83 | 96..=109 | 112..=115 => (Atomic, 8, None),
        84 | 116 if family.is_gfx12_5 => (Atomic, 8, None),
        // The eight instructions on half a register moved after gfx9.
        _ => match op.checked_sub(if generation == Gfx9 { 84 } else { 160 })? {
            0 => (Store, 1, None),
            1 => (Store, 2, None),
            2..=5 => (Load, 1, None),
            6 | 7 => (Load, 2, None),
            _ => return None,
        },
    };
    let offsets = match stride {
        Some(stride) => [0, 8]
            .map(|low| i64::from(byte(first, low)) * stride * i64::from(size))
            .to_vec(),
        None => vec![bits(first, 15, 0).into()],
    };
    let returns = kind == Load || matches!(op, 32..=51 | 96..=116);
    Some(Access {
        kind,
        size,
        space: AddressSpace::Local,
        buffer: None,
        terms: vec![Term::Vector(byte(second, 0))],
        offsets,
        result: returns.then_some(Term::Vector(byte(second, 24))),
        indexing: Indexing::PLAIN,
        family,
    })
}
