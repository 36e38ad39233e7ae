//! A process's GPUs: agents, queues, waves and code objects, live through KFD or from a core file.
//!
//! A wave can be looked at only while its queue is suspended. Each suspension brings the queue's
//! waves up to date, and each resumption turns what the client wants of them into hardware state.
//! In between, a wave's state is the program's own: parking, displaced steps and halt bits exist
//! only on the way to and from the hardware.
//!
//! Each of these folders may use only those before it: `device`, `state`, `fault`, `watch`, `core`
//! and `control`. KFD takes debug requests only from the thread that traces the process.

mod control;
mod core;
mod device;
mod error;
mod events;
mod fault;
mod state;
mod stop;
#[cfg(test)]
mod tests;
mod watch;

pub use self::core::{CoreFile, CoreScope, Note, write_core};
pub use control::{Action, Gpu, Others};
pub use device::topology::{node_targets, render_nodes};
pub use device::{Agent, abilities};
pub use error::{Error, Result};
pub use fault::Mappings;
pub use state::{
    CodeObject, Dispatch, GpuState, Lane, Mask, POISON, Page, Pages, Past, PastGlobal, PastWave,
    Recording, Setting, Version, Wave, WaveId, WhyHidden, by_page, is_close,
};
pub use stop::{BadAccess, Event, Fault, Obstacle, Stop, StopReason};
pub use watch::{Watch, WatchKind, WatchScope};
