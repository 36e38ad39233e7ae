//! The fields of a wave's status and control registers.
//!
//! Positions are those of ROCdbgapi's `architecture.cpp` and the ROCr trap handlers.

use crate::family::Generation;
use crate::field::Field;
use crate::register::Register;

/// STATUS. On gfx12, SCC and HALT are in STATE_PRIV and IN_BARRIER is gone.
pub mod status {
    use super::Field;

    /// The scalar condition code.
    pub const SCC: Field = Field::bit(0);
    /// The wave is in the trap handler.
    pub const PRIV: Field = Field::bit(5);
    /// A trap handler is installed.
    pub const TRAP_EN: Field = Field::bit(6);
    /// EXEC is zero.
    pub const EXECZ: Field = Field::bit(9);
    /// VCC is zero.
    pub const VCCZ: Field = Field::bit(10);
    /// The wave is part of a workgroup of several.
    pub const IN_TG: Field = Field::bit(11);
    /// The wave waits at a barrier.
    pub const IN_BARRIER: Field = Field::bit(12);
    /// The wave is halted.
    pub const HALT: Field = Field::bit(13);
    /// The wave slot is in use.
    pub const VALID: Field = Field::bit(16);
    /// Unused by compute, so it marks a halt by the handler or the debugger.
    pub const SKIP_EXPORT: Field = Field::bit(18);
    /// The user's debug condition.
    pub const COND_DBG_USER: Field = Field::bit(20);
    /// The system's debug condition.
    pub const COND_DBG_SYS: Field = Field::bit(21);
    /// gfx9: XNACK is on, so an access that meets a page fault is tried again.
    pub const ALLOW_REPLAY: Field = Field::bit(22);
    /// From gfx11: the vector registers were released.
    pub const NO_VGPRS: Field = Field::bit(24);
}

/// MODE. On gfx12, the trap enables are in TRAP_CTRL and the clamp is gone.
pub mod mode {
    use super::Field;

    /// Rounding modes.
    pub const FP_ROUND: Field = Field::bits(3, 0);
    /// Denormal modes.
    pub const FP_DENORM: Field = Field::bits(7, 4);
    /// Clamping turns NaN into zero. It also hides arithmetic exceptions.
    pub const DX10_CLAMP: Field = Field::bit(8);
    /// Signalling NaNs follow IEEE 754.
    pub const IEEE: Field = Field::bit(9);
    /// Trap after each instruction.
    pub const DEBUG_EN: Field = Field::bit(11);
    /// One enable for each arithmetic exception.
    pub const EXCP_EN: Field = Field::bits(18, 12);
    /// Trap on a watched address.
    pub const EXCP_EN_ADDR_WATCH: Field = Field::bit(19);
    /// gfx1250: the bank of 256 VGPRs that holds results.
    pub const DST_VGPR_MSB: Field = Field::bits(13, 12);
    /// gfx1250: the bank of first sources, and of addresses.
    pub const SRC0_VGPR_MSB: Field = Field::bits(15, 14);
}

/// TRAPSTS, before gfx12.
pub mod trapsts {
    use super::Field;

    /// One sticky flag for each arithmetic exception.
    pub const EXCP: Field = Field::bits(6, 0);
    /// Watch slot 0 was hit.
    pub const ADDR_WATCH0: Field = Field::bit(7);
    /// A memory violation or address error.
    pub const MEM_VIOL: Field = Field::bit(8);
    /// A context save is pending.
    pub const SAVECTX: Field = Field::bit(10);
    /// An illegal instruction.
    pub const ILLEGAL_INST: Field = Field::bit(11);
    /// Watch slots 1 to 3 were hit.
    pub const ADDR_WATCH1_3: Field = Field::bits(14, 12);
    /// A page could not be translated.
    pub const XNACK_ERROR: Field = Field::bit(28);
    /// gfx942 and gfx950: a trap at the wave's start (low bit) or end.
    pub const CDNA3_WAVE_EDGE: Field = Field::bits(24, 23);
    /// gfx942 and gfx950: a step completed.
    pub const CDNA3_TRAP_AFTER_INST: Field = Field::bit(25);
    /// gfx11: a trap at the wave's start (low bit) or end.
    pub const GFX11_WAVE_EDGE: Field = Field::bits(18, 17);
    /// gfx11: a step completed.
    pub const GFX11_TRAP_AFTER_INST: Field = Field::bit(20);
}

