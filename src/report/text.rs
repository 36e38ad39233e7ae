//! A report as text for people.

use std::fmt::{self, Display, Formatter};

use super::{Group, HostThread, Members, Report, State, Wave};
use crate::inspect::Frame;

/// The most members that are named in one list; JSON has them all.
const MOST_NAMED: usize = 8;
/// The most frames shown from each end of a backtrace; JSON has them all.
const FRAMES_AT_EACH_END: usize = 32;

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

fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x},{y},{z})")
}

fn list(items: &[String]) -> String {
    match items.split_at_checked(MOST_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Process {} ({})", self.pid, Plain(&self.program))?;
        if let (Some(rank), Some(host)) = (self.rank, &self.host) {
            write!(f, " of rank {rank} on {}", Plain(host))?;
        }
        if let Some(fault) = &self.fault {
            write!(f, " got {}: {}", fault.signal, fault.cause)?;
            if let Some(advice) = &fault.advice {
                write!(f, "\nNote: {advice}")?;
            }
        }
        writeln!(f)?;
        self.groups
            .iter()
            .try_for_each(|group| write!(f, "\n{group}"))
    }
}

impl Display for Group {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let state = match (&self.fault, self.state) {
            (Some(fault), _) => format!(" got {}", fault.signal),
            (None, State::AtBarrier) => " waiting at a barrier".into(),
            (None, State::Faulted | State::Running) => String::new(),
        };
        match &self.members {
            Members::Waves(waves) => {
                writeln!(
                    f,
                    "{}{state}{}",
                    counted(waves.len(), "wave"),
                    workgroups(waves)
                )?;
                if let (Some(fault), Some(first)) = (&self.fault, waves.first()) {
                    writeln!(f, "  {first}: {}", fault.cause)?;
                }
            }
            Members::Threads(threads) => {
                let name = |HostThread {
                                tid,
                                name,
                                stuck_in,
                            }: &_| {
                    let stuck = stuck_in.as_ref().map(|place| format!(", stuck in {place}"));
                    format!("{tid} ({}{})", Plain(name), stuck.unwrap_or_default())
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
        let hidden = FRAMES_AT_EACH_END..self.frames.len().saturating_sub(FRAMES_AT_EACH_END);
        for (depth, frame) in self.frames.iter().enumerate() {
            if !hidden.contains(&depth) {
                write!(f, "  #{depth:<2} {frame}")?;
            } else if depth == hidden.start {
                writeln!(f, "  ... {}", counted(hidden.len(), "more frame"))?;
            }
        }
        Ok(())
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

impl Display for Wave {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(kernel) = &self.kernel {
            write!(f, "kernel {}, ", Plain(kernel))?;
        }
        if let Some(workgroup) = self.workgroup {
            write!(f, "workgroup {}, ", triple(workgroup))?;
        }
        if !self.lane_is_cause {
            f.write_str("first active ")?;
        }
        match self.work_item {
            Some(work_item) => write!(f, "work-item {}", triple(work_item)),
            None => write!(f, "lane {}", self.lane),
        }
    }
}

impl Display for Frame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let place = &self.place;
        Plain(place.function.as_deref().unwrap_or("??")).fmt(f)?;
        match (&place.file, place.line, &place.object, place.offset) {
            (Some(file), Some(line), ..) => writeln!(f, " at {}:{line}", Plain(file))?,
            (.., Some(object), Some(offset)) => {
                writeln!(f, " in {}+{:#x}", Plain(object), offset.0)?
            }
            _ => writeln!(f, " at {:#x}", self.pc.0)?,
        }
        let mut locals = self.locals.iter();
        locals.try_for_each(|it| writeln!(f, "        {} = {}", Plain(&it.name), Plain(&it.value)))
    }
}
