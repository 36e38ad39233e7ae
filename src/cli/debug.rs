//! The daemon's own command line, which is gdbserver's.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::Args;

use super::ranks::{self, Ranks};
use super::{Outcome, Precision};
use crate::PLAIN;
use crate::debuggee::{Debuggee, Settings};
use crate::host::tracking::Mode;
use crate::host::{Launch, Pid, tracking};
use crate::job;
use crate::link::{self, Allowed, Comm, OnLostClient, Policy};
use crate::protocol::{Defaults, Disabled};

#[derive(Args)]
pub struct Server {
    #[command(flatten)]
    precision: Precision,
    /// Debug a running process, named by its PID
    #[arg(long)]
    attach: bool,
    /// Start with no program, and stay when none is left: for `target extended-remote`
    #[arg(long)]
    multi: bool,
    /// Serve one client, then detach and exit
    #[arg(long)]
    once: bool,
    /// Serve a core file; give it twice for the runtime's gpucore and the host's core
    #[arg(long, value_name = "FILE", conflicts_with_all = ["attach", "multi"])]
    core: Vec<PathBuf>,
    /// Let these machines connect; an address other than loopback needs it
    #[arg(long, value_name = "HOST-OR-CIDR", value_delimiter = ',')]
    allow: Vec<Allowed>,
    /// What the job does if its client vanishes [default: an attached one runs on, and a
    /// launched one stays as it is]
    #[arg(long, value_name = "WHAT")]
    on_lost_client: Option<OnLostClient>,
    /// Under srun or mpirun, debug only these ranks, as in 0,4-7; the rest just run
    #[arg(long, value_name = "LIST", conflicts_with_all = ["attach", "multi", "core"])]
    ranks: Option<Ranks>,
    /// Record the program's allocations and launches, for `monitor whose` and its kin
    #[arg(long, conflicts_with_all = ["attach", "core"])]
    track: bool,
    /// Like --track, and lay allocations out so that small overruns and uses after free fault
    #[arg(long, conflicts_with_all = ["attach", "core"])]
    guard: bool,
    /// Start programs through this command, which ends with `--` and must exec them
    #[arg(long, value_name = "WORD", num_args = 1.., value_terminator = "--")]
    #[arg(allow_hyphen_values = true)]
    wrapper: Vec<OsString>,
    /// Start the program through $SHELL
    #[arg(long, overrides_with = "no_startup_with_shell")]
    startup_with_shell: bool,
    /// Start the program directly [default]
    #[arg(long)]
    no_startup_with_shell: bool,
    /// Leave address randomisation on in the program
    #[arg(long, overrides_with = "disable_randomization")]
    no_disable_randomization: bool,
    /// Turn address randomisation off in the program [default]
    #[arg(long)]
    disable_randomization: bool,
    /// Pretend not to have these packets, to test a client
    #[arg(long, value_name = "PACKETS", value_delimiter = ',', hide = true)]
    disable_packet: Vec<Disabled>,
    /// Where to wait for the client: [HOST]:PORT (0 for any free one), unix:PATH, or - for
    /// standard streams. %r is the rank and %h the host, as in :5000+%r
    #[arg(required = true, value_parser = ranks::comm)]
    comm: Option<Comm>,
    /// The program and its arguments
    #[arg(required_unless_present_any = ["core", "multi"])]
    #[arg(trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Server {
    pub fn execute(self) -> Outcome {
        if let Some(ranks) = &self.ranks {
            ranks.step_aside(&self.command)?;
        }
        if !self.core.is_empty() {
            return self.serve();
        }
        let reads_terminal = matches!(self.comm, Some(Comm::Stdio)) && io::stdin().is_terminal();
        job::guarded(reads_terminal, || self.serve())
    }

    fn serve(self) -> Outcome {
        let listener = self.comm.ok_or("COMM is missing")?.listen(&self.allow)?;
        let mut debuggee = Debuggee::new(self.precision.options())?;
        let mut launch = Launch {
            randomise: self.no_disable_randomization,
            through_shell: self.startup_with_shell,
            wrapper: self.wrapper,
            ..Launch::default()
        };
        if self.track || self.guard {
            launch.tracking =
                tracking::environment(if self.guard { Mode::Guard } else { Mode::Plain })?;
        }
        if !self.core.is_empty() {
            debuggee.open_cores(&self.core, self.command.first().map(Path::new))?;
        } else if self.attach {
            let pid = debuggee.attach(parse_pid(&self.command)?, Settings::default())?;
            log::warn!(target: PLAIN, "Attached; pid = {pid}");
        } else if !self.command.is_empty() {
            launch.command = self.command;
            let pid = debuggee.launch(&launch, Settings::default())?;
            let program = launch.command[0].display();
            log::warn!(target: PLAIN, "Process {program} created; pid = {pid}");
        }
        let policy = Policy {
            once: self.once,
            multi: self.multi,
            on_lost_client: self.on_lost_client,
        };
        let defaults = Defaults {
            launch,
            settings: Settings::default(),
            disabled: self.disable_packet,
        };
        Ok(link::exit_code(link::serve(
            listener,
            &mut debuggee,
            defaults,
            policy,
        )))
    }
}

fn parse_pid(words: &[OsString]) -> Result<Pid, String> {
    let text = words.join(" ".as_ref()).to_string_lossy().into_owned();
    text.parse()
        .ok()
        .filter(|pid| *pid > 0)
        .map(Pid)
        .ok_or(format!("{text:?} is not a process id"))
}
