//! A value read out whole, to be shown as text or as JSON.

use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};
use wavestub_arch::AddressSpace;

use super::arguments::AtLaunch;
use super::names::{enumerator_value, functions_at, variables_of};
use super::number::Number;
use super::object::{Object, Scalar};
use super::{Source, ValueError};
use crate::symbols::Catalog;
use crate::symbols::dwarf::Entry;
use crate::symbols::small_float::Pack;
use crate::symbols::variable::AT_LAUNCH;

/// The most elements shown of one array.
const MOST_ELEMENTS: u64 = 16;
/// The most members and elements shown of one value, at all its levels together.
const MOST_PARTS: usize = 128;

/// What a variable or an expression holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Integer(i128),
    Float(f32),
    Double(f64),
    /// An enumerator or a pointer.
    Word(String),
    Array(Vec<Value>),
    Record(Vec<(String, Value)>),
    /// Stands for the parts that a limit left out.
    More,
    /// It cannot be known, for this reason.
    Unavailable(ValueError),
}

/// The arguments and local variables of each function at a frame's instruction, in the order
/// of [`Catalog::places`]: inlined ones first. A kernel's parameter that is lost is followed by
/// its value at the launch, and the `this` of a lambda or a functor by what it points at.
pub fn locals(scope: &dyn Source, catalog: &Catalog, site: u64) -> Vec<Vec<(String, Value)>> {
    let Some(loaded) = catalog.find(site) else {
        return Vec::new();
    };
    let value_of = |object: Result<Object, _>| {
        object.map_or_else(Value::Unavailable, |it| Value::of(scope, &it))
    };
    let at_launch = |name: &str, entry| {
        let (lane, name) = (scope.lane()?, [name, AT_LAUNCH].concat());
        if let Some((_, address)) = lane.functor(loaded, entry) {
            return Some((
                format!("*{name}"),
                value_of(Object::in_global(entry.value_type()?, address)),
            ));
        }
        let source = AtLaunch {
            scope: *lane,
            kernarg: lane.wave.launch()?.kernarg,
        };
        Some((name, source.value(loaded, entry)?))
    };
    let captures = |name: &str, entry: Entry| {
        let class = (name == "this").then(|| entry.value_type()?.value_type())??;
        (class.name().is_none() || scope.lane()?.functor(loaded, entry).is_some()).then_some(())?;
        match Object::variable(scope, loaded, entry).and_then(|it| it.load(scope)) {
            Ok(Scalar::Pointer(this)) => Some(("*this".to_owned(), value_of(this.target()))),
            _ => None,
        }
    };
    let read = |(name, entry): (&str, _)| {
        let value = value_of(Object::variable(scope, loaded, entry));
        let more = match value {
            Value::Unavailable(_) => at_launch(name, entry),
            _ => captures(name, entry),
        };
        [(name.to_owned(), value)].into_iter().chain(more)
    };
    let functions = functions_at(loaded, site).into_iter();
    functions
        .map(|blocks| {
            let mut variables: Vec<_> = blocks.into_iter().rev().flat_map(variables_of).collect();
            // An inner block's variable hides an outer one of its name.
            let mut seen = std::collections::HashSet::new();
            variables.reverse();
            variables.retain(|(name, _)| seen.insert(*name));
            variables.into_iter().rev().flat_map(read).collect()
        })
        .collect()
}

impl Value {
    pub(super) fn of(scope: &dyn Source, object: &Object) -> Self {
        Reader {
            scope,
            parts: MOST_PARTS,
        }
        .read(Ok(object.clone()))
    }
}

struct Reader<'a> {
    scope: &'a dyn Source,
    /// How many more parts may be read.
    parts: usize,
}

