//! Running copies of waves in the interpreter: to rebuild their past, and to look ahead.
//!
//! Reads go to the job or the core, and writes to copies of its pages. Nothing here changes the job.

mod ahead;
mod call;
mod cause;
mod compare;
mod history;
mod machine;
mod memory;
mod polls;
mod prediction;
mod rebuild;
mod timeline;

pub use call::{CALL_REGISTERS, Call, call, free_stack};
pub use cause::{Cause, find_cause};
pub use history::{Arrival, Direction, History, Quest, Search, Stride};
pub use polls::polls;
pub use prediction::Prediction;
pub use rebuild::{Goal, Rebuild};

use crate::gpu;

/// Why a replay cannot be made, or cannot be trusted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Gpu(#[from] gpu::Error),
    #[error("the interpreter lacks an instruction: {0}")]
    Instruction(#[from] wavestub_isa::UnknownInstruction),
    #[error("the workgroup touches more than {} MiB of memory", memory::MOST_PAGES >> 8)]
    TooLarge,
    #[error("the core does not hold the memory at {0:#x}")]
    LeftOut(u64),
    #[error("the replay did not reach the wave's place within {0}")]
    TooLong(String),
    #[error(
        "the kernel has overwritten its own input, at {0:#x}: run again with `monitor set record on` or --record"
    )]
    Overwritten(u64),
    #[error(
        "the kernel has used the result of an atomic, which depends on other workgroups or on the host"
    )]
    Atomic,
    #[error(
        "the kernel has read a clock or its place on the chip, or has met other workgroups at a barrier"
    )]
    Hardware,
    #[error("the way there hangs on other workgroups or on the host")]
    NotAlone,
    /// Where they part, and the likely reason.
    #[error("the replay does not agree with the GPU: {0}; {1}")]
    Disagrees(String, &'static str),
    #[error("the replay agrees with the GPU, but does not show the exception")]
    NoCause,
    #[error("the call faulted, with a bad {0} at {1:#x}")]
    CallFaults(&'static str, u64),
    #[error("the call did not end within {0} instructions")]
    CallGoesOn(u64),
    #[error("the call ended its wave, as an abort does")]
    CallEnds,
}
