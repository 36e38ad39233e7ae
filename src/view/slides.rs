//! Breakpoints that lldb has moved from a device lambda into the host function around it.
//!
//! lldb looks a line up in each module by itself. The program has no code for the lambda's lines, so
//! lldb takes the next line that has some, as well as the right place in the GPU's code.

use std::cell::RefCell;
use std::collections::HashSet;

use super::View;
use crate::debuggee::{Condition, Process, Thread, ThreadId, Verdict};
use crate::gpu::Lane;
use crate::host::Tid;
use crate::symbols::SourceLine;
use crate::symbols::host::Modules;

/// How many return addresses are remembered.
const MOST_RETURNS: usize = 4096;

/// The condition of each of lldb's host breakpoints: that it is no such stray.
#[derive(Default)]
pub(super) struct Slides {
    /// lldb may be waiting at these for the end of a `next` or a `finish`, with the same trap.
    returns: RefCell<HashSet<u64>>,
    /// Each notice is given once.
    told: RefCell<HashSet<String>>,
    news: RefCell<Vec<String>>,
}

impl Slides {
    /// Notes where the function of a thread that lldb has seen stop may return to.
    pub fn note_stop(&self, process: &Process, tid: Tid) {
        const RBP: usize = 6;
        let (host, mut returns) = (process.host(), self.returns.borrow_mut());
        let Ok(registers) = host.integer_registers(tid) else {
            return;
        };
        if returns.len() >= MOST_RETURNS {
            returns.clear();
        }
        let places = [
            registers.core.regs[super::RSP],
            registers.core.regs[RBP].wrapping_add(8),
        ];
        returns.extend(places.into_iter().filter_map(|at| host.read_pod::<u64>(at)));
    }

    pub fn take_news(&self) -> Vec<String> {
        self.news.take()
    }
}

/// The line of a breakpoint in a device lambda that would slide to `pc`, and the line there.
fn slide_to(process: &Process, pc: u64) -> Option<(SourceLine<'_>, u32)> {
    let lambda_line = |address| {
        let mut places = process.catalog().places(address).into_iter();
        places.find(|it| it.function.contains("operator()"))?.line
    };
    let wanted = Vec::from_iter(
        process
            .gpu_breakpoints()
            .into_iter()
            .filter_map(lambda_line),
    );
    wanted.first()?;
    let mut modules = Modules::of(process, &process.host().mappings().ok()?);
    let loaded = modules.at(pc)?;
    let (info, at) = (loaded.object.debug_info()?, loaded.bias.unload(pc));
    let (here, scopes) = (info.line_at(at)?, info.scopes_at(at));
    let function = scopes
        .iter()
        .find(|it| it.tag() != gimli::DW_TAG_lexical_block)?;
    let files = &function.unit().files;
    let rows = function.sequences(|_| true).flat_map(|it| &it.rows);
    let lines = rows
        .filter(|row| {
            files
                .get(row.file as usize)
                .is_some_and(|it| it == here.file)
        })
        .map(|row| row.line);
    let before = lines
        .filter(|line| *line < here.line)
        .chain([function.declaration_site()?.line])
        .max()?;
    let asked = wanted
        .into_iter()
        .find(|it| it.file == here.file && (before + 1..here.line).contains(&it.line))?;
    Some((asked, here.line))
}

impl View<'_> {
    /// Whether a host thread stands at such a breakpoint, where another thread's stop has caught it.
    pub fn is_at_stray(&self, id: ThreadId) -> bool {
        let (Ok(process), Thread::Host(_)) = (self.debuggee.process(id.pid), id.thread) else {
            return false;
        };
        (process.pc(id.thread))
            .is_some_and(|pc| process.has_breakpoint(pc) && slide_to(process, pc).is_some())
    }
}

impl Condition for Slides {
    fn test(&self, process: &Process, thread: Thread, _: &[Lane]) -> Verdict {
        let pc = process
            .pc(thread)
            .filter(|pc| !self.returns.borrow().contains(pc));
        let Some((SourceLine { file, line }, moved)) = pc.and_then(|pc| slide_to(process, pc))
        else {
            return Verdict::Holds(Lane(0));
        };
        let text = format!(
            "the host has not stopped at line {moved}, where lldb has also put the breakpoint on {}:{line}; to stop there, disable that breakpoint",
            file.rsplit('/').next().unwrap_or(file)
        );
        if self.told.borrow_mut().insert(text.clone()) {
            self.news.borrow_mut().push(text);
        }
        Verdict::False
    }
}
