//! The tables of dispatches, workgroups and waves.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Folded, Row};
use crate::command::table::{or_dash, runs, span, star, triple};
use crate::command::{Context, Reply};
use crate::gpu::WaveId;
use crate::inspect::{DispatchInfo, Filter, State, WaveInfo, WorkgroupInfo, group_by};
use crate::symbols::shortened;

fn name_of(state: &State) -> String {
    format!("{state:?}").to_lowercase()
}

impl Row<8> for DispatchInfo {
    const NAME: &str = "dispatches";
    const HEADINGS: [&str; 8] = [
        "",
        "Queue",
        "Id",
        "Grid",
        "Block",
        "Work-items",
        "Workgroups",
        "Kernel",
    ];

    fn cells(like: &[Self]) -> [String; 8] {
        let it = &like[0];
        let total: u128 = it.grid_workgroups.map(u128::from).iter().product();
        let arguments = it.arguments.as_ref().map(|all| {
            let all = all.iter().map(|(name, value)| format!("{name}={value}"));
            format!("({})", Vec::from_iter(all).join(", "))
        });
        let (finished, resident) = (or_dash(it.workgroups_finished), it.workgroups_resident);
        [
            star(it.focus),
            it.launch.queue.to_string(),
            or_dash(it.launch.dispatch),
            triple(it.grid_workgroups),
            triple(it.workgroup_size),
            triple(it.grid_work_items),
            format!("{finished} done, {resident} running of {total}"),
            or_dash(it.launch.kernel.as_ref()) + &arguments.unwrap_or_default(),
        ]
    }
}

impl Row<8> for WorkgroupInfo {
    const NAME: &str = "workgroups";
    const HEADINGS: [&str; 8] = [
        "", "Count", "Queue", "Dispatch", "Kernel", "Blocks", "States", "Waves",
    ];

    fn cells(like: &[Self]) -> [String; 8] {
        let first = &like[0];
        let states = BTreeSet::from_iter(first.states.iter().map(name_of));
        [
            star(like.iter().any(|it| it.focus)),
            like.len().to_string(),
            first.launch.queue.to_string(),
            or_dash(first.launch.dispatch),
            or_dash(
                first
                    .launch
                    .kernel
                    .as_ref()
                    .map(|it| shortened(it.to_string())),
            ),
            span(like.iter().map(|it| it.block)),
            Vec::from_iter(states).join(","),
            runs(like.iter().flat_map(|it| it.waves.iter().copied())),
        ]
    }
}

/// A wave, and what the client knows of it.
#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    wave: WaveInfo,
    thread_id: u64,
    listed: bool,
}

impl Row<8> for Listed {
    const NAME: &str = "waves";
    const HEADINGS: [&str; 8] = [
        "", "Count", "Kernel", "Blocks", "State", "Pc", "Place", "Waves",
    ];

    fn cells(like: &[Self]) -> [String; 8] {
        let (first, waves) = (&like[0].wave, like.iter().map(|it| &it.wave));
        let source = &first.source;
        let line =
            source.file.as_ref().zip(source.line).map(|(file, line)| {
                format!(" at {}:{line}", file.rsplit('/').next().unwrap_or(file))
            });
        [
            star(waves.clone().any(|it| it.focus)),
            like.len().to_string(),
            or_dash(
                first
                    .launch
                    .kernel
                    .as_ref()
                    .map(|it| shortened(it.to_string())),
            ),
            span(waves.clone().filter_map(|it| it.block)),
            name_of(&first.state),
            first.pc.to_string(),
            source.function.clone().unwrap_or("??".into()) + &line.unwrap_or_default(),
            runs(waves.map(|it| it.id)),
        ]
    }
}

impl Context<'_> {
    pub(super) fn workgroups(&self, Folded { each, filter }: &Folded) -> Reply {
        let likeness = |it: &WorkgroupInfo| {
            (
                it.launch.clone(),
                it.states.clone(),
                each.then_some(it.block),
            )
        };
        self.folded(self.inspector().workgroups(filter), |all| {
            group_by(all, likeness)
        })
    }

    pub(super) fn waves(&self, Folded { each, filter }: &Folded) -> Reply {
        let listed = self.client.listed();
        let waves = self.inspector().waves(filter.waves(self.process));
        let waves = Vec::from_iter(waves.map(|wave| Listed {
            thread_id: self.client.thread_id(WaveId(wave.id)),
            listed: listed.binary_search(&WaveId(wave.id)).is_ok(),
            wave,
        }));
        let mut counts = format!(
            "{} waves, {} listed",
            self.process.waves().count(),
            listed.len()
        );
        if *filter != Filter::default() {
            counts += &format!(", {} match", waves.len());
        }
        let likeness = |Listed { wave, .. }: &Listed| {
            (
                wave.launch.clone(),
                wave.pc,
                wave.state,
                each.then_some(wave.id),
            )
        };
        match self.folded(waves, |all| group_by(all, likeness)) {
            Reply::Text(table) => Reply::Text(counts + "\n" + &table),
            json => json,
        }
    }
}
