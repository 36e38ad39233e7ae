//! The commands that make waves stop: `break`, `break-on-launch`, `delete` and `autostep`.

use std::rc::Rc;

use serde_json::json;

use super::{Context, Outcome, Reply, words};
use crate::debuggee::{Autostep, FirstOfDispatch, SourceBreakpoint};
use crate::symbols::value::Expression;
use crate::symbols::{KernelPattern, SourcePlace};

impl Context<'_> {
    pub(super) fn add_breakpoint(&mut self, text: &str) -> Outcome {
        let (place, condition) = match words::split_at_if(text) {
            Some((place, condition)) => (place, Some(Rc::new(Expression::parse(condition)?) as _)),
            None if text.ends_with(" if") => return Err("expected a condition after `if`".into()),
            None => (text, None),
        };
        self.plant(SourceBreakpoint {
            place: words::unquote(place.trim()).parse()?,
            condition,
            text: text.to_owned(),
        })
    }

    pub(super) fn break_on_launch(&mut self, kernel: Option<String>) -> Outcome {
        let pattern = kernel.map(KernelPattern::from).unwrap_or_default();
        self.plant(SourceBreakpoint {
            text: format!("launch of {pattern}"),
            place: SourcePlace::Kernels(pattern),
            condition: Some(Rc::new(FirstOfDispatch::after(self.process))),
        })
    }

    fn plant(&mut self, breakpoint: SourceBreakpoint) -> Outcome {
        self.process.gpu()?;
        let added = self.process.places().add_breakpoint(breakpoint);
        Ok(self.breakpoints(|number| number == added))
    }

    /// Describes the monitor breakpoints that have these numbers.
    pub(super) fn breakpoints(&self, wanted: impl Fn(usize) -> bool) -> Reply {
        let points = (self.process.source_breakpoints()).filter(|(number, ..)| wanted(*number));
        if self.json {
            let points = points.map(|(number, point, planted)| {
                json!({"number": number, "text": point.text, "locations": planted})
            });
            return Reply::Json(json!({"breakpoints": Vec::from_iter(points)}));
        }
        let lines = points.map(|(number, point, planted)| {
            let state = match planted {
                0 => "pending until its code is loaded".into(),
                1 => "1 location".into(),
                count => format!("{count} locations"),
            };
            format!("monitor breakpoint {number}: {} ({state})\n", point.text)
        });
        let text = Some(lines.collect::<String>()).filter(|text| !text.is_empty());
        Reply::Text(text.unwrap_or_else(|| "no monitor breakpoints\n".into()))
    }

    pub(super) fn delete(&mut self, number: Option<usize>) -> Outcome<String> {
        match number {
            Some(number) if !self.process.places().delete_breakpoint(number) => {
                return Err(format!("there is no monitor breakpoint {number}").into());
            }
            Some(_) => {}
            None => self.process.places().delete_breakpoints(),
        }
        Ok(String::new())
    }

    pub(super) fn autostep(&mut self, place: &str) -> Outcome<String> {
        if place == "off" {
            self.process.places().clear_autosteps()?;
            return Ok("waves run freely\n".into());
        }
        let address = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        let ends = place.split_once('-');
        let range = ends.and_then(|(start, end)| Some(address(start)?..address(end)?));
        let (autostep, extent) = match range {
            Some(range) => (Autostep::Range(range), format!("within {place}")),
            None => (
                Autostep::From(place.parse::<SourcePlace>()?),
                format!("from {place} to their end"),
            ),
        };
        self.process.places().add_autostep(autostep)?;
        Ok(format!(
            "waves are stepped {extent}, which is slow but exact\n"
        ))
    }
}
