//! What is known of a process's past: from its recorder, or from the note that a core keeps.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::host_stack::HostCode;
use super::{Frame, Inspector};
use crate::debuggee::Process;
use crate::gpu::{Note, WaveId};
use crate::host::tracking::{Allocation, Log, StackId, Submission};
use crate::host::{self, Placement};

const NOTE: u32 = u32::from_be_bytes(*b"WTRK");
/// With one of these, PyTorch asks HIP for each tensor by itself.
const TORCH_UNCACHED: [&str; 2] = [
    "PYTORCH_NO_HIP_MEMORY_CACHING",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
];

/// A process's place in a parallel job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    pub rank: Option<u32>,
    pub local_rank: Option<u32>,
    pub step: Option<u32>,
    pub host: Option<String>,
}

/// Who submitted a dispatch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Launcher {
    ring: u64,
    packet: u64,
    pub thread: u32,
    pub clock: u64,
    pub stack: StackId,
    pub graph: Option<GraphNode>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GraphNode {
    /// The `hipGraphExec_t`.
    pub handle: super::Address,
    /// Its place among the kernels that the graph's launch has queued, from 0.
    pub node: Option<u32>,
}

/// The contents of a core's note. `docs/core-files.md` has its layout.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Facts {
    version: u32,
    standing: Standing,
    /// Why nothing was recorded, if so.
    absence: Option<String>,
    /// How many allocations were not recorded.
    lost: u64,
    /// Whether a small core has left most allocations out.
    pub is_excerpt: bool,
    pub is_torch_uncached: bool,
    /// Oldest first.
    pub allocations: Vec<Allocation>,
    /// These three are empty for a live process, whose log is asked instead.
    launchers: Vec<Launcher>,
    stacks: BTreeMap<StackId, Vec<usize>>,
    frames: Vec<Frame>,
}

impl Facts {
    const VERSION: u32 = 1;

    fn of_core(process: &Process) -> Self {
        let absent = |why: String| Self {
            absence: Some(why),
            ..Self::default()
        };
        let Some(note) = process.core_note(NOTE) else {
            return absent("the core does not hold them".into());
        };
        match serde_json::from_slice::<Self>(note) {
            Ok(facts) if facts.version == Self::VERSION => facts,
            Ok(facts) => absent(format!(
                "the core has them in the unknown version {}",
                facts.version
            )),
            Err(error) => absent(format!("the core's note on them is damaged: {error}")),
        }
    }

    fn of_live(process: &Process, log: Result<&Log, &&str>) -> Self {
        let environment = host::environment_of(process.pid());
        let placement = Placement::parse(process.pid(), &environment);
        let standing = placement.rank.map(|rank| Standing {
            rank: Some(rank),
            local_rank: placement.local_rank,
            step: placement.step,
            host: Some(placement.host()),
        });
        Self {
            version: Self::VERSION,
            standing: standing.unwrap_or_default(),
            absence: log.err().map(ToString::to_string),
            lost: log.map_or(0, |it| it.state().lost),
            is_torch_uncached: TORCH_UNCACHED
                .iter()
                .any(|name| environment.get(name).is_some_and(|it| it != "0")),
            allocations: log.map(Log::allocations).unwrap_or_default(),
            ..Self::default()
        }
    }
}

/// The allocations and the launches of a stopped process.
pub struct Tracking<'a> {
    pub(super) inspector: Inspector<'a>,
    pub(super) facts: Facts,
    pub(super) code: RefCell<HostCode<'a>>,
    log: Option<Log<'a>>,
}

impl<'a> Inspector<'a> {
    pub fn tracking(self) -> Tracking<'a> {
        let (process, code) = (self.process, HostCode::of(self.process));
        let log = (!process.is_dumped()).then(|| Log::find(process.host(), &code.maps));
        Tracking {
            inspector: self,
            facts: log.as_ref().map_or_else(
                || Facts::of_core(process),
                |log| Facts::of_live(process, log.as_ref()),
            ),
            code: RefCell::new(code),
            log: log.and_then(Result::ok),
        }
    }
}

