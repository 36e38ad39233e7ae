//! The report of one finding of a check.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::backtrace::{Backtrace, Clipped};
use super::text::{Heading, Plain, counted, triple};
use super::{LaunchText, OwnerText, Style, VERSION, gather, json_line};
use crate::check::{self, Kind, Space, Touch};
use crate::debuggee::Process;
use crate::gpu::{Lane, Wave};
use crate::inspect::{
    Address, AllocationInfo, Bytes, Call, Frame, Inspector, Instruction, LaunchInfo, Owner,
    Standing,
};

#[derive(Debug, Serialize)]
pub struct FindingReport {
    version: u32,
    pid: i32,
    program: String,
    #[serde(flatten)]
    standing: Standing,
    pub(super) finding: Details,
    instruction: Option<Instruction>,
    /// Whose memory it has touched, if that is global.
    memory: Option<Owner>,
    launch: Option<LaunchInfo>,
}

#[derive(Debug, Serialize)]
pub(super) struct Details {
    /// Its place among the summary's findings, from 1.
    pub number: usize,
    pub tool: String,
    pub kind: &'static str,
    pub is_warning: bool,
    pub summary: String,
    /// How often it has happened in this launch.
    count: u64,
    access: Option<Access>,
    pub place: Spot,
    pub other: Option<Other>,
}

#[derive(Debug, Serialize)]
struct Access {
    kind: &'static str,
    space: &'static str,
    address: Address,
    size: u32,
}

/// A work-item, or a whole wave, at an instruction. A leak has only its allocation's frames.
#[derive(Debug, Default, Serialize)]
pub(super) struct Spot {
    workgroup: Option<[u32; 3]>,
    /// Which of its workgroup's waves it is.
    position: Option<u32>,
    lane: Option<u8>,
    work_item: Option<[u32; 3]>,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether those are all. Otherwise they are the innermost, with no variables.
    is_whole: bool,
    /// Why the workgroup cannot be replayed up to there.
    #[serde(skip_serializing_if = "Option::is_none")]
    why_not_whole: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct Other {
    /// What happens there.
    pub role: String,
    #[serde(flatten)]
    pub place: Spot,
}

impl Spot {
    fn of(process: &mut Process, held: &Wave, place: check::Place, with_locals: bool) -> Self {
        let lane = place.lane.map(Lane);
        let all = process.visit(place, |process, id| {
            let frames =
                |calls: &[Call]| Vec::from_iter(calls.iter().flat_map(|it| it.frames(with_locals)));
            let lane = lane.or(process.wave(id).ok().map(Wave::focus))?;
            Inspector::new(process).with_calls(id, lane, frames).ok()
        });
        let (why_not_whole, all) = (all.as_ref().err().cloned(), all.ok().flatten());
        let item = |lane: Lane| {
            Some(held.dispatch()?.work_item(
                place.workgroup,
                place.wave * held.lanes() + u32::from(lane.0),
            ))
        };
        Self {
            workgroup: Some(place.workgroup),
            position: Some(place.wave),
            lane: place.lane,
            work_item: lane.and_then(item),
            is_whole: all.is_some(),
            why_not_whole,
            frames: all.unwrap_or_else(|| {
                place
                    .sites()
                    .flat_map(|site| Call::at(process.catalog(), site).frames(false))
                    .collect()
            }),
        }
    }
}

impl Access {
    fn of(touch: Touch) -> Self {
        Self {
            kind: match touch.access {
                wavestub_isa::Access::Read | wavestub_isa::Access::Execute => "read",
                wavestub_isa::Access::Write => "write",
                wavestub_isa::Access::Atomic => "atomic",
            },
            space: match touch.space {
                Space::Global => "global",
                Space::Lds => "lds",
                Space::Private => "private",
            },
            address: Address(touch.address),
            size: touch.bytes,
        }
    }
}

impl FindingReport {
    fn new(
        process: &Process,
        standing: Standing,
        kind: Kind,
        number: usize,
        summary: String,
    ) -> Self {
        let (name, tool) = kind.name_and_tool();
        Self {
            version: VERSION,
            pid: process.pid().0,
            program: gather::thread_name(process, process.pid().leader()),
            standing,
            finding: Details {
                number,
                tool: check::tool_name(tool),
                kind: name,
                is_warning: kind.is_warning(),
                summary,
                count: 1,
                access: None,
                place: Spot::default(),
                other: None,
            },
            instruction: None,
            memory: None,
            launch: None,
        }
    }

