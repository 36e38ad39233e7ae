//! Ends the daemon as its program ended, so that a shell or a launcher sees no difference.

use std::process::ExitCode;

use nix::sys::resource::{Resource, setrlimit};

use super::{Exit, Pid, Signal, inherited, ptrace};

impl Exit {
    /// Gives the same exit code, or dies by the same signal.
    pub fn imitate(self) -> ExitCode {
        let signal = match self {
            Self::Code(code) => return code.into(),
            Self::Killed(signal) => signal.0,
        };
        // A core of ours could overwrite the program's. Either of these prevents one.
        if let Err(error) =
            setrlimit(Resource::RLIMIT_CORE, 0, 0).and(nix::sys::prctl::set_dumpable(false))
        {
            log::debug!("cannot turn off core files: {error}");
        }
        inherited::set_ignored(Signal(signal), false);
        ptrace::kill(Pid(std::process::id() as i32), Signal(signal));
        // Only this one: another that waits would end us in its own way.
        if let Err(error) = inherited::signal_set([Signal(signal)]).thread_unblock() {
            log::debug!("cannot unblock signal {signal}: {error}");
        }
        ExitCode::from(128 + signal as u8)
    }
}
