//! wavesim: a software AMD GPU behind the real KFD interface.
//!
//! Imports point down this list: [`server`] takes calls from the preloaded library, [`driver`]
//! answers them as KFD would, [`gpu`] is the hardware, and [`node`] describes the machine.

mod command;
mod driver;
mod gpu;
mod hazards;
mod link;
mod node;
mod server;
mod sys;
#[path = "../preload/wire.rs"]
mod wire;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::ensure;
use clap::Parser;

use crate::command::{Command, Ending};
use crate::driver::Driver;
use crate::hazards::Hazards;
use crate::node::{Directory, DriverVersion, Feature, Gpu, Node};

/// The exit status when wavesim itself fails, as in `env` and `timeout`.
const FAILED: u8 = 125;

/// Runs a command and its descendants on a node that seems to have AMD GPUs.
#[derive(Parser)]
#[command(
    version,
    after_help = "WAVESIM_LOG=debug traces driver calls and dispatches."
)]
struct Options {
    /// The node's GPUs: each a target such as gfx90a, then any of :cus=N, :xnack, :apu,
    /// :dpx, :tpx, :qpx, :cpx, :old-firmware and :no-override
    #[arg(
        long,
        value_name = "GPU[,GPU…]",
        value_delimiter = ',',
        required = true
    )]
    gpu: Vec<Gpu>,
    /// Also do what real hardware does to debuggers, with choices drawn from this seed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The version of the KFD interface. Debugging came with 1.13
    #[arg(long, value_name = "MAJOR.MINOR", default_value = "1.16")]
    driver: DriverVersion,
    /// What the driver does, of the things that only some in the field do
    #[arg(long, value_name = "FEATURE[,FEATURE…]", value_delimiter = ',')]
    driver_with: Vec<Feature>,
    /// Refuse to open /dev/kfd, as for a user outside the render group
    #[arg(long)]
    no_permission: bool,
    /// The most threads that run waves [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// At the end, print the instruction rate and the number of driver calls
    #[arg(long)]
    stats: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn run(options: Options) -> anyhow::Result<Ending> {
    let node = Node::new(
        options.gpu,
        options.driver,
        options.driver_with,
        !options.no_permission,
    );
    let count = node.gpus.len();
    ensure!(
        count <= Node::MAX_GPUS,
        "a node has at most {} GPUs, not {count}",
        Node::MAX_GPUS
    );
    let directory = Directory::create(&node, options.seed.is_some())?;
    let listener = link::Listener::bind(&directory.socket())?;
    let threads = (options.threads)
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get);
    let hazards = Hazards::new(options.seed);
    let mut driver = Driver::new(node, directory.device_files().clone(), hazards, threads);
    let mut command = match Command::start(&options.command, &directory.library())? {
        Ok(command) => command,
        Err(ending) => return Ok(ending),
    };
    let ending = server::serve(listener, &mut driver, &mut command);
    if options.stats {
        eprintln!("wavesim: {}", driver.statistics());
    }
    ending
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter("WAVESIM_LOG"))
        .format_timestamp_micros()
        .init();
    match run(Options::parse()) {
        Ok(ending) => ending.repeat(),
        Err(error) => {
            eprintln!("wavesim: {error:#}");
            ExitCode::from(FAILED)
        }
    }
}
