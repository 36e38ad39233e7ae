//! AMD's unmodified librocm-dbgapi judges wavesim, and wavestub is held against what it sees.
//!
//! The judge is version 5.7.1, or with `WAVESTUB_ROCM=7` that release's own, 0.77.

use std::collections::BTreeMap;
use std::path::PathBuf;

use wavestub_harness::{
    Client, Finished, Launch, Node, Sample, Session, Thread, assert_contains, assert_matches,
    captures, long, rocm, root, run, scenarios, toolchain,
};

const ITEMS: u32 = 96;
const GROUPS: u32 = 3;
/// Where the store is, counted from the mark.
const STORE: u32 = 24;
const WATCHPOINT: u32 = 1 << 1;
const MEMORY_VIOLATION: u32 = 1 << 13;
const SIGABRT: i32 = 6;
const WITNESS_SAW_AN_ERROR: i32 = 2;

/// What a debugger saw: words by name, for each workgroup's y and each wave's position.
type Seen = BTreeMap<(u32, u32), BTreeMap<String, Vec<u32>>>;

fn is_rocm_7() -> bool {
    rocm() == "7"
}

/// One target of each family that the library knows, or all of them: in the long form and on ROCm 7.
fn targets() -> Vec<&'static str> {
    let mut targets = vec![
        "gfx906", "gfx908", "gfx90a", "gfx1010", "gfx1030", "gfx1100",
    ];
    if long() || is_rocm_7() {
        targets.extend([
            "gfx900", "gfx1011", "gfx1012", "gfx1031", "gfx1032", "gfx1101", "gfx1102",
        ]);
    }
    if is_rocm_7() {
        targets.extend([
            "gfx942", "gfx950", "gfx1150", "gfx1151", "gfx1200", "gfx1201",
        ]);
    }
    targets
}

fn lanes(target: &str) -> u32 {
    if target.starts_with("gfx9") { 64 } else { 32 }
}

/// The runtime whose debug ABI the library takes.
fn runtime() -> &'static str {
    if is_rocm_7() { "7" } else { "6.1.0" }
}

fn witness(target: &str) -> Sample {
    let runtime = format!("--runtime={}", runtime());
    Sample::new(root().join("tests/dbgapi/witness.hip"))
        .targets([target])
        .flags([runtime.as_str()])
}

fn build_judge() -> PathBuf {
    let mut judge = Sample::new(root().join("tests/dbgapi/judge.cpp")).against_runtime(runtime());
    if !is_rocm_7() {
        let debian = toolchain().join("debian/usr");
        let debian = debian.display();
        judge = judge.flags([
            format!("-isystem{debian}/include").as_str(),
            &format!("-L{debian}/lib/x86_64-linux-gnu"),
            &format!("-Wl,-rpath,{debian}/lib/x86_64-linux-gnu"),
        ]);
    }
    judge.flags(["-std=c++17", "-lrocm-dbgapi"]).build()
}

fn judge(node: &Node, flags: &[&str], target: &str, arguments: &[&str]) -> (Seen, Finished) {
    let mut command = node.command(build_judge());
    let finished = run(command
        .args(flags)
        .arg(witness(target).build())
        .args(arguments));
    let mut seen = Seen::new();
    for line in captures(&finished.stdout, r"^0,(\d+,0/\d+ .*)$") {
        let (place, rest) = line.split_once(' ').unwrap();
        let (group, wave) = place.split_once(",0/").unwrap();
        let (name, words) = rest.split_once(" =").unwrap();
        let words = words.split_whitespace().map(|word| word.parse().unwrap());
        let wave = seen
            .entry((group.parse().unwrap(), wave.parse().unwrap()))
            .or_default();
        assert!(
            wave.insert(name.into(), words.collect()).is_none(),
            "twice: {line}"
        );
    }
    (seen, finished)
}

/// The active lanes of a wave at the mark, each with its work-item.
fn active(target: &str, wave: u32) -> impl Iterator<Item = (usize, u32)> {
    let items = wave * lanes(target)..ITEMS.min((wave + 1) * lanes(target));
    items.enumerate().filter(|(_, item)| item % 5 != 4)
}

