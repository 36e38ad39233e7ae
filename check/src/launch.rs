//! Runs a launch's workgroups, on as many threads as it may.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::finding::Findings;
use crate::memory::{Cache, Global};
use crate::polls::Flag;
use crate::races::{MOST_WAVES, Manner, Releases};
use crate::workgroup::{Pause, Worker, Workgroup};
use crate::{Hindrance, Kind, Outcome, PAGE_BYTES, Progress, Source, Task, Touch, sample};

/// The most instructions of one workgroup, and the most workgroups, whatever the budget.
const MOST_INSTRUCTIONS: u64 = 1 << 28;
const MOST_WORKGROUPS: u64 = 1 << 24;
/// The most workgroups that may wait for others at one time.
const MOST_WAITING: usize = 4096;
/// What a page's copy and shadow cost, and the start of a wave, in instructions.
const PAGE_COST: u64 = 400;
const START_COST: u64 = 20;
/// Another thread is worth starting for so many instructions.
const THREAD_COST: u64 = 20_000;
/// Neighbouring workgroups share pages, so a thread takes up to so many in a row.
const MOST_IN_A_ROW: u64 = 64;
/// How many racing workgroups are run a second time, in search of polls.
const MOST_RETRIED: usize = 8;

/// One run of some workgroups, on one copy of memory.
pub struct Pass<'a> {
    pub task: &'a Task,
    pub progress: &'a Progress,
    pub global: Global<'a>,
    pub releases: Releases,
    /// The plain accesses that are known to be of flags, and so count as atomic.
    pub polls: HashSet<Flag>,
    /// Whether a workgroup's last wave goes first.
    pub is_reversed: bool,
    pub most_instructions: u64,
    /// The number in the grid of each workgroup that is run, unless all are.
    chosen: Option<Vec<u64>>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    waiting: VecDeque<Workgroup>,
    ended: u64,
    hindrance: Option<Hindrance>,
    /// Whether there is no point in starting more workgroups.
    is_hopeless: bool,
}

/// Checks a launch.
pub fn check(task: &Task, source: &dyn Source, progress: &Progress) -> Outcome {
    let pass = |polls| Pass::new(task, source, progress, polls);
    let (outcome, mut polls) = pass(HashSet::default()).run();
    let races = || outcome.findings.iter().filter(|it| it.kind == Kind::Race);
    // A load in LDS, or one between fences, does not show whether it is atomic. One that waits for
    // a flag gives itself away by spinning, but only if its wave comes before the flag's writer.
    let mut retried = Vec::from_iter(races().map(|it| it.place.workgroup));
    retried.dedup();
    for workgroup in retried.into_iter().take(MOST_RETRIED) {
        let mut reversed = pass(HashSet::default());
        let [width, height, _] = reversed.grid().map(u64::from);
        let [x, y, z] = workgroup.map(u64::from);
        (reversed.is_reversed, reversed.chosen) = (true, Some(vec![x + width * (y + height * z)]));
        let mut worker = Worker::default();
        reversed.advance(Workgroup::new(&reversed, 0), &mut worker);
        polls.extend(worker.notes.polls);
    }
    match races().next().is_some() && !polls.is_empty() {
        true => pass(polls).run().0,
        false => outcome,
    }
}

impl<'a> Pass<'a> {
    fn new(
        task: &'a Task,
        source: &'a dyn Source,
        progress: &'a Progress,
        polls: HashSet<Flag>,
    ) -> Self {
        let waves = task.launch.waves_in(task.workgroup_size) as usize;
        let mut releases = Releases::new(waves.min(MOST_WAVES));
        releases.make_room(1);
        Self {
            task,
            progress,
            global: Global::new(source),
            releases,
            polls,
            is_reversed: false,
            most_instructions: task
                .budget
                .map_or(u64::MAX, |it| it.workgroup)
                .min(MOST_INSTRUCTIONS),
            chosen: None,
            tally: Mutex::default(),
        }
    }

