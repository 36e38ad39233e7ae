//! Data-flow analysis of a function: where its caller's registers are before each instruction.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use wavestub_arch::effect::Vector;
use wavestub_arch::instruction::Flow;

use super::abi::{self, FRAME_POINTER, STACK_POINTER};
use super::code::{Code, Step};
use super::state::{Holder, Machine, Preserved, State};
use super::value::{Base, Value};
use crate::symbols::{CodeObject, ElfAddress, Symbol};

/// How deep callees are followed; beyond, the calling convention says what they preserve.
const MOST_NESTING: usize = 16;
/// The most work for one function and its callees, in instructions passed.
const MOST_WORK: usize = 1 << 24;
/// In a large object, no callee is followed once there has been this much work. One function of a
/// library can lead to tens of megabytes of code.
const MOST_FOLLOWED_IF_LARGE: usize = 1 << 18;
/// The work of passing a call or joining two states, apart from the words that they follow.
const STATE_WORK: usize = 64;

/// An analysed function.
#[derive(Debug)]
pub struct Function {
    pub code: Code,
    /// Whether it sets the frame pointer.
    has_frame_pointer: bool,
    machine: Machine,
    /// The state before each block that can be reached.
    states: Vec<Option<Box<State>>>,
    /// What the callee of each call preserves, by instruction.
    callees: HashMap<usize, Rc<Preserved>>,
    preserved: Rc<Preserved>,
    /// The states of the calls that have been asked about.
    in_calls: RefCell<HashMap<usize, Rc<State>>>,
}

impl Function {
    /// The state before an instruction.
    pub fn state_before(&self, step: usize) -> Option<State> {
        let block = self.code.block_of(step);
        let mut state = State::clone(self.states.get(block)?.as_ref()?);
        for index in self.code.blocks[block].steps.start..step {
            self.pass(index, &mut state);
        }
        Some(state)
    }

    /// The state while a call is under way: what the callee may change is already lost.
    pub fn state_in_call(&self, step: usize) -> Option<Rc<State>> {
        if let Some(known) = self.in_calls.borrow().get(&step) {
            return Some(known.clone());
        }
        let mut state = self.state_before(step)?;
        self.pass(step, &mut state);
        let state = Rc::new(state);
        self.in_calls.borrow_mut().insert(step, state.clone());
        Some(state)
    }

    /// What `look` makes of each instruction that can be reached and the state before it.
    pub fn survey<T>(&self, look: impl Fn(&Step, &State) -> T) -> Vec<T> {
        let mut found = Vec::new();
        for (block, state) in self.code.blocks.iter().zip(&self.states) {
            let Some(mut state) = state.as_deref().cloned() else {
                continue;
            };
            for index in block.steps.clone() {
                found.push(look(&self.code.steps[index], &state));
                self.pass(index, &mut state);
            }
        }
        found
    }

    /// The base of the function's stack variables, if its register holds that in this state.
    pub fn frame_base(&self, state: &State) -> Option<Base> {
        let register = if self.has_frame_pointer {
            FRAME_POINTER
        } else {
            STACK_POINTER
        };
        match state.scalar(register) {
            Value::Stack(base, 0) => Some(base),
            _ => None,
        }
    }

    /// Whether an instruction lies in a block that builds or takes down the frame.
    pub fn is_at_an_end(&self, step: usize) -> bool {
        let block = self.code.block_of(step);
        block == 0 || self.code.blocks[block].successors.is_empty()
    }

    /// Turns the state before an instruction into the state after it.
    fn pass(&self, index: usize, state: &mut State) {
        let step = &self.code.steps[index];
        step.apply(state, self.machine);
        if step.is_call() {
            state.call(&self.callees[&index]);
        }
    }
}

/// The functions of one code object that have been analysed, by address and lane count.
#[derive(Debug, Default)]
pub struct Functions(RefCell<HashMap<(ElfAddress, u32), Analysed>>);

type Analysed = Option<Rc<Function>>;

impl Functions {
    /// The analysis of a function, unless it is too large or makes no sense.
    pub fn get(
        &self,
        object: &CodeObject,
        symbol: &Symbol,
        machine: Machine,
    ) -> Option<Rc<Function>> {
        let mut analyser = Analyser {
            known: self,
            object,
            machine,
            convention: Rc::new(Preserved::by_convention()),
            most_followed: match object.is_large() {
                // A kernel has no caller, whose registers would depend on this.
                true if symbol.is_kernel => 0,
                true => MOST_FOLLOWED_IF_LARGE,
                false => MOST_WORK / 2,
            },
            open: Vec::new(),
            work: 0,
        };
        analyser.function(symbol)
    }
}

