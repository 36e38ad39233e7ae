//! One connection's packets: acknowledgements, repeats, notifications and the forms of errors.

use bytes::{Bytes, BytesMut};

use super::frame::{self, Deframer, Frame};
use super::{Answer, Refusal};

/// What a client asks for.
pub(super) enum Incoming {
    Packet(Bytes),
    Interrupt,
}

/// How an error's text can be sent.
#[derive(Clone, Copy, Default)]
pub(super) enum ErrorForm {
    #[default]
    NumberOnly,
    /// gdb's `E.text`.
    Text,
    /// lldb's `Enn;hex`.
    Hexadecimal,
}

/// Bytes from a client and for it.
#[derive(Default)]
pub struct Channel {
    deframer: Deframer,
    /// Not yet taken by the link.
    pub output: BytesMut,
    /// The last packet sent, for a client that asks for it again.
    last_sent: Vec<u8>,
    /// A packet that was received, and is for the channel's next owner.
    pub(super) deferred: Option<Bytes>,
    pub(super) no_ack: bool,
    pub(super) error_form: ErrorForm,
}

impl Channel {
    pub fn receive(&mut self, bytes: &[u8]) {
        self.deframer.feed(bytes);
    }

    /// The next request. None is given while there is output, which bounds the memory for that.
    pub(super) fn next(&mut self) -> Option<Incoming> {
        if let Some(packet) = self.deferred.take() {
            return Some(Incoming::Packet(packet));
        }
        while self.output.is_empty() {
            match self.deframer.next()? {
                Frame::Interrupt => return Some(Incoming::Interrupt),
                Frame::Nack if self.no_ack || self.last_sent.is_empty() => {}
                Frame::Nack => frame::put_packet(&mut self.output, &self.last_sent),
                Frame::Corrupt if !self.no_ack => self.output.extend(b"-"),
                Frame::Corrupt => self.answer(Err(Refusal::Corrupt)),
                Frame::Oversized => {
                    self.acknowledge();
                    self.answer(Err(Refusal::Oversized));
                }
                Frame::Packet(packet) => {
                    log::debug!("<- {}", excerpt(&packet));
                    self.acknowledge();
                    return Some(Incoming::Packet(packet));
                }
            }
        }
        None
    }

    fn acknowledge(&mut self) {
        if !self.no_ack {
            self.output.extend(b"+");
        }
    }

    pub(super) fn answer(&mut self, answer: Answer) {
        match answer {
            Ok(None) => {}
            Ok(Some(body)) => self.send(body),
            Err(refusal) => self.send(self.error(&refusal)),
        }
    }

    pub(super) fn send(&mut self, body: Vec<u8>) {
        log::debug!("-> {}", excerpt(&body));
        frame::put_packet(&mut self.output, &body);
        self.last_sent = body;
    }

    /// Sends a packet that answers nothing, and is not acknowledged.
    pub(super) fn notify(&mut self, body: &[u8]) {
        log::debug!("-> %{}", excerpt(body));
        let start = self.output.len();
        frame::put_packet(&mut self.output, body);
        self.output[start] = b'%';
    }

    fn error(&self, refusal: &Refusal) -> Vec<u8> {
        let text = refusal.to_string();
        log::debug!("refused: {text}");
        match self.error_form {
            ErrorForm::NumberOnly => "E01".into(),
            ErrorForm::Text => error_with_text(&text),
            ErrorForm::Hexadecimal => format!("E01;{}", hex::encode(text)).into(),
        }
    }

    /// Answers the deferred packet with an error whose text any gdb shows.
    pub fn turn_away(&mut self) {
        self.deferred = None;
        self.error_form = ErrorForm::Text;
        self.answer(Err(Refusal::Occupied));
    }
}

pub(super) fn error_with_text(text: &str) -> Vec<u8> {
    format!("E.{}", text.replace(['#', '$', '*', '}'], "?")).into()
}

/// The start of a packet, printable, for the trace.
fn excerpt(body: &[u8]) -> String {
    const MOST: usize = 400;
    let more = if body.len() > MOST {
        format!("… ({} bytes)", body.len())
    } else {
        String::new()
    };
    format!("{}{more}", body[..body.len().min(MOST)].escape_ascii())
}
