//! Operand numbers, and the registers and constants that they name.

use crate::encoded::{Encoded, Refusal};
use crate::hwreg::mode;
use crate::number::Type;
use crate::wave::slot;
use crate::{Apertures, Family, Vector, Wave, WaveSize};

/// Operand numbers that mean the same in every generation.
pub(crate) mod code {
    pub const VCC: u32 = 106;
    pub const ZERO: u32 = 128;
    pub const DPP8: u32 = 233;
    pub const DPP8_FETCH_INACTIVE: u32 = 234;
    pub const SDWA: u32 = 249;
    pub const DPP16: u32 = 250;
    /// On gfx1250.
    pub const LITERAL64: u32 = 254;
    pub const LITERAL: u32 = 255;
    pub const V0: u32 = 256;
}

/// The floats that operands 240 to 248 stand for. The last is the hardware's 1/(2π).
const INLINE_FLOATS: [f64; 9] = [
    0.5,
    -0.5,
    1.0,
    -1.0,
    2.0,
    -2.0,
    4.0,
    -4.0,
    f64::from_bits(0x3fc4_5f30_6dc9_c882),
];

/// A source that is the same for every lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar {
    /// A place in the wave's scalars, and the next one for a wide operand.
    Slot(u8),
    Constant(u64),
    Derived(Derived),
}

/// A source that is worked out from other state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Derived {
    SharedBase,
    SharedLimit,
    PrivateBase,
    PrivateLimit,
    /// gfx1250: the flat address of lane 0's private memory, shifted right by so many bits.
    ScratchBase(u8),
    Vccz,
    Execz,
    Scc,
}

impl Scalar {
    pub const ZERO: Self = Self::Constant(0);

    /// Reads 64 bits, of which a narrower operand uses the lowest.
    #[inline(always)]
    pub fn read(self, wave: &Wave, apertures: &Apertures) -> u64 {
        match self {
            Self::Slot(slot) => wave.pair(slot.into()),
            Self::Constant(value) => value,
            Self::Derived(derived) => derived.read(wave, apertures),
        }
    }
}

impl Derived {
    #[cold]
    fn read(self, wave: &Wave, apertures: &Apertures) -> u64 {
        match self {
            Self::SharedBase => apertures.shared_base,
            Self::SharedLimit => apertures.shared_base | u64::from(u32::MAX),
            Self::PrivateBase => apertures.private_base,
            Self::PrivateLimit => apertures.private_limit,
            Self::ScratchBase(shift) => {
                (apertures.private_base + wave.flat_scratch() / 32) >> shift
            }
            Self::Vccz => (wave.vcc() & wave.size.all_lanes() == 0).into(),
            Self::Execz => (wave.active() == 0).into(),
            Self::Scc => wave.scc.into(),
        }
    }
}

/// A VGPR or an AccVGPR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Register {
    pub index: u16,
    pub acc: bool,
}

impl Register {
    pub fn new(index: u32, acc: bool) -> Self {
        Self {
            index: index as u16,
            acc,
        }
    }

    pub fn vgpr(index: u32) -> Self {
        Self::new(index, false)
    }

    /// The register that lies `count` further on.
    pub fn plus(self, count: usize) -> Self {
        Self {
            index: self.index.saturating_add(count as u16),
            ..self
        }
    }
}

/// On gfx1250, which 256 of the VGPRs each operand's number counts among.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Banks(u8);

impl Banks {
    pub fn of_mode(mode: u32) -> Self {
        Self((mode >> mode::VGPR_MSB.trailing_zeros()) as u8)
    }

    /// What is added to the number of the result's register.
    pub fn destination(self) -> u32 {
        256 * u32::from(self.0 & 3)
    }

    /// What is added to the number of a source's register.
    pub fn source(self, index: usize) -> u32 {
        256 * u32::from(self.0 >> (2 + 2 * index) & 3)
    }
}

/// A register of zeros.
pub(crate) static ZEROS: Vector = [0; 64];

impl Encoded {
    /// The place that a scalar register's operand number names.
    pub fn slot(&self, code: u32) -> u8 {
        let null = if self.generation() >= 11 { 124 } else { 125 };
        match code {
            _ if code == null => slot::DISCARD as u8,
            124 | 125 => slot::M0 as u8,
            _ => code as u8 & 0x7f,
        }
    }

