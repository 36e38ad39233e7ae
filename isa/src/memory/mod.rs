//! Loads, stores and atomics, in every address space.

mod addressing;
mod atomic;
mod decode;
mod footprint;
mod port;
mod rows;
mod scalar;
mod transfer;
mod vector;

pub(crate) use decode::decode;
pub(crate) use port::{Port, check_aperture};
pub(crate) use scalar::ScalarAccess;
pub(crate) use vector::{Staging, VectorAccess};
