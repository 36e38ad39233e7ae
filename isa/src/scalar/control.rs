//! Scalar instructions that steer the wave: branches, traps, messages and modes.

use super::register::HardwareField;
use crate::encoded::{Encoded, Refusal};
use crate::footprint::{Footprint, Reg, Role};
use crate::hwreg::{gpr_index, mode, status};
use crate::number::{Type, bit, field, signed_field};
use crate::operand::{Derived, Scalar};
use crate::run::{Flow, Services};
use crate::trap::PC_MASK;
use crate::wave::slot;
use crate::{Apertures, Family, Trap, Wave, WaveSize};

/// The numbers of the messages that compute kernels send.
mod message {
    pub const INTERRUPT: u32 = 1;
    pub const DEALLOC_VGPRS: u32 = 3;
    pub const GET_DOORBELL: u32 = 10;
    pub const RTN_GET_DOORBELL: u32 = 128;
    pub const RTN_GET_TMA: u32 = 130;
    pub const RTN_GET_REALTIME: u32 = 131;
    pub const RTN_GET_TBA: u32 = 133;
}

/// The operand of `s_barrier_signal` and `s_barrier_wait` for the workgroup's barrier.
const WORKGROUP_BARRIER: i32 = -1;
/// Likewise for the cluster's, on gfx1250.
const CLUSTER_BARRIER: i32 = -3;

/// Something that a wave can ask the rest of the GPU.
#[derive(Clone, Copy)]
pub(crate) enum Question {
    Doorbell,
    TrapMemory,
    TrapHandler,
    RealTime,
    Cycles,
}

/// An instruction that steers the wave.
pub(crate) enum Control {
    /// Only tells the loop something.
    Signal(Flow),
    /// Branches by so many bytes if the condition's truth is as given.
    Branch {
        condition: Scalar,
        when: bool,
        offset: i64,
    },
    /// Saves the next instruction's address, and branches by so many bytes.
    Call {
        link: u8,
        offset: i64,
    },
    /// Saves the next instruction's address, and jumps.
    Jump {
        link: u8,
        target: Scalar,
    },
    /// Branches by so many bytes.
    AddToPc(Scalar),
    /// Signals the workgroup's barrier, and sets SCC if no other wave has yet.
    SignalIfFirst,
    ReturnFromTrap(Scalar),
    SetHalt(bool),
    ReleaseVgprs,
    Ask {
        question: Question,
        answer: u8,
        wide: bool,
    },
    GetRegister {
        field: HardwareField,
        destination: u8,
    },
    SetRegister {
        field: HardwareField,
        value: Scalar,
    },
    /// Turns gfx9's indexing of vector operands on, or changes its index or operands.
    IndexOn {
        index: Option<Scalar>,
        operands: Option<u32>,
    },
    IndexOff,
    /// Moves between scalar registers, one of whose numbers M0 is added to.
    MoveRelative {
        from: u8,
        to: u8,
        index_source: bool,
        wide: bool,
    },
}

