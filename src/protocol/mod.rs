//! The remote protocol, in gdb's and lldb's dialects: bytes in, bytes out, and no I/O of its own.
//!
//! Framing, thread identity, run control and lldb's packets are handled here. Registers, memory,
//! files and `monitor` go to gdbstub (see [`inspect`]).

mod files;
mod frame;
mod inspect;
mod lldb;
mod request;
mod run_control;
mod signals;
mod stop_reply;
mod threads;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;

use bytes::BytesMut;

use crate::debuggee::{Debuggee, ThreadId};
use crate::host::Pid;
use crate::view::{Client, View, ViewError};
use frame::{Deframer, Frame, PACKET_SIZE};
use request::{Malformed, Object, Request, ThreadPattern};

/// Why a packet got an error reply. The session goes on.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("malformed packet: {0}")]
    Engine(String),
    #[error("the packet is longer than {PACKET_SIZE} bytes")]
    Oversized,
    #[error("the packet's checksum is wrong")]
    Corrupt,
    #[error("the program is running")]
    Running,
    #[error("there is no such thread")]
    NoThread,
    #[error("Linux has no signal that is {0} on the wire")]
    NoSignal(u8),
    #[error("no registers were saved as {0}")]
    NoSavedRegisters(u64),
    #[error(transparent)]
    View(#[from] ViewError),
}

impl From<crate::debuggee::Error> for Refusal {
    fn from(error: crate::debuggee::Error) -> Self {
        Self::View(error.into())
    }
}

/// A reply's body, or `None` where the reply comes later or never.
type Answer = Result<Option<Vec<u8>>, Refusal>;

fn reply(body: impl Into<Vec<u8>>) -> Answer {
    Ok(Some(body.into()))
}

/// What the client has said that it understands or wants.
#[derive(Default)]
struct Features {
    no_ack: bool,
    multiprocess: bool,
    software_breakpoint_stops: bool,
    exec_events: bool,
    no_resumed: bool,
    /// gdb's `E.text`.
    error_messages: bool,
    /// lldb's `Enn;hex`.
    error_strings: bool,
    threads_in_stop_reply: bool,
}

/// One client's conversation with the daemon.
pub struct Session<'d> {
    view: View<'d>,
    features: Features,
    deframer: Deframer,
    output: BytesMut,
    /// The last packet sent, for a client that asks for it again.
    last_sent: Vec<u8>,
    /// The thread whose registers and memory the client means.
    selected: Option<ThreadId>,
    /// The threads that `c` and `s` mean.
    resumed: ThreadPattern,
    /// The object being read in pieces, so that they fit together.
    transfer: (Option<Object>, Vec<u8>),
    files: files::Files,
    saved_registers: BTreeMap<u64, Vec<u8>>,
}

impl<'d> Session<'d> {
    pub fn new(debuggee: &'d mut Debuggee) -> Self {
        Self {
            view: View::new(debuggee),
            features: Features::default(),
            deframer: Deframer::default(),
            output: BytesMut::new(),
            last_sent: Vec::new(),
            selected: None,
            resumed: ThreadPattern::ALL,
            transfer: (None, Vec::new()),
            files: files::Files::default(),
            saved_registers: BTreeMap::new(),
        }
    }

    pub fn debuggee(&mut self) -> &mut Debuggee {
        self.view.debuggee()
    }

