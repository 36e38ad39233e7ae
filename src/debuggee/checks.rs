//! Holds each launch at its first instruction while it is checked, and counts those that are not.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::findings::Found;
use super::kernel_events::wave_count;
use super::sites::Owner;
use super::{Error, Process, Reason};
use crate::check::{Allocations, Checker, Pace, Pause, Running};
use crate::gpu::{Dispatch, WaveId};
use crate::host;
use crate::symbols::{Catalog, KernelPattern, ObjectId, Symbol};

/// While some kernels have no trap, the queues are looked at ever less often, within these bounds.
const POLL_INTERVALS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(40)];
/// With more launches than this between two looks, they go back to the shortest interval.
const BUSY_LAUNCHES: u64 = 1024;

/// A queue's ring, and a packet's number there.
type Key = (u64, u64);

#[derive(Default)]
pub(super) struct Checks {
    /// A wave of each launch that waits for its check.
    held: VecDeque<WaveId>,
    running: Option<Running>,
    /// By each kernel's trap.
    paces: HashMap<u64, Pace>,
    /// For each ring, the first packet that has not been counted.
    uncounted: BTreeMap<u64, u64>,
    /// The launches that have met a trap, and may still have waves.
    met: BTreeSet<Key>,
    next_poll: Option<Instant>,
    poll_interval: Duration,
    /// The address of `_exit`.
    last_exit: Option<u64>,
    allocations: Allocations,
    /// Whether a launch has run unseen since the last check.
    has_missed: bool,
    /// The findings that have yet to be reported, and the last that has been.
    pub news: VecDeque<Found>,
    pub last: Option<Found>,
}

impl Checks {
    /// Forgets all but the finding that the process may be stopped at.
    fn reset(&mut self) {
        *self = Self {
            last: self.last.take(),
            ..Self::default()
        };
    }

    /// Whether the GPUs have to wait.
    pub fn holds_gpus(&self) -> bool {
        self.running.is_some() || !self.held.is_empty() || !self.news.is_empty()
    }

    /// When [`Process::tend_checks`] is next due.
    pub fn next_work(&self) -> Option<Instant> {
        self.holds_gpus().then(Instant::now).or(self.next_poll)
    }
}

/// The program's own kernel that starts at an address, and the place for its trap.
fn kernel_at(catalog: &Catalog, entry: u64) -> Option<(&Symbol, u64)> {
    let loaded = catalog.find(entry)?;
    let kernel = loaded
        .function_at(entry)
        .filter(|it| it.is_kernel && KernelPattern::default().matches(it))?;
    Some((kernel, loaded.bias.load(kernel.entry)))
}

impl Process {
    /// Checks its launches from now on, as part of a job.
    pub fn check_with(&mut self, checker: Checker) {
        self.checker = checker;
        self.options.check = true;
        self.start_checks();
    }

    pub(super) fn set_checking(&mut self, on: bool) -> Result<(), Error> {
        self.gpu()?;
        self.host.tracee()?;
        self.planter().unplant_all(Owner::Check);
        self.planter().unplant_all(Owner::Exit);
        self.image.checks.reset();
        if on {
            self.start_checks();
        }
        Ok(())
    }

    fn start_checks(&mut self) {
        let (queues, checks) = (
            self.image.gpu.iter().flat_map(|it| it.queue_summaries()),
            &mut self.image.checks,
        );
        checks.uncounted = queues
            .filter_map(|it| Some((it.entry.ring_base_address, it.read?)))
            .collect();
        checks.has_missed = !checks.uncounted.is_empty();
        for id in self.planter().object_ids() {
            self.trap_for_checks(id);
        }
        self.image
            .checks
            .paces
            .values_mut()
            .for_each(|it| it.is_late = true);
    }