/// Holds what a debugger saw against what the kernel's source says.
fn assert_is_the_witness(seen: &Seen, target: &str) {
    let waves = ITEMS.div_ceil(lanes(target));
    let all: Vec<_> = (0..GROUPS)
        .flat_map(|group| (0..waves).map(move |wave| (group, wave)))
        .collect();
    assert_eq!(seen.keys().copied().collect::<Vec<_>>(), all, "{target}");
    for (&(group, wave), words) in seen {
        let place = format!("{target}, wave {wave} of workgroup {group}");
        let exec: u64 = active(target, wave).map(|(lane, _)| 1 << lane).sum();
        assert_eq!(words["exec"][0], exec as u32, "{place}");
        assert_eq!(
            words["exec"].get(1).unwrap_or(&0),
            &((exec >> 32) as u32),
            "{place}"
        );
        assert_eq!(
            [words["s40"][0], words["m0"][0], words["vcc"][0]],
            [77 + group, 0x1234, 0xabcd],
            "{place}"
        );
        for (lane, item) in active(target, wave) {
            let value = 1000 * group + item;
            assert_eq!(words["v40"][lane], value, "{place}");
            assert_eq!(
                words.get("a3").map(|a3| a3[lane]),
                matches!(target, "gfx908" | "gfx90a" | "gfx942" | "gfx950").then_some(value),
                "{place}"
            );
            let written = if value == 1001 { 4242 } else { value };
            assert_eq!(words["stepped"][lane], written ^ (78 + group), "{place}");
        }
        let tile: Vec<_> = (0..ITEMS)
            .map(|item| 0x5000 + 0x100 * group + item)
            .collect();
        assert_eq!(words["lds"], tile, "{place}");
        let own = 0x70000 + 0x1000 * group + 0x10 * (wave * lanes(target) + 1);
        assert_eq!(
            words["private"],
            [own, own + 1, own + 2, own + 3],
            "{place}"
        );
        let steps: Vec<_> = (1..=5)
            .map(|step| words[&format!("step{step}")][0])
            .collect();
        assert_eq!(steps, [4, 8, 12, 20, STORE], "{place}");
    }
}

/// The reason of each stop after the steps, and how far past the store's start it was.
fn later_stops(seen: &Seen) -> Vec<(u32, u32)> {
    let stops = seen.values().filter_map(|words| words.get("stop"));
    stops.map(|stop| (stop[0], stop[1] - STORE)).collect()
}

#[test]
fn amds_library_breaks_steps_reads_and_writes_on_each_target() {
    for target in targets() {
        let (seen, finished) = judge(&Node::with(target), &[], target, &[]);
        assert_contains(&finished.success(), "changed 1,1 = 4242\nwitness: done");
        assert_is_the_witness(&seen, target);
        assert_eq!(later_stops(&seen), [], "{target}");
    }
}

#[test]
fn amds_library_sees_the_same_with_no_hazards_where_halted_waves_stay_saved() {
    let (seen, finished) = judge(&Node::from_flags(["--gpu", "gfx90a"]), &[], "gfx90a", &[]);
    assert_contains(&finished.success(), "changed 1,1 = 4242\nwitness: done");
    assert_is_the_witness(&seen, "gfx90a");
}

#[test]
fn a_fault_arrives_late_unless_memory_is_precise_and_then_reaches_the_runtime() {
    for (flags, is_exact) in [(&[][..], false), (&["--precise"], true)] {
        let (seen, finished) = judge(&Node::with("gfx90a"), flags, "gfx90a", &["fault"]);
        // HIP 7 returns an error, unless the core limit asks it for an abort.
        if is_rocm_7() && finished.status == WITNESS_SAW_AN_ERROR {
            assert_contains(&finished.stderr, "HSA_STATUS_ERROR_MEMORY_FAULT");
        } else {
            assert_eq!(finished.status, 128 + SIGABRT, "{finished:?}");
            assert_contains(&finished.stderr, "on address 0x12345000.");
        }
        let stops = later_stops(&seen);
        assert!(!stops.is_empty());
        for (reason, past) in stops {
            assert_eq!(
                (reason, past == 8),
                (MEMORY_VIOLATION, is_exact),
                "{past} bytes past the store"
            );
        }
    }
}

