//! Threads that cannot be stopped, or that have ended, hold nothing up.

use std::fs;
use std::process::Command;

use wavestub_harness::{
    Daemon, Process, Session, assert_contains, assert_matches, captures, run, scenarios, wait_until,
};

use crate::{troubles, wavestub};

/// The program and its id, once one of its threads is in the kernel's `state`.
fn job_with(mode: &str, state: &str) -> (Process, String) {
    let job = Process::spawn(Command::new(troubles()).arg(mode));
    let pid = job.stdout.wait_for(r"ready (\d+)\n");
    wait_until("a thread is in that state", || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let mut all = threads.filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
        all.find(|status| status.contains(&format!("State:\t{state}")))
    });
    (job, pid)
}

#[test]
fn a_snapshot_says_where_a_stuck_thread_waits() {
    let (mut job, pid) = job_with("stuck", "D");
    let report = run(&wavestub(&["snapshot", &pid])).success();
    assert_matches(&report, r"\(troubles, stuck in .+\)\n +#0 +\w*vfork");
    assert_contains(&report, "keep_ticking at");
    let report = run(&wavestub(&["snapshot", "--json", &pid])).success();
    assert_eq!(captures(&report, r#""stuck_in":"\w"#).len(), 1);
    assert_contains(&job.finish().success(), "finished");
}

#[test]
fn a_snapshot_shows_a_process_whose_first_thread_has_ended() {
    let (mut job, pid) = job_with("main-exits", "Z");
    assert_contains(
        &run(&wavestub(&["snapshot", &pid])).success(),
        "await_end_of_input at",
    );
    assert_contains(&job.finish().success(), "finished");
}

scenarios! {
    fn the_other_threads_are_debugged_beside_a_stuck_one(client) {
        let (mut job, pid) = job_with("stuck", "D");
        let daemon = Daemon::start(&wavestub(&["--attach", ":0", &pid]));
        let mut session = Session::connect(client, &troubles(), daemon);
        assert_eq!(session.threads().len(), 3);
        let breakpoint = session.break_at("tick");
        for _ in 0..3 {
            session.resume_to(breakpoint);
        }
        session.command("detach");
        assert_eq!(session.quit().status, 0);
        assert_contains(&job.finish().success(), "finished");
    }

    fn a_process_whose_first_thread_has_ended_is_debugged(client) {
        let (mut job, pid) = job_with("main-exits", "Z");
        let daemon = Daemon::start(&wavestub(&["--attach", ":0", &pid]));
        let mut session = Session::connect(client, &troubles(), daemon);
        assert!(session.backtrace().iter().any(|frame| frame.function == "await_end_of_input"));
        session.command("detach");
        session.quit();
        assert_contains(&job.finish().success(), "finished");
    }
}
