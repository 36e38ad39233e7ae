//! The library that wavesim preloads into its command. It forwards to wavesim what a program
//! asks of the GPU's device files, and lets everything else through.
//!
//! It runs inside arbitrary programs, between `fork` and `exec` too, so it uses no allocator,
//! no lock and no crate.

#![no_std]
#![allow(unsafe_code)]

mod link;
mod paths;
mod wire;

use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use link::{call, call_on, finish, sys};

const MAP_SHARED: usize = 1;
const MAP_FIXED: usize = 0x10;
const MADV_DONTFORK: usize = 10;
const MADV_DONTDUMP: usize = 16;
const EFAULT: i64 = 14;

unsafe extern "C" {
    fn asprintf(text: *mut *mut c_char, format: *const c_char, ...) -> c_int;
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    link::die(b"wavesim: the preloaded library panicked\n")
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: u32, argument: usize) -> c_int {
    // The console's requests share KFD's type byte, but have no size.
    let may_be_ours = matches!((request >> 8) as u8, b'K' | b'd') && request >> 16 != 0;
    let operands = [request.into(), argument as u64];
    let answer = may_be_ours.then(|| call_on(fd, wire::IOCTL, operands));
    let Some((reply, memory)) = answer.flatten() else {
        // SAFETY: the caller's own request.
        return unsafe { sys!(IOCTL, fd, request, argument) } as c_int;
    };
    if let Some(memory) = memory {
        let wire::Reply {
            address,
            length,
            offset,
            protection,
            ..
        } = reply;
        if length == 0 {
            let kept = core::mem::ManuallyDrop::new(memory).0;
            // SAFETY: the address is that of a field of the caller's argument.
            unsafe { (address as *mut c_int).write_unaligned(kept) };
            return 0;
        }
        // SAFETY: this replaces fresh memory that the runtime has just given to the driver.
        unsafe {
            if sys!(
                MMAP,
                address,
                length,
                protection,
                MAP_SHARED | MAP_FIXED,
                memory.0,
                offset
            ) < 0
            {
                return -1;
            }
            sys!(MADVISE, address, length, MADV_DONTFORK);
        }
    }
    finish(reply.result) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    address: usize,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: u64,
) -> i64 {
    let may_be_ours = fd >= 0 && offset >= wire::FIRST_OFFSET;
    let answer = may_be_ours.then(|| call_on(fd, wire::MMAP, [offset, length as u64]));
    // SAFETY: the caller's own request, at most with the file that stands for the device.
    unsafe {
        match answer.flatten() {
            None => sys!(MMAP, address, length, protection, flags, fd, offset),
            Some((reply, None)) => finish(reply.result),
            Some((reply, Some(memory))) => {
                let mapped = sys!(
                    MMAP,
                    address,
                    length,
                    reply.protection,
                    flags,
                    memory.0,
                    reply.offset
                );
                if mapped >= 0 {
                    // The kernel leaves device memory out of a host core.
                    sys!(MADVISE, mapped, length, MADV_DONTDUMP);
                }
                mapped
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    address: usize,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: u64,
) -> i64 {
    // SAFETY: on x86-64 the two are one function.
    unsafe { mmap64(address, length, protection, flags, fd, offset) }
}

/// libdrm tells devices apart by this name, which it would look up in sysfs by device number.
#[unsafe(export_name = "drmGetPrimaryDeviceNameFromFd")]
extern "C" fn primary_device_name(fd: c_int) -> *mut c_char {
    let mut name = core::ptr::null_mut();
    if let Some((reply, _)) = call_on(fd, wire::RENDER_MINOR, [0; 2]) {
        // SAFETY: the format takes one long. The caller frees the text.
        unsafe { asprintf(&mut name, c"/dev/dri/card%ld".as_ptr(), reply.result) };
    }
    name
}

fn hazards_are_on() -> bool {
    const UNKNOWN: u8 = 2;
    static ON: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ON.load(Relaxed) == UNKNOWN {
        let mut path = [0; 512];
        link::in_node(wire::HAZARDS.as_bytes(), &mut path);
        // SAFETY: the path ends with a zero.
        ON.store(
            (unsafe { sys!(ACCESS, path.as_ptr(), 0) } == 0).into(),
            Relaxed,
        );
    }
    ON.load(Relaxed) != 0
}

/// How many ranges of a batch are served, or a negated error number.
fn served(ranges: usize) -> i64 {
    if hazards_are_on() {
        call(wire::BATCH, [ranges as u64, 0]).0.result
    } else {
        ranges as i64
    }
}

/// A `struct iovec`.
type Range = [usize; 2];

#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    pid: c_int,
    local: *const Range,
    locals: usize,
    remote: *const Range,
    remotes: usize,
    flags: usize,
) -> i64 {
    match served(remotes) {
        error @ ..0 => finish(error),
        // SAFETY: the caller's own request, at most shortened.
        remotes => unsafe { sys!(PROCESS_VM_READV, pid, local, locals, remote, remotes, flags) },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_writev(
    pid: c_int,
    local: *const Range,
    locals: usize,
    remote: *const Range,
    remotes: usize,
    flags: usize,
) -> i64 {
    let Ok(mut remotes) = usize::try_from(finish(served(remotes))) else {
        return -1;
    };
    // The kernel refuses only reads of device memory here, so find it by reading.
    let is_refused = |index: &usize| {
        let mut byte = 0u8;
        let here = [&raw mut byte as usize, 1];
        // SAFETY: the caller's array has this element, and at most one byte is stored.
        unsafe {
            sys!(
                PROCESS_VM_READV,
                pid,
                here.as_ptr(),
                1,
                remote.add(*index),
                1,
                0
            ) < 0
        }
    };
    if hazards_are_on() {
        match (0..remotes).find(is_refused) {
            Some(0) => return finish(-EFAULT),
            Some(refused) => remotes = refused,
            None => {}
        }
    }
    // SAFETY: the caller's own request, at most shortened.
    unsafe {
        sys!(
            PROCESS_VM_WRITEV,
            pid,
            local,
            locals,
            remote,
            remotes,
            flags
        )
    }
}
