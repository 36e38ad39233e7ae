//! Evaluates an expression for one lane at a time.

use wavestub_arch::{AddressSpace, Register};

use super::buffer::Buffer;
use super::names::{Coordinates, Meaning, Names};
use super::number::{Kind, Number, Operator};
use super::object::{Object, Pointer, Scalar, Type};
use super::show::Value;
use super::syntax::{Expression, Node, NodeId, Unary};
use super::{Source, calls};
use crate::symbols::{AccessError, Catalog, Location, Scope};

/// Why an expression or a variable has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("there is no variable `{0}` here")]
    NoName(String),
    #[error("there is no type `{0}` here")]
    NoType(String),
    #[error("there is no frame {0}")]
    NoFrame(usize),
    #[error("that is more than the limit of {0} {1}")]
    TooMany(u64, &'static str),
    #[error("there is no member `{0}`")]
    NoMember(String),
    #[error(
        "the code object has no function `{0}` that takes these arguments; it may have been inlined everywhere"
    )]
    NoFunction(String),
    #[error("several functions `{0}` take these arguments: cast them to choose one")]
    Ambiguous(String),
    #[error("the operation needs {0}")]
    Needs(&'static str),
    #[error("the type's layout is not known")]
    Incomplete,
    #[error("index {0} is outside the array")]
    Index(i128),
    #[error("division by zero")]
    DivisionByZero,
    #[error("a shift by {0} is outside its type")]
    Shift(i128),
    #[error("the driver did not record this wave's place in its grid")]
    NoLaunch,
    #[error("lane {0} has no work-item")]
    NoWorkItem(u32),
    #[error(transparent)]
    Access(#[from] AccessError),
}

#[derive(Clone)]
pub(super) enum Operand<'a> {
    Scalar(Scalar<'a>),
    Object(Object<'a>),
    Coordinates([u32; 3]),
    Slice(Vec<Object<'a>>),
    /// What a function with no result gives.
    Void,
}

impl From<Number> for Operand<'_> {
    fn from(number: Number) -> Self {
        Self::Scalar(Scalar::Number(number))
    }
}

/// An expression whose names are looked up for one frame, ready for each of its lanes.
pub struct Bound<'a> {
    expression: &'a Expression,
    meanings: Vec<Meaning<'a>>,
    types: Vec<Option<Type<'a>>>,
    catalog: &'a Catalog,
}

impl Expression {
    /// Looks up the expression's names at an instruction, outside so many inlined calls.
    pub fn bind<'a>(
        &'a self,
        catalog: &'a Catalog,
        site: u64,
        inlined: usize,
    ) -> Result<Bound<'a>, ValueError> {
        let names = Names::at(catalog, site, inlined);
        let types = self
            .types
            .iter()
            .map(|name| names.find_type(name).map(|it| it.and_then(Type::new)));
        let is_called = |index| {
            self.nodes.iter().any(|node| matches!(node, Node::Call(callee, _) if matches!(self.nodes[callee.0], Node::Name(own) if own == index)))
        };
        let meaning = |(index, name): (_, &String)| match names.find(name) {
            Err(_) if is_called(index) => Ok(Meaning::Function),
            found => found,
        };
        let meanings = self
            .names
            .iter()
            .enumerate()
            .map(meaning)
            .collect::<Result<_, _>>()?;
        Ok(Bound {
            expression: self,
            meanings,
            types: types.collect::<Result<_, _>>()?,
            catalog,
        })
    }
}

impl<'a> Bound<'a> {
    fn start<'b>(&'b self, source: &'b dyn Source) -> (Evaluator<'a, 'b>, NodeId) {
        (
            Evaluator {
                bound: self,
                source,
            },
            NodeId(self.expression.nodes.len() - 1),
        )
    }

    /// Whether the expression is true.
    pub fn holds(&self, source: &dyn Source) -> Result<bool, ValueError> {
        let (evaluator, root) = self.start(source);
        evaluator.truth(root)
    }

    /// So many numbers, from where the expression points.
    pub fn buffer<'b>(&self, source: &'b dyn Source, count: u64) -> Result<Buffer<'b>, ValueError> {
        let (evaluator, root) = self.start(source);
        Buffer::new(source, evaluator.pointer(evaluator.operand(root)?)?, count)
    }

    pub fn value(&self, source: &dyn Source) -> Result<Value, ValueError> {
        let (evaluator, root) = self.start(source);
        Ok(match evaluator.operand(root)? {
            Operand::Scalar(scalar) => scalar.into(),
            Operand::Void => Value::Word("void".into()),
            Operand::Object(object) => Value::of(source, &object),
            Operand::Slice(all) => {
                Value::Array(all.iter().map(|it| Value::of(source, it)).collect())
            }
            Operand::Coordinates(values) => {
                let values = values.map(|value| Value::Integer(value.into()));
                Value::Record(AXES.map(String::from).into_iter().zip(values).collect())
            }
        })
    }
}

