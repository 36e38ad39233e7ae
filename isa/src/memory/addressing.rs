//! The address that each lane of a vector access reaches.

use super::port::Space;
use crate::number::{field, lanes_of, low_bits};
use crate::operand::{Register, Scalar, ZEROS, mask_where};
use crate::{Apertures, Vector, Wave};

pub(super) type Addresses = [u64; 64];

/// How an instruction forms its addresses, before its own offset is added.
pub(super) enum Addressing {
    /// A pair of VGPRs, which may point into an aperture.
    Flat(Register),
    /// A pair of VGPRs.
    Global(Register),
    /// A pair of SGPRs plus a VGPR.
    Based {
        base: Scalar,
        offsets: Register,
    },
    /// gfx1250's flat and global accesses: a pair of VGPRs, or a pair of SGPRs plus a signed VGPR
    /// times `scale`.
    Scaled {
        base: Option<Scalar>,
        offsets: Register,
        scale: u32,
        is_flat: bool,
    },
    Scratch {
        base: Scalar,
        offsets: Option<Register>,
        scale: u32,
    },
    Buffer {
        descriptor: u8,
        base: Scalar,
        indices: Option<Register>,
        offsets: Option<Register>,
    },
    Lds(Register),
}

/// Interleaved memory: each word of a lane lies `stride` bytes after the last.
#[derive(Clone, Copy)]
pub(super) struct Swizzle {
    pub stride: u64,
    /// Where the interleaving starts, which decides what is a word's boundary.
    pub origin: u64,
}

/// The lanes that reach one kind of memory.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub lanes: u64,
    pub space: Space,
    pub swizzle: Option<Swizzle>,
}

impl Group {
    fn linear(lanes: u64, space: Space) -> Self {
        Self {
            lanes,
            space,
            swizzle: None,
        }
    }
}

/// A buffer's resource descriptor, without its format.
pub(super) struct Descriptor {
    pub base: u64,
    stride: u32,
    swizzled: bool,
    records: u32,
    /// How many lanes are interleaved.
    index_stride: u32,
    adds_lane: bool,
}

impl Descriptor {
    #[inline(always)]
    pub fn read(wave: &Wave, slot: u8) -> Self {
        let word = |index: usize| wave.scalars[usize::from(slot) + index];
        let (second, records, last) = (word(1), word(2), word(3));
        let swizzle_from = if wave.family().generation() >= 11 {
            30
        } else {
            31
        };
        Self {
            base: wave.pair(slot.into()) & ((1 << 48) - 1),
            stride: field(second, 29, 16),
            swizzled: field(second, 31, swizzle_from) != 0,
            records,
            index_stride: 8 << field(last, 22, 21),
            adds_lane: field(last, 23, 23) != 0,
        }
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        u64::from(self.records) * u64::from(self.stride.max(1))
    }
}

/// Where a lane's byte lies among words of which `stride` bytes are interleaved.
#[inline(always)]
fn interleave(offset: u32, stride: u32, lane: u32) -> u64 {
    u64::from(offset / 4) * u64::from(stride) + u64::from(4 * lane + offset % 4)
}

#[inline(always)]
fn fill(addresses: &mut Addresses, address: impl Fn(usize) -> u64) {
    for (lane, slot) in addresses.iter_mut().enumerate() {
        *slot = address(lane);
    }
}

/// Sorts gfx1250's flat addresses. A private one holds a lane in bits 52 to 56, and below them
/// the true address without its lane's bits. It is replaced by the true one.
fn sort_by_aperture(active: u64, apertures: &Apertures, addresses: &mut Addresses) -> [Group; 3] {
    const ROW_BYTES: u64 = 4 * 32;
    let shared = active & mask_where(|lane| addresses[lane] >> 32 == apertures.shared_base >> 32);
    let private = apertures.private_base..=apertures.private_limit;
    let own = active & mask_where(|lane| private.contains(&addresses[lane]));
    for lane in lanes_of(own) {
        let (owner, offset) = (addresses[lane] >> 52 & 31, addresses[lane] & low_bits(52));
        addresses[lane] = offset / 4 * ROW_BYTES + 4 * owner + offset % 4;
    }
    let swizzle = Some(Swizzle {
        stride: ROW_BYTES,
        origin: 0,
    });
    [
        Group::linear(active & !shared & !own, Space::Global),
        Group::linear(shared, Space::Lds),
        Group {
            swizzle,
            ..Group::linear(own, Space::Global)
        },
    ]
}

impl Addressing {
    /// Where lane 0's word is, if the active lanes all name the same aligned private offset.
    /// Their words then lie side by side. Unoptimised code makes little but such accesses.
    #[inline(always)]
    pub fn private_row(&self, wave: &Wave, apertures: &Apertures, offset: i32) -> Option<u64> {
        let active = wave.active();
        let common = |register: Register| {
            let values = wave.vector(register);
            let first = values[active.trailing_zeros() as usize % 64];
            (active & !mask_where(|lane| values[lane] == first) == 0).then_some(first)
        };
        let optional = |offsets: Option<Register>| offsets.map_or(Some(0), common);
        let (origin, own) = match *self {
            Self::Flat(register) => {
                common(register.plus(1))
                    .filter(|&high| high == (apertures.private_base >> 32) as u32)?;
                (wave.flat_scratch(), common(register)?)
            }
            Self::Scratch {
                base,
                offsets,
                scale,
            } => (
                wave.flat_scratch(),
                optional(offsets)?
                    .wrapping_mul(scale)
                    .wrapping_add(base.read(wave, apertures) as u32),
            ),
            Self::Buffer {
                descriptor,
                base,
                indices: None,
                offsets,
            } => {
                let buffer = Descriptor::read(wave, descriptor);
                let private = buffer.swizzled
                    && buffer.adds_lane
                    && buffer.index_stride as usize == wave.size.lanes();
                private.then_some(())?;
                (
                    buffer.base + u64::from(base.read(wave, apertures) as u32),
                    optional(offsets)?,
                )
            }
            _ => return None,
        };
        let own = own.wrapping_add_signed(offset);
        own.is_multiple_of(4)
            .then(|| origin.wrapping_add(u64::from(own) * wave.size.lanes() as u64))
    }

