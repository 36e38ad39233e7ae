//! Notes what copies and fills are to write, for the check of memory that nothing has written.
//!
//! Some of those functions have arguments on the stack. So a stub notes the call and then jumps to
//! the function, which finds all as its caller left it.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use wavestub_log::writers::{WRITERS, Writer, Written};
use wavestub_log::{Table, WRITES, Write};

use crate::{Functions, recorder};

const STUB_BYTES: usize = 16;

static ORIGINALS: [AtomicUsize; WRITERS.len()] = [const { AtomicUsize::new(0) }; WRITERS.len()];

core::arch::global_asm!(
    ".balign {bytes}",
    ".globl wavestub_writer_stubs",
    ".hidden wavestub_writer_stubs",
    "wavestub_writer_stubs:",
    ".cfi_startproc",
    ".set number, 0",
    ".rept {count}",
    "endbr64",
    "mov r11d, offset number",
    "jmp 2f",
    ".balign {bytes}",
    ".set number, number + 1",
    ".endr",
    "2:",
    "sub rsp, 56",
    ".cfi_adjust_cfa_offset 56",
    "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
    "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
    "mov rdi, r11; mov rsi, rsp",
    "call {note}",
    "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
    "mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
    "add rsp, 56",
    ".cfi_adjust_cfa_offset -56",
    "jmp rax",
    ".cfi_endproc",
    bytes = const STUB_BYTES,
    count = const WRITERS.len(),
    note = sym note,
);

unsafe extern "C" {
    static wavestub_writer_stubs: u8;
}

/// Wraps the writers of one table, as far as `is_sure` vouches for their names and slots.
pub fn wrap(table: Table, functions: Functions, is_sure: impl Fn(&core::ffi::CStr, usize) -> bool) {
    let stubs = (&raw const wavestub_writer_stubs as usize..).step_by(STUB_BYTES);
    for ((Writer(name, own, slot, _), stub), original) in WRITERS.iter().zip(stubs).zip(&ORIGINALS)
    {
        if *own == table && is_sure(name, *slot) {
            functions.wrap(*slot, stub, original);
        }
    }
}

/// Gives the function to go on to.
extern "C" fn note(number: usize, arguments: &[u64; 6]) -> usize {
    let (address, size) = match WRITERS[number].3 {
        Written::Units(count, unit) => (arguments[0], arguments[count].saturating_mul(unit)),
        Written::Rows(width, unit, height) => {
            let before_last = arguments[1].saturating_mul(arguments[height].saturating_sub(1));
            (
                arguments[0],
                before_last.saturating_add(arguments[width].saturating_mul(unit)),
            )
        }
        Written::Word(address, size) => (arguments[address], size),
        Written::Allocation(address) => (arguments[address], Write::WHOLE),
        Written::Anything => (0, Write::WHOLE),
    };
    if let Some(log) = recorder().map(|it| &it.log) {
        let count = log.header.writes.fetch_add(1, Relaxed);
        let write = &log.writes[count as usize % WRITES];
        write.address.store(address, Relaxed);
        write.size.store(size, Relaxed);
        write.clock.store(log.header.clock.load(Relaxed), Relaxed);
        write.number.store(count + 1, Release);
    }
    ORIGINALS[number].load(Acquire)
}
