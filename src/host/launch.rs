//! Starts a program under ptrace, stopped before its first instruction.
#![allow(unsafe_code)]

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::personality::{self, Persona};
use nix::sys::signal::{self, SigHandler, SigSet};
use nix::unistd::{self, ForkResult};

use super::ptrace::{self, Restart, Status};
use super::{HostError, Pid, Signal, failed_to};

/// A program to start.
pub struct Launch {
    /// The program, looked up in `PATH` unless it is a file here, and its arguments.
    pub command: Vec<OsString>,
    /// Whether to leave address randomisation on.
    pub randomise: bool,
}

impl Launch {
    pub(super) fn start(&self) -> Result<Pid, HostError> {
        let program = self.command.first().cloned().unwrap_or_default();
        let cannot_run = |source: io::Error| HostError::Launch {
            program: program.to_string_lossy().into_owned(),
            source,
        };
        let text = |word: &OsString| CString::new(word.as_bytes()).map_err(io::Error::other);
        let arguments: io::Result<Vec<_>> = self.command.iter().map(text).collect();
        let arguments = arguments.map_err(cannot_run)?;
        let path = text(&as_path(&program)).map_err(cannot_run)?;
        let pipe = || unistd::pipe2(OFlag::O_CLOEXEC).map_err(failed_to("make a pipe"));
        let (gate, gate_opener) = pipe()?;
        let (failure, failure_writer) = pipe()?;

        // SAFETY: the daemon has one thread, so the child may use all of libc until it execs.
        let pid = match unsafe { unistd::fork() }.map_err(failed_to("fork"))? {
            ForkResult::Parent { child } => Pid(child.as_raw()),
            ForkResult::Child => {
                drop(gate_opener);
                self.exec(&path, &arguments, &gate, &failure_writer)
            }
        };
        drop(failure_writer);
        if let Err(error) = ptrace::seize(pid.leader(), true) {
            ptrace::kill(pid, Signal::KILL);
            let _ = ptrace::wait(pid.leader(), true);
            return Err(refusal(pid, error));
        }
        drop(gate_opener);
        if run_to_entry(pid).map_err(failed_to("follow the new process"))? {
            return Ok(pid);
        }
        let mut errno = [0; 4];
        Err(cannot_run(
            match File::from(failure).read_exact(&mut errno) {
                Ok(()) => io::Error::from_raw_os_error(i32::from_ne_bytes(errno)),
                Err(_) => io::Error::other("it was killed while starting"),
            },
        ))
    }

    /// The child's part: waits until it is traced, then becomes the program.
    fn exec(&self, path: &CString, arguments: &[CString], gate: &OwnedFd, failure: &OwnedFd) -> ! {
        let _ = unistd::read(gate, &mut [0]);
        let _ = SigSet::empty().thread_set_mask();
        // SAFETY: the default action runs no code of ours. Rust ignores SIGPIPE, and exec keeps that.
        let _ = unsafe { signal::signal(signal::SIGPIPE, SigHandler::SigDfl) };
        if !self.randomise {
            let fixed = personality::get()
                .and_then(|persona| personality::set(persona | Persona::ADDR_NO_RANDOMIZE));
            if let Err(errno) = fixed {
                eprintln!("wavestub: warning: cannot turn off address randomisation: {errno}");
            }
        }
        let Err(errno) = unistd::execvp(path, arguments);
        let _ = unistd::write(failure, &(errno as i32).to_ne_bytes());
        // SAFETY: ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(127) }
    }
}

/// Like gdbserver, takes a bare name for a file in the working directory before trying `PATH`.
fn as_path(program: &OsString) -> OsString {
    let path = std::path::Path::new(program);
    if path.is_file() {
        std::path::Path::new(".").join(path).into()
    } else {
        program.clone()
    }
}

/// Runs the child through its exec. Returns false if it ended instead.
fn run_to_entry(pid: Pid) -> io::Result<bool> {
    let tid = pid.leader();
    loop {
        match ptrace::wait(tid, true)? {
            Some(Status::Ended(_)) | None => return Ok(false),
            Some(Status::SystemCall) => return Ok(true),
            // The exec event comes inside the system call, where a step would not advance.
            Some(Status::Event(libc::PTRACE_EVENT_EXEC, _)) => {
                ptrace::restart(tid, Restart::ToSystemCall, None)?
            }
            Some(Status::Event(..)) => ptrace::restart(tid, Restart::Continue, None)?,
            Some(Status::Signalled(signal)) => {
                ptrace::restart(tid, Restart::Continue, Some(signal))?
            }
        }
    }
}

/// Puts a failure to seize a process into words.
pub(super) fn refusal(pid: Pid, error: io::Error) -> HostError {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EPERM | Errno::EACCES | Errno::ENOSYS) => HostError::PtraceRefused(pid),
        Some(Errno::ESRCH) => HostError::NoProcess(pid),
        _ => failed_to("trace the process")(error),
    }
}
