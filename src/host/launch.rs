//! Starts a program under ptrace, stopped before its first instruction.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::personality::{self, Persona};
use nix::unistd::{self, ForkResult};

use super::ptrace::{self, Restart, Status};
use super::{Exit, HostError, Pid, Signal, failed_to, inherited};

/// A program to start.
#[derive(Clone, Default)]
pub struct Launch {
    /// The program, looked up in `PATH` unless it is a file here, and its arguments.
    pub command: Vec<OsString>,
    /// Whether to leave address randomisation on.
    pub randomise: bool,
    /// Whether `$SHELL` starts it. The shell is given each word as text, to expand nothing.
    pub through_shell: bool,
    /// A command that ends by an exec of its arguments, to which the program's are added.
    pub wrapper: Vec<OsString>,
    /// Variables to set, or with `None` to remove, in the daemon's own environment.
    pub environment: BTreeMap<OsString, Option<OsString>>,
    /// The variables that load the recorder, which a client does not change.
    pub tracking: BTreeMap<OsString, Option<OsString>>,
    pub directory: Option<PathBuf>,
    /// Whether it runs on if the daemon dies.
    pub outlives_daemon: bool,
}

/// All that the child needs, made before the fork.
struct Recipe {
    path: CString,
    arguments: Vec<CString>,
    environment: Vec<CString>,
    directory: Option<File>,
}

impl Launch {
    pub(super) fn start(&self) -> Result<Pid, HostError> {
        let program = self.command.first().ok_or(HostError::NoProgram)?;
        let cannot_run = |source: io::Error| HostError::Launch {
            program: program.to_string_lossy().into_owned(),
            source,
        };
        let recipe = self.recipe().map_err(cannot_run)?;
        let pipe = || unistd::pipe2(OFlag::O_CLOEXEC).map_err(failed_to("make a pipe"));
        let (gate, gate_opener) = pipe()?;
        let (failure, failure_writer) = pipe()?;

        // SAFETY: until it execs, the child takes no lock that another thread could hold.
        let pid = match unsafe { unistd::fork() }.map_err(failed_to("fork"))? {
            ForkResult::Parent { child } => Pid(child.as_raw()),
            ForkResult::Child => {
                drop(gate_opener);
                self.exec(&recipe, &gate, &failure_writer)
            }
        };
        drop(failure_writer);
        if let Err(error) = ptrace::seize(pid.leader(), !self.outlives_daemon) {
            ptrace::kill(pid, Signal::KILL);
            ptrace::unless_killed(ptrace::wait(pid.leader(), true));
            return Err(refusal(pid, error));
        }
        drop(gate_opener);
        let execs = 1 + usize::from(self.through_shell) + usize::from(!self.wrapper.is_empty());
        let Some(exit) = run_to_entry(pid, execs).map_err(failed_to("follow the new process"))?
        else {
            return Ok(pid);
        };
        let mut errno = [0; 4];
        Err(cannot_run(
            match (File::from(failure).read_exact(&mut errno), exit) {
                (Ok(()), _) => io::Error::from_raw_os_error(i32::from_ne_bytes(errno)),
                (_, Exit::Code(code)) => {
                    io::Error::other(format!("its shell or wrapper exited with code {code}"))
                }
                (_, Exit::Killed(signal)) => {
                    io::Error::other(format!("{signal} killed it while starting"))
                }
            },
        ))
    }

