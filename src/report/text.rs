//! A report as text for people.

use std::fmt::{self, Display, Formatter};

use super::backtrace::{Backtrace, Clipped, Located, is_runtimes_thread};
use super::{Group, HostThread, LaunchText, Members, OwnerText, Report, State, Wave};
use crate::inspect::{Bytes, Standing, Wait};

/// The most members that are named in one list; JSON has them all.
const MOST_NAMED: usize = 8;
/// After a fault, the most groups of each kind that are shown, unless the text is verbose.
const MOST_FAULTED_GROUPS: usize = 2;
/// The most launches that are shown, likewise.
const MOST_LAUNCHES: usize = 4;

/// Text from the debuggee, whose control characters must not reach a terminal.
pub(super) struct Plain<T>(pub T);

impl<T: Display> Display for Plain<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0
            .to_string()
            .chars()
            .try_for_each(|c| match c.is_control() {
                true => c.escape_default().fmt(f),
                false => c.fmt(f),
            })
    }
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x},{y},{z})")
}

pub(super) fn list(items: &[String]) -> String {
    match items.split_at_checked(MOST_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// A process's id, its name and its place in a job.
pub(super) struct Heading<'a>(pub i32, pub &'a str, pub &'a Standing);

impl Display for Heading<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(pid, program, standing) = *self;
        write!(f, "Process {pid} ({})", Plain(program))?;
        match (standing.rank, &standing.host) {
            (Some(rank), Some(host)) => write!(f, " of rank {rank} on {}", Plain(host)),
            _ => Ok(()),
        }
    }
}

/// A report, and whether it is verbose.
pub(super) struct Text<'a>(pub &'a Report, pub bool);

impl Text<'_> {
    fn write_heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = self.0;
        Heading(report.pid, &report.program, &report.standing).fmt(f)?;
        if let Some(fault) = &report.fault {
            write!(f, " got {}: {}", fault.signal, Plain(&fault.cause))?;
        }
        if let Some(finding) = &report.stopped_at {
            write!(f, " is at a finding, {}", Plain(finding))?;
        }
        if let Some(hang) = &report.hang {
            let gpus = list(&Vec::from_iter(
                hang.gpus.iter().map(|gpu| format!("GPU {gpu}")),
            ));
            write!(
                f,
                " may hang: no work has completed for {} s on {gpus}",
                hang.seconds
            )?;
        }
        writeln!(f)
    }

    /// What a fault touched, and the launches.
    fn write_past(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report, verbose) = *self;
        if let Some(owner) = &report.memory {
            write!(f, "\nMemory: {}", OwnerText(owner, verbose))?;
        }
        let shown = if verbose { usize::MAX } else { MOST_LAUNCHES };
        for launch in report.launches.iter().take(shown) {
            write!(f, "\nLaunch: {}", LaunchText(launch, verbose))?;
        }
        Ok(())
    }

    /// Whether a group is counted, and not shown. `earlier` are the groups before it.
    fn folds(&self, group: &Group, earlier: &[Group]) -> bool {
        let is_gpus_fault = matches!(
            self.0.groups[0],
            Group {
                state: State::Faulted,
                members: Members::Waves(_),
                ..
            }
        );
        match &group.members {
            _ if self.1 => false,
            _ if group.state == State::Faulted => earlier.len() >= MOST_FAULTED_GROUPS,
            Members::Waves(_) => is_gpus_fault,
            Members::Threads(threads) if threads.iter().any(|it| it.stuck_in.is_some()) => false,
            // A launch's own stack says more than where its thread has got to since.
            Members::Threads(_) => {
                is_runtimes_thread(&group.frames)
                    || (is_gpus_fault && self.0.launches.iter().any(|it| it.frames.is_some()))
            }
        }
    }
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(report, verbose) = *self;
        self.write_heading(f)?;
        if let Some(first) = report.same_as.filter(|_| !verbose) {
            return writeln!(f, "  at the same place as process {first}");
        }
        if let Some(advice) = report
            .fault
            .as_ref()
            .and_then(|fault| fault.advice.as_ref())
        {
            writeln!(f, "Note: {advice}")?;
        }
        let (mut waves, mut threads, mut is_past_due) = (0, 0, true);
        for (index, group) in report.groups.iter().enumerate() {
            let is_bystander =
                group.state != State::Faulted && matches!(group.members, Members::Threads(_));
            if is_bystander && std::mem::take(&mut is_past_due) {
                self.write_past(f)?;
            }
            match (&group.members, self.folds(group, &report.groups[..index])) {
                (Members::Waves(all), true) => waves += all.len(),
                (Members::Threads(all), true) => threads += all.len(),
                (_, false) => write!(f, "\n{}", GroupText(group, verbose))?,
            }
            if let Some(instruction) = report.instruction.as_ref().filter(|_| index == 0) {
                let hedge = if report.fault.as_ref().is_some_and(|it| it.exact) {
                    ""
                } else {
                    "probable "
                };
                let symbol = Clipped(instruction.symbol.as_deref().unwrap_or("??"), verbose);
                writeln!(
                    f,
                    "  {hedge}instruction: {}, at {symbol}",
                    Plain(&instruction.text)
                )?;
            }
        }
        if is_past_due {
            self.write_past(f)?;
        }
        let launches =
            report
                .launches
                .len()
                .saturating_sub(if verbose { usize::MAX } else { MOST_LAUNCHES });
        let folded = [
            (waves, "wave"),
            (threads, "host thread"),
            (launches, "dispatch packet"),
        ]
        .into_iter();
        let folded = Vec::from_iter(
            folded
                .filter(|(count, _)| *count > 0)
                .map(|(count, noun)| counted(count, noun)),
        );
        if !(folded.is_empty() && report.missing.is_empty()) {
            writeln!(f)?;
        }
        if !folded.is_empty() {
            writeln!(f, "Not shown without --verbose: {}", folded.join(", "))?;
        }
        report
            .missing
            .iter()
            .try_for_each(|what| writeln!(f, "Missing: {}", Plain(what)))
    }
}

