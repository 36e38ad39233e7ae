//! Whose memory a fault has touched, and who launched the kernel.

use serde_json::{Value, json};
use wavestub_harness::{
    Launch, Node, Sample, assert_contains, assert_matches, binary, run, scenarios,
};

use crate::{batch, owners, places, reports_in};

fn report(flags: &[&str], sample: &Sample, mode: &str) -> Value {
    let ended = run(batch(&[&["--json"], flags].concat(), sample.build()).arg(mode));
    let reports = reports_in(&ended.stderr);
    assert_eq!(reports.len(), 1, "{}", ended.stderr);
    reports[0].clone()
}

fn summary(report: &Value) -> &str {
    report["memory"]["summary"]
        .as_str()
        .unwrap_or_else(|| panic!("{report}"))
}

#[track_caller]
fn assert_passes_through(frames: &Value, function: &str, marker: &str) {
    let (all, wanted) = (
        places(frames),
        format!("{function} {}", owners().at(marker)),
    );
    assert!(all.contains(&wanted), "{wanted} is not in {all:?}");
}

#[test]
fn an_overrun_names_the_allocation_the_argument_and_the_launch_in_one_screen() {
    let report = report(&[], &owners(), "after");
    let wanted = "64 bytes after an allocation of 4,194,304 bytes, which is argument `table`";
    assert_eq!(summary(&report), wanted);
    let (memory, launch) = (&report["memory"], &report["launches"][0]);
    assert_eq!(
        (&memory["relation"], &memory["distance"]),
        (&json!("after"), &json!(64))
    );
    assert_passes_through(
        &memory["allocation"]["allocated"]["frames"],
        "make",
        "the allocation",
    );
    assert_passes_through(&launch["frames"], "start", "the launch");
    assert_eq!(
        (&launch["grid_workgroups"], &launch["earlier"][0]),
        (&json!([2, 1, 1]), &json!("warm"))
    );
    assert_eq!(launch["arguments"][2]["value"], (1 << 20) + 16);
    assert_matches(
        report["instruction"]["text"].as_str().unwrap(),
        r"_store_|^\.long",
    );

    let text = run(batch(&[], owners().build()).arg("after")).stderr;
    let screen = assert_matches(&text, r"(?s)^Process .*^Not shown without --verbose: .*?$");
    assert_matches(
        screen,
        r"(?s)got SIGSEGV.*#0 +poke at.*^Memory: .*^Launch: poke, \(2,1,1\)",
    );
    assert!(screen.lines().count() <= 36, "{screen}");
    let whole = run(batch(&["--verbose"], owners().build()).arg("after")).stderr;
    assert_matches(&whole, r"(?s)host thread.*libhsa-runtime64");
}

#[test]
fn freed_host_and_null_pointers_are_told_apart() {
    let freed = report(&[], &owners(), "freed");
    assert_eq!(
        summary(&freed),
        "20 bytes into a freed allocation of 4,194,304 bytes, which is argument `table`"
    );
    assert_passes_through(
        &freed["memory"]["allocation"]["freed"]["frames"],
        "drop",
        "the free",
    );
    let host = report(&[], &owners(), "host");
    assert_matches(
        summary(&host),
        "^host memory that the GPU cannot reach.*argument `table` points",
    );
    let null = report(&[], &owners(), "null");
    assert_eq!(
        summary(&null),
        "a null pointer plus 1,200 bytes; argument `table` is null"
    );
}

#[test]
fn each_kind_of_allocation_is_known_and_a_pool_is_named() {
    for (mode, call) in [
        ("managed", "hipMallocManaged"),
        ("pinned", "hipHostMalloc"),
        ("async", "hipMallocAsync"),
    ] {
        let report = report(&[], &owners(), mode);
        let allocation = &report["memory"]["allocation"];
        assert_eq!(
            (&allocation["allocated"]["call"], &allocation["size"]),
            (&json!(call), &json!(4 << 20)),
            "{report}"
        );
        assert_matches(
            summary(&report),
            "^in no allocation: it is .* after an allocation",
        );
    }
    let pool = report(&[], &owners(), "pool");
    assert_contains(
        pool["memory"]["pool"].as_str().unwrap(),
        "PYTORCH_NO_HIP_MEMORY_CACHING=1",
    );
    let mut uncached = batch(&[], owners().build());
    let text = run(uncached
        .arg("pool")
        .env("PYTORCH_NO_HIP_MEMORY_CACHING", "1"))
    .stderr;
    assert!(
        text.contains("Memory: ") && !text.contains("pool"),
        "{text}"
    );
}

#[test]
fn with_no_debug_information_raw_arguments_and_structs_match_allocations() {
    let bare = owners().flags(["-O3", "-g0"]);
    let after = report(&[], &bare, "after");
    assert_contains(summary(&after), "which is argument `arg1`");
    assert_eq!(after["launches"][0]["arguments"][2]["value"], "0x100010");
    let span = report(&[], &bare, "span");
    assert_eq!(
        summary(&span),
        "0 bytes after an allocation of 4,194,304 bytes, which is argument `arg0+8`"
    );
}

