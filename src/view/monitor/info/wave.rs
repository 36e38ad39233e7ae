//! The inside of one wave: its lanes and its registers.

use clap::{Args, ValueEnum};
use serde::Serialize;
use serde_json::{Map, json};
use wavestub_arch::Register;

use crate::gpu::{Lane, Wave};
use crate::view::monitor::filter::{Numbers, allows};
use crate::view::monitor::focus::global_index;
use crate::view::monitor::table::{aligned, fold, runs, span, star, table};
use crate::view::monitor::{Context, Outcome, Reply};

/// How many numbered registers share a line.
const REGISTERS_ACROSS: usize = 4;

#[derive(Args)]
pub struct Lanes {
    /// Give each a row of its own
    #[arg(long)]
    each: bool,
    /// Only these lanes, as in 0-7,32
    #[arg(long, value_name = "LANES")]
    lane: Option<Numbers>,
    /// Only lanes in this state
    #[arg(long, value_delimiter = ',')]
    state: Vec<LaneState>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum LaneState {
    Active,
    Inactive,
    Unused,
}

impl LaneState {
    fn of(wave: &Wave, lane: Lane) -> Self {
        match [wave.lane_mask(), wave.exec()].map(|mask| mask >> lane.0 & 1) {
            [0, _] => Self::Unused,
            [_, 0] => Self::Inactive,
            _ => Self::Active,
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Inactive => "inactive",
            Self::Unused => "no work-item",
        }
    }
}

impl Context<'_> {
    fn heading(&self, wave: &Wave) -> String {
        let (name, item) = (self.process.wave_name(wave), self.process.focus_name(wave));
        format!("{name}: focus on {item}\n")
    }

    pub(super) fn lanes(&self, choice: &Lanes) -> Outcome {
        let wave = self.wave()?;
        let focus = self.process.focus(wave);
        let lanes =
            (0..wave.lanes() as u8).map(|lane| (Lane(lane), LaneState::of(wave, Lane(lane))));
        let lanes = lanes.filter(|(lane, state)| {
            allows(&choice.lane, Some(lane.0.into()))
                && (choice.state.is_empty() || choice.state.contains(state))
        });
        if self.json {
            let rows = lanes.map(|(lane, state)| {
                json!({
                    "lane": lane.0,
                    "state": state,
                    "thread": wave.work_item(lane),
                    "global": global_index(wave, lane),
                    "focus": lane == focus,
                })
            });
            let rows = Vec::from_iter(rows);
            return Ok(Reply::Json(json!({"wave": wave.id().0, "lanes": rows})));
        }
        let groups = fold(lanes, |(lane, state)| {
            (*state, choice.each.then_some(*lane))
        });
        let rows = groups.iter().map(|like| {
            let lanes = like.iter().map(|(lane, _)| *lane);
            [
                star(lanes.clone().any(|lane| lane == focus)),
                like[0].1.text().into(),
                runs(lanes.clone().map(|lane| lane.0.into())),
                span(lanes.filter_map(|lane| wave.work_item(lane))),
            ]
        });
        let table = table("lanes", ["", "State", "Lanes", "Threads"], rows);
        Ok(Reply::Text(self.heading(wave) + &table))
    }

    pub(super) fn registers(&self) -> Outcome {
        let (gpu, wave) = (self.process.gpu()?, self.wave()?);
        let lane = self.process.focus(wave);
        let values = Register::all().filter_map(|register| {
            let whole = gpu.read_register(wave.id(), register).ok()?;
            let mut bytes = match register {
                Register::Ttmp(_) => return None,
                _ if register.is_vector() => whole.chunks(4).nth(lane.0.into())?.to_vec(),
                _ => whole,
            };
            bytes.reverse();
            Some((register, format!("0x{}", hex::encode(bytes))))
        });
        if self.json {
            let values = values.map(|(register, value)| (register.to_string(), value.into()));
            let (id, values) = (wave.id().0, Map::from_iter(values));
            let reply = json!({"wave": id, "lane": lane.0, "registers": values});
            return Ok(Reply::Json(reply));
        }
        let bank = |(register, _): &(Register, String)| match register {
            Register::Scalar(_)
            | Register::Vector(_)
            | Register::HighVector(_)
            | Register::Acc(_) => Some(std::mem::discriminant(register)),
            _ => None,
        };
        let mut text = self.heading(wave);
        for registers in fold(values, bank) {
            let across = bank(&registers[0]).map_or(1, |_| REGISTERS_ACROSS);
            let cells = |(name, value): &(Register, String)| [name.to_string(), value.clone()];
            let rows = (registers.chunks(across)).map(|row| row.iter().flat_map(cells).collect());
            text += &aligned(&rows.collect::<Vec<_>>());
        }
        Ok(Reply::Text(text))
    }
}
