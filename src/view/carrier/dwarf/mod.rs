//! Rewrites a code object's DWARF for an x86-64 client.
//!
//! Types, scopes and names are kept, locations are replaced, and only attributes that are known
//! to be harmless are copied: gdb dies on some that have an unexpected form.

mod additions;
mod attributes;
mod graft;
mod selection;
mod small_floats;

use std::ops::Range;

use foldhash::HashMap;
use gimli::write::{
    self, Address, AttributeValue, DebugInfoRef, Expression, FileId, LineProgram, RangeList,
    UnitEntryId, UnitId,
};
use gimli::{DwAt, LittleEndian};

use super::locations::{self, Place};
use super::slots::Slots;
use super::{Contents, Dialect, Error, builtins, formatter, lines};
use crate::symbols::dwarf::{Attribute, Entry, EntryId};
use crate::symbols::small_float::Format;
use crate::symbols::{ElfAddress, Loaded, result};
use attributes::{holds_narrow_pointer, is_copied, is_shown, language};

/// The DWARF sections of an image.
pub type Sections = write::Sections<write::EndianVec<LittleEndian>>;

/// DWARF 4, which every client reads.
pub const ENCODING: gimli::Encoding = gimli::Encoding {
    format: gimli::Format::Dwarf32,
    version: 4,
    address_size: 8,
};

/// Unless the producer starts like this, gdb's `step` stops before the end of the prologue.
const PRODUCER: &str = "clang (amdgcn, as shown by wavestub)";

/// The image's DWARF, without its CFI, and the formatters that its types need.
pub fn rewrite(contents: &Contents<'_>, dialect: Dialect) -> Result<(Sections, Vec<u8>), Error> {
    let mut rewriter = Rewriter {
        contents,
        loaded: contents.loaded,
        dialect,
        dwarf: write::Dwarf::new(),
        copies: HashMap::default(),
        grafts: HashMap::default(),
        unfilled: Vec::new(),
        small_floats: HashMap::default(),
        formats: HashMap::default(),
    };
    let entries = selection::entries(contents);
    let trees = || entries.chunk_by(|_, next| next.parent().is_some());
    let units: Vec<_> = (trees().map(|tree| (tree[0], rewriter.copy_tree(tree)))).collect();
    for (tree, (_, unit)) in trees().zip(&units) {
        rewriter.complete_declarations(tree, unit);
        rewriter.fill(tree, unit);
    }
    if units.len() > 1 {
        rewriter.add_foreign_globals(&units);
    } else if units.is_empty() {
        // Code with no debug information has lanes too.
        let unit = rewriter.add_unit(LineProgram::none(), Vec::new());
        let unit = rewriter.dwarf.units.get_mut(unit.id);
        let root = unit.get_mut(unit.root());
        root.set(gimli::DW_AT_name, AttributeValue::String("<lanes>".into()));
        root.set(
            gimli::DW_AT_language,
            AttributeValue::Language(gimli::DW_LANG_C11),
        );
    }
    rewriter.fill_grafts(&units);
    let mut sections = Sections::new(write::EndianVec::new(LittleEndian));
    rewriter.dwarf.write(&mut sections)?;
    let is_used = |format: &Format| {
        dialect == Dialect::Lldb && rewriter.formats.keys().any(|(_, it)| it == format)
    };
    let formatters = [Format::HALF, Format::BFLOAT16]
        .into_iter()
        .filter(is_used)
        .flat_map(formatter::record);
    Ok((sections, formatters.collect()))
}

type Attributes = Vec<(DwAt, AttributeValue)>;

fn named(name: &str) -> (DwAt, AttributeValue) {
    (gimli::DW_AT_name, AttributeValue::String(name.into()))
}

fn of_type(ty: UnitEntryId) -> (DwAt, AttributeValue) {
    (gimli::DW_AT_type, AttributeValue::UnitRef(ty))
}

/// A unit of the image.
struct Unit {
    id: UnitId,
    files: Vec<Option<FileId>>,
    /// The type that stands for a 32-bit pointer which cannot be widened.
    narrow_pointer: UnitEntryId,
}

struct Rewriter<'a> {
    contents: &'a Contents<'a>,
    loaded: &'a Loaded,
    dialect: Dialect,
    dwarf: write::Dwarf,
    /// What became of each entry.
    copies: HashMap<EntryId, (UnitId, UnitEntryId)>,
    /// Each unit's copies of foreign entries, and those of them that are still empty.
    grafts: HashMap<(UnitId, EntryId), UnitEntryId>,
    unfilled: Vec<(Entry<'a>, UnitId, UnitEntryId)>,
    /// What stands in each unit for a type of small floats, and for one number of a format.
    small_floats: HashMap<(UnitId, EntryId), UnitEntryId>,
    formats: HashMap<(UnitId, Format), UnitEntryId>,
}

