//! Reads DWARF sections into a [`DebugInfo`], within fixed limits.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, Section, SectionId};

use super::{Attribute, BaseType, DebugInfo, EntryId, Node, Unit, check, lines};
use crate::symbols::error::Limit;
use crate::symbols::{ElfAddress, ObjectError};

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type UnitRef<'a> = gimli::UnitRef<'a, Reader<'a>>;
type RawEntry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;

const DEPTH: Limit = Limit {
    what: "the nesting of DWARF entries",
    most: 256,
};
const ITEMS: Limit = Limit {
    what: "the number of DWARF entries, attributes, ranges and line rows",
    most: 1 << 25,
};
/// Lists and tables can be shared, so a small input can stand for a great many items.
const ITEMS_PER_BYTE: usize = 16;

/// Counts what is read, so that time and memory stay in proportion to the input.
pub(super) struct Budget {
    spent: usize,
    limit: Limit,
}

impl Budget {
    pub(super) fn spend(&mut self, items: usize) -> Result<(), ObjectError> {
        self.spent += items;
        self.limit.check(self.spent)
    }
}

struct Builder<'a> {
    info: DebugInfo,
    sections: &'a HashMap<SectionId, Bytes>,
    code: Range<ElfAddress>,
    budget: Budget,
    /// Each entry's offset in `.debug_info`.
    offsets: Vec<usize>,
    /// The attributes that are references, and the offsets that they name.
    references: Vec<(usize, usize)>,
}

impl DebugInfo {
    /// Reads and checks the sections that `section` supplies. What describes addresses outside
    /// `code` belongs to functions that the linker dropped, and is left out.
    pub fn read(
        mut section: impl FnMut(&str) -> Result<Bytes, ObjectError>,
        code: Range<ElfAddress>,
    ) -> Result<Self, ObjectError> {
        let mut sections = HashMap::new();
        let owned = gimli::DwarfSections::load(|id| {
            let bytes = section(id.name())?;
            sections.insert(id, bytes.clone());
            Ok::<_, ObjectError>(bytes)
        })?;
        let dwarf = owned.borrow(|bytes| Reader::new(bytes, LittleEndian));
        let size: usize = sections.values().map(Bytes::len).sum();
        let most = ITEMS.most.min(size * ITEMS_PER_BYTE);
        let mut builder = Builder {
            info: DebugInfo::default(),
            sections: &sections,
            code,
            budget: Budget {
                spent: 0,
                limit: Limit { most, ..ITEMS },
            },
            offsets: Vec::new(),
            references: Vec::new(),
        };
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            builder.unit(unit.unit_ref(&dwarf))?;
        }
        builder.finish()
    }
}

