//! A wave's registers: their names, sizes, table numbers and DWARF numbers.

use std::fmt;

/// The most lanes that a wave has. Vector registers are always shown this wide.
pub const MAX_LANES: usize = 64;

/// The size of a vector register. A wave32 fills the lower half.
pub const VECTOR_BYTES: usize = 4 * MAX_LANES;

/// A register of a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Register {
    /// The program counter. It is named `wave_pc`, because clients reserve `pc`.
    Pc,
    /// The mask of active lanes. A wave32 uses the lower half.
    Exec,
    /// The vector condition code. A wave32 uses the lower half.
    Vcc,
    /// M0.
    M0,
    /// STATUS.
    Status,
    /// MODE.
    Mode,
    /// TRAPSTS, before gfx12.
    Trapsts,
    /// FLAT_SCRATCH.
    FlatScratch,
    /// XNACK_MASK, of which gfx10 and gfx1250 have the lower half.
    XnackMask,
    /// STATE_PRIV, on gfx12.
    StatePriv,
    /// EXCP_FLAG_PRIV, on gfx12.
    ExcpFlagPriv,
    /// EXCP_FLAG_USER, on gfx12.
    ExcpFlagUser,
    /// TRAP_CTRL, on gfx12.
    TrapCtrl,
    /// A trap temporary.
    Ttmp(u8),
    /// A scalar register.
    Scalar(u8),
    /// A vector register.
    Vector(u8),
    /// An accumulation vector register.
    Acc(u8),
    /// One of v256 to v1023, on gfx1250.
    HighVector(u16),
}

/// A run of the table: how many registers, and the one at each place.
type Run = (u32, fn(u8) -> Register);

/// Numbers are a promise to clients: only ever append.
const TABLE: &[Run] = &[
    (1, |_| Register::Pc),
    (1, |_| Register::Exec),
    (1, |_| Register::Vcc),
    (1, |_| Register::M0),
    (1, |_| Register::Status),
    (1, |_| Register::Mode),
    (1, |_| Register::Trapsts),
    (1, |_| Register::FlatScratch),
    (1, |_| Register::XnackMask),
    (1, |_| Register::StatePriv),
    (1, |_| Register::ExcpFlagPriv),
    (1, |_| Register::ExcpFlagUser),
    (1, |_| Register::TrapCtrl),
    (16, Register::Ttmp),
    (106, Register::Scalar),
    (256, Register::Vector),
    (256, Register::Acc),
    (256, in_bank::<1>),
    (256, in_bank::<2>),
    (256, in_bank::<3>),
];

fn in_bank<const BANK: u8>(index: u8) -> Register {
    Register::HighVector(u16::from_le_bytes([index, BANK]))
}

/// The first DWARF number of each run, from LLVM's AMDGPUUsage. Pairs are wave32, then wave64.
const DWARF: &[(u32, Run)] = &[
    (16, (1, |_| Register::Pc)),
    (128, (1, |_| Register::Status)),
    (32, (64, Register::Scalar)),
    (1088, (42, |index| Register::Scalar(64 + index))),
    (1, (1, |_| Register::Exec)),
    (17, (1, |_| Register::Exec)),
    (512, (1, |_| Register::Vcc)),
    (768, (1, |_| Register::Vcc)),
    (1536, (256, Register::Vector)),
    (2560, (256, Register::Vector)),
    (2048, (256, Register::Acc)),
    (3072, (256, Register::Acc)),
    (1792, (256, in_bank::<1>)),
    (3584, (256, in_bank::<2>)),
    (3840, (256, in_bank::<3>)),
];

impl Register {
    /// Every register of every family, in the order of their numbers.
    pub fn all() -> impl Iterator<Item = Register> {
        TABLE
            .iter()
            .flat_map(|&(count, at)| (0..count).map(move |index| at(index as u8)))
    }

    /// One of v0 to v1023.
    pub fn vgpr(index: u32) -> Option<Self> {
        match index {
            0..256 => Some(Self::Vector(index as u8)),
            256..1024 => Some(Self::HighVector(index as u16)),
            _ => None,
        }
    }

