//! Merges the backtraces of many ranks into trees, from the outermost frame inward.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::outline::{Likeness, Outline, Spot};
use super::{State, VERSION};
use crate::inspect::group_by;

/// The most frames of a backtrace that are merged, from the outermost.
const MOST_FRAMES: usize = 256;
/// The roots of the two trees.
const WAVES: usize = 0;
const THREADS: usize = 1;

/// The ranks of a job at one moment. Its fields are its JSON, and `tree` is its other form.
#[derive(Debug, Serialize)]
pub struct Merged {
    version: u32,
    pub(super) steps: Vec<Step>,
    pub(super) missing: Vec<Missing>,
}

/// Ranks that were started together.
#[derive(Debug, Serialize)]
pub(super) struct Step {
    pub step: Option<u32>,
    pub ranks: Vec<u32>,
    pub hosts: BTreeMap<String, Vec<u32>>,
    /// Sets of ranks whose threads and waves are at the same source lines, smallest first.
    pub alike: Vec<Vec<u32>>,
    pub waves: Vec<Branch>,
    pub threads: Vec<Branch>,
}

/// Frames that the same waves or threads are in.
#[derive(Debug, Serialize)]
pub(super) struct Branch {
    pub ranks: Vec<u32>,
    pub count: u64,
    /// Outermost first.
    pub frames: Vec<Spot>,
    /// What they all do in the last frame, if they wait or have faulted.
    pub note: Option<String>,
    /// Those that the fewest ranks are in come first.
    pub branches: Vec<Branch>,
}

/// A node, or some of its ranks, that gave no snapshot.
#[derive(Debug, Serialize)]
pub(super) struct Missing {
    pub node: String,
    pub ranks: Vec<u32>,
    pub cause: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Label {
    Frame(Spot),
    Note(String),
}

#[derive(Default)]
struct Node {
    label: usize,
    ranks: Vec<u32>,
    count: u64,
    children: Vec<usize>,
}

struct Forest {
    numbers: HashMap<Label, usize>,
    labels: Vec<Label>,
    nodes: Vec<Node>,
    /// From a node and a label to the child.
    edges: HashMap<(usize, usize), usize>,
    hosts: BTreeMap<u32, String>,
    /// The processes that have been added, with their ranks.
    processes: BTreeSet<(u32, Option<i32>)>,
    likenesses: HashMap<Likeness, usize>,
    /// For each rank, the numbers that `likenesses` gives its processes.
    kinds: BTreeMap<u32, BTreeSet<usize>>,
}

impl Default for Forest {
    fn default() -> Self {
        Self {
            numbers: HashMap::new(),
            labels: Vec::new(),
            nodes: vec![Node::default(), Node::default()],
            edges: HashMap::new(),
            hosts: BTreeMap::new(),
            processes: BTreeSet::new(),
            likenesses: HashMap::new(),
            kinds: BTreeMap::new(),
        }
    }
}

impl Forest {
    fn add(&mut self, rank: u32, outline: Outline) {
        let next = self.likenesses.len();
        let kind = *self.likenesses.entry(outline.likeness()).or_insert(next);
        self.kinds.entry(rank).or_default().insert(kind);
        self.hosts.insert(rank, outline.host.unwrap_or_default());
        for group in outline.groups {
            let root = if group.waves.is_some() {
                WAVES
            } else {
                THREADS
            };
            let polls = group.polls();
            let count = group.waves.or(group.threads).map_or(0, |count| count.0);
            let mut frames: Vec<_> = group.frames.into_iter().rev().map(Spot::portable).collect();
            frames.dedup_by(|inner, outer| inner.function.is_none() && inner == outer);
            frames.truncate(MOST_FRAMES);
            let note = match (group.fault, group.state) {
                (Some(fault), _) => Some(format!("got {}", fault.signal)),
                (None, State::AtBarrier) => Some("waiting at a barrier".into()),
                (None, _) if polls => Some("polling memory".into()),
                (None, State::Faulted | State::Running) => {
                    frames.is_empty().then(|| "no backtrace".into())
                }
            };
            let mut node = root;
            for label in frames
                .into_iter()
                .map(Label::Frame)
                .chain(note.map(Label::Note))
            {
                node = self.child(node, label);
                let reached = &mut self.nodes[node];
                reached.count = reached.count.saturating_add(count);
                if reached.ranks.last() != Some(&rank) {
                    reached.ranks.push(rank);
                }
            }
        }
    }

