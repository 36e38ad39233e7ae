//! Runs a condition in all of a wave's lanes at once, as the wave itself would.
//!
//! It only rules lanes out. A lane in which the condition holds, or in which anything goes wrong,
//! is left to a run of its own, which can say what happened.

use super::{Bytecode, Op};

/// Deeper than any condition that a person types.
const DEEPEST_STACK: usize = 32;

/// A value in each lane.
pub type Row = [u64; 64];

/// What a program may look at in all lanes at once. `None` leaves it to each lane.
pub trait WaveMachine {
    fn register(&self, number: u16) -> Option<Row>;
    /// Only the lanes of the mask count.
    fn load(&self, addresses: &Row, size: usize, lanes: u64) -> Option<Row>;
}

fn zeros(row: &Row) -> u64 {
    (row.iter().rev()).fold(0, |mask, value| mask << 1 | u64::from(*value == 0))
}

impl Bytecode {
    /// Those of `lanes` in which the condition is surely false.
    pub fn rule_out(&self, machine: &impl WaveMachine, lanes: u64) -> u64 {
        let mut paths = vec![(0, lanes, Vec::with_capacity(4))];
        let mut ruled_out = 0;
        while let Some(path) = paths.pop() {
            ruled_out |= self.follow(machine, path, &mut paths).unwrap_or(0);
        }
        ruled_out
    }

    /// Follows some lanes to the end. Those that jump where the rest do not go into `forks`.
    fn follow(
        &self,
        machine: &impl WaveMachine,
        (mut next, mut lanes, mut stack): (usize, u64, Vec<Row>),
        forks: &mut Vec<(usize, u64, Vec<Row>)>,
    ) -> Option<u64> {
        while lanes != 0 && stack.len() < DEEPEST_STACK {
            let op = *self.ops.get(next)?;
            next += 1;
            match op {
                Op::End => return Some(lanes & zeros(stack.last()?)),
                Op::Constant(value) => stack.push([value; 64]),
                Op::Register(number) => stack.push(machine.register(number)?),
                Op::Load(size) => {
                    let top = stack.last_mut()?;
                    *top = machine.load(top, size, lanes)?;
                }
                Op::Unary(apply) => stack.last_mut()?.iter_mut().for_each(|it| *it = apply(*it)),
                Op::Binary(apply) => {
                    let [left, right] = stack.last_chunk_mut()?;
                    for (lane, (left, right)) in left.iter_mut().zip(&*right).enumerate() {
                        match apply(*left, *right) {
                            Some(value) => *left = value,
                            None => lanes &= !(1 << lane),
                        }
                    }
                    stack.truncate(stack.len() - 1);
                }
                Op::SignExtend(spare) => (stack.last_mut()?.iter_mut())
                    .for_each(|it| *it = super::sign_extend(*it, spare)),
                Op::ZeroExtend(spare) => (stack.last_mut()?.iter_mut())
                    .for_each(|it| *it = super::zero_extend(*it, spare)),
                Op::JumpIf(target) => {
                    let staying = zeros(&stack.pop()?);
                    if lanes & !staying != 0 {
                        forks.push((target, lanes & !staying, stack.clone()));
                    }
                    lanes &= staying;
                }
                Op::Jump(target) => next = target,
                Op::Pick(depth) => stack.push(*stack.iter().nth_back(depth)?),
                Op::Pop => stack.truncate(stack.len().checked_sub(1)?),
                Op::Swap => stack.last_chunk_mut::<2>()?.rotate_right(1),
                Op::Rotate => stack.last_chunk_mut::<3>()?.rotate_right(1),
                Op::Print(..) => return None,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::super::Machine;
    use super::*;

    /// A lane whose register N holds its number modulo N + 1, and whose memory holds each address.
    struct OneLane(u64);

    impl Machine for OneLane {
        fn register(&self, number: u16) -> Option<u64> {
            Some(self.0 % (u64::from(number) + 1))
        }

        fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
            bytes.copy_from_slice(&address.to_le_bytes()[..bytes.len()]);
            Some(())
        }
    }

    struct AllLanes;

    impl WaveMachine for AllLanes {
        fn register(&self, number: u16) -> Option<Row> {
            Some(std::array::from_fn(|lane| {
                lane as u64 % (u64::from(number) + 1)
            }))
        }

        fn load(&self, addresses: &Row, size: usize, _: u64) -> Option<Row> {
            Some(addresses.map(|it| it & u64::MAX >> (64 - 8 * size)))
        }
    }

    #[test]
    fn it_rules_out_just_the_lanes_whose_own_runs_give_zero() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut divided = 0;
        for _ in 0..5000 {
            // Each piece takes four bytes, so that a jump can aim at any later one.
            let (mut code, pieces) = (Vec::new(), rng.u8(3..14));
            for piece in 0..pieces {
                code.extend(match if piece < 3 { 0 } else { rng.u8(..5) } {
                    0 | 1 => [
                        0x26,
                        0,
                        rng.u8(..5),
                        [0x0e, 0x12, 0x28, 0x17][rng.usize(..4)],
                    ],
                    2 => [rng.u8(0x20..=0x21), 0, 4 * rng.u8(piece + 1..=pieces), 0x12],
                    3 => [
                        0x32,
                        rng.u8(..3),
                        rng.u8(0x02..=0x0b),
                        [0x2b, 0x33, 0x29][rng.usize(..3)],
                    ],
                    _ => [
                        [0x16, 0x2a, 0x22][rng.usize(..3)],
                        rng.u8(..9),
                        0x28,
                        rng.u8(0x0e..=0x15),
                    ],
                });
            }
            code.push(0x27);
            let (code, lanes) = (Bytecode::decode(&code).unwrap(), rng.u64(..));
            let is_false = |lane: &u64| code.run(&OneLane(*lane), &mut Vec::new()) == Ok(0);
            let expected = lanes & (0..64).filter(is_false).map(|it| 1 << it).sum::<u64>();
            assert_eq!(code.rule_out(&AllLanes, lanes), expected);
            divided += usize::from(expected != 0 && expected != lanes);
        }
        assert!(divided > 500, "only {divided} programs told lanes apart");
    }
}
