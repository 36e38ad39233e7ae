//! Lets a test call the simulated driver itself, as a runtime and as its own debugger.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::PipeReader;
use std::os::fd::AsRawFd;
use std::{env, process, thread};

use nix::errno::Errno;
use wavestub_harness::{Node, assert_contains, run};
use wavestub_kfd::debug::{Enable, GetDeviceSnapshot};
use wavestub_kfd::*;

const INSIDE: &str = "WAVESIM_TEST_INSIDE";

/// Runs the calling test again under wavesim with `flags`, and there runs `body`.
/// A test may do so several times, with different flags.
pub fn on_node(flags: &str, body: impl FnOnce(Kfd)) {
    match env::var(INSIDE) {
        Ok(wanted) if wanted == flags => {
            body(Kfd::open());
            println!("the body ran");
        }
        Ok(_) => {}
        Err(_) => {
            let mut command =
                Node::from_flags(flags.split(' ')).command(env::current_exe().unwrap());
            command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
            assert_contains(&run(command.env(INSIDE, flags)).success(), "the body ran");
        }
    }
}

/// The open driver.
pub struct Kfd(pub File);

/// The address at which the driver can write `items`.
pub fn address<T>(items: &mut [T]) -> u64 {
    items.as_mut_ptr().expose_provenance() as u64
}

impl Kfd {
    fn open() -> Self {
        Self(
            File::options()
                .read(true)
                .write(true)
                .open(DEVICE_PATH)
                .unwrap(),
        )
    }

    /// Makes a request, and gives its argument as it came back.
    pub fn call<T: Ioctl>(&self, mut argument: T) -> (nix::Result<i32>, T) {
        // SAFETY: the argument has the request's size, and the tests' pointers are to live buffers.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), T::REQUEST.into(), &raw mut argument) };
        (Errno::result(result), argument)
    }

    /// Makes a debug request about this process.
    pub fn try_debug<T: Operation>(&self, operation: T) -> (nix::Result<i32>, T) {
        let (result, request) = self.call(DbgTrap::new(process::id(), operation));
        (result, request.get())
    }

    /// Makes a debug request that must succeed.
    #[track_caller]
    pub fn debug<T: Operation>(&self, operation: T) -> T {
        let (result, operation) = self.try_debug(operation);
        result.unwrap();
        operation
    }

    /// Makes a debug request that must fail.
    #[track_caller]
    pub fn refusal<T: Operation>(&self, operation: T) -> Errno {
        self.try_debug(operation).0.unwrap_err()
    }

    /// Announces a runtime.
    pub fn start_runtime(&self) -> nix::Result<i32> {
        self.call(RuntimeEnable {
            r_debug: 0x1000,
            mode_mask: RuntimeEnable::ENABLE,
            capabilities_mask: 0,
        })
        .0
    }

    /// Starts to debug this process, and gives the pipe of its wake-ups and the runtime's state.
    pub fn enable(&self, exception_mask: Exceptions) -> nix::Result<(PipeReader, RuntimeInfo)> {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut info = [RuntimeInfo::default()];
        let (rinfo_ptr, dbg_fd) = (address(&mut info), writer.as_raw_fd() as u32);
        self.try_debug(Enable {
            exception_mask,
            rinfo_ptr,
            rinfo_size: 16,
            dbg_fd,
        })
        .0?;
        Ok((reader, info[0]))
    }

    /// Announces a runtime and starts to debug it. Gives the first device.
    pub fn attach(&self) -> GpuId {
        self.start_runtime().unwrap();
        self.enable(Exceptions::empty()).unwrap();
        let mut entry = [DeviceEntry::default()];
        let snapshot_buf_ptr = address(&mut entry);
        self.debug(GetDeviceSnapshot {
            snapshot_buf_ptr,
            num_devices: 1,
            entry_size: 120,
            ..Default::default()
        });
        entry[0].gpu_id
    }

    /// Creates a queue that never runs and has no save area.
    pub fn create_queue(&self, gpu_id: GpuId, kind: QueueType) -> QueueId {
        let (result, queue) = self.call(CreateQueue {
            gpu_id,
            ring_size: 1024,
            queue_type: kind as u32,
            ..Default::default()
        });
        result.unwrap();
        queue.queue_id
    }

    /// Allocates a page of VRAM and maps it.
    pub fn map_vram(&self, gpu_id: GpuId) -> usize {
        let flags = AllocFlags::VRAM | AllocFlags::WRITABLE;
        let (result, page) = self.call(AllocMemory {
            va_addr: 1 << 32,
            size: 4096,
            gpu_id,
            flags,
            ..Default::default()
        });
        result.unwrap();
        let (fd, offset) = (self.0.as_raw_fd(), page.mmap_offset as i64);
        // SAFETY: a new mapping at an address that the kernel chooses.
        let mapped = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                4096,
                libc::PROT_NONE,
                libc::MAP_SHARED,
                fd,
                offset,
            )
        };
        assert_ne!(mapped, libc::MAP_FAILED);
        mapped.addr()
    }
}
