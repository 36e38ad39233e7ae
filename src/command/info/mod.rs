//! `monitor info`.

mod machine;
mod wave;
mod work;

use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use super::table::table;
use super::{Context, Outcome, Reply};
use crate::inspect::Filter;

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
    /// The launch of the wave in focus: its grid, its arguments, and the stack that made it
    Launch,
    /// The program's allocations, with --track
    Allocations {
        /// Also freed ones, and the runtime's own
        #[arg(long)]
        all: bool,
    },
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

/// A kind of answer that has a table, besides its JSON.
trait Row<const N: usize>: Serialize + Sized {
    /// The key of their list in JSON, and with spaces the word for them.
    const NAME: &str;
    const HEADINGS: [&str; N];

    /// The row for one of them, or for several that are alike.
    fn cells(like: &[Self]) -> [String; N];
}

impl Context<'_> {
    /// A row for each.
    fn rows<const N: usize, T: Row<N>>(&self, all: Vec<T>) -> Reply {
        self.folded(all, |all| all.into_iter().map(|one| vec![one]).collect())
    }

    /// In the table, a row for each group that `fold` makes. JSON has them all.
    fn folded<const N: usize, T: Row<N>>(
        &self,
        all: Vec<T>,
        fold: impl FnOnce(Vec<T>) -> Vec<Vec<T>>,
    ) -> Reply {
        if self.json {
            return Reply::Json(json!({T::NAME: all}));
        }
        let rows = fold(all).into_iter().map(|like| T::cells(&like));
        Reply::Text(table(&T::NAME.replace('_', " "), T::HEADINGS, rows))
    }

    pub(super) fn info(&self, topic: Topic) -> Outcome {
        Ok(match topic {
            Topic::Agents(filter) => self.rows(self.inspector().agents(&filter)?),
            Topic::Queues(filter) => self.rows(self.inspector().queues(&filter)?),
            Topic::Dispatches(filter) => self.rows(self.inspector().dispatches(&filter)),
            Topic::Workgroups(choice) => self.workgroups(&choice),
            Topic::Waves(choice) => self.waves(&choice),
            Topic::Lanes(choice) => self.lanes(&choice)?,
            Topic::Registers => self.registers()?,
            Topic::Launch => self.launch()?,
            Topic::Allocations { all } => self.allocations(all)?,
            Topic::CodeObjects { kernel } => {
                self.rows(self.inspector().code_objects(kernel.map(Into::into))?)
            }
            Topic::AddressSpaces => self.rows(machine::address_spaces()),
            Topic::Breakpoints => self.breakpoints(|_| true),
        })
    }
}
