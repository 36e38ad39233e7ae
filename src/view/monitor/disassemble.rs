//! `monitor disassemble`.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use wavestub_arch::instruction::{self, Flow};

use super::table::address;
use super::{Context, Outcome, Reply};
use crate::symbols::{
    Catalog, ElfAddress, Loaded, SourceLine, SourcePlace, Symbol, disassembly, read_source, unwind,
};

/// The most instructions in one answer.
const MOST_INSTRUCTIONS: u32 = 20_000;
/// The cache is emptied when it has this many.
const MOST_CACHED: usize = 100_000;

#[derive(Args)]
pub struct Extent {
    /// Where [default: the pc of the wave in focus]
    #[arg(value_name = "FUNCTION|FILE:LINE|0xADDRESS")]
    place: Option<String>,
    /// So many instructions from there, in place of the whole function
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=MOST_INSTRUCTIONS.into()))]
    count: Option<u32>,
}

/// The text of instructions, by their target, wave size and bytes.
pub type Cache = HashMap<(&'static str, u32, Vec<u8>), String>;

struct Row<'a> {
    address: u64,
    bytes: &'a [u8],
    /// Where it branches to, or what it calls.
    target: Option<u64>,
}

/// The instructions of a function.
fn rows<'a>(loaded: &'a Loaded, function: &Symbol) -> Option<Vec<Row<'a>>> {
    let code = loaded.object.code(function.range.clone())?;
    let calls = unwind::call_targets(&loaded.object, function);
    let sweep = instruction::sweep(loaded.object.target()?.family, code);
    let rows = sweep.map(|(offset, instruction)| {
        let at = ElfAddress(function.range.start.0 + offset as u64);
        let target = match instruction.map(|instruction| instruction.flow) {
            Some(Flow::Branch(by) | Flow::BranchIf(_, by) | Flow::Call(_, by)) => {
                Some(ElfAddress(at.0.wrapping_add_signed(by.into())))
            }
            _ => calls.get(&at).copied(),
        };
        Row {
            address: loaded.bias.load(at),
            bytes: &code[offset..][..instruction.map_or(4, |instruction| instruction.length)],
            target: target.map(|target| loaded.bias.load(target)),
        }
    });
    Some(rows.collect())
}

