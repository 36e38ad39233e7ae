//! The byte level of the remote protocol: packets, checksums, escapes and acknowledgements.

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// The largest packet body that we accept, and advertise.
pub const PACKET_SIZE: usize = 128 * 1024;

const INTERRUPT: u8 = 0x03;
const ESCAPE: u8 = b'}';
const ESCAPE_MASK: u8 = 0x20;

/// One unit of what a client sends.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame {
    Packet(Bytes),
    /// A packet whose checksum is wrong.
    Corrupt,
    /// A packet longer than [`PACKET_SIZE`]; its bytes are dropped as they arrive.
    Oversized,
    Nack,
    Interrupt,
}

/// Cuts a byte stream into frames. It never holds much more than one packet.
#[derive(Default)]
pub struct Deframer {
    buffer: BytesMut,
    /// How much of the buffered packet is known to hold no delimiter.
    scanned: usize,
    overflowed: bool,
}

impl Deframer {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next whole frame. Acknowledgements and noise between packets are passed over.
    pub fn next(&mut self) -> Option<Frame> {
        loop {
            let frame = match *self.buffer.first()? {
                b'$' => self.packet()?,
                byte => {
                    self.buffer.advance(1);
                    match byte {
                        b'-' => Some(Frame::Nack),
                        INTERRUPT => Some(Frame::Interrupt),
                        _ => None,
                    }
                }
            };
            if frame.is_some() {
                return frame;
            }
        }
    }

    /// `None` until the packet at the buffer's start is whole; `Some(None)` if another cut it off.
    fn packet(&mut self) -> Option<Option<Frame>> {
        let from = self.scanned.max(1);
        let Some(found) = memchr::memchr2(b'#', b'$', &self.buffer[from..]) else {
            if self.buffer.len() > PACKET_SIZE + 1 {
                self.overflowed = true;
                self.buffer.truncate(1);
            }
            self.scanned = self.buffer.len();
            return None;
        };
        let end = from + found;
        let whole = self.buffer[end] == b'#';
        if whole && self.buffer.len() < end + 3 {
            return None;
        }
        let body = self.buffer.split_to(end).split_off(1);
        let oversized = std::mem::take(&mut self.overflowed) || body.len() > PACKET_SIZE;
        self.scanned = 0;
        if !whole {
            return Some(None);
        }
        let mut sum = [0];
        let sound = hex::decode_to_slice(&self.buffer.split_to(3)[1..], &mut sum).is_ok();
        Some(Some(match oversized {
            true => Frame::Oversized,
            false if sound && sum[0] == checksum(&body) => Frame::Packet(body.freeze()),
            false => Frame::Corrupt,
        }))
    }
}

fn checksum(body: &[u8]) -> u8 {
    body.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

/// Appends `body`, already escaped where it needs to be, as a packet.
pub fn put_packet(out: &mut BytesMut, body: &[u8]) {
    out.put_u8(b'$');
    out.put_slice(body);
    out.put_slice(format!("#{:02x}", checksum(body)).as_bytes());
}

fn is_special(byte: &u8) -> bool {
    matches!(*byte, b'#' | b'$' | b'*' | ESCAPE)
}

/// Appends bytes in the protocol's binary form.
pub fn put_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    out.reserve(bytes.len());
    for piece in bytes.split_inclusive(is_special) {
        out.extend_from_slice(piece);
        if let Some(last) = out.pop_if(|last| is_special(last)) {
            out.extend([ESCAPE, last ^ ESCAPE_MASK]);
        }
    }
}

