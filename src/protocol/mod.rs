//! The remote protocol, in gdb's and lldb's dialects: bytes in, bytes out, and no I/O of its own.
//!
//! Framing, thread identity, run control and lldb's packets are handled here. Registers, memory
//! and `monitor` go to gdbstub (see [`inspect`]).

mod channel;
mod files;
mod frame;
mod inspect;
mod lldb;
mod non_stop;
mod platform;
mod processes;
mod read_ahead;
mod request;
mod run_control;
mod signals;
mod stop_reply;
mod threads;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;

pub use channel::Channel;
pub use platform::{Address, Guest};
pub use processes::{Defaults, Disabled};

use crate::debuggee::{Debuggee, Settings, ThreadId};
use crate::host::{Pid, Signal};
use crate::view::{Client, View, ViewError};
use channel::{ErrorForm, Incoming};
use frame::PACKET_SIZE;
use non_stop::NonStop;
use request::{Malformed, Object, Request, ThreadPattern};

const NO_XML: &str = "this gdb was built without XML support, so it cannot see GPU code or wave \
    registers, and its breakpoints in kernels never hit: use one whose `show configuration` has \
    --with-expat, as distributions' builds do, or lldb";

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
    #[error("threads can be stopped one by one only in non-stop mode")]
    AllStop,
    #[error("another debugger is connected")]
    Occupied,
    #[error("{0}")]
    Platform(&'static str),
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
    multiprocess: bool,
    software_breakpoint_stops: bool,
    exec_events: bool,
    no_resumed: bool,
    threads_in_stop_reply: bool,
    extended: bool,
    /// It is a gdb that cannot read XML, and its user has yet to be told.
    lacks_xml: bool,
}

