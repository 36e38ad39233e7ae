//! Notices a GPU that has work and completes none, from its queues' indices, with nothing stopped.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use wavestub_kfd::{GpuId, QueueId};

use crate::debuggee::{Process, Tree};
use crate::host::Pid;
use crate::report::{Family, Hang, Rendered, Report};

/// How many looks are taken within the limit, and the longest time between two.
const LOOKS: u32 = 8;
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

/// One process's use of one GPU.
struct Progress {
    /// How many packets each queue has passed, and whether any has more.
    marks: (Vec<(QueueId, Option<u64>)>, bool),
    since: Instant,
    /// Whether this standstill has been looked into.
    is_settled: bool,
}

pub struct Watchdog {
    limit: Duration,
    pub next_look: Instant,
    gpus: BTreeMap<(Pid, GpuId), Progress>,
}

impl Watchdog {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            next_look: Instant::now(),
            gpus: BTreeMap::new(),
        }
    }

    /// Takes a look if one is due. On a hang, gives the process and the reports of all that use GPUs.
    pub fn look(&mut self, tree: &mut Tree, verbose: bool) -> Option<(Pid, Family)> {
        let now = Instant::now();
        (now >= self.next_look).then_some(())?;
        self.next_look = now + (self.limit / LOOKS).min(LONGEST_INTERVAL);
        self.note_progress(tree, now);
        let is_due = |it: &Progress| !it.is_settled && now - it.since >= self.limit;
        let (&(pid, gpu), progress) = self.gpus.iter_mut().find(|(_, it)| is_due(it))?;
        progress.is_settled = true;
        // A GPU may pass a packet before its waves end, and only a stop shows those.
        has_work(tree.stop(pid).ok()?, gpu, progress).then_some(())?;
        let mut others = Vec::from_iter(
            self.gpus
                .keys()
                .map(|(pid, _)| *pid)
                .filter(|it| *it != pid),
        );
        others.dedup();
        let mut report = |pid| {
            self.report(tree, pid, now)
                .map(|it| Rendered::of(&it, verbose))
        };
        let (first, others) = (
            report(pid)?,
            others.into_iter().filter_map(report).collect(),
        );
        Some((
            pid,
            Family {
                first,
                others,
                missing: Vec::new(),
            },
        ))
    }

    fn note_progress(&mut self, tree: &Tree, now: Instant) {
        let mut all: BTreeMap<_, (Vec<_>, bool)> = BTreeMap::new();
        for process in tree.debugged() {
            for queue in process
                .gpu()
                .into_iter()
                .flat_map(|gpu| gpu.queue_summaries())
            {
                let (passed, has_more) =
                    all.entry((process.pid(), queue.entry.gpu_id)).or_default();
                passed.push((queue.entry.queue_id, queue.read));
                *has_more |= queue.read < queue.written;
            }
        }
        let mut earlier = std::mem::take(&mut self.gpus);
        for (key, marks) in all {
            let same = earlier.remove(&key).filter(|it| it.marks == marks);
            self.gpus.insert(
                key,
                same.unwrap_or(Progress {
                    marks,
                    since: now,
                    is_settled: false,
                }),
            );
        }
    }

    /// Ranks that wait for each other come to rest at about the same time, and share one report.
    fn report(&mut self, tree: &mut Tree, pid: Pid, now: Instant) -> Option<Report> {
        let process = tree.stop(pid).ok()?;
        let (mut gpus, mut least) = (Vec::new(), Duration::MAX);
        for agent in process.gpu().ok()?.agents() {
            let progress = self.gpus.get_mut(&(pid, agent.id));
            if let Some(progress) = progress
                .filter(|it| now - it.since >= self.limit / 2 && has_work(process, agent.id, it))
            {
                progress.is_settled = true;
                gpus.push(agent.index);
                least = least.min(now - progress.since);
            }
        }
        let mut report = Report::of(process, None);
        let seconds = (least.as_secs_f64() * 10.0).floor() / 10.0;
        report.hang = (!gpus.is_empty()).then_some(Hang { gpus, seconds });
        Some(report)
    }
}

fn has_work(stopped: &Process, gpu: GpuId, progress: &Progress) -> bool {
    progress.marks.1 || stopped.waves().any(|wave| wave.agent() == gpu)
}
