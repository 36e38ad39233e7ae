//! A code object's DWARF, read once into a checked tree of entries and a line table.
//!
//! What is in the tree is safe to walk: references lead to entries, no type contains itself,
//! nesting is bounded, and address ranges lie within the object's code.

mod check;
mod lines;
mod mend;
mod read;
#[cfg(test)]
mod tests;
mod types;

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use gimli::{DwAt, DwTag};

pub use lines::{LineRow, Sequence, SourceLine};

use super::ElfAddress;

/// The index of an entry in its object's [`DebugInfo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(u32);

impl EntryId {
    /// The entry's position in the object, counting from 0.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An attribute's value, with every index and offset resolved.
#[derive(Clone, Debug)]
pub enum Attribute {
    Flag(bool),
    Unsigned(u64),
    Signed(i64),
    /// A constant of `size` bytes, whose sign depends on its context.
    Data {
        value: u64,
        size: u8,
    },
    Text(Bytes),
    Block(Bytes),
    Expression(Bytes),
    Reference(EntryId),
    /// An index into the unit's [`Unit::files`].
    File(usize),
    /// `DW_AT_ranges`, which also stands for `DW_AT_low_pc` with `DW_AT_high_pc`.
    Ranges(Box<[Range<ElfAddress>]>),
    /// A location list.
    Locations(Box<[(Range<ElfAddress>, Bytes)]>),
}

/// The type of a value on an expression's stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BaseType {
    pub bits: u32,
    pub encoding: gimli::DwAte,
}

/// A compilation unit.
#[derive(Debug)]
pub struct Unit {
    root: EntryId,
    /// Source paths, by the index that rows and attributes use.
    pub files: Vec<String>,
    /// The line table, in no order.
    pub sequences: Vec<Sequence>,
    /// `.debug_addr` from this unit's base on.
    addresses: Bytes,
    base_types: HashMap<u64, BaseType>,
}

impl Unit {
    /// The operand of `DW_OP_addrx`.
    pub fn address(&self, index: u64) -> Option<u64> {
        let (addresses, _) = self.addresses.as_chunks();
        let address = addresses.get(usize::try_from(index).ok()?)?;
        Some(u64::from_le_bytes(*address))
    }

    /// The base type at `offset` in the unit, as `DW_OP_convert` names it.
    pub fn base_type(&self, offset: u64) -> Option<BaseType> {
        self.base_types.get(&offset).copied()
    }
}

#[derive(Debug)]
struct Node {
    tag: DwTag,
    unit: u32,
    parent: Option<EntryId>,
    /// The first entry after this one's descendants.
    end: u32,
    attributes: Range<u32>,
}

/// All of one object's debugging entries and line tables.
#[derive(Debug, Default)]
pub struct DebugInfo {
    /// In depth-first order.
    nodes: Vec<Node>,
    attributes: Vec<(DwAt, Attribute)>,
    units: Vec<Unit>,
    /// Subprograms with code, by address.
    functions: Vec<(Range<ElfAddress>, EntryId)>,
    /// The unit and index of each line sequence, by address.
    sequences: Vec<(Range<ElfAddress>, (usize, usize))>,
}

impl DebugInfo {
    /// The entry that `id`, which came from this object, names.
    pub fn entry(&self, id: EntryId) -> Entry<'_> {
        Entry { info: self, id }
    }

    /// Every entry, parents before their children.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'_>> {
        (0..self.nodes.len() as u32).map(|index| self.entry(EntryId(index)))
    }

    /// The root entry of each unit.
    pub fn roots(&self) -> impl Iterator<Item = Entry<'_>> {
        self.units.iter().map(|unit| self.entry(unit.root))
    }

    /// The subprogram whose code holds `address`; never an inlined one.
    pub fn function_at(&self, address: ElfAddress) -> Option<Entry<'_>> {
        covering(&self.functions, address).map(|&id| self.entry(id))
    }

    /// The subprogram, inlined subroutines and blocks around `address`, innermost first.
    pub fn scopes_at(&self, address: ElfAddress) -> Vec<Entry<'_>> {
        let mut scopes: Vec<_> = std::iter::successors(self.function_at(address), |scope| {
            scope.children().find(|child| child.covers(address))
        })
        .collect();
        scopes.reverse();
        scopes
    }
}

/// The item whose range holds `address`, in a list sorted by start.
fn covering<T>(sorted: &[(Range<ElfAddress>, T)], address: ElfAddress) -> Option<&T> {
    let after = sorted.partition_point(|(range, _)| range.start <= address);
    let (range, item) = sorted[..after].last()?;
    range.contains(&address).then_some(item)
}

/// A debugging information entry.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    info: &'a DebugInfo,
    id: EntryId,
}

impl std::fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.tag(), self.name())
    }
}

