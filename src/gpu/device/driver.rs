//! KFD's debug requests, typed and traced.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use bytemuck::Pod;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{self, Pid};
use wavestub_kfd::{
    self as kfd, DbgTrap, DebugFlags, DeviceEntry, Exceptions, GetVersion, GpuId, Ioctl,
    LaunchMode, Operation, OverrideMode, QueueEntry, QueueId, RuntimeInfo, TrapMask, WatchMode,
    debug,
};

use crate::gpu::{Error, Result};
use crate::linux::threads;

/// More queues or devices than any process has.
const MAX_SNAPSHOT_ENTRIES: usize = 1 << 16;
/// How often a queue is tried that the GPU fails to suspend or resume.
const MAX_ATTEMPTS: usize = 3;

/// The debug interface, turned on for one process.
pub struct Driver {
    device: File,
    pid: Pid,
    /// The thread by which we name it. The driver refuses one that has ended, even the first.
    thread: Cell<Pid>,
    /// The driver writes a byte to this pipe for each notification, and so do we.
    notifications: OwnedFd,
    waker: Waker,
    /// Whether the last query found nothing, and no notification has come since.
    is_quiet: Cell<bool>,
    pub version: GetVersion,
}

/// The writing end of a [`Driver`]'s notifier.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn wake(&self) {
        // A full pipe is readable already.
        let _ = unistd::write(&self.0, &[0]);
    }
}

/// What became of the queues that were to be suspended or resumed.
#[derive(Default)]
pub struct Batch {
    pub done: Vec<QueueId>,
    /// Those that have been destroyed, or whose id is now a new queue's.
    pub gone: Vec<QueueId>,
    pub failed: Vec<QueueId>,
}

/// The driver's answer about one exception.
pub enum Raised<T> {
    No,
    /// It is raised, but the answer is too short to hold its data.
    WithoutData,
    With(T),
}

/// Makes a request until no signal interrupts it.
///
/// # Safety
/// Every address in `argument` must be valid for what the driver does with it.
unsafe fn ioctl<T: Ioctl>(device: &File, argument: &mut T) -> nix::Result<()> {
    let original = *argument;
    loop {
        // SAFETY: the request's number holds the argument's size, and the caller vouches for the rest.
        let result = unsafe {
            libc::ioctl(
                device.as_raw_fd(),
                T::REQUEST.into(),
                std::ptr::from_mut(argument),
            )
        };
        match Errno::result(result) {
            Err(Errno::EINTR) => *argument = original,
            result => return result.map(drop),
        }
    }
}

fn address_of<T: ?Sized>(buffer: &mut T) -> u64 {
    std::ptr::from_mut(buffer).cast::<u8>().expose_provenance() as u64
}

