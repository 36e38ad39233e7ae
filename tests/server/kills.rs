//! SIGKILL of either of the daemon's processes, at seeded moments, and how often the job survives.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;
use wavestub_harness::{
    Daemon, Node, Places, Process, Remote, Rounds, assert_matches, binary, enclosing_gpus, gpu,
    long, tracer_of, wait_until,
};

use crate::{on_host, wavestub};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Guardian,
    Tracer,
}

impl Victim {
    /// Kills it within `window`. Returns whether it was there to be killed.
    fn kill(self, daemon: &mut Process, window: Duration, random: &mut Rng) -> bool {
        sleep(window.mul_f64(random.f64()));
        let pid = match self {
            Self::Guardian => Some(daemon.pid()).filter(|_| !daemon.has_exited()),
            Self::Tracer => tracer_of(daemon.pid()),
        };
        pid.is_some_and(|pid| kill(Pid::from_raw(pid as i32), SIGKILL).is_ok())
    }
}

/// A client that plants, watches, steps and calls at random.
struct Meddler {
    remote: Remote,
    places: Places,
    main_thread: String,
    /// The thread that stopped last.
    thread: String,
    /// What it has done, for a failure's message.
    story: Vec<&'static str>,
}

impl Meddler {
    /// The bytecode of a condition that never holds.
    const FALSE: &str = ";X3,220027";

    fn ask(&mut self, packet: String) {
        assert_eq!(self.remote.request(&packet), "OK", "{packet}");
    }

    fn await_stop(&mut self, packet: &str) {
        let stop = self.remote.request(packet);
        self.thread = assert_matches(&stop, r"^T05.*?thread:([^;]+)").into();
    }

    fn run_to(&mut self, address: u64) {
        self.ask(format!("Z0,{address:x},1"));
        self.await_stop("vCont;c");
    }

    fn set_register(&mut self, number: u32, value: u64) {
        self.ask(format!("P{number:x}={}", hex::encode(value.to_le_bytes())));
    }

    /// Makes the main thread ready to call `nap`, which returns to a breakpoint.
    fn set_up_call(&mut self) {
        let (rsp, rip, back) = (7, 16, self.places.checkpoint);
        self.ask(format!("Hg{}", self.main_thread));
        let stack = hex::decode(self.remote.request(format!("p{rsp:x}"))).unwrap();
        let stack = ((u64::from_le_bytes(stack.try_into().unwrap()) - 512) & !15) - 8;
        self.ask(format!("M{stack:x},8:{}", hex::encode(back.to_le_bytes())));
        self.set_register(rsp, stack);
        self.set_register(rip, self.places.nap);
    }

    /// Entangles the job, and leaves a last request under way.
    fn meddle(&mut self, random: &mut Rng) {
        let Places {
            site,
            checkpoint,
            cells,
            ..
        } = self.places;
        let place = *random
            .choice(&["at the attach", "in a wave", "in a wave", "on the host"])
            .unwrap();
        match place {
            "in a wave" => self.run_to(site),
            "on the host" => self.run_to(checkpoint),
            _ => {}
        }
        self.story.push(place);
        for (what, packet) in [
            ("a watchpoint", format!("Z2,{cells:x},4")),
            (
                "a false condition in waves",
                format!("Z0,{site:x},1{}", Self::FALSE),
            ),
            (
                "a false condition on the host",
                format!("Z0,{checkpoint:x},1{}", Self::FALSE),
            ),
        ] {
            if random.u8(..3) == 0 {
                self.story.push(what);
                self.ask(packet);
            }
        }
        let last = *random
            .choice(&[
                "idle",
                "continuing",
                "continuing",
                "stepping",
                "calling",
                "detaching",
            ])
            .unwrap();
        self.story.push(last);
        match last {
            "continuing" => self.remote.send("vCont;c"),
            "stepping" => {
                self.ask(format!("z0,{checkpoint:x},1"));
                self.remote.send(format!("vCont;s:{}", self.thread));
            }
            "calling" if place == "on the host" => {
                self.ask(format!("Z0,{checkpoint:x},1"));
                self.set_up_call();
                self.remote.send("vCont;c");
            }
            "detaching" => self.remote.send("D"),
            _ => {}
        }
    }
}

