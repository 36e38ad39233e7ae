//! Choosing waves and work-items by what they run, where they are and what state they are in.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use clap::{Args, ValueEnum};
use serde::Serialize;

use super::{Inspector, global_index};
use crate::debuggee::Process;
use crate::gpu::{Lane, StopReason, Wave};
use crate::symbols::{KernelPattern, SourcePlace};

/// Numbers such as `1-4,7`.
#[derive(Clone, Debug, PartialEq)]
pub struct Numbers(Vec<RangeInclusive<u64>>);

fn range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        _ if text == "*" => Ok(0..=u64::MAX),
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(format!(
            "`{text}` is neither a number nor a range such as 2-5"
        )),
    }
}

impl FromStr for Numbers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',')
            .map(range)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// Whether there is no such constraint, or the number is known and meets it.
pub fn allows(numbers: &Option<Numbers>, number: Option<u64>) -> bool {
    numbers.as_ref().is_none_or(|Numbers(ranges)| {
        number.is_some_and(|number| ranges.iter().any(|range| range.contains(&number)))
    })
}

/// Coordinates such as `3`, `(3,1,0)` or `0-7,*`. An axis that is left out can be anything.
#[derive(Clone, Debug, PartialEq)]
pub struct Coordinates(Numbers);

impl FromStr for Coordinates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
        let axes: Numbers = bare.unwrap_or(text).parse()?;
        match axes.0.len() {
            ..=3 => Ok(Self(axes)),
            _ => Err("there are only three axes".into()),
        }
    }
}

/// Like [`allows`], for coordinates.
fn contains(coordinates: &Option<Coordinates>, place: Option<[u32; 3]>) -> bool {
    coordinates.as_ref().is_none_or(|Coordinates(axes)| {
        let fits = |(axis, at): (&RangeInclusive<u64>, u32)| axis.contains(&at.into());
        place.is_some_and(|place| axes.0.iter().zip(place).all(fits))
    })
}

/// Why a wave is where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Breakpoint,
    Stepped,
    Watchpoint,
    Trap,
    Fault,
    Barrier,
    Held,
    Paused,
}

impl State {
    pub fn of(process: &Process, wave: &Wave) -> Self {
        match wave.stop().map(|stop| stop.reason) {
            Some(StopReason::Breakpoint) => Self::Breakpoint,
            Some(StopReason::Step) => Self::Stepped,
            Some(StopReason::Watchpoint(_)) => Self::Watchpoint,
            Some(StopReason::DebugTrap | StopReason::Trap(_)) => Self::Trap,
            Some(_) => Self::Fault,
            None if process.is_held(wave.id()) => Self::Held,
            None if process.gpu().is_ok_and(|gpu| gpu.at_barrier(wave.id())) => Self::Barrier,
            None => Self::Paused,
        }
    }
}

/// A choice of waves. One must meet every constraint that is given.
#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Filters, with or without the dashes")]
pub struct Filter {
    /// GPUs, by id
    #[arg(long, value_name = "IDS")]
    pub agent: Option<Numbers>,
    /// Queues, by id
    #[arg(long, value_name = "IDS")]
    pub queue: Option<Numbers>,
    /// Dispatches, by their number in their queue
    #[arg(long, value_name = "IDS")]
    dispatch: Option<Numbers>,
    /// A kernel's name, with * and ? as wildcards
    #[arg(long, value_name = "PATTERN")]
    kernel: Option<KernelPattern>,
    /// Workgroups, as in 3, (3,1,0) or 0-7,*
    #[arg(long, alias = "workgroup", value_name = "X,Y,Z")]
    pub block: Option<Coordinates>,
    /// Waves, as in 7 or 1-4,9
    #[arg(long, value_name = "IDS")]
    wave: Option<Numbers>,
    /// Why the waves are where they are
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,
    /// The line or the function that the waves are in
    #[arg(long, value_name = "FILE:LINE|FUNCTION")]
    at: Option<SourcePlace>,
}

