//! The text of instructions, which comes from LLVM.
//!
//! LLVM runs in a child process. It is large, and it aborts at a target or an encoding that it does
//! not expect, which must not end the daemon and the job with it.

mod libraries;

use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use wavestub_arch::Target;

/// The hidden subcommand that runs [`Decode`].
const SUBCOMMAND: &str = "decode";
/// Names the one library to use.
const OVERRIDE: &str = "WAVESTUB_LLVM";
/// The child is ended after this many seconds.
const TIME_LIMIT: u32 = 30;

/// Names the folder where ROCm is installed.
pub const ROCM_PATH: &str = "ROCM_PATH";

/// The names that comgr can have in a folder. PyTorch's wheels give it no version.
pub fn comgr_in(folder: &Path) -> [PathBuf; 3] {
    [".3", ".2", ""].map(|version| folder.join(format!("libamd_comgr.so{version}")))
}

/// Why there is no text.
#[derive(Debug, thiserror::Error)]
pub enum DisassemblyError {
    #[error("cannot run the disassembler: {0}")]
    Child(#[from] io::Error),
    #[error(
        "found no libamd_comgr or libLLVM that knows {0}; set {OVERRIDE} to one for the daemon"
    )]
    NoLibrary(&'static str),
}

/// The text of each instruction; empty for one that LLVM does not know.
///
/// `preferred` are libraries to try first: the debuggee's own comgr is the likeliest to fit.
pub fn disassemble(
    target: &'static Target,
    lanes: u32,
    preferred: &[PathBuf],
    instructions: &[&[u8]],
) -> Result<Vec<String>, DisassemblyError> {
    log::debug!(
        "disassembling for {}, first with {preferred:?}",
        target.name
    );
    let mut child = Command::new("/proc/self/exe")
        .args([SUBCOMMAND, target.name, &lanes.to_string()])
        .args(preferred)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let input: String = (instructions.iter().map(|bytes| hex::encode(bytes) + "\n")).collect();
    // The child reads all of this before it writes anything.
    let sent = (child.stdin.take()).map_or(Ok(()), |mut pipe| pipe.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    sent?;
    let text = String::from_utf8_lossy(&output.stdout);
    let mut lines: Vec<_> = text.lines().map(|line| line.trim().to_owned()).collect();
    if lines.is_empty() && !instructions.is_empty() {
        return Err(DisassemblyError::NoLibrary(target.name));
    }
    lines.resize(instructions.len(), String::new());
    Ok(lines)
}

/// Turns instructions, one on each line in hexadecimal, into text
#[derive(clap::Args)]
pub struct Decode {
    target: String,
    lanes: u32,
    preferred: Vec<PathBuf>,
}

impl Decode {
    /// The child's side of [`disassemble`].
    pub fn execute(self) -> Result<(), Box<dyn std::error::Error>> {
        // The daemon has blocked the alarm.
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        nix::unistd::alarm::set(TIME_LIMIT);
        let input: Vec<String> = io::stdin().lock().lines().collect::<Result<_, _>>()?;
        let target = Target::from_name(&self.target).ok_or("no such target")?;
        let mut decoders = (self.candidates().into_iter())
            .filter_map(|path| libraries::open(&path, target.name, self.lanes));
        let decoder = (decoders.next()).ok_or(DisassemblyError::NoLibrary(target.name))?;
        for line in input {
            let text = decoder(&hex::decode(line)?).unwrap_or_default();
            writeln!(io::stdout(), "{}", text.replace('\n', " "))?;
        }
        Ok(())
    }

    /// The libraries to try, best first.
    fn candidates(&self) -> Vec<PathBuf> {
        if let Some(path) = std::env::var_os(OVERRIDE) {
            return vec![path.into()];
        }
        let chosen = std::env::var_os(ROCM_PATH).map(|root| Path::new(&root).join("lib"));
        let folders = chosen
            .into_iter()
            .chain(["", "/opt/rocm/lib"].map(PathBuf::from));
        let comgr = folders.flat_map(|folder| comgr_in(&folder));
        let llvm = (15..=30).rev().flat_map(|version| {
            [
                format!("libLLVM.so.{version}.1").into(),
                format!("libLLVM-{version}.so").into(),
            ]
        });
        self.preferred
            .iter()
            .cloned()
            .chain(comgr)
            .chain(llvm)
            .collect()
    }
}
