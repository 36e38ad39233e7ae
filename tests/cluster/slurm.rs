//! Reaching the ranks of a running Slurm job.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use wavestub_harness::{
    Client, Daemon, Process, Session, assert_contains, assert_matches, binary, python_worker, run,
    scenarios, toolchain, wait_until,
};

use crate::{Cluster, job, words};

scenarios! {
    fn connect_reaches_a_running_rank_through_srun(client) {
        let cluster = Cluster::start();
        let running = cluster.start_job("srun -N2 -n4 $JOB end", 4);
        let (connect, socket) = ("$WAVESTUB connect --job 1 --rank 3", cluster.path("socket"));
        let (relay, target) = match client {
            Client::Gdb => ("cat".into(), format!("target remote | {}", words(&cluster.command(connect)).join(" "))),
            Client::Lldb => (
                format!("{connect} unix:{}", socket.display()),
                format!("process connect -p gdb-remote unix-connect://{}", socket.display()),
            ),
        };
        let process = Process::spawn(&cluster.command(&relay));
        if client == Client::Lldb {
            process.stderr.wait_for(r"(?s)Rank 3 of job 1 is process \d+ on second.*Listening on");
        }
        let local = client.pick(&["-iex", "set sysroot /"][..], &[]);
        let mut session = Session::open(client, local, Some(&job().build()), Daemon { process, port: 0 });
        session.command(&target);
        let rank = client.pick(r#"(char *)getenv("SLURM_PROCID")"#, r#"((char *(*)(const char *))getenv)("SLURM_PROCID")"#);
        assert_contains(&session.print(rank), r#""3""#);
        session.run_to(&job().at("cells[i] += step"));
        assert_eq!(session.integer("step"), 3);
        session.command("detach");
        session.quit();
        cluster.assert_right(running, 4);
    }
}

#[test]
fn a_snapshot_of_16_ranks_shows_the_odd_one_and_a_silent_node() {
    let cluster = Cluster::start();
    // Ranks under `wavestub run` have a tracer already. All but rank 5 only idle.
    let line = r#"srun -N2 --ntasks-per-node=8 sh -c '
        case $SLURM_PROCID in 5) exec $JOB end hang;; 1?) exec $WAVESTUB run $JOB end idle;; esac
        $JOB end idle'"#;
    let running = cluster.start_job(line, 16);
    // A rank that is caught between two sleeps is rightly shown apart.
    let awake = job().at("&& access(");
    let snapshot = wait_until("every rank sleeps", || {
        let snapshot = run(&cluster.command("$WAVESTUB snapshot --job 1"));
        (!snapshot.stdout.contains(&awake)).then_some(snapshot)
    });
    assert_contains(&snapshot.stderr, "2 of 2 nodes, 16 ranks");
    let tree = snapshot.success();
    assert_matches(
        &tree,
        r"\AStep 0: 16 ranks \(0-15\) on 2 nodes\n\nAt the same source lines:\n  rank 5 on first\n",
    );
    assert_matches(
        &tree,
        r"^Waves\n`- rank 5, 1 wave, polling memory\n +stuck at .*job.hip:\d+$",
    );
    assert_matches(&tree, r"main at .*job.hip:\d+");

    let refusal = run(&cluster.command("$WAVESTUB connect --job 1 --rank 16"));
    assert_contains(&refusal.stderr, "job 1 has no rank 16");
    let refusal = run(&cluster.command("$WAVESTUB snapshot --job 77"));
    assert_contains(&refusal.stderr, "job 77");

    let stall = r#"node=$(cat second.pid); kill -STOP $node
        $WAVESTUB snapshot --json --timeout 10 --job 1; status=$?; kill -CONT $node; exit $status"#;
    let partial = run(&cluster.command(stall));
    let merged: Value = serde_json::from_str(&partial.stdout).unwrap();
    assert_eq!(
        (partial.status, &merged["missing"][0]["node"]),
        (1, &json!("second"))
    );
    assert_eq!(merged["steps"][0]["ranks"], json!([0, 1, 2, 3, 4, 5, 6, 7]));
    cluster.assert_right(running, 16);
}

