//! What runs: dispatches, workgroups and waves.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value, json};

use super::{Folded, list};
use crate::debuggee::Thread;
use crate::gpu::{Dispatch, Wave};
use crate::symbols::{Stopped, value};
use crate::view::monitor::filter::State;
use crate::view::monitor::table::{address, fold, or_dash, runs, span, star, table, triple};
use crate::view::monitor::{Context, Filter, Reply};
use crate::view::thread_number;

/// A wave's queue, and its dispatch's number there.
fn launch(wave: &Wave) -> (u32, Option<u64>) {
    (wave.queue().0, wave.dispatch().map(|dispatch| dispatch.id))
}

fn ids<'a>(waves: impl IntoIterator<Item = &'a &'a Wave>) -> String {
    runs(waves.into_iter().map(|wave| wave.id().0))
}

fn name_of(state: State) -> String {
    format!("{state:?}").to_lowercase()
}

/// How far a dispatch has come, in workgroups.
struct Progress {
    total: u128,
    resident: u128,
    /// Workgroups start in order, so those before the furthest one that are gone have ended.
    finished: u128,
}

impl Progress {
    fn of(dispatch: &Dispatch, waves: &[&Wave]) -> Self {
        let [width, height, depth] = dispatch.workgroups().map(u128::from);
        let flat = |[x, y, z]: [u128; 3]| (z * height + y) * width + x;
        let places = waves.iter().filter_map(|wave| wave.workgroup());
        let places: BTreeSet<_> = places.map(|place| flat(place.map(u128::from))).collect();
        let resident = places.len() as u128;
        Self {
            total: width * height * depth,
            resident,
            finished: places.last().map_or(0, |last| last + 1 - resident),
        }
    }
}

