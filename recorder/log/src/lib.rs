//! The log that the recorder keeps inside a job, and that the daemon reads from outside.
//!
//! Each record is a row of words: atomic ones for the recorder, and plain ones for the daemon.
//! Both come from one build, so the layout is no stored format.

#![no_std]

pub mod python;
pub mod writers;

/// The recorder's exported variable, which holds the address of its [`Log`].
pub const SYMBOL: &str = "WAVESTUB_LOG";
/// The environment variable that turns guarded allocations on.
pub const GUARD_VARIABLE: &core::ffi::CStr = c"WAVESTUB_GUARD";
/// Likewise for what only a check needs: redzones, and all the host memory that a GPU is lent.
pub const CHECK_VARIABLE: &core::ffi::CStr = c"WAVESTUB_CHECK";
/// Under a check, each of HIP's allocations is followed by so many bytes that are no other's.
pub const REDZONE_BYTES: u64 = 256;

/// The queues whose launches can be noted at one time.
pub const QUEUES: usize = 256;
/// The allocations that are kept. Freed ones stay until their places are needed.
pub const ALLOCATIONS: usize = 1 << 17;
/// So many neighbouring places of that table share a bit of [`Log::used`].
pub const PIECE: usize = 64;
/// The latest copies and fills that are kept.
pub const WRITES: usize = 1 << 14;
/// The frames of all stacks. Stacks that begin alike share those frames.
pub const NODES: usize = 1 << 20;
/// The room for the names of Python's functions and files.
pub const TEXT_WORDS: usize = 1 << 19;
/// The most frames of one stack, of the host's and of Python's each.
pub const MOST_FRAMES: usize = 192;

/// Everything but the launches, of which each queue has its own ring.
#[repr(C)]
pub struct Log<W> {
    pub header: Header<W>,
    pub queues: [Queue<W>; QUEUES],
    /// The pieces of the next table that have ever held a record. It is large and mostly empty.
    pub used: [W; ALLOCATIONS / PIECE / 64],
    pub allocations: [Allocation<W>; ALLOCATIONS],
    pub writes: [Write<W>; WRITES],
    pub nodes: [Node<W>; NODES],
    /// Each entry is a word with a line and two lengths (see [`site`]), then a name and a file.
    pub text: [W; TEXT_WORDS],
}

/// A row of words, as the daemon reads it.
pub trait Record: Sized {
    const WORDS: usize = size_of::<Self>() / 8;

    /// Panics if there are fewer than [`Self::WORDS`].
    fn from_words(words: &[u64]) -> Self;
}

macro_rules! records {
    ($($(#[$about:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $name<W> { $($(#[$doc])* pub $field: W,)* }

        impl Record for $name<u64> {
            fn from_words(words: &[u64]) -> Self {
                let mut words = words.iter().copied();
                Self { $($field: words.next().expect("the record is whole"),)* }
            }
        }
    )*};
}

records! {
    struct Header {
        /// Counts allocations and frees, to order them among each other and among launches.
        clock,
        /// How many allocations found no place.
        lost,
        /// Whether HIP's own calls are seen, and not only those that it makes to ROCr.
        sees_hip,
        /// Whether all of HIP's writers are seen, and how many calls of any there have been.
        sees_writes,
        writes,
        /// Whether [`CHECK_VARIABLE`] is set.
        is_for_check,
        queues_used,
        nodes_used,
        text_used,
    }

    struct Queue {
        /// Its `hsa_queue_t`, or 0 where the place is free.
        handle,
        /// Its ring of packets.
        ring,
        /// An array of [`Launch`]. Packet N has the place N modulo `capacity`.
        launches,
        capacity,
    }

    /// Who took a place in a queue's ring.
    struct Launch {
        /// One more than the packet's number.
        number,
        stack,
        thread,
        clock,
        /// The `hipGraphExec_t` that was being launched, or 0.
        graph,
        /// A [`pair`]: which launch of any graph that was, and which of its packets this is.
        in_graph,
    }

    struct Allocation {
        /// A [`Status`].
        status,
        address,
        size,
        made_at,
        made_by,
        freed_at,
        freed_by,
        /// A [`pair`] of the threads that made and freed it.
        threads,
    }

    /// A copy or a fill. The Nth has the place N modulo [`WRITES`].
    struct Write {
        /// One more than that N.
        number,
        address,
        size,
        clock,
    }

    /// A frame. A stack is a [`pair`] of nodes, the host's and Python's, each the outermost of a
    /// chain that leads inward to node 0.
    ///
    /// A host chain starts with the address of a return address on the stack. Each further node
    /// is a return address, with the distance to the next one as its detail. In a Python chain,
    /// the detail is a place in the text; where it is 0, the value is a [`python::Step::Entry`].
    struct Node {
        value,
        /// A [`pair`] of the inner node and the detail.
        link,
    }
}

impl Write<u64> {
    /// The size that stands for all of an allocation, or with no address for all memory.
    pub const WHOLE: u64 = u64::MAX;
}

/// Two numbers in one word.
pub const fn pair(first: u32, second: u32) -> u64 {
    first as u64 | (second as u64) << 32
}

/// Undoes [`pair`].
pub const fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

/// The first word of an entry of the text.
pub mod site {
    /// The most bytes of a name or of a file.
    pub const MOST_BYTES: usize = 512;

    /// Line 0 stands for none.
    pub const fn pack(line: u32, name: usize, file: usize) -> u64 {
        super::pair(line, (name | file << 16) as u32)
    }

    /// The line, and the lengths of the name and of the file.
    pub const fn unpack(word: u64) -> (u32, usize, usize) {
        let (line, lengths) = super::halves(word);
        (line, lengths as u16 as usize, (lengths >> 16) as usize)
    }
}

/// What has become of a place in the table of allocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub phase: u8,
    /// These two are places in [`CALLS`].
    pub maker: u8,
    pub freer: u8,
    /// Whether the address was moved up, so that the allocation ends where its last page does.
    pub is_shifted: bool,
}

