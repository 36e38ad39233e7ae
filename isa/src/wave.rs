//! A wave's registers.

use crate::hwreg::{mode, state_priv, status, trap_ctrl};
use crate::operand::Banks;
use crate::{Family, Target};

/// One vector register, lane 0 first. A wave32 uses the lower half.
pub type Vector = [u32; 64];

/// The number of lanes in a wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaveSize {
    /// 32 lanes, from gfx10.
    Wave32 = 32,
    /// 64 lanes.
    Wave64 = 64,
}

impl WaveSize {
    /// The number of lanes.
    pub const fn lanes(self) -> usize {
        self as usize
    }

    /// The mask with a bit for each lane.
    pub const fn all_lanes(self) -> u64 {
        u64::MAX >> (64 - self.lanes())
    }
}

/// Places in [`Wave::scalars`]. They are the operand numbers of gfx10.
pub(crate) mod slot {
    pub const GFX9_FLAT_SCRATCH: usize = 102;
    pub const VCC: usize = 106;
    pub const TTMP: usize = 108;
    pub const M0: usize = 124;
    pub const EXEC: usize = 126;
    /// From gfx10, FLAT_SCRATCH has no operand number.
    pub const FLAT_SCRATCH: usize = 128;
    /// Where results go that nobody wants.
    pub const DISCARD: usize = 130;
    /// Enough that a pair at any byte index needs no bounds check.
    pub const COUNT: usize = 257;
}

/// What a wave has done whose result a GPU may give otherwise, or did at another time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Liberties {
    /// It ran an instruction, such as `v_rcp_f32`, whose last bit the manuals leave open.
    pub last_bit: bool,
    /// It read a clock or its place on the chip.
    pub hardware: bool,
    /// It took the result of an atomic in global memory.
    pub atomic: bool,
}

/// The state of one wave. Registers that a family lacks stay zero.
#[derive(Clone, Debug)]
pub struct Wave {
    pub(crate) target: Target,
    pub(crate) size: WaveSize,
    pub(crate) scalars: [u32; slot::COUNT],
    pub(crate) scc: bool,
    /// STATUS without the bits that mirror other state.
    pub(crate) status: u32,
    /// STATE_PRIV without SCC.
    pub(crate) state_priv: u32,
    /// The address of the next instruction.
    pub pc: u64,
    /// The allocated VGPRs.
    pub vgprs: Vec<Vector>,
    /// The allocated AccVGPRs.
    pub accs: Vec<Vector>,
    /// MODE.
    pub mode: u32,
    /// TRAPSTS; on gfx12, EXCP_FLAG_PRIV.
    pub trapsts: u32,
    /// EXCP_FLAG_USER, on gfx12.
    pub excp_flag_user: u32,
    /// TRAP_CTRL, on gfx12.
    pub trap_ctrl: u32,
    /// What `s_getreg` reads as HW_ID or HW_ID1.
    pub hw_id: u32,
    /// What `s_getreg` reads as XCC_ID, on gfx942 and gfx950.
    pub xcc_id: u32,
    /// What `s_getreg` reads as IB_STS2, on gfx1250.
    pub ib_sts2: u32,
    /// How many instructions the wave has run.
    pub executed: u64,
    /// The address of the instruction that made it yield a fault, a watch hit or an exception.
    pub yielded_at: u64,
    /// Chooses the results whose open last bit is rounded the far way: 0 none, [`u32::MAX`] all.
    pub last_bits: u32,
    /// What it has done so far.
    pub liberties: Liberties,
}

impl Wave {
    /// Makes a wave with so many VGPRs and AccVGPRs, and every register zero.
    pub fn new(target: Target, size: WaveSize, vgprs: usize, accs: usize) -> Self {
        Self {
            target,
            size,
            scalars: [0; slot::COUNT],
            scc: false,
            status: status::VALID | status::TRAP_EN,
            state_priv: 0,
            pc: 0,
            vgprs: vec![[0; 64]; vgprs],
            accs: vec![[0; 64]; accs],
            mode: 0,
            trapsts: 0,
            excp_flag_user: 0,
            trap_ctrl: 0,
            hw_id: 0,
            xcc_id: 0,
            ib_sts2: 0,
            executed: 0,
            yielded_at: 0,
            last_bits: 0,
            liberties: Liberties::default(),
        }
    }

    /// The number of lanes.
    pub fn size(&self) -> WaveSize {
        self.size
    }

    /// s0 to s105. On gfx9 the last four are FLAT_SCRATCH and XNACK_MASK.
    pub fn sgprs(&self) -> &[u32] {
        &self.scalars[..slot::VCC]
    }

    /// [`Self::sgprs`], to write.
    pub fn sgprs_mut(&mut self) -> &mut [u32] {
        &mut self.scalars[..slot::VCC]
    }

    /// ttmp0 to ttmp15.
    pub fn ttmps(&self) -> &[u32] {
        &self.scalars[slot::TTMP..slot::M0]
    }

