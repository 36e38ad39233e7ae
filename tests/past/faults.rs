//! Faults that a replay makes exact.

use std::fs;

use serde_json::{Value, json};
use wavestub_harness::{
    Client, Launch, Node, Sample, Session, Watch, assert_contains, assert_matches, binary, run,
    scenarios,
};

use crate::{assert_at, back, debug, forth, past};

fn report(sample: &Sample, flags: &[&str], mode: &str) -> Value {
    let mut command = Node::default().command(binary("wavestub"));
    let ended = run(command
        .args(["run", "--json"])
        .args(flags)
        .arg(sample.build())
        .arg(mode));
    serde_json::from_str(assert_matches(&ended.stderr, r"^\{.*")).unwrap()
}

fn local<'a>(report: &'a Value, name: &str) -> &'a Value {
    let locals = report["groups"][0]["frames"][0]["locals"]
        .as_array()
        .unwrap();
    locals.iter().find(|it| it["name"] == name).unwrap()
}

#[track_caller]
fn assert_culprit(report: &Value) {
    let wave = &report["groups"][0]["waves"][0];
    assert_eq!(
        (&report["fault"]["exact"], &wave["lane_is_cause"]),
        (&json!(true), &json!(true)),
        "{report}"
    );
    assert_eq!(
        (&wave["workgroup"][0], &wave["work_item"][0]),
        (&json!(1), &json!(42))
    );
}

#[test]
fn a_report_names_the_lane_and_the_byte_where_the_load_has_overwritten_its_address() {
    let plain = report(&past(), &[], "chase");
    assert_culprit(&plain);
    assert_eq!(
        (&plain["fault"]["address"], &local(&plain, "hop")["value"]),
        (&json!("0x12345678"), &json!(1))
    );
    assert_eq!(
        plain["groups"][0]["frames"][0]["line"],
        past().line("the hop")
    );

    let optimised = report(&past().flags(["-O3"]), &[], "chase");
    assert_culprit(&optimised);
    assert_eq!(optimised["fault"]["address"], "0x12345678");
    let index = local(&optimised, "i");
    assert!(
        index["value"] == 170 || index["last_known"]["value"] == 170,
        "{index}"
    );
    let unaided = report(&past().flags(["-O3"]), &["--no-replay"], "chase");
    assert_eq!(unaided["fault"]["exact"], false);
}

#[test]
fn what_came_from_overwritten_input_is_unknown_unless_it_was_recorded() {
    let lost = report(&past(), &[], "scatter");
    assert_culprit(&lost);
    assert_eq!(local(&lost, "i")["value"], 170);
    assert_contains(
        local(&lost, "before")["value"]["unavailable"]
            .as_str()
            .unwrap(),
        "overwritten",
    );
    assert_eq!(
        local(&report(&past(), &["--record"], "scatter"), "before")["value"],
        0.0
    );
    assert_culprit(&report(&past().flags(["-O3"]), &[], "scatter"));
}

#[test]
fn a_nan_has_its_lane() {
    for level in ["-O0", "-O3"] {
        let report = report(
            &past().flags([level]),
            &["--arithmetic-traps", "invalid"],
            "soften",
        );
        assert_culprit(&report);
        assert_eq!(
            report["groups"][0]["frames"][0]["line"],
            past().line("the ratio")
        );
    }
}

#[test]
fn a_fault_that_cannot_be_replayed_says_why_and_blames_no_lane_wrongly() {
    let report = report(&past().flags(["-O3"]), &[], "lottery");
    let wave = &report["groups"][0]["waves"][0];
    assert_eq!(report["fault"]["exact"], false, "{report}");
    assert_matches(
        report["fault"]["advice"].as_str().unwrap(),
        "a replay could not tell, because .*atomic",
    );
    assert!(
        wave["lane_is_cause"] == false || wave["work_item"][0] == 9,
        "{wave}"
    );
}

scenarios! {
    fn a_client_is_shown_the_fault_and_can_go_back_from_it(client) {
        let mut session = debug(client, &past(), &[], &["chase"]);
        session.resume().assert_signal("SIGSEGV");
        assert_contains(&session.transcript(), "8-byte read at 0x12345678");
        assert_at(&mut session, "the hop");
        assert_eq!((session.work_item(), session.integer("hop")), ((1, 42), 1));
        // lldb would hand the signal back, which it cannot do in reverse.
        session.either("echo", "process handle SIGSEGV --pass false");
        session.break_at(&past().at("long *at = links[i]"));
        back(&mut session);
        assert_at(&mut session, "long *at = links[i]");
        assert_eq!((session.work_item(), session.integer("hops")), ((1, 42), 4));
        session.delete_all();
        assert_contains(&forth(&mut session), "SIGSEGV");
        assert_eq!(session.integer("hop"), 1);
    }

    fn a_watch_hit_has_its_lane(client) {
        let sample = past().flags(["-O3"]);
        let mut session = debug(client, &sample, &[], &["walk"]);
        session.run_to(&sample.at("into the tile"));
        session.delete_all();
        session.watch(Watch::Write, "out[170]");
        session.resume();
        assert_eq!(session.work_item(), (1, 42));
        assert!(!session.transcript().contains("approximate"));
    }
}

#[test]
fn a_core_of_a_fault_is_small_and_steps_backward_with_no_gpu() {
    let (folder, program) = (tempfile::tempdir().unwrap(), past().build());
    let core = folder.path().join("core");
    let live = report(
        &past(),
        &["--core", core.to_str().unwrap(), "--core-scope", "fault"],
        "chase-large",
    );
    let size = fs::metadata(&core).unwrap().len();
    assert!(size < 10 << 20, "{size}");
    let saved = run(Node::bare()
        .command(binary("wavestub"))
        .args(["snapshot", "--json", "--core"])
        .arg(&core));
    let saved: Value = serde_json::from_str(&saved.success()).unwrap();
    for field in ["fault", "memory", "launches"] {
        assert_eq!(saved[field], live[field], "{field}");
    }
    assert_eq!(saved["groups"][0], live["groups"][0]);

    let daemon = Launch::new(&program)
        .on(Node::bare())
        .flags(["--core".as_ref(), core.as_os_str()])
        .start();
    let mut session = Session::connect(Client::Gdb, &program, daemon);
    assert_eq!((session.work_item(), session.integer("hop")), ((1, 42), 1));
    while session.frame().place() != past().at("long *at = links[i]") {
        assert!(!session.command("reverse-next").contains("history"));
    }
    assert_eq!(session.integer("hops"), 4);
}
