//! lldb's own packets and stop fields (lldb's "GDB Remote Protocol Extensions").

use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::channel::ErrorForm;
use super::request::LldbRequest;
use super::stop_reply::fork_field;
use super::{Answer, Refusal, Session, frame, reply};
use crate::debuggee::ThreadId;
use crate::host::Pid;
use crate::view::{Cause, Client, RIP, Report, thread_number};

pub(super) const TRIPLE: &str = "x86_64-pc-linux-gnu";
/// The most register sets that a client may have saved at once.
const MOST_SAVED: usize = 1024;

fn machine() -> String {
    format!(
        "triple:{};ostype:linux;endian:little;ptrsize:8;",
        hex::encode(TRIPLE)
    )
}

pub(super) fn json_body(value: &Value) -> Vec<u8> {
    let mut body = Vec::new();
    frame::put_escaped(&mut body, value.to_string().as_bytes());
    body
}

pub(super) fn host_info() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    let name = hex::encode(name.as_encoded_bytes());
    format!(
        "{}hostname:{name};watchpoint_exceptions_received:after;",
        machine()
    )
}

impl Session<'_> {
    pub(super) fn answer_lldb(&mut self, request: LldbRequest) -> Answer {
        match request {
            LldbRequest::ThreadSuffix => {
                self.view.set_client(Client::Lldb);
                reply("OK")
            }
            LldbRequest::ThreadsInStopReply => {
                self.features.threads_in_stop_reply = true;
                reply("OK")
            }
            LldbRequest::ErrorStrings => {
                self.channel.error_form = ErrorForm::Hexadecimal;
                reply("OK")
            }
            LldbRequest::HostInfo => reply(host_info()),
            LldbRequest::ProcessInfo => reply(format!("pid:{:x};{}", self.pid()?.0, machine())),
            LldbRequest::ThreadStopInfo(pattern) => {
                let id = self.resolve(pattern)?;
                let stop = self.view.current_stop().ok_or(Refusal::NoThread)?;
                let quiet = || Report::new(id, Cause::Pause);
                reply(self.stop_reply(&stop.of(id).unwrap_or_else(quiet)))
            }
            LldbRequest::ThreadsInfo => {
                let stop = self.view.current_stop().ok_or(Refusal::NoThread)?;
                let pid = self.pid()?;
                let threads = self
                    .threads_in(pid)
                    .into_iter()
                    .map(|id| self.thread_info(id, &stop));
                reply(json_body(&Value::from_iter(threads)))
            }
            LldbRequest::MemoryRegion(address) => {
                let pid = self.pid()?;
                let region = self.view.region(pid, address)?;
                let mut body = format!(
                    "start:{:x};size:{:x};",
                    region.range.start,
                    region.range.end - region.range.start
                );
                if let Some(permissions) = region.permissions {
                    let _ = write!(
                        body,
                        "permissions:{permissions};name:{};",
                        hex::encode(region.name)
                    );
                }
                reply(body)
            }
            LldbRequest::Allocate { size, permissions } => {
                let pid = self.pid()?;
                reply(format!(
                    "{:x}",
                    self.view.allocate(pid, size, &permissions)?
                ))
            }
            LldbRequest::Deallocate(address) => {
                let pid = self.pid()?;
                self.view.deallocate(pid, address)?;
                reply("OK")
            }
            LldbRequest::SaveRegisters(thread) => {
                let id = self.named_or_selected(thread)?;
                let number = self
                    .saved_registers
                    .last_key_value()
                    .map_or(1, |(last, _)| last + 1);
                self.saved_registers
                    .insert(number, self.view.read_registers(id)?);
                if self.saved_registers.len() > MOST_SAVED {
                    self.saved_registers.pop_first();
                }
                reply(number.to_string())
            }
            LldbRequest::RestoreRegisters(number, thread) => {
                let id = self.named_or_selected(thread)?;
                let saved = self
                    .saved_registers
                    .remove(&number)
                    .ok_or(Refusal::NoSavedRegisters(number))?;
                self.view.write_registers(id, &saved)?;
                reply("OK")
            }
        }
    }

    pub(super) fn lldb_stop_fields(&mut self, report: &Report) -> String {
        let mut fields = format!("hexname:{};", hex::encode(self.view.thread_name(report.id)));
        if let Some((reason, description)) = reason(report) {
            let _ = write!(fields, "reason:{reason};");
            if let Some(description) = description {
                let _ = write!(fields, "description:{};", hex::encode(description));
            }
        }
        if let Cause::Forked(fork) = report.cause {
            fields += &fork_field(fork);
        }
        let Some(stop) = self
            .view
            .current_stop()
            .filter(|_| self.features.threads_in_stop_reply)
        else {
            return fields;
        };
        // Without these three, lldb asks about each thread in turn.
        let threads = self.threads_in(report.id.pid);
        let numbers: Vec<_> = threads
            .iter()
            .map(|id| format!("{:x}", thread_number(id.thread)))
            .collect();
        let pcs: Vec<_> = threads
            .iter()
            .map(|id| format!("{:x}", self.view.pc(*id).unwrap_or(0)))
            .collect();
        let is_told = |id: &&ThreadId| stop.of(**id).is_some() || self.view.is_at_stray(**id);
        let told = threads.iter().filter(is_told);
        let reasons = Value::from_iter(told.map(|id| self.stop_info(*id, stop.of(*id).as_ref())));
        let (numbers, pcs, reasons) = (
            numbers.join(","),
            pcs.join(","),
            hex::encode(reasons.to_string()),
        );
        fields + &format!("threads:{numbers};thread-pcs:{pcs};jstopinfo:{reasons};")
    }

    /// lldb debugs one process, and knows of a child only until it lets one of the two go.
    fn threads_in(&mut self, pid: Pid) -> Vec<ThreadId> {
        let mut threads = self.view.threads();
        threads.retain(|id| id.pid == pid);
        threads
    }

    fn stop_info(&self, id: ThreadId, report: Option<&Report>) -> Map<String, Value> {
        let mut info = Map::new();
        info.insert("tid".into(), json!(thread_number(id.thread)));
        info.insert("name".into(), json!(self.view.thread_name(id)));
        if let Some(report) = report
            && let Some((reason, description)) = reason(report)
        {
            info.insert("reason".into(), json!(reason));
            info.insert("signal".into(), json!(self.stop_signal(&report.cause)));
            info.extend(description.map(|text| ("description".into(), json!(text))));
        } else if self.view.is_at_stray(id) {
            // lldb 19 takes a thread that stands at a breakpoint with no reason to have hit it.
            info.extend([
                ("reason".into(), json!("halted")),
                ("signal".into(), json!(0)),
            ]);
        }
        info
    }

    fn thread_info(&mut self, id: ThreadId, stop: &Report) -> Map<String, Value> {
        let mut info = self.stop_info(id, stop.of(id).as_ref());
        let pc = self
            .view
            .pc(id)
            .map(|pc| json!({ RIP.to_string(): hex::encode(pc.to_le_bytes()) }));
        info.extend(pc.map(|pc| ("registers".into(), pc)));
        info
    }
}

