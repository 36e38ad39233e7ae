//! Types from outside a code object: the host's, and those that need no DWARF.
//!
//! Clang only declares a class whose constructor no GPU code calls, as with the iterators and views
//! of Thrust and Kokkos. The host's half of the same compilation defines it.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use gimli::write::{self, AttributeValue};

use super::{DebugInfo, Entry, EntryId, Mends, Reader};
use crate::symbols::small_float::Pack;

/// The units of each kind of DWARF are numbered from these, so that an id says whose it is.
const FIRST_HOST_UNIT: u32 = 1 << 30;
const BUILT_IN_UNIT: u32 = 2 << 30;

/// Finds the host's DWARF that has a unit of this name.
pub type HostFinder = Box<dyn Fn(&[u8]) -> Option<Rc<DebugInfo>>>;

/// A code object's way to the host's types.
#[derive(Default)]
pub(super) struct Host {
    finder: Option<HostFinder>,
    info: OnceCell<Option<Rc<DebugInfo>>>,
    definitions: RefCell<HashMap<EntryId, Option<EntryId>>>,
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}

impl DebugInfo {
    /// For a code object, whose declarations the host's DWARF may complete.
    pub fn with_host(mut self, finder: HostFinder) -> Self {
        self.host.finder = Some(finder);
        self
    }

    /// For the host's DWARF, of which nothing has been read yet.
    pub fn into_hosts(self) -> Self {
        Self {
            first_unit: FIRST_HOST_UNIT,
            ..self
        }
    }

    pub fn has_unit(&self, name: &[u8]) -> bool {
        self.units.iter().any(|it| it.name == name)
    }

    fn host_info(&self) -> Option<&Self> {
        let find = || self.host.finder.as_ref()?(&self.units.first()?.name);
        self.host.info.get_or_init(find).as_deref()
    }

    /// The DWARF that an id is of.
    pub(super) fn owner(&self, id: EntryId) -> Option<&Self> {
        match id.unit / FIRST_HOST_UNIT * FIRST_HOST_UNIT {
            first if first == self.first_unit => Some(self),
            BUILT_IN_UNIT => Some(built_ins()),
            _ => self.host_info(),
        }
    }
}

impl<'a> Entry<'a> {
    /// Whether it is from outside the code object.
    pub fn is_foreign(self) -> bool {
        self.id.unit >= FIRST_HOST_UNIT
    }

    /// The host's definition of a record that is only declared here.
    pub fn definition(self) -> Option<Self> {
        (self.is_record() && self.is_declaration()).then_some(())?;
        let (host, cache) = (self.info.host_info()?, &self.info.host.definitions);
        let known = cache.borrow().get(&self.id).copied();
        let id = known.unwrap_or_else(|| self.find_definition(host).map(Self::id));
        cache.borrow_mut().insert(self.id, id);
        id.map(|id| host.entry(id))
    }

    /// Other units are searched only if that takes no more than a moment.
    fn find_definition(self, host: &'a DebugInfo) -> Option<Self> {
        const MOST_SEARCHED_BYTES: usize = 16 << 20;
        let (name, own) = (self.name()?, &self.info.units[self.id.unit as usize].name);
        let is_wide = self.path().all(|it| it.is_some())
            && host.units.last()?.bytes.end <= MOST_SEARCHED_BYTES;
        let numbers = |is_own| {
            (0..)
                .zip(&host.units)
                .filter(move |(_, it)| (it.name == own) == is_own)
                .map(|(number, _)| number)
        };
        let roots = numbers(true)
            .chain(numbers(false).filter(|_| is_wide))
            .filter_map(|number| host.root(number));
        let mut named = roots.flat_map(|root| root.types_named(name));
        named.find(|it| it.is_record() && it.path().eq(self.path()) && super::check::is_sound(*it))
    }

