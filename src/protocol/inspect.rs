//! Hands gdbstub the packets that name no thread: registers, writes to memory, the description and `monitor`.
//!
//! gdbstub treats a bad packet as the end of its session. So each packet gets an engine of its own,
//! on a connection in memory, and the engine's fatal error becomes a plain error reply.

use std::convert::Infallible;
use std::num::NonZeroUsize;

use bytes::BytesMut;
use gdbstub::arch::{Arch, RegId, Registers};
use gdbstub::conn::Connection;
use gdbstub::stub::GdbStubBuilder;
use gdbstub::stub::state_machine::GdbStubStateMachine;
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::single_register_access::{
    SingleRegisterAccess, SingleRegisterAccessOps,
};
use gdbstub::target::ext::base::singlethread::SingleThreadBase;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::ext::target_description_xml_override::{
    TargetDescriptionXmlOverride, TargetDescriptionXmlOverrideOps,
};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::channel::error_with_text;
use super::files::copy_part;
use super::frame::{self, PACKET_SIZE};
use super::request::ThreadPattern;
use super::{Answer, Refusal, Session, reply};
use crate::debuggee::ThreadId;
use crate::view::{Client, View, ViewError};

/// Room in the engine's buffer for any reply but a piece of the description.
const SMALL_REPLY: usize = 1024;
/// The most text in one `O` packet, which doubles it.
const MOST_TEXT: usize = 4096;

impl Session<'_> {
    pub(super) fn inspect(&mut self, packet: &[u8], thread: Option<ThreadPattern>) -> Answer {
        let needs_thread = !packet.starts_with(b"q");
        let id = match self.named_or_selected(thread) {
            Err(refusal) if needs_thread => return Err(refusal),
            found => found.ok(),
        };
        let room = if packet.starts_with(b"qXfer:") {
            PACKET_SIZE / 2
        } else {
            SMALL_REPLY
        };
        let mut target = Inspector {
            view: &mut self.view,
            id,
            failure: None,
        };
        let replies = run_engine(&mut target, packet, room).map_err(Refusal::Engine)?;
        let Inspector { failure, .. } = target;
        match failure {
            // lldb reads `xx` as zeros.
            Some(ViewError::Unavailable(size)) if self.client() == Client::Gdb => {
                return reply("xx".repeat(size));
            }
            // For a register, even a gdb that has not asked for such text shows it.
            Some(failure) if self.client() == Client::Gdb && packet.starts_with(b"P") => {
                return reply(error_with_text(&failure.to_string()));
            }
            Some(failure) => return Err(failure.into()),
            None => {}
        }
        let bodies = replies.split(|byte| *byte == b'$').skip(1);
        let mut bodies: Vec<_> = bodies
            .map(|packet| packet[..packet.len().saturating_sub(3)].to_vec())
            .collect();
        let last = bodies.pop();
        for text in bodies {
            self.channel.send(text);
        }
        Ok(Some(last.unwrap_or_default()))
    }
}

fn run_engine(target: &mut Inspector, packet: &[u8], room: usize) -> Result<Vec<u8>, String> {
    let mut framed = BytesMut::new();
    frame::put_packet(&mut framed, packet);
    let mut replies = Vec::new();
    let engine = GdbStubBuilder::new(Replies(&mut replies))
        .packet_buffer_size(framed.len() + room)
        .build();
    let mut machine = engine
        .map_err(|error| error.to_string())?
        .run_state_machine(target);
    for byte in framed {
        machine = match machine {
            Ok(GdbStubStateMachine::Idle(idle)) => idle.incoming_data(target, byte),
            other => other,
        };
    }
    machine.map(drop).map_err(|error| error.to_string())?;
    Ok(replies)
}

struct Replies<'a>(&'a mut Vec<u8>);