impl Tracking<'_> {
    pub fn standing(&self) -> Standing {
        self.facts.standing.clone()
    }

    /// Whether anything was recorded.
    pub fn is_present(&self) -> bool {
        self.facts.absence.is_none()
    }

    /// A sentence on what was not recorded, if anything.
    pub fn gap(&self) -> Option<String> {
        match (&self.facts.absence, self.facts.lost) {
            (Some(why), _) => Some(format!(
                "allocations and the stacks of launches are not known, because {why}"
            )),
            (None, _) if self.facts.is_excerpt => Some(
                "this core keeps only the waves, the memory and the allocations of its fault"
                    .into(),
            ),
            (None, 0) => None,
            (None, lost) => Some(format!(
                "{lost} allocations are not known, because the recorder's table was full"
            )),
        }
    }

    /// Innermost first.
    pub(super) fn frames(&self, id: StackId) -> Vec<Frame> {
        if let Some(log) = &self.log {
            return self.code.borrow_mut().frames_of(&log.stack(id));
        }
        let places = self.facts.stacks.get(&id).into_iter().flatten();
        places
            .filter_map(|place| self.facts.frames.get(*place).cloned())
            .collect()
    }

    pub(super) fn launcher(&self, ring: u64, packet: u64) -> Option<Launcher> {
        let Some(log) = &self.log else {
            return self
                .facts
                .launchers
                .iter()
                .find(|it| (it.ring, it.packet) == (ring, packet))
                .cloned();
        };
        let Submission {
            thread,
            clock,
            stack,
            graph,
            ..
        } = log.submission(ring, packet)?;
        let graph = graph.map(|(handle, launch, position)| {
            let mut earlier = log.submissions_of_graph(launch);
            earlier.retain(|it| it.graph.is_some_and(|(.., own)| own < position));
            let gpu = self
                .inspector
                .process
                .gpu()
                .ok()
                .filter(|_| earlier.len() == position as usize);
            let kernels = gpu.map(|gpu| {
                earlier
                    .iter()
                    .filter_map(|it| gpu.packet(it.ring, it.packet))
                    .count()
            });
            GraphNode {
                handle: super::Address(handle),
                node: kernels.map(|count| count as u32),
            }
        });
        Some(Launcher {
            ring,
            packet,
            thread,
            clock,
            stack,
            graph,
        })
    }

    /// Stacks are saved with their symbols, since a core may be opened where the libraries are not.
    /// With `waves`, only the allocations that those have to do with are kept.
    pub(super) fn into_note(mut self, waves: Option<&[WaveId]>) -> Note {
        if let Some(waves) = waves {
            let mut wanted = BTreeSet::new();
            for wave in waves
                .iter()
                .filter_map(|id| self.inspector.process.wave(*id).ok())
            {
                let launch = self.launch_of(wave);
                let owner = wave
                    .stop()
                    .and_then(|it| self.owner_of_access(&it.bad_access()?, launch.as_ref()));
                let pointers = launch
                    .iter()
                    .flat_map(|it| &it.arguments)
                    .flat_map(|it| &it.pointers);
                wanted.extend(pointers.filter_map(|it| Some(it.allocation.as_ref()?.address.0)));
                wanted.extend(owner.and_then(|it| Some(it.allocation?.address.0)));
            }
            self.facts
                .allocations
                .retain(|it| wanted.contains(&it.address));
            self.facts.is_excerpt = true;
        }
        let running = self.inspector.running_dispatches().into_iter();
        let launchers =
            Vec::from_iter(running.filter_map(|it| self.launcher(it.ring, it.dispatch.id)));
        let deeds = self
            .facts
            .allocations
            .iter()
            .flat_map(|it| [Some(&it.made), it.freed.as_ref()])
            .flatten();
        let ids = BTreeSet::from_iter(
            deeds
                .map(|it| it.stack)
                .chain(launchers.iter().map(|it| it.stack)),
        );
        let mut places = HashMap::new();
        for id in ids {
            let frames = self.frames(id).into_iter();
            let all = &mut self.facts.frames;
            let place_of = |frame: Frame| {
                *places
                    .entry((frame.pc, frame.place.clone()))
                    .or_insert_with(|| {
                        all.push(frame);
                        all.len() - 1
                    })
            };
            self.facts.stacks.insert(id, frames.map(place_of).collect());
        }
        self.facts.launchers = launchers;
        Note::of_json(NOTE, &self.facts)
    }
}