impl Context<'_> {
    fn has_focus(&self, waves: &[&Wave]) -> bool {
        (waves.iter()).any(|wave| self.thread == Thread::Wave(wave.id()))
    }

    fn kernel(&self, wave: &Wave) -> Option<String> {
        self.process.catalog().function_name(wave.dispatch()?.entry)
    }

    /// The fields that say which launch a wave belongs to, and then `more`.
    fn with_launch(&self, wave: &Wave, more: Value) -> Value {
        let mut row = json!({
            "agent": wave.agent().0,
            "queue": wave.queue().0,
            "dispatch": launch(wave).1,
            "kernel": self.kernel(wave),
        });
        if let (Value::Object(row), Value::Object(more)) = (&mut row, more) {
            row.extend(more);
        }
        row
    }

    /// A pc as `function at file:line`.
    fn place(&self, pc: u64) -> String {
        let places = self.process.catalog().places(pc);
        let Some(place) = places.first() else {
            return "??".into();
        };
        let line = place.line.map(|line| {
            let file = line.file.rsplit('/').next().unwrap_or(line.file);
            format!(" at {file}:{}", line.line)
        });
        place.function.clone() + &line.unwrap_or_default()
    }

    pub(super) fn dispatches(&self, filter: &Filter) -> Reply {
        let chosen: BTreeSet<_> = filter.waves(self.process).map(launch).collect();
        let waves = (self.process.waves()).filter(|wave| chosen.contains(&launch(wave)));
        let groups = fold(waves, |wave| launch(wave));
        let dispatches = groups.iter().filter_map(|waves| {
            let (first, dispatch) = (waves[0], waves[0].dispatch()?);
            let stopped = Stopped::new(self.process.gpu().ok()?, first.id()).ok()?;
            let arguments = value::arguments(&stopped, self.process.catalog());
            Some((waves, dispatch, Progress::of(dispatch, waves), arguments))
        });
        if self.json {
            let rows = dispatches.map(|(waves, dispatch, progress, arguments)| {
                let field = |(name, value)| (name, json!(value));
                let fields = json!({
                    "entry": address(dispatch.entry),
                    "grid_workgroups": dispatch.workgroups(),
                    "grid_work_items": dispatch.grid,
                    "workgroup_size": dispatch.workgroup_size,
                    "lds_bytes": dispatch.lds_size,
                    "private_bytes": dispatch.private_size,
                    "arguments": arguments.map(|all| Map::from_iter(all.into_iter().map(field))),
                    "workgroups_resident": progress.resident as u64,
                    "workgroups_finished": u64::try_from(progress.finished).ok(),
                    "waves": waves.len(),
                    "focus": self.has_focus(waves),
                });
                self.with_launch(waves[0], fields)
            });
            return list("dispatches", rows);
        }
        let rows = dispatches.map(|(waves, dispatch, progress, arguments)| {
            let Progress {
                total,
                resident,
                finished,
            } = progress;
            let arguments = arguments.map(|all| {
                let all = all.iter().map(|(name, value)| format!("{name}={value}"));
                format!("({})", Vec::from_iter(all).join(", "))
            });
            [
                star(self.has_focus(waves)),
                waves[0].queue().to_string(),
                dispatch.id.to_string(),
                triple(dispatch.workgroups()),
                triple(dispatch.workgroup_size),
                triple(dispatch.grid),
                format!("{finished} done, {resident} running of {total}"),
                or_dash(self.kernel(waves[0])) + &arguments.unwrap_or_default(),
            ]
        });
        let headings = [
            "",
            "Queue",
            "Id",
            "Grid",
            "Block",
            "Work-items",
            "Workgroups",
            "Kernel",
        ];
        Reply::Text(table("dispatches", headings, rows))
    }

    pub(super) fn workgroups(&self, Folded { each, filter }: &Folded) -> Reply {
        let waves = filter
            .waves(self.process)
            .filter(|it| it.workgroup().is_some());
        let groups = fold(waves, |wave| (launch(wave), wave.workgroup()));
        if self.json {
            let rows = groups.iter().map(|waves| {
                let fields = json!({
                    "block": waves[0].workgroup(),
                    "waves": Vec::from_iter(waves.iter().map(|wave| wave.id().0)),
                    "lds_bytes": waves[0].lds_size(),
                    "focus": self.has_focus(waves),
                });
                self.with_launch(waves[0], fields)
            });
            return list("workgroups", rows);
        }
        let states = |waves: &[&Wave]| -> BTreeSet<_> {
            let states = waves.iter().map(|wave| State::of(self.process, wave));
            states.map(name_of).collect()
        };
        let likeness = |waves: &Vec<&Wave>| {
            let own = each.then(|| waves[0].workgroup());
            (launch(waves[0]), states(waves), own)
        };
        let rows = fold(groups, likeness).into_iter().map(|like| {
            let (first, waves) = (like[0][0], like.concat());
            [
                star(self.has_focus(&waves)),
                like.len().to_string(),
                first.queue().to_string(),
                or_dash(launch(first).1),
                or_dash(self.kernel(first)),
                span(waves.iter().filter_map(|wave| wave.workgroup())),
                Vec::from_iter(states(&like[0])).join(","),
                ids(&waves),
            ]
        });
        let headings = [
            "", "Count", "Queue", "Dispatch", "Kernel", "Blocks", "States", "Waves",
        ];
        Reply::Text(table("workgroups", headings, rows))
    }

    pub(super) fn waves(&self, Folded { each, filter }: &Folded) -> Reply {
        let listed = self.shown.listing.waves();
        let waves: Vec<_> = filter.waves(self.process).collect();
        if self.json {
            let mut places = HashMap::new();
            let rows = waves.iter().map(|wave| {
                let pc = wave.pc();
                let catalog = self.process.catalog();
                let place = (places.entry(pc).or_insert_with(|| catalog.places(pc))).first();
                let line = place.and_then(|place| place.line);
                let fields = json!({
                    "id": wave.id().0,
                    "thread_id": thread_number(Thread::Wave(wave.id())),
                    "listed": listed.binary_search(&wave.id()).is_ok(),
                    "block": wave.workgroup(),
                    "position": wave.position(),
                    "state": State::of(self.process, wave),
                    "pc": address(pc),
                    "function": place.map(|place| &place.function),
                    "file": line.map(|line| line.file),
                    "line": line.map(|line| line.line),
                    "lanes": wave.lanes(),
                    "exec": address(wave.exec()),
                    "focus": self.has_focus(&[wave]),
                });
                self.with_launch(wave, fields)
            });
            return list("waves", rows);
        }
        let all = self.process.waves().count();
        let mut text = format!("{all} waves, {} listed", listed.len());
        if *filter != Filter::default() {
            text += &format!(", {} match", waves.len());
        }
        let likeness = |wave: &&Wave| {
            let state = State::of(self.process, wave);
            (launch(wave), wave.pc(), state, each.then(|| wave.id()))
        };
        let rows = fold(waves, likeness).into_iter().map(|like| {
            let first = like[0];
            [
                star(self.has_focus(&like)),
                like.len().to_string(),
                or_dash(self.kernel(first)),
                span(like.iter().filter_map(|wave| wave.workgroup())),
                name_of(State::of(self.process, first)),
                address(first.pc()),
                self.place(first.pc()),
                ids(&like),
            ]
        });
        let headings = [
            "", "Count", "Kernel", "Blocks", "State", "Pc", "Place", "Waves",
        ];
        Reply::Text(text + "\n" + &table("waves", headings, rows))
    }
}