impl Driver {
    /// Turns debugging on for `pid`, subscribed only to the runtime's start and end.
    pub fn enable(pid: Pid) -> Result<(Self, RuntimeInfo)> {
        let device = File::options()
            .read(true)
            .write(true)
            .open(kfd::DEVICE_PATH)
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => Error::NoDevice,
                ErrorKind::PermissionDenied => Error::NoPermission,
                _ => Error::Device(error),
            })?;
        let mut version = GetVersion::default();
        // SAFETY: the argument holds no address.
        unsafe { ioctl(&device, &mut version) }.map_err(|errno| Error::Device(errno.into()))?;
        let (major, minor) = (version.major_version, version.minor_version);
        if major != kfd::MAJOR_VERSION || minor < kfd::DEBUG_MINOR_VERSION {
            return Err(Error::DriverVersion { major, minor });
        }
        let (notifications, wake) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)
            .map_err(|errno| Error::Device(errno.into()))?;
        let driver = Self {
            device,
            pid,
            thread: Cell::new(pid),
            notifications,
            waker: Waker(wake.into()),
            is_quiet: Cell::new(false),
            version,
        };
        let mut info = RuntimeInfo::default();
        let enable = debug::Enable {
            exception_mask: Exceptions::PROCESS_RUNTIME,
            rinfo_ptr: address_of(&mut info),
            rinfo_size: size_of_val(&info) as u32,
            dbg_fd: driver.waker.0.as_raw_fd() as u32,
        };
        driver
            .request(enable)
            .map_err(|error| match error.errno() {
                Some(Errno::EALREADY) => Error::AlreadyDebugged,
                Some(Errno::EBUSY) => Error::IncompatibleQueues,
                Some(Errno::ENODEV) => Error::OldDevice,
                _ => error,
            })?;
        Ok((driver, info))
    }

    fn request<T: Operation>(&self, operation: T) -> Result<T> {
        let result = self.request_once(operation);
        let is_gone = result.as_ref().is_err_and(Error::is_process_gone);
        match is_gone.then(|| threads::live(self.pid)).flatten() {
            Some(other) if self.thread.replace(other) != other => self.request_once(operation),
            _ => result,
        }
    }

    fn request_once<T: Operation>(&self, operation: T) -> Result<T> {
        let mut argument = DbgTrap::new(self.thread.get().as_raw() as u32, operation);
        // SAFETY: each caller in this file passes only addresses of buffers that outlive the call,
        // together with their true sizes.
        let result = unsafe { ioctl(&self.device, &mut argument) }.map(|()| argument.get::<T>());
        log::debug!("kfd {}: {operation:x?} -> {result:x?}", self.pid);
        let request = std::any::type_name::<T>()
            .rsplit("::")
            .next()
            .unwrap_or_default();
        result.map_err(|errno| Error::Driver { request, errno })
    }

    /// Readable when there may be events.
    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.notifications.as_fd()
    }

    /// Makes the notifier readable.
    pub fn wake(&self) {
        self.waker.wake();
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Empties the notifier, and returns whether a query may find anything. Do it before querying,
    /// so that no wake-up is lost.
    pub fn drain(&self) -> bool {
        let mut bytes = [0; 4096];
        while let Ok(length) = unistd::read(&self.notifications, &mut bytes) {
            self.is_quiet.set(false);
            if length < bytes.len() {
                break;
            }
        }
        !self.is_quiet.get()
    }

    pub fn disable(&self) -> Result<()> {
        self.request(debug::Disable).map(drop)
    }

    pub fn subscribe(&self, exception_mask: Exceptions) -> Result<()> {
        self.request(debug::SetExceptionsEnabled { exception_mask })
            .map(drop)
    }

    /// Hands exceptions to the runtime.
    pub fn forward(
        &self,
        exception_mask: Exceptions,
        gpu_id: GpuId,
        queue_id: QueueId,
    ) -> Result<()> {
        self.request(debug::SendRuntimeEvent {
            exception_mask,
            gpu_id,
            queue_id,
        })
        .map(drop)
    }

    /// The next source that has raised something, with `clear` cleared on it.
    pub fn next_event(&self, clear: Exceptions) -> Result<Option<debug::QueryDebugEvent>> {
        match self.request(debug::QueryDebugEvent {
            exception_mask: clear,
            ..Default::default()
        }) {
            Err(error) if error.errno() == Some(Errno::EAGAIN) => {
                self.is_quiet.set(true);
                Ok(None)
            }
            result => {
                self.is_quiet.set(false);
                result.map(Some)
            }
        }
    }

    /// The runtime's state, if it has changed since this was last asked.
    pub fn take_runtime_change(&self) -> Result<Option<RuntimeInfo>> {
        match self.exception(Exceptions::PROCESS_RUNTIME, GpuId::default(), true)? {
            Raised::No => Ok(None),
            Raised::With(info) => Ok(Some(info)),
            Raised::WithoutData => Err(Error::Driver {
                request: "the runtime's state",
                errno: Errno::ENODATA,
            }),
        }
    }

    /// Whether an exception is raised, and its data.
    pub fn exception<T: Pod>(
        &self,
        exception: Exceptions,
        source: GpuId,
        clear: bool,
    ) -> Result<Raised<T>> {
        let mut info = T::zeroed();
        let query = debug::QueryExceptionInfo {
            info_ptr: address_of(&mut info),
            info_size: size_of::<T>() as u32,
            source_id: source.0,
            exception_code: exception.code(),
            clear_exception: clear.into(),
        };
        match self.request(query) {
            Err(error) if error.errno() == Some(Errno::ENODATA) => Ok(Raised::No),
            Err(error) => Err(error),
            Ok(answer) if (answer.info_size as usize) < size_of::<T>() => Ok(Raised::WithoutData),
            Ok(_) => Ok(Raised::With(info)),
        }
    }

    /// Lists the queues. One that is new to us, even under an old id, has `QUEUE_NEW`.
    pub fn queues(&self) -> Result<Vec<QueueEntry>> {
        let mut new = Vec::new();
        let mut entries = snapshot(|entries: &mut [QueueEntry]| {
            let reply = self.request(debug::GetQueueSnapshot {
                exception_mask: Exceptions::QUEUE_NEW,
                snapshot_buf_ptr: address_of(entries),
                num_queues: entries.len() as u32,
                entry_size: size_of::<QueueEntry>() as u32,
            })?;
            // A snapshot that does not fit still clears the entries that it delivers.
            new.extend(
                entries
                    .iter()
                    .filter(|entry| entry.exception_status.contains(Exceptions::QUEUE_NEW))
                    .map(|entry| entry.queue_id),
            );
            Ok(reply.num_queues)
        })?;
        for entry in entries
            .iter_mut()
            .filter(|entry| new.contains(&entry.queue_id))
        {
            entry.exception_status |= Exceptions::QUEUE_NEW;
        }
        Ok(entries)
    }

    pub fn devices(&self) -> Result<Vec<DeviceEntry>> {
        snapshot(|entries: &mut [DeviceEntry]| {
            let request = debug::GetDeviceSnapshot {
                exception_mask: Exceptions::DEVICE_NEW,
                snapshot_buf_ptr: address_of(entries),
                num_devices: entries.len() as u32,
                entry_size: size_of::<DeviceEntry>() as u32,
            };
            Ok(self.request(request)?.num_devices)
        })
    }

    /// Suspends queues and clears their wave exceptions. Those that fail go on running.
    pub fn suspend(&self, queues: Vec<QueueId>) -> Result<Batch> {
        repeat(queues, |queues| {
            self.request(debug::SuspendQueues {
                exception_mask: Exceptions::WAVE,
                queue_array_ptr: address_of(queues),
                num_queues: queues.len() as u32,
                grace_period: 0,
            })?;
            // The driver takes a queue that failed for suspended, and would not try it again.
            let failed = queues.iter().filter(|queue| queue.0 & QueueId::ERROR != 0);
            Ok(self
                .resume(failed.map(|queue| queue.unflagged()).collect())?
                .failed)
        })
    }

    pub fn resume(&self, queues: Vec<QueueId>) -> Result<Batch> {
        repeat(queues, |queues| {
            self.request(debug::ResumeQueues {
                queue_array_ptr: address_of(queues),
                num_queues: queues.len() as u32,
                pad: 0,
            })?;
            Ok(Vec::new())
        })
    }

    pub fn set_launch_mode(&self, mode: LaunchMode) -> Result<()> {
        self.request(debug::SetWaveLaunchMode {
            launch_mode: mode as u32,
            pad: 0,
        })
        .map(drop)
    }

    /// Chooses whether new waves trap on watched addresses.
    pub fn set_watch_trap(&self, enabled: bool) -> Result<()> {
        let request = debug::SetWaveLaunchOverride {
            override_mode: OverrideMode::Or as u32,
            enable_mask: if enabled {
                TrapMask::ADDRESS_WATCH
            } else {
                TrapMask::empty()
            },
            support_request_mask: TrapMask::ADDRESS_WATCH,
            pad: 0,
        };
        self.request(request).map(drop)
    }

    /// Watches an aligned block whose size is a power of two, and returns the slot.
    pub fn set_watch(
        &self,
        gpu_id: GpuId,
        address: u64,
        size: u64,
        mode: WatchMode,
    ) -> Result<u32> {
        let mask = size.wrapping_neg() as u32;
        Ok(self
            .request(debug::SetNodeAddressWatch {
                address,
                mode: mode as u32,
                mask,
                gpu_id,
                id: 0,
            })?
            .id)
    }

    pub fn clear_watch(&self, gpu_id: GpuId, id: u32) -> Result<()> {
        self.request(debug::ClearNodeAddressWatch { gpu_id, id })
            .map(drop)
    }

    pub fn set_flags(&self, flags: DebugFlags) -> Result<()> {
        self.request(debug::SetFlags { flags, pad: 0 }).map(drop)
    }
}

