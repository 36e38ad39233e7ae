//! gdb's conditions and `dprintf` commands, run on the carrier's registers and memory for each lane.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, Write};
use std::rc::Rc;

use foldhash::HashMap;

use super::access::Accessor;
use super::bytecode::{Bytecode, BytecodeError, Machine, Row, WaveMachine};
use super::carrier::{Column, Coordinates, WaveShape};
use super::description::Slot;
use super::registers;
use crate::debuggee::{Condition, Process, Thread, Verdict};
use crate::gpu::Lane;

/// How many shapes of wave are remembered. A launch has at most 32 for each shape of workgroup.
const MOST_SHAPES: usize = 1024;
/// How many places a condition may read for all lanes at once. An index can give each its own.
const MOST_COLUMNS: usize = 8;

bitflags::bitflags! {
    /// What one run of a condition has looked at.
    #[derive(Clone, Copy, Default, PartialEq)]
    struct Inputs: u8 {
        const THREAD_INDEX = 1;
        /// What a wave's lanes share.
        const WAVE = 2;
        const OTHER = 4;
    }
}

pub struct BytecodeCondition {
    code: Bytecode,
    access: Rc<Accessor>,
    /// The lanes that `threadIdx` alone rules out, in every wave that has the same shape.
    ruled_out: RefCell<HashMap<WaveShape, u64>>,
}

impl BytecodeCondition {
    pub fn new(code: Bytecode, access: Rc<Accessor>) -> Self {
        let ruled_out = RefCell::default();
        Self {
            code,
            access,
            ruled_out,
        }
    }
}

impl Condition for BytecodeCondition {
    fn test(&self, process: &Process, thread: Thread, lanes: &[Lane]) -> Verdict {
        let subject = Subject::new(&self.access, process, thread, lanes);
        let mut ruled_out = self.ruled_out.borrow_mut();
        if ruled_out.len() == MOST_SHAPES {
            ruled_out.clear();
        }
        let unknown = &mut 0;
        let ruled_out = (subject.coordinates.as_ref())
            .map_or(unknown, |it| ruled_out.entry(it.shape()).or_default());
        let mut known_false = *ruled_out;
        let (mut stack, mut has_tried_all) = (Vec::new(), false);
        Verdict::over(lanes, |lane| {
            if known_false >> lane.0 & 1 == 1 {
                return Ok(false);
            }
            let machine = subject.lane(lane);
            match self.code.run(&machine, &mut stack) {
                Ok(0) => {
                    let inputs = machine.inputs.get();
                    if inputs == Inputs::THREAD_INDEX {
                        *ruled_out |= 1 << lane.0;
                    } else if Inputs::WAVE.contains(inputs) {
                        known_false = u64::MAX;
                    } else if !std::mem::replace(&mut has_tried_all, true) {
                        let all = lanes.iter().fold(0, |mask, lane| mask | 1 << lane.0);
                        known_false |= self.code.rule_out(&subject, all & !known_false);
                    }
                    Ok(false)
                }
                // gdb underflows the stack for `$v0[2] == 1`, and then tests that rightly itself.
                Ok(_) | Err(BytecodeError::Underflow) => Ok(true),
                Err(error) => Err(error.to_string()),
            }
        })
    }
}

/// A breakpoint that prints, for each lane in which one of its conditions holds, and never stops.
pub struct Dprintf {
    conditions: Vec<Bytecode>,
    commands: Vec<Bytecode>,
    access: Rc<Accessor>,
}

impl Dprintf {
    pub fn new(conditions: Vec<Bytecode>, commands: Vec<Bytecode>, access: Rc<Accessor>) -> Self {
        Self {
            conditions,
            commands,
            access,
        }
    }

    fn run(&self, machine: &LaneMachine, text: &mut String) -> Result<(), BytecodeError> {
        let (mut stack, mut holds) = (Vec::new(), self.conditions.is_empty());
        for condition in &self.conditions {
            holds = holds || condition.run(machine, &mut stack)? != 0;
        }
        let mut commands = self.commands.iter().filter(|_| holds);
        commands.try_for_each(|command| command.execute(machine, &mut stack, text))
    }
}

impl Condition for Dprintf {
    fn test(&self, process: &Process, thread: Thread, lanes: &[Lane]) -> Verdict {
        let subject = Subject::new(&self.access, process, thread, lanes);
        let (mut lanes, mut text) = (lanes.to_vec(), String::new());
        lanes.sort_unstable();
        for lane in lanes {
            if let Err(error) = self.run(&subject.lane(lane), &mut text) {
                let place = thread
                    .wave()
                    .map(|wave| format!(" in wave {wave}, lane {lane}"));
                log::warn!("a dprintf failed{}: {error}", place.unwrap_or_default());
            }
        }
        // As under gdbserver, it goes to the daemon's output.
        let mut output = io::stdout();
        if let Err(error) = output
            .write_all(text.as_bytes())
            .and_then(|()| output.flush())
        {
            log::info!("cannot write a dprintf's text: {error}");
        }
        Verdict::False
    }
}

/// The thread under test, and what has been worked out for all its lanes.
struct Subject<'a> {
    access: &'a Accessor,
    process: &'a Process,
    thread: Thread,
    lanes: &'a [Lane],
    coordinates: Option<Coordinates>,
    /// The registers of one lane, for those that place the frame in each lane's window.
    frame: OnceCell<Option<[u64; 16]>>,
    columns: RefCell<Vec<(Place, Option<Column>)>>,
}

