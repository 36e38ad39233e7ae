//! libc's functions that take a path. The driver's files are found in the node's directory.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::link::{self, dlsym};
use crate::wire;

const KFD: &[u8] = b"/dev/kfd";
const MOVED: [&[u8]; 5] = [
    KFD,
    b"/dev/dri",
    b"/sys/class/kfd",
    b"/sys/devices/virtual/kfd",
    b"/sys/module/amdgpu",
];
const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;

unsafe extern "C" {
    fn fdopen(fd: c_int, mode: *const c_char) -> usize;
}

/// What a function gives its caller.
#[derive(Clone, Copy, PartialEq)]
enum Gives {
    Descriptor,
    Stream,
    Other,
}

fn is_moved(path: &[u8]) -> bool {
    let rests = MOVED.iter().filter_map(|moved| path.strip_prefix(*moved));
    rests
        .into_iter()
        .any(|rest| matches!(rest, [] | [b'/', ..]))
}

/// The operands of [`wire::MAPS`], if `path` names a process's list of mappings.
fn maps_operands(path: &[u8]) -> Option<[u64; 2]> {
    let mut parts = path.strip_prefix(b"/proc/")?.split(|&byte| byte == b'/');
    let process = parts.next()?;
    let smaps = match parts.next_back()? {
        b"maps" => 0,
        b"smaps" => 1,
        _ => return None,
    };
    match process {
        b"self" | b"thread-self" => Some([0, smaps]),
        digits => Some([str::from_utf8(digits).ok()?.parse().ok()?, smaps]),
    }
}

/// Calls libc's function `name`, whose path is `arguments[at]`.
///
/// # Safety
/// The arguments must be valid for that function. On x86-64, surplus ones do no harm.
unsafe fn forward(
    (name, cache): (&str, &AtomicPtr<c_void>),
    mut arguments: [usize; 5],
    at: usize,
    gives: Gives,
) -> usize {
    if cache.load(Relaxed).is_null() {
        // SAFETY: the name ends with a zero.
        cache.store(unsafe { dlsym(RTLD_NEXT, name.as_ptr().cast()) }, Relaxed);
    }
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;
    // SAFETY: the symbol, if there is one, is a function of at most five words.
    let next =
        unsafe { core::mem::transmute::<*mut c_void, Option<Function>>(cache.load(Relaxed)) };
    let Some(next) = next else {
        const ENOSYS: i64 = 38;
        return link::finish(-ENOSYS) as usize;
    };
    let path = match arguments[at] {
        0 => &[],
        // SAFETY: a path is a C string.
        path => unsafe { CStr::from_ptr(path as *const c_char) }.to_bytes(),
    };
    if gives != Gives::Other
        && let Some(operands) = maps_operands(path)
        && let (_, Some(list)) = link::call(wire::MAPS, operands)
    {
        let fd = core::mem::ManuallyDrop::new(list).0;
        return match gives {
            // SAFETY: the descriptor is open and the mode is a C string.
            Gives::Stream => unsafe { fdopen(fd, c"r".as_ptr()) },
            _ => fd as usize,
        };
    }
    let opens_kfd = gives == Gives::Descriptor && path == KFD;
    if opens_kfd && link::finish(link::call(wire::OPEN, [0; 2]).0.result) < 0 {
        return usize::MAX;
    }
    let mut moved = [0; 512];
    if is_moved(path) && link::in_node(path, &mut moved).is_some() {
        arguments[at] = moved.as_ptr() as usize;
    }
    let [a, b, c, d, e] = arguments;
    // SAFETY: the caller's arguments, with at most the path replaced by another.
    let result = unsafe { next(a, b, c, d, e) };
    let opens_render_node = gives == Gives::Descriptor && path.starts_with(b"/dev/dri/renderD");
    if (opens_kfd || opens_render_node) && result as c_int >= 0 {
        link::claim(result as c_int);
    }
    result
}

macro_rules! interpose {
    ($($gives:ident, path at $at:literal: $($name:ident)*;)*) => {$($(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
            static NEXT: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
            let name = concat!(stringify!($name), "\0");
            // SAFETY: the caller means these arguments for libc's function of this name.
            unsafe { forward((name, &NEXT), [a, b, c, d, e], $at, Gives::$gives) }
        }
    )*)*};
}

interpose! {
    Descriptor, path at 0: open open64 __open_2 __open64_2;
    Descriptor, path at 1: openat openat64;
    Stream, path at 0: fopen fopen64;
    Other, path at 0: opendir access eaccess euidaccess stat stat64 lstat lstat64;
    Other, path at 1: __xstat __xstat64 __lxstat __lxstat64 statx faccessat fstatat fstatat64;
}
