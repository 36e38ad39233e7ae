//! `monitor info`.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::debuggee::Process;
use crate::gpu::{Lane, Wave};
use crate::view::listing::Listing;

/// The most runs of numbers that are spelled out in a row: enough for any set of lanes.
const MOST_RUNS: usize = 32;

pub(super) fn waves(process: &Process, listing: &Listing) -> String {
    let mut by_pc: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
    for wave in process.waves() {
        by_pc.entry(wave.pc()).or_default().push(wave.id().0);
    }
    let all: usize = by_pc.values().map(Vec::len).sum();
    let mut text = format!("{all} waves, {} listed\n", listing.waves().len());
    for (pc, ids) in by_pc {
        let function = process
            .catalog()
            .function_name(pc)
            .unwrap_or_else(|| "??".into());
        let line = process
            .catalog()
            .line_at(pc)
            .map(|line| format!(" at {}:{}", line.file, line.line));
        let _ = writeln!(
            text,
            "{:>6}  {pc:#x} in {function}{}: {}",
            ids.len(),
            line.unwrap_or_default(),
            runs(&ids)
        );
    }
    text
}

pub(super) fn lanes(process: &Process, wave: &Wave) -> String {
    let mut text = format!(
        "{}: focus on {}\n",
        process.wave_name(wave),
        process.focus_name(wave)
    );
    let (present, all) = (wave.lane_mask(), u64::MAX >> (64 - wave.lanes()));
    let states = [
        ("active", present & wave.exec()),
        ("inactive", present & !wave.exec()),
        ("no work-item", all & !present),
    ];
    for (state, mask) in states.into_iter().filter(|(_, mask)| *mask != 0) {
        let lanes: Vec<_> = Lane::each_of(mask).map(|lane| lane.0.into()).collect();
        let _ = writeln!(text, "{state:<13} {}", runs(&lanes));
    }
    text
}

pub(super) fn breakpoints(process: &Process) -> String {
    let lines = process
        .source_breakpoints()
        .map(|(number, point, planted)| breakpoint_line(number, &point.text, planted));
    Some(lines.collect::<String>())
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| "no monitor breakpoints\n".into())
}

pub(super) fn breakpoint_line(number: usize, text: &str, planted: usize) -> String {
    let state = match planted {
        0 => "pending until its code is loaded".into(),
        1 => "1 location".into(),
        count => format!("{count} locations"),
    };
    format!("monitor breakpoint {number}: {text} ({state})\n")
}

/// Ascending numbers as `0-3,7`.
fn runs(numbers: &[u64]) -> String {
    let mut runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut text = runs.by_ref().take(MOST_RUNS).collect::<Vec<_>>().join(",");
    if runs.next().is_some() {
        text.push_str(",...");
    }
    text
}
