//! A function's instructions, decoded once, and its control-flow graph.

use std::collections::VecDeque;
use std::ops::Range;

use wavestub_arch::effect::Effect;
use wavestub_arch::instruction::{self, ASSERT_TRAP, Flow, ScalarOperand};

use super::state::{Machine, State};
use super::value::Value;
use crate::symbols::ElfAddress;

/// The most bytes of code in a function that is analysed.
const MOST_BYTES: usize = 4 << 20;
/// The most basic blocks in one.
const MOST_BLOCKS: usize = 1 << 14;
/// The most instructions from `s_getpc_b64` to the jump that uses it, in a long branch.
const LONG_BRANCH: usize = 8;

/// One instruction.
#[derive(Debug)]
pub struct Step {
    pub address: ElfAddress,
    pub length: u8,
    pub flow: Flow,
    pub effect: Effect,
}

impl Step {
    /// Passes the instruction, leaving out what a function that it calls does.
    pub fn apply(&self, state: &mut State, machine: Machine) {
        state.apply(&self.effect, machine);
        if let Flow::GetPc(pair) = self.flow {
            state.set_scalar(pair, Value::Code((self.address.0 as u32).wrapping_add(4)));
        }
    }

    /// The address in the object that a call or a jump leads to, given the state before it.
    pub fn target(&self, state: &State) -> Option<ElfAddress> {
        let computed = |pair: ScalarOperand| match state.scalar(pair) {
            Value::Code(low) => Some(low.wrapping_sub(self.address.0 as u32) as i32),
            _ => None,
        };
        let offset = match self.flow {
            Flow::Branch(offset) | Flow::BranchIf(_, offset) | Flow::Call(_, offset) => offset,
            Flow::SetPc(pair) | Flow::SwapPc { target: pair, .. } => computed(pair)?,
            _ => return None,
        };
        Some(ElfAddress(
            self.address.0.wrapping_add_signed(offset.into()),
        ))
    }

    /// Whether it calls a function.
    pub fn is_call(&self) -> bool {
        matches!(self.flow, Flow::Call(..) | Flow::SwapPc { .. })
    }
}

/// A basic block.
#[derive(Debug)]
pub struct Block {
    /// Indices into [`Code::steps`].
    pub steps: Range<usize>,
    /// Indices into [`Code::blocks`].
    pub successors: Vec<usize>,
    /// Whether it ends in a return or a tail call.
    pub returns: bool,
}

/// A function's code.
#[derive(Debug)]
pub struct Code {
    pub steps: Vec<Step>,
    /// By address.
    pub blocks: Vec<Block>,
}

impl Code {
    /// Decodes a function, unless it is too large or its control flow cannot be followed.
    pub fn decode(start: ElfAddress, bytes: &[u8], machine: Machine) -> Option<Self> {
        if bytes.is_empty() || bytes.len() > MOST_BYTES {
            return None;
        }
        let mut steps = Vec::new();
        for (offset, instruction) in instruction::sweep(machine.family, bytes) {
            // A word that is no instruction stops the wave, and changes nothing.
            let effect = Effect::of(machine.family, machine.lanes, &bytes[offset..]);
            steps.push(Step {
                address: ElfAddress(start.0 + offset as u64),
                length: instruction.map_or(4, |instruction| instruction.length as u8),
                flow: instruction.map_or(Flow::Next, |instruction| instruction.flow),
                effect: effect.unwrap_or_default(),
            });
        }
        let blocks = Vec::new();
        let mut code = Self { steps, blocks };
        code.blocks = code.find_blocks(machine)?;
        Some(code)
    }

    fn find_blocks(&self, machine: Machine) -> Option<Vec<Block>> {
        let mut targets = vec![None; self.steps.len()];
        let mut starts = vec![0, self.steps.len()];
        let nothing_known = State::on_entry();
        for (index, step) in self.steps.iter().enumerate() {
            let target = match step.flow {
                Flow::Irregular => return None,
                Flow::Branch(_) | Flow::BranchIf(..) => step.target(&nothing_known),
                Flow::SetPc(_) => {
                    let mut state = nothing_known.clone();
                    let before = &self.steps[index.saturating_sub(LONG_BRANCH)..index];
                    (before.iter()).for_each(|step| step.apply(&mut state, machine));
                    // A jump to the function's own start is a tail call.
                    (step.target(&state)).filter(|target| *target != self.steps[0].address)
                }
                Flow::End => None,
                _ => continue,
            };
            targets[index] = target.and_then(|target| self.index_of(target));
            starts.extend(targets[index].into_iter().chain([index + 1]));
        }
        starts.sort_unstable();
        starts.dedup();
        if starts.len() > MOST_BLOCKS {
            return None;
        }
        let blocks = starts.windows(2).map(|bounds| {
            let last = bounds[1] - 1;
            let flow = self.steps[last].flow;
            let falls = !matches!(flow, Flow::Branch(_) | Flow::SetPc(_) | Flow::End);
            let next = Some(bounds[1]).filter(|&next| falls && next < self.steps.len());
            Block {
                steps: bounds[0]..bounds[1],
                successors: (targets[last].into_iter().chain(next))
                    .filter_map(|step| starts.binary_search(&step).ok())
                    .collect(),
                returns: matches!(flow, Flow::SetPc(_)) && targets[last].is_none(),
            }
        });
        Some(blocks.collect()).filter(|blocks: &Vec<_>| !blocks.is_empty())
    }

    /// The index of the instruction that starts at `address`.
    pub fn index_of(&self, address: ElfAddress) -> Option<usize> {
        (self
            .steps
            .binary_search_by_key(&address, |step| step.address))
        .ok()
    }

    /// The index of the block that holds an instruction.
    pub fn block_of(&self, step: usize) -> usize {
        self.blocks.partition_point(|block| block.steps.end <= step)
    }

    /// The instructions of a short way from `step` out of the function, where all of the lanes that
    /// entered it have come together again.
    pub fn way_out(&self, step: usize) -> Option<impl Iterator<Item = &Step>> {
        let can_return = self.blocks.iter().any(|block| block.returns);
        let aborts = |step: &Step| step.flow == Flow::Trap(ASSERT_TRAP);
        let is_exit = |block: &Block| match can_return {
            true => block.returns,
            false => {
                block.successors.is_empty() || self.steps[block.steps.clone()].iter().any(aborts)
            }
        };
        let mut first = self.block_of(step);
        let mut step = step;
        // From gfx11 an abort has a block of its own that never ends: look on from the branch to it.
        let start = self.blocks[first].steps.start;
        if can_return && aborts(&self.steps[start]) && step <= start + 1 {
            let leads_here = |block: &Block| block.successors.contains(&first);
            first = self.blocks.iter().position(leads_here).unwrap_or(first);
            step = self.blocks[first].steps.end - 1;
        }
        let mut came_from = vec![None; self.blocks.len()];
        let mut queue = VecDeque::from([first]);
        let exit = loop {
            let block = queue.pop_front()?;
            if is_exit(&self.blocks[block]) {
                break block;
            }
            for &next in &self.blocks[block].successors {
                if next != first && came_from[next].is_none() {
                    came_from[next] = Some(block);
                    queue.push_back(next);
                }
            }
        };
        let way: Vec<_> = std::iter::successors(Some(exit), |&block| came_from[block]).collect();
        let steps = way.into_iter().rev().flat_map(move |block| {
            let Range { start, end } = self.blocks[block].steps;
            &self.steps[if block == first { step } else { start }..end]
        });
        Some(steps.take_while(move |step| can_return || !aborts(step)))
    }
}
