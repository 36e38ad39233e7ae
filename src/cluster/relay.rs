//! Carries a debugger's bytes through `srun`, past its two kinds of stall.
//!
//! Slurm holds a task's output back until a line ends. So whatever is read goes out at once as a
//! line, with its own newlines escaped.
//!
//! Slurm also cuts its streams into pieces of 1 KiB, on sockets with Nagle's algorithm: a piece
//! waits until the one before is acknowledged, and the receiver delays that for 40 ms unless it has
//! something to send. So a side that has received anything soon sends an empty line.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd;

const ESCAPE: u8 = 0x1b;
/// An escaped byte is XORed with this.
const FLIP: u8 = 0x40;
/// How long a side waits for something to say before it sends an empty line, in milliseconds.
const PATIENCE: u8 = 1;
/// The empty lines answer each other until the link has been idle for this long.
const IDLE: Duration = Duration::from_millis(100);
const READ_BYTES: usize = 64 * 1024;

/// An input and an output.
#[derive(Clone, Copy)]
pub struct Ends<'a>(pub BorrowedFd<'a>, pub BorrowedFd<'a>);

fn encode(bytes: &[u8], line: &mut Vec<u8>) {
    for &byte in bytes {
        match byte {
            0 | b'\n' | ESCAPE => line.extend([ESCAPE, byte ^ FLIP]),
            _ => line.push(byte),
        }
    }
    line.push(b'\n');
}

#[derive(Default)]
struct Decoder {
    escaped: bool,
}

impl Decoder {
    fn decode(&mut self, lines: &[u8], bytes: &mut Vec<u8>) {
        for &byte in lines {
            match (std::mem::take(&mut self.escaped), byte) {
                (true, _) => bytes.push(byte ^ FLIP),
                (false, ESCAPE) => self.escaped = true,
                (false, b'\n') => {}
                (false, _) => bytes.push(byte),
            }
        }
    }
}

/// Relays until either side ends. `on_first` is called before the first byte goes to `plain`.
pub fn run(plain: Ends, lines: Ends, on_first: impl FnOnce()) -> io::Result<()> {
    match pump(plain, lines, Some(on_first)) {
        Ok(()) | Err(Errno::EPIPE | Errno::ECONNRESET) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

fn pump(plain: Ends, lines: Ends, mut on_first: Option<impl FnOnce()>) -> nix::Result<()> {
    let (mut to_lines, mut to_plain) = (Vec::new(), Vec::new());
    let (mut decoder, mut buffer) = (Decoder::default(), vec![0; READ_BYTES]);
    let (mut owes_line, mut last_data) = (false, Instant::now());
    loop {
        // A direction reads only when it has nothing left to write, so its end loses nothing.
        let wanted = |pending: &[u8], from, to| match pending.is_empty() {
            true => PollFd::new(from, PollFlags::POLLIN),
            false => PollFd::new(to, PollFlags::POLLOUT),
        };
        let mut descriptors = [
            wanted(&to_lines, plain.0, lines.1),
            wanted(&to_plain, lines.0, plain.1),
        ];
        owes_line &= to_lines.is_empty() && last_data.elapsed() < IDLE;
        match poll(
            &mut descriptors,
            PollTimeout::from(owes_line.then_some(PATIENCE)),
        ) {
            Ok(0) => to_lines.push(b'\n'),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno),
        }
        let [outward, inward] = descriptors.map(|it| it.any() == Some(true));
        if outward && to_lines.is_empty() {
            match unistd::read(plain.0, &mut buffer)? {
                0 => return Ok(()),
                length => encode(&buffer[..length], &mut to_lines),
            }
            last_data = Instant::now();
        } else if outward {
            write_some(lines.1, &mut to_lines)?;
        }
        if inward && to_plain.is_empty() {
            let length = unistd::read(lines.0, &mut buffer)?;
            let Some(&last) = buffer[..length].last() else {
                return Ok(());
            };
            decoder.decode(&buffer[..length], &mut to_plain);
            owes_line = true;
            if !to_plain.is_empty() {
                last_data = Instant::now();
                on_first.take().into_iter().for_each(|act| act());
            }
            // The rest of this line may be waiting for us.
            if last != b'\n' && to_lines.is_empty() {
                to_lines.push(b'\n');
            }
        } else if inward {
            write_some(plain.1, &mut to_plain)?;
        }
    }
}

/// Writes no more than a descriptor that is ready takes without blocking.
fn write_some(to: BorrowedFd, pending: &mut Vec<u8>) -> nix::Result<()> {
    match unistd::write(to, &pending[..pending.len().min(libc::PIPE_BUF)]) {
        Err(Errno::EAGAIN) => {}
        written => drop(pending.drain(..written?)),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;
    use std::thread;

    use super::*;

    #[test]
    fn any_bytes_cross_two_relays_in_both_directions_at_once() {
        let mut sent = vec![0; 1 << 20];
        fastrand::Rng::with_seed(7).fill(&mut sent);
        let (near, far) = UnixStream::pair().unwrap();
        let users = [near, far].map(|lines| {
            let (user, plain) = UnixStream::pair().unwrap();
            thread::spawn(move || {
                let [plain, lines] = [&plain, &lines].map(|it| Ends(it.as_fd(), it.as_fd()));
                run(plain, lines, || ()).unwrap();
            });
            user
        });
        thread::scope(|scope| {
            for mut user in &users {
                let sent = &sent;
                scope.spawn(move || user.write_all(sent).unwrap());
                scope.spawn(move || {
                    let mut received = vec![0; sent.len()];
                    user.read_exact(&mut received).unwrap();
                    assert!(received == *sent);
                });
            }
        });
        let [near, mut far] = users;
        drop(near);
        assert_eq!(far.read(&mut [0]).unwrap(), 0, "the end is passed on");
    }
}
