//! One description for each family of targets.
//!
//! The figures come from ROCdbgapi's `architecture.cpp`, the ROCr trap handlers and the driver's
//! `cwsr_trap_handler_gfx12.asm`.

use std::fmt;

use crate::field::Field;
use crate::hw::{self, NamedField};
use crate::register::Register;
use crate::save_area::{Format, VectorFormat};

/// An instruction set generation. It decides the encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Generation {
    /// GCN 5 and CDNA.
    Gfx9,
    /// RDNA 1 and 2.
    Gfx10,
    /// RDNA 3 and 3.5.
    Gfx11,
    /// RDNA 4, and gfx1250.
    Gfx12,
}

/// Whether a stopped wave's pc is moved to an instruction at which it is safe to halt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parking {
    /// Waves halt where they are.
    Never,
    /// Waves are parked from this version of the runtime's debug ABI on.
    FromAbi(u32),
}

/// Where the trap temporaries keep a wave's place in its dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TtmpLayout {
    /// The packet index is in ttmp6.
    Classic,
    /// The packet index is in ttmp11, and ttmp4 to ttmp6 start dirty.
    Cdna3,
    /// The packet index is in ttmp8, the workgroup in ttmp9 and ttmp7, and ttmp4 to ttmp6 start dirty.
    Rdna4,
    /// As [`Self::Rdna4`], but ttmp6 holds the place in a cluster, so the trap id is in ttmp11.
    Clustered,
}

/// What a family's members share.
pub struct Family {
    /// A name for messages.
    pub name: &'static str,
    /// The instruction encodings.
    pub generation: Generation,
    /// How many scalar registers a program can name.
    pub sgprs: u8,
    /// Whether s32 and s33 hold lane offsets. Otherwise they are scaled by the lane count.
    pub flat_scratch: bool,
    /// Whether stopped waves are parked.
    pub parking: Parking,
    /// Where the dispatch information is.
    pub ttmps: TtmpLayout,
    /// The trap status bit of a completed step. Without one, a context save can fake a step.
    pub step_flag: Option<Field>,
    /// The trap status bits of a trap at a wave's start or end.
    pub wave_edge_flags: Option<Field>,
    /// Whether MODE has DX10_CLAMP and IEEE.
    pub(crate) clamp_mode: bool,
    /// Whether it has what gfx1250 adds to its generation.
    pub(crate) is_gfx12_5: bool,
    /// The field of the scratch ring word that gives one wave's size.
    pub(crate) scratch_size: Field,
    /// The unit of that field, in bytes.
    pub(crate) scratch_unit: u32,
    /// The fields of the control stack's words.
    pub(crate) save: Format,
    /// The fields that only this family's registers have.
    pub(crate) fields: &'static [(Register, &'static [NamedField])],
}

impl Family {
    /// Whether the family has the registers a0 to a255.
    pub fn has_acc_vgprs(&self) -> bool {
        matches!(
            self.save.vectors,
            VectorFormat::EqualAcc | VectorFormat::Unified
        )
    }

    /// Whether waves can have 32 lanes.
    pub fn has_wave32(&self) -> bool {
        self.generation >= Generation::Gfx10
    }

    /// Whether a wave can give its vector registers back before it ends.
    pub fn releases_vgprs(&self) -> bool {
        // On gfx1250 the driver sets SQ_DEBUG's DISABLE_VGPR_DEALLOC.
        self.generation >= Generation::Gfx11 && !self.is_gfx12_5
    }

    /// Whether waves can have 64 lanes.
    pub fn has_wave64(&self) -> bool {
        !self.is_gfx12_5
    }

    /// Whether it has v256 to v1023. An instruction names one of 256, and MODE says of which bank.
    pub fn has_vgpr_banks(&self) -> bool {
        self.is_gfx12_5
    }

    /// Whether workgroups can be launched in clusters, which have a barrier of their own.
    pub fn has_clusters(&self) -> bool {
        self.is_gfx12_5
    }

    /// Whether a generic pointer to private memory names its wave and lane, so that any can use it.
    pub fn has_global_scratch(&self) -> bool {
        self.is_gfx12_5
    }

    /// The bits of a pc, or of a buffer's base, that are significant.
    pub fn address_mask(&self) -> u64 {
        (1 << if self.is_gfx12_5 { 57 } else { 48 }) - 1
    }

    /// Whether a barrier is two instructions, a signal and a wait, with state in the save area.
    pub fn has_split_barriers(&self) -> bool {
        self.generation >= Generation::Gfx12
    }

    /// Whether the family has the clamp mode that hides arithmetic exceptions.
    pub fn has_clamp_mode(&self) -> bool {
        self.clamp_mode
    }

    /// Whether stopped waves are parked under this version of the runtime's debug ABI.
    pub fn parks(&self, abi: u32) -> bool {
        matches!(self.parking, Parking::FromAbi(first) if abi >= first)
    }

    /// Whether the family has this register. A given wave may have been allocated fewer.
    pub fn has(&self, register: Register) -> bool {
        let gfx12 = self.generation >= Generation::Gfx12;
        match register {
            Register::Scalar(index) => index < self.sgprs,
            Register::Ttmp(index) => index < 16,
            Register::Acc(_) => self.has_acc_vgprs(),
            Register::Trapsts => !gfx12,
            Register::StatePriv
            | Register::ExcpFlagPriv
            | Register::ExcpFlagUser
            | Register::TrapCtrl => gfx12,
            Register::XnackMask => self.generation <= Generation::Gfx10 || self.is_gfx12_5,
            Register::HighVector(index) => {
                self.has_vgpr_banks() && Register::vgpr(index.into()) == Some(register)
            }
            Register::Vector(_)
            | Register::Pc
            | Register::Exec
            | Register::Vcc
            | Register::M0
            | Register::Status
            | Register::Mode
            | Register::FlatScratch => true,
        }
    }