    /// Fills `addresses` for an access of `bytes` at `offset`, and sorts the active
    /// lanes by the memory that they reach. Lanes outside a buffer are in no group.
    #[inline(always)]
    pub fn locate(
        &self,
        wave: &Wave,
        apertures: &Apertures,
        offset: i32,
        bytes: usize,
        addresses: &mut Addresses,
    ) -> [Group; 3] {
        let active = wave.active();
        let optional = |register: Option<Register>| -> &Vector {
            register.map_or(&ZEROS, |register| wave.vector(register))
        };
        let stride = 4 * wave.size.lanes() as u32;
        let origin = wave.flat_scratch();
        let private = |lanes| Group {
            lanes,
            space: Space::Global,
            swizzle: Some(Swizzle {
                stride: stride.into(),
                origin,
            }),
        };
        let nobody = Group::linear(0, Space::Global);
        let only = match *self {
            Self::Flat(register) | Self::Global(register) => {
                let (low, high) = (wave.vector(register), wave.vector(register.plus(1)));
                fill(addresses, |lane| {
                    (u64::from(low[lane]) | u64::from(high[lane]) << 32)
                        .wrapping_add_signed(offset.into())
                });
                if matches!(self, Self::Global(_)) {
                    return [Group::linear(active, Space::Global), nobody, nobody];
                }
                let within =
                    |base: u64| active & mask_where(|lane| high[lane] == (base >> 32) as u32);
                let (shared, own) = (
                    within(apertures.shared_base),
                    within(apertures.private_base),
                );
                if own != 0 {
                    for (lane, address) in addresses.iter_mut().enumerate() {
                        let swizzled =
                            origin.wrapping_add(interleave(*address as u32, stride, lane as u32));
                        let is_own = high[lane] == (apertures.private_base >> 32) as u32;
                        *address = if is_own { swizzled } else { *address };
                    }
                }
                let global = Group::linear(active & !shared & !own, Space::Global);
                return [global, Group::linear(shared, Space::Lds), private(own)];
            }
            Self::Based { base, offsets } => {
                let base = base
                    .read(wave, apertures)
                    .wrapping_add_signed(offset.into());
                let offsets = wave.vector(offsets);
                fill(addresses, |lane| base.wrapping_add(offsets[lane].into()));
                Group::linear(active, Space::Global)
            }
            Self::Scaled {
                base,
                offsets,
                scale,
                is_flat,
            } => {
                let (low, high) = (wave.vector(offsets), wave.vector(offsets.plus(1)));
                let base = base.map(|base| base.read(wave, apertures));
                fill(addresses, |lane| {
                    let pair = u64::from(low[lane]) | u64::from(high[lane]) << 32;
                    let index = i64::from(low[lane] as i32) * i64::from(scale);
                    (base.map_or(pair, |base| base.wrapping_add_signed(index)))
                        .wrapping_add_signed(offset.into())
                });
                if is_flat {
                    return sort_by_aperture(active, apertures, addresses);
                }
                Group::linear(active, Space::Global)
            }
            Self::Scratch {
                base,
                offsets,
                scale,
            } => {
                let base = (base.read(wave, apertures) as u32).wrapping_add_signed(offset);
                let offsets = optional(offsets);
                fill(addresses, |lane| {
                    origin.wrapping_add(interleave(
                        base.wrapping_add(offsets[lane].wrapping_mul(scale)),
                        stride,
                        lane as u32,
                    ))
                });
                private(active)
            }
            Self::Lds(register) => {
                let bases = wave.vector(register);
                fill(addresses, |lane| {
                    bases[lane].wrapping_add_signed(offset).into()
                });
                Group::linear(active, Space::Lds)
            }
            Self::Buffer {
                descriptor,
                base,
                indices,
                offsets,
            } => {
                let buffer = Descriptor::read(wave, descriptor);
                let origin = buffer.base + u64::from(base.read(wave, apertures) as u32);
                let (index_values, offsets) = (optional(indices), optional(offsets));
                let index = |lane: usize| {
                    index_values[lane].wrapping_add(lane as u32 * u32::from(buffer.adds_lane))
                };
                let offset = |lane: usize| offsets[lane].wrapping_add_signed(offset);
                let record =
                    |index: u32| origin.wrapping_add(u64::from(index) * u64::from(buffer.stride));
                let inside = match indices {
                    _ if buffer.adds_lane => u64::MAX,
                    Some(_) => mask_where(|lane| index(lane) < buffer.records),
                    None => {
                        mask_where(|lane| u64::from(offset(lane)) + bytes as u64 <= buffer.size())
                    }
                };
                if buffer.swizzled {
                    let (within, stride) = (buffer.index_stride - 1, 4 * buffer.index_stride);
                    fill(addresses, |lane| {
                        record(index(lane) & !within).wrapping_add(interleave(
                            offset(lane),
                            stride,
                            index(lane) & within,
                        ))
                    });
                    Group {
                        lanes: active & inside,
                        space: Space::Global,
                        swizzle: Some(Swizzle {
                            stride: stride.into(),
                            origin,
                        }),
                    }
                } else {
                    fill(addresses, |lane| {
                        record(index(lane)).wrapping_add(offset(lane).into())
                    });
                    Group::linear(active & inside, Space::Global)
                }
            }
        };
        [only, nobody, nobody]
    }
}
