//! `wavestub check`: what it finds, what it leaves alone, and what its flags do.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wavestub_harness::{
    Daemon, Launch, Node, Process, Sample, Session, assert_contains, assert_matches, binary, long,
    run, scenarios, send_signal,
};

use crate::{places, reports_in};

fn wrong() -> Sample {
    Sample::new("check/wrong.hip").flags(["-O3"])
}

fn check(flags: &[&str], sample: &Sample, modes: &str) -> Command {
    let mut command = Node::default().command(binary("wavestub"));
    command.arg("check").args(flags).arg("--");
    command.arg(sample.build()).args(modes.split_whitespace());
    command
}

/// The findings and the summary.
fn outcome(flags: &[&str], sample: &Sample, modes: &str) -> (Vec<Value>, Value) {
    let ended = run(&check(&[&["--json"], flags].concat(), sample, modes));
    let mut reports = reports_in(&ended.stderr);
    let summary = reports.pop().unwrap_or_else(|| panic!("{}", ended.stderr));
    (reports, summary["summary"].clone())
}

/// Each finding of a summary, as its kind and its line.
fn listed(summary: &Value) -> Vec<String> {
    let lines = summary["list"].as_array().unwrap().iter();
    let text = |it: &Value| it.as_str().unwrap().to_owned();
    (lines.map(|it| text(&it["kind"]) + " " + &text(&it["place"]))).collect()
}

fn at(kind: &str, marker: &str) -> String {
    format!("{kind} {}", wrong().at(marker))
}

#[test]
fn each_kind_of_silent_bug_is_found_at_its_line() {
    let bugs = [
        ("after", "out-of-bounds", "one too many"),
        ("byte", "out-of-bounds", "one too many"),
        ("before", "out-of-bounds", "one too early"),
        ("freed", "use-after-free", "one too many"),
        ("table", "variable-overrun", "past the table"),
        ("dynamic", "lds-overrun", "past all LDS"),
        ("crooked", "misaligned-atomic", "not aligned"),
        ("mirror", "race", "the racing write"),
        ("total", "race", "across workgroups"),
        ("unfenced", "race", "with no fence"),
        ("half-filled", "uninitialised", "unwritten LDS"),
        ("half-cleared", "uninitialised", "unwritten global"),
        ("uncleared", "uninitialised", "never cleared"),
        ("other-barrier", "barrier-mismatch", "only some come"),
        ("divergent", "divergent-barrier", "only some come"),
        ("hasty", "missing-wait", "// no wait"),
    ];
    let modes = bugs.map(|(mode, ..)| mode).join(" ");
    let (_, summary) = outcome(&["--all", "--threads=1"], &wrong(), &modes);
    let mut found = listed(&summary);
    found.sort();
    let mut wanted = bugs.map(|(_, kind, marker)| at(kind, marker));
    wanted.sort();
    assert_eq!(found, wanted);
    assert_eq!(summary["launches_checked"], bugs.len());
}

#[test]
fn a_finding_has_the_work_item_the_allocation_the_launch_and_the_other_access() {
    let (reports, _) = outcome(&[], &wrong(), "after mirror");
    let (overrun, race) = (&reports[0], &reports[1]["finding"]);
    let place = &overrun["finding"]["place"];
    assert_eq!(
        (&place["workgroup"], &place["work_item"]),
        (&json!([4, 0, 0]), &json!([0, 0, 0]))
    );
    assert_eq!(
        overrun["memory"]["summary"],
        "0 bytes after an allocation of 4,096 bytes, which is argument `x`"
    );
    assert!(places(&overrun["launch"]["frames"]).contains(&at("run", "// the launch")));
    let other = places(&race["other"]["frames"]);
    assert_eq!(other, [at("mirror", "the racing read")]);
}

#[test]
fn bugs_that_end_or_hang_a_job_are_found_before_they_do() {
    for (mode, kind) in [
        ("host", "host-pointer"),
        ("stack", "stack-overrun"),
        ("deadlock", "deadlock"),
    ] {
        let job = Process::spawn(&check(&[], &wrong(), mode));
        assert_eq!(job.stderr.wait_for(r"Finding 1, ([a-z-]+):"), kind);
    }
}

#[test]
fn right_kernels_give_no_finding_and_keep_their_results() {
    let mut builds = vec![("gfx90a", "-O3"), ("gfx1100", "-O3")];
    if long() {
        builds.extend([("gfx90a", "-O0"), ("gfx1100", "-O0"), ("gfx942", "-O3")]);
    }
    for (gpu, level) in builds {
        let sample = Sample::new("check/right.hip").targets([gpu]).flags([level]);
        let mut command = Node::with(gpu).command(binary("wavestub"));
        let flags = "check --all --leak-check --tool memcheck,racecheck,initcheck,synccheck,waitcheck,nancheck";
        let ended = run(command
            .args(flags.split(' '))
            .arg(sample.build())
            .arg("waits"));
        assert_matches(
            &ended.stderr,
            r"^Summary: 0 findings\b.*\nChecked: 2\d of 2\d ",
        );
        assert_matches(&ended.stderr, "whole: await_host.*waits for the host");
        assert_contains(&ended.success(), "all is right");
    }
}