    /// Makes each wave of an object's chosen kernels stop at its start.
    pub(super) fn trap_for_checks(&mut self, id: ObjectId) {
        let Some(loaded) = self.image.catalog.get(id) else {
            return;
        };
        let (patterns, all) = (
            &self.checker.settings.kernels,
            KernelPattern::default().kernels(&loaded.object),
        );
        let is_chosen = |kernel: &&&Symbol| {
            !self.has_checked_enough()
                && (patterns.is_empty() || patterns.iter().any(|it| it.matches(kernel)))
        };
        let traps = Vec::from_iter(
            all.iter()
                .filter(is_chosen)
                .map(|it| loaded.bias.load(it.entry)),
        );
        let checks = &mut self.image.checks;
        checks
            .paces
            .retain(|trap, _| !loaded.range().contains(trap));
        checks
            .paces
            .extend(traps.iter().map(|trap| (*trap, Pace::default())));
        if traps.len() < all.len() {
            checks.next_poll = Some(Instant::now());
        }
        self.planter().plant_in_gpu(Owner::Check, &traps);
        // The last launches are counted before the runtime's queues go, and leaks are found after.
        if self.host.control(|tracee| tracee.job_control)
            && self.image.sites.of(Owner::Exit).next().is_none()
        {
            let mut plant = |name| {
                let at = host::libc_function(self.host(), name)?;
                self.planter().plant(Owner::Exit, at).ok().map(|()| at)
            };
            plant("exit");
            self.image.checks.last_exit = plant("_exit");
            if self.image.checks.last_exit.is_none() && self.checker.settings.leak_check {
                self.note_gap(
                    "leaks are not checked, because the C library's _exit cannot be trapped".into(),
                );
            }
        }
    }

    fn has_checked_enough(&self) -> bool {
        let settings = &self.checker.settings;
        let end = settings
            .launch_count
            .map(|count| count.saturating_add(settings.launch_skip));
        end.is_some_and(|end| self.checker.ledger.borrow().chosen >= end)
    }

    fn note_gap(&mut self, text: String) {
        if self
            .checker
            .ledger
            .borrow_mut()
            .coverage
            .missing
            .insert(text.clone())
        {
            self.notices.tell(text);
        }
    }

    /// Takes in a thread that is about to end the process.
    pub(super) fn on_exit_trap(&mut self, pc: u64) -> Option<Reason> {
        self.count_launches(None, 0);
        (self.checker.settings.leak_check && self.image.checks.last_exit == Some(pc))
            .then(|| Reason::Caught("the process is about to end".into()))
    }

    /// Takes in a wave that has met a breakpoint, which may be the first of its launch.
    pub(super) fn meet_launch(&mut self, id: WaveId, pc: u64) -> Option<()> {
        let gpu = self
            .image
            .gpu
            .as_ref()
            .filter(|_| self.image.sites.has(pc, Owner::Check))?;
        let (wave, checks) = (gpu.wave(id).ok()?, &mut self.image.checks);
        if checks
            .met
            .insert((gpu.ring_of(wave.queue())?, wave.dispatch()?.id))
        {
            checks.held.push_back(id);
        }
        Some(())
    }

    /// Counts the launches that have met no trap: those before `own`, and in each queue those that
    /// the GPU has passed. The last few of these may not have started, and are left for later.
    fn count_launches(&mut self, own: Option<Key>, spared: u64) {
        let Some(gpu) = &self.image.gpu else { return };
        let (checks, mut uncounted) = (&mut self.image.checks, BTreeMap::new());
        for queue in gpu.queue_summaries() {
            let (ring, read) = (queue.entry.ring_base_address, queue.read.unwrap_or(0));
            let start = checks
                .uncounted
                .get(&ring)
                .copied()
                .filter(|it| Some(*it) <= queue.written)
                .unwrap_or(0);
            let mut end = own
                .filter(|it| it.0 == ring)
                .map_or(read, |it| it.1)
                .max(start);
            checks.has_missed |= end - start > queue.packets;
            for (number, entry) in gpu.entries_of(&queue, start..end) {
                let Some((_, trap)) = kernel_at(&self.image.catalog, entry)
                    .filter(|_| !checks.met.contains(&(ring, number)))
                else {
                    continue;
                };
                if number + spared >= read
                    && own.is_none_or(|it| it.0 != ring)
                    && self.image.sites.has(trap, Owner::Check)
                {
                    end = number;
                    break;
                }
                checks.has_missed = true;
                checks.paces.entry(trap).and_modify(|it| it.launches += 1);
                self.checker.ledger.borrow_mut().coverage.launches += 1;
            }
            uncounted.insert(ring, end);
        }
        // A launch that is just behind the count may still have waves to come.
        let is_recent =
            |(ring, number): &Key| uncounted.get(ring).is_some_and(|it| number + 256 >= *it);
        checks.met.retain(is_recent);
        checks.uncounted = uncounted;
    }

