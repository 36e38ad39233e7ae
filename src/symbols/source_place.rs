//! A place in the source as a user names it, and the addresses at which to break there.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::dwarf::{DebugInfo, Entry};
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
    let tagged = |tag| {
        let all = object.debug_info().into_iter().flat_map(DebugInfo::entries);
        all.filter(move |entry| entry.tag() == tag)
    };
    let origins: HashSet<_> = tagged(gimli::DW_TAG_subprogram)
        .filter(|entry| entry.ranges().is_empty() && !entry.is_declaration())
        .filter(|entry| {
            entry.text(gimli::DW_AT_linkage_name) == Some(name)
                || names(&qualified_name(*entry), name)
        })
        .map(Entry::id)
        .collect();
    // Inlined calls are most of a library's entries, so they are read only if one can match.
    let inlined = tagged(gimli::DW_TAG_inlined_subroutine)
        .take_while(|_| !origins.is_empty())
        .filter(|entry| entry.origins().any(|it| origins.contains(&it.id())))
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
    let mut statements = Vec::new();
    for root in info.roots() {
        let paths = root.unit().files.iter();
        let wanted: Vec<_> = paths.map(|path| Path::new(path).ends_with(file)).collect();
        if !wanted.contains(&true) {
            continue;
        }
        let rows = root.sequences(|_| true).flat_map(|sequence| &sequence.rows);
        let rows = rows.filter(|row| {
            row.is_statement && row.line >= line && wanted.get(row.file as usize) == Some(&true)
        });
        statements.extend(rows.map(|row| (row.line, row.address)));
    }
    statements.sort_unstable();
    let on_one_line = |statements: &[(u32, ElfAddress)]| {
        let mut firsts = HashMap::new();
        for &(here, address) in statements {
            let mut scopes = info.scopes_at(address).into_iter();
            let function = scopes.find(|scope| scope.tag() != gimli::DW_TAG_lexical_block);
            let began = function.and_then(|function| function.number(gimli::DW_AT_decl_line));
            if here == line || began.is_some_and(|began| began <= line.into()) {
                firsts.entry(function.map(Entry::id)).or_insert(address);
            }
        }
        Vec::from_iter(firsts.into_values())
    };
    let mut by_line = statements.chunk_by(|a, b| a.0 == b.0).map(on_one_line);
    by_line.find(|found| !found.is_empty()).unwrap_or_default()
}

/// Whether a file is among the headers of HIP or of the compiler.
pub fn is_in_headers(file: &str) -> bool {
    ["/include/hip/", "/lib/clang/"]
        .iter()
        .any(|it| file.contains(it))
}
