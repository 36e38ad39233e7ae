//! `wavestub run` and `wavestub snapshot`: answers with no client.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use wavestub_harness::{
    Daemon, Finished, Node, Process, Sample, Session, assert_contains, assert_matches, binary,
    captures, has_precise_memory, run, scenarios, status_after_fault, wave_size, words_after_fault,
};

fn faults() -> Sample {
    Sample::new("faults.hip")
}

fn host() -> Sample {
    Sample::new("host.c")
}

fn batch(node: Node, flags: &[&str], program: &Path, args: &[&str]) -> Command {
    let mut command = node.command(binary("wavestub"));
    command
        .arg("run")
        .args(flags)
        .arg("--")
        .arg(program)
        .args(args);
    command
}

fn on_host(flags: &[&str], args: &[&str]) -> Command {
    batch(Node::bare(), flags, &host().build(), args)
}

/// Runs `faults.hip` so that its `store` kernel faults exactly.
fn on_gpu(flags: &[&str], mode: &str) -> Command {
    let exact = if has_precise_memory() {
        "--precise-memory"
    } else {
        "--autostep=store"
    };
    batch(
        Node::default(),
        &[&[exact], flags].concat(),
        &faults().build(),
        &[mode],
    )
}

fn json_in(text: &str) -> Value {
    serde_json::from_str(assert_matches(text, r"^\{.*")).unwrap()
}

fn functions(group: &Value) -> Vec<&str> {
    let frames = group["frames"].as_array().unwrap().iter();
    frames
        .map(|frame| frame["function"].as_str().unwrap_or("??"))
        .collect()
}

#[test]
fn streams_arguments_and_exit_status_pass_through() {
    let mut job = Process::spawn(&on_host(&[], &["echo", "a b", "$HOME", "--json"]));
    job.write("a line\n");
    let Finished {
        status,
        stdout,
        stderr,
    } = job.finish();
    assert_eq!(
        (status, stdout.as_str()),
        (0, "[a b][$HOME][--json] read a line\n")
    );
    assert!(
        stderr.lines().count() <= 1,
        "more than the lack of a GPU: {stderr}"
    );
    assert_eq!(run(&on_host(&[], &["exit", "42"])).status, 42);
}

#[test]
fn signals_pass_through_and_a_handled_one_is_no_fault() {
    for signal in ["10", "40", "11"] {
        let job = run(&on_host(&[], &["signal", signal]));
        assert!(!job.stderr.contains("Process"), "{}", job.stderr);
        assert_eq!(job.success(), format!("caught {signal}\n"));
    }
    let mut job = Process::spawn(&on_host(&[], &["spin"]));
    job.stdout.wait_for("spinning");
    job.signal("SIGTERM");
    assert_eq!(job.finish().status, 128 + 15);
}

#[test]
fn a_sound_gpu_program_runs_as_if_alone() {
    let alone = run(Node::default().command(faults().build()).arg("trap"));
    let job = run(&batch(Node::default(), &[], &faults().build(), &["trap"]));
    assert_eq!(
        (job.status, job.stdout.as_str(), job.stderr.as_str()),
        (0, "finished\n", alone.stderr.as_str())
    );
}

#[test]
fn a_wrapper_that_execs_the_program_is_followed() {
    let program = faults().build();
    let args = [program.to_str().unwrap(), "assert"];
    let job = run(&batch(Node::default(), &[], Path::new("env"), &args));
    assert_matches(
        &job.stderr,
        &format!("check_index at .*{}$", faults().at("assert(i")),
    );
}

#[test]
fn a_host_fault_gives_its_address_backtrace_and_locals() {
    for sample in [host(), host().compiler("gcc")] {
        let job = run(&batch(Node::bare(), &[], &sample.build(), &["crash"]));
        assert_eq!(job.status, 128 + 11);
        assert_matches(
            &job.stderr,
            r"^Process \d+ \(host\) got SIGSEGV: .* at 0x18$",
        );
        assert_matches(
            &job.stderr,
            &format!(
                r"#0 +crash at /.*{}\n +nowhere = 0x18\n +#1 +main",
                host().at("return *nowhere")
            ),
        );
        assert_contains(&job.stderr, "argc = 2");
    }
}

