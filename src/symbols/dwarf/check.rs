//! Refuses DWARF whose references would send a reader, ours or a client's, round in circles.

use super::{Attribute, DebugInfo, Entry};
use crate::symbols::ObjectError;
use crate::symbols::error::Limit;

const CHAIN: Limit = Limit {
    what: "the nesting of DWARF types",
    most: 256,
};

const LINKS: [gimli::DwAt; 3] = [
    gimli::DW_AT_type,
    gimli::DW_AT_abstract_origin,
    gimli::DW_AT_specification,
];

/// Checks the whole tree. `offsets` names the entries in messages.
pub fn check(info: &DebugInfo, offsets: &[usize]) -> Result<(), ObjectError> {
    for entry in info.entries() {
        for (attribute, value) in entry.attributes() {
            let well_formed = match (*attribute, entry.follow(value)) {
                (gimli::DW_AT_type, Some(target)) => target.is_type(),
                (gimli::DW_AT_name | gimli::DW_AT_linkage_name, _) => {
                    matches!(value, Attribute::Text(_))
                }
                (_, target) => target.is_some() || !LINKS.contains(attribute),
            };
            if !well_formed {
                return Err(ObjectError::Attribute {
                    offset: offsets[entry.id().index()],
                    attribute: *attribute,
                });
            }
        }
    }
    for edges in [spelling, contents] {
        let mut walk = Walk {
            edges,
            offsets,
            marks: vec![Mark::Unseen; offsets.len()],
        };
        for entry in info.entries() {
            walk.height(entry, 0)?;
        }
    }
    Ok(())
}

fn links(entry: Entry<'_>) -> impl Iterator<Item = Entry<'_>> {
    let attributes = entry.attributes().iter();
    attributes
        .filter(|(name, _)| LINKS.contains(name))
        .filter_map(move |(_, value)| entry.follow(value))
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

#[derive(Clone, Copy)]
enum Mark {
    Unseen,
    Open,
    Height(u16),
}

struct Walk<'a> {
    edges: fn(Entry<'_>) -> Vec<Entry<'_>>,
    offsets: &'a [usize],
    marks: Vec<Mark>,
}

impl Walk<'_> {
    /// The length of the longest path from `entry`, which lies `depth` edges into the walk.
    fn height(&mut self, entry: Entry<'_>, depth: usize) -> Result<u16, ObjectError> {
        let index = entry.id().index();
        match self.marks[index] {
            Mark::Height(height) => return Ok(height),
            Mark::Open => return Err(ObjectError::Cycle(self.offsets[index])),
            Mark::Unseen => self.marks[index] = Mark::Open,
        }
        CHAIN.check(depth)?;
        let mut height = 0;
        for next in (self.edges)(entry) {
            height = height.max(1 + self.height(next, depth + 1)?);
        }
        CHAIN.check(height.into())?;
        self.marks[index] = Mark::Height(height);
        Ok(height)
    }
}
