//! What a wave needs from the rest of the GPU, and what it reports back.

use std::fmt;

use crate::{CodeCache, Family, TrapHandler};

/// The kind of a memory access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store.
    Write,
    /// A read-modify-write.
    Atomic,
    /// An instruction fetch.
    Execute,
}

/// Why an access was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultCause {
    /// Nothing is mapped there.
    NotPresent,
    /// The page forbids this kind of access.
    Protection,
    /// The address lies in no aperture. It never reaches [`Memory`].
    Aperture,
}

/// A refused access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The first byte refused.
    pub address: u64,
    /// What was tried.
    pub access: Access,
    /// Why it was refused.
    pub cause: FaultCause,
}

/// The GPU's view of a process's address space.
///
/// Neighbouring lanes are joined into one call of up to 1 KiB, which may cross a page.
pub trait Memory {
    /// Reads code. The range is aligned and lies within one 4 KiB page.
    fn fetch(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault>;
    /// Reads data.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault>;
    /// Writes data.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault>;
    /// Atomically replaces the aligned value of `size` bytes (4 or 8) by `update` of
    /// it, and returns the old value. `update` may be called more than once.
    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Fault>;
    /// Hears of an access to LDS, which the wave makes by itself.
    fn note_lds(&mut self, _access: Access, _offset: u32, _length: usize) {}
}

/// Where flat addresses reach LDS and private memory. LDS's aperture spans 4 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Apertures {
    /// The flat address of LDS offset 0.
    pub shared_base: u64,
    /// The flat address of private offset 0.
    pub private_base: u64,
    /// The last address of the private aperture.
    pub private_limit: u64,
}

impl Default for Apertures {
    /// The apertures that KFD sets from gfx9 on.
    fn default() -> Self {
        Self {
            shared_base: 1 << 48,
            private_base: 2 << 48,
            private_limit: 2 << 48 | u64::from(u32::MAX),
        }
    }
}

impl Apertures {
    /// The apertures that the driver sets on a family.
    pub fn of(family: Family) -> Self {
        match family {
            Family::Gfx125 => Self {
                shared_base: 2 << 60,
                private_base: 1 << 60,
                private_limit: (1 << 60) + (1 << 57) - 1,
            },
            _ => Self::default(),
        }
    }
}

/// The accesses that an address watch reports, in the order of KFD's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchMode {
    /// Loads.
    Read,
    /// Stores and atomics.
    NonRead,
    /// Atomics.
    Atomic,
    /// Everything.
    All,
}

/// An address watch. It hits on a byte whose address equals `address` under `mask`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    /// An address in the watched range.
    pub address: u64,
    /// The address bits that are compared, the high ones included.
    pub mask: u64,
    /// The accesses that count.
    pub mode: WatchMode,
}

/// Everything outside its registers that a wave can touch in one call of `run`.
pub struct Context<'a> {
    /// Global memory, which also backs private memory.
    pub memory: &'a mut dyn Memory,
    /// Decoded code of this address space.
    pub code: &'a mut CodeCache,
    /// The workgroup's LDS. Beyond its end, reads give zero and writes are dropped.
    pub lds: &'a mut [u8],
    /// Whether such an access is also an address error, as gfx1250's debugger can ask.
    pub checks_lds: bool,
    /// How many waves have signalled the workgroup's split barrier since it last completed.
    pub barrier_signals: u32,
    /// The flat apertures.
    pub apertures: Apertures,
    /// Where traps go.
    pub handler: TrapHandler,
    /// The device's address watches.
    pub watches: [Option<Watch>; 4],
    /// The answer to a wave that asks for its queue's doorbell.
    pub doorbell_id: u32,
    /// What the real-time counter, which ticks at 100 MHz, reads.
    pub clock: u64,
}

/// Why [`Wave::run`](crate::Wave::run) returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Yield {
    /// The budget is spent.
    Budget,
    /// The wave ran `s_endpgm`.
    End,
    /// The pc is at `s_barrier` or `s_barrier_wait`. Once the whole workgroup has arrived, call
    /// [`Wave::pass_barrier`](crate::Wave::pass_barrier). Run before that, the wave
    /// yields this again.
    Barrier,
    /// The wave ran `s_barrier_signal`, which is how it arrives at a split barrier.
    BarrierSignal,
    /// Like [`Self::Barrier`], for the barrier of a cluster.
    ClusterBarrier,
    /// The wave has signalled its cluster's barrier, for its whole workgroup.
    ClusterSignal,
    /// The pc is at `ds_gws_barrier`, which works like [`Self::Barrier`] across workgroups.
    /// Pass it with [`Wave::pass_grid_barrier`](crate::Wave::pass_grid_barrier).
    GridBarrier {
        /// How many waves meet there.
        waves: u32,
    },
    /// The wave is halted, outside the trap handler.
    Halt,
    /// The wave ran `s_sleep`: it probably waits for another wave or for the host.
    Sleep,
    /// The wave sent an interrupt message.
    Interrupt {
        /// The message's payload.
        m0: u32,
        /// Whether the trap handler sent it.
        privileged: bool,
    },
    /// An access was refused, and nothing is raised yet: pass [`Trap::Memory`](crate::Trap)
    /// to [`Wave::raise`](crate::Wave::raise) now or later. A data access is complete,
    /// with zeros for what it could not read. A fetch leaves the pc where it was, and so
    /// does a page fault with XNACK on.
    Fault(Fault),
    /// An enabled address watch hit. The access is complete and the flag is set: pass
    /// [`Trap::Flagged`](crate::Trap) to [`Wave::raise`](crate::Wave::raise) now or later.
    Watch,
    /// Like [`Self::Watch`], for an enabled arithmetic exception.
    Arithmetic,
    /// The pc is at an instruction that the interpreter does not model.
    Unknown(UnknownInstruction),
}

/// An instruction that the interpreter does not model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownInstruction {
    /// The target's name.
    pub target: &'static str,
    /// Where the instruction is.
    pub pc: u64,
    /// Its encoding and opcode, or its mnemonic and the feature that is missing.
    pub name: String,
    /// Its words.
    pub words: Vec<u32>,
}

impl fmt::Display for UnknownInstruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            target,
            pc,
            name,
            words,
        } = self;
        write!(
            f,
            "unknown {target} instruction at {pc:#x}: {name}, encoded as"
        )?;
        words.iter().try_for_each(|word| write!(f, " {word:08X}"))
    }
}

impl std::error::Error for UnknownInstruction {}
