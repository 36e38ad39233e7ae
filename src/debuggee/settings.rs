//! What a client's protocol asks of run control. It ends with that client.

use std::collections::BTreeSet;

use crate::host::{Catches, Signal};

#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether the client stops and resumes threads one by one.
    pub non_stop: bool,
    /// Signals that reach the program without a stop.
    pub passed_signals: BTreeSet<Signal>,
    /// Signals that, once reported, do not reach the program at a detach.
    pub withheld_signals: BTreeSet<Signal>,
    pub catches: Catches,
    /// Whether the start and end of a host thread are stops.
    pub stop_at_thread_events: bool,
    /// Whether a change in the loaded code objects is a stop.
    pub stop_at_code_changes: bool,
    /// Whether the loading of GPU code is followed, which takes a breakpoint in the runtime.
    pub follows_code: bool,
    /// Whether the GPUs are debugged from the start. Otherwise that waits until the process has
    /// opened the driver, which keeps costly state for each process that is debugged.
    pub expects_gpu: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            non_stop: false,
            passed_signals: BTreeSet::new(),
            withheld_signals: [Signal::INT, Signal::TRAP].into(),
            catches: Catches::default(),
            stop_at_thread_events: false,
            stop_at_code_changes: false,
            follows_code: true,
            expects_gpu: true,
        }
    }
}
