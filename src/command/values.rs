//! `monitor print` and `monitor lanes`.

use serde_json::json;

use super::table::{or_dash, runs, table};
use super::{Context, Outcome, Reply};
use crate::gpu::Lane;
use crate::inspect::{PastValue, group_by, history_of};
use crate::symbols::value::{Expression, Value};

impl Context<'_> {
    /// An expression's value in each of some lanes of the wave in focus.
    fn evaluate(&self, text: &str, lanes: u64) -> Outcome<Vec<(Lane, Value)>> {
        Ok(self
            .inspector()
            .evaluate(&Expression::parse(text)?, self.wave()?, lanes)?)
    }

    pub(super) fn print(&self, text: &str) -> Outcome {
        let wave = self.wave()?;
        let (id, lane) = (wave.id().0, self.process.focus(wave));
        Ok(match self.evaluate(text, 1 << lane.0)?.remove(0).1 {
            Value::Unavailable(why) => return Err(why.into()),
            value if self.json => Reply::Json(json!({"wave": id, "lane": lane.0, "value": value})),
            value => Reply::Text(format!("wave {id}, lane {lane}: {value}\n")),
        })
    }

    pub(super) fn history(&mut self, name: &str) -> Outcome {
        let (wave, lane) = (self.wave()?.id(), self.process.lane_of(self.thread));
        let history = history_of(self.process, wave, lane, name)?;
        if self.json {
            return Ok(Reply::json(history));
        }
        let row = |it: &PastValue| {
            let place = it
                .file
                .as_ref()
                .zip(it.line)
                .map(|(file, line)| format!("{file}:{line}"));
            [it.value.to_string(), or_dash(place)]
        };
        let mut text = table(
            &format!("value of `{name}` is known in lane {lane}"),
            ["Value", "From"],
            history.values.iter().map(row),
        );
        if !history.is_whole {
            text += "it may have had others before those\n";
        }
        Ok(Reply::Text(text))
    }

    pub(super) fn print_lanes(&self, text: &str) -> Outcome {
        let wave = self.wave()?;
        let values = self.evaluate(text, wave.lane_mask())?;
        let is_active = |lane: Lane| wave.exec() >> lane.0 & 1 == 1;
        if self.json {
            let lanes = values.iter().map(
                |(lane, value)| json!({"lane": lane.0, "active": is_active(*lane), "value": value}),
            );
            let lanes = Vec::from_iter(lanes);
            return Ok(Reply::Json(json!({"wave": wave.id().0, "lanes": lanes})));
        }
        let texts = values
            .iter()
            .map(|(lane, value)| (*lane, value.to_string()));
        let mut text = self.process.describe().wave_name(wave) + "\n";
        for like in group_by(texts, |(lane, value)| (is_active(*lane), value.clone())) {
            let (first, value) = &like[0];
            let noun = if like.len() == 1 { "lane" } else { "lanes" };
            let lanes = runs(like.iter().map(|(lane, _)| lane.0.into()));
            let state = if is_active(*first) { "" } else { " (inactive)" };
            text += &format!("{noun} {lanes}{state}: {value}\n");
        }
        Ok(Reply::Text(text))
    }
}
