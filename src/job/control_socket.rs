//! How `wavestub snapshot` sees a program under `wavestub run`. A process has only one tracer, so
//! that one is asked. The question is a line with a process id, and `verbose` if the text is to be
//! so. The answer is the report in JSON, and then as text.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::host::{Pid, procfs};
use crate::link::admit_unix;
use crate::report::{Rendered, Report};

/// How long a reader may keep the tracer from its job.
const WRITE_LIMIT: Duration = Duration::from_secs(2);
const QUESTION_LIMIT: Duration = Duration::from_millis(200);
const READ_LIMIT: Duration = Duration::from_secs(120);

/// An abstract name leaves no file behind. Anyone can reach it, so each side checks the other.
fn address(tracer: Pid) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("wavestub-run-{tracer}"))
}

/// The tracer's side.
pub struct ControlSocket(UnixListener);

impl ControlSocket {
    pub fn open() -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&address(Pid(std::process::id() as i32))?)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// The reader that is waiting, if it is our own user or root.
    pub fn accept(&self) -> Option<Reader> {
        let (stream, _) = self.0.accept().ok()?;
        admit_unix(&stream).ok()?;
        stream.set_write_timeout(Some(WRITE_LIMIT)).ok()?;
        stream.set_read_timeout(Some(QUESTION_LIMIT)).ok()?;
        let mut line = String::new();
        // An earlier release asks nothing, and means the first process.
        let _ = BufReader::new((&stream).take(64)).read_line(&mut line);
        let mut words = line.split_whitespace();
        Some(Reader {
            pid: words.next().and_then(|word| word.parse().ok()).map(Pid),
            verbose: words.next() == Some("verbose"),
            stream,
        })
    }
}

impl AsFd for ControlSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Reader {
    stream: UnixStream,
    /// The process that it asks about.
    pub pid: Option<Pid>,
    verbose: bool,
}

impl Reader {
    pub fn send(mut self, report: &Report) {
        let Rendered { json, text } = Rendered::of(report, self.verbose);
        if let Err(error) = self.stream.write_all((json + &text).as_bytes()) {
            log::warn!("cannot send a snapshot: {error}");
        }
    }
}

/// The report on a process, if `wavestub run` traces it.
pub fn ask(pid: Pid, verbose: bool) -> Option<io::Result<Rendered>> {
    let tracer = procfs::tracer(pid)?;
    let mut stream = UnixStream::connect_addr(&address(tracer).ok()?).ok()?;
    let peer = getsockopt(&stream, PeerCredentials).ok()?;
    (peer.pid() == tracer.0).then(|| {
        stream.set_read_timeout(Some(READ_LIMIT))?;
        let question = format!("{pid} {}\n", if verbose { "verbose" } else { "brief" });
        // An earlier release answers without reading, which makes both of these fail at the end.
        let mut json = String::new();
        let _ = stream.write_all(question.as_bytes());
        let _ = stream.read_to_string(&mut json);
        let end = json
            .find('\n')
            .filter(|_| json.ends_with('\n'))
            .ok_or_else(|| {
                io::Error::other(format!(
                    "`wavestub run` has process {pid}, and gave no report on it"
                ))
            })?;
        let text = json.split_off(end + 1);
        Ok(Rendered { json, text })
    })
}
