//! A client's bytes, over any kind of link. Nothing here waits.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use bytes::Buf;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags};

use crate::protocol::Channel;

const READ_BYTES: usize = 64 * 1024;

/// One connection.
pub struct Stream {
    pub input: File,
    pub output: File,
    buffer: Vec<u8>,
}

impl Stream {
    pub(super) fn new(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        for descriptor in [&input, &output] {
            fcntl(descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self {
            input: input.into(),
            output: output.into(),
            buffer: vec![0; READ_BYTES],
        })
    }

    pub(super) fn of_socket(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let socket = socket.into();
        Self::new(socket.try_clone()?, socket)
    }

    /// What to wait for: room for the channel's output, or else input.
    pub(super) fn interest(&self, channel: &Channel) -> PollFd<'_> {
        match channel.output.is_empty() {
            true => PollFd::new(self.input.as_fd(), PollFlags::POLLIN),
            false => PollFd::new(self.output.as_fd(), PollFlags::POLLOUT),
        }
    }

    /// Sends what the link takes now.
    pub(super) fn flush(&mut self, channel: &mut Channel) -> io::Result<()> {
        while !channel.output.is_empty() {
            match self.output.write(&channel.output) {
                Ok(length) => channel.output.advance(length),
                Err(error) => return forgive(error),
            }
        }
        Ok(())
    }

    /// Does what [`Self::interest`] was waiting for. The end of the input is an error.
    pub(super) fn serve(&mut self, channel: &mut Channel) -> io::Result<()> {
        if !channel.output.is_empty() {
            return self.flush(channel);
        }
        match self.input.read(&mut self.buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => channel.receive(&self.buffer[..length]),
            Err(error) => forgive(error)?,
        }
        Ok(())
    }
}

fn forgive(error: io::Error) -> io::Result<()> {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(()),
        _ => Err(error),
    }
}