    /// Decodes a scalar source. Its type decides the bits of a constant.
    pub fn scalar(&self, code: u32, ty: Type) -> Result<Scalar, Refusal> {
        Ok(match code {
            0..128 if usize::from(self.slot(code)) == slot::DISCARD => Scalar::ZERO,
            0..128 => Scalar::Slot(self.slot(code)),
            128..=192 => Scalar::Constant(u64::from(code) - 128),
            193..=208 => Scalar::Constant((192 - i64::from(code)) as u64),
            230 | 231 if self.family == Family::Gfx125 => {
                Scalar::Derived(Derived::ScratchBase(32 * (code % 2) as u8))
            }
            235 => Scalar::Derived(Derived::SharedBase),
            236 => Scalar::Derived(Derived::SharedLimit),
            237 => Scalar::Derived(Derived::PrivateBase),
            238 => Scalar::Derived(Derived::PrivateLimit),
            240..=248 => {
                let format = match ty {
                    Type::F16 | Type::F16x2 => Type::F16,
                    Type::Bf16 => Type::Bf16,
                    _ if ty.is_wide() => Type::F64,
                    _ => Type::F32,
                };
                Scalar::Constant(format.encode(INLINE_FLOATS[code as usize - 240]))
            }
            251 => Scalar::Derived(Derived::Vccz),
            252 => Scalar::Derived(Derived::Execz),
            253 => Scalar::Derived(Derived::Scc),
            code::LITERAL | code::LITERAL64 if self.has_long_literal() => {
                Scalar::Constant(u64::from(self.words[1]) | u64::from(self.words[2]) << 32)
            }
            code::LITERAL => Scalar::Constant(match ty {
                Type::F64 => u64::from(self.literal()) << 32,
                Type::I64 => Type::I32.extend(self.literal().into()),
                _ => self.literal().into(),
            }),
            _ => return Err(self.not_modelled_with(&format!("operand {code}"))),
        })
    }
}

impl Wave {
    /// Reads a vector register. One that is not allocated reads as zero.
    #[inline(always)]
    pub(crate) fn vector(&self, register: Register) -> &Vector {
        let file = if register.acc {
            &self.accs
        } else {
            &self.vgprs
        };
        file.get(usize::from(register.index)).unwrap_or(&ZEROS)
    }

    /// A vector register to write, if it is allocated.
    #[inline(always)]
    pub(crate) fn vector_mut(&mut self, register: Register) -> Option<&mut Vector> {
        let file = if register.acc {
            &mut self.accs
        } else {
            &mut self.vgprs
        };
        file.get_mut(usize::from(register.index))
    }

    /// Writes some lanes of a vector register.
    #[inline(always)]
    pub(crate) fn write_vector(&mut self, register: Register, lanes: u64, values: &Vector) {
        let Some(vector) = self.vector_mut(register) else {
            return;
        };
        let halves = vector
            .as_chunks_mut::<32>()
            .0
            .iter_mut()
            .zip(values.as_chunks::<32>().0);
        for ((half, values), mask) in halves.zip([lanes as u32, (lanes >> 32) as u32]) {
            match mask {
                0 => {}
                u32::MAX => *half = *values,
                _ => {
                    for lane in 0..32 {
                        let take = (mask >> lane & 1).wrapping_neg();
                        half[lane] = values[lane] & take | half[lane] & !take;
                    }
                }
            }
        }
    }

    /// Writes one scalar register, or two.
    #[inline(always)]
    pub(crate) fn write_scalar(&mut self, slot: u8, wide: bool, value: u64) {
        if wide {
            self.set_pair(slot.into(), value);
        } else {
            self.scalars[usize::from(slot)] = value as u32;
        }
    }

    /// Writes a mask with a bit for each lane.
    #[inline(always)]
    pub(crate) fn write_mask(&mut self, slot: u8, mask: u64) {
        self.write_scalar(slot, self.size == WaveSize::Wave64, mask);
    }
}

/// The mask of the lanes for which `test` holds.
#[inline(always)]
pub fn mask_where(test: impl Fn(usize) -> bool) -> u64 {
    let mut flags = [false; 64];
    for (lane, flag) in flags.iter_mut().enumerate() {
        *flag = test(lane);
    }
    pack(&flags)
}

/// The mask with a bit for each flag.
#[inline(always)]
pub(crate) fn pack(flags: &[bool; 64]) -> u64 {
    /// Moves the lowest bit of each of eight bytes into the product's top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let eights = bytemuck::cast_slice::<bool, u8>(flags)
        .as_chunks()
        .0
        .iter()
        .rev();
    eights.fold(0, |mask, eight| {
        mask << 8 | u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56
    })
}
