//! The memory that a wave keeps reading, found by running a copy of it ahead.

use std::collections::BTreeSet;
use std::ops::Range;

use wavestub_isa::Access;

use super::machine::Machine;
use crate::gpu::{GpuState, Wave};

/// How many instructions are run before looking, and in each of the two looks.
const SPAN: u64 = 4096;
/// A loop that reads more places than this is doing work.
const MOST_PLACES: usize = 8;

/// The places in global memory that a wave reads over and over while it changes none, with their
/// sizes. Nothing, if it does anything else.
pub fn polls(gpu: &GpuState, wave: &Wave) -> Option<Vec<Range<u64>>> {
    let (mut machine, mut world) = Machine::ahead_of(gpu, wave).ok()?;
    let mut look = || {
        world.inputs.log = Some(Vec::new());
        let until = machine.time + SPAN;
        machine
            .run_to(&mut world, gpu, until)
            .ok()
            .filter(|()| machine.time == until)?;
        let log = world
            .inputs
            .log
            .take()?
            .into_iter()
            .filter(|(access, _)| *access != Access::Write);
        let written = Vec::from_iter(machine.global.iter().map(|(page, it)| (*page, it.bytes)));
        Some((
            BTreeSet::from_iter(log.map(|(_, range)| (range.start, range.end))),
            BTreeSet::from_iter(written),
        ))
    };
    look()?;
    let (first, second) = (look()?, look()?);
    // Unoptimised code fetches its arguments and its grid anew in each round.
    let launch = wave
        .dispatch()
        .map_or(0..0, |it| it.kernarg..it.kernarg.saturating_add(4096));
    let places = first.0.iter().filter(|(start, _)| !launch.contains(start));
    let places = Vec::from_iter(places.map(|(start, end)| *start..*end));
    (first == second && (1..=MOST_PLACES).contains(&places.len())).then_some(places)
}
