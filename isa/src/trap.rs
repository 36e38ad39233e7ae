//! Entering the runtime's trap handler.
//!
//! Hardware enters the kernel's handler, which prepares the ttmps and jumps to the
//! runtime's. This module does the work of both first stages.

use crate::hwreg::{exception, excp_flag_priv, mode, status, trap_ctrl, trapsts};
use crate::wave::slot;
use crate::{Family, FaultCause, Wave};

/// What SET_TRAP_HANDLER installed, and whether a debugger is attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrapHandler {
    /// The handler's address. With 0, `s_trap` does nothing and an exception halts the wave.
    pub entry: u64,
    /// The value that the handler finds in ttmp14 and ttmp15.
    pub tma: u64,
    /// Whether debugging is enabled for the process.
    pub debugger_present: bool,
}

/// A reason to enter the trap handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trap {
    /// `s_trap` with this id, at the pc.
    Instruction(u8),
    /// A step is complete.
    Step,
    /// A memory access was refused.
    Memory(FaultCause),
    /// The instruction at the pc is illegal.
    IllegalInstruction,
    /// The wave has just been launched. Families without the flag ignore it.
    WaveStart,
    /// The wave is about to end. Families without the flag ignore it.
    WaveEnd,
    /// No new cause: the handler acts on the flags that are already set.
    Flagged,
}

/// The bits of a pc that are significant.
pub(crate) const PC_MASK: u64 = (1 << 48) - 4;
/// The debugger-present flag, in ttmp11 or ttmp13.
const TTMP_DEBUG_ENABLED: u32 = 1 << 23;

impl Wave {
    /// Sets the cause's flags and enters the handler, which will return to the pc.
    /// A wave that is already there only gets the flags.
    pub fn raise(&mut self, trap: Trap, handler: &TrapHandler) {
        let flags = self.cause_flags(trap);
        if flags == 0 && matches!(trap, Trap::WaveStart | Trap::WaveEnd) {
            return;
        }
        self.trapsts |= flags;
        if self.is_privileged() {
            return;
        }
        if handler.entry == 0 {
            return self.set_halt(true);
        }
        let id = if let Trap::Instruction(id) = trap {
            u64::from(id)
        } else {
            0
        };
        let (id, saved_status) = if self.is_gfx12() {
            (id << 60, self.state_priv())
        } else {
            (id << 48, self.status())
        };
        self.set_pair(slot::TTMP, self.pc & PC_MASK | id);
        self.ttmps_mut()[12] = saved_status;
        self.set_pair(slot::TTMP + 14, handler.tma);
        let flag_ttmp = match self.family() {
            Family::Gfx942 | Family::Gfx950 => 13,
            _ => 11,
        };
        let flag = &mut self.ttmps_mut()[flag_ttmp];
        *flag &= !TTMP_DEBUG_ENABLED;
        if handler.debugger_present {
            *flag |= TTMP_DEBUG_ENABLED;
        }
        self.status |= status::PRIV;
        self.pc = handler.entry;
    }

    /// Moves a wave that yielded [`Yield::Barrier`](crate::Yield) past its barrier.
    /// If it is stepping, that enters the trap handler.
    pub fn pass_barrier(&mut self, handler: &TrapHandler) {
        self.pass(4, handler);
    }

    /// Like [`Self::pass_barrier`], for [`Yield::GridBarrier`](crate::Yield).
    pub fn pass_grid_barrier(&mut self, handler: &TrapHandler) {
        self.pass(8, handler);
    }

    fn pass(&mut self, size: u64, handler: &TrapHandler) {
        self.pc += size;
        self.executed += 1;
        if self.is_stepping() {
            self.raise(Trap::Step, handler);
        }
    }

    /// Enables the traps of a launch override, given in KFD's mask: the arithmetic
    /// exceptions in bits 0 to 6, address watch in bit 7 and wave end in bit 31.
    pub fn enable_traps(&mut self, kfd_mask: u32) {
        const KFD_ADDRESS_WATCH: u32 = 1 << 7;
        const KFD_WAVE_END: u32 = 1 << 31;
        let enables = kfd_mask & (exception::ALL | KFD_ADDRESS_WATCH);
        let at_end = |bit| if kfd_mask & KFD_WAVE_END != 0 { bit } else { 0 };
        if self.is_gfx12() {
            self.trap_ctrl |= enables | at_end(trap_ctrl::WAVE_END);
        } else {
            self.mode |= enables << mode::EXCP_EN_SHIFT | at_end(mode::TRAP_ON_END);
        }
    }

