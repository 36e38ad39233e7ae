//! Programs that cannot do their work while they are traced, and that a tree therefore lets go.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::procfs::{self, Auxv};
use super::ptrace::{self, Restart, Status};
use super::registers::{self, slot};
use super::tracee::open_memory;
use super::{Pid, Tid};

/// They trace their own children, and a process has only one tracer.
const DEBUGGERS: [&str; 10] = [
    "gdb",
    "gdbserver",
    "lldb",
    "lldb-server",
    "ltrace",
    "py-spy",
    "rocgdb",
    "rr",
    "strace",
    "wavestub",
];

/// Whether the process runs a debugger. A version after its name does not count.
pub fn is_debugger(pid: Pid) -> bool {
    let path = procfs::executable(pid.leader()).unwrap_or_default();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.split("-py").next().unwrap_or_default();
    DEBUGGERS.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit() || "-.".contains(it)))
}

/// Detaches from a process that is at the event of its exec, if its new program needs that.
pub(super) fn lets_go(pid: Pid) -> bool {
    let tid = pid.leader();
    let is_set_id = |file: fs::Metadata| file.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
    // The kernel gives a traced program its privilege only if the tracer has as much.
    if !nix::unistd::geteuid().is_root()
        && fs::metadata(format!("/proc/{pid}/exe")).is_ok_and(is_set_id)
    {
        let program = procfs::executable(tid).unwrap_or_default();
        match exec_again(tid) {
            Some(()) => {
                log::warn!("{program:?} is privileged, so it and its children are not followed")
            }
            None => log::warn!("{program:?} runs without its privilege: use --no-children"),
        }
    } else if !is_debugger(pid) {
        return false;
    }
    ptrace::unless_killed(ptrace::restart(tid, Restart::Detach, None));
    true
}

/// Has the thread repeat its exec, before it runs anything of the program.
fn exec_again(tid: Tid) -> Option<()> {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    let (auxv, memory) = (Auxv::of(tid).ok()?, open_memory(tid).ok()?);
    let (vdso, mut code) = (auxv.get(libc::AT_SYSINFO_EHDR)?, [0; 8192]);
    let length = memory.read_some(vdso, &mut code);
    let call = vdso + memchr::memmem::find(&code[..length], &SYSCALL)? as u64;
    ptrace::restart(tid, Restart::ToSystemCall, None).ok()?;
    (ptrace::wait(tid, true).ok()? == Some(Status::SystemCall)).then_some(())?;
    // The stack holds the number of arguments, the arguments, a null and the environment.
    let (mut general, mut count) = (registers::read_general(tid).ok()?, [0; 8]);
    memory.read(general[slot::RSP], &mut count).ok()?;
    let arguments = general[slot::RSP] + 8;
    let environment = arguments + 8 * (u64::from_le_bytes(count) + 1);
    for (slot, value) in
        slot::ARGUMENTS
            .into_iter()
            .zip([auxv.get(libc::AT_EXECFN)?, arguments, environment])
    {
        general[slot] = value;
    }
    (general[slot::RAX], general[slot::RIP]) = (libc::SYS_execve as u64, call);
    registers::write_general(tid, general).ok()
}
