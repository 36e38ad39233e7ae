//! Refuses references that would send a reader, ours or a client's, round in circles.

use gimli::DwAt;

use super::{Attribute, DebugInfo, Entry};
use crate::symbols::ObjectError;
use crate::symbols::error::Limit;

const CHAIN: Limit = Limit {
    what: "the nesting of DWARF types",
    most: 256,
};

const LINKS: [DwAt; 3] = [
    gimli::DW_AT_type,
    gimli::DW_AT_abstract_origin,
    gimli::DW_AT_specification,
];

/// Each gives the edges of a graph that must have no cycle and no long path.
const GRAPHS: [fn(Entry<'_>) -> Vec<Entry<'_>>; 2] = [spelling, contents];

/// What is known of an entry in one of the graphs.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Mark {
    #[default]
    Unseen,
    Open,
    /// The length of the longest path from it.
    Height(u16),
    Refused,
}

/// Gives back a value of the entry at `offset` if it has the form that its attribute needs.
pub(super) fn form(
    info: &DebugInfo,
    offset: usize,
    attribute: DwAt,
    value: Attribute,
) -> Result<Attribute, ObjectError> {
    let well_formed = match (attribute, &value) {
        (gimli::DW_AT_type, Attribute::Reference(target)) => info.entry(*target).is_type(),
        (gimli::DW_AT_name | gimli::DW_AT_linkage_name, _) => matches!(value, Attribute::Text(_)),
        _ => matches!(value, Attribute::Reference(_)) || !LINKS.contains(&attribute),
    };
    (well_formed.then_some(value)).ok_or(ObjectError::Attribute { offset, attribute })
}

/// Whether every walk from `entry` soon ends.
pub(super) fn is_sound(entry: Entry<'_>) -> bool {
    (0..GRAPHS.len()).all(|graph| height(graph, entry, 0).is_some())
}

fn links(entry: Entry<'_>) -> impl Iterator<Item = Entry<'_>> {
    let attributes = entry.attributes().iter();
    attributes
        .filter(|(name, _)| LINKS.contains(name))
        .filter_map(move |(_, value)| entry.follow_unchecked(value))
}

/// What must be read to spell out an entry's type, as in `const int *(*)(float)`.
fn spelling(entry: Entry<'_>) -> Vec<Entry<'_>> {
    let mut edges: Vec<_> = links(entry).collect();
    if entry.tag() == gimli::DW_TAG_subroutine_type {
        edges.extend(entry.children());
    }
    edges
}

/// What is part of an entry's value.
fn contents(entry: Entry<'_>) -> Vec<Entry<'_>> {
    if entry.is_indirection() {
        return Vec::new();
    }
    links(entry).chain(entry.members()).collect()
}

/// The length of the longest path from `entry`, which lies `depth` edges into the walk.
fn height(graph: usize, entry: Entry<'_>, depth: usize) -> Option<u16> {
    let (info, mark) = (entry.info, &entry.decoded().marks[graph]);
    match mark.get() {
        Mark::Height(height) => return Some(height),
        Mark::Open => return info.unless_faulty(Err(ObjectError::Cycle(entry.offset()))),
        Mark::Refused => return None,
        Mark::Unseen => info.unless_faulty(CHAIN.check(depth))?,
    }
    mark.set(Mark::Open);
    let longest = (GRAPHS[graph](entry).into_iter()).try_fold(0, |longest, next| {
        let height = 1 + height(graph, next, depth + 1)?;
        info.unless_faulty(CHAIN.check(height.into()))?;
        Some(height.max(longest))
    });
    mark.set(longest.map_or(Mark::Refused, Mark::Height));
    longest
}
