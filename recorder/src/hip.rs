//! Finds HIP's table of functions.
//!
//! Every exported function of HIP jumps through that table, so wrapping it also catches callers
//! that use `dlsym`. HIP gives its address only to AMD's profiler, so it is found by its shape.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use wavestub_log::Table;
use wavestub_log::writers::{WRITERS, Writer};

use crate::sys::Library;
use crate::{Functions, calls, first_call};

/// How many functions the table can have: HIP 6.1 has about 440.
const COUNTS: core::ops::Range<usize> = 400..2048;
/// An exported function is done with the table within so many bytes.
const STUB_BYTES: usize = 128;

/// Does nothing if HIP is not loaded, or has been wrapped.
pub extern "C" fn wrap() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.load(Relaxed)
        && let Some(hip) = Library::find(b"libamdhip64")
        && !IS_DONE.swap(true, AcqRel)
        && let Some(table) = table(&hip)
        && let Some(recorder) = crate::start()
    {
        calls::wrap(Table::Hip, table, |name, slot| has_slot(&hip, name, slot));
        let is_seen = |Writer(name, _, slot, _): &Writer| {
            hip.symbol(name).is_none() || has_slot(&hip, name, *slot)
        };
        let sees_all = WRITERS.iter().filter(|it| it.1 == Table::Hip).all(is_seen);
        recorder
            .log
            .header
            .sees_writes
            .store(sees_all.into(), Relaxed);
        first_call::find();
        recorder.log.header.sees_hip.store(1, Relaxed);
    }
}

/// It is its own size in bytes, followed by nothing but addresses of HIP's code.
fn table(hip: &Library) -> Option<Functions> {
    // SAFETY: the function takes a number and returns a name. Like any other, it fills the table.
    unsafe {
        core::mem::transmute::<usize, extern "C" fn(u32) -> usize>(hip.symbol(c"hipApiName")?)(0)
    };
    let is_code = |word: &AtomicUsize| {
        hip.segments(Library::EXECUTABLE)
            .any(|it| it.contains(&word.load(Relaxed)))
    };
    hip.segments(Library::WRITABLE).find_map(|data| {
        let start = data.start.next_multiple_of(8);
        // SAFETY: the segment is mapped, and stays so.
        let words: &[AtomicUsize] =
            unsafe { core::slice::from_raw_parts(start as _, data.end.saturating_sub(start) / 8) };
        words.iter().enumerate().find_map(|(at, size)| {
            let count = Some(size.load(Relaxed) / 8).filter(|it| COUNTS.contains(it))?;
            let functions = words.get(at + 1..at + count)?;
            functions[..COUNTS.start - 1]
                .iter()
                .all(is_code)
                .then_some(Functions(functions))
        })
    })
}

/// Whether the exported function's code names the slot that we take for its own.
fn has_slot(hip: &Library, name: &CStr, slot: usize) -> bool {
    let offset = (8 * (slot as u32 + 1)).to_le_bytes();
    let is_inside = |start: &usize| {
        hip.segments(Library::EXECUTABLE)
            .any(|it| it.contains(start) && it.contains(&(start + STUB_BYTES)))
    };
    hip.symbol(name).filter(is_inside).is_some_and(|start| {
        // SAFETY: those bytes are in a mapped segment.
        let code = unsafe { core::slice::from_raw_parts(start as *const u8, STUB_BYTES) };
        code.windows(4).any(|bytes| bytes == offset)
    })
}
