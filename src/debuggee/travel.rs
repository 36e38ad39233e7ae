//! Going back in a wave's history, and forward again to the present. Nothing really runs meanwhile.

use std::time::{Duration, Instant};

use super::sites::Owner;
use super::variable_watches::Vigil;
use super::{Action, Error, Plan, Process, Reason, Stop, Thread};
use crate::gpu::{Gpu, GpuState, Lane, Past, PastWave, WaveId};
use crate::host::Signal;
use crate::replay::{self, Arrival, Direction, Goal, History, Quest, Rebuild, Search, Stride};

/// How long work goes on between two looks at the client, and between two notes on its progress.
const SLICE: Duration = Duration::from_millis(20);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// What is shown of a stopped process, where that is not its present.
#[derive(Default)]
pub(super) struct Travel {
    /// Waves that have faulted, as they were just before. For them, that is the end of history.
    pub faults: Vec<PastWave>,
    pub history: Option<History>,
    /// The wave that has moved last.
    wave: Option<WaveId>,
    journey: Option<Journey>,
}

struct Journey {
    quest: Quest,
    stage: Option<Stage>,
    vigils: Vec<Vigil>,
    next_note: Instant,
}

enum Stage {
    Rebuilding(Box<Rebuild>),
    Searching(Box<Search>),
}

/// What a slice of a journey has come to.
pub(super) enum Progress {
    Working,
    Stopped(Stop),
    /// The real waves are to take over.
    Present,
}

impl Process {
    /// Whether a moment before the end of a history is shown.
    pub fn is_in_past(&self) -> bool {
        self.travel
            .history
            .as_ref()
            .is_some_and(|it| !it.is_at_end())
    }

    /// Shows the process as it really is, and forgets its history.
    pub(super) fn leave_past(&mut self) {
        self.image.unverified = None;
        let Travel {
            faults, history, ..
        } = std::mem::take(&mut self.travel);
        if !faults.is_empty() || history.is_some() {
            self.show_moment();
        }
    }

    /// Shows the moment that a history is at, for one of its waves.
    pub(super) fn enter_history(&mut self, history: History, wave: WaveId) {
        (self.travel.history, self.travel.wave) = (Some(history), Some(wave));
        self.show_moment();
    }

    /// Does something that needs the process as it really is, and then shows what was shown.
    pub(super) fn in_present<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> T {
        let travel = std::mem::take(&mut self.travel);
        self.show_moment();
        let result = act(self);
        self.travel = travel;
        self.show_moment();
        result
    }

    /// Call this before a client's write to a wave or to memory.
    pub fn prepare_write(&mut self) -> Result<(), Error> {
        if self.is_in_past() {
            return Err(Error::InThePast);
        }
        if !self.is_dumped() {
            self.leave_past();
        }
        Ok(())
    }

    pub(super) fn show_moment(&mut self) {
        self.epoch += 1;
        let Travel {
            faults, history, ..
        } = &self.travel;
        let history = history.as_ref().filter(|it| !it.is_at_end());
        let mut past = history.map_or_else(Past::default, History::past);
        past.waves.extend(
            faults
                .iter()
                .filter(|it| history.is_none_or(|history| !history.has(it.id)))
                .cloned(),
        );
        self.with_gpu(|gpu| gpu.show(Some(past)));
    }

    /// Lends the history, with the present shown as it needs.
    pub(super) fn with_history<T>(
        &mut self,
        act: impl FnOnce(&mut History, &GpuState) -> Result<T, replay::Error>,
    ) -> Result<T, Error> {
        let gpu: &mut Gpu = self.image.gpu.as_mut().ok_or(Error::NoGpu)?;
        gpu.show(None)?;
        let outcome = self
            .travel
            .history
            .as_mut()
            .map(|history| act(history, gpu));
        self.show_moment();
        Ok(outcome.ok_or(Error::NoGpu)??)
    }

    /// Starts to take a thread back, by one step or as far as nothing stops it.
    pub(super) fn set_out_backward(&mut self, thread: Thread, steps: bool) -> Result<(), Error> {
        let wave = thread.wave().ok_or(Error::HostHistory)?;
        if self.settings.non_stop {
            return Err(Error::NonStopHistory);
        }
        let stride = match (steps, self.options.follow_lane) {
            (false, _) => Stride::Far,
            (true, true) => Stride::LaneOutside(0..0),
            (true, false) => Stride::Instruction,
        };
        self.set_out(Direction::Backward, wave, stride)
    }

