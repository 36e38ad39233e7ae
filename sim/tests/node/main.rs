//! wavesim as a node: how it runs a command, what the runtime finds, and what the driver answers.

mod command;
mod debug_requests;
mod hardware;
mod kfd;
mod memory;
mod runtime;

use wavestub_harness::{Sample, root};

/// `devices.hip`, built for `targets`.
fn devices<'a>(targets: impl IntoIterator<Item = &'a str>) -> std::path::PathBuf {
    Sample::new(root().join("sim/tests/node/devices.hip"))
        .targets(targets)
        .flags(["-O2"])
        .build()
}