/// An address as `name+12`.
fn label(catalog: &Catalog, at: u64) -> Option<String> {
    let loaded = catalog.find(at)?;
    let function = loaded.function_at(at)?;
    let name = function.display_name();
    Some(match at - loaded.bias.load(function.range.start) {
        0 => name,
        offset => format!("{name}+{offset}"),
    })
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

fn raw_words(bytes: &[u8]) -> String {
    let words = bytes.as_chunks::<4>().0.iter();
    let words: Vec<_> =
        (words.map(|word| format!("{:#010x}", u32::from_le_bytes(*word)))).collect();
    format!(".long {}", words.join(", "))
}

impl Context<'_> {
    pub(super) fn disassemble(&mut self, extent: &Extent) -> Outcome {
        let wave = self.wave().ok().map(|wave| (wave.pc(), wave.lanes()));
        let runtime = self.runtime_folder();
        let loaded = self.process.catalog();
        let (catalog, start) = match &extent.place {
            None => (loaded, self.wave()?.pc()),
            Some(place) => match locate(loaded, place)? {
                Some(start) => (loaded, start),
                None => {
                    let unloaded = self.shown.announcer.placeholders();
                    let start = locate(unloaded, place)?;
                    (
                        unloaded,
                        start.ok_or(format!("no GPU code is loaded at {place}"))?,
                    )
                }
            },
        };
        let nowhere = || format!("{start:#x} is in no GPU function of a known target");
        let loaded = catalog.find(start).ok_or_else(nowhere)?;
        let function = loaded.function_at(start).ok_or_else(nowhere)?;
        let target = loaded.object.target().ok_or_else(nowhere)?;
        let mut rows = rows(loaded, function).ok_or_else(nowhere)?;
        if extent.count.is_some() || rows.len() > MOST_INSTRUCTIONS as usize {
            rows.retain(|row| row.address + row.bytes.len() as u64 > start);
            rows.truncate(extent.count.unwrap_or(MOST_INSTRUCTIONS) as usize);
        }

        let usual = if target.family.has_wave32() { 32 } else { 64 };
        let here = wave.filter(|(pc, _)| loaded.range().contains(pc));
        let lanes = here.map_or(usual, |(_, lanes)| lanes);
        let cache = &mut self.state.disassembly;
        if cache.len() > MOST_CACHED {
            cache.clear();
        }
        let key = |bytes: &[u8]| (target.name, lanes, bytes.to_vec());
        let all = rows.iter().map(|row| row.bytes);
        let new: Vec<_> = all.filter(|it| !cache.contains_key(&key(it))).collect();
        let mut warning = None;
        if !new.is_empty() {
            match disassembly::disassemble(target, lanes, runtime.as_deref(), &new) {
                Ok(texts) => cache.extend(new.into_iter().map(key).zip(texts)),
                Err(error) => warning = Some(format!("showing raw words: {error}")),
            }
        }
        let listing = Listing {
            catalog,
            pc: wave.map(|(pc, _)| pc),
            warning,
            text: &|row| {
                let text = cache.get(&key(row.bytes)).filter(|text| !text.is_empty());
                text.cloned().unwrap_or_else(|| raw_words(row.bytes))
            },
        };
        Ok(match self.json {
            true => listing.json(&rows),
            false => listing.text(&rows),
        })
    }

    /// Where the debuggee's ROCm is. Its libraries are trusted only if it is our own user's.
    fn runtime_folder(&self) -> Option<PathBuf> {
        let owner = |process: &str| Some(std::fs::metadata(format!("/proc/{process}")).ok()?.uid());
        let is_ours = owner(&self.process.pid().to_string())? == owner("self")?;
        let maps = (is_ours && !self.process.is_dumped()).then(|| self.process.host().mappings());
        let mut paths = maps?.ok()?.into_iter().map(|map| map.path);
        let runtime = paths.find(|path| path.contains("/libhsa-runtime64.so"))?;
        Some(Path::new(&runtime).parent()?.to_owned())
    }
}

/// How instructions are shown.
struct Listing<'a> {
    catalog: &'a Catalog,
    pc: Option<u64>,
    warning: Option<String>,
    text: &'a dyn Fn(&Row<'_>) -> String,
}

impl Listing<'_> {
    fn instruction(&self, row: &Row<'_>) -> String {
        let target = row.target.and_then(|target| label(self.catalog, target));
        (self.text)(row) + &target.map(|to| format!("  ; <{to}>")).unwrap_or_default()
    }

    fn json(&self, rows: &[Row<'_>]) -> Reply {
        let rows = rows.iter().map(|row| {
            let line = self.catalog.line_at(row.address);
            json!({
                "address": address(row.address),
                "symbol": label(self.catalog, row.address),
                "bytes": hex::encode(row.bytes),
                "text": self.instruction(row),
                "file": line.map(|line| line.file),
                "line": line.map(|line| line.line),
                "pc": self.pc == Some(row.address),
            })
        });
        Reply::Json(json!({"instructions": Vec::from_iter(rows), "warning": self.warning}))
    }

    fn text(&self, rows: &[Row<'_>]) -> Reply {
        let mut lines = Vec::from_iter(self.warning.clone());
        let label = |row: &Row<'_>| {
            format!(
                "<{}>:",
                label(self.catalog, row.address).unwrap_or_default()
            )
        };
        let width = rows.last().map_or(0, |last| label(last).chars().count());
        let mut sources: HashMap<&str, Vec<String>> = HashMap::new();
        let mut last = None;
        for row in rows {
            if let Some(place @ SourceLine { file, line }) = self.catalog.line_at(row.address)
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
            let mark = if self.pc == Some(row.address) {
                "=>"
            } else {
                ""
            };
            let (label, text) = (label(row), self.instruction(row));
            lines.push(format!(
                "{mark:2} {:#x} {label:<width$}  {text}",
                row.address
            ));
        }
        Reply::Text(lines.join("\n") + "\n")
    }
}
