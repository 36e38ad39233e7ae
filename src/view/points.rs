//! The client's breakpoints and watchpoints, whose addresses and conditions are the carrier's.

use std::rc::Rc;

use super::bytecode::{Bytecode, BytecodeError};
use super::condition::{BytecodeCondition, Dprintf};
use super::{Client, Result, View, announce, carrier, hook};
use crate::debuggee::{Condition, ThreadId};
use crate::host::{Access, Pid, Watch};

impl View<'_> {
    pub fn insert_breakpoint(
        &mut self,
        pid: Pid,
        address: u64,
        conditions: &[Vec<u8>],
        commands: &[Vec<u8>],
    ) -> Result<()> {
        let client = self.client;
        let (process, shown) = self.parts(pid)?;
        if address == announce::HOOK + hook::FUNCTION {
            process.settings.stop_at_code_changes = true;
        }
        shown.announcer.note_breakpoint(address);
        // Clients plant breakpoints of their own in a core too.
        if (process.is_dumped() && !process.is_gpu_code(address))
            || shown.announcer.is_imaginary(process, address)
            || carrier::is_window(address)
        {
            return Ok(());
        }
        let decode = |all: &[Vec<u8>]| -> std::result::Result<Vec<_>, BytecodeError> {
            all.iter().map(|code| Bytecode::decode(code)).collect()
        };
        let access = &shown.access;
        let conditions = match (decode(conditions), decode(commands)) {
            _ if client == Client::Lldb && !process.is_gpu_code(address) => {
                vec![shown.slides.clone() as _]
            }
            (Ok(conditions), Ok(commands)) if !commands.is_empty() => {
                vec![Rc::new(Dprintf::new(conditions, commands, access.clone()))
                    as Rc<dyn Condition>]
            }
            (Ok(conditions), Ok(_)) => (conditions.into_iter())
                .map(|code| Rc::new(BytecodeCondition::new(code, access.clone())) as _)
                .collect(),
            // gdb tests the condition again at each stop, so it is always safe to report every hit.
            (Err(error), _) | (_, Err(error)) => {
                log::info!("ignoring a breakpoint's bytecode: {error}");
                Vec::new()
            }
        };
        Ok(process.insert_breakpoint(address, conditions)?)
    }

    pub fn remove_breakpoint(&mut self, pid: Pid, address: u64) -> Result<()> {
        let (process, shown) = self.parts(pid)?;
        if address == announce::HOOK + hook::FUNCTION {
            process.settings.stop_at_code_changes = false;
        }
        shown.listing.lifted.insert(address);
        process.remove_breakpoint(address);
        Ok(())
    }

    pub fn insert_watch(&mut self, id: ThreadId, watch: Watch) -> Result<()> {
        let address = self.resolve(id, watch.address)?;
        let (process, shown) = self.parts(id.pid)?;
        // gdb would refuse to resume anything for as long as it could not insert this one.
        if shown.access.is_of_ended_wave(process, address) {
            return Ok(());
        }
        // Its expression names a global variable, or one in the scope of the thread's pc.
        for place in process.pc(id.thread).into_iter().chain([address]) {
            shown.announcer.note_watchpoint(place);
        }
        let target = shown.access.backing(process, address);
        if target.is_err()
            && watch.access == Access::Write
            && !process.settings.non_stop
            && let Some(variable) = shown.access.variable(process, address)
        {
            process.watch_variable(watch, variable);
            return Ok(());
        }
        let inserted = target.and_then(|target| Ok(process.insert_watch(watch, target)?));
        // gdb shows no reason with this error.
        inserted.inspect_err(|error| process.warn(format!("cannot set a watchpoint: {error}")))
    }

    pub fn remove_watch(&mut self, pid: Pid, watch: Watch) -> Result<()> {
        self.parts(pid)?.0.remove_watch(watch);
        Ok(())
    }
}
