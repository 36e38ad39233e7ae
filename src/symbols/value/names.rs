//! What a name means at an instruction. That is the same for every lane.

use std::collections::HashSet;

use wavestub_arch::Register;

use super::ValueError;
use super::number::{Kind, Number};
use crate::symbols::dwarf::{Attribute, DebugInfo, Entry, built_in_pack};
use crate::symbols::small_float::Pack;
use crate::symbols::{Catalog, Loaded, variable};

/// One of HIP's variables that tell a work-item its place.
#[derive(Clone, Copy, Debug)]
pub enum Coordinates {
    ThreadIdx,
    BlockIdx,
    BlockDim,
    GridDim,
}

/// What a name stands for.
#[derive(Clone, Copy, Debug)]
pub enum Meaning<'a> {
    Variable(&'a Loaded, Entry<'a>),
    /// A member of what this variable, `this`, points at.
    Member(&'a Loaded, Entry<'a>),
    /// What a kernel's parameter was at its launch, this far into the arguments.
    AtLaunch(Entry<'a>, u64),
    /// What this lost `this` was at the launch.
    Functor(&'a Loaded, Entry<'a>),
    /// An `extern __shared__` array with elements of this type.
    DynamicLds(Entry<'a>),
    Enumerator(Number),
    Coordinates(Coordinates),
    Register(Register),
    /// Which one depends on its arguments.
    Function,
    Lane,
    WarpSize,
}

/// The names that are visible at one instruction.
pub struct Names<'a> {
    code: Option<(&'a Loaded, &'a DebugInfo)>,
    /// The blocks of the innermost function, inlined or not, and last that function.
    scopes: Vec<Entry<'a>>,
}

/// The blocks and the function of each inlined call at `site`, innermost first.
pub fn functions_at(loaded: &Loaded, site: u64) -> Vec<Vec<Entry<'_>>> {
    let info = loaded.object.debug_info();
    let scopes = info
        .map(|info| info.scopes_at(loaded.bias.unload(site)))
        .unwrap_or_default();
    let functions = scopes.split_inclusive(|scope| scope.tag() != gimli::DW_TAG_lexical_block);
    functions.map(<[_]>::to_vec).collect()
}

/// The named variables that a block or function declares, with those that only its abstract
/// form has: static and shared ones, and those optimised away.
pub fn variables_of<'a>(scope: Entry<'a>) -> Vec<(&'a str, Entry<'a>)> {
    let declared = scope
        .origins()
        .flat_map(Entry::children)
        .filter(|child| child.is_variable());
    let named = declared.filter_map(|variable| Some((variable.name()?, variable)));
    let mut seen = HashSet::new();
    named.filter(|(name, _)| seen.insert(*name)).collect()
}

impl<'a> Names<'a> {
    /// The names at the instruction that holds `site`, outside so many inlined calls.
    pub fn at(catalog: &'a Catalog, site: u64, inlined: usize) -> Self {
        let loaded = catalog.find(site);
        let functions = loaded
            .map(|loaded| functions_at(loaded, site))
            .unwrap_or_default();
        Self {
            code: loaded.and_then(|loaded| Some((loaded, loaded.object.debug_info()?))),
            scopes: functions.into_iter().nth(inlined).unwrap_or_default(),
        }
    }

