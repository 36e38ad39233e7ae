//! A job with no client, and all the processes below it. Each runs and stops by itself.

use std::time::{Duration, Instant};

use nix::poll::PollFd;

use super::process::Origin;
use super::{Debuggee, Error, Plan, Process, Reason, Settings, Stop, Wakeup};
use crate::host::{self, Descendants, Pid, Tid, Tracee, procfs};

/// How many changes of state are taken in before the GPUs and the caller get their turn.
const MOST_CHANGES: usize = 64;
/// How long a new thread or child waits for its creator's event, which a kill can swallow.
const BIRTH_LIMIT: Duration = Duration::from_millis(100);

pub struct Tree {
    debuggee: Debuggee,
    follows_children: bool,
    descendants: Descendants,
    /// The thread that waits for its creator's event, and since when.
    newborn: Option<(Tid, Instant)>,
}

impl Tree {
    pub fn new(debuggee: Debuggee, follows_children: bool) -> Self {
        Self {
            debuggee,
            follows_children,
            descendants: Descendants::default(),
            newborn: None,
        }
    }

    /// The processes that are debugged: the first, and those that have used a GPU or been looked at.
    pub fn debugged(&self) -> impl Iterator<Item = &Process> {
        self.debuggee.processes()
    }

    /// Those, and the ones that are only followed.
    pub fn pids(&self) -> Vec<Pid> {
        self.debuggee
            .pids()
            .into_iter()
            .chain(self.descendants.pids())
            .collect()
    }

    /// Stops a process until the next poll.
    pub fn stop(&mut self, pid: Pid) -> Result<&mut Process, Error> {
        if !self.debuggee.processes.contains_key(&pid) {
            let tracee = self.descendants.take(pid)?;
            self.debug(tracee);
        }
        let process = self.debuggee.process_mut(pid)?;
        if process.scheduler.is_running() {
            process.halt();
        }
        Ok(process)
    }

    fn debug(&mut self, tracee: Tracee) -> Stop {
        let settings = Settings {
            expects_gpu: false,
            ..Settings::default()
        };
        let process = Process::live(tracee, Origin::Supervised, settings, self.debuggee.options);
        let id = process.id(process.main_thread());
        self.debuggee.add(process);
        Stop {
            id,
            reason: Reason::Started,
        }
    }

    /// Runs every process, and does one round of waiting work. A stop holds only its own process,
    /// until the next poll. [`Reason::Started`] tells of one that is debugged from now on.
    pub fn poll(&mut self) -> Result<Option<Stop>, Error> {
        self.debuggee.running = true;
        for process in self
            .debuggee
            .processes_mut()
            .filter(|it| !it.scheduler.is_running())
        {
            process.settings.catches.descendants =
                self.follows_children && !host::is_debugger(process.pid());
            process.leave_unattended();
            process.start(&Plan::continue_all())?;
        }
        for _ in 0..MOST_CHANGES {
            let Some(tid) = self.next_changed() else {
                break;
            };
            let stop = match self.owner(tid) {
                Some(pid) => self.advance(pid),
                None => self.descendants.tend(tid).map(|tracee| self.debug(tracee)),
            };
            if stop.is_some() {
                return Ok(stop);
            }
        }
        Ok(self
            .debuggee
            .pids()
            .into_iter()
            .find_map(|pid| self.advance(pid)))
    }

    fn next_changed(&mut self) -> Option<Tid> {
        for process in self.debuggee.processes_mut() {
            for child in process.host.control(Tracee::take_descendants) {
                self.descendants.add(child.leader(), child);
            }
        }
        // The question takes time for each traced thread, and a lone process asks it for itself.
        let is_alone = self.descendants.is_empty() && self.debuggee.processes.len() == 1;
        (!is_alone || self.debuggee.supervised_exit().is_some()).then(host::next_changed)?
    }

    /// The debugged process that is to take in a thread's change. If there is none, the thread is
    /// among the descendants afterwards.
    fn owner(&mut self, tid: Tid) -> Option<Pid> {
        if self.descendants.has(tid) {
            return None;
        }
        for process in self.debuggee.processes_mut() {
            if process.host.control(|tracee| tracee.traces(tid)) {
                return Some(process.pid());
            }
        }
        let pid = procfs::process_of(tid).unwrap_or(Pid(tid.0));
        let creator = if pid.leader() == tid {
            procfs::parent(pid)
        } else {
            Some(pid)
        };
        let since = self
            .newborn
            .filter(|it| it.0 == tid)
            .map_or_else(Instant::now, |it| it.1);
        self.newborn = Some((tid, since));
        let creator = creator
            .filter(|it| self.debuggee.processes.contains_key(it) && since.elapsed() < BIRTH_LIMIT);
        if creator.is_none() {
            self.descendants.add(tid, pid);
        }
        creator
    }

    fn advance(&mut self, pid: Pid) -> Option<Stop> {
        let process = self.debuggee.processes.get_mut(&pid)?;
        let stop = process.advance().then(|| {
            process.halt();
            process.take_stop()
        });
        for child in process.host.control(Tracee::take_descendants) {
            self.descendants.add(child.leader(), child);
        }
        Some(self.debuggee.settle(stop??))
    }

    /// Sleeps until there may be work for [`Self::poll`], one of `also` is ready, or it is `latest`.
    pub fn sleep(&mut self, also: &[PollFd], latest: Option<Instant>) -> Wakeup {
        // Waiting for one process's threads can have taken the signal of another's.
        let is_due =
            self.next_changed().is_some() || self.debugged().any(|it| !it.scheduler.is_running());
        self.debuggee
            .sleep_until(also, is_due.then(Instant::now).or(latest))
    }

    /// Whether any process is left, even one that has yet to be met.
    pub fn is_alive(&self) -> bool {
        host::has_children()
    }

    /// Leaves one process to a client. The others that use a GPU stay stopped until it is done,
    /// so that none gives up waiting for that one; the rest run on untraced.
    pub fn single_out(mut self, pid: Pid) -> Debuggee {
        self.debuggee.halt();
        self.next_changed();
        for other in self.debuggee.pids() {
            let process = self
                .debuggee
                .processes
                .get_mut(&other)
                .expect("it was just listed");
            process.settings.catches.descendants = false;
            if other != pid
                && process
                    .gpu()
                    .is_ok_and(|gpu| gpu.queue_summaries().next().is_some())
            {
                self.debuggee
                    .held
                    .extend(self.debuggee.processes.remove(&other));
            } else if other != pid {
                self.debuggee.detach(other);
            }
        }
        self.debuggee.children.release(self.descendants.release());
        self.debuggee
    }
}
