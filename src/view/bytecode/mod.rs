//! gdb's agent bytecode, in which it sends breakpoints' conditions and commands (gdb manual, appendix F).
//!
//! A program is decoded and checked once, so that running it for each lane is cheap.

mod lockstep;

pub use self::lockstep::{Row, WaveMachine};
use super::printf::Format;

/// The deepest that a program's stack may grow.
const DEEPEST_STACK: usize = 1024;
const PRINTF: u8 = 0x34;
const RBP: u16 = 6;
const RSP: u16 = 7;

/// What a program may look at: the carrier's registers and memory for one thread or lane.
pub trait Machine {
    fn register(&self, number: u16) -> Option<u64>;
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()>;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BytecodeError {
    #[error("bytecode operation {0:#04x} is not supported")]
    Unsupported(u8),
    #[error("the bytecode ends too soon")]
    Truncated,
    #[error("the bytecode jumps to {0}, which is not a later operation")]
    BadJump(usize),
    #[error("the bytecode takes more from its stack than it holds")]
    Underflow,
    #[error("the bytecode's stack is deeper than {DEEPEST_STACK}")]
    Overflow,
    #[error("the expression divides by zero")]
    DivisionByZero,
    #[error("the expression reads register {0}, which has no value")]
    Register(u16),
    #[error("the expression reads unreadable memory at {0:#x}")]
    Memory(u64),
    #[error("the format {0:?} is not one that can be printed here")]
    Format(String),
}

#[derive(Clone, Copy)]
enum Op {
    Constant(u64),
    Register(u16),
    Load(usize),
    Unary(fn(u64) -> u64),
    /// `None` is a division by zero.
    Binary(fn(u64, u64) -> Option<u64>),
    SignExtend(u32),
    ZeroExtend(u32),
    JumpIf(usize),
    Jump(usize),
    Pick(usize),
    Pop,
    Swap,
    Rotate,
    /// By the format with this number, with so many arguments.
    Print(usize, usize),
    End,
}

/// A decoded program. It only jumps forward, so it always ends.
pub struct Bytecode {
    ops: Vec<Op>,
    formats: Vec<Format>,
}

impl Bytecode {
    pub fn decode(code: &[u8]) -> Result<Self, BytecodeError> {
        let (mut ops, mut starts, mut formats) = (Vec::new(), Vec::new(), Vec::new());
        let mut rest = code;
        while let Some((&opcode, operands)) = rest.split_first() {
            starts.push(code.len() - rest.len());
            rest = operands;
            if opcode == PRINTF {
                let (&[count, high, low], after) =
                    rest.split_first_chunk().ok_or(BytecodeError::Truncated)?;
                rest = after;
                let text = rest.split_off(..u16::from_be_bytes([high, low]).into());
                formats.push(Format::parse(text.ok_or(BytecodeError::Truncated)?)?);
                ops.push(Op::Print(formats.len() - 1, count.into()));
                continue;
            }
            ops.push(decode_op(opcode, |size| {
                let bytes = rest.split_off(..size).ok_or(BytecodeError::Truncated)?;
                Ok(bytes
                    .iter()
                    .fold(0, |value, byte| value << 8 | u64::from(*byte)))
            })?);
        }
        for (index, op) in ops.iter_mut().enumerate() {
            if let Op::Jump(target) | Op::JumpIf(target) = op {
                let later = starts
                    .binary_search(target)
                    .ok()
                    .filter(|found| *found > index);
                *target = later.ok_or(BytecodeError::BadJump(*target))?;
            }
        }
        let opcodes: Vec<u8> = starts.iter().map(|start| code[*start]).collect();
        for index in 1..ops.len() {
            if matches!(ops[index - 1], Op::Register(RBP | RSP))
                && narrows_a_frame_base(&opcodes[index..])
            {
                ops[index] = Op::ZeroExtend(0);
            }
        }
        Ok(Self { ops, formats })
    }

    /// Runs it once. `stack` is only room to work in, which the lanes of a wave share.
    pub fn run(&self, machine: &impl Machine, stack: &mut Vec<u64>) -> Result<u64, BytecodeError> {
        self.execute(machine, stack, &mut String::new())?;
        stack.pop().ok_or(BytecodeError::Underflow)
    }

