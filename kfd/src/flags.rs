//! Sets of bits: exceptions, traps, capabilities and the kinds of memory.

use bitflags::bitflags;
use bytemuck::{Pod, Zeroable};

/// The mask bit of an exception code.
const fn code(code: u32) -> u64 {
    1 << (code - 1)
}

bitflags! {
    /// A set of the driver's exception codes.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct Exceptions: u64 {
        /// A wave ran `s_trap 2`, as a failed assertion does.
        const WAVE_ABORT = code(1);
        /// A wave hit a breakpoint, a watchpoint or another trap, or finished a step.
        const WAVE_TRAP = code(2);
        /// A wave raised an enabled arithmetic exception.
        const WAVE_MATH_ERROR = code(3);
        /// A wave met an illegal instruction.
        const WAVE_ILLEGAL_INSTRUCTION = code(4);
        /// A wave touched a page that it may not.
        const WAVE_MEMORY_VIOLATION = code(5);
        /// A wave used an address outside every aperture.
        const WAVE_APERTURE_VIOLATION = code(6);
        /// A dispatch has bad dimensions.
        const PACKET_DIM_INVALID = code(16);
        /// A dispatch asks for too much LDS.
        const PACKET_GROUP_SEGMENT_SIZE_INVALID = code(17);
        /// A dispatch has no kernel.
        const PACKET_CODE_INVALID = code(18);
        /// Reserved.
        const PACKET_RESERVED = code(19);
        /// A packet has an unknown type.
        const PACKET_UNSUPPORTED = code(20);
        /// A dispatch's workgroups are too large.
        const PACKET_WORKGROUP_SIZE_INVALID = code(21);
        /// A dispatch asks for too many registers.
        const PACKET_REGISTER_INVALID = code(22);
        /// A vendor packet has an unknown format.
        const PACKET_VENDOR_UNSUPPORTED = code(23);
        /// A queue could not be suspended.
        const QUEUE_PREEMPTION_ERROR = code(30);
        /// A queue was created. It cannot be suspended until this is cleared.
        const QUEUE_NEW = code(31);
        /// A queue of the device was destroyed.
        const DEVICE_QUEUE_DELETE = code(32);
        /// The device took a page fault.
        const DEVICE_MEMORY_VIOLATION = code(33);
        /// The device found a hardware error.
        const DEVICE_RAS_ERROR = code(34);
        /// The device halted.
        const DEVICE_FATAL_HALT = code(35);
        /// The device is new to the debugger.
        const DEVICE_NEW = code(36);
        /// The runtime started or ended, and waits for an answer.
        const PROCESS_RUNTIME = code(48);
        /// A device was removed.
        const PROCESS_DEVICE_REMOVE = code(49);
    }

    /// The conditions on which new waves enter the trap handler.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct TrapMask: u32 {
        /// An invalid floating-point operation.
        const FP_INVALID = 1 << 0;
        /// A denormal input.
        const FP_INPUT_DENORMAL = 1 << 1;
        /// A floating-point division by zero.
        const FP_DIVIDE_BY_ZERO = 1 << 2;
        /// A floating-point overflow.
        const FP_OVERFLOW = 1 << 3;
        /// A floating-point underflow.
        const FP_UNDERFLOW = 1 << 4;
        /// A rounded result.
        const FP_INEXACT = 1 << 5;
        /// An integer division by zero.
        const INT_DIVIDE_BY_ZERO = 1 << 6;
        /// A hit on a watch slot.
        const ADDRESS_WATCH = 1 << 7;
        /// A memory violation.
        const MEMORY_VIOLATION = 1 << 8;
        /// The wave's start.
        const WAVE_START = 1 << 30;
        /// The wave's end.
        const WAVE_END = 1 << 31;
    }

    /// The precision modes of a debugged process.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct DebugFlags: u32 {
        /// A wave stops just after the access that faults or hits a watch slot.
        const PRECISE_MEMORY = 1 << 0;
        /// A wave stops just after the instruction that raises an arithmetic exception.
        const PRECISE_ALU = 1 << 1;
        /// An access beyond the workgroup's LDS is reported (interface 1.21).
        const LDS_OUT_OF_RANGE = 1 << 2;
    }

    /// A device's `capability`, in the topology and in its snapshot.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct Capability: u32 {
        /// It has watch slots.
        const WATCHPOINTS = 1 << 7;
        /// The field that [`Self::watchpoint_count`] reads.
        const WATCHPOINT_COUNT_LOG2 = 0xf << 8;
        /// Its doorbells take 64-bit packet indices.
        const DOORBELL_2_0 = 2 << 12;
        /// Its rings are mapped twice.
        const AQL_QUEUE_DOUBLE_MAP = 1 << 14;
        /// It can be debugged.
        const DEBUG = 1 << 15;
        /// It takes trap overrides.
        const LAUNCH_OVERRIDE = 1 << 16;
        /// It takes launch modes.
        const LAUNCH_MODE = 1 << 17;
        /// It has [`DebugFlags::PRECISE_MEMORY`].
        const PRECISE_MEMORY = 1 << 18;
        /// Its SRAM corrects errors.
        const SRAM_ECC = 1 << 26;
        /// Its driver offers shared virtual memory.
        const SVM = 1 << 27;
        /// The host's caches are coherent with its memory.
        const COHERENT_HOST_ACCESS = 1 << 28;
        /// Its firmware is new enough for debugging.
        const DEBUG_FIRMWARE = 1 << 29;
        /// It has [`DebugFlags::PRECISE_ALU`].
        const PRECISE_ALU = 1 << 30;
    }

    /// A device's `capability2`. An older driver leaves it out of the snapshot.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct Capability2: u32 {
        /// It has [`DebugFlags::LDS_OUT_OF_RANGE`].
        const LDS_OUT_OF_RANGE = 1 << 1;
    }

    /// A device's `debug_prop`, in the topology and in its snapshot.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct DebugProperties: u32 {
        /// The field of the lowest programmable bit of a watch mask.
        const WATCH_MASK_LOW_BIT = 0xf;
        /// The field of the highest programmable bit of a watch mask.
        const WATCH_MASK_HIGH_BIT = 0x3f << 4;
        /// Waves get their dispatch information even with no debugger.
        const DISPATCH_INFO_ALWAYS_VALID = 1 << 10;
        /// Watch slots are not shared with other processes.
        const WATCHPOINTS_EXCLUSIVE = 1 << 11;
    }

    /// The kind and permissions of an allocation.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    #[repr(transparent)]
    pub struct AllocFlags: u32 {
        /// The device's own memory.
        const VRAM = 1 << 0;
        /// Host memory that the driver provides.
        const GTT = 1 << 1;
        /// Host memory that the caller provides.
        const USERPTR = 1 << 2;
        /// The doorbell page.
        const DOORBELL = 1 << 3;
        /// The page of cache-flush registers.
        const MMIO_REMAP = 1 << 4;
        /// The host can map it.
        const PUBLIC = 1 << 29;
        /// Waves can fetch code from it.
        const EXECUTABLE = 1 << 30;
        /// Waves can store to it.
        const WRITABLE = 1 << 31;
    }
}

