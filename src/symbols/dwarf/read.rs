//! Reads DWARF in three steps, each only when needed: where the units are, the tree of one unit,
//! and the attributes of one entry.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::ops::Range;

use gimli::{AttributeValue, DwAt, Reader as _, Section, SectionId, UnitOffset};

use super::{Attribute, BaseType, DebugInfo, EntryId, Mends, Node, Reader, Unit, UnitSlot};
use super::{check, lines};
use crate::symbols::error::Limit;
use crate::symbols::{ElfAddress, ObjectError};

pub(super) type UnitRef<'a> = gimli::UnitRef<'a, Reader>;
type RawEntry = gimli::DebuggingInformationEntry<Reader>;

const DEPTH: Limit = Limit {
    what: "the nesting of DWARF entries",
    most: 256,
};
const ITEMS: Limit = Limit {
    what: "the number of DWARF entries, attributes, ranges and line rows",
    most: 1 << 28,
};
/// Lists and tables can be shared, so a small input can stand for a great many items.
const ITEMS_PER_BYTE: usize = 16;

/// Counts what is read, so that time and memory stay in proportion to the input.
#[derive(Debug, Default)]
pub(super) struct Budget {
    spent: Cell<usize>,
    input_bytes: Cell<usize>,
}

impl Budget {
    pub(super) fn spend(&self, items: usize) -> Result<(), ObjectError> {
        self.spent.update(|spent| spent.saturating_add(items));
        let most = ITEMS
            .most
            .min(self.input_bytes.get().saturating_mul(ITEMS_PER_BYTE));
        Limit { most, ..ITEMS }.check(self.spent.get())
    }

    pub(super) fn allow(&self, input_bytes: usize) {
        self.input_bytes.update(|before| before + input_bytes);
    }
}

impl DebugInfo {
    /// Finds the units in the sections that `section` supplies. What describes addresses outside
    /// `code` belongs to functions that the linker dropped, and is left out. `name` stands for the
    /// object in messages.
    pub fn read(
        name: &str,
        mut section: impl FnMut(&str) -> Result<Reader, ObjectError>,
        code: Range<ElfAddress>,
        mends: Mends,
    ) -> Result<Self, ObjectError> {
        let budget = Budget::default();
        let dwarf = gimli::Dwarf::load(|id| {
            let reader = section(id.name())?;
            budget.allow(reader.len());
            if id == SectionId::DebugStr {
                reader.keep_pages();
            }
            Ok::<_, ObjectError>(reader)
        })?;
        let mut info = Self {
            name: name.to_owned(),
            dwarf,
            code,
            mends,
            budget,
            first_unit: 0,
            host: Default::default(),
            units: Vec::new(),
            unit_ranges: Vec::new(),
            rangeless_units: Vec::new(),
            first_fault: OnceCell::new(),
        };
        let mut headers = info.dwarf.units();
        while let Some(header) = headers.next()? {
            info.add_unit(header)?;
        }
        info.unit_ranges.sort_by_key(|(range, _)| range.start);
        Ok(info)
    }

    fn add_unit(&mut self, header: gimli::UnitHeader<Reader>) -> Result<(), ObjectError> {
        let (start, number) = (header.offset().0, self.units.len() as u32);
        let bytes = start..start + header.length_including_self();
        let unit = self.dwarf.unit(header)?;
        let root = unit.entry(unit.header.root_offset())?;
        let ranges = self.ranges(unit.unit_ref(&self.dwarf), &root)?;
        if ranges.is_empty() {
            self.rangeless_units.push(number);
        }
        (self.unit_ranges).extend(ranges.into_iter().map(|range| (range, number)));
        self.units.push(UnitSlot {
            bytes,
            name: unit
                .name
                .as_ref()
                .map_or(Ok(Default::default()), Reader::bytes)?,
            unit: OnceCell::new(),
        });
        Ok(())
    }