impl<'a> Entry<'a> {
    fn node(self) -> &'a Node {
        &self.info.nodes[self.id.index()]
    }

    /// A handle that borrows nothing.
    pub fn id(self) -> EntryId {
        self.id
    }

    /// What kind of entry this is.
    pub fn tag(self) -> DwTag {
        self.node().tag
    }

    /// The unit that holds the entry.
    pub fn unit(self) -> &'a Unit {
        &self.info.units[self.node().unit as usize]
    }

    /// The entry that owns this one.
    pub fn parent(self) -> Option<Self> {
        self.node().parent.map(|id| self.info.entry(id))
    }

    /// The parent, its parent and so on.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |entry| entry.parent())
    }

    /// The entries that this one owns directly.
    pub fn children(self) -> impl Iterator<Item = Self> {
        let end = self.node().end;
        let at = move |index| (index < end).then(|| self.info.entry(EntryId(index)));
        std::iter::successors(at(self.id.0 + 1), move |child| at(child.node().end))
    }

    /// Everything beneath this entry, parents before their children.
    pub fn descendants(self) -> impl Iterator<Item = Self> {
        (self.id.0 + 1..self.node().end).map(move |index| self.info.entry(EntryId(index)))
    }

    /// The entry's own attributes.
    pub fn attributes(self) -> &'a [(DwAt, Attribute)] {
        let Range { start, end } = self.node().attributes;
        &self.info.attributes[start as usize..end as usize]
    }

    /// An attribute of this very entry.
    pub fn own(self, name: DwAt) -> Option<&'a Attribute> {
        let found = self.attributes().iter().find(|(own, _)| *own == name);
        found.map(|(_, value)| value)
    }

    /// This entry, then the abstract entry or declaration that it completes, and so on.
    pub fn origins(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |entry| {
            let origin = entry.own(gimli::DW_AT_abstract_origin);
            entry.follow(origin.or_else(|| entry.own(gimli::DW_AT_specification))?)
        })
    }

    /// An attribute of this entry or of one of its [origins](Self::origins).
    pub fn attribute(self, name: DwAt) -> Option<&'a Attribute> {
        self.origins().find_map(|entry| entry.own(name))
    }

    fn follow(self, attribute: &Attribute) -> Option<Self> {
        match attribute {
            Attribute::Reference(id) => Some(self.info.entry(*id)),
            _ => None,
        }
    }

    /// The entry that an attribute refers to.
    pub fn reference(self, name: DwAt) -> Option<Self> {
        self.follow(self.attribute(name)?)
    }

    /// A constant attribute; a negative one is in two's complement.
    pub fn number(self, name: DwAt) -> Option<u64> {
        match *self.attribute(name)? {
            Attribute::Unsigned(value) | Attribute::Data { value, .. } => Some(value),
            Attribute::Signed(value) => Some(value as u64),
            _ => None,
        }
    }

    /// A string attribute, if it is UTF-8.
    pub fn text(self, name: DwAt) -> Option<&'a str> {
        match self.attribute(name)? {
            Attribute::Text(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The name in the source, without its scopes.
    pub fn name(self) -> Option<&'a str> {
        self.text(gimli::DW_AT_name)
    }

    /// Whether this very entry only declares something that is defined elsewhere.
    pub fn is_declaration(self) -> bool {
        matches!(
            self.own(gimli::DW_AT_declaration),
            Some(Attribute::Flag(true))
        )
    }

    /// Whether this is a variable or a parameter.
    pub fn is_variable(self) -> bool {
        matches!(
            self.tag(),
            gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter
        )
    }

    /// The code of a unit, subprogram, inlined subroutine or block.
    pub fn ranges(self) -> &'a [Range<ElfAddress>] {
        match self.own(gimli::DW_AT_ranges) {
            Some(Attribute::Ranges(ranges)) => ranges,
            _ => &[],
        }
    }

    /// Whether the entry's code holds `address`.
    pub fn covers(self, address: ElfAddress) -> bool {
        self.ranges().iter().any(|range| range.contains(&address))
    }

    /// The subprogram with code in whose frame this entry lives.
    pub fn function(self) -> Option<Self> {
        let subprogram = |entry: &Self| entry.tag() == gimli::DW_TAG_subprogram;
        let function = self.ancestors().find(subprogram)?;
        (!function.ranges().is_empty()).then_some(function)
    }

    /// Where an inlined subroutine was called.
    pub fn call_site(self) -> Option<SourceLine<'a>> {
        self.site(gimli::DW_AT_call_file, gimli::DW_AT_call_line)
    }

    /// Where the entry is declared.
    pub fn declaration_site(self) -> Option<SourceLine<'a>> {
        self.site(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line)
    }

    fn site(self, file: DwAt, line: DwAt) -> Option<SourceLine<'a>> {
        let file = self.origins().find_map(|entry| match entry.own(file)? {
            Attribute::File(index) => entry.unit().files.get(*index),
            _ => None,
        })?;
        Some(SourceLine {
            file,
            line: self.number(line)? as u32,
        })
    }
}