#[test]
fn a_watchpoint_stops_the_wave_that_stores_late_unless_memory_is_precise() {
    for (target, flags) in [
        ("gfx90a", &["--watch", "--precise"][..]),
        ("gfx90a", &["--watch"]),
        ("gfx1100", &["--watch"]),
    ] {
        let (seen, finished) = judge(&Node::with(target), flags, target, &[]);
        assert_contains(&finished.success(), "witness: done");
        assert!(seen[&(1, 0)].contains_key("stop"), "{target}");
        let [(reason, past)] = later_stops(&seen)[..] else {
            panic!("not one hit on {target}: {:?}", later_stops(&seen));
        };
        assert_eq!(
            (reason, past == 8),
            (WATCHPOINT, flags.len() == 2),
            "{target}: {past} bytes past the store"
        );
    }
}

/// Reads in the selected wave, and steps it, as the judge does.
fn look(
    session: &mut Session,
    mark: u64,
    amds: &BTreeMap<String, Vec<u32>>,
) -> BTreeMap<String, Vec<u32>> {
    let mut words = BTreeMap::new();
    for name in COMPARED.into_iter().filter(|name| amds.contains_key(*name)) {
        let mut value = if amds[name].len() > 2 {
            session.vector(name)
        } else {
            bytemuck::cast::<_, [u32; 2]>(session.register(name)).into()
        };
        value.truncate(amds[name].len());
        words.insert(name.into(), value);
    }
    session.focus_lane(1);
    words.insert("lds".into(), session.words("&tile[0]", ITEMS as usize));
    words.insert("private".into(), session.words("&own[0]", 4));
    if words["v40"][1] == 1001 {
        session.set_vector_lane("v40", 1, 4242);
    }
    for step in 1..=5 {
        session.stepi();
        words.insert(format!("step{step}"), vec![(session.pc() - mark) as u32]);
    }
    words.insert("stepped".into(), session.vector("v40"));
    words
}

/// The registers that hold no address, and so are alike in two runs.
const COMPARED: [&str; 14] = [
    "exec",
    "vcc",
    "m0",
    "status",
    "mode",
    "trapsts",
    "state_priv",
    "trap_ctrl",
    "s40",
    "v40",
    "v44",
    "v45",
    "v46",
    "a3",
];

fn wavestub_agrees(client: Client, target: &str) {
    let (amds, _) = judge(&Node::with(target), &[], target, &[]);
    let sample = witness(target);
    let mut session = Launch::new(sample.build())
        .on(Node::with(target))
        .debug(client);
    session.run_to(&sample.at("__syncthreads"));
    session.delete_all();
    let mark = session.integer("mark") as u64;
    session.break_at(&format!("*{mark:#x}"));
    if client == Client::Gdb {
        session.command("set scheduler-locking step");
    }

    let mut ours = Seen::new();
    while ours.len() < amds.len() {
        session.resume();
        // lldb reports at once all the waves that have hit, and gdb one at a time.
        let has_hit =
            |wave: &Thread| client.pick(wave.selected, wave.text.contains("= breakpoint"));
        for wave in session.waves().into_iter().filter(has_hit) {
            session.select(&wave);
            assert_eq!(session.pc(), mark);
            let number = |pattern| assert_matches(&wave.name, pattern).parse().unwrap();
            let place = (number(r"\(0,(\d+),0\)"), number(r"\)/(\d+)"));
            ours.insert(place, look(&mut session, mark, &amds[&place]));
        }
    }
    assert_contains(&session.run_to_exit(0), "changed 1,1 = 4242\nwitness: done");
    assert_is_the_witness(&ours, target);
    for (place, words) in ours {
        for (name, ours) in words {
            let theirs = &amds[&place][&name];
            // An inactive lane holds what was there before, which may be part of an address.
            let is_vector = theirs.len() == lanes(target) as usize;
            let pick = |words: &[u32]| match is_vector {
                true => active(target, place.1)
                    .map(|(lane, _)| words[lane])
                    .collect(),
                false => words.to_vec(),
            };
            assert_eq!(pick(&ours), pick(theirs), "{name} of {place:?} on {target}");
        }
    }
}

scenarios! {
    fn wavestub_sees_what_amds_library_sees_at_the_same_stop(client) {
        let all = long() || is_rocm_7();
        for target in if all { targets() } else { client.pick(vec!["gfx90a", "gfx1100"], vec!["gfx90a"]) } {
            wavestub_agrees(client, target);
        }
    }
}