/// One debugger's conversation with the daemon.
pub struct Session<'d> {
    pub channel: Channel,
    view: View<'d>,
    defaults: &'d mut Defaults,
    features: Features,
    non_stop: Option<NonStop>,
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
    pub fn new(channel: Channel, debuggee: &'d mut Debuggee, defaults: &'d mut Defaults) -> Self {
        defaults.settings = Settings::default();
        Self {
            channel,
            view: View::new(debuggee),
            defaults,
            features: Features::default(),
            non_stop: None,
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

    /// Whether the client wants the daemon to stay when no process is left.
    pub fn is_extended(&self) -> bool {
        self.features.extended
    }

    /// Whether the client has left the debuggee running.
    pub fn is_running(&mut self) -> bool {
        let threads = self.view.threads();
        match self.non_stop {
            Some(_) => threads.iter().any(|id| !self.view.is_parked(*id)),
            None => self.view.is_running(),
        }
    }

    pub fn wants_exit(&self) -> bool {
        self.view.wants_exit()
    }

    /// Does a round of work. If that leaves no output in the channel, there is no more to do until
    /// the client or the debuggee acts.
    pub fn advance(&mut self) {
        while let Some(incoming) = self.channel.next() {
            match incoming {
                // gdb may have been between two resumes of one command, and expects a stop.
                Incoming::Interrupt if self.client() == Client::Lldb && !self.view.is_running() => {
                }
                Incoming::Interrupt => self.debuggee().interrupt(),
                Incoming::Packet(packet) => {
                    let request = Request::parse(&packet).map_err(Refusal::from);
                    let answer = request.and_then(|request| self.answer(request));
                    self.channel.answer(answer);
                }
            }
            self.report_stop();
        }
        if self.non_stop.is_some() && self.channel.output.is_empty() {
            self.keep_running();
        }
        self.report_stop();
    }

    fn answer(&mut self, request: Request) -> Answer {
        match request {
            Request::Interrupt => {
                self.keep_running();
                self.debuggee().interrupt();
                return reply("OK");
            }
            _ if !self.view.is_running() => {}
            _ if self.non_stop.is_some() => {
                if !self.is_passive(&request) {
                    self.debuggee().halt();
                }
            }
            Request::Kill(_) | Request::Detach(_) => {}
            _ => return Err(Refusal::Running),
        }
        match request {
            Request::ResumeVerbs if self.lacks(Disabled::Resume) => reply(""),
            Request::CurrentThread if self.lacks(Disabled::CurrentThread) => reply(""),
            Request::FirstThreads if self.lacks(Disabled::ThreadList) => reply(""),
            Request::Supported(offered) => self.supported(&offered),
            Request::StartNoAck => {
                self.channel.no_ack = true;
                reply("OK")
            }
            Request::Interrupt => reply("OK"),
            Request::Extended => {
                self.features.extended = true;
                reply("OK")
            }
            Request::PassSignals(numbers) => {
                let passed = self.signal_set(&numbers);
                self.configure(|settings| settings.passed_signals.clone_from(&passed))
            }
            Request::ProgramSignals(numbers) => {
                let passed = self.signal_set(&numbers);
                let others = || {
                    (1..=Signal::LAST.0)
                        .map(Signal)
                        .filter(|it| !passed.contains(it))
                };
                self.configure(|settings| settings.withheld_signals = others().collect())
            }
            Request::CatchSystemCalls(numbers) => self.catch_system_calls(numbers),
            Request::ThreadEvents(wanted) => {
                self.configure(|settings| settings.stop_at_thread_events = wanted)
            }
            Request::NonStop(on) => self.set_non_stop(on),
            Request::NextStop => self.next_stop(),
            Request::Setup(setup) => self.set_up(setup),
            Request::Run(words) => self.run(words),
            Request::Restart => self.restart(),
            Request::Attach(pid) => self.attach(pid),
            Request::Attached(pid) => {
                let pid = self.process_named(pid)?;
                reply(u8::from(self.debuggee().process(pid)?.was_attached()).to_string())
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
            Request::ThreadStorage {
                thread,
                offset,
                link_map,
            } => {
                let id = self.resolve(thread)?;
                let block = self.view.thread_storage(id, link_map)?;
                reply(format!("{:x}", block.wrapping_add(offset)))
            }
            Request::Transfer {
                object,
                offset,
                length,
            } => self.transfer(object, offset, length),
            Request::WriteSiginfo(offset, bytes) => {
                let id = self.thread()?;
                self.view.set_siginfo(id, offset, &bytes)?;
                reply(format!("{:x}", bytes.len()))
            }
            Request::File(packet) => {
                let pid = self.pid().ok();
                reply(
                    self.files
                        .answer(packet, |path| self.view.served_file(pid?, path)),
                )
            }
            Request::ReadMemory {
                address,
                length,
                thread,
                as_hex,
            } => {
                let id = self.named_or_selected(thread)?;
                self.read_memory(id, address, length, as_hex)
            }
            Request::ResumeVerbs => reply("vCont;c;C;s;S;t;r"),
            Request::Resume(actions) => self.resume(actions),
            Request::ResumeSelected { verb, signal } => self.resume_selected(verb, signal),
            Request::Reverse { steps } => self.reverse(steps),
            Request::Insert(point) => self.insert(&point),
            Request::Remove(point) => self.remove(&point),
            Request::Detach(pid) => self.detach(pid),
            Request::Kill(pid) => self.kill(pid),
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
        // Only gdb offers `qRelocInsn`, and it names `xmlRegisters` if it can read XML.
        self.features.lacks_xml =
            has("qRelocInsn+") && !offered.iter().any(|it| it.starts_with("xmlRegisters="));
        if self.features.lacks_xml {
            log::warn!("{NO_XML}");
        }
        if has("error-message+") {
            self.channel.error_form = ErrorForm::Text;
        }
        self.configure(|settings| {
            settings.catches.forks = has("multiprocess+") && has("fork-events+");
            settings.catches.vforks = has("multiprocess+") && has("vfork-events+");
        })?;
        reply(format!(
            "PacketSize={PACKET_SIZE:x};QStartNoAckMode+;multiprocess+;swbreak+;hwbreak+;exec-events+;\
             fork-events+;vfork-events+;no-resumed+;vContSupported+;QNonStop+;QPassSignals+;\
             QProgramSignals+;QCatchSyscalls+;QThreadEvents+;ConditionalBreakpoints+;binary-upload+;\
             BreakpointCommands+;ReverseStep+;ReverseContinue+;\
             QDisableRandomization+;QStartupWithShell+;QSetWorkingDir+;QEnvironmentHexEncoded+;\
             QEnvironmentUnset+;QEnvironmentReset+;qXfer:features:read+;qXfer:threads:read+;\
             qXfer:auxv:read+;qXfer:exec-file:read+;qXfer:libraries-svr4:read+;qXfer:siginfo:read+;\
             qXfer:siginfo:write+;qXfer:osdata:read+"
        ))
    }

    fn object(&mut self, object: Object) -> Result<Vec<u8>, Refusal> {
        let id = self.thread();
        Ok(match object {
            Object::Threads => {
                self.view.note_shown();
                self.threads_xml().into_bytes()
            }
            Object::Processes => crate::view::process_table().into_bytes(),
            Object::Siginfo => self.view.siginfo(id?)?,
            Object::Auxv => self.view.auxv(id?.pid)?,
            Object::Executable(pid) => {
                let pid = self.process_named(pid)?;
                self.view.executable(pid)?.into_os_string().into_vec()
            }
            Object::Libraries => self.view.libraries(id?.pid)?.into_bytes(),
        })
    }

    fn transfer(&mut self, object: Object, offset: u64, length: u64) -> Answer {
        if offset == 0 || self.transfer.0 != Some(object) {
            self.transfer = (Some(object), self.object(object)?);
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

    /// A long read is cut to what one reply can hold.
    fn read_memory(&mut self, id: ThreadId, address: u64, length: u64, as_hex: bool) -> Answer {
        let most = if as_hex { PACKET_SIZE / 2 } else { PACKET_SIZE };
        let mut bytes = vec![0; length.min(most as u64) as usize];
        let length = self.view.read_memory(id, address, &mut bytes)?;
        if as_hex {
            return reply(frame::hexadecimal(&bytes[..length]));
        }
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
