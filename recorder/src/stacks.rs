//! The calling thread's host and Python stacks, kept in a tree that also makes them quick to take.
//!
//! Unwinding costs about a microsecond for each frame, so it is done once for each stack. The tree
//! then knows how far it is from each return address to the next, and only compares those.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

use wavestub_log::python::{Call, Memory, Python, Step};
use wavestub_log::{MOST_FRAMES, NODES, TEXT_WORDS, halves, pair, site};

use crate::Recorder;
use crate::sys::{self, Caller, ThreadWord};

const INDEX_PLACES: usize = 1 << 18;
/// How many places of the index are tried.
const PROBES: usize = 32;
/// Stands for the parent of the nodes that lead to each Python site's text.
const SITES: u32 = u32::MAX;

/// Finds a node by its parent and its value, unless it comes right after its parent.
pub struct Index([AtomicU32; INDEX_PLACES]);

/// Spreads the bits of a key over a number below 2^32.
pub fn scatter(key: u64) -> u64 {
    mix(0, key) >> 32
}

fn mix(sum: u64, word: u64) -> u64 {
    (sum.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// This process's memory, at addresses that are known to be good.
struct Own;

impl Memory for Own {
    #[inline(always)]
    fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        // SAFETY: only the thread's own frames are followed. Those, and the code objects that they
        // hold, cannot change while it is here, even if it has released the GIL.
        Some(unsafe { (address as *const [u8; N]).read() })
    }
}

static PYTHON_MINOR: AtomicU8 = AtomicU8::new(0);
/// `_PyRuntime`, `Py_IsInitialized` and `PyGILState_GetThisThreadState`.
static PYTHON: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

pub fn find_python() -> Option<()> {
    let names = [
        c"_PyRuntime",
        c"Py_IsInitialized",
        c"PyGILState_GetThisThreadState",
    ];
    for (name, address) in names.into_iter().zip(&PYTHON) {
        address.store(sys::global_symbol(name)?, Relaxed);
    }
    // `Py_Version` came with 3.11, and the other with 3.10.
    let minor = match sys::global_symbol(c"Py_Version") {
        Some(version) => Own.byte(version as u64, 2)?,
        None => sys::global_symbol(c"PyModule_AddObjectRef").map(|_| 10)?,
    };
    PYTHON_MINOR.store(minor, Release);
    Some(())
}

impl Recorder {
    /// The calling thread's stack. A half is 0 if there is no such stack, or no room for it.
    #[inline(always)]
    pub fn stack(&self) -> u64 {
        pair(
            self.host_stack().unwrap_or(0),
            self.python_stack().unwrap_or(0),
        )
    }

    fn places_of(&self, parent: u32, value: u64) -> impl Iterator<Item = &AtomicU32> {
        let first = scatter(mix(parent.into(), value)) as usize;
        (first..first + PROBES).map(|at| &self.index.0[at % INDEX_PLACES])
    }

    /// A node with this parent and this value whose detail is wanted, and that detail.
    #[inline(always)]
    fn child(
        &self,
        parent: u32,
        value: u64,
        is_wanted: impl Fn(u32) -> bool,
    ) -> Option<(u32, u32)> {
        let check = |id: u32| {
            let node = self.log.nodes.get(id as usize)?;
            let (its_parent, detail) = halves(node.link.load(Acquire));
            (its_parent == parent && node.value.load(Relaxed) == value && is_wanted(detail))
                .then_some((id, detail))
        };
        check(parent.wrapping_add(1)).or_else(|| {
            let ids = self.places_of(parent, value).map(|it| it.load(Acquire));
            ids.take_while(|id| *id != 0).find_map(check)
        })
    }

    fn is_full(&self) -> bool {
        self.log.header.nodes_used.load(Relaxed) >= NODES as u64 - 1
    }

    /// Finds or adds a node.
    fn intern(&self, parent: u32, value: u64, detail: u32) -> Option<u32> {
        if let Some((id, _)) = self.child(parent, value, |it| it == detail) {
            return Some(id);
        }
        (!self.is_full()).then_some(())?;
        let id = self.log.header.nodes_used.fetch_add(1, Relaxed) as u32 + 1;
        let node = self.log.nodes.get(id as usize)?;
        node.value.store(value, Relaxed);
        node.link.store(pair(parent, detail), Release);
        if id != parent.wrapping_add(1) {
            self.places_of(parent, value)
                .find(|it| it.compare_exchange(0, id, AcqRel, Relaxed).is_ok());
        }
        Some(id)
    }

    #[inline(never)]
    fn host_stack(&self) -> Option<u32> {
        let frame: u64;
        // SAFETY: it only copies the frame pointer, which the build keeps.
        unsafe {
            core::arch::asm!("mov {}, rbp", out(reg) frame, options(nomem, nostack, preserves_flags))
        };
        let first = frame + 8;
        let root = self.intern(0, first, 0)?;
        let (mut node, mut slot) = (root, first);
        // SAFETY: each slot was on a stack that began at this address with these same calls.
        let content = |slot| unsafe { *(slot as *const u64) };
        while let Some((next, distance)) = self.child(node, content(slot), |_| true) {
            if distance == 0 {
                return Some(next);
            }
            (node, slot) = (next, slot + u64::from(distance));
        }
        if self.is_full() || ThreadWord::Unwinding.replace(1) != 0 {
            return None;
        }
        let learnt = self.learn(root, first);
        ThreadWord::Unwinding.replace(0);
        learnt
    }

    /// Unwinds from the return address at `first`, as far as a signal's frame.
    #[cold]
    fn learn(&self, root: u32, first: u64) -> Option<u32> {
        let (mut node, mut inner, mut depth) = (Some(root), None::<(u64, u64)>, 0);
        sys::unwind(
            |Caller {
                 return_address: pc,
                 slot,
                 ..
             }| {
                if slot < first && inner.is_none() {
                    return true;
                }
                // SAFETY: the unwinder has found this frame, whose callee's last word this is.
                if pc == 0 || depth == MOST_FRAMES || unsafe { *(slot as *const u64) } != pc {
                    return false;
                }
                if let Some((inner_slot, inner_pc)) = inner {
                    let Ok(distance @ 1..) = u32::try_from(slot.wrapping_sub(inner_slot)) else {
                        return false;
                    };
                    node = node.and_then(|node| self.intern(node, inner_pc, distance));
                }
                (inner, depth) = (Some((slot, pc)), depth + 1);
                node.is_some()
            },
        );
        self.intern(node?, inner?.1, 0)
    }

    #[inline(never)]
    fn python_stack(&self) -> Option<u32> {
        let minor = Some(PYTHON_MINOR.load(Acquire)).filter(|it| *it != 0)?;
        let [runtime, is_initialised, own_state] = PYTHON.each_ref().map(|it| it.load(Relaxed));
        let python = Python::new(minor, runtime as u64, &Own)?;
        // SAFETY: both functions take nothing, and need no GIL.
        let thread = unsafe {
            (core::mem::transmute::<usize, extern "C" fn() -> i32>(is_initialised)() != 0)
                .then_some(())?;
            core::mem::transmute::<usize, extern "C" fn() -> u64>(own_state)()
        };
        (thread != 0).then_some(())?;
        python
            .steps(&Own, thread)
            .take(2 * MOST_FRAMES)
            .try_fold(0, |node, step| match step {
                Step::Entry(address) => self.intern(node, address, 0),
                Step::Call(call) => {
                    let parts = python.parts(&Own, call)?;
                    let key = parts
                        .into_iter()
                        .fold(mix(mix(0, call.code), call.position), mix);
                    match self.child(node, key, |text| text != 0) {
                        Some((id, _)) => Some(id),
                        None => self.intern(node, key, self.site(python, call, key)?),
                    }
                }
            })
    }

    /// Where the text has a call's line, name and file. They are copied, since its code may be
    /// gone by the time that they are wanted.
    #[cold]
    fn site(&self, python: Python, call: Call, key: u64) -> Option<u32> {
        if let Some((_, text)) = self.child(SITES, key, |_| true) {
            return Some(text);
        }
        let [name, file, _] = python.parts(&Own, call)?;
        let (mut bytes, mut length) = ([0; 2 * site::MOST_BYTES + 8], 0);
        let [name, file] = [name, file].map(|string| {
            let start = length;
            for letter in python.text(&Own, string) {
                if length + letter.len_utf8() > start + site::MOST_BYTES {
                    break;
                }
                length += letter.encode_utf8(&mut bytes[length..]).len();
            }
            length - start
        });
        let words = &bytes.as_chunks().0[..length.div_ceil(8)];
        let used = &self.log.header.text_used;
        (used.load(Relaxed) < TEXT_WORDS as u64).then_some(())?;
        let start = used.fetch_add(1 + words.len() as u64, Relaxed) as usize + 1;
        let (head, rest) = self
            .log
            .text
            .get(start..=start + words.len())?
            .split_first()?;
        head.store(
            site::pack(python.line(&Own, call).unwrap_or(0), name, file),
            Relaxed,
        );
        for (place, word) in rest.iter().zip(words) {
            place.store(u64::from_le_bytes(*word), Relaxed);
        }
        self.intern(SITES, key, start as u32).map(|_| start as u32)
    }
}
