//! Where the registers' entry values are at one point of a function, and how instructions move them.
//!
//! Two things are taken on trust, as any compiler keeps to them: a store to a computed address never
//! hits a saved register, and a computed lane mask has no lane that was off on entry.

use std::collections::BTreeMap;

use wavestub_arch::Family;
use wavestub_arch::effect::{Arithmetic, EXEC, Effect, Operation, Source, Spill, Vector};
use wavestub_arch::instruction::ScalarOperand;

use super::abi::{self, SCALARS};
use super::value::{Base, Value};

/// The kind of wave that runs the code.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub family: &'static Family,
    pub lanes: u32,
}

impl Machine {
    /// What the stack registers must be divided by to give a lane's private address.
    pub fn stack_scale(self) -> u32 {
        abi::stack_scale(self.family, self.lanes)
    }

    /// A mask of all lanes.
    pub fn all_lanes(self) -> u64 {
        u64::MAX >> (64 - self.lanes)
    }
}

/// Something that holds 32 bits for each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// A word of the stack, this many bytes of each lane from a base.
    Slot(Base, i32),
    Register(Vector),
}

/// Whose entry values a holder has, in the lanes that were on at entry and in the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub active: Option<Vector>,
    pub inactive: Option<Vector>,
}

/// How many lanes of a kind an instruction writes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    None,
    Some,
    All,
}

impl Reach {
    fn write(self, old: Option<Vector>, new: Option<Vector>) -> Option<Vector> {
        match self {
            Self::None => old,
            Self::Some => old.filter(|_| old == new),
            Self::All => new,
        }
    }
}

/// Which registers a function gives back unchanged. It gives back all inactive lanes.
#[derive(Clone, Debug)]
pub struct Preserved {
    pub scalars: [bool; SCALARS],
    pub vectors: [bool; Vector::COUNT],
}

impl Preserved {
    /// What the calling convention promises of any function.
    pub fn by_convention() -> Self {
        Self {
            scalars: std::array::from_fn(|index| abi::preserves_scalar(ScalarOperand(index as u8))),
            vectors: std::array::from_fn(|at| abi::preserves_vector(Vector(at as u16))),
        }
    }
}

/// What is known before one instruction, on every path to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    scalars: [Value; SCALARS],
    registers: [Origin; Vector::COUNT],
    slots: BTreeMap<Holder, Origin>,
    /// The scalars that are kept in single lanes.
    spilled: BTreeMap<(Holder, u8), Value>,
}

impl State {
    /// The state before a function's first instruction.
    pub fn on_entry() -> Self {
        let own = |index: usize| Some(Vector(index as u16));
        Self {
            scalars: std::array::from_fn(|index| Value::on_entry(ScalarOperand(index as u8))),
            registers: std::array::from_fn(|index| Origin {
                active: own(index),
                inactive: own(index),
            }),
            slots: BTreeMap::new(),
            spilled: BTreeMap::new(),
        }
    }

    /// How many stack words and lanes it follows.
    pub fn size(&self) -> usize {
        self.slots.len() + self.spilled.len()
    }

    /// A scalar register's value.
    pub fn scalar(&self, scalar: ScalarOperand) -> Value {
        (self.scalars.get(usize::from(scalar.0))).map_or(Value::Unknown, |value| *value)
    }

    /// The scalars that are kept in single lanes.
    pub fn spilled(&self) -> impl Iterator<Item = (Holder, u8, Value)> {
        (self.spilled.iter()).map(|(&(holder, lane), &value)| (holder, lane, value))
    }

    /// Every holder with the entry values that it has: slots, then registers.
    pub fn holders(&self) -> impl Iterator<Item = (Holder, Origin)> {
        let registers = abi::vectors()
            .map(Holder::Register)
            .zip(self.registers.iter().copied());
        self.slots().chain(registers)
    }

    /// Every slot with the entry values that it has.
    pub fn slots(&self) -> impl Iterator<Item = (Holder, Origin)> {
        self.slots.iter().map(|(&slot, &origin)| (slot, origin))
    }

