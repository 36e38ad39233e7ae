//! A dispatch's launch: its grid, its arguments, who made it, and what came before it.

use serde::Serialize;

use super::tracking::GraphNode;
use super::{Address, Frame, Inspector, Tracking, group_by};
use crate::gpu::{Dispatch, GpuState, Wave};
use crate::symbols::Stopped;
use crate::symbols::value::{self, Value};

/// How many of the queue's earlier kernels are named, and how many packets are searched for them.
const MOST_EARLIER: usize = 4;
const MOST_SEARCHED: u64 = 64;

#[derive(Debug, Serialize)]
pub struct LaunchInfo {
    pub kernel: Option<String>,
    /// Its GPU's place among those of the process.
    pub gpu: Option<usize>,
    pub queue: u32,
    pub dispatch: u64,
    /// Whether its waves name it. Otherwise it is the only packet at the queue's head that fits them.
    pub is_certain: bool,
    pub grid_workgroups: [u32; 3],
    pub workgroup_size: [u32; 3],
    pub lds_bytes: u32,
    pub arguments: Vec<Argument>,
    /// The host thread that launched it, and that thread's frames then.
    pub thread: Option<u32>,
    pub frames: Option<Vec<Frame>>,
    pub graph: Option<GraphNode>,
    /// The kernels before it in its queue, the latest first.
    pub earlier: Vec<Option<String>>,
    #[serde(skip)]
    pub(super) clock: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Argument {
    pub name: String,
    pub value: Value,
    /// Itself, if it is a pointer, or else those of its words that lie in allocations.
    pub pointers: Vec<Pointer>,
}

#[derive(Debug, Serialize)]
pub struct Pointer {
    /// Where it is in a struct.
    pub offset: Option<u64>,
    pub address: Address,
    pub allocation: Option<Extent>,
}

/// An allocation in brief.
#[derive(Debug, Serialize)]
pub struct Extent {
    pub address: Address,
    pub size: u64,
    pub is_freed: bool,
}

/// A dispatch that has waves on a GPU.
pub(super) struct Running<'a> {
    pub wave: &'a Wave,
    pub ring: u64,
    pub dispatch: Dispatch,
}

impl<'a> Inspector<'a> {
    pub(super) fn running_dispatches(self) -> Vec<Running<'a>> {
        let groups = group_by(self.process.waves(), |wave| {
            (wave.queue(), wave.dispatch().map(|it| it.id))
        });
        groups
            .into_iter()
            .filter_map(|waves| self.running(waves[0]))
            .collect()
    }

    fn running(self, wave: &'a Wave) -> Option<Running<'a>> {
        let gpu = self.process.gpu().ok()?;
        let ring = gpu.ring_of(wave.queue())?;
        let dispatch = wave
            .dispatch()
            .cloned()
            .or_else(|| self.dispatch_at_head(gpu, wave, ring))?;
        Some(Running {
            wave,
            ring,
            dispatch,
        })
    }

    /// For a wave that started before an attach. A GPU passes a packet at some time between its
    /// first wave's start and its last one's end.
    fn dispatch_at_head(self, gpu: &GpuState, wave: &Wave, ring: u64) -> Option<Dispatch> {
        let outermost = self
            .with_calls(wave.id(), wave.focus(), |calls| Some(calls.last()?.site))
            .ok()??;
        let loaded = self.process.catalog().find(outermost)?;
        let kernel = &loaded.function_at(outermost)?.range;
        let read = gpu
            .queue_summaries()
            .find(|it| it.entry.queue_id == wave.queue())?
            .read?;
        let packets = (read.saturating_sub(1)..=read).filter_map(|number| gpu.packet(ring, number));
        let mut fitting = packets.filter(|it| kernel.contains(&loaded.bias.unload(it.entry)));
        fitting.next().filter(|_| fitting.next().is_none())
    }
}

impl<'a> Tracking<'a> {
    /// The launch of each dispatch that has waves.
    pub fn launches(&self) -> Vec<LaunchInfo> {
        let running = self.inspector.running_dispatches();
        running.iter().filter_map(|it| self.describe(it)).collect()
    }

    pub fn launch_of(&self, wave: &'a Wave) -> Option<LaunchInfo> {
        self.describe(&self.inspector.running(wave)?)
    }

    fn describe(
        &self,
        Running {
            wave,
            ring,
            dispatch,
        }: &Running,
    ) -> Option<LaunchInfo> {
        let (gpu, catalog) = (
            self.inspector.process.gpu().ok()?,
            self.inspector.process.catalog(),
        );
        let launcher = self.launcher(*ring, dispatch.id);
        let numbers = (dispatch.id.saturating_sub(MOST_SEARCHED)..dispatch.id).rev();
        let earlier = numbers
            .filter_map(|number| gpu.packet(*ring, number))
            .take(MOST_EARLIER);
        Some(LaunchInfo {
            kernel: catalog.function_name(dispatch.entry),
            gpu: gpu
                .agents()
                .iter()
                .find(|it| it.id == wave.agent())
                .map(|it| it.index),
            queue: wave.queue().0,
            dispatch: dispatch.id,
            is_certain: wave.dispatch().is_some(),
            grid_workgroups: dispatch.workgroups(),
            workgroup_size: dispatch.workgroup_size,
            lds_bytes: dispatch.lds_size,
            arguments: self.arguments(gpu, wave, dispatch).unwrap_or_default(),
            thread: launcher.as_ref().map(|it| it.thread),
            clock: launcher.as_ref().map(|it| it.clock),
            frames: launcher.as_ref().map(|it| self.frames(it.stack)),
            graph: launcher.and_then(|it| it.graph),
            earlier: earlier.map(|it| catalog.function_name(it.entry)).collect(),
        })
    }

    fn arguments(&self, gpu: &GpuState, wave: &Wave, dispatch: &Dispatch) -> Option<Vec<Argument>> {
        let catalog = self.inspector.process.catalog();
        let loaded = catalog.find(dispatch.entry)?;
        let declared = &loaded
            .object
            .kernel(loaded.function_at(dispatch.entry)?)?
            .arguments;
        let values = value::arguments(&Stopped::new(gpu, wave.id()).ok()?, catalog, dispatch)?;
        let all = catalog.argument_words(gpu, dispatch).unwrap_or_default();
        let arguments = declared.iter().zip(values).map(|(place, (name, value))| {
            let words = if place.offset.is_multiple_of(8) {
                place.size / 8
            } else {
                0
            };
            let own = all.iter().skip((place.offset / 8) as usize);
            let pointers = (0..words).zip(own).filter_map(|(index, &address)| {
                let allocation = self.allocation_for(address).map(|it| Extent {
                    address: Address(it.address),
                    size: it.size,
                    is_freed: it.freed.is_some(),
                });
                (place.is_pointer || allocation.is_some()).then_some(Pointer {
                    offset: (words > 1).then_some(8 * index),
                    address: Address(address),
                    allocation,
                })
            });
            Argument {
                name,
                value,
                pointers: pointers.collect(),
            }
        });
        Some(arguments.collect())
    }
}
