//! Stop replies, and the text that goes before them.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use super::{Answer, Disabled, Refusal, Session, reply, signals};
use crate::debuggee::ThreadId;
use crate::host::{Access, Exit, Fork, Pid, Signal, SystemCall};
use crate::replay::Direction;
use crate::view::{Cause, Client, FRAME_REGISTERS, Report};

pub(super) fn fork_field(Fork { child, is_vfork }: Fork) -> String {
    let kind = if is_vfork { "vfork" } else { "fork" };
    format!("{kind}:p{0:x}.{0:x};", child.0)
}

impl Session<'_> {
    /// Moves a running debuggee along, and sends its notices and then its stop.
    pub(super) fn report_stop(&mut self) {
        if self.non_stop.is_some() {
            return self.notify_stops();
        }
        if !self.view.is_running() {
            return;
        }
        if std::mem::take(&mut self.features.lacks_xml) {
            self.print(super::NO_XML);
        }
        let polled = self.view.poll();
        for notice in self.debuggee().take_notices() {
            self.print(&notice);
        }
        match polled {
            Ok(None) => {}
            Ok(Some(report)) => {
                self.selected = None;
                let body = self.stop_with_text(&report);
                self.channel.send(body.into());
            }
            Err(error) => self.channel.answer(Err(Refusal::View(error))),
        }
    }

    /// Both clients print an `O` packet while they wait for a stop.
    fn print(&mut self, text: &str) {
        self.channel
            .send(format!("O{}", hex::encode(format!("wavestub: {text}\n"))).into());
    }

    fn stop_with_text(&mut self, report: &Report) -> String {
        let is_described = self.client() == Client::Lldb
            && matches!(report.cause, Cause::Signal(_) | Cause::Pause);
        if let Some(text) = report.text.as_ref().filter(|_| !is_described) {
            self.print(text);
        }
        self.stop_reply(report)
    }

    pub(super) fn stop_reason(&mut self) -> Answer {
        if self.non_stop.is_some() {
            return self.all_stops();
        }
        match self.view.current_stop() {
            Some(report) => reply(self.stop_reply(&report)),
            // lldb would take this for the end of a process.
            None if self.client() == Client::Lldb => Err(Refusal::NoThread),
            None => reply("W00"),
        }
    }

    /// The signal in a stop reply, in the client's numbering.
    pub(super) fn stop_signal(&self, cause: &Cause) -> u8 {
        let signal = match cause {
            Cause::Pause
            | Cause::EdgeOfHistory(_)
            | Cause::NoneResumed
            | Cause::ThreadExited(_)
            | Cause::Exited(_) => {
                return 0;
            }
            Cause::Signal(signal) => *signal,
            Cause::Start
            | Cause::Step
            | Cause::Breakpoint
            | Cause::Watch(_)
            | Cause::ThreadCreated
            | Cause::Forked(_)
            | Cause::VforkDone
            | Cause::SystemCall(_)
            | Cause::Exec(_) => Signal::TRAP,
        };
        signals::to_wire(signal, self.client())
    }

    pub(super) fn stop_reply(&mut self, report: &Report) -> String {
        let id = report.id;
        let field = match &report.cause {
            Cause::Exited(exit) => return self.exit_reply(id.pid, *exit),
            Cause::ThreadExited(Exit::Code(code)) => {
                return format!("w{code:02x};{}", self.wire_id(id));
            }
            Cause::ThreadExited(Exit::Killed(_)) => return format!("w00;{}", self.wire_id(id)),
            Cause::NoneResumed if self.features.no_resumed => return "N".into(),
            _ if self.client() == Client::Lldb => self.lldb_stop_fields(report),
            Cause::EdgeOfHistory(Direction::Backward) => "replaylog:begin;".into(),
            Cause::EdgeOfHistory(Direction::Forward) => "replaylog:end;".into(),
            Cause::Breakpoint if self.features.software_breakpoint_stops => "swbreak:;".into(),
            Cause::Watch(watch) => match watch.access {
                Access::Write => format!("watch:{:x};", watch.address),
                Access::Read => format!("rwatch:{:x};", watch.address),
                Access::Any => format!("awatch:{:x};", watch.address),
            },
            Cause::ThreadCreated => "create:;".into(),
            Cause::Forked(fork) => fork_field(*fork),
            Cause::VforkDone => "vforkdone:;".into(),
            Cause::SystemCall(SystemCall { number, is_entry }) => {
                format!(
                    "syscall_{}:{number:x};",
                    if *is_entry { "entry" } else { "return" }
                )
            }
            Cause::Exec(path) if self.features.exec_events => {
                format!("exec:{};", hex::encode(path.as_os_str().as_bytes()))
            }
            Cause::Start
            | Cause::Pause
            | Cause::Step
            | Cause::Breakpoint
            | Cause::Signal(_)
            | Cause::NoneResumed
            | Cause::Exec(_) => String::new(),
        };
        let signal = self.stop_signal(&report.cause);
        if self.lacks(Disabled::StopFields) {
            return format!("S{signal:02x}");
        }
        let mut body = match self.lacks(Disabled::StoppedThread) {
            true => format!("T{signal:02x}{field}"),
            false => format!("T{signal:02x}thread:{};{field}", self.wire_id(id)),
        };
        // After an attach, gdb reads this before it knows the registers' sizes.
        if self.non_stop.is_some() && report.cause == Cause::Pause {
            return body;
        }
        for (number, value) in self.expedited(id) {
            let _ = write!(body, "{number:02x}:{value};");
        }
        body
    }

    /// The registers that save the client a round trip, in hexadecimal.
    pub(super) fn expedited(&mut self, id: ThreadId) -> Vec<(usize, String)> {
        let Ok(values) = self.view.frame_registers(id) else {
            return Vec::new();
        };
        FRAME_REGISTERS
            .map(|number| (number, hex::encode(values[number].to_le_bytes())))
            .into()
    }

    pub(super) fn exit_reply(&self, pid: Pid, exit: Exit) -> String {
        let process = if self.features.multiprocess {
            format!(";process:{:x}", pid.0)
        } else {
            String::new()
        };
        match exit {
            Exit::Code(code) => format!("W{code:02x}{process}"),
            Exit::Killed(signal) => {
                format!("X{:02x}{process}", signals::to_wire(signal, self.client()))
            }
        }
    }
}
