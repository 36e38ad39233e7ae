//! The sockets that a COMM names, or the standard streams.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::stat::{Mode, umask};
use nix::unistd;

use super::{Allowed, Comm, Stream, admission};
use crate::PLAIN;
use crate::protocol::Address;

/// After this long with no answer to our data or probes, a TCP client is lost.
const SILENCE_SECONDS: u32 = 120;

/// Where clients come from.
pub enum Listener {
    Tcp(Vec<TcpListener>, Vec<Allowed>),
    Unix(UnixListener, PathBuf),
    /// Holds the one client until it is taken.
    Stdio(Option<Stream>),
}

impl Comm {
    /// Refuses an address that other machines can reach, unless some are `allowed`.
    pub fn check(&self, allowed: &[Allowed]) -> io::Result<()> {
        let Self::Tcp(addresses, _) = self else {
            return Ok(());
        };
        match addresses.iter().find(|it| !it.is_loopback()) {
            Some(open) if allowed.is_empty() => Err(io::Error::other(format!(
                "{open} is not a loopback address, and whoever connects can run commands as you: \
                 listen on localhost and reach it with `ssh -L`, or add --allow HOST-OR-CIDR"
            ))),
            _ => Ok(()),
        }
    }

    pub fn listen(&self, allowed: &[Allowed]) -> io::Result<Listener> {
        self.check(allowed)?;
        Ok(match self {
            Self::Tcp(addresses, port) => {
                Listener::Tcp(bind_all(addresses, *port)?, allowed.into())
            }
            Self::Unix(path) => {
                let listener = bind_unix(path).map_err(cannot_listen(path.display()))?;
                Listener::Unix(listener, std::path::absolute(path)?)
            }
            Self::Stdio => Listener::Stdio(Some(take_standard_streams()?)),
        })
    }
}

fn cannot_listen(place: impl std::fmt::Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot listen on {place}: {error}"))
}

/// Binds one port on each address: a stranger who held it on any could pose as the daemon.
fn bind_all(addresses: &[IpAddr], wanted: u16) -> io::Result<Vec<TcpListener>> {
    let attempt = || {
        let (mut listeners, mut port) = (Vec::new(), wanted);
        for &address in addresses {
            match TcpListener::bind((address, port)) {
                Ok(listener) => {
                    listener.set_nonblocking(true)?;
                    port = listener.local_addr()?.port();
                    listeners.push(listener);
                }
                Err(error) if !listeners.is_empty() && error.kind() != ErrorKind::AddrInUse => {}
                Err(error) => {
                    return Err(cannot_listen(std::net::SocketAddr::new(address, port))(
                        error,
                    ));
                }
            }
        }
        Ok(listeners)
    };
    let retries = if wanted == 0 { 8 } else { 0 };
    (0..retries)
        .find_map(|_| attempt().ok())
        .map_or_else(attempt, Ok)
}

fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let mask = umask(Mode::from_bits_truncate(0o177));
    let listener = UnixListener::bind(path);
    umask(mask);
    let listener = listener?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// The program must not touch the link: it reads nothing, and writes to standard error.
fn take_standard_streams() -> io::Result<Stream> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    unistd::dup2_stdin(File::open("/dev/null")?)?;
    unistd::dup2_stdout(io::stderr())?;
    Stream::new(input, output)
}

impl Listener {
    pub fn address(&self) -> Address {
        match self {
            Self::Tcp(listeners, _) => {
                Address::Port(listeners[0].local_addr().map_or(0, |it| it.port()))
            }
            Self::Unix(_, path) => Address::Socket(path.clone()),
            Self::Stdio(_) => Address::None,
        }
    }

    /// Says where it listens, as gdbserver does; and at `length`, who may connect and how.
    pub fn announce(&self, at_length: bool) {
        let host = unistd::gethostname().unwrap_or_default();
        let (host, ours) = (host.display(), "Only your own user and root may connect");
        let (place, advice) = match (self, self.address()) {
            (Self::Tcp(_, allowed), Address::Port(port)) if allowed.is_empty() => (
                format!("port {port}"),
                format!(
                    "{ours}. In gdb: target remote localhost:{port}\n\
                     From another machine, first: ssh -L {port}:localhost:{port} {host}"
                ),
            ),
            (_, Address::Port(port)) => (
                format!("port {port}"),
                format!(
                    "Anyone on an allowed host may connect, and the link is not encrypted. \
                     In gdb: target remote {host}:{port}"
                ),
            ),
            (_, Address::Socket(path)) => {
                let path = path.display();
                (
                    path.to_string(),
                    format!("{ours}. In gdb: target remote {path}"),
                )
            }
            (_, Address::None) => return log::warn!(target: PLAIN, "Remote debugging using stdio"),
        };
        match at_length {
            true => log::warn!(target: PLAIN, "Listening on {place}\n{advice}"),
            false => log::warn!(target: PLAIN, "Listening on {place}"),
        }
    }

    pub(super) fn interests(&self) -> Vec<PollFd<'_>> {
        let descriptors = match self {
            Self::Tcp(listeners, _) => listeners.iter().map(AsFd::as_fd).collect(),
            Self::Unix(listener, _) => vec![listener.as_fd()],
            Self::Stdio(_) => Vec::new(),
        };
        let readable = |descriptor| PollFd::new(descriptor, PollFlags::POLLIN);
        descriptors.into_iter().map(readable).collect()
    }

    /// A client that is waiting, if it may come in.
    pub(super) fn accept(&mut self) -> Option<Stream> {
        let (peer, admitted) = match self {
            Self::Tcp(listeners, allowed) => {
                let (stream, peer) = listeners.iter().find_map(|it| it.accept().ok())?;
                let admitted = admission::admit_tcp(&stream, allowed);
                let peer = format!("host {}, port {}", peer.ip().to_canonical(), peer.port());
                (
                    peer,
                    admitted.map(|()| tune(&stream).and_then(|()| Stream::of_socket(stream))),
                )
            }
            Self::Unix(listener, path) => {
                let (stream, _) = listener.accept().ok()?;
                let admitted = admission::admit_unix(&stream);
                (
                    path.display().to_string(),
                    admitted.map(|()| Stream::of_socket(stream)),
                )
            }
            Self::Stdio(stream) => return stream.take(),
        };
        match &admitted {
            Ok(_) => log::warn!(target: PLAIN, "Remote debugging from {peer}"),
            Err(cause) => log::warn!("refused a connection from {peer}: {cause}"),
        }
        admitted.ok()?.ok()
    }

    /// For a caller that has nothing else to wait for.
    pub fn wait_for_client(&mut self) -> Stream {
        loop {
            if let Some(stream) = self.accept() {
                return stream;
            }
            // An interrupted wait is only an early wake-up.
            let _ = poll(&mut self.interests(), PollTimeout::NONE);
        }
    }
}

/// Sends small packets at once, and notices a client whose machine has gone.
fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &(SILENCE_SECONDS / 2))?;
    setsockopt(stream, sockopt::TcpKeepInterval, &(SILENCE_SECONDS / 8))?;
    Ok(setsockopt(
        stream,
        sockopt::TcpUserTimeout,
        &(SILENCE_SECONDS * 1000),
    )?)
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            // Somebody may have removed it, and a stale one is replaced at the next start.
            let _ = fs::remove_file(path);
        }
    }
}
