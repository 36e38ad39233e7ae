//! Streams, signals, exit status and the ends of processes.

use std::fs;

use wavestub_harness::{Finished, Node, Process, assert_contains, run, wait_until};

use crate::devices;

fn shell(script: &str) -> std::process::Command {
    let mut command = Node::with("gfx90a").command("sh");
    command.args(["-c", script]);
    command
}

fn has_ended(pid: &str) -> Option<()> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    (status.is_empty() || status.contains("State:\tZ")).then_some(())
}

#[test]
fn streams_and_exit_status_pass_through() {
    let mut process = Process::spawn(&shell("read word; echo out $word; echo err >&2; exit 42"));
    process.write("in\n");
    let Finished {
        status,
        stdout,
        stderr,
    } = process.finish();
    assert_eq!((status, &*stdout, &*stderr), (42, "out in\n", "err\n"));
}

#[test]
fn a_signal_reaches_the_command_and_its_death_by_one_is_repeated() {
    let mut process = Process::spawn(&shell(
        "trap 'echo caught; kill -40 $$' TERM; echo ready; while :; do sleep 0.05; done",
    ));
    process.stdout.wait_for("(ready)");
    process.signal("SIGTERM");
    let finished = process.finish();
    assert_eq!(
        (finished.status, &*finished.stdout),
        (128 + 40, "ready\ncaught\n")
    );
}

#[test]
fn a_missing_command_and_bad_flags_are_named() {
    let missing = run(&Node::with("gfx90a").command("/no/such/program"));
    assert_eq!(missing.status, 127);
    assert_contains(&missing.stderr, "cannot run /no/such/program");
    for (node, cause) in [
        (Node::with("gfx90a,gfx7"), "there is no GPU \"gfx7\""),
        (
            Node::with("gfx90a").flags(["--driver", "new"]),
            "a version is two numbers",
        ),
        (Node::with(&["gfx90a"; 65].join(",")), "at most 64 GPUs"),
    ] {
        let refused = run(&node.command("true"));
        assert_ne!(refused.status, 0);
        assert_contains(&refused.stderr, cause);
    }
}

#[test]
fn a_forked_child_and_a_new_image_get_gpus_of_their_own() {
    let output = run(Node::with("gfx90a")
        .command(devices(["gfx90a"]))
        .arg("fork"))
    .success();
    assert_eq!(output, "1 GPUs: 261 776 0\n".repeat(3));
}

#[test]
fn the_gpu_serves_others_while_a_kernel_hangs_and_after_its_process_is_killed() {
    let script = "$0 hang & read line; $0; kill -KILL $!; wait; $0";
    let mut process = Process::spawn(shell(script).arg(devices(["gfx90a"])));
    process.stdout.wait_for("(hangs)");
    process.write("\n");
    assert_eq!(
        process
            .finish()
            .success()
            .matches("1 GPUs: 261 776 0")
            .count(),
        3
    );
}

#[test]
fn killing_wavesim_leaves_no_process_on_its_gpu_and_the_next_run_clears_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = shell("$0 hang; true");
    let mut process = Process::spawn(
        command
            .arg(devices(["gfx90a"]))
            .env("TMPDIR", folder.path()),
    );
    let grandchild = process.stdout.wait_for(r"process (\d+) hangs");
    process.signal("SIGKILL");
    wait_until("the program has ended", || has_ended(&grandchild));
    assert_contains(&process.finish().stderr, "the simulator has ended");

    let nodes = || {
        let names = fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        names
            .filter(|name| name.to_string_lossy().starts_with("wavesim"))
            .count()
    };
    assert_eq!(nodes(), 1);
    run(shell("true").env("TMPDIR", folder.path())).success();
    assert_eq!(nodes(), 0);
}
