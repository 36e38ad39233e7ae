//! CPython's frames, read from its own structures: by the recorder in its thread, and by the
//! daemon from outside. The offsets are those of the default builds of 3.10 to 3.14 on x86-64.

use core::iter;

/// The memory of the process that runs Python.
pub trait Memory {
    fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]>;

    /// The pointer in a field, unless it is null.
    fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        Some(u64::from_le_bytes(self.read(base.wrapping_add(offset))?)).filter(|it| *it != 0)
    }

    fn integer(&self, base: u64, offset: u64) -> Option<i32> {
        self.read(base.wrapping_add(offset)).map(i32::from_le_bytes)
    }

    fn byte(&self, base: u64, offset: u64) -> Option<u8> {
        self.read(base.wrapping_add(offset)).map(|[byte]| byte)
    }
}

/// No list of interpreters, threads or frames is followed further.
const LONGEST_LIST: usize = 4096;
/// Nor is a table of lines read further.
const LONGEST_TABLE: u64 = 1 << 20;

/// Fields that every version has in the same place.
mod offset {
    pub const NEXT_THREAD: u64 = 8;
    /// Of a string or of bytes.
    pub const LENGTH: u64 = 16;
    pub const STRING_STATE: u64 = 32;
    pub const BYTES: u64 = 32;
}

/// From 3.13, `_PyRuntime` starts with `_Py_DebugOffsets`, which has these fields.
mod debug_offset {
    pub const FREE_THREADED: u64 = 16;
    pub const FIRST_INTERPRETER: u64 = 40;
    pub const NEXT_INTERPRETER: u64 = 64;
    pub const FIRST_THREAD: u64 = 72;
}

/// One version's structures.
#[derive(Clone, Copy, Debug)]
pub struct Python {
    minor: u8,
    /// The address of `_PyRuntime`.
    runtime: u64,
}

/// A part of a thread's stack. They come innermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Call(Call),
    /// The calls since the last entry all run in the host frame that holds this address.
    Entry(u64),
}

/// A running function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its `PyCodeObject`.
    pub code: u64,
    /// How many bytes into its bytecode it is.
    pub position: u64,
}

impl Python {
    /// Nothing for another version, or for a build with no GIL, whose objects are larger.
    pub fn new(minor: u8, runtime: u64, memory: &impl Memory) -> Option<Self> {
        let has_gil = minor < 13
            || memory
                .pointer(runtime, debug_offset::FREE_THREADED)
                .is_none();
        ((10..=14).contains(&minor) && has_gil).then_some(Self { minor, runtime })
    }

    /// Of five values, the one for this version.
    fn pick(self, values: [u64; 5]) -> u64 {
        values[usize::from(self.minor - 10)]
    }

    /// The address of each `PyThreadState`.
    pub fn threads(self, memory: &impl Memory) -> impl Iterator<Item = u64> {
        let [first, next, first_thread] = match self.minor {
            10 => [32, 0, 8],
            11 => [40, 0, 16],
            12 => [40, 0, 72],
            _ => [
                debug_offset::FIRST_INTERPRETER,
                debug_offset::NEXT_INTERPRETER,
                debug_offset::FIRST_THREAD,
            ]
            .map(|field| memory.pointer(self.runtime, field).unwrap_or(0)),
        };
        let list = move |owner, first, next| {
            iter::successors(memory.pointer(owner, first), move |it| {
                memory.pointer(*it, next)
            })
            .take(LONGEST_LIST)
        };
        list(self.runtime, first, next)
            .flat_map(move |interpreter| list(interpreter, first_thread, offset::NEXT_THREAD))
            .take(LONGEST_LIST)
    }

    /// The stack of the thread that has this `PyThreadState`.
    pub fn steps(self, memory: &impl Memory, thread: u64) -> impl Iterator<Item = Step> {
        const IS_ENTRY: u64 = 68;
        /// From this value of `owner` on, a frame only marks an entry.
        const OWNED_BY_INTERPRETER: u8 = 3;
        let current = memory.pointer(thread, self.pick([24, 56, 56, 72, 72]));
        // Before 3.12, each entry to the interpreter keeps a `CFrame` on the host's stack.
        let (innermost, mut entry) = match self.minor {
            10 => (current, memory.pointer(thread, 48)),
            11 => (current.and_then(|it| memory.pointer(it, 8)), current),
            12 => (current.and_then(|it| memory.pointer(it, 0)), None),
            _ => (current, None),
        };
        let caller = self.pick([24, 48, 8, 8, 8]);
        let frames = iter::successors(innermost, move |it| memory.pointer(*it, caller));
        frames
            .take(LONGEST_LIST)
            .flat_map(move |frame| {
                let owner = || memory.byte(frame, self.pick([0, 0, 70, 70, 74]));
                if self.minor >= 12 && owner() >= Some(OWNED_BY_INTERPRETER) {
                    return [None, Some(Step::Entry(frame))];
                }
                let is_first = self.minor == 10
                    || (self.minor == 11 && memory.byte(frame, IS_ENTRY) == Some(1));
                let own = entry.filter(|_| is_first);
                if let Some(own) = own {
                    entry = memory.pointer(own, self.pick([8, 16, 0, 0, 0]));
                }
                [
                    self.call(memory, frame).map(Step::Call),
                    own.map(Step::Entry),
                ]
            })
            .flatten()
    }

