//! `monitor info`.

mod machine;
mod wave;
mod work;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{Context, Filter, Outcome, Reply};

#[derive(Subcommand)]
pub enum Topic {
    /// The GPUs
    Agents(Filter),
    /// The queues that run kernels
    Queues(Filter),
    /// The kernels that have waves on a GPU, with their grids, arguments and progress
    Dispatches(Filter),
    /// The workgroups that are on a GPU
    #[command(alias = "blocks")]
    Workgroups(Folded),
    /// Every wave, listed to the client or not
    Waves(Folded),
    /// The lanes of the wave in focus
    Lanes(wave::Lanes),
    /// The registers of the wave in focus; of vector registers, the focus lane's part
    Registers,
    /// The loaded GPU code
    CodeObjects {
        /// Only those that have such a kernel; * and ? are wildcards
        #[arg(long, value_name = "PATTERN")]
        kernel: Option<String>,
    },
    /// The address spaces, and how to reach each from the client
    AddressSpaces,
    /// The monitor breakpoints
    Breakpoints,
}

#[derive(Args)]
pub struct Folded {
    /// Give each a row of its own
    #[arg(long)]
    each: bool,
    #[command(flatten)]
    filter: Filter,
}

/// `{"NAME": [ROWS]}`.
fn list(name: &str, rows: impl IntoIterator<Item = Value>) -> Reply {
    Reply::Json(json!({name: Vec::from_iter(rows)}))
}

impl Context<'_> {
    pub(super) fn info(&self, topic: Topic) -> Outcome {
        Ok(match topic {
            Topic::Agents(filter) => self.agents(&filter)?,
            Topic::Queues(filter) => self.queues(&filter)?,
            Topic::Dispatches(filter) => self.dispatches(&filter),
            Topic::Workgroups(choice) => self.workgroups(&choice),
            Topic::Waves(choice) => self.waves(&choice),
            Topic::Lanes(choice) => self.lanes(&choice)?,
            Topic::Registers => self.registers()?,
            Topic::CodeObjects { kernel } => self.code_objects(kernel.map(Into::into))?,
            Topic::AddressSpaces => self.address_spaces(),
            Topic::Breakpoints => self.breakpoints(|_| true),
        })
    }
}
