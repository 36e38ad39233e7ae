//! Where a caller's registers are, given the frame of the function that it called.

use std::collections::BTreeMap;
use std::rc::Rc;

use wavestub_arch::effect::{EXEC, Operation, Vector};
use wavestub_arch::instruction::ScalarOperand;
use wavestub_arch::{AddressSpace, Register};

use super::abi::{self, RETURN_ADDRESS, SCALARS, STACK_POINTER};
use super::analysis::Function;
use super::state::{Holder, Machine, Origin, State};
use super::value::{Base, Value};
use super::{cfi, described, entry_mask};
use crate::symbols::{ElfAddress, Home, Homes, WaveState};

/// A frame's registers: the wave's own, or a caller's.
#[derive(Clone, Default)]
pub struct Registers(pub Option<Rc<Caller>>);

impl Registers {
    /// Where a word is now. A caller's scratch register is right only if its callee preserves it.
    pub fn home(&self, register: Register, word: u32) -> Home {
        (self.0.as_ref()).map_or(Home::Register(register, word), |caller| {
            caller.find(register, word)
        })
    }
}

/// Something that holds 32 bits for each lane, in one frame of a stopped wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Register(u16),
    /// At this private address of each lane.
    Stack(u32),
}

impl Place {
    /// Where a lane of it is now.
    pub fn home(self, frame: &Registers, lane: u32) -> Home {
        match self {
            Self::Register(index) => frame.home(Vector(index).register(), lane),
            Self::Stack(offset) => Home::Private { lane, offset },
        }
    }
}

/// The frame being unwound.
#[derive(Clone, Copy)]
pub struct Callee<'a> {
    pub wave: &'a dyn WaveState,
    pub frame: &'a Registers,
    pub machine: Machine,
}

impl Callee<'_> {
    /// The word at `home`.
    pub fn read(self, home: Home) -> Option<u32> {
        let mut bytes = [0; 4];
        let result = match home {
            Home::Register(register, word) => {
                self.wave
                    .read_register(register, 4 * word as usize, &mut bytes)
            }
            Home::Private { lane, offset } => {
                (self.wave).read_memory(AddressSpace::PrivateLane, lane, offset.into(), &mut bytes)
            }
            Home::Value(value) => return Some(value),
            Home::Unknown => return None,
        };
        result.ok().map(|()| u32::from_le_bytes(bytes))
    }

    /// Where one of the frame's scalars is.
    pub fn scalar_home(self, scalar: ScalarOperand) -> Home {
        (scalar.register(self.machine.family)).map_or(Home::Unknown, |(register, byte)| {
            self.frame.home(register, byte as u32 / 4)
        })
    }

    /// A lane mask, given each of its words.
    pub fn mask(self, mut word: impl FnMut(u8) -> Option<u32>) -> Option<u64> {
        (0..self.machine.lanes as u8 / 32).try_fold(0, |mask, index| {
            Some(mask | u64::from(word(index)?) << (32 * index))
        })
    }
}

/// One instruction of an analysed function.
pub struct Point<'a> {
    pub function: &'a Function,
    pub step: usize,
    pub state: State,
}

impl<'a> Point<'a> {
    /// The point before the instruction at `address`, or inside it if it is a call under way.
    /// None if the function cannot get there.
    pub fn at(function: &'a Function, address: ElfAddress, calling: bool) -> Option<Self> {
        let step = function.code.index_of(address)?;
        let mut state = function.state_before(step)?;
        if calling {
            function.pass(step, &mut state);
        }
        Some(Self {
            function,
            step,
            state,
        })
    }

    /// Whether the frame may be half built or half taken down.
    pub fn is_at_an_end(&self) -> bool {
        self.function.is_at_an_end(self.step)
    }

    /// The stack pointer on entry.
    fn entry_stack(&self, callee: Callee<'_>) -> Option<u32> {
        abi::scalars().find_map(|scalar| match self.state.scalar(scalar) {
            Value::Stack(Base::Entry, offset) => callee
                .read(callee.scalar_home(scalar))?
                .checked_add_signed(offset.wrapping_neg()),
            _ => None,
        })
    }

    /// The private address from which the stack variables count.
    pub fn frame_base(&self, callee: Callee<'_>) -> Option<u32> {
        let base = self.function.frame_base(&self.state)?;
        Some(base.address(self.entry_stack(callee)?)? / callee.machine.stack_scale())
    }