impl Connection for Replies<'_> {
    type Error = Infallible;

    fn write(&mut self, byte: u8) -> Result<(), Infallible> {
        self.0.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// The view gives registers their meaning, so gdbstub only carries bytes and numbers.
enum Carrier {}

impl Arch for Carrier {
    type Usize = u64;
    type Registers = Packed;
    type BreakpointKind = usize;
    type RegId = Number;
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Packed(Vec<u8>);

impl Registers for Packed {
    type ProgramCounter = u64;

    fn pc(&self) -> u64 {
        let at = crate::view::RIP * 8;
        self.0
            .get(at..at + 8)
            .map_or(0, bytemuck::pod_read_unaligned)
    }

    fn gdb_serialize(&self, write_byte: impl FnMut(Option<u8>)) {
        self.0.iter().copied().map(Some).for_each(write_byte);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.to_vec();
        Ok(())
    }
}

#[derive(Debug)]
struct Number(usize);

impl RegId for Number {
    fn from_raw_id(number: usize) -> Option<(Self, Option<NonZeroUsize>)> {
        Some((Self(number), None))
    }
}

/// The selected thread, as a single-threaded gdbstub target.
struct Inspector<'a, 'd> {
    view: &'a mut View<'d>,
    /// There is none while there is no process.
    id: Option<ThreadId>,
    /// The error in full; gdbstub's replies carry only a number.
    failure: Option<ViewError>,
}

impl<'d> Inspector<'_, 'd> {
    fn ask<T>(
        &mut self,
        question: impl FnOnce(&mut View<'d>, ThreadId) -> Result<T, ViewError>,
    ) -> TargetResult<T, Self> {
        question(self.view, self.id.ok_or(TargetError::NonFatal)?).map_err(|error| {
            self.failure = Some(error);
            TargetError::NonFatal
        })
    }
}

impl Target for Inspector<'_, '_> {
    type Arch = Carrier;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, Carrier, Infallible> {
        BaseOps::SingleThread(self)
    }

    fn guard_rail_implicit_sw_breakpoints(&self) -> bool {
        true
    }

    fn support_target_description_xml_override(
        &mut self,
    ) -> Option<TargetDescriptionXmlOverrideOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }
}

impl SingleThreadBase for Inspector<'_, '_> {
    fn read_registers(&mut self, registers: &mut Packed) -> TargetResult<(), Self> {
        registers.0 = self.ask(View::read_registers)?;
        Ok(())
    }

    fn write_registers(&mut self, registers: &Packed) -> TargetResult<(), Self> {
        self.ask(|view, id| view.write_registers(id, &registers.0))
    }

    fn support_single_register_access(&mut self) -> Option<SingleRegisterAccessOps<'_, (), Self>> {
        Some(self)
    }

    fn read_addrs(&mut self, address: u64, bytes: &mut [u8]) -> TargetResult<usize, Self> {
        self.ask(|view, id| view.read_memory(id, address, bytes))
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8]) -> TargetResult<(), Self> {
        self.ask(|view, id| view.write_memory(id, address, bytes))
    }
}

impl SingleRegisterAccess<()> for Inspector<'_, '_> {
    fn read_register(
        &mut self,
        (): (),
        number: Number,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let value = self.ask(|view, id| view.read_register(id, number.0))?;
        Ok(copy_part(&value, 0, value.len(), buffer))
    }

    fn write_register(&mut self, (): (), number: Number, value: &[u8]) -> TargetResult<(), Self> {
        self.ask(|view, id| view.write_register(id, number.0, value))
    }
}

impl TargetDescriptionXmlOverride for Inspector<'_, '_> {
    fn target_description_xml(
        &self,
        annex: &[u8],
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        if annex != b"target.xml" {
            return Err(TargetError::Errno(libc::ENOENT as u8));
        }
        Ok(copy_part(
            self.view.description().as_bytes(),
            offset,
            length,
            buffer,
        ))
    }
}

impl MonitorCmd for Inspector<'_, '_> {
    fn handle_monitor_cmd(
        &mut self,
        command: &[u8],
        mut console: ConsoleOutput<'_>,
    ) -> Result<(), Infallible> {
        let text = self
            .view
            .monitor(self.id, &String::from_utf8_lossy(command));
        for piece in text.as_bytes().chunks(MOST_TEXT) {
            console.write_raw(piece);
            console.flush();
        }
        Ok(())
    }
}
