//! What the daemon was started with, and a program that it starts is to find as well.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use nix::sys::signal::SigSet;
use nix::unistd::{self, Pid};

use super::Signal;

/// Bit N - 1 stands for signal N.
static IGNORED: AtomicU64 = AtomicU64::new(0);
/// The process group that this process has left, or 0.
static GROUP: AtomicI32 = AtomicI32::new(0);

/// Rust ignores SIGPIPE before `main`, so the look has to come earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = note_ignored;

extern "C" fn note_ignored() {
    for number in 1..=Signal::LAST.0 {
        // SAFETY: zeros are a valid `sigaction`, which the call only fills in.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(number, std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        };
        IGNORED.fetch_or(u64::from(is_ignored) << (number - 1), Relaxed);
    }
}

pub fn was_ignored(signal: Signal) -> bool {
    IGNORED.load(Relaxed) >> (signal.0 - 1) & 1 == 1
}

pub fn set_ignored(signal: Signal, is_ignored: bool) {
    let action = if is_ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: neither action runs any code of ours.
    unsafe { libc::signal(signal.0, action) };
}

/// A set that may hold real-time signals, which nix has no names for.
pub fn signal_set(signals: impl IntoIterator<Item = Signal>) -> SigSet {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: the set is valid, and the call refuses a number that it cannot hold.
    unsafe {
        for signal in signals {
            libc::sigaddset(&mut set, signal.0);
        }
        SigSet::from_sigset_t_unchecked(set)
    }
}

/// Puts this process in a group of its own.
pub fn leave_group() -> nix::Result<()> {
    // A group outside our namespace has no number, and could not be joined again.
    let group = unistd::getpgrp().as_raw();
    if group != 0 {
        unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        GROUP.store(group, Relaxed);
    }
    Ok(())
}

/// For a child that is about to exec: puts back what the daemon has changed for its own sake.
pub fn restore() -> nix::Result<()> {
    for signal in [libc::SIGPIPE, libc::SIGCHLD].map(Signal) {
        set_ignored(signal, was_ignored(signal));
    }
    if let group @ 1.. = GROUP.load(Relaxed) {
        unistd::setpgid(Pid::from_raw(0), Pid::from_raw(group))?;
    }
    SigSet::empty().thread_set_mask()
}