impl<'a> Rewriter<'a> {
    fn add_unit(&mut self, lines: LineProgram, files: Vec<Option<FileId>>) -> Unit {
        let mut unit = write::Unit::new(ENCODING, lines);
        let root = unit.get_mut(unit.root());
        root.set(
            gimli::DW_AT_producer,
            AttributeValue::String(PRODUCER.into()),
        );
        let narrow_pointer = builtins::declare(&mut unit);
        Unit {
            id: self.dwarf.units.add(unit),
            files,
            narrow_pointer,
        }
    }

    /// Makes a unit with an empty copy of each entry, so that references have their targets.
    fn copy_tree(&mut self, tree: &[Entry<'a>]) -> Unit {
        let (lines, files) = lines::rewrite(self.contents, tree[0], self.dialect);
        let copy = self.add_unit(lines, files);
        let unit = self.dwarf.units.get_mut(copy.id);
        self.copies.insert(tree[0].id(), (copy.id, unit.root()));
        for entry in tree[1..].iter().filter(|entry| is_shown(**entry)) {
            if let Some(&(id, parent)) = entry.parent().and_then(|it| self.copies.get(&it.id())) {
                (self.copies).insert(entry.id(), (id, unit.add(parent, entry.tag())));
            }
        }
        copy
    }

    fn fill(&mut self, tree: &[Entry<'a>], unit: &Unit) {
        let mut slots = Slots::default();
        for &entry in tree {
            let Some(&(_, copy)) = self.copies.get(&entry.id()) else {
                continue;
            };
            let mut attributes = self.attributes(entry, unit);
            attributes.extend(self.code(entry, unit.id));
            self.hide_result(entry, &mut attributes);
            if !entry.ranges().is_empty() {
                self.add_functor(entry, unit);
                self.add_dynamic_arrays(entry, unit);
            }
            if entry.is_variable() {
                attributes.extend(self.small_float_pointer(entry, unit).map(of_type));
                self.add_launch_value(entry, unit);
                if let Some(function) = entry.function().filter(|function| !slots.are_of(*function))
                {
                    slots = Slots::of(function);
                }
                let place = locations::place(self.loaded, entry, &slots, self.dialect);
                match place {
                    Some(Place::Always(code)) => {
                        attributes.push((gimli::DW_AT_location, AttributeValue::Exprloc(code)))
                    }
                    Some(Place::Listed { list, in_pieces }) => {
                        let list = self.dwarf.units.get_mut(unit.id).locations.add(list);
                        attributes
                            .push((gimli::DW_AT_location, AttributeValue::LocationListRef(list)));
                        let ty = entry
                            .ty()
                            .filter(|_| in_pieces)
                            .and_then(|ty| self.volatile_copy(ty, unit));
                        attributes
                            .extend(ty.map(|ty| (gimli::DW_AT_type, AttributeValue::UnitRef(ty))));
                    }
                    None => {}
                }
            }
            self.set(unit, copy, attributes);
        }
    }

    fn root(&self, unit: &Unit) -> UnitEntryId {
        self.dwarf.units.get(unit.id).root()
    }

    fn set(&mut self, unit: &Unit, copy: UnitEntryId, attributes: Attributes) {
        let copy = self.dwarf.units.get_mut(unit.id).get_mut(copy);
        attributes
            .into_iter()
            .for_each(|(name, value)| copy.set(name, value));
    }

    fn add(
        &mut self,
        unit: &Unit,
        parent: UnitEntryId,
        tag: gimli::DwTag,
        attributes: Attributes,
    ) -> UnitEntryId {
        let added = self.dwarf.units.get_mut(unit.id).add(parent, tag);
        self.set(unit, added, attributes);
        added
    }

    fn attributes(&mut self, entry: Entry<'a>, unit: &Unit) -> Attributes {
        let copy = |(name, value): &(DwAt, Attribute)| {
            Some((*name, self.attribute(entry, unit, *name, value)?))
        };
        entry.attributes().iter().filter_map(copy).collect()
    }

    fn attribute(
        &mut self,
        entry: Entry<'a>,
        unit: &Unit,
        name: DwAt,
        value: &Attribute,
    ) -> Option<AttributeValue> {
        if !is_copied(name, value) {
            return None;
        }
        Some(match *value {
            _ if name == gimli::DW_AT_language => AttributeValue::Language(language(entry)),
            _ if name == gimli::DW_AT_byte_size && entry.is_indirection() => return None,
            _ if name == gimli::DW_AT_calling_convention && !entry.is_record() => return None,
            _ if name == gimli::DW_AT_type && holds_narrow_pointer(entry) => {
                AttributeValue::UnitRef(unit.narrow_pointer)
            }
            _ if name == gimli::DW_AT_type && entry.tag() != gimli::DW_TAG_inheritance => {
                self.value_type(entry.reference(name)?, unit)?
            }
            // For lldb a small float is a struct, of which there are no vectors.
            _ if name == gimli::DW_AT_GNU_vector
                && self.dialect == Dialect::Lldb
                && entry.value_type()?.pack().is_some() =>
            {
                return None;
            }
            Attribute::File(_) if entry.is_foreign() => return None,
            Attribute::Flag(flag) => flag.then_some(AttributeValue::FlagPresent)?,
            Attribute::Unsigned(value) => AttributeValue::Udata(value),
            Attribute::Signed(value) => AttributeValue::Sdata(value),
            Attribute::Data { value, size } => match size {
                1 => AttributeValue::Data1(value as u8),
                2 => AttributeValue::Data2(value as u16),
                4 => AttributeValue::Data4(value as u32),
                _ => AttributeValue::Data8(value),
            },
            Attribute::Text(ref text) => {
                AttributeValue::StringRef(self.dwarf.strings.add(&text[..]))
            }
            Attribute::Block(ref bytes) => AttributeValue::Block(bytes.to_vec()),
            Attribute::Expression(ref code) => {
                AttributeValue::Exprloc(Expression::raw(code.to_vec()))
            }
            Attribute::File(index) => AttributeValue::FileIndex(Some((*unit.files.get(index)?)?)),
            Attribute::Reference(_) => self.reference(entry.reference(name)?, unit)?,
            Attribute::Ranges(_) | Attribute::Locations(_) => return None,
        })
    }

    /// What the client is to take a value of this type for.
    fn value_type(&mut self, ty: Entry<'a>, from: &Unit) -> Option<AttributeValue> {
        let stand_in = self.small_float_type(ty, from).map(AttributeValue::UnitRef);
        stand_in.or_else(|| self.reference(ty, from))
    }

    fn reference(&mut self, target: Entry<'a>, from: &Unit) -> Option<AttributeValue> {
        if target.is_foreign() {
            return Some(AttributeValue::UnitRef(self.graft(target, from)));
        }
        Some(match *self.copies.get(&target.id())? {
            (owner, target) if owner == from.id => AttributeValue::UnitRef(target),
            (owner, target) => AttributeValue::DebugInfoRef(DebugInfoRef::Entry(owner, target)),
        })
    }

    /// The attributes that say where an entry's code and frame are.
    fn code(&mut self, entry: Entry<'a>, unit: UnitId) -> Attributes {
        let address = |address| Address::Constant(self.loaded.bias.load(address));
        let mut list = |ranges: &[Range<ElfAddress>]| {
            let ranges = ranges.iter().map(|range| write::Range::StartEnd {
                begin: address(range.start),
                end: address(range.end),
            });
            let list = self
                .dwarf
                .units
                .get_mut(unit)
                .ranges
                .add(RangeList(ranges.collect()));
            (gimli::DW_AT_ranges, AttributeValue::RangeListRef(list))
        };
        let low_pc = |address| (gimli::DW_AT_low_pc, AttributeValue::Address(address));
        let mut attributes = match &self.contents.clip(entry.ranges())[..] {
            [] => return Vec::new(),
            // The unit's lists count from its low pc.
            ranges if entry.parent().is_none() => vec![low_pc(Address::Constant(0)), list(ranges)],
            [range] => vec![
                low_pc(address(range.start)),
                (
                    gimli::DW_AT_high_pc,
                    AttributeValue::Udata(range.end.0 - range.start.0),
                ),
            ],
            ranges => vec![list(ranges)],
        };
        if entry.tag() == gimli::DW_TAG_subprogram {
            attributes.push((
                gimli::DW_AT_frame_base,
                AttributeValue::Exprloc(locations::frame_base()),
            ));
        }
        attributes
    }

    /// Keeps `finish` from showing a result that cannot be found. gdb can be told so. lldb would
    /// show zeros, so for it the function returns nothing.
    fn hide_result(&self, entry: Entry<'a>, attributes: &mut Attributes) {
        let is_lost = entry.tag() == gimli::DW_TAG_subprogram
            && (entry.value_type()).is_some_and(|ty| result::location(ty, 0).is_none());
        match self.dialect {
            _ if !is_lost => {}
            Dialect::Gdb => attributes.push((
                gimli::DW_AT_calling_convention,
                AttributeValue::CallingConvention(gimli::DW_CC_nocall),
            )),
            Dialect::Lldb => attributes.retain(|(name, _)| *name != gimli::DW_AT_type),
        }
    }
}