    /// If the process is in the past, starts to take it forward by a plan, and returns true.
    pub(super) fn set_out_forward(&mut self, plan: &Plan) -> bool {
        let Some(history) = self.travel.history.as_ref().filter(|it| !it.is_at_end()) else {
            return false;
        };
        let mut named = plan.named(self.pid());
        let (thread, action) = match (
            named.find(|(_, order)| order.action != Action::Continue),
            self.travel.wave,
        ) {
            (Some((thread, order)), _) => (thread, &order.action),
            (None, Some(wave)) if plan.order(self.id(Thread::Wave(wave))).is_some() => {
                (Thread::Wave(wave), &Action::Continue)
            }
            (None, _) => (self.main_thread(), &Action::Continue),
        };
        let Some(wave) = thread.wave().filter(|wave| history.has(*wave)) else {
            self.notices.tell(
                "another thread moves, so the waves that were in the past are back in the present"
                    .into(),
            );
            return false;
        };
        let stride = match action {
            Action::Continue => Stride::Far,
            Action::Step => Stride::Instruction,
            Action::StepOutOf(range) if self.options.follow_lane => {
                Stride::LaneOutside(range.clone())
            }
            Action::StepOutOf(_) => Stride::Instruction,
        };
        self.set_out(Direction::Forward, wave, stride).is_ok()
    }

    fn set_out(&mut self, direction: Direction, wave: WaveId, stride: Stride) -> Result<(), Error> {
        let lane = self.focus(self.wave(wave)?);
        let sources = self
            .source_breakpoints()
            .flat_map(|(number, ..)| self.image.sites.of(Owner::Source(number)));
        let time = self
            .travel
            .history
            .as_ref()
            .filter(|it| it.has(wave))
            .map(History::time);
        let vigils = self.start_vigils(wave, time);
        let watched = vigils
            .iter()
            .flat_map(|it| it.addresses.iter().copied().chain(it.start(self)));
        let quest = Quest {
            direction,
            wave,
            lane,
            stride,
            breakpoints: self
                .image
                .conditions
                .keys()
                .copied()
                .chain(sources)
                .chain(watched)
                .collect(),
            watches: self.image.watches.values().copied().collect(),
        };
        self.set_focus(wave, lane);
        self.travel.history.take_if(|it| !it.has(wave));
        self.travel.wave = Some(wave);
        self.travel.journey = Some(Journey {
            quest,
            stage: None,
            vigils,
            next_note: Instant::now() + PROGRESS_INTERVAL,
        });
        Ok(())
    }

    /// The wave that has moved last in its history, or else one that still exists.
    pub(super) fn traveller(&self) -> Thread {
        let own = self.travel.history.as_ref().map(History::own_wave);
        let wave = self.travel.wave.filter(|it| self.wave(*it).is_ok()).or(own);
        wave.map_or_else(|| self.main_thread(), Thread::Wave)
    }

    /// Gives up a journey. What is shown stays as far as that has come.
    pub(super) fn end_journey(&mut self) -> Option<Stop> {
        let wave = self.travel.journey.take()?.quest.wave;
        self.show_moment();
        Some(Stop {
            id: self.id(Thread::Wave(wave)),
            reason: Reason::Interrupted,
        })
    }

    pub(super) fn travel_on(&mut self) -> Progress {
        let Some(mut journey) = self.travel.journey.take() else {
            return Progress::Present;
        };
        let start = Instant::now();
        while start.elapsed() < SLICE {
            let (wave, reason) = match self.advance_journey(&mut journey) {
                Ok(None) => continue,
                Ok(Some(_))
                    if let Some(watch) = self.keep_vigils(&journey.quest, &mut journey.vigils) =>
                {
                    (journey.quest.wave, Reason::Watch(watch))
                }
                Ok(Some(Arrival::Present)) => match self.fault_ahead(journey.quest.wave) {
                    Some(reason) => (journey.quest.wave, reason),
                    None => return Progress::Present,
                },
                Ok(Some(arrival)) => match self.judge_arrival(&journey.quest, arrival) {
                    Some(stop) => stop,
                    None => continue,
                },
                Err(error) => {
                    self.show_moment();
                    (
                        journey.quest.wave,
                        Reason::Caught(format!(
                            "wave {} has no history: {error}",
                            journey.quest.wave
                        )),
                    )
                }
            };
            self.travel.wave = Some(wave);
            let thread = self.traveller();
            self.attend(thread);
            return Progress::Stopped(Stop {
                id: self.id(thread),
                reason,
            });
        }
        if Instant::now() >= journey.next_note {
            journey.next_note = Instant::now() + PROGRESS_INTERVAL;
            let (verb, count) = match (&journey.stage, &self.travel.history) {
                (Some(Stage::Rebuilding(rebuild)), _) => ("replayed", rebuild.effort),
                (Some(Stage::Searching(search)), Some(history)) => {
                    ("searched", search.distance(history))
                }
                _ => ("searched", 0),
            };
            self.notices.tell(format!(
                "{} million instructions {verb} so far; Ctrl-C stops this",
                count / 1_000_000
            ));
        }
        self.travel.journey = Some(journey);
        Progress::Working
    }

    fn advance_journey(&mut self, journey: &mut Journey) -> Result<Option<Arrival>, Error> {
        match (&mut journey.stage, &mut self.travel.history) {
            (None, Some(history)) => {
                journey.stage = Some(Stage::Searching(
                    history.search(journey.quest.clone()).into(),
                ))
            }
            (None, None) => {
                journey.stage = Some(Stage::Rebuilding(
                    self.start_rebuild(journey.quest.wave)?.into(),
                ))
            }
            (Some(Stage::Rebuilding(rebuild)), _) => {
                if self.rebuild(rebuild)? {
                    journey.stage = None;
                }
            }
            (Some(Stage::Searching(search)), _) => {
                let arrival = self.with_history(|history, gpu| history.pursue(gpu, search))?;
                return Ok(arrival.inspect(|_| journey.stage = None));
            }
        }
        Ok(None)
    }