    /// The types that its unit defines with this name, in any scope.
    pub fn types_named(self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        let index = self.unit.types.get_or_init(|| {
            let mut index: HashMap<_, Vec<_>> = HashMap::new();
            let all = self
                .root()
                .descendants()
                .filter(|it| it.is_type() && !it.is_declaration());
            for (name, id) in all.filter_map(|it| Some((it.name()?, it.id))) {
                index.entry(name.to_owned()).or_default().push(id.index);
            }
            index
        });
        index
            .get(name)
            .into_iter()
            .flatten()
            .map(move |index| self.at(*index))
    }

    /// Its name and those of its scopes, innermost first.
    pub fn path(self) -> impl Iterator<Item = Option<&'a str>> {
        let scopes = self.ancestors().filter(|scope| scope.parent().is_some());
        std::iter::once(self).chain(scopes).map(Self::name)
    }

    /// Whether two records are one type, though they may be from different DWARF.
    pub fn is_same_record(self, other: Self) -> bool {
        let shape = |it: Self| (it.name(), it.size(), it.number(gimli::DW_AT_decl_line));
        let members = |it: Self| it.members().map(Self::name);
        // The host and the GPU put a lambda's class in different scopes.
        let is_alike = || {
            shape(self) == shape(other)
                && members(self).eq(members(other))
                && (self.name().is_none() || self.path().eq(other.path()))
        };
        self.id == other.id || (self.id.unit != other.id.unit && is_alike())
    }
}

/// One of C's arithmetic types, by a name such as `uint8_t` or `float`, or one of HIP's small floats.
pub fn built_in_type(name: &str) -> Option<Entry<'static>> {
    built_ins().root(0)?.types_named(name).next()
}

/// HIP's type for these small floats.
pub fn built_in_pack(pack: Pack) -> Option<Entry<'static>> {
    built_in_type(&Pack::all().find(|(_, it)| *it == pack)?.0)
}

fn built_ins() -> &'static DebugInfo {
    thread_local! {
        static INFO: &'static DebugInfo = Box::leak(Box::new(describe_built_ins().expect("they are constant")));
    }
    INFO.with(|info| *info)
}

fn describe_built_ins() -> Option<DebugInfo> {
    let integers = [
        ("int", gimli::DW_ATE_signed),
        ("uint", gimli::DW_ATE_unsigned),
    ]
    .into_iter();
    let integers = integers.flat_map(|(name, encoding)| {
        [1, 2, 4, 8].map(|size| (format!("{name}{}_t", 8 * size), size, Some(encoding)))
    });
    let others = [
        ("bool", 1, gimli::DW_ATE_boolean),
        ("float", 4, gimli::DW_ATE_float),
        ("double", 8, gimli::DW_ATE_float),
    ];
    let others = others.map(|(name, size, encoding)| (name.to_owned(), size, Some(encoding)));
    let packs = Pack::all().map(|(name, pack)| (name, pack.bytes(), None));
    let mut dwarf = write::DwarfUnit::new(gimli::Encoding {
        format: gimli::Format::Dwarf32,
        version: 4,
        address_size: 8,
    });
    for (name, size, encoding) in integers.chain(others).chain(packs) {
        let tag = encoding.map_or(gimli::DW_TAG_structure_type, |_| gimli::DW_TAG_base_type);
        let id = dwarf.unit.add(dwarf.unit.root(), tag);
        let entry = dwarf.unit.get_mut(id);
        entry.set(gimli::DW_AT_name, AttributeValue::String(name.into()));
        entry.set(gimli::DW_AT_byte_size, AttributeValue::Udata(size));
        if let Some(encoding) = encoding {
            entry.set(gimli::DW_AT_encoding, AttributeValue::Encoding(encoding));
        }
    }
    let mut sections = write::Sections::new(write::EndianVec::new(gimli::LittleEndian));
    dwarf.write(&mut sections).ok()?;
    let section = |name: &str| {
        Ok(Reader::plain(match name {
            ".debug_info" => sections.debug_info.slice().to_vec().into(),
            ".debug_abbrev" => sections.debug_abbrev.slice().to_vec().into(),
            _ => Default::default(),
        }))
    };
    let info =
        DebugInfo::read("built-in types", section, Default::default(), Mends::none()).ok()?;
    Some(DebugInfo {
        first_unit: BUILT_IN_UNIT,
        ..info
    })
}
