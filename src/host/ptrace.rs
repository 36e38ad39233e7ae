//! Thin wrappers of ptrace, waitpid and kill. nix's own lack real-time signals and register sets
//! of variable size.
#![allow(unsafe_code)]

use std::time::Duration;
use std::{io, mem, ptr};

use libc::{c_int, c_long, c_uint, c_void};

use super::{Exit, Pid, Signal, Tid};

/// The size of `siginfo_t`.
pub const SIGINFO_SIZE: usize = 128;

/// What `waitpid` said of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ended(Exit),
    /// About to receive this signal.
    Signalled(Signal),
    /// A `PTRACE_EVENT_*` stop, with the signal that came with it.
    Event(c_int, Signal),
    SystemCall,
}

impl Status {
    /// Whether the thread has made another, or a child.
    pub fn is_birth(self) -> bool {
        use libc::{PTRACE_EVENT_CLONE, PTRACE_EVENT_FORK, PTRACE_EVENT_VFORK};
        matches!(
            self,
            Self::Event(
                PTRACE_EVENT_CLONE | PTRACE_EVENT_FORK | PTRACE_EVENT_VFORK,
                _
            )
        )
    }
}

/// The register sets that we use, by their ELF note types.
#[derive(Clone, Copy)]
pub enum RegisterSet {
    General = 1,
    Float = 2,
    Extended = 0x202,
}

/// The ways to let a stopped thread go.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Restart {
    Continue = libc::PTRACE_CONT,
    Step = libc::PTRACE_SINGLESTEP,
    ToSystemCall = libc::PTRACE_SYSCALL,
    Listen = libc::PTRACE_LISTEN,
    Detach = libc::PTRACE_DETACH,
}

/// # Safety
/// Where `request` takes `address` or `data` as a pointer, it must be valid for that request.
unsafe fn call(request: c_uint, tid: Tid, address: usize, data: *mut c_void) -> io::Result<c_long> {
    // SAFETY: the caller vouches for the pointers. The raw call stores what it peeks at `data`.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, tid.0, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// The events that it takes to follow a tree of processes.
const TREE_EVENTS: c_int = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACESYSGOOD;
const ALL_EVENTS: c_int = TREE_EVENTS | libc::PTRACE_O_TRACEVFORKDONE | libc::PTRACE_O_TRACEEXIT;

/// Starts to trace a thread without stopping it.
pub fn seize(tid: Tid, kill_with_us: bool) -> io::Result<()> {
    let options = ALL_EVENTS
        | if kill_with_us {
            libc::PTRACE_O_EXITKILL
        } else {
            0
        };
    // SAFETY: the request takes numbers only.
    unsafe { call(libc::PTRACE_SEIZE, tid, 0, options as usize as _) }.map(drop)
}

/// Chooses whether a stopped thread reports all events, or only those of a tree's growth.
pub fn report_all_events(tid: Tid, all: bool) -> io::Result<()> {
    let options = if all { ALL_EVENTS } else { TREE_EVENTS };
    // SAFETY: the request takes numbers only.
    unsafe { call(libc::PTRACE_SETOPTIONS, tid, 0, options as usize as _) }.map(drop)
}

/// Starts to trace a thread only so that it stops once more as it ends, even by SIGKILL.
pub fn seize_until_exit(tid: Tid) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACEEXIT as usize;
    // SAFETY: the request takes numbers only.
    unsafe { call(libc::PTRACE_SEIZE, tid, 0, options as _) }.map(drop)
}

/// For the outcome of a request that fails only if its thread has been killed, of which a later
/// [`wait`] tells.
pub fn unless_killed<T>(outcome: io::Result<T>) {
    if let Err(error) = outcome {
        log::trace!("a thread has gone: {error}");
    }
}

/// Asks a running thread to stop.
pub fn interrupt(tid: Tid) -> io::Result<()> {
    // SAFETY: the request takes no arguments.
    unsafe { call(libc::PTRACE_INTERRUPT, tid, 0, ptr::null_mut()) }.map(drop)
}