/// lldb's word for a stop, and its description.
fn reason(report: &Report) -> Option<(&'static str, Option<String>)> {
    let text = report.text.clone();
    Some(match &report.cause {
        Cause::Start => ("signal", None),
        Cause::Step => ("trace", None),
        Cause::Breakpoint => ("breakpoint", None),
        Cause::Watch(watch) => ("watchpoint", Some(watch.address.to_string())),
        // lldb hands a signal back when it continues, but not an exception.
        Cause::Signal(signal) => (
            "signal",
            text.map(|text| format!("signal {signal}: {text}")),
        ),
        Cause::Pause => ("exception", Some(text?)),
        Cause::NoneResumed => (
            "exception",
            Some("every thread that was resumed has ended".into()),
        ),
        // At a history boundary, lldb would select another thread.
        Cause::EdgeOfHistory(_) => ("exception", Some("the wave has no more history".into())),
        Cause::Exec(_) => ("exec", None),
        Cause::Forked(fork) => {
            let child = fork.child;
            (
                if fork.is_vfork { "vfork" } else { "fork" },
                Some(format!("{child} {child}")),
            )
        }
        Cause::VforkDone => ("vforkdone", None),
        Cause::ThreadCreated | Cause::ThreadExited(_) | Cause::SystemCall(_) | Cause::Exited(_) => {
            return None;
        }
    })
}
