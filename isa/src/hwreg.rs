//! Fields of a wave's hardware registers, under the names of AMD's ISA manuals.

/// STATUS. On gfx12, SCC and HALT are in [`state_priv`] instead.
pub mod status {
    /// The scalar condition code.
    pub const SCC: u32 = 1 << 0;
    /// The wave is in the trap handler.
    pub const PRIV: u32 = 1 << 5;
    /// A trap handler is installed.
    pub const TRAP_EN: u32 = 1 << 6;
    /// EXEC is zero.
    pub const EXECZ: u32 = 1 << 9;
    /// VCC is zero.
    pub const VCCZ: u32 = 1 << 10;
    /// The wave runs nothing outside the trap handler.
    pub const HALT: u32 = 1 << 13;
    /// The slot holds a wave.
    pub const VALID: u32 = 1 << 16;
    /// gfx9: XNACK is on, so an access that meets a page fault is tried again.
    pub const ALLOW_REPLAY: u32 = 1 << 22;
    /// From gfx11: the wave has released its vector registers.
    pub const NO_VGPRS: u32 = 1 << 24;
}

/// MODE. On gfx12, only the rounding and denormal fields are here.
pub mod mode {
    /// Rounding: two bits for single precision, then two for double and half.
    pub const FP_ROUND: u32 = 0xf;
    /// Denormals: two bits for single precision, then two for double and half.
    pub const FP_DENORM: u32 = 0xf << 4;
    /// Single-precision sources keep their denormals.
    pub const DENORM_IN_F32: u32 = 1 << 4;
    /// Single-precision results keep their denormals.
    pub const DENORM_OUT_F32: u32 = 1 << 5;
    /// Double and half sources keep their denormals.
    pub const DENORM_IN_F64_F16: u32 = 1 << 6;
    /// Double and half results keep their denormals.
    pub const DENORM_OUT_F64_F16: u32 = 1 << 7;
    /// Clamping turns NaN into zero, and arithmetic exceptions are not recorded.
    pub const DX10_CLAMP: u32 = 1 << 8;
    /// Signalling NaNs follow IEEE 754.
    pub const IEEE: u32 = 1 << 9;
    /// Trap after each instruction.
    pub const DEBUG_EN: u32 = 1 << 11;
    /// Where the enables of the [`exception`](super::exception) bits start.
    pub const EXCP_EN_SHIFT: u32 = 12;
    /// Trap when an address watch hits.
    pub const ADDR_WATCH_EN: u32 = 1 << 19;
    /// gfx942, gfx950 and gfx11: trap before `s_endpgm`.
    pub const TRAP_ON_END: u32 = 1 << 21;
    /// gfx1250: the bank of 256 VGPRs of the result, then of each of three sources.
    pub const VGPR_MSB: u32 = 0xff << 12;
    /// gfx9: vector operands are indexed by M0.
    pub const GPR_IDX_EN: u32 = 1 << 27;
}

/// M0, while [`mode::GPR_IDX_EN`] is set.
pub mod gpr_index {
    /// What is added to register numbers.
    pub const INDEX: u32 = 0xff;
    /// Which operands are indexed: the three sources, then the destination.
    pub const OPERANDS: u32 = 0xf << 12;
}

/// Arithmetic exceptions, as TRAPSTS, EXCP_FLAG_USER and TRAP_CTRL hold them.
pub mod exception {
    /// An operation had no meaningful result.
    pub const INVALID: u32 = 1 << 0;
    /// A source was denormal.
    pub const INPUT_DENORMAL: u32 = 1 << 1;
    /// A finite number was divided by zero.
    pub const DIVIDE_BY_ZERO: u32 = 1 << 2;
    /// A result was too large for its format.
    pub const OVERFLOW: u32 = 1 << 3;
    /// A result was too small to be normal.
    pub const UNDERFLOW: u32 = 1 << 4;
    /// A result was rounded.
    pub const INEXACT: u32 = 1 << 5;
    /// `v_rcp_iflag_f32` met zero.
    pub const INTEGER_DIVIDE_BY_ZERO: u32 = 1 << 6;
    /// All of the above.
    pub const ALL: u32 = 0x7f;
}

/// TRAPSTS, before gfx12.
pub mod trapsts {
    /// The hit flag of each address watch.
    pub const ADDR_WATCH: [u32; 4] = [1 << 7, 1 << 12, 1 << 13, 1 << 14];
    /// A memory access was refused.
    pub const MEM_VIOL: u32 = 1 << 8;
    /// An instruction was illegal.
    pub const ILLEGAL_INST: u32 = 1 << 11;
    /// The refusal was a page fault.
    pub const XNACK_ERROR: u32 = 1 << 28;
    /// gfx942 and gfx950: the wave has just started.
    pub const GFX942_WAVE_START: u32 = 1 << 23;
    /// gfx942 and gfx950: the wave is about to end.
    pub const GFX942_WAVE_END: u32 = 1 << 24;
    /// gfx942 and gfx950: a step is complete.
    pub const GFX942_TRAP_AFTER_INST: u32 = 1 << 25;
    /// gfx11: the wave has just started.
    pub const GFX11_WAVE_START: u32 = 1 << 17;
    /// gfx11: the wave is about to end.
    pub const GFX11_WAVE_END: u32 = 1 << 18;
    /// gfx11: a step is complete.
    pub const GFX11_TRAP_AFTER_INST: u32 = 1 << 20;
}

/// STATE_PRIV, on gfx12.
pub mod state_priv {
    /// Every wave of the workgroup has signalled the barrier, and this one has yet to wait for it.
    pub const BARRIER_COMPLETE: u32 = 1 << 2;
    /// The scalar condition code.
    pub const SCC: u32 = 1 << 9;
    /// The wave runs nothing outside the trap handler.
    pub const HALT: u32 = 1 << 14;
    /// gfx1250: like [`BARRIER_COMPLETE`], for the barrier of the cluster.
    pub const CLUSTER_BARRIER_COMPLETE: u32 = 1 << 16;
    /// The wave has private memory.
    pub const SCRATCH_EN: u32 = 1 << 18;
}

/// EXCP_FLAG_PRIV, on gfx12.
pub mod excp_flag_priv {
    /// The hit flag of each address watch.
    pub const ADDR_WATCH: [u32; 4] = [1 << 0, 1 << 1, 1 << 2, 1 << 3];
    /// A memory access was refused.
    pub const MEM_VIOL: u32 = 1 << 4;
    /// An instruction was illegal.
    pub const ILLEGAL_INST: u32 = 1 << 6;
    /// The wave has just started.
    pub const WAVE_START: u32 = 1 << 8;
    /// The wave is about to end.
    pub const WAVE_END: u32 = 1 << 9;
    /// A step is complete.
    pub const TRAP_AFTER_INST: u32 = 1 << 11;
    /// The refusal was a page fault.
    pub const XNACK_ERROR: u32 = 1 << 12;
}

/// TRAP_CTRL, on gfx12. Its low bits enable the [`exception`] bits.
pub mod trap_ctrl {
    /// Trap when an address watch hits.
    pub const ADDR_WATCH: u32 = 1 << 7;
    /// Trap before `s_endpgm`.
    pub const WAVE_END: u32 = 1 << 8;
    /// Trap after each instruction.
    pub const TRAP_AFTER_INST: u32 = 1 << 9;
}
