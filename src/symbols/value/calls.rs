//! Calls in expressions: choosing among overloads, and converting arguments.

use wavestub_arch::AddressSpace;

use super::ValueError;
use super::evaluate::Operand;
use super::number::{Kind, Number};
use super::object::{Object, Pointer, Scalar, Type};
use crate::symbols::call::{Argument, Callee};
use crate::symbols::dwarf::Entry;
use crate::symbols::{Catalog, Location, Scope, without_template_arguments};

/// The most base classes that are searched for a method.
const MOST_BASES: usize = 64;

/// An argument, and how much it had to be converted.
type Converted = (u32, Argument);

pub(super) fn call<'a>(
    scope: &Scope,
    catalog: &'a Catalog,
    this: Option<Object<'a>>,
    name: &str,
    arguments: &[Operand<'a>],
) -> Result<Operand<'a>, ValueError> {
    let missing = || ValueError::NoFunction(name.into());
    let loaded = catalog.find(scope.frame.site()).ok_or_else(missing)?;
    let own = name.rsplit("::").next().unwrap_or(name);
    let mangled = match own {
        "operator[]" => "ix",
        "operator()" => "cl",
        _ => own,
    };
    let symbols = loaded
        .object
        .functions()
        .iter()
        .filter(|it| it.name.contains(mangled) && is_named(&it.display_name(), name));
    let (mut fitting, mut failure) = (Vec::new(), None);
    for symbol in symbols {
        let fit = Callee::of(loaded, symbol)
            .map_err(ValueError::from)
            .and_then(|callee| {
                Ok(convert_all(scope, callee, this.as_ref(), arguments)?
                    .map(|(cost, all)| (cost, callee, all)))
            });
        match fit {
            Ok(fit) => fitting.extend(fit),
            Err(error) => failure = Some(error),
        }
    }
    fitting.sort_by_key(|(cost, ..)| *cost);
    // A method and its `const` twin are as good as each other.
    let shape =
        |callee: &Callee<'a>| Vec::from_iter(callee.parameters().into_iter().map(|it| it.name()));
    if let [(cost, best, _), rest @ ..] = &fitting[..]
        && rest
            .iter()
            .any(|(own, other, _)| own == cost && shape(other) != shape(best))
    {
        return Err(ValueError::Ambiguous(name.into()));
    }
    let (_, callee, arguments) = fitting
        .into_iter()
        .next()
        .ok_or_else(|| failure.unwrap_or_else(missing))?;
    let bytes = callee.call(scope.wave, catalog, scope.lane, arguments)?;
    match Type::of(callee.entry) {
        None => Ok(Operand::Void),
        ty => Ok(Operand::Object(
            Object::new(ty, Location::Value(bytes))?.through_reference(scope)?,
        )),
    }
}

/// Whether a function's name ends with `wanted`, apart from the arguments of templates.
fn is_named(full: &str, wanted: &str) -> bool {
    without_template_arguments(full)
        .trim_end()
        .strip_suffix(wanted.trim_start_matches("::"))
        .is_some_and(|scope| scope.is_empty() || scope.ends_with([':', ' ']))
}

/// Nothing, if the function does not take these.
fn convert_all(
    scope: &Scope,
    callee: Callee,
    this: Option<&Object>,
    arguments: &[Operand],
) -> Result<Option<(u32, Vec<Argument>)>, ValueError> {
    let parameters = callee.parameters();
    if parameters.len() != arguments.len() + usize::from(this.is_some()) {
        return Ok(None);
    }
    let this =
        this.map(|record| by_address(scope, parameters[0], &Operand::Object(record.clone())));
    let rest = parameters[usize::from(this.is_some())..]
        .iter()
        .zip(arguments);
    let all = this
        .into_iter()
        .chain(rest.map(|(ty, argument)| convert(scope, *ty, argument)));
    let all = all.collect::<Result<Option<Vec<Converted>>, _>>()?;
    Ok(all.map(|all| {
        (
            all.iter().map(|(cost, _)| cost).sum(),
            all.into_iter().map(|(_, it)| it).collect(),
        )
    }))
}

/// The units of one code object each describe a type anew.
fn is_same(a: Entry, b: Entry) -> bool {
    (a.name(), a.size(), a.is_record()) == (b.name(), b.size(), b.is_record())
}