    /// Reads how the entries of a unit nest, and little else.
    pub(super) fn read_unit(&self, number: u32, bytes: Range<usize>) -> Result<Unit, ObjectError> {
        let offset = gimli::DebugInfoOffset(bytes.start);
        let section = gimli::DebugInfo::from(self.dwarf.debug_info.reader().holding(bytes)?);
        let mut encoded = self.dwarf.unit(section.header_from_offset(offset)?)?;
        let (unit, mut split) = (encoded.unit_ref(&self.dwarf), None);
        let files = lines::files(unit, &self.budget)?;
        if let Some((dwarf, whole)) = self.split_of(unit) {
            split = Some((
                dwarf,
                self.ranges(unit, &unit.entry(unit.header.root_offset())?)?,
            ));
            encoded = whole;
        }
        let unit = encoded.unit_ref(split.as_ref().map_or(&self.dwarf, |(dwarf, _)| dwarf));
        let nodes = self.nodes(unit)?;
        let (mut functions, mut base_types) = (Vec::new(), HashMap::new());
        for (index, node) in (0..).zip(&nodes) {
            let entry = || unit.entry(UnitOffset(node.offset as usize));
            if node.tag == gimli::DW_TAG_subprogram {
                let ranges = self.ranges(unit, &entry()?)?;
                functions.extend(ranges.into_iter().map(|range| (range, index)));
            } else if node.tag == gimli::DW_TAG_base_type {
                base_types.extend(base_type(unit, &entry()?).map(|it| (node.offset.into(), it)));
            }
        }
        functions.sort_by_key(|(range, _)| range.start);
        let mut addresses = self.dwarf.debug_addr.reader().clone();
        addresses.skip(unit.addr_base.0.min(addresses.len()))?;
        Ok(Unit {
            number,
            split,
            files,
            types: OnceCell::new(),
            nodes,
            functions,
            lines: OnceCell::new(),
            addresses,
            base_types,
            encoded,
        })
    }

    fn nodes(&self, unit: UnitRef<'_>) -> Result<Box<[Node]>, ObjectError> {
        let mut nodes: Vec<Node> = Vec::new();
        let mut open: Vec<u32> = Vec::new();
        let mut raw = unit.entries_raw(None)?;
        while !raw.is_empty() {
            let (offset, index) = (raw.next_offset().0 as u32, nodes.len() as u32);
            if let Some(abbreviation) = raw.read_abbreviation()? {
                self.budget.spend(1 + abbreviation.attributes().len() / 8)?;
                raw.skip_attributes(abbreviation.attributes())?;
                nodes.push(Node {
                    tag: abbreviation.tag(),
                    offset,
                    parent: open.last().copied().unwrap_or(0),
                    end: index + 1,
                    decoded: OnceCell::new(),
                });
                if abbreviation.has_children() {
                    open.push(index);
                    DEPTH.check(open.len())?;
                }
            } else if let Some(closed) = open.pop() {
                nodes[closed as usize].end = index;
            }
            if open.is_empty() {
                break;
            }
        }
        for unclosed in open {
            nodes[unclosed as usize].end = nodes.len() as u32;
        }
        if nodes.is_empty() {
            return Err(gimli::Error::MissingUnitDie.into());
        }
        Ok(nodes.into())
    }

    /// An entry's attributes, without the malformed ones. Its ranges come last.
    pub(super) fn read_attributes(
        &self,
        own: &Unit,
        node: &Node,
    ) -> Result<Box<[(DwAt, Attribute)]>, ObjectError> {
        let unit = own
            .encoded
            .unit_ref(own.split.as_ref().map_or(&self.dwarf, |(dwarf, _)| dwarf));
        let entry = unit.entry(UnitOffset(node.offset as usize))?;
        self.budget.spend(entry.attrs().len())?;
        let offset = unit.header.offset().0 + entry.offset().0;
        let mut attributes = Vec::with_capacity(entry.attrs().len());
        for raw in entry.attrs() {
            let value = self.attribute(own, unit, raw).and_then(|value| {
                let checked = |value| check::form(self, offset, raw.name(), value);
                value.map(checked).transpose()
            });
            attributes.extend(
                self.unless_faulty(value)
                    .flatten()
                    .map(|it| (raw.name(), it)),
            );
        }
        let ranges = match &own.split {
            Some((_, ranges)) if entry.offset() == unit.header.root_offset() => ranges.clone(),
            _ => self.ranges(unit, &entry)?,
        };
        if !ranges.is_empty() {
            attributes.push((gimli::DW_AT_ranges, Attribute::Ranges(ranges.into())));
        }
        Ok(attributes.into())
    }