/// STATE_PRIV, on gfx12.
pub mod state_priv {
    use super::Field;

    /// The flags that other waves set: the wake-up from sleep, and the completion of barriers.
    pub const SET_BY_OTHERS: Field = Field::bits(3, 1);
    /// The workgroup's barrier has completed.
    pub const BARRIER_COMPLETE: Field = Field::bit(2);
    /// gfx1250: the named barrier that the wave has joined has completed.
    pub const NAMED_BARRIER_COMPLETE: Field = Field::bit(3);
    /// gfx1250: the cluster's barrier has completed. Other waves set this one too.
    pub const CLUSTER_BARRIER_COMPLETE: Field = Field::bit(16);
    /// The scalar condition code.
    pub const SCC: Field = Field::bit(9);
    /// The wave is halted.
    pub const HALT: Field = Field::bit(14);
    /// The wave has scratch memory.
    pub const SCRATCH_EN: Field = Field::bit(18);
}

/// The state of the workgroup's barrier, on gfx12, as the driver's save handler stores it.
pub mod barrier_state {
    use super::Field;

    /// Its word in the HWREG block. Every wave's record has it, and the first wave's is restored.
    pub const WORD: usize = 14;
    /// gfx1250: the word of the cluster's barrier, whose members are workgroups.
    pub const CLUSTER_WORD: usize = 15;
    /// The workgroup has a barrier.
    pub const VALID: Field = Field::bit(0);
    /// How many waves meet at it.
    pub const MEMBERS: Field = Field::bits(10, 4);
    /// How many of them have signalled.
    pub const SIGNALS: Field = Field::bits(22, 16);
}

/// EXCP_FLAG_PRIV, on gfx12.
pub mod excp_flag_priv {
    use super::Field;

    /// One flag for each watch slot.
    pub const ADDR_WATCH: Field = Field::bits(3, 0);
    /// A memory violation or address error.
    pub const MEM_VIOL: Field = Field::bit(4);
    /// An illegal instruction.
    pub const ILLEGAL_INST: Field = Field::bit(6);
    /// A trap at the wave's start (low bit) or end.
    pub const WAVE_EDGE: Field = Field::bits(9, 8);
    /// A step completed.
    pub const TRAP_AFTER_INST: Field = Field::bit(11);
    /// A page could not be translated.
    pub const XNACK_ERROR: Field = Field::bit(12);
    /// What raised the first memory violation: a fetch, a scalar access, LDS or a vector access.
    pub const FIRST_MEMVIOL_SOURCE: Field = Field::bits(31, 30);
}

/// EXCP_FLAG_USER, on gfx12.
pub mod excp_flag_user {
    use super::Field;

    /// One sticky flag for each arithmetic exception.
    pub const EXCP: Field = Field::bits(6, 0);
}

/// TRAP_CTRL, on gfx12.
pub mod trap_ctrl {
    use super::Field;

    /// One enable for each arithmetic exception.
    pub const EXCP_EN: Field = Field::bits(6, 0);
    /// Trap on a watched address.
    pub const ADDR_WATCH: Field = Field::bit(7);
    /// Trap after each instruction.
    pub const TRAP_AFTER_INST: Field = Field::bit(9);
}

/// The trap temporaries, as the dispatcher and the runtime's trap handler use them.
pub mod ttmp {
    use super::Field;

