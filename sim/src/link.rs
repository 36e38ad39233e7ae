//! The socket on which the preloaded library calls.

use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::Context;
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, Backlog, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr, accept4, bind,
    getsockopt, listen, recv, sendmsg, socket, sockopt::PeerCredentials,
};
use nix::unistd::Pid;

use crate::wire::{Reply, Request};

const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// The listening socket, and the connections whose request has not come yet.
pub struct Listener {
    socket: OwnedFd,
    /// A debugger can stop a thread between its `connect` and its `send`.
    silent: Vec<OwnedFd>,
}

impl Listener {
    /// Listens at `path`.
    pub fn bind(path: &Path) -> anyhow::Result<Self> {
        let open = || -> nix::Result<OwnedFd> {
            let socket = socket(AddressFamily::Unix, SockType::SeqPacket, FLAGS, None)?;
            bind(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
            listen(&socket, Backlog::MAXCONN)?;
            Ok(socket)
        };
        let socket = open().with_context(|| format!("cannot listen at {}", path.display()))?;
        Ok(Self {
            socket,
            silent: Vec::new(),
        })
    }

    /// The descriptors that become readable when a call may have come.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.silent.iter().chain([&self.socket]).map(AsFd::as_fd)
    }

    /// The calls that have come.
    pub fn calls(&mut self) -> anyhow::Result<Vec<Call>> {
        loop {
            match accept4(&self.socket, FLAGS) {
                Ok(connection) => self.silent.push(connection),
                Err(Errno::EAGAIN | Errno::ECONNABORTED) => break,
                Err(error) => return Err(error).context("cannot accept a call"),
            }
        }
        let mut calls = Vec::new();
        for socket in std::mem::take(&mut self.silent) {
            let mut request = Request::default();
            let bytes = bytemuck::bytes_of_mut(&mut request);
            match recv(socket.as_raw_fd(), bytes, MsgFlags::empty()) {
                Ok(length) if length == size_of::<Request>() => {
                    let pid = Pid::from_raw(getsockopt(&socket, PeerCredentials)?.pid());
                    calls.push(Call {
                        socket,
                        pid,
                        request,
                    });
                }
                Err(Errno::EAGAIN) => self.silent.push(socket),
                _ => {}
            }
        }
        Ok(calls)
    }
}

/// A call whose thread sleeps until it is answered.
#[derive(Debug)]
pub struct Call {
    socket: OwnedFd,
    /// The calling process.
    pub pid: Pid,
    /// What it asks.
    pub request: Request,
}

impl Call {
    /// The process that opened the descriptor that the call is about.
    pub fn opener(&self) -> Pid {
        Pid::from_raw(self.request.opener as i32)
    }

    /// Answers with a result or an error.
    pub fn answer(self, result: nix::Result<i64>) {
        let result = result.unwrap_or_else(|error| -(error as i64));
        self.send(
            Reply {
                result,
                ..Reply::default()
            },
            &[],
        );
    }

    /// Answers with a descriptor.
    pub fn answer_with(self, reply: Reply, file: &File) {
        self.send(reply, &[ControlMessage::ScmRights(&[file.as_raw_fd()])]);
    }

    fn send(self, reply: Reply, control: &[ControlMessage]) {
        let data = [IoSlice::new(bytemuck::bytes_of(&reply))];
        // This fails only if the caller has died.
        let _ = sendmsg::<()>(
            self.socket.as_raw_fd(),
            &data,
            control,
            MsgFlags::MSG_NOSIGNAL,
            None,
        );
    }
}
