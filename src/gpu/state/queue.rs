//! A queue: the layout of its save area, its scratch ring, its dispatches and its debugger memory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use wavestub_arch::instruction::{ASSERT_TRAP, TRAP_BYTES};
use wavestub_arch::save_area::{self, Corrupt, Header, Record};
use wavestub_arch::{ScratchRing, Target};
use wavestub_kfd::{QueueEntry, QueueId};

use super::dispatch::PACKET_BYTES;
use super::{Dispatch, Memory, WaveId};
use crate::gpu::{Agent, Result};
use crate::linux::undo::{Change, Key};

/// In `amd_queue_t`, counted from the read index: `compute_tmpring_size`.
const SCRATCH_SIZE_OFFSET: u64 = 12;
/// Likewise: `scratch_backing_memory_location`.
const SCRATCH_BACKING_OFFSET: u64 = 32;
/// The debugger's memory is cut into chunks of one instruction and a trap that guards its end.
const CHUNK_BYTES: usize = 32;
/// Far more than the control stack of the largest GPU.
const MAX_CONTROL_STACK_BYTES: u32 = 1 << 20;

/// One saved wave's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub record: Record,
    pub xcc: u32,
    /// Its workgroup's LDS.
    pub lds: Option<u64>,
}

/// Whether a queue runs, and if not, whether it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// It runs again as soon as one of its waves has reason to.
    Suspended,
    /// One of its waves has stopped, so it stays suspended until the client's next resume.
    Inspected,
}

/// An AQL queue on a GPU that can be debugged.
pub struct Queue {
    entry: QueueEntry,
    pub(super) target: &'static Target,
    xccs: u32,
    engines: u32,
    phase: Phase,
    /// How many times it was suspended.
    pub(super) epoch: u64,
    /// Whether its first waves may have started before debugging did.
    pub(super) predates_us: bool,
    /// Whether it ran, since its last suspension, while new waves were halted at launch.
    pub(super) ran_with_launch_halt: bool,
    /// Whether its save area could not be decoded, which the user has been told.
    pub(super) corrupt: bool,
    pub(super) slots: Vec<Slot>,
    /// What `slots` was decoded from: for each XCC, its wave data's end and size, and its stack.
    stacks: Vec<(u32, u64, u32, Vec<u32>)>,
    /// Whether the save area already holds as halted every wave that the table has not marked,
    /// so that a resume need not look at those.
    pub(super) unmarked_are_halted: bool,
    /// The waves that were not halted when it was last resumed.
    pub(super) movers: Vec<WaveId>,
    /// Where the trap handler parks its waves, once one has been seen there.
    pub(super) handler_parking: Option<u64>,
    dispatches: HashMap<u64, Arc<Dispatch>>,
    /// The start and size of the debugger's executable memory.
    debugger_memory: (u64, usize),
    /// Where each copied instruction is, by its own address and its bytes.
    copies: HashMap<(Option<u64>, Vec<u8>), u64>,
}

/// The number of the packet that is at `position` in a ring of so many `packets`.
///
/// Dispatches that overlap can lie anywhere from the read index to a whole ring past it, and the
/// write index can be further still. A packet that cannot be among those is just behind them.
fn packet_number(position: u64, packets: u64, read: u64, written: u64) -> u64 {
    let ahead = read.saturating_add((position + packets - read % packets) % packets);
    match ahead.checked_sub(packets) {
        Some(behind) if ahead >= written => behind,
        _ => ahead,
    }
}

impl Queue {
    pub(super) fn new(entry: QueueEntry, agent: &Agent, target: &'static Target) -> Self {
        Self {
            entry,
            target,
            xccs: agent.xccs(),
            engines: agent.engines(),
            phase: Phase::Running,
            epoch: 0,
            predates_us: false,
            ran_with_launch_halt: false,
            corrupt: false,
            slots: Vec::new(),
            stacks: Vec::new(),
            unmarked_are_halted: false,
            movers: Vec::new(),
            handler_parking: None,
            dispatches: HashMap::new(),
            debugger_memory: (0, 0),
            copies: HashMap::new(),
        }
    }