impl Control {
    /// Gives nothing for an instruction of another kind.
    pub fn decode(encoded: &Encoded) -> Result<Option<Self>, Refusal> {
        let word = encoded.words[0];
        let (immediate, signed) = (field(word, 15, 0), signed_field(word, 15, 0));
        let offset = 4 * i64::from(signed);
        let destination = encoded.slot(field(word, 22, 16));
        let source = |ty| encoded.scalar(field(word, 7, 0), ty);
        let branch = |condition, when| Self::Branch {
            condition: Scalar::Derived(condition),
            when,
            offset,
        };
        let set = |field, value: u32| Self::SetRegister {
            field,
            value: Scalar::Constant(value.into()),
        };
        let register = || HardwareField::decode(encoded.family, immediate);
        let wide = encoded.mnemonic.ends_with("b64");
        let has_clusters = encoded.family == Family::Gfx125;
        let names = |barrier: i32| source(Type::I32) == Ok(Scalar::Constant(barrier as u64));
        Ok(Some(match encoded.mnemonic {
            "s_endpgm" | "s_endpgm_saved" => Self::Signal(Flow::End),
            "s_code_end" => return Err(Refusal::Illegal),
            "s_sleep" | "s_sleep_var" => Self::Signal(Flow::Sleep),
            "s_barrier" => Self::Signal(Flow::Barrier),
            "s_barrier_wait" if signed == WORKGROUP_BARRIER => Self::Signal(Flow::Barrier),
            "s_barrier_signal" if names(WORKGROUP_BARRIER) => Self::Signal(Flow::BarrierSignal),
            "s_barrier_signal_isfirst" if names(WORKGROUP_BARRIER) => Self::SignalIfFirst,
            "s_barrier_wait" if has_clusters && signed == CLUSTER_BARRIER => {
                Self::Signal(Flow::ClusterBarrier)
            }
            "s_barrier_signal" if has_clusters && names(CLUSTER_BARRIER) => {
                Self::Signal(Flow::ClusterSignal)
            }
            "s_trap" => {
                let id_bits = if encoded.generation() == 12 { 4 } else { 8 };
                Self::Signal(Flow::Trap(Trap::Instruction(
                    field(word, id_bits - 1, 0) as u8
                )))
            }
            "s_sethalt" => Self::SetHalt(bit(immediate, 0)),
            "s_rfe_b64" | "s_rfe_i64" => Self::ReturnFromTrap(source(Type::U64)?),

            "s_branch" => Self::Branch {
                condition: Scalar::ZERO,
                when: false,
                offset,
            },
            "s_cbranch_scc0" => branch(Derived::Scc, false),
            "s_cbranch_scc1" => branch(Derived::Scc, true),
            "s_cbranch_vccz" => branch(Derived::Vccz, true),
            "s_cbranch_vccnz" => branch(Derived::Vccz, false),
            "s_cbranch_execz" => branch(Derived::Execz, true),
            "s_cbranch_execnz" => branch(Derived::Execz, false),
            "s_getpc_b64" | "s_get_pc_i64" => Self::Call {
                link: destination,
                offset: 0,
            },
            "s_call_b64" | "s_call_i64" => Self::Call {
                link: destination,
                offset,
            },
            "s_setpc_b64" | "s_set_pc_i64" => Self::Jump {
                link: slot::DISCARD as u8,
                target: source(Type::U64)?,
            },
            "s_swappc_b64" | "s_swap_pc_i64" => Self::Jump {
                link: destination,
                target: source(Type::U64)?,
            },
            "s_add_pc_i64" => Self::AddToPc(source(Type::I64)?),
            "s_get_shader_cycles_u64" => Self::Ask {
                question: Question::Cycles,
                answer: destination,
                wide: true,
            },

            "s_sendmsg" => Self::message(encoded, immediate)?,
            "s_sendmsg_rtn_b32" | "s_sendmsg_rtn_b64" => {
                let question = match field(word, 7, 0) {
                    message::RTN_GET_DOORBELL => Question::Doorbell,
                    message::RTN_GET_TMA => Question::TrapMemory,
                    message::RTN_GET_REALTIME => Question::RealTime,
                    message::RTN_GET_TBA => Question::TrapHandler,
                    other => return Err(encoded.not_modelled_with(&format!("message {other}"))),
                };
                Self::Ask {
                    question,
                    answer: destination,
                    wide,
                }
            }

            "s_getreg_b32" => Self::GetRegister {
                field: register(),
                destination,
            },
            "s_setreg_b32" => Self::SetRegister {
                field: register(),
                value: encoded.scalar(field(word, 22, 16), Type::U32)?,
            },
            "s_setreg_imm32_b32" => set(register(), encoded.literal()),
            // Its operand has the result's bank last.
            "s_set_vgpr_msb" => set(
                HardwareField::of_mode(mode::VGPR_MSB),
                (immediate as u8).rotate_left(2).into(),
            ),
            "s_round_mode" => set(HardwareField::of_mode(mode::FP_ROUND), immediate),
            "s_denorm_mode" => set(HardwareField::of_mode(mode::FP_DENORM), immediate),

            "s_set_gpr_idx_on" => Self::IndexOn {
                index: Some(source(Type::U32)?),
                operands: Some(field(word, 11, 8)),
            },
            "s_set_gpr_idx_idx" => Self::IndexOn {
                index: Some(source(Type::U32)?),
                operands: None,
            },
            "s_set_gpr_idx_mode" => Self::IndexOn {
                index: None,
                operands: Some(field(word, 3, 0)),
            },
            "s_set_gpr_idx_off" => Self::IndexOff,
            "s_movrels_b32" | "s_movrels_b64" | "s_movreld_b32" | "s_movreld_b64" => {
                let Scalar::Slot(from) = source(Type::U32)? else {
                    return Err(encoded.not_modelled_with("a constant"));
                };
                let index_source = encoded.mnemonic.starts_with("s_movrels");
                Self::MoveRelative {
                    from,
                    to: destination,
                    index_source,
                    wide,
                }
            }
            _ => return Ok(None),
        }))
    }

    fn message(encoded: &Encoded, immediate: u32) -> Result<Self, Refusal> {
        let from_gfx11 = encoded.generation() >= 11;
        match field(immediate, if from_gfx11 { 7 } else { 3 }, 0) {
            message::INTERRUPT => Ok(Self::Signal(Flow::Interrupt)),
            // The driver disables it there.
            message::DEALLOC_VGPRS if encoded.family == Family::Gfx125 => {
                Ok(Self::Signal(Flow::Next))
            }
            message::DEALLOC_VGPRS if from_gfx11 => Ok(Self::ReleaseVgprs),
            message::GET_DOORBELL if !from_gfx11 => Ok(Self::Ask {
                question: Question::Doorbell,
                answer: slot::EXEC as u8,
                wide: false,
            }),
            other => Err(encoded.not_modelled_with(&format!("message {other}"))),
        }
    }

