//! What can go wrong on the GPU side. Each message is one sentence, with its cure if there is one.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;
use wavestub_arch::save_area::Corrupt;
use wavestub_arch::{AddressSpace, Register};
use wavestub_kfd::QueueId;

use super::{Lane, WaveId, WhyHidden};

/// The result of an operation on the GPU side.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure on the GPU side.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no AMD GPU was found (/dev/kfd is missing): load the amdgpu driver, or give the container --device /dev/kfd --device /dev/dri"
    )]
    NoDevice,
    #[error(
        "no permission to open /dev/kfd: join the group that owns it (usually render) and log in again"
    )]
    NoPermission,
    #[error("the interpreter does not know {0}")]
    NoInterpreter(&'static str),
    #[error(
        "the dispatch of wave {0} is not known: it started before the attach, without HSA_ENABLE_DEBUG=1"
    )]
    NoDispatch(WaveId),
    #[error("not known at that time, since it comes from memory that has been overwritten")]
    LostInput,
    #[error("not yet written at that time")]
    NotWritten,
    #[error("the memory at {0:#x} has been written since, and what it held then was not recorded")]
    Overwritten(u64),
    #[error("cannot open /dev/kfd: {0}")]
    Device(io::Error),
    #[error(
        "the amdgpu driver has interface {major}.{minor}, and debugging needs 1.13 or a later 1.x: use Linux 6.5 or later, or the driver of ROCm 6"
    )]
    DriverVersion { major: u32, minor: u32 },
    #[error("another debugger already has this process's GPUs: detach it first")]
    AlreadyDebugged,
    #[error(
        "a GPU of this process allows one debugged process at a time and already has one: end the other session, or give each job its own GPUs with a container or a device cgroup"
    )]
    DeviceBusy,
    #[error(
        "the process has a queue with a CU mask, and {0} cannot be debugged then: run it without CU masks"
    )]
    MaskedQueue(String),
    #[error(
        "the process has a cooperative queue, or is being sampled, and its GPU cannot be debugged then: run it without cooperative launches and profilers"
    )]
    IncompatibleQueues,
    #[error(
        "the process can see a GPU older than gfx9, so the driver refuses to debug any: hide that GPU's render node from it"
    )]
    OldDevice,
    #[error("the driver could not turn debugging on for this process: see the kernel's log")]
    Activation,
    #[error(
        "the ROCm runtime has debug interface {0}, and only 8 to 11 are known: use ROCm 5.7 or later with a wavestub at least as new"
    )]
    RuntimeVersion(u32),
    #[error("the driver refused {request}: {errno}")]
    Driver { request: &'static str, errno: Errno },
    #[error("cannot open the process's memory: {0}")]
    ProcessMemory(io::Error),
    #[error("this needs a live process")]
    NotLive,
    #[error("wave {0} does not exist, or has ended")]
    NoWave(WaveId),
    #[error("queue {0} does not exist")]
    NoQueue(QueueId),
    #[error("wave {0} is running, so its state is unavailable for now")]
    Running(WaveId),
    #[error("wave {wave} has no lane {lane}")]
    NoLane { wave: WaveId, lane: Lane },
    #[error("register {register} is not allocated to wave {wave}")]
    NoRegister { wave: WaveId, register: Register },
    #[error("wave {0} has released its vector registers")]
    VgprsReleased(WaveId),
    #[error("register {0} belongs to the trap handler and cannot be written")]
    ReadOnlyRegister(Register),
    #[error("register {register} has {} bytes, not {given}", register.size())]
    RegisterSize { register: Register, given: usize },
    #[error("{0:#x} is not the address of a GPU instruction")]
    NotCode(u64),
    #[error("cannot access {space} memory at {address:#x}")]
    Unreadable { space: AddressSpace, address: u64 },
    #[error("cannot access memory at {address:#x}: {why}")]
    Hidden { address: u64, why: WhyHidden },
    #[error("the memory at {0:#x} is not in the core file")]
    NotDumped(u64),
    #[error("the private memory of wave {0} cannot be located")]
    NoScratch(WaveId),
    #[error("{0}")]
    SaveArea(#[from] Corrupt),
    #[error("the runtime's list of code objects is corrupt: {0}")]
    CodeList(&'static str),
    #[error("cannot read the code object {uri:?}: {cause}")]
    CodeObject { uri: String, cause: String },
    #[error("{agent} has no {feature}{cure}")]
    Unsupported {
        agent: String,
        feature: &'static str,
        cure: &'static str,
    },
    #[error(
        "all {slots} watch slots of {agent} are in use, here or by another process: delete a watchpoint"
    )]
    NoWatchSlot { agent: String, slots: u32 },
    #[error("cannot watch {length} bytes at {address:#x}: the length must be from 1 byte to 1 GiB")]
    WatchLength { address: u64, length: u64 },
    #[error("{}: {cause}", path.display())]
    CoreFile { path: PathBuf, cause: String },
}

impl Error {
    /// Whether the value exists but cannot be had, as opposed to a bad address or request.
    pub fn is_unavailable(&self) -> bool {
        matches!(
            self,
            Self::Running(_)
                | Self::NoRegister { .. }
                | Self::VgprsReleased(_)
                | Self::Hidden { .. }
                | Self::NotDumped(_)
                | Self::NoScratch(_)
                | Self::LostInput
                | Self::NotWritten
                | Self::Overwritten(_)
        )
    }

    /// Whether the driver says that the process has exited.
    pub fn is_process_gone(&self) -> bool {
        self.errno() == Some(Errno::ESRCH)
    }

    pub(in crate::gpu) fn errno(&self) -> Option<Errno> {
        match self {
            Self::Driver { errno, .. } => Some(*errno),
            _ => None,
        }
    }
}
