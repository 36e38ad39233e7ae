//! The wrappers of the functions that allocate, free or launch a graph.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use wavestub_log::{CALLS, Effect, GUARD_VARIABLE, REDZONE_BYTES, Table};

use crate::allocations::{MOST_WITHHELD_BYTES, PAGE_BYTES};
use crate::{Functions, Recorder, first_call, launches, recorder, sys, writes};

type Arguments = [u64; 7];
/// A function that has fewer arguments ignores the rest. Success is 0.
type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> u32;

/// A guarded allocation is aligned for the widest load, where HIP promises 256 bytes.
const GUARDED_ALIGNMENT: u64 = 16;

static ORIGINALS: [AtomicUsize; CALLS.len()] = [const { AtomicUsize::new(0) }; CALLS.len()];
static GUARDS: AtomicBool = AtomicBool::new(false);

macro_rules! wrappers {
    ($($number:literal)*) => { [$(wrapper::<$number> as Function),*] };
}
const WRAPPERS: [Function; CALLS.len()] =
    wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);

pub fn wrap(table: Table, functions: Functions, is_sure: impl Fn(&CStr, usize) -> bool) {
    GUARDS.store(sys::is_set(GUARD_VARIABLE), Relaxed);
    writes::wrap(table, functions, &is_sure);
    for ((call, wrapper), original) in CALLS.iter().zip(WRAPPERS).zip(&ORIGINALS) {
        if call.table == table && is_sure(call.name, call.slot) {
            functions.wrap(call.slot, wrapper as usize, original);
        }
    }
}

/// The wrapped call whose own function starts at this address.
pub fn with_original(function: usize) -> Option<u8> {
    let found = ORIGINALS
        .iter()
        .position(|it| function != 0 && it.load(Relaxed) == function);
    found.map(|call| call as u8)
}

unsafe extern "C" fn wrapper<const CALL: u8>(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    g: u64,
) -> u32 {
    // SAFETY: the arguments are the caller's own.
    unsafe {
        match recorder() {
            Some(recorder) => observe(recorder, CALL, [a, b, c, d, e, f, g]),
            None => forward(CALL, [a, b, c, d, e, f, g]),
        }
    }
}

/// # Safety
/// The call has been wrapped, and takes these arguments.
unsafe fn forward(call: u8, [a, b, c, d, e, f, g]: Arguments) -> u32 {
    let original = ORIGINALS[usize::from(call)].load(Acquire);
    // SAFETY: as the caller says.
    unsafe { core::mem::transmute::<usize, Function>(original)(a, b, c, d, e, f, g) }
}

/// # Safety
/// As for [`forward`].
unsafe fn observe(recorder: &Recorder, call: u8, mut arguments: Arguments) -> u32 {
    let (effect, [first, second, ..]) = (CALLS[usize::from(call)].effect, arguments);
    let guards = GUARDS.load(Relaxed);
    // Found before the call, after which another thread can be given the same address.
    let freed = (effect == Effect::Frees)
        .then(|| recorder.find_live(first, call))
        .flatten();
    if freed.is_some_and(|it| it.is_shifted()) {
        arguments[0] -= first % PAGE_BYTES;
    }
    // The runtime refuses a copy that ends past the size which it knows.
    if guards && effect == Effect::AllocatesOnDevice {
        arguments[1] = second
            .checked_next_multiple_of(PAGE_BYTES)
            .unwrap_or(second);
    }
    let is_hips = CALLS[usize::from(call)].table == Table::Hip;
    if is_hips {
        first_call::end();
    }
    let (asked, checks) = (
        arguments,
        recorder.log.header.is_for_check.load(Relaxed) != 0,
    );
    if checks && is_hips && matches!(effect, Effect::AllocatesOnDevice | Effect::Allocates { .. }) {
        arguments[1] = second.saturating_add(if second == 0 { 0 } else { REDZONE_BYTES });
    }
    // HIP forgets a freed allocation as usual, and then its address is kept from the next.
    let is_beneath_hip = CALLS[usize::from(call)].name == c"hsa_amd_memory_pool_free"
        && recorder.log.header.sees_hip.load(Relaxed) != 0;
    let kept = freed
        .filter(|_| checks && is_beneath_hip)
        .map(|it| it.size());
    let is_withheld = kept.is_some_and(|size| size <= MOST_WITHHELD_BYTES);
    if is_withheld {
        arguments[0] = recorder.quarantine.withhold(first);
    }
    // SAFETY: as the caller says. A call that succeeds has stored its results.
    unsafe {
        if effect == Effect::LaunchesGraph {
            return launches::in_graph(first, || forward(call, arguments));
        }
        let status = match arguments[0] {
            0 if is_withheld => 0,
            _ => forward(call, arguments),
        };
        if let Some(size) = kept.filter(|_| status == 0 && !is_withheld) {
            recorder.quarantine.admit(first, size);
        }
        let stored = |position: usize| {
            (arguments[position] as *const u64)
                .as_ref()
                .map_or(0, |it| *it)
        };
        let note = |address, size| {
            recorder.note_allocation(call, address, size, false);
            if !is_hips {
                first_call::offer(recorder, address, size);
            }
        };
        match effect {
            _ if status != 0 => {}
            Effect::AllocatesOnDevice if guards && stored(0).is_multiple_of(PAGE_BYTES) => {
                let spare =
                    second.wrapping_neg() % PAGE_BYTES / GUARDED_ALIGNMENT * GUARDED_ALIGNMENT;
                if stored(0) != 0
                    && recorder
                        .note_allocation(call, stored(0) + spare, second, true)
                        .is_some()
                {
                    *(first as *mut u64) += spare;
                }
            }
            Effect::AllocatesOnDevice => note(stored(0), second),
            Effect::Allocates { result, size } => note(stored(result), asked[size]),
            Effect::AllocatesRows { height } => {
                note(stored(0), stored(1).wrapping_mul(arguments[height]))
            }
            Effect::Maps => note(first, second),
            Effect::Adopts | Effect::Locks { .. } if checks => {
                let given = match effect {
                    Effect::Locks { result } => stored(result),
                    _ => first,
                };
                for address in [first, given] {
                    if recorder
                        .find_live(address, call)
                        .is_none_or(|it| it.size() < second)
                    {
                        recorder.note_allocation(call, address, second, false);
                    }
                }
            }
            Effect::Adopts => first_call::offer(recorder, first, second),
            Effect::Frees => freed
                .into_iter()
                .for_each(|it| recorder.note_free(it, call)),
            Effect::LaunchesGraph | Effect::Locks { .. } => {}
        }
        status
    }
}
