//! The check of one launch. It has threads of its own, which ask the tracer for the job's memory,
//! so that the tracer goes on serving the job, its client and its signals.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, LazyLock};
use std::thread::{JoinHandle, available_parallelism};
use std::time::{Duration, Instant};

use wavestub_check::{Budget, Contents, Outcome, Progress, Purpose, Region, Source, Task};

use super::{Allocations, Settings};
use crate::gpu::{self, Dispatch, GpuState, Mappings, POISON, Wave, WaveId};
use crate::linux::PAGE_BYTES;
use crate::symbols::{Catalog, lds};

/// How long the tracer serves a check before it looks at other things.
const SLICE: Duration = Duration::from_millis(10);

/// The user hears of a check that has taken so long.
const LONG: Duration = Duration::from_secs(1);

/// Counting them reads several files.
static CORES: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, usize::from));

/// A launch whose waves are held at their first instruction.
pub struct Subject {
    /// One of those waves.
    pub wave: WaveId,
    pub kernel: String,
    pub dispatch: Dispatch,
    /// The words of its arguments, any of which may be a pointer.
    pub pointers: Vec<u64>,
    /// Its packet, its queue and its arguments.
    pub(super) structures: [Range<u64>; 3],
    pub(super) mappings: Mappings,
}

enum Question {
    Region(u64, SyncSender<Region>),
    Read(u64, usize, SyncSender<Contents>),
}

/// With no answer the check has been dropped, and any will do that ends it.
struct Asker(Sender<Question>);

impl Asker {
    fn ask<T>(&self, question: impl FnOnce(SyncSender<T>) -> Question) -> Option<T> {
        let (answer, reply) = mpsc::sync_channel(1);
        self.0.send(question(answer)).ok()?;
        reply.recv().ok()
    }
}

impl Source for Asker {
    fn region(&self, address: u64) -> Region {
        self.ask(|answer| Question::Region(address, answer))
            .unwrap_or(Region {
                range: 0..u64::MAX,
                purpose: Purpose::Runtime,
            })
    }

    fn read(&self, page: u64, most: usize) -> Contents {
        self.ask(|answer| Question::Read(page, most, answer))
            .unwrap_or_default()
    }
}

pub struct Running {
    pub subject: Subject,
    pub started: Instant,
    /// Why some memory that the GPU can read could not be.
    pub unread: Option<String>,
    was_long: bool,
    questions: Receiver<Question>,
    progress: Arc<Progress>,
    thread: Option<JoinHandle<Outcome>>,
}

impl Running {
    /// Fails with the reason why the launch cannot be checked.
    pub fn start(
        gpu: &GpuState,
        catalog: &Catalog,
        wave: &Wave,
        settings: &Settings,
        budget: Option<Budget>,
        seed: u64,
    ) -> Result<Self, String> {
        let prepared = || -> gpu::Result<_> { Ok((gpu.launch_of(wave)?, gpu.setting_of(wave)?)) };
        let ((launch, seat), setting) = prepared().map_err(|error| error.to_string())?;
        let dispatch = wave.dispatch().expect("it has a launch").clone();
        let loaded = catalog.find(dispatch.entry);
        let kernel = loaded.and_then(|it| Some((&*it.object, it.function_at(dispatch.entry)?)));
        let variables = kernel
            .filter(|_| dispatch.lds_size > 0)
            .map(|(object, kernel)| lds::variables(object, kernel));
        let subject = Subject {
            wave: wave.id(),
            kernel: kernel.map_or("??".into(), |(_, it)| it.display_name()),
            pointers: catalog.argument_words(gpu, &dispatch).unwrap_or_default(),
            structures: launch.structures(),
            mappings: Mappings::default(),
            dispatch: dispatch.clone(),
        };
        let task = Task {
            launch,
            apertures: setting.apertures,
            generation: setting.target.family.generation(),
            has_split_barriers: wave.family().has_split_barriers(),
            entry: dispatch.entry,
            grid: dispatch.grid,
            workgroup_size: dispatch.workgroup_size,
            lds_bytes: dispatch.lds_size,
            private_bytes: dispatch.private_size,
            lds_variables: variables
                .into_iter()
                .flatten()
                .map(|(range, _)| range)
                .collect(),
            scratch: seat.scratch,
            poison: POISON,
            tools: settings.tools,
            budget,
            seed,
            threads: settings.threads.unwrap_or_else(|| *CORES),
        };
        let ((asker, questions), progress) = (mpsc::channel(), Arc::<Progress>::default());
        let shared = Arc::clone(&progress);
        let work = move || wavestub_check::check(&task, &Asker(asker), &shared);
        let thread = std::thread::Builder::new().name("check".into()).spawn(work);
        Ok(Self {
            subject,
            started: Instant::now(),
            unread: None,
            was_long: false,
            questions,
            progress,
            thread: Some(thread.map_err(|error| format!("no thread can be started: {error}"))?),
        })
    }

