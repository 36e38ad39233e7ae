//! Reports on a stopped process: where its threads and waves are, and what went wrong.
//!
//! A [`Report`] is plain data. Its fields are its JSON, and `text` is its other form.

mod backtrace;
mod family;
mod finding;
mod gather;
mod merge;
mod outline;
mod past;
mod sarif;
mod summary;
mod text;
mod tree;

use serde::{Deserialize, Serialize};

pub use family::{Family, Rendered};
pub use finding::FindingReport;
pub use merge::Merger;
pub use outline::{Likeness, Outline};
pub use past::{LaunchText, OwnerText};
pub use sarif::sarif;
pub use summary::Summary;

use crate::inspect::{Fault, Frame, Instruction, LaunchInfo, Owner, Standing, Wait};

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
    #[serde(flatten)]
    standing: Standing,
    fault: Option<Fault>,
    /// What a check has found, in a core that was saved for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped_at: Option<String>,
    /// The GPUs that have had work and completed none.
    pub hang: Option<Hang>,
    /// An earlier process of the job with the same fault at the same place.
    pub same_as: Option<i32>,
    /// The instruction that faulted, and whose memory it touched.
    instruction: Option<Instruction>,
    memory: Option<Owner>,
    /// The dispatch that faulted, or else every one that has waves.
    launches: Vec<LaunchInfo>,
    /// What the report lacks, and why.
    missing: Vec<String>,
    /// Groups that faulted come first, then other waves, then host threads.
    groups: Vec<Group>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Hang {
    pub gpus: Vec<usize>,
    pub seconds: f64,
}

/// How a report is written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub json: bool,
    /// Whether text has every thread and frame.
    pub verbose: bool,
}

/// Waves, or host threads, that are in the same state with the same backtrace.
#[derive(Debug, Serialize)]
struct Group {
    state: State,
    /// The first member's.
    fault: Option<Fault>,
    /// The first member's.
    waits_for: Option<Wait>,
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
    pub fn render(&self, style: Style) -> String {
        match style.json {
            true => json_line(self),
            false => text::Text(self, style.verbose).to_string(),
        }
    }

    /// What tells its fault from another process's: the signal, the place, and the kind of memory.
    pub fn likeness_of_fault(&self) -> Likeness {
        let outline: Outline =
            serde_json::from_str(&json_line(self)).expect("a report has an outline");
        outline.likeness_of_fault(
            self.memory
                .as_ref()
                .map(|it| format!("{:?} {:?}", it.relation, it.argument)),
        )
    }
}

fn json_line(report: &impl Serialize) -> String {
    serde_json::to_string(report).expect("every key is a string") + "\n"
}
