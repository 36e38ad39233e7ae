//! The client's breakpoints and watchpoints, whose addresses and conditions are the carrier's.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use super::bytecode::{Bytecode, BytecodeError, Machine};
use super::carrier::Coordinates;
use super::description::Slot;
use super::lens::Lens;
use super::{Result, View, announce, hook, registers};
use crate::debuggee::{Condition, Process, Thread, ThreadId, Verdict};
use crate::gpu::Lane;
use crate::host::{HostRegisters, Pid, Watch};

impl View<'_> {
    pub fn insert_breakpoint(
        &mut self,
        pid: Pid,
        address: u64,
        conditions: &[Vec<u8>],
    ) -> Result<()> {
        let (process, shown) = self.parts(pid)?;
        if address == announce::HOOK + hook::FUNCTION {
            process.settings.stop_at_code_changes = true;
        }
        // Clients plant breakpoints of their own in a core too.
        if process.is_dumped() || shown.announcer.is_imaginary(process, address) {
            return Ok(());
        }
        shown.announcer.note_breakpoint(process, address);
        let condition = |code: &Vec<u8>| {
            let (code, lens) = (Bytecode::decode(code)?, shown.lens.clone());
            Ok(Rc::new(BytecodeCondition { code, lens }) as Rc<dyn Condition>)
        };
        // gdb tests the condition again at each stop, so it is always safe to report every hit.
        let conditions = conditions
            .iter()
            .map(condition)
            .collect::<std::result::Result<_, BytecodeError>>();
        let conditions =
            conditions.inspect_err(|error| log::info!("ignoring a condition: {error}"));
        process
            .insert_breakpoint(address, conditions.unwrap_or_default())
            .map_err(Into::into)
    }

    pub fn remove_breakpoint(&mut self, pid: Pid, address: u64) -> Result<()> {
        let (process, _) = self.parts(pid)?;
        if address == announce::HOOK + hook::FUNCTION {
            process.settings.stop_at_code_changes = false;
        }
        process.remove_breakpoint(address);
        Ok(())
    }

    pub fn insert_watch(&mut self, id: ThreadId, watch: Watch) -> Result<()> {
        let address = self.resolve(id, watch.address)?;
        let (process, shown) = self.parts(id.pid)?;
        let target = shown.lens.backing(process, address);
        let inserted = target.and_then(|target| Ok(process.insert_watch(watch, target)?));
        // gdb shows no reason with this error.
        inserted.inspect_err(|error| process.warn(format!("cannot set a watchpoint: {error}")))
    }

    pub fn remove_watch(&mut self, pid: Pid, watch: Watch) -> Result<()> {
        self.parts(pid)?.0.remove_watch(watch);
        Ok(())
    }
}

struct BytecodeCondition {
    code: Bytecode,
    lens: Rc<Lens>,
}

impl Condition for BytecodeCondition {
    fn test(&self, process: &Process, thread: Thread, lanes: &[Lane]) -> Verdict {
        let coordinates = self.lens.coordinates(process, thread);
        // Set once the condition has been false for a reason that every lane shares.
        let is_false_in_all = Cell::new(false);
        Verdict::over(lanes, |lane| {
            if is_false_in_all.get() {
                return Ok(false);
            }
            let machine = LaneMachine {
                coordinates: coordinates.as_ref(),
                depends_on_lane: Cell::new(false),
                lens: &self.lens,
                process,
                thread,
                lane,
                registers: OnceCell::new(),
            };
            match self.code.run(&machine) {
                Ok(value) => {
                    is_false_in_all.set(!machine.depends_on_lane.get());
                    Ok(value != 0)
                }
                // gdb sends such code for `$v0[2] == 1`, and then tests the condition rightly itself.
                Err(BytecodeError::Underflow) => Ok(true),
                Err(error) => Err(error.to_string()),
            }
        })
    }
}

struct LaneMachine<'a> {
    lens: &'a Lens,
    process: &'a Process,
    thread: Thread,
    lane: Lane,
    registers: OnceCell<Option<Box<HostRegisters>>>,
    coordinates: Option<&'a Coordinates>,
    depends_on_lane: Cell<bool>,
}

impl Machine for LaneMachine<'_> {
    fn register(&self, number: u16) -> Option<u64> {
        if let Some(coordinates) = self.coordinates.filter(|_| number == Coordinates::REGISTER) {
            return Some(coordinates.window(self.lane.0.into()));
        }
        self.depends_on_lane.set(true);
        let read = |whole| {
            self.lens
                .registers(self.process, self.thread, self.lane, whole)
                .ok()
        };
        if usize::from(number) < super::RIP {
            return Some(
                self.registers
                    .get_or_init(|| read(false).map(Box::new))
                    .as_ref()?
                    .core
                    .regs[usize::from(number)],
            );
        }
        let bytes = match Slot::from_number(number.into())? {
            Slot::Host(place) => registers::pack(&read(true)?)[place].to_vec(),
            Slot::Lane => return self.thread.wave().map(|_| self.lane.0.into()),
            Slot::Wave(register) => self
                .process
                .gpu()
                .ok()?
                .read_register(self.thread.wave()?, register)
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
        if let Some(varies) = self.coordinates.and_then(|it| it.read(address, bytes)) {
            self.depends_on_lane
                .set(self.depends_on_lane.get() || varies);
            return Some(());
        }
        self.depends_on_lane.set(true);
        let address = self
            .lens
            .resolve(self.process, self.thread, self.lane, address);
        (self.lens.read(self.process, address, bytes).ok()? == bytes.len()).then_some(())
    }
}
