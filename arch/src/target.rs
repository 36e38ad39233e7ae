//! The table of targets. A new target of a known family takes one row.

use std::fmt;

use crate::family::{
    Family, GFX9, GFX10_1, GFX10_3, GFX11, GFX11_7, GFX12, GFX12_5, GFX90A, GFX908, GFX942, GFX950,
};
use crate::field::Field;

/// `EF_AMDGPU_MACH` in an ELF header's flags.
const ELF_MACH: Field = Field::bits(7, 0);

/// KFD's `gfx_target_version`: major × 10000 + minor × 100 + stepping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GfxVersion(pub u32);

impl fmt::Display for GfxVersion {
    /// Writes the name that LLVM would give it, known to us or not.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor, stepping) = (self.0 / 10000, self.0 / 100 % 100, self.0 % 100);
        write!(f, "gfx{major}{minor:x}{stepping:x}")
    }
}

/// A chip, or a generic target whose code runs on several chips.
#[derive(Debug)]
pub struct Target {
    /// LLVM's name.
    pub name: &'static str,
    /// The `EF_AMDGPU_MACH` value of its code objects.
    pub elf_mach: u8,
    /// The version that KFD reports. A generic target has none.
    pub version: Option<GfxVersion>,
    /// What it shares with its relatives.
    pub family: &'static Family,
    /// The generic target whose code it also runs.
    pub generic: Option<&'static str>,
    /// Whether the driver debugs it only while no queue is cooperative or has a CU mask.
    pub plain_queues_only: bool,
}

const fn chip(
    name: &'static str,
    elf_mach: u8,
    version: u32,
    family: &'static Family,
    generic: Option<&'static str>,
) -> Target {
    Target {
        name,
        elf_mach,
        version: Some(GfxVersion(version)),
        family,
        generic,
        plain_queues_only: false,
    }
}

const fn generic(name: &'static str, elf_mach: u8, family: &'static Family) -> Target {
    Target {
        name,
        elf_mach,
        version: None,
        family,
        generic: None,
        plain_queues_only: false,
    }
}

static TARGETS: &[Target] = &[
    chip("gfx900", 0x2c, 90000, &GFX9, Some("gfx9-generic")),
    chip("gfx906", 0x2f, 90006, &GFX9, Some("gfx9-generic")),
    chip("gfx908", 0x30, 90008, &GFX908, None),
    chip("gfx90a", 0x3f, 90010, &GFX90A, None),
    chip("gfx942", 0x4c, 90402, &GFX942, Some("gfx9-4-generic")),
    chip("gfx950", 0x4f, 90500, &GFX950, Some("gfx9-4-generic")),
    chip("gfx1010", 0x33, 100100, &GFX10_1, Some("gfx10-1-generic")),
    chip("gfx1011", 0x34, 100101, &GFX10_1, Some("gfx10-1-generic")),
    chip("gfx1012", 0x35, 100102, &GFX10_1, Some("gfx10-1-generic")),
    chip("gfx1030", 0x36, 100300, &GFX10_3, Some("gfx10-3-generic")),
    chip("gfx1031", 0x37, 100301, &GFX10_3, Some("gfx10-3-generic")),
    chip("gfx1032", 0x38, 100302, &GFX10_3, Some("gfx10-3-generic")),
    chip("gfx1100", 0x41, 110000, &GFX11, Some("gfx11-generic")).with_plain_queues(),
    chip("gfx1101", 0x46, 110001, &GFX11, Some("gfx11-generic")).with_plain_queues(),
    chip("gfx1102", 0x47, 110002, &GFX11, Some("gfx11-generic")).with_plain_queues(),
    chip("gfx1103", 0x44, 110003, &GFX11, Some("gfx11-generic")).with_plain_queues(),
    chip("gfx1150", 0x43, 110500, &GFX11, Some("gfx11-generic")),
    chip("gfx1151", 0x4a, 110501, &GFX11, Some("gfx11-generic")),
    chip("gfx1152", 0x55, 110502, &GFX11, Some("gfx11-generic")),
    chip("gfx1153", 0x58, 110503, &GFX11, Some("gfx11-generic")),
    chip("gfx1170", 0x5d, 110700, &GFX11_7, Some("gfx11-7-generic")),
    chip("gfx1171", 0x5e, 110701, &GFX11_7, Some("gfx11-7-generic")),
    chip("gfx1172", 0x5c, 110702, &GFX11_7, Some("gfx11-7-generic")),
    chip("gfx1200", 0x48, 120000, &GFX12, Some("gfx12-generic")),
    chip("gfx1201", 0x4e, 120001, &GFX12, Some("gfx12-generic")),
    chip("gfx1250", 0x49, 120500, &GFX12_5, Some("gfx12-5-generic")),
    generic("gfx9-generic", 0x51, &GFX9),
    generic("gfx9-4-generic", 0x5f, &GFX942),
    generic("gfx10-1-generic", 0x52, &GFX10_1),
    generic("gfx10-3-generic", 0x53, &GFX10_3),
    generic("gfx11-generic", 0x54, &GFX11),
    generic("gfx11-7-generic", 0x62, &GFX11_7),
    generic("gfx12-generic", 0x59, &GFX12),
    generic("gfx12-5-generic", 0x5b, &GFX12_5),
];

impl Target {
    const fn with_plain_queues(self) -> Self {
        Self {
            plain_queues_only: true,
            ..self
        }
    }

    /// Every row, generic targets included.
    pub fn all() -> impl Iterator<Item = &'static Target> {
        TARGETS.iter()
    }

    /// Every chip that can be debugged.
    pub fn chips() -> impl Iterator<Item = &'static Target> {
        Self::all().filter(|target| target.version.is_some())
    }

    /// Looks up a name such as `gfx90a`.
    pub fn from_name(name: &str) -> Option<&'static Target> {
        Self::all().find(|target| target.name == name)
    }

    /// The target that a code object with these `e_flags` was built for.
    pub fn from_elf_flags(flags: u32) -> Option<&'static Target> {
        Self::all().find(|target| u32::from(target.elf_mach) == ELF_MACH.get(flags))
    }

    /// The chip that KFD reports with this version.
    pub fn from_version(version: GfxVersion) -> Option<&'static Target> {
        Self::all().find(|target| target.version == Some(version))
    }

    /// Whether this chip runs code built for `code`.
    pub fn runs(&self, code: &Target) -> bool {
        self == code || self.generic == Some(code.name)
    }
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.elf_mach == other.elf_mach
    }
}

impl Eq for Target {}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_chip_is_found_by_its_version_and_runs_its_generic_target() {
        for chip in Target::chips() {
            let version = chip.version.unwrap();
            assert_eq!(version.to_string(), chip.name);
            assert_eq!(Target::from_version(version).unwrap().name, chip.name);
            if let Some(name) = chip.generic {
                let generic = Target::from_name(name).unwrap();
                assert!(chip.runs(generic));
                assert_eq!(chip.family.generation, generic.family.generation);
            }
        }
    }
}
