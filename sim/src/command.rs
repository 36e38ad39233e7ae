//! The command that runs on the node: its start, its signals and its end.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;
use std::{env, process};

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use crate::sys;

/// The signals that are passed on to the command.
const PASSED: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

/// How the command ended.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// With this exit status.
    Exit(u8),
    /// By the signal with this number.
    Signal(i32),
}

impl Ending {
    /// Ends wavesim in the same way.
    pub fn repeat(self) -> ExitCode {
        match self {
            Self::Exit(status) => status.into(),
            Self::Signal(signal) => {
                sys::die_by(signal);
                (128 + signal as u8).into()
            }
        }
    }
}

/// The running command. Dropped before its end, it is killed.
pub struct Command {
    pid: Option<Pid>,
    signals: SignalFd,
}

impl Command {
    /// Starts `words` with `library` preloaded, or gives the ending that a shell would.
    pub fn start(words: &[OsString], library: &Path) -> anyhow::Result<Result<Self, Ending>> {
        let mask: SigSet = PASSED.into_iter().chain([Signal::SIGCHLD]).collect();
        let inherited = mask.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        // Yama lets only an ancestor read a process's memory, so orphans must stay descendants.
        nix::sys::prctl::set_child_subreaper(true)?;

        let mut preload = library.as_os_str().to_owned();
        if let Some(others) = env::var_os("LD_PRELOAD") {
            preload.push(":");
            preload.push(others);
        }
        let (program, arguments) = words.split_first().context("no command was given")?;
        let mut command = process::Command::new(program);
        command.args(arguments).env("LD_PRELOAD", preload);
        sys::tie_to_parent(&mut command, inherited);
        let child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                eprintln!("wavesim: cannot run {}: {error}", program.display());
                let missing = error.kind() == ErrorKind::NotFound;
                return Ok(Err(Ending::Exit(if missing { 127 } else { 126 })));
            }
        };
        // Each sleeping thread of each process holds a connection.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let pid = Some(Pid::from_raw(child.id() as i32));
        Ok(Ok(Self { pid, signals }))
    }

    /// Passes on pending signals, and says if the command has ended.
    pub fn attend(&mut self) -> nix::Result<Option<Ending>> {
        while let Some(info) = self.signals.read_signal()? {
            let signal = Signal::try_from(info.ssi_signo as i32)?;
            // A terminal sends its signals to the whole process group.
            if let Some(pid) = self.pid
                && signal != Signal::SIGCHLD
                && info.ssi_code != libc::SI_KERNEL
            {
                kill(pid, signal)?;
            }
        }
        while let Some((pid, status)) = sys::reap() {
            let exit = status.code().map(|code| Ending::Exit(code as u8));
            if let Some(ending) = exit.or(status.signal().map(Ending::Signal))
                && self.pid.take_if(|command| *command == pid).is_some()
            {
                return Ok(Some(ending));
            }
        }
        Ok(None)
    }
}

impl AsFd for Command {
    /// Readable when [`Command::attend`] has work.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}
