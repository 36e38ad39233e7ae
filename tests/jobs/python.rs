//! Python's frames, and workers under the real torchrun.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use wavestub_harness::{
    Node, Process, Sample, assert_contains, assert_matches, binary, long, python_worker, run,
    toolchain, wait_until,
};

use crate::{batch, places, reports_in};

fn at(function: &str, marker: &str) -> String {
    format!("{function} {}", Sample::new("worker.py").at(marker))
}

fn python_places(frames: &Value) -> Vec<String> {
    let own = frames
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["origin"] == "python");
    places(&own.cloned().collect())
}

fn in_torch(program: &str) -> PathBuf {
    toolchain().join("torch/bin").join(program)
}

fn torchrun(command: &mut Command, workers: u32) -> &mut Command {
    command.args([
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]);
    python_worker(command.arg(format!("--nproc-per-node={workers}")))
}

#[test]
fn every_version_of_python_gives_the_stacks_of_the_launch_and_of_its_threads() {
    let conda = ["python-3.10", "torch", "python-3.13", "python-3.14"]
        .map(|it| toolchain().join(it).join("bin/python"));
    for python in conda.into_iter().chain(["/usr/bin/python3".into()]) {
        let folder = tempfile::tempdir().unwrap();
        let mut command = batch(&["--json", "--core", "core"], &python);
        let ended = run(python_worker(&mut command)
            .arg("fault")
            .current_dir(&folder));
        let mut reader = Node::bare().command(binary("wavestub"));
        let saved = run(reader
            .args(["snapshot", "--json", "--core", "core"])
            .current_dir(&folder));
        for report in reports_in(&(ended.stderr.clone() + &saved.success())) {
            let launch = &report["launches"][0]["frames"];
            let wanted = [
                at("launch", "# the launch"),
                at("layers", "# the layer"),
                at("forward", "# the model"),
            ];
            assert_eq!(python_places(launch)[..3], wanted, "{python:?}");
            assert!(
                !launch.to_string().contains("_PyEval_EvalFrame"),
                "{launch}"
            );
            let allocation = python_places(&report["memory"]["allocation"]["allocated"]["frames"]);
            assert_eq!(
                allocation[0],
                at("allocate", "# the allocation"),
                "{python:?}"
            );
            let groups = report["groups"].as_array().unwrap().iter();
            let threads = Vec::from_iter(groups.flat_map(|group| python_places(&group["frames"])));
            assert_matches(
                &threads.join("\n"),
                r"^forward worker.py:\d+\n<module> worker.py:\d+$",
            );
        }
        assert_eq!(reports_in(&ended.stderr).len(), 1, "{}", ended.stderr);
    }
}

#[test]
fn a_name_from_python_stays_text() {
    let report =
        |flags| run(python_worker(&mut batch(flags, "/usr/bin/python3")).arg("odd-name")).stderr;
    let text = report(&[]);
    assert!(
        text.contains("f\\u{1b}[31m\"é世\\n at ") && !text.contains('\x1b'),
        "{text}"
    );
    let frames = &reports_in(&report(&["--json"]))[0]["launches"][0]["frames"];
    assert!(
        frames
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["function"] == "f\x1b[31m\"é世\n"),
        "{frames}"
    );
}

#[test]
fn under_torchrun_a_worker_that_faults_has_its_ranks() {
    let mut command = batch(&["--json"], in_torch("python"));
    let ended = run(torchrun(&mut command, 2)
        .arg("fault")
        .env("TITLE", "VLLM::Worker"));
    // torchrun ends the other workers when one fails.
    let reports = reports_in(&ended.stderr);
    assert!(ended.status == 1 && !reports.is_empty(), "{}", ended.stderr);
    for report in reports {
        let rank = report["rank"].as_u64().unwrap();
        assert_eq!(
            (&report["local_rank"], &report["memory"]["distance"]),
            (&json!(rank), &json!(64 + 4 * rank))
        );
    }
}

#[test]
fn a_snapshot_of_torchrun_shows_every_worker_and_the_odd_one() {
    let script = r#""$@" & until [ -e look ]; do sleep 0.05; done
        until "$0" snapshot $! >text && grep -q '^Unlike.*rank 1\.' text; do :; done
        # A worker can be caught between two sleeps.
        until "$0" snapshot --json $! >json && "$0" snapshot --merge json | grep '^  2 ranks' >&2; do :; done
        "$0" snapshot --json --no-children $! >alone
        touch go; wait $!"#;
    let (wavestub, python) = (binary("wavestub"), in_torch("python"));
    let tracers = [&[wavestub.to_str().unwrap(), "run"][..], &[]];
    for &tracer in &tracers[..if long() { 2 } else { 1 }] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Node::default().command("sh");
        command
            .args(["-c", script])
            .arg(&wavestub)
            .args(tracer)
            .arg(&python);
        let command = torchrun(&mut command, 3)
            .args(["hang", "go"])
            .env("TITLE", "VLLM::Worker");
        let mut job = Process::spawn(command.current_dir(&folder));
        wait_until("the workers run", || {
            (job.stdout.text().matches(" runs").count() == 3).then_some(())
        });
        fs::write(folder.path().join("look"), "").unwrap();
        assert_eq!(job.finish().success().matches("with 0 wrong").count(), 3);

        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        let text = read("text");
        assert_contains(&text, "Unlike the rest: rank 1. Alike: 2 ranks (0,2).");
        assert_matches(
            &text,
            r"(?s)keeps reading 4 bytes.*collective at \S*worker.py.*^At the same places: process \d+ \(rank [02]\)",
        );
        assert_matches(&text, r"wait_for_file at .*\n.* late at ");
        let first = &reports_in(&read("json"))[0];
        let all = first["others"].as_array().unwrap().iter();
        let mut ranks = Vec::from_iter(all.filter_map(|it| it["rank"].as_u64()));
        ranks.sort_unstable();
        assert_eq!((ranks, &first["rank"]), (vec![0, 1, 2], &Value::Null));
        assert_eq!(reports_in(&read("alone"))[0]["others"], Value::Null);
        let merged = run(Command::new(&wavestub)
            .args(["snapshot", "--merge", "json"])
            .current_dir(&folder));
        assert_matches(
            &merged.success(),
            r"same source lines:\n  rank 1 .*\n  2 ranks \(0,2\)",
        );
    }
}