    fn ranges(
        &self,
        unit: UnitRef<'_>,
        entry: &RawEntry,
    ) -> Result<Vec<Range<ElfAddress>>, ObjectError> {
        let mut ranges = Vec::new();
        if entry.has_attr(gimli::DW_AT_high_pc) || entry.has_attr(gimli::DW_AT_ranges) {
            let mut list = unit.die_ranges(entry)?;
            while let Some(range) = list.next()? {
                self.budget.spend(1)?;
                ranges.extend(self.within_code(range));
            }
        }
        Ok(ranges)
    }

    fn within_code(&self, range: gimli::Range) -> Option<Range<ElfAddress>> {
        let range = ElfAddress(range.begin)..ElfAddress(range.end);
        (!range.is_empty() && self.code.start <= range.start && range.end <= self.code.end)
            .then_some(range)
    }

    fn attribute(
        &self,
        own: &Unit,
        unit: UnitRef<'_>,
        attribute: &gimli::Attribute<Reader>,
    ) -> Result<Option<Attribute>, ObjectError> {
        if describes_layout(attribute.name()) {
            return Ok(None);
        }
        let value = attribute.value();
        if let Some(mut list) = unit.attr_locations(value.clone())? {
            let mut locations = Vec::new();
            while let Some(location) = list.next()? {
                self.budget.spend(1)?;
                if let Some(range) = self.within_code(location.range) {
                    locations.push((range, location.data.0.bytes()?));
                }
            }
            return Ok(Some(Attribute::Locations(locations.into())));
        }
        let data = |value, size| Attribute::Data { value, size };
        Ok(Some(match value {
            AttributeValue::Flag(flag) => Attribute::Flag(flag),
            AttributeValue::Block(block) => Attribute::Block(block.bytes()?),
            AttributeValue::Exprloc(code) => Attribute::Expression(code.0.bytes()?),
            AttributeValue::FileIndex(index) => Attribute::File(index as usize),
            AttributeValue::DebugInfoRef(offset) => self.reference(offset.0)?,
            AttributeValue::UnitRef(offset) => {
                let dangling =
                    ObjectError::DanglingReference(unit.header.offset().0.saturating_add(offset.0));
                self.reference_in(own, offset.0).ok_or(dangling)?
            }
            AttributeValue::String(_)
            | AttributeValue::DebugStrRef(_)
            | AttributeValue::DebugLineStrRef(_)
            | AttributeValue::DebugStrOffsetsIndex(_) => {
                let text = unit.attr_string(value)?;
                self.budget.spend(text.len() / 64)?;
                Attribute::Text(text.bytes()?)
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

    /// A reference to `offset` in `.debug_info`. This reads the unit that is there.
    fn reference(&self, offset: usize) -> Result<Attribute, ObjectError> {
        let find = || {
            let number = self.units.partition_point(|it| it.bytes.end <= offset);
            let within = offset.checked_sub(self.units.get(number)?.bytes.start)?;
            self.reference_in(self.unit(number as u32)?, within)
        };
        find().ok_or(ObjectError::DanglingReference(offset))
    }

    fn reference_in(&self, unit: &Unit, offset: usize) -> Option<Attribute> {
        let index = unit
            .nodes
            .binary_search_by_key(&offset, |node| node.offset as usize);
        Some(Attribute::Reference(EntryId {
            unit: self.first_unit + unit.number,
            index: index.ok()? as u32,
        }))
    }
}

fn base_type(unit: UnitRef<'_>, entry: &RawEntry) -> Option<BaseType> {
    // LLVM rounds the size up to bytes, and keeps the width in a name like DW_ATE_unsigned_1.
    let named_width = || {
        let name = unit
            .attr_string(entry.attr_value(gimli::DW_AT_name)?)
            .ok()?;
        let name = name.to_string().ok()?;
        let (_, width) = name.strip_prefix("DW_ATE_")?.rsplit_once('_')?;
        width.parse().ok()
    };
    let number = |name| entry.attr(name)?.udata_value();
    let size = || u32::try_from(number(gimli::DW_AT_byte_size)?.checked_mul(8)?).ok();
    Some(BaseType {
        bits: named_width().or_else(size)?,
        encoding: gimli::DwAte(number(gimli::DW_AT_encoding)?.try_into().ok()?),
    })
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