    /// The lanes that the program is running, which EXEC does not show while the compiler borrows
    /// it. If that cannot be told, none.
    pub fn running_lanes(&self, callee: Callee<'_>) -> u64 {
        let mut mask = Some(EXEC);
        if self.state.exec_is_overridden() {
            let before = self.function.code.steps[..self.step].iter().rev();
            let write = before
                .map(|step| &step.effect)
                .find(|effect| effect.writes_exec());
            mask = match write.and_then(|effect| effect.operation) {
                Some(Operation::Scalar { saves_exec, .. }) => saves_exec,
                _ => None,
            };
        }
        let word = |index| callee.read(callee.scalar_home(ScalarOperand(mask?.0 + index)));
        callee.mask(word).unwrap_or(0)
    }
}

/// Which lanes were on when a function was entered, as far as that is known.
#[derive(Clone, Copy, Debug, Default)]
struct EntryLanes {
    on: u64,
    off: u64,
}

/// Where a caller's vector register is.
enum Lanes {
    /// The lanes that made the call are in one place, and the others in another.
    Split {
        active: Option<Place>,
        inactive: Option<Place>,
    },
    Each(Vec<Home>),
}

/// A caller's registers.
pub struct Caller {
    callee: Registers,
    machine: Machine,
    /// Whether the callee's code was analysed.
    analysed: bool,
    entry: EntryLanes,
    scalars: [Home; SCALARS],
    /// Those that are not where they are in the callee.
    vectors: BTreeMap<Vector, Lanes>,
}

impl Caller {
    fn new(callee: Callee<'_>) -> Self {
        Self {
            callee: callee.frame.clone(),
            machine: callee.machine,
            analysed: false,
            entry: EntryLanes::default(),
            scalars: [Home::Unknown; SCALARS],
            vectors: BTreeMap::new(),
        }
    }

    /// The registers that the calling convention preserves, for call-frame information to amend.
    pub fn by_convention(callee: Callee<'_>, row: &cfi::Row) -> Self {
        let mut caller = Self::new(callee);
        for scalar in abi::scalars().filter(|&scalar| abi::preserves_scalar(scalar)) {
            caller.set_scalar(scalar, callee.scalar_home(scalar));
        }
        let stack = described::frame_address(callee, row);
        let stack = stack.and_then(|address| address.checked_mul(callee.machine.stack_scale()));
        caller.set_scalar(STACK_POINTER, stack.map_or(Home::Unknown, Home::Value));
        for vector in abi::vectors().filter(|&vector| !abi::preserves_vector(vector)) {
            caller.set_vector(vector, Vec::new());
        }
        if let Some(mask) = described::entry_mask(callee, row) {
            caller.set_entry_mask(mask);
        }
        caller
    }

    /// The registers as the analysis of the callee's code finds them.
    pub fn from_analysis(callee: Callee<'_>, point: &Point<'_>, row: Option<&cfi::Row>) -> Self {
        let mut caller = Self::new(callee);
        caller.analysed = true;
        let stack = point.entry_stack(callee);
        let place = |holder: Holder| match holder {
            Holder::Register(vector) => Some(Place::Register(vector.0)),
            Holder::Slot(base, offset) => {
                let base = base.address(stack?)? / callee.machine.stack_scale();
                base.checked_add_signed(offset).map(Place::Stack)
            }
        };
        caller.find_scalars(callee, &point.state, place);
        caller.set_scalar(STACK_POINTER, stack.map_or(Home::Unknown, Home::Value));
        caller.find_vectors(&point.state, place);

        let running = point.running_lanes(callee);
        let kept = |word| callee.read(caller.scalars[usize::from(EXEC.0 + word)]);
        let mask = (row.and_then(|row| described::entry_mask(callee, row)))
            .or_else(|| callee.mask(kept))
            .or_else(|| entry_mask::recover(callee, point, running));
        caller.entry.on = running;
        if let Some(mask) = mask.filter(|mask| running & !mask == 0) {
            caller.set_entry_mask(mask);
        }
        caller
    }

    fn find_scalars(
        &mut self,
        callee: Callee<'_>,
        state: &State,
        place: impl Fn(Holder) -> Option<Place>,
    ) {
        let in_registers =
            abi::scalars().map(|at| (state.scalar(at), Some(at), callee.scalar_home(at)));
        let in_lanes = state.spilled().filter_map(|(holder, lane, value)| {
            Some((value, None, place(holder)?.home(callee.frame, lane.into())))
        });
        // A saved copy comes last, and wins: it is what the callee will give back.
        for (value, register, home) in in_registers.chain(in_lanes) {
            let Value::Entry(scalar) = value else {
                continue;
            };
            // Other copies of a scratch register are the callee's own variables.
            let is_saved = (RETURN_ADDRESS.0..=RETURN_ADDRESS.0 + 1).contains(&scalar.0)
                || scalar.0 >= EXEC.0
                || abi::may_preserve_scalar(scalar);
            if home != Home::Unknown && (is_saved || register == Some(scalar)) {
                self.set_scalar(scalar, home);
            }
        }
    }