/// The most elements of a slice.
const LONGEST_SLICE: u64 = 4096;
const AXES: [&str; 3] = ["x", "y", "z"];

struct Evaluator<'a, 'b> {
    bound: &'b Bound<'a>,
    source: &'b dyn Source,
}

impl<'a> Evaluator<'a, '_> {
    fn operand(&self, id: NodeId) -> Result<Operand<'a>, ValueError> {
        Ok(match self.bound.expression.nodes[id.0] {
            Node::Number(number) => number.into(),
            Node::Name(index) => self.name(index)?,
            Node::Member(record, ref name) => self.member(self.operand(record)?, name)?,
            Node::Index(array, index) => match self.operand(array)? {
                Operand::Object(record) if record.ty.entry.is_record() => {
                    self.call(Some(record), "operator[]", &[index])?
                }
                array => Operand::Object(self.element(&array, self.number(index)?.integer()?)?),
            },
            Node::Slice(array, start, end) => self.slice(
                &self.operand(array)?,
                self.number(start)?.integer()?,
                self.number(end)?.integer()?,
            )?,
            Node::Repeat(first, count) => self.slice(
                &self.unary(Unary::AddressOf, first)?,
                0,
                self.number(count)?.integer()?,
            )?,
            Node::Call(callee, ref arguments) => match self.bound.expression.nodes[callee.0] {
                Node::Name(index) if matches!(self.bound.meanings[index], Meaning::Function) => {
                    self.call(None, &self.bound.expression.names[index], arguments)?
                }
                Node::Member(record, ref name)
                    if matches!(self.operand(callee), Err(ValueError::NoMember(_))) =>
                {
                    self.call(Some(self.record(self.operand(record)?)?), name, arguments)?
                }
                _ => self.call(
                    Some(self.record(self.operand(callee)?)?),
                    "operator()",
                    arguments,
                )?,
            },
            Node::Unary(unary, operand) => self.unary(unary, operand)?,
            Node::Binary(operator, left, right) => {
                Operand::Scalar(binary(self.scalar(left)?, operator, self.scalar(right)?)?)
            }
            Node::Logical(decisive, left, right) => {
                let decided = self.truth(left)? == decisive;
                Number::Bool(if decided {
                    decisive
                } else {
                    self.truth(right)?
                })
                .into()
            }
        })
    }

    fn lane(&self) -> Result<&Scope<'_>, ValueError> {
        self.source.lane().ok_or(ValueError::Needs("a wave"))
    }

    fn element(&self, array: &Operand<'a>, index: i128) -> Result<Object<'a>, ValueError> {
        match array {
            Operand::Object(array) if array.ty.is_array() => array.element(index),
            pointer => self.pointer(pointer.clone())?.add(index)?.target(),
        }
    }

    fn slice(
        &self,
        array: &Operand<'a>,
        start: i128,
        end: i128,
    ) -> Result<Operand<'a>, ValueError> {
        if end - start > LONGEST_SLICE.into() {
            return Err(ValueError::TooMany(LONGEST_SLICE, "elements"));
        }
        let elements = (start..end).map(|index| self.element(array, index));
        elements.collect::<Result<_, _>>().map(Operand::Slice)
    }

    fn call(
        &self,
        this: Option<Object<'a>>,
        name: &str,
        arguments: &[NodeId],
    ) -> Result<Operand<'a>, ValueError> {
        let arguments = arguments
            .iter()
            .map(|id| self.operand(*id))
            .collect::<Result<Vec<_>, _>>()?;
        calls::call(self.lane()?, self.bound.catalog, this, name, &arguments)
    }

    /// A record, or the one that a pointer leads to.
    fn record(&self, operand: Operand<'a>) -> Result<Object<'a>, ValueError> {
        match operand {
            Operand::Object(record) if record.ty.entry.is_record() => Ok(record),
            other => self
                .pointer(other)
                .map_err(|_| ValueError::Needs("a function or an object"))?
                .target(),
        }
    }

    fn load(&self, operand: Operand<'a>) -> Result<Scalar<'a>, ValueError> {
        match operand {
            Operand::Scalar(scalar) => Ok(scalar),
            Operand::Object(object) => object.load(self.source),
            Operand::Coordinates(_) => Err(ValueError::Needs("one of .x, .y and .z")),
            Operand::Void | Operand::Slice(_) => Err(ValueError::Needs("a value")),
        }
    }

    fn scalar(&self, id: NodeId) -> Result<Scalar<'a>, ValueError> {
        self.load(self.operand(id)?)
    }

    fn number(&self, id: NodeId) -> Result<Number, ValueError> {
        match self.scalar(id)? {
            Scalar::Number(number) => Ok(number),
            Scalar::Pointer(_) => Err(ValueError::Needs("a number")),
        }
    }

    fn pointer(&self, operand: Operand<'a>) -> Result<Pointer<'a>, ValueError> {
        match self.load(operand)? {
            Scalar::Pointer(pointer) => Ok(pointer),
            Scalar::Number(_) => Err(ValueError::Needs("a pointer or an array")),
        }
    }

    fn truth(&self, id: NodeId) -> Result<bool, ValueError> {
        Ok(comparable(self.scalar(id)?).is_true())
    }

    fn name(&self, index: usize) -> Result<Operand<'a>, ValueError> {
        let variable =
            |loaded, entry| Object::variable(self.source, loaded, entry).map(Operand::Object);
        let pointer = |space, address, target| {
            Operand::Scalar(Scalar::Pointer(Pointer {
                space,
                address,
                target,
            }))
        };
        Ok(match self.bound.meanings[index] {
            Meaning::Variable(loaded, entry) => variable(loaded, entry)?,
            Meaning::Member(loaded, this) => {
                self.member(variable(loaded, this)?, &self.bound.expression.names[index])?
            }
            Meaning::AtLaunch(parameter, offset) => {
                let kernarg = self
                    .lane()?
                    .wave
                    .launch()
                    .ok_or(ValueError::NoLaunch)?
                    .kernarg;
                Operand::Object(Object::in_global(parameter, kernarg.wrapping_add(offset))?)
            }
            Meaning::Functor(loaded, this) => {
                let (_, address) = self
                    .lane()?
                    .functor(loaded, this)
                    .ok_or(AccessError::OptimisedOut)?;
                pointer(
                    AddressSpace::Global,
                    address,
                    this.value_type().and_then(Type::of),
                )
            }
            Meaning::DynamicLds(element) => {
                let start = self
                    .lane()?
                    .dynamic_lds(self.bound.catalog)
                    .ok_or(ValueError::NoLaunch)?;
                pointer(AddressSpace::Local, start.into(), Type::new(element))
            }
            Meaning::Enumerator(number) => number.into(),
            Meaning::Coordinates(which) => Operand::Coordinates(self.coordinates(which)?),
            Meaning::Register(register) => self.register(register)?.into(),
            Meaning::Function => return Err(ValueError::Needs("a value")),
            Meaning::Lane => Number::new(self.lane()?.lane.into(), Kind::INT).into(),
            Meaning::WarpSize => Number::new(self.lane()?.wave.lanes().into(), Kind::INT).into(),
        })
    }

    fn coordinates(&self, which: Coordinates) -> Result<[u32; 3], ValueError> {
        let Scope { wave, lane, .. } = *self.lane()?;
        let launch = wave.launch().ok_or(ValueError::NoLaunch)?;
        Ok(match which {
            Coordinates::ThreadIdx => launch
                .work_item(lane, wave.lanes())
                .ok_or(ValueError::NoWorkItem(lane))?,
            Coordinates::BlockIdx => launch.workgroup,
            Coordinates::BlockDim => launch.block_size(),
            Coordinates::GridDim => launch.block_count(),
        })
    }

    /// A register's value; of a vector register, this lane's.
    fn register(&self, register: Register) -> Result<Number, ValueError> {
        let (offset, size, kind) = match register.size() {
            4 => (0, 4, Kind::UNSIGNED),
            8 => (0, 8, Kind::UNSIGNED_LONG),
            _ => (4 * u64::from(self.lane()?.lane), 4, Kind::UNSIGNED),
        };
        let mut bytes = [0; 8];
        self.lane()?
            .read(&Location::Register { register, offset }, &mut bytes[..size])?;
        Ok(Number::new(u64::from_le_bytes(bytes).into(), kind))
    }

    /// As in gdb, `.` and `->` each serve for both.
    fn member(&self, record: Operand<'a>, name: &str) -> Result<Operand<'a>, ValueError> {
        let missing = || ValueError::NoMember(name.into());
        let record = match record {
            Operand::Coordinates(values) => {
                let axis = AXES
                    .iter()
                    .position(|axis| *axis == name)
                    .ok_or_else(missing)?;
                return Ok(Number::new(values[axis].into(), Kind::UNSIGNED).into());
            }
            Operand::Object(record) if record.ty.entry.is_record() => record,
            other => match self.load(other)? {
                Scalar::Pointer(pointer) => pointer.target()?,
                Scalar::Number(_) => return Err(missing()),
            },
        };
        record
            .member(name)?
            .through_reference(self.source)
            .map(Operand::Object)
    }

    fn unary(&self, unary: Unary, id: NodeId) -> Result<Operand<'a>, ValueError> {
        Ok(match unary {
            Unary::Negate => self.number(id)?.negated().into(),
            Unary::Invert => self.number(id)?.inverted()?.into(),
            Unary::Not => Number::Bool(!self.truth(id)?).into(),
            Unary::Dereference => Operand::Object(self.pointer(self.operand(id)?)?.target()?),
            Unary::AddressOf => match self.operand(id)? {
                Operand::Object(object) => Operand::Scalar(Scalar::Pointer(object.address()?)),
                _ => return Err(ValueError::Needs("a variable")),
            },
            Unary::Cast(Kind::Bool) => Number::Bool(self.truth(id)?).into(),
            Unary::Cast(kind) => match self.scalar(id)? {
                Scalar::Number(number) => number.to(kind).into(),
                Scalar::Pointer(pointer) => Number::new(pointer.address.into(), kind).into(),
            },
            Unary::Round(format) => Number::Float(format.round(self.number(id)?.real())).into(),
            Unary::Point(index) => {
                let (space, address) = match self.scalar(id)? {
                    Scalar::Pointer(pointer) => (pointer.space, pointer.address),
                    Scalar::Number(number) => self.source.resolve(number.integer()? as u64)?,
                };
                Operand::Scalar(Scalar::Pointer(Pointer {
                    space,
                    address,
                    target: self.bound.types[index],
                }))
            }
            Unary::Abs => {
                let number = self.number(id)?;
                if number.real() < 0.0 {
                    number.negated()
                } else {
                    number
                }
                .into()
            }
            Unary::Classify(test) => Number::Bool(test(self.number(id)?.real())).into(),
        })
    }
}