impl Status {
    pub const EMPTY: u8 = 0;
    /// A thread is writing the record.
    pub const BUSY: u8 = 1;
    pub const LIVE: u8 = 2;
    pub const FREED: u8 = 3;

    pub const fn pack(self) -> u64 {
        u32::from_le_bytes([self.phase, self.maker, self.freer, self.is_shifted as u8]) as u64
    }

    pub const fn unpack(word: u64) -> Self {
        let [phase, maker, freer, shifted] = (word as u32).to_le_bytes();
        Self {
            phase,
            maker,
            freer,
            is_shifted: shifted != 0,
        }
    }
}

/// A table of functions in one of the runtime's libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// HIP's `HipDispatchTable`.
    Hip,
    /// ROCr's `CoreApiTable`.
    Core,
    /// ROCr's `AmdExtTable`.
    Amd,
}

/// What a call does. Each number is the position of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Stores an address through `result`.
    Allocates {
        result: usize,
        size: usize,
    },
    /// The same, with its first two arguments, for memory of a GPU that can be guarded.
    AllocatesOnDevice,
    /// Stores an address and a row's pitch through its first two arguments.
    AllocatesRows {
        height: usize,
    },
    /// Makes the range in its first two arguments reachable.
    Maps,
    /// Gives advice on such a range, which is also the only sign of new managed memory.
    Adopts,
    /// Makes the range in its first two arguments reachable, at an address that it stores.
    Locks {
        result: usize,
    },
    /// Ends the allocation at its first argument.
    Frees,
    LaunchesGraph,
}

/// A function that the recorder wraps. Its arguments all fit the integer registers.
pub struct Call {
    pub name: &'static core::ffi::CStr,
    pub table: Table,
    /// Its place among the table's functions, which AMD keeps from release to release.
    pub slot: usize,
    pub effect: Effect,
}

/// From `hip_api_trace.hpp` and `hsa_api_trace.h`.
pub const CALLS: [Call; 31] = {
    use Effect::*;
    use Table::*;
    const fn call(
        name: &'static core::ffi::CStr,
        table: Table,
        slot: usize,
        effect: Effect,
    ) -> Call {
        Call {
            name,
            table,
            slot,
            effect,
        }
    }
    const fn allocates(result: usize, size: usize) -> Effect {
        Allocates { result, size }
    }
    [
        call(c"hipMalloc", Hip, 215, AllocatesOnDevice),
        call(c"hipExtMallocWithFlags", Hip, 86, AllocatesOnDevice),
        call(c"hipMallocAsync", Hip, 219, allocates(0, 1)),
        call(c"hipMallocFromPoolAsync", Hip, 220, allocates(0, 1)),
        call(c"hipMallocManaged", Hip, 222, allocates(0, 1)),
        call(c"hipMallocHost", Hip, 221, allocates(0, 1)),
        call(c"hipHostAlloc", Hip, 193, allocates(0, 1)),
        call(c"hipHostMalloc", Hip, 197, allocates(0, 1)),
        call(c"hipMallocPitch", Hip, 224, AllocatesRows { height: 3 }),
        call(c"hipHostRegister", Hip, 198, Maps),
        call(c"hipMemMap", Hip, 238, Maps),
        call(c"hipFree", Hip, 90, Frees),
        call(c"hipFreeAsync", Hip, 92, Frees),
        call(c"hipFreeHost", Hip, 93, Frees),
        call(c"hipHostFree", Hip, 194, Frees),
        call(c"hipHostUnregister", Hip, 199, Frees),
        call(c"hipMemUnmap", Hip, 258, Frees),
        call(c"hipGraphLaunch", Hip, 166, LaunchesGraph),
        call(c"hipGraphLaunch_spt", Hip, 420, LaunchesGraph),
        call(c"hsa_memory_allocate", Core, 33, allocates(2, 1)),
        call(c"hsa_memory_free", Core, 34, Frees),
        call(c"hsa_amd_memory_pool_allocate", Amd, 13, allocates(3, 1)),
        call(c"hsa_amd_memory_pool_free", Amd, 14, Frees),
        call(c"hsa_amd_svm_attributes_set", Amd, 46, Adopts),
        call(c"hsa_amd_ipc_memory_attach", Amd, 31, allocates(4, 1)),
        call(c"hsa_amd_ipc_memory_detach", Amd, 32, Frees),
        call(c"hsa_amd_vmem_map", Amd, 59, Maps),
        call(c"hsa_amd_vmem_unmap", Amd, 60, Frees),
        call(c"hsa_amd_memory_lock", Amd, 22, Locks { result: 4 }),
        call(c"hsa_amd_memory_lock_to_pool", Amd, 42, Locks { result: 6 }),
        call(c"hsa_amd_memory_unlock", Amd, 23, Frees),
    ]
};
