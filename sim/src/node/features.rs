//! What only some of the drivers in the field do. By default wavesim plays the least kind one.

use clap::ValueEnum;

/// A behaviour that `--driver-with` turns on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Feature {
    /// The render node tells the page of the last fault, as from Linux 6.7
    LastFault,
    /// A debugger that asks for a page fault's record gets it
    FaultData,
    /// The queues of gfx90a, gfx942 and gfx950 stay on the GPU after a page fault
    NoEviction,
    /// Every fifth suspension or resumption of a queue fails
    FailedPreemptions,
    /// The render node lists its buffers and their GPU addresses, as from Linux 6.18
    GemMappings,
    /// Each partition of a GPU has four watch slots of its own, as from Linux 6.12
    PartitionWatches,
}
