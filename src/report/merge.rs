//! Merges the backtraces of many ranks into trees, from the outermost frame inward.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::outline::{Outline, Spot};
use super::{State, VERSION};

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
    /// The ranks for each set of paths, of which only source lines and notes count: the inner frames
    /// of a library that polls are different at every look.
    alike: HashMap<BTreeSet<Vec<usize>>, Vec<u32>>,
}

impl Default for Forest {
    fn default() -> Self {
        Self {
            numbers: HashMap::new(),
            labels: Vec::new(),
            nodes: vec![Node::default(), Node::default()],
            edges: HashMap::new(),
            hosts: BTreeMap::new(),
            alike: HashMap::new(),
        }
    }
}

impl Forest {
    fn add(&mut self, rank: u32, outline: Outline) {
        self.hosts.insert(rank, outline.host.unwrap_or_default());
        let mut paths = BTreeSet::new();
        for group in outline.groups {
            let root = if group.waves.is_some() {
                WAVES
            } else {
                THREADS
            };
            let count = group.waves.or(group.threads).map_or(0, |count| count.0);
            let mut frames: Vec<_> = group.frames.into_iter().rev().map(portable).collect();
            frames.dedup_by(|inner, outer| inner.function.is_none() && inner == outer);
            frames.truncate(MOST_FRAMES);
            let note = match (group.fault, group.state) {
                (Some(fault), _) => Some(format!("got {}", fault.signal)),
                (None, State::AtBarrier) => Some("waiting at a barrier".into()),
                (None, State::Faulted | State::Running) => {
                    frames.is_empty().then(|| "no backtrace".into())
                }
            };
            let (mut node, mut path) = (root, vec![root]);
            for label in frames
                .into_iter()
                .map(Label::Frame)
                .chain(note.map(Label::Note))
            {
                let counts = !matches!(label, Label::Frame(Spot { line: None, .. }));
                node = self.child(node, label);
                let reached = &mut self.nodes[node];
                reached.count = reached.count.saturating_add(count);
                if reached.ranks.last() != Some(&rank) {
                    reached.ranks.push(rank);
                }
                path.extend(counts.then_some(reached.label));
            }
            paths.insert(path);
        }
        self.alike.entry(paths).or_default().push(rank);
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
        let mut alike: Vec<_> = self.alike.into_values().map(sorted).collect();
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
    ranks
}

/// Leaves out what differs between ranks that run the same code: a code object's name can hold a
/// process id and an address.
fn portable(spot: Spot) -> Spot {
    let short = |name: &str| match name.starts_with("memory://") {
        true => Some("memory".to_owned()),
        false => Some(name.split('#').next()?.rsplit('/').next()?.to_owned()),
    };
    let object = spot.object.as_deref().filter(|_| spot.line.is_none());
    Spot {
        object: object.and_then(short),
        ..spot
    }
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
        let rank = (outline.rank).ok_or("the report is of a process that has no rank")?;
        let forest = self.steps.entry(outline.step).or_default();
        if forest.hosts.contains_key(&rank) {
            return Err(format!("there is a second report of rank {rank}"));
        }
        forest.add(rank, outline);
        Ok(())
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
        super::render(self, json)
    }
}
