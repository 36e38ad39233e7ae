//! Packets as typed requests. Nothing here knows what a request means.

use std::collections::BTreeSet;
use std::ops::Range;

/// The most conditions that one breakpoint may have.
const MOST_CONDITIONS: usize = 256;

/// A packet that names a request but does not fit its syntax.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed packet: expected {expected}, found {found:?}")]
pub struct Malformed {
    expected: &'static str,
    found: String,
}

type Parsed<T> = Result<T, Malformed>;

fn malformed(expected: &'static str, found: &str) -> Malformed {
    let found = found.chars().take(32).collect();
    Malformed { expected, found }
}

/// One half of a thread id on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    All,
    /// Whichever the daemon likes.
    Any,
    One(u64),
}

/// A thread id on the wire, which may stand for many threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadPattern {
    pub process: Part,
    pub thread: Part,
}

impl ThreadPattern {
    pub const ALL: Self = Self {
        process: Part::All,
        thread: Part::All,
    };
    pub const ANY: Self = Self {
        process: Part::Any,
        thread: Part::Any,
    };
}

/// One action of a `vCont` packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResumeAction {
    pub verb: Verb,
    /// In the client's numbering.
    pub signal: Option<u8>,
    pub threads: ThreadPattern,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verb {
    Continue,
    Step,
    StepRange(Range<u64>),
    Stop,
}

/// The kinds of `Z` packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointKind {
    Breakpoint,
    WriteWatch,
    ReadWatch,
    AccessWatch,
}

/// A breakpoint or watchpoint.
#[derive(Debug, PartialEq, Eq)]
pub struct Point {
    pub kind: PointKind,
    pub address: u64,
    pub length: u64,
    /// gdb's agent bytecode.
    pub conditions: Vec<Vec<u8>>,
    /// Likewise: what to run at a hit, in place of a stop.
    pub commands: Vec<Vec<u8>>,
}

/// The `qXfer` objects that are made afresh, from the debuggee, for each reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object {
    Threads,
    Siginfo,
    /// The node's processes, for `info os processes`.
    Processes,
    Auxv,
    /// Of this process, or of the selected one.
    Executable(Option<u64>),
    Libraries,
}

