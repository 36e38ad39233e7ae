//! Several GPUs in one process, and several processes on one GPU.

use std::collections::BTreeMap;

use wavestub_harness::{
    Client, Daemon, Launch, Node, Process, Sample, Session, assert_contains, assert_matches,
    binary, root, scenarios,
};

use crate::{assert_finishes, at, debug, each_hit, has_register, job, launcher, mirror};

const MIXED: &str = "gfx942,gfx942,gfx1100";

pub fn relay() -> Sample {
    Sample::new(root().join("tests/targets/relay.hip")).targets(["gfx942", "gfx1100"])
}

/// Stops once on each of HIP's devices. Gives the GPU of each, and whether it has the registers of gfx9.
fn devices_visited(client: Client, visible: &str) -> Vec<(String, bool)> {
    let launch = Launch::new(relay().build()).on(Node::with(MIXED));
    let mut session = launch.env("ROCR_VISIBLE_DEVICES", visible).debug(client);
    let breakpoint = session.break_at(&relay().at("cells[threadIdx.x] +="));
    let count = visible.split(',').count();
    let visit = |device| {
        session.resume_to(breakpoint);
        assert_eq!(session.integer("device"), device as i64);
        let name = session.thread().name;
        let gpu = assert_matches(&name, r"^wave \d+ stamp \(0,0,0\)/0 on (GPU \d)$");
        (gpu.to_owned(), !has_register(&mut session, "s105"))
    };
    let visited = (0..count).map(visit).collect();
    let sum = 32 * count * (count + 1) / 2;
    assert_eq!(session.run_to_exit(0), format!("{count} GPUs, sum {sum}\n"));
    visited
}

/// Two daemons on one node, each with a launcher of its own. The second is seen through its log.
fn two_jobs(client: Client, chip: &str) -> [Session; 2] {
    let log = tempfile::NamedTempFile::new().unwrap();
    let script = r#"log=$1; shift; "$@" >"$log" 2>&1 & "$@"; wait"#;
    let mut command = Node::with(chip).command("sh");
    command.args(["-c", script, "sh"]).arg(log.path());
    command.arg(binary("wavestub")).arg("localhost:0");
    command.arg(launcher()).arg(job(0, &mirror(chip)));
    let first = Daemon::start(&command);
    let mut follow = std::process::Command::new("tail");
    let process = Process::spawn(follow.args(["-n+1", "-f", "-s0.1"]).arg(log.path()));
    let port = process.stdout.wait_for(r"Listening on port (\d+)\D");
    let port = port.parse().unwrap();
    [first, Daemon { process, port }].map(|daemon| Session::connect(client, &launcher(), daemon))
}

scenarios! {
    fn one_breakpoint_stops_a_hip_program_on_each_gpu_of_a_mixed_node(client) {
        let expected = [("GPU 0", true), ("GPU 1", true), ("GPU 2", false)];
        assert_eq!(devices_visited(client, "0,1,2"), expected.map(|(gpu, old)| (gpu.into(), old)));
    }

    fn gpus_keep_the_nodes_numbers_when_the_runtime_hides_or_reorders_them(client) {
        let expected = [("GPU 2", false), ("GPU 0", true)];
        assert_eq!(devices_visited(client, "2,0"), expected.map(|(gpu, old)| (gpu.into(), old)));
    }

    fn waves_of_three_gpus_stand_at_one_breakpoint_together(client) {
        let (mi300, radeon) = (mirror("gfx942"), mirror("gfx1100"));
        let mut session = debug(client, MIXED, &[job(0, &mi300), job(1, &mi300), job(2, &radeon)]);
        session.break_at(&at("*cell = far"));
        let mut hits = BTreeMap::new();
        each_hit(&mut session, 14, |session, wave| {
            *hits.entry(assert_matches(&wave.name, r"on GPU (\d)").to_owned()).or_insert(0) += 1;
            assert_eq!(session.vector("v30")[0] as i64, session.integer("far"));
        });
        assert_eq!(Vec::from_iter(hits.into_values()), [4, 4, 6]);
        assert_finishes(&mut session, 3);
    }

    fn gpus_carry_their_marketing_names(client) {
        let mut session = debug(client, "gfx90a,gfx1030,gfx1299", &[]);
        let agents = session.monitor("info agents");
        assert_matches(&agents, r"gfx90a.*AMD Instinct MI210|AMD Instinct MI210.*gfx90a");
        assert_contains(&agents, "AMD Radeon RX 6900 XT");
        assert_contains(&agents, "device 1002:7fff");
    }

    fn two_processes_are_debugged_on_one_gpu_at_once(client) {
        let [mut first, mut second] = two_jobs(client, "gfx90a");
        for session in [&mut first, &mut second] {
            session.allow_pending_breakpoints();
            session.run_to(&at("*cell = far"));
        }
        let pc = first.pc();
        assert_ends(&mut second);
        assert_eq!((first.pc(), first.waves().len()), (pc, 4));
        assert_finishes(&mut first, 1);
    }

    fn a_gpu_that_debugs_one_process_says_so_to_the_second_and_runs_it(client) {
        let [mut first, mut second] = two_jobs(client, "gfx908");
        first.allow_pending_breakpoints();
        first.run_to(&at("*cell = far"));
        assert_ends(&mut second);
        second.daemon.process.stdout.wait_for("allows one debugged process at a time");
        assert_finishes(&mut first, 1);
    }
}

/// Runs the second of [`two_jobs`] to its end.
fn assert_ends(second: &mut Session) {
    assert_eq!(second.resume().reason, wavestub_harness::Reason::Exited(0));
    (second.daemon.process.stdout).wait_for("1 launches, 0 wrong");
}
