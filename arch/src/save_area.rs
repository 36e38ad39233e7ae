//! The context save area, to read and to write.
//!
//! Each XCC's area has a [`Header`], a control stack and the waves' records. The control stack
//! holds state words ([`Allocation`]) and wave words ([`Placement`]); each wave word stands for
//! one [`Record`], and records run downward from the top of the wave state.

use crate::family::{Family, Generation};
use crate::field::Field;
use crate::register::Register;

const EVENT: Field = Field::bit(30);
const STATE: Field = Field::bit(31);
const STATE_VGPRS: Field = Field::bits(5, 0);
const STATE_SGPRS: Field = Field::bits(8, 6);
const STATE_ACC_OFFSET: Field = Field::bits(29, 24);
const STATE_WAVE32: Field = Field::bit(24);
const STATE_SHARED_VGPRS: Field = Field::bits(29, 26);

/// The words at the bottom of a control stack that describe no wave.
pub const PREAMBLE_WORDS: usize = 2;
/// The size of the first 16 HWREG words, and of the TTMP block that adjoins them.
pub const BLOCK_BYTES: u64 = 64;
/// On gfx1250 the HWREG block goes on with SCHED_MODE and the state of 16 named barriers.
const LONG_HWREG_BYTES: u64 = 512;
const WHOLE_LDS_BYTES: u32 = 128 * 1024;
const SHARED_VGPR_BYTES: u64 = 128;
/// The scalar operand after VCC: no register is aliased at or above it.
const ALIAS_END: u32 = 108;

/// How a state word gives the vector registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VectorFormat {
    /// VGPRs alone.
    Plain,
    /// As many AccVGPRs as VGPRs.
    EqualAcc,
    /// One file, split between VGPRs and AccVGPRs.
    Unified,
    /// VGPRs of either wave size, and VGPRs that the halves of a wave64 share.
    Shared,
    /// Up to 1,024 VGPRs of 32 lanes.
    Banked,
}

/// The fields of a family's state words and wave words.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub vectors: VectorFormat,
    pub lds: Field,
    pub lds_unit: u32,
    pub whole_lds: Option<Field>,
    pub engine: Field,
    pub scratch_slot: Field,
    pub scratch_enabled: Field,
    pub first: Field,
    pub last: Field,
}

/// Why a save area cannot be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Corrupt {
    /// The header's parts do not adjoin, or leave the area.
    #[error("the save area's header is inconsistent: {0:x?}")]
    Header(Header),
    /// A state word is missing or impossible.
    #[error("the control stack's word {0:#010x} has no valid state")]
    State(u32),
    /// The records do not fill the wave state.
    #[error("the control stack describes {described} bytes of waves, but {saved} were saved")]
    Size {
        /// What the control stack adds up to.
        described: u64,
        /// What the header says.
        saved: u32,
    },
}

/// The start of an XCC's area. Offsets count from the header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Where the control stack starts.
    pub control_stack_offset: u32,
    /// Its size in bytes.
    pub control_stack_size: u32,
    /// Where the wave state **ends**.
    pub wave_state_offset: u32,
    /// Its size in bytes.
    pub wave_state_size: u32,
    /// Where the debugger's memory starts.
    pub debugger_offset: u32,
    /// Its size in bytes.
    pub debugger_size: u32,
}

impl Header {
    /// The bytes that [`Header::parse`] reads.
    pub const BYTES: usize = 24;
    /// Where the address of the queue's error word is kept.
    pub const ERROR_ADDRESS_OFFSET: u64 = 24;
    /// Where the id of the queue's error event is kept.
    pub const ERROR_EVENT_OFFSET: u64 = 32;

    /// Decodes a header.
    pub fn parse(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            control_stack_offset: word(0),
            control_stack_size: word(1),
            wave_state_offset: word(2),
            wave_state_size: word(3),
            debugger_offset: word(4),
            debugger_size: word(5),
        }
    }

    /// The part that a suspension rewrites.
    pub fn saved_bytes(&self) -> [u8; 16] {
        let words = [
            self.control_stack_offset,
            self.control_stack_size,
            self.wave_state_offset,
            self.wave_state_size,
        ];
        std::array::from_fn(|at| words[at / 4].to_le_bytes()[at % 4])
    }

    /// Checks that the control stack ends where the wave state starts, within `area_size` bytes.
    pub fn check(&self, area_size: u32) -> Result<(), Corrupt> {
        let stack_end = self
            .control_stack_offset
            .checked_add(self.control_stack_size);
        let state_start = self.wave_state_offset.checked_sub(self.wave_state_size);
        let fits =
            stack_end.is_some() && stack_end == state_start && self.wave_state_offset <= area_size;
        if fits {
            Ok(())
        } else {
            Err(Corrupt::Header(*self))
        }
    }
}