    /// The entry values that a holder has.
    pub fn origin(&self, holder: Holder) -> Origin {
        match holder {
            Holder::Register(vector) => self.registers[usize::from(vector.0)],
            Holder::Slot(..) => self.slots.get(&holder).copied().unwrap_or_default(),
        }
    }

    /// Whether EXEC holds a mask of the compiler's own, and not the lanes that the program runs.
    pub fn exec_is_overridden(&self) -> bool {
        matches!(
            self.scalar(EXEC),
            Value::Constant(_) | Value::EntryInactive | Value::Inactive
        )
    }

    /// Keeps only what `other` knows too, and says whether anything was lost.
    pub fn meet(&mut self, other: &Self) -> bool {
        if self == other {
            return false;
        }
        let before = self.clone();
        for (own, other) in self.scalars.iter_mut().zip(other.scalars) {
            if *own != other {
                *own = Value::Unknown;
            }
        }
        for (holder, _) in before.holders() {
            self.write_origin(holder, other.origin(holder), [Reach::Some; 2]);
        }
        (self.spilled).retain(|place, value| other.spilled.get(place) == Some(value));
        *self != before
    }

    /// Sets a scalar register.
    pub fn set_scalar(&mut self, scalar: ScalarOperand, value: Value) {
        if let Some(place) = self.scalars.get_mut(usize::from(scalar.0)) {
            *place = value;
        }
    }

    /// Passes a call of a function that preserves these registers.
    pub fn call(&mut self, preserved: &Preserved) {
        let general = &mut self.scalars[..usize::from(EXEC.0)];
        for (value, _) in (general.iter_mut().zip(preserved.scalars)).filter(|(_, kept)| !kept) {
            *value = Value::Unknown;
        }
        for (origin, kept) in self.registers.iter_mut().zip(preserved.vectors) {
            origin.active = origin.active.filter(|_| kept);
        }
        self.spilled.retain(|(holder, _), _| match holder {
            Holder::Register(vector) => preserved.vectors[usize::from(vector.0)],
            Holder::Slot(..) => true,
        });
    }

    /// Passes an instruction.
    pub fn apply(&mut self, effect: &Effect, machine: Machine) {
        match effect.operation {
            None => {
                (effect.scalars()).for_each(|scalar| self.set_scalar(scalar, Value::Unknown));
                (effect.vectors()).for_each(|to| self.copy(Holder::Register(to), None, machine));
            }
            Some(Operation::Scalar {
                arithmetic,
                to,
                sources,
                words,
                saves_exec,
            }) => {
                let inverts = effect.overrides_exec()
                    && matches!(arithmetic, Arithmetic::Xor | Arithmetic::Not);
                let results = [0, 1].map(|word| {
                    let [left, right] = sources.map(|source| self.source(source.word(word)));
                    let exec = self.scalar(ScalarOperand(EXEC.0 + word));
                    let result = Value::compute(arithmetic, left, right);
                    (
                        if inverts {
                            exec.inverted_exec()
                        } else {
                            result
                        },
                        exec,
                    )
                });
                for (word, (result, exec)) in (0..words).zip(results) {
                    self.set_scalar(ScalarOperand(to.0 + word), result);
                    if let Some(saved) = saves_exec {
                        self.set_scalar(ScalarOperand(saved.0 + word), exec);
                    }
                }
            }
            Some(Operation::Copy { to, from }) => {
                self.copy(Holder::Register(to), Some(Holder::Register(from)), machine);
            }
            Some(Operation::ReadLane { to, from, lane }) => {
                let value = self.spilled.get(&(Holder::Register(from), lane));
                self.set_scalar(to, value.copied().unwrap_or(Value::Unknown));
            }
            Some(Operation::WriteLane { to, lane, from }) => {
                self.registers[usize::from(to.0)] = Origin::default();
                let place = (Holder::Register(to), lane);
                match self.source(from) {
                    Value::Unknown | Value::Constant(_) => self.spilled.remove(&place),
                    value => self.spilled.insert(place, value),
                };
            }
            Some(Operation::Store(spill)) => {
                for (register, slot) in self.words(spill, machine) {
                    slot.inspect(|&slot| self.copy(slot, Some(register), machine));
                }
            }
            Some(Operation::Load(spill)) => {
                for (register, slot) in self.words(spill, machine) {
                    self.copy(register, slot, machine);
                }
            }
        }
    }

