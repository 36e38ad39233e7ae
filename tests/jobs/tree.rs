//! The processes below the one that `wavestub run` starts.

use std::fs;
use std::process::Command;

use serde_json::json;
use wavestub_harness::{
    Client, Daemon, Process, Session, assert_contains, assert_matches, run, status_after_fault,
};

use crate::{batch, owners, reports_in};

/// A shell line under `wavestub run`, in which `$0` is the sample.
fn shell(flags: &[&str], line: &str) -> Command {
    let mut command = batch(flags, "sh");
    command.args(["-c", line]).arg(owners().build());
    command
}

#[test]
fn a_fault_is_found_however_its_process_was_started() {
    let python = |code: &str| {
        format!(
            r#"/usr/bin/python3 -c 'import os, subprocess, sys; a = sys.argv[1:]; {code}' "$0" null"#
        )
    };
    let ways = [
        r#"("$0" null; true)"#.into(),
        r#"setsid --fork --wait "$0" null"#.into(),
        r#"timeout 100 "$0" null"#.into(),
        python("subprocess.run(a, start_new_session=True)"),
        python("os.waitpid(os.posix_spawn(a[0], a, os.environ), 0)"),
        python("import threading; threading.Thread(target=subprocess.run, args=[a]).start()"),
    ];
    for way in ways {
        let ended = run(&shell(&["--json"], &format!("{way}; exit 7")));
        let reports = reports_in(&ended.stderr);
        assert_eq!(
            (ended.status, reports.len()),
            (7, 1),
            "{way}: {}",
            ended.stderr
        );
        assert_eq!(
            (&reports[0]["program"], &reports[0]["memory"]["relation"]),
            (&json!("owners"), &json!("null"))
        );
    }
    let unwatched = run(&shell(&["--no-children"], r#""$0" null; exit 7"#));
    assert!(
        unwatched.status == 7 && !unwatched.stderr.contains("got SIGSEGV"),
        "{}",
        unwatched.stderr
    );
}

#[test]
fn each_worker_has_its_rank_and_like_reports_fold() {
    let line =
        r#"RANK=0 "$0" null & RANK=1 "$0" null & RANK=2 "$0" freed & RANK=3 "$0" fine; wait"#;
    let text = run(&shell(&[], line)).stderr;
    let count = |part: &str| text.matches(part).count();
    assert_eq!(
        (
            count(" of rank "),
            count("Launch: "),
            count("at the same place as process")
        ),
        (3, 2, 1),
        "{text}"
    );

    let folder = tempfile::tempdir().unwrap();
    let mut named = shell(&["--json", "--output", "r.%r", "--core", "core"], line);
    run(named.current_dir(&folder)).success();
    for rank in 0..3 {
        let report =
            &reports_in(&fs::read_to_string(folder.path().join(format!("r.{rank}"))).unwrap())[0];
        assert_eq!(
            (&report["rank"], &report["same_as"]),
            (&json!(rank), &json!(null))
        );
    }
    assert_eq!(
        fs::read_dir(&folder).unwrap().count(),
        3 + 3,
        "each has a report and a core"
    );
}

#[test]
fn the_run_ends_with_its_program_unless_told_to_await_the_rest() {
    let folder = tempfile::tempdir().unwrap();
    let line = r#"(until [ -e go ]; do sleep 0.05; done; "$0" fine >out) </dev/null >/dev/null 2>&1 & exit 3"#;
    // The simulator ends with its command, so a shell keeps it.
    let inner = shell(&[], line);
    let (wavesim, words) = (inner.get_program(), Vec::from_iter(inner.get_args()));
    let split = words.iter().position(|word| *word == "--").unwrap() + 1;
    let keeper =
        r#""$@"; echo "status $?"; touch go; until grep -qs ends out; do sleep 0.05; done"#;
    let mut command = Command::new(wavesim);
    command
        .args(&words[..split])
        .args(["sh", "-c", keeper, "sh"])
        .args(&words[split..]);
    assert_contains(&run(command.current_dir(&folder)).success(), "status 3");

    let awaited = run(&shell(
        &["--await-children"],
        r#"(sleep 0.5; "$0" null) & exit 3"#,
    ));
    assert_eq!(awaited.status, 3);
    assert_contains(&awaited.stderr, "a null pointer plus");
}

#[test]
fn a_debugger_gets_the_worker_that_faulted() {
    let line = r#"RANK=2 "$0" null; echo "the worker gave $?""#;
    let daemon = Daemon::start(&shell(&["--wait", ":0"], line));
    let mut session = Session::connect(Client::Gdb, &owners().build(), daemon);
    assert_eq!(session.frame().function, "poke");
    assert_contains(&session.monitor("whose"), "a null pointer plus 1,200 bytes");
    session.command("detach");
    let ended = session.quit();
    assert_matches(
        &ended.stdout,
        &format!("the worker gave {}", status_after_fault()),
    );
}

#[test]
fn workers_outlive_a_killed_wavestub() {
    let folder = tempfile::tempdir().unwrap();
    let line = r#"echo "tracer $(awk '/TracerPid/ {print $2}' /proc/$$/status)"; "$0" await go; echo "status $?""#;
    let mut job = Process::spawn(shell(&["--hang-after", "0.3"], line).current_dir(&folder));
    let tracer = job.stdout.wait_for(r"tracer (\d+)\n");
    job.stderr.wait_for("may hang");
    wavestub_harness::send_signal(tracer, "KILL");
    fs::write(folder.path().join("go"), "").unwrap();
    assert_contains(&job.finish().stdout, "the program ends\nstatus 0");
}
