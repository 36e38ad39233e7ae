//! Who may connect. A debugger's port is a shell for whoever reaches it.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::str::FromStr;

use ipnet::IpNet;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;

/// Other machines that may connect.
#[derive(Clone, Debug)]
pub struct Allowed(Vec<IpNet>);

impl FromStr for Allowed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let networks: Vec<_> = match text.contains('/') {
            true => text.parse().into_iter().collect(),
            false => super::comm::resolve(text)
                .into_iter()
                .map(IpNet::from)
                .collect(),
        };
        let refusal = || format!("{text:?} is no known host, and no network such as 10.1.0.0/16");
        (!networks.is_empty())
            .then_some(Self(networks))
            .ok_or_else(refusal)
    }
}

fn admit_user(user: u32) -> Result<(), String> {
    let is_ours = user == 0 || user == geteuid().as_raw();
    is_ours
        .then_some(())
        .ok_or(format!("it belongs to user {user}"))
}

pub fn admit_unix(stream: &UnixStream) -> Result<(), String> {
    let peer = getsockopt(stream, PeerCredentials).map_err(|errno| errno.to_string())?;
    admit_user(peer.uid())
}

/// A peer on this machine must be our own user or root, whatever else is allowed.
pub fn admit_tcp(stream: &TcpStream, allowed: &[Allowed]) -> Result<(), String> {
    let ends = stream
        .peer_addr()
        .and_then(|peer| Ok([peer, stream.local_addr()?]));
    let [peer, own] = ends.map_err(|error| error.to_string())?.map(canonical);
    // Only an address of this machine can be bound.
    if peer.ip().is_loopback() || std::net::UdpSocket::bind((peer.ip(), 0)).is_ok() {
        return admit_user(owner(peer, own).ok_or("its owner is not known")?);
    }
    let mut networks = allowed.iter().flat_map(|it| &it.0);
    let is_allowed = networks.any(|network| network.contains(&peer.ip()));
    is_allowed.then_some(()).ok_or("no --allow names it".into())
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// The user of the open socket at `local` that is connected to `remote`.
fn owner(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    let table = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    (table("tcp") + &table("tcp6")).lines().find_map(|row| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let [_, from, to, state, _, _, _, user, _, inode, ..] = fields[..] else {
            return None;
        };
        // A socket that its process has closed is shown as root's.
        let is_open = state == ESTABLISHED && inode != "0";
        let is_it = is_open && table_address(from)? == local && table_address(to)? == remote;
        is_it.then(|| user.parse().ok())?
    })
}

/// An address in `/proc/net/tcp`, which prints 32-bit words, each in the machine's byte order.
pub fn table_address(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let mut bytes = hex::decode(address).ok()?;
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(canonical(SocketAddr::new(
        address,
        u16::from_str_radix(port, 16).ok()?,
    )))
}
