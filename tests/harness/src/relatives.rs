//! Targets that are newer than any runtime that `scripts/setup` can install.

/// Each such target, with a relative that the runtime knows and that one's graphics IP version.
const RELATIVES: [(&str, &str, &str); 3] = [
    ("gfx950", "gfx942", "9.4.2"),
    ("gfx1152", "gfx1151", "11.5.1"),
    ("gfx1153", "gfx1151", "11.5.1"),
];

/// The target that the runtime takes a chip for: itself, if it knows it.
pub fn known_relative(chip: &str) -> &str {
    let row = RELATIVES.iter().find(|row| row.0 == chip);
    row.map_or(chip, |row| row.1)
}

/// The `HSA_OVERRIDE_GFX_VERSION` that the runtime needs on a node that wavesim's `flags` make.
pub(crate) fn version_override(flags: &[String]) -> Option<&'static str> {
    let mut names = flags.iter().flat_map(|flag| flag.split([',', ':']));
    names.find_map(|name| Some(RELATIVES.iter().find(|row| row.0 == name)?.2))
}
