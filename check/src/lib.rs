//! Runs a launch in the interpreter, on a private copy of the job's memory, and observes it for
//! the bugs that raise no fault. It does no I/O: a [`Source`] gives it the job's memory.

mod access;
mod barriers;
mod extents;
mod finding;
mod launch;
mod memory;
mod observer;
mod polls;
mod races;
mod sample;
mod shadow;
mod taint;
mod waits;
mod workgroup;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64};

use wavestub_isa::{Apertures, Launch};

pub use finding::{Finding, Kind, Place, Space, Touch};
pub use launch::check;

/// The unit in which memory is copied.
pub const PAGE_BYTES: u64 = 4096;

bitflags::bitflags! {
    /// The checkers that run.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Tools: u8 {
        const MEMCHECK = 1;
        const RACECHECK = 2;
        const INITCHECK = 4;
        const SYNCCHECK = 8;
        const WAITCHECK = 16;
        const NANCHECK = 32;
    }
}

/// A launch, and how to check it.
pub struct Task {
    pub launch: Launch,
    pub apertures: Apertures,
    pub generation: u32,
    pub has_split_barriers: bool,
    /// The kernel's first instruction.
    pub entry: u64,
    /// These two are in work-items.
    pub grid: [u32; 3],
    pub workgroup_size: [u32; 3],
    /// The bytes of LDS and of each lane's private memory that the launch has asked for.
    pub lds_bytes: u32,
    pub private_bytes: u32,
    /// The places of the variables in LDS that are known, in order.
    pub lds_variables: Vec<Range<u64>>,
    /// Where each wave is told that its scratch memory is.
    pub scratch: Option<u64>,
    /// The word that fills registers, LDS and private memory at the start.
    pub poison: u32,
    pub tools: Tools,
    /// About how many wave instructions to spend on a sample. With none, all workgroups are run.
    pub budget: Option<Budget>,
    pub seed: u64,
    pub threads: usize,
}

/// In wave instructions.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub launch: u64,
    /// A workgroup is cut short after so many.
    pub workgroup: u64,
}

/// What a range of global memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// One of the program's allocations, or other memory that it may use.
    Program,
    /// The runtime's own, which is not checked.
    Runtime,
    /// A variable in a code object.
    Variable,
    /// What lies between those, which may be constants with no name.
    Constants,
    /// Any access is this finding.
    Forbidden(Kind),
}

#[derive(Clone, Debug)]
pub struct Region {
    pub range: Range<u64>,
    pub purpose: Purpose,
}

/// Whole pages of the job.
#[derive(Default)]
pub struct Contents {
    pub bytes: Vec<u8>,
    /// The addresses among them that nothing has written.
    pub unwritten: Vec<Range<u64>>,
}

/// The job, as it is at the launch's start.
pub trait Source: Sync {
    /// The region that holds an address.
    fn region(&self, address: u64) -> Region;
    /// At most so many pages from this one on, and none if a GPU cannot read it.
    fn read(&self, page: u64, most: usize) -> Contents;
}

/// What another thread can see of a check that is under way.
#[derive(Default)]
pub struct Progress {
    /// How many workgroups have been chosen, and how many of those have been run.
    pub chosen: AtomicU64,
    pub done: AtomicU64,
    /// Set this to end the check soon.
    pub is_cancelled: AtomicBool,
}

/// Why a workgroup was not run to its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hindrance {
    /// The interpreter lacks the instruction with this name.
    Instruction(String),
    /// It waits for something that the check does not run.
    Waits,
    GridBarrier,
    /// It has run more than so many instructions.
    TooLong(u64),
    /// The launch touches more than so many bytes.
    TooLarge(u64),
    /// The launch has more workgroups than this.
    TooMany(u64),
    /// It faults, aborts or deadlocks.
    Fails,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// In the order of their workgroups.
    pub findings: Vec<Finding>,
    /// How many workgroups have run to their end.
    pub workgroups: u64,
    pub instructions: u64,
    /// The first reason why one has not.
    pub hindrance: Option<Hindrance>,
    /// Whether the GPU will write just what the check has: all has run, and nothing hung on chance.
    pub is_exact: bool,
    /// What has been written of the memory that nothing had.
    pub written: Vec<Range<u64>>,
    /// The program's regions that have been touched.
    pub touched: Vec<Range<u64>>,
}
