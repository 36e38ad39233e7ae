//! `wavestub check`.

use std::path::PathBuf;
use std::rc::Rc;

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};

use super::run::Supervision;
use super::{Outcome, ranks};
use crate::check::{Checker, DEFAULT_BUDGET, Settings, Suppressions, Tools};
use crate::host::tracking::Mode;
use crate::job::{self, Checking};
use crate::symbols::KernelPattern;

#[derive(Clone, Copy, ValueEnum)]
enum Tool {
    /// Overruns, uses after free, host pointers and misaligned atomics
    Memcheck,
    /// Races between waves, in LDS and in global memory
    Racecheck,
    /// Uses of LDS or global memory that nothing has written
    Initcheck,
    /// Barriers that not all come to, and deadlocks
    Synccheck,
    /// Uses of a load before it has been waited for
    Waitcheck,
    /// The first instruction that makes a NaN or an infinity
    Nancheck,
}

impl Tool {
    fn flag(&self) -> Tools {
        match self {
            Self::Memcheck => Tools::MEMCHECK,
            Self::Racecheck => Tools::RACECHECK,
            Self::Initcheck => Tools::INITCHECK,
            Self::Synccheck => Tools::SYNCCHECK,
            Self::Waitcheck => Tools::WAITCHECK,
            Self::Nancheck => Tools::NANCHECK,
        }
    }
}

/// Run a program, and find the bugs of its kernels that raise no fault
#[derive(Args)]
pub struct Check {
    /// What to look for [default: all but nancheck]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    tool: Vec<Tool>,
    /// Report what HIP has allocated and the program has not freed by its end
    #[arg(long)]
    leak_check: bool,
    /// Also report the races whose writes change nothing
    #[arg(long)]
    warnings: bool,
    /// Check every workgroup of every launch
    #[arg(long)]
    all: bool,
    /// About how many wave instructions to spend on a kernel's first launch; repeats get fewer
    #[arg(long, value_name = "N", default_value_t = DEFAULT_BUDGET, conflicts_with = "all")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1 << 48))]
    budget: u64,
    /// Check only the kernels with this name, in which * and ? are wildcards; it may be repeated
    #[arg(long, value_name = "PATTERN")]
    kernel_name: Vec<KernelPattern>,
    /// Leave the first N launches of those kernels unchecked
    #[arg(long, value_name = "N", default_value_t = 0)]
    launch_skip: u64,
    /// Then check just the next N
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    launch_count: Option<u64>,
    /// How many threads run workgroups [default: one for each core]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=4096))]
    threads: Option<usize>,
    /// End with this code if there has been a finding or a fault
    #[arg(long, value_name = "N")]
    error_exitcode: Option<u8>,
    /// Report at most so many findings in full; 0 for all
    #[arg(long, value_name = "N", default_value_t = 100)]
    print_limit: usize,
    /// Pass over the findings that this file names, with a KIND:PATTERN on each line
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
    /// Write such a file for the findings of this run
    #[arg(long, value_name = "FILE", value_parser = ranks::file_name())]
    gen_suppressions: Option<PathBuf>,
    /// Also write the findings to this file, as SARIF
    #[arg(long, value_name = "FILE", value_parser = ranks::file_name())]
    sarif: Option<PathBuf>,
    #[command(flatten)]
    supervision: Supervision,
}

impl Check {
    pub fn execute(self) -> Outcome {
        let tools = Tools::from_iter(self.tool.iter().map(Tool::flag));
        let settings = Settings {
            tools: if tools.is_empty() {
                Settings::default().tools
            } else {
                tools
            },
            leak_check: self.leak_check,
            warnings: self.warnings,
            kernels: self.kernel_name,
            launch_skip: self.launch_skip,
            launch_count: self.launch_count,
            budget: (!self.all).then_some(self.budget),
            threads: self.threads,
            suppressions: self
                .suppressions
                .as_deref()
                .map(Suppressions::read)
                .transpose()?
                .unwrap_or_default(),
        };
        let checking = Checking {
            checker: Checker {
                settings: Rc::new(settings),
                ..Checker::default()
            },
            error_exitcode: self.error_exitcode.filter(|code| *code != 0),
            print_limit: self.print_limit,
            sarif: self.sarif,
            gen_suppressions: self.gen_suppressions,
            ..Checking::default()
        };
        let run = job::Run {
            tracking: Some(Mode::Check),
            checking: Some(checking),
            ..self.supervision.job()?
        };
        job::guarded(false, || run.execute())
    }
}