#[test]
fn a_backtrace_leads_through_a_signal_handler_to_the_fault() {
    let report = json_in(&run(&on_host(&["--json"], &["handled-crash"])).stderr);
    let mut ours = functions(&report["groups"][0]);
    ours.retain(|name| ["die_again", "crash", "crash_into_handler", "main"].contains(name));
    assert_eq!(ours, ["die_again", "crash", "crash_into_handler", "main"]);
}

#[test]
fn a_gpu_fault_gives_its_line_work_item_address_and_locals_once() {
    let job = run(&on_gpu(&[], "store"));
    assert_eq!(job.status, status_after_fault());
    assert_eq!(captures(&job.stderr, "^Process ").len(), 1);
    for pattern in [
        r"got SIGSEGV: memory violation: 4-byte write at 0x12345678",
        r"^  kernel store, workgroup \(2,0,0\), work-item \(37,0,0\)",
        &format!(
            r"#0 +put at .*{}\n +where = 0x12345678\n +value = 293\n",
            faults().at("*where = value")
        ),
        &format!(
            r"#1 +store at .*{}\n(?: +\w+ = .*\n)* +i = 293\n",
            faults().at("= put(target, i)")
        ),
        r"main at .*faults.hip:\d+",
        words_after_fault(),
    ] {
        assert_matches(&job.stderr, pattern);
    }
}

#[test]
fn an_approximate_fault_says_so() {
    let job = run(&batch(
        Node::default(),
        &["--no-replay"],
        &faults().build(),
        &["store"],
    ));
    assert_matches(&job.stderr, "approximate.*--(?:precise-memory|autostep)");
}

#[test]
fn like_waves_fold_together_in_json() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.json");
    let job = run(&on_gpu(
        &["--json", "--output", path.to_str().unwrap()],
        "stores",
    ));
    assert_eq!(job.status, status_after_fault());
    let report = json_in(&fs::read_to_string(path).unwrap());
    assert_eq!(
        (&report["version"], &report["program"]),
        (&json!(1), &json!("faults"))
    );
    assert_eq!(report["fault"]["address"], "0x12345678");
    assert_eq!(report["fault"]["exact"], true);
    let groups = report["groups"].as_array().unwrap();
    assert_eq!(
        groups
            .iter()
            .filter(|group| group["state"] == "faulted")
            .count(),
        1
    );
    assert_eq!(functions(&groups[0]), ["put", "store"]);
    assert_eq!(
        groups[0]["frames"][0]["line"],
        faults().line("*where = value")
    );
    assert_eq!(
        groups[0]["frames"][0]["locals"][0],
        json!({"name": "where", "value": "0x12345678"})
    );
    let waves = groups.iter().filter_map(|group| group["waves"].as_array());
    assert!((1..=384 / wave_size()).contains(&waves.flatten().count()));
}

#[test]
fn a_report_that_cannot_be_saved_is_printed() {
    let job = run(&on_host(&["--output", "/dev/full"], &["crash"]));
    assert_matches(
        &job.stderr,
        "cannot write /dev/full: No space(?s).*nowhere = 0x18",
    );
    assert_eq!(job.status, 128 + 11);
}

scenarios! {
    fn a_faulted_job_waits_for_a_debugger(client) {
        let daemon = Daemon::start(&on_gpu(&["--wait", "localhost:0"], "store"));
        let mut session = Session::connect(client, &faults().build(), daemon);
        assert_eq!(session.frame().place(), faults().at("*where = value"));
        assert_eq!(session.work_item(), (2, 37));
        session.command("detach");
        assert_contains(&session.quit().stderr, words_after_fault());
    }
}

/// Starts the hanging job, runs `commands` on its node with its pid in `$pid`, and releases it.
fn beside_a_hang(commands: &str) -> String {
    let script = format!(
        r#"set -e
        coproc "$1" hang
        job=$COPROC_PID
        exec 3<&"${{COPROC[0]}}" 4>&"${{COPROC[1]}}"
        read -r _ pid <&3
        wavestub=$0
        {commands}
        echo >&4
        cat <&3
        wait "$job""#
    );
    let mut command = Node::default().command("bash");
    // Without this, some GPUs do not record the dispatch of a wave that starts undebugged.
    command.env("HSA_ENABLE_DEBUG", "1");
    let output = run(command
        .args(["-c", &script])
        .arg(binary("wavestub"))
        .arg(faults().build()));
    output
        .success()
        .strip_suffix("finished\n")
        .expect("the job is unharmed")
        .into()
}

