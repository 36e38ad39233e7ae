//! What the preloaded library and wavesim say to each other.
//!
//! Each call is one connection to [`SOCKET`], with one request and one reply. So the library
//! keeps no descriptor and no lock, and `fork`, `exec` and stopped threads need no care.

/// The socket's name in the node's directory, which also holds the library.
pub const SOCKET: &str = "/socket";
/// A file that exists in the node's directory when hazards are on.
pub const HAZARDS: &str = "/hazards";
/// No `mmap` offset of a device file is lower.
pub const FIRST_OFFSET: u64 = 1 << 40;

/// The process opens `/dev/kfd`.
pub const OPEN: u64 = 0;
/// An ioctl: the operands are its request and its argument.
pub const IOCTL: u64 = 1;
/// An `mmap`: the operands are its offset and its length.
pub const MMAP: u64 = 2;
/// The reply's descriptor stands in for `/proc/PID/maps`. The operands are the pid, or 0
/// for the caller, and whether `smaps` is meant.
pub const MAPS: u64 = 3;
/// How many of the ranges of a `process_vm_readv` or `process_vm_writev` may be served.
pub const BATCH: u64 = 4;
/// Which render node a descriptor is.
pub const RENDER_MINOR: u64 = 5;

/// The result for a descriptor that is none of wavesim's.
pub const NOT_OURS: i64 = i64::MIN;

/// A call.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Request {
    /// One of the constants above.
    pub kind: u64,
    /// The calling thread.
    pub thread: u64,
    /// The device and inode of the descriptor that the call is about.
    pub file: [u64; 2],
    /// The process that opened that descriptor.
    pub opener: u64,
    /// As the kind says.
    pub operands: [u64; 2],
}

/// An answer. A descriptor that comes with the answer to an `mmap` or an ioctl is to be mapped,
/// unless the length is 0: then it is the program's to keep.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Reply {
    /// The call's result, or a negated error number.
    pub result: i64,
    /// Where an ioctl wants the descriptor mapped, or its number stored.
    pub address: u64,
    /// The mapping's length.
    pub length: u64,
    /// The mapping's offset.
    pub offset: u64,
    /// The mapping's `PROT_` bits.
    pub protection: u64,
}
