//! Ends the daemon as its program ended, so that a shell or a launcher sees no difference.
#![allow(unsafe_code)]

use std::process::ExitCode;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;

use super::Exit;

impl Exit {
    /// Gives the same exit code, or dies by the same signal.
    pub fn imitate(self) -> ExitCode {
        let signal = match self {
            Self::Code(code) => return code.into(),
            Self::Killed(signal) => signal.0,
        };
        // A core of ours could overwrite the program's.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = nix::sys::prctl::set_dumpable(false);
        // SAFETY: neither call takes a pointer, and the default action runs no code of ours.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        let _ = SigSet::empty().thread_set_mask();
        ExitCode::from(128 + signal as u8)
    }
}