/// A choice for the programs that the client will run.
#[derive(Debug, PartialEq, Eq)]
pub enum Setup {
    Randomise(bool),
    Shell(bool),
    /// Empty for the daemon's own.
    Directory(Vec<u8>),
    /// `NAME=VALUE` to set one, or `NAME` to remove it.
    Variable(Vec<u8>),
    ResetEnvironment,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Supported(Vec<&'a str>),
    StartNoAck,
    PassSignals(Vec<u8>),
    /// The signals that reach the program at a detach.
    ProgramSignals(Vec<u8>),
    CatchSystemCalls(Option<BTreeSet<u64>>),
    ThreadEvents(bool),
    NonStop(bool),
    /// The client has taken a stop in non-stop mode.
    NextStop,
    Interrupt,
    /// The client wants the daemon to outlive its processes.
    Extended,
    Setup(Setup),
    Run(Vec<Vec<u8>>),
    /// Runs the last command again, with no reply.
    Restart,
    Attach(u64),
    ThreadStorage {
        thread: ThreadPattern,
        offset: u64,
        link_map: u64,
    },
    WriteSiginfo(u64, Vec<u8>),
    /// What follows `vFile:`.
    File(&'a [u8]),
    Attached(Option<u64>),
    StopReason,
    CurrentThread,
    SelectThread(ThreadPattern),
    SelectResumed(ThreadPattern),
    ThreadAlive(ThreadPattern),
    FirstThreads,
    MoreThreads,
    ThreadExtraInfo(ThreadPattern),
    Transfer {
        object: Object,
        offset: u64,
        length: u64,
    },
    ReadMemory {
        address: u64,
        length: u64,
        thread: Option<ThreadPattern>,
        as_hex: bool,
    },
    ResumeVerbs,
    Resume(Vec<ResumeAction>),
    /// `c`, `C`, `s` or `S`, for the threads that `Hc` chose.
    /// `bs`, if it steps, or `bc`.
    Reverse {
        steps: bool,
    },
    ResumeSelected {
        verb: Verb,
        signal: Option<u8>,
    },
    Insert(Point),
    Remove(Point),
    Detach(Option<u64>),
    Kill(Option<u64>),
    Lldb(LldbRequest),
    /// A packet for gdbstub, and the thread that lldb's suffix named.
    Inspect {
        packet: &'a [u8],
        thread: Option<ThreadPattern>,
    },
    Unknown,
}

/// lldb's additions to the protocol.
#[derive(Debug, PartialEq, Eq)]
pub enum LldbRequest {
    ThreadSuffix,
    ThreadsInStopReply,
    ErrorStrings,
    HostInfo,
    ProcessInfo,
    ThreadStopInfo(ThreadPattern),
    ThreadsInfo,
    MemoryRegion(u64),
    Allocate { size: u64, permissions: String },
    Deallocate(u64),
    SaveRegisters(Option<ThreadPattern>),
    RestoreRegisters(u64, Option<ThreadPattern>),
}

impl<'a> Request<'a> {
    pub fn parse(packet: &'a [u8]) -> Parsed<Self> {
        // These three carry binary data; every other packet is ASCII.
        if let Some(rest) = packet.strip_prefix(b"vFile:") {
            return Ok(Self::File(rest));
        }
        if let Some(rest) = packet.strip_prefix(b"qXfer:siginfo:write::") {
            let mut parts = rest.splitn(2, |byte| *byte == b':');
            let offset = number(&String::from_utf8_lossy(parts.next().unwrap_or_default()))?;
            let bytes = super::frame::unescape(parts.next().unwrap_or_default());
            return Ok(Self::WriteSiginfo(offset, bytes));
        }
        if packet.starts_with(b"X") {
            return Ok(Self::Inspect {
                packet,
                thread: None,
            });
        }
        if !packet.first().is_some_and(u8::is_ascii) {
            return Ok(Self::Unknown);
        }
        let text = str::from_utf8(packet).ok().filter(|text| text.is_ascii());
        let text = text.ok_or_else(|| malformed("ASCII", &String::from_utf8_lossy(packet)))?;
        let (letter, rest) = text.split_at(1);
        Ok(match letter {
            "q" | "Q" | "v" | "j" => return Self::named(text),
            "?" => Self::StopReason,
            "H" => match rest.split_at_checked(1) {
                Some(("g", threads)) => Self::SelectThread(pattern(threads)?),
                Some(("c", threads)) => Self::SelectResumed(pattern(threads)?),
                _ => return Err(malformed("Hg or Hc", text)),
            },
            "T" => Self::ThreadAlive(pattern(rest)?),
            "c" | "C" | "s" | "S" => {
                let (verb, signal) = verb(text)?;
                Self::ResumeSelected { verb, signal }
            }
            "b" if matches!(rest, "s" | "c") => Self::Reverse { steps: rest == "s" },
            "Z" => point(rest)?.map_or(Self::Unknown, Self::Insert),
            "z" => point(rest)?.map_or(Self::Unknown, Self::Remove),
            "!" => Self::Extended,
            "R" => Self::Restart,
            "D" => Self::Detach(optional(rest.split_once(';').unwrap_or_default().1)?),
            "k" => Self::Kill(None),
            "x" => {
                let (address, length) = pair(rest)?;
                Self::ReadMemory {
                    address,
                    length,
                    thread: None,
                    as_hex: false,
                }
            }
            "_" => match rest.split_at_checked(1) {
                Some(("M", arguments)) => {
                    let (size, permissions) = split(arguments, ',')?;
                    let (size, permissions) = (number(size)?, permissions.to_owned());
                    Self::Lldb(LldbRequest::Allocate { size, permissions })
                }
                Some(("m", address)) => Self::Lldb(LldbRequest::Deallocate(number(address)?)),
                _ => Self::Unknown,
            },
            "m" => {
                let (arguments, thread) = thread_suffix(rest)?;
                let (address, length) = pair(arguments)?;
                Self::ReadMemory {
                    address,
                    length,
                    thread,
                    as_hex: true,
                }
            }
            "g" | "G" | "p" | "P" | "M" => {
                let (packet, thread) = thread_suffix(text)?;
                Self::Inspect {
                    packet: packet.as_bytes(),
                    thread,
                }
            }
            _ => Self::Unknown,
        })
    }

    fn named(text: &'a str) -> Parsed<Self> {
        use LldbRequest as Lldb;
        if let Some(thread) = text.strip_prefix("qThreadStopInfo") {
            return Ok(Self::Lldb(Lldb::ThreadStopInfo(pattern(thread)?)));
        }
        let inspect = Self::Inspect {
            packet: text.as_bytes(),
            thread: None,
        };
        let (name, rest) = text.split_once([':', ';', ',']).unwrap_or((text, ""));
        let list = || rest.split(';').filter(|item| !item.is_empty());
        Ok(match name {
            "qSupported" => Self::Supported(list().collect()),
            "QStartNoAckMode" => Self::StartNoAck,
            "QPassSignals" => Self::PassSignals(list().map(byte).collect::<Parsed<_>>()?),
            "QThreadEvents" => Self::ThreadEvents(number(rest)? != 0),
            "qAttached" => Self::Attached(optional(rest)?),
            "QProgramSignals" => Self::ProgramSignals(list().map(byte).collect::<Parsed<_>>()?),
            "QCatchSyscalls" => {
                let numbers = list().skip(1).map(number).collect::<Parsed<_>>()?;
                Self::CatchSystemCalls(rest.starts_with('1').then_some(numbers))
            }
            "QNonStop" => Self::NonStop(number(rest)? != 0),
            "vStopped" => Self::NextStop,
            "vCtrlC" => Self::Interrupt,
            "QDisableRandomization" | "QSetDisableASLR" => {
                Self::Setup(Setup::Randomise(number(rest)? == 0))
            }
            "QStartupWithShell" => Self::Setup(Setup::Shell(number(rest)? != 0)),
            "QSetWorkingDir" => Self::Setup(Setup::Directory(bytes(rest)?)),
            "QEnvironment" => Self::Setup(Setup::Variable(rest.into())),
            "QEnvironmentHexEncoded" | "QEnvironmentUnset" => {
                Self::Setup(Setup::Variable(bytes(rest)?))
            }
            "QEnvironmentReset" => Self::Setup(Setup::ResetEnvironment),
            "vRun" => Self::Run(rest.split(';').map(bytes).collect::<Parsed<_>>()?),
            "vAttach" => Self::Attach(number(rest)?),
            "qGetTLSAddr" => {
                let (thread, rest) = split(rest, ',')?;
                let (thread, (offset, link_map)) = (pattern(thread)?, pair(rest)?);
                Self::ThreadStorage {
                    thread,
                    offset,
                    link_map,
                }
            }
            "qC" => Self::CurrentThread,
            "qfThreadInfo" => Self::FirstThreads,
            "qsThreadInfo" => Self::MoreThreads,
            "qThreadExtraInfo" => Self::ThreadExtraInfo(pattern(rest)?),
            "qXfer" => transfer(rest)?.unwrap_or(inspect),
            "qRcmd" => inspect,
            "vCont?" => Self::ResumeVerbs,
            "vCont" => Self::Resume(rest.split(';').map(resume_action).collect::<Parsed<_>>()?),
            "vKill" => Self::Kill(Some(number(rest)?)),
            "QThreadSuffixSupported" => Self::Lldb(Lldb::ThreadSuffix),
            "QListThreadsInStopReply" => Self::Lldb(Lldb::ThreadsInStopReply),
            "QEnableErrorStrings" => Self::Lldb(Lldb::ErrorStrings),
            "qHostInfo" => Self::Lldb(Lldb::HostInfo),
            "qProcessInfo" => Self::Lldb(Lldb::ProcessInfo),
            "jThreadsInfo" => Self::Lldb(Lldb::ThreadsInfo),
            "qMemoryRegionInfo" => Self::Lldb(Lldb::MemoryRegion(number(rest)?)),
            "QSaveRegisterState" => Self::Lldb(Lldb::SaveRegisters(thread_suffix(text)?.1)),
            "QRestoreRegisterState" => {
                let (id, thread) = thread_suffix(rest)?;
                let id = id.parse().map_err(|_| malformed("a decimal number", id))?;
                Self::Lldb(Lldb::RestoreRegisters(id, thread))
            }
            _ => Self::Unknown,
        })
    }
}

pub fn number(text: &str) -> Parsed<u64> {
    let value = u64::from_str_radix(text, 16)
        .ok()
        .filter(|_| !text.starts_with('+'));
    value.ok_or_else(|| malformed("a hexadecimal number", text))
}

fn optional(text: &str) -> Parsed<Option<u64>> {
    (!text.is_empty()).then(|| number(text)).transpose()
}

fn bytes(text: &str) -> Parsed<Vec<u8>> {
    hex::decode(text).map_err(|_| malformed("hexadecimal text", text))
}

fn byte(text: &str) -> Parsed<u8> {
    number(text)?
        .try_into()
        .map_err(|_| malformed("a signal number", text))
}

fn split(text: &str, separator: char) -> Parsed<(&str, &str)> {
    text.split_once(separator)
        .ok_or_else(|| malformed("another field", text))
}

fn pair(text: &str) -> Parsed<(u64, u64)> {
    let (first, second) = split(text, ',')?;
    Ok((number(first)?, number(second)?))
}

fn pattern(text: &str) -> Parsed<ThreadPattern> {
    let part = |text| match text {
        "-1" => Ok(Part::All),
        _ => number(text).map(|id| if id == 0 { Part::Any } else { Part::One(id) }),
    };
    let (process, thread) = match text.strip_prefix('p') {
        Some(both) => both.split_once('.').unwrap_or((both, "-1")),
        None => ("0", text),
    };
    Ok(ThreadPattern {
        process: part(process)?,
        thread: part(thread)?,
    })
}

fn thread_suffix(text: &str) -> Parsed<(&str, Option<ThreadPattern>)> {
    match text.split_once(";thread:") {
        Some((packet, thread)) => Ok((packet, Some(pattern(thread.trim_end_matches(';'))?))),
        None => Ok((text, None)),
    }
}

fn verb(text: &str) -> Parsed<(Verb, Option<u8>)> {
    Ok(match text.split_at_checked(1) {
        Some(("c", "")) => (Verb::Continue, None),
        Some(("s", "")) => (Verb::Step, None),
        Some(("t", "")) => (Verb::Stop, None),
        Some(("C", signal)) => (Verb::Continue, Some(byte(signal)?)),
        Some(("S", signal)) => (Verb::Step, Some(byte(signal)?)),
        Some(("r", range)) => (
            pair(range).map(|(start, end)| Verb::StepRange(start..end))?,
            None,
        ),
        _ => {
            return Err(malformed(
                "one of c, C, s, S, r and t, with no address",
                text,
            ));
        }
    })
}

fn resume_action(text: &str) -> Parsed<ResumeAction> {
    let (action, threads) = match text.split_once(':') {
        Some((action, threads)) => (action, pattern(threads)?),
        None => (text, ThreadPattern::ALL),
    };
    let (verb, signal) = verb(action)?;
    Ok(ResumeAction {
        verb,
        signal,
        threads,
    })
}

fn transfer<'a>(text: &str) -> Parsed<Option<Request<'a>>> {
    let Some((object, rest)) = text.split_once(":read:") else {
        return Ok(None);
    };
    let (annex, window) = split(rest, ':')?;
    let object = match object {
        "threads" => Object::Threads,
        "osdata" if annex == "processes" => Object::Processes,
        "siginfo" => Object::Siginfo,
        "auxv" => Object::Auxv,
        "exec-file" => Object::Executable(optional(annex)?),
        "libraries-svr4" => Object::Libraries,
        _ => return Ok(None),
    };
    let (offset, length) = pair(window)?;
    Ok(Some(Request::Transfer {
        object,
        offset,
        length,
    }))
}

fn point(text: &str) -> Parsed<Option<Point>> {
    let (head, mut options) = text.split_once(';').unwrap_or((text, ""));
    let (kind, place) = split(head, ',')?;
    let (address, length) = pair(place)?;
    let kind = match kind {
        // Planted breakpoints serve for hardware ones too: we can write to any code.
        "0" | "1" => PointKind::Breakpoint,
        "2" => PointKind::WriteWatch,
        "3" => PointKind::ReadWatch,
        "4" => PointKind::AccessWatch,
        _ => return Ok(None),
    };
    let conditions = programs(&mut options)?;
    // The number says whether they are to outlast the connection. Nothing of a client's does.
    if let Some(rest) = options.trim_start_matches(';').strip_prefix("cmds:") {
        options = split(rest, ',')?.1;
    }
    let commands = programs(&mut options)?;
    Ok(Some(Point {
        kind,
        address,
        length,
        conditions,
        commands,
    }))
}

/// Takes the programs in agent bytecode that `text` starts with.
fn programs(text: &mut &str) -> Parsed<Vec<Vec<u8>>> {
    let mut programs = Vec::new();
    while let Some(program) = text.trim_start_matches(';').strip_prefix('X') {
        let (length, rest) = split(program, ',')?;
        let digits = usize::try_from(number(length)?.saturating_mul(2)).unwrap_or(usize::MAX);
        let (code, rest) = rest
            .split_at_checked(digits)
            .ok_or_else(|| malformed("more bytecode", rest))?;
        if programs.len() == MOST_CONDITIONS {
            return Err(malformed("at most 256 conditions or commands", program));
        }
        programs.push(hex::decode(code).map_err(|_| malformed("hexadecimal bytecode", code))?);
        *text = rest;
    }
    Ok(programs)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: [&str; 16] = [
        "vCont;r1000,1010:p2a.2b;C0b:p2a.-1;c",
        "Z0,7f00,1;X3,220127X3,220027;cmds:1,X1,27",
        "z2,1000,4",
        "Hgp2a.0",
        "qXfer:threads:read::0,1000",
        "QPassSignals:e;10;",
        "p10;thread:2b;",
        "_M1000,rwx",
        "QRestoreRegisterState:12;thread:p2a.2b;",
        "qThreadStopInfo2b",
        "qSupported:multiprocess+;swbreak+",
        "x1000,20",
        "vRun;2f62696e;61",
        "QCatchSyscalls:1;3b;e7",
        "qGetTLSAddr:p2a.2b,10,7f00",
        "qXfer:siginfo:write::4:ab}]",
    ];

    #[test]
    fn a_resume_keeps_its_actions_in_order() {
        let of = |thread| ThreadPattern {
            process: Part::One(0x2a),
            thread,
        };
        let action = |verb, signal, threads| ResumeAction {
            verb,
            signal,
            threads,
        };
        let expected = vec![
            action(Verb::StepRange(0x1000..0x1010), None, of(Part::One(0x2b))),
            action(Verb::Continue, Some(11), of(Part::All)),
            action(Verb::Continue, None, ThreadPattern::ALL),
        ];
        assert_eq!(
            Request::parse(SAMPLES[0].as_bytes()),
            Ok(Request::Resume(expected))
        );
    }

    #[test]
    fn conditions_follow_each_other_with_no_separator() {
        let Ok(Request::Insert(point)) = Request::parse(SAMPLES[1].as_bytes()) else {
            panic!("not a breakpoint");
        };
        assert_eq!(point.conditions, [[0x22, 1, 0x27], [0x22, 0, 0x27]]);
    }

    #[test]
    fn mutated_packets_parse_or_are_refused_briefly() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut refused = 0;
        for _ in 0..50_000 {
            let mut packet = SAMPLES[rng.usize(..SAMPLES.len())].as_bytes().to_vec();
            assert!(Request::parse(&packet).is_ok_and(|request| request != Request::Unknown));
            let at = rng.usize(..packet.len());
            match rng.u8(..3) {
                0 => packet.truncate(at),
                1 => packet[at] = rng.u8(..),
                _ => {
                    drop(packet.splice(at..at, vec![b"f,;:.-X"[rng.usize(..7)]; rng.usize(1..200)]))
                }
            }
            if let Err(error) = Request::parse(&packet) {
                assert!(error.to_string().len() < 300, "{error}");
                refused += 1;
            }
        }
        assert!(refused > 10_000, "only {refused} were refused");
    }
}