impl<'a> Subject<'a> {
    fn new(access: &'a Accessor, process: &'a Process, thread: Thread, lanes: &'a [Lane]) -> Self {
        let coordinates = access.coordinates(process, thread);
        Self {
            access,
            process,
            thread,
            lanes,
            coordinates,
            frame: OnceCell::new(),
            columns: RefCell::default(),
        }
    }

    fn lane(&'a self, lane: Lane) -> LaneMachine<'a> {
        LaneMachine {
            subject: self,
            inputs: Cell::default(),
            lane,
            registers: OnceCell::new(),
        }
    }

    /// Looks at the column that holds an address in a lane's window, if there can be one.
    fn with_column<T>(
        &self,
        lane: Lane,
        address: u64,
        size: usize,
        look: impl FnOnce(&Column) -> T,
    ) -> Option<T> {
        let offset = (self.coordinates.as_ref()?).offset(lane.0.into(), address)?;
        let (place, mut columns) = ((offset, size), self.columns.borrow_mut());
        if columns.len() < MOST_COLUMNS && columns.iter().all(|(known, _)| *known != place) {
            let column = (self.access).column(self.process, address, size, self.lanes);
            columns.push((place, column));
        }
        let (_, column) = columns.iter().find(|(known, _)| *known == place)?;
        column.as_ref().map(look)
    }
}

impl WaveMachine for Subject<'_> {
    fn register(&self, number: u16) -> Option<Row> {
        let coordinates = self.coordinates.as_ref()?;
        if number == Coordinates::REGISTER {
            return Some(std::array::from_fn(|lane| coordinates.window(lane as u32)));
        }
        let lane = (self.lanes.first()).filter(|_| Column::FRAME_REGISTERS.contains(&number))?;
        Some([self.lane(*lane).register(number)?; 64])
    }

    fn load(&self, addresses: &Row, size: usize, lanes: u64) -> Option<Row> {
        let coordinates = self.coordinates.as_ref()?;
        let offset = |lane: Lane| {
            addresses[usize::from(lane.0)].wrapping_sub(coordinates.window(lane.0.into()))
        };
        let first = Lane::each_of(lanes).next()?;
        Lane::each_of(lanes)
            .all(|lane| offset(lane) == offset(first))
            .then_some(())?;
        let address = addresses[usize::from(first.0)];
        let mut bytes = [0; 8];
        if coordinates.read(address, &mut bytes[..size]) == Some(false) {
            return Some([u64::from_le_bytes(bytes); 64]);
        }
        self.with_column(first, address, size, |it| it.values.map(u64::from_le_bytes))
    }
}

/// An offset in a lane's window, and a size.
type Place = (u64, usize);

struct LaneMachine<'a> {
    subject: &'a Subject<'a>,
    lane: Lane,
    registers: OnceCell<Option<[u64; 16]>>,
    inputs: Cell<Inputs>,
}

impl LaneMachine<'_> {
    fn note(&self, input: Inputs) {
        self.inputs.set(self.inputs.get() | input);
    }

    /// Reads from the column that holds `address`, if there can be one.
    fn read_column(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        (self.subject).with_column(self.lane, address, bytes.len(), |column| {
            bytes.copy_from_slice(&column.values[usize::from(self.lane.0)][..bytes.len()]);
            self.note(match column.varies {
                true => Inputs::OTHER,
                false => Inputs::WAVE,
            });
        })
    }
}

impl Machine for LaneMachine<'_> {
    fn register(&self, number: u16) -> Option<u64> {
        let &Subject {
            access,
            process,
            thread,
            ref coordinates,
            ref frame,
            ..
        } = self.subject;
        let read = |whole| access.registers(process, thread, self.lane, whole).ok();
        let integers = || Some(read(false)?.core.regs);
        match coordinates {
            Some(coordinates) if number == Coordinates::REGISTER => {
                return Some(coordinates.window(self.lane.0.into()));
            }
            Some(_) if Column::FRAME_REGISTERS.contains(&number) => {
                self.note(Inputs::WAVE);
                return Some(frame.get_or_init(integers).as_ref()?[usize::from(number)]);
            }
            _ => self.note(Inputs::OTHER),
        }
        if usize::from(number) < super::RIP {
            return Some(self.registers.get_or_init(integers).as_ref()?[usize::from(number)]);
        }
        let bytes = match Slot::from_number(number.into())? {
            Slot::Host(place) => registers::pack(&read(true)?)[place].to_vec(),
            Slot::Avx512(register) => register.read(&process.host().xsave(thread.host()?).ok()?)?,
            Slot::Lane => return thread.wave().map(|_| self.lane.0.into()),
            Slot::Wave(register) => process
                .gpu()
                .ok()?
                .read_register(thread.wave()?, register)
                .ok()?,
        };
        Some(
            bytes
                .iter()
                .take(8)
                .rev()
                .fold(0, |value, byte| value << 8 | u64::from(*byte)),
        )
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let wave = self.subject;
        if let Some(varies) = (wave.coordinates.as_ref()).and_then(|it| it.read(address, bytes)) {
            self.note(match varies {
                true => Inputs::THREAD_INDEX,
                false => Inputs::WAVE,
            });
            return Some(());
        }
        self.read_column(address, bytes).or_else(|| {
            self.note(Inputs::OTHER);
            let address = (wave.access).resolve(wave.process, wave.thread, self.lane, address);
            (wave.access.read(wave.process, address, bytes).ok()? == bytes.len()).then_some(())
        })
    }
}
