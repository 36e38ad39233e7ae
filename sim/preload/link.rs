//! The way to wavesim, and the little of libc that it takes.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::wire::{self, Reply, Request};

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {
    pub fn syscall(number: c_long, ...) -> c_long;
    pub fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dladdr(address: *const c_void, info: *mut [*mut c_char; 4]) -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

/// System call numbers of x86-64.
pub mod nr {
    pub const WRITE: i64 = 1;
    pub const CLOSE: i64 = 3;
    pub const FSTAT: i64 = 5;
    pub const MMAP: i64 = 9;
    pub const IOCTL: i64 = 16;
    pub const ACCESS: i64 = 21;
    pub const MADVISE: i64 = 28;
    pub const GETPID: i64 = 39;
    pub const SOCKET: i64 = 41;
    pub const CONNECT: i64 = 42;
    pub const SENDTO: i64 = 44;
    pub const RECVMSG: i64 = 47;
    pub const KILL: i64 = 62;
    pub const FCNTL: i64 = 72;
    pub const GETTID: i64 = 186;
    pub const PROCESS_VM_READV: i64 = 310;
    pub const PROCESS_VM_WRITEV: i64 = 311;
}

const EINTR: c_int = 4;
const AF_UNIX: u8 = 1;
const SOCK_SEQPACKET_CLOEXEC: usize = 5 | 0o2000000;
const MSG_NOSIGNAL: usize = 0x4000;
const MSG_CMSG_CLOEXEC: usize = 0x4000_0000;
const F_SETOWN: usize = 8;
const F_GETOWN: usize = 9;
const SIGKILL: usize = 9;

/// Makes a system call with the arguments widened to words.
macro_rules! sys {
    ($name:ident $(, $argument:expr)*) => {
        $crate::link::syscall($crate::link::nr::$name $(, $argument as usize)*)
    };
}
pub(crate) use sys;

fn errno() -> c_int {
    // SAFETY: libc returns this thread's own errno.
    unsafe { *__errno_location() }
}

/// Turns a negated error number into -1 and `errno`.
pub fn finish(result: i64) -> i64 {
    if result >= 0 {
        return result;
    }
    // SAFETY: libc returns this thread's own errno.
    unsafe { *__errno_location() = -result as c_int };
    -1
}

/// Repeats a system call that a signal interrupts. The runtime would repeat the ioctl anyway.
fn retry(mut call: impl FnMut() -> c_long) -> c_long {
    loop {
        let result = call();
        if result >= 0 || errno() != EINTR {
            return result;
        }
    }
}

/// Writes the node's directory and then `path` into `buffer`, whose zeros terminate them.
pub fn in_node(path: &[u8], buffer: &mut [u8]) -> Option<()> {
    static LIBRARY: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
    if LIBRARY.load(Relaxed).is_null() {
        let mut info = [null_mut(); 4];
        // SAFETY: `info` has the size of a `Dl_info`, whose first field is the file's name.
        unsafe { dladdr((&raw const LIBRARY).cast(), &mut info) };
        LIBRARY.store(info[0], Relaxed);
    }
    // SAFETY: the loader keeps a library's name for as long as it is loaded.
    let library = unsafe { CStr::from_ptr(LIBRARY.load(Relaxed).as_ref()?) }.to_bytes();
    let directory = &library[..library.iter().rposition(|&byte| byte == b'/')?];
    if directory.len() + path.len() >= buffer.len() {
        return None;
    }
    for (to, from) in buffer.iter_mut().zip(directory.iter().chain(path)) {
        *to = *from;
    }
    Some(())
}

/// A descriptor that closes itself.
pub struct Descriptor(pub c_int);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { sys!(CLOSE, self.0) };
    }
}

/// Marks an open device file as this process's, so that a forked child's use of it shows.
pub fn claim(fd: c_int) {
    // SAFETY: no pointers. The owner has no effect on a regular file.
    unsafe { sys!(FCNTL, fd, F_SETOWN, sys!(GETPID)) };
}

/// Makes a call about the descriptor `fd`, unless that is none of wavesim's.
pub fn call_on(fd: c_int, kind: u64, operands: [u64; 2]) -> Option<(Reply, Option<Descriptor>)> {
    let mut status = [0u64; 18];
    // SAFETY: `status` has the size of a `struct stat`, which starts with the device and inode.
    let opener = unsafe {
        if sys!(FSTAT, fd, status.as_mut_ptr()) < 0 {
            return None;
        }
        sys!(FCNTL, fd, F_GETOWN) as u64
    };
    let file = [status[0], status[1]];
    let answer = exchange(Request {
        kind,
        thread: 0,
        file,
        opener,
        operands,
    });
    (answer.0.result != wire::NOT_OURS).then_some(answer)
}

/// Makes a call that is about no descriptor.
pub fn call(kind: u64, operands: [u64; 2]) -> (Reply, Option<Descriptor>) {
    exchange(Request {
        kind,
        operands,
        ..Request::default()
    })
}

/// A control message with one descriptor.
#[derive(Default)]
#[repr(C)]
struct Rights {
    length: usize,
    level_and_type: [c_int; 2],
    fd: c_int,
}

fn exchange(mut request: Request) -> (Reply, Option<Descriptor>) {
    let mut address = [0u8; 110];
    address[0] = AF_UNIX;
    in_node(wire::SOCKET.as_bytes(), &mut address[2..]);
    let mut reply = Reply::default();
    let mut rights = Rights::default();
    let vector = [&raw mut reply as usize, size_of::<Reply>()];
    // A `struct msghdr`: no name, one vector, the control buffer and no flags.
    let mut message = [
        0,
        0,
        &raw const vector as usize,
        1,
        &raw mut rights as usize,
        size_of::<Rights>(),
        0,
    ];
    // SAFETY: each pointer is to a local of the stated size.
    let answered = unsafe {
        request.thread = sys!(GETTID) as u64;
        let socket = sys!(SOCKET, AF_UNIX, SOCK_SEQPACKET_CLOEXEC, 0);
        if socket < 0 {
            reply.result = -i64::from(errno());
            return (reply, None);
        }
        let socket = Descriptor(socket as c_int);
        let size = size_of::<Request>();
        retry(|| sys!(CONNECT, socket.0, address.as_ptr(), address.len())) == 0
            && retry(|| {
                sys!(
                    SENDTO,
                    socket.0,
                    &raw const request,
                    size,
                    MSG_NOSIGNAL,
                    0,
                    0
                )
            }) > 0
            && retry(|| sys!(RECVMSG, socket.0, message.as_mut_ptr(), MSG_CMSG_CLOEXEC)) > 0
    };
    if answered {
        return (reply, (rights.length != 0).then(|| Descriptor(rights.fd)));
    }
    if matches!(request.kind, wire::IOCTL | wire::MMAP) {
        die(b"wavesim: the simulator has ended, so a process that uses its GPU ends too\n");
    }
    reply.result = -i64::from(errno().max(1));
    (reply, None)
}

/// Ends the process. Left alone, the runtime would spin for ever on a GPU that is gone.
pub fn die(message: &[u8]) -> ! {
    loop {
        // SAFETY: the pointer and the length are those of a slice.
        unsafe {
            sys!(WRITE, 2, message.as_ptr(), message.len());
            sys!(KILL, sys!(GETPID), SIGKILL);
        }
    }
}
