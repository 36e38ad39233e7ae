//! A job with no client: running it up to a fault, and looking at it once.

mod checking;
mod control_socket;
mod guarded;
mod hangs;
mod reporter;
mod run;
mod snapshot;

use std::error::Error;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub use checking::Checking;
pub use guarded::guarded;
pub use reporter::Reporter;
pub use run::{Children, Run};
pub use snapshot::{snapshot_of_cores, snapshot_of_process};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Execs a program, so that nothing of the daemon is left. It returns only a failure.
pub fn become_program(command: &[OsString]) -> Outcome<()> {
    let (name, arguments) = command.split_first().ok_or("PROGRAM is missing")?;
    // As for a program that is debugged, a file here comes before one in PATH.
    let here = Path::new(".").join(name);
    let program = if here.is_file() {
        &here
    } else {
        Path::new(name)
    };
    let error = Command::new(program).arg0(name).args(arguments).exec();
    Err(format!("cannot run {}: {error}", name.display()).into())
}