    fn recipe(&self) -> io::Result<Recipe> {
        let mut words = [&self.wrapper[..], &self.command].concat();
        let mut path = self.find(&words[0])?;
        if self.through_shell || !self.wrapper.is_empty() {
            words[self.wrapper.len()] = self.find(&self.command[0])?;
        }
        if self.through_shell {
            path = env::var_os("SHELL").unwrap_or("/bin/sh".into());
            words = vec![path.clone(), "-c".into(), exec_line(&words)];
        }
        let mut variables: BTreeMap<_, _> = env::vars_os().map(|(k, v)| (k, Some(v))).collect();
        variables.extend(self.environment.clone());
        variables.extend(self.tracking.clone());
        let entries = (variables.into_iter())
            .filter_map(|(name, value)| Some([name, value?].join("=".as_ref())));
        let text = |word: OsString| CString::new(word.into_vec()).map_err(io::Error::other);
        let open = |path: &PathBuf| {
            let flags = libc::O_DIRECTORY | libc::O_PATH;
            let folder = File::options().read(true).custom_flags(flags).open(path);
            folder.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
        };
        Ok(Recipe {
            path: text(path)?,
            arguments: words.into_iter().map(text).collect::<Result<_, _>>()?,
            environment: entries.map(text).collect::<Result<_, _>>()?,
            directory: self.directory.as_ref().map(open).transpose()?,
        })
    }

    /// Like gdbserver, takes a bare name for a file in the working directory before trying `PATH`.
    fn find(&self, program: &OsString) -> io::Result<OsString> {
        Ok(match Path::new(program) {
            path if !path.is_file() => program.clone(),
            path if self.directory.is_some() => std::path::absolute(path)?.into(),
            path => Path::new(".").join(path).into(),
        })
    }

    /// The child's part: waits until it is traced, then becomes the program.
    fn exec(&self, recipe: &Recipe, gate: &OwnedFd, failure: &OwnedFd) -> ! {
        // The gate opens by being closed, and nothing is ever written to it.
        let _ = unistd::read(gate, &mut [0]);
        if !self.randomise {
            let fixed = personality::get()
                .and_then(|persona| personality::set(persona | Persona::ADDR_NO_RANDOMIZE));
            if let Err(errno) = fixed {
                let text = "wavestub: warning: cannot turn off address randomisation: ";
                for part in [text, errno.desc(), "\n"] {
                    // With no standard error, the warning is lost.
                    let _ = unistd::write(io::stderr(), part.as_bytes());
                }
            }
        }
        let moved = inherited::restore()
            .and_then(|()| recipe.directory.as_ref().map_or(Ok(()), unistd::fchdir));
        let Err(errno) = moved
            .and_then(|()| unistd::execvpe(&recipe.path, &recipe.arguments, &recipe.environment));
        // If this fails, the parent still sees the exit code.
        let _ = unistd::write(failure, &(errno as i32).to_ne_bytes());
        // SAFETY: ends the child without running the parent's exit handlers.
        unsafe { libc::_exit(127) }
    }
}

/// A shell command that execs exactly these words.
fn exec_line(words: &[OsString]) -> OsString {
    let mut line = b"exec".to_vec();
    for word in words {
        let pieces: Vec<_> = word.as_bytes().split(|byte| *byte == b'\'').collect();
        line.extend([&b" '"[..], &pieces.join(&br"'\''"[..]), b"'"].concat());
    }
    OsString::from_vec(line)
}

/// Runs the child through so many execs. Returns its end, if that came first.
fn run_to_entry(pid: Pid, mut execs: usize) -> io::Result<Option<Exit>> {
    let tid = pid.leader();
    loop {
        let (how, signal) = match ptrace::wait(tid, true)? {
            Some(Status::Ended(exit)) => return Ok(Some(exit)),
            Some(Status::SystemCall) | None => return Ok(None),
            // The exec event comes inside the system call, where a step would not advance.
            Some(Status::Event(libc::PTRACE_EVENT_EXEC, _)) => {
                execs -= 1;
                let is_last = execs == 0;
                (
                    if is_last {
                        Restart::ToSystemCall
                    } else {
                        Restart::Continue
                    },
                    None,
                )
            }
            // What a shell or a wrapper starts is not ours to debug.
            Some(status) if status.is_birth() => {
                ptrace::release_newborn(tid)?;
                (Restart::Continue, None)
            }
            Some(Status::Event(..)) => (Restart::Continue, None),
            Some(Status::Signalled(signal)) => (Restart::Continue, Some(signal)),
        };
        ptrace::restart(tid, how, signal)?;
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