    /// Looks among locals, built-in names, members of `this`, and then the whole code object.
    pub fn find(&self, name: &str) -> Result<Meaning<'a>, ValueError> {
        let local = || {
            self.local(name)
                .map(|(loaded, entry)| Meaning::Variable(loaded, entry))
        };
        (local().or_else(|| built_in(name)))
            .or_else(|| self.member(name))
            .or_else(|| self.dynamic_array(name))
            .or_else(|| self.global(name))
            .or_else(|| self.launch_value(name))
            .ok_or_else(|| ValueError::NoName(name.into()))
    }

    fn local(&self, name: &str) -> Option<(&'a Loaded, Entry<'a>)> {
        let mut variables = self.scopes.iter().flat_map(|scope| variables_of(*scope));
        Some((self.code?.0, variables.find(|(found, _)| *found == name)?.1))
    }

    /// The type of this name; none for `void`.
    pub fn find_type(&self, name: &str) -> Result<Option<Entry<'a>>, ValueError> {
        match type_named(name, self.scopes.last().copied()) {
            None if name != "void" => Err(ValueError::NoType(name.into())),
            found => Ok(found),
        }
    }

    fn dynamic_array(&self, name: &str) -> Option<Meaning<'a>> {
        let all = self.code?.0.object.dynamic_arrays(*self.scopes.last()?);
        Some(Meaning::DynamicLds(
            all.into_iter().find(|(own, _)| own == name)?.1,
        ))
    }

    fn launch_value(&self, name: &str) -> Option<Meaning<'a>> {
        let (loaded, parameter) = self.local(name.strip_suffix(variable::AT_LAUNCH)?)?;
        if parameter.name() == Some("this") {
            return Some(Meaning::Functor(loaded, parameter));
        }
        let argument = variable::argument(&loaded.object, parameter)?;
        Some(Meaning::AtLaunch(parameter, argument.offset))
    }

    fn member(&self, name: &str) -> Option<Meaning<'a>> {
        let (loaded, this) = self.local("this")?;
        let mut classes = vec![this.value_type()?.value_type()?];
        let mut seen = HashSet::new();
        while let Some(class) = classes.pop() {
            for member in class.members() {
                match member.name() {
                    Some(found) if found == name => return Some(Meaning::Member(loaded, this)),
                    Some(_) => {}
                    None => classes.extend(member.value_type().filter(|ty| seen.insert(ty.id()))),
                }
            }
        }
        None
    }

    /// A global or an enumerator whose qualified name ends with `name`; the outermost of them.
    fn global(&self, name: &str) -> Option<Meaning<'a>> {
        let (loaded, info) = self.code?;
        let is_global = |entry: &Entry| match entry.tag() {
            gimli::DW_TAG_enumerator => true,
            gimli::DW_TAG_variable => {
                let in_code = |scope: Entry| scope.tag() == gimli::DW_TAG_subprogram;
                !entry.is_declaration() && !entry.ancestors().any(in_code)
            }
            _ => false,
        };
        let is_named = |entry: &Entry| {
            let declaration = entry.origins().last().unwrap_or(*entry);
            let mut path = std::iter::once(declaration).chain(declaration.ancestors());
            let mut parts = name.trim_start_matches("::").rsplit("::");
            parts.all(|part| path.next().and_then(Entry::name) == Some(part))
        };
        let is_wanted = |entry: &Entry| is_global(entry) && is_named(entry);
        // Nothing is further out than the top of this unit, and looking there reads no other.
        let mut nearby = self
            .scopes
            .iter()
            .take(1)
            .flat_map(|it| it.root().children());
        let entry = nearby.find(is_wanted).or_else(|| {
            (info.entries().filter(is_wanted)).min_by_key(|entry| entry.ancestors().count())
        })?;
        if entry.is_variable() {
            return Some(Meaning::Variable(loaded, entry));
        }
        let value = enumerator_value(entry)?;
        let kind = if i32::try_from(value).is_ok() {
            Kind::INT
        } else {
            Kind::LONG
        };
        Some(Meaning::Enumerator(Number::new(value, kind)))
    }
}

/// A type of C's, of a function's templates or unit, or of HIP's small floats.
pub fn type_named<'a>(name: &str, function: Option<Entry<'a>>) -> Option<Entry<'a>> {
    let words = name
        .split_whitespace()
        .filter(|it| !["const", "volatile", "struct"].contains(it));
    let name = Vec::from_iter(words).join(" ");
    let of_template = || {
        let scopes = function?
            .origins()
            .flat_map(|it| [Some(it), it.parent().filter(|it| it.is_record())]);
        let mut all = scopes.flatten().flat_map(Entry::children);
        all.find(|it| {
            it.tag() == gimli::DW_TAG_template_type_parameter && it.name() == Some(&name)
        })?
        .ty()
    };
    let of_unit = || {
        let is_meant = |ty: &Entry| {
            ty.path()
                .zip(name.rsplit("::"))
                .all(|(own, part)| own == Some(part))
        };
        let named = function?
            .types_named(name.rsplit("::").next()?)
            .filter(is_meant);
        named.min_by_key(|it| it.ancestors().count())
    };
    (Kind::named(&name).and_then(Kind::entry))
        .or_else(of_template)
        .or_else(of_unit)
        .or_else(|| built_in_pack(Pack::named(&name)?))
}

/// The value of an enumerator.
pub fn enumerator_value(enumerator: Entry<'_>) -> Option<i128> {
    match enumerator.own(gimli::DW_AT_const_value)? {
        Attribute::Signed(value) => Some((*value).into()),
        _ => enumerator.number(gimli::DW_AT_const_value).map(i128::from),
    }
}

fn built_in(name: &str) -> Option<Meaning<'static>> {
    Some(match name {
        "threadIdx" => Meaning::Coordinates(Coordinates::ThreadIdx),
        "blockIdx" => Meaning::Coordinates(Coordinates::BlockIdx),
        "blockDim" => Meaning::Coordinates(Coordinates::BlockDim),
        "gridDim" => Meaning::Coordinates(Coordinates::GridDim),
        "warpSize" => Meaning::WarpSize,
        "$lane" => Meaning::Lane,
        _ => Meaning::Register(Register::from_name(name.strip_prefix('$')?)?),
    })
}
