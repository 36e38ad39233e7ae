//! gdbserver's COMM argument, and the listening socket that it names.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::str::FromStr;

/// Where to wait for a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comm(SocketAddr);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommError {
    #[error("expected HOST:PORT, as in localhost:1234")]
    NoPort,
    #[error("{0:?} is not a port number from 0 to 65535")]
    BadPort(String),
    #[error("{0} is not a loopback address: listen on localhost, and reach it with `ssh -L`")]
    NotLoopback(String),
}

impl FromStr for Comm {
    type Err = CommError;

    fn from_str(text: &str) -> Result<Self, CommError> {
        let (host, port) = text
            .strip_prefix("tcp:")
            .filter(|rest| rest.contains(':'))
            .unwrap_or(text)
            .rsplit_once(':')
            .ok_or(CommError::NoPort)?;
        let port = port.parse().map_err(|_| CommError::BadPort(port.into()))?;
        let address = match host {
            "" | "localhost" => Some(IpAddr::V4(Ipv4Addr::LOCALHOST)),
            _ => host
                .trim_start_matches('[')
                .trim_end_matches(']')
                .parse()
                .ok(),
        };
        let address = address
            .filter(IpAddr::is_loopback)
            .ok_or_else(|| CommError::NotLoopback(host.into()))?;
        Ok(Self(SocketAddr::new(address, port)))
    }
}

/// A socket that clients can connect to.
pub struct Listener(TcpListener);

impl Comm {
    pub fn listen(&self) -> io::Result<Listener> {
        let named = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot listen on {}: {error}", self.0),
            )
        };
        let listener = TcpListener::bind(self.0).map_err(named)?;
        listener.set_nonblocking(true)?;
        Ok(Listener(listener))
    }
}

impl Listener {
    pub fn port(&self) -> io::Result<u16> {
        Ok(self.0.local_addr()?.port())
    }

    /// The client that is waiting, if it has not given up.
    pub(super) fn accept(&self) -> Option<TcpStream> {
        let (stream, peer) = self.0.accept().ok()?;
        eprintln!(
            "Remote debugging from host {}, port {}",
            peer.ip(),
            peer.port()
        );
        stream.set_nodelay(true).ok()?;
        Some(stream)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
