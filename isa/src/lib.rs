//! The amdgcn interpreter, for the daemon's replay and for wavesim. It does no I/O and schedules nothing.
//!
//! The caller builds a [`Wave`], lends it its surroundings in a [`Context`] and
//! calls [`Wave::run`], which says in a [`Yield`] why it came back.

mod code;
mod context;
mod encoded;
pub mod footprint;
pub mod hwreg;
mod instruction;
mod launch;
mod memory;
mod number;
mod opcodes;
mod operand;
mod run;
mod scalar;
mod target;
mod trap;
mod vector;
mod wave;

pub use code::CodeCache;
pub use context::{
    Access, Apertures, Context, Fault, FaultCause, Memory, UnknownInstruction, Watch, WatchMode,
    Yield,
};
pub use instruction::Identity;
pub use launch::{Descriptor, Launch, LaunchInputs, Seat};
pub use number::lanes_of;
pub use operand::mask_where;
pub use target::{Family, Target};
pub use trap::{Trap, TrapHandler};
pub use vector::LaneOperation;
pub use wave::{Liberties, Vector, Wave, WaveSize};
