//! Reports on a stopped process: where its threads and waves are, and what went wrong.
//!
//! A [`Report`] is plain data. Its fields are its JSON, and `text` is its other form.

mod gather;
mod merge;
mod outline;
mod text;
mod tree;

use serde::{Deserialize, Serialize};

pub use merge::Merger;
pub use outline::Outline;

use crate::inspect::{Fault, Frame};

/// The version of the JSON, which changes only when a field changes its meaning or goes.
const VERSION: u32 = 1;

/// A process at one moment.
#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    pid: i32,
    /// The name of its first thread.
    program: String,
    /// Its place in a parallel job, if it is in one.
    rank: Option<u32>,
    step: Option<u32>,
    host: Option<String>,
    fault: Option<Fault>,
    /// Groups that faulted come first, then other waves, then host threads.
    groups: Vec<Group>,
}

/// Waves, or host threads, that are in the same state with the same backtrace.
#[derive(Debug, Serialize)]
struct Group {
    state: State,
    /// The first member's.
    fault: Option<Fault>,
    #[serde(flatten)]
    members: Members,
    /// The first member's, innermost first.
    frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Faulted,
    AtBarrier,
    Running,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum Members {
    Waves(Vec<Wave>),
    Threads(Vec<HostThread>),
}

#[derive(Debug, Serialize)]
struct Wave {
    id: u64,
    kernel: Option<String>,
    workgroup: Option<[u32; 3]>,
    /// Which of its workgroup's waves it is.
    position: Option<u32>,
    /// The lane that caused the fault, or else the first active one.
    lane: u8,
    /// Whether `lane` is known to be the cause.
    lane_is_cause: bool,
    /// That lane's place in the workgroup.
    work_item: Option<[u32; 3]>,
}

#[derive(Debug, Serialize)]
struct HostThread {
    tid: i32,
    name: String,
    /// Where it sleeps in the kernel, if it could not be stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    stuck_in: Option<String>,
}

impl Report {
    /// The report as one line of JSON, or as text; either ends with a newline.
    pub fn render(&self, json: bool) -> String {
        render(self, json)
    }
}

fn render(report: &(impl Serialize + std::fmt::Display), json: bool) -> String {
    match json {
        true => serde_json::to_string(report).expect("every key is a string") + "\n",
        false => report.to_string(),
    }
}
