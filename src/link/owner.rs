//! Which user owns a TCP socket on this machine.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use nix::sys::socket::{recv, send, socket};

const ESTABLISHED: u8 = 1;

/// `address`, as IPv4 if it is an IPv4 address in IPv6's form.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// The user of the open socket at `local` that is connected to `remote`. Some sandboxes have no
/// socket diagnostics, and the tables take milliseconds to read, even when they are empty.
pub fn owner(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    by_diagnostics(local, remote).or_else(|| by_tables(local, remote))
}

/// An `nlmsghdr` and an `inet_diag_req_v2` that ask for one socket. See sock_diag(7).
fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    const LENGTH: u32 = 72;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NO_COOKIE: [u8; 8] = [0xff; 8];
    let padded = |end: SocketAddr| match end.ip() {
        IpAddr::V4(short) => [&short.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(long) => long.octets().to_vec(),
    };
    let family = match local {
        SocketAddr::V4(_) => libc::AF_INET,
        SocketAddr::V6(_) => libc::AF_INET6,
    };
    let (sequence_and_sender, any_interface) = ([0; 8], [0; 4]);
    [
        &LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &(1u32 << ESTABLISHED).to_ne_bytes(),
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &padded(local),
        &padded(remote),
        &any_interface,
        &NO_COOKIE,
    ]
    .concat()
}

fn by_diagnostics(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    // Places in the request and in the reply, an `nlmsghdr` and an `inet_diag_msg`.
    const KIND: std::ops::Range<usize> = 4..6;
    const STATE: usize = 17;
    const USER: usize = 80;
    const INODE: usize = 84;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let protocol = SockProtocol::NetlinkSockDiag;
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, flags, protocol).ok()?;
    let request = request(local, remote);
    send(kernel.as_raw_fd(), &request, MsgFlags::empty()).ok()?;
    let mut reply = [0; INODE + 4];
    let length = recv(kernel.as_raw_fd(), &mut reply, MsgFlags::empty()).ok()?;
    let word = |at: usize| Some(u32::from_ne_bytes(*reply[at..].first_chunk()?));
    let is_answer = length == reply.len() && reply[KIND] == request[KIND];
    // With no such connection, the kernel answers with a socket that listens at `local`.
    (is_answer && is_open(reply[STATE], word(INODE)?.into())).then(|| word(USER))?
}

fn by_tables(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let table = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    (table("tcp") + &table("tcp6")).lines().find_map(|row| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let [_, from, to, state, _, _, _, user, _, inode, ..] = fields[..] else {
            return None;
        };
        let is_it = is_open(u8::from_str_radix(state, 16).ok()?, inode.parse().ok()?)
            && table_address(from)? == local
            && table_address(to)? == remote;
        is_it.then(|| user.parse().ok())?
    })
}

/// A socket that its process has closed has no inode, and is shown as root's.
fn is_open(state: u8, inode: u64) -> bool {
    state == ESTABLISHED && inode != 0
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

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::unix::fs::fchown;

    use nix::unistd::geteuid;

    use super::*;

    #[test]
    fn both_ways_name_the_owner_of_an_open_socket_and_of_no_other() {
        for host in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            let listener = TcpListener::bind((host, 0)).unwrap();
            let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let [from, to] = [peer.local_addr(), peer.peer_addr()].map(|it| canonical(it.unwrap()));
            let both = |local, remote| [by_diagnostics(local, remote), by_tables(local, remote)];
            // Root's number is 0, as most of a reply is.
            let user = match geteuid().as_raw() {
                0 => 4321,
                own => own,
            };
            fchown(&peer, Some(user), None).unwrap();
            assert_eq!(both(from, to), [Some(user); 2], "{host}");
            assert_eq!(both(to, SocketAddr::new(to.ip(), 1)), [None; 2], "{host}");
            drop(peer);
            assert_eq!(both(from, to), [None; 2], "{host}");
        }
    }
}
