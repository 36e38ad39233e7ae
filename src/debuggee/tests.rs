//! Seeded sequences of all that a client and a job can do, on a real process under wavesim.
//!
//! What must hold: no hit is lost or doubled, each is in a lane where its condition holds, the job's
//! results are right, and after a detach the undo log is empty.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use wavestub_harness::{Node, Places, Rounds, enclosing_gpus, gpu, long, wait_until};

use super::*;
use crate::gpu::Lane;

/// A condition that holds in one lane of some workgroups.
#[derive(Clone)]
struct Chosen {
    groups: BTreeSet<u32>,
    lane: Lane,
}

fn group_of(process: &Process, thread: Thread) -> u32 {
    let wave = process.wave(thread.wave().unwrap()).unwrap();
    wave.workgroup().unwrap()[0]
}

impl Condition for Chosen {
    fn test(&self, process: &Process, thread: Thread, lanes: &[Lane]) -> Verdict {
        let is_chosen = self.groups.contains(&group_of(process, thread));
        Verdict::over(lanes, |lane| Ok(is_chosen && lane == self.lane))
    }
}

/// A client that acts at random, and what it is owed.
struct Trial {
    random: fastrand::Rng,
    job: Rounds,
    debuggee: Debuggee,
    pid: Pid,
    places: Places,
    condition: Chosen,
    /// The workgroups of this round that every condition so far has chosen.
    owed: BTreeSet<u32>,
    hits: BTreeSet<u32>,
}

impl Trial {
    fn process(&mut self) -> &mut Process {
        self.debuggee.process_mut(self.pid).unwrap()
    }

    fn attach(&mut self) {
        wait_until("the job is idle", || self.job.is_done().then_some(()));
        self.debuggee.attach(self.pid, Settings::default()).unwrap();
        self.places = self.job.places();
        self.plant();
    }

    fn detach(&mut self) {
        self.debuggee.detach(self.pid);
        assert_eq!(undo::keys(self.pid.0), []);
    }

    fn plant(&mut self) {
        let (places, condition) = (self.places, Rc::new(self.condition.clone()));
        self.process()
            .insert_breakpoint(places.site, vec![condition])
            .unwrap();
        self.process()
            .insert_breakpoint(places.checkpoint, Vec::new())
            .unwrap();
    }

    fn change_condition(&mut self) {
        self.condition = Chosen {
            groups: (0..Rounds::WAVES)
                .filter(|_| self.random.u8(..4) > 0)
                .collect(),
            lane: Lane(self.random.u8(..32)),
        };
        self.owed = &self.owed & &self.condition.groups;
        self.plant();
    }

    /// Runs to a stop, which is an interrupt if the job comes to be idle and `may_idle`.
    fn run(&mut self, plan: &Plan, may_idle: bool) -> Stop {
        self.debuggee.resume(plan).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            if let Some(stop) = self.debuggee.poll() {
                return stop;
            }
            assert!(Instant::now() < deadline, "nothing stops");
            if self.job.is_done() {
                assert!(may_idle, "a hit on the host was lost");
                self.debuggee.interrupt();
            }
            self.debuggee.sleep(&[]);
        }
    }

    /// As gdb does it.
    fn step_past(&mut self, id: ThreadId, address: u64) {
        self.process().remove_breakpoint(address);
        let order = Order {
            threads: Threads::One(id),
            action: Action::Step,
        };
        loop {
            match self.run(&Plan(vec![order.clone()]), false).reason {
                Reason::Stepped => return self.plant(),
                Reason::Signal(Signal(libc::SIGCHLD)) => {}
                other => panic!("a step gave {other:?}"),
            }
        }
    }

    fn on_wave_hit(&mut self, id: ThreadId) {
        let process = self.debuggee.process(self.pid).unwrap();
        let group = group_of(process, id.thread);
        assert!(self.condition.groups.contains(&group), "a false hit");
        assert_eq!(process.lane_of(id.thread), self.condition.lane);
        assert!(self.hits.insert(group), "a hit was doubled");
        self.step_past(id, self.places.site);
    }

    /// Has the job carry out one order. Returns how many waves hit.
    fn follow(&mut self, letter: char) -> usize {
        (self.hits, self.owed) = (BTreeSet::new(), self.condition.groups.clone());
        self.job.order(letter);
        let mut is_over = false;
        loop {
            let Stop { id, reason } = self.run(&Plan::continue_all(), is_over);
            match reason {
                Reason::Breakpoint(_) if id.thread.wave().is_some() => self.on_wave_hit(id),
                Reason::Breakpoint(address) => {
                    assert!(
                        !std::mem::replace(&mut is_over, true),
                        "a hit on the host was doubled"
                    );
                    assert!(
                        letter != 'r' || self.owed.is_subset(&self.hits),
                        "a hit was lost"
                    );
                    self.step_past(id, address);
                }
                Reason::Signal(signal) => self.process().deliver(id.thread, signal).unwrap(),
                Reason::Exec => is_over = true,
                Reason::CodeChanged => {}
                Reason::Interrupted => break,
                other => panic!("{other:?} in {:?}", self.job.process.stdout.text()),
            }
            match self.random.u8(..10) {
                0 => {
                    self.detach();
                    self.attach();
                    return self.hits.len();
                }
                _ if letter == 'x' => {}
                1..4 => self.change_condition(),
                4 => {
                    self.debuggee.forget_client();
                    self.change_condition();
                }
                _ => {}
            }
        }
        self.places = self.job.places();
        self.plant();
        self.hits.len()
    }
}

#[test]
fn no_hit_is_lost_or_doubled_and_a_detach_leaves_nothing() {
    if enclosing_gpus().is_none() {
        return Node::with(&format!("{}:cus=2", gpu())).rerun_test();
    }
    for seed in 0..if long() { 40 } else { 3 } {
        println!("seed {seed}");
        let job = Rounds::start(&[], "idle");
        wait_until("the job is idle", || job.is_done().then_some(()));
        let mut trial = Trial {
            random: fastrand::Rng::with_seed(seed),
            debuggee: Debuggee::embedded().unwrap(),
            pid: Pid(job.pid as i32),
            places: job.places(),
            job,
            condition: Chosen {
                groups: (0..Rounds::WAVES).collect(),
                lane: Lane(0),
            },
            owed: BTreeSet::new(),
            hits: BTreeSet::new(),
        };
        trial.attach();
        let mut letters = Vec::from_iter(("r".repeat(24) + "llfffsssx").chars());
        trial.random.shuffle(&mut letters);
        let hits: usize = letters.into_iter().map(|letter| trial.follow(letter)).sum();
        assert!(hits > 24, "only {hits} hits");
        trial.detach();
        assert_eq!(trial.job.process.finish().status, 0);
    }
}
