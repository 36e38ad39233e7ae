//! A tracee's new threads and children. A child is let go unless the caller catches its kind.

use super::ptrace::{self, Restart};
use super::tracee::{Thread, open_memory};
use super::{HostEvent, Pid, Tid, Tracee, procfs};

/// A new process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fork {
    pub child: Pid,
    /// Whether it runs in its parent's memory, while the parent waits, until it execs or ends.
    pub is_vfork: bool,
}

impl Tracee {
    pub(super) fn spawned(&mut self, parent: Tid, event: i32) -> Option<HostEvent> {
        let is_vfork = event == libc::PTRACE_EVENT_VFORK;
        let child = ptrace::new_thread(parent).ok()?;
        // As under gdbserver, any plain clone counts as a thread: it is likely to share memory.
        let is_thread = event == libc::PTRACE_EVENT_CLONE || procfs::is_thread_of(self.pid, child);
        if self.is_joining || self.threads.contains_key(&child) {
            if is_thread {
                self.threads.entry(child).or_insert(Thread::running());
            }
            return None;
        }
        // The child's first stop comes before it runs any code, so this wait is short.
        let first_stop = ptrace::wait(child, true).ok()??;
        if is_thread {
            self.threads.insert(child, Thread::default());
            self.events.push(HostEvent::ThreadCreated(child));
            self.absorb(child, first_stop);
        } else if if is_vfork {
            self.catches.vforks
        } else {
            self.catches.forks
        } {
            let child = Pid(child.0);
            let fork = Fork { child, is_vfork };
            self.children.push((parent, fork));
            return Some(HostEvent::Forked(parent, fork));
        } else {
            self.let_child_go(parent, child, is_vfork);
        }
        None
    }

    /// Hands over the child of a [`HostEvent::Forked`]. A fork's has no breakpoints; a vfork's has
    /// its parent's, being in the same memory.
    pub fn adopt(&mut self, child: Pid) -> Option<Self> {
        let index = self.children.iter().position(|(_, it)| it.child == child)?;
        let (parent, fork) = self.children.remove(index);
        let mut tracee = Self::new(child).ok()?;
        tracee.threads.insert(child.leader(), Thread::default());
        if fork.is_vfork {
            tracee.breakpoints = self.breakpoints.clone();
            self.threads.get_mut(&parent)?.awaits_child = true;
        } else {
            self.breakpoints.lift_all(&tracee.memory);
        }
        Some(tracee)
    }

    /// Treats the children that nobody has adopted as if they had not been caught.
    pub fn disown_children(&mut self) {
        for (parent, fork) in std::mem::take(&mut self.children) {
            self.let_child_go(parent, fork.child.leader(), fork.is_vfork);
        }
    }

    fn let_child_go(&mut self, parent: Tid, child: Tid, is_vfork: bool) {
        match is_vfork {
            true => self.vforks.push((parent, child)),
            false => self.release_child(child),
        }
    }

    /// Lets a child go its own way, with none of our breakpoints.
    pub(super) fn release_child(&mut self, child: Tid) {
        if !self.breakpoints.addresses().is_empty()
            && let Ok(memory) = open_memory(child)
        {
            self.breakpoints.lift_all(&memory);
        }
        let how = if self.catches.descendants {
            self.descendants.push(Pid(child.0));
            ptrace::unless_killed(ptrace::report_all_events(child, false));
            Restart::Continue
        } else {
            Restart::Detach
        };
        ptrace::unless_killed(ptrace::restart(child, how, None));
    }

    /// The children that run on under [`super::Catches::descendants`], for [`super::Descendants`].
    pub fn take_descendants(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.descendants)
    }

    /// Whether a thread is its own, even one that is ending.
    pub fn traces(&self, tid: Tid) -> bool {
        self.threads.contains_key(&tid)
    }
}