struct Analyser<'a> {
    known: &'a Functions,
    object: &'a CodeObject,
    machine: Machine,
    convention: Rc<Preserved>,
    /// The work after which callees are no longer followed.
    most_followed: usize,
    /// The functions being analysed, callers first.
    open: Vec<ElfAddress>,
    work: usize,
}

impl Analyser<'_> {
    fn function(&mut self, symbol: &Symbol) -> Option<Rc<Function>> {
        let key = (symbol.range.start, self.machine.lanes);
        if let Some(known) = self.known.0.borrow().get(&key) {
            return known.clone();
        }
        self.open.push(symbol.range.start);
        let function = self.analyse(symbol).map(Rc::new);
        self.open.pop();
        // A callee may have failed only because its callers had used up the work.
        if function.is_some() || self.open.is_empty() {
            self.known.0.borrow_mut().insert(key, function.clone());
        }
        function
    }

    /// What the function that `step` leads to preserves. Compilers rely on more than the
    /// convention when they see the callee, so its code is what counts.
    fn callee(&mut self, step: &Step, state: &State) -> Rc<Preserved> {
        let affordable = self.open.len() < MOST_NESTING && self.work < self.most_followed;
        let object = self.object;
        (step.target(state))
            .filter(|target| affordable && !self.open.contains(target))
            .and_then(|target| {
                object
                    .function_at(target)
                    .filter(|f| f.range.start == target)
            })
            .and_then(|symbol| self.function(symbol))
            .map_or_else(
                || self.convention.clone(),
                |callee| callee.preserved.clone(),
            )
    }

    fn analyse(&mut self, symbol: &Symbol) -> Option<Function> {
        let bytes = self.object.code(symbol.range.clone())?;
        self.work += bytes.len() / 4;
        let code = Code::decode(symbol.range.start, bytes, self.machine)?;
        let mut function = Function {
            states: vec![None; code.blocks.len()],
            code,
            has_frame_pointer: false,
            machine: self.machine,
            callees: HashMap::new(),
            in_calls: RefCell::default(),
            preserved: self.convention.clone(),
        };
        let mut preserved: Option<Preserved> = None;
        function.states[0] = Some(Box::new(State::on_entry()));
        let mut pending = BTreeSet::from([0]);
        while let Some(index) = pending.pop_first() {
            let mut state = State::clone(function.states[index].as_ref()?);
            let block = &function.code.blocks[index];
            for at in block.steps.clone() {
                let step = &function.code.steps[at];
                if step.is_call() {
                    function.callees.insert(at, self.callee(step, &state));
                    self.work += STATE_WORK + state.size();
                }
                function.pass(at, &mut state);
                function.has_frame_pointer |=
                    matches!(state.scalar(FRAME_POINTER), Value::Stack(..));
            }
            self.work += block.steps.len() + STATE_WORK + 4 * state.size();
            if self.work > MOST_WORK {
                return None;
            }
            if block.returns {
                self.note_return(
                    &function.code.steps[block.steps.end - 1],
                    &state,
                    &mut preserved,
                );
            }
            for &next in &block.successors {
                let changed = match &mut function.states[next] {
                    Some(known) => known.meet(&state),
                    unknown => {
                        *unknown = Some(Box::new(state.clone()));
                        true
                    }
                };
                pending.extend(changed.then_some(next));
            }
        }
        if let Some(preserved) = preserved {
            function.preserved = Rc::new(preserved);
        }
        Some(function)
    }

    /// Strikes from `preserved` what is not given back at this return or tail call.
    fn note_return(&mut self, jump: &Step, state: &State, preserved: &mut Option<Preserved>) {
        let mut state = state.clone();
        let returns = jump.flow == Flow::SetPc(abi::RETURN_ADDRESS);
        if !returns {
            let callee = self.callee(jump, &state);
            state.call(&callee);
        }
        let preserved = preserved.get_or_insert(Preserved {
            scalars: [true; abi::SCALARS],
            vectors: [true; Vector::COUNT],
        });
        for (scalar, kept) in abi::scalars().zip(&mut preserved.scalars) {
            *kept &=
                abi::preserves_scalar(scalar) || state.scalar(scalar) == Value::on_entry(scalar);
        }
        // After a divergent branch EXEC is not known to be whole again, nor a reload to be complete.
        // A register that the function took the trouble to save has been restored.
        let mut saved = [false; Vector::COUNT];
        for vector in state.holders().filter_map(|(_, origin)| origin.active) {
            saved[usize::from(vector.0)] = true;
        }
        for ((vector, kept), saved) in abi::vectors().zip(&mut preserved.vectors).zip(saved) {
            *kept &= state.origin(Holder::Register(vector)).active == Some(vector)
                || (saved && abi::preserves_vector(vector));
        }
    }
}
