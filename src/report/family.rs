//! The reports of a process and of those below it, as one. Each may come from a different tracer,
//! so they are put together after they have been rendered.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::Value;

use super::text::{Plain, list};
use super::tree::named;
use super::{Outline, Report, Style, json_line};
use crate::inspect::group_by;

/// A report in both its forms.
pub struct Rendered {
    pub json: String,
    pub text: String,
}

impl Rendered {
    pub fn of(report: &Report, verbose: bool) -> Self {
        let [json, text] = [true, false].map(|json| report.render(Style { json, verbose }));
        Self { json, text }
    }
}

pub struct Family {
    pub first: Rendered,
    pub others: Vec<Rendered>,
    /// Why some processes are left out.
    pub missing: Vec<String>,
}

impl Family {
    pub fn render(self, style: Style) -> serde_json::Result<String> {
        match (
            self.others.is_empty() && self.missing.is_empty(),
            style.json,
        ) {
            (true, true) => Ok(self.first.json),
            (true, false) => Ok(self.first.text),
            (false, true) => self.json(),
            (false, false) => self.text(style.verbose),
        }
    }

    fn json(self) -> serde_json::Result<String> {
        let mut first: serde_json::Map<String, Value> = serde_json::from_str(&self.first.json)?;
        let others = self.others.iter().map(|it| serde_json::from_str(&it.json));
        first.insert(
            "others".into(),
            Value::Array(others.collect::<Result<_, _>>()?),
        );
        if let Some(Value::Array(missing)) = first.get_mut("missing") {
            missing.extend(self.missing.into_iter().map(Value::String));
        }
        Ok(json_line(&first))
    }

    /// Like processes fold. Those with waves come first, and among them the rarest kind.
    fn text(self, verbose: bool) -> serde_json::Result<String> {
        let all = [self.first].into_iter().chain(self.others);
        let all = all.map(|it| Ok((serde_json::from_str::<Outline>(&it.json)?, it.text)));
        let mut sets = group_by(
            all.collect::<serde_json::Result<Vec<_>>>()?,
            |(outline, _)| outline.likeness(),
        );
        sets.sort_by_key(|set| (!set[0].0.has_waves(), set.len()));
        let mut parts = Vec::from_iter(odd_ranks(&sets));
        for set in sets {
            let (shown, like) = set.split_at(if verbose { set.len() } else { 1 });
            parts.extend(shown.iter().map(|(_, text)| text.clone()));
            let name = |(it, _): &(Outline, _)| {
                let rank = it.rank.map(|rank| format!(" (rank {rank})"));
                format!("{}{}", it.pid.unwrap_or_default(), rank.unwrap_or_default())
            };
            if let Some(last) = parts.last_mut().filter(|_| !like.is_empty()) {
                let noun = if like.len() == 1 {
                    "process"
                } else {
                    "processes"
                };
                let _ = writeln!(
                    last,
                    "At the same places: {noun} {}",
                    list(&Vec::from_iter(like.iter().map(name)))
                );
            }
        }
        parts.extend(
            self.missing
                .iter()
                .map(|what| format!("Missing: {}\n", Plain(what))),
        );
        Ok(parts.join("\n"))
    }
}

/// A line that names the ranks that are not as most are.
fn odd_ranks(sets: &[Vec<(Outline, String)>]) -> Option<String> {
    let outlines = || {
        sets.iter()
            .enumerate()
            .flat_map(|(kind, set)| set.iter().map(move |(it, _)| (kind, it)))
    };
    let has_workers = outlines().any(|(_, it)| it.local_rank.is_some());
    let mut ranks = BTreeMap::<u32, BTreeSet<usize>>::new();
    for (kind, outline) in outlines().filter(|(_, it)| it.local_rank.is_some() || !has_workers) {
        if let Some(rank) = outline.rank {
            ranks.entry(rank).or_default().insert(kind);
        }
    }
    let alike = group_by(&ranks, |(_, kinds)| *kinds).into_iter();
    let mut alike =
        Vec::from_iter(alike.map(|set| Vec::from_iter(set.into_iter().map(|(rank, _)| *rank))));
    alike.sort_by_key(Vec::len);
    odd_ones(&alike)
}

/// Given sets of like ranks, smallest first: a line on those outside the largest, if that stands out.
fn odd_ones(alike: &[Vec<u32>]) -> Option<String> {
    let (most, rest) = alike.split_last()?;
    let mut odd = rest.concat();
    odd.sort_unstable();
    (rest.last()?.len() < most.len()).then(|| {
        format!(
            "Unlike the rest: {}. Alike: {}.\n",
            named(&odd),
            named(most)
        )
    })
}
