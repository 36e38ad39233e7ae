//! Targets that are newer than the runtime or the compiler that the tests run on.

use std::process::Command;

use crate::workspace::{rocm, root};

/// A target that ROCm 6 does not know.
struct Newcomer {
    chip: &'static str,
    /// The nearest target that ROCm 6 knows.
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
    newcomer("gfx1170", ["gfx1151", "11.5.1"], false),
    newcomer("gfx1171", ["gfx1151", "11.5.1"], false),
    newcomer("gfx1172", ["gfx1151", "11.5.1"], false),
    newcomer("gfx1250", ["gfx1201", "12.0.1"], false),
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

/// Whether HIP programs run on a chip. gfx1250 can use neither its relative's code nor its trap
/// handler, so only the launcher in `tests/targets` runs there.
pub fn runs_hip(chip: &str) -> bool {
    chip != "gfx1250"
}

/// Whether a target is too new for LLVM 22.
pub fn needs_llvm_23(target: &str) -> bool {
    ["gfx117", "gfx11-7", "gfx12-5"]
        .iter()
        .any(|start| target.starts_with(start))
}

/// Whether tests may compile for a target. LLVM 23 comes from a suite that moves, as ROCm 7 does,
/// so it is used only with that.
pub fn has_compiler(target: &str) -> bool {
    !needs_llvm_23(target) || rocm() == "7"
}

/// A tool such as `llvm-mc`, from an LLVM that knows `target`.
pub fn llvm_tool(tool: &str, target: &str) -> Command {
    if !needs_llvm_23(target) {
        return Command::new(format!("{tool}-22"));
    }
    let mut command = Command::new(root().join("scripts/llvm-23"));
    command.arg(tool);
    command
}