/// The object itself, or its base, that has this type.
fn as_type<'a>(object: &Object<'a>, ty: Entry) -> Option<Object<'a>> {
    let mut all = vec![object.clone()];
    for _ in 0..MOST_BASES {
        let record = all.pop()?;
        if is_same(record.ty.entry, ty) {
            return Some(record);
        }
        let bases = record
            .ty
            .entry
            .members()
            .filter(|it| it.tag() == gimli::DW_TAG_inheritance);
        all.extend(bases.filter_map(|base| record.field(base).ok()));
    }
    None
}

/// For a reference, or for `this`.
fn by_address(
    scope: &Scope,
    ty: Entry,
    argument: &Operand,
) -> Result<Option<Converted>, ValueError> {
    let Some(target) = ty.value_type() else {
        return Ok(None);
    };
    if let Operand::Object(object) = argument
        && let Some(pointer) = as_type(object, target).and_then(|it| it.address().ok())
    {
        return pointer_as(scope, ty, pointer);
    }
    Ok(
        convert(scope, target, argument)?.and_then(|(cost, value)| match value {
            Argument::Value(bytes) => Some((cost, Argument::Temporary(bytes))),
            Argument::Temporary(_) => None,
        }),
    )
}

fn pointer_as(scope: &Scope, ty: Entry, pointer: Pointer) -> Result<Option<Converted>, ValueError> {
    let address = match ty.pointer_space() {
        Some(space) if space == pointer.space => pointer.address,
        Some(AddressSpace::Generic) => {
            scope
                .wave
                .to_generic(scope.lane, pointer.space, pointer.address)?
        }
        _ => return Ok(None),
    };
    let is_exact = ty
        .value_type()
        .zip(pointer.target)
        .is_some_and(|(a, b)| is_same(a, b.entry));
    Ok(Some((
        u32::from(!is_exact),
        Argument::Value(address.to_le_bytes().into()),
    )))
}

fn convert(scope: &Scope, ty: Entry, argument: &Operand) -> Result<Option<Converted>, ValueError> {
    if ty.is_indirection() && ty.tag() != gimli::DW_TAG_pointer_type {
        return by_address(scope, ty, argument);
    }
    let scalar = match argument {
        Operand::Object(object)
            if !object.ty.is_array()
                && (ty.is_record()
                    || object.ty.entry.is_record()
                    || is_same(object.ty.entry, ty) && !ty.is_indirection()) =>
        {
            let bytes = as_type(object, ty).map(|it| it.bytes(scope)).transpose()?;
            return Ok(bytes.map(|bytes| (0, Argument::Value(bytes))));
        }
        Operand::Object(object) => object.load(scope)?,
        Operand::Scalar(scalar) => *scalar,
        Operand::Coordinates(_) | Operand::Slice(_) | Operand::Void => return Ok(None),
    };
    match (scalar, ty.pointer_space()) {
        (Scalar::Pointer(pointer), _) => pointer_as(scope, ty, pointer),
        (Scalar::Number(number), Some(space)) => {
            let address = number
                .integer()
                .ok()
                .map(|it| if it == 0 { space.null() } else { it as u64 });
            Ok(address.map(|it| (2, Argument::Value(it.to_le_bytes().into()))))
        }
        (Scalar::Number(number), None) => Ok(number_as(ty, number)),
    }
}

fn number_as(ty: Entry, number: Number) -> Option<Converted> {
    let size = ty
        .size()
        .filter(|size| (1..=8).contains(size) && !ty.is_record())?;
    let kind = match (ty.encoding(), size) {
        (Some(gimli::DW_ATE_boolean), _) => Kind::Bool,
        (Some(gimli::DW_ATE_float), 4) => Kind::Float,
        (Some(gimli::DW_ATE_float), 8) => Kind::Double,
        (Some(gimli::DW_ATE_float), _) => return None,
        (encoding, _) => Kind::Integer {
            bits: 8 * size as u32,
            signed: !matches!(
                encoding,
                Some(gimli::DW_ATE_unsigned | gimli::DW_ATE_unsigned_char)
            ),
        },
    };
    let bits = match number.to(kind) {
        Number::Float(value) => value.to_bits().into(),
        Number::Double(value) => value.to_bits(),
        other => other.integer().ok()? as u64,
    };
    let is_real = |kind| matches!(kind, Kind::Float | Kind::Double);
    let cost =
        u32::from(kind != number.kind()) + u32::from(is_real(kind) != is_real(number.kind()));
    Some((
        cost,
        Argument::Value(bits.to_le_bytes()[..size as usize].into()),
    ))
}
