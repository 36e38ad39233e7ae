//! The stack machine, whose stack holds numbers and locations.

use wavestub_arch::{AddressSpace, Register};

use super::number::{Kind, Number};
use super::op::{Extension, Op};
use super::{Context, Expression, ExpressionError, quirks};
use crate::symbols::{AccessError, Location, Piece};

/// The most operations run, and pieces made, for one expression.
const MOST_STEPS: usize = 1 << 14;

#[derive(Clone, Debug)]
enum Item {
    Number(Number),
    Location(Location),
    /// A composite that may still grow.
    Open(Vec<Piece>),
}

struct Machine<'a> {
    expression: &'a Expression,
    context: &'a mut dyn Context,
    stack: Vec<Item>,
    steps: usize,
}

/// Runs an expression from an empty stack.
pub fn run(expression: &Expression, context: &mut dyn Context) -> Result<Location, AccessError> {
    let mut machine = Machine {
        expression,
        context,
        stack: Vec::new(),
        steps: 0,
    };
    let mut next = 0;
    while let Some(&op) = expression.ops.get(next) {
        machine.spend(1)?;
        next = machine.step(op)?.unwrap_or(next + 1);
    }
    if machine.stack.is_empty() {
        return Ok(Location::Undefined);
    }
    Ok(machine.location()?)
}

fn bytes(bits: u64) -> Result<u64, ExpressionError> {
    (bits.is_multiple_of(8).then_some(bits / 8)).ok_or(ExpressionError::PartOfAByte(bits))
}

fn memory(space: AddressSpace, address: u64) -> Location {
    let address = match space.pointer_size() {
        4 => u64::from(address as u32),
        _ => address,
    };
    Location::Memory { space, address }
}

