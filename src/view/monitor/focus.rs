//! `monitor focus`.

use clap::Args;
use serde_json::json;

use super::filter::{Coordinates, Filter, contains};
use super::{Context, Outcome, Reply};
use crate::debuggee::Thread;
use crate::gpu::{Lane, Wave};
use crate::view::{Client, thread_number};

/// A work-item. What is left out stays as near to the present focus as it can.
#[derive(Args, Default, PartialEq)]
pub struct Target {
    /// Its place in its workgroup: threadIdx
    #[arg(long, value_name = "X,Y,Z")]
    thread: Option<Coordinates>,
    /// Its place in the whole grid: blockIdx * blockDim + threadIdx
    #[arg(long, value_name = "X,Y,Z")]
    global: Option<Coordinates>,
    /// Its lane
    #[arg(long)]
    lane: Option<u8>,
    #[command(flatten)]
    filter: Filter,
}

/// A lane's place in the whole grid.
pub fn global_index(wave: &Wave, lane: Lane) -> Option<[u32; 3]> {
    let (size, block) = (wave.dispatch()?.workgroup_size, wave.workgroup()?);
    let item = wave.work_item(lane)?;
    Some(std::array::from_fn(|axis| {
        block[axis]
            .saturating_mul(size[axis])
            .saturating_add(item[axis])
    }))
}

impl Target {
    /// The lane of this wave that is meant: `preferred` if that fits.
    fn lane_in(&self, wave: &Wave, preferred: Lane) -> Option<Lane> {
        let fits = |lane: &Lane| {
            self.lane.is_none_or(|wanted| wanted == lane.0)
                && contains(&self.thread, wave.work_item(*lane))
                && (self.global.is_none() || contains(&self.global, global_index(wave, *lane)))
        };
        let present = wave.lane_mask();
        (Lane::each_of(present & 1 << preferred.0).chain(Lane::each_of(present))).find(fits)
    }
}

impl Context<'_> {
    pub(super) fn focus(&mut self, target: &Target) -> Outcome {
        if *target == Target::default() {
            return self.describe_focus(String::new(), false);
        }
        let (id, lane) = {
            let (wave, lane) = self.find(target).ok_or(
                "no wave on the GPU has such a work-item. If it has yet to start, \
                 `monitor break PLACE if CONDITION` stops it",
            )?;
            (wave.id(), lane)
        };
        let thread = self.process.id(Thread::Wave(id));
        let is_known = self.shown.listing.waves().contains(&id) && self.state.visit != Some(thread);
        let is_other = self.thread != thread.thread;
        self.list(id);
        self.process.set_focus(id, lane);
        self.process.attend(thread.thread);
        (self.thread, self.state.chosen) = (thread.thread, Some(thread));
        let needs_stop = self.client == Client::Lldb && !is_known;
        self.state.visit = needs_stop.then_some(thread);

        // No packet can change a client's selected thread, or make it forget what it has read.
        let number = thread_number(thread.thread);
        let advice = match (self.client, is_other) {
            _ if needs_stop => "`continue` takes lldb there, and runs nothing\n".into(),
            (Client::Gdb, false) => format!("take gdb there with `set $lane = {lane}`\n"),
            (Client::Lldb, false) => format!("take lldb there with `register write lane {lane}`\n"),
            (Client::Gdb, true) => format!(
                "take gdb there with `thread find {number}`, `thread N` and `set $lane = {lane}`\n"
            ),
            (Client::Lldb, true) => format!(
                "take lldb there with `thread select -t {number}` and `register write lane {lane}`\n"
            ),
        };
        self.describe_focus(advice, needs_stop)
    }

    fn find<'a>(&'a self, target: &'a Target) -> Option<(&'a Wave, Lane)> {
        let here = self.wave().ok();
        let launch = |wave: &Wave| (wave.queue(), wave.dispatch().map(|dispatch| dispatch.id));
        let distance = |wave: &Wave| {
            here.map(|here| {
                [
                    launch(wave) != launch(here),
                    wave.workgroup() != here.workgroup(),
                    wave.position() != here.position(),
                ]
            })
        };
        let found = target.filter.waves(self.process).filter_map(|wave| {
            // In another block, the same thread.
            let model = here.filter(|_| target.filter.block.is_some());
            let preferred = self.process.focus(model.unwrap_or(wave));
            Some((wave, target.lane_in(wave, preferred)?))
        });
        found.min_by_key(|(wave, _)| distance(wave))
    }

    fn describe_focus(&self, advice: String, needs_stop: bool) -> Outcome {
        let wave = self.wave()?;
        let lane = self.process.focus(wave);
        if self.json {
            return Ok(Reply::Json(json!({
                "wave": wave.id().0,
                "thread_id": thread_number(self.thread),
                "lane": lane.0,
                "active": wave.exec() >> lane.0 & 1 == 1,
                "block": wave.workgroup(),
                "thread": wave.work_item(lane),
                "global": global_index(wave, lane),
                "needs_stop": needs_stop,
            })));
        }
        let (name, item) = (self.process.wave_name(wave), self.process.focus_name(wave));
        Ok(Reply::Text(format!("{name}, {item}\n{advice}")))
    }
}