    pub fn footprint(&self, size: WaveSize) -> Footprint {
        let (reads, writes, role) = match *self {
            Self::Signal(Flow::Trap(Trap::Instruction(id))) => (None, None, Role::Trap(id)),
            Self::Branch { condition, .. } => {
                (Some((condition, size.lanes() / 32)), None, Role::Branch)
            }
            Self::Call { link, offset: 0 } => (None, Some((link, 2)), Role::Other),
            Self::Call { link, .. } => (None, Some((link, 2)), Role::Call),
            Self::Jump { link, target } if link == slot::DISCARD as u8 => {
                (Some((target, 2)), None, Role::Jump)
            }
            Self::Jump { link, target } => (Some((target, 2)), Some((link, 2)), Role::Call),
            Self::Ask { answer, wide, .. } => {
                (None, Some((answer, 1 + usize::from(wide))), Role::Ask)
            }
            Self::GetRegister { destination, .. } => (None, Some((destination, 1)), Role::Other),
            Self::SetRegister { value, .. } => (Some((value, 1)), None, Role::Other),
            Self::MoveRelative { .. } => (None, None, Role::Indexed),
            _ => (None, None, Role::Other),
        };
        let reads = reads.and_then(|(source, words)| Some(Reg::of(source)?.run(words)));
        let writes = writes.map(|(slot, words)| Reg::scalar(slot).run(words));
        Footprint::new(
            reads.into_iter().flatten().collect(),
            writes.into_iter().flatten().collect(),
            role,
        )
    }

    /// Runs the instruction. The pc is already past it.
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, apertures: &Apertures, services: &Services) -> Flow {
        match *self {
            Self::Signal(flow) => return flow,
            Self::Branch {
                condition,
                when,
                offset,
            } => {
                if (condition.read(wave, apertures) != 0) == when {
                    wave.pc = wave.pc.wrapping_add_signed(offset);
                }
            }
            Self::Call { link, offset } => {
                wave.set_pair(link.into(), wave.pc);
                wave.pc = wave.pc.wrapping_add_signed(offset);
            }
            Self::Jump { link, target } => {
                let target = target.read(wave, apertures);
                wave.set_pair(link.into(), wave.pc);
                wave.pc = target & PC_MASK;
            }
            Self::AddToPc(offset) => {
                wave.pc = wave.pc.wrapping_add(offset.read(wave, apertures)) & PC_MASK
            }
            Self::SignalIfFirst => {
                wave.scc = services.barrier_signals == 0;
                return Flow::BarrierSignal;
            }
            Self::ReturnFromTrap(_) if !wave.is_privileged() => {
                return Flow::Trap(Trap::IllegalInstruction);
            }
            Self::ReturnFromTrap(target) => {
                wave.pc = target.read(wave, apertures) & PC_MASK;
                wave.status &= !status::PRIV;
            }
            Self::SetHalt(halt) => wave.set_halt(halt),
            Self::ReleaseVgprs => wave.status |= status::NO_VGPRS,
            Self::Ask {
                question,
                answer,
                wide,
            } => {
                wave.liberties.hardware = true;
                wave.write_scalar(answer, wide, question.answer(wave, services));
            }
            Self::GetRegister { field, destination } => {
                wave.liberties.hardware |= field.tells_of_hardware();
                wave.scalars[usize::from(destination)] = field.read(wave, apertures, services);
            }
            Self::SetRegister { field, value } => {
                let value = value.read(wave, apertures) as u32;
                field.write(wave, value, apertures, services);
            }
            Self::IndexOn { index, operands } => {
                let mut m0 = wave.m0();
                if let Some(index) = index {
                    m0 = m0 & !gpr_index::INDEX
                        | index.read(wave, apertures) as u32 & gpr_index::INDEX;
                }
                if let Some(operands) = operands {
                    m0 = m0 & !gpr_index::OPERANDS
                        | operands << gpr_index::OPERANDS.trailing_zeros();
                }
                if index.is_some() && operands.is_some() {
                    wave.mode |= mode::GPR_IDX_EN;
                }
                wave.set_m0(m0);
            }
            Self::IndexOff => wave.mode &= !mode::GPR_IDX_EN,
            Self::MoveRelative {
                from,
                to,
                index_source,
                wide,
            } => {
                let indexed = |base: u8| match u32::from(base).saturating_add(wave.m0()) {
                    sgpr if (sgpr as usize) < slot::VCC => sgpr as u8,
                    _ => slot::DISCARD as u8,
                };
                let (from, to) = if index_source {
                    (indexed(from), to)
                } else {
                    (from, indexed(to))
                };
                wave.write_scalar(to, wide, wave.pair(from.into()));
            }
        }
        Flow::Next
    }
}

impl Question {
    pub fn answer(self, wave: &Wave, services: &Services) -> u64 {
        /// The shader clock runs at 1.6 GHz, and also moves on with each instruction.
        const CYCLES_PER_TICK: u64 = 16;
        match self {
            Self::Doorbell => services.doorbell_id.into(),
            Self::TrapMemory => services.handler.tma,
            Self::TrapHandler => services.handler.entry,
            Self::RealTime => services.clock,
            Self::Cycles => services
                .clock
                .wrapping_mul(CYCLES_PER_TICK)
                .wrapping_add(wave.executed),
        }
    }
}