/// What a state word says: the resources of the waves that follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// 32 or 64.
    pub lanes: u32,
    /// The VGPRs.
    pub vgprs: u32,
    /// The AccVGPRs.
    pub acc_vgprs: u32,
    /// The 32-lane VGPRs that the halves of a wave64 share.
    pub shared_vgprs: u32,
    /// The scalar registers saved, with those that VCC and its like alias.
    pub sgpr_slots: u32,
    /// The workgroup's LDS.
    pub lds_bytes: u32,
}

impl Allocation {
    /// Decodes a state word, unless it is impossible.
    pub fn decode(family: &Family, word: u32) -> Option<Self> {
        let format = &family.save;
        let blocks = STATE_VGPRS.get(word) + 1;
        let whole_lds = format.whole_lds.is_some_and(|field| field.is_set(word));
        let mut allocation = Self {
            lanes: 64,
            vgprs: 4 * blocks,
            acc_vgprs: 0,
            shared_vgprs: 0,
            sgpr_slots: 16 * STATE_SGPRS.get(word),
            lds_bytes: if whole_lds {
                WHOLE_LDS_BYTES
            } else {
                format.lds.get(word) * format.lds_unit
            },
        };
        match format.vectors {
            VectorFormat::Plain => {}
            VectorFormat::EqualAcc => allocation.acc_vgprs = allocation.vgprs,
            VectorFormat::Unified => {
                allocation.vgprs = 4 * (STATE_ACC_OFFSET.get(word) + 1);
                allocation.acc_vgprs = (8 * blocks).checked_sub(allocation.vgprs)?;
            }
            VectorFormat::Shared => {
                allocation.sgpr_slots = 128;
                allocation.shared_vgprs = 8 * STATE_SHARED_VGPRS.get(word);
                if STATE_WAVE32.is_set(word) {
                    (allocation.lanes, allocation.vgprs) = (32, 8 * blocks);
                }
            }
            VectorFormat::Banked if STATE_WAVE32.is_set(word) => {
                (allocation.lanes, allocation.vgprs) = (32, 16 * blocks);
                allocation.sgpr_slots = 128;
            }
            VectorFormat::Banked => return None,
        }
        (allocation.sgpr_slots > 0).then_some(allocation)
    }

    /// The state word, with each count rounded up to the family's unit.
    /// From gfx10, the control stack holds one more word after it.
    pub fn encode(&self, family: &Family) -> u32 {
        let format = &family.save;
        let blocks = |count: u32, unit: u32| count.max(1).div_ceil(unit) - 1;
        let sgprs = STATE_SGPRS.place(self.sgpr_slots.max(1).div_ceil(16).min(STATE_SGPRS.max()));
        let registers = match format.vectors {
            VectorFormat::Plain | VectorFormat::EqualAcc => {
                sgprs | STATE_VGPRS.place(blocks(self.vgprs.max(self.acc_vgprs), 4))
            }
            VectorFormat::Unified => {
                let offset = blocks(self.vgprs, 4);
                let total = 4 * (offset + 1) + self.acc_vgprs;
                sgprs | STATE_ACC_OFFSET.place(offset) | STATE_VGPRS.place(blocks(total, 8))
            }
            VectorFormat::Shared => {
                let wave32 = self.lanes == 32;
                STATE_WAVE32.place(wave32.into())
                    | STATE_VGPRS.place(blocks(self.vgprs, if wave32 { 8 } else { 4 }))
                    | STATE_SHARED_VGPRS.place(self.shared_vgprs.div_ceil(8))
            }
            VectorFormat::Banked => STATE_WAVE32.mask() | STATE_VGPRS.place(blocks(self.vgprs, 16)),
        };
        let lds = match format.whole_lds {
            Some(field) if self.lds_bytes == WHOLE_LDS_BYTES => field.mask(),
            _ => format.lds.place(self.lds_bytes.div_ceil(format.lds_unit)),
        };
        STATE.mask() | registers | lds
    }