    fn find_vectors(&mut self, state: &State, place: impl Fn(Holder) -> Option<Place>) {
        // Slots come first, and win, for the same reason.
        let mut found = [[None; 2]; Vector::COUNT];
        for (holder, Origin { active, inactive }) in state.holders() {
            let own = |vector: &Vector| holder == Holder::Register(*vector);
            let active = active.filter(|vector| own(vector) || abi::preserves_vector(*vector));
            for (kind, vector) in [active, inactive].into_iter().enumerate() {
                if let Some(vector) = vector {
                    let found = &mut found[usize::from(vector.0)][kind];
                    *found = found.or_else(|| place(holder));
                }
            }
        }
        for (vector, [active, inactive]) in abi::vectors().zip(found) {
            if [active, inactive] != [Some(Place::Register(vector.0)); 2] {
                self.vectors
                    .insert(vector, Lanes::Split { active, inactive });
            }
        }
    }

    fn set_entry_mask(&mut self, mask: u64) {
        self.entry = EntryLanes {
            on: mask,
            off: !mask,
        };
        self.set_scalar(EXEC, Home::Value(mask as u32));
        self.set_scalar(EXEC.next(), Home::Value((mask >> 32) as u32));
    }

    /// Whether a scalar may have been saved, and the callee's code has not shown where it is.
    pub fn lacks_proof(&self, scalar: ScalarOperand) -> bool {
        abi::may_preserve_scalar(scalar)
            && (!self.analysed || self.scalars[usize::from(scalar.0)] == Home::Unknown)
    }

    /// Says where a scalar is. The return address counts as the caller's value of its pair.
    pub fn set_scalar(&mut self, scalar: ScalarOperand, home: Home) {
        self.scalars[usize::from(scalar.0)] = home;
    }

    /// Says where each lane of a vector is. Lanes that are left out are lost.
    pub fn set_vector(&mut self, vector: Vector, lanes: Vec<Home>) {
        self.vectors.insert(vector, Lanes::Each(lanes));
    }

    /// The lanes that made the call.
    pub fn exec(&self) -> Option<u64> {
        (self.entry.on | self.entry.off == u64::MAX).then_some(self.entry.on)
    }

    /// Where the caller goes on.
    pub fn return_address(&self, callee: Callee<'_>) -> Option<u64> {
        let [low, high] = [RETURN_ADDRESS, RETURN_ADDRESS.next()].map(|half| {
            callee
                .read(self.scalars[usize::from(half.0)])
                .map(u64::from)
        });
        Some(high? << 32 | low?)
    }

    fn lane(&self, vector: Vector, lane: u32) -> Home {
        let place = match self.vectors.get(&vector) {
            _ if lane >= self.machine.lanes => None,
            None => Some(Place::Register(vector.0)),
            Some(Lanes::Each(homes)) => return *homes.get(lane as usize).unwrap_or(&Home::Unknown),
            Some(&Lanes::Split { active, inactive }) => match self.entry {
                EntryLanes { on, .. } if on >> lane & 1 == 1 || active == inactive => active,
                EntryLanes { off, .. } if off >> lane & 1 == 1 => inactive,
                _ => None,
            },
        };
        place.map_or(Home::Unknown, |place| place.home(&self.callee, lane))
    }

    fn find(&self, register: Register, word: u32) -> Home {
        if let Some(vector) = Vector::of(register) {
            return self.lane(vector, word);
        }
        let scalar = match (register, word) {
            (Register::Scalar(index), 0) => index,
            (Register::Exec, 0 | 1) => EXEC.0 + word as u8,
            _ => return Home::Unknown,
        };
        // The call itself overwrote the pair that holds the return address.
        let overwritten = scalar & !1 == RETURN_ADDRESS.0;
        let home = self
            .scalars
            .get(usize::from(scalar))
            .filter(|_| !overwritten);
        *home.unwrap_or(&Home::Unknown)
    }
}

impl Homes for Caller {
    fn home(&self, register: Register, word: u32) -> Home {
        // A function that ended in a tail call has changed scratch registers, and left no frame.
        if super::survives_call(register) || register == Register::Exec {
            self.find(register, word)
        } else {
            Home::Unknown
        }
    }
}