    /// The grid, in workgroups.
    fn grid(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.task.grid[axis].div_ceil(self.task.workgroup_size[axis]))
    }

    /// The place in the grid of the workgroup with this number among those that are run.
    pub fn workgroup(&self, number: u32) -> [u32; 3] {
        let number = self
            .chosen
            .as_ref()
            .map_or(number.into(), |it| it[number as usize]);
        let [width, height, _] = self.grid().map(u64::from);
        [
            number % width,
            number / width % height,
            number / width / height,
        ]
        .map(|it| it as u32)
    }

    /// Also gives the polls that it has seen.
    fn run(mut self) -> (Outcome, HashSet<Flag>) {
        let (task, mut first) = (self.task, Worker::default());
        let total = self
            .grid()
            .into_iter()
            .map(u64::from)
            .fold(1, u64::saturating_mul);
        self.progress.done.store(0, Relaxed);
        self.progress.chosen.store(total, Relaxed);
        // The first workgroup shows what one costs.
        self.advance(Workgroup::new(&self, 0), &mut first);
        let mut cost =
            first.instructions + START_COST * u64::from(task.launch.waves_in(task.workgroup_size));
        // Workgroups share pages, unless they are few and far apart in large buffers.
        let sizes = self
            .global
            .touched()
            .into_iter()
            .map(|it| it.end - it.start);
        let pages = sizes.fold(0, u64::saturating_add) / PAGE_BYTES;
        if task.budget.is_some_and(|it| pages > it.launch / PAGE_COST) {
            cost += PAGE_COST * self.global.shadowed_pages();
        }
        if task.budget.is_none() && total > MOST_WORKGROUPS {
            self.tally
                .get_mut()
                .hindrance
                .get_or_insert(Hindrance::TooMany(MOST_WORKGROUPS));
        }
        let mut count = task
            .budget
            .map_or(total, |it| it.launch / cost)
            .min(total)
            .min(MOST_WORKGROUPS);
        if count < total {
            let chosen = self
                .chosen
                .insert(sample::choose(self.grid(), count, task.seed));
            // The last comes second, in case the budget runs out.
            chosen[1..].rotate_right(1);
            count = chosen.len() as u64;
        }
        self.progress.chosen.store(count, Relaxed);
        self.releases.make_room(count as usize);
        let threads = (count.saturating_mul(cost) / THREAD_COST)
            .min(count - 1)
            .min(task.threads as u64);
        // Later workgroups can cost far more than the first.
        let allowance = task.budget.map_or(u64::MAX, |it| {
            it.launch.saturating_mul(4).max(2 * it.workgroup)
        });
        let (next, spent) = (AtomicU64::new(1), AtomicU64::new(0));
        // Each thread gets several rows, and all of those may wait for the first.
        let row =
            ((count / 8).min(MOST_WAITING as u64 / 4) / threads.max(1)).clamp(1, MOST_IN_A_ROW);
        let work = |mut worker: Worker| {
            let mut is_open = true;
            let starts = std::iter::repeat_with(|| next.fetch_add(row, Relaxed));
            let mut numbers = starts.flat_map(|start| start..start + row);
            while is_open && !self.progress.is_cancelled.load(Relaxed) {
                let (before, oldest) = (worker.instructions, self.tally.lock().waiting.pop_front());
                oldest.map(|group| self.advance(group, &mut worker));
                let tally = self.tally.lock();
                is_open = !tally.is_hopeless && tally.waiting.len() < MOST_WAITING;
                drop(tally);
                let number = numbers.next().unwrap_or(count);
                is_open &= number < count;
                if is_open {
                    self.advance(Workgroup::new(&self, number as u32), &mut worker);
                }
                is_open &= spent.fetch_add(worker.instructions - before, Relaxed) < allowance;
            }
            worker
        };
        let mut workers = std::thread::scope(|scope| {
            // With fewer threads than were wished for, the work only takes longer.
            let start = |_| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, || work(Worker::default()))
                    .ok()
            };
            let others = Vec::from_iter((1..threads).filter_map(start));
            let own = work(first);
            let others = others.into_iter().map(|it| {
                it.join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            Vec::from_iter([own].into_iter().chain(others))
        });
        self.finish_waiting(&mut workers[0], total);
        self.conclude(workers, total)
    }

    /// Runs a workgroup as far as it can go, and returns whether it has got any further.
    fn advance(&self, mut group: Workgroup, worker: &mut Worker) -> bool {
        let pause = group.run(self, worker);
        let mut tally = self.tally.lock();
        match pause {
            Pause::Waits(has_moved) => {
                tally.waiting.push_back(group);
                return has_moved;
            }
            Pause::Ended => tally.ended += 1,
            Pause::Hindered(hindrance) => {
                tally.is_hopeless |= match hindrance {
                    Hindrance::TooLong(_) => self.task.budget.is_none(),
                    Hindrance::TooLarge(_) => true,
                    _ => false,
                };
                tally.hindrance.get_or_insert(hindrance);
            }
        }
        self.progress.done.fetch_add(1, Relaxed);
        true
    }

    /// Lets the workgroups that wait take turns until none can go on. The launch has `total`.
    fn finish_waiting(&self, worker: &mut Worker, total: u64) {
        let mut has_moved = true;
        while has_moved && !self.progress.is_cancelled.load(Relaxed) {
            let waiting = std::mem::take(&mut self.tally.lock().waiting);
            has_moved = waiting
                .into_iter()
                .filter_map(|it| self.advance(it, worker).then_some(()))
                .count()
                > 0;
        }
        let mut tally = self.tally.lock();
        let is_whole = tally.ended + tally.waiting.len() as u64 == total;
        let is_held = |touch: &Touch, actor: u32| {
            let mut cache = Cache::default();
            let page = cache.page(&self.global, touch.address / PAGE_BYTES * PAGE_BYTES);
            let index = (touch.address % PAGE_BYTES / 4) as usize;
            let holder = page.and_then(|it| it.lock().shadow.writes.get(index));
            holder.is_some_and(|it| {
                it.stamp != 0 && it.manner == Manner::Swap && (is_whole || it.actor == actor)
            })
        };
        let deadlocks = Vec::from_iter(tally.waiting.iter().map(|it| it.deadlock(is_held)));
        // One that waits for the host may yet free a lock.
        let is_open = deadlocks.iter().any(Option::is_none);
        if !deadlocks.is_empty() {
            tally.hindrance.get_or_insert(if is_open {
                Hindrance::Waits
            } else {
                Hindrance::Fails
            });
        }
        let sure = deadlocks.into_iter().flatten().filter(|_| !is_open);
        sure.for_each(|finding| worker.notes.found.add(finding));
    }

    fn conclude(self, workers: Vec<Worker>, total: u64) -> (Outcome, HashSet<Flag>) {
        let (tally, mut found, mut polls) = (
            self.tally.into_inner(),
            Findings::default(),
            HashSet::default(),
        );
        let mut outcome = Outcome {
            workgroups: tally.ended,
            hindrance: tally.hindrance,
            is_exact: tally.ended == total,
            written: self.global.written(),
            touched: self.global.touched(),
            ..Outcome::default()
        };
        for worker in workers {
            outcome.instructions += worker.instructions;
            outcome.is_exact &= !worker.took_liberties;
            polls.extend(worker.notes.polls);
            found.absorb(worker.notes.found);
        }
        outcome.findings = found.finish(self.task.tools);
        (outcome, polls)
    }
}