/// A number that compares as the scalar does: null is 0, and the spaces do not overlap.
fn comparable(scalar: Scalar<'_>) -> Number {
    let address = match scalar {
        Scalar::Number(number) => return number,
        Scalar::Pointer(pointer) if pointer.is_null() => 0,
        Scalar::Pointer(Pointer {
            space: AddressSpace::Global,
            address,
            ..
        }) => address,
        Scalar::Pointer(Pointer { space, address, .. }) => space.dwarf() << 48 | address,
    };
    Number::new(address.into(), Kind::UNSIGNED_LONG)
}

fn binary<'a>(
    left: Scalar<'a>,
    operator: Operator,
    right: Scalar<'a>,
) -> Result<Scalar<'a>, ValueError> {
    use Scalar::{Number as N, Pointer as P};
    match (left, operator, right) {
        (N(a), _, N(b)) => a.apply(operator, b).map(N),
        (_, Operator::Compare(_), _) => comparable(left).apply(operator, comparable(right)).map(N),
        (P(pointer), Operator::Add, N(count)) | (N(count), Operator::Add, P(pointer)) => {
            pointer.add(count.integer()?).map(P)
        }
        (P(pointer), Operator::Subtract, N(count)) => pointer.add(-count.integer()?).map(P),
        (P(a), Operator::Subtract, P(b)) if a.space == b.space => {
            let bytes = i128::from(a.address) - i128::from(b.address);
            Ok(N(Number::new(bytes / i128::from(a.stride()?), Kind::LONG)))
        }
        _ => Err(ValueError::Needs("numbers")),
    }
}
