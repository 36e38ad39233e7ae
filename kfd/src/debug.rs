//! `AMDKFD_IOC_DBG_TRAP`: the debugger's one request, and its operations.

use bytemuck::{Pod, Zeroable};

use crate::{DebugFlags, Exceptions, GpuId, Ioctl, QueueId, TrapMask, read_write};

/// The arguments of one operation of [`DbgTrap`].
pub trait Operation: Pod + std::fmt::Debug {
    /// The operation's number.
    const OP: u32;
}

/// A debug request: an [`Operation`] on a process that the calling thread traces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct DbgTrap {
    /// The debugged process.
    pub pid: u32,
    /// The operation's number.
    pub op: u32,
    /// The operation's arguments.
    pub args: [u64; 3],
}

impl Ioctl for DbgTrap {
    const REQUEST: u32 = read_write::<Self>(0x26);
}

impl DbgTrap {
    /// Packs `operation` on the process `pid`.
    pub fn new<T: Operation>(pid: u32, operation: T) -> Self {
        let mut request = Self {
            pid,
            op: T::OP,
            args: [0; 3],
        };
        request.set(operation);
        request
    }

    /// Reads the arguments as those of `T`.
    pub fn get<T: Operation>(&self) -> T {
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&self.args)[..size_of::<T>()])
    }

    /// Overwrites the arguments.
    pub fn set<T: Operation>(&mut self, operation: T) {
        bytemuck::bytes_of_mut(&mut self.args)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&operation));
    }
}

macro_rules! operations {
    ($($name:ident = $op:literal,)*) => {$(
        impl Operation for $name {
            const OP: u32 = $op;
        }
    )*};
}

operations! {
    Enable = 0,
    Disable = 1,
    SendRuntimeEvent = 2,
    SetExceptionsEnabled = 3,
    SetWaveLaunchOverride = 4,
    SetWaveLaunchMode = 5,
    SuspendQueues = 6,
    ResumeQueues = 7,
    SetNodeAddressWatch = 8,
    ClearNodeAddressWatch = 9,
    SetFlags = 10,
    QueryDebugEvent = 11,
    QueryExceptionInfo = 12,
    GetQueueSnapshot = 13,
    GetDeviceSnapshot = 14,
}

/// Starts debugging the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Enable {
    /// The exceptions to subscribe to.
    pub exception_mask: Exceptions,
    /// Where to store the [`RuntimeInfo`](crate::RuntimeInfo).
    pub rinfo_ptr: u64,
    /// In: the buffer's size. Out: the driver's size.
    pub rinfo_size: u32,
    /// A descriptor that gets one byte for each notification.
    pub dbg_fd: u32,
}

/// Stops debugging: resumes every queue and discards pending events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Disable;

/// Hands exceptions to the runtime, or answers its handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SendRuntimeEvent {
    /// The exceptions to deliver.
    pub exception_mask: Exceptions,
    /// The device.
    pub gpu_id: GpuId,
    /// The queue.
    pub queue_id: QueueId,
}

/// Replaces the subscription, and notifies if a match is pending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetExceptionsEnabled {
    /// The exceptions to subscribe to.
    pub exception_mask: Exceptions,
}

/// Chooses the traps that new waves start with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetWaveLaunchOverride {
    /// An [`OverrideMode`].
    pub override_mode: u32,
    /// In: the new values. Out: the previous ones.
    pub enable_mask: TrapMask,
    /// In: the bits to change. Out: the supported bits.
    pub support_request_mask: TrapMask,
    /// Unused.
    pub pad: u32,
}

/// Chooses how new waves start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetWaveLaunchMode {
    /// A [`LaunchMode`].
    pub launch_mode: u32,
    /// Unused.
    pub pad: u32,
}

/// Saves the queues' waves. The ioctl returns how many queues it suspended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SuspendQueues {
    /// The exceptions to clear on each suspended queue.
    pub exception_mask: Exceptions,
    /// An array of [`QueueId`], in which the driver flags failures.
    pub queue_array_ptr: u64,
    /// The array's length.
    pub num_queues: u32,
    /// How long waves may run on, in units of 1,024 clock cycles.
    pub grace_period: u32,
}

/// Restores the queues' waves. The ioctl returns how many queues it resumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ResumeQueues {
    /// An array of [`QueueId`], in which the driver flags failures.
    pub queue_array_ptr: u64,
    /// The array's length.
    pub num_queues: u32,
    /// Unused.
    pub pad: u32,
}

/// Takes a watch slot of a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetNodeAddressWatch {
    /// The start of the watched range.
    pub address: u64,
    /// A [`WatchMode`].
    pub mode: u32,
    /// The low address bits that must match.
    pub mask: u32,
    /// The device.
    pub gpu_id: GpuId,
    /// Out: the slot.
    pub id: u32,
}

/// Frees a watch slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ClearNodeAddressWatch {
    /// The device.
    pub gpu_id: GpuId,
    /// The slot.
    pub id: u32,
}

/// Sets the process-wide precision modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SetFlags {
    /// In: the new flags. Out: the previous ones.
    pub flags: DebugFlags,
    /// Unused.
    pub pad: u32,
}

/// Reports one source with a subscribed exception, or fails with `EAGAIN`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct QueryDebugEvent {
    /// In: the exceptions to clear. Out: all that the source has raised.
    pub exception_mask: Exceptions,
    /// Out: the source's device.
    pub gpu_id: GpuId,
    /// Out: the source's queue.
    pub queue_id: QueueId,
}

/// Fetches the data of a raised exception.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct QueryExceptionInfo {
    /// Where to store the data.
    pub info_ptr: u64,
    /// In: the buffer's size. Out: the data's size.
    pub info_size: u32,
    /// The queue or device, as the exception's kind requires.
    pub source_id: u32,
    /// The exception, as [`Exceptions::code`] numbers it.
    pub exception_code: u32,
    /// Not zero to clear the exception.
    pub clear_exception: u32,
}

/// Lists the process's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct GetQueueSnapshot {
    /// The exceptions to clear on each delivered entry.
    pub exception_mask: Exceptions,
    /// Where to store the [`QueueEntry`](crate::QueueEntry) array.
    pub snapshot_buf_ptr: u64,
    /// In: the array's length. Out: the number of queues.
    pub num_queues: u32,
    /// In: the stride. Out: the bytes filled in each entry.
    pub entry_size: u32,
}

/// Lists the process's devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct GetDeviceSnapshot {
    /// The exceptions to clear on each delivered entry.
    pub exception_mask: Exceptions,
    /// Where to store the [`DeviceEntry`](crate::DeviceEntry) array.
    pub snapshot_buf_ptr: u64,
    /// In: the array's length. Out: the number of devices.
    pub num_devices: u32,
    /// In: the stride. Out: the bytes filled in each entry.
    pub entry_size: u32,
}

numbered! {
    /// How [`SetWaveLaunchOverride`] combines with a kernel's own trap settings.
    OverrideMode {
        /// Adds to them.
        Or = 0,
        /// Replaces them.
        Replace = 1,
    }

    /// How new waves start.
    LaunchMode {
        /// Running.
        Normal = 0,
        /// Halted at the kernel's entry.
        Halt = 1,
        /// Single-stepping.
        Debug = 3,
    }

    /// The accesses that hit a watch slot.
    WatchMode {
        /// Loads.
        Read = 0,
        /// Stores and atomics.
        NonRead = 1,
        /// Atomics.
        Atomic = 2,
        /// Every access.
        All = 3,
    }
}
