//! `wavestub selftest`.

use std::path::PathBuf;
use std::time::Duration;

use super::Outcome;
use crate::selftest::{self, Checks};

/// Debug a built-in kernel on every GPU; it needs the ROCm runtime, and no compiler or client
#[derive(clap::Args)]
pub struct Selftest {
    /// Save what was seen of the driver and the waves, for a bug report. It is a core file of the
    /// test's own process, environment included
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Make the checks that only read, on a saved file and with no GPU
    #[arg(long, value_name = "FILE", conflicts_with = "save")]
    replay: Option<PathBuf>,
    /// The limit of each wait
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
}

impl Selftest {
    pub fn execute(self) -> Outcome {
        let (mut checks, limit) = (Checks::default(), Duration::from_secs(self.timeout.into()));
        match self.replay {
            Some(path) => selftest::replay(&mut checks, path)?,
            None => selftest::run(&mut checks, limit, self.save.as_deref())?,
        }
        Ok(checks.exit_code())
    }
}
