//! The instructions that a wave can have run just before its pc.
//!
//! Instructions have no fixed length, so a function is decoded from its start. Its branches then
//! give every path by which a wave can have come. Nothing here depends on one wave's registers.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use wavestub_arch::Family;
use wavestub_arch::access::{Access, Term};
use wavestub_arch::effect::{Effect, Vector};
use wavestub_arch::instruction::{self, Condition, Flow, Instruction, ScalarOperand};
use wavestub_arch::wait::Outstanding;

use crate::gpu::{GpuState, Wave};

/// How many instructions back a path goes.
const MAX_PATH_LENGTH: usize = 96;
/// Past so many paths, each ends at its next fork.
const MAX_PATHS: usize = 64;
/// The longest function that is decoded.
const MAX_FUNCTION_BYTES: u64 = 16 << 20;

/// A set of registers.
#[derive(Clone, Copy, Default)]
pub struct Written {
    scalars: u128,
    vectors: [u128; Vector::COUNT / 128],
}

impl Written {
    /// The set, with the registers that an instruction may write.
    pub fn with(mut self, effect: &Effect) -> Self {
        for ScalarOperand(code) in effect.scalars() {
            self.scalars |= 1 << code;
        }
        for Vector(index) in effect.vectors() {
            if let Some(word) = self.vectors.get_mut(usize::from(index) / 128) {
                *word |= 1 << (index % 128);
            }
        }
        self
    }

    pub fn has_scalar(&self, ScalarOperand(code): ScalarOperand) -> bool {
        self.scalars
            .checked_shr(code.into())
            .is_some_and(|rest| rest & 1 != 0)
    }

    /// Whether it holds a register that an access's addresses come from.
    pub fn spoils(&self, access: &Access) -> bool {
        let vector = |index: u8| self.vectors[usize::from(index) / 128] >> (index % 128) & 1 != 0;
        let descriptor = (access.buffer.into_iter()).flat_map(|first| [first, first.next().next()]);
        (access.terms.iter().copied())
            .chain(descriptor.map(Term::ScalarPair))
            .any(|term| match term {
                Term::Scalar(operand) => self.has_scalar(operand),
                Term::ScalarPair(first) => self.has_scalar(first) || self.has_scalar(first.next()),
                Term::Vector(index) => vector(index),
                Term::VectorPair(first) => vector(first) || vector(first.saturating_add(1)),
            })
    }
}

/// One instruction of a path.
pub struct Step {
    pub address: u64,
    pub effect: Effect,
    pub access: Option<Access>,
    /// Whether its access can have been under way when the wave stopped, and so have failed then.
    pub is_outstanding: bool,
    /// For a conditional branch: its condition, and whether that held on this path.
    pub branch: Option<(Condition, bool)>,
    /// What the later instructions of the path may have written.
    pub since: Written,
}

/// Instructions, the nearest to the pc first.
pub type Path = Vec<Step>;

/// A decoded function.
struct Function {
    family: &'static Family,
    start: u64,
    code: Vec<u8>,
    /// Each instruction's offset, in order.
    instructions: Vec<(usize, Option<Instruction>)>,
    /// The branches to each offset, as places in `instructions`.
    branches: HashMap<usize, Vec<usize>>,
}

impl Function {
    fn new(family: &'static Family, start: u64, code: Vec<u8>) -> Self {
        let instructions: Vec<_> = instruction::sweep(family, &code).collect();
        let mut branches: HashMap<usize, Vec<usize>> = HashMap::new();
        for (place, (offset, decoded)) in instructions.iter().enumerate() {
            if let Some(Flow::Branch(by) | Flow::BranchIf(_, by)) = decoded.map(|it| it.flow) {
                let target = offset.wrapping_add_signed(by as isize);
                branches.entry(target).or_default().push(place);
            }
        }
        Self {
            family,
            start,
            code,
            instructions,
            branches,
        }
    }

    fn place_of(&self, address: u64) -> Option<usize> {
        let offset = address.checked_sub(self.start)? as usize;
        (self
            .instructions
            .binary_search_by_key(&offset, |(offset, _)| *offset))
        .ok()
    }

    fn address(&self, place: usize) -> u64 {
        self.start + self.instructions[place].0 as u64
    }

    fn bytes(&self, place: usize) -> &[u8] {
        let (offset, decoded) = self.instructions[place];
        &self.code[offset..offset + decoded.map_or(0, |decoded| decoded.length)]
    }

    /// The instructions that can come just before one. `None` stands for code of another function.
    fn predecessors(&self, place: usize) -> Vec<Option<usize>> {
        let before = place.checked_sub(1);
        let by_falling = match before.and_then(|before| self.instructions[before].1) {
            Some(Instruction {
                flow: Flow::Branch(_) | Flow::SetPc(_) | Flow::End,
                ..
            }) => None,
            Some(decoded) if !decoded.is_call() => Some(before),
            _ => Some(None),
        };
        let branches = self
            .branches
            .get(&self.instructions[place].0)
            .into_iter()
            .flatten();
        by_falling
            .into_iter()
            .chain(branches.copied().map(Some))
            .collect()
    }