    /// What the hardware allocates when asked for this much.
    pub fn rounded(&self, family: &Family) -> Self {
        Self::decode(family, self.encode(family)).unwrap_or(*self)
    }
}

/// What a wave word says: where the wave ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The first saved wave of its workgroup. Its record holds the LDS.
    pub first: bool,
    /// The last saved wave of its workgroup.
    pub last: bool,
    /// Its shader engine, within the XCC.
    pub engine: u32,
    /// Its scratch slot, within the engine.
    pub scratch_slot: u32,
    /// Whether it has scratch memory.
    pub scratch_enabled: bool,
}

impl Placement {
    /// Decodes a wave word.
    pub fn decode(family: &Family, word: u32) -> Self {
        let format = &family.save;
        Self {
            first: format.first.is_set(word),
            last: format.last.is_set(word),
            engine: format.engine.get(word),
            scratch_slot: format.scratch_slot.get(word),
            scratch_enabled: format.scratch_enabled.is_set(word),
        }
    }

    /// The wave word.
    pub fn encode(&self, family: &Family) -> u32 {
        let format = &family.save;
        format.first.place(self.first.into())
            | format.last.place(self.last.into())
            | format.engine.place(self.engine)
            | format.scratch_slot.place(self.scratch_slot)
            | format.scratch_enabled.place(self.scratch_enabled.into())
    }
}

/// Where one wave is saved. Its parts ascend in the order of the methods below, except that
/// gfx1250 keeps the ttmps in the last scalar slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// The layout.
    pub family: &'static Family,
    /// Its lowest address, which is that of v0.
    pub start: u64,
    /// Its resources, already rounded.
    pub allocation: Allocation,
    /// Where it ran.
    pub placement: Placement,
}

impl Record {
    /// The record that ends at `end`, if there is room below.
    pub fn ending_at(
        family: &'static Family,
        end: u64,
        allocation: Allocation,
        placement: Placement,
    ) -> Option<Self> {
        let at_zero = Self {
            family,
            start: 0,
            allocation,
            placement,
        };
        Some(Self {
            start: end.checked_sub(at_zero.end())?,
            ..at_zero
        })
    }

    fn vector_bytes(&self) -> u64 {
        4 * u64::from(self.allocation.lanes)
    }

    /// The address of the AccVGPRs or the shared VGPRs.
    pub fn extra_vectors(&self) -> u64 {
        self.start + u64::from(self.allocation.vgprs) * self.vector_bytes()
    }

    /// The address of s0.
    pub fn sgprs(&self) -> u64 {
        self.extra_vectors()
            + u64::from(self.allocation.acc_vgprs) * self.vector_bytes()
            + u64::from(self.allocation.shared_vgprs) * SHARED_VGPR_BYTES
    }

    /// The address of the 16 HWREG words.
    pub fn hwregs(&self) -> u64 {
        self.sgprs() + 4 * u64::from(self.allocation.sgpr_slots)
    }

    /// The address of ttmp0.
    pub fn ttmps(&self) -> u64 {
        if self.family.is_gfx12_5 {
            self.hwregs() - BLOCK_BYTES
        } else {
            self.hwregs() + BLOCK_BYTES
        }
    }

    /// The address of the bytes that a [`State`](crate::state::State) is made of.
    pub fn state(&self) -> u64 {
        self.hwregs().min(self.ttmps())
    }

    /// The address of the id that a debugger gave the wave: of ttmp4 and ttmp5.
    pub fn wave_id(&self) -> u64 {
        self.ttmps() + 4 * 4
    }

    fn registers_end(&self) -> u64 {
        if self.family.is_gfx12_5 {
            self.hwregs() + LONG_HWREG_BYTES
        } else {
            self.ttmps() + BLOCK_BYTES
        }
    }

    /// The address of the LDS, which only a workgroup's first record holds.
    pub fn lds(&self) -> Option<u64> {
        self.placement.first.then(|| self.registers_end())
    }

    /// The address past the record and its padding.
    pub fn end(&self) -> u64 {
        let lds = if self.placement.first {
            self.allocation.lds_bytes
        } else {
            0
        };
        let padding = if self.family.generation == Generation::Gfx9 {
            64
        } else {
            0
        };
        self.registers_end() + u64::from(lds) + padding
    }