    /// Takes bytes from the client.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.deframer.feed(bytes);
    }

    /// Does a round of work, and returns bytes for the client. Nothing means there is no more to do
    /// until the client or the debuggee acts.
    pub fn advance(&mut self) -> BytesMut {
        while self.output.is_empty()
            && let Some(frame) = self.deframer.next()
        {
            self.on_frame(frame);
            self.report_stop();
        }
        self.report_stop();
        self.output.split()
    }

    fn on_frame(&mut self, frame: Frame) {
        let answer = match frame {
            Frame::Interrupt => return self.view.debuggee().interrupt(),
            Frame::Nack if self.features.no_ack || self.last_sent.is_empty() => return,
            Frame::Nack => return frame::put_packet(&mut self.output, &self.last_sent),
            Frame::Corrupt if !self.features.no_ack => return self.output.extend(b"-"),
            Frame::Corrupt => Err(Refusal::Corrupt),
            Frame::Oversized => {
                self.acknowledge();
                Err(Refusal::Oversized)
            }
            Frame::Packet(packet) => {
                log::debug!("<- {}", excerpt(&packet));
                self.acknowledge();
                Request::parse(&packet)
                    .map_err(Refusal::from)
                    .and_then(|request| self.answer(request))
            }
        };
        match answer {
            Ok(None) => {}
            Ok(Some(body)) => self.send(body),
            Err(refusal) => self.send_error(&refusal),
        }
    }

    fn acknowledge(&mut self) {
        if !self.features.no_ack {
            self.output.extend(b"+");
        }
    }

    fn send(&mut self, body: Vec<u8>) {
        log::debug!("-> {}", excerpt(&body));
        frame::put_packet(&mut self.output, &body);
        self.last_sent = body;
    }

    fn send_error(&mut self, refusal: &Refusal) {
        let text = refusal.to_string();
        log::debug!("refused: {text}");
        let mut body = b"E01".to_vec();
        if self.features.error_strings {
            body.extend(format!(";{}", hex::encode(text)).bytes());
        } else if self.features.error_messages {
            body = b"E.".to_vec();
            body.extend(
                text.bytes()
                    .map(|byte| if b"#$*}".contains(&byte) { b'?' } else { byte }),
            );
        }
        self.send(body);
    }

    fn answer(&mut self, request: Request) -> Answer {
        if self.view.is_running()
            && !matches!(
                request,
                Request::Kill | Request::KillProcess | Request::Detach
            )
        {
            return Err(Refusal::Running);
        }
        match request {
            Request::Supported(offered) => self.supported(&offered),
            Request::StartNoAck => {
                self.features.no_ack = true;
                reply("OK")
            }
            Request::Symbol => reply("OK"),
            Request::PassSignals(numbers) => self.pass_signals(&numbers),
            Request::ThreadEvents(wanted) => {
                self.configure(|settings| settings.stop_at_thread_events = wanted)
            }
            Request::Attached => {
                let pid = self.pid()?;
                reply(if self.debuggee().process(pid)?.was_attached() {
                    "1"
                } else {
                    "0"
                })
            }
            Request::StopReason => self.stop_reason(),
            Request::CurrentThread => self.current_thread(),
            Request::SelectThread(pattern) => self.select_thread(pattern),
            Request::SelectResumed(pattern) => {
                self.resumed = pattern;
                reply("OK")
            }
            Request::ThreadAlive(pattern) => {
                // gdb asks this of a thread that its user selects.
                let id = self.resolve(pattern)?;
                self.view.note_selection(id);
                reply("OK")
            }
            Request::FirstThreads => self.thread_list(),
            Request::MoreThreads => reply("l"),
            Request::ThreadExtraInfo(pattern) => self.thread_extra_info(pattern),
            Request::Transfer {
                object,
                offset,
                length,
            } => self.transfer(object, offset, length),
            Request::ReadBinary { address, length } => self.read_binary(address, length),
            Request::ResumeVerbs => reply("vCont;c;C;s;S;r"),
            Request::Resume(actions) => self.resume(actions),
            Request::ResumeSelected { verb, signal } => self.resume_selected(verb, signal),
            Request::Insert(point) => self.insert(&point),
            Request::Remove(point) => self.remove(&point),
            Request::Detach => self.detach(),
            Request::Kill => self.kill(),
            Request::KillProcess => self.kill().and_then(|_| reply("OK")),
            Request::Lldb(request) => self.answer_lldb(request),
            Request::Inspect { packet, thread } => self.inspect(packet, thread),
            Request::Unknown => reply(""),
        }
    }

    fn supported(&mut self, offered: &[&str]) -> Answer {
        let has = |feature| offered.contains(&feature);
        self.features.multiprocess = has("multiprocess+");
        self.features.software_breakpoint_stops = has("swbreak+");
        self.features.exec_events = has("exec-events+");
        self.features.no_resumed = has("no-resumed+");
        self.features.error_messages = has("error-message+");
        reply(format!(
            "PacketSize={PACKET_SIZE:x};QStartNoAckMode+;multiprocess+;swbreak+;hwbreak+;exec-events+;\
             no-resumed+;vContSupported+;QPassSignals+;QThreadEvents+;ConditionalBreakpoints+;binary-upload+;\
             qXfer:features:read+;qXfer:threads:read+;qXfer:auxv:read+;qXfer:exec-file:read+;\
             qXfer:libraries-svr4:read+;qXfer:siginfo:read+"
        ))
    }

    fn transfer(&mut self, object: Object, offset: u64, length: u64) -> Answer {
        if offset == 0 || self.transfer.0 != Some(object) {
            let id = self.thread()?;
            let bytes = match object {
                Object::Threads => self.threads_xml().into_bytes(),
                Object::Siginfo => self.view.siginfo(id)?,
                Object::Auxv => self.view.auxv(id.pid)?,
                Object::Executable => self.view.executable(id.pid)?.into_os_string().into_vec(),
                Object::Libraries => self.view.libraries(id.pid)?.into_bytes(),
            };
            self.transfer = (Some(object), bytes);
        }
        let rest = usize::try_from(offset)
            .ok()
            .and_then(|offset| self.transfer.1.get(offset..))
            .unwrap_or_default();
        let piece = &rest[..rest.len().min(length.min(PACKET_SIZE as u64 / 2) as usize)];
        let mut body = vec![if piece.len() == rest.len() {
            b'l'
        } else {
            b'm'
        }];
        frame::put_escaped(&mut body, piece);
        reply(body)
    }

    fn read_binary(&mut self, address: u64, length: u64) -> Answer {
        let mut bytes = vec![0; length.min(PACKET_SIZE as u64) as usize];
        let id = self.thread()?;
        let length = self.view.read_memory(id, address, &mut bytes)?;
        let mut body = vec![b'b'];
        frame::put_escaped(&mut body, &bytes[..length]);
        reply(body)
    }

    fn pid(&mut self) -> Result<Pid, Refusal> {
        self.thread().map(|id| id.pid)
    }

    fn client(&self) -> Client {
        self.view.client()
    }
}

/// The start of a packet, printable, for the trace.
fn excerpt(body: &[u8]) -> String {
    const MOST: usize = 400;
    let more = if body.len() > MOST {
        format!("… ({} bytes)", body.len())
    } else {
        String::new()
    };
    format!("{}{more}", body[..body.len().min(MOST)].escape_ascii())
}
