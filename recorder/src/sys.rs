//! The little of libc and libgcc that the recorder takes.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[link(name = "c")]
#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "gcc_s")]
unsafe extern "C" {
    #[cfg(panic = "abort")]
    pub safe fn abort() -> !;
    fn syscall(number: c_long, ...) -> c_long;
    fn getenv(name: *const c_char) -> *const c_char;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(&Object, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn pthread_key_create(key: *mut u32, destructor: usize) -> c_int;
    safe fn pthread_getspecific(key: u32) -> usize;
    safe fn pthread_setspecific(key: u32, value: usize) -> c_int;
    safe fn __register_atfork(
        before: usize,
        parent: usize,
        child: extern "C" fn(),
        library: usize,
    ) -> c_int;
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> u64;
    fn _Unwind_GetCFA(frame: *mut c_void) -> u64;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

const MMAP: c_long = 9;
const MUNMAP: c_long = 11;
const GETTID: c_long = 186;
const PROT_READ_WRITE: usize = 3;
/// `MAP_PRIVATE`, `MAP_ANONYMOUS` and `MAP_NORESERVE`.
const MAP_OWN: usize = 0x4022;

/// Fresh memory, whose pages cost nothing until they are used.
pub fn zeros(bytes: usize) -> Option<*mut u8> {
    // SAFETY: the kernel chooses an unused address.
    let address = unsafe {
        syscall(
            MMAP,
            0usize,
            bytes,
            PROT_READ_WRITE,
            MAP_OWN,
            -1isize,
            0usize,
        )
    };
    (address != -1).then_some(address as *mut u8)
}

/// Takes these addresses out of use, if they are all free. Returns whether they were.
pub fn reserve(address: u64, bytes: u64) -> bool {
    // SAFETY: the address is only a hint, and a mapping elsewhere is ours to remove.
    unsafe {
        let given = syscall(MMAP, address, bytes, 0usize, MAP_OWN, -1isize, 0usize);
        if given != -1 && given as u64 != address {
            unmap(given as u64, bytes);
        }
        given as u64 == address
    }
}

/// # Safety
/// The mapping is the recorder's own, and is no longer used.
pub unsafe fn unmap(address: u64, bytes: u64) {
    // SAFETY: as the caller says.
    unsafe { syscall(MUNMAP, address, bytes) };
}

pub fn is_set(variable: &CStr) -> bool {
    // SAFETY: the name ends with a zero.
    !unsafe { getenv(variable.as_ptr()) }.is_null()
}

pub fn in_forked_child(act: extern "C" fn()) {
    __register_atfork(0, 0, act, 0);
}

/// A word that each thread has for itself, and that starts as 0.
#[derive(Clone, Copy)]
pub enum ThreadWord {
    Id,
    /// The address of the graph launch that it is in.
    Graph,
    /// Whether it is in the unwinder, which a signal's handler must not enter again.
    Unwinding,
}

/// One more than each word's key.
static KEYS: [AtomicU32; 3] = [const { AtomicU32::new(0) }; 3];

/// Comes before any use of a [`ThreadWord`].
pub fn make_thread_words() -> Option<()> {
    for word in KEYS.iter().filter(|key| key.load(Relaxed) == 0) {
        let mut key = 0;
        // SAFETY: the call stores one key.
        (unsafe { pthread_key_create(&mut key, 0) } == 0).then_some(())?;
        word.store(key + 1, Relaxed);
    }
    // A forked child's first thread has its parent's words.
    ThreadWord::Id.replace(0);
    Some(())
}

impl ThreadWord {
    pub fn get(self) -> usize {
        pthread_getspecific(KEYS[self as usize].load(Relaxed).wrapping_sub(1))
    }

    pub fn replace(self, value: usize) -> usize {
        let old = self.get();
        pthread_setspecific(KEYS[self as usize].load(Relaxed).wrapping_sub(1), value);
        old
    }
}

pub fn thread_id() -> u32 {
    if ThreadWord::Id.get() == 0 {
        // SAFETY: the call takes no arguments.
        ThreadWord::Id.replace(unsafe { syscall(GETTID) } as usize);
    }
    ThreadWord::Id.get() as u32
}

/// A function that is waiting for a call to return.
#[derive(Clone, Copy)]
pub struct Caller {
    pub function: usize,
    pub return_address: u64,
    /// Where the stack holds that.
    pub slot: u64,
}

/// Calls `visit` with each caller, innermost first, for as long as it returns true.
pub fn unwind<F: FnMut(Caller) -> bool>(mut visit: F) {
    unsafe extern "C" fn each<F: FnMut(Caller) -> bool>(
        frame: *mut c_void,
        visit: *mut c_void,
    ) -> c_int {
        const END_OF_STACK: c_int = 5;
        // SAFETY: the unwinder gives a frame, and the closure that it was given.
        let goes_on = unsafe {
            (*visit.cast::<F>())(Caller {
                function: _Unwind_GetRegionStart(frame),
                return_address: _Unwind_GetIP(frame),
                slot: _Unwind_GetCFA(frame).wrapping_sub(8),
            })
        };
        if goes_on { 0 } else { END_OF_STACK }
    }
    // SAFETY: `each` takes the pointer as what it is.
    unsafe { _Unwind_Backtrace(each::<F>, (&raw mut visit).cast()) };
}

/// The start of `struct dl_phdr_info`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Object {
    bias: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

/// A loaded library, which this keeps loaded.
pub struct Library {
    handle: *mut c_void,
    object: Object,
}

impl Library {
    pub const EXECUTABLE: u32 = 1;
    pub const WRITABLE: u32 = 2;

    /// The first whose path holds `part`.
    pub fn find(part: &[u8]) -> Option<Self> {
        const LAZY_IF_LOADED: c_int = 1 | 4;
        type Search<'a> = (&'a [u8], Option<Object>);
        unsafe extern "C" fn each(object: &Object, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader gives a name, and the search that it was given.
            let (name, search) =
                unsafe { (CStr::from_ptr(object.name), &mut *search.cast::<Search>()) };
            let is_it = name
                .to_bytes()
                .windows(search.0.len())
                .any(|it| it == search.0);
            search.1 = is_it.then_some(*object);
            is_it.into()
        }
        let mut search: Search = (part, None);
        // SAFETY: `each` takes the pointer as what it is, and the name is the loader's.
        unsafe {
            dl_iterate_phdr(each, (&raw mut search).cast());
            let object = search.1?;
            let handle = dlopen(object.name, LAZY_IF_LOADED);
            (!handle.is_null()).then_some(Self { handle, object })
        }
    }

    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        symbol_in(self.handle, name)
    }

    /// The addresses of its loaded segments that have a permission.
    pub fn segments(&self, permission: u32) -> impl Iterator<Item = Range<usize>> + Clone {
        const LOAD: u32 = 1;
        let Object {
            bias,
            segments,
            count,
            ..
        } = self.object;
        // SAFETY: the loader keeps the headers for as long as the library is loaded.
        let all = unsafe { core::slice::from_raw_parts(segments, count.into()) };
        (all.iter()
            .filter(move |it| it.kind == LOAD && it.flags & permission != 0))
        .map(move |it| bias + it.address..bias + it.address + it.size)
    }
}

/// A symbol of the program, or of a library that shares its own with all.
pub fn global_symbol(name: &CStr) -> Option<usize> {
    symbol_in(null_mut(), name)
}

fn symbol_in(library: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is null or the loader's, and the name ends with a zero.
    Some(unsafe { dlsym(library, name.as_ptr()) } as usize).filter(|address| *address != 0)
}