    /// The named fields of a status or control register, lowest first.
    pub fn fields(&self, register: Register) -> Vec<NamedField> {
        let mut fields: Vec<NamedField> = (hw::common_fields(self.generation).iter())
            .chain(self.fields)
            .filter(|(owner, _)| *owner == register)
            .flat_map(|(_, fields)| fields.iter().copied())
            .filter(|(name, _)| self.clamp_mode || !["DX10_CLAMP", "IEEE"].contains(name))
            .collect();
        fields.sort_by_key(|(_, field)| field.low);
        fields
    }
}

impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Family {}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

pub(crate) const GFX9: Family = Family {
    name: "gfx9",
    generation: Generation::Gfx9,
    sgprs: 102,
    flat_scratch: false,
    parking: Parking::FromAbi(0),
    ttmps: TtmpLayout::Classic,
    step_flag: None,
    wave_edge_flags: None,
    clamp_mode: true,
    is_gfx12_5: false,
    scratch_size: Field::bits(24, 12),
    scratch_unit: 1024,
    save: Format {
        vectors: VectorFormat::Plain,
        lds: Field::bits(17, 9),
        lds_unit: 512,
        whole_lds: None,
        engine: Field::bits(12, 11),
        scratch_slot: Field::bits(8, 0),
        scratch_enabled: Field::bit(15),
        first: Field::bit(17),
        last: Field::bit(16),
    },
    fields: hw::GFX9_FIELDS,
};

pub(crate) const GFX908: Family = Family {
    name: "gfx908",
    save: Format {
        vectors: VectorFormat::EqualAcc,
        engine: Field::bits(13, 11),
        ..GFX9.save
    },
    ..GFX9
};

pub(crate) const GFX90A: Family = Family {
    name: "gfx90a",
    save: Format {
        vectors: VectorFormat::Unified,
        lds: Field::bits(16, 9),
        engine: Field::bits(11, 9),
        ..GFX9.save
    },
    ..GFX9
};

pub(crate) const GFX942: Family = Family {
    name: "gfx942",
    flat_scratch: true,
    parking: Parking::Never,
    ttmps: TtmpLayout::Cdna3,
    step_flag: Some(hw::trapsts::CDNA3_TRAP_AFTER_INST),
    wave_edge_flags: Some(hw::trapsts::CDNA3_WAVE_EDGE),
    save: Format {
        engine: Field::bits(10, 9),
        ..GFX90A.save
    },
    fields: hw::CDNA3_FIELDS,
    ..GFX9
};

pub(crate) const GFX950: Family = Family {
    name: "gfx950",
    save: Format {
        lds_unit: 1280,
        ..GFX942.save
    },
    ..GFX942
};

pub(crate) const GFX10_1: Family = Family {
    name: "gfx10.1",
    generation: Generation::Gfx10,
    sgprs: 106,
    save: Format {
        vectors: VectorFormat::Shared,
        lds: Field::bits(17, 10),
        lds_unit: 512,
        whole_lds: None,
        engine: Field::bits(25, 24),
        scratch_slot: Field::bits(9, 0),
        scratch_enabled: Field::bit(11),
        first: Field::bit(12),
        last: Field::bit(29),
    },
    fields: hw::GFX10_FIELDS,
    ..GFX9
};

pub(crate) const GFX10_3: Family = Family {
    name: "gfx10.3",
    parking: Parking::Never,
    ..GFX10_1
};

pub(crate) const GFX11: Family = Family {
    name: "gfx11",
    generation: Generation::Gfx11,
    flat_scratch: true,
    parking: Parking::FromAbi(9),
    step_flag: Some(hw::trapsts::GFX11_TRAP_AFTER_INST),
    wave_edge_flags: Some(hw::trapsts::GFX11_WAVE_EDGE),
    scratch_size: Field::bits(26, 12),
    scratch_unit: 256,
    save: Format {
        engine: Field::bits(26, 24),
        ..GFX10_1.save
    },
    fields: hw::GFX11_FIELDS,
    ..GFX10_1
};

pub(crate) const GFX11_7: Family = Family {
    name: "gfx11.7",
    clamp_mode: false,
    ..GFX11
};

pub(crate) const GFX12: Family = Family {
    name: "gfx12",
    generation: Generation::Gfx12,
    parking: Parking::FromAbi(0),
    ttmps: TtmpLayout::Rdna4,
    step_flag: Some(hw::excp_flag_priv::TRAP_AFTER_INST),
    wave_edge_flags: Some(hw::excp_flag_priv::WAVE_EDGE),
    clamp_mode: false,
    scratch_size: Field::bits(29, 12),
    save: Format {
        whole_lds: Some(Field::bit(6)),
        ..GFX11.save
    },
    fields: &[],
    ..GFX11
};

pub(crate) const GFX12_5: Family = Family {
    name: "gfx12.5",
    parking: Parking::Never,
    ttmps: TtmpLayout::Clustered,
    is_gfx12_5: true,
    save: Format {
        vectors: VectorFormat::Banked,
        lds: Field::bits(18, 10),
        lds_unit: 1024,
        last: Field::bit(13),
        ..GFX11.save
    },
    fields: hw::GFX12_5_FIELDS,
    ..GFX12
};
