//! A place in the source as a user names it, and the addresses at which to break there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::dwarf::{DebugInfo, Entry, EntryId};
use super::{Catalog, CodeObject, ElfAddress, KernelPattern, Loaded};

/// `FILE:LINE`, or the name of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourcePlace {
    /// A line of any file whose path ends in `file`.
    Line { file: PathBuf, line: u32 },
    /// Mangled, or as in the source; leading scopes and template arguments may be left out.
    Function(String),
    /// The start of each of these kernels.
    Kernels(KernelPattern),
}

/// Text that names no place.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is neither FILE:LINE nor a function's name")]
pub struct BadPlace(String);

impl FromStr for SourcePlace {
    type Err = BadPlace;

    fn from_str(text: &str) -> Result<Self, BadPlace> {
        let bad = || BadPlace(text.to_owned());
        match text.trim().rsplit_once(':') {
            Some((file, line)) if !file.ends_with(':') => match line.parse() {
                Ok(line @ 1..) if !file.is_empty() => {
                    let file = file.trim_start_matches("./").into();
                    Ok(Self::Line { file, line })
                }
                _ => Err(bad()),
            },
            _ if text
                .trim()
                .starts_with(|first: char| !first.is_ascii_digit()) =>
            {
                Ok(Self::Function(text.trim().to_owned()))
            }
            _ => Err(bad()),
        }
    }
}

impl SourcePlace {
    /// Whether `pc` is on the line, or in the function or one inlined in it.
    pub fn holds(&self, catalog: &Catalog, pc: u64) -> bool {
        catalog.places(pc).iter().any(|place| match self {
            Self::Line { file, line } => (place.line)
                .is_some_and(|here| here.line == *line && Path::new(here.file).ends_with(file)),
            Self::Function(name) => names(&place.function, name),
            Self::Kernels(pattern) => (catalog.find(pc).and_then(|it| it.function_at(pc)))
                .is_some_and(|function| function.is_kernel && pattern.matches(function)),
        })
    }

    /// The first instruction of each copy of the place in an object.
    pub fn starts(&self, loaded: &Loaded) -> Vec<u64> {
        let object = &loaded.object;
        let found = match self {
            Self::Function(name) => entries(object, name),
            Self::Kernels(pattern) => {
                Vec::from_iter(pattern.kernels(object).iter().map(|kernel| kernel.entry))
            }
            Self::Line { file, line } => {
                (object.debug_info()).map_or(Vec::new(), |info| starts(info, file, *line))
            }
        };
        found.into_iter().map(|at| loaded.bias.load(at)).collect()
    }

    /// One address for each copy of the place in an object, past any prologue, in order.
    pub fn addresses(&self, loaded: &Loaded) -> Vec<u64> {
        let object = &loaded.object;
        let past_prologue = |address: ElfAddress| {
            let function = &object.function_at(address)?.range;
            object
                .debug_info()?
                .prologue_end(function)
                .filter(|&end| end > address)
        };
        let mut addresses: Vec<_> = (self.starts(loaded).into_iter())
            .map(|address| loaded.bias.unload(address))
            .map(|address| loaded.bias.load(past_prologue(address).unwrap_or(address)))
            .collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }
}

/// Whether `wanted` is `full`, or that without some scopes or its template arguments.
pub(super) fn names(full: &str, wanted: &str) -> bool {
    let mut depth = 0;
    let mut outside_arguments = |character: &char| {
        let outside = depth == 0 && *character != '<';
        depth += i32::from(*character == '<') - i32::from(*character == '>');
        outside
    };
    let plain: String = full.chars().filter(&mut outside_arguments).collect();
    [full, &plain].iter().any(|name| {
        name.strip_suffix(wanted)
            .is_some_and(|scopes| scopes.is_empty() || scopes.ends_with("::"))
    })
}

/// The first instruction of each function of this name, and of each inlined copy.
fn entries(object: &CodeObject, name: &str) -> Vec<ElfAddress> {
    // A mangled name holds its last identifier as it is, which saves demangling most of them.
    let identifier = name
        .split('<')
        .next()
        .and_then(|plain| plain.rsplit("::").next());
    let identifier =
        identifier.filter(|word| word.chars().all(|c| c.is_alphanumeric() || c == '_'));
    let functions = object.functions().iter().filter(|function| {
        function.name == name
            || (function.name.contains(identifier.unwrap_or(""))
                && names(&function.display_name(), name))
    });
    let inlined = (object.debug_info().into_iter().flat_map(DebugInfo::entries))
        .filter(|entry| entry.tag() == gimli::DW_TAG_inlined_subroutine)
        .filter(|entry| {
            entry.text(gimli::DW_AT_linkage_name) == Some(name)
                || names(&qualified_name(*entry), name)
        })
        .filter_map(|entry| entry.ranges().iter().map(|range| range.start).min());
    functions
        .map(|function| function.entry)
        .chain(inlined)
        .collect()
}

fn qualified_name(function: Entry<'_>) -> String {
    let declared = function.origins().last().unwrap_or(function);
    let scopes = declared
        .ancestors()
        .filter(|scope| scope.parent().is_some());
    let mut parts: Vec<_> = [declared]
        .into_iter()
        .chain(scopes)
        .filter_map(Entry::name)
        .collect();
    parts.reverse();
    parts.join("::")
}

/// Where `line` starts in each function or inlined copy. If it has no code, the next line that
/// has some stands in for it, but only within a function that began earlier.
fn starts(info: &DebugInfo, file: &Path, line: u32) -> Vec<ElfAddress> {
    let mut best: HashMap<Option<EntryId>, (u32, ElfAddress)> = HashMap::new();
    for unit in info.roots().map(Entry::unit) {
        let wanted: Vec<_> = unit
            .files
            .iter()
            .map(|path| Path::new(path).ends_with(file))
            .collect();
        for row in unit.sequences.iter().flat_map(|sequence| &sequence.rows) {
            if !row.is_statement || row.line < line || wanted.get(row.file as usize) != Some(&true)
            {
                continue;
            }
            let scopes = info.scopes_at(row.address);
            let function = scopes
                .into_iter()
                .find(|scope| scope.tag() != gimli::DW_TAG_lexical_block);
            let began = function.and_then(|function| function.number(gimli::DW_AT_decl_line));
            if row.line == line || began.is_some_and(|began| began <= line.into()) {
                let here = (row.line, row.address);
                let known = best.entry(function.map(Entry::id)).or_insert(here);
                *known = here.min(*known);
            }
        }
    }
    let nearest = best.values().map(|&(line, _)| line).min();
    let on_nearest = best
        .into_values()
        .filter(|&(line, _)| Some(line) == nearest);
    on_nearest.map(|(_, address)| address).collect()
}
