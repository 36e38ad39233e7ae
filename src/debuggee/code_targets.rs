//! The targets whose code the runtime will choose from a bundle.
//!
//! They are the GPUs' own, unless the user has told the runtime to take a GPU for a relative, as
//! many with a Radeon card do.

use wavestub_arch::{GfxVersion, Target};

use super::Process;
use crate::linux::Environment;

/// With `_N` added, it holds for node N alone.
const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

impl Process {
    pub fn code_targets(&self) -> Vec<&'static Target> {
        let environment = Environment::of(self.pid().0);
        let overrides = (environment.iter())
            .filter_map(|(name, value)| Some((name.strip_prefix(OVERRIDE)?, value)))
            .filter_map(|(node, version)| Some((node.is_empty(), target(version)?)));
        let (for_all, mut targets): (Vec<bool>, Vec<_>) = overrides.unzip();
        if !for_all.contains(&true) {
            targets.extend(self.targets());
        }
        targets
    }
}

/// The chip with a version such as `10.3.0`.
fn target(version: &str) -> Option<&'static Target> {
    let numbers = version.split('.').map(|it| it.parse::<u8>().ok());
    let numbers: Vec<_> = numbers.collect::<Option<_>>()?;
    let [major, minor, stepping] = <[u8; 3]>::try_from(numbers).ok()?.map(u32::from);
    Target::from_version(GfxVersion(major * 10000 + minor * 100 + stepping))
}
