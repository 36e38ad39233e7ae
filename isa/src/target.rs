//! The instruction sets that the interpreter knows.

/// A group of targets that share one instruction set, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    /// Vega 10.
    Gfx900,
    /// Vega 20.
    Gfx906,
    /// CDNA 1.
    Gfx908,
    /// CDNA 2.
    Gfx90a,
    /// CDNA 3.
    Gfx942,
    /// CDNA 4.
    Gfx950,
    /// RDNA 1.
    Gfx101,
    /// RDNA 2.
    Gfx103,
    /// RDNA 3.
    Gfx11,
    /// RDNA 3.5.
    Gfx115,
    /// RDNA 4.
    Gfx12,
    /// gfx1250.
    Gfx125,
}

/// One GPU's instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// LLVM's name for the processor, such as `gfx90a`.
    pub name: &'static str,
    /// The instruction set it runs.
    pub family: Family,
}

const fn target(name: &'static str, family: Family) -> Target {
    Target { name, family }
}

impl Target {
    /// Every target that the interpreter runs.
    pub const ALL: &[Target] = &[
        target("gfx900", Family::Gfx900),
        target("gfx906", Family::Gfx906),
        target("gfx908", Family::Gfx908),
        target("gfx90a", Family::Gfx90a),
        target("gfx942", Family::Gfx942),
        target("gfx950", Family::Gfx950),
        target("gfx1010", Family::Gfx101),
        target("gfx1011", Family::Gfx101),
        target("gfx1012", Family::Gfx101),
        target("gfx1030", Family::Gfx103),
        target("gfx1031", Family::Gfx103),
        target("gfx1032", Family::Gfx103),
        target("gfx1100", Family::Gfx11),
        target("gfx1101", Family::Gfx11),
        target("gfx1102", Family::Gfx11),
        target("gfx1103", Family::Gfx11),
        target("gfx1150", Family::Gfx115),
        target("gfx1151", Family::Gfx115),
        target("gfx1152", Family::Gfx115),
        target("gfx1153", Family::Gfx115),
        target("gfx1200", Family::Gfx12),
        target("gfx1201", Family::Gfx12),
        target("gfx1250", Family::Gfx125),
    ];

    /// Finds a target by LLVM's name for it.
    pub fn named(name: &str) -> Option<Target> {
        Self::ALL.iter().copied().find(|target| target.name == name)
    }
}

impl Family {
    /// The major version of the graphics IP: 9, 10, 11 or 12.
    pub const fn generation(self) -> u32 {
        match self {
            Self::Gfx101 | Self::Gfx103 => 10,
            Self::Gfx11 | Self::Gfx115 => 11,
            Self::Gfx12 | Self::Gfx125 => 12,
            _ => 9,
        }
    }

    /// Whether the launch sets FLAT_SCRATCH, instead of the kernel's prologue.
    pub const fn has_architected_scratch(self) -> bool {
        matches!(self, Self::Gfx942 | Self::Gfx950) || self.generation() >= 11
    }

    /// Whether the launch packs the work-item's x, y and z into v0, 10 bits each.
    pub const fn packs_workitem_ids(self) -> bool {
        matches!(self, Self::Gfx90a | Self::Gfx942 | Self::Gfx950) || self.generation() >= 11
    }
}