struct GroupText<'a>(&'a Group, bool);

impl Display for GroupText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(group, verbose) = *self;
        let state = match (&group.fault, group.state) {
            (Some(fault), _) => format!(" got {}", fault.signal),
            (None, State::AtBarrier) => " waiting at a barrier".into(),
            (None, State::Faulted | State::Running) => String::new(),
        };
        match &group.members {
            Members::Waves(waves) => {
                writeln!(
                    f,
                    "{}{state}{}",
                    counted(waves.len(), "wave"),
                    workgroups(waves)
                )?;
                if let (Some(fault), Some(first)) = (&group.fault, waves.first()) {
                    writeln!(f, "  {}: {}", WaveText(first, verbose), Plain(&fault.cause))?;
                }
            }
            Members::Threads(threads) => {
                let name = |thread: &HostThread| {
                    let stuck = thread
                        .stuck_in
                        .as_ref()
                        .map(|place| format!(", stuck in {place}"));
                    format!(
                        "{} ({}{})",
                        thread.tid,
                        Plain(&thread.name),
                        stuck.unwrap_or_default()
                    )
                };
                let names: Vec<_> = threads.iter().map(name).collect();
                writeln!(
                    f,
                    "{}{state}: {}",
                    counted(threads.len(), "host thread"),
                    list(&names)
                )?;
            }
        }
        // A crash inside the runtime is to be seen whole.
        let is_crash = group.fault.is_some() && matches!(group.members, Members::Threads(_));
        let verbose = verbose || (is_crash && is_runtimes_thread(&group.frames));
        Backtrace {
            frames: &group.frames,
            verbose,
            is_past: false,
        }
        .fmt(f)?;
        match (&group.waits_for, &group.members) {
            (Some(wait), Members::Waves(waves)) => write_wait(f, wait, &waves[0], verbose),
            _ => Ok(()),
        }
    }
}

fn write_wait(f: &mut Formatter<'_>, wait: &Wait, first: &Wave, verbose: bool) -> fmt::Result {
    match wait {
        Wait::Polls(polls) => polls.iter().try_for_each(|it| {
            writeln!(
                f,
                "  keeps reading {} at {}, and finds {}; that is {}",
                Bytes(it.size),
                it.address,
                it.value,
                Plain(&it.memory)
            )
        }),
        Wait::Barrier(absent) => {
            let workgroup = first
                .workgroup
                .map_or("the first one's workgroup".into(), |it| {
                    format!("workgroup {}", triple(it))
                });
            let mut like = absent.chunk_by(|a, b| a.place == b.place).take(MOST_NAMED);
            like.try_for_each(|waves| {
                let positions =
                    Vec::from_iter(waves.iter().filter_map(|it| Some(it.position?.to_string())));
                let who = match &positions[..] {
                    [] => counted(waves.len(), "wave"),
                    [one] => format!("wave {one}"),
                    _ => format!("waves {}", list(&positions)),
                };
                writeln!(
                    f,
                    "  missing from it: {who} of {workgroup}, in {}",
                    Located(&waves[0].place, verbose)
                )
            })
        }
    }
}

/// Names the waves' workgroups, if those are known.
fn workgroups(waves: &[Wave]) -> String {
    let mut groups: Vec<_> = waves.iter().filter_map(|wave| wave.workgroup).collect();
    groups.sort_by_key(|[x, y, z]| [*z, *y, *x]);
    groups.dedup();
    let names: Vec<_> = groups.into_iter().map(triple).collect();
    match names.len() {
        0 => String::new(),
        1 => format!(" in workgroup {}", list(&names)),
        _ => format!(" in workgroups {}", list(&names)),
    }
}

struct WaveText<'a>(&'a Wave, bool);

impl Display for WaveText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(wave, verbose) = *self;
        if let Some(kernel) = &wave.kernel {
            write!(f, "kernel {}, ", Clipped(kernel, verbose))?;
        }
        if let Some(workgroup) = wave.workgroup {
            write!(f, "workgroup {}, ", triple(workgroup))?;
        }
        if !wave.lane_is_cause {
            f.write_str("first active ")?;
        }
        match wave.work_item {
            Some(work_item) => write!(f, "work-item {}", triple(work_item)),
            None => write!(f, "lane {}", wave.lane),
        }
    }
}
