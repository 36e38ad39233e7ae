//! Allocations and launches as text, for reports and monitor commands.

use std::fmt::{self, Display, Formatter};

use super::backtrace::{Backtrace, Clipped};
use super::text::{Plain, triple};
use crate::inspect::{Bytes, DeedInfo, Frame, LaunchInfo, Owner};

/// The most arguments, and pointers in each, unless the text is verbose.
const MOST_ARGUMENTS: usize = 12;
const MOST_POINTERS: usize = 4;

/// Each has whether it is verbose.
pub struct OwnerText<'a>(pub &'a Owner, pub bool);
pub struct LaunchText<'a>(pub &'a LaunchInfo, pub bool);

fn write_stack(f: &mut Formatter<'_>, title: &str, frames: &[Frame], verbose: bool) -> fmt::Result {
    match frames {
        [] => writeln!(f, "  {title}, at a stack that was not recorded"),
        _ => write!(
            f,
            "  {title}:\n{}",
            Backtrace {
                frames,
                verbose,
                is_past: true
            }
        ),
    }
}

impl Display for OwnerText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(owner, verbose) = *self;
        let page = if owner.is_page { "the page at " } else { "" };
        writeln!(f, "{page}{} is {}", owner.address, Plain(&owner.summary))?;
        owner
            .pool
            .iter()
            .try_for_each(|pool| writeln!(f, "  note: {pool}"))?;
        let mut write = |verb: &str, deed: &DeedInfo| {
            let title = format!("{verb} by {} in thread {}", Plain(&deed.call), deed.thread);
            write_stack(f, &title, &deed.frames, verbose)
        };
        owner.allocation.iter().try_for_each(|allocation| {
            write("allocated", &allocation.allocated)?;
            allocation
                .freed
                .iter()
                .try_for_each(|deed| write("freed", deed))
        })
    }
}

impl Display for LaunchText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(launch, verbose) = *self;
        let name = |kernel: &Option<String>| {
            Clipped(kernel.as_deref().unwrap_or("??"), verbose).to_string()
        };
        let hedge = if launch.is_certain { "" } else { "probably " };
        write!(
            f,
            "{hedge}{}, {} workgroups of {}",
            name(&launch.kernel),
            triple(launch.grid_workgroups),
            triple(launch.workgroup_size)
        )?;
        write!(
            f,
            ", dispatch {} of queue {}",
            launch.dispatch, launch.queue
        )?;
        launch
            .gpu
            .iter()
            .try_for_each(|gpu| write!(f, " on GPU {gpu}"))?;
        writeln!(f)?;
        let most = |limit| if verbose { usize::MAX } else { limit };
        for argument in launch.arguments.iter().take(most(MOST_ARGUMENTS)) {
            write!(
                f,
                "  {} = {}",
                Plain(&argument.name),
                Clipped(&argument.value, verbose)
            )?;
            for pointer in argument.pointers.iter().take(most(MOST_POINTERS)) {
                let Some(allocation) = &pointer.allocation else {
                    continue;
                };
                match pointer.offset {
                    Some(offset) => write!(f, "\n    at +{offset}: {}, ", pointer.address)?,
                    None => f.write_str(", ")?,
                }
                match pointer.address.0.wrapping_sub(allocation.address.0) {
                    0 => f.write_str("the start of ")?,
                    offset => write!(f, "{} into ", Bytes(offset))?,
                }
                let kind = if allocation.is_freed { "a freed" } else { "an" };
                write!(f, "{kind} allocation of {}", Bytes(allocation.size))?;
            }
            writeln!(f)?;
        }
        if let Some(more @ 1..) = launch.arguments.len().checked_sub(most(MOST_ARGUMENTS)) {
            writeln!(f, "  ... {more} more")?;
        }
        if let Some((thread, frames)) = launch.thread.zip(launch.frames.as_ref()) {
            let graph = launch.graph.as_ref().map(|graph| match graph.node {
                Some(node) => format!(" as kernel node {node} of graph {}", graph.handle),
                None => format!(" as a node of graph {}", graph.handle),
            });
            write_stack(
                f,
                &format!("launched by thread {thread}{}", graph.unwrap_or_default()),
                frames,
                verbose,
            )?;
        }
        match &Vec::from_iter(launch.earlier.iter().map(name))[..] {
            [] => Ok(()),
            names => writeln!(
                f,
                "  before it in the queue, the latest first: {}",
                names.join(", ")
            ),
        }
    }
}