impl Builder<'_> {
    fn unit(&mut self, unit: UnitRef<'_>) -> Result<(), ObjectError> {
        let root = EntryId(self.info.nodes.len() as u32);
        let mut base_types = HashMap::new();
        let mut open: Vec<EntryId> = Vec::new();
        let mut raw = unit.entries_raw(None)?;
        let mut entry = RawEntry::null();
        while !raw.is_empty() {
            if raw.read_entry(&mut entry)? {
                let id = self.entry(unit, &entry, open.last().copied())?;
                if let Some(base_type) = self.base_type(id) {
                    base_types.insert(entry.offset().0 as u64, base_type);
                }
                if entry.has_children() {
                    open.push(id);
                    DEPTH.check(open.len())?;
                }
            } else if let Some(closed) = open.pop() {
                self.close(closed);
            }
            if open.is_empty() {
                break;
            }
        }
        open.into_iter().for_each(|id| self.close(id));
        if root.index() == self.info.nodes.len() {
            return Err(gimli::Error::MissingUnitDie.into());
        }
        let (files, sequences) = lines::read(unit, &self.code, &mut self.budget)?;
        let addresses = &self.sections[&gimli::DebugAddr::<Reader<'_>>::id()];
        self.info.units.push(Unit {
            root,
            files,
            sequences,
            addresses: addresses.slice(unit.addr_base.0.min(addresses.len())..),
            base_types,
        });
        Ok(())
    }

    fn close(&mut self, id: EntryId) {
        self.info.nodes[id.index()].end = self.info.nodes.len() as u32;
    }

    fn entry<'a>(
        &mut self,
        unit: UnitRef<'a>,
        entry: &RawEntry<'a>,
        parent: Option<EntryId>,
    ) -> Result<EntryId, ObjectError> {
        self.budget.spend(1 + entry.attrs().len())?;
        let id = EntryId(self.info.nodes.len() as u32);
        let first = self.info.attributes.len() as u32;
        for attribute in entry.attrs() {
            if let Some(value) = self.attribute(unit, attribute)? {
                self.info.attributes.push((attribute.name(), value));
            }
        }
        if entry.has_attr(gimli::DW_AT_high_pc) || entry.has_attr(gimli::DW_AT_ranges) {
            let mut ranges = Vec::new();
            let mut list = unit.die_ranges(entry)?;
            while let Some(range) = list.next()? {
                self.budget.spend(1)?;
                ranges.extend(self.within_code(range));
            }
            if entry.tag() == gimli::DW_TAG_subprogram {
                let functions = ranges.iter().map(|range| (range.clone(), id));
                self.info.functions.extend(functions);
            }
            let ranges = Attribute::Ranges(ranges.into());
            self.info.attributes.push((gimli::DW_AT_ranges, ranges));
        }
        self.offsets
            .push(entry.offset().to_unit_section_offset(&unit.header).0);
        self.info.nodes.push(Node {
            tag: entry.tag(),
            unit: self.info.units.len() as u32,
            parent,
            end: id.0 + 1,
            attributes: first..self.info.attributes.len() as u32,
        });
        Ok(id)
    }

    fn within_code(&self, range: gimli::Range) -> Option<Range<ElfAddress>> {
        let range = ElfAddress(range.begin)..ElfAddress(range.end);
        (!range.is_empty() && self.code.start <= range.start && range.end <= self.code.end)
            .then_some(range)
    }

    fn attribute<'a>(
        &mut self,
        unit: UnitRef<'a>,
        attribute: &gimli::Attribute<Reader<'a>>,
    ) -> Result<Option<Attribute>, ObjectError> {
        if describes_layout(attribute.name()) {
            return Ok(None);
        }
        let value = attribute.value();
        if let Some(mut list) = unit.attr_locations(value)? {
            let mut locations = Vec::new();
            while let Some(location) = list.next()? {
                self.budget.spend(1)?;
                let range = self.within_code(location.range);
                locations.extend(range.map(|range| (range, self.share(location.data.0))));
            }
            return Ok(Some(Attribute::Locations(locations.into())));
        }
        let data = |value, size| Attribute::Data { value, size };
        Ok(Some(match value {
            AttributeValue::Flag(flag) => Attribute::Flag(flag),
            AttributeValue::Block(bytes) => Attribute::Block(self.share(bytes)),
            AttributeValue::Exprloc(code) => Attribute::Expression(self.share(code.0)),
            AttributeValue::FileIndex(index) => Attribute::File(index as usize),
            AttributeValue::DebugInfoRef(offset) => self.reference(offset.0),
            AttributeValue::UnitRef(offset) => {
                self.reference(unit.header.offset().0.saturating_add(offset.0))
            }
            AttributeValue::String(_)
            | AttributeValue::DebugStrRef(_)
            | AttributeValue::DebugLineStrRef(_)
            | AttributeValue::DebugStrOffsetsIndex(_) => {
                let text = unit.attr_string(value)?;
                self.budget.spend(text.len() / 64)?;
                Attribute::Text(self.share(text))
            }
            _ => match attribute.raw_value() {
                AttributeValue::Data1(value) => data(value.into(), 1),
                AttributeValue::Data2(value) => data(value.into(), 2),
                AttributeValue::Data4(value) => data(value.into(), 4),
                AttributeValue::Data8(value) => data(value, 8),
                AttributeValue::Data16(value) => {
                    Attribute::Block(value.to_le_bytes().to_vec().into())
                }
                AttributeValue::Udata(value) => Attribute::Unsigned(value),
                AttributeValue::Sdata(value) => Attribute::Signed(value),
                _ => return Ok(None),
            },
        }))
    }

    /// Stands for the attribute about to be added, until `finish` knows every entry.
    fn reference(&mut self, offset: usize) -> Attribute {
        self.references.push((self.info.attributes.len(), offset));
        Attribute::Flag(false)
    }

    /// A handle on bytes of one of the sections, with no copy.
    fn share(&self, part: Reader<'_>) -> Bytes {
        let part = part.slice();
        let holds = |section: &&Bytes| section.as_ptr_range().contains(&part.as_ptr());
        match self
            .sections
            .values()
            .filter(holds)
            .find(|section| part.as_ptr_range().end <= section.as_ptr_range().end)
        {
            Some(section) => section.slice_ref(part),
            None => Bytes::copy_from_slice(part),
        }
    }

    fn base_type(&self, id: EntryId) -> Option<BaseType> {
        let entry = self.info.entry(id);
        if entry.tag() != gimli::DW_TAG_base_type {
            return None;
        }
        // LLVM rounds the size up to bytes, and keeps the width in a name like DW_ATE_unsigned_1.
        let named_width = || {
            let (_, width) = entry.name()?.strip_prefix("DW_ATE_")?.rsplit_once('_')?;
            width.parse().ok()
        };
        let size = || u32::try_from(entry.number(gimli::DW_AT_byte_size)?.checked_mul(8)?).ok();
        Some(BaseType {
            bits: named_width().or_else(size)?,
            encoding: entry.encoding()?,
        })
    }

    fn finish(mut self) -> Result<DebugInfo, ObjectError> {
        for (attribute, offset) in self.references {
            let index = self.offsets.binary_search(&offset);
            let index = index.map_err(|_| ObjectError::DanglingReference(offset))?;
            self.info.attributes[attribute].1 = Attribute::Reference(EntryId(index as u32));
        }
        check::check(&self.info, &self.offsets)?;
        let info = &mut self.info;
        for (unit_index, unit) in info.units.iter().enumerate() {
            let sequences = unit.sequences.iter().enumerate();
            info.sequences
                .extend(sequences.map(|(index, sequence)| (sequence.range(), (unit_index, index))));
        }
        info.sequences.sort_by_key(|(range, _)| range.start);
        info.functions.sort_by_key(|(range, _)| range.start);
        Ok(self.info)
    }
}

/// Whether an attribute only says how the sections are laid out, or is folded into the ranges.
fn describes_layout(name: DwAt) -> bool {
    matches!(
        name,
        gimli::DW_AT_sibling
            | gimli::DW_AT_low_pc
            | gimli::DW_AT_high_pc
            | gimli::DW_AT_entry_pc
            | gimli::DW_AT_ranges
            | gimli::DW_AT_stmt_list
            | gimli::DW_AT_macro_info
            | gimli::DW_AT_macros
    )
}