    /// Puts back the traps whose pauses are over.
    fn poll_queues(&mut self) {
        let before = self.checker.ledger.borrow().coverage.launches;
        self.count_launches(None, 1);
        let is_busy = self.checker.ledger.borrow().coverage.launches - before > BUSY_LAUNCHES;
        let (is_over, checks) = (self.has_checked_enough(), &mut self.image.checks);
        let mut due = Vec::new();
        for (trap, pace) in checks.paces.iter_mut().filter(|_| !is_over) {
            let has_ended = |pause: &mut Pause| match *pause {
                Pause::Launches(count) => pace.launches >= count,
                Pause::Packet(ring, number) => {
                    checks.uncounted.get(&ring).is_none_or(|it| *it > number)
                }
            };
            if pace.pause.take_if(has_ended).is_some() && self.image.catalog.find(*trap).is_some() {
                pace.is_late = true;
                due.push(*trap);
            }
        }
        let [least, most] = POLL_INTERVALS;
        checks.poll_interval = match is_busy {
            true => least,
            false => (checks.poll_interval * 5 / 4).clamp(least, most),
        };
        checks.next_poll = Some(Instant::now() + checks.poll_interval);
        self.planter().plant_in_gpu(Owner::Check, &due);
    }

    /// Does a slice of the work.
    pub(super) fn tend_checks(&mut self) {
        let checks = &mut self.image.checks;
        let Some(gpu) = self.image.gpu.as_ref().filter(|_| self.options.check) else {
            return checks.reset();
        };
        if let Some(running) = &mut checks.running {
            if let Some(outcome) = running.serve(gpu, &self.image.catalog, &checks.allocations) {
                self.conclude_check(outcome);
            } else if running.has_just_become_long()
                && !self.host.control(|tracee| tracee.job_control)
            {
                let (kernel, [_, chosen]) = (&running.subject.kernel, running.progress());
                self.notices
                    .tell(format!("checking {chosen} workgroups of {kernel}"));
            }
        } else if let Some(id) = checks.held.pop_front() {
            self.start_check(id);
        } else if checks.next_poll.is_some_and(|at| at <= Instant::now()) {
            self.poll_queues();
        }
    }

    /// Whether a launch's waves are all at their start, its first workgroup's among them if need be.
    /// Also gives how many are yet to come.
    fn survey(&self, id: WaveId, dispatch: &Dispatch, is_late: bool) -> Option<(bool, u128)> {
        let first = self.wave(id).ok()?;
        let own = self.waves().filter(|it| {
            it.queue() == first.queue() && it.dispatch().is_some_and(|it| it.id == dispatch.id)
        });
        let (mut is_fresh, mut has_first, mut count) = (true, !is_late, 0);
        for wave in own {
            is_fresh &= [first.pc(), dispatch.entry].contains(&wave.pc());
            has_first |= wave.workgroup() == Some([0; 3]);
            count += 1;
        }
        Some((
            is_fresh && has_first,
            wave_count(dispatch, first.lanes()).saturating_sub(count),
        ))
    }

