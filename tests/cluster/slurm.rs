//! Reaching the ranks of a running Slurm job.

use std::fs;

use serde_json::{Value, json};
use wavestub_harness::{
    Client, Daemon, Process, Session, assert_contains, assert_matches, binary, run, scenarios,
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
    let snapshot = run(&cluster.command("$WAVESTUB snapshot --job 1"));
    assert_contains(&snapshot.stderr, "2 of 2 nodes, 16 ranks");
    let tree = snapshot.success();
    assert_matches(
        &tree,
        r"\AStep 0: 16 ranks \(0-15\) on 2 nodes\n\nAt the same source lines:\n  rank 5 on first\n",
    );
    assert_matches(
        &tree,
        r"^Waves\n`- rank 5, 1 wave\n +stuck at .*job.hip:\d+$",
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