    /// [`Self::ttmps`], to write.
    pub fn ttmps_mut(&mut self) -> &mut [u32] {
        &mut self.scalars[slot::TTMP..slot::M0]
    }

    /// Both halves of EXEC.
    pub fn exec(&self) -> u64 {
        self.pair(slot::EXEC)
    }

    /// Writes both halves of EXEC.
    pub fn set_exec(&mut self, value: u64) {
        self.set_pair(slot::EXEC, value);
    }

    /// Both halves of VCC.
    pub fn vcc(&self) -> u64 {
        self.pair(slot::VCC)
    }

    /// Writes both halves of VCC.
    pub fn set_vcc(&mut self, value: u64) {
        self.set_pair(slot::VCC, value);
    }

    /// M0.
    pub fn m0(&self) -> u32 {
        self.scalars[slot::M0]
    }

    /// Writes M0.
    pub fn set_m0(&mut self, value: u32) {
        self.scalars[slot::M0] = value;
    }

    /// FLAT_SCRATCH: the global address of this wave's private memory.
    pub fn flat_scratch(&self) -> u64 {
        self.pair(self.flat_scratch_slot())
    }

    /// Writes FLAT_SCRATCH.
    pub fn set_flat_scratch(&mut self, value: u64) {
        self.set_pair(self.flat_scratch_slot(), value);
    }

    /// STATUS, with SCC, EXECZ and VCCZ up to date.
    pub fn status(&self) -> u32 {
        let bit = |on: bool, mask: u32| if on { mask } else { 0 };
        self.status
            | bit(self.scc && !self.is_gfx12(), status::SCC)
            | bit(self.active() == 0, status::EXECZ)
            | bit(self.vcc() & self.size.all_lanes() == 0, status::VCCZ)
    }

    /// Writes STATUS. EXECZ and VCCZ go on following their registers.
    pub fn set_status(&mut self, value: u32) {
        if !self.is_gfx12() {
            self.scc = value & status::SCC != 0;
        }
        self.status = value & !(status::SCC | status::EXECZ | status::VCCZ);
    }

    /// STATE_PRIV, on gfx12.
    pub fn state_priv(&self) -> u32 {
        self.state_priv | if self.scc { state_priv::SCC } else { 0 }
    }

    /// Writes STATE_PRIV, on gfx12.
    pub fn set_state_priv(&mut self, value: u32) {
        self.scc = value & state_priv::SCC != 0;
        self.state_priv = value & !state_priv::SCC;
    }

    /// Whether the wave is in the trap handler, where it must not be saved.
    pub fn is_privileged(&self) -> bool {
        self.status & status::PRIV != 0
    }

    /// Whether the halt bit keeps the wave from running. It does not in the trap handler.
    pub fn is_halted(&self) -> bool {
        let halt = if self.is_gfx12() {
            self.state_priv & state_priv::HALT
        } else {
            self.status & status::HALT
        };
        halt != 0 && !self.is_privileged()
    }

    /// Writes the halt bit.
    pub fn set_halt(&mut self, halt: bool) {
        let (register, bit) = if self.is_gfx12() {
            (&mut self.state_priv, state_priv::HALT)
        } else {
            (&mut self.status, status::HALT)
        };
        *register = if halt {
            *register | bit
        } else {
            *register & !bit
        };
    }

    /// Whether the wave traps after each instruction.
    pub fn is_stepping(&self) -> bool {
        if self.is_gfx12() {
            self.trap_ctrl & trap_ctrl::TRAP_AFTER_INST != 0
        } else {
            self.mode & mode::DEBUG_EN != 0
        }
    }

    pub(crate) fn family(&self) -> Family {
        self.target.family
    }

    pub(crate) fn is_gfx12(&self) -> bool {
        self.family() >= Family::Gfx12
    }

    /// The banks of VGPRs that instructions name now.
    #[inline(always)]
    pub(crate) fn banks(&self) -> Banks {
        match self.family() {
            Family::Gfx125 => Banks::of_mode(self.mode),
            _ => Banks::default(),
        }
    }

    /// Whether M0 adds to the numbers of vector operands, as gfx9 has a mode for.
    #[inline]
    pub fn is_indexing(&self) -> bool {
        self.mode & mode::GPR_IDX_EN != 0 && self.family().generation() == 9
    }

    /// The lanes that EXEC enables.
    #[inline]
    pub fn active(&self) -> u64 {
        self.exec() & self.size.all_lanes()
    }

    pub(crate) fn pair(&self, slot: usize) -> u64 {
        u64::from(self.scalars[slot]) | u64::from(self.scalars[slot + 1]) << 32
    }

    pub(crate) fn set_pair(&mut self, slot: usize, value: u64) {
        self.scalars[slot] = value as u32;
        self.scalars[slot + 1] = (value >> 32) as u32;
    }

    fn flat_scratch_slot(&self) -> usize {
        match self.family().generation() {
            9 => slot::GFX9_FLAT_SCRATCH,
            _ => slot::FLAT_SCRATCH,
        }
    }
}
