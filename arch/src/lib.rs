//! Facts about AMD GPU architectures, with no I/O.
//!
//! A [`Target`] is one row of a table and belongs to a [`Family`], which describes everything
//! that its members share. Code outside this crate asks a family about a property and never
//! matches on a target's name.

pub mod access;
pub mod effect;
mod family;
mod field;
pub mod hw;
pub mod instruction;
mod register;
pub mod save_area;
mod scratch;
mod space;
pub mod state;
mod target;
pub mod wait;
pub mod xml;

pub use family::{Family, Generation, Parking, TtmpLayout};
pub use field::Field;
pub use register::{MAX_LANES, Register, VECTOR_BYTES};
pub use scratch::{GlobalScratch, ScratchRing, private_lane_offset};
pub use space::AddressSpace;
pub use target::{GfxVersion, Target};
