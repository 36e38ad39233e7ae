//! The driver and the GPUs themselves. Nothing here knows of waves.

pub mod abilities;
mod agent;
pub(super) mod buffer_object;
pub(super) mod driver;
pub(super) mod limits;
pub(super) mod render_node;
pub(super) mod topology;

use std::ops::RangeInclusive;

pub use agent::Agent;

/// The versions of the runtime's debug ABI that we know.
pub const KNOWN_ABIS: RangeInclusive<u32> = 8..=11;
/// The first ABI under which the runtime's own cores are reliable, and the one that is assumed
/// when the host's memory is not there to say.
pub const CORE_ABI: u32 = 10;