    fn start_rebuild(&mut self, wave: WaveId) -> Result<Rebuild, Error> {
        self.gpu_mut()?.0.show(None)?;
        let wave = self.wave(wave)?;
        Ok(Rebuild::new(
            wave,
            Goal::History,
            self.image.recordings.of(wave),
        ))
    }

    /// Does a slice of the work, and returns whether there is a history now.
    fn rebuild(&mut self, rebuild: &mut Rebuild) -> Result<bool, Error> {
        let gpu = self.gpu()?;
        let Some(rebuilt) = rebuild.work(gpu) else {
            return Ok(false);
        };
        let history = History::new(gpu, rebuilt?)?;
        if history.is_approximate {
            self.notices.tell("the kernel uses functions such as exp or 1/x, so floats of its past may differ from the GPU's in their last bits".into());
        }
        if history.is_partial {
            self.notices.tell(
                "the workgroup's other waves could not be replayed, so they stay in the present"
                    .into(),
            );
        }
        self.travel.history = Some(history);
        Ok(true)
    }

    /// A fault that history ends at is met again.
    fn fault_ahead(&self, wave: WaveId) -> Option<Reason> {
        let stop = self
            .wave(wave)
            .ok()?
            .stop()
            .filter(|stop| stop.is_fatal())?;
        Some(Reason::GpuException(
            Signal(stop.signal() as i32),
            stop.to_string(),
        ))
    }

    /// The stop for an arrival, unless the journey goes on.
    fn judge_arrival(&mut self, quest: &Quest, arrival: Arrival) -> Option<(WaveId, Reason)> {
        let reason = match arrival {
            Arrival::Stepped => Reason::Stepped,
            Arrival::Edge | Arrival::Present => Reason::EdgeOfHistory(quest.direction),
            Arrival::Breakpoint(lane_is_on) => {
                let pc = self.wave(quest.wave).ok()?.pc();
                let is_plain = self.image.conditions.get(&pc).is_some_and(Vec::is_empty);
                // Only a condition leads to another lane.
                if is_plain && !lane_is_on && self.options.follow_lane {
                    return None;
                }
                self.judge_hit(quest.wave, pc)?.reason
            }
            Arrival::Watch(hit, wave, lane) => {
                self.image.focus.extend(lane.map(|lane| (wave, lane)));
                let (watch, _) = self
                    .image
                    .watches
                    .iter()
                    .find(|(_, watch)| **watch == hit)?;
                return Some((wave, Reason::Watch(*watch)));
            }
        };
        Some((quest.wave, reason))
    }

    /// Shows `look` the moments of a wave's past, the latest first, for as long as it returns true:
    /// those at which a lane is on, at one of `addresses`. Afterwards all is as it was.
    pub fn review(
        &mut self,
        wave: WaveId,
        lane: Lane,
        addresses: &[u64],
        limit: Duration,
        mut look: impl FnMut(&Self) -> bool,
    ) -> Result<bool, Error> {
        let deadline = Instant::now() + limit;
        let other = self.travel.history.take_if(|it| !it.has(wave));
        let mut walk = |process: &mut Self| -> Result<bool, Error> {
            if process.travel.history.is_none() {
                let mut rebuild = process.start_rebuild(wave)?;
                while !process.rebuild(&mut rebuild)? {
                    if Instant::now() > deadline {
                        return Err(replay::Error::TooLong(format!("{} s", limit.as_secs())).into());
                    }
                }
            }
            let breakpoints = addresses.iter().copied().collect();
            let quest = Quest {
                direction: Direction::Backward,
                wave,
                lane,
                stride: Stride::Far,
                breakpoints,
                watches: Vec::new(),
            };
            let time = process.with_history(|history, _| Ok(history.time()))?;
            let mut journey = Journey {
                quest,
                stage: None,
                vigils: Vec::new(),
                next_note: deadline,
            };
            let is_whole = loop {
                match process.advance_journey(&mut journey)? {
                    _ if Instant::now() > deadline => break false,
                    Some(Arrival::Breakpoint(true)) if !look(process) => break false,
                    Some(Arrival::Breakpoint(_)) | None => {}
                    Some(_) => break true,
                }
            };
            process.with_history(|history, gpu| history.go_to(gpu, time))?;
            Ok(is_whole)
        };
        let outcome = walk(self);
        self.travel.history = other.or(self.travel.history.take());
        self.show_moment();
        outcome
    }

    /// Replays a wave as a reader of its core will, only to read what that reads.
    pub fn rehearse(&mut self, wave: WaveId, limit: Duration) {
        self.in_present(|process| {
            if process.rehearse_finding().is_some() {
                return;
            }
            // What fails here fails there too, and says why.
            let _ = process.find_cause(wave, &Default::default(), limit);
            let _ = process.review(wave, Lane(0), &[], limit, |_| false);
        });
    }
}
