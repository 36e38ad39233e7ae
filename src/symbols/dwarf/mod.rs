//! A code object's DWARF: trees of entries and line tables, read by unit when first asked for.
//!
//! What the trees give is safe to walk: references lead to entries, no type contains itself,
//! nesting is bounded, and address ranges lie within the object's code. A unit, an attribute or a
//! reference that breaks a rule is left out, and the first such fault is logged.

mod check;
mod foreign;
mod lines;
mod mend;
mod read;
mod section;
mod split;
#[cfg(test)]
mod tests;
mod types;

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use gimli::{DwAt, DwTag, Reader as _};

pub use foreign::{built_in_pack, built_in_type};
pub use lines::{LineRow, Sequence, SourceLine};
pub use mend::Mends;
pub use section::Reader;

use super::{ElfAddress, ObjectError};

/// Names an entry of a [`DebugInfo`]. Ids are in the order of the entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    unit: u32,
    index: u32,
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
    number: u32,
    encoded: gimli::Unit<Reader>,
    /// For split DWARF: the sections that `encoded` is in, and the code that its skeleton states.
    split: Option<(gimli::Dwarf<Reader>, Vec<Range<ElfAddress>>)>,
    /// In depth-first order; never empty.
    nodes: Box<[Node]>,
    /// The indices of the subprograms with code, by address.
    functions: Vec<(Range<ElfAddress>, u32)>,
    /// Source paths, by the index that rows and attributes use.
    pub files: Vec<String>,
    lines: OnceCell<Option<lines::Table>>,
    /// `.debug_addr` from this unit's base on.
    addresses: Reader,
    base_types: HashMap<u64, BaseType>,
    /// The indices of the types that it defines, by name.
    types: OnceCell<HashMap<String, Vec<u32>>>,
}

impl Unit {
    /// The operand of `DW_OP_addrx`.
    pub fn address(&self, index: u64) -> Option<u64> {
        let mut addresses = self.addresses.clone();
        let offset = usize::try_from(index).ok()?.checked_mul(size_of::<u64>())?;
        addresses.skip(offset).ok()?;
        addresses.read_u64().ok()
    }

    /// The base type at `offset` in the unit, as `DW_OP_convert` names it.
    pub fn base_type(&self, offset: u64) -> Option<BaseType> {
        self.base_types.get(&offset).copied()
    }
}

/// An entry's place in its unit. A large unit has hundreds of thousands, so this is kept small.
#[derive(Debug)]
struct Node {
    tag: DwTag,
    /// From the start of the unit, in bytes.
    offset: u32,
    /// The root is its own parent.
    parent: u32,
    /// The first entry after this one's descendants.
    end: u32,
    decoded: OnceCell<Box<Decoded>>,
}

#[derive(Debug)]
struct Decoded {
    attributes: Box<[(DwAt, Attribute)]>,
    marks: [Cell<check::Mark>; 2],
}

#[derive(Debug)]
struct UnitSlot {
    /// Its place in `.debug_info`.
    bytes: Range<usize>,
    /// That of its source file.
    name: Bytes,
    /// None if it is bad.
    unit: OnceCell<Option<Box<Unit>>>,
}

/// All of one object's debugging entries and line tables.
#[derive(Debug)]
pub struct DebugInfo {
    /// What messages call the object.
    name: String,
    dwarf: gimli::Dwarf<Reader>,
    code: Range<ElfAddress>,
    mends: Mends,
    budget: read::Budget,
    units: Vec<UnitSlot>,
    /// The number that ids have for the first unit.
    first_unit: u32,
    host: foreign::Host,
    /// The numbers of the units, by the addresses of their code.
    unit_ranges: Vec<(Range<ElfAddress>, u32)>,
    /// The units that do not say where their code is; most have none.
    rangeless_units: Vec<u32>,
    first_fault: OnceCell<ObjectError>,
}

impl DebugInfo {
    /// Drops an error, which is logged if it is the first: a bad unit can have thousands.
    fn unless_faulty<T>(&self, result: Result<T, ObjectError>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        self.first_fault.get_or_init(|| {
            log::warn!("{}: lines or variables are missing: {error}", self.name);
            error
        });
        None
    }

    /// Reads everything, and gives the first fault.
    #[cfg(test)]
    pub fn fault(&self) -> Option<&ObjectError> {
        self.entries().for_each(|it| _ = check::is_sound(it));
        (self.roots()).for_each(|root| root.sequences(|_| true).for_each(drop));
        self.first_fault.get()
    }

    fn unit(&self, number: u32) -> Option<&Unit> {
        let UnitSlot { bytes, unit, .. } = &self.units[number as usize];
        let read = || self.unless_faulty(self.read_unit(number, bytes.clone()).map(Box::new));
        unit.get_or_init(read).as_deref()
    }