#[test]
fn a_snapshot_groups_waves_marks_the_barrier_and_leaves_the_job_unharmed() {
    // The waves that pass take a moment to reach the barrier.
    let output = beside_a_hang(
        r#"until "$wavestub" snapshot "$pid" | grep -q barrier; do :; done
        for round in $(seq 50); do "$wavestub" snapshot "$pid" --json; done
        "$wavestub" snapshot "$pid""#,
    );
    let waves = 64 / wave_size();
    assert_matches(
        &output,
        &format!(
            r"^{waves} waves? waiting at a barrier in workgroup \(1,0,0\)\n(?:  #.*\n)*.* hang at .*{}$",
            faults().at("  __syncthreads")
        ),
    );
    assert_matches(
        &output,
        &format!(
            r"^{waves} waves? in workgroup \(1,0,0\)\n  #0 +hang at .*{}$",
            faults().at("while (!*released)")
        ),
    );
    assert_matches(&output, &format!(r"main at .*{}$", faults().at("getchar")));
    let reports: Vec<_> = captures(&output, r"^\{.*")
        .into_iter()
        .map(json_in)
        .collect();
    assert_eq!(reports.len(), 50);
    let last = &reports[49];
    assert_eq!(last["fault"], Value::Null);
    assert_eq!(last["groups"][0]["state"], "at_barrier");
    assert_eq!(last["groups"][0]["waves"][0]["kernel"], "hang");
}

#[test]
fn a_snapshot_shows_a_job_with_no_gpu() {
    let mut job = Process::spawn(Command::new(host().build()).arg("spin"));
    let pid = job.stdout.wait_for(r"spinning (\d+)\n");
    let report = run(Command::new(binary("wavestub")).args(["snapshot", &pid])).success();
    assert_matches(
        &report,
        &format!(r"^1 host thread: {pid} \(host\)\n(?:.*\n)*.* spin at .*\n.* main at "),
    );
    job.signal("SIGTERM");
    assert_eq!(job.finish().status, 128 + 15);
}

#[test]
fn a_snapshot_of_no_process_is_refused() {
    let refusal = run(Command::new(binary("wavestub")).args(["snapshot", "2147483647"]));
    assert_contains(&refusal.stderr, "there is no process 2147483647");
    assert_eq!(refusal.status, 1);
}

#[test]
fn reports_merge_however_they_are_laid_out() {
    let folder = tempfile::tempdir().unwrap();
    let mut report = json_in(&run(&on_host(&["--json"], &["crash"])).stderr);
    let reports = [0, 1].map(|rank| {
        report["rank"] = json!(rank);
        report.clone()
    });
    let merged = |text: String| {
        let path = folder.path().join("reports.json");
        fs::write(&path, text).unwrap();
        run(Command::new(binary("wavestub"))
            .args(["snapshot", "--merge"])
            .arg(path))
    };
    let [first, second] = &reports;
    let plain = merged(format!("{first}\n{second}\n")).success();
    assert_contains(&plain, "2 ranks");
    let indented = format!("\u{feff}{first:#}\n\n{second:#}").replace('\n', "\r\n");
    assert_eq!(merged(indented).success(), plain);
    let cut = format!("{first}\n{}", &format!("{second:#}")[..200]);
    assert_contains(
        &merged(cut).stderr,
        "reports.json:2: this is no report in JSON",
    );
}

#[test]
fn host_frames_come_from_a_separate_debug_file() {
    let folder = tempfile::tempdir().unwrap();
    let line = r#"llvm-objcopy-22 --only-keep-debug "$0" kept.debug &&
        llvm-objcopy-22 --strip-all --add-gnu-debuglink=kept.debug "$0" stripped"#;
    run(Command::new("sh")
        .args(["-c", line])
        .arg(host().build())
        .current_dir(&folder))
    .success();
    let look = || {
        let job = Process::spawn(Command::new(folder.path().join("stripped")).arg("spin"));
        let pid = job.stdout.wait_for(r"spinning (\d+)\n");
        run(Command::new(binary("wavestub")).args(["snapshot", "--verbose", &pid])).success()
    };
    let linked = look();
    assert_matches(&linked, r" spin at .*host.c:\d+\n.* main at ");
    // The C library's is found by its build id.
    assert_matches(&linked, r"__libc_start_call_main at .*\.h:\d+");
    fs::copy(faults().build(), folder.path().join("kept.debug")).unwrap();
    assert!(
        !look().contains(" at /"),
        "another program's file is not used"
    );
}