#[test]
fn a_graph_gives_its_launch_and_its_node() {
    let launch = &report(&[], &owners(), "graph")["launches"][0];
    assert_passes_through(&launch["frames"], "main", "the graph starts");
    assert_eq!(launch["graph"]["node"], 2, "{launch}");
}

#[test]
fn guards_make_small_errors_fault_and_leave_right_programs_alone() {
    let program = owners().build();
    for mode in ["small-after", "small-freed"] {
        assert_contains(
            &run(batch(&[], &program).arg(mode)).success(),
            "the program ends",
        );
    }
    let after = report(&["--guard"], &owners(), "small-after");
    assert_eq!(
        summary(&after),
        "0 bytes after an allocation of 4,000 bytes, which is argument `table`"
    );
    let freed = report(&["--guard"], &owners(), "small-freed");
    assert_matches(
        summary(&freed),
        "^4 bytes into a freed allocation of 4,000 bytes",
    );
    assert_contains(
        &run(batch(&["--guard"], &program).arg("fine")).success(),
        "the program ends",
    );
}

#[test]
fn the_recorder_bears_threads_forks_and_signals() {
    for flags in [&["--json"][..], &["--json", "--guard"]] {
        let ended = run(batch(flags, owners().build()).arg("storm"));
        assert_contains(&ended.stdout, "the storm is over, with signals");
        assert_matches(
            summary(&reports_in(&ended.stderr)[0]),
            "^64 bytes after an allocation",
        );
    }
}

#[test]
fn with_no_recorder_the_report_says_so_and_gives_the_rest() {
    let untracked = report(&["--no-tracking"], &owners(), "after");
    let mut scrubbed = batch(&["--json"], "env");
    let scrubbed = run(scrubbed
        .args(["-u", "HSA_TOOLS_LIB"])
        .arg(owners().build())
        .arg("after"));
    for report in [&untracked, &reports_in(&scrubbed.stderr)[0]] {
        assert_contains(
            report["missing"][0].as_str().unwrap(),
            "the recorder is not in this process",
        );
        assert_contains(
            summary(report),
            "4,194,368 bytes after where argument `table` points",
        );
        let launch = &report["launches"][0];
        assert_eq!(
            (&launch["frames"], &launch["earlier"][0]),
            (&Value::Null, &json!("warm"))
        );
    }
}

#[test]
fn a_core_keeps_all_of_it() {
    let folder = tempfile::tempdir().unwrap();
    let core = folder.path().join("core");
    let live = report(&["--core", core.to_str().unwrap()], &owners(), "freed");
    let mut reader = Node::bare().command(binary("wavestub"));
    let saved =
        &reports_in(&run(reader.args(["snapshot", "--json", "--core"]).arg(&core)).success())[0];
    for field in ["memory", "launches", "missing"] {
        assert_eq!(saved[field], live[field], "{field}");
    }
}

#[test]
fn arithmetic_traps_make_a_nan_a_fault() {
    assert_contains(
        &run(batch(&[], owners().build()).arg("nan")).success(),
        "the program ends",
    );
    let report = report(&["--arithmetic-traps", "invalid"], &owners(), "nan");
    assert_eq!(
        (&report["fault"]["signal"], &report["launches"][0]["kernel"]),
        (&json!("SIGFPE"), &json!("divide"))
    );
}

scenarios! {
    fn a_session_that_tracks_answers_the_same_questions(client) {
        let mut session = Launch::new(owners().build()).flags(["--track"]).args(["freed"]).debug(client);
        session.resume().assert_signal("SIGSEGV");
        let freed = "is 20 bytes into a freed allocation of 4,194,304 bytes, which is argument `table`";
        assert_contains(&session.monitor("whose"), freed);
        assert_contains(&session.monitor("whose table + 5"), freed);
        let live = session.monitor("info allocations");
        let other = assert_matches(&live, r"^(0x\w+) +256 +hipMalloc +make at .*owners.hip").to_owned();
        assert!(!live.contains("4194304"), "{live}");
        assert_matches(&session.monitor("info allocations --all"), r"4194304 +hipMalloc +make at .* drop at");
        assert_contains(&session.monitor(&format!("whose {other}")), "0 bytes into an allocation of 256 bytes");
        assert_contains(&session.monitor("whose &counters[1]"), "4 bytes into the device variable `counters`");
        assert_contains(&session.monitor("whose 1 +"), "error: ");
        assert_matches(&session.monitor("info launch"), &format!(r"(?s)poke, .*launched by.*start at \S*{}", owners().at("the launch")));
        assert_eq!(reports_in(&session.monitor("info launch --json"))[0]["launch"]["kernel"], "poke");
    }

    fn a_session_that_does_not_track_says_how_to(client) {
        let mut session = Launch::new(owners().build()).args(["null"]).debug(client);
        session.resume().assert_signal("SIGSEGV");
        assert_matches(&session.monitor("info allocations"), "error: .*--track");
        assert_matches(&session.monitor("info launch"), r"(?s)index = 300.*missing: ");
    }
}