    fn root(&self, number: u32) -> Option<Entry<'_>> {
        Some(Entry {
            info: self,
            unit: self.unit(number)?,
            id: EntryId {
                unit: self.first_unit + number,
                index: 0,
            },
        })
    }

    /// The entry that `id`, which came from this object, names.
    pub fn entry(&self, id: EntryId) -> Entry<'_> {
        let root = self
            .owner(id)
            .and_then(|it| it.root(id.unit - it.first_unit));
        root.expect("only a sound unit gives ids").at(id.index)
    }

    /// Every entry, parents before their children. This reads every unit.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        (self.roots()).flat_map(|root| std::iter::once(root).chain(root.descendants()))
    }

    /// The root entry of each unit. This reads every unit.
    pub fn roots(&self) -> impl Iterator<Item = Entry<'_>> {
        (0..self.units.len() as u32).filter_map(|number| self.root(number))
    }

    /// The roots of the units that may describe `address`.
    pub fn roots_at(&self, address: ElfAddress) -> impl Iterator<Item = Entry<'_>> {
        let stated = covering(&self.unit_ranges, address).map(std::slice::from_ref);
        let numbers = stated.unwrap_or(&self.rangeless_units);
        numbers.iter().filter_map(|number| self.root(*number))
    }

    /// The subprogram whose code holds `address`; never an inlined one.
    pub fn function_at(&self, address: ElfAddress) -> Option<Entry<'_>> {
        self.roots_at(address)
            .find_map(|root| Some(root.at(*covering(&root.unit.functions, address)?)))
            .filter(|function| function.covers(address))
    }

    /// The subprogram, inlined subroutines and blocks around `address`, innermost first.
    pub fn scopes_at(&self, address: ElfAddress) -> Vec<Entry<'_>> {
        // Decoding a variable reads its locations, and decoding a call site its callee's unit.
        let may_be_scope =
            |it: &Entry<'_>| !it.is_variable() && it.node().tag != gimli::DW_TAG_call_site;
        let mut scopes: Vec<_> = std::iter::successors(self.function_at(address), |scope| {
            (scope.children().filter(may_be_scope)).find(|child| child.covers(address))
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
    unit: &'a Unit,
    id: EntryId,
}

impl std::fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.tag(), self.name())
    }
}

impl<'a> Entry<'a> {
    fn node(self) -> &'a Node {
        &self.unit.nodes[self.id.index as usize]
    }

    /// The entry at `index` in the same unit.
    fn at(self, index: u32) -> Self {
        let id = EntryId { index, ..self.id };
        Self { id, ..self }
    }

    /// Its place in `.debug_info`.
    fn offset(self) -> usize {
        self.unit.encoded.header.offset().0 + self.node().offset as usize
    }

    fn decoded(self) -> &'a Decoded {
        self.node().decoded.get_or_init(|| {
            let attributes = self.info.read_attributes(self.unit, self.node());
            Box::new(Decoded {
                attributes: self.info.unless_faulty(attributes).unwrap_or_default(),
                marks: Default::default(),
            })
        })
    }

    /// A handle that borrows nothing.
    pub fn id(self) -> EntryId {
        self.id
    }

    /// What kind of entry this is.
    pub fn tag(self) -> DwTag {
        if self.is_opencl_body() {
            return gimli::DW_TAG_lexical_block;
        }
        self.node().tag
    }

    /// The unit that holds the entry.
    pub fn unit(self) -> &'a Unit {
        self.unit
    }

    /// The root entry of that unit.
    pub fn root(self) -> Self {
        self.at(0)
    }

    /// The entry that owns this one.
    pub fn parent(self) -> Option<Self> {
        (self.id.index != 0).then(|| self.at(self.node().parent))
    }

    /// The parent, its parent and so on.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |entry| entry.parent())
    }

    /// The entries that this one owns directly.
    pub fn children(self) -> impl Iterator<Item = Self> {
        let end = self.node().end;
        let at = move |index| (index < end).then(|| self.at(index));
        std::iter::successors(at(self.id.index + 1), move |child| at(child.node().end))
    }

    /// Everything beneath this entry, parents before their children.
    pub fn descendants(self) -> impl Iterator<Item = Self> {
        (self.id.index + 1..self.node().end).map(move |index| self.at(index))
    }

    /// The entry's own attributes.
    pub fn attributes(self) -> &'a [(DwAt, Attribute)] {
        match &*self.decoded().attributes {
            [.., ranges @ (gimli::DW_AT_ranges, _)] if self.is_opencl_body() => {
                std::slice::from_ref(ranges)
            }
            _ if self.is_opencl_body() => &[],
            all => all,
        }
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
        (self.follow_unchecked(attribute)).filter(|target| check::is_sound(*target))
    }

    fn follow_unchecked(self, attribute: &Attribute) -> Option<Self> {
        match attribute {
            Attribute::Reference(id) => Some(self.info.entry(*id)),
            _ => None,
        }
    }

    /// The entry that an attribute refers to. For a type, that may be only a declaration.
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
            self.node().tag,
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