    fn start_check(&mut self, id: WaveId) -> Option<()> {
        let wave = self.wave(id).ok()?;
        let (ring, dispatch, trap) = (
            self.gpu().ok()?.ring_of(wave.queue())?,
            wave.dispatch()?.clone(),
            wave.pc(),
        );
        self.count_launches(Some((ring, dispatch.id)), 1);
        let (is_fresh, to_come) =
            self.survey(id, &dispatch, self.image.checks.paces.get(&trap)?.is_late)?;
        let (Checker { settings, ledger }, is_over) =
            (self.checker.clone(), self.has_checked_enough());
        let pace = self.image.checks.paces.get_mut(&trap)?;
        pace.launches += 1;
        let mut ledger = ledger.borrow_mut();
        (ledger.coverage.launches, ledger.chosen) =
            (ledger.coverage.launches + 1, ledger.chosen + 1);
        let is_wanted = is_fresh && !is_over && ledger.chosen > settings.launch_skip;
        drop(ledger);
        let seed = pace.launches;
        let (budget, pause) = (settings.budget.filter(|_| is_wanted))
            .map(|it| pace.spend(it, ring, &dispatch, to_come))
            .unzip();
        let pause =
            pause.flatten().or((!is_fresh && settings.budget.is_some())
                .then_some(Pause::Packet(ring, dispatch.id)));
        // Launches that are asked for by their numbers must all be met.
        pace.pause = pause.filter(|_| settings.launch_count.is_none());
        let pause = pace.pause;
        let lifted = match pause {
            _ if self.has_checked_enough() => self.image.sites.of(Owner::Check).collect(),
            pause => Vec::from_iter(pause.map(|_| trap)),
        };
        if !lifted.is_empty() {
            self.image.checks.next_poll = Some(Instant::now());
            self.planter().unplant(Owner::Check, lifted);
        }
        self.image.checks.has_missed |= !is_wanted;
        is_wanted.then_some(())?;
        if let Err(gap) = self
            .image
            .checks
            .allocations
            .update(self.host.state(), ring, dispatch.id)
        {
            self.note_gap(gap);
        }
        let (gpu, checks) = (self.image.gpu.as_ref()?, &mut self.image.checks);
        if std::mem::take(&mut checks.has_missed) {
            checks.allocations.note_unseen_launch();
        }
        match Running::start(
            gpu,
            &self.image.catalog,
            gpu.wave(id).ok()?,
            &settings,
            budget,
            seed,
        ) {
            Ok(running) => checks.running = Some(running),
            Err(reason) => self.give_up_check(&self.catalog().function_name(trap)?, reason),
        }
        Some(())
    }

    fn give_up_check(&mut self, kernel: &str, reason: String) {
        self.image.checks.allocations.note_unseen_launch();
        self.checker
            .ledger
            .borrow_mut()
            .note_unchecked(kernel, reason);
    }

    fn conclude_check(&mut self, outcome: Result<wavestub_check::Outcome, String>) {
        let checks = &mut self.image.checks;
        let Some(mut running) = checks.running.take() else {
            return;
        };
        let (unread, subject) = (running.unread.take(), &running.subject);
        let mut outcome = match outcome {
            Ok(outcome) => outcome,
            Err(reason) => return self.give_up_check(&subject.kernel, reason),
        };
        log::debug!(
            "checked {} in {:?}: {} instructions",
            subject.kernel,
            running.started.elapsed(),
            outcome.instructions
        );
        checks.allocations.note_launch(subject, &mut outcome);
        let (Checker { settings, ledger }, sides) = (&self.checker, subject.dispatch.workgroups());
        let (mut ledger, workgroups) = (
            ledger.borrow_mut(),
            sides
                .into_iter()
                .fold(1, |all: u64, side| all.saturating_mul(side.into())),
        );
        ledger.note_outcome(&subject.kernel, workgroups, &outcome, unread);
        for finding in outcome.findings {
            let number = ledger.note(settings, &self.image.catalog, &subject.kernel, &finding);
            checks.news.extend(number.map(|number| Found {
                wave: subject.wave,
                number,
                finding,
            }));
        }
    }

    /// The kernel of a check that is taking long, and how many of how many workgroups have been run.
    pub fn check_progress(&self) -> Option<(&str, [u64; 2])> {
        let running = self
            .image
            .checks
            .running
            .as_ref()
            .filter(|it| it.is_long())?;
        Some((&running.subject.kernel, running.progress()))
    }
}