    /// Enters the handler if the wave traps before its end, which it does only once.
    pub(crate) fn trap_at_end(&mut self, handler: &TrapHandler) -> bool {
        let flag = self.cause_flags(Trap::WaveEnd);
        let enabled = if self.is_gfx12() {
            self.trap_ctrl & trap_ctrl::WAVE_END
        } else {
            self.mode & mode::TRAP_ON_END
        };
        let traps = enabled != 0 && flag & !self.trapsts != 0 && !self.is_privileged();
        if traps {
            // gfx12's handler looks at the enable, so there only the flag prevents a repeat.
            self.mode &= !mode::TRAP_ON_END;
            self.raise(Trap::WaveEnd, handler);
        }
        traps
    }

    /// The arithmetic exceptions that trap.
    pub(crate) fn enabled_exceptions(&self) -> u32 {
        if self.is_gfx12() {
            self.trap_ctrl & exception::ALL
        } else if self.mode & mode::DX10_CLAMP == 0 {
            self.mode >> mode::EXCP_EN_SHIFT & exception::ALL
        } else {
            0
        }
    }

    /// Records arithmetic exceptions, and says whether one of them traps.
    pub(crate) fn flag_exceptions(&mut self, raised: u32) -> bool {
        if self.is_gfx12() {
            self.excp_flag_user |= raised;
        } else {
            self.trapsts |= raised;
        }
        raised & self.enabled_exceptions() != 0
    }

    /// Records which address watches hit, and says whether that traps.
    pub(crate) fn flag_watch_hits(&mut self, hits: [bool; 4]) -> bool {
        let (flags, enabled) = if self.is_gfx12() {
            (
                excp_flag_priv::ADDR_WATCH,
                self.trap_ctrl & trap_ctrl::ADDR_WATCH,
            )
        } else {
            (trapsts::ADDR_WATCH, self.mode & mode::ADDR_WATCH_EN)
        };
        let raised: u32 = flags
            .into_iter()
            .zip(hits)
            .map(|(flag, hit)| flag * u32::from(hit))
            .sum();
        self.trapsts |= raised;
        raised != 0 && enabled != 0
    }

    fn cause_flags(&self, trap: Trap) -> u32 {
        use Family::{Gfx11, Gfx12, Gfx115, Gfx942, Gfx950};
        match (trap, self.family().min(Gfx12)) {
            (Trap::Memory(FaultCause::Aperture), Gfx12) => excp_flag_priv::MEM_VIOL,
            (Trap::Memory(FaultCause::Aperture), _) => trapsts::MEM_VIOL,
            (Trap::Memory(_), Gfx12) => excp_flag_priv::MEM_VIOL | excp_flag_priv::XNACK_ERROR,
            (Trap::Memory(_), _) => trapsts::MEM_VIOL | trapsts::XNACK_ERROR,
            (Trap::IllegalInstruction, Gfx12) => excp_flag_priv::ILLEGAL_INST,
            (Trap::IllegalInstruction, _) => trapsts::ILLEGAL_INST,
            (Trap::Step, Gfx12) => excp_flag_priv::TRAP_AFTER_INST,
            (Trap::Step, Gfx11 | Gfx115) => trapsts::GFX11_TRAP_AFTER_INST,
            (Trap::Step, Gfx942 | Gfx950) => trapsts::GFX942_TRAP_AFTER_INST,
            (Trap::WaveStart, Gfx12) => excp_flag_priv::WAVE_START,
            (Trap::WaveStart, Gfx11 | Gfx115) => trapsts::GFX11_WAVE_START,
            (Trap::WaveStart, Gfx942 | Gfx950) => trapsts::GFX942_WAVE_START,
            (Trap::WaveEnd, Gfx12) => excp_flag_priv::WAVE_END,
            (Trap::WaveEnd, Gfx11 | Gfx115) => trapsts::GFX11_WAVE_END,
            (Trap::WaveEnd, Gfx942 | Gfx950) => trapsts::GFX942_WAVE_END,
            _ => 0,
        }
    }
}