    pub fn id(&self) -> QueueId {
        self.entry.queue_id
    }

    pub fn entry(&self) -> QueueEntry {
        self.entry
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn note_suspension(&mut self) {
        self.phase = Phase::Suspended;
        self.epoch += 1;
    }

    /// `halts_new_waves` is the driver's launch mode.
    pub fn note_resumption(&mut self, halts_new_waves: bool) {
        (self.phase, self.ran_with_launch_halt) = (Phase::Running, halts_new_waves);
    }

    /// Keeps a suspended queue so for the client, or ends that.
    pub fn set_inspected(&mut self, is_inspected: bool) {
        self.phase = match self.phase {
            Phase::Running => Phase::Running,
            _ if is_inspected => Phase::Inspected,
            _ => Phase::Suspended,
        };
    }

    /// Its waves may have started before debugging did.
    pub fn distrust_waves(&mut self) {
        self.predates_us = true;
    }

    /// The start of an XCC's save area.
    fn area(&self, xcc: u32) -> u64 {
        let size = u64::from(self.entry.ctx_save_restore_area_size);
        // No address of a process comes near the top, so this keeps later sums from overflowing.
        self.entry.ctx_save_restore_address.min(u64::MAX >> 1) + u64::from(xcc) * size
    }

    /// Decodes the control stacks of the last suspension. Says whether the slots are as before.
    pub(super) fn read_slots(&mut self, memory: &Memory) -> Result<bool> {
        let mut stacks = Vec::new();
        for xcc in 0..self.xccs {
            let area = self.area(xcc);
            let header = Header::parse(&memory.read_pod(area)?);
            if xcc == 0 && header.debugger_offset != 0 {
                self.debugger_memory = (
                    area + u64::from(header.debugger_offset),
                    header.debugger_size as usize,
                );
            }
            if header.control_stack_size == 0 && header.wave_state_size == 0 {
                continue;
            }
            header.check(self.entry.ctx_save_restore_area_size)?;
            if header.control_stack_size > MAX_CONTROL_STACK_BYTES {
                return Err(Corrupt::Header(header).into());
            }
            let mut stack = vec![0u32; header.control_stack_size as usize / 4];
            memory.read(
                area + u64::from(header.control_stack_offset),
                bytemuck::cast_slice_mut(&mut stack),
            )?;
            let end = area + u64::from(header.wave_state_offset);
            stacks.push((xcc, end, header.wave_state_size, stack));
        }
        if stacks == self.stacks {
            return Ok(true);
        }
        let mut slots = Vec::new();
        for &(xcc, end, size, ref stack) in &stacks {
            let records = save_area::walk(self.target.family, stack, end, size)?;
            let mut lds = None;
            slots.extend(records.into_iter().map(|record| {
                lds = record.lds().or(lds);
                Slot { record, xcc, lds }
            }));
        }
        if memory.is_partial() {
            let is_kept = |slot: &Slot| {
                let length = slot.record.end().saturating_sub(slot.record.start) as usize;
                memory.read_some(slot.record.start, &mut vec![0; length]) == length
            };
            slots.retain(is_kept);
        }
        self.stacks = stacks;
        Ok(std::mem::replace(&mut self.slots, slots) == self.slots)
    }

    /// The memory that says which waves it has, and where they are saved.
    pub(super) fn outline(&self, memory: &Memory) -> Vec<Range<u64>> {
        let stacks = (0..self.xccs).flat_map(|xcc| {
            let header = memory
                .read_pod(self.area(xcc))
                .map(|bytes| Header::parse(&bytes))
                .unwrap_or_default();
            let stack = self.area(xcc) + u64::from(header.control_stack_offset);
            [
                self.area(xcc)..self.area(xcc) + Header::BYTES as u64,
                stack..stack + u64::from(header.control_stack_size.min(MAX_CONTROL_STACK_BYTES)),
            ]
        });
        let indices = [
            self.entry.read_pointer_address,
            self.entry.write_pointer_address,
        ];
        stacks
            .chain(indices.map(|at| at..at.saturating_add(SCRATCH_BACKING_OFFSET + 8)))
            .collect()
    }

    /// Its scratch memory, which the runtime can replace while the queue runs.
    pub(super) fn scratch(&self, memory: &Memory) -> Result<ScratchRing> {
        let field = |offset| self.entry.read_pointer_address.saturating_add(offset);
        Ok(ScratchRing {
            backing: memory.read_pod(field(SCRATCH_BACKING_OFFSET))?,
            size_word: memory.read_pod(field(SCRATCH_SIZE_OFFSET))?,
            engines: self.engines,
        })
    }

    /// The latest dispatch whose packet has this index in the ring.
    pub(super) fn dispatch(&mut self, memory: &Memory, index: u32) -> Option<Arc<Dispatch>> {
        let (index, packets) = (
            u64::from(index),
            u64::from(self.entry.ring_size) / PACKET_BYTES,
        );
        if index >= packets {
            return None;
        }
        // A core may lack the indices; the packet is right regardless.
        let read = memory.read_pod(self.entry.read_pointer_address);
        let written = memory.read_pod(self.entry.write_pointer_address);
        let id = packet_number(
            index,
            packets,
            read.unwrap_or(index),
            written.unwrap_or(u64::MAX),
        );
        if !self.dispatches.contains_key(&id) {
            let address = self
                .entry
                .ring_base_address
                .checked_add(index * PACKET_BYTES)?;
            self.dispatches
                .insert(id, Arc::new(Dispatch::read(memory, id, address)?));
        }
        self.dispatches.get(&id).cloned()
    }

    /// Forgets the dispatches that no wave belongs to.
    pub(super) fn prune_dispatches(&mut self) {
        self.dispatches
            .retain(|_, dispatch| Arc::strong_count(dispatch) > 1);
    }

    /// The address of a copy of `instruction` in the debugger's memory, if there is room.
    /// `origin` is where the program has it, unless it is our own.
    pub(super) fn copy_of(
        &mut self,
        memory: &Memory,
        origin: Option<u64>,
        instruction: &[u8],
    ) -> Option<u64> {
        let key = (origin, instruction.to_vec());
        if let Some(&address) = self.copies.get(&key) {
            return Some(address);
        }
        let (start, size) = self.debugger_memory;
        let end = (self.copies.len() + 1) * CHUNK_BYTES;
        if end > size {
            return None;
        }
        let chunk = [instruction, &self.target.family.trap(ASSERT_TRAP)].concat();
        let address = start + (end - chunk.len()) as u64;
        memory.write(address, &chunk).ok()?;
        if let Some(origin) = origin {
            let size = instruction.len() as u64;
            memory.record(Change::Copy {
                at: address,
                origin,
                size,
            });
        }
        self.copies.insert(key, address);
        Some(address)
    }

    /// Takes its copies out of the undo log, since its waves have gone or have left them.
    pub(super) fn retire(self, memory: &Memory) {
        self.copies
            .into_values()
            .for_each(|at| memory.erase(Key::Copy(at)));
    }

    /// Where the runtime's trap handler has been seen to park a wave.
    #[cfg(test)]
    pub(in crate::gpu) fn handler_parking(&self) -> Option<u64> {
        self.handler_parking
    }

    /// An address at which a wave can safely be halted.
    pub(super) fn parking(&mut self, memory: &Memory) -> Option<u64> {
        let trap: [u8; TRAP_BYTES] = self.target.family.trap(ASSERT_TRAP);
        self.handler_parking
            .or_else(|| self.copy_of(memory, None, &trap))
    }
}
