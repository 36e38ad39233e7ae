//! The carrier: what a stock client is shown in place of a process with waves.
//!
//! The client sees one x86-64 process whose threads include the waves. This module alone knows
//! that; everything beneath it speaks of real waves, lanes and address spaces.

mod access;
mod announce;
mod bytecode;
pub mod calls;
mod carrier;
mod compiler;
mod condition;
mod description;
mod hook;
mod listing;
mod memory;
mod monitor;
mod non_stop;
mod objects;
mod placeholders;
mod points;
mod printf;
mod registers;
mod slides;
mod stops;
mod xml;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

pub use carrier::Dialect as Client;
pub use description::{FRAME_REGISTERS, RIP, RSP};
pub use listing::{thread_from_number, thread_number};
pub use objects::{process_table, unalias};
pub use stops::{Cause, Report};

use crate::debuggee::{self, Debuggee, Process};
use crate::host::{HostError, Pid};
use access::Accessor;
use announce::Announcer;
use listing::{Listing, Selection};

/// Why a client's request cannot be met.
#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error(transparent)]
    Debuggee(#[from] debuggee::Error),
    /// The thread has no such register, whose size this is.
    #[error("this thread has no such register")]
    Unavailable(usize),
    #[error("{0}")]
    Refused(String),
}

impl From<HostError> for ViewError {
    fn from(error: HostError) -> Self {
        Self::Debuggee(error.into())
    }
}

impl From<crate::gpu::Error> for ViewError {
    fn from(error: crate::gpu::Error) -> Self {
        Self::Debuggee(error.into())
    }
}

fn refused(reason: impl ToString) -> ViewError {
    ViewError::Refused(reason.to_string())
}

pub type Result<T> = std::result::Result<T, ViewError>;

/// What one client has been shown of one process.
struct Shown {
    access: Rc<Accessor>,
    listing: Listing,
    announcer: Announcer,
    compiler: compiler::Compiler,
    slides: Rc<slides::Slides>,
    /// The sizes of the memory that the client has allocated, by address.
    allocations: BTreeMap<u64, u64>,
}

impl Shown {
    fn new(process: &mut Process, client: Client, selection: &Selection) -> Self {
        Self {
            access: Rc::new(Accessor::new(client)),
            listing: Listing::new(selection.clone()),
            announcer: Announcer::new(process, client),
            compiler: Default::default(),
            slides: Rc::default(),
            allocations: BTreeMap::new(),
        }
    }
}

/// One client's view of the debuggee.
pub struct View<'d> {
    debuggee: &'d mut Debuggee,
    client: Client,
    /// Made at first use, like those below.
    description: OnceCell<String>,
    /// What it describes: the targets of the GPUs, and whether the host has AVX-512.
    described: (Vec<&'static wavestub_arch::Target>, bool),
    /// Made at first use, when it is known which client this is.
    shown: BTreeMap<Pid, Shown>,
    /// Which waves are listed, in each process that is shown from now on.
    selection: Selection,
    /// The GPU code of the last process that has gone.
    last_code: Vec<Rc<carrier::Image>>,
    stops: stops::Stops,
    focus: monitor::Focus,
    call: Option<calls::WaveCall>,
    commands: crate::command::State,
}

impl<'d> View<'d> {
    pub fn new(debuggee: &'d mut Debuggee) -> Self {
        Self {
            description: OnceCell::new(),
            described: (debuggee.targets(), debuggee.has_avx512()),
            debuggee,
            client: Client::Gdb,
            shown: BTreeMap::new(),
            selection: Selection::default(),
            last_code: Vec::new(),
            stops: stops::Stops::default(),
            focus: Default::default(),
            call: None,
            commands: Default::default(),
        }
    }

    pub fn client(&self) -> Client {
        self.client
    }

    /// lldb gives itself away before it asks about any process.
    pub fn set_client(&mut self, client: Client) {
        self.client = client;
    }

    pub fn debuggee(&mut self) -> &mut Debuggee {
        self.debuggee
    }

    /// The target description, in gdb's XML.
    pub fn description(&self) -> &str {
        let (targets, has_avx512) = &self.described;
        self.description
            .get_or_init(|| description::describe(targets, *has_avx512, self.client))
    }

    /// A client takes a child to have all that its parent was shown to have.
    fn show_child(&mut self, parent: Pid, child: Pid) -> Result<()> {
        let announcer = self.parts(parent)?.1.announcer.clone();
        self.parts(child)?.1.announcer = announcer;
        // gdb puts breakpoints in a child that it follows, but lldb counts on their being copied.
        if self.client == Client::Lldb {
            for address in self.debuggee.process(parent)?.host_breakpoints() {
                self.insert_breakpoint(child, address, &[], &[])?;
            }
        }
        Ok(())
    }

    /// After a `run` or an exec, gdb reads the list of code objects before it has found the hook
    /// library. So it is to hear of each one.
    fn show_new_program(&mut self, pid: Pid) -> Result<()> {
        self.forget(pid);
        if self.client == Client::Gdb {
            self.parts(pid)?.1.announcer.withdraw_all();
        }
        Ok(())
    }

    /// Shows a process that the client has started with `run`.
    pub fn show_new_run(&mut self, pid: Pid) -> Result<()> {
        self.show_new_program(pid)?;
        self.parts(pid)?.1.announcer.stand_ins = std::mem::take(&mut self.last_code);
        Ok(())
    }

    /// The process has been detached from or killed.
    pub fn forget(&mut self, pid: Pid) {
        if let Some(shown) = self.shown.remove(&pid) {
            self.last_code = shown.announcer.into_stand_ins();
        }
        self.stops.forget(pid);
    }

    fn parts(&mut self, pid: Pid) -> Result<(&mut Process, &mut Shown)> {
        let process = self.debuggee.process_mut(pid)?;
        let shown = self
            .shown
            .entry(pid)
            .or_insert_with(|| Shown::new(process, self.client, &self.selection));
        Ok((process, shown))
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        self.debuggee.forget_client();
    }
}
