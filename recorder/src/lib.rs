//! The library that notes a job's allocations and launches, with the stacks that made them.
//!
//! ROCr loads it as a tool, and it wraps functions in ROCr's and HIP's tables. It runs in any
//! thread of any program, so it takes no lock, uses no allocator and never waits. What does not
//! fit in its log is counted and dropped.

#![no_std]
#![allow(unsafe_code)]

mod allocations;
mod calls;
mod first_call;
mod hip;
mod launches;
mod stacks;
mod sys;
mod writes;

use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use wavestub_log::{CHECK_VARIABLE, Log, Table};

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::abort()
}

/// All zeros are its start.
#[repr(C)]
struct Recorder {
    log: Log<AtomicU64>,
    index: stacks::Index,
    quarantine: allocations::Quarantine,
}

#[unsafe(no_mangle)]
static WAVESTUB_LOG: AtomicPtr<Recorder> = AtomicPtr::new(null_mut());

/// Nothing in a forked child, whose copy of the runtime is of no use.
fn recorder() -> Option<&'static Recorder> {
    // SAFETY: the pointer is null or leads to a mapping that is never removed.
    unsafe { WAVESTUB_LOG.load(Acquire).as_ref() }
}

fn start() -> Option<&'static Recorder> {
    extern "C" fn forget() {
        WAVESTUB_LOG.store(null_mut(), Release);
    }
    if recorder().is_none() {
        sys::make_thread_words()?;
        let fresh = sys::zeros(size_of::<Recorder>())?.cast();
        if (WAVESTUB_LOG.compare_exchange(null_mut(), fresh, AcqRel, Acquire)).is_ok() {
            sys::in_forked_child(forget);
        }
    }
    stacks::find_python();
    let is_for_check = sys::is_set(CHECK_VARIABLE).into();
    recorder().inspect(|it| it.log.header.is_for_check.store(is_for_check, Relaxed))
}

/// A table of functions in the runtime.
#[derive(Clone, Copy)]
struct Functions(&'static [AtomicUsize]);

impl Functions {
    /// # Safety
    /// `table` starts with an `ApiTableVersion`, whose second half-word is the table's size.
    unsafe fn of_rocr(table: *const u32) -> Self {
        const VERSION_WORDS: usize = 2;
        // SAFETY: as the caller says; the functions follow the version.
        unsafe {
            let count = (*table.add(1) as usize / 8).saturating_sub(VERSION_WORDS);
            Self(core::slice::from_raw_parts(
                table.cast::<AtomicUsize>().add(VERSION_WORDS),
                count,
            ))
        }
    }

    /// Puts `ours` in a slot, after the function that was there has gone to `original`.
    fn wrap(self, slot: usize, ours: usize, original: &AtomicUsize) {
        if let Some(slot) = self
            .0
            .get(slot)
            .filter(|it| ![0, ours].contains(&it.load(Relaxed)))
        {
            original.store(slot.load(Relaxed), Release);
            slot.store(ours, Release);
        }
    }
}

/// The start of ROCr's `HsaApiTable`.
#[repr(C)]
struct ApiTable {
    version: [u32; 4],
    core: *const u32,
    amd: *const u32,
}

#[unsafe(export_name = "OnLoad")]
unsafe extern "C" fn on_load(table: &ApiTable) -> bool {
    let Some(recorder) = start() else {
        return false;
    };
    // SAFETY: ROCr gives its own tables, which last as long as it does.
    let [core, amd] = [table.core, table.amd].map(|it| unsafe { Functions::of_rocr(it) });
    calls::wrap(Table::Core, core, |_, _| true);
    calls::wrap(Table::Amd, amd, |_, _| true);
    launches::wrap(core);
    hip::wrap();
    // A runtime that starts a second time numbers its packets afresh.
    recorder.forget_queues(|_| true);
    recorder.quarantine.forget_withheld();
    true
}

/// Where the library is preloaded, this sees to it that HIP's very first call is wrapped too.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = hip::wrap;
