//! The simulated machine: its GPUs, its driver's version, and the files that describe them.

mod chips;
mod directory;
mod features;
mod gpu;
mod package;
mod topology;

use std::str::FromStr;
use std::sync::Arc;

use wavestub_kfd::GpuId;

pub use directory::{DeviceFile, DeviceFiles, Directory};
pub use features::Feature;
pub use gpu::Gpu;

/// The version that `GET_VERSION` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DriverVersion {
    /// Changes when compatibility breaks.
    pub major: u32,
    /// Grows with each addition.
    pub minor: u32,
}

impl FromStr for DriverVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (major, minor) = text.split_once('.')?;
            Some(Self {
                major: major.parse().ok()?,
                minor: minor.parse().ok()?,
            })
        };
        parse().ok_or("a version is two numbers, such as 1.13")
    }
}

/// The machine that the command sees.
#[derive(Debug)]
pub struct Node {
    /// Its GPUs, in the order of the topology.
    pub gpus: Vec<Arc<Gpu>>,
    /// Its driver's version.
    pub driver: DriverVersion,
    /// What its driver does that not all do.
    features: Vec<Feature>,
    /// Whether the user may open `/dev/kfd`.
    pub permitted: bool,
}

impl Node {
    /// The most GPUs that a node has. Each partition is one.
    pub const MAX_GPUS: usize = 64;

    /// Seats `gpus` in a machine.
    pub fn new(
        gpus: Vec<Gpu>,
        driver: DriverVersion,
        features: Vec<Feature>,
        permitted: bool,
    ) -> Self {
        let partitions = (0..)
            .zip(gpus)
            .flat_map(|(index, gpu)| gpu.into_partitions(index));
        let seated = (0..)
            .zip(partitions)
            .map(|(index, gpu)| Arc::new(Gpu { index, ..gpu }));
        Self {
            gpus: seated.collect(),
            driver,
            features,
            permitted,
        }
    }

    /// Whether its driver has a feature.
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// The position of the GPU with this id.
    pub fn position(&self, id: GpuId) -> Option<usize> {
        self.gpus.iter().position(|gpu| gpu.id() == id)
    }
}
