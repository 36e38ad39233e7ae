//! The snapshots of many ranks, through Slurm or from files, merged into one tree.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::slurm::{Answer, Job};
use super::{Message, Rank};
use crate::report::{Merger, Outline};

/// Asks every node of a job. One that fails is noted, and the rest go on.
pub fn from_job(job: &Job) -> Merger {
    let mut merger = Merger::default();
    let mut progress = Progress::new(job.nodes.len());
    // The ranks that each node has listed, and has yet to answer for.
    let mut owed: HashMap<String, Vec<Rank>> = HashMap::new();
    job.ask(&job.nodes, "snapshot", |site, answer| {
        let node = &site.node[..];
        let owed = owed.entry(node.into()).or_default();
        let mut settle = |rank: Rank, outcome: Result<Outline, String>| {
            owed.retain(|other| *other != rank);
            match outcome.and_then(|outline| merger.add(outline)) {
                Ok(()) => progress.ranks += 1,
                Err(cause) => merger.miss(node, vec![rank.rank], cause),
            }
        };
        match answer {
            Answer::Said(Message::Snapshot(rank, outline)) => settle(rank, Ok(outline)),
            Answer::Said(Message::Failure(rank, cause)) => settle(rank, Err(cause)),
            Answer::Said(Message::Ranks(ranks)) => *owed = ranks,
            Answer::Said(Message::Linked) => {}
            Answer::Ended(outcome) => {
                progress.nodes += 1;
                let lost = (!owed.is_empty()).then(|| "its answer was lost".into());
                if let Some(cause) = outcome.err().or(lost) {
                    merger.miss(node, owed.iter().map(|rank| rank.rank).collect(), cause);
                }
            }
        }
        progress.show();
        true
    });
    merger
}

/// Reads reports in JSON, each on one line or indented over several. `-` is standard input.
pub fn from_files(paths: &[PathBuf]) -> Result<Merger, Box<dyn Error>> {
    let mut merger = Merger::default();
    for path in paths {
        let name = path.display();
        let input: Box<dyn BufRead> = match path == Path::new("-") {
            true => Box::new(io::stdin().lock()),
            false => {
                let file = File::open(path).map_err(|error| format!("{name}: {error}"))?;
                Box::new(BufReader::new(file))
            }
        };
        read_reports(input, &mut merger)
            .map_err(|(line, error)| format!("{name}:{line}: {error}"))?;
    }
    Ok(merger)
}

/// On failure, gives the line at which the bad report starts.
fn read_reports(input: impl BufRead, merger: &mut Merger) -> Result<(), (usize, String)> {
    // The report so far, and the number and the indentation of its first line.
    let (mut text, mut start) = (String::new(), None);
    let no_report = |error| format!("this is no report in JSON: {error}");
    for (number, line) in (1..).zip(input.lines()) {
        let line = line.map_err(|error| (number, error.to_string()))?;
        let line = line.trim_start_matches('\u{feff}').trim_end();
        if line.is_empty() {
            continue;
        }
        let indent = line.len() - line.trim_start().len();
        let (first, outermost) = *start.get_or_insert((number, indent));
        text = text + line + "\n";
        if number > first && (indent > outermost || !line.ends_with('}')) {
            continue;
        }
        match serde_json::from_str(&text) {
            Err(error) if error.is_eof() => continue,
            parsed => parsed
                .map_err(no_report)
                .and_then(|it| merger.add(it))
                .map_err(|it| (first, it))?,
        }
        (text, start) = (String::new(), None);
    }
    let Some((first, _)) = start else {
        return Ok(());
    };
    (serde_json::from_str(&text)
        .map_err(no_report)
        .and_then(|it| merger.add(it)))
    .map_err(|it| (first, it))
}

/// A count on standard error: rewritten in place on a terminal, and otherwise once a second.
struct Progress {
    ranks: usize,
    nodes: usize,
    all_nodes: usize,
    shown: Instant,
}

impl Progress {
    fn new(all_nodes: usize) -> Self {
        let mut progress = Self {
            ranks: 0,
            nodes: 0,
            all_nodes,
            shown: Instant::now(),
        };
        progress.show();
        progress
    }

    fn show(&mut self) {
        let (is_first, is_last) = (self.ranks + self.nodes == 0, self.nodes == self.all_nodes);
        let in_place = io::stderr().is_terminal();
        if in_place || is_first || is_last || self.shown.elapsed() >= Duration::from_secs(1) {
            self.shown = Instant::now();
            let end = if in_place && !is_last { '\r' } else { '\n' };
            eprint!(
                "{} of {} nodes, {} ranks{end}",
                self.nodes, self.all_nodes, self.ranks
            );
        }
    }
}
