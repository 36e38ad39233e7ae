//! A program's first call into HIP, which starts ROCr and so is under way before it can be wrapped.
//!
//! It is often an allocation. Its result is then the last that ROCr gives before it returns.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use wavestub_log::{CALLS, Effect, MOST_FRAMES};

use crate::{Recorder, calls, sys};

/// The thread that is in the call, or 0. No other uses the rest.
static THREAD: AtomicU32 = AtomicU32::new(0);
static CALL: AtomicU8 = AtomicU8::new(0);
static SLOT: AtomicU64 = AtomicU64::new(0);
static RETURN_ADDRESS: AtomicU64 = AtomicU64::new(0);
/// What has been taken for its result so far.
static RESULT: AtomicU64 = AtomicU64::new(0);

/// Looks for it among the callers.
pub fn find() {
    let (mut inner, mut depth) = (None, 0);
    sys::unwind(|caller| {
        if let Some(call) = inner {
            CALL.store(call, Relaxed);
            SLOT.store(caller.slot, Relaxed);
            RETURN_ADDRESS.store(caller.return_address, Relaxed);
            THREAD.store(sys::thread_id(), Relaxed);
            return false;
        }
        let allocates = |call: &u8| {
            matches!(
                CALLS[usize::from(*call)].effect,
                Effect::Allocates { .. } | Effect::AllocatesOnDevice
            )
        };
        (inner, depth) = (
            calls::with_original(caller.function).filter(allocates),
            depth + 1,
        );
        depth < MOST_FRAMES
    });
}

/// Its thread has come to a wrapped function of HIP, so it is over.
pub fn end() {
    if THREAD.load(Relaxed) == sys::thread_id() {
        THREAD.store(0, Relaxed);
    }
}

/// Takes an allocation of ROCr's for its result, if it has yet to return.
pub fn offer(recorder: &Recorder, address: u64, size: u64) {
    let slot = SLOT.load(Relaxed);
    // SAFETY: it is asked only if the slot is further up this thread's own stack.
    let returns_to = || unsafe { *(slot as *const u64) };
    let is_under_way =
        || slot > &raw const slot as u64 && returns_to() == RETURN_ADDRESS.load(Relaxed);
    if THREAD.load(Relaxed) == sys::thread_id() && is_under_way() {
        let call = CALL.load(Relaxed);
        if let Some(earlier) = recorder.find_live(RESULT.swap(address, Relaxed), call) {
            earlier.withdraw();
        }
        recorder.note_allocation(call, address, size, false);
    }
}
