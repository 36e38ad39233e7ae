//! A function's instructions, as text.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use wavestub_arch::instruction::{self, Flow};

use super::{Address, Inspector};
use crate::linux::Environment;
use crate::linux::root::Root;
use crate::symbols::{Catalog, ElfAddress, Loaded, Symbol, disassembly, unwind};

/// The cache is emptied when it has this many.
const MOST_CACHED: usize = 100_000;

#[derive(Debug, Serialize)]
pub struct Instruction {
    pub address: Address,
    /// As in `name+12`.
    pub symbol: Option<String>,
    /// In hexadecimal.
    pub bytes: String,
    pub text: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Whether the wave in focus is at it.
    pub pc: bool,
}

#[derive(Serialize)]
pub struct Listing {
    pub instructions: Vec<Instruction>,
    /// Why they are raw words, if so.
    pub warning: Option<String>,
}

/// Keeps the text of instructions, by their target, wave size and bytes.
#[derive(Default)]
pub struct Disassembler(HashMap<(&'static str, u32, Vec<u8>), String>);

impl Disassembler {
    /// The most instructions in one listing.
    pub const MOST: u32 = 20_000;

    /// So many instructions from `start`, or else its whole function. Nothing, if it is in no
    /// function of a known target.
    pub fn list(
        &mut self,
        inspector: Inspector,
        catalog: &Catalog,
        start: u64,
        count: Option<u32>,
    ) -> Option<Listing> {
        let loaded = catalog.find(start)?;
        let target = loaded.object.target()?;
        let mut rows = rows(loaded, loaded.function_at(start)?)?;
        if count.is_some() || rows.len() > Self::MOST as usize {
            rows.retain(|row| row.address + row.bytes.len() as u64 > start);
            rows.truncate(count.unwrap_or(Self::MOST) as usize);
        }
        let usual = if target.family.has_wave32() { 32 } else { 64 };
        let here = inspector
            .focus
            .filter(|wave| loaded.range().contains(&wave.pc()));
        let lanes = here.map_or(usual, |wave| wave.lanes());
        if self.0.len() > MOST_CACHED {
            self.0.clear();
        }
        let key = |bytes: &[u8]| (target.name, lanes, bytes.to_vec());
        let all = rows.iter().map(|row| row.bytes);
        let new: Vec<_> = all.filter(|it| !self.0.contains_key(&key(it))).collect();
        let mut warning = None;
        if !new.is_empty() {
            let root = Root::of(nix::unistd::Pid::from_raw(inspector.process.pid().0));
            let libraries = inspector.comgr_libraries(&root).unwrap_or_default();
            match disassembly::disassemble(target, lanes, &libraries, &new) {
                Ok(texts) => self.0.extend(new.into_iter().map(key).zip(texts)),
                Err(error) => warning = Some(format!("showing raw words: {error}")),
            }
        }
        let describe = |row: &Row| {
            let text = self.0.get(&key(row.bytes)).filter(|text| !text.is_empty());
            let text = text.cloned().unwrap_or_else(|| raw_words(row.bytes));
            let target = row.target.and_then(|target| label(catalog, target));
            let line = catalog.line_at(row.address);
            Instruction {
                address: Address(row.address),
                symbol: label(catalog, row.address),
                bytes: hex::encode(row.bytes),
                text: text + &target.map(|to| format!("  ; <{to}>")).unwrap_or_default(),
                file: line.map(|line| line.file.into()),
                line: line.map(|line| line.line),
                pc: here.is_some_and(|wave| wave.pc() == row.address),
            }
        };
        Some(Listing {
            instructions: rows.iter().map(describe).collect(),
            warning,
        })
    }
}

impl Inspector<'_> {
    /// The debuggee's own copies of comgr, which are trusted only if it is our own user's.
    fn comgr_libraries(self, root: &Root) -> Option<Vec<PathBuf>> {
        let pid = self.process.pid();
        let owner = |process: &str| Some(std::fs::metadata(format!("/proc/{process}")).ok()?.uid());
        (owner(&pid.to_string())? == owner("self")? && !self.process.is_dumped()).then_some(())?;
        let maps = self.process.host().mappings().ok()?;
        let runtime = maps
            .iter()
            .find(|map| map.name().contains("/libhsa-runtime64.so"));
        let chosen = Environment::of(pid.0)
            .get(disassembly::ROCM_PATH)
            .map(|it| Path::new(it).join("lib"));
        let folders = runtime
            .and_then(|map| map.path.parent())
            .into_iter()
            .chain(chosen.as_deref());
        Some(
            folders
                .flat_map(disassembly::comgr_in)
                .flat_map(|path| root.real_path(&path))
                .collect(),
        )
    }
}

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

fn raw_words(bytes: &[u8]) -> String {
    let words = bytes.as_chunks::<4>().0.iter();
    let words: Vec<_> =
        (words.map(|word| format!("{:#010x}", u32::from_le_bytes(*word)))).collect();
    format!(".long {}", words.join(", "))
}
