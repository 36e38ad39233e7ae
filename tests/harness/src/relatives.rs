//! Targets that are newer than the runtime that the tests run on.

use crate::workspace::rocm;

/// A target that ROCm 6 does not know.
struct Newcomer {
    chip: &'static str,
    /// A target with the same trap handler, which ROCm 6 knows.
    relative: &'static str,
    /// The relative's graphics IP version.
    version: &'static str,
    is_known_to_rocm_7: bool,
}

const fn newcomer(chip: &'static str, relative: [&'static str; 2], in_rocm_7: bool) -> Newcomer {
    Newcomer {
        chip,
        relative: relative[0],
        version: relative[1],
        is_known_to_rocm_7: in_rocm_7,
    }
}

static NEWCOMERS: &[Newcomer] = &[
    newcomer("gfx950", ["gfx942", "9.4.2"], true),
    newcomer("gfx1152", ["gfx1151", "11.5.1"], true),
    newcomer("gfx1153", ["gfx1151", "11.5.1"], true),
];

/// The row of a chip that the tests' runtime does not know.
fn unknown(chip: &str) -> Option<&'static Newcomer> {
    let row = NEWCOMERS.iter().find(|row| row.chip == chip);
    row.filter(|row| !(row.is_known_to_rocm_7 && rocm() == "7"))
}

/// The target that the runtime takes a chip for: itself, if it knows it.
pub fn known_relative(chip: &str) -> &str {
    unknown(chip).map_or(chip, |row| row.relative)
}

/// The `HSA_OVERRIDE_GFX_VERSION` that the runtime needs on a node that wavesim's `flags` make.
pub(crate) fn version_override(flags: &[String]) -> Option<&'static str> {
    let mut names = flags.iter().flat_map(|flag| flag.split([',', ':']));
    names.find_map(|name| Some(unknown(name)?.version))
}