/// The same with runs of a byte counted, which only a reply may have. Files are full of zeros.
pub fn put_compressed(out: &mut Vec<u8>, bytes: &[u8]) {
    /// A count of repeats is sent as the printable character that is this much greater.
    const BIAS: u8 = 29;
    const LONGEST: usize = 1 + (b'|' - BIAS) as usize;
    for mut run in bytes
        .chunk_by(|a, b| a == b)
        .flat_map(|run| run.chunks(LONGEST))
    {
        // gdb and lldb disagree on what is repeated after an escape.
        if run.len() > 3 && !is_special(&run[0]) {
            let repeats = (3..run.len() as u8)
                .rfind(|it| !is_special(&(it + BIAS)))
                .unwrap_or(3);
            out.extend([run[0], b'*', repeats + BIAS]);
            run = &run[1 + usize::from(repeats)..];
        }
        match run {
            [byte] if !is_special(byte) => out.push(*byte),
            _ => put_escaped(out, run),
        }
    }
}

/// Bytes as hexadecimal digits, several times faster than `hex::encode`.
pub fn hexadecimal(bytes: &[u8]) -> Vec<u8> {
    let mut digits = vec![0; 2 * bytes.len()];
    hex::encode_to_slice(bytes, &mut digits).expect("there are two digits for each byte");
    digits
}

/// Undoes [`put_escaped`].
pub fn unescape(escaped: &[u8]) -> Vec<u8> {
    let mut bytes = escaped.iter().copied();
    let next = || match bytes.next()? {
        ESCAPE => Some(bytes.next()? ^ ESCAPE_MASK),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(stream: &[u8], rng: &mut fastrand::Rng) -> Vec<Frame> {
        let mut deframer = Deframer::default();
        let mut frames = Vec::new();
        for piece in stream.chunks(rng.usize(1..=5000)) {
            deframer.feed(piece);
            frames.extend(std::iter::from_fn(|| deframer.next()));
            assert!(deframer.buffer.len() <= PACKET_SIZE + 5004);
        }
        frames
    }

    #[test]
    fn escaped_packets_survive_any_cutting_of_the_stream() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut stream, mut sent) = (BytesMut::new(), Vec::new());
            for _ in 0..rng.usize(1..20) {
                let bytes: Vec<u8> = (0..rng.usize(..600)).map(|_| rng.u8(..)).collect();
                let mut body = Vec::new();
                put_escaped(&mut body, &bytes);
                assert_eq!(unescape(&body), bytes);
                stream.put_u8(b'+');
                put_packet(&mut stream, &body);
                sent.push(Frame::Packet(body.into()));
            }
            assert_eq!(frames(&stream, &mut rng), sent);
        }
    }

    #[test]
    fn runs_of_any_length_and_byte_come_back_whole() {
        let mut rng = fastrand::Rng::with_seed(2);
        for length in 0..300 {
            let bytes = [
                vec![rng.u8(..); length],
                vec![b"#$*}\0"[length % 5]; rng.usize(..20)],
            ]
            .concat();
            let (mut body, mut plain) = (Vec::new(), Vec::new());
            put_compressed(&mut body, &bytes);
            assert!(!body.contains(&b'#') && !body.contains(&b'$'));
            let mut rest = body.into_iter();
            while let Some(byte) = rest.next() {
                match byte {
                    b'*' => plain.extend(vec![
                        plain[plain.len() - 1];
                        usize::from(rest.next().unwrap() - 29)
                    ]),
                    _ => plain.push(byte),
                }
            }
            assert_eq!(unescape(&plain), bytes);
        }
    }

    #[test]
    fn a_sound_packet_is_found_after_each_kind_of_bad_one() {
        let mut stream = b"$g#00$g#zz$cut-off$?#3f-\x03$".to_vec();
        stream.extend(vec![b'a'; 3 * PACKET_SIZE]);
        stream.extend(b"#00$g#67");
        let packet = |body: &'static str| Frame::Packet(body.into());
        let expected = [
            Frame::Corrupt,
            Frame::Corrupt,
            packet("?"),
            Frame::Nack,
            Frame::Interrupt,
            Frame::Oversized,
            packet("g"),
        ];
        for seed in 0..20 {
            assert_eq!(
                frames(&stream, &mut fastrand::Rng::with_seed(seed)),
                expected
            );
        }
    }
}
