//! The kernel's side: KFD, and the little of amdgpu's DRM interface that the runtime needs.
//!
//! Its results and errors follow Linux's `drivers/gpu/drm/amd/amdkfd`.

mod buffer;
mod debug;
mod drm;
mod events;
mod exceptions;
mod gem;
mod inspect;
mod ioctl;
mod maps;
mod memory;
mod process;
mod queues;
mod requests;
mod sharing;
mod svm;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::gpu::Activity;
use crate::hazards::Hazards;
use crate::link::Call;
use crate::node::{DeviceFile, DeviceFiles, Feature, Node};
use crate::wire;
use process::Process;
use sharing::Exports;

/// How often the driver looks for processes that have ended or called `exec`.
const CENSUS_INTERVAL: Duration = Duration::from_millis(100);

/// What `--stats` prints.
#[derive(Debug, Default)]
pub struct Statistics {
    instructions: u64,
    /// The time that the GPUs were at work.
    busy: Duration,
    calls: u64,
    debug_calls: u64,
    suspensions: u64,
    /// The time spent in saving and restoring waves.
    saving: Duration,
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            instructions,
            calls,
            debug_calls,
            suspensions,
            ..
        } = self;
        let (busy, saving) = (self.busy.as_secs_f64(), self.saving.as_secs_f64());
        let rate = *instructions as f64 / busy.max(1e-9);
        write!(
            f,
            "{instructions} wave instructions in {busy:.3} s ({rate:.0} a second); \
             {calls} driver calls, {debug_calls} of them debug requests; \
             {suspensions} queue suspensions in {saving:.3} s"
        )
    }
}

/// What the driver has besides its processes.
struct Shared {
    node: Node,
    hazards: Hazards,
    exports: Exports,
    statistics: Statistics,
    /// How many times a debugger has had a queue taken off a GPU or put back.
    preemptions: u64,
}

impl Shared {
    /// Counts a suspension or a resumption of a queue, and says whether it fails.
    fn preemption_fails(&mut self) -> bool {
        self.preemptions += 1;
        self.node.has(Feature::FailedPreemptions) && self.preemptions.is_multiple_of(5)
    }
}

/// The driver of one node.
pub struct Driver {
    shared: Shared,
    files: DeviceFiles,
    threads: usize,
    processes: BTreeMap<Pid, Process>,
    next_census: Instant,
}

impl Driver {
    /// A driver with no process. At most `threads` threads will run waves.
    pub fn new(node: Node, files: DeviceFiles, hazards: Hazards, threads: usize) -> Self {
        let shared = Shared {
            node,
            hazards,
            exports: Exports::default(),
            statistics: Statistics::default(),
            preemptions: 0,
        };
        Self {
            shared,
            files,
            threads,
            processes: BTreeMap::new(),
            next_census: Instant::now(),
        }
    }

    /// What has been done so far.
    pub fn statistics(&self) -> &Statistics {
        &self.shared.statistics
    }

    /// When [`Driver::advance`] must run again, even if no queue has work.
    pub fn deadline(&self) -> Option<Instant> {
        let census = (!self.processes.is_empty()).then_some(self.next_census);
        self.processes
            .values()
            .filter_map(Process::deadline)
            .chain(census)
            .min()
    }

    /// Gives every queue a turn. It fails if a program needs what wavesim does not model.
    pub fn advance(&mut self) -> anyhow::Result<Activity> {
        let now = Instant::now();
        if now >= self.next_census {
            self.census();
            self.shared.exports.prune();
            self.next_census = now + CENSUS_INTERVAL;
        }
        let mut activity = Activity::Stopped;
        for process in self.processes.values_mut() {
            activity = activity.max(process.advance(&mut self.shared, now)?);
        }
        if activity >= Activity::Dozing {
            self.shared.statistics.busy += now.elapsed();
        }
        Ok(activity)
    }

    /// Forgets the processes that are gone, and ends the sessions of debuggers among them.
    fn census(&mut self) {
        let gone: Vec<_> = self
            .processes
            .extract_if(.., |_, process| !process.user.is_alive())
            .collect();
        for (pid, _) in gone {
            log::debug!("process {pid} is gone");
            for process in self.processes.values_mut() {
                if process
                    .session
                    .as_ref()
                    .is_some_and(|session| session.debugger == pid)
                {
                    process.end_session(&mut self.shared);
                }
            }
        }
    }

    /// Makes sure that the driver has state for the present image of the process `pid`.
    fn admit(&mut self, pid: Pid) -> nix::Result<()> {
        if self
            .processes
            .get(&pid)
            .is_some_and(|process| process.user.is_alive())
        {
            return Ok(());
        }
        self.census();
        self.processes
            .insert(pid, Process::new(pid, &self.shared.node, self.threads)?);
        Ok(())
    }

    /// Answers a call, now or later. It fails on a request that wavesim does not model.
    pub fn serve(&mut self, call: Call) -> anyhow::Result<()> {
        let [first, second] = call.request.operands;
        match (
            call.request.kind,
            self.files.get(&call.request.file).copied(),
        ) {
            (wire::OPEN, _) if !self.shared.node.permitted => call.answer(Err(Errno::EACCES)),
            (wire::OPEN, _) => {
                let result = self.admit(call.pid);
                call.answer(result.map(|()| 0));
            }
            (wire::BATCH, _) => {
                call.answer(self.shared.hazards.batch(first).map(|ranges| ranges as i64))
            }
            (wire::MAPS, _) => {
                let pid = if first == 0 {
                    call.pid
                } else {
                    Pid::from_raw(first as i32)
                };
                maps::serve(self.processes.get(&pid), second != 0, call);
            }
            (wire::RENDER_MINOR, Some(DeviceFile::Render(position))) => {
                call.answer(Ok(position as i64))
            }
            (wire::MMAP, Some(_)) => match self.processes.get(&call.opener()) {
                Some(process) => process.mmap(first, second, call),
                None => call.answer(Err(Errno::EINVAL)),
            },
            (wire::IOCTL, Some(file)) => return self.ioctl(file, call),
            _ => call.answer(Ok(wire::NOT_OURS)),
        }
        Ok(())
    }
}
