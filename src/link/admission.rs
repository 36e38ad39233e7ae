//! Who may connect. A debugger's port is a shell for whoever reaches it.

use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::str::FromStr;

use ipnet::IpNet;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;

use super::owner::{canonical, owner};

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