    /// The register with this number in the table, which counts from 0.
    pub fn from_number(mut number: u32) -> Option<Self> {
        for &(count, at) in TABLE {
            if number < count {
                return Some(at(number as u8));
            }
            number -= count;
        }
        None
    }

    /// The register's number in the table, unless its index is out of range.
    pub fn number(self) -> Option<u32> {
        Self::all()
            .position(|register| register == self)
            .map(|number| number as u32)
    }

    /// The register with this name.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|register| register.to_string() == name)
    }

    /// The register with this DWARF number, in either wave size.
    pub fn from_dwarf(number: u32) -> Option<Self> {
        DWARF.iter().find_map(|&(first, (count, at))| {
            number
                .checked_sub(first)
                .filter(|&index| index < count)
                .map(|index| at(index as u8))
        })
    }

    /// The register's DWARF number in a wave of `lanes` lanes.
    pub fn dwarf(self, lanes: u32) -> Option<u32> {
        let mut numbers = DWARF.iter().flat_map(|&(first, (count, at))| {
            (0..count)
                .filter(move |&index| at(index as u8) == self)
                .map(move |index| first + index)
        });
        if lanes == 32 {
            numbers.next()
        } else {
            numbers.last()
        }
    }

    /// The size in bytes, which is the same on every target and in either wave size.
    pub fn size(self) -> usize {
        match self {
            _ if self.is_vector() => VECTOR_BYTES,
            Self::Pc | Self::Exec | Self::Vcc | Self::FlatScratch | Self::XnackMask => 8,
            _ => 4,
        }
    }

    /// Whether it holds one 32-bit value for each lane.
    pub fn is_vector(self) -> bool {
        matches!(self, Self::Vector(_) | Self::HighVector(_) | Self::Acc(_))
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ttmp(index) => return write!(f, "ttmp{index}"),
            Self::Scalar(index) => return write!(f, "s{index}"),
            Self::Vector(index) => return write!(f, "v{index}"),
            Self::HighVector(index) => return write!(f, "v{index}"),
            Self::Acc(index) => return write!(f, "a{index}"),
            Self::Pc => "wave_pc",
            Self::Exec => "exec",
            Self::Vcc => "vcc",
            Self::M0 => "m0",
            Self::Status => "status",
            Self::Mode => "mode",
            Self::Trapsts => "trapsts",
            Self::FlatScratch => "flat_scratch",
            Self::XnackMask => "xnack_mask",
            Self::StatePriv => "state_priv",
            Self::ExcpFlagPriv => "excp_flag_priv",
            Self::ExcpFlagUser => "excp_flag_user",
            Self::TrapCtrl => "trap_ctrl",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_stay_as_promised() {
        for (name, number) in [
            ("wave_pc", 0),
            ("ttmp0", 13),
            ("s0", 29),
            ("v0", 135),
            ("a255", 646),
            ("v256", 647),
            ("v1023", 1414),
        ] {
            let register = Register::from_name(name).unwrap();
            assert_eq!(register.number(), Some(number));
            assert_eq!(Register::from_number(number), Some(register));
        }
    }

    #[test]
    fn dwarf_numbers_depend_on_the_wave_size() {
        for (register, wave32, wave64) in [
            (Register::Scalar(33), 65, 65),
            (Register::Scalar(105), 1129, 1129),
            (Register::Exec, 1, 17),
            (Register::Vector(255), 1791, 2815),
            (Register::Acc(1), 2049, 3073),
            (Register::HighVector(511), 2047, 2047),
            (Register::HighVector(512), 3584, 3584),
        ] {
            assert_eq!(
                (register.dwarf(32), register.dwarf(64)),
                (Some(wave32), Some(wave64))
            );
            assert_eq!(Register::from_dwarf(wave32), Some(register));
            assert_eq!(Register::from_dwarf(wave64), Some(register));
        }
        assert_eq!(Register::from_dwarf(1130), None);
    }
}