impl Filter {
    /// A test of a process's waves, which looks each kernel and each pc up once.
    pub fn test<'a>(&'a self, process: &'a Process) -> impl FnMut(&Wave) -> bool + 'a {
        let catalog = process.catalog();
        let (mut kernels, mut places) = (HashMap::new(), HashMap::new());
        move |wave| {
            let dispatch = wave.dispatch();
            let mut runs_kernel = |pattern: &KernelPattern| {
                let entry = dispatch?.entry;
                *kernels.entry(entry).or_insert_with(|| {
                    Some(pattern.matches(catalog.find(entry)?.function_at(entry)?))
                })
            };
            let mut is_at = |place: &SourcePlace| {
                *(places.entry(wave.pc())).or_insert_with(|| place.holds(catalog, wave.pc()))
            };
            allows(&self.agent, Some(wave.agent().0.into()))
                && allows(&self.queue, Some(wave.queue().0.into()))
                && allows(&self.dispatch, dispatch.map(|dispatch| dispatch.id))
                && allows(&self.wave, Some(wave.id().0))
                && contains(&self.block, wave.workgroup())
                && (self.kernel.as_ref()).is_none_or(|it| runs_kernel(it) == Some(true))
                && self.at.as_ref().is_none_or(&mut is_at)
                && (self.state.is_empty() || self.state.contains(&State::of(process, wave)))
        }
    }

    /// The waves that pass, oldest first.
    pub fn waves<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Wave> {
        let mut passes = self.test(process);
        process.waves().filter(move |wave| passes(wave))
    }

    /// Whether it asks for nothing but GPUs and queues, which an idle one can meet too.
    pub fn ignores_waves(&self) -> bool {
        let rest = Self {
            agent: None,
            queue: None,
            ..self.clone()
        };
        rest == Self::default()
    }
}

/// A work-item. What is left out stays as near to the present focus as it can.
#[derive(Args, Default, PartialEq)]
pub struct WorkItem {
    /// Its place in its workgroup: threadIdx
    #[arg(long, value_name = "X,Y,Z")]
    thread: Option<Coordinates>,
    /// Its place in the whole grid: blockIdx * blockDim + threadIdx
    #[arg(long, value_name = "X,Y,Z")]
    global: Option<Coordinates>,
    /// Its lane
    #[arg(long)]
    lane: Option<u8>,
    #[command(flatten)]
    filter: Filter,
}

impl WorkItem {
    /// The lane of this wave that is meant: `preferred` if that fits.
    fn lane_in(&self, wave: &Wave, preferred: Lane) -> Option<Lane> {
        let fits = |lane: &Lane| {
            self.lane.is_none_or(|wanted| wanted == lane.0)
                && contains(&self.thread, wave.work_item(*lane))
                && (self.global.is_none() || contains(&self.global, global_index(wave, *lane)))
        };
        let present = wave.lane_mask();
        (Lane::each_of(present & 1 << preferred.0).chain(Lane::each_of(present))).find(fits)
    }
}

impl<'a> Inspector<'a> {
    /// The wave and the lane that hold a work-item, as near to the focus as can be.
    pub fn find(self, target: &'a WorkItem) -> Option<(&'a Wave, Lane)> {
        let here = self.focus;
        let launch = |wave: &Wave| (wave.queue(), wave.dispatch().map(|dispatch| dispatch.id));
        let distance = |wave: &Wave| {
            here.map(|here| {
                [
                    launch(wave) != launch(here),
                    wave.workgroup() != here.workgroup(),
                    wave.position() != here.position(),
                ]
            })
        };
        let found = target.filter.waves(self.process).filter_map(|wave| {
            // In another block, the same thread.
            let model = here.filter(|_| target.filter.block.is_some());
            let preferred = self.process.focus(model.unwrap_or(wave));
            Some((wave, target.lane_in(wave, preferred)?))
        });
        found.min_by_key(|(wave, _)| distance(wave))
    }
}
