//! The hardware registers, as `s_getreg` and `s_setreg` reach them.

use super::Question;
use crate::hwreg::status;
use crate::number::{field, low_bits};
use crate::run::Services;
use crate::wave::slot;
use crate::{Apertures, Family, Wave};

#[derive(Clone, Copy)]
enum Register {
    Mode,
    Status,
    TrapStatus,
    StatePriv,
    UserFlags,
    TrapControl,
    HardwareId,
    XccId,
    ClusterStatus,
    MemoryBases,
    /// The low (0) or high (1) half of FLAT_SCRATCH.
    Scratch(usize),
    /// The shader clock, shifted right by so many bits.
    Cycles(u32),
    /// Counters, allocation and replay state: they read as zero and ignore writes.
    Other,
}

/// Some neighbouring bits of a hardware register.
#[derive(Clone, Copy)]
pub(crate) struct HardwareField {
    register: Register,
    mask: u32,
}

impl HardwareField {
    /// Decodes the immediate of `s_getreg` or `s_setreg`.
    pub fn decode(family: Family, immediate: u32) -> Self {
        let register = match (field(immediate, 5, 0), family.generation()) {
            (1, _) => Register::Mode,
            (2, _) => Register::Status,
            (3, ..12) | (17, 12) => Register::TrapStatus,
            (4, 9) | (23, 10..) => Register::HardwareId,
            (4, 12) => Register::StatePriv,
            (15, ..12) => Register::MemoryBases,
            (18, 12) => Register::UserFlags,
            (19, 12) => Register::TrapControl,
            (20, 9) => Register::XccId,
            (20, _) => Register::Scratch(0),
            (21, 10..) => Register::Scratch(1),
            (28, 12) => Register::ClusterStatus,
            (29, 10..) => Register::Cycles(0),
            (30, 12) => Register::Cycles(32),
            _ => Register::Other,
        };
        let mask = low_bits(field(immediate, 15, 11) + 1) << field(immediate, 10, 6);
        Self {
            register,
            mask: mask as u32,
        }
    }

    /// A field of MODE.
    pub fn of_mode(mask: u32) -> Self {
        Self {
            register: Register::Mode,
            mask,
        }
    }

    pub fn read(self, wave: &Wave, apertures: &Apertures, services: &Services) -> u32 {
        (self.whole(wave, apertures, services) & self.mask) >> self.mask.trailing_zeros()
    }

    pub fn write(self, wave: &mut Wave, value: u32, apertures: &Apertures, services: &Services) {
        const READ_ONLY: u32 = status::PRIV | status::TRAP_EN | status::VALID | status::NO_VGPRS;
        let old = self.whole(wave, apertures, services);
        let new = old & !self.mask | value << self.mask.trailing_zeros() & self.mask;
        let privileged = wave.is_privileged();
        match self.register {
            Register::Mode => wave.mode = new,
            Register::Status if privileged => wave.set_status(new & !READ_ONLY | old & READ_ONLY),
            Register::TrapStatus if privileged || !wave.is_gfx12() => wave.trapsts = new,
            Register::StatePriv if privileged => wave.set_state_priv(new),
            Register::UserFlags => wave.excp_flag_user = new,
            Register::TrapControl => wave.trap_ctrl = new,
            Register::Scratch(half) => wave.scalars[slot::FLAT_SCRATCH + half] = new,
            _ => {}
        }
    }

    pub fn tells_of_hardware(self) -> bool {
        matches!(
            self.register,
            Register::HardwareId | Register::XccId | Register::Cycles(_)
        )
    }

    fn whole(self, wave: &Wave, apertures: &Apertures, services: &Services) -> u32 {
        match self.register {
            Register::Mode => wave.mode,
            Register::Status => wave.status(),
            Register::TrapStatus => wave.trapsts,
            Register::StatePriv => wave.state_priv(),
            Register::UserFlags => wave.excp_flag_user,
            Register::TrapControl => wave.trap_ctrl,
            Register::HardwareId => wave.hw_id,
            Register::ClusterStatus => wave.ib_sts2,
            Register::XccId => wave.xcc_id,
            Register::MemoryBases => {
                (apertures.shared_base >> 48 << 16 | apertures.private_base >> 48) as u32
            }
            Register::Scratch(half) => wave.scalars[slot::FLAT_SCRATCH + half],
            Register::Cycles(shift) => (Question::Cycles.answer(wave, services) >> shift) as u32,
            Register::Other => 0,
        }
    }
}
