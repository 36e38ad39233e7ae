//! What runs: dispatches, workgroups and waves.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::rc::Rc;

use serde::{Serialize, Serializer};

use super::{Address, Filter, Inspector, State};
use crate::gpu::Wave;
use crate::symbols::Stopped;
use crate::symbols::is_in_headers;
use crate::symbols::value::{self, Value};

/// The launch that something belongs to.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Launch {
    pub agent: u32,
    pub queue: u32,
    /// The dispatch's number in that queue. A wave that started before an attach may not know it.
    pub dispatch: Option<u64>,
    pub kernel: Option<Rc<str>>,
}

#[derive(Serialize)]
pub struct DispatchInfo {
    #[serde(flatten)]
    pub launch: Launch,
    pub entry: Address,
    pub grid_workgroups: [u32; 3],
    pub grid_work_items: [u32; 3],
    pub workgroup_size: [u32; 3],
    pub lds_bytes: u32,
    pub private_bytes: u32,
    #[serde(serialize_with = "as_object")]
    pub arguments: Option<Vec<(String, Value)>>,
    pub workgroups_resident: usize,
    /// Workgroups start in order, so those before the furthest one that are gone have ended.
    pub workgroups_finished: Option<u64>,
    pub waves: usize,
    pub focus: bool,
}

fn as_object<S: Serializer>(
    pairs: &Option<Vec<(String, Value)>>,
    to: S,
) -> Result<S::Ok, S::Error> {
    pairs.clone().map(Value::Record).serialize(to)
}

#[derive(Serialize)]
pub struct WorkgroupInfo {
    #[serde(flatten)]
    pub launch: Launch,
    pub block: [u32; 3],
    pub waves: Vec<u64>,
    pub lds_bytes: u32,
    pub focus: bool,
    #[serde(skip)]
    pub states: BTreeSet<State>,
}

#[derive(Serialize)]
pub struct WaveInfo {
    #[serde(flatten)]
    pub launch: Launch,
    pub id: u64,
    pub block: Option<[u32; 3]>,
    pub position: Option<u32>,
    pub state: State,
    pub pc: Address,
    #[serde(flatten)]
    pub source: Rc<Source>,
    pub lanes: u32,
    pub exec: Address,
    pub focus: bool,
}

/// The innermost function and line at a pc, outside HIP's headers if there is one.
#[derive(Serialize)]
pub struct Source {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// A wave's queue, and its dispatch's number there.
fn launch_key(wave: &Wave) -> (u32, Option<u64>) {
    (wave.queue().0, wave.dispatch().map(|dispatch| dispatch.id))
}

/// Groups the items that have equal keys, in the order in which the keys first come.
pub fn group_by<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    mut key: impl FnMut(&T) -> K,
) -> Vec<Vec<T>> {
    let mut places = HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

impl<'a> Inspector<'a> {
    fn has_focus(self, waves: &[&Wave]) -> bool {
        (self.focus).is_some_and(|focus| waves.iter().any(|wave| wave.id() == focus.id()))
    }

    /// Gives waves' launches, and looks each kernel up once.
    fn launches(self) -> impl FnMut(&Wave) -> Launch {
        let mut kernels = HashMap::new();
        move |wave| Launch {
            agent: wave.agent().0,
            queue: wave.queue().0,
            dispatch: launch_key(wave).1,
            kernel: wave.dispatch().and_then(|dispatch| {
                let name = || {
                    self.process
                        .catalog()
                        .function_name(dispatch.entry)
                        .map(Rc::from)
                };
                kernels.entry(dispatch.entry).or_insert_with(name).clone()
            }),
        }
    }

    /// The dispatches that have one of the chosen waves.
    pub fn dispatches(self, filter: &Filter) -> Vec<DispatchInfo> {
        let chosen: BTreeSet<_> = filter.waves(self.process).map(launch_key).collect();
        let waves = (self.process.waves()).filter(|wave| chosen.contains(&launch_key(wave)));
        let mut launch = self.launches();
        let describe = |waves: Vec<&Wave>| {
            let (first, dispatch) = (waves[0], waves[0].dispatch()?);
            let stopped = Stopped::new(self.process.gpu().ok()?, first.id()).ok()?;
            let [width, height, _] = dispatch.workgroups().map(u128::from);
            let flat = |[x, y, z]: [u128; 3]| (z * height + y) * width + x;
            let places = waves.iter().filter_map(|wave| wave.workgroup());
            let places: BTreeSet<_> = places.map(|place| flat(place.map(u128::from))).collect();
            let finished = places
                .last()
                .map_or(0, |last| last + 1 - places.len() as u128);
            Some(DispatchInfo {
                launch: launch(first),
                entry: Address(dispatch.entry),
                grid_workgroups: dispatch.workgroups(),
                grid_work_items: dispatch.grid,
                workgroup_size: dispatch.workgroup_size,
                lds_bytes: dispatch.lds_size,
                private_bytes: dispatch.private_size,
                arguments: value::arguments(&stopped, self.process.catalog(), dispatch),
                workgroups_resident: places.len(),
                workgroups_finished: finished.try_into().ok(),
                waves: waves.len(),
                focus: self.has_focus(&waves),
            })
        };
        group_by(waves, |wave| launch_key(wave))
            .into_iter()
            .filter_map(describe)
            .collect()
    }

    /// The workgroups of the chosen waves, where those know theirs.
    pub fn workgroups(self, filter: &Filter) -> Vec<WorkgroupInfo> {
        let groups = group_by(filter.waves(self.process), |wave| {
            (launch_key(wave), wave.workgroup())
        });
        let mut launch = self.launches();
        let describe = |waves: Vec<&Wave>| {
            Some(WorkgroupInfo {
                block: waves[0].workgroup()?,
                launch: launch(waves[0]),
                waves: waves.iter().map(|wave| wave.id().0).collect(),
                lds_bytes: waves[0].lds_size(),
                focus: self.has_focus(&waves),
                states: waves
                    .iter()
                    .map(|wave| State::of(self.process, wave))
                    .collect(),
            })
        };
        groups.into_iter().filter_map(describe).collect()
    }

    /// Describes these waves, and looks each pc up once.
    pub fn waves(
        self,
        waves: impl IntoIterator<Item = &'a Wave>,
    ) -> impl Iterator<Item = WaveInfo> {
        let (mut launch, mut sources) = (self.launches(), HashMap::new());
        let source = move |pc: &u64| {
            let places = self.process.catalog().places(*pc);
            let own = places
                .iter()
                .find(|it| it.line.is_some_and(|line| !is_in_headers(line.file)));
            let place = own.or(places.first()).cloned();
            let line = place.as_ref().and_then(|place| place.line);
            Rc::new(Source {
                file: line.map(|line| line.file.into()),
                line: line.map(|line| line.line),
                function: place.map(|place| place.function),
            })
        };
        waves.into_iter().map(move |wave| WaveInfo {
            launch: launch(wave),
            id: wave.id().0,
            block: wave.workgroup(),
            position: wave.position(),
            state: State::of(self.process, wave),
            pc: Address(wave.pc()),
            source: Rc::clone(sources.entry(wave.pc()).or_insert_with_key(source)),
            lanes: wave.lanes(),
            exec: Address(wave.exec()),
            focus: self.has_focus(&[wave]),
        })
    }
}