    /// The address and saved size of a register, if the wave has it.
    /// A scalar register whose slot holds VCC, FLAT_SCRATCH or XNACK_MASK does not exist.
    pub fn locate(&self, register: Register) -> Option<(u64, usize)> {
        if !self.family.has(register) {
            return None;
        }
        if let Some((word, words)) = self.family.hwreg(register) {
            return Some((self.hwregs() + 4 * word as u64, 4 * words));
        }
        let Allocation {
            vgprs,
            acc_vgprs,
            shared_vgprs,
            sgpr_slots,
            ..
        } = self.allocation;
        let alias_end = sgpr_slots.min(ALIAS_END);
        let aliases = ALIAS_END - u32::from(self.family.sgprs);
        let slot = |slot: u32| self.sgprs() + 4 * u64::from(slot);
        let vector =
            |base: u64, index: u32, bytes: u64| (base + u64::from(index) * bytes, bytes as usize);
        match register {
            Register::Vcc => Some((slot(alias_end - 2), 8)),
            Register::FlatScratch => Some((slot(alias_end - 6), 8)),
            Register::Ttmp(index) => Some((self.ttmps() + 4 * u64::from(index), 4)),
            Register::Scalar(index) => {
                (u32::from(index) + aliases < alias_end).then(|| (slot(index.into()), 4))
            }
            Register::Vector(index) => match u32::from(index).checked_sub(vgprs) {
                None => Some(vector(self.start, index.into(), self.vector_bytes())),
                Some(shared) => (shared < shared_vgprs)
                    .then(|| vector(self.extra_vectors(), shared, SHARED_VGPR_BYTES)),
            },
            Register::HighVector(index) => (u32::from(index) < vgprs)
                .then(|| vector(self.start, index.into(), self.vector_bytes())),
            Register::Acc(index) => (u32::from(index) < acc_vgprs)
                .then(|| vector(self.extra_vectors(), index.into(), self.vector_bytes())),
            _ => None,
        }
    }
}

impl Family {
    /// A register's first word in the HWREG block, and its number of words.
    pub fn hwreg(&self, register: Register) -> Option<(usize, usize)> {
        use Generation::{Gfx9, Gfx12};
        Some(match (register, self.generation) {
            (Register::M0, _) => (0, 1),
            (Register::Pc, _) => (1, 2),
            (Register::Exec, _) => (3, 2),
            (Register::Status, Gfx12) => (13, 1),
            (Register::Status, _) | (Register::StatePriv, Gfx12) => (5, 1),
            (Register::Trapsts, Gfx12) | (Register::FlatScratch, Gfx9) => return None,
            (Register::Trapsts, _) | (Register::ExcpFlagPriv, Gfx12) => (6, 1),
            (Register::XnackMask, Gfx9) => (7, 2),
            (Register::XnackMask, _) => (7, 1),
            (Register::Mode, Gfx9) => (9, 1),
            (Register::Mode, _) => (8, 1),
            (Register::FlatScratch, _) => (9, 2),
            (Register::ExcpFlagUser, Gfx12) => (11, 1),
            (Register::TrapCtrl, Gfx12) => (12, 1),
            _ => return None,
        })
    }

    /// How many words a state takes in the control stack.
    pub fn state_words(&self) -> usize {
        if self.generation == Generation::Gfx9 {
            1
        } else {
            2
        }
    }
}

/// Lists the records of a control stack, whose wave state of `size` bytes ends at address `end`.
pub fn walk(
    family: &'static Family,
    stack: &[u32],
    end: u64,
    size: u32,
) -> Result<Vec<Record>, Corrupt> {
    let mut records = Vec::with_capacity(stack.len());
    let mut allocation = None;
    let mut cursor = end;
    let mut next = PREAMBLE_WORDS;
    while let Some(&word) = stack.get(next) {
        next += 1;
        if EVENT.is_set(word) {
            continue;
        }
        if STATE.is_set(word) {
            allocation = Allocation::decode(family, word);
            next += family.state_words() - 1;
            continue;
        }
        let placement = Placement::decode(family, word);
        let record = allocation
            .and_then(|allocation| Record::ending_at(family, cursor, allocation, placement))
            .ok_or(Corrupt::State(word))?;
        cursor = record.start;
        records.push(record);
    }
    if end - cursor != u64::from(size) {
        return Err(Corrupt::Size {
            described: end - cursor,
            saved: size,
        });
    }
    Ok(records)
}