    /// Runs it for what it prints, which is added to `text`.
    pub fn execute(
        &self,
        machine: &impl Machine,
        stack: &mut Vec<u64>,
        text: &mut String,
    ) -> Result<(), BytecodeError> {
        stack.clear();
        let mut next = 0;
        loop {
            let op = *self.ops.get(next).ok_or(BytecodeError::Truncated)?;
            next += 1;
            let mut pop = || stack.pop().ok_or(BytecodeError::Underflow);
            let pushed = match op {
                Op::End => return Ok(()),
                Op::Print(format, count) => {
                    // A function and a stream come first, which gdb always leaves zero.
                    let popped: Vec<u64> =
                        (0..count + 2).map(|_| pop()).collect::<Result<_, _>>()?;
                    self.formats[format].print(&popped[2..], machine, text)?;
                    continue;
                }
                Op::Constant(value) => value,
                Op::Register(number) => machine
                    .register(number)
                    .ok_or(BytecodeError::Register(number))?,
                Op::Load(size) => {
                    let (address, mut bytes) = (pop()?, [0; 8]);
                    machine
                        .read(address, &mut bytes[..size])
                        .ok_or(BytecodeError::Memory(address))?;
                    u64::from_le_bytes(bytes)
                }
                Op::Unary(apply) => apply(pop()?),
                Op::Binary(apply) => {
                    let (right, left) = (pop()?, pop()?);
                    apply(left, right).ok_or(BytecodeError::DivisionByZero)?
                }
                Op::SignExtend(spare) => sign_extend(pop()?, spare),
                Op::ZeroExtend(spare) => zero_extend(pop()?, spare),
                Op::JumpIf(target) => {
                    next = if pop()? != 0 { target } else { next };
                    continue;
                }
                Op::Jump(target) => {
                    next = target;
                    continue;
                }
                Op::Pop => {
                    pop()?;
                    continue;
                }
                Op::Pick(depth) => *stack
                    .iter()
                    .nth_back(depth)
                    .ok_or(BytecodeError::Underflow)?,
                Op::Swap | Op::Rotate => {
                    let count = if matches!(op, Op::Swap) { 2 } else { 3 };
                    let from = stack
                        .len()
                        .checked_sub(count)
                        .ok_or(BytecodeError::Underflow)?;
                    stack[from..].rotate_right(1);
                    continue;
                }
            };
            if stack.len() == DEEPEST_STACK {
                return Err(BytecodeError::Overflow);
            }
            stack.push(pushed);
        }
    }
}

/// `spare` counts the bits that are filled in.
fn sign_extend(value: u64, spare: u32) -> u64 {
    (value.unbounded_shl(spare) as i64).unbounded_shr(spare) as u64
}

fn zero_extend(value: u64, spare: u32) -> u64 {
    value.unbounded_shl(spare).unbounded_shr(spare)
}

/// Whether the operations after a register's read cut it short and then use it as an address.
///
/// Where a frame base is a register, as clang's are, gdb cuts it to the width of the local that it
/// seeks. A variable that lives in the register differs: gdb extends a sum of that once more.
fn narrows_a_frame_base(opcodes: &[u8]) -> bool {
    let [0x16 | 0x2a, rest @ ..] = opcodes else {
        return false;
    };
    match rest {
        // A load, with no offset.
        [0x17..=0x1a, ..] => true,
        // A constant, which may be negative, is added.
        [0x22..=0x25, 0x16, 0x02, next, ..] | [0x22..=0x25, 0x02, next, ..] => {
            !matches!(next, 0x16 | 0x2a)
        }
        _ => false,
    }
}

fn decode_op(
    opcode: u8,
    mut operand: impl FnMut(usize) -> Result<u64, BytecodeError>,
) -> Result<Op, BytecodeError> {
    fn shift(by: u64) -> u32 {
        by.min(64) as u32
    }
    let spare_bits = |bits: u64| 64 - shift(bits);
    Ok(match opcode {
        0x02 => Op::Binary(|a, b| Some(a.wrapping_add(b))),
        0x03 => Op::Binary(|a, b| Some(a.wrapping_sub(b))),
        0x04 => Op::Binary(|a, b| Some(a.wrapping_mul(b))),
        0x05 => Op::Binary(|a, b| (b != 0).then(|| (a as i64).wrapping_div(b as i64) as u64)),
        0x06 => Op::Binary(u64::checked_div),
        0x07 => Op::Binary(|a, b| (b != 0).then(|| (a as i64).wrapping_rem(b as i64) as u64)),
        0x08 => Op::Binary(u64::checked_rem),
        0x09 => Op::Binary(|a, b| Some(a.unbounded_shl(shift(b)))),
        0x0a => Op::Binary(|a, b| Some((a as i64).unbounded_shr(shift(b)) as u64)),
        0x0b => Op::Binary(|a, b| Some(a.unbounded_shr(shift(b)))),
        0x0e => Op::Unary(|a| (a == 0).into()),
        0x0f => Op::Binary(|a, b| Some(a & b)),
        0x10 => Op::Binary(|a, b| Some(a | b)),
        0x11 => Op::Binary(|a, b| Some(a ^ b)),
        0x12 => Op::Unary(|a| !a),
        0x13 => Op::Binary(|a, b| Some((a == b).into())),
        0x14 => Op::Binary(|a, b| Some(((a as i64) < b as i64).into())),
        0x15 => Op::Binary(|a, b| Some((a < b).into())),
        0x16 => Op::SignExtend(spare_bits(operand(1)?)),
        0x17..=0x1a => Op::Load(1 << (opcode - 0x17)),
        0x20 => Op::JumpIf(operand(2)? as usize),
        0x21 => Op::Jump(operand(2)? as usize),
        0x22..=0x25 => Op::Constant(operand(1 << (opcode - 0x22))?),
        0x26 => Op::Register(operand(2)? as u16),
        0x27 => Op::End,
        0x28 => Op::Pick(0),
        0x29 => Op::Pop,
        0x2a => Op::ZeroExtend(spare_bits(operand(1)?)),
        0x2b => Op::Swap,
        0x32 => Op::Pick(operand(1)? as usize),
        0x33 => Op::Rotate,
        _ => return Err(BytecodeError::Unsupported(opcode)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Register 6 holds 0x1000, and each byte of memory below 0x2000 holds 0xff.
    struct Fixed;

    impl Machine for Fixed {
        fn register(&self, number: u16) -> Option<u64> {
            (number == 6).then_some(0x1000)
        }

        fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
            (address < 0x2000).then(|| bytes.fill(0xff))
        }
    }

    fn run(code: &str) -> Result<u64, BytecodeError> {
        Bytecode::decode(&hex::decode(code.replace(' ', "")).unwrap())?.run(&Fixed, &mut Vec::new())
    }

    #[test]
    fn a_signed_local_compares_as_in_c() {
        // *(int *)($rbp - 20) < 0 ? 7 : 9
        assert_eq!(
            run("260006 22ec 1608 02 19 1620 2200 14 200016 2209 210018 2207 27"),
            Ok(7)
        );
    }

    #[test]
    fn a_frame_base_keeps_its_width_and_a_variable_in_its_register_does_not() {
        // The address of a char at $rbp - 1, and of an unsigned one at $rbp + 16
        assert_eq!(run("260006 1608 22ff 1608 02 27"), Ok(0xfff));
        assert_eq!(run("260006 2a08 2210 02 27"), Ok(0x1010));
        // c + 5, for a char that lives in $rbp
        assert_eq!(run("260006 1608 2205 02 1620 27"), Ok(5));
    }

    #[test]
    fn rotation_puts_the_top_third() {
        assert_eq!(run("2201 2202 2203 33 27"), Ok(2));
        assert_eq!(run("2201 2202 2203 33 29 29 27"), Ok(3));
    }

    #[test]
    fn each_fault_is_named() {
        assert_eq!(run("2201 02 27"), Err(BytecodeError::Underflow));
        assert_eq!(run("2201 2200 05 27"), Err(BytecodeError::DivisionByZero));
        assert_eq!(run("233000 17 27"), Err(BytecodeError::Memory(0x3000)));
        assert_eq!(run("260001 27"), Err(BytecodeError::Register(1)));
        assert_eq!(run("210000"), Err(BytecodeError::BadJump(0)));
        assert_eq!(run("24 00"), Err(BytecodeError::Truncated));
        assert_eq!(run(&"2200".repeat(2000)), Err(BytecodeError::Overflow));
    }

    #[test]
    fn random_programs_end_with_a_value_or_an_error() {
        let rounds = if std::env::var_os("WAVESTUB_LONG").is_some() {
            20_000_000
        } else {
            100_000
        };
        let mut rng = fastrand::Rng::with_seed(3);
        let mut values = 0;
        for _ in 0..rounds {
            let mut code = Vec::new();
            for _ in 0..rng.usize(..6) {
                code.push(0x25);
                code.extend([0, 1, u64::MAX, 1 << 63, rng.u64(..)][rng.usize(..5)].to_be_bytes());
            }
            code.extend((0..rng.usize(..6)).map(|_| rng.u8(..0x35)));
            code.push(0x27);
            values += usize::from(
                Bytecode::decode(&code)
                    .and_then(|code| code.run(&Fixed, &mut Vec::new()))
                    .is_ok(),
            );
        }
        assert!(values > rounds / 10, "only {values} programs gave a value");
    }
}
