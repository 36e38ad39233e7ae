//! Exceptions: what caused each, and which the runtime has yet to hear of.

mod bad_access;
mod evidence;
mod exception;
mod look_back;
mod pending;

use wavestub_kfd::DebugFlags;

pub use bad_access::Mappings;
pub use evidence::{Suspect, touches_if_lost};
pub use look_back::LookBack;
pub use pending::Faults;

use super::GpuState;

/// What the search for a stop's cause may look at. It changes nothing.
#[derive(Clone, Copy)]
pub struct Diagnosis<'a> {
    pub gpu: &'a GpuState,
    pub faults: &'a Faults,
    /// The driver's modes that are on.
    pub modes: DebugFlags,
}
