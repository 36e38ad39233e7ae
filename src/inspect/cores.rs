//! Writing a core with all that is known of its process's past, whole or cut down to a fault.

use std::path::Path;
use std::time::Duration;

use super::{Call, Inspector, Tracking};
use crate::debuggee::{self, Process};
use crate::gpu::{CoreScope, Wave, WaveId};
use crate::host::libraries;
use crate::linux::pages_read_by;

/// The most workgroups that a core of a fault keeps, and how long the replay of each may take.
const MOST_WORKGROUPS: usize = 4;
const REPLAY_LIMIT: Duration = Duration::from_secs(10);

/// How much of a process a core keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Extent {
    /// All its memory, threads and waves
    #[default]
    All,
    /// Only what the report and the replay of the faulting workgroups need
    Fault,
}

/// `focus` is the wave that the user is in, which a small core keeps in any case.
pub fn write_core(
    process: &mut Process,
    path: &Path,
    extent: Extent,
    focus: Option<WaveId>,
) -> Result<(), debuggee::Error> {
    let scope = (extent == Extent::Fault).then(|| scope_of_fault(process, focus));
    let note = Inspector::new(process)
        .tracking()
        .into_note(scope.as_ref().map(|it| &it.waves[..]));
    process.write_core(path, vec![note], scope.as_ref())
}

/// Finds the memory that is needed by doing the work, and seeing what that reads.
fn scope_of_fault(process: &mut Process, focus: Option<WaveId>) -> CoreScope {
    let faulted = process
        .waves()
        .filter(|it| it.stop().is_some_and(|stop| stop.is_fatal()));
    let mut leaders = Vec::new();
    for wave in focus
        .and_then(|it| process.wave(it).ok())
        .into_iter()
        .chain(faulted)
    {
        if leaders.len() < MOST_WORKGROUPS
            && leaders.iter().all(|(group, _)| *group != wave.group())
        {
            leaders.push((wave.group(), wave.id()));
        }
    }
    let waves = process
        .waves()
        .filter(|it| leaders.iter().any(|(group, _)| *group == it.group()));
    let waves = Vec::from_iter(waves.map(|it| it.id()));
    let mut pages = pages_read_by(|| {
        leaders
            .iter()
            .for_each(|(_, wave)| process.rehearse(*wave, REPLAY_LIMIT))
    });
    let inspector = Inspector::new(process);
    let tracking = inspector.tracking();
    pages.extend(pages_read_by(|| {
        waves
            .iter()
            .filter_map(|id| process.wave(*id).ok())
            .for_each(|wave| look_at(&tracking, wave));
        let stacks = inspector.host_stacks(process.host().threads());
        stacks.iter().for_each(|stack| drop(stack.frames(false)));
        libraries::loaded(process.host());
    }));
    CoreScope { pages, waves }
}

fn look_at<'a>(tracking: &Tracking<'a>, wave: &'a Wave) {
    tracking.launch_of(wave);
    let variables = |calls: &[Call]| calls.iter().for_each(|call| drop(call.frames(true)));
    // A wave with no frames has nothing to keep.
    let _ = tracking
        .inspector
        .with_calls(wave.id(), wave.focus(), variables);
}