impl Exceptions {
    /// What the trap handler raises: codes 1 to 6.
    pub const WAVE: Self = Self::codes(1, 6);
    /// What the packet processor raises: codes 16 to 23.
    pub const PACKET: Self = Self::codes(16, 23);
    /// Every exception whose source is a queue.
    pub const QUEUE: Self = Self::WAVE.union(Self::PACKET).union(Self::codes(30, 31));
    /// Every exception whose source is a device.
    pub const DEVICE: Self = Self::codes(32, 36);
    /// Every exception whose source is the process.
    pub const PROCESS: Self = Self::codes(48, 49);

    const fn codes(first: u32, last: u32) -> Self {
        Self::from_bits_retain(code(last + 1) - code(first))
    }

    /// The exception with this code, if the driver defines one.
    pub fn from_code(number: u32) -> Option<Self> {
        Self::from_bits(1u64.checked_shl(number.checked_sub(1)?)?)
    }

    /// The code of the lowest exception in the set.
    pub const fn code(self) -> u32 {
        self.bits().trailing_zeros() + 1
    }
}

impl TrapMask {
    /// The seven arithmetic exceptions.
    pub const ARITHMETIC: Self = Self::from_bits_retain(0x7f);
}

/// Reads the field that `mask` covers.
const fn field(bits: u32, mask: u32) -> u32 {
    (bits & mask) >> mask.trailing_zeros()
}

impl Capability {
    /// The number of watch slots.
    pub const fn watchpoint_count(self) -> u32 {
        if self.contains(Self::WATCHPOINTS) {
            1 << field(self.bits(), Self::WATCHPOINT_COUNT_LOG2.bits())
        } else {
            0
        }
    }

    /// The bits of a device with `count` watch slots, a power of two.
    pub const fn with_watchpoints(count: u32) -> Self {
        let shift = Self::WATCHPOINT_COUNT_LOG2.bits().trailing_zeros();
        Self::WATCHPOINTS.union(Self::from_bits_retain(count.ilog2() << shift))
    }
}

impl DebugProperties {
    /// The lowest and the highest programmable bit of a watch mask.
    pub const fn watch_mask_bits(self) -> (u32, u32) {
        (
            field(self.bits(), Self::WATCH_MASK_LOW_BIT.bits()),
            field(self.bits(), Self::WATCH_MASK_HIGH_BIT.bits()),
        )
    }

    /// The bits of a device whose watch masks are programmable from bit `low` to bit `high`.
    pub const fn with_watch_mask_bits(low: u32, high: u32) -> Self {
        Self::from_bits_retain(low | high << Self::WATCH_MASK_HIGH_BIT.bits().trailing_zeros())
    }
}