    /// The classic layout: the dispatch packet's index in the ring.
    pub const TTMP6_PACKET: Field = Field::bits(24, 0);
    /// The operand of the `s_trap` that stopped the wave, or 0.
    pub const TTMP6_TRAP_ID: Field = Field::bits(28, 25);
    /// gfx1250: the workgroup's x, y and z within its cluster.
    pub const TTMP6_IN_CLUSTER: [Field; 3] =
        [Field::bits(3, 0), Field::bits(7, 4), Field::bits(11, 8)];
    /// gfx1250: the highest such x, y and z, and then the highest flat id.
    pub const TTMP6_CLUSTER_LAST: [Field; 4] = [
        Field::bits(15, 12),
        Field::bits(19, 16),
        Field::bits(23, 20),
        Field::bits(27, 24),
    ];
    /// gfx1250: the operand of the `s_trap` that stopped the wave, or 0.
    pub const TTMP11_TRAP_ID: Field = Field::bits(31, 28);
    /// The program's own halt bit.
    pub const TTMP6_SAVED_HALT: Field = Field::bit(29);
    /// The wave is stopped for the debugger.
    pub const TTMP6_STOPPED: Field = Field::bit(30);
    /// Before gfx12: the dispatch information is not valid.
    pub const TTMP6_NO_DISPATCH: Field = Field::bit(31);
    /// gfx12: the workgroup's y.
    pub const TTMP7_GROUP_Y: Field = Field::bits(15, 0);
    /// gfx12: the workgroup's z.
    pub const TTMP7_GROUP_Z: Field = Field::bits(31, 16);
    /// gfx12: the dispatch packet's index in the ring.
    pub const TTMP8_PACKET: Field = Field::bits(24, 0);
    /// gfx12: the wave's position in its workgroup.
    pub const TTMP8_WAVE_IN_GROUP: Field = Field::bits(29, 25);
    /// gfx12: ttmp7 is valid.
    pub const TTMP8_GROUP_YZ_VALID: Field = Field::bit(30);
    /// gfx12: ttmp4 to ttmp6 were initialised.
    pub const TTMP8_INITIALISED: Field = Field::bit(31);
    /// Before gfx12: the wave's position in its workgroup.
    pub const TTMP11_WAVE_IN_GROUP: Field = Field::bits(5, 0);
    /// Bits 47 to 32 of a parked wave's pc.
    pub const TTMP11_PARKED_PC_HIGH: Field = Field::bits(22, 7);
    /// gfx942 and gfx950: the dispatch packet's index in the ring.
    pub const TTMP11_PACKET: Field = Field::bits(30, 6);
    /// gfx942 and gfx950: ttmp4 to ttmp6 were initialised.
    pub const TTMP11_INITIALISED: Field = Field::bit(31);
    /// In ttmp11, or ttmp13 on gfx942 and gfx950: a debugger is attached.
    pub const DEBUGGER_PRESENT: Field = Field::bit(23);
}

/// The kernel descriptor, from LLVM's AMDGPUUsage.
pub mod descriptor {
    use super::Field;

    /// Where the signed distance from the descriptor to the kernel's entry is.
    pub const ENTRY_OFFSET: u64 = 16;
    /// Where COMPUTE_PGM_RSRC1 is. COMPUTE_PGM_RSRC2 follows it.
    pub const RSRC_OFFSET: u64 = 48;
    /// Before gfx12: waves start with MODE's DX10_CLAMP.
    pub const RSRC1_DX10_CLAMP: Field = Field::bit(21);
    /// The arithmetic exceptions that trap in new waves.
    pub const RSRC2_EXCP_EN: Field = Field::bits(30, 24);
}

/// A field, under the name that clients show.
pub type NamedField = (&'static str, Field);

type Fields = &'static [(Register, &'static [NamedField])];

/// The arithmetic exceptions, in the order of every flag and enable field.
const ARITHMETIC: &[NamedField] = &[
    ("INVALID", Field::bit(0)),
    ("DENORM", Field::bit(1)),
    ("DIV0", Field::bit(2)),
    ("OVERFLOW", Field::bit(3)),
    ("UNDERFLOW", Field::bit(4)),
    ("INEXACT", Field::bit(5)),
    ("INT_DIV0", Field::bit(6)),
];