#[test]
fn nans_leaks_and_harmless_races_are_reported_on_request() {
    let modes = "nan same byte";
    let (_, usual) = outcome(&["--tool", "RaceCheck"], &wrong(), modes);
    assert_eq!((listed(&usual).len(), &usual["warnings"]), (0, &json!(1)));
    let flags = ["--tool=nancheck,racecheck", "--warnings", "--leak-check"];
    let wanted = [
        at("not-finite", "// overflows"),
        at("same-value-race", "void flag_all"),
        at("leak", "// the allocation"),
    ];
    assert_eq!(listed(&outcome(&flags, &wrong(), modes).1), wanted);
}

#[test]
fn a_budget_samples_the_grid_with_its_ends_and_flags_choose_launches() {
    let (_, sampled) = outcome(&["--budget", "2000"], &wrong(), "last-workgroup");
    assert_eq!(listed(&sampled), [at("out-of-bounds", "one too many")]);
    assert_eq!(sampled["workgroups"], 1024);
    assert!(sampled["workgroups_checked"].as_u64().unwrap() < 100);
    let flags = [
        "--kernel-name=bump",
        "--launch-skip=150",
        "--launch-count=1",
    ];
    let (_, chosen) = outcome(&flags, &wrong(), "mirror late");
    assert_eq!(listed(&chosen), [at("out-of-bounds", "one too many")]);
    assert_eq!(
        (&chosen["launches_checked"], &chosen["launches"]),
        (&json!(1), &json!(201))
    );
}

#[test]
fn a_ci_job_gets_an_exit_code_sarif_and_suppressions() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "--error-exitcode 9 --print-limit 1 --sarif log --gen-suppressions known";
    let flags = Vec::from_iter(flags.split(' '));
    let first = run(check(&flags, &wrong(), "after mirror").current_dir(&folder));
    assert_eq!(first.status, 9);
    assert_matches(&first.stderr, r"(?s)Finding 1, .*Summary: 2 findings");
    assert!(!first.stderr.contains("Finding 2"));
    let sarif: Value =
        serde_json::from_slice(&fs::read(folder.path().join("log")).unwrap()).unwrap();
    let race = &sarif["runs"][0]["results"][1];
    let line = &race["locations"][0]["physicalLocation"]["region"]["startLine"];
    assert_eq!(
        (&sarif["version"], &race["ruleId"], line),
        (
            &json!("2.1.0"),
            &json!("race"),
            &json!(wrong().line("the racing write"))
        )
    );
    let flags = ["--error-exitcode=9", "--suppressions=known"];
    let second = run(check(&flags, &wrong(), "after mirror").current_dir(&folder));
    assert_contains(&second.stderr, "Summary: 0 findings, 2 suppressed");
    assert_contains(&second.success(), "after: 1\n");
}

#[test]
fn children_are_checked_and_outlive_a_killed_check() {
    let line = r#""$0" mirror; awk '/TracerPid/ {print "tracer", $2}' /proc/$$/status; "$0" late total; echo "status $?""#;
    let mut command = Node::default().command(binary("wavestub"));
    command.args(["check", "--all", "sh", "-c", line]);
    let mut job = Process::spawn(command.arg(wrong().build()));
    let tracer = job.stdout.wait_for(r"tracer (\d+)\n");
    job.stderr.wait_for("Finding 1, race");
    job.stderr.wait_for("Finding 2, out-of-bounds");
    send_signal(tracer, "KILL");
    assert_matches(&job.finish().stdout, r"total: 0\nstatus 0");
}

#[test]
fn a_long_check_shows_its_progress_on_a_terminal() {
    let mut command = Node::default().command("script");
    let line = r#"exec "$WAVESTUB" check --all "$PROGRAM" endless"#;
    command.args(["--quiet", "--command", line, "/dev/null"]);
    command
        .env("WAVESTUB", binary("wavestub"))
        .env("PROGRAM", wrong().build());
    let job = Process::spawn(&command);
    job.stdout
        .wait_for(r"checking bump<float>: \d+ of 16000000 workgroups");
}

scenarios! {
    fn a_debugger_gets_the_job_at_its_first_finding(client) {
        let daemon = Daemon::start(&check(&["--wait", ":0"], &wrong(), "after"));
        let mut session = Session::connect(client, &wrong().build(), daemon);
        assert_eq!(session.frame().place(), wrong().at("one too many"));
        assert_eq!(session.work_item(), (4, 0));
        session.command("detach");
        assert_contains(&session.quit().stdout, "after: 1\n");
    }

    fn a_session_stops_at_a_finding_in_its_lane(client) {
        let launch = Launch::new(wrong().build()).flags(["--track"]);
        let mut session = launch.args(["half-filled"]).debug(client);
        session.run_to("main");
        session.monitor("set check on");
        assert_contains(&session.resume().text, "uninitialised: 4-byte read at LDS offset 0x1fc");
        assert_eq!(session.frame().place(), wrong().at("unwritten LDS"));
        assert_eq!(session.work_item(), (0, 0));
        assert_contains(&session.run_to_exit(0), "half-filled: 2\n");
    }
}