#[test]
fn under_srun_chosen_ranks_wait_and_cores_take_the_rank_and_host() {
    let cluster = Cluster::start();
    let mut running = cluster.start_job("srun -N2 -n3 $WAVESTUB --ranks 2 unix:%h.%r $JOB end", 2);
    let socket = running.stderr.wait_for(r"Listening on (/\S+/second\.2)\n");
    let mut gdb = Client::Gdb.command();
    let connect = words(&cluster.command("$WAVESTUB connect --job 1 --rank 2")).join(" ");
    gdb.args([
        "-batch",
        "-iex",
        "set sysroot /",
        "-ex",
        &format!("target remote | {connect}"),
    ]);
    assert!(fs::exists(socket).unwrap());
    let seen = run(gdb.args(["-ex", "detach"])).success();
    assert_contains(&seen, "ld-linux");
    fs::write(cluster.path("end"), "").unwrap();
    assert_eq!(
        running
            .finish()
            .success()
            .matches("ends with 0 wrong")
            .count(),
        3
    );

    run(&cluster.command("srun -N2 -n2 $WAVESTUB run --core core.%j.%h.%r $JOB end fault"));
    for name in ["core.2.first.0", "core.2.second.1"] {
        let mut report = crate::as_root(binary("wavestub").to_str().unwrap());
        let report = run(report.args(["snapshot", "--core"]).arg(cluster.path(name))).success();
        assert_contains(&report, "got SIGSEGV");
    }
}

#[test]
fn a_job_with_gpus_on_several_nodes_is_entered() {
    let cluster = Cluster::start();
    let running = cluster.start_job("srun -N2 -n2 --gpus=4 $JOB end idle", 2);
    let tree = run(&cluster.command("$WAVESTUB snapshot --timeout 20 --job 1")).success();
    assert_matches(&tree, r"\AStep 0: 2 ranks \(0-1\) on 2 nodes");
    cluster.assert_right(running, 2);
}

#[test]
fn a_job_of_several_parts_is_seen_whole_or_by_part() {
    let cluster = Cluster::start();
    let running = cluster.start_job(
        "srun -n1 -w first $JOB end idle : -n2 -w second --gpus=1 $JOB end idle",
        3,
    );
    for (name, ranks) in [
        ("1", json!([0, 1, 2])),
        ("1+0", json!([0])),
        ("1+1", json!([1, 2])),
    ] {
        let merged = run(&cluster.command(&format!(
            "$WAVESTUB snapshot --json --timeout 20 --job {name}"
        )));
        let merged: Value = serde_json::from_str(&merged.success()).unwrap();
        assert_eq!(merged["steps"][0]["ranks"], ranks, "{name}");
    }
    let linked = run(&cluster.command("$WAVESTUB connect --job 1 --rank 2 </dev/null"));
    assert_matches(&linked.stderr, r"Rank 2 of job 1 is process \d+ on second");
    cluster.assert_right(running, 3);
}

#[test]
fn every_worker_under_srun_torchrun_is_found_though_its_title_is_rewritten() {
    let cluster = Cluster::start();
    let mut torchrun = Command::new(toolchain().join("torch/bin/python"));
    torchrun.args([
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=3",
    ]);
    let (name, libraries) = python_worker(&mut torchrun).get_envs().next().unwrap();
    let variables = format!(
        "TITLE=VLLM::Worker {}={}",
        name.display(),
        libraries.unwrap().display()
    );
    let line = format!(
        "srun -n1 env {variables} {} hang end",
        words(&torchrun).join(" ")
    );
    let running = cluster.start_job(&line, 3);
    let tree = run(&cluster.command("$WAVESTUB snapshot --job 1")).success();
    assert_matches(&tree, r"\AStep 0: 3 ranks \(0-2\) on 1 node");
    assert_matches(&tree, r"- rank 1, 1 thread\n.* late at .*worker.py");
    let linked = run(&cluster.command("$WAVESTUB connect --job 1 --rank 2 </dev/null")).stderr;
    let pid = assert_matches(&linked, r"Rank 2 of job 1 is process (\d+)");
    running.stdout.wait_for(&format!("worker {pid} runs"));
    cluster.assert_right(running, 3);
}

#[test]
fn a_task_with_several_workers_shows_all_and_connect_chooses_one() {
    let cluster = Cluster::start();
    let running = cluster.start_job(
        "srun -n1 sh -c '$JOB end idle & sleep 1; $JOB end hang; wait'",
        2,
    );
    let tree = run(&cluster.command("$WAVESTUB snapshot --job 1")).success();
    assert_matches(&tree, r"(?s)stuck at.*rank 0, 2 threads");
    let connect = |more: &str| {
        run(&cluster.command(&format!(
            "$WAVESTUB connect --job 1 --rank 0 {more} </dev/null"
        )))
        .stderr
    };
    let second = assert_matches(&connect(""), r"--pid chooses: \d+, (\d+)").to_owned();
    assert_contains(
        &connect(&format!("--pid {second}")),
        &format!("is process {second} on"),
    );
    assert_contains(&connect("--pid 1"), "rank 0 has no process 1");
    cluster.assert_right(running, 2);
}