const BEFORE_GFX12: Fields = &[
    (
        Register::Status,
        &[
            ("SCC", status::SCC),
            ("SPI_PRIO", Field::bits(2, 1)),
            ("USER_PRIO", Field::bits(4, 3)),
            ("PRIV", status::PRIV),
            ("TRAP_EN", status::TRAP_EN),
            ("EXECZ", status::EXECZ),
            ("VCCZ", status::VCCZ),
            ("IN_TG", status::IN_TG),
            ("IN_BARRIER", status::IN_BARRIER),
            ("HALT", status::HALT),
            ("TRAP", Field::bit(14)),
            ("VALID", status::VALID),
            ("ECC_ERR", Field::bit(17)),
            ("SKIP_EXPORT", status::SKIP_EXPORT),
            ("PERF_EN", Field::bit(19)),
            ("COND_DBG_USER", status::COND_DBG_USER),
            ("COND_DBG_SYS", status::COND_DBG_SYS),
            ("FATAL_HALT", Field::bit(23)),
        ],
    ),
    (
        Register::Mode,
        &[
            ("FP_ROUND", mode::FP_ROUND),
            ("FP_DENORM", mode::FP_DENORM),
            ("DX10_CLAMP", mode::DX10_CLAMP),
            ("IEEE", mode::IEEE),
            ("DEBUG_EN", mode::DEBUG_EN),
            ("EXCP_EN", mode::EXCP_EN),
            ("EXCP_EN_ADDR_WATCH", mode::EXCP_EN_ADDR_WATCH),
            ("FP16_OVFL", Field::bit(23)),
        ],
    ),
    (Register::Trapsts, ARITHMETIC),
    (
        Register::Trapsts,
        &[
            ("ADDR_WATCH0", trapsts::ADDR_WATCH0),
            ("MEM_VIOL", trapsts::MEM_VIOL),
            ("SAVECTX", trapsts::SAVECTX),
            ("ILLEGAL_INST", trapsts::ILLEGAL_INST),
            ("ADDR_WATCH1_3", trapsts::ADDR_WATCH1_3),
            ("XNACK_ERROR", trapsts::XNACK_ERROR),
        ],
    ),
];

const FROM_GFX12: Fields = &[
    (
        Register::Status,
        &[
            ("PRIV", status::PRIV),
            ("TRAP_EN", status::TRAP_EN),
            ("EXECZ", status::EXECZ),
            ("VCCZ", status::VCCZ),
            ("IN_TG", status::IN_TG),
            ("TRAP", Field::bit(14)),
            ("VALID", status::VALID),
            ("SKIP_EXPORT", status::SKIP_EXPORT),
            ("FATAL_HALT", Field::bit(23)),
            ("NO_VGPRS", status::NO_VGPRS),
            ("IDLE", Field::bit(28)),
            ("WAVE64", Field::bit(29)),
            ("DYN_VGPR_EN", Field::bit(30)),
            ("WGP_TAKEOVER", Field::bit(31)),
        ],
    ),
    (
        Register::Mode,
        &[
            ("FP_ROUND", mode::FP_ROUND),
            ("FP_DENORM", mode::FP_DENORM),
            ("FP16_OVFL", Field::bit(23)),
            ("SCALAR_PREFETCH_EN", Field::bit(24)),
        ],
    ),
    (
        Register::StatePriv,
        &[
            ("SLEEP_WAKEUP", Field::bit(1)),
            ("BARRIER_COMPLETE", state_priv::BARRIER_COMPLETE),
            ("SCC", state_priv::SCC),
            ("SYS_PRIO", Field::bits(11, 10)),
            ("USER_PRIO", Field::bits(13, 12)),
            ("HALT", state_priv::HALT),
            ("SCRATCH_EN", state_priv::SCRATCH_EN),
            ("PERF_EN", Field::bit(19)),
        ],
    ),
    (
        Register::ExcpFlagPriv,
        &[
            ("ADDR_WATCH", excp_flag_priv::ADDR_WATCH),
            ("MEM_VIOL", excp_flag_priv::MEM_VIOL),
            ("SAVE_CONTEXT", Field::bit(5)),
            ("ILLEGAL_INST", excp_flag_priv::ILLEGAL_INST),
            ("HOST_TRAP", Field::bit(7)),
            ("WAVE_EDGE", excp_flag_priv::WAVE_EDGE),
            ("TRAP_AFTER_INST", excp_flag_priv::TRAP_AFTER_INST),
            ("XNACK_ERROR", excp_flag_priv::XNACK_ERROR),
        ],
    ),
    (Register::ExcpFlagUser, ARITHMETIC),
    (Register::ExcpFlagUser, &[("BUFFER_OOB", Field::bit(30))]),
    (Register::TrapCtrl, ARITHMETIC),
    (
        Register::TrapCtrl,
        &[
            ("ADDR_WATCH", trap_ctrl::ADDR_WATCH),
            ("WAVE_END", Field::bit(8)),
            ("TRAP_AFTER_INST", trap_ctrl::TRAP_AFTER_INST),
        ],
    ),
];

