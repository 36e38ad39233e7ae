//! Seeded sessions of commands in no sensible order, after which the job must still end rightly.

use fastrand::Rng;
use wavestub_harness::{Client, Launch, Sample, assert_contains, long, scenarios};

const COMMANDS: usize = 30;
/// Of `tiles.hip`, each by some of its text.
const LINES: [&str; 7] = [
    "return value * 2",
    "int total = 0",
    "tile[t] =",
    "// filled",
    "total += twice",
    "total -= 1",
    "out[blockIdx.x",
];

/// One command, for gdb and for lldb. Each ends by itself if a wave is selected.
fn command(random: &mut Rng, place: &str) -> (String, String) {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let (switch, variable) = (pick(&["on", "off"]), pick(&["total", "tile[3]", "out[5]"]));
    let (locking, mode) = (
        pick(&["on", "off", "step"]),
        pick(&["this-thread", "all-threads"]),
    );
    let setting = pick(&["precise-memory", "follow-lane", "step-alone"]);
    let lane = random.u8(..32);
    let both = |gdb: &str, lldb: &str| (gdb.to_owned(), lldb.to_owned());
    let monitor = |text: &str| {
        both(
            &format!("monitor {text}"),
            &format!("process plugin packet monitor {text}"),
        )
    };
    match random.u8(..17) {
        0..=2 => both("next", "next"),
        3 => both("step", "step"),
        4 => both("stepi", "stepi"),
        5 => both("finish", "finish"),
        6 => both("continue", "continue"),
        7 => both(&format!("advance {place}"), &format!("tbreak {place}")),
        8 => both(&format!("break {place}"), &format!("b {place}")),
        9 => both("delete", "breakpoint delete -f\nwatchpoint delete -f"),
        10 | 11 => both(
            &format!("set scheduler-locking {locking}"),
            &format!("thread step-over -m {mode}"),
        ),
        12 => both(
            &format!("set $lane = {lane}"),
            &format!("register write lane {lane}"),
        ),
        13 => both(
            &format!("watch -location {variable}"),
            &format!("watchpoint set variable {variable}"),
        ),
        14 => monitor(&format!("break {place} if threadIdx.x == {lane}")),
        15 => monitor("delete"),
        _ => monitor(&format!("set {setting} {switch}")),
    }
}

fn wander(client: Client, level: &str, seed: u64) {
    let sample = Sample::new("tiles.hip").flags([level]);
    let mut session = Launch::new(sample.build()).debug(client);
    let mut random = Rng::with_seed(seed);
    session.either("echo", "settings set target.move-to-nearest-code false");
    session.run_to("tiles");
    session.break_at("all_done");
    for _ in 0..COMMANDS {
        let mut waves = session.waves();
        waves.retain(|wave| !wave.name.contains("finished"));
        if waves.is_empty() {
            break;
        }
        if random.u8(..6) == 0 || !waves.iter().any(|wave| wave.selected) {
            session.select(&waves[random.usize(..waves.len())]);
        }
        let place = sample.at(LINES[random.usize(..LINES.len())]);
        let (gdb, lldb) = command(&mut random, &place);
        session.either(&gdb, &lldb);
        // The job must not end while the session wanders.
        if gdb == "delete" {
            session.break_at("all_done");
        }
    }
    session.monitor("delete");
    session.delete_all();
    session.either("set scheduler-locking off", "thread list");
    // lldb first finishes each step that a stop broke into.
    let has_exited = (0..COMMANDS).any(|_| session.command("continue").contains("exited"));
    assert!(has_exited, "seed {seed}");
    assert_contains(&session.quit().stdout, "512 of 512 right\n");
}

scenarios! {
    fn no_order_of_commands_hangs_the_daemon_or_harms_the_job(client) {
        for seed in 0..if long() { 100 } else { 4 } {
            wander(client, ["-O0", "-O2"][seed as usize % 2], seed);
        }
    }
}
