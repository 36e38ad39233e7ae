//! The lead: a wave that moves alone although the client resumed everything.
//!
//! Clients resume every thread for a `next` or a `finish`. With thousands of waves, some other
//! wave's hit would always come first, and each would hit the client's own temporary breakpoint.
//! So the wave that the user is following goes first, and the rest join when it has to wait for
//! them. Any such order of events could also come about on hardware, so the client is none the wiser.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Action, Process, Reason, Thread};
use crate::gpu::{self, WaveId};

/// How long a wave may lead, over all the steps between two plain continues. It might be waiting
/// for another wave or for the host.
const LONGEST_LEAD: Duration = Duration::from_secs(5);
/// No event tells of a wave that ends or meets a barrier, so we look: soon, then less often.
const FIRST_CHECK: Duration = Duration::from_millis(10);
const SLOWEST_CHECK: Duration = Duration::from_millis(200);

pub(super) struct Lead {
    pub wave: WaveId,
    /// Whether the plan itself resumes nothing else.
    pub locked: bool,
    since: Instant,
    pub next_check: Instant,
}

/// What the choice of a lead remembers between plans.
#[derive(Default)]
pub(super) struct LeadHistory {
    /// The thread that the user last looked at.
    pub attended: Option<Thread>,
    /// The lead of the current plan, even if it has lost its place.
    pub last: Option<WaveId>,
    /// The GPU breakpoints at the last resume, each with the wave it was planted for until that hits it.
    planted_for: BTreeMap<u64, Option<WaveId>>,
    spent: Duration,
}

impl LeadHistory {
    pub fn on_hit(&mut self, wave: WaveId, address: u64) {
        if let Some(owner) = self.planted_for.get_mut(&address) {
            owner.take_if(|owner| *owner == wave);
        }
    }
}

impl Process {
    /// Notes the thread that the user is looking at.
    pub fn attend(&mut self, thread: Thread) {
        self.lead_history.attended = Some(thread);
    }

    pub(super) fn choose_lead(&mut self) -> Option<Lead> {
        let locked = !self.run.plan.runs_all_of(self.pid());
        let named: Vec<_> = self
            .run
            .plan
            .named(self.pid())
            .map(|(t, order)| (t, order.action.clone()))
            .collect();
        let stepped = named
            .iter()
            .find(|(_, action)| *action != Action::Continue)
            .map(|(thread, _)| *thread);
        let thread = if locked {
            named
                .first()
                .filter(|_| named.len() == 1)
                .map(|(thread, _)| *thread)
        } else {
            let awaited = self.wave_with_new_breakpoint();
            let thread = stepped.or(awaited.map(Thread::Wave));
            if thread.is_none() {
                self.lead_history.spent = Duration::ZERO;
            }
            // Where threads are stopped one by one, the others are not to wait for any.
            let may_lead = self.settings.step_alone && !self.settings.non_stop;
            thread.filter(|_| may_lead && self.lead_history.spent < LONGEST_LEAD)
        };
        self.lead_history.last = thread
            .and_then(Thread::wave)
            .filter(|wave| self.wave(*wave).is_ok());
        let since = Instant::now();
        Some(Lead {
            wave: self.lead_history.last?,
            locked,
            since,
            next_check: since + FIRST_CHECK,
        })
    }

    /// A breakpoint that is new since the last resume is most likely meant for the attended wave.
    fn wave_with_new_breakpoint(&mut self) -> Option<WaveId> {
        let attended = self.lead_history.attended.and_then(Thread::wave);
        let known = std::mem::take(&mut self.lead_history.planted_for);
        let on_gpu = self
            .points
            .client
            .keys()
            .filter(|address| self.is_gpu_code(**address));
        let owners =
            on_gpu.map(|address| (*address, known.get(address).copied().unwrap_or(attended)));
        self.lead_history.planted_for = owners.collect();
        let mut owners = self.lead_history.planted_for.values().flatten().copied();
        let alive = |wave: &WaveId| self.wave(*wave).is_ok();
        owners
            .clone()
            .find(|wave| Some(*wave) == attended)
            .filter(alive)
            .or_else(|| owners.find(alive))
    }

    /// Looks whether the lead has ended, is held up, or has had its time.
    pub(super) fn tend_lead(&mut self) {
        let now = Instant::now();
        let Some(lead) = self.run.lead.as_mut().filter(|lead| lead.next_check <= now) else {
            return;
        };
        let (wave, locked, led) = (lead.wave, lead.locked, now - lead.since);
        lead.next_check = now + led.min(SLOWEST_CHECK);
        let thread = Thread::Wave(wave);
        if !locked && self.lead_history.spent + led > LONGEST_LEAD {
            return self.let_others_join();
        }
        // A step reports its own end, and crosses barriers by itself.
        if self.action(thread) != Some(&Action::Continue) {
            return;
        }
        self.with_gpu(gpu::Gpu::freeze);
        self.take_gpu_events();
        let (ended, waiting) = (!self.is_alive(thread), self.is_at_barrier(wave));
        if self.is_pending(thread) {
            return;
        }
        if (ended || waiting) && !locked {
            self.let_others_join();
        } else if ended {
            self.pending.insert(thread, Reason::WaveEnded);
        } else if waiting {
            self.with_gpu(|gpu| gpu.help_across_barrier(wave));
        }
        self.run.owe_resume();
    }

    pub(super) fn is_at_barrier(&self, wave: WaveId) -> bool {
        self.gpu.as_ref().is_some_and(|gpu| gpu.at_barrier(wave))
    }

    pub(super) fn let_others_join(&mut self) {
        self.end_lead();
        self.with_gpu(gpu::Gpu::freeze);
        self.take_gpu_events();
        self.release();
    }

    pub(super) fn end_lead(&mut self) {
        if let Some(lead) = self.run.lead.take().filter(|lead| !lead.locked) {
            self.lead_history.spent += lead.since.elapsed();
        }
    }
}