struct Soak {
    victim: Victim,
    random: Rng,
    /// It is used for as long as it comes out right.
    job: Option<Rounds>,
    /// How long a snapshot takes.
    snapshot_time: Duration,
}

/// Whether the job carries out its orders within a few seconds.
fn answers(job: &Rounds) -> bool {
    let deadline = Instant::now() + Duration::from_secs(20);
    let has_failed = || Instant::now() > deadline || job.has_ended();
    wait_until("the job answers", || {
        (job.is_done() || has_failed()).then(|| job.is_done())
    })
}

impl Soak {
    fn job(&mut self) -> &mut Rounds {
        let job = self.job.get_or_insert_with(|| Rounds::start(&[], "busy"));
        assert!(answers(job));
        job
    }

    fn kill_in_session(&mut self) -> Option<String> {
        let (pid, places) = (self.job().pid, self.job().places());
        let mut daemon = Daemon::start(&wavestub(&["--attach", ":0", &pid.to_string()]));
        let mut remote = Remote::connect(&daemon);
        remote.request("qSupported:swbreak+");
        remote.request("?");
        let thread = format!("{pid:x}");
        let mut client = Meddler {
            remote,
            places,
            main_thread: thread.clone(),
            thread,
            story: Vec::new(),
        };
        client.meddle(&mut self.random);
        // Short requests are over in a millisecond, and a job needs several to reach a trap.
        let window = Duration::from_millis(*self.random.choice(&[1, 5, 25]).unwrap());
        let was_killed = self
            .victim
            .kill(&mut daemon.process, window, &mut self.random);
        daemon.process.finish();
        was_killed.then(|| client.story.join(", "))
    }

    /// That is also how a session attaches and detaches.
    fn kill_in_snapshot(&mut self) -> Option<String> {
        let mut snapshot = Process::spawn(&wavestub(&["snapshot", &self.job().pid.to_string()]));
        let was_killed = self
            .victim
            .kill(&mut snapshot, self.snapshot_time, &mut self.random);
        snapshot.finish();
        was_killed.then(|| "a snapshot".into())
    }

    /// Most of these fall in the runtime's start, where `run` has the most to do.
    fn kill_in_run(&mut self) -> Option<String> {
        let daemon = binary("wavestub");
        let job = self.job.insert(Rounds::start(
            &[daemon.to_str().unwrap(), "run", "--"],
            "busy",
        ));
        assert!(self.victim.kill(
            &mut job.process,
            Duration::from_millis(250),
            &mut self.random
        ));
        wait_until("the job is free", || (!job.is_traced()).then_some(()));
        Some("a run".into())
    }

    /// One moment: says what was going on if the job came to harm.
    fn try_once(&mut self) -> Result<(), String> {
        let story = loop {
            let story = match self.random.u8(..10) {
                0 => self.kill_in_run(),
                1 => self.kill_in_snapshot(),
                _ => self.kill_in_session(),
            };
            if let Some(story) = story {
                break story;
            }
        };
        let mut job = self.job.take().unwrap();
        if !job.has_ended() {
            "rlrr".chars().for_each(|letter| job.order(letter));
        }
        if answers(&job) && !job.has_ended() {
            self.job = Some(job);
            return Ok(());
        }
        let fate = if job.has_ended() { "ended" } else { "hung" };
        Err(format!("{story}: it {fate}. {}", job.process.stderr.text()))
    }
}

