//! What only some of the drivers in the field do. By default wavesim plays the least kind one.

use clap::ValueEnum;

/// A kindness that `--driver-with` turns on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Feature {
    /// The render node tells the page of the last fault, as from Linux 6.7
    LastFault,
}
