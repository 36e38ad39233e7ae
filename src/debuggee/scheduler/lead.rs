//! The lead: a wave that moves alone although the client resumed everything.
//!
//! Clients resume every thread for a `next` or a `finish`. With thousands of waves, some other
//! wave's hit would always come first, and each would hit the client's own temporary breakpoint.
//! So the wave that the user is following goes first, and the rest join when it has to wait for
//! them. Any such order of events could also come about on hardware, so the client is none the wiser.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::debuggee::{Action, Plan, Thread};
use crate::gpu::WaveId;
use crate::host::Pid;

/// How long a wave may lead, over all the steps between two plain continues. It might be waiting
/// for another wave or for the host.
const LONGEST_LEAD: Duration = Duration::from_secs(5);
/// No event tells of a wave that ends or meets a barrier, so we look: soon, then less often.
const FIRST_CHECK: Duration = Duration::from_millis(10);
const SLOWEST_CHECK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Lead {
    pub wave: WaveId,
    /// Whether the plan itself resumes nothing else.
    pub is_locked: bool,
    since: Instant,
    pub next_check: Instant,
}

/// What the choice of a lead depends on, besides the plan.
pub struct Scene<'a> {
    pub now: Instant,
    /// Whether a wave may go before threads that the plan resumes with it.
    pub allows_lead: bool,
    /// The client's breakpoints in GPU code.
    pub breakpoints: &'a mut dyn Iterator<Item = u64>,
    pub is_alive: &'a dyn Fn(WaveId) -> bool,
}

/// What is due when the lead is looked at.
pub enum Check {
    /// It has had its time, and the others are to join it.
    TimeIsUp,
    /// It may have ended or met a barrier.
    Look(Lead),
}

/// The lead, and what its choice remembers between plans.
#[derive(Default)]
pub struct Leads {
    current: Option<Lead>,
    /// The lead of the current plan, even if it has lost its place.
    last: Option<WaveId>,
    /// The thread that the user last looked at.
    attended: Option<Thread>,
    /// The GPU breakpoints at the last resume, each with the wave it was planted for until that hits it.
    planted_for: BTreeMap<u64, Option<WaveId>>,
    spent: Duration,
}

impl Leads {
    pub fn current(&self) -> Option<Lead> {
        self.current
    }

    pub fn last(&self) -> Option<WaveId> {
        self.last
    }

    pub fn attended(&self) -> Option<Thread> {
        self.attended
    }

    pub fn attend(&mut self, thread: Thread) {
        self.attended = Some(thread);
    }

    pub fn on_hit(&mut self, wave: WaveId, address: u64) {
        if let Some(owner) = self.planted_for.get_mut(&address) {
            owner.take_if(|owner| *owner == wave);
        }
    }

    pub(super) fn choose(&mut self, plan: &Plan, pid: Pid, mut scene: Scene) {
        let is_locked = !plan.runs_all_of(pid);
        let mut named = plan.named(pid);
        let thread = if is_locked {
            named
                .next()
                .filter(|_| named.next().is_none())
                .map(|(thread, _)| thread)
        } else {
            let awaited = self.wave_with_new_breakpoint(&mut scene).map(Thread::Wave);
            let stepped = named.find(|(_, order)| order.action != Action::Continue);
            let thread = stepped.map(|(thread, _)| thread).or(awaited);
            if thread.is_none() {
                self.spent = Duration::ZERO;
            }
            thread.filter(|_| scene.allows_lead && self.spent < LONGEST_LEAD)
        };
        self.last = thread
            .and_then(Thread::wave)
            .filter(|wave| (scene.is_alive)(*wave));
        self.current = self.last.map(|wave| Lead {
            wave,
            is_locked,
            since: scene.now,
            next_check: scene.now + FIRST_CHECK,
        });
    }

    /// A breakpoint that is new since the last resume is most likely meant for the attended wave.
    fn wave_with_new_breakpoint(&mut self, scene: &mut Scene) -> Option<WaveId> {
        let attended = self.attended.and_then(Thread::wave);
        let known = std::mem::take(&mut self.planted_for);
        let owner = |address| (address, known.get(&address).copied().unwrap_or(attended));
        self.planted_for = (&mut scene.breakpoints).map(owner).collect();
        let alive = || {
            self.planted_for
                .values()
                .flatten()
                .copied()
                .filter(|it| (scene.is_alive)(*it))
        };
        alive()
            .find(|wave| Some(*wave) == attended)
            .or_else(|| alive().next())
    }

    /// What is due for the lead by now, if anything.
    pub fn check(&mut self, now: Instant) -> Option<Check> {
        let lead = self
            .current
            .as_mut()
            .filter(|lead| lead.next_check <= now)?;
        let led = now - lead.since;
        lead.next_check = now + led.min(SLOWEST_CHECK);
        let is_over = !lead.is_locked && self.spent + led > LONGEST_LEAD;
        Some(if is_over {
            Check::TimeIsUp
        } else {
            Check::Look(*lead)
        })
    }

    pub fn end(&mut self, now: Instant) {
        if let Some(lead) = self.current.take().filter(|lead| !lead.is_locked) {
            self.spent += now - lead.since;
        }
    }
}
