//! gdb's calls in a wave. gdb sets x86 registers, resumes, and sets them back; the wave never moves.

use super::carrier::Entrance;
use super::{Cause, Client, RSP, Report, Result, View, refused};
use crate::debuggee::{Thread, ThreadId};
use crate::host::HostRegisters;

/// The places of rdi, rsi, rdx, rcx, r8 and r9 among the registers.
const ARGUMENTS: [usize; 6] = [5, 4, 3, 2, 8, 9];
const RAX: usize = 0;
const RDX: usize = 3;

/// The registers that a wave seems to have while gdb makes a call.
pub(super) struct WaveCall {
    id: ThreadId,
    own: HostRegisters,
    seeming: HostRegisters,
    has_returned: bool,
}

impl WaveCall {
    pub fn registers_of(&self, id: ThreadId) -> Option<&HostRegisters> {
        (self.id == id).then_some(&self.seeming)
    }

    fn has_frame(&self) -> bool {
        self.seeming.core.regs[RSP] < self.own.core.regs[RSP]
    }
}

impl View<'_> {
    /// Takes a write of a wave's x86 registers, if it can be part of a call. `present` are those
    /// that it seems to have.
    pub(super) fn set_for_call(
        &mut self,
        id: ThreadId,
        present: HostRegisters,
        wanted: HostRegisters,
    ) -> Result<()> {
        let earlier = self.call.take().filter(|call| call.id == id);
        let mut call = earlier.unwrap_or(WaveCall {
            id,
            own: present.clone(),
            seeming: present,
            has_returned: false,
        });
        let before = std::mem::replace(&mut call.seeming, wanted);
        let (own, now) = (&call.own.core, &call.seeming.core);
        let is_kept = |place: usize| {
            ARGUMENTS.contains(&place) || place == RAX || own.regs[place] == now.regs[place]
        };
        let only_has_arguments = own.rip == now.rip && (0..own.regs.len()).all(is_kept);
        let is_allowed = self.client == Client::Gdb
            && (only_has_arguments || call.has_frame() || call.has_returned);
        if !is_allowed {
            call.seeming = before;
        }
        self.call = Some(call).filter(|call| call.seeming != call.own);
        match self.client {
            _ if is_allowed => Ok(()),
            Client::Gdb => Err(refused("a wave cannot return early or jump")),
            Client::Lldb => Err(refused(
                "a wave cannot return early or jump, and lldb's own calls run x86 code: use `monitor print`",
            )),
        }
    }

    /// At a resume: makes the call that gdb has set up, if any, and gives the stop at its end.
    pub(super) fn make_call(&mut self) -> Option<Report> {
        // gdb may first step another thread past its breakpoint.
        let call = self
            .call
            .take_if(|call| self.stops.plan.order(call.id).is_some());
        let Some(mut call) = call.filter(|it| it.has_frame() && !it.has_returned) else {
            self.shown
                .values()
                .filter(|_| self.call.is_none())
                .for_each(|shown| shown.access.forget_pushed());
            return None;
        };
        let (id, core) = (call.id, &mut call.seeming.core);
        let Thread::Wave(wave) = id.thread else {
            return None;
        };
        let entrance = Entrance {
            rip: core.rip,
            rsp: core.regs[RSP],
            integers: ARGUMENTS.map(|place| core.regs[place]).into(),
            floats: core.xmm[..8].into(),
        };
        let (process, shown) = self.parts(id.pid).ok()?;
        match shown.access.call(process, wave, entrance) {
            Ok(after) => {
                (core.rip, core.regs[RSP], core.regs[RAX], core.regs[RDX]) =
                    (after.rip, after.rsp, after.rax, after.rdx);
                (core.xmm[0], core.xmm[1]) = (after.xmm0, after.xmm1);
                call.has_returned = true;
                self.call = Some(call);
                Some(Report::new(id, Cause::Breakpoint))
            }
            // gdb gives the call up, and finds the wave where it was.
            Err(error) => Some(Report::new(id, Cause::Pause).saying(error.to_string())),
        }
    }
}