    /// The ways to an instruction, as places from that instruction backwards. None goes round a loop
    /// more than once, since further rounds write no further registers.
    fn ways_to(&self, place: usize) -> Vec<Vec<usize>> {
        let (mut open, mut ways) = (VecDeque::from([vec![place]]), Vec::new());
        while let Some(way) = open.pop_front() {
            let mut before = self.predecessors(way[way.len() - 1]);
            let is_first = before.is_empty();
            before.retain(|next| way[1..].iter().filter(|it| Some(**it) == *next).count() < 2);
            if way.len() > MAX_PATH_LENGTH || ways.len() + open.len() + before.len() > MAX_PATHS {
                ways.push(way);
                continue;
            }
            open.extend(
                before
                    .iter()
                    .flatten()
                    .map(|next| [&way[..], &[*next]].concat()),
            );
            if is_first || before.contains(&None) {
                ways.push(way);
            }
        }
        ways
    }

    fn path(&self, way: &[usize], lanes: u32) -> Path {
        let mut since = Written::default();
        let step = |index: usize| {
            let (place, next) = (way[index], way[index - 1]);
            let effect = Effect::of(self.family, lanes, self.bytes(place))?;
            let access = Access::decode(self.family, self.bytes(place));
            // A wave can trap just after the wait for a failed access, so the nearest does not count.
            let later = way[..index].iter().skip(2).rev();
            let is_outstanding = (access.as_ref())
                .and_then(|access| Outstanding::new(self.family, access))
                .is_some_and(|mut access| {
                    !later
                        .into_iter()
                        .any(|it| access.is_awaited_by(self.family, self.bytes(*it)))
                });
            let branch = match self.instructions[place].1?.flow {
                // A branch to the next instruction tells nothing.
                Flow::BranchIf(condition, 8..) | Flow::BranchIf(condition, ..=0) => {
                    Some((condition, next != place + 1))
                }
                _ => None,
            };
            let all = since.with(&effect);
            Some(Step {
                address: self.address(place),
                effect,
                access,
                is_outstanding,
                branch,
                since: std::mem::replace(&mut since, all),
            })
        };
        (1..way.len()).map_while(step).collect()
    }
}

/// What has been decoded so far. Waves that stop together share it.
#[derive(Default)]
pub struct LookBack {
    functions: HashMap<u64, Rc<Function>>,
    paths: HashMap<u64, Rc<[Path]>>,
}

impl LookBack {
    /// The function that a wave is in, and the place of its pc there.
    fn locate(&mut self, gpu: &GpuState, wave: &Wave) -> Option<(Rc<Function>, usize)> {
        let pc = wave.state().pc();
        let listed = gpu
            .code_object_at(pc)
            .and_then(|object| gpu.function_around(object, pc));
        // The runtime's own kernels are in no code object, and have no known end.
        let unlisted = || Some(wave.dispatch()?.entry..pc + instruction::MAX_BYTES as u64);
        let range = listed.or_else(unlisted)?;
        let is_enough = |function: &&Rc<Function>| function.place_of(pc).is_some();
        if self.functions.get(&range.start).filter(is_enough).is_none() {
            let mut code =
                vec![0; range.end.checked_sub(range.start)?.min(MAX_FUNCTION_BYTES) as usize];
            let length = gpu.memory().read_some(range.start, &mut code);
            code.truncate(length);
            gpu.mask_breakpoints(range.start, &mut code);
            let function = Function::new(wave.family(), range.start, code);
            self.functions.insert(range.start, Rc::new(function));
        }
        let function = &self.functions[&range.start];
        Some((Rc::clone(function), function.place_of(pc)?))
    }

    /// The address and the bytes of the instruction that lies before a wave's pc, if it leads there.
    pub fn previous(&mut self, gpu: &GpuState, wave: &Wave) -> Option<(u64, Vec<u8>)> {
        let (function, place) = self.locate(gpu, wave)?;
        let before = place.checked_sub(1)?;
        (function.predecessors(place).contains(&Some(before)))
            .then(|| (function.address(before), function.bytes(before).to_vec()))
    }

    /// The paths by which a wave can have come to its pc. One of them is the true one.
    pub fn paths(&mut self, gpu: &GpuState, wave: &Wave) -> Rc<[Path]> {
        let pc = wave.state().pc();
        if !self.paths.contains_key(&pc) {
            let paths = self
                .locate(gpu, wave)
                .map_or_else(Vec::new, |(function, place)| {
                    let ways = function.ways_to(place);
                    ways.iter()
                        .map(|way| function.path(way, wave.lanes()))
                        .collect()
                });
            self.paths.insert(pc, paths.into());
        }
        Rc::clone(&self.paths[&pc])
    }
}