    fn child(&mut self, parent: usize, label: Label) -> usize {
        let label = *self.numbers.entry(label).or_insert_with_key(|label| {
            self.labels.push(label.clone());
            self.labels.len() - 1
        });
        *self.edges.entry((parent, label)).or_insert_with(|| {
            let child = self.nodes.len();
            self.nodes.push(Node {
                label,
                ..Node::default()
            });
            self.nodes[parent].children.push(child);
            child
        })
    }

    fn branches(&self, parent: &Node) -> Vec<Branch> {
        let mut all: Vec<_> = (parent.children.iter())
            .map(|child| self.branch(&self.nodes[*child]))
            .collect();
        all.sort_by(|a, b| {
            (a.ranks.len(), &a.ranks, &a.frames).cmp(&(b.ranks.len(), &b.ranks, &b.frames))
        });
        all
    }

    fn branch<'a>(&'a self, mut node: &'a Node) -> Branch {
        let (mut frames, mut note) = (Vec::new(), None);
        loop {
            match &self.labels[node.label] {
                Label::Frame(spot) => frames.push(spot.clone()),
                Label::Note(text) => note = Some(text.clone()),
            }
            match node.children[..] {
                [only] if self.nodes[only].count == node.count => node = &self.nodes[only],
                _ => break,
            }
        }
        Branch {
            ranks: sorted(node.ranks.clone()),
            count: node.count,
            frames,
            note,
            branches: self.branches(node),
        }
    }

    fn finish(self, step: Option<u32>) -> Step {
        let [waves, threads] = [WAVES, THREADS].map(|root| self.branches(&self.nodes[root]));
        let ranks = self.kinds.iter().map(|(rank, kinds)| (*rank, kinds));
        let alike = group_by(ranks, |(_, kinds)| *kinds).into_iter();
        let mut alike: Vec<Vec<u32>> = alike
            .map(|set| set.iter().map(|(rank, _)| *rank).collect())
            .collect();
        alike.sort_by_key(|ranks| (ranks.len(), ranks[0]));
        let ranks = self.hosts.keys().copied().collect();
        let mut hosts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (rank, host) in self.hosts {
            hosts.entry(host).or_default().push(rank);
        }
        Step {
            step,
            ranks,
            hosts,
            alike,
            waves,
            threads,
        }
    }
}

fn sorted(mut ranks: Vec<u32>) -> Vec<u32> {
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}

/// Takes in ranks one by one, and keeps only the trees.
#[derive(Default)]
pub struct Merger {
    steps: BTreeMap<Option<u32>, Forest>,
    missing: BTreeMap<(String, String), Vec<u32>>,
}

impl Merger {
    pub fn add(&mut self, outline: Outline) -> Result<(), String> {
        if outline.version != VERSION {
            let version = outline.version;
            return Err(format!(
                "the report has version {version}, and only {VERSION} is known"
            ));
        }
        outline.into_ranks().into_iter().try_for_each(|process| {
            let rank = (process.rank).ok_or("the report is of a process that has no rank")?;
            let forest = self.steps.entry(process.step).or_default();
            let is_elsewhere = (forest.hosts.get(&rank))
                .is_some_and(|host| host != process.host.as_deref().unwrap_or_default());
            if is_elsewhere || !forest.processes.insert((rank, process.pid)) {
                return Err(format!("there is a second report of rank {rank}"));
            }
            forest.add(rank, process);
            Ok(())
        })
    }

    /// Notes that these ranks of a node, or if there are none the whole node, gave no snapshot.
    pub fn miss(&mut self, node: &str, ranks: Vec<u32>, cause: String) {
        self.missing
            .entry((node.into(), cause))
            .or_default()
            .extend(ranks);
    }

    /// Nothing, if no rank was added or missed.
    pub fn finish(self) -> Option<Merged> {
        let steps = self
            .steps
            .into_iter()
            .map(|(step, forest)| forest.finish(step));
        let missing = self
            .missing
            .into_iter()
            .map(|((node, cause), ranks)| Missing {
                node,
                ranks: sorted(ranks),
                cause,
            });
        Some(Merged {
            version: VERSION,
            steps: steps.collect(),
            missing: missing.collect(),
        })
        .filter(|merged| !(merged.steps.is_empty() && merged.missing.is_empty()))
    }
}

impl Merged {
    /// Whether every node and rank answered.
    pub fn is_whole(&self) -> bool {
        self.missing.is_empty()
    }

    /// The trees as one line of JSON, or as text; either ends with a newline.
    pub fn render(&self, json: bool) -> String {
        if json {
            super::json_line(self)
        } else {
            self.to_string()
        }
    }
}