/// Requires that no more than `losses` in 1,000 moments harm the job, in a release build.
fn soak(victim: Victim, losses: usize) {
    if enclosing_gpus().is_none() {
        return Node::with(&format!("{}:cus=2", gpu())).rerun_test();
    }
    let random = Rng::with_seed(13);
    let mut soak = Soak {
        victim,
        random,
        job: None,
        snapshot_time: Duration::ZERO,
    };
    let (pid, start) = (soak.job().pid.to_string(), Instant::now());
    assert!(
        wavestub(&["snapshot", &pid])
            .output()
            .unwrap()
            .status
            .success()
    );
    soak.snapshot_time = start.elapsed();
    let moments = if long() { 1000 } else { 25 };
    let failures = (0..moments).filter_map(|_| soak.try_once().err());
    let failures = failures.inspect(|story| println!("{story}")).count();
    println!(
        "{victim:?} killed: {} of {moments} right",
        moments - failures
    );
    // An unoptimised daemon has a wider window, and so has one that waits for a core.
    let allowed = match (long(), cfg!(debug_assertions)) {
        (true, false) => losses,
        (true, true) => 4 * losses,
        (false, _) => losses / 2,
    };
    assert!(failures <= allowed);
}

#[test]
fn a_job_survives_every_kill_of_the_guardian() {
    soak(Victim::Guardian, 0);
}

#[test]
fn a_job_survives_nearly_every_kill_of_the_tracer() {
    soak(Victim::Tracer, 10);
}

#[test]
fn a_runtime_that_waits_for_the_tracer_is_answered_after_its_death() {
    if enclosing_gpus().is_none() {
        return Node::default().rerun_test();
    }
    let daemon = binary("wavestub");
    let mut job = Rounds::start(&[daemon.to_str().unwrap(), "run", "--"], "late");
    let tracer = tracer_of(job.process.pid()).unwrap();
    wavestub_harness::send_signal(tracer, "STOP");
    job.process.write("g");
    // It is then in the same system call at each look.
    let call = || std::fs::read_to_string(format!("/proc/{}/syscall", job.pid)).unwrap();
    wait_until("the runtime waits", || {
        let before = call();
        sleep(Duration::from_millis(200));
        (before == call() && !before.starts_with(['0', 'r'])).then_some(())
    });
    wavestub_harness::send_signal(tracer, "KILL");
    assert!(answers(&job) && !job.has_ended());
}

#[test]
fn a_snapshot_writes_to_no_code() {
    if enclosing_gpus().is_none() {
        return Node::default().rerun_test();
    }
    let job = Rounds::start(&[], "busy");
    assert!(answers(&job));
    let pid = job.pid.to_string();
    // A write gives the process its own copy of the page, for good.
    let copied = || {
        let maps = std::fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
        let sizes = wavestub_harness::captures(&maps, r"(?s) r-xp .*?\nAnonymous: +(\d+)");
        sizes.into_iter().filter(|size| *size != "0").count()
    };
    let before = copied();
    wavestub_harness::run(&wavestub(&["snapshot", &pid])).success();
    assert_eq!(copied(), before);
    // A session does plant a trap, in the runtime's loader.
    let _daemon = Daemon::start(&wavestub(&["--attach", ":0", &pid]));
    assert!(copied() > before);
}

#[test]
fn a_program_launched_for_a_debugger_ends_with_either_process() {
    for victim in [Victim::Guardian, Victim::Tracer] {
        let mut daemon = on_host(&["threads"]).start().process;
        assert!(victim.kill(&mut daemon, Duration::ZERO, &mut Rng::new()));
        // Its output ends only when the program has ended too.
        assert_eq!(daemon.finish().status, 128 + 9);
    }
}

#[test]
fn run_ends_as_its_program_does_after_the_tracer_has_crashed() {
    let mut command = Command::new(binary("wavestub"));
    let mut run =
        Process::spawn(command.args(["run", "--", "sh", "-c", "echo ready; read a; exit 7"]));
    run.stdout.wait_for("ready");
    wavestub_harness::send_signal(tracer_of(run.pid()).unwrap(), "ILL");
    run.stderr
        .wait_for("the tracer was killed by SIG.*goes on with no debugger");
    assert_eq!(run.finish().status, 7);
}