impl Machine<'_> {
    fn spend(&mut self, steps: usize) -> Result<(), ExpressionError> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MOST_STEPS {
            return Err(ExpressionError::TooLong(MOST_STEPS));
        }
        Ok(())
    }

    /// Runs one operation, and gives the target if it jumps.
    fn step(&mut self, op: Op) -> Result<Option<usize>, AccessError> {
        let item = match op {
            Op::Nop => return Ok(None),
            Op::Jump {
                target,
                conditional,
            } => {
                return Ok((!conditional || self.number()?.value != 0).then_some(target));
            }
            Op::Drop => return Ok(self.pop().map(|_| None)?),
            Op::Swap | Op::Rotate => {
                let count = if op == Op::Swap { 2 } else { 3 };
                let first = self.index(count - 1)?;
                self.stack[first..].rotate_right(1);
                return Ok(None);
            }
            Op::Pick(depth) => self.stack[self.index(depth.into())?].clone(),
            Op::Constant(value) => Item::Number(Number::generic(value)),
            Op::Address(address) => {
                Item::Location(memory(AddressSpace::Global, self.context.load(address)))
            }
            Op::Register(register) if self.expression.picks_lane => {
                Item::Location(Location::Register {
                    register,
                    offset: 0,
                })
            }
            Op::Register(register) => Item::Location(self.in_lane(register)),
            Op::RegisterValue(register, offset) => {
                Item::Number(self.register_value(register, offset)?)
            }
            Op::FrameOffset(offset) => {
                let address = u64::from(self.context.frame_base()?).wrapping_add_signed(offset);
                Item::Location(memory(AddressSpace::PrivateLane, address))
            }
            Op::CallFrameCfa => {
                let base = u64::from(self.context.frame_base()?);
                let address = base * u64::from(self.context.lanes());
                Item::Location(memory(AddressSpace::PrivateWave, address))
            }
            Op::Deref(size) => {
                let location = self.location()?;
                Item::Number(self.read(&location, size)?)
            }
            Op::Xderef(size) => {
                let address = self.number()?.value;
                let location = memory(self.space()?, address);
                Item::Number(self.read(&location, Some(size))?)
            }
            Op::Unary(op) => Item::Number(self.number()?.unary(op)),
            Op::Binary(op) => {
                let right = self.number()?;
                Item::Number(self.number()?.binary(op, right)?)
            }
            Op::Add(addend) => {
                let number = self.number()?;
                Item::Number(Number::new(number.value.wrapping_add(addend), number.kind))
            }
            Op::Convert(ty) => Item::Number(self.number()?.convert(ty)?),
            Op::ImplicitValue { start, end } => {
                Item::Location(Location::Value(self.expression.code[start..end].to_vec()))
            }
            Op::StackValue => {
                let number = self.number()?;
                let size = if number.kind == Kind::Word { 4 } else { 8 };
                Item::Location(Location::Value(number.value.to_le_bytes()[..size].to_vec()))
            }
            Op::Piece { bits, offset } => self.piece(bytes(bits)?, bytes(offset)?)?,
            Op::Extension(extension) => self.extension(extension)?,
        };
        self.spend(match &item {
            Item::Location(Location::Value(value)) => value.len() / 16,
            Item::Location(Location::Pieces(pieces)) => pieces.len(),
            Item::Open(pieces) if matches!(op, Op::Pick(_)) => pieces.len(),
            _ => 0,
        })?;
        self.stack.push(item);
        Ok(None)
    }

    fn extension(&mut self, extension: Extension) -> Result<Item, AccessError> {
        Ok(Item::Location(match extension {
            Extension::PushLane => {
                return Ok(Item::Number(Number::generic(self.context.lane().into())));
            }
            Extension::FormAspaceAddress => {
                let space = self.space()?;
                memory(space, self.number()?.value)
            }
            Extension::AspaceBregx(register, offset) => {
                memory(self.space()?, self.register_value(register, offset)?.value)
            }
            Extension::Offset => {
                let by = self.number()?.value;
                self.location()?.offset(by)
            }
            Extension::OffsetUconst(by) => self.location()?.offset(by),
            Extension::BitOffset => {
                let by = bytes(self.number()?.value)?;
                self.location()?.offset(by)
            }
            // Only unwinding rules ask where a register was on entry; a variable cannot.
            Extension::CallFrameEntryReg(_) | Extension::Undefined => Location::Undefined,
            Extension::PieceEnd => self.location()?,
            Extension::Extend { bits, count } => {
                let location = self.location()?;
                self.join(bytes(bits)?, count, |_| location.clone())?
            }
            Extension::SelectBitPiece { bits, count } => {
                let (size, mask) = (bytes(bits)?, self.number()?.value);
                let (ones, zeros) = (self.location()?, self.location()?);
                self.join(size, count, |index| {
                    let set = index < 64 && mask >> index & 1 == 1;
                    if set { &ones } else { &zeros }.offset(index.wrapping_mul(size))
                })?
            }
        }))
    }

    /// A composite of `count` parts of `size` bytes.
    fn join(
        &mut self,
        size: u64,
        count: u64,
        part: impl Fn(u64) -> Location,
    ) -> Result<Location, ExpressionError> {
        let mut pieces = Vec::new();
        for index in 0..count {
            let part = self.cut(&part(index), size)?;
            pieces.extend(part);
        }
        Ok(Location::Pieces(pieces))
    }

    /// The first `size` bytes of a location, paid for by what it takes to copy it.
    fn cut(&mut self, location: &Location, size: u64) -> Result<Vec<Piece>, ExpressionError> {
        let pieces = location.pieces(size);
        let cost = |piece: &Piece| match &piece.location {
            Location::Value(value) => 1 + value.len() / 16,
            _ => 1,
        };
        self.spend(1 + pieces.iter().map(cost).sum::<usize>())?;
        Ok(pieces)
    }

    fn piece(&mut self, size: u64, offset: u64) -> Result<Item, ExpressionError> {
        let location = match self.stack.last() {
            None | Some(Item::Open(_)) => Location::Undefined,
            Some(_) => self.location()?.offset(offset),
        };
        let mut pieces = match self.stack.pop_if(|item| matches!(item, Item::Open(_))) {
            Some(Item::Open(pieces)) => pieces,
            _ => Vec::new(),
        };
        pieces.extend(self.cut(&location, size)?);
        Ok(Item::Open(pieces))
    }

    /// A register, or of a vector register only the word of the lane in focus.
    fn in_lane(&self, register: Register) -> Location {
        if !register.is_vector() {
            return Location::Register {
                register,
                offset: 0,
            };
        }
        let offset = 4 * u64::from(self.context.lane());
        let location = Location::Register { register, offset };
        Location::Pieces(vec![Piece { size: 4, location }])
    }

    fn register_value(&mut self, register: Register, offset: i64) -> Result<Number, AccessError> {
        let Number { mut value, kind } = self.read(&self.in_lane(register), None)?;
        if !self.expression.exact && quirks::is_stack_register(register) {
            value /= u64::from(self.context.stack_scale());
        }
        Ok(Number::new(value.wrapping_add_signed(offset), kind))
    }

    /// Reads a number of `size` bytes, or with no size as much of 8 bytes as a register holds.
    fn read(&mut self, location: &Location, size: Option<u8>) -> Result<Number, AccessError> {
        let size = match (size, location) {
            (Some(size), _) => usize::from(size),
            (None, Location::Memory { .. }) => 8,
            (None, Location::Register { register, .. }) if register.is_vector() => 4,
            (None, _) => location
                .holes(8)
                .first()
                .map_or(8, |hole| hole.start.max(1) as usize),
        };
        let mut bytes = [0; 8];
        let part = bytes.get_mut(..size).ok_or(ExpressionError::Operand)?;
        self.context.read(location, part)?;
        let kind = if size == 4 { Kind::Word } else { Kind::Generic };
        Ok(Number::new(u64::from_le_bytes(bytes), kind))
    }

    /// The index of the item `depth` below the top.
    fn index(&self, depth: usize) -> Result<usize, ExpressionError> {
        (self.stack.len().checked_sub(depth + 1)).ok_or(ExpressionError::EmptyStack)
    }

    fn pop(&mut self) -> Result<Item, ExpressionError> {
        self.stack.pop().ok_or(ExpressionError::EmptyStack)
    }

    fn number(&mut self) -> Result<Number, ExpressionError> {
        match self.pop()? {
            Item::Number(number) => Ok(number),
            Item::Location(Location::Memory { space, address }) => Ok(match space.pointer_size() {
                4 => Number::new(address, Kind::Word),
                _ => Number::generic(address),
            }),
            _ => Err(ExpressionError::NotANumber),
        }
    }

    fn space(&mut self) -> Result<AddressSpace, ExpressionError> {
        let number = self.number()?.value;
        AddressSpace::from_dwarf(number).ok_or(ExpressionError::AddressSpace(number))
    }

    fn location(&mut self) -> Result<Location, ExpressionError> {
        Ok(match self.pop()? {
            Item::Location(location) => location,
            Item::Open(pieces) => Location::Pieces(pieces),
            // A variable that 32 bits can address is on the stack.
            Item::Number(Number {
                value,
                kind: Kind::Word,
            }) => memory(AddressSpace::PrivateLane, value),
            Item::Number(Number { value, .. }) => memory(AddressSpace::Generic, value),
        })
    }
}