const GFX9_STATUS: &[NamedField] = &[("ALLOW_REPLAY", status::ALLOW_REPLAY)];
const GFX9_MODE: &[NamedField] = &[
    ("GPR_IDX_EN", Field::bit(27)),
    ("VSKIP", Field::bit(28)),
    ("CSP", Field::bits(31, 29)),
];

pub(crate) const GFX9_FIELDS: Fields =
    &[(Register::Status, GFX9_STATUS), (Register::Mode, GFX9_MODE)];

pub(crate) const CDNA3_FIELDS: Fields = &[
    (Register::Status, GFX9_STATUS),
    (Register::Mode, GFX9_MODE),
    (
        Register::Status,
        &[("SCRATCH_EN", Field::bit(28)), ("IDLE", Field::bit(31))],
    ),
    (
        Register::Trapsts,
        &[
            ("HOST_TRAP", Field::bit(22)),
            ("WAVE_EDGE", trapsts::CDNA3_WAVE_EDGE),
            ("TRAP_AFTER_INST", trapsts::CDNA3_TRAP_AFTER_INST),
        ],
    ),
];

pub(crate) const GFX10_FIELDS: Fields = &[(
    Register::Trapsts,
    &[
        ("BUFFER_OOB", Field::bit(15)),
        ("EXCP_WAVE64HI", Field::bit(24)),
    ],
)];

pub(crate) const GFX11_FIELDS: Fields = &[
    (
        Register::Status,
        &[
            ("NO_VGPRS", status::NO_VGPRS),
            ("IDLE", Field::bit(28)),
            ("SCRATCH_EN", Field::bit(29)),
        ],
    ),
    (
        Register::Trapsts,
        &[
            ("BUFFER_OOB", Field::bit(15)),
            ("HOST_TRAP", Field::bit(16)),
            ("WAVE_EDGE", trapsts::GFX11_WAVE_EDGE),
            ("TRAP_AFTER_INST", trapsts::GFX11_TRAP_AFTER_INST),
        ],
    ),
];

pub(crate) const GFX12_5_FIELDS: Fields = &[
    (
        Register::Mode,
        &[
            ("DST_VGPR_MSB", mode::DST_VGPR_MSB),
            ("SRC0_VGPR_MSB", mode::SRC0_VGPR_MSB),
            ("SRC1_VGPR_MSB", Field::bits(17, 16)),
            ("SRC2_VGPR_MSB", Field::bits(19, 18)),
            ("REPLAY_MODE", Field::bit(25)),
            ("FLAT_SCRATCH_IS_NV", Field::bit(26)),
        ],
    ),
    (
        Register::StatePriv,
        &[
            ("NAMED_BARRIER_COMPLETE", state_priv::NAMED_BARRIER_COMPLETE),
            ("NAMED_BARRIER_ID", Field::bits(8, 4)),
            (
                "CLUSTER_BARRIER_COMPLETE",
                state_priv::CLUSTER_BARRIER_COMPLETE,
            ),
        ],
    ),
    (
        Register::ExcpFlagPriv,
        &[("FIRST_MEMVIOL_SOURCE", excp_flag_priv::FIRST_MEMVIOL_SOURCE)],
    ),
];

/// The fields that all families of a generation have.
pub(crate) fn common_fields(generation: Generation) -> Fields {
    if generation >= Generation::Gfx12 {
        FROM_GFX12
    } else {
        BEFORE_GFX12
    }
}
