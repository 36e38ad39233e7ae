//! Finds a job's ranks among this node's processes, by their environments.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::{fs, iter};

use wavestub_kfd::DEVICE_PATH;

use super::Rank;
use crate::host::{Pid, Placement, procfs};
use crate::linux::Environment;

/// The name of the steps that we start.
pub const STEP_NAME: &str = "wavestub";
/// Marks the processes of those steps, which Slurm gives ranks too.
pub const MARK: &str = "WAVESTUB_VISITOR";
/// Programs that are seldom more than a way to start the real one.
const WRAPPERS: [&str; 12] = [
    "bash", "csh", "dash", "ksh", "perf", "sh", "tcsh", "time", "timeout", "wavesim", "wavestub",
    "zsh",
];

struct Candidate {
    placement: Placement,
    name: String,
    parent: i32,
    started: u64,
}

impl Candidate {
    fn of(pid: Pid, job: u32, own: &Placement) -> Option<Self> {
        let environment = Environment::of(pid.0);
        let placement = Placement::parse(pid, &environment);
        // One machine can run several of Slurm's nodes.
        let is_here = placement.node.is_none() || placement.node == own.node;
        if placement.job != Some(job) || placement.rank.is_none() || !is_here {
            return None;
        }
        if environment.get(MARK).is_some() {
            return None;
        }
        let status = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let (name, rest) = status.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = rest.split_whitespace().collect();
        // A script has its own name, and its interpreter's file.
        let file = fs::read_link(format!("/proc/{pid}/exe")).ok();
        let file = file.and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
        Some(Self {
            placement,
            name: file.unwrap_or(name.into()),
            parent: fields.get(1)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }

    fn uses_a_gpu(&self) -> bool {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.placement.pid));
        let mut descriptors = descriptors.into_iter().flatten().flatten();
        descriptors.any(|entry| {
            fs::read_link(entry.path()).is_ok_and(|path| path.ends_with(&DEVICE_PATH[1..]))
        })
    }

    /// Of a rank's processes, the lowest stands for it.
    fn precedence(&self) -> impl Ord + use<> {
        let is_wrapper = WRAPPERS.contains(&self.name.as_str());
        (
            is_wrapper,
            !self.uses_a_gpu(),
            self.started,
            self.placement.pid,
        )
    }
}

/// One process for each rank of each step of `job`.
pub fn ranks(job: u32) -> Vec<Rank> {
    let own = Placement::own();
    let all: HashMap<i32, _> = (procfs::processes().into_iter())
        .filter_map(|pid| Some((pid.0, Candidate::of(pid, job, &own)?)))
        .collect();
    // Slurm takes an MPI launcher's daemon for a rank.
    let ancestors = |rank| iter::successors(Some(rank), |it: &&Candidate| all.get(&it.parent));
    let launchers: HashSet<_> = (all.values().filter(|it| it.placement.is_mpi))
        .flat_map(|rank| ancestors(rank).take(all.len()))
        .filter(|it| !it.placement.is_mpi)
        .map(|it| (it.placement.step, it.placement.rank))
        .collect();
    let mut by_rank: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for candidate in all.values() {
        let key = (candidate.placement.step, candidate.placement.rank);
        if candidate.placement.is_mpi || !launchers.contains(&key) {
            by_rank.entry(key).or_default().push(candidate);
        }
    }
    let chosen = by_rank.into_iter().filter_map(|((step, rank), processes)| {
        let process = processes.into_iter().min_by_key(|it| it.precedence())?;
        Some(Rank {
            rank: rank?,
            step,
            pid: process.placement.pid,
        })
    });
    chosen.collect()
}
