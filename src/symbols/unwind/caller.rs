//! Where a caller's registers are, given the frame of the function that it called.

use std::collections::BTreeMap;
use std::rc::Rc;

use wavestub_arch::Register;
use wavestub_arch::effect::{EXEC, Vector};
use wavestub_arch::instruction::ScalarOperand;

use super::abi::{self, RETURN_ADDRESS, SCALARS, STACK_POINTER};
use super::callee::{Callee, Place, Point, Registers};
use super::state::{Holder, Machine, Origin, State};
use super::value::Value;
use super::{cfi, described, entry_mask};
use crate::symbols::{Home, Homes};

/// Which lanes were on when a function was entered, as far as that is known.
#[derive(Clone, Copy, Debug, Default)]
struct EntryLanes {
    on: u64,
    off: u64,
}

/// A caller's registers.
pub struct Caller {
    callee: Registers,
    machine: Machine,
    /// What the analysis of the callee's code knows, if there is one.
    state: Option<Rc<State>>,
    /// The stack pointer at the call.
    stack: Option<u32>,
    entry: EntryLanes,
    scalars: [Home; SCALARS],
    /// The lanes of the registers that call-frame information describes.
    vectors: BTreeMap<Vector, Vec<Home>>,
}

impl Caller {
    fn new(callee: Callee<'_>, state: Option<Rc<State>>, stack: Option<u32>) -> Self {
        Self {
            callee: callee.frame.clone(),
            machine: callee.machine,
            state,
            stack,
            entry: EntryLanes::default(),
            scalars: [Home::Unknown; SCALARS],
            vectors: BTreeMap::new(),
        }
    }

    /// The registers that the calling convention preserves, for call-frame information to amend.
    pub fn by_convention(callee: Callee<'_>, row: &cfi::Row) -> Self {
        let stack = described::frame_address(callee, row);
        let stack = stack.and_then(|address| address.checked_mul(callee.machine.stack_scale()));
        let mut caller = Self::new(callee, None, stack);
        for scalar in abi::scalars().filter(|&scalar| abi::preserves_scalar(scalar)) {
            caller.set_scalar(scalar, callee.scalar_home(scalar));
        }
        caller.set_scalar(STACK_POINTER, stack.map_or(Home::Unknown, Home::Value));
        if let Some(mask) = described::entry_mask(callee, row) {
            caller.set_entry_mask(mask);
        }
        caller
    }

    /// The registers of a caller whose callee has yet to run an instruction.
    pub fn at_call(callee: Callee<'_>, exec: u64) -> Self {
        let mut caller = Self::new(callee, None, callee.read(callee.scalar_home(STACK_POINTER)));
        for scalar in abi::scalars() {
            caller.set_scalar(scalar, callee.scalar_home(scalar));
        }
        caller.set_entry_mask(exec);
        caller
    }

    /// The registers as the analysis of the callee's code finds them.
    pub fn from_analysis(callee: Callee<'_>, point: &Point<'_>, row: Option<&cfi::Row>) -> Self {
        let stack = point.entry_stack(callee);
        let mut caller = Self::new(callee, Some(point.state.clone()), stack);
        caller.find_scalars(callee, &point.state);
        caller.set_scalar(STACK_POINTER, stack.map_or(Home::Unknown, Home::Value));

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

    fn place(&self, holder: Holder) -> Option<Place> {
        match holder {
            Holder::Register(vector) => Some(Place::Register(vector.0)),
            Holder::Slot(base, offset) => {
                let base = base.address(self.stack?)? / self.machine.stack_scale();
                base.checked_add_signed(offset).map(Place::Stack)
            }
        }
    }

    fn find_scalars(&mut self, callee: Callee<'_>, state: &State) {
        // Copies of other registers are the callee's own variables.
        let is_saved = |scalar: ScalarOperand| {
            scalar.0 & !1 == RETURN_ADDRESS.0
                || scalar.0 >= EXEC.0
                || abi::may_preserve_scalar(scalar)
        };
        for register in abi::scalars() {
            if let Value::Entry(scalar) = state.scalar(register)
                && (scalar == register || is_saved(scalar))
            {
                self.note_scalar(scalar, callee.scalar_home(register));
            }
        }
        // A saved copy wins: it is what the callee will give back.
        for (holder, lane, value) in state.spilled() {
            if let (Value::Entry(scalar), Some(place)) = (value, self.place(holder))
                && is_saved(scalar)
            {
                self.note_scalar(scalar, place.home(callee.frame, lane.into()));
            }
        }
    }

    fn note_scalar(&mut self, scalar: ScalarOperand, home: Home) {
        if home != Home::Unknown {
            self.set_scalar(scalar, home);
        }
    }

    /// Where a vector's lanes are: those that made the call, or the others.
    fn find_vector(&self, vector: Vector, active: bool) -> Option<Place> {
        let own = Holder::Register(vector);
        let Some(state) = &self.state else {
            return self.place(own).filter(|_| abi::preserves_vector(vector));
        };
        let holds = |origin: Origin| {
            Some(vector)
                == if active {
                    origin.active
                } else {
                    origin.inactive
                }
        };
        let copies = |(holder, origin)| self.place(holder).filter(|_| holds(origin));
        let is_saved = !active || abi::preserves_vector(vector);
        // A slot wins here too; another register, such as an AccVGPR, is the last resort.
        (state.slots().filter(|_| is_saved).find_map(copies))
            .or_else(|| copies((own, state.origin(own))))
            .or_else(|| is_saved.then(|| state.holders().find_map(copies))?)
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
            && (self.state.is_none() || self.scalars[usize::from(scalar.0)] == Home::Unknown)
    }

    /// Says where a scalar is. The return address counts as the caller's value of its pair.
    pub fn set_scalar(&mut self, scalar: ScalarOperand, home: Home) {
        self.scalars[usize::from(scalar.0)] = home;
    }

    /// Says where each lane of a vector is.
    pub fn set_vector(&mut self, vector: Vector, lanes: Vec<Home>) {
        self.vectors.insert(vector, lanes);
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
        if lane >= self.machine.lanes {
            return Home::Unknown;
        }
        if let Some(homes) = self.vectors.get(&vector) {
            return homes[lane as usize];
        }
        let place = match self.entry {
            EntryLanes { on, .. } if on >> lane & 1 == 1 => self.find_vector(vector, true),
            EntryLanes { off, .. } if off >> lane & 1 == 1 => self.find_vector(vector, false),
            _ => (self.find_vector(vector, true))
                .filter(|&on| Some(on) == self.find_vector(vector, false)),
        };
        place.map_or(Home::Unknown, |place| place.home(&self.callee, lane))
    }

    /// Where a word of any register is. A scratch one is right only if the callee preserves it.
    pub fn find(&self, register: Register, word: u32) -> Home {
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
