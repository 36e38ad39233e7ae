//! How `wavestub snapshot` sees a program under `wavestub run`. A process has only one tracer, so
//! that one is asked: it answers a connection with the report in JSON, and then as text.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::host::{Pid, procfs};
use crate::link::admit_unix;
use crate::report::Report;

/// How long a reader may keep the tracer from its job.
const WRITE_LIMIT: Duration = Duration::from_secs(2);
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
        Some(Reader(stream))
    }
}

impl AsFd for ControlSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Reader(UnixStream);

impl Reader {
    pub fn send(mut self, report: &Report) {
        let both = report.render(true) + &report.render(false);
        if let Err(error) = self.0.write_all(both.as_bytes()) {
            log::warn!("cannot send a snapshot: {error}");
        }
    }
}

/// The report on a process, if `wavestub run` traces it.
pub fn ask(pid: Pid, json: bool) -> Option<io::Result<String>> {
    let tracer = procfs::tracer(pid)?;
    let mut stream = UnixStream::connect_addr(&address(tracer).ok()?).ok()?;
    let peer = getsockopt(&stream, PeerCredentials).ok()?;
    (peer.pid() == tracer.0).then(|| {
        stream.set_read_timeout(Some(READ_LIMIT))?;
        let mut both = String::new();
        let end = stream.read_to_string(&mut both).ok().and(both.find('\n'));
        let end = end.ok_or_else(|| {
            io::Error::other(format!(
                "`wavestub run` has process {pid}, and gave no report on it"
            ))
        })?;
        let text = both.split_off(end + 1);
        Ok(if json { both } else { text })
    })
}