impl Reader<'_> {
    fn read(&mut self, object: Result<Object, ValueError>) -> Value {
        self.parts = self.parts.saturating_sub(1);
        object
            .and_then(|object| self.contents(&object))
            .unwrap_or_else(Value::Unavailable)
    }

    fn contents(&mut self, object: &Object) -> Result<Value, ValueError> {
        let ty = object.ty.entry;
        if let Some(Pack {
            count: count @ 2.., ..
        }) = ty.pack()
        {
            let names = Pack::MEMBERS.into_iter().take(count as usize);
            return Ok(Value::Record(
                names
                    .map(|name| (name.into(), self.read(object.member(name))))
                    .collect(),
            ));
        } else if ty.is_record() && ty.pack().is_none() {
            return match ty.is_declaration() {
                true => Err(ValueError::Incomplete),
                false => Ok(Value::Record(self.members(object))),
            };
        }
        if let (true, Some(length)) = (object.ty.is_array(), object.ty.length()) {
            return Ok(Value::Array(self.elements(object, length)));
        }
        let value = Value::from(object.load(self.scope)?);
        let enumerators = ty
            .children()
            .filter(|child| child.tag() == gimli::DW_TAG_enumerator);
        let mut equal = enumerators
            .filter(|it| enumerator_value(*it).map(Value::Integer).as_ref() == Some(&value));
        Ok(equal
            .find_map(|it| it.name())
            .map_or(value.clone(), |name| Value::Word(name.into())))
    }

    fn elements(&mut self, array: &Object, length: u64) -> Vec<Value> {
        let mut elements = Vec::new();
        for index in 0..length {
            if index == MOST_ELEMENTS || self.parts == 0 {
                elements.push(Value::More);
                break;
            }
            elements.push(self.read(array.element(index.into())));
        }
        elements
    }

    /// The members of base classes and of anonymous members count as the record's own.
    fn members(&mut self, record: &Object) -> Vec<(String, Value)> {
        let mut members = Vec::new();
        for member in record.ty.entry.members() {
            if self.parts == 0 {
                members.push(("...".into(), Value::More));
                break;
            }
            match (member.name(), self.read(record.field(member))) {
                (Some(name), value) => members.push((name.into(), value)),
                (None, Value::Record(inner)) => members.extend(inner),
                (None, _) => {}
            }
        }
        members
    }
}

impl From<Scalar<'_>> for Value {
    fn from(scalar: Scalar<'_>) -> Self {
        match scalar {
            Scalar::Number(Number::Bool(value)) => Self::Bool(value),
            Scalar::Number(Number::Integer { value, .. }) => Self::Integer(value),
            Scalar::Number(Number::Float(value)) => Self::Float(value),
            Scalar::Number(Number::Double(value)) => Self::Double(value),
            Scalar::Pointer(pointer) => Self::Word(match pointer.space {
                _ if pointer.is_null() => "0x0".into(),
                AddressSpace::Global => format!("{:#x}", pointer.address),
                space => format!("{space}#{:#x}", pointer.address),
            }),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let braced = |parts: Vec<String>| format!("{{{}}}", parts.join(", "));
        let member = |(name, value): &(String, Self)| match value {
            Self::More => value.to_string(),
            _ => format!("{name} = {value}"),
        };
        f.pad(&match self {
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Double(value) => format!("{value:?}"),
            Self::Word(word) => word.clone(),
            Self::Array(elements) => braced(elements.iter().map(Self::to_string).collect()),
            Self::Record(members) => braced(members.iter().map(member).collect()),
            Self::More => "...".into(),
            Self::Unavailable(why) => format!("<{why}>"),
        })
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Integer(value) => serializer.serialize_i128(*value),
            Self::Float(value) if value.is_finite() => serializer.serialize_f32(*value),
            Self::Double(value) if value.is_finite() => serializer.serialize_f64(*value),
            // JSON has no NaN and no infinity.
            Self::Float(_) | Self::Double(_) | Self::Word(_) | Self::More => {
                serializer.collect_str(self)
            }
            Self::Array(elements) => elements.serialize(serializer),
            Self::Record(members) => {
                serializer.collect_map(members.iter().map(|(name, value)| (name, value)))
            }
            Self::Unavailable(why) => {
                let mut map = serializer.serialize_map(Some(1))?;
                map.serialize_entry("unavailable", &why.to_string())?;
                map.end()
            }
        }
    }
}
