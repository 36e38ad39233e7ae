//! A bare client of the remote protocol, for what gdb and lldb cannot be made to send.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::Daemon;
use crate::process::time_limit;

/// A connection to a daemon. It acknowledges each packet until `QStartNoAckMode`.
pub struct Remote {
    link: BufReader<TcpStream>,
    acknowledge: bool,
}

fn checksum(payload: &[u8]) -> String {
    format!(
        "{:02x}",
        payload
            .iter()
            .fold(0u8, |sum, byte| sum.wrapping_add(*byte))
    )
}

impl Remote {
    /// Connects, and sends nothing.
    pub fn connect(daemon: &Daemon) -> Self {
        let link = TcpStream::connect(("127.0.0.1", daemon.port)).expect("the daemon listens");
        link.set_read_timeout(Some(time_limit()))
            .expect("a positive limit");
        link.set_nodelay(true).expect("a TCP socket");
        Self {
            link: BufReader::new(link),
            acknowledge: true,
        }
    }

    /// Sends bytes as they are.
    #[track_caller]
    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.link
            .get_mut()
            .write_all(bytes)
            .expect("the link is open");
    }

    /// Sends `payload` in a frame with its checksum; nothing in it is escaped.
    #[track_caller]
    pub fn send(&mut self, payload: impl AsRef<[u8]>) {
        let payload = payload.as_ref();
        self.send_raw(&[b"$", payload, b"#", checksum(payload).as_bytes()].concat());
    }

    /// The next byte, such as an acknowledgement.
    #[track_caller]
    pub fn receive_byte(&mut self) -> u8 {
        let mut byte = [0];
        self.link.read_exact(&mut byte).expect("the daemon answers");
        byte[0]
    }

    /// The next packet's payload, with runs and escapes expanded.
    #[track_caller]
    pub fn receive_bytes(&mut self) -> Vec<u8> {
        while self.receive_byte() != b'$' {}
        let mut body = Vec::new();
        self.link
            .read_until(b'#', &mut body)
            .expect("the daemon answers");
        body.pop();
        let sum = [self.receive_byte(), self.receive_byte()].to_ascii_lowercase();
        assert_eq!(
            sum,
            checksum(&body).as_bytes(),
            "the checksum of {}",
            body.escape_ascii()
        );
        if self.acknowledge {
            self.send_raw(b"+");
        }
        unescape(&expand_runs(&body))
    }

    /// The next packet's payload, as text.
    #[track_caller]
    pub fn receive(&mut self) -> String {
        String::from_utf8_lossy(&self.receive_bytes()).into()
    }

    /// Sends a packet and returns its reply, passing over console output.
    #[track_caller]
    pub fn request(&mut self, payload: impl AsRef<[u8]>) -> String {
        self.send(&payload);
        loop {
            let reply = self.receive();
            self.acknowledge &= payload.as_ref() != b"QStartNoAckMode";
            if reply == "OK" || !reply.starts_with('O') {
                return reply;
            }
        }
    }

    /// The whole of a `qXfer` object.
    #[track_caller]
    pub fn read_object(&mut self, object: &str, annex: &str) -> Vec<u8> {
        let mut data = Vec::new();
        loop {
            self.send(format!("qXfer:{object}:read:{annex}:{:x},1000", data.len()));
            match self.receive_bytes().as_slice() {
                [b'm', part @ ..] => data.extend(part),
                [b'l', part @ ..] => return [&data, part].concat(),
                other => panic!("reading {object} {annex}: {}", other.escape_ascii()),
            }
        }
    }
}

fn expand_runs(body: &[u8]) -> Vec<u8> {
    let mut expanded = Vec::new();
    let mut bytes = body.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, expanded.last()) {
            (b'*', Some(&last)) => {
                let count = bytes.next().expect("a run has a count") - 29;
                expanded.resize(expanded.len() + usize::from(count), last);
            }
            _ => expanded.push(byte),
        }
    }
    expanded
}

fn unescape(body: &[u8]) -> Vec<u8> {
    let mut bytes = body.iter().copied();
    let next = || match bytes.next()? {
        b'}' => Some(bytes.next().expect("an escape has a second byte") ^ 0x20),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}
