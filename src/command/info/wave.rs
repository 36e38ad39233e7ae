//! The inside of one wave: its lanes and its registers.

use clap::Args;
use serde_json::{Map, json};
use wavestub_arch::Register;

use crate::command::table::{aligned, runs, span, star, table};
use crate::command::{Context, Outcome, Reply};
use crate::gpu::Wave;
use crate::inspect::{LaneInfo, LaneState, Numbers, allows, group_by};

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

impl Context<'_> {
    fn heading(&self, wave: &Wave) -> String {
        let (name, item) = (
            self.process.describe().wave_name(wave),
            self.process.describe().focus_name(wave),
        );
        format!("{name}: focus on {item}\n")
    }

    pub(super) fn lanes(&self, choice: &Lanes) -> Outcome {
        let wave = self.wave()?;
        let mut lanes = self.inspector().lanes(wave);
        lanes.retain(|it| {
            allows(&choice.lane, Some(it.lane.into()))
                && (choice.state.is_empty() || choice.state.contains(&it.state))
        });
        if self.json {
            return Ok(Reply::Json(json!({"wave": wave.id().0, "lanes": lanes})));
        }
        let groups = group_by(lanes, |it: &LaneInfo| {
            (it.state, choice.each.then_some(it.lane))
        });
        let rows = groups.iter().map(|like| {
            [
                star(like.iter().any(|it| it.focus)),
                like[0].state.text().into(),
                runs(like.iter().map(|it| it.lane.into())),
                span(like.iter().filter_map(|it| it.thread)),
            ]
        });
        let table = table("lanes", ["", "State", "Lanes", "Threads"], rows);
        Ok(Reply::Text(self.heading(wave) + &table))
    }

    pub(super) fn registers(&self) -> Outcome {
        let wave = self.wave()?;
        let lane = self.process.focus(wave);
        let values = self.inspector().registers(wave, lane)?.into_iter();
        let values = values.map(|(register, mut bytes)| {
            bytes.reverse();
            (register, format!("0x{}", hex::encode(bytes)))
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
        for registers in group_by(values, bank) {
            let across = bank(&registers[0]).map_or(1, |_| REGISTERS_ACROSS);
            let cells = |(name, value): &(Register, String)| [name.to_string(), value.clone()];
            let rows = (registers.chunks(across)).map(|row| row.iter().flat_map(cells).collect());
            text += &aligned(&rows.collect::<Vec<_>>());
        }
        Ok(Reply::Text(text))
    }
}
