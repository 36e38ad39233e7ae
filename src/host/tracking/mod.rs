//! Tracking: the recorder's way into a job, and the reading of what it has noted there.

mod log;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::{AsRawFd, IntoRawFd};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use wavestub_log::{CHECK_VARIABLE, GUARD_VARIABLE};

pub use self::log::{Allocation, Deed, Log, Stack, StackId, Submission, Write};

/// The library, as `build.rs` has compiled it.
pub(super) const RECORDER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librecorder.so"));
const NAME: &str = "wavestub-recorder";
/// A job's environment can outlive us, or reach another node. There its path must not name some
/// other process's file, so the descriptor is one that few programs reach.
const LEAST_DESCRIPTOR: i32 = 947;

/// Whether a mapping with this name is of a recorder.
pub fn is_recorder(name: &str) -> bool {
    name.strip_prefix("/memfd:")
        .is_some_and(|name| name.starts_with(NAME))
}

/// The recorder's name in a job. It tells this build's from another's, whose log may differ.
fn own_name() -> String {
    let mut sum = flate2::Crc::new();
    sum.update(RECORDER);
    format!("{NAME}-{:08x}", sum.sum())
}

/// What the recorder does besides taking notes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Plain,
    /// It lays allocations out so that small errors fault.
    Guard,
    /// It keeps allocations apart, so that a check can tell an overrun from a use of the next.
    Check,
}

/// The variables that make ROCr load the recorder, for as long as this process lives.
pub fn environment(mode: Mode) -> io::Result<BTreeMap<OsString, Option<OsString>>> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut file = File::from(memfd_create(own_name().as_str(), flags)?);
    file.write_all(RECORDER)?;
    fcntl(
        &file,
        FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SHRINK),
    )?;
    let descriptor = match fcntl(&file, FcntlArg::F_DUPFD_CLOEXEC(LEAST_DESCRIPTOR)) {
        Ok(high) => high,
        Err(_) => file.into_raw_fd(),
    };
    let path = format!("/proc/{}/fd/{}", std::process::id(), descriptor.as_raw_fd());
    // Both variables take lists with spaces between.
    let extended = |name: &str| {
        let all = env::var_os(name)
            .filter(|it| !it.is_empty())
            .into_iter()
            .chain([path.clone().into()]);
        (name.into(), Some(Vec::from_iter(all).join(" ".as_ref())))
    };
    let mut variables = BTreeMap::from([extended("HSA_TOOLS_LIB")]);
    let on = |name: &str| (name.into(), Some("1".into()));
    // A program's first call is often an allocation, and ROCr loads its tools too late.
    variables.extend((mode != Mode::Plain).then(|| extended("LD_PRELOAD")));
    match mode {
        Mode::Plain => {}
        Mode::Guard => variables.extend([
            on("HSA_DISABLE_FRAGMENT_ALLOCATOR"),
            on(&GUARD_VARIABLE.to_string_lossy()),
        ]),
        Mode::Check => variables.extend([on(&CHECK_VARIABLE.to_string_lossy())]),
    }
    Ok(variables)
}
