//! Events, and why waves stop.

use std::fmt;

use nix::sys::signal::Signal;
use wavestub_arch::access::Kind;
use wavestub_kfd::{Exceptions, GpuId, MemoryException, QueueId, TrapMask};

use super::{Lane, Watch, WaveId};

/// Something that the client may have to hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The runtime is up and waits for [`Gpu::release_runtime`](super::Gpu::release_runtime).
    RuntimeLoaded {
        /// The host function that it calls around each change to its code objects.
        r_brk: u64,
    },
    /// The runtime has shut down, with all its code objects, and waits likewise.
    RuntimeUnloaded,
    /// A wave has a [`Stop`]. Its queue stays suspended until the next resume.
    WaveStopped(WaveId),
    /// A wave ended in a step.
    WaveEnded(WaveId),
    /// A wave's step met a barrier, so these other waves of its workgroup are run through it.
    BarrierCrossed { wave: WaveId, moved: Vec<WaveId> },
    /// A queue or a device failed, and no wave is to blame.
    Fault(Fault),
    /// A sentence for the user.
    Notice(String),
}

/// What the process has at an address that a GPU could not reach. The surest cause comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Nothing.
    Unmapped,
    /// A page that it may only read.
    ReadOnly,
    /// Addresses with no access, such as the runtime keeps around its allocations.
    Reserved,
    /// Ordinary host memory, which a GPU reaches only if it is registered or XNACK is on.
    HostMemory,
}

/// What is known of an access that failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BadAccess {
    /// The device's report, which gives only the page.
    pub page: Option<MemoryException>,
    /// What the instruction did, how many bytes, and at which address, going by its operands.
    pub operands: Option<(Kind, u32, u64)>,
    /// What is at the address, or else at the page.
    pub obstacle: Option<Obstacle>,
    /// Whether the operands are only the likeliest of those that can have failed.
    pub is_probable: bool,
    /// Whether the operands are unknown because the instruction has overwritten them.
    pub overwritten: bool,
    /// Whether the address is one of private memory, and so past the end of that.
    pub is_private: bool,
    /// Likewise for LDS.
    pub is_local: bool,
}

/// Why a wave stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// It ran one of our breakpoints.
    Breakpoint,
    /// It finished a step.
    Step,
    /// It touched watched memory.
    Watchpoint(Watch),
    /// It ran `__builtin_debugtrap`.
    DebugTrap,
    /// It ran an `s_trap` with this id, or 0 for a trap at its start or end.
    Trap(u8),
    /// An assertion failed, or it aborted.
    Assert,
    /// It met an instruction that the hardware does not have.
    IllegalInstruction,
    /// It raised these arithmetic exceptions.
    Arithmetic(TrapMask),
    /// It touched a page that it may not.
    MemoryViolation(BadAccess),
    /// It used an address outside every aperture.
    AddressError(BadAccess),
    /// It was told to move, but another wave's page fault has cost the process its queues.
    Evicted,
}

/// A wave's own stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    pub reason: StopReason,
    /// The lane that caused it, if one stands out.
    pub lane: Option<Lane>,
    /// The instruction that caused it, if it could be found.
    pub instruction: Option<u64>,
    /// Whether the wave stopped right at the cause. Otherwise the lane, the instruction and the
    /// address are the best match for what its registers hold now.
    pub exact: bool,
}

impl Stop {
    /// An exact stop in which no lane stands out.
    pub(in crate::gpu) fn plain(reason: StopReason) -> Self {
        Self {
            reason,
            lane: None,
            instruction: None,
            exact: true,
        }
    }

    /// The signal that stands for it.
    pub fn signal(&self) -> Signal {
        match self.reason {
            StopReason::Breakpoint
            | StopReason::Step
            | StopReason::Watchpoint(_)
            | StopReason::DebugTrap
            | StopReason::Trap(_) => Signal::SIGTRAP,
            StopReason::Assert => Signal::SIGABRT,
            StopReason::IllegalInstruction => Signal::SIGILL,
            StopReason::Arithmetic(_) => Signal::SIGFPE,
            StopReason::MemoryViolation(_) | StopReason::Evicted => Signal::SIGSEGV,
            StopReason::AddressError(_) => Signal::SIGBUS,
        }
    }

    /// What is known of the access, if a bad one is the cause.
    pub fn bad_access(&self) -> Option<BadAccess> {
        match self.reason {
            StopReason::MemoryViolation(access) | StopReason::AddressError(access) => Some(access),
            _ => None,
        }
    }

    /// Whether the program would end here if no debugger were attached.
    pub fn is_fatal(&self) -> bool {
        self.signal() != Signal::SIGTRAP
    }

    /// What the runtime would have been told.
    pub(in crate::gpu) fn exception(&self) -> Exceptions {
        match self.signal() {
            Signal::SIGABRT => Exceptions::WAVE_ABORT,
            Signal::SIGILL => Exceptions::WAVE_ILLEGAL_INSTRUCTION,
            Signal::SIGFPE => Exceptions::WAVE_MATH_ERROR,
            Signal::SIGSEGV => Exceptions::WAVE_MEMORY_VIOLATION,
            Signal::SIGBUS => Exceptions::WAVE_APERTURE_VIOLATION,
            _ => Exceptions::WAVE_TRAP,
        }
    }
}

