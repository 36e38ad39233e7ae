//! `monitor print` and `monitor lanes`.

use serde_json::json;

use super::table::{or_dash, runs, table};
use super::{Context, Outcome, Reply};
use crate::gpu::Lane;
use crate::inspect::{PastValue, group_by, history_of};
use crate::symbols::value::{Expression, Value};

/// The number after a leading `--frame`, and the rest.
pub(super) fn take_frame(text: &str) -> Outcome<(usize, &str)> {
    let Some(rest) = text.strip_prefix("--frame") else {
        return Ok((0, text));
    };
    let parts = rest
        .trim_start_matches(['=', ' '])
        .split_once(char::is_whitespace);
    let parsed = parts.and_then(|(number, rest)| Some((number.parse().ok()?, rest.trim_start())));
    Ok(parsed.ok_or("give --frame a frame's number, and then an expression")?)
}

impl Context<'_> {
    /// In a frame of the thread in focus.
    pub(super) fn value_of(&self, text: &str, frame: usize) -> Outcome<Value> {
        match self.inspector().in_frame(
            &Expression::parse(text)?,
            self.thread,
            frame,
            |bound, source| bound.value(source),
        )?? {
            Value::Unavailable(why) => Err(why.into()),
            value => Ok(value),
        }
    }

    pub(super) fn print(&self, text: &str) -> Outcome {
        let (frame, text) = take_frame(text)?;
        let value = self.value_of(text, frame)?;
        let place = self
            .wave()
            .map(|wave| (wave.id().0, self.process.focus(wave).0));
        Ok(match (place, self.json) {
            (Ok((id, lane)), true) => {
                Reply::Json(json!({"wave": id, "lane": lane, "value": value}))
            }
            (Ok((id, lane)), false) => Reply::Text(format!("wave {id}, lane {lane}: {value}\n")),
            (Err(_), true) => Reply::Json(json!({"value": value})),
            (Err(_), false) => Reply::Text(format!("host: {value}\n")),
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
        let (frame, text) = take_frame(text)?;
        let values =
            self.inspector()
                .evaluate(&Expression::parse(text)?, wave, wave.lane_mask(), frame)?;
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