    /// How many workgroups have been run, and how many are to be.
    pub fn progress(&self) -> [u64; 2] {
        [&self.progress.done, &self.progress.chosen].map(|it| it.load(Relaxed))
    }

    pub fn is_long(&self) -> bool {
        self.started.elapsed() >= LONG
    }

    /// True at most once.
    pub fn has_just_become_long(&mut self) -> bool {
        self.is_long() && !std::mem::replace(&mut self.was_long, true)
    }

    /// Answers questions for a short while, and gives the outcome once there is one.
    pub fn serve(
        &mut self,
        gpu: &GpuState,
        catalog: &Catalog,
        allocations: &Allocations,
    ) -> Option<Result<Outcome, String>> {
        let deadline = Instant::now() + SLICE;
        loop {
            let region = |address| allocations.region(gpu, catalog, &self.subject, address);
            // An answer is lost only if the checker has panicked, which the join tells.
            match self
                .questions
                .recv_timeout(deadline.checked_duration_since(Instant::now())?)
            {
                Ok(Question::Region(address, answer)) => drop(answer.send(region(address))),
                Ok(Question::Read(page, most, answer)) => {
                    let last = page.saturating_add(PAGE_BYTES - 1);
                    let own = allocations.around(last).filter(|it| it.contains(&last));
                    let end = own.map_or(last, |it| {
                        it.end.min(page.saturating_add(most as u64 * PAGE_BYTES))
                    });
                    let is_allocated = allocations.around(page).is_some();
                    let mut bytes = vec![0; (end - page).next_multiple_of(PAGE_BYTES) as usize];
                    if let Err(error) = gpu.read_global(page, &mut bytes) {
                        self.unread = self
                            .unread
                            .take()
                            .or(is_allocated.then(|| format!("the daemon {error}")));
                        bytes.clear();
                    }
                    let unwritten = allocations
                        .unwritten
                        .within(page..page.saturating_add(bytes.len() as u64));
                    drop(answer.send(Contents { bytes, unwritten }));
                }
                Err(RecvTimeoutError::Timeout) => return None,
                Err(RecvTimeoutError::Disconnected) => {
                    return Some(
                        self.thread
                            .take()?
                            .join()
                            .map_err(|_| "the checker has a fault".into()),
                    );
                }
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.progress.is_cancelled.store(true, Relaxed);
    }
}

impl Allocations {
    /// Takes in what a launch is going to write. What its check has not run may write to any
    /// allocation that its arguments point into, and to any at all if it follows other pointers.
    pub fn note_launch(&mut self, subject: &Subject, outcome: &mut Outcome) {
        std::mem::take(&mut outcome.written)
            .into_iter()
            .for_each(|it| self.unwritten.forget(it));
        if outcome.is_exact {
            return;
        }
        let passed = Vec::from_iter(subject.pointers.iter().filter_map(|it| self.around(*it)));
        let mut touched = outcome
            .touched
            .iter()
            .filter_map(|it| self.around(it.start));
        if outcome.hindrance.is_some() || touched.any(|it| !passed.contains(&it)) {
            self.unwritten.forget_all();
        }
        passed.into_iter().for_each(|it| self.unwritten.forget(it));
    }

    /// A launch has run of which nothing is known.
    pub fn note_unseen_launch(&mut self) {
        self.unwritten.forget_all();
    }
}