/// Repeats `attempt` until each queue is done, gone or past hope. An attempt flags the queues that
/// it leaves undone, as the driver does, and returns those that must not be tried again.
fn repeat(
    mut left: Vec<QueueId>,
    mut attempt: impl FnMut(&mut [QueueId]) -> Result<Vec<QueueId>>,
) -> Result<Batch> {
    let (mut batch, mut failures) = (Batch::default(), Vec::new());
    while !left.is_empty() {
        let hopeless = attempt(&mut left)?;
        // The driver stops at a failure, and the queues that it has not come to look invalid.
        let was_cut_short = left.iter().any(|queue| queue.0 & QueueId::ERROR != 0);
        for flagged in std::mem::take(&mut left) {
            let id = flagged.unflagged();
            let list = if flagged.0 & QueueId::ERROR != 0 {
                failures.push(id);
                let attempts = failures.iter().filter(|failed| **failed == id).count();
                if attempts == MAX_ATTEMPTS || hopeless.contains(&id) {
                    &mut batch.failed
                } else {
                    &mut left
                }
            } else if flagged.0 & QueueId::INVALID == 0 {
                &mut batch.done
            } else if was_cut_short {
                &mut left
            } else {
                &mut batch.gone
            };
            list.push(id);
        }
    }
    Ok(batch)
}

/// Repeats `fill`, which returns the true number of entries, until they all fit.
fn snapshot<T: Pod>(mut fill: impl FnMut(&mut [T]) -> Result<u32>) -> Result<Vec<T>> {
    let mut room = 32;
    while room <= MAX_SNAPSHOT_ENTRIES {
        let mut entries = vec![T::zeroed(); room];
        let total = fill(&mut entries)? as usize;
        if total <= room {
            entries.truncate(total);
            return Ok(entries);
        }
        room = 2 * total;
    }
    Err(Error::Driver {
        request: "a snapshot",
        errno: Errno::E2BIG,
    })
}