    /// Of the finding that a process is stopped at, which is to have this number.
    pub fn of(process: &mut Process, number: usize) -> Option<Self> {
        let found = process.finding()?.clone();
        let (finding, held) = (found.finding, process.wave(found.wave).ok()?.clone());
        let place = Spot::of(process, &held, finding.place, true);
        let other = finding.other.map(|it| Spot::of(process, &held, it, false));
        let (summary, role) = check::describe(process.catalog(), held.dispatch()?.entry, &finding);
        let (inspector, touch) = (Inspector::new(process), finding.touch);
        let tracking = inspector.tracking();
        let launch = tracking.launch_of(&held);
        let mut report = Self::new(process, tracking.standing(), finding.kind, number, summary);
        let global =
            touch.filter(|it| it.space == Space::Global && finding.kind != Kind::VariableOverrun);
        report.memory = global.map(|it| tracking.owner(it.address, launch.as_ref()));
        report.instruction = gather::instruction_at(inspector, process, finding.place.pc);
        (report.launch, report.finding.place) = (launch, place);
        (report.finding.count, report.finding.access) = (finding.count, touch.map(Access::of));
        report.finding.other = other.map(|place| Other { role, place });
        Some(report)
    }

    /// Of some allocations from one stack that were never freed.
    pub fn of_leak(
        process: &Process,
        standing: Standing,
        number: usize,
        like: &[AllocationInfo],
    ) -> Self {
        let (bytes, made) = (
            like.iter()
                .fold(0, |sum: u64, it| sum.saturating_add(it.size)),
            &like[0].allocated,
        );
        let summary = format!(
            "{} in {} by {}, never freed",
            Bytes(bytes),
            counted(like.len(), "allocation"),
            made.call
        );
        let mut report = Self::new(process, standing, Kind::Leak, number, summary);
        report.finding.count = like.len() as u64;
        (report.finding.place.frames, report.finding.place.is_whole) = (made.frames.clone(), true);
        report
    }

    /// The report as one line of JSON, or as text; either ends with a newline.
    pub fn render(&self, style: Style) -> String {
        match style.json {
            true => json_line(self),
            false => Text(self, style.verbose).to_string(),
        }
    }
}

impl Spot {
    /// Writes who it is, on the line that has been begun, and then its frames.
    fn write(&self, f: &mut Formatter<'_>, verbose: bool, is_second: bool) -> fmt::Result {
        if let Some(workgroup) = self.workgroup {
            write!(f, "workgroup {}, ", triple(workgroup))?;
            match self.work_item {
                Some(work_item) => writeln!(f, "work-item {}", triple(work_item))?,
                None => writeln!(f, "wave {}", self.position.unwrap_or(0))?,
            }
        }
        let backtrace = Backtrace {
            frames: &self.frames,
            verbose,
            is_past: is_second,
        };
        backtrace.fmt(f)
    }
}

struct Text<'a>(&'a FindingReport, bool);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report, verbose) = *self;
        let finding = &report.finding;
        let title = if finding.is_warning {
            "Warning"
        } else {
            "Finding"
        };
        writeln!(
            f,
            "{title} {}, {}: {}",
            finding.number,
            finding.kind,
            Plain(&finding.summary)
        )?;
        write!(
            f,
            "  {}",
            Heading(report.pid, &report.program, &report.standing)
        )?;
        match report.launch.as_ref().and_then(|it| it.kernel.as_ref()) {
            Some(kernel) => write!(f, ", kernel {}, ", Clipped(kernel, verbose))?,
            None => writeln!(f)?,
        }
        finding.place.write(f, verbose, false)?;
        if let Some(instruction) = &report.instruction {
            let symbol = Clipped(instruction.symbol.as_deref().unwrap_or("??"), verbose);
            writeln!(
                f,
                "  instruction: {}, at {symbol}",
                Plain(&instruction.text)
            )?;
        }
        if let Some(other) = &finding.other {
            write!(f, "  {}: ", other.role)?;
            other.place.write(f, verbose, true)?;
        }
        if let Some(why) = &finding.place.why_not_whole {
            writeln!(
                f,
                "  variables and outer frames are not known, as {}",
                Plain(why)
            )?;
        }
        if let Some(owner) = &report.memory {
            write!(f, "Memory: {}", OwnerText(owner, verbose))?;
        }
        if let Some(launch) = &report.launch {
            write!(f, "Launch: {}", LaunchText(launch, verbose))?;
        }
        writeln!(f)
    }
}