/// Writes the words for each flag that is set, with commas between.
fn list<T: bitflags::Flags + Copy>(
    f: &mut fmt::Formatter<'_>,
    set: T,
    words: &[(T, &str)],
) -> fmt::Result {
    let found: Vec<_> = words
        .iter()
        .filter(|(flag, _)| set.intersects(*flag))
        .map(|(_, words)| *words)
        .collect();
    f.write_str(&found.join(", "))
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            StopReason::Breakpoint => f.write_str("breakpoint"),
            StopReason::Step => f.write_str("step"),
            StopReason::Watchpoint(watch) => write!(f, "watchpoint at {:#x}", watch.address),
            StopReason::DebugTrap => f.write_str("debug trap"),
            StopReason::Trap(id) => write!(f, "trap {id}"),
            StopReason::Assert => f.write_str("failed assertion or abort"),
            StopReason::IllegalInstruction => f.write_str("illegal instruction"),
            StopReason::Arithmetic(traps) => {
                f.write_str("arithmetic exception: ")?;
                list(
                    f,
                    traps,
                    &[
                        (TrapMask::FP_INVALID, "invalid operation"),
                        (TrapMask::FP_INPUT_DENORMAL, "denormal input"),
                        (TrapMask::FP_DIVIDE_BY_ZERO, "division by zero"),
                        (TrapMask::FP_OVERFLOW, "overflow"),
                        (TrapMask::FP_UNDERFLOW, "underflow"),
                        (TrapMask::FP_INEXACT, "inexact result"),
                        (TrapMask::INT_DIVIDE_BY_ZERO, "integer division by zero"),
                    ],
                )
            }
            StopReason::MemoryViolation(access) => write!(f, "memory violation: {access}"),
            StopReason::AddressError(access) => write!(f, "address error: {access}"),
            StopReason::Evicted => f.write_str("stranded by another wave's memory violation"),
        }
    }
}

impl fmt::Display for BadAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.operands, self.page) {
            (Some((kind, size, address)), _) => {
                let verb = match kind {
                    Kind::Load => "read",
                    Kind::Store => "write",
                    Kind::Atomic => "atomic update",
                };
                let hedge = if self.is_probable { "probably a " } else { "" };
                write!(f, "{hedge}{size}-byte {verb} at {address:#x}")?;
            }
            (None, Some(page)) => write!(f, "only the page is known, {:#x}", page.va)?,
            (None, None) => f.write_str("the address is not known")?,
        }
        let page = self.page.unwrap_or_default();
        let remark = match self.obstacle {
            _ if self.is_private => {
                "beyond private memory: a stack overflow, or an index out of range"
            }
            _ if self.is_local => "beyond the workgroup's LDS",
            Some(Obstacle::Unmapped) => "page not mapped",
            Some(Obstacle::ReadOnly) => "read-only page",
            Some(Obstacle::Reserved) => {
                "page not mapped for this GPU: beyond an allocation, or freed"
            }
            Some(Obstacle::HostMemory) => "host memory that the GPU cannot reach",
            // The other two flags say only what was tried, so this one goes first.
            None if page.not_present != 0 => "page not mapped",
            None if page.read_only != 0 => "read-only page",
            None if page.no_execute != 0 => "page not executable",
            None => return Ok(()),
        };
        write!(f, " ({remark})")
    }
}

/// A failure that belongs to no wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A device touched a page that it may not, as a copy engine can.
    Page(GpuId, BadAccess),
    /// A queue met a bad packet, or a queue or its device failed.
    Queue {
        agent: GpuId,
        queue: QueueId,
        exceptions: Exceptions,
    },
}

impl Fault {
    /// The signal that stands for it.
    pub fn signal(&self) -> Signal {
        match self {
            Self::Page(..) => Signal::SIGSEGV,
            Self::Queue { .. } => Signal::SIGABRT,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Page(agent, access) => {
                write!(
                    f,
                    "memory violation in no wave, on the GPU with id {agent}: {access}"
                )
            }
            Self::Queue {
                agent,
                queue,
                exceptions,
            } => {
                if exceptions.intersects(Exceptions::QUEUE) {
                    write!(f, "error on queue {queue} of the GPU with id {agent}: ")?;
                } else {
                    write!(f, "error on the GPU with id {agent}: ")?;
                }
                list(
                    f,
                    exceptions,
                    &[
                        (
                            Exceptions::PACKET_DIM_INVALID,
                            "a dispatch has invalid dimensions",
                        ),
                        (
                            Exceptions::PACKET_GROUP_SEGMENT_SIZE_INVALID,
                            "a dispatch asks for too much LDS",
                        ),
                        (
                            Exceptions::PACKET_CODE_INVALID,
                            "a dispatch has no valid kernel",
                        ),
                        (
                            Exceptions::PACKET_RESERVED | Exceptions::PACKET_UNSUPPORTED,
                            "a packet has an unknown type",
                        ),
                        (
                            Exceptions::PACKET_WORKGROUP_SIZE_INVALID,
                            "a dispatch's workgroups are too large",
                        ),
                        (
                            Exceptions::PACKET_REGISTER_INVALID,
                            "a dispatch asks for too many registers",
                        ),
                        (
                            Exceptions::PACKET_VENDOR_UNSUPPORTED,
                            "a vendor packet has an unknown format",
                        ),
                        (
                            Exceptions::QUEUE_PREEMPTION_ERROR,
                            "the queue could not be suspended",
                        ),
                        (
                            Exceptions::DEVICE_RAS_ERROR,
                            "the device found a hardware error",
                        ),
                        (Exceptions::DEVICE_FATAL_HALT, "the device halted"),
                    ],
                )
            }
        }
    }
}
