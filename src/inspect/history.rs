//! The values that a lane's variables have had.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::{Error, Inspector};
use crate::debuggee::Process;
use crate::gpu::{Lane, WaveId};
use crate::symbols::value::{Handle, Value, ValueError};

/// The most values of one variable, and how long the search for them may take.
const MOST_VALUES: usize = 100;
const LIMIT: Duration = Duration::from_secs(10);
/// How long a report looks for the last values of variables that are optimised out.
const REPORT_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize)]
pub struct PastValue {
    pub value: Value,
    /// Where the variable is first known to have had it.
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Serialize)]
pub struct ValueHistory {
    /// Oldest first.
    pub values: Vec<PastValue>,
    /// Whether they go back to the start of its function's call.
    pub is_whole: bool,
}

/// A variable that is followed back, and what has been found of it, the latest first.
struct Trail {
    handle: Handle,
    addresses: BTreeSet<u64>,
    /// The start of its function.
    entry: Option<u64>,
    values: Vec<PastValue>,
    is_done: bool,
}

impl Trail {
    fn new(process: &Process, handle: Handle) -> Self {
        let catalog = process.catalog();
        let addresses = BTreeSet::from_iter(handle.addresses(catalog));
        let entry = handle.start(catalog);
        Self {
            is_done: addresses.is_empty(),
            handle,
            addresses,
            entry,
            values: Vec::new(),
        }
    }

    /// Takes in the moment that is shown. It is done before it has more than `most` values.
    fn look(&mut self, process: &Process, wave: WaveId, lane: Lane, most: usize) -> Option<()> {
        let pc = process.wave(wave).ok()?.pc();
        let was_done = self.is_done;
        self.is_done |= self.entry == Some(pc) && process.is_at_start_of(&self.handle, wave);
        (!was_done && self.addresses.contains(&pc)).then_some(())?;
        let value = process.value_of(&self.handle, wave, lane)?;
        let line = process
            .catalog()
            .line_at(pc - u64::from(self.entry != Some(pc)))
            .filter(|it| it.line != 0);
        let same = self
            .values
            .pop_if(|later| later.value.to_string() == value.to_string());
        self.is_done |= self.values.len() == most;
        (self.values.len() < most).then_some(())?;
        let (file, line) = line
            .map(|it| (it.file.to_owned(), it.line))
            .or(same.and_then(|it| it.file.zip(it.line)))
            .unzip();
        self.values.push(PastValue { value, file, line });
        Some(())
    }
}

/// Follows trails back from the present. Returns whether none was cut short by the time limit.
fn follow(
    process: &mut Process,
    wave: WaveId,
    lane: Lane,
    trails: &mut [Trail],
    most: usize,
    limit: Duration,
) -> Result<bool, Error> {
    let addresses = Vec::from_iter(
        trails
            .iter()
            .flat_map(|it| it.addresses.iter().copied().chain(it.entry)),
    );
    let mut look = |process: &Process| {
        trails
            .iter_mut()
            .for_each(|trail| _ = trail.look(process, wave, lane, most));
        trails.iter().any(|it| !it.is_done)
    };
    let is_whole = !look(process) || process.review(wave, lane, &addresses, limit, &mut look)?;
    Ok(is_whole || trails.iter().all(|it| it.is_done))
}

/// For each frame of a lane, inlined ones included: its variables.
fn handles(process: &Process, wave: WaveId, lane: Lane) -> Result<Vec<Vec<Handle>>, Error> {
    let sites = Inspector::new(process).with_calls(wave, lane, |calls| {
        Vec::from_iter(calls.iter().map(|it| it.site))
    })?;
    let frames = sites
        .into_iter()
        .rev()
        .enumerate()
        .rev()
        .flat_map(|(callers, site)| {
            let mut functions = Handle::all_at(process.catalog(), site, callers);
            functions.resize(process.catalog().places(site).len().max(1), Vec::new());
            functions
        });
    Ok(frames.collect())
}

/// The history of the innermost local variable of this name.
pub fn history_of(
    process: &mut Process,
    wave: WaveId,
    lane: Lane,
    name: &str,
) -> Result<ValueHistory, Error> {
    let mut all = handles(process, wave, lane)?.into_iter().flatten();
    let handle = all
        .find(|it| it.name == name)
        .ok_or(ValueError::NoName(name.into()))?;
    let mut trails = [Trail::new(process, handle)];
    let is_whole = follow(process, wave, lane, &mut trails, MOST_VALUES, LIMIT)?;
    let [Trail { mut values, .. }] = trails;
    values.reverse();
    Ok(ValueHistory {
        is_whole: is_whole && values.len() < MOST_VALUES,
        values,
    })
}

/// The last known values of some variables, each given by its frame's depth and its name.
pub fn last_values(
    process: &mut Process,
    wave: WaveId,
    lane: Lane,
    wanted: &[(usize, String)],
) -> Vec<Option<PastValue>> {
    let frames = handles(process, wave, lane).unwrap_or_default();
    let trail = |(depth, name): &(usize, String)| {
        let all = frames.get(*depth)?;
        Some(Trail::new(
            process,
            all.iter().find(|it| it.name == *name)?.clone(),
        ))
    };
    let (places, mut trails): (Vec<_>, Vec<_>) = wanted
        .iter()
        .enumerate()
        .filter_map(|(place, it)| Some((place, trail(it)?)))
        .unzip();
    let mut found = vec![None; wanted.len()];
    // With no verified history, nothing is known.
    if follow(process, wave, lane, &mut trails, 1, REPORT_LIMIT).is_ok() {
        places
            .into_iter()
            .zip(trails)
            .for_each(|(place, mut trail)| found[place] = trail.values.pop());
    }
    found
}