    fn call(self, memory: &impl Memory, frame: u64) -> Option<Call> {
        /// 3.14 keeps flags in a reference's low bits.
        const TAGS: u64 = 3;
        let code = memory.pointer(frame, self.pick([32, 32, 0, 0, 0]))? & !TAGS;
        let position = match self.minor {
            10 => 2 * memory.integer(frame, 96)?.max(0) as u64,
            _ => {
                let start = code.wrapping_add(self.pick([0, 184, 192, 200, 208]));
                memory.pointer(frame, 56)?.saturating_sub(start)
            }
        };
        Some(Call { code, position })
    }

    /// The objects that hold a call's name, file and lines. With its code and its position they
    /// tell it from one whose code had the same address earlier.
    pub fn parts(self, memory: &impl Memory, call: Call) -> Option<[u64; 3]> {
        let part = |old, new| memory.pointer(call.code, if self.minor == 10 { old } else { new });
        Some([part(112, 128)?, part(104, 112)?, part(120, 136)?])
    }

    /// The letters of a string.
    pub fn text(self, memory: &impl Memory, string: u64) -> impl Iterator<Item = char> {
        let state = memory.byte(string, offset::STRING_STATE).unwrap_or(0);
        let (width, is_compact, is_ascii) =
            (state >> 2 & 7, state >> 5 & 1 != 0, state >> 6 & 1 != 0);
        let start = match is_ascii {
            true => self.pick([48, 48, 40, 40, 40]),
            false => self.pick([72, 72, 56, 56, 56]),
        };
        let length = memory
            .pointer(string, offset::LENGTH)
            .filter(|_| is_compact);
        (0..length.unwrap_or(0)).map_while(move |index| {
            let at = string.wrapping_add(start + index * u64::from(width));
            let code = match width {
                1 => u8::from_le_bytes(memory.read(at)?).into(),
                2 => u16::from_le_bytes(memory.read(at)?).into(),
                4 => u32::from_le_bytes(memory.read(at)?),
                _ => return None,
            };
            Some(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
        })
    }

    /// The line that a call is at.
    pub fn line(self, memory: &impl Memory, call: Call) -> Option<u32> {
        let [.., table] = self.parts(memory, call)?;
        let length = memory.pointer(table, offset::LENGTH)?.min(LONGEST_TABLE);
        let bytes = (0..length).map_while(|index| memory.byte(table, offset::BYTES + index));
        let first = memory
            .integer(call.code, self.pick([40, 72, 68, 68, 68]))?
            .into();
        let line = match self.minor {
            10 => line_in_pairs(bytes, first, call.position),
            _ => line_in_locations(bytes, first, call.position),
        };
        line?.try_into().ok().filter(|line| *line != 0)
    }
}

/// 3.10's table: for each stretch of code, its bytes and the change of line.
fn line_in_pairs(mut bytes: impl Iterator<Item = u8>, mut line: i64, position: u64) -> Option<i64> {
    let mut end = 0;
    loop {
        end += u64::from(bytes.next()?);
        let change = Some(bytes.next()? as i8).filter(|change| *change != i8::MIN);
        line += i64::from(change.unwrap_or(0));
        if position < end {
            return change.map(|_| line);
        }
    }
}

/// The table from 3.11 on. Only an entry's first byte has its top bit set; it holds the entry's
/// form and the number of its instructions.
fn line_in_locations(
    mut bytes: impl Iterator<Item = u8>,
    mut line: i64,
    position: u64,
) -> Option<i64> {
    const NO_LOCATION: u8 = 15;
    let mut end = 0;
    loop {
        let first = bytes.find(|byte| byte & 0x80 != 0)?;
        let form = first >> 3 & 15;
        end += 2 * (u64::from(first & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_number(&mut bytes)?,
            _ => 0,
        };
        if position < end {
            return (form != NO_LOCATION).then_some(line);
        }
    }
}

/// Six bits at a time, lowest first, with the sign in the lowest bit.
fn signed_number(bytes: &mut impl Iterator<Item = u8>) -> Option<i64> {
    let mut number = 0;
    for shift in (0..36).step_by(6) {
        let byte = bytes.next()?;
        number |= i64::from(byte & 0x3f) << shift;
        if byte & 0x40 == 0 {
            return Some(if number & 1 == 1 {
                -(number >> 1)
            } else {
                number >> 1
            });
        }
    }
    None
}