    fn source(&self, source: Source) -> Value {
        match source {
            Source::Register(scalar) => self.scalar(scalar),
            Source::Constant(value) => Value::Constant(value as u32),
            Source::SharedBase | Source::Other => Value::Unknown,
        }
    }

    /// Each register of a spill, and its slot if the address is known.
    fn words(
        &self,
        spill: Spill,
        machine: Machine,
    ) -> impl Iterator<Item = (Holder, Option<Holder>)> + use<> {
        let address = self.source(spill.base);
        (0..spill.count).map(move |index| {
            let register = Holder::Register(Vector(spill.first.0 + u16::from(index)));
            let Value::Stack(base, offset) = address else {
                return (register, None);
            };
            let offset = (offset / machine.stack_scale() as i32)
                .wrapping_add(spill.offset + 4 * i32::from(index));
            (register, Some(Holder::Slot(base, offset)))
        })
    }

    /// EXEC, if it is a constant.
    fn constant_exec(&self, machine: Machine) -> Option<u64> {
        (0..machine.lanes / 32).try_fold(0, |mask, word| {
            match self.scalar(ScalarOperand(EXEC.0 + word as u8)) {
                Value::Constant(half) => Some(mask | u64::from(half) << (32 * word)),
                _ => None,
            }
        })
    }

    /// Writes the lanes that EXEC selects, with those of `from` or with something unknown.
    fn copy(&mut self, to: Holder, from: Option<Holder>, machine: Machine) {
        let mask = self.constant_exec(machine);
        let reach = match self.scalar(EXEC) {
            _ if mask == Some(machine.all_lanes()) => [Reach::All, Reach::All],
            Value::Constant(_) => [Reach::Some, Reach::Some],
            Value::Entry(EXEC) => [Reach::All, Reach::None],
            Value::EntryInactive => [Reach::None, Reach::All],
            Value::Inactive => [Reach::Some, Reach::All],
            _ => [Reach::Some, Reach::None],
        };
        let origin = from.map(|from| self.origin(from)).unwrap_or_default();
        self.write_origin(to, origin, reach);

        if self.spilled.is_empty() {
            return;
        }
        let lanes_of = |holder: Holder, mask: u64| {
            (self.spilled.range((holder, 0)..=(holder, u8::MAX)))
                .map(|(&(_, lane), &value)| (lane, value))
                .filter(move |(lane, _)| mask >> lane & 1 == 1)
        };
        let lost: Vec<_> = lanes_of(to, mask.unwrap_or(u64::MAX)).collect();
        let copied: Vec<_> = (from.zip(mask).into_iter())
            .flat_map(|(from, mask)| lanes_of(from, mask))
            .collect();
        for (lane, _) in lost {
            self.spilled.remove(&(to, lane));
        }
        (self.spilled).extend(copied.into_iter().map(|(lane, value)| ((to, lane), value)));
    }

    fn write_origin(&mut self, to: Holder, new: Origin, [active, inactive]: [Reach; 2]) {
        let old = self.origin(to);
        let origin = Origin {
            active: active.write(old.active, new.active),
            inactive: inactive.write(old.inactive, new.inactive),
        };
        match to {
            Holder::Register(vector) => self.registers[usize::from(vector.0)] = origin,
            Holder::Slot(..) if origin == Origin::default() => drop(self.slots.remove(&to)),
            Holder::Slot(..) => drop(self.slots.insert(to, origin)),
        }
    }
}
