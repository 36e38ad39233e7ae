//! Checking a job's launches: what is asked for, what the checkers are told of the job's memory,
//! and the account of what they have found. The checkers themselves are in `wavestub-check`.

mod ledger;
mod map;
mod pace;
mod running;
mod suppressions;
mod unwritten;
mod words;

use std::cell::RefCell;
use std::rc::Rc;

pub use ledger::{Coverage, Entry, Ledger, line_name};
pub use map::Allocations;
pub use pace::{Pace, Pause};
pub use running::{Running, Subject};
pub use suppressions::Suppressions;
pub use wavestub_check::{Finding, Kind, Place, Space, Tools, Touch};
pub use words::{describe, tool_name};

use crate::symbols::KernelPattern;

/// The wave instructions that are spent on a kernel's first launch, unless the user says otherwise.
pub const DEFAULT_BUDGET: u64 = 2_000_000;

/// The flags of `wavestub check` describe each field.
pub struct Settings {
    pub tools: Tools,
    pub leak_check: bool,
    pub warnings: bool,
    /// With none, all of the program's own.
    pub kernels: Vec<KernelPattern>,
    pub launch_skip: u64,
    pub launch_count: Option<u64>,
    /// Nothing, to check all.
    pub budget: Option<u64>,
    /// Nothing, for one on each core.
    pub threads: Option<usize>,
    pub suppressions: Suppressions,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tools: Tools::all() - Tools::NANCHECK,
            leak_check: false,
            warnings: false,
            kernels: Vec::new(),
            launch_skip: 0,
            launch_count: None,
            budget: Some(DEFAULT_BUDGET),
            threads: None,
            suppressions: Suppressions::default(),
        }
    }
}

/// What all of a job's processes share.
#[derive(Clone, Default)]
pub struct Checker {
    pub settings: Rc<Settings>,
    pub ledger: Rc<RefCell<Ledger>>,
}
