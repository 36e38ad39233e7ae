//! Finds a job's ranks among this node's processes, by their environments.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::{fs, iter};

use super::Rank;
use crate::host::{self, Pid, Placement, procfs};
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
    uses_gpu: bool,
}

impl Candidate {
    fn of(pid: Pid, job: &[u32], own: &Placement) -> Option<Self> {
        // This is cheap, and a rewritten title leaves it empty.
        if Placement::parse(pid, &Environment::of(pid.0))
            .job
            .is_some_and(|other| !job.contains(&other))
        {
            return None;
        }
        let environment = host::environment_of(pid);
        let placement = Placement::parse(pid, &environment);
        // One machine can run several of Slurm's nodes.
        let is_here = placement.node.is_none() || placement.node == own.node;
        if placement.job.is_none_or(|own| !job.contains(&own))
            || placement.rank.is_none()
            || !is_here
        {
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
            uses_gpu: procfs::uses_gpu(pid),
        })
    }

    fn is_wrapper(&self) -> bool {
        WRAPPERS.contains(&self.name.as_str())
    }

    /// Of a rank's processes, the lowest stands for it.
    fn precedence(&self) -> impl Ord + use<> {
        (
            self.is_wrapper(),
            !self.uses_gpu,
            self.started,
            self.placement.pid,
        )
    }
}

/// For each rank of each step of a job with these parts: the process that stands for it, then its others that use a GPU.
pub fn ranks(job: &[u32]) -> Vec<Rank> {
    let own = Placement::own();
    let all: HashMap<i32, _> = (procfs::processes().into_iter())
        .filter_map(|pid| Some((pid.0, Candidate::of(pid, job, &own)?)))
        .collect();
    // Slurm takes torchrun, or an MPI launcher's daemon, for a rank.
    let ancestors = |rank| iter::successors(Some(rank), |it: &&Candidate| all.get(&it.parent));
    let launchers: HashSet<_> = (all.values().filter(|it| it.placement.has_launcher))
        .flat_map(|rank| ancestors(rank).take(all.len()))
        .filter(|it| !it.placement.has_launcher)
        .map(|it| (it.placement.step, it.placement.rank))
        .collect();
    let mut by_rank: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for candidate in all.values() {
        let key = (candidate.placement.step, candidate.placement.rank);
        if candidate.placement.has_launcher || !launchers.contains(&key) {
            by_rank.entry(key).or_default().push(candidate);
        }
    }
    let chosen = by_rank
        .into_iter()
        .flat_map(|((step, rank), mut processes)| {
            processes.sort_by_key(|it| it.precedence());
            let all = processes.into_iter().enumerate();
            let workers =
                all.filter(|(index, it)| *index == 0 || (it.uses_gpu && !it.is_wrapper()));
            workers.filter_map(move |(_, it)| {
                Some(Rank {
                    rank: rank?,
                    step,
                    pid: it.placement.pid,
                })
            })
        });
    chosen.collect()
}
