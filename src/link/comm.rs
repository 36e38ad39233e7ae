//! gdbserver's COMM argument.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

use crate::host::Placement;

/// Where to wait for a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comm {
    /// The first address must be bound, and the others if the machine has them.
    Tcp(Vec<IpAddr>, u16),
    Unix(PathBuf),
    Stdio,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommError {
    #[error("expected HOST:PORT as in localhost:1234, unix:PATH, or - for standard streams")]
    NoPort,
    #[error("{0:?} is not a port number from 0 to 65535")]
    BadPort(String),
    #[error("no address is known for {0:?}")]
    UnknownHost(String),
}

impl Comm {
    /// Reads one whose name takes the rank or the host, and whose port may be a sum: `:5000+%r`.
    pub fn placed(text: &str, placement: &Placement) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let text = placement.expand(text)?;
        let summed = || {
            let (host, port) = text
                .rsplit_once(':')
                .filter(|_| !text.starts_with("unix:"))?;
            let (base, offset) = port.split_once('+')?;
            let [base, offset] = [base, offset].map(|term| term.parse::<u32>().map(u64::from).ok());
            Some(format!("{host}:{}", base? + offset?))
        };
        Ok(summed().as_ref().unwrap_or(&text).parse()?)
    }
}

impl FromStr for Comm {
    type Err = CommError;

    fn from_str(text: &str) -> Result<Self, CommError> {
        let (is_wanted, place): (fn(&IpAddr) -> bool, _) = match text.split_once(':') {
            None if ["-", "stdio"].contains(&text) => return Ok(Self::Stdio),
            Some(("unix", path)) if !path.is_empty() => return Ok(Self::Unix(path.into())),
            Some(("tcp", rest)) if rest.contains(':') => (|_| true, rest),
            Some(("tcp4", rest)) if rest.contains(':') => (IpAddr::is_ipv4, rest),
            Some(("tcp6", rest)) if rest.contains(':') => (IpAddr::is_ipv6, rest),
            _ => (|_| true, text),
        };
        let (host, port) = place.rsplit_once(':').ok_or(CommError::NoPort)?;
        let port = port.parse().map_err(|_| CommError::BadPort(port.into()))?;
        let mut addresses = match host {
            "" | "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            _ => resolve(host),
        };
        addresses.retain(is_wanted);
        match addresses.is_empty() {
            true => Err(CommError::UnknownHost(host.into())),
            false => Ok(Self::Tcp(addresses, port)),
        }
    }
}

/// A host's addresses. One of IPv6 may be in brackets.
pub(super) fn resolve(host: &str) -> Vec<IpAddr> {
    let found = (host.trim_start_matches('[').trim_end_matches(']'), 0).to_socket_addrs();
    let mut addresses: Vec<_> = found.into_iter().flatten().map(|it| it.ip()).collect();
    addresses.dedup();
    addresses
}
