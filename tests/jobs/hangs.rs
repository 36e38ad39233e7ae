//! `run --hang-after`, and what waves wait for.

use std::fs;

use serde_json::json;
use wavestub_harness::{Process, assert_contains, assert_matches, run};

use crate::{batch, owners, reports_in};

#[test]
fn a_hang_is_reported_once_with_what_it_polls_and_the_job_goes_on() {
    for level in ["-O0", "-O3"] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = batch(&["--hang-after", "0.4"], owners().flags([level]).build());
        let mut job = Process::spawn(command.args(["await", "go"]).current_dir(&folder));
        job.stderr.wait_for(r"(?s)keeps reading.*Not shown");
        std::thread::sleep(std::time::Duration::from_secs(1));
        fs::write(folder.path().join("go"), "").unwrap();
        let ended = job.finish();
        let waits = ended.stderr.matches("keeps reading").count();
        assert_eq!(waits, 1, "{}", ended.stderr);
        assert_matches(
            &ended.stderr,
            r"may hang: no work has completed for [\d.]+ s on GPU 0",
        );
        assert_matches(
            &ended.stderr,
            r"keeps reading 4 bytes at 0x\w+, and finds 0x4; that is 0 bytes into an allocation of 4 bytes, which is argument `flag`",
        );
        assert_contains(&ended.success(), "the program ends");
    }
}

#[test]
fn a_lock_that_a_wave_holds_against_itself_shows_as_taken() {
    let job = Process::spawn(batch(&["--json", "--hang-after", "1"], owners().build()).arg("spin"));
    let report = &reports_in(&job.stderr.wait_for(r"(\{.*polls.*)\n"))[0];
    assert_eq!(report["hang"]["gpus"], json!([0]));
    assert_eq!(report["groups"][0]["waits_for"]["polls"][0]["value"], "0x1");
}

#[test]
fn an_idle_gpu_is_no_hang() {
    let ended = run(batch(&["--hang-after", "0.7"], owners().build()).arg("idle"));
    assert!(!ended.stderr.contains("may hang"), "{}", ended.stderr);
    assert_contains(&ended.success(), "the program ends");
    assert_contains(
        &run(&batch(&["--hang-after", "0"], "true")).stderr,
        "from 0.1",
    );
}
