//! `monitor disassemble`.

use std::collections::HashMap;

use clap::Args;

use super::{Context, Outcome, Reply};
use crate::inspect::{Disassembler, Inspector, Instruction};
use crate::symbols::{Catalog, SourcePlace, read_source};

#[derive(Args)]
pub struct Extent {
    /// Where [default: the pc of the wave in focus]
    #[arg(value_name = "FUNCTION|FILE:LINE|0xADDRESS")]
    place: Option<String>,
    /// So many instructions from there, in place of the whole function
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=Disassembler::MOST.into()))]
    count: Option<u32>,
}

/// The address that a user's word stands for.
fn locate(catalog: &Catalog, place: &str) -> Outcome<Option<u64>> {
    if let Some(digits) = place.strip_prefix("0x") {
        let at = u64::from_str_radix(digits, 16);
        let at = at.map_err(|_| format!("`{place}` is not an address"))?;
        return Ok(catalog.find(at).map(|_| at));
    }
    let place: SourcePlace = place.parse()?;
    let mut found = catalog.iter().map(|(_, loaded)| place.starts(loaded));
    Ok(found.find_map(|addresses| addresses.first().copied()))
}

impl Context<'_> {
    pub(super) fn disassemble(&mut self, extent: &Extent) -> Outcome {
        let (loaded, unloaded) = (self.process.catalog(), self.client.unloaded_code());
        let (catalog, start) = match &extent.place {
            None => (loaded, self.wave()?.pc()),
            Some(place) => match locate(loaded, place)? {
                Some(start) => (loaded, start),
                None => (
                    unloaded,
                    locate(unloaded, place)?.ok_or(format!("no GPU code is loaded at {place}"))?,
                ),
            },
        };
        let inspector = Inspector::new(self.process).focused_on(self.thread.wave());
        let listing = self
            .state
            .disassembler
            .list(inspector, catalog, start, extent.count);
        let listing = listing.ok_or(format!(
            "{start:#x} is in no GPU function of a known target"
        ))?;
        Ok(match self.json {
            true => Reply::json(listing),
            false => Reply::Text(text(listing.warning, &listing.instructions)),
        })
    }
}

/// The instructions, each run of them under its line of source.
fn text(warning: Option<String>, instructions: &[Instruction]) -> String {
    let mut lines = Vec::from_iter(warning);
    let label = |it: &Instruction| format!("<{}>:", it.symbol.as_deref().unwrap_or_default());
    let width = instructions
        .last()
        .map_or(0, |last| label(last).chars().count());
    let mut sources: HashMap<&str, Vec<String>> = HashMap::new();
    let mut last = None;
    for it in instructions {
        if let Some(place @ (file, line)) = it.file.as_deref().zip(it.line)
            && last.replace(place) != Some(place)
        {
            let source = sources.entry(file).or_insert_with(|| {
                let whole = read_source(file).unwrap_or_default();
                whole
                    .lines()
                    .map(|it| it.trim().replace('\t', " "))
                    .collect()
            });
            let name = file.rsplit('/').next().unwrap_or(file);
            let source = source.get(line as usize - 1).map_or("", String::as_str);
            lines.push(format!("{name}:{line}  {source}").trim_end().to_owned());
        }
        let mark = if it.pc { "=>" } else { "" };
        lines.push(format!(
            "{mark:2} {} {:<width$}  {}",
            it.address,
            label(it),
            it.text
        ));
    }
    lines.join("\n") + "\n"
}