/// Lets a stopped thread go, delivering `signal`.
pub fn restart(tid: Tid, how: Restart, signal: Option<Signal>) -> io::Result<()> {
    let signal = signal.map_or(0, |signal| signal.0 as usize);
    // SAFETY: each of these requests takes numbers only.
    unsafe { call(how as c_uint, tid, 0, signal as _) }.map(drop)
}

/// The thread that a clone or fork event made.
pub fn new_thread(tid: Tid) -> io::Result<Tid> {
    let mut message = 0u64;
    // SAFETY: the kernel stores one word in `message`.
    unsafe { call(libc::PTRACE_GETEVENTMSG, tid, 0, (&raw mut message).cast()) }?;
    Ok(Tid(message as i32))
}

/// Detaches from that thread at its next stop.
pub fn release_newborn(parent: Tid) -> io::Result<()> {
    let child = new_thread(parent)?;
    unless_killed(interrupt(child));
    unless_killed(wait(child, true));
    unless_killed(restart(child, Restart::Detach, None));
    Ok(())
}

/// The `siginfo_t` of the signal that the thread is stopped at.
pub fn siginfo(tid: Tid) -> io::Result<[u8; SIGINFO_SIZE]> {
    let mut info = [0; SIGINFO_SIZE];
    // SAFETY: the kernel stores one siginfo_t, which is the buffer's size.
    unsafe { call(libc::PTRACE_GETSIGINFO, tid, 0, info.as_mut_ptr().cast()) }?;
    Ok(info)
}

/// Where a signal came from.
pub struct Origin {
    /// `si_code`, which is positive for the kernel's own signals.
    pub code: i32,
    /// The process that sent it, or 0 for the kernel.
    pub sender: i32,
}

/// The origin of the signal that the thread is stopped at.
pub fn signal_origin(tid: Tid) -> Option<Origin> {
    let [_, _, code, _, sender] = bytemuck::pod_read_unaligned(&siginfo(tid).ok()?[..20]);
    Some(Origin {
        code,
        sender: if code > 0 { 0 } else { sender },
    })
}

/// Changes what the thread will find in its `siginfo_t`.
pub fn set_siginfo(tid: Tid, mut info: [u8; SIGINFO_SIZE]) -> io::Result<()> {
    // SAFETY: the kernel reads one siginfo_t, which is the buffer's size.
    unsafe { call(libc::PTRACE_SETSIGINFO, tid, 0, info.as_mut_ptr().cast()) }.map(drop)
}

/// Whether a SIGTRAP waits in the stopped thread's own queue.
pub fn trap_is_queued(tid: Tid) -> bool {
    const MOST: usize = 8;
    let arguments = libc::ptrace_peeksiginfo_args {
        off: 0,
        flags: 0,
        nr: MOST as i32,
    };
    let mut queue = [[0i32; SIGINFO_SIZE / 4]; MOST];
    let arguments = &raw const arguments as usize;
    // SAFETY: the kernel reads `arguments` and stores at most `MOST` siginfo_t.
    let count = unsafe {
        call(
            libc::PTRACE_PEEKSIGINFO,
            tid,
            arguments,
            queue.as_mut_ptr().cast(),
        )
    };
    let queued = &queue[..count.unwrap_or(0) as usize];
    // A positive si_code marks the kernel's own traps, which cannot be blocked.
    queued
        .iter()
        .any(|info| info[0] == libc::SIGTRAP && info[2] > 0)
}

fn transfer(request: c_uint, tid: Tid, set: RegisterSet, bytes: &mut [u8]) -> io::Result<usize> {
    let mut vector = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: the kernel touches at most `iov_len` bytes of `bytes`, then updates `vector`.
    unsafe { call(request, tid, set as usize, (&raw mut vector).cast()) }?;
    Ok(vector.iov_len)
}

/// Reads a register set into `bytes`, and returns how many it filled.
pub fn read_registers(tid: Tid, set: RegisterSet, bytes: &mut [u8]) -> io::Result<usize> {
    transfer(libc::PTRACE_GETREGSET, tid, set, bytes)
}

/// Writes a whole register set.
pub fn write_registers(tid: Tid, set: RegisterSet, bytes: &mut [u8]) -> io::Result<()> {
    transfer(libc::PTRACE_SETREGSET, tid, set, bytes).map(drop)
}

