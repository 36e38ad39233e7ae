//! Evaluates an expression for one lane at a time.

use wavestub_arch::{AddressSpace, Register};

use super::calls;
use super::names::{Coordinates, Meaning, Names};
use super::number::{Kind, Number, Operator};
use super::object::{Object, Pointer, Scalar};
use super::show::Value;
use super::syntax::{Expression, Node, NodeId, Unary};
use crate::symbols::{AccessError, Catalog, Frame, Location, Scope, WaveState};

/// Why an expression or a variable has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("there is no variable `{0}` here")]
    NoName(String),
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

pub(super) enum Operand<'a> {
    Scalar(Scalar<'a>),
    Object(Object<'a>),
    Coordinates([u32; 3]),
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
    wave: &'a dyn WaveState,
    catalog: &'a Catalog,
    frame: &'a Frame,
}

impl Expression {
    /// Looks up the expression's names in the innermost function of `frame`.
    pub fn bind<'a>(
        &'a self,
        wave: &'a dyn WaveState,
        catalog: &'a Catalog,
        frame: &'a Frame,
    ) -> Result<Bound<'a>, ValueError> {
        let names = Names::at(catalog, frame.site());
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
            wave,
            catalog,
            frame,
        })
    }
}

impl<'a> Bound<'a> {
    fn start(&self, lane: u32) -> (Evaluator<'a, '_>, NodeId) {
        let &Self { wave, frame, .. } = self;
        let scope = Scope { wave, frame, lane };
        (
            Evaluator { bound: self, scope },
            NodeId(self.expression.nodes.len() - 1),
        )
    }

    /// Whether the expression is true for `lane`.
    pub fn holds(&self, lane: u32) -> Result<bool, ValueError> {
        let (evaluator, root) = self.start(lane);
        evaluator.truth(root)
    }

    /// The expression's value for `lane`.
    pub fn value(&self, lane: u32) -> Result<Value, ValueError> {
        let (evaluator, root) = self.start(lane);
        Ok(match evaluator.operand(root)? {
            Operand::Scalar(scalar) => scalar.into(),
            Operand::Void => Value::Word("void".into()),
            Operand::Object(object) => Value::of(&evaluator.scope, &object),
            Operand::Coordinates(values) => {
                let values = values.map(|value| Value::Integer(value.into()));
                Value::Record(AXES.map(String::from).into_iter().zip(values).collect())
            }
        })
    }
}

const AXES: [&str; 3] = ["x", "y", "z"];

struct Evaluator<'a, 'b> {
    bound: &'b Bound<'a>,
    scope: Scope<'a>,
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
                Operand::Object(array) if array.ty.is_array() => {
                    Operand::Object(array.element(self.number(index)?.integer()?)?)
                }
                pointer => Operand::Object(
                    self.pointer(pointer)?
                        .add(self.number(index)?.integer()?)?
                        .target()?,
                ),
            },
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
        calls::call(&self.scope, self.bound.catalog, this, name, &arguments)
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
            Operand::Object(object) => object.load(&self.scope),
            Operand::Coordinates(_) => Err(ValueError::Needs("one of .x, .y and .z")),
            Operand::Void => Err(ValueError::Needs("a value")),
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
        let scope = &self.scope;
        let variable = |loaded, entry| Object::variable(scope, loaded, entry).map(Operand::Object);
        Ok(match self.bound.meanings[index] {
            Meaning::Variable(loaded, entry) => variable(loaded, entry)?,
            Meaning::Member(loaded, this) => {
                self.member(variable(loaded, this)?, &self.bound.expression.names[index])?
            }
            Meaning::AtLaunch(parameter, offset) => {
                let kernarg = scope.wave.launch().ok_or(ValueError::NoLaunch)?.kernarg;
                Operand::Object(Object::in_global(parameter, kernarg.wrapping_add(offset))?)
            }
            Meaning::Enumerator(number) => number.into(),
            Meaning::Coordinates(which) => Operand::Coordinates(self.coordinates(which)?),
            Meaning::Register(register) => self.register(register)?.into(),
            Meaning::Function => return Err(ValueError::Needs("a value")),
            Meaning::Lane => Number::new(scope.lane.into(), Kind::INT).into(),
            Meaning::WarpSize => Number::new(scope.wave.lanes().into(), Kind::INT).into(),
        })
    }

    fn coordinates(&self, which: Coordinates) -> Result<[u32; 3], ValueError> {
        let Scope { wave, lane, .. } = self.scope;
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
            _ => (4 * u64::from(self.scope.lane), 4, Kind::UNSIGNED),
        };
        let mut bytes = [0; 8];
        self.scope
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
            .through_reference(&self.scope)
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
