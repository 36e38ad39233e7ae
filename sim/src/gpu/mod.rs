//! The hardware: page tables, packet processors, the dispatcher and context saving.
//!
//! It knows no process and no debugger. The driver sets its registers in a [`Vm`], and it tells
//! the driver what happened by [`Interrupt`]s.

mod aql;
mod cluster;
mod dispatch;
mod kernel;
mod packet;
mod runner;
mod save;
mod sdma;
mod seats;
mod signal;
mod space;
mod user_memory;
mod workgroup;

use std::sync::Arc;

use nix::time::ClockId;
use wavestub_isa::{CodeCache, Fault, TrapHandler, Watch};
use wavestub_kfd::{DebugFlags, Exceptions, LaunchMode, OverrideMode, TrapMask};

use crate::hazards::Hazards;
use crate::node::Gpu;
pub use aql::AqlQueue;
pub use sdma::SdmaQueue;
pub use space::{AddressSpace, Backing, HostRights, Region};
pub use user_memory::UserMemory;

/// The ticks in a second of the GPU's real-time counter.
pub const CLOCK_HZ: u64 = 100_000_000;

/// The host's clock `id`, in nanoseconds.
pub fn nanoseconds(id: ClockId) -> u64 {
    id.now()
        .map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

/// The GPU's real-time counter.
pub fn clock() -> u64 {
    nanoseconds(ClockId::CLOCK_MONOTONIC) / (1_000_000_000 / CLOCK_HZ)
}

/// How soon a queue wants its next turn, least urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Only a call to the driver can give it work.
    Stopped,
    /// It waits for a store by the host.
    Polling,
    /// Its waves mostly sleep.
    Dozing,
    /// It has work.
    Busy,
}

/// What the hardware tells the driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// A slot of the signal page was written, probably that of this event.
    Event(u32),
    /// The queue with this doorbell raised exceptions.
    Queue {
        /// The queue's doorbell.
        doorbell: u32,
        /// What it raised.
        exceptions: Exceptions,
    },
    /// An access was refused.
    PageFault(Fault),
    /// The program needs something that wavesim does not model, named here.
    Unmodelled(String),
}

/// Why a packet processor gives up its queue.
#[derive(Debug)]
enum Failure {
    Fault(Fault),
    Packet(Exceptions),
    Unmodelled(String),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Failure {
    fn interrupt(self, doorbell: u32) -> Interrupt {
        match self {
            Self::Fault(fault) => Interrupt::PageFault(fault),
            Self::Packet(exceptions) => Interrupt::Queue {
                doorbell,
                exceptions,
            },
            Self::Unmodelled(what) => Interrupt::Unmodelled(what),
        }
    }
}

/// The registers by which the driver sets up debugging.
#[derive(Clone, Copy, Debug)]
pub struct DebugControls {
    /// How new waves start.
    pub launch_mode: LaunchMode,
    /// The traps that new waves start with.
    pub traps: TrapMask,
    /// How those combine with the kernel's own.
    pub override_mode: OverrideMode,
    /// The precision modes.
    pub flags: DebugFlags,
    /// The address watches.
    pub watches: [Option<Watch>; Gpu::WATCH_SLOTS],
}

impl Default for DebugControls {
    fn default() -> Self {
        Self {
            launch_mode: LaunchMode::Normal,
            traps: TrapMask::empty(),
            override_mode: OverrideMode::Or,
            flags: DebugFlags::empty(),
            watches: Default::default(),
        }
    }
}

/// What one GPU holds for one process.
pub struct Vm {
    /// The GPU.
    pub gpu: Arc<Gpu>,
    /// The page tables.
    pub space: AddressSpace,
    /// Where traps go.
    pub handler: TrapHandler,
    /// The debug registers.
    pub controls: DebugControls,
    /// Whether new waves are asked to get their place in the dispatch, in their ttmps.
    pub dispatch_info: bool,
    /// The instruction cache of each thread that runs waves.
    code: Vec<CodeCache>,
}

impl Vm {
    /// An empty address space on `gpu`, whose waves at most `threads` threads run.
    pub fn new(gpu: Arc<Gpu>, space: AddressSpace, threads: usize) -> Self {
        Self {
            gpu,
            space,
            handler: TrapHandler::default(),
            controls: DebugControls::default(),
            dispatch_info: false,
            code: (0..threads).map(|_| CodeCache::default()).collect(),
        }
    }

    /// Unmaps the region at `start`, and forgets the code that was fetched from it.
    pub fn unmap(&mut self, start: u64) {
        if self.space.unmap(start) {
            self.flush_code();
        }
    }

    /// Flushes the instruction caches. Until then, waves run the code that they first fetched.
    pub fn flush_code(&mut self) {
        self.code.iter_mut().for_each(CodeCache::invalidate);
        self.space.thaw_code();
    }
}

/// What a queue uses and produces in one turn.
pub struct Turn<'a> {
    /// Its address space.
    pub vm: &'a mut Vm,
    /// The seeded choices.
    pub hazards: &'a mut Hazards,
    /// What the driver must hear of.
    pub interrupts: &'a mut Vec<Interrupt>,
    /// A running count of wave instructions.
    pub executed: &'a mut u64,
}