fn debug_register_offset(index: usize) -> usize {
    mem::offset_of!(libc::user, u_debugreg) + index * 8
}

/// Reads DR`index`.
pub fn read_debug_register(tid: Tid, index: usize) -> io::Result<u64> {
    let mut value = 0u64;
    let offset = debug_register_offset(index);
    // SAFETY: the kernel stores one word in `value`.
    unsafe { call(libc::PTRACE_PEEKUSER, tid, offset, (&raw mut value).cast()) }?;
    Ok(value)
}

/// Writes DR`index`.
pub fn write_debug_register(tid: Tid, index: usize, value: u64) -> io::Result<()> {
    let offset = debug_register_offset(index);
    // SAFETY: the request takes numbers only.
    unsafe { call(libc::PTRACE_POKEUSER, tid, offset, value as usize as _) }.map(drop)
}

/// The thread's next change of state, or `None` if it has none and `block` is false.
pub fn wait(tid: Tid, block: bool) -> io::Result<Option<Status>> {
    let flags = libc::__WALL | if block { 0 } else { libc::WNOHANG };
    let mut status = 0;
    loop {
        // SAFETY: the kernel stores one int in `status`.
        match unsafe { libc::waitpid(tid.0, &mut status, flags) } {
            0 => return Ok(None),
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return Err(io::Error::last_os_error()),
            _ => return Ok(Some(decode(status))),
        }
    }
}

/// A child or a traced thread that has a change of state waiting, which stays there.
pub fn next_changed() -> Option<Tid> {
    peek().filter(|tid| tid.0 != 0)
}

/// Whether any child or traced thread is left.
pub fn has_children() -> bool {
    peek().is_some()
}

/// Thread 0 stands for no change.
fn peek() -> Option<Tid> {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    // SAFETY: zeros are a valid `siginfo_t`, which the kernel fills in. It always has a pid.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        // It fails only if there is no child.
        (libc::waitid(libc::P_ALL, 0, &mut info, flags) == 0).then(|| Tid(info.si_pid()))
    }
}

fn decode(status: c_int) -> Status {
    const SYSTEM_CALL_STOP: c_int = libc::SIGTRAP | 0x80;
    if libc::WIFEXITED(status) {
        return Status::Ended(Exit::Code(libc::WEXITSTATUS(status) as u8));
    }
    if libc::WIFSIGNALED(status) {
        return Status::Ended(Exit::Killed(Signal(libc::WTERMSIG(status))));
    }
    match (status >> 16, libc::WSTOPSIG(status)) {
        (0, SYSTEM_CALL_STOP) => Status::SystemCall,
        (0, signal) => Status::Signalled(Signal(signal)),
        (event, signal) => Status::Event(event, Signal(signal)),
    }
}

/// Sleeps until any child changes state, or for `limit`. SIGCHLD must be blocked.
pub fn await_child(limit: Duration) {
    let set = nix::sys::signal::SigSet::from(nix::sys::signal::SIGCHLD);
    let limit = nix::sys::time::TimeSpec::from_duration(limit);
    // SAFETY: both pointers are to live values, and a null siginfo pointer is allowed.
    unsafe { libc::sigtimedwait(set.as_ref(), ptr::null_mut(), limit.as_ref()) };
}

/// Sends a signal to one thread.
pub fn signal_thread(tid: Tid, signal: Signal) {
    // SAFETY: the call takes numbers only.
    unsafe { libc::syscall(libc::SYS_tkill, tid.0, signal.0) };
}

/// Sends a signal to a process, with a number that its `siginfo_t` will hold.
pub fn queue_signal(pid: Pid, signal: Signal, number: i32) {
    let value = libc::sigval {
        sival_ptr: ptr::without_provenance_mut(number as usize),
    };
    // SAFETY: the call takes numbers only: nobody follows that pointer.
    unsafe { libc::sigqueue(pid.0, signal.0, value) };
}

/// Sends a signal to a process.
pub fn kill(pid: Pid, signal: Signal) {
    // SAFETY: the call takes numbers only.
    unsafe { libc::kill(pid.0, signal.0) };
}
